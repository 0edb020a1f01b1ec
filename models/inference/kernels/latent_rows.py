"""Redraw what is unknown about the latent rows, or take its expectation, and compress them."""

import math

from groupfa.models.inference.kernels.chain_records import Chain, LatentRows
from groupfa.models.likelihood.conditioning import (
    Conditioner,
    condition_subject,
    count_gaps,
    describe_gap,
    impute_gaps,
)
from groupfa.models.likelihood.linear_algebra import solve_upper
from groupfa.models.runtime.arrays import Floats, Floats3D
from groupfa.models.runtime.compilation import compute_scatter, kernel, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import add_scaled, fill_vector, set_scaled, sum_products

_RANK_TOLERANCE = 1e-9  # what rounding leaves of a standardised column that earlier ones span


class GapCovariance(Record):
    """The output of `impute_expected_rows`."""

    total: Floats3D = zeros("group", "region", "region")  # summed over each group's subjects


@kernel
def compute_row_log_likelihood(latent: LatentRows, chain: Chain) -> float:
    """Set `latent.distance`, and return the log likelihood of the rows' observed cells."""
    conditioner, total = latent.conditioner, 0.0
    for subject in range(latent.distance.size):
        condition_subject(conditioner, subject)
        latent.distance[subject] = conditioner.distance
        total -= (conditioner.distance + conditioner.log_determinant) / 2
    return total


@kernel
def redraw_rows(latent: LatentRows, chain: Chain) -> None:
    """Remake `chain.data`. Each draw integrates out those that follow it, so they mix well."""
    hooks = chain.hooks
    hooks.factorise_covariances()
    if latent.is_weighted:
        hooks.compute_row_log_likelihood(chain)
        if not chain.holds_noise:
            hooks.update_given_distances(chain)
            hooks.factorise_covariances()
        hooks.draw_weights(chain)
        chain.design_version += 1
    for subject in range(latent.weight.size):
        _impute_row(latent, chain, subject)
    hooks.complete_rows(chain)
    _compress_rows(latent, chain)
    chain.data_version += 1
    chain.scores.is_current = False


@kernel
def impute_expected_rows(covariance: GapCovariance, chain: Chain) -> float:
    """The E step: set weights and missing cells to their means, and return the log likelihood."""
    latent, hooks = chain.latent, chain.hooks
    hooks.factorise_covariances()
    total = hooks.compute_row_log_likelihood(chain) + hooks.correct_row_log_likelihood(chain)
    hooks.draw_weights(chain)
    for subject in range(latent.weight.size):
        _impute_row(latent, chain, subject)
        if count_gaps(latent.conditioner.subjects, subject):
            _add_gap_covariance(latent.conditioner, subject, covariance.total)
    hooks.complete_rows(chain)
    return total


@step
def _impute_row(latent: LatentRows, chain: Chain, subject: int) -> None:
    if latent.is_always_imputed or count_gaps(latent.conditioner.subjects, subject):
        condition_subject(latent.conditioner, subject)
        impute_gaps(latent.conditioner, subject, latent.weight[subject] ** -0.5, chain.random)
        chain.hooks.split_row(chain, subject)


@step
def _compress_rows(latent: LatentRows, chain: Chain) -> None:
    """Combine the fixed data and the weighted rows. A group with few rows keeps them."""
    fixed, out, group = latent.fixed, chain.data, latent.conditioner.subjects.group
    subject = 0
    for g in range(out.subject_count.size):
        count = fixed.start[g + 1] - fixed.start[g]
        for i in range(count):
            set_scaled(latent.stacked[i], 1.0, fixed.rows[fixed.start[g] + i])
        while subject < group.size and group[subject] == g:
            weight = math.sqrt(latent.weight[subject])
            set_scaled(latent.stacked[count], weight, latent.completed[subject])
            count, subject = count + 1, subject + 1
        size, source = out.start[g + 1] - out.start[g], latent.stacked
        if size < count:
            source = latent.scatter
            compute_scatter(latent.stacked[:count], source)
            _factorise_upper(source)
        for i in range(size):
            set_scaled(out.rows[out.start[g] + i], 1.0, source[i])


@step
def _factorise_upper(matrix: Floats) -> None:
    """Replace a scatter matrix, which may be singular, by triangular rows with that scatter."""
    for j in range(len(matrix)):
        row = matrix[j]
        fill_vector(row[:j], 0.0)
        set_scaled(row, 1 / math.sqrt(row[j]) if row[j] > _RANK_TOLERANCE else 0.0, row)
        for i in range(j + 1, len(matrix)):
            add_scaled(matrix[i][i:], -row[i], row[i:])


@step
def _add_gap_covariance(conditioner: Conditioner, subject: int, totals: Floats) -> None:
    """The gaps vary with each whitened score, and each by its own noise."""
    subjects, woodbury = conditioner.subjects, conditioner.woodbury
    g, axis, vector = subjects.group[subject], woodbury.score, woodbury.residual
    first, last = subjects.gap_start[subject], subjects.gap_start[subject + 1]
    for source in range(axis.size + last - first):
        fill_vector(vector, 0.0)
        fill_vector(axis, 0.0)
        if source < axis.size:
            axis[source] = 1.0
            solve_upper(woodbury.root[conditioner.slot], axis)
        for gap in range(first, last):
            a, b, _, _, precision = describe_gap(conditioner, g, gap)
            linear = math.sqrt(precision) if source == axis.size + gap - first else 0.0
            linear += sum_products(axis, conditioner.gap_loadings)
            vector[a] += linear / precision * subjects.gap_weight[gap, 0]
            vector[b] += linear / precision * subjects.gap_weight[gap, 1]
        for d in range(vector.size):
            if vector[d] != 0:
                add_scaled(totals[g, d], vector[d], vector)
