"""The steps that fitted and new subjects share: read covariates, and keep the usable rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import format_count
from groupfa.models.data.recipe import CellRule, CovariateTerms, IcvCorrection, Recipe
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.columns.covariate_values import read_covariate
from groupfa.reading.columns.region_screening import read_head_sizes
from groupfa.reading.preparation.clinical_columns import read_clinical_columns
from groupfa.reading.preparation.formulas import list_term_columns
from groupfa.reading.tabular.audit import Action, Cause, Mask, Problem
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.covariate_ranges import check_sex_labels, mask_extreme_values
from groupfa.reading.validation.redundancy import check_regions_vary

BLANK_LEVEL = "(blank)"  # the level of a category's blanks, where they are too many to set aside


@dataclass(frozen=True, eq=False)
class Measurements:
    """A table's screened numbers, row for row.

    Attributes:
        values: the regions, not yet corrected for head size.
        icv: the intracranial volumes, which are NaN if no correction needs them.
        covariates: each covariate's numbers or labels.
    """

    table: Table
    values: Floats
    icv: Floats
    covariates: dict[str, Any]

    def exclude_rows(self, mask: Mask, cause: str, reasons: list[str] | None = None) -> Self:
        """Set some subjects aside."""
        if not mask.any():
            return self
        kept = np.flatnonzero(~mask)
        return type(self)(
            self.table.exclude_rows(mask, cause, reasons),
            self.values.T.take(kept, axis=1).T,
            self.icv[kept],
            {column: cells[~mask] for column, cells in self.covariates.items()},
        )

    def get_covariate_cells(self, column: str) -> pd.Series:
        """Return a covariate, indexed by subject."""
        return pd.Series(np.asarray(self.covariates[column]), index=self.table.ids, name=column)

    def tabulate_covariates(self, correction: IcvCorrection) -> pd.DataFrame:
        """Return the covariates as they were read, with head size if it is used."""
        columns = {column: np.asarray(cells) for column, cells in self.covariates.items()}
        head_size = {correction.column: self.icv} if correction.column else {}
        return pd.DataFrame(columns | head_size, index=pd.RangeIndex(len(self.values)))

    def flag_beyond_knots(self, terms: CovariateTerms) -> None:
        """Flag the covariates that lie where their curve is constant."""
        for factor in (term[0] for term in terms if len(term) == 1 and term[0].knots):
            cells = self.get_covariate_cells(factor.column)
            is_outside = ~cells.between(factor.knots[0], factor.knots[-1]).to_numpy()
            self.table.audit.flag_cells(cells, is_outside, Problem.BEYOND_KNOTS, Action.CLIPPED)

    def to_cohort_fields(self, used: Collection[str | None]) -> dict[str, Any]:
        """Return the fields of a `Cohort` that describe these subjects. `used` are not clinical."""
        is_missing = np.isnan(self.values)
        if count := int(is_missing.sum()):
            self.table.audit.add_public_note(
                "missing_measurements",
                f"Missing measurements: {format_count(count, 'cell')} in "
                f"{format_count(int(is_missing.any(axis=1).sum()), 'subject')}, whose other cells "
                "are used.",
                count=count,
            )
        return self.table.audit.to_cohort_fields(self.table.exclusions) | {
            "subjects": tuple(self.table.ids.tolist()),
            "clinical": read_clinical_columns(self.table, used, self.covariates),
        }


def read_numeric(table: Table, column: str) -> Floats:
    """Return a numeric covariate of the subjects to fit, without values of extreme leverage."""
    return mask_extreme_values(table, column, read_covariate(table, column))


def read_category(table: Table, column: str, levels: Collection[str] = ()) -> pd.Series:
    """Return a categorical covariate. `levels` are those that it is known to have."""
    labels = table.read_categories(column, valid_labels=levels)
    check_sex_labels(table, column, labels)
    return labels.replace("", BLANK_LEVEL) if BLANK_LEVEL in levels else labels


def collect_measurements(
    table: Table,
    values: Floats,
    correction: IcvCorrection,
    terms: CovariateTerms,
    rules: Mapping[str, CellRule] | None = None,
) -> Measurements:
    """Add head size and covariates to screened regions, and set aside who cannot be used.

    `rules` are a fit's rules for its numeric covariates. Without them, rules are fitted.
    """
    icv = np.full(len(values), np.nan)
    if correction.column is not None:
        column = table.require_column(correction.column, "the fit's head size")
        icv = read_head_sizes(table, column, correction.rule)
    factors = {factor.column: factor for term in terms for factor in term}
    covariates: dict[str, Any] = {}
    for name, is_category in list_term_columns(terms).items():
        column, factor = table.require_column(name, "the fit's adjustments"), factors[name]
        if is_category:
            covariates[name] = read_category(table, column, [*factor.levels, *factor.averaged])
        elif name == correction.column:
            covariates[name] = icv
        elif rules is not None or factor.kind == "log":  # a logarithm removes the leverage
            covariates[name] = read_covariate(table, column, (rules or {}).get(name))
        else:
            covariates[name] = read_numeric(table, column)
    masks: dict[str, Mask] = {Cause.NO_MEASUREMENT: np.isnan(values).all(axis=1)}
    if correction.regions and (lacks_icv := np.isnan(icv)).any():
        values[np.ix_(lacks_icv, correction.regions)] = np.nan
        masks[Cause.NO_HEAD_SIZE] = np.isnan(values).all(axis=1)
    elif correction.method == "covariate":
        masks[Cause.NO_HEAD_SIZE] = np.isnan(icv)
    for factor in (term[0] for term in terms if len(term) == 1):
        cells = covariates[factor.column]
        is_blank = (cells == "").to_numpy() if factor.kind == "category" else np.isnan(cells)
        masks[Cause.NO_COVARIATE.format(factor.column)] = is_blank
        if factor.kind == "log":
            masks[Cause.NO_LOGARITHM.format(factor.column)] = cells <= 0
    measurements, is_kept = Measurements(table, values, icv, covariates), np.ones(len(icv), bool)
    for cause, mask in masks.items():
        measurements, is_kept = measurements.exclude_rows(mask[is_kept], cause), is_kept & ~mask
    return measurements


def fit_scaling(recipe: Recipe, values: Floats, icv: Floats, labels: Integers) -> Recipe:
    """Correct `values` for head size in place, and add their centre and scale to a recipe."""
    correction, reference = recipe.correction, recipe.reference
    if correction.method == "residual":
        is_reference = labels == reference
        correction = correction.with_slopes(values, icv, is_reference, recipe.groups[reference])
    correction.apply(values, icv, recipe.logged)
    check_regions_vary(values, recipe.regions)
    centre, scale = compute_column_moments(values)
    return replace(recipe, correction=correction, centre=centre, scale=scale)


def compute_column_moments(values: Floats) -> tuple[list[float], list[float]]:
    """Return the mean and standard deviation (divisor n - 1) of each column's filled cells."""
    means, deviations = [], []
    for column in values.T:
        is_missing = np.isnan(column)
        filled = column[~is_missing] if is_missing.any() else column
        means.append(float(filled.mean()))
        centred = filled - means[-1]
        deviations.append(float(np.sqrt(np.einsum("i,i", centred, centred) / (len(filled) - 1))))
    return means, deviations


def make_cohort(
    recipe: Recipe, values: Floats, design: Floats, labels: Integers, **fields: Any
) -> Cohort:
    """Standardise corrected `values` in place and `design`, and label them."""
    centre, scale = np.array(recipe.centre), np.array(recipe.scale)
    values -= centre
    values /= scale
    return Cohort(
        values=values,
        labels=labels.astype(np.int64),
        design=recipe.standardise_design(design),
        regions=tuple(recipe.regions),
        groups=tuple(recipe.groups),
        centre=centre,
        scale=scale,
        covariates=tuple(recipe.covariates),
        pairs=tuple(recipe.pairs),
        reference=recipe.reference,
        recipe=recipe,
        **fields,
    )
