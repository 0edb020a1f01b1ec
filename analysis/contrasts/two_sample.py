"""How far one group is from the reference in each aspect, under every labelling at once."""

from typing import NamedTuple

import numpy as np

from groupfa.analysis.alignment.rotation import compute_congruence, solve_procrustes
from groupfa.analysis.contrasts.relabelling import Flags, Relabelling, compute_residuals
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.threads import make_slices

_EPSILON = 1e-12
_BATCH_SIZE = 100_000  # numbers in one array, which then stays in the processor's cache
_OUTLIER_THRESHOLD = 4.0  # mean absolute residuals, or 3.2 standard deviations of a normal
_AGREEMENT_MARGIN = 0.8  # standard errors


class Statistic(NamedTuple):
    """A distance between two groups.

    Attributes:
        values: (labelling), the recorded one first.
        entries: where the distance is the largest of many, all of those as recorded.
        weight: its share of its family's false alarms, relative to the others.
    """

    values: Floats
    entries: Floats = np.empty(0)
    weight: float = 1


def _build_max_statistic(values: Floats) -> Statistic:
    return Statistic(values.max(axis=1), values[0])


def compute_mean_statistic(values: Floats, labels: Relabelling) -> Statistic:
    """The largest t over the regions, with each subject's own variance, as in Welch's test."""
    residuals, kept = compute_residuals(values, labels.nuisance)
    seen, contrasts = kept > 0, labels.contrasts
    squares, inflation = contrasts**2, seen / np.maximum(kept, _EPSILON)
    fourth, total, size = squares**2, contrasts @ residuals, squares @ seen + _EPSILON
    gap = total / size
    variance = squares @ (residuals**2 * inflation) + gap**2 * (fourth @ inflation)
    variance -= 2 * gap * ((squares * contrasts) @ (residuals * inflation))
    # Two or three subjects who happen to agree are no evidence. This fades in larger groups.
    pooled = (residuals**2).sum(axis=0) / (kept.sum(axis=0) + _EPSILON)
    variance += 3 * pooled * (fourth @ seen) ** 2 / size**3
    return _build_max_statistic(np.abs(total) / np.sqrt(np.maximum(variance, _EPSILON)))


def compute_precision_weights(values: Floats, labels: Relabelling, precision: Floats) -> Floats:
    """One over each subject's spread, whose square is fitted as a constant plus c / precision."""
    residuals, kept = compute_residuals(
        values, np.column_stack([labels.nuisance, labels.members[0]])
    )
    squares = (residuals**2 / ((residuals**2).mean(axis=0) + _EPSILON)).sum(axis=1)
    cells = kept.sum(axis=1)
    variances = 1 + np.geomspace(0.01, 100, 25)[:, None] * np.median(precision) / precision
    misfit = np.log(variances) @ cells + cells.sum() * np.log(
        squares @ (1 / variances).T + _EPSILON
    )
    return variances[misfit.argmin()] ** -0.5


def compute_adjusted_residuals(values: Floats, labels: Relabelling) -> Floats:
    """Residuals from the group and the covariates, corrected for leverage, with NaN for none.

    Wild cells are drawn in first, or one of them would shift all the residuals of a small group.
    A group of another scale has steeper or flatter slopes too, so one multiplier of them is fitted.
    """
    member = labels.members[0]
    design = np.column_stack([labels.nuisance, member])
    residuals, kept = compute_residuals(values, design)
    root = np.sqrt(np.where(kept > 0, kept, np.nan))
    sizes = np.abs(residuals) / root
    limit = (
        _OUTLIER_THRESHOLD
        * np.maximum(_compute_group_means(sizes, member), _compute_column_means(sizes))
        + _EPSILON
    )
    values = values - residuals * np.nan_to_num(1 - limit / np.maximum(sizes, limit))
    residuals = compute_residuals(values, design)[0]
    steeper = compute_residuals((values - residuals) * member[:, None], design)[0]
    multiplier = np.vdot(steeper, residuals) / (np.vdot(steeper, steeper) + 1e-6)
    return (residuals - multiplier * steeper) / root


