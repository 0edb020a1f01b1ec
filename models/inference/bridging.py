"""The ratio of two distributions' normalising constants, from draws of both (Bennett, 1976)."""

import numpy as np
from scipy.special import expit, logsumexp

from groupfa.models.runtime.arrays import Floats

_BISECTIONS = 18


def estimate_log_mass_ratio(forward: Floats, reverse: Floats) -> tuple[Floats, Floats]:
    """Return a log ratio of masses and its error, from log density ratios along the last axis.

    The estimate is the shift at which the mean acceptance is equal in both directions. Where the
    samples do not overlap, their exponential means only bound it, and the error spans the bounds.
    """
    forward, reverse = (np.where(np.isnan(x), -np.inf, x) for x in (forward, reverse))
    lower, upper = _compute_log_mean_exp(forward), -_compute_log_mean_exp(reverse)
    is_usable = np.isfinite(lower) & np.isfinite(upper)
    lower, upper = np.where(is_usable, lower, 0), np.where(is_usable, upper, 0)
    shift = midpoint = (lower + upper) / 2
    stride = np.abs(upper - lower) / 2 + 3
    for _ in range(_BISECTIONS):
        flows = expit(forward - shift[..., None]), expit(reverse + shift[..., None])
        stride = stride / 2
        shift = shift + stride * np.sign(flows[0].mean(axis=-1) - flows[1].mean(axis=-1))
    overlaps = is_usable & (np.minimum(*(flow.sum(axis=-1) for flow in flows)) >= 1)
    variance = sum(x.var(axis=-1) / (x.mean(axis=-1) ** 2 + 1e-300) / x.shape[-1] for x in flows)
    bound = np.where(is_usable, np.maximum(np.abs(upper - lower) / 4, 1), np.inf)
    # Successive draws are correlated; doubling the variance allows for it.
    return np.where(overlaps, shift, midpoint), np.where(overlaps, np.sqrt(2 * variance), bound)


def _compute_log_mean_exp(values: Floats) -> Floats:
    return logsumexp(values, axis=-1) - np.log(values.shape[-1])
