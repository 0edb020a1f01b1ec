"""Generate synthetic scans from a recipe alone, as a long table that `read` accepts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from groupfa.models.data.cohort import FollowUp
from groupfa.models.data.recipe import UNITS_PER_YEAR, Recipe, Timing
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.longitudinal.slopes import fit_lines

_FIRST_DAY = pd.Timestamp("2000-01-01")


@dataclass(frozen=True, eq=False)
class Schedule:
    """The times of synthetic people's scans.

    Attributes:
        people, days: (scan,), the person, and the whole days since their first scan.
        start_ages: (person,), in years at the first scan, or zero if the time is not an age.
    """

    people: Integers
    days: Floats
    start_ages: Floats

    @property
    def years(self) -> Floats:
        return self.days / UNITS_PER_YEAR["days"]

    def to_follow_up(self, errors: Floats) -> FollowUp:
        """Return the `FollowUp` of scans with these errors, in standardised rates times a year."""
        lines = fit_lines(self.people, self.years, errors)
        return lines.to_follow_up(np.arange(len(self.start_ages)), np.ones(errors.shape[1]))


def draw_schedule(
    timing: Timing, groups: list[str], labels: Integers, rng: np.random.Generator
) -> Schedule:
    """Draw evenly spaced scans, over about as long as each group was followed."""

    def transform_normal(name: str, normal: Floats) -> Floats:
        distributions = [timing.follow_up[group][name] for group in groups]
        parameters = np.array([[d.mean, d.deviation, d.low, d.high] for d in distributions])[labels]
        return np.clip(
            parameters[:, 0] + parameters[:, 1] * normal, parameters[:, 2], parameters[:, 3]
        )

    length, age = rng.standard_normal((2, len(labels)))  # a longer follow-up has more scans
    scan_counts, years = (
        transform_normal("scans", length).round().astype(int),
        transform_normal("years", length),
    )
    people = np.repeat(np.arange(len(labels)), scan_counts)
    visit_indices = np.arange(len(people)) - np.repeat(
        scan_counts.cumsum() - scan_counts, scan_counts
    )
    interval_days = np.maximum(1, (years * UNITS_PER_YEAR["days"] / (scan_counts - 1)).round())
    has_ages = "age" in timing.follow_up[groups[0]]
    return Schedule(
        people,
        visit_indices * interval_days[people],
        transform_normal("age", age) if has_ages else np.zeros(len(labels)),
    )


def build_scan_table(
    recipe: Recipe,
    schedule: Schedule,
    values: Floats,
    errors: Floats,
    labels: Integers,
    covariates: pd.DataFrame,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return raw scans whose rates are the standardised `values`, indexed by person."""
    timing, people, years = recipe.timing, schedule.people, schedule.years
    assert timing is not None
    log_levels = np.log([timing.baseline[group] for group in recipe.groups])[labels]
    log_levels += rng.standard_normal(log_levels.shape) * timing.baseline_spread
    # The errors' own slopes are in the values already.
    residuals = fit_lines(people, years, errors).residuals * recipe.scale
    change = (values * recipe.scale + recipe.centre)[people] * years[:, None] + residuals
    table = covariates.drop(columns=timing.changes).iloc[people]
    if timing.scanners and timing.scanner[0] not in table:
        table[timing.scanner[0]] = timing.scanners[0]
    column = timing.time[0]
    if timing.unit in UNITS_PER_YEAR:
        per_year = UNITS_PER_YEAR[timing.unit]
        table[column] = table.get(column, schedule.start_ages[people] * per_year) + years * per_year
    elif timing.unit == "visits":
        table[column] = [f"d{day:.0f}" for day in schedule.days]
    else:
        table[column] = (_FIRST_DAY + pd.to_timedelta(schedule.days, "D")).strftime("%Y-%m-%d")
    measures = pd.DataFrame(np.exp(log_levels[people] + change / 100), table.index, recipe.regions)
    return pd.concat([table, measures], axis=1)
