"""Run chains in parallel threads, with a progress bar, and stop them on Ctrl-C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from groupfa.models.inference.kernels.chain_records import Chain, ModeMap, Proposal
from groupfa.models.inference.kernels.loops import (
    PROGRESS,
    STOP,
    ChainRun,
    run_annealing,
    run_chain,
)
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.progress import create_progress_bar
from groupfa.models.runtime.threads import map_in_threads


class Schedule(NamedTuple):
    """What a chain does between kept draws. `ChainRun` documents the fields."""

    thin: int = 1
    sweep_count: int = 1
    slide_rate: float = 0.0
    jump_rate: float = 0.0
    is_probing: bool = False
    row_lifetime: int = 1


class Draws(NamedTuple):
    """What chains drew."""

    vectors: Floats  # (chain, draw, state)
    modes: Integers  # (chain, draw, block)
    jumps: Floats  # (jump, 3): source, target and log ratio, when probing


def advance_chains(
    chains: list[Chain],
    maps: list[ModeMap],
    schedule: Schedule,
    draw_count: int,
    cores: int,
    label: str | None = None,
) -> Draws:
    """Advance each chain by `draw_count` draws, under its entry of `maps`. `label` shows a bar.

    Each chain has its own generator, so the result does not depend on `cores`.
    """
    block_count, iteration_count = maps[0].block_count, draw_count * schedule.thin
    probe_count = (
        int(iteration_count * schedule.jump_rate) * block_count if schedule.is_probing else 0
    )
    draws = Draws(
        np.empty((len(chains), draw_count, chains[0].state.vector.size)),
        np.zeros((len(chains), draw_count, block_count), dtype=np.int64),
        np.full((len(chains), probe_count, 3), -1.0),
    )

    def advance_chain(index: int, signals: Integers) -> None:
        outputs = Draws(*(array[index] for array in draws))
        run_chain(chains[index], _build_run(chains[index], maps[index], schedule, outputs, signals))

    _run_in_parallel(advance_chain, len(chains), iteration_count, cores, label)
    return draws._replace(jumps=draws.jumps.reshape(-1, 3))


def anneal_chains(
    create_chain: Callable[[int], Chain],
    routes: list[tuple[int, int]],
    mode_map: ModeMap,
    step_count: int,
    cores: int,
    label: str | None,
) -> Floats:
    """Anneal a chain along each (source, target) of `routes`. Return rows like `Draws.jumps`."""

    def anneal_chain(index: int, signals: Integers) -> float:
        chain = create_chain(index)
        run = _build_run(
            chain, mode_map, Schedule(), _allocate_outputs(chain, mode_map, 0), signals
        )
        run.proposal.source, run.proposal.target = routes[index]
        return run_annealing(chain, run, step_count)

    return np.column_stack(
        [routes, _run_in_parallel(anneal_chain, len(routes), step_count, cores, label)]
    )


def sample_chain(
    chain: Chain, mode_map: ModeMap, schedule: Schedule, draw_count: int, signals: Integers
) -> Floats:
    """Return one chain's draws, made in this thread. `signals` is from `create_stop_signals`."""
    outputs = _allocate_outputs(chain, mode_map, draw_count)
    run_chain(chain, _build_run(chain, mode_map, schedule, outputs, signals))
    if signals[STOP]:
        raise InterruptedError
    return outputs.vectors


@contextmanager
def create_stop_signals(task_count: int) -> Iterator[Integers]:
    """Yield a row of signals for each task. Leaving the block stops any that still run."""
    signals = np.zeros((task_count, 16), dtype=np.int64)  # a cache line or more for each
    try:
        yield signals
    finally:
        signals[:, STOP] = 1


def _allocate_outputs(chain: Chain, mode_map: ModeMap, draw_count: int) -> Draws:
    modes = np.zeros((draw_count, mode_map.block_count), dtype=np.int64)
    return Draws(np.empty((draw_count, chain.state.vector.size)), modes, np.empty((0, 3)))


def _build_run(
    chain: Chain, mode_map: ModeMap, schedule: Schedule, outputs: Draws, signals: Integers
) -> ChainRun:
    names = "group", "factor", "region", "mode", "variance", "block"
    sizes = *chain.state.loadings.shape, *mode_map.centre.shape, mode_map.block_count
    proposal = Proposal(dict(zip(names, sizes, strict=True)), modes=mode_map)
    return ChainRun(proposal=proposal, signals=signals, **schedule._asdict(), **outputs._asdict())


def _run_in_parallel[R](
    run_task: Callable[[int, Integers], R],
    task_count: int,
    length: int,
    cores: int,
    label: str | None,
) -> list[R]:
    with (
        create_progress_bar(label, task_count * length, "sweep") as bar,
        create_stop_signals(task_count) as signals,
    ):
        return map_in_threads(
            lambda index: run_task(index, signals[index]),
            range(task_count),
            cores,
            on_poll=lambda: bar.update(signals[:, PROGRESS].sum() - bar.n),
        )
