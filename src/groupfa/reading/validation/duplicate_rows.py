"""Invariant: different people do not have the same, or nearly the same, measurements."""

import numpy as np
import pandas as pd

from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.tabular.audit import Action, Cause, Mask, Problem
from groupfa.reading.tabular.column_roles import Role
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.fingerprints import (
    MIN_DIMENSIONS,
    compute_fingerprints,
    estimate_tie_probabilities,
    select_continuous,
    select_spaced_indices,
)
from groupfa.reading.validation.violations import is_accepted, is_systematic, make_violation_error

_CODE = "duplicate_measurements"
_REMEDY = "if they are scans of one person, name the column of people with --subject"
_MIN_ROW_COUNT, _MAX_QUERY_COUNT, _MAX_REFERENCE_COUNT = 20, 500, 10_000
_LOCAL_RANK = 12  # of the neighbour that gives the local scale, beyond a person's own scans
_MAX_CLOSE_SHARE = 0.25  # 1% is expected, and real cohorts, twins included, have under 10%


def exclude_copied_rows(table: Table, values: Floats) -> tuple[Table, Floats]:
    """Set aside rows with identical measurements. All copies go, since any could be the error."""
    if is_accepted(table, _CODE):
        return table, values
    copies = _label_copies(values)
    is_copy = copies >= 0
    if not is_copy.any():
        return table, values
    ids = pd.Series(table.ids[is_copy]).groupby(copies[is_copy])
    if is_systematic(is_copy.sum() - ids.ngroups, len(values) / 2):
        first, second = ids.get_group(copies[is_copy][0]).head(2)
        raise make_violation_error(
            _CODE,
            f"{is_copy.sum():,} rows of {table.name} have exactly the measurements of another "
            f"({first!r} and {second!r})",
            _REMEDY,
            subjects=[first, second],
        )
    partners = ids.transform("first").mask(ids.cumcount() == 0, ids.transform("last"))
    reasons = [f"the same measurements as {partner!r}" for partner in partners]
    table = table.exclude_rows(is_copy, Cause.DUPLICATE, reasons)
    return table, np.asfortranarray(values[~is_copy])


def check_distinct_people(table: Table, values: Floats) -> None:
    """Raise if many rows have a neighbour that is too close to be another person. Flag a few."""
    if is_accepted(table, _CODE):
        return
    fingerprints, rows = compute_fingerprints(values[:_MAX_REFERENCE_COUNT])
    if len(rows) < _MIN_ROW_COUNT or fingerprints.shape[1] < MIN_DIMENSIONS:
        return
    queries = select_spaced_indices(len(rows), _MAX_QUERY_COUNT)
    ratios, neighbours = _find_neighbours(fingerprints, queries)
    # Shuffling each decorrelated column gives a like cohort of unrelated people.
    rng = np.random.default_rng(0)
    null_ratios = [
        _find_neighbours(rng.permuted(fingerprints, axis=0), queries)[0]
        for _ in range(_MAX_QUERY_COUNT // len(queries))
    ]
    threshold = np.quantile(null_ratios, 0.01)
    subjects, partners = table.ids[rows[queries]], table.ids[rows[neighbours]]
    is_close: Mask = ratios < threshold
    if is_close.sum() > max(8, _MAX_CLOSE_SHARE * len(queries)):
        first, second = subjects[ratios.argmin()], partners[ratios.argmin()]
        finding = (
            f"Repeat scans are not independent, and {is_close.mean():.0%} of the subjects have "
            "nearly the measurements of another"
        )
        if not is_person_column_overridden(table):
            finding += f" ({first!r} and {second!r} in {table.name})"
            raise make_violation_error(_CODE, finding, _REMEDY, subjects=[first, second])
        table.audit.add_public_note(_CODE, f"{finding}.")
    if fingerprints.shape[1] >= 2 * MIN_DIMENSIONS:
        cells = pd.Series(partners, index=subjects, name="subject")
        table.audit.flag_cells(cells, ratios < threshold / 2, Problem.NEAR_DUPLICATE, Action.KEPT)


def is_person_column_overridden(table: Table) -> bool:
    """Return True if the user named the IDs of scans, although a column shows repeated people."""
    columns = table.find_role_columns(Role.PERSON_ID) if table.has_explicit_ids else []
    return any(table.frame[column].dropna().duplicated().any() for column in columns)


def _label_copies(values: Floats) -> Integers:
    """Return a label shared by rows that are equal beyond chance, and -1 for the others."""
    values = select_continuous(values[:, select_spaced_indices(values.shape[1], 12)])
    log_chance = np.isfinite(values) @ np.log(estimate_tie_probabilities(values))
    hashes = pd.Series(np.zeros(len(values)))
    if values.shape[1] >= 3:
        hashes = pd.util.hash_pandas_object(pd.DataFrame(values), index=False)
    is_copy = hashes.duplicated(keep=False) & (np.isfinite(values).sum(axis=1) >= 3)
    is_copy &= log_chance < np.log(0.001 / len(values) ** 2)
    return np.where(is_copy, pd.factorize(hashes)[0], -1)


def _find_neighbours(points: Floats, queries: Integers) -> tuple[Floats, Integers]:
    """Return each query's nearest distance over its local scale, and its nearest neighbour."""
    norms = np.einsum("ij,ij->i", points, points)
    squares = np.maximum(norms[queries, None] + norms - 2 * points[queries] @ points.T, 1e-12)
    squares[np.arange(len(queries)), queries] = np.inf
    rank = min(_LOCAL_RANK, len(points) // 3)
    scales = np.partition(squares, rank, axis=1)[:, rank]
    return np.sqrt(squares.min(axis=1) / scales), squares.argmin(axis=1)
