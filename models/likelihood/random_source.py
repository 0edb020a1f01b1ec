"""The randomness of a kernel. The same steps serve Gibbs sampling and, without noise, EM."""

import math

import numpy as np

from groupfa.models.likelihood.linear_algebra import factorise_cholesky, solve_lower, solve_upper
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import step
from groupfa.models.runtime.records import Record


class RandomSource(Record):
    rng: np.random.Generator
    is_sampling: bool  # draw from each conditional distribution, or else move to its mode


NO_RANDOMNESS = RandomSource(rng=np.random.default_rng(0), is_sampling=False)


@step
def draw_standard_normal(random: RandomSource) -> float:
    """Return a standard normal draw when sampling, and zero when maximising."""
    return random.rng.standard_normal() if random.is_sampling else 0.0


@step
def accept_proposal(random: RandomSource, log_ratio: float) -> bool:
    """Return the outcome of a Metropolis test. NaN is rejected."""
    return math.log(random.rng.random()) < log_ratio


@step
def draw_gaussian(precision: Floats, linear: Floats, random: RandomSource) -> None:
    """Replace a Gaussian's `linear` term by a draw. `precision`'s lower triangle is overwritten."""
    factorise_cholesky(precision, linear.size, 0.0)
    solve_lower(precision, linear)
    for i in range(linear.size):
        linear[i] += draw_standard_normal(random)
    solve_upper(precision, linear)
