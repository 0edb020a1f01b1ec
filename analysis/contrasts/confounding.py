"""Age, sex or site that differs between the groups, and that the model does not adjust for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from groupfa.analysis.contrasts.permutation_tests import SIGNIFICANCE_LEVEL
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.arrays import Floats

_MIN_EFFECT_SIZE = 0.05  # Cliff's delta, or the share of subjects who would have to change level


@dataclass(frozen=True)
class Imbalance:
    """A possible confounder.

    Attributes:
        role: "age", "sex" or "site".
        column: its name in the table.
        groups: those that differ from the reference in it.
        p_value: the smallest of theirs, adjusted for the number of groups.
    """

    role: str
    column: str
    groups: tuple[str, ...]
    p_value: float


def find_omitted_columns(cohort: Cohort) -> dict[str, str]:
    """By role, the columns of `cohort.background` that are not covariates."""
    if cohort.recipe is None:
        return {}
    used = {factor.column for term in cohort.recipe.terms for factor in term}
    roles = cohort.recipe.roles.items()
    return {role: name for role, name in roles if name in cohort.background and name not in used}


def find_imbalances(cohort: Cohort) -> list[Imbalance]:
    """What a difference between the groups may be due to. A fit without its rows gives none."""
    found, labels = [], cohort.likeliest
    others = {name: g for g, name in enumerate(cohort.groups) if g != cohort.reference}
    for role, column in find_omitted_columns(cohort).items():
        cells = cohort.background[column]
        known = (cells.notna() & (cells != "")).to_numpy()
        reference = cells[known & (labels == cohort.reference)]
        p_values = {
            name: _compute_imbalance_p_value(cells[known & (labels == g)], reference) * len(others)
            for name, g in others.items()
        }
        if groups := tuple(
            name for name, p_value in p_values.items() if p_value <= SIGNIFICANCE_LEVEL
        ):
            found.append(Imbalance(role, column, groups, min(p_values.values())))
    return found


def _compute_imbalance_p_value(one: pd.Series, other: pd.Series) -> float:
    """Mann and Whitney's test or Pearson's, or 1 if the difference is too small to matter."""
    if one.empty or other.empty:
        return 1.0
    total = len(one) + len(other)
    if one.dtype.kind in "iuf":
        ranks = pd.concat([one, other]).rank().to_numpy()
        gap = ranks[: len(one)].mean() - ranks[len(one) :].mean()
        size, degrees = 2 * abs(gap) / total, 1
        statistic = gap**2 * len(one) * len(other) / total / (ranks.var(ddof=1) + 1e-12)
    else:
        counts = pd.concat([one.value_counts(), other.value_counts()], axis=1).fillna(0).to_numpy()
        gaps = counts[:, 0] / len(one) - counts[:, 1] / len(other)
        size, degrees = np.abs(gaps).sum() / 2, len(counts) - 1
        statistic = (gaps**2 / counts.sum(axis=1)).sum() * len(one) * len(other)
    return float(chdtrc(degrees, statistic)) if size >= _MIN_EFFECT_SIZE else 1.0


def build_confounder_design(cohort: Cohort) -> Floats:
    """Return the model's design, with columns added for each imbalance that it leaves out."""
    columns = [cohort.design]
    for imbalance in find_imbalances(cohort):
        cells = cohort.background[imbalance.column]
        if cells.dtype.kind in "iuf":
            values = np.column_stack([cells.fillna(cells.median()), cells.isna()]).astype(float)
        else:
            values = pd.get_dummies(cells).to_numpy(float)
        columns.append((values - values.mean(axis=0)) / (values.std(axis=0) + 1e-12))
    return np.hstack(columns)
