"""Read the numbers in a column that is not a brain measure."""

from dataclasses import replace

import numpy as np

from groupfa.models.data.recipe import CellRule
from groupfa.models.runtime.arrays import Floats
from groupfa.reading.columns.cell_screening import fit_rule, screen_cells
from groupfa.reading.tabular.audit import Action, Problem
from groupfa.reading.tabular.cell_parsing import has_numeric_dtype, parse_numbers
from groupfa.reading.tabular.column_roles import Role, get_role
from groupfa.reading.tabular.subject_table import Table

MAX_AGE_YEARS = 120.0
_NUMBER = r"(\d+(?:[.,]\d+)?)"
_BOUND = (
    rf"(?i)^(?:(?:[<>\u2264\u2265]=?|over|above|under|below)\s*{_NUMBER}"
    rf"|{_NUMBER}\s*(?:\+|(?:or|and|&) (?:older|over|above|more|up)))$"
)
_WITH_YEARS = rf"(?i)^{_NUMBER}\s*(?:y|yrs?|years?)(?: old)?$"  # as in DICOM's 072Y


def read_covariate(table: Table, column: str, rule: CellRule | None = None) -> Floats:
    """Return screened numbers, with a bound such as `90+` as 90. `rule` is fitted by default."""
    table = _replace_bounds(table, column)
    values = table.read_numbers(column)
    return screen_cells(table, column, values, rule or _fit_role_rule(column, values))


def fit_covariate_rule(table: Table, column: str) -> CellRule:
    """Return the rule for new subjects. It has no bounds, as the fitted range is narrower."""
    table = _replace_bounds(table.with_scratch_audit(), column)
    return fit_rule(table.read_numbers(column))


def read_exact_numbers(table: Table, column: str) -> Floats:
    """Return screened numbers, with a bound such as `90+` as NaN."""
    values = table.read_numbers(column)
    return screen_cells(table, column, values, _fit_role_rule(column, values))


def is_numeric_covariate(table: Table, column: str) -> bool:
    """Return True if a column is mostly numbers and bounds. Only bounds make it a category."""
    if table.is_numeric(column):
        return True
    resolved = _replace_bounds(table.with_scratch_audit(), column)
    has_numbers = np.isfinite(parse_numbers(table.get_cells(column), ".")[0]).any()
    return resolved.is_numeric(column) and bool(has_numbers or not resolved.audit.flags)


def _replace_bounds(table: Table, column: str) -> Table:
    """Return a table of one column, with each bound and each age's unit reduced to a number."""
    cells = table.get_cells(column)
    if has_numeric_dtype(cells) or not parse_numbers(cells, ".")[1].any():
        return table
    text = cells.astype("string").str.strip()
    if get_role(column) == Role.AGE:
        text = text.str.replace(_WITH_YEARS, r"\1", regex=True)
    bounds = text.str.extract(_BOUND)
    is_bound = bounds.notna().any(axis=1).to_numpy()
    table.audit.flag_cells(cells, is_bound, Problem.CENSORED, Action.BOUND)
    numbers = np.where(is_bound, bounds[0].mask(bounds[0].isna(), bounds[1].array), text)
    return table.with_frame(text.to_frame()).with_columns({column: numbers})


def _fit_role_rule(column: str, values: Floats) -> CellRule:
    """Fit a rule. An age also gets bounds, unless it has been centred."""
    rule, ages = fit_rule(values), values[np.isfinite(values)]
    if get_role(column) != Role.AGE or not len(ages):
        return rule
    ages = ages[~np.isin(ages, rule.codes)]
    if 10 * (ages < 0).sum() > len(ages) + 10 or not len(ages):
        return rule
    is_in_months = "month" in column.lower()
    # Zero is a placeholder, unless the other ages run down to it.
    low = 0.0 if ages[ages > 0].min(initial=np.inf) > 3 and not is_in_months else None
    above, below = ages[ages > MAX_AGE_YEARS], ages[ages <= MAX_AGE_YEARS]
    # Ages in months run on past the limit. A gap shows a typing error or two units.
    if is_in_months or above.min(initial=np.inf) - below.max(initial=0) < 15:
        return replace(rule, low=low)
    if len(above) > len(below):
        return replace(rule, low=MAX_AGE_YEARS)
    return replace(rule, low=low, high=MAX_AGE_YEARS)
