"""Predict subjects from draws that did not see them, or that are weighted as if they had not."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from groupfa.models.base.parameters import Parameters
from groupfa.models.data import group_records
from groupfa.models.definition.specification import Specification
from groupfa.models.likelihood.density import Density
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.threads import make_slices

_PIT_DRAWS = 200
_BATCH_SIZE = 200_000  # numbers in one array
_MIN_SMOOTHED_DRAWS = 25  # draws, below which ArviZ has too short a tail to fit
_MAX_EVALUATIONS = 3_000_000  # draws times subjects times groups, for the probabilities


class Predictions(NamedTuple):
    """Arrays by subject. The last two have no columns unless they were asked for."""

    elpd: Floats
    error: Floats  # of Monte Carlo, in elpd
    probability: Floats  # (subject, group), given the measurements and covariates
    pit: Floats  # (subject, region)


class PsisResult(NamedTuple):
    """What Pareto-smoothed importance sampling makes of each subject."""

    elpd: Floats
    error: Floats
    pareto_k: Floats
    fitted: Floats  # the log density under the full posterior
    weights: Floats  # (subject, draw)


def run_psis(pointwise: Floats, fitted: np.ndarray, even: float = 0.0) -> PsisResult:
    """From log likelihoods (subject, draw). Draws need no weights for those not `fitted`.

    A subject whose log likelihood has an sd below `even` gets plain weights, and a Pareto k of 0.
    """
    from arviz_stats.base import array_stats

    weights = np.full(pointwise.shape, 1 / pointwise.shape[1])
    plain = fitted & (pointwise.std(axis=1) < even)
    weights[plain], fitted = softmax(-pointwise[plain], axis=1), fitted & ~plain
    pareto_k = np.where(fitted, np.nan, 0.0)
    if pointwise.shape[1] >= _MIN_SMOOTHED_DRAWS and fitted.any():
        log_weights, pareto_k[fitted] = array_stats.psislw(pointwise[fitted])
        weights[fitted] = np.exp(log_weights)
    highest = pointwise.max(axis=1)
    terms = np.exp(pointwise - highest[:, None])
    in_sample, density = highest + np.log(terms.mean(axis=1)), np.vecdot(terms, weights) + 1e-300
    terms = (terms / density[:, None] - 1) * weights
    error = np.sqrt(np.vecdot(terms, terms))
    return PsisResult(highest + np.log(density), error, pareto_k, in_sample, weights)


class Predictor(NamedTuple):
    """A model, and what is wanted of its subjects beside their density.

    Attributes:
        log_ratios: (subject, group), what each subject's covariates say of their group, learnt
            without them. With None, no probabilities are wanted.
    """

    specification: Specification
    log_ratios: Floats | None
    pit: bool

    def compute_extras(
        self, density: Density, subjects: Integers, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Probabilities and PIT values. Draws with no weights have not seen the subjects."""
        cohort = self.specification.cohort
        probability = pit = np.empty((len(subjects), 0))
        if self.log_ratios is None and not self.pit:
            return probability, pit
        # These are bounded, so they need fewer draws than densities do.
        enough = max(50, _MAX_EVALUATIONS // len(cohort.subjects) // len(cohort.groups))
        every = max(1, len(density) // enough)
        density = density[::every]
        shares, confusion = density.parameters.proportions, density.parameters.confusion
        if weights is None:
            weights = np.ones((len(subjects), len(density)))
        else:
            # A subject's record must leave the proportions, as its measurements leave the rest.
            weights, counted = (
                weights[:, ::every] + 1e-300,
                group_records.is_recorded(cohort)[subjects],
            )
            records = shares if confusion is None else np.vecmat(shares, confusion)
            weights[counted] /= records.T[cohort.labels[subjects[counted]]]
        weights /= weights.sum(axis=1, keepdims=True)
        if self.log_ratios is not None:
            joint = density.compute_group_log_densities(cohort, subjects) + np.log(shares)[:, None]
            joint += self.log_ratios[subjects]
            probability = np.einsum("sig,is->ig", softmax(joint, axis=-1), weights)
        if self.pit:
            pit = _compute_pit(self.specification, density.parameters, subjects, weights)
        return probability, pit


def _compute_pit(
    specification: Specification, parameters: Parameters, subjects: Integers, weights: Floats
) -> Floats:
    """Each cell's place in its marginal predictive distribution, by systematic resampling.

    It is NaN for a subject with no diagnosis.
    """
    cohort, mixed = specification.cohort, specification.mean_weights
    count = min(_PIT_DRAWS, max(10, 1_000_000 // len(cohort.subjects)))
    steps, variance = (np.arange(count) + 0.5) / count, parameters.variance
    pit = np.full((len(subjects), len(cohort.regions)), np.nan)
    fitted = np.flatnonzero(specification.labels[subjects] >= 0)
    width = max(count * len(cohort.regions), len(parameters))
    for part in make_slices(len(fitted), _BATCH_SIZE // width):
        rows, own = fitted[part], subjects[fitted[part]]
        draws = np.array([np.searchsorted(x, steps) for x in weights[rows].cumsum(axis=1)])
        labels = specification.labels[own, None]
        errors = cohort.values[own, None] - _multiply_by_draw(
            cohort.design[own], parameters.effects, draws
        )
        if mixed is None:
            errors -= parameters.means[draws, labels]
        else:
            errors -= _multiply_by_draw(mixed[own], parameters.means, draws)
        squares = variance[draws, labels]
        if cohort.precision is not None:
            squares += parameters.error_variance[draws] / cohort.precision[own, None, None]
        errors /= np.sqrt(squares)
        pit[rows] = parameters.mixture[draws].compute_cdf(errors).mean(axis=1)
    return pit


def _multiply_by_draw(columns: Floats, slopes: Floats, draws: Integers) -> Floats:
    """Columns (subject, term) times slopes (draw, term, region), in each subject's own draws."""
    (subjects, count), terms = draws.shape, columns.shape[1]
    places = draws[..., None] * terms + np.arange(terms)
    entries = np.repeat(columns, count, axis=0).ravel(), places.ravel()
    shape = subjects * count, len(slopes) * terms
    picker = csr_array((*entries, terms * np.arange(shape[0] + 1)), shape)
    return (picker @ slopes.reshape(shape[1], slopes.shape[2])).reshape(subjects, count, -1)
