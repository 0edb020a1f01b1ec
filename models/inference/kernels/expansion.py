"""Rescale and shear the factors against their loadings, leaving F L' as it is.

These are the directions in which alternating between scores and loadings is slowest, and in which
it stops altogether as a noise variance nears zero. When maximising, this is PX-EM.
"""

import math

from groupfa.models.inference.kernels.chain_records import Chain, Expansion
from groupfa.models.likelihood.linear_algebra import clear_rows
from groupfa.models.likelihood.random_source import (
    RandomSource,
    accept_proposal,
    draw_standard_normal,
)
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.simd import (
    add_scaled,
    fill_vector,
    set_combination,
    set_scaled,
    sum_products,
)


@step
def set_prior_gram(expansion: Expansion, precision: float, loadings: Floats) -> None:
    """Set the prior's cost, for `loadings` (factor, region) that are N(0, 1 / precision)."""
    fill_vector(expansion.gram_weight, 1.0)
    clear_rows(expansion.pull)
    for k in range(len(loadings)):
        for m in range(len(loadings)):
            expansion.gram[k, m] = precision * sum_products(loadings[k], loadings[m])


@kernel
def transform_factors(
    expansion: Expansion, chain: Chain, group: int, first_target: int, moved_count: float
) -> None:
    """Move the factors of `group` from `first_target` on, by elementary steps.

    With `first_target` = 0 the common factors mix among themselves. Otherwise the later factors
    take in all the others. `moved_count` is the number of parameters that one factor has.
    """
    group_count, factor_count, _ = chain.state.loadings.shape
    first, last = (0, group_count) if group == group_count else (group, group + 1)
    source_count = factor_count if first_target else chain.common_count
    # The Jacobian counts the parameters that move when sampling; a mode ignores it.
    expansion.group, power = group, moved_count if chain.random.is_sampling else 0.0
    clear_rows(expansion.scatter)
    for g in range(first, last):
        power -= chain.data.subject_count[g]
        for k in range(factor_count):
            add_scaled(expansion.scatter[k], 1.0, chain.scores.scatter[g, k])
    for k in range(first_target, source_count):
        for m in range(source_count):
            keep, mix = _draw_move(expansion, chain, k, m, power)
            _combine_both(expansion.gram, source_count, k, m, keep, mix)
            _combine_both(expansion.scatter, factor_count, m, k, 1 / keep, -mix)
            combine_rows(expansion.pull, k, m, keep, mix)
            for g in range(first, last):
                combine_rows(chain.state.loadings[g], k, m, keep, mix)
                combine_rows(chain.scores.colouring[g], m, k, 1 / keep, -mix)
            if not first_target:
                chain.hooks.follow_expansion(chain, k, m, keep, mix)
    if group < group_count:
        for k in range(factor_count):
            set_scaled(chain.scores.scatter[group, k], 1.0, expansion.scatter[k])


@step
def _draw_move(
    expansion: Expansion, chain: Chain, k: int, m: int, power: float
) -> tuple[float, float]:
    """Return `keep` and `mix`: a rescaling of factor k if m = k, and otherwise a shear by m."""
    weight, random, is_common = expansion.gram_weight[k], chain.random, k < chain.common_count
    expansion.shrinking, expansion.growing = expansion.scatter[k, k], weight * expansion.gram[m, m]
    expansion.linear = (
        expansion.scatter[k, m] - weight * expansion.gram[k, m] + expansion.pull[m, k]
    )
    if is_common:
        chain.hooks.add_expansion_terms(chain, k, m)
    keep, mix = 1.0, 0.0
    if m == k:
        keep = _draw_scale(expansion, power, expansion.pull[k, k], random)
    else:
        precision = expansion.shrinking + expansion.growing + 1e-12
        mix = expansion.linear / precision + draw_standard_normal(random) / math.sqrt(precision)
    cost = chain.hooks.compute_expansion_cost(chain, k, m, keep, mix) if is_common else 0.0
    if cost == 0:
        return keep, mix
    gain = -math.log(random.rng.random()) if random.is_sampling else mix * expansion.linear / 2
    return (keep, mix) if gain > cost else (1.0, 0.0)


@step
def combine_rows(matrix: Floats, k: int, m: int, keep: float, mix: float) -> None:
    set_combination(matrix[k], keep, matrix[k], mix, matrix[m])


@step
def combine_columns(matrix: Floats, size: int, k: int, m: int, keep: float, mix: float) -> None:
    for i in range(size):
        matrix[i, k] = keep * matrix[i, k] + mix * matrix[i, m]


@step
def _combine_both(matrix: Floats, size: int, k: int, m: int, keep: float, mix: float) -> None:
    combine_rows(matrix, k, m, keep, mix)
    combine_columns(matrix, size, k, m, keep, mix)


@step
def _draw_scale(expansion: Expansion, power: float, pull: float, random: RandomSource) -> float:
    """Return c, whose log has density c^power exp(pull c - shrinking / 2c² - growing c² / 2).

    One Newton step from c = 1 is the proposal's mean when sampling, and the result otherwise.
    """
    current, mean, precision = _compute_newton_step(expansion, 1.0, power, pull)
    log_factor = mean + draw_standard_normal(random) / math.sqrt(precision)
    factor = math.exp(log_factor)
    proposed, reverse_mean, reverse_precision = _compute_newton_step(expansion, factor, power, pull)
    log_ratio = proposed - current + power * log_factor
    if not random.is_sampling:
        return factor if log_ratio > -1e-9 else 1.0
    log_ratio += (
        math.log(reverse_precision / precision) + precision * (log_factor - mean) ** 2
    ) / 2
    log_ratio -= reverse_precision * (log_factor + reverse_mean) ** 2 / 2
    return factor if accept_proposal(random, log_ratio) else 1.0


@step
def _compute_newton_step(
    expansion: Expansion, factor: float, power: float, pull: float
) -> tuple[float, float, float]:
    """Return the exponent at c = `factor`, and the step and the curvature in log c."""
    shrinking, growing = expansion.shrinking / factor**2, expansion.growing * factor**2
    pull *= factor
    curvature = 2 * shrinking + max(2 * growing - pull, growing) + 1e-12
    move = (power + shrinking - growing + pull) / curvature
    return pull - (shrinking + growing) / 2, max(-0.5, min(move, 0.5)), curvature
