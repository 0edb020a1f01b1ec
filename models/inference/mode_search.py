"""Look for the posterior's modes by short runs of EM from many starts. They differ in Ψ."""

from typing import NamedTuple

import numpy as np

from groupfa.models.inference.e_step import Optimiser
from groupfa.models.inference.problem import Problem
from groupfa.models.likelihood.row_records import CompressedData
from groupfa.models.runtime.arrays import Floats

_MODE_TOLERANCE = 0.08  # the largest gap between two variances, as a share of the region's total


class Candidate(NamedTuple):
    """Where a run of EM ended, and the log density there of one block, up to a constant."""

    vector: Floats
    density: float


class SearchResult(NamedTuple):
    candidates: list[list[Candidate]]  # for each block, from the highest down
    data: CompressedData  # on which the search ran
    start_count: int


def search_modes(
    optimiser: Optimiser, rng: np.random.Generator, start_count: int, max_steps: int
) -> SearchResult:
    """Run `start_count` starts, and up to three times as many while new modes are found."""
    problem, state = optimiser.problem, optimiser.state
    origin, data = _fit_origin(optimiser)
    covariance = compute_within_covariances(problem, data, origin)[-1]
    variance = np.maximum(np.diag(covariance), 1e-6)
    unexplained = 1 / np.diag(np.linalg.inv(covariance + 1e-2 * np.diag(variance)))
    # Short runs end further from their maxima, in nats, the more subjects there are.
    window = 30 + 0.02 * data.subject_count.sum()
    found: list[list[Candidate]] = [[] for _ in range(problem.block_count)]
    count = last_discovery = 0
    while count < min(max(start_count, 2 * last_discovery), 3 * start_count):
        optimiser.load(origin, data)
        if count % 2:
            state["noise"][:] = variance * rng.uniform(0.02, 1, len(variance))
        else:
            state["noise"][:] = unexplained * np.exp(rng.normal(0, 0.5, len(variance)))
        _restart_from(optimiser, rng.normal(0, 0.3, state["loadings"].shape[1:]))
        optimiser.run(8, 1e-2, holds_noise=True)
        total = optimiser.run(max_steps, 2e-3)[-1]
        count += 1
        for block, known in enumerate(found):
            candidate = Candidate(
                state["vector"].copy(), _get_block_density(optimiser, block, total)
            )
            is_new = _insert_candidate(problem, block, known, candidate, variance)
            if is_new and len(known) > 1 and candidate.density > known[0].density - window / 2:
                last_discovery = count
    nearby = [[x for x in known if x.density >= known[0].density - window] for known in found]
    return SearchResult(nearby, data, count)


def select_basins(
    optimiser: Optimiser, search: SearchResult, block: int, limit: int
) -> list[Candidate]:
    """Return the highest candidates, less those from which a straight path climbs to a higher one.

    Short runs of EM stop all along a ridge, and a sampler should treat that as one mode.
    """
    noise = optimiser.state["noise"]

    def is_connected(lower: Candidate, higher: Candidate) -> bool:
        optimiser.load(lower.vector, search.data)
        start, span = noise.copy(), optimiser.problem.layout.unpack(higher.vector)["noise"] - noise
        for fraction in (0.1, 0.25, 0.45, 0.65, 0.85):
            noise[:] = start + fraction * span
            total = optimiser.run(20, 2e-2, holds_noise=True)[-1]
            if _get_block_density(optimiser, block, total) < lower.density - 1.5:
                return False
        return True

    kept: list[Candidate] = []
    for candidate in search.candidates[block]:
        if len(kept) < limit and not any(is_connected(candidate, higher) for higher in kept):
            kept.append(candidate)
    return kept


def zip_cyclically[T](by_block: list[list[T]]) -> list[list[T]]:
    """Return lists of one item for each block, among which every item appears."""
    return [[items[i % len(items)] for items in by_block] for i in range(max(map(len, by_block)))]


def combine_blocks(problem: Problem, vectors: list[Floats]) -> Floats:
    """Return one state in which each block has the parameters of its own entry of `vectors`."""
    state = problem.layout.unpack(vectors[0].copy())
    names = ["noise", "loadings", "location"] if problem.has_group_means else ["noise", "loadings"]
    for block, vector in enumerate(vectors[1:], start=1):
        for name in names:
            state[name][block] = problem.layout.unpack(vector)[name][block]
    return state["vector"]


def compute_within_covariances(problem: Problem, data: CompressedData, vector: Floats) -> Floats:
    """Return each group's covariance about the locations in `vector`, and then the pooled one."""
    location, region_count = problem.layout.unpack(vector)["location"], problem.sizes["region"]
    scatter = np.zeros((problem.sizes["group"] + 1, region_count, region_count))
    for g, rows in enumerate(np.split(data.rows, data.start[1:-1])):
        design = rows[:, :-region_count]
        coefficients = np.vstack([location[g], location[len(location) + 1 - design.shape[1] :]])
        residuals = rows[:, -region_count:] - design @ coefficients
        scatter[g] = residuals.T @ residuals
    scatter[-1] = scatter.sum(axis=0)
    counts = np.append(data.subject_count, data.subject_count.sum())
    return scatter / np.maximum(counts, 1)[:, None, None]


def _get_block_density(optimiser: Optimiser, block: int, total: float) -> float:
    return optimiser.trace.log_likelihood[block] if optimiser.problem.block_count > 1 else total


def _insert_candidate(
    problem: Problem, block: int, known: list[Candidate], new: Candidate, variance: Floats
) -> bool:
    """Keep the best candidate of each mode in `known`, sorted. Return True if the mode is new."""
    noise = problem.get_block_noise(new.vector, block).reshape(-1, len(variance))
    others = (problem.get_block_noise(x.vector, block).reshape(noise.shape) for x in known)
    matches = [
        i for i, x in enumerate(others) if (abs(x - noise) / variance).max() < _MODE_TOLERANCE
    ]
    if not matches:
        known.append(new)
    elif new.density > known[matches[0]].density:
        known[matches[0]] = new
    known.sort(key=lambda candidate: -candidate.density)
    return not matches


def _restart_from(optimiser: Optimiser, loadings: Floats) -> None:
    optimiser.state["loadings"][:] = loadings
    for kernel in optimiser.problem.kernels:
        kernel.restart(optimiser.state)


def _fit_origin(optimiser: Optimiser) -> tuple[Floats, CompressedData]:
    """Return a first fit, and the compressed data that the latent rows amount to under it."""
    problem = optimiser.problem
    optimiser.load(np.zeros(problem.layout.width))
    for kernel in problem.kernels:
        kernel.initialise(optimiser.state)
    _restart_from(
        optimiser, problem.specification.make_start_loadings(0, problem.sizes["factor"]).T
    )
    vector = optimiser.state["vector"].copy()
    iterations = (kernel.initial_iterations for kernel in problem.kernels)
    for _ in range(max(8 if problem.latent_count else 1, *iterations)):
        expectation = optimiser.compute_expectation(vector, True)
        optimiser.run(10, 1e-2)
        vector = optimiser.finish_iteration(expectation)
    return vector, expectation.data
