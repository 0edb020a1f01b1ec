"""nutpie on the PyMC model, with the Gibbs sampler's map of the modes.

NUTS cannot leave a mode. So it is started in each one that holds mass, and the result follows a
Gibbs run's path between the modes, taking a NUTS draw from the right mode at each step.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import nutpie
from pymc.initial_point import make_initial_point_fn

from groupfa.models.base.variable import Values
from groupfa.models.definition.pymc_model import build_pymc_model
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import add_free_variables
from groupfa.models.runtime.arrays import Floats, Integers

_MIN_MODE_SHARE = 0.005
_STATISTICS = ("diverging", "energy", "n_steps", "step_size", "depth", "logp")


class NutsRun(NamedTuple):
    """The combined draws, and the runs that they were taken from."""

    values: Values  # each (chain, draw, ...)
    modes: Integers  # (chain, draw, block)
    statistics: dict[str, np.ndarray]  # each (chain, draw)
    parts: list[Values]  # each mode's own chains, where there are several


class Nuts:
    """A compiled model."""

    def __init__(self, specification: Specification, cores: int, progress: bool) -> None:
        self._specification, self._cores, self._progress = specification, cores, progress
        self._model = build_pymc_model(specification)
        self._compiled = nutpie.compile_pymc_model(self._model)

    def draw(self, guide: Values, modes: Integers, thin: int, rng: np.random.Generator) -> NutsRun:
        """Return as many draws as the Gibbs run `guide` has, in the same `modes`.

        A variable that `guide` lacks, because its term has no kernel, starts near PyMC's default.
        """
        chains, draws, blocks = modes.shape
        combinations, index, count = np.unique(
            modes.reshape(-1, blocks), axis=0, return_inverse=True, return_counts=True
        )
        index = index.reshape(chains, draws)
        kept = np.flatnonzero(count >= np.minimum(_MIN_MODE_SHARE * index.size, count.max()))
        index[~np.isin(index, kept)] = count.argmax()
        starts = ({name: x[index == p][-1] for name, x in guide.items()} for p in kept)
        runs, statistics = zip(
            *(self._run(s, chains, draws, thin, rng) for s in starts), strict=True
        )
        if len(runs) == 1:
            return NutsRun(runs[0], combinations[index], statistics[0], [])

        # Where modes touch, NUTS wanders between them, so its draws are sorted by where they are.
        guides = guide["noise_variance"]
        actual, expected = (
            np.argmax(
                [
                    _compute_mode_log_density(noise, guides[index == p]) + np.log(count[p])
                    for p in kept
                ],
                axis=0,
            )
            for noise in (np.concatenate([run["noise_variance"] for run in runs], axis=1), guides)
        )
        source = np.empty((chains, draws), dtype=int)
        for chain, mode in np.ndindex(chains, len(kept)):
            available = np.flatnonzero(actual[chain] == mode)
            available = available if len(available) else mode * draws + np.arange(draws)
            is_needed = expected[chain] == mode
            source[chain, is_needed] = available[
                np.linspace(0, len(available) - 1, is_needed.sum()).round().astype(int)
            ]

        def select_draws(parts: tuple[Values, ...]) -> Values:
            pooled = {name: np.concatenate([p[name] for p in parts], axis=1) for name in parts[0]}
            return {name: x[np.arange(chains)[:, None], source] for name, x in pooled.items()}

        return NutsRun(
            select_draws(runs), combinations[kept[expected]], select_draws(statistics), list(runs)
        )

    def _run(
        self, start: Values, chains: int, draws: int, thin: int, rng: np.random.Generator
    ) -> tuple[Values, dict[str, np.ndarray]]:
        model, values = self._model, add_free_variables(self._specification, start)
        overrides = {
            variable: values[variable.name]
            for variable in model.free_RVs
            if variable.name in values
        }
        # nutpie refuses a start with a zero in its gradient, as at the centre of a prior.
        jittered = set(model.free_RVs) - set(overrides)
        point = make_initial_point_fn(model=model, overrides=overrides, jitter_rvs=jittered)(0)
        flat = np.concatenate([np.ravel(point[variable.name]) for variable in model.value_vars])
        trace = nutpie.sample(
            replace(self._compiled, initial_point_func=lambda _: flat.copy()),
            draws=draws * thin,
            tune=500,
            chains=chains,
            cores=self._cores,
            seed=int(rng.integers(2**31)),
            save_warmup=False,
            progress_bar=self._progress,
            target_accept=0.8 if thin == 1 else 0.9,
        ).isel(draw=slice(thin - 1, None, thin))
        names = self._specification.model_variables
        named = {name: trace.posterior[name].values for name in names}
        return named, {name: trace.sample_stats[name].values for name in _STATISTICS}


def _compute_mode_log_density(noise: Floats, members: Floats) -> Floats:
    """Return the log density of each Ψ (chain, draw, ...) under a normal fit to `members`."""
    sd = members.std(axis=0) + 1e-9
    terms = ((noise - members.mean(axis=0)) / sd) ** 2 / 2 + np.log(sd)
    return -terms.reshape(*noise.shape[:2], -1).sum(axis=-1)
