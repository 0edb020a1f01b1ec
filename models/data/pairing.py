"""Paired noise as diagonal noise: each pair becomes its sum and its difference, over √2.

The map is orthogonal and its own inverse, so it changes neither the likelihood nor the priors on
loadings and means. The sum takes the left region's index and the difference the right one's.
"""

import numpy as np

from groupfa.models.runtime.arrays import Booleans, Floats, Integers

type Pairs = Integers  # (pair, 2); empty when noise is not paired

NO_PAIRS = np.empty((0, 2), dtype=np.int64)
_SQRT_HALF = np.sqrt(0.5)


def mix_pairs(values: Floats, pairs: Pairs) -> Floats:
    """Convert the last axis from regions to sums and differences, or back."""
    if not len(pairs):
        return values
    left, right = values[..., pairs[:, 0]], values[..., pairs[:, 1]]
    mixed = values.copy()
    mixed[..., pairs[:, 0]] = _SQRT_HALF * (left + right)
    mixed[..., pairs[:, 1]] = _SQRT_HALF * (left - right)
    return mixed


def to_regional_noise(mixed: Floats, pairs: Pairs) -> tuple[Floats, Floats]:
    """Return each region's variance and each pair's correlation. `mixed` may be a tensor."""
    partners = find_partners(getattr(mixed, "type", mixed).shape[-1], pairs)
    total, difference = mixed[..., pairs[:, 0]], mixed[..., pairs[:, 1]]
    return (mixed + mixed[..., partners]) / 2, (total - difference) / (total + difference)


def to_mixed_noise(variance: Floats, correlation: Floats, pairs: Pairs) -> Floats:
    """Invert `to_regional_noise`."""
    mixed = variance.copy()
    mixed[..., pairs[:, 0]] *= 1 + correlation
    mixed[..., pairs[:, 1]] *= 1 - correlation
    return mixed


def find_partners(region_count: int, pairs: Pairs) -> Integers:
    """Return the index of each region's other side, or its own index if it has none."""
    partners = np.arange(region_count)
    partners[pairs] = pairs[:, ::-1]
    return partners


def build_gaps(missing: Booleans, pairs: Pairs) -> tuple[Integers, Integers, Floats]:
    """Return the unobserved directions after mixing, as the three gap arrays of `SubjectRows`."""
    partners, sign = find_partners(missing.shape[1], pairs), np.ones(missing.shape[1])
    sign[pairs[:, 1]] = -1
    subject, region = np.nonzero(missing)
    has_partner = ~missing[subject, partners[region]]
    weights = np.where(has_partner, _SQRT_HALF * sign[region], 1.0), _SQRT_HALF * has_partner
    start = np.concatenate([[0], np.cumsum(missing.sum(axis=1))])
    regions = np.column_stack([region, partners[region]])
    return start, np.ascontiguousarray(regions), np.column_stack(weights)
