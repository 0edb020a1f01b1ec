"""Read every column that times a person's scans into a common form, so they can be compared."""

import re
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pandas as pd

from groupfa.models.data.recipe import UNITS_PER_YEAR
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.covariate_values import MAX_AGE_YEARS, read_exact_numbers
from groupfa.reading.columns.dates import parse_date_readings, parse_dates
from groupfa.reading.columns.scan_ids import split_ids
from groupfa.reading.columns.visit_names import (
    BASELINE_POSITION,
    UNIT_PATTERNS,
    Visit,
    is_wave_series,
    parse_visit,
)
from groupfa.reading.tabular.audit import Mask
from groupfa.reading.tabular.column_roles import (
    TIME_ROLES,
    Role,
    get_role,
    has_standard_name,
    normalise_name,
    split_words,
)
from groupfa.reading.tabular.subject_table import Table

_DAY_SUFFIX = r"_d(\d{4,5})$"  # as in OAS30001_MR_d0129
_MAX_INTERVAL_YEARS = 25


class ClockKind(IntEnum):
    """What a clock measures, from the most reliable."""

    DATE = 0
    DELAY = 1
    AGE = 2
    NOMINAL = 3  # the time that a visit was planned for
    ORDER = 4


@dataclass(frozen=True, eq=False)
class Clock:
    """A column's time for each row: years from some origin, or only ranks. NaN if unknown."""

    column: str
    kind: ClockKind
    times: Floats


def list_clocks(table: Table, people: Integers, unit: str = "") -> list[Clock]:
    """Return the clocks among a table's columns and IDs, the most reliable first."""
    table = table.with_scratch_audit()
    columns = [c for c in table.find_role_columns(*TIME_ROLES) if has_standard_name(c)]
    date_order = unit if unit not in UNITS_PER_YEAR else ""
    clocks = [
        clock
        for column in columns
        if column not in table.approximate_columns
        for clock in build_clocks(table, column, people, date_order)
    ]
    for column in table.columns:
        if normalise_name(column).endswith(("id", "label")) and column not in columns:
            clocks += _build_day_clocks(table, column)
    if not table.has_labelled_ids:
        clocks += build_visit_clocks("the IDs", extract_id_visits(table.ids), people)
    return sorted(filter(_is_informative, clocks), key=lambda clock: clock.kind)


def _is_informative(clock: Clock) -> bool:
    """Return False for a blank clock, and for accession numbers, which need not follow time."""
    distinct_count = len(np.unique(clock.times[np.isfinite(clock.times)]))
    is_label = clock.kind == ClockKind.ORDER and get_role(clock.column) in (Role.VISIT, None)
    return distinct_count > 0 and not (is_label and distinct_count > max(10, len(clock.times) / 2))


def build_clocks(table: Table, column: str, people: Integers, unit: str = "") -> list[Clock]:
    """Return one column's clocks. `unit` is a unit of time or an order of dates, if known."""
    role, cells = get_role(column), table.get_cells(column)
    try:
        if role == Role.DATE or cells.dtype.kind == "M":
            return [_build_date_clock(table, column, people, unit)]
        if table.is_numeric(column):
            numbers = read_exact_numbers(table, column)
            if unit not in UNITS_PER_YEAR and not (unit := infer_unit_from_name(column, numbers)):
                return [Clock(column, ClockKind.ORDER, numbers)]
            kind = ClockKind.AGE if role == Role.AGE else ClockKind.DELAY
            is_oldest = numbers == np.fmax.reduce(numbers)
            if kind == ClockKind.AGE and len(set(people[is_oldest])) < is_oldest.sum():
                numbers[is_oldest] = np.nan  # ages that were capped, as at 90, stand still
            return [Clock(column, kind, numbers / UNITS_PER_YEAR[unit])]
        if clocks := _build_day_clocks(table, column):
            return clocks
        if role != Role.VISIT:
            clock = _build_date_clock(table, column, people, unit)
            if np.isfinite(clock.times).any():
                return [clock]
    except InputError:  # a column that cannot be parsed is no evidence about the others
        return []
    return build_visit_clocks(column, table.read_labels(column).tolist(), people)


def infer_unit_from_name(column: str, numbers: Floats) -> str:
    """Return the unit that a name states or that an age implies, or else a blank."""
    tokens, name, role = split_words(column), normalise_name(column), get_role(column)
    stated = [
        unit
        for unit, pattern in UNIT_PATTERNS.items()
        if any(re.fullmatch(pattern, token) for token in tokens)
        or (role in (Role.AGE, Role.DELAY) and unit in name)
    ]
    if len(stated) == 1:
        return stated[0]
    if name == "interviewage":  # the NIMH Data Archive's
        return "months"
    is_age = role == Role.AGE or "age" in tokens
    return "years" if is_age and not (numbers > MAX_AGE_YEARS).any() else ""


