"""Find the measures that are better fitted as logarithms."""

import numpy as np

from groupfa.analysis.loo.comparison import sum_elpd_differences
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.pairing import find_partners
from groupfa.models.runtime.arrays import Floats

_MIN_SKEWNESS = 0.5
_MIN_GAIN = 0.02  # nats a subject, which a lognormal measure of that skewness gains


def find_skewed_regions(cohort: Cohort) -> list[str]:
    """The raw measures whose residuals are skewed and clearly more normal as logarithms.

    The two sides of a structure are judged together, so that they stay on one scale.
    """
    recipe, fitted = cohort.recipe, cohort.likeliest >= 0
    if recipe is None or cohort.follow_up is not None:
        return []
    raw = recipe.to_raw_values(cohort.values, cohort.background)
    # A residual correction shifts a measure, and its logarithm is taken before that.
    shifted = recipe.correction.method == "residual"
    measured = raw if shifted else cohort.centre + cohort.scale * cohort.values
    usable = np.array([bool(rule.unit) for rule in recipe.rules]) & ~(raw <= 0).any(axis=0)
    usable[recipe.logged] = False
    partner = find_partners(len(usable), np.array(cohort.pairs, dtype=int).reshape(-1, 2))
    usable &= usable[partner]
    design = np.column_stack([np.eye(len(cohort.groups))[cohort.likeliest], cohort.design])[fitted]

    values = measured[fitted][:, usable]
    plain, logged = _compute_residuals(design, values), _compute_residuals(design, np.log(values))
    gains, skewness = np.zeros((len(design), len(usable))), np.zeros(len(usable))
    gains[:, usable] = np.nan_to_num(
        _compute_log_density(logged) - np.log(values) - _compute_log_density(plain)
    )
    skewness[usable] = np.nanmean(plain**3, axis=0) / np.nanmean(plain**2, axis=0) ** 1.5
    gains, skewness = (gains + gains[:, partner]) / 2, (skewness + skewness[partner]) / 2
    return [
        region
        for region, own, skew in zip(cohort.regions, gains.T, skewness, strict=True)
        if skew > _MIN_SKEWNESS
        and own.mean() > _MIN_GAIN
        and sum_elpd_differences(-own).is_clearly_worse
    ]


def _compute_residuals(design: Floats, values: Floats) -> Floats:
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    return values - design @ np.linalg.lstsq(design, filled)[0]


def _compute_log_density(residuals: Floats) -> Floats:
    """Normal, up to a constant."""
    variance = np.nanmean(residuals**2, axis=0)
    return -(residuals**2 / variance + np.log(variance)) / 2
