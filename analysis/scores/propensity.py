"""What the covariates alone say of the group: p(group | covariates), by ridge regression.

It is kept as a likelihood ratio, p(group | covariates) / p(group), so that any proportions can
multiply it: those of the posterior, or the prevalence where new subjects come from.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import log_softmax, softmax

from groupfa.analysis.scores.labelled_rows import sample_labelled_rows
from groupfa.models.data.cohort import UNDIAGNOSED, Cohort
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.threads import make_slices

_PENALTIES = (1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)
_INTERCEPT_PENALTY = 1e-3  # keeps a group with no recorded subject finite
_MAX_GROUP_SIZE = 20_000  # of a group
_BATCH_SIZE = 2_000_000  # numbers in one array


class MultinomialFit(NamedTuple):
    """A penalised maximum.

    Attributes:
        coefficients: (group, 1 + covariate), the intercept first.
        curvature: of the negative log posterior, in the flattened coefficients.
        evidence: Laplace's approximation to the log marginal likelihood, up to a constant.
    """

    coefficients: Floats
    curvature: Floats
    evidence: float


def fit_multinomial(
    design: Floats, labels: Integers, groups: int, penalty: float, start: Floats | None = None
) -> MultinomialFit:
    """Newton's method, with a normal prior of this precision on each slope."""
    terms, member = _add_intercept(design), np.eye(groups)[labels]
    precision = np.r_[_INTERCEPT_PENALTY, np.full(design.shape[1], penalty)]

    def height(coefficients: Floats) -> float:
        fit = np.vdot(member, log_softmax(terms @ coefficients.T, axis=1))
        return float(fit - (precision * coefficients**2).sum() / 2)

    coefficients = np.zeros((groups, terms.shape[1])) if start is None else start
    for _ in range(100):
        chance = softmax(terms @ coefficients.T, axis=1)
        slope = (member - chance).T @ terms - precision * coefficients
        curvature = _compute_information(terms, chance) + np.diag(np.tile(precision, groups))
        step = np.linalg.solve(curvature, slope.ravel()).reshape(slope.shape)
        here = height(coefficients)
        if np.vdot(step, slope) < 1e-8:
            break
        while height(coefficients + step) < here:
            step /= 2
        coefficients = coefficients + step
    volume = groups * np.log(precision).sum() - np.linalg.slogdet(curvature)[1]
    return MultinomialFit(coefficients, curvature, here + volume / 2)


def fit_propensity(cohort: Cohort) -> xr.Dataset:
    """`intercept` (group) and `slopes` (group, covariate) of the log likelihood ratio."""
    coefficients = np.zeros((len(cohort.groups), 1 + len(cohort.covariates)))
    if cohort.covariates and cohort.has_data and len(cohort.groups) > 1:
        _, design, labels, _ = sample_labelled_rows(
            cohort, _MAX_GROUP_SIZE, np.random.default_rng(0)
        )
        coefficients = _fit_best_penalty(design, labels, len(cohort.groups)).coefficients
        counts = np.bincount(labels, minlength=len(cohort.groups))
        coefficients[:, 0] -= np.log(np.maximum(counts, 1) / len(labels))
        coefficients[counts == 0] = 0
    return xr.Dataset(
        {
            "intercept": ("group", coefficients[:, 0]),
            "slopes": (("group", "covariate"), coefficients[:, 1:]),
        },
        {"group": list(cohort.groups), "covariate": np.array(cohort.covariates, dtype=str)},
    )


def compute_log_ratios(propensity: xr.Dataset, design: Floats) -> Floats:
    """(subject, group): what to add to the log proportions, before they are normalised."""
    return propensity["intercept"].values + design @ propensity["slopes"].values.T


def compute_held_out_log_ratios(cohort: Cohort) -> Floats:
    """Return the log ratios of the cohort's own subjects, each left out by one Newton step."""
    groups, labels = len(cohort.groups), cohort.likeliest
    if not cohort.covariates or groups < 2:
        return np.zeros((len(labels), groups))
    known = labels != UNDIAGNOSED
    model = _fit_best_penalty(cohort.design[known], labels[known], groups)
    terms, member = _add_intercept(cohort.design), labels[:, None] == np.arange(groups)
    covariance = np.linalg.inv(model.curvature).reshape(2 * model.coefficients.shape)
    logits, identity = terms @ model.coefficients.T, np.eye(groups)
    for part in make_slices(len(terms), _BATCH_SIZE // groups**2 // terms.shape[1]):
        chance = softmax(logits[part], axis=1) * known[part, None]
        spread = np.einsum("ip,gphq,iq->igh", terms[part], covariance, terms[part], optimize=True)
        weight = chance[:, None] * (identity - chance[..., None])
        pull = np.linalg.solve(identity - weight @ spread, (chance - member[part])[..., None])
        logits[part] += (spread @ pull)[..., 0]
    others = member.sum(axis=0) - member
    shares = np.maximum(others, 1) / others.sum(axis=1, keepdims=True)
    return np.where(others > 0, log_softmax(logits, axis=1) - np.log(shares), 0)


def _fit_best_penalty(design: Floats, labels: Integers, groups: int) -> MultinomialFit:
    """The fit under the penalty that the data make likeliest."""
    fits: list[MultinomialFit] = []
    for penalty in _PENALTIES:
        start = fits[-1].coefficients if fits else None
        fits.append(fit_multinomial(design, labels, groups, penalty, start))
    return max(fits, key=lambda fit: fit.evidence)


def _add_intercept(design: Floats) -> Floats:
    return np.column_stack([np.ones(len(design)), design])


def _compute_information(terms: Floats, chance: Floats) -> Floats:
    groups, width = chance.shape[1], terms.shape[1]
    total, each = np.zeros((groups, width, groups, width)), np.arange(groups)
    for part in make_slices(len(terms), _BATCH_SIZE // groups // width):
        weighted = (chance[part, :, None] * terms[part, None]).reshape(-1, groups * width)
        total -= (weighted.T @ weighted).reshape(total.shape)
        total[each, :, each] += (weighted.T @ terms[part]).reshape(groups, width, width)
    return total.reshape(groups * width, -1)
