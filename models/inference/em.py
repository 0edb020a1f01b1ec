"""The maximum of the posterior density, or with flat priors of the likelihood, by EM."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import optimize

from groupfa.models.inference.e_step import MAX_STEPS, Optimiser
from groupfa.models.inference.mode_search import combine_blocks, search_modes, zip_cyclically
from groupfa.models.inference.problem import Problem
from groupfa.models.likelihood.state import NOISE_FLOOR
from groupfa.models.runtime.arrays import Floats

_TOLERANCE = 1e-6  # nats gained in an iteration
_MAX_BOUNDARY_TRIALS = 30  # variances tried at zero, from the smallest up
_MAX_CANDIDATES = 12  # that are followed to convergence
_LOG_OFFSET = 0.02  # log(Ψ + offset) is well scaled, and still reaches Ψ = 0


class Maximum(NamedTuple):
    """Where EM ended."""

    vector: Floats
    log_likelihood: float
    trace: Floats  # the log density, up to a constant, at the start and after each iteration
    converged: bool


def find_maxima(
    problem: Problem, rng: np.random.Generator, start_count: int, max_iterations: int
) -> tuple[list[Maximum], int]:
    """Return the distinct maxima from the highest down, and the number of starts that were made."""
    optimiser, blocks = Optimiser(problem), range(problem.block_count)
    search = search_modes(optimiser, rng, start_count, max_steps=150)
    candidates = [[x.vector for x in block[:_MAX_CANDIDATES]] for block in search.candidates]
    starts = (combine_blocks(problem, vectors) for vectors in zip_cyclically(candidates))
    maxima = [maximise_density(optimiser, start, max_iterations) for start in starts]
    if len(blocks) > 1:
        best = maxima[0]
        for block, other in product(blocks, maxima[1:]):
            parts = [other.vector if index == block else best.vector for index in blocks]
            mixed = maximise_density(optimiser, combine_blocks(problem, parts), 0)
            best = max(best, mixed, key=lambda maximum: maximum.trace[-1])
        maxima.append(maximise_density(optimiser, best.vector, max_iterations))
    density = -np.inf
    while True:
        maxima.sort(key=lambda maximum: -maximum.trace[-1])
        if maxima[0].trace[-1] < density + 1e-3 or not maxima[0].converged:
            break
        density = maxima[0].trace[-1]
        for start in _list_boundary_starts(optimiser, maxima[0].vector):
            maxima.append(maximise_density(optimiser, start, max_iterations))
    distinct: list[Maximum] = []
    for maximum in maxima:
        if not any(_is_same_maximum(problem, maximum, other) for other in distinct):
            distinct.append(maximum)
    return distinct, search.start_count


def maximise_density(optimiser: Optimiser, vector: Floats, max_iterations: int) -> Maximum:
    """Run EM from `vector`.

    EM is slow along a ridge and towards a variance of zero. So once its gains are small, Ψ moves by
    quasi-Newton steps, with EM for everything else.
    """
    trace: list[float] = []
    is_slow = is_settled = False
    while True:
        expectation = optimiser.compute_expectation(vector, bool(trace))
        trace.append(expectation.log_density)
        gain = trace[-1] - trace[-2] if len(trace) > 1 else np.inf
        converged = is_settled and abs(gain) < _TOLERANCE * max(1, abs(trace[-1]) / 1e5)
        if converged or len(trace) > max_iterations:
            break
        if is_slow := is_slow or gain < 1e-2:
            is_settled = _maximise_profile(optimiser)
        else:
            optimiser.run(5 if optimiser.problem.latent_count else 1, 0.0)
        vector = optimiser.finish_iteration(expectation)
    converged &= np.abs(optimiser.state["loadings"]).max() >= 1e-6
    return Maximum(expectation.vector, expectation.log_likelihood, np.array(trace), bool(converged))


def _list_boundary_starts(optimiser: Optimiser, vector: Floats) -> list[Floats]:
    """Return the best neighbours of a maximum that have one more, or another, variance at zero.

    A ridge can have a maximum at each end, and random starts may all reach the lower one.
    """
    optimiser.compute_expectation(vector, False)
    noise, is_by_group = optimiser.state["noise"], optimiser.problem.has_group_noise
    total = noise + (optimiser.state["loadings"] ** 2).sum(axis=1)
    share = (noise / total)[: None if is_by_group else 1]
    order, neighbours = np.argsort(share, axis=None), []
    for index in order[share.ravel()[order] > 1e-3][:_MAX_BOUNDARY_TRIALS]:
        g, d = np.divmod(index, share.shape[1])
        optimiser.load(vector)
        noise[:] = np.maximum(noise, 0.02 * (total if is_by_group else total.mean(axis=0)))
        noise[g if is_by_group else slice(None), d] = 1e-4 * total[g, d]
        neighbours.append((optimiser.run(150, 2e-3)[-1], optimiser.state["vector"].copy()))
    neighbours.sort(key=lambda neighbour: -neighbour[0])
    return [start for density, start in neighbours[:4] if density > neighbours[0][0] - 5]


def _maximise_profile(optimiser: Optimiser) -> bool:
    """Maximise over Ψ, with the rest profiled out by EM. Return True if that EM converged."""
    problem, state, counts = optimiser.problem, optimiser.state, optimiser.chain.data.subject_count
    row_count = len(counts) if problem.has_group_noise else 1
    # Over this, the loss has a curvature near one, so the optimiser's first step is about right.
    scale, offset = max(counts.sum() / row_count / 2, 1), problem.compute_noise_offset(state)
    best, best_vector, is_settled = -np.inf, state["vector"].copy(), False

    def compute_loss(shifted_log: Floats) -> tuple[float, Floats]:
        nonlocal best, is_settled
        noise = np.maximum(np.exp(shifted_log) - _LOG_OFFSET, NOISE_FLOOR).reshape(row_count, -1)
        optimiser.load(best_vector)
        state["noise"][:] = noise + offset
        trace = optimiser.run(MAX_STEPS, 1e-10, holds_noise=True)
        if trace[-1] > best:
            best, best_vector[:], is_settled = trace[-1], state["vector"], len(trace) <= MAX_STEPS
        excess = optimiser.chain.scores.squares / state["noise"] - counts[:, None]
        gradient = (excess if problem.has_group_noise else excess.sum(axis=0)) / (
            2 * (noise + offset)
        )
        gradient -= noise / problem.specification.priors.noise_scale**2
        return -trace[-1] / scale, -(gradient * (noise + _LOG_OFFSET)).ravel() / scale

    optimize.minimize(
        compute_loss,
        np.log(np.maximum(state["noise"][:row_count] - offset, NOISE_FLOOR).ravel() + _LOG_OFFSET),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(np.log(NOISE_FLOOR + _LOG_OFFSET), np.log(100.0)),
        options={"ftol": 1e-13, "gtol": 1e-4 / scale, "maxcor": 30, "maxiter": 300},
    )
    optimiser.load(best_vector)
    return is_settled


def _is_same_maximum(problem: Problem, first: Maximum, second: Maximum) -> bool:
    gap = np.abs(problem.layout.unpack(first.vector - second.vector)["noise"]).max()
    return bool(abs(first.trace[-1] - second.trace[-1]) < 1e-2 and gap < 0.05)
