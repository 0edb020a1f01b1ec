"""Shapes in the covariates that the model leaves out, and that residuals should not follow."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from groupfa.analysis.contrasts.confounding import find_imbalances
from groupfa.analysis.contrasts.relabelling import compute_orthonormal_basis, compute_residuals
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.arrays import Floats, Integers

CURVATURE, LEFT_OUT = "curvature", "left-out covariate"
_FREQUENCIES = np.pi * np.arange(1, 4)  # over the ranks: a slope, one bend and two


class Trend(NamedTuple):
    """One column's shapes (subject, shape), orthonormal and new to the model."""

    column: str
    shapes: Floats


def select_checked_columns(cohort: Cohort) -> dict[str, dict[str, pd.Series]]:
    """By check: the model's numeric covariates, and any age, sex or site that may confound it.

    One that is left out but alike in all groups is no fault of the model, and is not checked.
    """
    table, used = pd.DataFrame(cohort.design, columns=list(cohort.covariates)), cohort.covariates
    if cohort.recipe and not cohort.background.empty:
        table = cohort.background
        used = tuple(x.column for term in cohort.recipe.terms for x in term if not x.levels)
    return {
        CURVATURE: {name: table[name] for name in used if is_continuous(table[name])},
        LEFT_OUT: {one.column: table[one.column] for one in find_imbalances(cohort)},
    }


def is_continuous(cells: pd.Series) -> bool:
    """Whether a curve could be fitted to these."""
    return cells.dtype.kind in "iuf" and cells.nunique() >= 8


def build_trends(columns: dict[str, pd.Series], design: Floats, rows: Integers) -> list[Trend]:
    """Each column's shapes in one group, less what its mean and the covariates can follow."""
    found, model = [], np.column_stack([np.ones(len(rows)), design[rows]])
    for name, cells in columns.items():
        own = cells.iloc[rows]
        if is_continuous(cells):
            shapes = np.cos(np.outer(own.rank(pct=True).fillna(0.5), _FREQUENCIES))
        else:
            shapes = pd.get_dummies(own, dummy_na=True).to_numpy(float)
        new = compute_residuals(shapes, model)[0]
        if np.abs(new).max() > 1e-6:
            found.append(Trend(name, compute_orthonormal_basis(new)))
    return found


def compute_trend_scores(
    found: list[Trend], errors: Floats, seen: np.ndarray, variance: Floats
) -> Floats:
    """Rough z-scores (draw, trend and region) of errors (draw, subject, region) with zero gaps."""
    scores = []
    for _, shapes in found:
        degrees, expected = shapes.shape[1], (shapes**2).sum(axis=1) @ seen + 1e-12
        ratio = ((shapes.T @ errors) ** 2).sum(axis=1) / variance / expected
        scores.append((np.cbrt(ratio) - 1 + 2 / (9 * degrees)) * np.sqrt(4.5 * degrees))
    return np.logaddexp(np.hstack(scores), 0)  # only an excess counts, and it must stay positive
