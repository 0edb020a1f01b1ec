"""The sweep, and the loops over it that Python calls: EM, sampling, and annealing between modes."""

import math

from groupfa.models.inference.kernels.chain_records import Chain, Proposal
from groupfa.models.inference.kernels.log_density import compute_log_density
from groupfa.models.inference.kernels.mode_jumps import (
    compute_mode_responsibilities,
    is_feasible,
    propose_jump,
    select_index,
    try_move,
)
from groupfa.models.inference.kernels.transport import get_block_groups
from groupfa.models.runtime.arrays import Floats1D, Floats2D, Integers1D, Integers2D
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import set_scaled

PROGRESS, STOP = 0, 1  # a run adds its iterations to one signal; another thread may set the other


class EmTrace(Record):
    """The outputs of `run_em`."""

    log_density: Floats1D = zeros("step")  # at the start and after each step, up to a constant
    log_likelihood: Floats1D = zeros("group")  # at the end


class ChainRun(Record):
    """The inputs and outputs of `run_chain`. An iteration redraws the latent rows, then sweeps."""

    proposal: Proposal
    signals: Integers1D
    thin: int  # iterations for each kept draw
    sweep_count: int  # for each iteration
    slide_rate: float  # for each sweep and block
    jump_rate: float  # for each iteration and block
    is_probing: bool  # measure jumps without taking them
    row_lifetime: int  # iterations that one draw of the latent rows lasts, unless a jump is taken
    vectors: Floats2D  # (draw, state)
    modes: Integers2D  # (draw, block)
    jumps: Floats2D  # (any, 3): each jump's source, target and log ratio, while rows last
    jump_count: int = 0


@step
def run_sweep(chain: Chain, updates_locations: bool, expands_factors: bool) -> None:
    """Update each parameter once, starting from a current factorisation.

    The locations and the expansion mix far better than the rest, so a sampler may skip them.
    """
    hooks = chain.hooks
    if updates_locations:
        hooks.update_locations(chain)
    hooks.draw_scores(chain)
    hooks.update_loadings(chain)
    hooks.update_noise(chain)
    if expands_factors:
        hooks.expand_factors(chain)


@kernel
def run_em(chain: Chain, trace: EmTrace, max_steps: int, tolerance: float) -> int:
    """Run EM on `chain.data` until a step gains at most `tolerance`. Return the step count."""
    hooks, density = chain.hooks, trace.log_density
    for index in range(max_steps + 1):
        if index:
            run_sweep(chain, True, True)
        hooks.factorise_covariances()
        density[index] = hooks.compute_log_prior(chain)
        for g in range(trace.log_likelihood.size):
            trace.log_likelihood[g] = hooks.compute_log_likelihood(chain, chain.data, g, g + 1)
            density[index] += trace.log_likelihood[g]
        if index and not density[index] - density[index - 1] > tolerance:
            return index
    return max_steps


@kernel
def run_chain(chain: Chain, run: ChainRun) -> None:
    """Fill `run.vectors` with draws, and `run.modes` with each block's mode in them."""
    slides_due, jumps_due, row_expiry = 0.0, 0.0, 0
    stride = min(run.thin * run.sweep_count, 2)
    for index in range(len(run.vectors) * run.thin * run.sweep_count):
        iteration, position = divmod(index, run.sweep_count)
        is_last_sweep = position == run.sweep_count - 1
        if run.signals[STOP]:
            return
        if position == 0 and iteration >= row_expiry:
            row_expiry = iteration + run.row_lifetime
            chain.hooks.redraw_rows(chain)
        chain.hooks.factorise_covariances()
        run_sweep(chain, index % max(run.sweep_count, stride) == 0, index % stride == stride - 1)
        if index % 2:
            chain.hooks.update_marginally(chain)
        slides_due += run.slide_rate
        if is_last_sweep:
            jumps_due += run.jump_rate
        while slides_due >= 1 or jumps_due >= 1:
            is_jump = slides_due < 1  # jumps come last, since they invalidate the latent rows
            if is_jump:
                jumps_due -= 1
            else:
                slides_due -= 1
            if _move_blocks(chain, run, is_jump) and is_jump:
                row_expiry = 0
        if is_last_sweep:
            run.signals[PROGRESS] += 1
            if (iteration + 1) % run.thin == 0:
                _record_draw(chain, run, iteration // run.thin)


@step
def _move_blocks(chain: Chain, run: ChainRun, is_jump: bool) -> bool:
    """Try a jump or a slide in each block, and return whether any was taken."""
    proposal, has_moved = run.proposal, False
    for block in range(proposal.modes.block_count):
        if try_move(proposal, chain, block, is_jump, is_jump and run.is_probing):
            chain.scores.is_current, has_moved = False, True
        if is_jump and run.jump_count < len(run.jumps):
            record = run.jumps[run.jump_count]
            record[0], record[1], record[2] = proposal.source, proposal.target, proposal.log_ratio
            run.jump_count += 1
    return has_moved


@step
def _record_draw(chain: Chain, run: ChainRun, draw: int) -> None:
    set_scaled(run.vectors[draw], 1.0, chain.state.vector)
    for block in range(run.proposal.modes.block_count):
        compute_mode_responsibilities(run.proposal, block, chain.state.vector)
        run.modes[draw, block] = select_index(
            run.proposal.responsibility, chain.random.rng.random()
        )


@kernel
def run_annealing(chain: Chain, run: ChainRun, step_count: int) -> float:
    """Take Ψ where the proposal's jump would, with a sweep at each step. Return the log ratio.

    This is far slower than a jump, but needs no transport of the other parameters.
    """
    state, proposal, growth = chain.state, run.proposal, run.proposal.noise
    group_count, region_count = state.noise.shape
    first, last = get_block_groups(proposal.modes, proposal.source, group_count)
    start = state.vector[proposal.modes.block[proposal.source] * growth.size :]
    set_scaled(growth, 1.0, start)
    log_ratio = propose_jump(proposal)
    if not is_feasible(state, growth):
        return -math.inf
    for i in range(growth.size):
        growth[i] = (growth[i] / start[i]) ** (1 / step_count)
    chain.holds_noise = True
    chain.hooks.factorise_covariances()
    for index in range(step_count):
        if run.signals[STOP]:
            break
        chain.scores.is_current = False
        if index % 4 == 0:
            chain.hooks.redraw_rows(chain)
        run_sweep(chain, index % 4 == 0, index % 2 == 1)
        log_ratio -= compute_log_density(chain, chain.data, first, last)
        for g in range(first, last):
            offset = g * region_count if growth.size > region_count else 0
            set_scaled(state.noise[g], state.noise[g], growth[offset:])
        log_ratio += compute_log_density(chain, chain.data, first, last)
        run.signals[PROGRESS] += 1
    return log_ratio
