"""Update loadings given the scores (the paper's eq. 15), by a regression for each region."""

import math

from groupfa.models.inference.kernels.chain_records import Chain, Regression
from groupfa.models.inference.kernels.score_statistics import compute_unexplained_cross
from groupfa.models.likelihood.linear_algebra import clear_rows
from groupfa.models.likelihood.random_source import RandomSource, draw_standard_normal
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.simd import (
    add_product,
    add_scaled,
    fill_vector,
    set_root_quotient,
    set_scaled,
)

RIDGE = 1e-9  # keeps a flat prior solvable; as it acts on a shift, it biases nothing
RELAXATION = -0.6  # a draw's correlation with the last one


@step
def start_regression(regression: Regression, index: int, precision: float, current: Floats) -> None:
    """Clear the regression's factor `index`, whose loadings `current` have prior mean zero."""
    clear_rows(regression.precision[index])
    fill_vector(regression.shift[index], 0.0)
    regression.prior_precision[index] = precision
    set_scaled(regression.offset[index], 1.0, current)


@step
def add_group_data(chain: Chain, g: int, first: int, count: int) -> None:
    """Add group g's likelihood to a regression on `count` factors, from factor `first`."""
    regression, precision = chain.regression, chain.woodbury.precision[g]
    for i in range(count):
        compute_unexplained_cross(chain, g, first + i)
        add_scaled(regression.shift[i], chain.scores.unexplained, precision)
        for j in range(i + 1):
            entry = chain.scores.scatter[g, first + i, first + j]
            add_scaled(regression.precision[i, j], entry, precision)


@step
def shift_group_loadings(chain: Chain, g: int, first: int, count: int) -> None:
    """Add a solved regression's shift to group g's loadings."""
    for i in range(count):
        add_scaled(chain.state.loadings[g, first + i], 1.0, chain.regression.shift[i])


@step
def solve_unconstrained(regression: Regression, count: int, random: RandomSource) -> None:
    """Replace `regression.shift` by an overrelaxed draw, or by its mode."""
    relaxation = RELAXATION if random.is_sampling else 0.0
    sd, precision, shift = math.sqrt(1 - relaxation**2), regression.precision, regression.shift
    for i in range(count):
        prior = regression.prior_precision[i]
        add_scaled(precision[i, i], max(prior, RIDGE), 1.0)
        add_scaled(shift[i], -prior, regression.offset[i])
        set_scaled(shift[i], 1 - relaxation, shift[i])
        for d in range(shift.shape[1]):
            regression.noise[i, d] = sd * draw_standard_normal(random)
    # For every region at once: shift = precision^-1 shift + root^-T noise.
    for j in range(count):
        for k in range(j):
            for i in range(j, count):
                add_product(precision[i, j], -1.0, precision[i, k], precision[j, k])
            add_product(shift[j], -1.0, precision[j, k], shift[k])
        set_root_quotient(precision[j, j], 1.0, precision[j, j])
        for i in range(j + 1, count):
            set_scaled(precision[i, j], precision[i, j], precision[j, j])
        set_scaled(shift[j], shift[j], precision[j, j])
    for j in range(count - 1, -1, -1):
        add_scaled(shift[j], 1.0, regression.noise[j])
        for k in range(j + 1, count):
            add_product(shift[j], -1.0, precision[k, j], shift[k])
        set_scaled(shift[j], shift[j], precision[j, j])


@kernel
def solve_regression(regression: Regression, chain: Chain, count: int) -> None:
    solve_unconstrained(regression, count, chain.random)