def compute_spread_statistics(
    errors: Floats, labels: Relabelling
) -> tuple[Statistic, Statistic, Floats]:
    """The largest difference in a region's absolute residuals, and the difference overall.

    Also returns their ratio in each region, and then overall.
    """
    sizes = np.abs(errors)
    scale = _compute_column_means(sizes) + _EPSILON
    # The second term is zero in a recorded group, and centres a permuted one on its own mean.
    centred = (sizes - _compute_column_means(np.sign(errors)) * errors) / scale
    residuals, kept = compute_residuals(
        np.column_stack([centred, _compute_distances(errors / scale)]), labels.nuisance
    )
    total, size = labels.contrasts @ residuals, labels.contrasts**2 @ (kept > 0) + _EPSILON
    z = total / np.sqrt(
        size * (residuals**2).sum(axis=0) / (kept.sum(axis=0) + _EPSILON) + _EPSILON
    )
    counts = np.bincount(labels.members[0])  # each recorded group spent one subject on its mean
    z[0] *= np.sqrt((1 / counts).sum() / (1 / (counts - 1)).sum())
    regional, distant = z[:, :-1], z[:, -1]
    # Distances show a change of scale more sharply, but weaker correlations lengthen them too.
    # So they count only as far as the regions' own spreads agree.
    agreed = regional.mean(axis=1) / (regional.mean(axis=1).std() + _EPSILON)
    sharper = np.minimum(np.abs(distant), agreed * np.sign(distant) + _AGREEMENT_MARGIN)

    own = _compute_column_means(centred[labels.members[0]])
    ratio = np.where(own > 0, own / np.maximum(own - (total[0] / size[0])[:-1], 1e-3), 1.0)
    return (
        _build_max_statistic(np.abs(regional)),
        Statistic(np.maximum(np.abs(agreed), sharper), weight=4),
        np.append(ratio, np.exp(np.log(ratio).mean())),
    )


