"""The default sampler: find the modes, weigh them, and run chains that move between them."""

from typing import NamedTuple

import numpy as np

from groupfa.models.base.mode_summary import ModeSummary
from groupfa.models.inference.chains import Draws, Schedule, advance_chains, sample_chain
from groupfa.models.inference.kernels.chain_records import ModeMap
from groupfa.models.inference.problem import Problem
from groupfa.models.inference.warm_up import WarmUp, select_material_modes
from groupfa.models.runtime.arrays import Floats, Integers


class WarmStart(NamedTuple):
    """A sampler's last states and its map of the modes, in a form that can be sent to a worker."""

    vectors: Floats
    mode_map: ModeMap
    schedule: Schedule

    def sample(
        self, problem: Problem, draw_count: int, rng: np.random.Generator, signals: Integers
    ) -> Floats:
        """Return one chain (draw, state). `signals` is a row of `create_stop_signals`."""
        chain = problem.create_chain(self.vectors[rng.integers(len(self.vectors))], rng)
        return sample_chain(chain, self.mode_map, self.schedule, draw_count, signals)


class Sampler:
    """Warmed-up chains, started in different modes where several may matter.

    Attributes:
        modes: those that the chains move between. `Draws.modes` indexes them.
        minor_modes: those that were weighed and found negligible.
        thin: the warm-up's estimate of the iterations that should separate draws.
    """

    def __init__(
        self,
        problem: Problem,
        rng: np.random.Generator,
        chain_count: int,
        cores: int,
        progress: bool,
    ) -> None:
        self.problem, self._cores, self._progress = problem, cores, progress
        self.warm_up = warm_up = WarmUp(problem, rng, cores, "Warming up" if progress else None)
        modes = warm_up.modes
        for draw_count in (50, 60, 140):
            modes = warm_up.explore_modes(modes, draw_count)
        self.modes, self.minor_modes = warm_up.partition_modes(modes)
        starts = warm_up.list_combinations(select_material_modes(self.modes))
        self._chains = [warm_up.create_chain(starts[i % len(starts)]) for i in range(chain_count)]
        for draw_count in (150, 300):
            draws = self._advance(draw_count // (1 + warm_up.sweep_count // 4), 1, warm_up.label)
            self.adapt(draws)
        thin = _estimate_thinning(problem, draws.vectors, warm_up.row_lifetime)
        # Overrelaxed draws lie nearer each other after an even number of sweeps than an odd one.
        self.thin = max(int(thin) | 1, 3) if warm_up.sweep_count == 1 else max(round(thin), 1)

    def draw(self, draw_count: int, thin: int) -> Draws:
        """Advance each chain by `draw_count` draws, keeping every `thin`-th iteration."""
        return self._advance(draw_count, thin, "Sampling" if self._progress else None)

    def summarise_modes(self) -> ModeSummary:
        """Return all the modes that were weighed, in the order that `Draws.modes` indexes them."""
        modes = self.modes + self.minor_modes
        noise = self.problem.to_variables(np.array([x.peak for x in modes]), None)["noise_variance"]
        block, log_weight, error = np.transpose([(x.block, x.log_weight, x.error) for x in modes])
        return ModeSummary(block.astype(int), log_weight, error, noise, self.warm_up.start_count)

    def create_warm_start(self) -> WarmStart:
        """Return what chains need for problems that differ little from this one.

        They may also jump to the minor modes, which a change in the data may have raised.
        """
        nearby = [mode for mode in self.minor_modes if mode.log_weight + 2 * mode.error > -20]
        mode_map, schedule = self.warm_up.build_plan(self.modes + nearby)
        vectors = np.array([chain.state.vector for chain in self._chains])
        return WarmStart(vectors, mode_map, schedule._replace(thin=-(-self.thin // 3)))

    def adapt(self, draws: Draws) -> None:
        """Describe the modes again from `draws`, which must then be discarded."""
        for index, mode in enumerate(self.modes):
            vectors = draws.vectors[draws.modes[..., mode.block] == index]
            if len(vectors) > len(mode.draws):
                self.modes[index] = self.warm_up.describe_mode(mode, vectors)

    def _advance(self, draw_count: int, thin: int, label: str | None) -> Draws:
        mode_map, schedule = self.warm_up.build_plan(self.modes)
        maps, schedule = [mode_map] * len(self._chains), schedule._replace(thin=thin)
        return advance_chains(self._chains, maps, schedule, draw_count, self._cores, label)


def _estimate_thinning(problem: Problem, vectors: Floats, row_lifetime: int) -> float:
    """Return the iterations after which even the slowest quantity is nearly independent."""
    state = problem.layout.unpack(vectors)
    parts = [(state["loadings"] ** 2).sum(axis=-2)]
    for kernel in problem.kernels:
        names = kernel.monitored_parts + (kernel.row_parts if row_lifetime == 1 else ())
        parts += [state[name] for name in names]
    series = np.concatenate([part.reshape(*vectors.shape[:2], -1) for part in parts], axis=-1)
    series -= series.mean(axis=(0, 1))
    variance = (series**2).mean(axis=(0, 1))
    is_varying = variance > 1e-20
    for lag in (1, 2, 5):  # a longer lag than is needed would measure only noise
        products = np.einsum("csq,csq->q", series[:, lag:], series[:, :-lag])[is_varying]
        autocorrelation = (products / variance[is_varying]).max() / series[:, lag:, 0].size
        if autocorrelation < 0.35:
            break
    return float(-1.2 * lag / np.log(np.clip(autocorrelation, 0.01, 0.75)))
