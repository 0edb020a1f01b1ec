"""Short runs that learn each mode's shape and mass before sampling starts."""

import copy
from dataclasses import replace

import numpy as np

from groupfa.models.inference.chains import Draws, Schedule, advance_chains, anneal_chains
from groupfa.models.inference.e_step import Optimiser
from groupfa.models.inference.kernels.chain_records import Chain, ModeMap
from groupfa.models.inference.mode_map import (
    Mode,
    build_mode_map,
    drop_duplicate_modes,
    estimate_mode_weights,
)
from groupfa.models.inference.mode_search import (
    Candidate,
    SearchResult,
    combine_blocks,
    compute_within_covariances,
    search_modes,
    select_basins,
    zip_cyclically,
)
from groupfa.models.inference.problem import Problem
from groupfa.models.inference.term_kernels.term_kernel import Move
from groupfa.models.runtime.arrays import Floats

_MIN_STARTS = 24
_STARTS_PER_RIVAL = 10
_RIVAL_WINDOW = 12.0  # nats below the highest mode, within which a mode is always explored
_MIN_EXPLORED = 10  # modes of each block that get a warm-up run
_MAX_RIVALS = 40
_ANNEALING_RUNS = 6  # in each direction, for a mode that jumps cannot weigh
_NEGLIGIBLE_LOG_WEIGHT = -9.0  # below which a mode gets no jumps


