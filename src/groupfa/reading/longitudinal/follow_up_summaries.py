"""Summarise each group's follow-up and first measures, coarsely enough to be shared."""

from dataclasses import replace

import numpy as np
import pandas as pd

from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT, UNITS_PER_YEAR, CovariateSummary, Timing
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.longitudinal.histories import Histories
from groupfa.reading.longitudinal.scan_times import is_age_column
from groupfa.reading.tabular.audit import Mask
from groupfa.reading.tabular.disclosure import MIN_GROUP_SIZE, clip_tails


def summarise_follow_up(
    timing: Timing, histories: Histories, indices: Integers, labels: Integers, groups: list[str]
) -> Timing:
    """Return `timing` with its unit and summaries, for the people at `indices` of `histories`."""
    lines = histories.lines
    levels = pd.DataFrame(lines.levels[indices] / 100)
    digits = np.where(levels.count() >= MIN_SHAREABLE_COUNT, 4, 1)
    baseline = {}
    for i, group in enumerate(groups):
        group_levels = levels[labels == i]
        means = np.exp(
            group_levels.mean().where(group_levels.count() >= MIN_SHAREABLE_COUNT, levels.mean())
        )
        baseline[group] = [float(f"{x:.{n}g}") for x, n in zip(means, digits, strict=True)]
    spread = (levels - levels.groupby(labels).transform("mean")).std().fillna(0.0)
    columns = {"years": lines.years[indices], "scans": lines.scan_counts[indices].astype(float)}
    if histories.unit in UNITS_PER_YEAR and is_age_column(timing.time[0]):
        columns["age"] = histories.years[np.searchsorted(lines.people, indices)]
    return replace(
        timing,
        unit=histories.unit,
        baseline=baseline,
        baseline_spread=[float(f"{x:.2g}") for x in spread],
        follow_up={
            group: {name: _summarise_values(x, labels == i) for name, x in columns.items()}
            for i, group in enumerate(groups)
        },
    )


def _summarise_values(values: Floats, is_member: Mask) -> CovariateSummary:
    sample = pd.Series(
        clip_tails(values[is_member] if is_member.sum() >= MIN_GROUP_SIZE else values)
    )
    numbers = sample.mean(), sample.std(), *sample.quantile([0.05, 0.95])
    mean, deviation, low, high = (float(f"{number:.2g}") for number in numbers)
    return CovariateSummary(mean, deviation, low, high)
