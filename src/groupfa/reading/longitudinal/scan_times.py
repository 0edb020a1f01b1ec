"""Read each scan's time in years, from an age, a date, a delay or a visit's name."""

import numpy as np
import pandas as pd

from groupfa.models.data.names import quote_names
from groupfa.models.data.recipe import UNITS_PER_YEAR
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns import clocks
from groupfa.reading.columns.clocks import Clock, ClockKind
from groupfa.reading.columns.covariate_values import MAX_AGE_YEARS, read_exact_numbers
from groupfa.reading.columns.dates import parse_dates
from groupfa.reading.columns.visit_names import is_wave_series
from groupfa.reading.longitudinal.session_columns import read_session_cells
from groupfa.reading.tabular.audit import Problem
from groupfa.reading.tabular.column_roles import (
    Role,
    get_role,
    is_age_in_years,
    normalise_name,
    split_words,
)
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.violations import is_systematic

_UNIT_REMEDY = "give --time-unit days, weeks, months or years"


def read_scan_times(table: Table, names: list[str], unit: str) -> tuple[Clock, str]:
    """Return each scan's time, and how the column was read, as `Timing.unit` records it."""
    cells = read_session_cells(table, names, "the time")
    column, time_table = str(cells.name), table.with_frame(cells.to_frame())
    labels = time_table.read_labels(column)
    is_filled = (labels != "").to_numpy()
    is_date = cells.dtype.kind == "M" or (
        "date" in normalise_name(column) and unit not in UNITS_PER_YEAR
    )
    if is_filled.any() and not is_date and time_table.is_numeric(column):
        numbers = read_exact_numbers(time_table, column)
        unit = unit if unit in UNITS_PER_YEAR else _infer_unit(table, column, numbers)
        years = numbers / UNITS_PER_YEAR[unit]
        kind = ClockKind.AGE if is_age_column(column) else ClockKind.DELAY
    else:
        years, unit, kind = _parse_text_times(time_table, labels, unit)
        if not is_filled.any() or 2 * np.isfinite(years).sum() < is_filled.sum():
            raise InputError(
                f"{column!r} holds no ages, dates or delays of the scans "
                f"({quote_names(labels[is_filled], 3) or 'it is blank'}): name another with "
                "--time.",
                "invalid_time_column",
                column=column,
                option="--time",
            )
        table.audit.flag_cells(cells, is_filled & np.isnan(years), Problem.NOT_A_TIME)
    people = pd.factorize(table.row_people)[0]
    is_remote = clocks.find_remote_times(years, people, is_date=kind == ClockKind.DATE)
    is_too_old = kind == ClockKind.AGE and (years > MAX_AGE_YEARS).mean() > 0.5
    remote_count = len(np.unique(people[is_remote]))
    if is_too_old or (kind != ClockKind.DATE and is_systematic(remote_count, people.max() + 1)):
        subject = table.row_people[is_remote.argmax()]
        raise InputError(
            f"In {unit}, {column!r} gives impossible ages or lengths of follow-up, as for "
            f"{subject!r}: {_UNIT_REMEDY}.",
            "impossible_follow_up",
            column=column,
            subject=subject,
            option="--time-unit",
        )
    table.audit.flag_cells(cells, is_remote, Problem.REMOTE_TIME)
    return Clock(column, kind, np.where(is_remote, np.nan, years)), unit


def is_age_column(column: str) -> bool:
    """Return True if a column's name says that it holds ages."""
    return get_role(column) == Role.AGE or "age" in split_words(column)


def _parse_text_times(table: Table, labels: pd.Series, unit: str) -> tuple[Floats, str, ClockKind]:
    column, names = str(labels.name), labels.tolist()
    years = clocks.parse_visits(names)["years"].to_numpy(float)
    has_durations = (years > 0).any()
    is_waves = has_durations and is_wave_series(list(set(names)))
    numbers = labels.str.extract(r"^\D+(\d\d?)$", expand=False).to_numpy(float)
    if unit in UNITS_PER_YEAR and (is_waves or (not has_durations and np.isfinite(numbers).any())):
        return numbers / UNITS_PER_YEAR[unit], unit, ClockKind.NOMINAL
    if is_waves and unit != "visits":
        raise _make_unit_error(column)
    if has_durations:
        return years, "visits", ClockKind.NOMINAL
    days, order = parse_dates(table.get_cells(column), unit, table.audit)
    return days / UNITS_PER_YEAR["days"], order, ClockKind.DATE


def _infer_unit(table: Table, column: str, numbers: Floats) -> str:
    """Return the unit that the name implies, or else the one that agrees with the ages."""
    if unit := clocks.infer_unit_from_name(column, numbers):
        return unit
    ages = [c for c in table.find_role_columns(Role.AGE) if is_age_in_years(c) and c != column]
    if ages and get_role(column) != Role.VISIT:
        age_values = read_exact_numbers(table.with_scratch_audit(), ages[0])
        times = pd.DataFrame({"age": age_values, "time": numbers}, index=table.row_people).dropna()
        spans = times.groupby(level=0).max() - times.groupby(level=0).min()
        for unit, count in UNITS_PER_YEAR.items():
            years = spans["time"] / count
            is_close = (years - spans["age"]).abs() <= 1.1  # ages may be whole years
            total, age_total = years[is_close].sum(), spans["age"][is_close].sum()
            if is_close.mean() > 0.9 and total > 5 and 0.8 < age_total / total < 1.25:
                return unit
    raise _make_unit_error(column)


def _make_unit_error(column: str) -> InputError:
    message = f"The unit of {column!r} is not certain: {_UNIT_REMEDY}."
    return InputError(message, "unknown_time_unit", column=column, option="--time-unit years")
