"""Invariant: no single value decides a covariate's effect, and sex has two common labels."""

import numpy as np
import pandas as pd

from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT
from groupfa.models.runtime.arrays import Floats
from groupfa.reading.tabular.audit import Action, Mask, Problem
from groupfa.reading.tabular.column_roles import Role, get_role, is_age_in_years
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.violations import is_accepted

_MIN_COUNT, _MIN_DISTINCT_COUNT = 12, 5
_MAX_GAP_IN_RANGES = 2
_MAX_AGE_GAP_YEARS = 25


def mask_extreme_values(table: Table, column: str, values: Floats) -> Floats:
    """Return `values` without the few that a wide gap separates from all others, and flag them."""
    if is_accepted(table, "extreme_covariate"):
        return values
    is_extreme = _find_extreme_values(values, is_age_in_years(column))
    table.audit.flag_cells(table.get_cells(column), is_extreme, Problem.EXTREME)
    return np.where(is_extreme, np.nan, values)


def check_sex_labels(table: Table, column: str, labels: pd.Series) -> None:
    """Flag rare labels beyond the second in a column of sex, and note common ones."""
    counts = labels[labels != ""].value_counts()
    if get_role(column) != Role.SEX or len(counts) <= 2:
        return
    extra = counts.iloc[2:]
    is_rare = labels.isin(extra.index[extra < MIN_SHAREABLE_COUNT]).to_numpy()
    table.audit.flag_cells(table.get_cells(column), is_rare, Problem.RARE_SEX, Action.KEPT)
    if (count := int((counts >= MIN_SHAREABLE_COUNT).sum())) > 2:
        table.audit.add_public_note(
            "many_sex_labels",
            f"{column!r} has {count} common labels, each with its own effect. If cohorts code sex "
            "differently, recode it.",
            column=column,
            count=count,
        )


def _find_extreme_values(values: Floats, is_age: bool) -> Mask:
    ordered = np.sort(values[np.isfinite(values)])
    tail_count = max(2, len(ordered) // 50)
    core = ordered[tail_count:-tail_count]
    if len(ordered) < _MIN_COUNT or len(np.unique(core)) < _MIN_DISTINCT_COUNT:
        return np.zeros(len(values), dtype=bool)
    is_extreme = np.zeros(len(values), dtype=bool)
    for sign in (1, -1):
        tail = np.sort(sign * ordered)[-tail_count - 1 :]
        # Each gap is judged against the range of the values below it, so a long tail passes.
        max_gaps = _MAX_GAP_IN_RANGES * (tail[:-1] - (sign * core).min())
        if is_age and ordered[len(ordered) // 2] < 100:
            max_gaps = np.minimum(max_gaps, _MAX_AGE_GAP_YEARS)
        if (is_wide := np.diff(tail) > max_gaps).any():
            is_extreme |= sign * values > tail[is_wide.argmax()]
    return is_extreme
