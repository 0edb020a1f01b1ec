"""The frozen preparation that new subjects go through."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

MIN_SHAREABLE_COUNT = 5  # subjects behind any value or mean that is shared
RATE_UNIT = "% a year"
UNITS_PER_YEAR = {"days": 365.25, "weeks": 365.25 / 7, "months": 12.0, "years": 1.0}
_VERSION = 2


@dataclass(frozen=True)
class CellRule:
    """The valid values of one column's cells.

    Attributes:
        unit: of a raw brain measure. It is blank for other numbers, which may have any sign.
        typical, spread: the median and a robust standard deviation, rounded so as to be nobody's
            own value. A spread of zero means that no cell is a code or unusual.
        low, high: the bounds of what is possible.
        in_cm3: whether most of the column was in cm3.
        codes: usual codes for a missing value that stood apart from the column's other values.
    """

    unit: str = ""
    typical: float = 0.0
    spread: float = 0.0
    low: float | None = None
    high: float | None = None
    in_cm3: bool = False
    codes: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class CovariateTransform:
    """One function of one column of covariates.

    Attributes:
        levels, counts: a category's labels, with the baseline first, and the subjects in each.
            A number that takes only two values has counts too.
        knots: of a curve. They are rounded, and do not depend on the most extreme subjects.
        averaged: labels that many subjects have, but whose effect cannot be told from those of
            the groups or other covariates. They are given the average effect.
    """

    kind: str
    column: str
    size: int = 1
    levels: list[str] = field(default_factory=list)
    knots: list[float] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    averaged: list[str] = field(default_factory=list)


type CovariateTerms = list[list[CovariateTransform]]


@dataclass(frozen=True)
class CovariateSummary:
    """The distribution of a covariate in one group: `shares`, or else four rounded numbers.

    Attributes:
        low, high: bounds for all groups, which up to four subjects at each end may exceed.
        shares: of each label that many subjects have, or of the two values of an indicator.
    """

    mean: float = 0.0
    deviation: float = 0.0
    low: float = 0.0
    high: float = 0.0
    shares: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class IcvCorrection:
    """How head size is removed.

    Attributes:
        column, rule: the intracranial volume (ICV), and what its cells may be.
        regions: the positions of the regions that are divided or residualised.
        slopes, centre: for residuals, each such region loses `slope * (ICV - centre)`.
    """

    method: str = "none"
    column: str | None = None
    rule: CellRule = field(default_factory=CellRule)
    regions: list[int] = field(default_factory=list)
    slopes: list[float] = field(default_factory=list)
    centre: float = 0.0

    def with_slopes(
        self, values: Floats, icv: Floats, reference: NDArray[np.bool_], name: str
    ) -> Self:
        """Fit the residual method's slopes to the `reference` rows, of the group `name`."""
        slopes = []
        for i in self.regions:
            rows = reference & np.isfinite(icv) & np.isfinite(values[:, i])
            if rows.sum() < 3 or np.ptp(icv[rows]) == 0:
                raise InputError(
                    f"The reference group {name!r} has too few subjects to give a slope on "
                    f"{self.column!r}: choose another --reference or --icv-method.",
                    "reference_too_small",
                    group=name,
                    option="--reference",
                )
            centred = icv[rows] - icv[rows].mean()
            slopes.append(float(centred @ values[rows, i] / (centred @ centred)))
        return replace(self, slopes=slopes, centre=float(np.nanmean(icv[reference])))

    def apply(self, values: Floats, icv: Floats, logged: Collection[int] = ()) -> None:
        """Correct the values in place. The `logged` columns hold logarithms."""
        for position, i in enumerate(self.regions):
            if self.method == "residual":
                values[:, i] -= self.slopes[position] * (icv - self.centre)
            elif i in logged:
                values[:, i] -= np.log(icv)
            else:
                values[:, i] /= icv

    def invert(self, values: Floats, icv: Floats, logged: Collection[int] = ()) -> None:
        """Reverse `apply`, in place."""
        self.apply(values, 1 / icv if self.method == "ratio" else 2 * self.centre - icv, logged)


