"""What a report is written from, and which of it may be shown under what name."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from groupfa.analysis.base import plain_names
from groupfa.analysis.base.draws import Likelihood
from groupfa.analysis.clinical.regression import Regression
from groupfa.analysis.contrasts.confounding import Imbalance, find_imbalances
from groupfa.analysis.contrasts.effect_sizes import (
    compute_adjusted_correlations,
    tabulate_adjusted_differences,
)
from groupfa.analysis.fit import privacy
from groupfa.analysis.fit.fit_record import Fit
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.recipe import Timing
from groupfa.models.terms.loadings import Loadings

if TYPE_CHECKING:
    from groupfa.analysis.checks.predictive_checks import Checks
    from groupfa.analysis.loo.elpd import KFold, Loo

_MAX_CORRELATION_REGIONS = 300  # regions


@dataclass(frozen=True, eq=False)
class Evidence:
    """A fit and its analyses. Those that were not run on it are None or empty.

    Attributes:
        head_size: the table of `icv_sensitivity`.
        trials: the table of `trial_size`.
    """

    fit: Fit
    tables: dict[str, pd.DataFrame]
    differences: dict[str, pd.DataFrame] = field(default_factory=dict)
    comparison: pd.DataFrame | None = None
    head_size: pd.DataFrame | None = None
    loo: Loo | KFold | None = None
    checks: Checks | None = None
    sensitivity: pd.DataFrame | None = None
    factor_rules: pd.Series | None = None
    measure: Regression | None = None
    trials: pd.DataFrame | None = None

    @property
    def cohort(self) -> Cohort:
        return self.fit.cohort

    @property
    def can_classify(self) -> bool:
        """Whether the fit gives the probability of each of several groups."""
        return len(self.cohort.groups) > 1 and self.fit.likelihood == Likelihood.GROUPFA

    @property
    def timing(self) -> Timing | None:
        """How the scans became rates of change, if those are what was fitted."""
        return self.cohort.recipe.timing if self.cohort.recipe else None

    @property
    def search(self) -> dict[str, Any]:
        """What `analyse` recorded of its search. It is empty for any other fit."""
        attrs = {} if self.comparison is None else self.comparison.attrs
        return {str(name): value for name, value in attrs.items()} if "folds" in attrs else {}

    @property
    def level(self) -> str:
        """The probability in each interval, such as `95%`."""
        return f"{100 * self.fit.interval:g}%"

    @property
    def reference(self) -> str:
        return self.cohort.groups[self.cohort.reference]

    @cached_property
    def withheld(self) -> list[str]:
        """The groups that are too small for anything but their sizes to be shown."""
        return privacy.find_small_groups(self.cohort)

    @cached_property
    def shown(self) -> list[str]:
        """The other groups, with the reference first."""
        groups = [group for group in self.cohort.groups if group not in self.withheld]
        return sorted(groups, key=lambda group: group != self.reference)

    @cached_property
    def compared(self) -> list[str]:
        """The groups whose differences from the reference may be shown."""
        return self.shown[1:] if self.differences and self.reference in self.shown else []

    @cached_property
    def headings(self) -> dict[str, str]:
        """`groups`, as they open a line of a table."""
        return {
            group: plain_names.format_group_heading(name) for group, name in self.groups.items()
        }

    @cached_property
    def groups(self) -> dict[str, str]:
        """Each group's plain name, as it may be shared."""
        plain, public = (
            plain_names.format_group_names(self.cohort),
            privacy.build_public_group_names(self.cohort),
        )
        return {group: plain[group] if name == group else name for group, name in public.items()}

    @cached_property
    def regions(self) -> dict[str, str]:
        """Each region's plain name, to begin a line."""
        return plain_names.format_region_names(self.cohort.regions)

    @cached_property
    def regions_in_text(self) -> dict[str, str]:
        """Each region's plain name, within a sentence."""
        return plain_names.format_region_names(self.cohort.regions, capital=False)

    @cached_property
    def factors(self) -> dict[int, str]:
        """Each factor's name."""
        return plain_names.format_factor_names(self.fit.tree)

    def list_stable_factors(self, *groups: str) -> list[int]:
        """Return the factors that may be named as findings in all of these groups.

        In each group such a factor is `stable`, and the interval of some loading excludes zero.
        """
        table = self.tables["loadings"]
        supported = table["stable"] & (table["lower"] * table["upper"] > 0)
        by_group = supported.groupby([table["group"], table["factor"]]).any()
        return [k for k in self.factors if all(by_group[group, k] for group in groups)]

    @property
    def has_one_pattern(self) -> bool:
        """Whether one set of loadings, or one pattern, stands for every group."""
        return self.fit.specification.get_term(Loadings).has_one_pattern

    @cached_property
    def loadings(self) -> pd.DataFrame:
        """Those of the groups that are shown. A scaled fit's pattern goes under the first."""
        if self.has_one_pattern and "loadings" in self.fit.specification.group_differences:
            return self.tables["shared_loadings"].assign(group=self.shown[0])
        return self.select_shown_rows(self.tables["loadings"])

    @cached_property
    def imbalances(self) -> list[Imbalance]:
        """Age, sex or site, where it differs between the groups and is not in the model."""
        return find_imbalances(self.cohort)

    @cached_property
    def sizes(self) -> pd.DataFrame | None:
        """The table of `tabulate_adjusted_differences`, for every group."""
        means = self.differences.get("means")
        return None if means is None else tabulate_adjusted_differences(self.fit, means)

    @property
    def shows_correlations(self) -> bool:
        """Whether there are groups to compare, data, and few enough pairs of regions."""
        return (
            bool(self.compared)
            and self.cohort.has_data
            and len(self.regions) <= _MAX_CORRELATION_REGIONS
        )

    @cached_property
    def correlations(self) -> xr.DataArray:
        return compute_adjusted_correlations(self.fit)

    def get_test_result(self, aspect: str, group: str) -> tuple[bool, float] | None:
        """Whether a group differs in this way, and the p-value. None if it could not be tested."""
        tests = self.differences["tests"]
        if (aspect, group) in tests.attrs["untested"]:
            return None
        row = tests[(tests["aspect"] == aspect) & (tests["group"] == group)].iloc[0]
        return bool(row["differs"]), float(row["p_value"])

    def select_shown_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows that are not about a withheld group."""
        return table[~table["group"].isin(self.withheld)] if "group" in table else table

    def to_public_text(self, sentence: str) -> str:
        """A sentence from the fit or its checks, as it may be shared and with plain names."""
        names = {column: name for column, name in self.regions_in_text.items() if name != column}
        sentence = privacy.redact_text(self.cohort, sentence)
        names |= {repr(group): name for group, name in self.groups.items()}
        names |= {
            repr(column): plain_names.format_column_name(self.cohort, str(column))
            for column in filter(None, (*self.cohort.background, self.cohort.correction.column))
        }
        columns = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)(?:{columns})(?!\w)", lambda found: names[found[0]], sentence)
