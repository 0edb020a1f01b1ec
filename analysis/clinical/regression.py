"""Relate a clinical measure to all the factors at once, adjusted for the covariates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import linalg, stats

from groupfa.analysis.base.draw_summaries import summarise_draws
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.scores.subject_scores import (
    choose_subject_draw_count,
    compute_marginal_scores,
    find_likeliest_groups,
)
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError

type Measure = pd.Series | Mapping[str, float | None] | ArrayLike  # by ID, or in the cohort's order

OVERALL, WITHIN = "all", "within groups"
_MAX_DRAWS, _SLOPE_DRAWS = 100, 40
_MIN_RESIDUAL_DEGREES = 5  # subjects beyond a regression's coefficients
_MIN_BIN_SIZE = 10


@dataclass(frozen=True, eq=False)
class Regression:
    """A measure against the factors: `OVERALL`, `WITHIN` groups, and in each large enough `group`.

    Attributes:
        slopes: the change in the measure for one sd of each factor, with the others held fixed.
        explained: the share of the measure's variance that the `covariates` explain (with the
            groups, in the row `WITHIN`), the further share that the factors do (`mean`, `lower`,
            `upper`), and the `p_value` of all the slopes together.
        bins: overall, the measure's `mean` and `se` in equal bins of each factor's `score`. Both
            are freed of the covariates and the other factors.
    """

    name: str
    values: Floats
    slopes: pd.DataFrame
    explained: pd.DataFrame
    bins: pd.DataFrame


class _ResidualisedData(NamedTuple):
    """Some subjects' scores (draw, subject, factor) and outcomes, less what is adjusted for."""

    scores: Floats
    outcome: Floats
    leverage: Floats
    spare: int  # residual degrees of freedom


def regress_measure(fit: Fit, name: str, values: Floats, seed: int = 0) -> Regression:
    """Regress `values`, which are in the cohort's order and NaN where missing, on the scores.

    Under each draw the regressors are the scores' conditional means, whose own uncertainty goes
    into the residual and does not attenuate the slopes. Errors allow for unequal variances (HC3),
    since patients vary more than controls. `OVERALL` puts everyone on the reference group's scale;
    the other rows use each subject's own group.
    """
    fit.require_rows("relating scores to a measure")
    fitted, rng = fit.specification, np.random.default_rng(seed)
    cohort, interval, known = fitted.cohort, fit.interval, ~np.isnan(values)
    draws, everyone = (
        min(_MAX_DRAWS, choose_subject_draw_count(len(values))),
        np.arange(len(values)),
    )
    density, labels = (
        fit.build_density("relating scores to a measure", draws),
        find_likeliest_groups(fit.tree),
    )
    common = density.compute_scores(cohort, everyone, cohort.reference).mean
    moments = compute_marginal_scores(density, cohort, everyone)[0]
    own = moments.mean
    if not density.parameters.mixture.is_normal:  # a factor then has unit scale, not unit SD
        factor_sd = np.sqrt(moments.square.mean(axis=1, keepdims=True))
        common, own = common / factor_sd, own / factor_sd
    design = np.column_stack([np.ones(len(labels)), cohort.design])
    scopes = {OVERALL: (known, common, design)}
    if len(cohort.groups) > 1:
        members = labels[:, None] == np.arange(len(cohort.groups))
        scopes[WITHIN] = known, own, np.hstack([design, members])
        for group, rows in zip(cohort.groups, members.T, strict=True):
            scopes[group if group not in scopes else f"group {group}"] = known & rows, own, design

    slopes, explained, bins = [], [], pd.DataFrame()
    for scope, (rows, scores, columns) in scopes.items():
        if (adjusted := _remove_covariates(scores[:, rows], values[rows], columns[rows])) is None:
            continue
        drawn, gained, p_value = _draw_slopes(adjusted, rng)
        total, about = values[rows].var() * rows.sum(), {"group": scope, "subjects": rows.sum()}
        factors = {"factor": np.arange(1, drawn.shape[-1] + 1)}
        table = summarise_draws(xr.DataArray(drawn, factors, ("chain", "draw", "factor")), interval)
        slopes.append(table.assign(**about)[["group", "factor", "subjects", *table.columns[1:]]])
        left = adjusted.outcome @ adjusted.outcome / total
        shares = summarise_draws(xr.DataArray(gained / total, dims=("chain", "draw")), interval)
        shares = shares[["mean", "lower", "upper"]].clip(0, left).iloc[0].to_dict()
        explained.append(about | {"covariates": max(1 - left, 0)} | shares | {"p_value": p_value})
        if scope == OVERALL:
            bins = _tabulate_bins(adjusted, values[rows].mean())
    if not slopes:
        raise InputError(
            f"too few subjects have a {name} that varies: check its index, and that it is numeric.",
            "measure_too_sparse",
            measure=name,
        )
    table = pd.concat(slopes, ignore_index=True)
    return Regression(name, values, table, pd.DataFrame(explained), bins)


