"""Split a subject's measured rates of change into true change and scan error."""

import math

import numpy as np

from groupfa.models.likelihood.conditioning import Conditioner
from groupfa.models.likelihood.random_source import RandomSource, draw_standard_normal
from groupfa.models.likelihood.woodbury import subtract_mean
from groupfa.models.runtime.arrays import Floats2D
from groupfa.models.runtime.compilation import step
from groupfa.models.runtime.records import Record
from groupfa.models.runtime.simd import add_scaled, set_combination


class TrueRates(Record):
    conditioner: Conditioner
    rows: Floats2D  # (subject, Q + D): the rows without the scan error that `State.noise` lacks
    residual: Floats2D  # (subject, D): what the scores leave of each measured row


def build_true_rates(conditioner: Conditioner) -> TrueRates:
    rows = conditioner.subjects.rows.copy()
    residual = np.zeros((len(rows), conditioner.state.noise.shape[1]))
    return TrueRates(conditioner=conditioner, rows=rows, residual=residual)


@step
def separate_residual(rates: TrueRates, subject: int) -> None:
    """After `impute_gaps`, put the mean and the factors in `rows`, and the rest in `residual`."""
    state, subjects = rates.conditioner.state, rates.conditioner.subjects
    g, row, residual = subjects.group[subject], subjects.rows[subject], rates.residual[subject]
    score, loadings = rates.conditioner.woodbury.score, rates.conditioner.woodbury.loadings[g]
    design_width, factor_count = row.size - residual.size, state.loadings.shape[1]
    subtract_mean(row, state.location, g, residual)
    for k in range(factor_count):
        add_scaled(residual, -score[k], loadings[k])
    set_combination(rates.rows[subject][design_width:], 1.0, row[design_width:], -1.0, residual)
    for k in range(factor_count, score.size):
        add_scaled(residual, -score[k], loadings[k])


@step
def add_true_noise(rates: TrueRates, subject: int, weight: float, random: RandomSource) -> None:
    """Add to `rows` a draw of the part of `residual` that is not further scan error."""
    state, subjects = rates.conditioner.state, rates.conditioner.subjects
    residual, noise = rates.residual[subject], state.noise[subjects.group[subject]]
    row = rates.rows[subject][rates.rows.shape[1] - residual.size :]
    excess = subjects.error_weight[subject] - state.min_error_weight
    for d in range(residual.size):
        share = noise[d] / (noise[d] + excess * state.scan_error[d])
        sd = math.sqrt(max(noise[d] * (1 - share), 0.0) / weight)
        row[d] += share * residual[d] + sd * draw_standard_normal(random)
