"""A cohort as the rows that the kernels take.

A row is [design, measurements], with Q design columns. The first multiplies the mean of the row's
own group. The others multiply the last Q - 1 locations: the effects and, where diagnoses are
uncertain, every group's mean.
"""

import numpy as np

from groupfa.models.data.cohort import Cohort, Moments
from groupfa.models.data.pairing import NO_PAIRS, Pairs, build_gaps, mix_pairs
from groupfa.models.definition.specification import Specification
from groupfa.models.likelihood.row_records import CompressedData, SubjectRows
from groupfa.models.runtime.arrays import Booleans, Floats, Integers


def compress_cohort(
    specification: Specification, is_kept: Booleans
) -> tuple[CompressedData, Integers]:
    """Compress the fitted subjects, but for those who have a missing cell or for whom `is_kept`.

    Also returns the indices of those others, sorted by group and then by missing cells.
    """
    cohort, pairs, labels = specification.cohort, specification.pairs, specification.labels
    if cohort.moments is not None:
        return _compress_moments(cohort.moments, pairs, len(cohort.covariates)), labels[:0]
    gap_counts = np.isnan(cohort.values).sum(axis=1)
    is_kept = is_kept | (gap_counts > 0)
    members = [np.flatnonzero((labels == g) & ~is_kept) for g in range(len(cohort.groups))]
    blocks = [
        np.linalg.qr(_stack_columns(cohort, subjects, pairs, specification.mean_weights), mode="r")
        for subjects in members
    ]
    kept = np.flatnonzero(is_kept & (labels >= 0))
    kept = kept[np.lexsort([gap_counts[kept], labels[kept]])]
    return build_compressed_data(blocks, np.array([len(subjects) for subjects in members])), kept


def build_compressed_data(blocks: list[Floats], subject_counts: np.ndarray) -> CompressedData:
    """Return the record of each group's rows, which stand for `subject_counts` subjects."""
    return CompressedData(
        rows=np.ascontiguousarray(np.vstack(blocks)),
        start=np.cumsum([0, *map(len, blocks)]),
        subject_count=subject_counts.astype(float),
    )


def build_subject_rows(
    rows: Floats,
    labels: Integers,
    missing: Booleans | None = None,
    pairs: Pairs = NO_PAIRS,
    precision: Floats | None = None,
) -> SubjectRows:
    """Return the record of some rows, with their groups, missing cells and rates' precisions."""
    missing = np.zeros((len(rows), 0), bool) if missing is None else missing
    gap_start, gap_region, gap_weight = build_gaps(missing, pairs)
    return SubjectRows(
        rows=rows,
        group=labels.astype(np.int64),
        error_weight=np.zeros(len(rows)) if precision is None else 1 / precision,
        gap_start=gap_start,
        gap_region=gap_region,
        gap_weight=gap_weight,
    )


def select_subject_rows(
    cohort: Cohort, subjects: Integers, labels: Integers, pairs: Pairs, mean_weights: Floats | None
) -> SubjectRows:
    """Return that record for some of a cohort's `subjects`, taken to be in the groups `labels`."""
    rows, missing = (
        _stack_columns(cohort, subjects, pairs, mean_weights),
        np.isnan(cohort.values[subjects]),
    )
    precision = None if cohort.precision is None else cohort.precision[subjects]
    return build_subject_rows(rows, labels, missing, pairs, precision)


def factorise_scatter(scatter: Floats) -> Floats:
    """Return rows whose scatter is `scatter`, which may be singular, from the longest down."""
    values, vectors = np.linalg.eigh(scatter)
    return (vectors * np.sqrt(np.maximum(values, 0))).T[::-1]


def _stack_columns(
    cohort: Cohort, subjects: Integers, pairs: Pairs, mean_weights: Floats | None
) -> Floats:
    """Return the subjects' rows, with zero in a missing cell."""
    values = mix_pairs(np.nan_to_num(cohort.values[subjects], copy=False), pairs)
    ones = np.ones((len(subjects), 1))
    means = [ones] if mean_weights is None else [0 * ones, mean_weights[subjects]]
    return np.ascontiguousarray(np.hstack([*means, cohort.design[subjects], values]))


def _compress_moments(moments: Moments, pairs: Pairs, covariate_count: int) -> CompressedData:
    blocks = []
    for count, mean, covariance in zip(
        moments.count, moments.mean, moments.covariance, strict=True
    ):
        centred = factorise_scatter((count - 1) * covariance)[: count - 1]
        columns = mix_pairs(np.vstack([np.sqrt(count) * mean, centred]), pairs + covariate_count)
        rows = np.column_stack([np.sqrt(count) * np.eye(len(columns), 1), columns])
        blocks.append(np.linalg.qr(rows, mode="r"))
    return build_compressed_data(blocks, moments.count)
