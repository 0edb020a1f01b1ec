"""Complete the columns of age and sex from other columns that hold the same."""

import numpy as np
import pandas as pd

from groupfa.models.data.notes import Topic
from groupfa.models.data.recipe import UNITS_PER_YEAR
from groupfa.reading.columns.dates import parse_date_readings
from groupfa.reading.tabular.cell_parsing import find_blanks, parse_numbers
from groupfa.reading.tabular.column_roles import (
    Role,
    classify_column,
    has_standard_name,
    is_age_in_years,
)
from groupfa.reading.tabular.subject_table import Table

_MAX_AGE_DIFFERENCE_YEARS = 1.0


def fill_demographics(table: Table, time: list[str]) -> Table:
    """Fill blank ages and sexes from synonymous columns, or derive ages from dates of birth.

    Pooled files name these columns differently, so each may cover only one file's subjects.
    """
    times = set(map(table.find_column, time))
    ages = [c for c in table.find_role_columns(Role.AGE) if is_age_in_years(c)]
    sexes = [c for c in table.find_role_columns(Role.SEX) if has_standard_name(c)]
    sexes = [column for column in sexes if "male" not in column.lower()]  # those are indicators
    for columns in (ages, sexes):
        for column in (c for c in columns if c not in times):
            for other in columns:
                table = _fill_blanks(table, column, other, is_age=columns is ages)
    if not any(classify_column(column)[0] == Role.AGE for column in table.columns):
        return _derive_ages(table)
    return table


def _fill_blanks(table: Table, column: str, other: str, is_age: bool) -> Table:
    cells, other_cells = table.frame[column], table.frame[other]
    if column == other:
        return table
    is_blank, is_other_blank = find_blanks(cells), find_blanks(other_cells)
    can_fill, has_both = is_blank & ~is_other_blank, ~is_blank & ~is_other_blank
    if not can_fill.any():
        return table
    if is_age:
        first, second = (parse_numbers(c[has_both], ".")[0] for c in (cells, other_cells))
        differs = np.abs(first - second) > _MAX_AGE_DIFFERENCE_YEARS
    else:
        differs = (cells[has_both].astype(str) != other_cells[has_both].astype(str)).to_numpy()
    if differs.sum() > 0.05 * len(differs):
        return table
    return table.with_columns({column: np.where(can_fill, other_cells.astype(object), cells)})


def _derive_ages(table: Table) -> Table:
    columns = [table.find_role_columns(role)[:1] for role in (Role.BIRTH_DATE, Role.DATE)]
    if not all(columns):
        return table
    (birth_column,), (date_column,) = columns
    birth_days, scan_days = (_read_days(table.frame[c]) for c in (birth_column, date_column))
    ages = (scan_days - birth_days) / UNITS_PER_YEAR["days"]
    if not np.isfinite(ages).any():
        return table
    table.audit.add_public_note(
        "age_derived",
        f"'age' was computed from {birth_column!r} and {date_column!r}.",
        Topic.HOUSEKEEPING,
        columns=[birth_column, date_column],
    )
    # A two-digit year of birth is parsed as one in the future.
    return table.with_columns({"age": np.where(ages < 0, ages + 100, ages).round(2)})


def _read_days(cells: pd.Series) -> np.ndarray:
    """Return dates as days, in whichever order of day and month parses more of them."""
    days, readings = parse_date_readings(cells)
    return np.where(
        np.isnan(days), max(readings.values(), key=lambda x: np.isfinite(x).sum()), days
    )