@dataclass(frozen=True)
class Timing:
    """How scans become rates of change, and a summary of the scans that were fitted.

    Attributes:
        time, scanner: a column, or one for each session.
        unit: of the time. It is one of `UNITS_PER_YEAR`; "dmy", "mdy" or "dates"; or "visits", for
            names such as m06.
        group_at: the scan whose group is a person's, "first" or "last".
        scanner_details: further columns, such as field strength, that tell scanners apart.
        scanners: those to which a change is a covariate. Many subjects moved to or from each.
        baseline: by group, each region's geometric mean at the first scan, in its rule's unit.
        baseline_spread: each region's standard deviation within groups, of the logarithm.
        follow_up: by group, the "years" from first scan to last and the number of "scans"; and
            the first "age" in years, if the time is one. `low` and `high` are the 5th and 95th
            percentiles, or nearer the median in a small group.
    """

    time: list[str]
    unit: str
    group_at: str = "first"
    scanner: list[str] = field(default_factory=list)
    scanners: list[str] = field(default_factory=list)
    baseline: dict[str, list[float]] = field(default_factory=dict)
    baseline_spread: list[float] = field(default_factory=list)
    follow_up: dict[str, dict[str, CovariateSummary]] = field(default_factory=dict)
    scanner_details: list[str] = field(default_factory=list)

    @property
    def changes(self) -> list[str]:
        """The covariates of a change of scanner. They are not centred: zero is no change."""
        return [f"change to {self.scanner[0]} {name}" for name in self.scanners]


