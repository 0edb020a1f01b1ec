"""Generate synthetic subjects from a recipe alone, as a table that `read` accepts."""

import numpy as np
import pandas as pd

from groupfa.models.data.recipe import CovariateSummary, Recipe
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.preparation.design_matrix import build_design
from groupfa.reading.preparation.formulas import list_term_columns
from groupfa.reading.tabular.disclosure import make_normal_distribution


def draw_covariates(recipe: Recipe, labels: Integers, rng: np.random.Generator) -> pd.DataFrame:
    """Draw raw covariates and head sizes independently, for subjects with these `labels`."""
    columns = {}
    for column, is_category in _list_raw_columns(recipe).items():
        if recipe.timing and column in recipe.timing.changes:
            columns[column] = np.zeros(len(labels))
            continue
        cells = np.empty(len(labels), dtype=object)
        for i, group in enumerate(recipe.groups):
            distribution = recipe.covariate_summaries.get(group, {}).get(column)
            is_member = labels == i
            cells[is_member] = _draw_values(
                distribution or _infer_distribution(recipe, column), int(is_member.sum()), rng
            )
        columns[column] = cells if is_category else cells.astype(float)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(labels)))


def compute_design(recipe: Recipe, covariates: pd.DataFrame) -> Floats:
    """Return the standardised design of raw covariates. An unknown level gets the average."""
    cells = {
        column: covariates[column] if is_category else covariates[column].to_numpy(float)
        for column, is_category in list_term_columns(recipe.terms).items()
    }
    return recipe.standardise_design(build_design(recipe.terms, cells, len(covariates))[1])


def build_raw_table(recipe: Recipe, values: Floats, covariates: pd.DataFrame) -> pd.DataFrame:
    """Return raw covariates beside the raw measurements that give the standardised `values`."""
    measures = recipe.to_raw_values(values, covariates)
    regions = pd.DataFrame(measures, columns=recipe.regions, index=covariates.index)
    return pd.concat([covariates, regions], axis=1)


def _list_raw_columns(recipe: Recipe) -> dict[str, bool]:
    icv_column = recipe.correction.column
    return list_term_columns(recipe.terms) | ({icv_column: False} if icv_column else {})


def _infer_distribution(recipe: Recipe, column: str) -> CovariateSummary:
    """Return a covariate's distribution for a recipe that has no `covariate_summaries`."""
    factor = next((f for term in recipe.terms for f in term if f.column == column), None)
    if factor and factor.levels:
        return CovariateSummary(shares=dict.fromkeys(factor.levels, 1.0))
    is_icv = column == recipe.correction.column
    rule = recipe.correction.rule if is_icv else recipe.covariate_rules[column]
    if not rule.spread:
        return CovariateSummary(shares={"0": 0.5, "1": 0.5})
    return make_normal_distribution(rule.typical, rule.spread)


def _draw_values(
    distribution: CovariateSummary, count: int, rng: np.random.Generator
) -> np.ndarray:
    from scipy.stats import truncnorm

    if distribution.shares:
        weights = np.array(list(distribution.shares.values()))
        return rng.choice(list(distribution.shares), count, p=weights / weights.sum())
    if not distribution.deviation:
        raise InputError(
            "A covariate has only rare levels, which cannot be imitated: merge them.",
            "only_rare_levels",
        )
    # A quantity whose mean is well above zero stays positive.
    low = (
        max(distribution.low, 0.0)
        if distribution.mean > 2 * distribution.deviation
        else distribution.low
    )
    bounds = (np.array([low, distribution.high]) - distribution.mean) / distribution.deviation
    return truncnorm.rvs(
        *bounds, distribution.mean, distribution.deviation, count, random_state=rng
    )
