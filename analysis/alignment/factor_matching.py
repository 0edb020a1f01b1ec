"""Give every draw and group one rotation, order and sign of the factors."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from groupfa.analysis.alignment.rotation import solve_procrustes, solve_promax, solve_varimax
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.threads import make_slices, map_in_threads

ROTATIONS = ("varimax", "procrustes", "promax")
_BATCH_SIZE = 100_000  # loadings, which then stay in the processor's cache


class FactorTransform(NamedTuple):
    """`loadings @ transform` is aligned. Only an oblique transform has a correlation."""

    transform: Floats  # (draw, group or 1, K, K)
    correlation: Floats | None


def align_loadings(
    loadings: Floats, sizes: Floats, rotation: str | Floats, tied: bool, cores: int = 1
) -> FactorTransform:
    """Align loadings (draw, group, region, factor) by a named rotation or to a target.

    Groups that are `tied`, by sharing or pooling their loadings, are turned together.
    """
    weights = (sizes + 1e-9) / (sizes + 1e-9).sum()
    if tied:
        loadings, weights = np.einsum("sgdk,g->sdk", loadings, weights)[:, None], np.ones(1)
    if not isinstance(rotation, str):
        return FactorTransform(solve_procrustes(loadings, rotation), None)

    parts = make_slices(len(loadings), _BATCH_SIZE // loadings[0].size)
    reference = compute_consensus(loadings, weights)
    factors = loadings.shape[-1]
    transform = np.empty((*loadings.shape[:2], factors, factors))
    correlation = np.empty_like(transform) if rotation == "promax" else None

    def turn(part: slice) -> None:
        transform[part] = solve_procrustes(loadings[part], reference)
        if rotation != "procrustes":
            transform[part] @= solve_varimax(loadings[part] @ transform[part])

    def finish(part: slice) -> Floats:
        """The factors' weighted sums of squares and sums."""
        if correlation is not None:
            oblique = solve_promax(loadings[part] @ transform[part])
            transform[part] @= oblique
            correlation[part] = np.linalg.inv(oblique.mT @ oblique)
        aligned = (loadings[part] @ transform[part]).mT
        return weights @ np.array([np.vecdot(aligned, aligned), aligned.sum(axis=-1)]).sum(axis=1)

    map_in_threads(turn, parts, cores)
    if rotation != "procrustes":
        _find_best_matching(loadings, transform, reference, weights, parts, cores)
    order = _build_canonical_permutation(*np.sum(map_in_threads(finish, parts, cores), axis=0))
    return FactorTransform(
        transform @ order, None if correlation is None else order.T @ correlation @ order
    )


