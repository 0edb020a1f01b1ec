"""Whether the groups differ, with the null distribution taken from the rows and not the model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from groupfa.analysis.contrasts.relabelling import permute_labels, reweight_contrasts
from groupfa.analysis.contrasts.two_sample import (
    Statistic,
    compute_adjusted_residuals,
    compute_mean_statistic,
    compute_pattern_statistics,
    compute_precision_weights,
    compute_spread_statistics,
)
from groupfa.analysis.scores.labelled_rows import sample_labelled_rows
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.arrays import Floats

type Aspect = Literal["means", "spread", "correlations", "loadings"]

ASPECTS: tuple[Aspect, ...] = ("means", "spread", "correlations", "loadings")
SIGNIFICANCE_LEVEL = 0.05
MIN_TESTED_COUNT = 5  # subjects in both groups, for anything but the means
_MAX_GROUP_CELLS, _MIN_SAMPLE_SIZE = 150_000, 1000  # of a group; a larger one is tested on a sample
_OPERATION_BUDGET = 6_000_000  # permutations times the numbers in each


@dataclass(frozen=True, eq=False)
class PermutationResults:
    """The outcome of `run_permutation_tests`. Dictionaries leave out what could not be tested.

    Attributes:
        table: `aspect`, `group`, `p_value` and `differs`.
        entries: by aspect and group, the adjusted p-value of each region, or for the correlations
            of each pair of regions.
        ratios: by group, its spread over the reference's in each region, and then overall.
        congruence: by group, (labelling, factor + 1), the recorded labelling first.
    """

    table: pd.DataFrame
    entries: dict[tuple[Aspect, str], Floats]
    ratios: dict[str, Floats]
    congruence: dict[str, Floats]


def run_permutation_tests(
    cohort: Cohort, factors: int, seed: int = 0, target: Floats | None = None
) -> PermutationResults:
    """Compare each recorded group with the reference, like with like on the covariates.

    The means are one family of tests, and the other aspects together are another. The loadings in
    `target` only name the factors of `congruence`.
    """
    rng, regions = np.random.default_rng(seed), len(cohort.regions)
    max_group_size = max(_MIN_SAMPLE_SIZE, _MAX_GROUP_CELLS // regions)
    rows = sample_labelled_rows(cohort, max_group_size, rng)
    sizes = np.bincount(rows.labels, minlength=len(cohort.groups))
    others = {name: g for g, name in enumerate(cohort.groups) if g != cohort.reference}
    work = (regions**2 + sizes[cohort.reference]) * len(others) + len(rows.labels) * regions // 4
    count = 100 * int(np.clip(_OPERATION_BUDGET // work // 100, 2, 10)) - 1

    means: dict[tuple[Aspect, str], tuple[Statistic, ...]] = {}
    rest: dict[tuple[Aspect, str], tuple[Statistic, ...]] = {}
    ratios, congruence = {}, {}
    for name, g in others.items():
        pair = np.isin(rows.labels, [g, cohort.reference])
        values, design, member = rows.values[pair], rows.design[pair], rows.labels[pair] == g
        fewest = sizes[[g, cohort.reference]].min()
        labels = permute_labels(member, design, count, rng) if fewest else None
        if labels is None:
            continue
        if rows.precision is None:
            weights = np.ones((len(values), 1))
            means["means", name] = (compute_mean_statistic(values, labels),)
        else:  # short follow-up widens rates and alters their correlations, but shifts no mean
            weights = compute_precision_weights(values, labels, rows.precision[pair])[:, None]
            means["means", name] = (
                compute_mean_statistic(values * weights, reweight_contrasts(labels, weights[:, 0])),
            )
            labels = permute_labels(member, design, count, rng, rows.precision[pair])
        if labels is not None and fewest >= MIN_TESTED_COUNT:
            errors = compute_adjusted_residuals(values, labels) * weights
            by_region, overall, ratios[name] = compute_spread_statistics(errors, labels)
            pattern = compute_pattern_statistics(errors, labels, factors, target)
            rest["spread", name], congruence[name] = (by_region, overall), pattern.congruence
            rest["correlations", name], rest["loadings", name] = pattern[:2]

    adjusted = _adjust_p_values(means) | _adjust_p_values(rest)
    table = pd.DataFrame(
        [(a, name) for a in ASPECTS for name in others], columns=["aspect", "group"]
    )
    keys = list(zip(table["aspect"], table["group"], strict=True))
    table["p_value"] = [adjusted[key][0] if key in adjusted else 1.0 for key in keys]
    table["differs"] = table["p_value"] <= SIGNIFICANCE_LEVEL
    table.attrs = {
        "null": "permutation" if cohort.moments is None else "model",
        "permutations": count,
        "max_group_size": max_group_size,
        "untested": [key for key in keys if key not in adjusted],
    }
    return PermutationResults(
        table, {key: own[1] for key, own in adjusted.items()}, ratios, congruence
    )


def _adjust_p_values[Key](
    family: dict[Key, tuple[Statistic, ...]],
) -> dict[Key, tuple[float, Floats]]:
    """Each test's p-value, and its entries', against the family's extreme in each labelling."""
    if not family:
        return {}
    tops = {
        key: np.max([_standardise_statistic(one, one.values) for one in own], axis=0)
        for key, own in family.items()
    }
    extremes = np.sort(np.max(list(tops.values()), axis=0))

    def p_values(standing: Floats) -> Floats:
        return (len(extremes) - np.searchsorted(extremes, standing - 1e-3)) / len(extremes)

    return {
        key: (float(p_values(tops[key][0])), p_values(_standardise_statistic(first, first.entries)))
        for key, (first, *_) in family.items()
    }


def _standardise_statistic(statistic: Statistic, values: Floats) -> Floats:
    """Roughly the negative log of a p-value, but not bounded by the number of permutations."""
    low, high = np.quantile(statistic.values, [0.75, 0.95])
    return np.log(4 * statistic.weight) + np.log(5) * (values - low) / max(
        high - low, 0.01 * high, 1e-6
    )
