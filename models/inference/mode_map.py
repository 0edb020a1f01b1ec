"""Describe each mode from warm-up draws, and weigh the modes against each other."""

from dataclasses import dataclass, replace

import numpy as np

from groupfa.models.inference.bridging import estimate_log_mass_ratio
from groupfa.models.inference.kernels.chain_records import ModeMap
from groupfa.models.inference.problem import Problem
from groupfa.models.runtime.arrays import Floats
from groupfa.models.terms.loadings import Loadings

# A variance is slid if it needs more sweeps for each independent draw than a threshold. That is
# three times the sweeps of the variance of this rank, within these bounds.
_REFERENCE_RANK = 15
_MIN_THRESHOLD, _MAX_THRESHOLD = 4.0, 50.0


@dataclass(frozen=True, eq=False)
class Mode:
    """One mode of one block.

    Attributes:
        peak: the best state at the mean of `draws`.
        draws: warm-up draws of the block's variances.
        last: the warm-up's last state.
        log_weight, error: the log of its mass over the block's first mode's, and its error.
    """

    block: int
    peak: Floats
    draws: Floats
    last: Floats
    log_weight: float = 0.0
    error: float = 0.0


def drop_duplicate_modes(modes: list[Mode]) -> list[Mode]:
    """Drop each mode whose warm-up draws overlap an earlier one's in every variance."""
    kept: list[tuple[Mode, Floats, Floats]] = []
    for mode in modes:
        mean, variance = mode.draws.mean(axis=0), mode.draws.var(axis=0)
        if not any(
            other.block == mode.block and ((mean - centre) ** 2 < 2.25 * (variance + spread)).all()
            for other, centre, spread in kept
        ):
            kept.append((mode, mean, variance))
    return [mode for mode, _, _ in kept]


def build_mode_map(
    problem: Problem, modes: list[Mode], covariance: Floats, counts: Floats
) -> tuple[ModeMap, float]:
    """Return the kernels' record of `modes`, and the number of slides that each sweep needs.

    `covariance` and `counts` are each group's, and then the pooled ones.
    """
    block = np.array([mode.block for mode in modes])
    centre = np.array([mode.draws.mean(axis=0) for mode in modes])
    sd = np.maximum([mode.draws.std(axis=0) for mode in modes], 1e-3 * centre)
    correlation = np.array([_estimate_correlation(mode.draws) for mode in modes])
    subject_count = counts[-1]
    if problem.has_group_noise:
        by_variance = np.repeat(counts[:-1], problem.sizes["region"])
        subject_count = by_variance.reshape(problem.block_count, -1)[block]
    # Given the scores a variance is known to sqrt(2 / n) of itself, which is a Gibbs step.
    sweeps = (sd / centre) ** 2 * subject_count / 2
    # A slide costs the sweeps their momentum. So where many variances are slow alike, as under
    # dozens of factors, only those that stand out from them are worth it.
    reference = (
        np.sort(sweeps)[:, [-_REFERENCE_RANK]] if sweeps.shape[1] >= _REFERENCE_RANK else 0.0
    )
    is_slow = sweeps > np.clip(3 * reference, _MIN_THRESHOLD, _MAX_THRESHOLD)
    rate = np.where(is_slow, np.minimum(0.025 * sweeps**0.8, 0.5), 1e-9)
    log_weight, same_block = np.array([mode.log_weight for mode in modes]), block[:, None] == block
    weight = np.exp(log_weight - np.where(same_block, log_weight, -np.inf).max(axis=1))
    jump = np.where(same_block & ~np.eye(len(modes), dtype=bool), np.sqrt(weight) + 0.02, 0)
    jump += np.diag(jump.sum(axis=1) == 0)
    peaks = problem.layout.unpack(np.array([mode.peak for mode in modes]))
    loadings = _align_typical_loadings(problem, peaks["loadings"], counts)
    common = loadings[:, :, : problem.sizes["common"]]
    scaling = common[:, :-1] @ np.linalg.pinv(common[:, -1:])
    group_weights = problem.specification.get_term(Loadings).group_weights
    mode_map = ModeMap(
        block_count=problem.block_count,
        block=block,
        log_weight=np.log(weight + 1e-3),
        centre=centre,
        sd=sd,
        root=sd[:, :, None] * np.linalg.cholesky(correlation),
        slope=correlation * sd[:, None, :],
        slide_probability=rate / rate.sum(axis=1, keepdims=True),
        jump_probability=jump / jump.sum(axis=1, keepdims=True),
        location=peaks["location"].copy(),
        loadings=loadings,
        scaling=scaling - np.einsum("g,mgkl->mkl", group_weights, scaling)[:, None],
        covariance=covariance,
        subject_count=counts,
    )
    return mode_map, float(np.average(rate.sum(axis=1), weights=weight))


def estimate_mode_weights(modes: list[Mode], jumps: Floats) -> list[Mode]:
    """Set each mode's mass from the `jumps` to and from the first mode of its block."""
    weighed = []
    for index, mode in enumerate(modes):
        first = [other.block for other in modes].index(mode.block)
        if index != first:
            forward = jumps[(jumps[:, 0] == first) & (jumps[:, 1] == index), 2]
            reverse = jumps[(jumps[:, 0] == index) & (jumps[:, 1] == first), 2]
            has_both = len(forward) and len(reverse)
            log_weight, error = (
                estimate_log_mass_ratio(forward, reverse) if has_both else (0, np.inf)
            )
            mode = replace(mode, log_weight=float(log_weight), error=float(error))
        weighed.append(mode)
    return weighed


def _estimate_correlation(draws: Floats) -> Floats:
    """Return the correlations that exceed a short warm-up's noise, made positive definite."""
    centred = draws - draws.mean(axis=0)
    centred /= np.sqrt((centred**2).sum(axis=0)) + 1e-300
    correlation = centred.T @ centred
    correlation[np.abs(correlation) < min(5 / np.sqrt(len(draws)), 0.6)] = 0
    np.fill_diagonal(correlation, 0)
    floor = max(1 - np.abs(correlation).max(), 1e-3) / 2
    values, vectors = np.linalg.eigh(correlation)
    correlation = (vectors * np.maximum(1 + values, floor)) @ vectors.T
    scale = np.sqrt(np.diag(correlation))
    return correlation / np.outer(scale, scale)


def _align_typical_loadings(problem: Problem, peaks: Floats, counts: Floats) -> Floats:
    """Add the pooled slot to each mode's loadings, and rotate them towards the first mode's."""
    common_count = problem.sizes["common"]
    extra = peaks[:, :, common_count:]
    extra *= np.copysign(1, np.vecdot(extra, extra[:, [counts[:-1].argmax()]]))[..., None]
    pooled = np.einsum("g,mgkd->mkd", counts[:-1] / counts[-1], peaks)
    loadings = np.concatenate([peaks, pooled[:, None]], axis=1)
    overlap = loadings[0] @ loadings.mT
    if problem.specification.get_term(Loadings).is_rotated_jointly:
        overlap = overlap[:, -1:]
    rotation = np.zeros_like(overlap)
    for part in (slice(common_count), slice(common_count, None)):
        left, _, right = np.linalg.svd(overlap[..., part, part])
        rotation[..., part, part] = left @ right
    # A factor that EM emptied still needs a direction of its own.
    return np.ascontiguousarray(rotation @ loadings + 1e-3 * np.eye(*loadings.shape[2:]))