def _find_best_matching(
    loadings: Floats,
    transform: Floats,
    reference: Floats,
    weights: Floats,
    parts: list[slice],
    cores: int,
) -> None:
    """Reorder each transform's factors in place, so that the draws lie nearest to their mean.

    Where varimax is nearly indifferent, several matchings are stable, and chance must not choose
    among them. A few draws show whether there are others, and all the draws then decide.
    """
    found = [_iterate_matching(loadings, transform, reference, weights, parts, cores)]
    few = slice(None, None, max(len(loadings) // 120, 1))
    turned = loadings[few] @ transform[few]
    for start in turned[:: max(len(turned) // 12, 1), weights.argmax()]:
        for _ in range(4):
            start = np.einsum("sgdk,g->dk", turned @ match_factors(turned, start), weights) / len(
                turned
            )
        gaps = [((start @ match_factors(start, known) - known) ** 2).sum() for known in found]
        if min(gaps) > 0.01 * (start**2).sum() and len(found) < 4:
            found.append(_iterate_matching(loadings, transform, start, weights, parts, cores))
    if (best := max(found, key=np.linalg.norm)) is not found[-1]:
        _iterate_matching(loadings, transform, best, weights, parts, cores)


def _iterate_matching(
    loadings: Floats,
    transform: Floats,
    reference: Floats,
    weights: Floats,
    parts: list[slice],
    cores: int,
) -> Floats:
    """Reorder them by a reference that follows the draws' mean, and return that."""

    def rematch(part: slice) -> tuple[Floats, int]:
        own = np.ascontiguousarray(loadings[part].mT)
        overlap = (own.reshape(-1, len(reference)) @ reference).reshape(transform[part].shape)
        matching = _solve_assignment(transform[part].mT @ overlap)
        transform[part] @= matching
        moved = (np.linalg.trace(matching) < matching.shape[-1]).sum()
        turns = (transform[part] * weights[:, None, None]).reshape(-1, matching.shape[-1])
        return own.reshape(len(turns), -1).T @ turns, moved

    for attempt in range(10):
        totals, moved = zip(*map_in_threads(rematch, parts, cores), strict=True)
        reference = np.sum(totals, axis=0) / len(loadings)
        if attempt and sum(moved) <= 2e-4 * loadings.shape[0] * (loadings.shape[1] - 1):
            break
    return reference


def align_to_principal_axes(loadings: Floats) -> Floats:
    """Rotate each group's factors to their principal axes, so that a spare one stays small."""
    axes = _compute_principal_axes(loadings)[..., ::-1]
    return loadings @ solve_procrustes(
        loadings, axes * np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)
    )


def _compute_principal_axes(loadings: Floats) -> Floats:
    """Loadings (group, region, factor) nearest to each group's mean L L', the strongest last."""
    draws, groups, regions, factors = loadings.shape
    wide = np.moveaxis(loadings[:: max(1, draws // 250)], 0, 2).reshape(groups, regions, -1)
    values, vectors = np.linalg.eigh(wide @ wide.mT * factors / wide.shape[-1])
    return vectors[..., -factors:] * np.sqrt(np.maximum(values[:, None, -factors:], 0))


def compute_consensus(loadings: Floats, weights: Floats) -> Floats:
    """One varimax solution for all groups, from the leading axes of each one's mean L L'."""
    points, factors = _compute_principal_axes(loadings), loadings.shape[-1]
    mean = points[weights.argmax()]
    for _ in range(10):
        mean = np.einsum("gdk,g->dk", points @ solve_procrustes(points, mean), weights)
    # Varimax has local maxima; fixed starts keep the choice between them reproducible.
    starts = mean @ np.linalg.qr(np.random.default_rng(0).normal(size=(20, factors, factors)))[0]
    solutions = starts @ solve_varimax(starts)
    shares = solutions**2 / ((solutions**2).sum(axis=-1, keepdims=True) + 1e-300)
    best = solutions[shares.var(axis=-2).sum(axis=-1).argmax()]
    return best @ _build_canonical_permutation((best**2).sum(axis=0), best.sum(axis=0))


def match_factors(loadings: Floats, reference: Floats) -> Floats:
    """The signed permutations that bring each of the loadings nearest to the reference."""
    return _solve_assignment(loadings.mT @ reference)


def _solve_assignment(overlaps: Floats) -> Floats:
    factors = overlaps.shape[-1]
    overlap = overlaps.reshape(-1, factors, factors)
    chosen = np.abs(overlap).argmax(axis=-1)
    clashes = np.flatnonzero((np.sort(chosen, axis=-1) != np.arange(factors)).any(axis=-1))
    if len(clashes) and factors <= 4:
        orders = np.array(list(permutations(range(factors))))
        totals = np.abs(overlap[clashes])[:, np.arange(factors), orders].sum(axis=-1)
        chosen[clashes] = orders[totals.argmax(axis=-1)]
    elif len(clashes):
        from scipy.optimize import linear_sum_assignment

        chosen[clashes] = [linear_sum_assignment(cost)[1] for cost in -np.abs(overlap[clashes])]
    permutation = np.where(overlap < 0, -1.0, 1.0) * (chosen[..., None] == np.arange(factors))
    return permutation.reshape(overlaps.shape)


def compute_stability(aligned: Floats) -> Floats:
    """For each group and factor, the share of draws in which the factor is recognisably itself.

    That is: its congruence with its own posterior mean is at least 0.7, and above its congruence
    with any other factor's.
    """
    mean = aligned.mean(axis=0)
    overlap = aligned.mT @ (mean / np.linalg.norm(mean, axis=-2, keepdims=True))
    own = np.diagonal(overlap, axis1=-2, axis2=-1)
    length = np.sqrt(np.einsum("sgdk,sgdk->sgk", aligned, aligned))
    return ((own >= 0.7 * length) & (own >= np.abs(overlap).max(axis=-1))).mean(axis=0)


def _build_canonical_permutation(variance: Floats, total: Floats) -> Floats:
    """The signed permutation that orders factors by variance and makes each sum positive."""
    return np.diag(np.where(total < 0, -1.0, 1.0))[:, np.argsort(-variance)]
