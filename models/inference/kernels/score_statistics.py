"""Form F'F and F'X: the paper's E step (eq. 12, 13, 18), or a draw of the scores."""

import math

from groupfa.models.inference.kernels.chain_records import Chain, ScoreStatistics
from groupfa.models.likelihood.linear_algebra import add_weighted_rows, clear_rows, solve_upper
from groupfa.models.likelihood.random_source import RandomSource, draw_standard_normal
from groupfa.models.likelihood.woodbury import subtract_mean
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import inline_step, kernel, step
from groupfa.models.runtime.simd import (
    add_product,
    add_scaled,
    fill_vector,
    set_scaled,
    sum_products,
)

# A draw's correlation with the last one (Adler's overrelaxation). It gives momentum along ridges,
# as where a weak factor turns slowly between two directions.
_RELAXATION = -0.85
_MAX_SCALAR_LOOP = 6  # up to which a call to vector arithmetic costs more than a plain loop


@kernel
def draw_scores(scores: ScoreStatistics, chain: Chain) -> None:
    """Accumulate over the rows in coordinates where the scores' noise is white, then map back."""
    data, woodbury = chain.data, chain.woodbury
    for g in range(len(scores.scatter)):
        clear_rows(scores.scatter[g])
        clear_rows(scores.cross[g])
        fill_vector(scores.squares[g], 0.0)
        _whiten_colouring(woodbury.root[g], scores.colouring[g])
        for row in range(data.start[g], data.start[g + 1]):
            _accumulate_row(scores, chain, g, row)
        if chain.random.is_sampling:
            zero_row_count = round(data.subject_count[g]) - (data.start[g + 1] - data.start[g])
            _add_wishart(scores.scatter[g], zero_row_count, woodbury.score, chain.random)
        else:
            for k in range(woodbury.score.size):
                scores.scatter[g, k, k] += data.subject_count[g]
        _apply_colouring(woodbury.root[g], scores.scatter[g], scores.cross[g], scores.colouring[g])
    scores.is_current = chain.random.is_sampling


@step
def compute_unexplained_cross(chain: Chain, g: int, k: int) -> None:
    """Set `chain.scores.unexplained` to row k of F'(X - F L') for group g."""
    out = chain.scores.unexplained
    set_scaled(out, 1.0, chain.scores.cross[g, k])
    add_weighted_rows(out, -1.0, chain.scores.scatter[g, k], chain.state.loadings[g])


@inline_step
def _accumulate_row(scores: ScoreStatistics, chain: Chain, g: int, index: int) -> None:
    residual, score, previous = chain.woodbury.residual, chain.woodbury.score, scores.white[index]
    row = chain.data.rows[index]
    subtract_mean(row, chain.state.location, g, residual)
    add_product(scores.squares[g], 1.0, residual, residual)
    # The locations were just drawn without the scores of any row that they affect.
    design = row[: row.size - residual.size]
    is_relaxed = scores.is_current and sum_products(design, design) == 0
    sd = math.sqrt(1 - _RELAXATION**2) if is_relaxed else 1.0
    for k in range(score.size):
        score[k] = sum_products(residual, chain.woodbury.gain[g, k])
        if is_relaxed:
            score[k] += _RELAXATION * (sum_products(scores.colouring[g, k], previous) - score[k])
        score[k] += sd * draw_standard_normal(chain.random)
    for k in range(score.size):
        previous[k] = score[k]
        add_scaled(scores.cross[g, k], score[k], residual)
        if k > _MAX_SCALAR_LOOP:
            add_scaled(scores.scatter[g, k][: k + 1], score[k], score)
        else:
            for m in range(k + 1):
                scores.scatter[g, k, m] += score[k] * score[m]


@step
def _whiten_colouring(root: Floats, colouring: Floats) -> None:
    """Multiply `colouring` by root', so that it maps old white scores to new ones."""
    for k in range(len(root)):
        set_scaled(colouring[k], root[k, k], colouring[k])
        for m in range(k + 1, len(root)):
            add_scaled(colouring[k], root[m, k], colouring[m])


@step
def _add_wishart(scatter: Floats, row_count: int, scratch: Floats, random: RandomSource) -> None:
    """Add the scatter of the scores of the rows that compression made zero (Bartlett's method)."""
    for first in range(min(row_count, scratch.size)):
        for k in range(first, scratch.size):
            if k == first:
                scratch[k] = math.sqrt(2 * random.rng.standard_gamma((row_count - first) / 2))
            else:
                scratch[k] = draw_standard_normal(random)
            for m in range(first, k + 1):
                scatter[k, m] += scratch[k] * scratch[m]


@step
def _apply_colouring(root: Floats, scatter: Floats, cross: Floats, colouring: Floats) -> None:
    """Set `colouring` to root^-T, and apply it to `cross` and to both sides of `scatter`.

    `scatter` is given as its lower triangle.
    """
    factor_count = len(root)
    for k in range(factor_count):
        for m in range(k):
            scatter[m, k] = scatter[k, m]
    for k in range(factor_count):
        solve_upper(root, scatter[k])
    for k in range(factor_count - 1, -1, -1):
        fill_vector(colouring[k], 0.0)
        colouring[k, k] = 1.0
        for m in range(k + 1, factor_count):
            add_scaled(scatter[k], -root[m, k], scatter[m])
            add_scaled(cross[k], -root[m, k], cross[m])
            add_scaled(colouring[k], -root[m, k], colouring[m])
        set_scaled(scatter[k], 1 / root[k, k], scatter[k])
        set_scaled(cross[k], 1 / root[k, k], cross[k])
        set_scaled(colouring[k], 1 / root[k, k], colouring[k])
