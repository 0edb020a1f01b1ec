"""Predict some subjects by sampling the posterior again without them.

The posteriors with and without a subject differ by its likelihood, so its predictive density is the
ratio of their constants, which bridging the two sets of draws estimates. A plain average of the
likelihood runs far too low in a small group with many regions.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import build_parameters
from groupfa.models.inference.bridging import estimate_log_mass_ratio
from groupfa.models.inference.chains import create_stop_signals
from groupfa.models.inference.gibbs import Sampler, WarmStart
from groupfa.models.inference.problem import Problem
from groupfa.models.likelihood.density import Density
from groupfa.models.runtime.arrays import Booleans, Floats, Integers
from groupfa.models.runtime.workers import Workers

_MAX_ERROR = 0.4  # nats, above which a subject is restored in stages
_MAX_ERROR_PER_REGION = 0.0025  # with hundreds of regions, densities differ by tens of nats
_MAX_STAGES = 24
_BURN_IN = 50  # draws: about twenty times the chain's longest autocorrelation time
_STAGE_BURN_IN, _STAGE_DRAWS = 15, 100


class _Job(NamedTuple):
    subjects: Integers
    fitted_log_likelihood: Floats  # (subject, draw), under the full posterior
    draw_count: int
    rng: np.random.Generator
    signals: Integers  # a row of `create_stop_signals`


def refit_without_subjects[T](
    specification: Specification,
    rng: np.random.Generator,
    workers: Workers,
    subject_sets: list[Integers],
    fitted_log_likelihoods: list[Floats],
    draw_count: int,
    summarise: Callable[[Density, Integers], T],
) -> list[tuple[Floats, Floats, T]]:
    """Leave out each of `subject_sets` in turn.

    Returns their predictive log densities, the Monte Carlo errors of those, and what `summarise`
    makes of the draws without them.
    """
    start = Sampler(Problem(specification), rng, 4, workers.cores, False).create_warm_start()
    with create_stop_signals(len(subject_sets)) as signals:
        rngs = rng.spawn(len(subject_sets))
        jobs = map(_Job, subject_sets, fitted_log_likelihoods, repeat(draw_count), rngs, signals)
        return workers.collect(partial(_run_refit, specification, start, summarise), jobs)


def _run_refit[T](
    model: Specification, start: WarmStart, summarise: Callable[[Density, Integers], T], job: _Job
) -> tuple[Floats, Floats, T]:
    problem = Problem(model).drop_subjects(job.subjects)
    vectors, density = _sample_density(problem, start, job, _BURN_IN, job.draw_count)
    held_out = density.compute_pointwise(model, job.subjects).T
    elpd, error = _estimate_log_ratio(held_out, -job.fitted_log_likelihood)
    is_imprecise = error > max(_MAX_ERROR, _MAX_ERROR_PER_REGION * model.sizes.region_count)
    if is_imprecise.any():
        # Each of T stages takes about 1 / T² of the two posteriors' symmetrised divergence.
        divergence = (job.fitted_log_likelihood.mean(axis=1) - held_out.mean(axis=1))[is_imprecise]
        stage_count = int(np.clip(np.ceil(np.sqrt(abs(divergence.max()))), 3, _MAX_STAGES))
        start = start._replace(vectors=vectors[-1:])
        staged = _restore_in_stages(model, start, job, is_imprecise, density, stage_count)
        elpd[is_imprecise], error[is_imprecise] = staged
    return elpd, error, summarise(density, job.subjects)


def _sample_density(
    problem: Problem, start: WarmStart, job: _Job, burn_in: int, draw_count: int
) -> tuple[Floats, Density]:
    vectors = start.sample(problem, burn_in + draw_count, job.rng, job.signals)[burn_in:]
    values = problem.to_variables(vectors, job.rng)
    return vectors, Density(build_parameters(values, problem.specification.pairs))


def _restore_in_stages(
    model: Specification,
    start: WarmStart,
    job: _Job,
    is_restored: Booleans,
    density: Density,
    stage_count: int,
) -> tuple[Floats, Floats]:
    """Bridge to an outlier, with whom the posterior is too unlike that without it.

    The subject returns near its expected values, and moves out to its own by equal steps.
    """
    cohort, subjects, others = model.cohort, job.subjects[is_restored], job.subjects[~is_restored]
    means = density.parameters.compute_means(model.labels[subjects], cohort.design[subjects]).mean(
        0
    )
    (elpd, variance), previous = np.zeros((2, len(subjects))), None

    def compute_gain(new: Specification, old: Specification | None, density: Density) -> Floats:
        pointwise = density.compute_pointwise(new, subjects).T
        return pointwise if old is None else pointwise - density.compute_pointwise(old, subjects).T

    for fraction in np.arange(1, stage_count + 1) / stage_count:
        values = cohort.values.copy()
        values[subjects] = means + fraction * (values[subjects] - means)
        stage = model.with_rows(replace(cohort, values=values))
        forward, problem = (
            compute_gain(stage, previous, density),
            Problem(stage).drop_subjects(others),
        )
        vectors, density = _sample_density(problem, start, job, _STAGE_BURN_IN, _STAGE_DRAWS)
        step, error = _estimate_log_ratio(forward, -compute_gain(stage, previous, density))
        # Neighbouring steps share a stage's draws, and so their errors, which doubles the variance.
        elpd, variance, previous = elpd + step, variance + 2 * error**2, stage
        start = start._replace(vectors=vectors[-1:])
    return elpd, np.sqrt(variance)


def _estimate_log_ratio(forward: Floats, reverse: Floats) -> tuple[Floats, Floats]:
    """As `estimate_log_mass_ratio`, with the chain's measured autocorrelation time in the error."""
    from arviz_stats.base import array_stats

    estimate, error = estimate_log_mass_ratio(forward, reverse)
    autocorrelation_time = forward.shape[1] / array_stats.ess(forward[:, None])
    return estimate, error * np.sqrt(np.fmax(autocorrelation_time / 2, 0.5))
