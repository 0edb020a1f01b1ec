"""Adjust rates for changes of scanner.

A scanner that adds d to every measurement adds d times the slope of its indicator to a person's
rate. Those slopes are the covariates, and they are zero for whoever stays on one scanner.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from groupfa.models.data.names import format_count
from groupfa.models.data.notes import Topic
from groupfa.models.data.recipe import (
    MIN_SHAREABLE_COUNT,
    CovariateTerms,
    CovariateTransform,
    Timing,
)
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.longitudinal.histories import Histories
from groupfa.reading.longitudinal.session_columns import read_session_cells
from groupfa.reading.longitudinal.slopes import fit_lines
from groupfa.reading.preparation.aliasing import centre_within_groups
from groupfa.reading.preparation.design_matrix import encode_levels
from groupfa.reading.preparation.measurements import Measurements
from groupfa.reading.tabular.audit import Action, Cause, Mask, Problem
from groupfa.reading.tabular.column_roles import Role, find_role_columns
from groupfa.reading.validation.violations import is_systematic

_NO_ADJUSTMENT = ["none"]
_MAX_VARIANCE_INFLATION = 50  # of a group's mean rate


def fit_scanner_changes(
    histories: Histories,
    measurements: Measurements,
    terms: CovariateTerms,
    timing: Timing,
    groups: pd.Series,
) -> tuple[Measurements, CovariateTerms, Timing]:
    """Add covariates for changes of scanner, and set aside the people whose change is too rare."""
    audit, indices = histories.table.audit, histories.get_indices(measurements.table)
    is_explicit = timing.scanner not in ([], _NO_ADJUSTMENT)
    changing = {} if is_explicit else _count_movers_by_column(histories, indices)
    if timing.scanner == _NO_ADJUSTMENT:
        for column, count in changing.items():
            text = f"{_describe_change(column, count)}, which can pass for a change in the brain."
            audit.add_public_note("scanner_not_adjusted", text, column=column, count=count)
        return measurements, terms, timing
    if changing:
        timing = _choose_scanner_columns(histories, timing, list(changing), indices)
    if not timing.scanner:
        return measurements, terms, timing
    column, labels = timing.scanner[0], _read_scanners(histories, timing)
    has_moved = _find_movers(histories, labels)
    if not (count := int(has_moved[indices].sum())):
        text = f"{column!r} changes within nobody."
        audit.add_public_note("scanner_constant", text, Topic.ADJUSTMENT, column=column)
        return measurements, terms, timing
    finding, example = (
        _describe_change(column, count),
        measurements.table.ids[has_moved[indices]][0],
    )
    common, is_rare = _find_common_scanners(histories, labels, has_moved, indices)
    if is_rare.sum() >= MIN_SHAREABLE_COUNT and is_systematic(is_rare.sum(), len(indices)):
        cause = f"too few made each change to estimate its effect (for example {example!r})"
        raise _make_scanner_error("scanner_changes_too_rare", f"{finding}, and {cause}", column)
    measurements = measurements.exclude_rows(is_rare, Cause.OTHER_SCANNER)
    indices, group_codes = indices[~is_rare], pd.factorize(groups[~is_rare])[0]
    slopes = _compute_change_slopes(histories, labels, common)[indices]
    independent = _find_independent_columns(slopes)
    if not independent:
        return measurements, terms, timing
    timing, slopes = (
        replace(timing, scanners=[common[i] for i in independent]),
        slopes[:, independent],
    )
    if _compute_variance_inflation(slopes, group_codes) > _MAX_VARIANCE_INFLATION:
        cause = f"at so similar a time within a group (for example {example!r})"
        finding += f", {cause} that its effect cannot be told from the rate of change"
        raise _make_scanner_error("scanner_confounded_with_time", finding, column)
    text = (
        f"{finding}. Rates are adjusted for scanners that at least {MIN_SHAREABLE_COUNT} moved "
        "to or from."
    )
    audit.add_public_note("scanner_adjusted", text, Topic.ADJUSTMENT, column=column, count=count)
    if len(set(measurements.covariates.get(column, ()))) == 1:  # everyone began on one scanner
        terms = [term for term in terms if all(factor.column != column for factor in term)]
    terms = [*terms, *([CovariateTransform("linear", name)] for name in timing.changes)]
    return _add_slopes(measurements, timing, slopes), terms, timing


def apply_scanner_changes(
    histories: Histories, measurements: Measurements, timing: Timing, keep_unseen: bool
) -> Measurements:
    """Give new people the fit's scanner covariates, and set aside or flag other changes."""
    table, indices = measurements.table, histories.get_indices(measurements.table)
    if timing.scanners:
        present = [n for i, n in enumerate(timing.scanner) if i == 0 or table.find_column(n)]
        details = [name for name in timing.scanner_details if table.find_column(name)]
        labels = _read_scanners(
            histories, replace(timing, scanner=present, scanner_details=details)
        )
        slopes = _compute_change_slopes(histories, labels, timing.scanners)[indices]
        measurements = _add_slopes(measurements, timing, slopes)
        unseen = {present[0]: _find_movers(histories, labels)[indices] & ~slopes.any(axis=1)}
    else:
        unseen = {
            column: _find_movers(histories, _read_labels(histories, [column]))[indices]
            for column in _count_movers_by_column(histories, indices)
        }
    if keep_unseen or timing.scanner == _NO_ADJUSTMENT:
        for column, mask in unseen.items():
            cells = pd.Series("several", index=table.ids, name=column)
            table.audit.flag_cells(cells, mask, Problem.UNSEEN, Action.KEPT)
        return measurements
    is_unseen = np.any([np.zeros(len(indices), dtype=bool), *unseen.values()], axis=0)
    reason = f"{Cause.OTHER_SCANNER}; --unseen average ignores it"
    return measurements.exclude_rows(
        is_unseen, Cause.OTHER_SCANNER, [reason] * int(is_unseen.sum())
    )