def extract_id_visits(ids: pd.Index) -> list[str]:
    """Return the visit that each ID names. A bare ID beside such IDs is the baseline."""
    scans = split_ids(ids)[1]
    numbers = ids.str.extract(r"[_.-](\d\d?)$", expand=False).fillna("")
    visits = scans.where(scans != "", numbers)
    return visits.where((visits != "") | (visits == "").all(), "bl").tolist()


def build_visit_clocks(column: str, names: list[str], people: Integers) -> list[Clock]:
    """Return the times and the order that names state, for people whose names are of one series.

    A second series, as in `m24` followed by `y1`, may have restarted the count.
    """
    visits = parse_visits(names)
    is_comparable = visits["series"].groupby(people).transform("nunique") <= 1
    positions, years = (visits[name].where(is_comparable) for name in ("position", "years"))
    clocks = [Clock(column, ClockKind.ORDER, positions.to_numpy(float))]
    if (years > 0).any() and not is_wave_series(list(set(names))):
        clocks.insert(0, Clock(column, ClockKind.NOMINAL, years.to_numpy(float)))
    return clocks


def parse_visits(names: list[str]) -> pd.DataFrame:
    """Return the fields of `parse_visit` for each name."""
    indices, distinct = pd.factorize(np.array(names, dtype=object))
    visits = pd.DataFrame(list(map(parse_visit, distinct)), columns=Visit._fields)
    return visits.iloc[indices].reset_index(drop=True)


def find_start_visits(names: list[str]) -> Mask:
    """Return a mask of enrolment, screening and baseline visits."""
    visits = parse_visits(names)
    return (visits["series"].isna() & (visits["position"] <= BASELINE_POSITION)).to_numpy()


def find_remote_times(years: Floats, people: Integers, is_date: bool) -> Mask:
    """Return a mask of times that cannot belong to the study, such as placeholder dates.

    Such a time is over 25 years from the person's most typical one; or is a date far outside
    the cohort's, for a person who has ordinary dates too or has that one twice.
    """
    times = pd.Series(years)
    if times.count() < 2:
        return np.zeros(len(years), dtype=bool)
    # Each distinct time counts once, so that a common placeholder is not typical.
    lower, median, upper = times.drop_duplicates().quantile([0.25, 0.5, 0.75])
    distance = (times - median).abs()
    anchor = times.where(distance == distance.groupby(people).transform("min"))
    is_remote = (times - anchor.groupby(people).transform("first")).abs() > _MAX_INTERVAL_YEARS
    if is_date:
        margin = 3 * (upper - lower) + 5
        is_outside = times.notna() & ~times.between(lower - margin, upper + margin)
        has_ordinary = (times.notna() & ~is_outside).groupby(people).transform("any")
        is_repeated = pd.DataFrame({"time": times, "person": people}).duplicated(keep=False)
        is_remote |= is_outside & (has_ordinary | is_repeated)
    return is_remote.to_numpy()


def _build_date_clock(table: Table, column: str, people: Integers, order: str) -> Clock:
    cells = table.get_cells(column)
    try:
        days = parse_dates(cells, order, table.audit)[0]
    except InputError as error:
        if error.code != "ambiguous_date_order":
            raise
        # The ranks are known where both readings give the same.
        days, readings = parse_date_readings(cells)
        first, second = (
            pd.Series(np.where(np.isnan(days), other, days)).groupby(people).rank()
            for other in readings.values()
        )
        return Clock(column, ClockKind.ORDER, first.where(first == second).to_numpy(float))
    years = np.floor(days) / UNITS_PER_YEAR["days"]
    years[find_remote_times(years, people, is_date=True)] = np.nan
    return Clock(column, ClockKind.DATE, years)


def _build_day_clocks(table: Table, column: str) -> list[Clock]:
    cells = table.frame[column]
    is_usable = column not in table.conflicts and column not in table.approximate_columns
    if not (is_usable and any(re.search(_DAY_SUFFIX, str(cell)) for cell in cells.head(5))):
        return []
    days = cells.astype("string").str.extract(_DAY_SUFFIX, expand=False).astype(float)
    return [Clock(column, ClockKind.DELAY, days.to_numpy(float) / UNITS_PER_YEAR["days"])]
