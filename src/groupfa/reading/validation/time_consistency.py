"""Invariant: all of a table's clocks give the same order and about the same intervals."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.clocks import Clock, ClockKind, list_clocks
from groupfa.reading.tabular.audit import Action, Mask, Problem
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.violations import is_accepted, is_systematic, make_violation_error

_CODE = "time_columns_disagree"
_MIN_TOLERANCE_YEARS, _MAX_TOLERANCE_YEARS = 0.25, 1.0


class _Comparison(NamedTuple):
    is_compared: Mask  # (person,): both clocks time two scans, and the second clock advances
    disagrees: Mask  # (person,)
    is_outlier: Mask  # (scan,): the scans that cause a disagreement

    @property
    def is_systematic(self) -> bool:
        return is_systematic(self.disagrees.sum(), self.is_compared.sum())


def find_contradicted_times(table: Table, clock: Clock, people: Integers, unit: str) -> Mask:
    """Return a mask of the scans whose time another clock contradicts, or raise if many do."""
    is_contradicted = np.zeros(len(people), dtype=bool)
    if is_accepted(table, _CODE):
        return is_contradicted
    clocks = list_clocks(table, people, unit)
    for objector, objection in _iter_objections(clock, clocks, people):
        if objection.is_systematic:
            raise _make_disagreement_error(table, clock, objector, clocks, people, objection)
        is_upheld = objection.disagrees[people]
        is_contradicted |= objection.is_outlier & is_upheld
        if objector.column in table.frame:
            cells, is_overruled = table.frame[objector.column], objection.is_outlier & ~is_upheld
            table.audit.flag_cells(cells, is_overruled, Problem.TIMES_DISAGREE, Action.KEPT)
    return is_contradicted


def _iter_objections(
    clock: Clock, clocks: list[Clock], people: Integers
) -> Iterator[tuple[Clock, _Comparison]]:
    """Compare `clock` with each other clock. A third that sides with it overrules the second."""
    others = [other for other in clocks if other.column != clock.column]
    comparisons = [_compare_clocks(clock, other, people) for other in others]
    for objector, comparison in zip(others, comparisons, strict=True):
        disagrees = comparison.disagrees.copy()
        for arbiter, support in zip(others, comparisons, strict=True):
            is_copy = clock.kind == ClockKind.NOMINAL and arbiter.kind >= ClockKind.NOMINAL
            if not disagrees.any() or arbiter.column == objector.column or is_copy:
                continue
            dispute = _compare_clocks(arbiter, objector, people)
            is_supported = support.is_compared & ~support.disagrees
            if dispute.is_systematic and is_supported.any() and not support.is_systematic:
                disagrees[:] = False
            disagrees &= ~(is_supported & dispute.disagrees)
        yield objector, comparison._replace(disagrees=disagrees)


def find_long_intervals(years: Floats, people: Integers) -> Mask:
    """Return a mask of the scans that follow a far longer interval than the cohort's others."""
    intervals = pd.Series(years).sort_values().pipe(lambda t: t.groupby(people[t.index]).diff())
    return (intervals.sort_index() > 3 * intervals.quantile(0.9) + 1).to_numpy()


def _compare_clocks(first: Clock, second: Clock, people: Integers) -> _Comparison:
    is_known = np.isfinite(first.times + second.times)
    scans = pd.DataFrame({"first": first.times, "second": second.times})[is_known]
    scans = scans.assign(person=people[is_known]).sort_values(["person", "second", "first"])
    by_person = scans.groupby("person")
    spans = by_person.transform("max") - by_person.transform("min")
    steps = by_person.diff()
    is_compared = spans["second"] > 0  # a constant, such as the age at entry, is not a clock
    if ClockKind.ORDER in (first.kind, second.kind):
        is_reversed = (steps["second"] > 0) & (steps["first"] < -1e-9)
        is_outlier = is_reversed | is_reversed.shift(-1, fill_value=False)
    else:
        resolution = _estimate_resolution(scans, "first") + _estimate_resolution(scans, "second")
        if ClockKind.NOMINAL in (first.kind, second.kind):
            tolerance = resolution + _MAX_TOLERANCE_YEARS + spans.min(axis=1) / 4
        else:
            # Clocks of one event agree closely. A visit and its scan may be months apart.
            errors = ((steps["first"] - steps["second"]).abs() - resolution)[is_compared]
            slack = np.nan_to_num(8 * errors.quantile(0.25))
            tolerance = resolution + np.clip(slack, _MIN_TOLERANCE_YEARS, _MAX_TOLERANCE_YEARS)
        offsets = (scans["first"] - scans["second"]).groupby(scans["person"])
        is_outlier = offsets.transform("max") - offsets.transform("min") > tolerance
        is_outlier &= (offsets.obj - offsets.transform("median")).abs() > tolerance / 2
        # A wrong unit shows in the totals, even where every follow-up is short.
        is_step = is_compared & steps["second"].notna()
        compared_total, total = spans["first"][is_step].sum(), spans["first"].sum()
        if compared_total > 3 * spans["second"][is_step].sum() + 5 or (
            spans["second"].sum() > 3 * total + 10
        ):
            is_outlier[:] = True
    is_outlier &= is_compared
    compared, disagrees = np.zeros((2, people.max() + 1), dtype=bool)
    compared[scans["person"][is_compared]] = disagrees[scans["person"][is_outlier]] = True
    outliers = np.isin(np.arange(len(people)), scans.index[is_outlier])
    return _Comparison(compared, disagrees, outliers)


def _estimate_resolution(scans: pd.DataFrame, name: str) -> pd.Series:
    """Return the step in years that each scan's person's times are rounded to, or 0."""
    elapsed = scans[name] - scans.groupby("person")[name].transform("min")
    resolution = pd.Series(0.0, index=scans.index)
    for step, min_share in ((0.5, 0.6), (1.0, 0.2)):
        is_multiple = (elapsed - step * (elapsed / step).round()).abs() < 0.003
        is_rounded = is_multiple.groupby(scans["person"]).transform("all")
        if is_rounded[elapsed > 0].mean() > min_share:  # otherwise it is a coincidence
            resolution[is_rounded] = step
    return resolution


def _make_disagreement_error(
    table: Table,
    clock: Clock,
    objector: Clock,
    clocks: list[Clock],
    people: Integers,
    objection: _Comparison,
) -> InputError:
    rows = np.flatnonzero(people == objection.disagrees.argmax())
    subject = str(table.row_people[rows[0]])
    first, second = (
        ", ".join(map(str, table.frame.get(column, table.ids.to_series()).iloc[rows[:6]]))
        for column in (clock.column, objector.column)
    )
    remedy, option = "correct the column or its --time-unit", f"--accept {_CODE}"
    if objector.kind < ClockKind.ORDER and objector.column in table.frame:
        is_disputed = any(o.is_systematic for _, o in _iter_objections(objector, clocks, people))
        option = f"--time {shlex.quote(objector.column)}" + (f" {option}" if is_disputed else "")
        remedy += f", or give {option}"
    return make_violation_error(
        _CODE,
        f"{clock.column!r} and {objector.column!r} disagree on the times of the scans of "
        f"{objection.disagrees.sum():,} people (for {subject!r}, {first} against {second})",
        remedy,
        columns=[clock.column, objector.column],
        subject=subject,
        option=option,
    )