class WarmUp:
    """The search's modes, and the runs that refine them."""

    def __init__(
        self, problem: Problem, rng: np.random.Generator, cores: int, label: str | None
    ) -> None:
        self.problem, self.rng, self.cores, self.label = problem, rng, cores, label
        self._optimiser = Optimiser(problem)
        search, candidates, self.has_too_many_modes = _search_rivals(self._optimiser, rng)
        self.start_count, self._data = search.start_count, search.data
        counts = np.maximum(search.data.subject_count, 1)
        self._counts = np.append(counts, counts.sum())
        best = combine_blocks(problem, [block[0].vector for block in search.candidates])
        self._covariance = compute_within_covariances(problem, search.data, best)
        self._covariance += 1e-6 * np.eye(problem.sizes["region"])
        # Redrawing the latent rows should take no more of the time than the sweeps that follow.
        cost = problem.latent_count // len(search.data.rows)
        self.sweep_count = min(cost | 1, 5)  # odd, since overrelaxation returns after two
        # Many regions leave little doubt about a row's weight, so one draw of it can last.
        reuses_rows = problem.sizes["region"] >= 50 and Move.REUSE_ROWS in problem.moves
        self.row_lifetime = int(np.clip(cost // 16, 1, 4)) if reuses_rows else 1
        self.modes = [
            self._start_mode(block, candidate.vector)
            for block in range(problem.block_count)
            for candidate in candidates[block]
        ]

    def create_chain(self, modes: list[Mode]) -> Chain:
        """Return a new chain that has each block where one mode's warm-up ended."""
        vector = combine_blocks(self.problem, [mode.last for mode in modes])
        return self.problem.create_chain(vector, self.rng.spawn(1)[0])

    def build_plan(self, modes: list[Mode]) -> tuple[ModeMap, Schedule]:
        """Slide as often as there are slow variances, and jump as often as `modes` compete."""
        mode_map, slide_rate = build_mode_map(self.problem, modes, self._covariance, self._counts)
        jump_rate = 0.05 if len(modes) > self.problem.block_count else 0.0
        if len(select_material_modes(modes)) > self.problem.block_count:
            jump_rate = 0.5
        rates = min(slide_rate, 2.0), jump_rate
        return mode_map, Schedule(1, self.sweep_count, *rates, row_lifetime=self.row_lifetime)

    def list_combinations(self, modes: list[Mode]) -> list[list[Mode]]:
        """Return lists of one mode for each block, among which every mode appears."""
        blocks = range(self.problem.block_count)
        return zip_cyclically([[mode for mode in modes if mode.block == block] for block in blocks])

    def explore_modes(self, modes: list[Mode], draw_count: int) -> list[Mode]:
        """Run a chain in each mode, and merge the modes that prove to be one."""
        combinations = self.list_combinations(modes)
        maps, schedules = zip(*map(self.build_plan, combinations), strict=True)
        slide_rate = min(3 * max(schedule.slide_rate for schedule in schedules), 2.0)
        schedule = schedules[0]._replace(slide_rate=slide_rate, jump_rate=0.0)
        chains = list(map(self.create_chain, combinations))
        draws = advance_chains(chains, list(maps), schedule, draw_count, self.cores, self.label)
        explored = []
        for mode in modes:
            chain = next(i for i, combination in enumerate(combinations) if mode in combination)
            explored.append(self.describe_mode(mode, draws.vectors[chain, draw_count // 5 :]))
        return drop_duplicate_modes(explored)

    def describe_mode(self, mode: Mode, vectors: Floats) -> Mode:
        """Return `mode` as the states `vectors` show it."""
        optimiser, mean = self._optimiser, self.problem.layout.unpack(vectors.mean(axis=0))
        optimiser.load(vectors[-1], self._data)
        for name in (name for kernel in self.problem.kernels for name in kernel.invariant_parts):
            optimiser.state[name][:] = mean[name]
        optimiser.chain.holds_scales = True
        optimiser.run(50, 1e-2, holds_noise=True)
        draws = self.problem.get_block_noise(vectors, mode.block).copy()
        peak = optimiser.state["vector"].copy()
        return replace(mode, peak=peak, draws=draws, last=vectors[-1].copy())

    def partition_modes(self, modes: list[Mode]) -> tuple[list[Mode], list[Mode]]:
        """Return the modes that may matter, heaviest first, and the rest.

        Each is weighed against the first of its block. If that proves light, those that are left
        are weighed again, against the heaviest.
        """
        modes, minor = self._compare_with_first(modes)
        best = self.list_combinations(modes)[0]
        if not any(mode.log_weight for mode in best):
            return modes, minor
        minor = [replace(x, log_weight=x.log_weight - best[x.block].log_weight) for x in minor]
        modes, more = self._compare_with_first(
            [replace(x, log_weight=0.0, error=0.0) for x in modes]
        )
        return modes, minor + more

    def _start_mode(self, block: int, vector: Floats) -> Mode:
        state = self.problem.layout.unpack(vector := vector.copy())
        state["noise"][:] = np.maximum(state["noise"], 0.02 * np.diag(self._covariance[-1]))
        for kernel in self.problem.kernels:
            kernel.leave_boundary(state)
        return Mode(block, vector, self.problem.get_block_noise(vector, block)[None], vector)

    def _compare_with_first(self, modes: list[Mode]) -> tuple[list[Mode], list[Mode]]:
        combinations = self.list_combinations(modes)
        if len(combinations) == 1:
            return modes, []
        mode_map, schedule = self.build_plan(modes)
        is_first = np.array([mode in combinations[0] for mode in modes])
        jump = np.where(is_first[:, None] | is_first, mode_map.jump_probability, 0)
        mode_map = copy.replace(mode_map, jump_probability=jump / jump.sum(axis=1, keepdims=True))
        combinations += [combinations[0]] * (len(combinations) - 2)
        chains = list(map(self.create_chain, combinations))
        schedule = schedule._replace(jump_rate=1.0, is_probing=True)
        probes = advance_chains(
            chains, [mode_map] * len(chains), schedule, 60, self.cores, self.label
        )
        weighed = estimate_mode_weights(modes, probes.jumps)
        # A chain may have been leaving a shallow mode, which then has no weight to be found.
        if self._find_uncertain(weighed) and len(kept := self.explore_modes(modes, 140)) < len(
            modes
        ):
            return self._compare_with_first(kept)
        for step_count in (200, 1000, 4000):
            weighed = self._anneal_uncertain(weighed, mode_map, probes, step_count)
        heavy = _select_heavy_modes(weighed, _NEGLIGIBLE_LOG_WEIGHT)
        heavy.sort(key=lambda mode: mode.error - mode.log_weight)
        return heavy, [mode for mode in weighed if mode not in heavy]

    def _find_uncertain(self, modes: list[Mode]) -> list[int]:
        """Return the indices of the modes that may matter and whose weights are poorly known."""
        heavy = _select_heavy_modes(modes, _NEGLIGIBLE_LOG_WEIGHT)
        rivals = heavy if len(heavy) > self.problem.block_count else []
        return [index for index, mode in enumerate(modes) if mode.error > 2.5 and mode in rivals]

    def _anneal_uncertain(
        self, modes: list[Mode], mode_map: ModeMap, probes: Draws, step_count: int
    ) -> list[Mode]:
        """Weigh again, by annealing, each mode that jumps could not weigh."""
        blocks, routes, starts = [mode.block for mode in modes], [], []
        for index in self._find_uncertain(modes):
            first = blocks.index(blocks[index])
            for source, target in ((first, index), (index, first)):
                vectors = probes.vectors[probes.modes[..., blocks[index]] == source]
                vectors = vectors if len(vectors) else modes[source].last[None]
                routes += [(source, target)] * _ANNEALING_RUNS
                starts += list(
                    vectors[np.linspace(0, len(vectors) - 1, _ANNEALING_RUNS).astype(int)]
                )
        if not routes:
            return modes
        rngs = self.rng.spawn(len(routes))

        def create_chain(index: int) -> Chain:
            return self.problem.create_chain(starts[index], rngs[index])

        jumps = anneal_chains(create_chain, routes, mode_map, step_count, self.cores, self.label)
        pairs = zip(modes, estimate_mode_weights(modes, jumps), strict=True)
        return [new if new.error < old.error else old for old, new in pairs]


def select_material_modes(modes: list[Mode]) -> list[Mode]:
    """Return the modes that may hold enough of the posterior to appear in the draws."""
    return _select_heavy_modes(modes, np.log(0.002))


def _select_heavy_modes(modes: list[Mode], min_log_weight: float) -> list[Mode]:
    """Return the modes whose log weight against their block's best may reach `min_log_weight`."""
    return [
        mode
        for mode in modes
        if mode.log_weight + 2 * mode.error - min_log_weight
        >= max(other.log_weight - 2 * other.error for other in modes if other.block == mode.block)
    ]


def _search_rivals(
    optimiser: Optimiser, rng: np.random.Generator
) -> tuple[SearchResult, list[list[Candidate]], bool]:
    """Search until the starts far outnumber the rival modes.

    Returns the search, each block's candidates to explore, and whether the rivals are too many.
    """
    start_count, blocks = _MIN_STARTS, range(optimiser.problem.block_count)
    while True:
        search = search_modes(optimiser, rng, start_count, max_steps=60)
        basins = [select_basins(optimiser, search, block, _MAX_RIVALS + 1) for block in blocks]
        counts = [
            sum(x.density > found[0].density - _RIVAL_WINDOW for x in found) for found in basins
        ]
        start_count, has_too_many = _STARTS_PER_RIVAL * max(counts), max(counts) > _MAX_RIVALS
        if has_too_many or start_count <= max(search.start_count, 2 * _MIN_STARTS):
            explored = [x[: max(n, _MIN_EXPLORED)] for x, n in zip(basins, counts, strict=True)]
            return search, explored, has_too_many
