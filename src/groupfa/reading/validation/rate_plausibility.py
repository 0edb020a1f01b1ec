"""Invariant: changes between scans are physiologically possible, for each person and overall."""

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.tabular.audit import Action, Mask, Problem
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.violations import is_accepted, is_systematic, make_violation_error

_CODE = "impossible_rates"
# In % a year. The fastest dementias take about 10% of a hippocampus a year.
_MAX_COHORT_RATE, _MAX_PERSON_RATE, _MAX_NOISE = 20, 30, 200
_MAX_LOG_CHANGE = 0.5  # beyond what scan error gives, however short the interval
_UNUSUAL_DEVIATIONS = 6  # robust standard deviations


def mask_impossible_changes(
    table: Table, regions: list[str], values: Floats, years: Floats, people: Integers
) -> Floats:
    """Return `values` without the cells that are impossible beside the person's other scans."""
    is_checked = _find_steady_regions(regions)
    if is_accepted(table, _CODE) or not is_checked.any():
        return values
    logs = pd.DataFrame(np.log(values[:, is_checked])).groupby(people)
    times = pd.Series(years).groupby(people)
    spans = (times.transform("max") - times.transform("min")).to_numpy()[:, None]
    limit = np.clip(spans * _MAX_PERSON_RATE / 100, _MAX_LOG_CHANGE, 2 * _MAX_LOG_CHANGE)
    is_impossible = np.zeros(values.shape, dtype=bool)
    is_impossible[:, is_checked] = (logs.transform("max") - logs.transform("min") > limit) & (
        (logs.obj - logs.transform("median")).abs() > limit / 2
    )
    by_person = pd.DataFrame(is_impossible[:, is_checked]).groupby(people).any()
    is_affected = (by_person.mean(axis=1) > 0.5).to_numpy()
    if is_systematic(is_affected.sum(), len(is_affected)):
        subject = str(table.row_people[is_affected[people]][0])
        raise make_violation_error(
            _CODE,
            f"Most regions change impossibly between the scans of {is_affected.sum():,} people, "
            f"such as {subject!r}",
            "check that every scan is measured in the same way and unit",
            subject=subject,
        )
    for i in np.flatnonzero(is_impossible.any(axis=0)):
        cells = table.get_cells(regions[i])
        table.audit.flag_cells(cells, is_impossible[:, i], Problem.IMPOSSIBLE_CHANGE)
    return np.where(is_impossible, np.nan, values)


def check_change_follows_time(
    table: Table, values: Floats, years: Floats, people: Integers, time_column: str
) -> None:
    """Raise if the measures change steadily down each person's rows, but not with their times.

    That shows anonymised times where no other column can.
    """
    logs = pd.DataFrame(np.log(values))
    changes = (logs - logs.groupby(people).transform("mean")).median(axis=1)
    scans = pd.DataFrame({"time": years, "row": changes.groupby(people).cumcount()})
    slopes = (scans - scans.groupby(people).transform("mean")).mul(changes, axis=0)
    signs = np.sign(slopes.groupby(people).sum())
    z_scores = signs.sum().abs() / len(signs) ** 0.5  # sign tests, of one direction for everyone
    if z_scores["row"] > max(4, 2 * z_scores["time"]) and not is_accepted(table, _CODE):
        subject = table.row_people[people == (signs["time"] != signs["row"]).idxmax()][0]
        raise make_violation_error(
            _CODE,
            f"The measures change steadily down each person's rows, but not with {time_column!r}, "
            f"which orders them otherwise (as for {subject!r}) and may be anonymised",
            "give --time the true times",
            column=time_column,
            subject=subject,
        )


def check_cohort_rates(table: Table, regions: list[str], rates: Floats, time_column: str) -> None:
    """Raise if the typical rate is impossible, which shows a wrong unit or meaningless times."""
    frame = pd.DataFrame(rates)
    by_person = frame.loc[:, _find_steady_regions(regions)].median(axis=1).dropna()
    drift, noise = by_person.median(), frame.abs().median(axis=1).median()
    standard_error = 1.86 * (by_person - drift).abs().median() / max(len(by_person), 1) ** 0.5
    has_drift = len(by_person) >= 5 and abs(drift) > _MAX_COHORT_RATE + 2 * standard_error
    if (has_drift or noise > _MAX_NOISE) and not is_accepted(table, _CODE):
        rate = drift if has_drift else noise
        subject = table.ids[(frame.abs().median(axis=1) - abs(rate)).abs().idxmin()]
        raise make_violation_error(
            _CODE,
            f"By {time_column!r}, the typical change is {rate:,.0f}% a year, as for {subject!r}",
            "correct --time or --time-unit",
            column=time_column,
            subject=subject,
            rate=float(rate),
        )


def flag_unusual_rates(table: Table, regions: list[str], rates: Floats, precision: Floats) -> None:
    """Flag the rates that are far from the cohort's."""
    # A short follow-up is expected to give a wide rate. A long one is no narrower than usual.
    weights = np.sqrt(np.minimum(precision / np.median(precision), 1))
    frame = pd.DataFrame(rates, table.ids, regions)
    distances = (frame - frame.median()).abs().mul(weights, axis=0)
    is_unusual = distances > _UNUSUAL_DEVIATIONS * 1.483 * distances.median()
    for region in regions:
        mask = is_unusual[region].to_numpy()
        table.audit.flag_cells(frame[region].round(1), mask, Problem.UNUSUAL_RATE, Action.KEPT)


def _find_steady_regions(regions: list[str]) -> Mask:
    """Return a mask of the known structures other than ventricles and lesions."""
    measures = map(find_measure, regions)
    return np.array(
        [bool(m and (m.has_typical_size or (m.side and m.size is None))) for m in measures]
    )