def _read_labels(histories: Histories, names: list[str]) -> pd.Series:
    """Return each scan's label. A blank takes that of the person's scan before or after."""
    cells = read_session_cells(histories.table, names, "the scanner")
    labels = histories.table.with_frame(cells.to_frame()).read_categories(str(cells.name))
    people = histories.lines.people
    return labels.mask(labels == "").groupby(people).ffill().groupby(people).bfill().fillna("")


def _read_scanners(histories: Histories, timing: Timing) -> pd.Series:
    labels = _read_labels(histories, timing.scanner)
    for column in timing.scanner_details:
        labels = labels + " / " + _read_labels(histories, [column])
    return labels


def _find_movers(histories: Histories, labels: pd.Series) -> Mask:
    return (labels.groupby(histories.lines.people).nunique() > 1).to_numpy()


def _count_movers_by_column(histories: Histories, indices: Integers) -> dict[str, int]:
    """Return the site-like columns that change within these people, the most changes first."""
    counts = {
        column: int(_find_movers(histories, _read_labels(histories, [column]))[indices].sum())
        for column in find_role_columns(histories.table.columns, Role.SITE)
    }
    return {c: counts[c] for c in sorted(counts, key=lambda c: -counts[c]) if counts[c]}


def _choose_scanner_columns(
    histories: Histories, timing: Timing, columns: list[str], indices: Integers
) -> Timing:
    """Name scanners by the first column, and by each other that shows a further change."""

    def count_scanners(candidate: Timing) -> int:
        labels = _read_scanners(histories, candidate)
        return int(labels.groupby(histories.lines.people).nunique().iloc[indices].sum())

    timing = replace(timing, scanner=columns[:1])
    for column in columns[1:]:
        candidate = replace(timing, scanner_details=[*timing.scanner_details, column])
        timing = max(timing, candidate, key=count_scanners)
    return timing


def _find_common_scanners(
    histories: Histories, labels: pd.Series, has_moved: Mask, indices: Integers
) -> tuple[list[str], Mask]:
    """Return the scanners that many moved to or from, and a mask of those who moved otherwise."""
    uses = pd.DataFrame({"person": histories.lines.people, "scanner": labels.to_numpy()})
    uses = uses[uses["person"].isin(indices[has_moved[indices]])].drop_duplicates()
    while (
        is_rare := uses.groupby("scanner")["person"].transform("size") < MIN_SHAREABLE_COUNT
    ).any():
        uses = uses[~uses["person"].isin(uses["person"][is_rare])]
    sizes = labels.value_counts()
    common = sorted(set(uses["scanner"]), key=lambda name: (sizes[name], name))
    return common, has_moved[indices] & ~np.isin(indices, uses["person"])


def _compute_change_slopes(histories: Histories, labels: pd.Series, scanners: list[str]) -> Floats:
    """Return the slope on time of each scanner's indicator, (person, scanner)."""
    indicators = encode_levels(scanners, labels)[:, None] == np.arange(len(scanners))
    return fit_lines(histories.lines.people, histories.years, indicators.astype(float)).slopes


def _find_independent_columns(slopes: Floats) -> list[int]:
    """Return all columns but the last of each connected set of scanners, which is its baseline."""
    independent: list[int] = []
    for i in range(slopes.shape[1]):
        if np.linalg.matrix_rank(slopes[:, [*independent, i]], tol=1e-8) > len(independent):
            independent.append(i)
    return independent


def _compute_variance_inflation(slopes: Floats, groups: Integers) -> float:
    """Return the largest factor by which adjusting multiplies the variance of a group's mean."""
    centred = centre_within_groups(slopes, groups)
    scatter = centred.T @ centred + 1e-9 * np.eye(slopes.shape[1])
    means = pd.DataFrame(slopes).groupby(groups).mean().to_numpy()
    leverage = np.einsum("gi,ig->g", means, np.linalg.solve(scatter, means.T))
    return float(1 + (np.bincount(groups) * leverage).max())


def _add_slopes(measurements: Measurements, timing: Timing, slopes: Floats) -> Measurements:
    added = dict(zip(timing.changes, slopes.T, strict=True))
    return replace(measurements, covariates=measurements.covariates | added)


def _describe_change(column: str, count: int) -> str:
    return f"{column!r} changes between the scans of {format_count(count, 'subject')}"


def _make_scanner_error(code: str, finding: str, column: str) -> InputError:
    remedy = "keep one scanner's scans with --where, or ignore the change with --scanner none"
    return InputError(f"{finding}: {remedy}.", code, column=column, option="--scanner none")
