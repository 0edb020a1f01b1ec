"""A prepared cohort: the numbers that are fitted, and their labels."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from groupfa.models.data.notes import Note
from groupfa.models.data.recipe import IcvCorrection, Recipe
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError

UNDIAGNOSED = -1
SET_ASIDE_COLUMNS = ["subject", "reason"]
FLAG_COLUMNS = ["subject", "column", "value", "problem", "action"]


@dataclass(frozen=True, eq=False)
class Moments:
    """Each group's size, mean and covariance (divisor n - 1), on the standardised scale.

    Their columns are the covariates, then the regions.
    """

    count: Integers
    mean: Floats
    covariance: Floats


@dataclass(frozen=True, eq=False)
class FollowUp:
    """How well each subject's rates of change are measured, where those are the measurements.

    If one scan errs with covariance E, a subject's rates err with covariance E / precision.

    Attributes:
        precision: (subject,), the sum of squares of the scans' times about their mean, in years².
        scans, years: (subject,), how many scans there are, and from the first to the last.
        scatter: (region, region), of the scans about the subjects' own lines, in the units of the
            standardised rates times a year. It estimates `degrees` times E.
        degrees: the scans beyond each subject's second, in all.
    """

    precision: Floats
    scans: Integers
    years: Floats
    scatter: Floats
    degrees: float

    def select(self, rows: Integers) -> FollowUp:
        return replace(
            self, precision=self.precision[rows], scans=self.scans[rows], years=self.years[rows]
        )


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Subjects ready to be fitted, in input order.

    Attributes:
        values: standardised measurements x, (subject, region). NaN is a missing cell.
        labels: each subject's recorded group, as an index into `groups`, or `UNDIAGNOSED`.
        design: centred and scaled covariates z, (subject, covariate), with no intercept.
        pairs: the (left, right) indices of regions that mirror each other.
        reference: the index of the group that the others are compared with.
        centre, scale: a measurement after head-size correction is `centre + scale * value`.
        probabilities: the user's own probability of each group, (subject, group). A row of
            NaN means that none were given for that subject.
        moments: stands in for the rows when only summaries were read. There are then no subjects.
        withheld: each group's size, where a fit was saved without its subjects.
        follow_up: present if the values are rates of change.
        recipe: everything needed to prepare new subjects in the same way. A cohort that was
            simulated from parameters has none.
        set_aside: subjects that are not fitted, in the columns `subject` and `reason`.
        flags: doubtful cells, in the columns `subject`, `column`, `value`, `problem`, `action`.
        notes: sentences for the user about what was read.
        flow: how many were set aside for each cause, in order, in words that may be shared.
        background: the fitted subjects' covariates as they were read, with age, sex and site even
            if those are no covariates: numbers or labels, one row for each. A fit keeps these.
        clinical: the fitted subjects' other columns, one row for each.
    """

    values: Floats
    labels: Integers
    design: Floats
    subjects: tuple[str, ...]
    regions: tuple[str, ...]
    groups: tuple[str, ...]
    centre: Floats
    scale: Floats
    covariates: tuple[str, ...] = ()
    pairs: tuple[tuple[int, int], ...] = ()
    reference: int = 0
    probabilities: Floats | None = None
    moments: Moments | None = None
    withheld: Integers | None = None
    follow_up: FollowUp | None = None
    recipe: Recipe | None = None
    set_aside: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=SET_ASIDE_COLUMNS))
    flags: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=FLAG_COLUMNS))
    notes: tuple[Note, ...] = ()
    flow: dict[str, int] = field(default_factory=dict)
    background: pd.DataFrame = field(default_factory=pd.DataFrame)
    clinical: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def likeliest(self) -> Integers:
        """Each subject's recorded group, or else the one that the user thinks most probable."""
        return find_likeliest_labels(self.labels, self.probabilities)

    @property
    def correction(self) -> IcvCorrection:
        """How head size was removed."""
        return self.recipe.correction if self.recipe else IcvCorrection()

    @property
    def units(self) -> list[str]:
        """The unit of `centre + scale * value` in each region, which is blank if unknown."""
        return self.recipe.units if self.recipe else [""] * len(self.regions)

    @property
    def precision(self) -> Floats | None:
        """That of each subject's rates of change, if the values are such."""
        return None if self.follow_up is None else self.follow_up.precision

    @property
    def has_data(self) -> bool:
        """Whether there are rows or moments. A fit that was saved without subjects has neither."""
        return bool(self.subjects) or self.moments is not None

    @property
    def counts(self) -> Integers:
        """The number of subjects recorded in each group, or else likeliest to be in it."""
        if self.moments is not None:
            return self.moments.count
        if self.withheld is not None:
            return self.withheld
        labels = self.likeliest
        return np.bincount(labels[labels != UNDIAGNOSED], minlength=len(self.groups))

    def require_rows(self, purpose: str) -> None:
        """Raise if only summaries were read."""
        if self.moments is not None:
            message = f"{purpose} needs each subject's row, and this input is a summary."
            raise InputError(message, "summary_has_no_rows", purpose=purpose)

    def require_groups(self, purpose: str) -> None:
        """Raise if there is only one group."""
        if len(self.groups) < 2:
            message = f"{purpose} needs at least two groups: read the cohort with group=."
            raise InputError(message, "one_group", purpose=purpose)

    def to_group_names(self, labels: Integers) -> np.ndarray:
        """Return each label's group, which is blank for `UNDIAGNOSED`."""
        return np.array([*self.groups, ""])[labels]

    def drop_clinical(self) -> Cohort:
        """Return the cohort without the columns that no model uses, which may be thousands."""
        return replace(self, clinical=pd.DataFrame())

    def select(self, rows: Integers) -> Cohort:
        """Return the subjects with the indices `rows`, prepared as they were."""
        tables = {name: getattr(self, name) for name in ("background", "clinical")}
        return replace(
            self,
            values=self.values[rows],
            labels=self.labels[rows],
            follow_up=self.follow_up and self.follow_up.select(rows),
            design=self.design[rows],
            subjects=tuple(np.array(self.subjects, dtype=object)[rows]),
            probabilities=None if self.probabilities is None else self.probabilities[rows],
            **{name: x.iloc[rows].reset_index(drop=True) for name, x in tables.items() if len(x)},
        )

    def to_frame(self) -> pd.DataFrame:
        """Return the subjects, with corrected measurements and standardised covariates."""
        names = {"subject": self.subjects, "group": self.to_group_names(self.labels)}
        parts = [
            pd.DataFrame(names),
            pd.DataFrame(self.design, columns=list(self.covariates)),
            pd.DataFrame(self.centre + self.scale * self.values, columns=list(self.regions)),
        ]
        return pd.concat(parts, axis=1)

    def __repr__(self) -> str:
        sizes = ", ".join(f"{g} {n}" for g, n in zip(self.groups, self.counts, strict=True))
        return f"Cohort({sizes}; {len(self.regions)} regions; {len(self.set_aside)} set aside)"


def find_likeliest_labels(labels: Integers, probabilities: Floats | None) -> Integers:
    """Return `labels`, with each blank replaced by the group of highest given probability."""
    if probabilities is None:
        return labels
    blank = (labels == UNDIAGNOSED) & ~np.isnan(probabilities[:, 0])
    return np.where(blank, probabilities.argmax(axis=1), labels)


def count_max_factors(cohort: Cohort) -> int:
    """Return the largest K that is below the data's rank and satisfies (D - K)² >= D + K.

    A pair's two variances become one variance and a correlation, so pairing changes no count.
    """
    region_count = len(cohort.regions)
    rank = int(cohort.counts.sum()) - len(cohort.groups) - len(cohort.covariates)
    counts = range(min(region_count, rank))
    return max((k for k in counts if (region_count - k) ** 2 >= region_count + k), default=0)


def list_default_factor_counts(cohort: Cohort) -> range:
    """Return the values of K that are tried when none are given."""
    return range(1, min(6, max(count_max_factors(cohort), 1)) + 1)