def _compute_distances(errors: Floats) -> Floats:
    """Each subject's distance from the centre, with the leading components given less weight.

    It is relative to what that subject's cells would give on average, so gaps do not shorten it.
    """
    cells, seen = np.nan_to_num(errors), (~np.isnan(errors)).astype(float)
    covariance = cells.T @ cells / np.maximum(seen.T @ seen, 1)
    sizes, axes = (x[..., -(len(cells) // 10) :] for x in np.linalg.eigh(covariance))
    typical = np.diag(covariance).mean() + _EPSILON
    metric = np.eye(len(axes)) - axes * (1 - typical / np.maximum(sizes, typical)) @ axes.T
    expected = np.vecdot(seen @ (metric * covariance), seen)
    return np.cbrt(np.vecdot(cells @ metric, cells) / np.where(expected > 0, expected, np.nan))


class PatternStatistics(NamedTuple):
    """Differences that no change of scale affects.

    Attributes:
        correlations: the largest difference in Fisher's z, then their sum of squares.
        loadings: the largest difference in a region's loadings, then their sum of squares.
        congruence: (labelling, factor + 1), of each factor's loadings, and then of all.
    """

    correlations: tuple[Statistic, Statistic]
    loadings: tuple[Statistic, Statistic]
    congruence: Floats


def compute_pattern_statistics(
    errors: Floats, labels: Relabelling, factors: int, target: Floats | None
) -> PatternStatistics:
    """Compare the correlations, and the standardised loadings on the pooled principal components.

    The target only names the factors of `congruence`.
    """
    members, regions = labels.members, errors.shape[1]
    scaled = errors / (_compute_group_means(np.abs(errors), members[0]) + _EPSILON)
    seen = ~np.isnan(scaled)
    cells = np.nan_to_num(_OUTLIER_THRESHOLD * np.tanh(scaled / _OUTLIER_THRESHOLD)).astype(
        np.float32
    )
    present = None if seen.all() else seen.astype(np.float32)
    everyone = _compute_pairwise_sums(cells, present, np.arange(len(cells))[None])
    pooled = _compute_correlation(*everyone)[0]
    sizes, axes = (x[..., -factors:] for x in np.linalg.eigh(pooled))
    sizes = np.maximum(sizes, 1e-6)
    weights = axes / np.sqrt(sizes)
    if target is not None:
        weights = weights @ solve_procrustes(axes * np.sqrt(sizes), target).astype(np.float32)

    smaller = members if members[0].mean() <= 0.5 else ~members
    chosen = np.nonzero(smaller)[1].reshape(len(members), -1)
    upper = np.flatnonzero(~np.tri(regions, dtype=bool))
    largest, squares, moved, alike, recorded = [], [], [], [], np.empty(0)
    for part in make_slices(len(chosen), _BATCH_SIZE // (regions * max(regions, chosen.shape[1]))):
        own = _compute_pairwise_sums(cells, present, chosen[part])
        rest = [whole - some for whole, some in zip(everyone, own, strict=True)]
        enough = np.minimum(own[0], rest[0]) > 3
        one, other = _compute_correlation(*own), _compute_correlation(*rest)
        if not enough.all():
            one, other = np.where(enough, one, pooled), np.where(enough, other, pooled)
        variance = 1 / np.maximum(own[0] - 3, 1) + 1 / np.maximum(rest[0] - 3, 1)
        # The squared difference in Fisher's z. One logarithm is far faster than two arctanh.
        z = np.log((1 + one) * (1 - other) / ((1 - one) * (1 + other))) ** 2 / (4 * variance)
        z = z.reshape(len(z), -1).take(upper, axis=1)
        recorded = recorded if part.start else np.sqrt(z[0])
        largest.append(np.sqrt(z.max(axis=1)))
        squares.append(z.mean(axis=1))
        pair = (
            _compute_component_loadings(one, weights),
            _compute_component_loadings(other, weights),
        )
        moved.append(((pair[0] - pair[1]) ** 2).sum(axis=-1) / variance.mean(axis=-1))
        whole = compute_congruence(*(x.reshape(len(x), -1, 1) for x in pair))
        alike.append(np.hstack([compute_congruence(*pair), whole]))
    rows = np.vstack(moved)
    rows /= rows.mean(axis=0) + _EPSILON
    return PatternStatistics(
        (Statistic(np.hstack(largest), recorded), Statistic(np.sqrt(np.hstack(squares)))),
        (_build_max_statistic(np.sqrt(rows)), Statistic(np.sqrt(rows.mean(axis=1)), weight=2)),
        np.vstack(alike),
    )


def _compute_pairwise_sums(
    cells: np.ndarray, present: np.ndarray | None, chosen: np.ndarray
) -> list[Floats]:
    """For each set of subjects and pair of regions: the count, sum, squares and products."""
    own = cells[chosen]
    products = own.mT @ own
    if present is None:
        count = np.full((len(own), 1, 1), own.shape[1], own.dtype)
        squares = np.diagonal(products, axis1=1, axis2=2)[..., None]
        return [count, own.mT @ np.ones_like(own[0, :, :1]), squares, products]
    seen = present[chosen]
    return [seen.mT @ seen, own.mT @ seen, (own**2).mT @ seen, products]


def _compute_correlation(count: Floats, total: Floats, squares: Floats, products: Floats) -> Floats:
    """Just inside ±1, so that Fisher's z is finite."""
    mean = total / np.maximum(count, 1)
    scale = 1 / np.sqrt(np.maximum(squares - mean * total, 1e-3))
    correlation = products - mean * total.mT
    correlation *= scale
    correlation *= scale.mT
    return correlation.clip(-0.999, 0.999, out=correlation)


def _compute_component_loadings(correlation: Floats, weights: Floats) -> Floats:
    """Each region's correlations with these composites, once they are made uncorrelated."""
    covariance = correlation @ weights
    sizes, axes = np.linalg.eigh(weights.T @ covariance)
    return covariance @ (axes / np.sqrt(np.maximum(sizes, 1e-3))[:, None] @ axes.mT)


def _compute_column_means(values: Floats) -> Floats:
    """Of each column's cells, or zero where it has none."""
    return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)


def _compute_group_means(values: Floats, member: Flags) -> Floats:
    """Each cell's group's average."""
    return np.where(
        member[:, None],
        _compute_column_means(values[member]),
        _compute_column_means(values[~member]),
    )
