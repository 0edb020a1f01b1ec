"""The steps that the cross-sectional and longitudinal pipelines share, for new subjects."""

from dataclasses import replace

import numpy as np
import pandas as pd

from groupfa.models.data.cohort import UNDIAGNOSED, Cohort
from groupfa.models.data.names import as_list, quote_names
from groupfa.models.data.recipe import CellRule, CovariateSummary, CovariateTransform, Recipe
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.region_screening import read_region_values, screen_regions
from groupfa.reading.preparation.design_matrix import build_design, encode_levels
from groupfa.reading.preparation.formulas import list_term_columns
from groupfa.reading.preparation.logarithms import take_logarithms
from groupfa.reading.preparation.measurements import Measurements, make_cohort
from groupfa.reading.subjects.table_loading import TableOptions, load_table
from groupfa.reading.tabular.audit import Action, Cause, Problem
from groupfa.reading.tabular.cell_parsing import fold_label, format_label, normalise_value
from groupfa.reading.tabular.missing_codes import CODES
from groupfa.reading.tabular.subject_table import Table

_MAX_DEVIATIONS = 50  # standard deviations, in most of a subject's regions
_MAX_EXTRAPOLATION = 0.25  # of the fitted range of a covariate, beyond either end


def load_regions(options: TableOptions, recipe: Recipe) -> tuple[Table, list[str], Floats]:
    """Return the table, its name for each region, and screened values, NaN for absent regions."""
    used = [*list_term_columns(recipe.terms), *as_list(recipe.correction.column)]
    table, _ = load_table(options, [*used, *recipe.regions, *as_list(recipe.group)])
    matches = [table.find_column(region) for region in recipe.regions]
    absent = [region for region, column in zip(recipe.regions, matches, strict=True) if not column]
    if 2 * len(absent) > len(matches):
        raise InputError(
            f"{table.name} lacks {len(absent)} of the fit's {len(matches)} regions "
            f"({quote_names(absent, 3)}): give a table with the same measurements.",
            "too_many_regions_absent",
            columns=absent,
        )
    if absent:
        text = f"The regions {quote_names(absent)} are absent, and so missing."
        table.audit.add_public_note("regions_absent", text, columns=absent)
    columns = {i: column for i, column in enumerate(matches) if column}
    present = read_region_values(table, list(columns.values()))
    rules = [recipe.rules[i] for i in columns]
    _check_raw_measures(table, present, rules)
    rules = [
        replace(rule, low=rule.low or 0.0) if i in recipe.logged else rule
        for i, rule in zip(columns, rules, strict=True)
    ]
    screen_regions(table, list(columns.values()), present, rules)
    values = np.full((len(present), len(matches)), np.nan, order="F")
    values[:, list(columns)] = present
    return table, [columns.get(i, region) for i, region in enumerate(recipe.regions)], values


def apply_recipe(measurements: Measurements, recipe: Recipe, keep_unseen: bool) -> Cohort:
    """Set aside the subjects that the fit does not cover, and standardise the others."""
    distributions = next(iter(recipe.covariate_summaries.values()), {})
    for factor in (term[0] for term in recipe.terms if len(term) == 1):
        if factor.kind == "category":
            measurements = _exclude_unseen_levels(measurements, factor, keep_unseen)
        elif factor.column in distributions and factor.column != recipe.correction.column:
            measurements = _exclude_out_of_range(measurements, factor, distributions[factor.column])
    measurements.flag_beyond_knots(recipe.terms)
    take_logarithms(measurements.values, recipe.logged, recipe.regions)
    recipe.correction.apply(measurements.values, measurements.icv, recipe.logged)
    measurements = _exclude_other_scales(measurements, recipe)
    table, values = measurements.table, measurements.values
    _, design = build_design(recipe.terms, measurements.covariates, len(values))
    group = table.find_column(recipe.group) if recipe.group else None
    fields = measurements.to_cohort_fields({group, *map(table.find_column, recipe.regions)})
    background = measurements.tabulate_covariates(recipe.correction)
    labels = _read_group_labels(table, group, recipe)
    return make_cohort(recipe, values, design, labels, background=background, **fields)


