"""How many people a trial needs to show that a treatment slows change."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from groupfa.analysis.fit.fit_record import Fit
from groupfa.models.base.parameters import Parameters
from groupfa.models.data import pairing
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError, require_count

_MAX_DRAWS, _WEIGHT_DRAWS = 2000, 50


def tabulate_trial_sizes(
    fit: Fit,
    years: float = 2.0,
    scans: int | None = None,
    slowing: float = 0.25,
    power: float = 0.8,
    level: float = 0.05,
) -> pd.DataFrame:
    """Return the table that `groupfa.trial_size` documents."""
    for name, share in {"slowing": slowing, "power": power, "level": level}.items():
        if not (0 < share < 1 or (name == "slowing" and share == 1)):
            raise InputError(
                f"{name} is {share!r}: give a share between 0 and 1.",
                "value_out_of_range",
                option=name,
                value=share,
            )
    if power <= level:
        raise InputError(
            f"any trial has a power of {level}, its level: ask for more.",
            "value_out_of_range",
            option="power",
            value=power,
        )
    if not 0 < years < np.inf:
        raise InputError(
            f"years is {years!r}: give a positive length of follow-up.",
            "value_out_of_range",
            option="years",
            value=years,
        )
    scans = max(2, round(years) + 1) if scans is None else scans
    require_count("scans", scans, 2)
    cohort = fit.cohort
    fit.require_likelihood("trial_size")
    parameters = fit.select_parameters(_MAX_DRAWS)
    if parameters.scan_error is None:
        raise InputError(
            "trial_size needs a fit to rates of change: read the scans with time=.",
            "rates_required",
            option="time",
        )
    measured = parameters.with_scan_error(scans * np.linspace(0, years, scans).var())
    rates = measured.means + cohort.centre / cohort.scale
    multiple = 2 * ((ndtri(1 - level / 2) + ndtri(power)) / slowing) ** 2
    small_sample = ndtri(1 - level / 2) ** 2 / 4  # what a t test needs beyond a z test
    tail = (1 - fit.interval) / 2

    parts = []
    for g, group in enumerate(cohort.groups):
        weights = _compute_score_weights(measured, g)
        factors = [f"factor {k + 1}" for k in range(weights.shape[1])]
        outcomes = {
            "outcome": [*cohort.regions, *factors],
            "kind": ["region"] * len(cohort.regions) + ["factor"] * len(factors),
        }
        deviation = np.sqrt(_compute_outcome_variances(measured, g, weights))
        changes = {"no change": rates[:, g]}
        if g != cohort.reference:
            changes["reference"] = rates[:, g] - rates[:, cohort.reference]
        for against, regional in changes.items():
            change = np.hstack([regional, regional @ weights])
            middle = np.median(change, axis=0)
            # Draws of the other sign count as no effect: squaring would make them look large.
            effects = np.quantile(np.sign(middle) * change / deviation, [0.5, 1 - tail, tail], 0)
            with np.errstate(divide="ignore"):
                people = np.ceil(multiple / np.maximum(effects, 0) ** 2 + small_sample)
            columns = {"against": against, "change": middle * [*cohort.scale, *[1] * len(factors)]}
            columns |= dict(zip(("people", "people_lower", "people_upper"), people, strict=True))
            parts.append(pd.DataFrame({"group": group, **outcomes, **columns}))
    table = pd.concat(parts, ignore_index=True)
    table.attrs.update(years=years, scans=scans, slowing=slowing, power=power, level=level)
    return table


def _compute_score_weights(measured: Parameters, group: int) -> Floats:
    """(region, factor): one set of regression weights, since a trial fixes its outcome."""
    some = np.linspace(0, len(measured) - 1, _WEIGHT_DRAWS).astype(int)
    covariance = sum(measured[draw : draw + 1].covariance[0, group] for draw in some) / len(some)
    with_factors = (measured.loadings[:, group] @ measured.axes[:, group].mT).mean(axis=0)
    return np.linalg.solve(covariance, with_factors)


def _compute_outcome_variances(measured: Parameters, group: int, weights: Floats) -> Floats:
    """(draw, outcome): of each region's measured rate, and then of each weighted sum."""
    common = ((weights.T @ measured.loadings[:, group]) ** 2).sum(axis=-1)
    own = (
        measured.mixed_variance[:, group]
        @ pairing.mix_pairs(weights.T.copy(), measured.pairs).T ** 2
    )
    variances = np.hstack([measured.variance[:, group], common + own])
    return variances * measured.mixture.variance_ratio[:, None]