@dataclass(frozen=True)
class Recipe:
    """Plain data only: nothing here is evaluated, and nothing names a subject or a path.

    Only `group_values` and `missing` can hold a value of few subjects: see `to_shareable`.

    `to_json` gives one key for each attribute, and three more: `version`; `icv_method`, one of
    ratio, residual, covariate and none; and `units`, each region's unit after the correction.

    Attributes:
        group: the column of groups, or None.
        groups, reference, regions, pairs, centre, scale: as in `Cohort`.
        group_values: the group of each recorded value, if the user mapped them.
        rules: what each region's cells may be; see `CellRule`.
        correction: the head-size correction; see `IcvCorrection`.
        terms: the covariates, each a product of transforms.
        covariate_rules: what each numeric covariate's cells may be.
        covariates, design_centre, design_scale: the design's columns and their standardisation.
        subject, missing: the user's names for the ID column, and codes for a missing value.
        roles: the columns that hold "age", "sex" and "site", of those that the table has.
        filters: the conditions that rows had to meet, in words that may be shared.
        covariate_summaries: by group, then by column of covariates or head size.
        common_values: those of `group_values` and `missing` that can single nobody out.
        logged: the positions of the regions that are fitted as natural logarithms.
        timing: present if rates of change are fitted. `rules` are then those of the scans.
        accepted: the codes of the checks that the user overrode, which new subjects skip too.
    """

    group: str | None
    groups: list[str]
    reference: int
    regions: list[str]
    pairs: list[tuple[int, int]]
    centre: list[float]
    scale: list[float]
    rules: list[CellRule]
    correction: IcvCorrection
    group_values: dict[str, str] | None = None
    terms: CovariateTerms = field(default_factory=list)
    covariate_rules: dict[str, CellRule] = field(default_factory=dict)
    covariates: list[str] = field(default_factory=list)
    design_centre: list[float] = field(default_factory=list)
    design_scale: list[float] = field(default_factory=list)
    subject: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)
    filters: list[str] = field(default_factory=list)
    covariate_summaries: dict[str, dict[str, CovariateSummary]] = field(default_factory=dict)
    common_values: list[str] = field(default_factory=list)
    logged: list[int] = field(default_factory=list)
    timing: Timing | None = None
    accepted: list[str] = field(default_factory=list)

    @property
    def units(self) -> list[str]:
        """The unit of `centre + scale * value` in each region."""
        if self.timing:
            return [RATE_UNIT] * len(self.regions)
        divided = set(self.correction.regions) if self.correction.method == "ratio" else set()
        units = [
            "fraction of ICV" if i in divided else rule.unit if rule.unit.startswith("mm") else ""
            for i, rule in enumerate(self.rules)
        ]
        return [f"log {unit}".strip() if i in self.logged else unit for i, unit in enumerate(units)]

    def standardise_design(self, design: Floats) -> Floats:
        """Centre and scale `design`. A missing entry becomes the average."""
        return np.nan_to_num((design - self.design_centre) / self.design_scale)

    def to_raw_values(self, values: Floats, covariates: pd.DataFrame) -> Floats:
        """Convert standardised `values` to measurements before any correction."""
        measured = values * self.scale + self.centre
        self.correction.invert(measured, self.get_icv(covariates), self.logged)
        measured[:, self.logged] = np.exp(measured[:, self.logged])
        return measured

    def get_icv(self, covariates: pd.DataFrame) -> Floats:
        """Return the intracranial volumes among raw covariates, if the correction needs them."""
        if not self.correction.regions:
            return np.empty(0)
        return covariates[self.correction.column].to_numpy(float)

    def to_shareable(self) -> Self:
        """Return the recipe without the typed values that few subjects have.

        The levels of a category stay, since the effects are named after them. See their `counts`.
        """
        if any(f.knots for term in self.terms for f in term) and not self.covariate_summaries:
            raise InputError(
                "This fit's curves hold subjects' exact values of a covariate, so it cannot be "
                "shared: fit the model again.",
                "recipe_not_shareable",
            )
        common = self.common_values
        values = {value: g for value, g in (self.group_values or {}).items() if value in common}
        missing = [code for code in self.missing if code in common]
        return replace(self, group_values=values or None, missing=missing)

    def to_json(self) -> dict[str, Any]:
        """Return the recipe as JSON values."""
        return asdict(self) | {
            "pairs": [list(pair) for pair in self.pairs],
            "version": _VERSION,
            "icv_method": self.correction.method,
            "units": self.units,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Parse the result of `to_json`."""
        try:
            if saved["version"] not in (1, _VERSION):
                raise ValueError
            fields = {name: saved[name] for name in cls.__dataclass_fields__ if name in saved}
            fields["rules"] = [CellRule(**rule) for rule in saved["rules"]]
            fields["pairs"] = [tuple(pair) for pair in saved["pairs"]]
            fields["correction"] = parse_correction(saved["correction"])
            fields["terms"] = [[CovariateTransform(**x) for x in term] for term in saved["terms"]]
            fields["covariate_rules"] = {
                c: CellRule(**r) for c, r in saved["covariate_rules"].items()
            }
            fields["covariate_summaries"] = _parse_summaries(saved.get("covariate_summaries", {}))
            if timing := saved.get("timing"):
                fields["timing"] = Timing(
                    **timing | {"follow_up": _parse_summaries(timing["follow_up"])}
                )
            if len({len(saved[name]) for name in ("regions", "centre", "scale", "rules")}) != 1:
                raise ValueError
            return cls(**fields)
        except KeyError, TypeError, ValueError, AttributeError:
            raise InputError(
                "The fit's recipe for preparing subjects is missing, damaged or from another "
                "version of groupfa: fit the model again.",
                "invalid_recipe",
            ) from None


def _parse_summaries(saved: dict[str, Any]) -> dict[str, dict[str, CovariateSummary]]:
    return {
        group: {column: CovariateSummary(**summary) for column, summary in columns.items()}
        for group, columns in saved.items()
    }


def parse_correction(saved: dict[str, Any]) -> IcvCorrection:
    """Parse the JSON values of an `IcvCorrection`."""
    return replace(IcvCorrection(**saved), rule=CellRule(**saved["rule"]))
