"""Find age, sex and site, and adjust for them as far as the data allow, or refuse."""

import re
import shlex
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure
from groupfa.models.data.names import format_count, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT, CovariateTerms, CovariateTransform
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.covariate_values import is_numeric_covariate
from groupfa.reading.preparation import aliasing
from groupfa.reading.preparation.design_matrix import build_design, fit_terms, impute_averages
from groupfa.reading.preparation.measurements import (
    BLANK_LEVEL,
    Measurements,
    read_category,
    read_numeric,
)
from groupfa.reading.tabular.audit import Cause
from groupfa.reading.tabular.cell_parsing import fold_label
from groupfa.reading.tabular.column_roles import (
    Role,
    classify_column,
    find_role_columns,
    get_role,
    has_standard_name,
)
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.violations import is_accepted, make_violation_error

_ROLES = (Role.AGE, Role.SEX, Role.SITE)
_CODE = "unadjusted_confounder"
_MAX_SEX_LABELS = 6
_MAX_EXCLUDED_SHARE, _MAX_EXCLUDED_GROUP_SHARE = 0.1, 0.25  # for a category's blanks
_SHAPES = {"cr": " (as a curve)", "linear": " (as a line)"}


def find_roles(table: Table, covariates: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """Return the column of each role that has one usable column, preferring `covariates`."""
    roles = {}
    for role in _ROLES:
        try:
            columns = _select_preferred(table, role, covariates) or _choose_columns(
                table, role, taken
            )
        except InputError:  # a column that cannot be read matters only if it is adjusted for
            continue
        if columns and columns[0] in table.frame:
            roles[str(role)] = columns[0]
    return roles


def read_role_column(table: Table, role: str, column: str) -> pd.Series:
    """Return ages as numbers, and anything else as labels."""
    if role == Role.AGE and is_numeric_covariate(table, column):
        return pd.Series(read_numeric(table, column))
    return read_category(table, column).reset_index(drop=True)


def add_auto_covariates(
    measurements: Measurements, terms: CovariateTerms, groups: pd.Series, taken: Collection[str]
) -> tuple[Measurements, CovariateTerms]:
    """Add age, sex and every site-like column. `taken` are the columns of groups and regions."""
    table, audit = measurements.table, measurements.table.audit
    original_count, absent = len(terms), []
    for role in _ROLES:
        given = _select_preferred(table, role, measurements.covariates)
        if group_columns := _select_preferred(table, role, taken):
            text = f"Not adjusted for {group_columns[0]!r}: it is the column of groups."
            audit.add_public_note("covariate_is_group", text, Topic.ADJUSTMENT, role=str(role))
        if role != Role.SITE and (given or group_columns):
            continue
        columns = _choose_columns(table, role, taken)
        if not (columns or given or group_columns):
            absent.append(str(role))
        for column in (c for c in columns if c not in measurements.covariates):
            subject_groups = groups.loc[measurements.table.ids]
            # Where sites are the groups, each one's own scanner is part of the comparison.
            if not (group_columns and _is_nested(measurements.table, column, subject_groups)):
                measurements, terms = _add_covariate(
                    measurements, terms, role, column, subject_groups
                )
    if Role.AGE in absent:
        _check_no_unnamed_age(measurements, groups.loc[measurements.table.ids], taken)
    if added := [term[0] for term in terms[original_count:]]:
        names = ", ".join(repr(factor.column) + _SHAPES.get(factor.kind, "") for factor in added)
        columns = [factor.column for factor in added]
        text = f"Adjusted automatically for {names}."
        audit.add_public_note("auto_covariates", text, Topic.DEFAULTS, columns=columns)
    if absent:
        text = f"No column of {' or '.join(absent)} was found; --covariates can name one."
        audit.add_public_note("covariate_not_found", text, Topic.DEFAULTS, roles=absent)
    return measurements, terms


def _select_preferred(table: Table, role: Role, columns: Collection[str]) -> list[str]:
    """Return the `columns` of a role. `age_at_test` counts only if the table has no `age`."""
    has_standard = any(map(has_standard_name, find_role_columns(table.columns, role)))
    return [c for c in find_role_columns(columns, role) if has_standard_name(c) or not has_standard]


def _is_nested(table: Table, column: str, groups: pd.Series) -> bool:
    return bool(table.read_labels(column).groupby(groups.to_numpy()).nunique().max() == 1)


def _choose_columns(table: Table, role: Role, taken: Collection[str]) -> list[str]:
    """Return the one column of age or sex, or all site-like columns with the varying ones first."""
    table = table.with_scratch_audit()
    columns = [c for c in find_role_columns(table.columns, role) if c not in taken]
    if role == Role.SEX and not columns:
        first_cells = table.frame.iloc[0].items()
        columns = [c for c, x in first_cells if isinstance(x, str) and fold_label(x) in ("m", "f")]
        columns = [
            c for c in columns if set(map(fold_label, table.read_labels(c))) - {""} == {"m", "f"}
        ]
    if role != Role.SITE:  # a conflict in a column that would not be chosen does not matter
        columns = list(filter(has_standard_name, columns)) or columns
    cells = {
        c: read_role_column(table, role, c).replace("", None).dropna()
        for c in columns
        if c not in taken
    }
    cells = {c: filled for c, filled in cells.items() if len(filled)}
    if role == Role.SITE:
        return sorted(cells, key=lambda column: cells[column].nunique() == 1)
    if role == Role.SEX:
        cells = {c: x for c, x in cells.items() if x.nunique() <= _MAX_SEX_LABELS} or {
            c: x for c, x in cells.items() if has_standard_name(c)
        }
    else:
        cells = {c: x for c, x in cells.items() if x.dtype.kind == "f"} or cells
    complete = [c for c in cells if len(cells[c]) >= 0.9 * max(map(len, cells.values()))]
    best = [c for c in complete if classify_column(c)[1] == classify_column(complete[0])[1]]
    if pd.DataFrame({c: cells[c] for c in best}).corr(numeric_only=True).lt(0.95).any(axis=None):
        option = f"--covariates auto {shlex.quote(best[0])}"
        raise InputError(
            f"The age at the scan could be {quote_names(best)}, which differ: name one, as in "
            f"{option}.",
            "ambiguous_age",
            columns=best,
            option=option,
        )
    return best[:1]


def _add_covariate(
    measurements: Measurements, terms: CovariateTerms, role: Role, column: str, groups: pd.Series
) -> tuple[Measurements, CovariateTerms]:
    """Return the subjects and terms with this column, or unchanged if it has no effect to add."""
    table = measurements.table
    cells = read_role_column(table.with_scratch_audit(), role, column)
    is_numeric = cells.dtype.kind == "f"
    is_blank = (cells.isna() | (cells == "")).to_numpy()
    group_loss = pd.Series(is_blank).groupby(groups.to_numpy()).mean().max()
    if is_numeric and group_loss > 0.5:
        finding = f"it is missing for most of a group, as for {table.ids[is_blank][0]!r}"
        _reject_covariate(table, column, "mostly_missing", finding)
        return measurements, terms
    is_costly = is_blank.mean() > _MAX_EXCLUDED_SHARE or group_loss > _MAX_EXCLUDED_GROUP_SHARE
    if not is_numeric and is_costly:
        cells, is_blank = cells.replace("", BLANK_LEVEL), np.zeros_like(is_blank)
    counts = cells[~is_blank].value_counts()
    if len(counts) < 2 or (not is_numeric and (counts >= MIN_SHAREABLE_COUNT).sum() < 2):
        if role == Role.AGE and len(counts) > 2:
            _reject_covariate(
                table, column, "not_numeric", f"it holds text, as {counts.index[0]!r}"
            )
        else:
            text = (
                f"Not adjusted for {column!r}: no two of its values have {MIN_SHAREABLE_COUNT} "
                "subjects each."
            )
            table.audit.add_public_note("covariate_constant", text, Topic.ADJUSTMENT, column=column)
        return measurements, terms
    values = cells.to_numpy() if is_numeric else cells
    candidate = replace(measurements, covariates=measurements.covariates | {column: values})
    candidate = candidate.exclude_rows(is_blank, Cause.NO_COVARIATE.format(column))
    choose_factor = _choose_curve if is_numeric else _choose_levels
    if (factor := choose_factor(candidate, terms, column, groups[~is_blank])) is None:
        return measurements, terms
    read_role_column(table, role, column)  # flags its cells
    return candidate, [*terms, [factor]]


def _choose_curve(
    measurements: Measurements, terms: CovariateTerms, column: str, groups: pd.Series
) -> CovariateTransform | None:
    """Return the most flexible function of age that the subjects can support."""
    covariates, row_count = measurements.covariates, len(groups)
    knot_count = 4 if row_count >= 100 else 3
    factors = [CovariateTransform("linear", column)]
    if row_count >= 50 and len(np.unique(covariates[column])) >= 2 * knot_count:
        factors.insert(0, CovariateTransform("cr", column, knot_count))
    labels = pd.factorize(groups)[0]

    def is_aliased(candidate_terms: CovariateTerms) -> bool:
        design = build_design(fit_terms(candidate_terms, covariates), covariates, row_count)[1]
        return bool(aliasing.find_aliased_columns(impute_averages(design), labels))

    if factor := next((f for f in factors if not is_aliased([*terms, [f]])), None):
        return factor
    if is_aliased([factors[-1:]]):
        _reject_covariate(measurements.table, column, "aliased", "the groups determine it")
    return None  # the other covariates already span it


def _choose_levels(
    measurements: Measurements, terms: CovariateTerms, column: str, groups: pd.Series
) -> CovariateTransform | None:
    """Return a category of the common levels whose effects can be estimated."""
    table, labels = measurements.table, measurements.covariates[column]
    counts = labels.value_counts()
    factor = CovariateTransform(
        "category", column, levels=counts.index[counts >= MIN_SHAREABLE_COUNT].tolist()
    )
    is_common = labels.isin(factor.levels).to_numpy()
    factor = aliasing.select_estimable_levels(factor, terms, measurements.covariates, groups)
    if len(factor.levels) < 2:
        # Either an earlier covariate already spans it, or it varies within no group.
        if labels[is_common].groupby(groups[is_common].to_numpy()).nunique().max() == 1:
            example = f"{groups[is_common].iloc[0]!r} has only {labels[is_common].iloc[0]!r}"
            _reject_covariate(table, column, "aliased", f"the groups determine it ({example})")
        return None
    aliasing.report_isolated_groups(factor, labels, groups, table.audit)
    if count := int((~is_common).sum()):
        table.audit.add_public_note(
            "rare_levels_averaged",
            f"Levels of {column!r} with fewer than {MIN_SHAREABLE_COUNT} subjects are given the "
            f"average effect ({format_count(count, 'subject')}).",
            Topic.ADJUSTMENT,
            column=column,
            count=count,
        )
    return factor


def _check_no_unnamed_age(
    measurements: Measurements, groups: pd.Series, taken: Collection[str]
) -> None:
    """Refuse if a column of unknown name looks like adults' ages and differs between groups."""
    table = measurements.table
    if any(not (find_measure(c) or get_role(c)) for c in measurements.covariates):
        return  # the user has named it
    numbers = table.frame.select_dtypes("number").astype(float)
    low, median, high = (x for _, x in numbers.quantile([0.02, 0.5, 0.98]).iterrows())
    is_like_age = (low >= 16) & (median > 35) & (high <= 100) & (high - low > 10)
    columns = [
        column
        for column in numbers.columns[is_like_age]
        if not (column in taken or find_measure(column) or get_role(column))
        and not re.search("vol|score|weight|iq|moca|mmse|onset|death", column.lower())
    ]
    if len(columns) > 3:  # a battery of tests
        return
    for column in columns:
        by_group = numbers[column].groupby(groups.to_numpy())
        errors = by_group.sem().pow(2).nlargest(2).sum() ** 0.5
        if np.ptp(by_group.mean().dropna()) > 2 * errors > 0:
            finding = (
                "it looks like an age and differs between the groups, and no column is named age"
            )
            _reject_covariate(table, column, "unnamed_age", finding)


def _reject_covariate(table: Table, column: str, cause: str, finding: str) -> None:
    """Raise, or add a note if the user accepts the omission."""
    fields: dict[str, Any] = {"column": column, "cause": cause}
    if is_accepted(table, _CODE):
        text = f"Not adjusted for {column!r}, so differences may be due to it."
        table.audit.add_public_note(_CODE, text, Topic.OVERLAP, **fields)
        return
    remedy = "correct the column, or list the covariates in place of auto"
    if cause in ("mostly_missing", "unnamed_age"):
        remedy = f"--covariates auto {shlex.quote(column)} adjusts for it in those who have it"
    finding = f"{column!r} cannot be adjusted for automatically, because {finding}"
    raise make_violation_error(_CODE, finding, remedy, **fields)
