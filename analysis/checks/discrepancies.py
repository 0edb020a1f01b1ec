"""Ways in which one group's measurements can disagree with each of some draws of the model.

Each gives rough z-scores. They need only be on like scales: replicated data calibrate them.
"""

import numpy as np

from groupfa.analysis.checks.trends import Trend, compute_trend_scores
from groupfa.models.base.parameters import Parameters
from groupfa.models.data import pairing
from groupfa.models.runtime.arrays import Floats


def compute_discrepancies(
    parameters: Parameters,
    trends: dict[str, list[Trend]],
    errors: Floats,
    seen: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """z-scores (draw, any) by check, under the parameters of one group.

    `errors` (draw, subject, region) are differences from the expected values. Cells that are not
    `seen` (subject, region) are set to zero in place.
    """
    pairs, (subjects, regions) = parameters.pairs, seen.shape
    loadings, variance = (
        pairing.mix_pairs(parameters.loadings[:, 0].mT, pairs),
        parameters.variance[:, 0],
    )
    errors, mixed = _mask_missing(errors, seen), parameters.mixed_variance[:, 0, None]
    scores, noise, distance = _decompose_errors(loadings, mixed, pairs, errors, seen, rng)

    count, cells = np.maximum(seen.sum(axis=0), 1), np.maximum(seen.sum(axis=1), 1)
    mean = np.einsum("sid->sd", errors) / count
    centred = _mask_missing(errors - mean[:, None], seen)
    squares = centred * centred
    second = np.einsum("sid->sd", squares) / count + 1e-12
    third, fourth = (np.einsum("sid,sid->sd", squares, x) / count for x in (centred, squares))
    skew, kurtosis = third / second**1.5, np.log(fourth / second**2 / 3 + 1e-3)

    scatter = noise.mT @ noise
    power = np.diagonal(scatter, axis1=1, axis2=2) + 1e-12
    first, other = np.triu_indices(regions, 1)
    correlation = (scatter / np.sqrt(power[:, None] * power[..., None])).reshape(len(noise), -1)
    # The squared distance from the identity of the second moments of the noise and the scores.
    blocks = (scatter, np.sqrt(2) * scores.mT @ noise, inner := scores.mT @ scores)
    size, trace = regions + scores.shape[-1], power.sum(axis=1) + np.linalg.trace(inner)
    excess = sum(np.einsum("sab,sab->s", x, x) for x in blocks) / subjects**2
    excess += size - 2 * trace / subjects
    return {
        "means": mean * np.sqrt(count / variance),
        "shape": np.hstack([skew * np.sqrt(count / 6), kurtosis * np.sqrt(count * 9 / 24)]),
        "residual correlation": correlation.take(first * regions + other, 1) * np.sqrt(subjects),
        "covariance": np.sqrt(subjects * excess[:, None]) / size,
        "noise": np.log(power / count + 1e-3) * np.sqrt(count / 2),
        "distance": np.maximum((np.cbrt(distance / cells) - 1) * np.sqrt(4.5 * cells), 0),
    } | {check: compute_trend_scores(own, errors, seen, variance) for check, own in trends.items()}


def compute_ks_distance(values: Floats) -> Floats:
    """Each column's Kolmogorov-Smirnov distance from the uniform, leaving out NaN."""
    count = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    middle = (np.arange(len(values))[:, None] + 0.5) / count
    return np.nan_to_num(np.abs(np.sort(values, axis=0) - middle)).max(axis=0) + 0.5 / count


def _mask_missing(values: Floats, seen: np.ndarray) -> Floats:
    """Zero the missing cells, in place."""
    if not seen.all():
        values[:, ~seen] = 0
    return values


def _decompose_errors(
    loadings: Floats,
    noise: Floats,
    pairs: pairing.Pairs,
    errors: Floats,
    seen: np.ndarray,
    rng: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """Draw the scores. Returns them, the whitened noise that they leave, and squared distances.

    If the model is right, the first two are independent standard normals.
    """
    white = pairing.mix_pairs(loadings / np.sqrt(noise), pairs)
    errors = _mask_missing(
        pairing.mix_pairs(pairing.mix_pairs(errors, pairs) * noise**-0.5, pairs), seen
    )
    identity, gappy = np.eye(white.shape[1]), ~seen.all(axis=1)
    projected = errors @ white.mT
    shocks = rng.standard_normal(projected.shape)
    root = np.linalg.cholesky(np.linalg.inv(identity + white @ white.mT))
    along = projected @ root
    scores = (along + shocks) @ root.mT
    if gappy.any():
        inner = identity + (white[:, None] * seen[gappy, None]) @ white[:, None].mT
        roots = np.linalg.cholesky(np.linalg.inv(inner))
        along[:, gappy] = np.vecmat(projected[:, gappy], roots)
        scores[:, gappy] = np.matvec(roots, along[:, gappy] + shocks[:, gappy])
    distance = np.einsum("sid,sid->si", errors, errors) - np.einsum("sik,sik->si", along, along)
    errors -= scores @ white
    return scores, _mask_missing(errors, seen), distance
