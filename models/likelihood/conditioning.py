"""Condition one subject's scores and missing cells on its observed cells."""

import math

import numpy as np

from groupfa.models.likelihood.linear_algebra import factorise_cholesky, solve_upper
from groupfa.models.likelihood.random_source import RandomSource, draw_standard_normal
from groupfa.models.likelihood.row_records import SubjectRows
from groupfa.models.likelihood.state import State
from groupfa.models.likelihood.woodbury import (
    LOG_TWO_PI,
    WoodburyFactorisation,
    build_factorisation,
    factorise_group,
    project_residual,
    subtract_mean,
)
from groupfa.models.runtime.arrays import Floats1D
from groupfa.models.runtime.compilation import inline_step, step
from groupfa.models.runtime.records import Record
from groupfa.models.runtime.simd import set_combination, set_scaled


class Conditioner(Record):
    """The last three fields describe the subject that was conditioned on last."""

    state: State
    subjects: SubjectRows
    woodbury: WoodburyFactorisation  # the groups', or for rates of change that subject's own
    gap_loadings: Floats1D  # (K,): L' Ψ^-1 along one gap
    distance: float = 0.0  # squared Mahalanobis distance, over the observed cells
    log_determinant: float = 0.0  # log |2π Σ|, over the same cells
    slot: int = 0  # of `woodbury.root`, which factorises the scores' precision


def build_conditioner(
    state: State, subjects: SubjectRows, woodbury: WoodburyFactorisation
) -> Conditioner:
    """`woodbury` is that of `state`. For rates of change, shared scan error adds factors."""
    if state.scan_error.size:
        group_count, factor_count, region_count = state.loadings.shape
        loadings = np.zeros((group_count, factor_count + len(state.shared_error), region_count))
        woodbury = build_factorisation(np.ones_like(state.noise), loadings)
    gap_loadings = np.zeros(len(woodbury.score))
    return Conditioner(state=state, subjects=subjects, woodbury=woodbury, gap_loadings=gap_loadings)


@inline_step
def count_gaps(subjects: SubjectRows, subject: int) -> int:
    return subjects.gap_start[subject + 1] - subjects.gap_start[subject]


@inline_step
def condition_subject(conditioner: Conditioner, subject: int) -> None:
    """Set the last three fields of `conditioner`, and its `woodbury.score`."""
    subjects, woodbury = conditioner.subjects, conditioner.woodbury
    g = subjects.group[subject]
    if conditioner.state.scan_error.size:
        _add_scan_error(conditioner, subject)
    subtract_mean(subjects.rows[subject], conditioner.state.location, g, woodbury.residual)
    conditioner.slot, conditioner.log_determinant = g, woodbury.log_determinant[g]
    if count_gaps(subjects, subject):
        _remove_gaps(conditioner, subject)
    conditioner.distance = project_residual(woodbury, g, conditioner.slot)


@step
def _add_scan_error(conditioner: Conditioner, subject: int) -> None:
    """Factorise the covariance of one subject's measured rates."""
    state, woodbury, subjects = conditioner.state, conditioner.woodbury, conditioner.subjects
    g, weight = subjects.group[subject], subjects.error_weight[subject]
    excess, factor_count = weight - state.min_error_weight, state.loadings.shape[1]
    set_combination(woodbury.noise[g], 1.0, state.noise[g], excess, state.scan_error)
    for k in range(factor_count):
        set_scaled(woodbury.loadings[g, k], 1.0, state.loadings[g, k])
    for k in range(len(state.shared_error)):
        set_scaled(woodbury.loadings[g, factor_count + k], math.sqrt(weight), state.shared_error[k])
    factorise_group(woodbury, g)


@step
def describe_gap(
    conditioner: Conditioner, g: int, gap: int
) -> tuple[int, int, float, float, float]:
    """For a gap's unit vector n, return its two regions, Ψ^-1 n on them, and n' Ψ^-1 n.

    Also sets `gap_loadings`.
    """
    woodbury, weight = conditioner.woodbury, conditioner.subjects.gap_weight[gap]
    a, b = conditioner.subjects.gap_region[gap, 0], conditioner.subjects.gap_region[gap, 1]
    on_a, on_b = weight[0] * woodbury.precision[g, a], weight[1] * woodbury.precision[g, b]
    for k in range(conditioner.gap_loadings.size):
        loadings = woodbury.loadings[g, k]
        conditioner.gap_loadings[k] = on_a * loadings[a] + on_b * loadings[b]
    return a, b, on_a, on_b, on_a * weight[0] + on_b * weight[1]


@step
def _remove_gaps(conditioner: Conditioner, subject: int) -> None:
    """Each gap takes one rank from Ψ^-1, and so from R."""
    subjects, woodbury, removed = (
        conditioner.subjects,
        conditioner.woodbury,
        conditioner.gap_loadings,
    )
    g, residual, conditioner.slot = subjects.group[subject], woodbury.residual, len(woodbury.inner)
    root, change = woodbury.root[conditioner.slot], 0.0
    for k in range(removed.size):
        set_scaled(root[k], 1.0, woodbury.inner[g, k])
        change -= 2 * math.log(woodbury.root[g, k, k])
    for gap in range(subjects.gap_start[subject], subjects.gap_start[subject + 1]):
        a, b, on_a, on_b, precision = describe_gap(conditioner, g, gap)
        coordinate = (on_a * residual[a] + on_b * residual[b]) / precision
        residual[a] -= coordinate * subjects.gap_weight[gap, 0]
        residual[b] -= coordinate * subjects.gap_weight[gap, 1]
        for k in range(removed.size):
            for m in range(k + 1):
                root[k, m] -= removed[k] * removed[m] / precision
        change += math.log(precision) - LOG_TWO_PI
    conditioner.log_determinant += change + 2 * factorise_cholesky(root, removed.size, 0.0)


@step
def impute_gaps(conditioner: Conditioner, subject: int, scale: float, random: RandomSource) -> None:
    """After `condition_subject`, draw the scores and then the row's missing cells, in place.

    `scale` multiplies the standard deviations.
    """
    subjects, woodbury = conditioner.subjects, conditioner.woodbury
    g, row, score = subjects.group[subject], subjects.rows[subject], woodbury.score
    residual, design_width = woodbury.residual, row.size - woodbury.residual.size
    for k in range(score.size):
        score[k] += scale * draw_standard_normal(random)
    solve_upper(woodbury.root[conditioner.slot], score)
    subtract_mean(row, conditioner.state.location, g, residual)
    for gap in range(subjects.gap_start[subject], subjects.gap_start[subject + 1]):
        a, b, on_a, on_b, precision = describe_gap(conditioner, g, gap)
        linear = scale * math.sqrt(precision) * draw_standard_normal(random)
        linear -= on_a * residual[a] + on_b * residual[b]
        for k in range(score.size):
            linear += score[k] * conditioner.gap_loadings[k]
        row[design_width + a] += linear / precision * subjects.gap_weight[gap, 0]
        row[design_width + b] += linear / precision * subjects.gap_weight[gap, 1]
