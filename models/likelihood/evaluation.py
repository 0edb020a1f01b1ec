"""Kernels that evaluate many subjects under many draws."""

from groupfa.models.likelihood.conditioning import Conditioner, condition_subject, impute_gaps
from groupfa.models.likelihood.linear_algebra import solve_lower
from groupfa.models.likelihood.random_source import RandomSource
from groupfa.models.likelihood.true_rates import TrueRates, add_true_noise, separate_residual
from groupfa.models.likelihood.woodbury import factorise_group
from groupfa.models.runtime.arrays import Floats, Floats2D, Floats3D, Floats4D
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import set_scaled, sum_products


class Evaluation(Record):
    """The inputs and outputs of `evaluate_subjects`. With no `axes`, no scores are computed."""

    conditioner: Conditioner
    vectors: Floats2D  # (draw, state)
    axes: Floats4D  # (draw, G, A, K): the combinations of the factors to report
    distance: Floats2D = zeros("draw", "subject")
    log_determinant: Floats2D = zeros("draw", "subject")
    score_mean: Floats3D = zeros("draw", "subject", "axis")
    score_variance: Floats3D = zeros("draw", "subject", "axis")  # at a weight of 1
    white_axes: Floats3D = zeros("slot", "axis", "factor")
    axis_variance: Floats2D = zeros("slot", "axis")


@kernel
def evaluate_subjects(evaluation: Evaluation) -> None:
    conditioner = evaluation.conditioner
    state, woodbury, group = conditioner.state, conditioner.woodbury, conditioner.subjects.group
    group_count, axis_count = len(state.noise), evaluation.score_mean.shape[2]
    for draw in range(len(evaluation.vectors)):
        set_scaled(state.vector, 1.0, evaluation.vectors[draw])
        for g in range(group_count):
            factorise_group(woodbury, g)
            if axis_count:
                _whiten_axes(evaluation, evaluation.axes[draw, g], g)
        for subject in range(group.size):
            condition_subject(conditioner, subject)
            slot = conditioner.slot
            evaluation.distance[draw, subject] = conditioner.distance
            evaluation.log_determinant[draw, subject] = conditioner.log_determinant
            if axis_count and (slot == group_count or state.scan_error.size):
                _whiten_axes(evaluation, evaluation.axes[draw, group[subject]], slot)
            for k in range(axis_count):
                mean = sum_products(woodbury.score, evaluation.white_axes[slot, k])
                evaluation.score_mean[draw, subject, k] = mean
                evaluation.score_variance[draw, subject, k] = evaluation.axis_variance[slot, k]


@step
def _whiten_axes(evaluation: Evaluation, axes: Floats, slot: int) -> None:
    for k in range(len(axes)):
        axis = evaluation.white_axes[slot, k]
        set_scaled(axis, 1.0, axes[k])
        solve_lower(evaluation.conditioner.woodbury.root[slot], axis)
        evaluation.axis_variance[slot, k] = sum_products(axis, axis)


@kernel
def compute_true_rates(rates: TrueRates, random: RandomSource) -> None:
    """Fill `rates.rows` under the current state."""
    for subject in range(len(rates.rows)):
        condition_subject(rates.conditioner, subject)
        impute_gaps(rates.conditioner, subject, 1.0, random)
        separate_residual(rates, subject)
        add_true_noise(rates, subject, 1.0, random)
