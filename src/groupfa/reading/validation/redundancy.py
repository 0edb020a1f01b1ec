"""Invariant: every region carries information of its own, overall and in each group and site."""

import numpy as np
import pandas as pd

from groupfa.models.data.names import quote_names
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

# Sums of numbers that were rounded to whole mm3 leave about this share of a variance.
_EXACT_TOLERANCE = 1e-6


def is_constant(values: Floats) -> bool:
    """Return True if a column's filled cells are all equal, or fewer than two."""
    for part in (values[:100], values):
        low, high = np.fmin.reduce(part), np.fmax.reduce(part)
        if high - low > 1e-12 * max(abs(low), abs(high)):
            return False
    return True


def check_regions_vary(values: Floats, names: list[str]) -> None:
    """Raise if a region is constant."""
    if len(values) == 1:
        raise InputError(
            "Only one usable subject was read: give the files or rows of a whole cohort.",
            "too_few_subjects",
        )
    if constant := [name for i, name in enumerate(names) if is_constant(values[:, i])]:
        raise InputError(
            f"{quote_names(constant)}: constant, or with fewer than two usable numbers. "
            "Leave out such columns with --regions or --exclude.",
            "constant_region",
            columns=constant,
            option="--exclude",
        )


def check_regions_by_level(
    values: Floats, names: list[str], levels: pd.Series, min_size: int, *, require_values: bool
) -> None:
    """Raise if a region is constant beyond chance in a level of `min_size` or more subjects.

    With `require_values`, raise also if a level has next to no value of a region.
    """
    for level, rows in levels.groupby(levels, observed=True).indices.items():
        if level == "" or len(rows) < min_size:
            continue
        sample = values[rows[:50]]
        absent, constant = [], []
        for i in np.flatnonzero(~(np.fmax.reduce(sample) > np.fmin.reduce(sample))):
            filled = values[rows, i][~np.isnan(values[rows, i])]
            if require_values and len(filled) < (2 if len(rows) >= 10 else 1):
                absent.append(names[i])
            elif len(filled) >= 3 and is_constant(filled) and _is_improbable(filled, values[:, i]):
                constant.append(names[i])
        if columns := absent or constant:
            problem = "one value or none" if absent else "the same value for everyone"
            raise InputError(
                f"The {levels.name} {level!r} has {problem} in {quote_names(columns)}, which tells "
                "nothing about its subjects: leave the region out with --exclude, or those "
                "subjects with --where.",
                "region_absent_in_level" if absent else "region_constant_in_level",
                columns=columns,
                level=level,
                option="--exclude",
            )


def _is_improbable(tied: Floats, column: Floats) -> bool:
    """Return True if the rest of the column does not explain this many equal values."""
    share = ((column == tied[0]).sum() - len(tied) + 1) / (len(column) - len(tied) + 1)
    return bool(len(tied) >= 20 or share ** (len(tied) - 1) < 1e-5)


def can_detect_sums(row_count: int, column_count: int) -> bool:
    """Return True if there are enough rows for a linear dependence not to be chance."""
    return row_count >= 1.1 * column_count + 5


def check_regions_independent(values: Floats, names: list[str]) -> None:
    """Raise if a region is a copy of another or an exact sum of others."""
    # An exact relation holds in any rows, so a few thousand can rule it out.
    sample = values[:: max(1, len(values) // (2000 + 4 * len(names)))]
    sample = sample[~np.isnan(sample).any(axis=1)]
    if len(sample) > 1000 + 2 * len(names):
        sample = sample - sample.mean(axis=0)
        scatter = sample.T @ sample
        if sample.any(axis=0).all() and not find_dependent_columns(scatter, 10 * _EXACT_TOLERANCE):
            return
    is_missing = np.isnan(values)
    is_complete = ~is_missing.any(axis=1)
    if detect_sums := can_detect_sums(int(is_complete.sum()), len(names)):
        centred = values[is_complete] if is_missing.any() else values
        centred = centred - centred.mean(axis=0)
    else:
        centred = np.where(is_missing, 0.0, values - np.nanmean(values, axis=0))
    if len(values) >= 5:
        check_nonsingular(centred.T @ centred, names, detect_sums=detect_sums)


def check_nonsingular(scatter: Floats, names: list[str], *, detect_sums: bool) -> None:
    """Do `check_regions_independent` on a scatter or covariance matrix."""
    correlation = _to_correlation(scatter)
    copies = np.argwhere(np.triu(np.abs(correlation) > 1 - _EXACT_TOLERANCE, k=1))
    if len(copies):
        first, second = (names[i] for i in copies[0])
        raise InputError(
            f"The regions {first!r} and {second!r} are duplicates: leave one out with --exclude.",
            "duplicate_region",
            columns=[first, second],
            option="--exclude",
        )
    if detect_sums and (columns := [names[i] for i in find_dependent_columns(scatter)]):
        raise InputError(
            f"One of the regions {quote_names(columns, 10)} is an exact sum of the others: leave "
            "out the total with --exclude.",
            "region_is_sum",
            columns=columns,
            option="--exclude",
        )


def find_dependent_columns(scatter: Floats, tolerance: float = _EXACT_TOLERANCE) -> list[int]:
    """Return the indices of columns that some weighted sum cancels exactly."""
    eigenvalues, vectors = np.linalg.eigh(_to_correlation(scatter))
    if eigenvalues[0] > tolerance:
        return []
    weights = np.abs(vectors[:, 0])
    return np.flatnonzero(weights > 0.005 * weights.max()).tolist()


def _to_correlation(scatter: Floats) -> Floats:
    spread = np.sqrt(np.diag(scatter))
    spread[spread == 0] = 1.0
    correlation = scatter / np.outer(spread, spread)
    np.fill_diagonal(correlation, 1.0)
    return correlation
