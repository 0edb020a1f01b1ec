"""Update the learnt SD of some parameters, which has a half-normal prior of precision `prior`.

It is updated once given the parameters, and once given the parameters divided by it. The first
mixes well when the data determine the parameters, and the second when the SD is near zero.
"""

import math

from groupfa.models.likelihood.random_source import (
    RandomSource,
    accept_proposal,
    draw_standard_normal,
)
from groupfa.models.runtime.compilation import step

_MIN_SCALE = 1e-4  # in EM, where a scale's maximum can be at zero


@step
def update_centred_scale(
    scale: float, prior: float, squares: float, count: int, random: RandomSource
) -> float:
    """Return the new SD, given `count` parameters whose sum of squares is `squares`.

    The proposal is the inverse gamma of a flat prior, corrected for the half-normal.
    """
    if not random.is_sampling:
        return max((squares / prior) ** 0.25, _MIN_SCALE)
    if count < 2:
        return scale
    variance = squares / (2 * random.rng.standard_gamma((count - 1) / 2))
    return (
        math.sqrt(variance) if accept_proposal(random, prior * (scale**2 - variance) / 2) else scale
    )


@step
def draw_stretch(
    scale: float, prior: float, linear: float, precision: float, random: RandomSource
) -> float:
    """Return a factor for the SD and its parameters. Its sign is free, so it is Gaussian.

    `linear` and `precision` are the likelihood's coefficients in that factor less one.
    """
    precision += prior * scale**2
    stretch = 1 + (linear - prior * scale**2) / precision
    stretch += draw_standard_normal(random) / math.sqrt(precision)
    if not random.is_sampling and abs(stretch) * scale < _MIN_SCALE:
        return _MIN_SCALE / scale
    return stretch
