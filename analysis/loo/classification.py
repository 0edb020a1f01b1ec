"""How well held-out probabilities tell the groups apart, beside the covariates alone."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from groupfa.analysis.contrasts.relabelling import assign_strata
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

_MIN_MATCHED = 5  # subjects of each side who share a stratum with the other side


class _Outcomes(NamedTuple):
    """Arrays (subject, group) of those with a recorded group, and the intervals' half-width."""

    member: np.ndarray
    chance: Floats
    by_covariates: Floats | None
    reach: float
    confounders: Floats | None


def tabulate_against_rest(pointwise: xr.Dataset) -> pd.DataFrame:
    """Each group against all the others. A log score is the mean over the group's own subjects."""
    outcomes, rows = _extract_outcomes(pointwise), []
    for g, group in enumerate(pointwise["group"].values):
        own = outcomes.member[:, g]
        if own.any():
            others = [h for h in range(outcomes.member.shape[1]) if h != g]
            rows.append(
                {"group": group} | _compute_accuracy(outcomes, [g], others, both_sides=False)
            )
    return pd.DataFrame(rows)


def tabulate_against_reference(pointwise: xr.Dataset) -> pd.DataFrame:
    """Each other group against the reference, and then all of them together, as "all".

    Only the subjects of the two sides count, and a log score is the mean over both. `matched_auc`
    is that of the measurements alone, between subjects who are alike in the confounders.
    """
    outcomes, groups = _extract_outcomes(pointwise), list(pointwise["group"].values)
    reference = groups.index(pointwise.attrs["reference"])
    others = [g for g in range(len(groups)) if g != reference and outcomes.member[:, g].any()]
    sides = [(groups[g], [g]) for g in others] + [("all", others)] * (len(others) > 1)
    return pd.DataFrame(
        {"group": name}
        | _compute_accuracy(outcomes, own, [reference], both_sides=True)
        | _compute_matched_auc(outcomes, own, [reference])
        for name, own in sides
    )


def tabulate_calibration(pointwise: xr.Dataset) -> pd.DataFrame:
    """For each group and fifth of the probability scale: predicted and observed shares."""
    member, chance, *_ = _extract_outcomes(pointwise)
    long = pd.DataFrame(
        {
            "group": np.tile(pointwise["group"].values, len(chance)),
            "bin": np.minimum(5 * chance.ravel(), 4).astype(int),
            "predicted": chance.ravel(),
            "observed": member.ravel(),
        }
    )
    bins = long.groupby(["group", "bin"], sort=False)
    return bins.mean().assign(subjects=bins.size()).reset_index().sort_values("bin", kind="stable")


def _extract_outcomes(pointwise: xr.Dataset) -> _Outcomes:
    if "probability" not in pointwise:
        raise InputError(
            "classification needs groupfa's own likelihood, and this model has another.",
            "custom_likelihood",
            purpose="classification",
        )
    member = pointwise["diagnosis"].values[:, None] == pointwise["group"].values
    known, alone = member.any(axis=1), pointwise.get("covariates_probability")
    return _Outcomes(
        member[known],
        pointwise["probability"].values[known],
        None if alone is None else alone.values[known],
        ndtri((1 + pointwise.attrs["interval"]) / 2),
        pointwise["confounders"].values[known] if "confounders" in pointwise else None,
    )


