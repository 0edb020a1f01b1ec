"""Coarsen the numbers and labels in a recipe, so that none depends on one person."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from groupfa.models.data.names import fold_text
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT, CovariateSummary
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.tabular.audit import Mask
from groupfa.reading.tabular.cell_parsing import format_label

MIN_GROUP_SIZE = (
    2 * MIN_SHAREABLE_COUNT
)  # a smaller group is described by the whole cohort's figures
_CONVENTIONAL_CODE = re.compile(r"-?(\d)\1*|-\d\d?|-?9+[678]")


def choose_rounding_step(spread: float) -> float:
    """Return the power of ten to round to: 1 for a spread of 2 to 20."""
    return float(10.0 ** np.floor(np.log10(spread / 2))) if spread > 0 else 1.0


def round_to_step(value: float, step: float) -> float:
    """Return the multiple of `step` that is nearest to `value`."""
    return float(f"{round(value / step) * step:.12g}")


def clip_tails(values: Floats) -> Floats:
    """Winsorise, so that at least `MANY` values, or a quarter of few, share each extreme."""
    ordered, rank = np.sort(values), _get_tail_rank(len(values))
    return np.clip(values, ordered[rank], ordered[-1 - rank])


def _get_tail_rank(count: int) -> int:
    return min(MIN_SHAREABLE_COUNT - 1, count // 4)


def estimate_range(values: Floats) -> tuple[float, float]:
    """Return round bounds that are expected to enclose the values, without using the extremes.

    Each bound extrapolates from the fifth and tenth values from that end, to the expected extreme
    of an exponential tail, or by one standard deviation if that is more.
    """
    ordered, rank = np.sort(values), _get_tail_rank(len(values))
    inner_rank = min(2 * rank + 1, len(values) // 2)
    spread = clip_tails(values).std()
    low, high = ordered[rank], ordered[-1 - rank]
    low -= max(3 * (ordered[inner_rank] - low), spread)
    high += max(3 * (high - ordered[-1 - inner_rank]), spread)
    step = 5 * choose_rounding_step(spread)
    low, high = step * (np.ceil(low / step - 1e-9) - 1), step * (np.floor(high / step + 1e-9) + 1)
    return round_to_step(low, step), round_to_step(high, step)


def select_shareable_values(values: Iterable[str], labels: pd.Series | None) -> list[str]:
    """Return the `values` that are blank, a conventional code, or the label of many subjects."""
    counts = {} if labels is None else labels.value_counts().to_dict()
    common = {
        "",
        *(fold_text(label) for label, count in counts.items() if count >= MIN_SHAREABLE_COUNT),
    }
    return [
        value
        for value in values
        if fold_text(format_label(value)) in common or _CONVENTIONAL_CODE.fullmatch(value)
    ]


def make_normal_distribution(mean: float, deviation: float) -> CovariateSummary:
    """Describe a covariate of which only the mean and the standard deviation are known."""
    numbers = mean, deviation, mean - 4 * deviation, mean + 4 * deviation
    step = choose_rounding_step(deviation)
    mean, deviation, low, high = (round_to_step(number, step) for number in numbers)
    return CovariateSummary(mean, deviation, low, high)


def summarise_covariates(
    covariates: pd.DataFrame, labels: Integers, groups: list[str]
) -> dict[str, dict[str, CovariateSummary]]:
    """Return each covariate's distribution in each group."""
    masks = [labels == i for i in range(len(groups))]
    masks = [mask if mask.sum() >= MIN_GROUP_SIZE else np.ones_like(mask) for mask in masks]
    by_column = {str(name): _summarise_column(cells, masks) for name, cells in covariates.items()}
    return {
        group: {column: distributions[i] for column, distributions in by_column.items()}
        for i, group in enumerate(groups)
    }


def _summarise_column(cells: pd.Series, masks: list[Mask]) -> list[CovariateSummary]:
    if cells.dtype.kind != "f":
        counts = cells.value_counts()
        return _summarise_levels(cells, counts[counts >= MIN_SHAREABLE_COUNT], masks)
    values = cells.dropna().to_numpy()
    counts = cells.value_counts() if len(np.unique(values[:100])) <= 2 else pd.Series()
    if len(counts) == 2 and (
        counts.min() >= MIN_SHAREABLE_COUNT or counts.index.isin(range(-1, 3)).all()
    ):
        return _summarise_levels(cells, counts, masks)
    low, high = estimate_range(values)
    step, clipped = choose_rounding_step(clip_tails(values).std()), cells.clip(low, high)
    samples = [clipped[mask] if clipped[mask].count() > 1 else clipped for mask in masks]
    return [
        CovariateSummary(
            round_to_step(sample.mean(), step),
            max(round_to_step(sample.std(), step), step),
            low,
            high,
        )
        for sample in samples
    ]


def _summarise_levels(
    cells: pd.Series, totals: pd.Series, masks: list[Mask]
) -> list[CovariateSummary]:
    """Return each group's shares of the levels. A level that is rare in a group is not exact."""
    totals = totals.sort_index()
    distributions = []
    for mask in masks:
        counts = cells[mask].value_counts().reindex(totals.index, fill_value=0)
        counts = counts.where(
            counts >= MIN_SHAREABLE_COUNT, np.minimum(totals * mask.mean(), MIN_SHAREABLE_COUNT / 2)
        )
        shares = (counts / counts.sum()).items()
        distributions.append(
            CovariateSummary(shares={format_label(level): float(f"{x:.2g}") for level, x in shares})
        )
    return distributions
