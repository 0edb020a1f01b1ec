"""Represent each scan by its measures, so that scans of one brain lie close together."""

import numpy as np

from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.tabular.cell_parsing import parse_numbers
from groupfa.reading.tabular.subject_table import Table

MIN_DIMENSIONS = 5
_MAX_DIMENSIONS = 60
_MAX_TIE_PROBABILITY = 0.1  # above this, a column is discrete, like a questionnaire's item


def read_raw_measures(table: Table, rows: Integers | slice = slice(None)) -> Floats:
    """Return some of the measures of `rows`, unscreened and without flags."""
    columns = [table.measure_columns[i] for i in select_spaced_indices(len(table.measure_columns))]
    decimal = table.settings.decimal or "."
    values = [parse_numbers(table.frame[column].iloc[rows], decimal)[0] for column in columns]
    return np.column_stack(values) if values else np.empty((len(table.ids[rows]), 0))


def select_spaced_indices(count: int, max_count: int = _MAX_DIMENSIONS) -> Integers:
    """Return up to `max_count` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, max_count)).astype(int)


def estimate_tie_probabilities(values: Floats) -> Floats:
    """Return, for each column, the probability that two rows have the same value."""
    probabilities = []
    for column in values[select_spaced_indices(len(values), 2000)].T:
        counts = np.unique_counts(column[np.isfinite(column)]).counts
        pair_count = counts.sum() * (counts.sum() - 1)
        probabilities.append(((counts * (counts - 1)).sum() + 1) / (pair_count + 1))
    return np.array(probabilities)


def select_continuous(values: Floats) -> Floats:
    """Return up to 60 columns that are continuous and mostly filled."""
    values = values[:, select_spaced_indices(values.shape[1])]
    is_continuous = estimate_tie_probabilities(values) < _MAX_TIE_PROBABILITY
    return values[:, is_continuous & (np.isfinite(values).mean(axis=0) > 0.5)]


def compute_fingerprints(values: Floats) -> tuple[Floats, Integers]:
    """Return the decorrelated measures of the rows that have most, and those rows' indices.

    Components are divided by the root of their SD. Full whitening would amplify scan error.
    """
    values = select_continuous(values)
    values = values[:, select_spaced_indices(values.shape[1], max(len(values) // 3, 6))]
    rows = np.flatnonzero(np.isfinite(values).sum(axis=1) >= 0.9 * values.shape[1])
    if min(len(rows), values.shape[1]) < 2:
        return np.empty((0, 0)), rows[:0]
    values = np.where(np.isfinite(values[rows]), values[rows], np.nanmean(values, axis=0))
    values = np.clip(values, *np.quantile(values, [0.01, 0.99], axis=0))
    standardised = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-300)
    variances, axes = np.linalg.eigh(standardised.T @ standardised / len(standardised))
    is_nonzero = variances > 1e-6
    fingerprints = standardised @ axes[:, is_nonzero] / variances[is_nonzero] ** 0.25
    return fingerprints, rows


def compute_distance_ratio(fingerprints: Floats, labels: Integers) -> tuple[float, int]:
    """Return the median distance within labels over that between rows, and the number of pairs."""
    # Rows are paired at random within a label, since adjacent rows may be alike for other reasons.
    shuffled = np.random.default_rng(0).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    is_pair = labels[order][1:] == labels[order][:-1]
    if not is_pair.any():
        return np.nan, 0
    within = np.linalg.norm(np.diff(fingerprints[order], axis=0)[is_pair], axis=1)
    between = np.linalg.norm(np.diff(fingerprints[shuffled], axis=0), axis=1)
    return float(np.median(within) / max(np.median(between), 1e-12)), int(is_pair.sum())