def _compute_accuracy(
    outcomes: _Outcomes, side: list[int], other: list[int], both_sides: bool
) -> dict[str, float]:
    rows = outcomes.member[:, side + other].any(axis=1)
    own = outcomes.member[rows][:, side].any(axis=1)
    scored = own | both_sides

    def accuracy(chance: Floats | None) -> dict[str, float]:
        figures = [np.nan] * 6
        if chance is not None:
            yes, no = (np.log(chance[rows][:, x].sum(axis=1) + 1e-300) for x in (side, other))
            scores = pd.Series(np.where(own, yes, no) - np.logaddexp(yes, no))[scored]
            mean, margin = scores.mean(), outcomes.reach * scores.sem()
            figures = [*_compute_auc(yes - no, own, outcomes.reach), mean, mean - margin]
            figures.append(np.minimum(mean + margin, 0))
        names = [name + end for name in ("auc", "log_score") for end in ("", "_lower", "_upper")]
        return dict(zip(names, figures, strict=True))

    model, alone = accuracy(outcomes.chance), accuracy(outcomes.by_covariates)
    first: dict[str, Any] = {
        "subjects": own.sum(),
        "auc": model["auc"],
        "log_score": model["log_score"],
        "base_log_score": np.log(np.where(own, own.mean(), 1 - own.mean())[scored]).mean(),
    }
    return first | model | {f"covariates_{name}": value for name, value in alone.items()}


def _compute_auc(score: Floats, own: np.ndarray, reach: float) -> tuple[float, float, float]:
    """With Wilson's interval, for the sample size that DeLong's variance implies."""
    if own.all():
        return np.nan, np.nan, np.nan
    scores = pd.Series(score)
    passed = (scores.rank() - scores.groupby(own).rank()).to_numpy()
    beaten = [passed[side] / (~side).sum() for side in (own, ~own)]
    auc, size = beaten[0].mean(), float(min(map(len, beaten)))
    variance = sum(side.var() / max(len(side) - 1, 1) for side in beaten)
    if size > 1 and variance > 0:
        size = auc * (1 - auc) / variance
    return _add_wilson_interval(auc, size, reach)


def _compute_matched_auc(
    outcomes: _Outcomes, side: list[int], other: list[int]
) -> dict[str, float]:
    """Average the AUCs within propensity strata, weighted by their overlap (van Elteren's weights).

    The result is NaN with no confounders, or if too few subjects of either side have a match.
    """
    names = "matched_auc", "matched_auc_lower", "matched_auc_upper"
    rows = outcomes.member[:, side + other].any(axis=1)
    is_case, strata = outcomes.member[rows][:, side].any(axis=1), None
    if outcomes.confounders is not None and not is_case.all():
        strata = assign_strata(is_case, outcomes.confounders[rows])
    if strata is None:
        return dict.fromkeys(names, np.nan)

    def compute_log_odds(chance: Floats) -> Floats:
        yes, no = (np.log(chance[rows][:, x].sum(axis=1) + 1e-300) for x in (side, other))
        return yes - no

    scores = pd.Series(compute_log_odds(outcomes.chance))
    if outcomes.by_covariates is not None:
        scores -= compute_log_odds(outcomes.by_covariates)
    by_stratum, by_side = scores.groupby(strata), scores.groupby([strata, is_case])
    stratum_size = by_stratum.transform("size").to_numpy()
    opponents = stratum_size - by_side.transform("size").to_numpy()
    matched_count = min(np.count_nonzero(opponents[own]) for own in (is_case, ~is_case))
    if matched_count < _MIN_MATCHED:
        return dict.fromkeys(names, np.nan)
    outranked = (by_stratum.rank() - by_side.rank()).to_numpy() / np.maximum(opponents, 1)
    placements = np.where(is_case, outranked, 1 - outranked)
    weights = opponents / stratum_size
    weights /= weights[is_case].sum()  # each side's weights then sum to one
    auc = float(np.clip(weights[is_case] @ placements[is_case], 0, 1))
    variance = weights**2 @ (placements - auc) ** 2
    size = auc * (1 - auc) / variance if variance > 1e-12 and 0 < auc < 1 else float(matched_count)
    return dict(zip(names, _add_wilson_interval(auc, size, outcomes.reach), strict=True))


def _add_wilson_interval(auc: float, size: float, reach: float) -> tuple[float, float, float]:
    pull = reach**2 / size
    margin = np.sqrt(pull * auc * (1 - auc) + pull**2 / 4)
    return (
        auc,
        max(auc + pull / 2 - margin, 0) / (1 + pull),
        min((auc + pull / 2 + margin) / (1 + pull), 1),
    )
