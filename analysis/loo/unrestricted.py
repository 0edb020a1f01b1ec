"""The baseline for any factor model: one unrestricted covariance, with group means and covariates.

The model is conjugate given the Student weights and the missing cells, which EM supplies.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln, logsumexp

from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.threads import make_slices

BASELINE_OPTIONS = ("tails",)  # the options that it follows
_ITERATIONS = 6
_LOG_WEIGHTS = np.linspace(-12, 3, 301)  # over which a subject's own weight is integrated
_BATCH_SIZE = 2_000_000  # numbers in one array


class _Posterior(NamedTuple):
    """Matrix normal and inverse Wishart."""

    coefficients: Floats  # the means, then the effects
    uncertainty: Floats  # their covariance, as a multiple of the regions'
    scatter: Floats
    freedom: float  # of the predictive t
    degrees: float  # of the tails; infinite if they are normal


class _ConditionedResiduals(NamedTuple):
    """Residuals under a covariance, using each subject's observed cells."""

    filled: Floats  # with their expectations in the missing cells
    distance: Floats
    log_determinant: Floats
    spread: Floats  # the sum of the missing cells' covariances


def compute_unrestricted_elpd(specification: Specification, folds: list[Integers]) -> Floats:
    """The log density of each fold's subjects in turn, without them. Only the tails count."""
    cohort, priors = specification.cohort, specification.priors
    groups, _, _, covariates = specification.sizes
    means = specification.mean_weights
    means = np.eye(groups)[specification.labels] if means is None else means
    design, fitted = np.hstack([means, cohort.design]), np.concatenate(folds)
    ridge = np.repeat([priors.mean_scale, priors.effect_scale], [groups, covariates]) ** -2.0
    student, elpd = specification.structure["tails"] == "student", []
    for fold in folds:
        others = np.setdiff1d(fitted, fold)
        learnt = _fit_posterior(cohort.values[others], design[others], ridge, student)
        elpd.append(_compute_log_predictive(learnt, cohort.values[fold], design[fold]))
    return np.concatenate(elpd)


def count_unrestricted_parameters(specification: Specification) -> int:
    group_count, _, region_count, covariate_count = specification.sizes
    count = region_count * (region_count + 1) // 2 + region_count * (group_count + covariate_count)
    return count + 1 if specification.structure["tails"] == "student" else count


def _fit_posterior(values: Floats, design: Floats, ridge: Floats, student: bool) -> _Posterior:
    """The covariance's prior is inverse Wishart about a diagonal, with one subject's weight."""
    missing, values = np.isnan(values), np.nan_to_num(values)
    cells, freedom = (~missing).sum(axis=1), max(len(values) - np.linalg.matrix_rank(design), 1)
    weights, spread, degrees = np.ones(len(values)), np.zeros((1, 1)), np.inf
    for remaining in reversed(range(_ITERATIONS if student or missing.any() else 1)):
        uncertainty = np.linalg.inv((design.T * weights) @ design + np.diag(ridge))
        coefficients = uncertainty @ ((design.T * weights) @ values)
        residuals = values - design @ coefficients
        scatter = (residuals.T * weights) @ residuals + spread
        scatter += np.diag(np.diag(scatter) / freedom + 1e-9)
        if remaining:
            own = _condition_residuals(residuals, missing, scatter / (freedom + 1))
            values, spread = values + own.filled - residuals, own.spread
        if remaining and student:
            degrees = _estimate_degrees(own.distance, cells)
            weights = (degrees + cells) / (degrees + own.distance)
            weights /= weights.mean()  # as at the maximum, which this reaches far sooner
    return _Posterior(coefficients, uncertainty, scatter, freedom + 2, degrees)


def _compute_log_predictive(posterior: _Posterior, values: Floats, design: Floats) -> Floats:
    """A multivariate t for each value of the subject's own weight, averaged over those."""
    missing, freedom = np.isnan(values), posterior.freedom
    own = _condition_residuals(values - design @ posterior.coefficients, missing, posterior.scatter)
    (inverse, chances), cells = _build_weight_grid(posterior.degrees), (~missing).sum(axis=1)
    scale = inverse[:, None] + np.vecdot(design @ posterior.uncertainty, design)
    kernels = cells * np.log(np.pi * scale) + (freedom + cells) * np.log1p(own.distance / scale)
    constant = gammaln((freedom + cells) / 2) - gammaln(freedom / 2) - own.log_determinant / 2
    return constant + logsumexp(chances[:, None] - kernels / 2, axis=0)


def _condition_residuals(
    residuals: Floats, missing: np.ndarray, covariance: Floats
) -> _ConditionedResiduals:
    precision, spread = np.linalg.inv(covariance), np.zeros_like(covariance)
    filled, gaps = np.where(missing, 0, residuals), missing.sum(axis=1)
    log_determinant = np.full(len(filled), np.linalg.slogdet(covariance)[1])
    pull = filled @ precision
    for count in np.unique(gaps[gaps > 0]):
        alike = np.flatnonzero(gaps == count)
        for part in make_slices(len(alike), _BATCH_SIZE // count**2):
            rows = alike[part, None]
            columns = np.nonzero(missing[alike[part]])[1].reshape(-1, count)
            block = columns[:, :, None], columns[:, None, :]
            conditional = np.linalg.inv(precision[block])
            filled[rows, columns] = -np.matvec(conditional, pull[rows, columns])
            log_determinant[alike[part]] -= np.linalg.slogdet(conditional)[1]
            np.add.at(spread, block, conditional)
    return _ConditionedResiduals(filled, np.vecdot(filled, pull), log_determinant, spread)


def _estimate_degrees(distance: Floats, cells: np.ndarray) -> float:
    def loss(log_degrees: float) -> float:
        degrees = np.exp(log_degrees)
        constant = gammaln((degrees + cells) / 2) - gammaln(degrees / 2) - cells * log_degrees / 2
        return np.sum((degrees + cells) * np.log1p(distance / degrees) / 2 - constant)

    return float(np.exp(minimize_scalar(loss, bounds=(0, 5.5), options={"xatol": 1e-2}).x))


def _build_weight_grid(degrees: float) -> tuple[Floats, Floats]:
    """A grid of inverse Student weights, and the log probability of each."""
    if np.isinf(degrees):
        return np.ones(1), np.zeros(1)
    density = degrees / 2 * (_LOG_WEIGHTS - np.exp(_LOG_WEIGHTS))
    return np.exp(-_LOG_WEIGHTS), density - logsumexp(density)