def _remove_covariates(scores: Floats, outcome: Floats, design: Floats) -> _ResidualisedData | None:
    """None if too little is left to regress."""
    if len(outcome) <= scores.shape[-1] + _MIN_RESIDUAL_DEGREES:
        return None
    basis = linalg.orth(design)
    spare, rest = (
        len(outcome) - basis.shape[1] - scores.shape[-1],
        outcome - basis @ (outcome @ basis),
    )
    if spare < _MIN_RESIDUAL_DEGREES or rest.std() <= 1e-9 * np.abs(outcome).max():
        return None
    return _ResidualisedData(
        scores - basis @ (basis.T @ scores), rest, (basis**2).sum(axis=1), spare
    )


def _draw_slopes(
    adjusted: _ResidualisedData, rng: np.random.Generator
) -> tuple[Floats, Floats, float]:
    """Draws of the slopes and of the sum of squares that they explain, and their joint p-value."""
    scores, outcome, leverage, spare = adjusted
    gram = scores.mT @ scores
    influence = np.linalg.solve(gram, scores.mT).mT
    slopes = outcome @ influence
    free = np.maximum(1 - leverage - np.vecdot(influence, scores), 1e-3)
    errors = influence * ((outcome - np.matvec(scores, slopes)) / free)[..., None]
    covariance = errors.mT @ errors
    shape = (_SLOPE_DRAWS, *slopes.shape)
    shocks = rng.standard_normal(shape) * np.sqrt(spare / rng.chisquare(spare, (*shape[:2], 1)))
    drawn = slopes + np.matvec(np.linalg.cholesky(covariance), shocks)
    # Chance adds this much twice: once to the estimate, and once more to a draw around it.
    chance = np.einsum("skm,smk->s", gram, covariance)
    gained = np.vecdot(drawn, np.matvec(gram, drawn)) - 2 * chance
    # A rotation of the factors leaves each draw's statistic as it is.
    wald = np.vecdot(slopes, np.linalg.solve(covariance, slopes[..., None])[..., 0])
    factors = slopes.shape[1]
    return drawn, gained, float(stats.f.sf(wald / factors, factors, spare).mean())


def require_measure_length(cohort: Cohort, length: int) -> None:
    """Raise unless a measure of this `length` has one value for each subject."""
    if length != len(cohort.subjects):
        raise InputError(
            f"the measure has {length} values for {len(cohort.subjects)} subjects: give one for "
            "each, as in cohort.clinical['MMSE'].",
            "measure_length_mismatch",
            length=length,
            subject_count=len(cohort.subjects),
        )


def split_into_bins(values: Floats) -> list[Integers]:
    """Return the indices of up to ten quantile bins, each large enough to share its mean."""
    count = min(10, len(values) // _MIN_BIN_SIZE)
    return np.array_split(np.argsort(values), count) if count else []


def _tabulate_bins(adjusted: _ResidualisedData, level: float) -> pd.DataFrame:
    scores, outcome = adjusted.scores.mean(axis=0), adjusted.outcome
    rows = []
    for k in range(scores.shape[1] if len(outcome) >= 2 * _MIN_BIN_SIZE else 0):
        others, pair = np.delete(scores, k, axis=1), np.column_stack([scores[:, k], outcome])
        x, y = (pair - others @ np.linalg.lstsq(others, pair)[0]).T
        for own in split_into_bins(x):
            rows.append((k + 1, len(own), x[own].mean(), level + y[own].mean(), stats.sem(y[own])))
    return pd.DataFrame(rows, columns=["factor", "subjects", "score", "mean", "se"])