def _check_raw_measures(table: Table, values: Floats, rules: list[CellRule]) -> None:
    raw = values[:, [bool(rule.unit) for rule in rules]]
    if (~np.isin(raw[raw < 0], CODES)).sum() > max(1, raw.size / 10):
        raise InputError(
            f"{table.name} has many negative values, like z-scores, and the fit was to raw "
            "measures: give these subjects' raw measures.",
            "measures_not_raw",
        )


def _exclude_other_scales(measurements: Measurements, recipe: Recipe) -> Measurements:
    """Set aside the subjects, and blank the cells, that must be of another quantity."""
    distances = np.abs(measurements.values - recipe.centre) / recipe.scale
    is_other = np.nanmedian(distances, axis=1) > _MAX_DEVIATIONS
    measurements = measurements.exclude_rows(is_other, Cause.OTHER_SCALE)
    table, is_far = measurements.table, distances[~is_other] > 4 * _MAX_DEVIATIONS
    for i in np.flatnonzero(is_far.any(axis=0)):
        cells = table.get_cells(table.require_column(recipe.regions[i], "a region"))
        table.audit.flag_cells(cells, is_far[:, i], Problem.OTHER_SCALE)
    measurements.values[is_far] = np.nan
    return measurements


def _exclude_unseen_levels(
    measurements: Measurements, factor: CovariateTransform, keep_unseen: bool
) -> Measurements:
    cells = measurements.get_covariate_cells(factor.column)
    is_unseen = encode_levels([*factor.levels, *factor.averaged], cells) < 0
    if keep_unseen:
        measurements.table.audit.flag_cells(cells, is_unseen, Problem.UNSEEN, Action.AVERAGED)
        return measurements
    reasons = [
        f"{factor.column} {level!r} was not in the fit; --unseen average assumes an average one"
        for level in cells[is_unseen]
    ]
    return measurements.exclude_rows(is_unseen, Cause.UNSEEN.format(factor.column), reasons)


def _exclude_out_of_range(
    measurements: Measurements, factor: CovariateTransform, distribution: CovariateSummary
) -> Measurements:
    column, audit = factor.column, measurements.table.audit
    cells = measurements.get_covariate_cells(column)
    if distribution.shares:
        is_far = ~cells.map(format_label).isin(distribution.shares)
        fitted = " or ".join(distribution.shares)
        if is_far.any():
            audit.add_public_note(
                "covariate_recoded",
                f"{column!r} seems to be coded otherwise than in the fit. If so, the subjects who "
                "were kept are misread too: recode the column.",
                column=column,
            )
    else:
        low, high = distribution.low, distribution.high
        margin = _MAX_EXTRAPOLATION * (high - low)
        is_far, fitted = ~cells.between(low - margin, high + margin), f"{low:g} to {high:g}"
        if not factor.knots:
            is_outside = ~cells.between(low, high).to_numpy()
            audit.flag_cells(cells, is_outside, Problem.OUT_OF_RANGE, Action.KEPT)
    reasons = [f"{column} is {x:g}, far outside the fitted range ({fitted})" for x in cells[is_far]]
    return measurements.exclude_rows(is_far.to_numpy(), Cause.OUT_OF_RANGE.format(column), reasons)


def _read_group_labels(table: Table, column: str | None, recipe: Recipe) -> Integers:
    if column is None:
        return np.full(len(table.frame), UNDIAGNOSED)
    values = {normalise_value(name): name for name in recipe.groups} | (recipe.group_values or {})
    # A blank that meant "control" in the fitted table means unknown here.
    groups = {fold_label(value): group for value, group in values.items() if value}
    labels = table.read_labels(column)
    names = labels.map({x: groups.get(fold_label(normalise_value(x)), "") for x in labels.unique()})
    return pd.Index(recipe.groups).get_indexer(names)
