"""Expand terms into a design matrix, in a way that can be saved and repeated."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from groupfa.models.data.names import to_natural_key
from groupfa.models.data.recipe import CovariateTerms, CovariateTransform
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.cell_parsing import fold_label
from groupfa.reading.tabular.disclosure import (
    choose_rounding_step,
    clip_tails,
    estimate_range,
    round_to_step,
)

type Covariates = Mapping[str, Any]  # by column: an array of numbers, or a Series of labels


def fit_terms(terms: CovariateTerms, covariates: Covariates) -> CovariateTerms:
    """Set each factor's levels or knots. A factor that already has levels keeps only those."""
    return [[_fit_factor(factor, covariates[factor.column]) for factor in term] for term in terms]


def build_design(
    terms: CovariateTerms, covariates: Covariates, row_count: int
) -> tuple[list[str], Floats]:
    """Return the design's names and uncentred columns. A level without an effect gives NaN."""
    names: list[str] = []
    columns = []
    for term in terms:
        bases = [_evaluate_factor(factor, covariates[factor.column]) for factor in term]
        width = len(names) + int(np.prod([len(basis) for basis in bases]))
        limits.check_limit(
            width, limits.MAX_COVARIATES, "covariate columns", "use fewer covariates"
        )
        for parts in product(*(basis.items() for basis in bases)):
            names.append(":".join(name for name, _ in parts))
            columns.append(np.prod([column for _, column in parts], axis=0))
    return names, np.column_stack(columns) if columns else np.empty((row_count, 0))


def impute_averages(design: Floats) -> Floats:
    """Return the design with the average effect for subjects whose level has none of its own."""
    is_missing = np.isnan(design)
    return np.where(is_missing, np.nanmean(design, axis=0), design) if is_missing.any() else design


def encode_levels(levels: list[str], labels: pd.Series) -> Integers:
    """Return each label's index in `levels`, or -1."""
    indices = {fold_label(level): i for i, level in enumerate(levels)}
    codes = {label: indices.get(fold_label(label), -1) for label in labels.unique()}
    return labels.map(codes).to_numpy(int)


def sort_levels(counts: pd.Series) -> list[str]:
    """Return the labels of `counts` from the commonest, which is the baseline."""
    remedy = "leave it out or merge its levels"
    limits.check_limit(
        len(counts), limits.MAX_COVARIATES, f"levels of {counts.index.name!r}", remedy
    )
    return sorted(counts.index, key=lambda level: (-counts[level], to_natural_key(level)))


def _fit_factor(factor: CovariateTransform, values: Any) -> CovariateTransform:
    counts = pd.Series(values, name=factor.column).value_counts()
    size = factor.size
    required_count = {"poly": size + 1, "bs": size + 1, "cr": size}.get(factor.kind, 2)
    if len(counts) < required_count:
        raise InputError(
            f"The covariate {factor.column!r} needs {required_count} different values and has "
            f"{len(counts)}: leave it out or simplify it.",
            "too_few_covariate_values",
            column=factor.column,
            option="--covariates",
        )
    if factor.kind == "category":
        levels = sort_levels(counts[counts.index.isin(factor.levels)] if factor.levels else counts)
        return replace(factor, levels=levels, counts=counts[levels].tolist())
    if knot_count := {"bs": size - 1, "cr": size, "poly": 2}.get(factor.kind):
        return replace(factor, knots=_choose_knots(values, knot_count))
    return replace(factor, counts=counts.tolist() if len(counts) == 2 else [])


def _choose_knots(values: Floats, count: int) -> list[float]:
    """Return rounded quantiles, between outer knots that do not depend on the extreme values."""
    clipped, probabilities = clip_tails(values), np.linspace(0, 1, count)
    for sample in (clipped, np.unique(clipped)):
        if len(np.unique(knots := np.quantile(sample, probabilities))) == count:
            break
    else:  # nearly everyone has one value
        knots = np.linspace(*estimate_range(values), count)
    inner = knots[1:-1].tolist()
    if (clipped % choose_rounding_step(clipped.std())).any():  # otherwise the values are round
        step = choose_rounding_step(min(clipped.std(), 2 * np.diff(knots).min()))
        inner = [round_to_step(knot, step) for knot in inner]
    low, high = estimate_range(values)
    return [low, *inner, high]


def _evaluate_factor(factor: CovariateTransform, values: Any) -> dict[str, Floats]:
    name = factor.column
    if factor.kind == "category":
        codes = encode_levels(factor.levels, values)
        return {
            f"{name}[{level}]": np.where(codes < 0, np.nan, codes == i)
            for i, level in enumerate(factor.levels[1:], start=1)
        }
    if factor.kind == "linear":
        return {name: values}
    if factor.kind == "log":
        return {f"log({name})": np.log(values)}
    if factor.kind == "power":
        return {f"{name}^{factor.size}": values**factor.size}
    basis = _evaluate_curve(factor, values)
    return {f"{factor.kind}({name})[{i}]": basis[:, i] for i in range(1, basis.shape[1])}


def _evaluate_curve(factor: CovariateTransform, values: Floats) -> Floats:
    """Return a basis that spans the constant, and is constant beyond the outer knots."""
    knots = np.array(factor.knots)
    clipped = np.clip(values, knots[0], knots[-1])
    if factor.kind == "poly":
        scaled = 2 * (clipped - knots[0]) / (knots[-1] - knots[0]) - 1
        return np.polynomial.legendre.legvander(scaled, factor.size)
    from scipy.interpolate import BSpline, CubicSpline

    if factor.kind == "cr":
        return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(clipped)
    return BSpline.design_matrix(clipped, np.pad(knots, 3, mode="edge"), 3).toarray()
