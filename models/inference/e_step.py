"""EM's two loops: sweeps on compressed data, and an outer E step over the latent rows."""

from typing import NamedTuple

import numpy as np

from groupfa.models.inference.kernels.latent_rows import GapCovariance, impute_expected_rows
from groupfa.models.inference.kernels.loops import EmTrace, run_em
from groupfa.models.inference.problem import Problem
from groupfa.models.likelihood.row_records import CompressedData
from groupfa.models.likelihood.rows import build_compressed_data, factorise_scatter
from groupfa.models.likelihood.state import StateViews
from groupfa.models.runtime.arrays import Floats

MAX_STEPS = 2000  # of one call to `Optimiser.run`


class Expectation(NamedTuple):
    """A state, and compressed data on which a Gaussian M step is right for the whole model."""

    vector: Floats
    log_likelihood: float
    log_density: float  # up to a constant
    data: CompressedData
    distance: Floats  # of each latent row
    proposal: StateViews  # see `RowSummary`


class Optimiser:
    """One thread's arrays for EM. `state` is its current state."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.chain = (
            problem,
            problem.create_chain(np.zeros(problem.layout.width), None),
        )
        self.state = problem.layout.unpack(self.chain.state.vector)
        self.trace = EmTrace(problem.sizes | {"step": MAX_STEPS + 1})

    def load(self, vector: Floats, data: CompressedData | None = None) -> None:
        """Set the state, and the data that `run` fits if they are given."""
        chain, self.state["vector"][:] = self.chain, vector
        if data is not None and data is not chain.data:
            chain.data, chain.scores.white = (
                data,
                np.zeros((len(data.rows), self.problem.sizes["factor"])),
            )
            chain.data_version += 1
            chain.design_version += 1

    def run(self, max_steps: int, tolerance: float, holds_noise: bool = False) -> Floats:
        """Run EM in place. Return the log density at the start and after each step."""
        self.chain.holds_noise = holds_noise
        return self.trace.log_density[
            : 1 + run_em(self.chain, self.trace, max_steps, tolerance)
        ].copy()

    def compute_expectation(self, vector: Floats, improves: bool) -> Expectation:
        """Run the E step at `vector`, and load its result.

        If `improves`, first try the step that a term proposes for what the sweeps do not update.
        """
        result = self._evaluate(vector)
        if improves and result.proposal:
            target = self.problem.layout.unpack(vector.copy())
            for name, values in result.proposal.items():
                target[name][:] = values
            moved = (
                self._evaluate(vector + x * (target["vector"] - vector)) for x in (1, 0.3, 0.1)
            )
            result = next((x for x in moved if x.log_density > result.log_density), result)
        self.load(result.vector, result.data)
        return result

    def finish_iteration(self, expectation: Expectation) -> Floats:
        """Maximise over what the sweeps do not update, and return a copy of the state vector."""
        for kernel in self.problem.kernels:
            kernel.maximise(self.state, self.problem.data[1], expectation.distance)
        return self.state["vector"].copy()

    def _evaluate(self, vector: Floats) -> Expectation:
        problem, latent, fixed = self.problem, self.chain.latent, self.problem.data[0]
        self.load(vector, fixed)
        density, likelihood = self.run(0, 0.0)[0], self.trace.log_likelihood.sum()
        if not problem.latent_count:
            return Expectation(vector, likelihood, density, fixed, latent.distance, {})
        gaps = GapCovariance(problem.sizes)
        row_likelihood = impute_expected_rows(gaps, self.chain)
        summaries = (kernel.summarise_rows(self.chain, self.state) for kernel in problem.kernels)
        covariance, proposal = next(filter(None, summaries), (gaps.total, {}))
        totals = likelihood + row_likelihood, density + row_likelihood
        return Expectation(
            vector, *totals, self._compress(covariance), latent.distance.copy(), proposal
        )

    def _compress(self, covariance: Floats) -> CompressedData:
        """Combine the fixed data, the completed rows, and the rows' `covariance` given the data."""
        (fixed, subjects), latent = self.problem.data, self.chain.latent
        bounds = np.searchsorted(subjects.group, np.arange(len(covariance) + 1))
        weighted, blocks = latent.completed * np.sqrt(latent.weight)[:, None], []
        for g, extra in enumerate(covariance):
            parts = (
                fixed.rows[fixed.start[g] : fixed.start[g + 1]],
                weighted[bounds[g] : bounds[g + 1]],
            )
            scatter = parts[0].T @ parts[0] + parts[1].T @ parts[1]
            scatter[-len(extra) :, -len(extra) :] += extra
            blocks.append(factorise_scatter(scatter))
        return build_compressed_data(blocks, fixed.subject_count + np.diff(bounds))
