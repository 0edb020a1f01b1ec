"""Metropolis moves that take Ψ far: a slide along a ridge, or a jump to another mode.

Each mode has a responsibility for a state, which depends on Ψ. A move draws a mode by those and
treats it as part of the state, so it is exact even where modes overlap.
"""

import math

from groupfa.models.inference.kernels.chain_records import Chain, Proposal
from groupfa.models.inference.kernels.log_density import compute_log_density
from groupfa.models.inference.kernels.transport import get_block_groups
from groupfa.models.likelihood.linear_algebra import solve_lower, sum_logs
from groupfa.models.likelihood.random_source import (
    RandomSource,
    accept_proposal,
    draw_standard_normal,
)
from groupfa.models.likelihood.state import State, get_noise_offset
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import step
from groupfa.models.runtime.simd import add_scaled, set_combination, set_scaled, sum_products

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # whose multiples spread most evenly over [0, 1)
_SLIDE_RELAXATION = -0.4  # a proposal's correlation with the current value


@step
def select_index(probabilities: Floats, uniform: float) -> int:
    """Invert the distribution function of `probabilities` at `uniform`."""
    remainder, selected = uniform, 0
    for i in range(probabilities.size):
        if probabilities[i] > 0:
            selected = i
            remainder -= probabilities[i]
            if remainder < 0:
                break
    return selected


@step
def compute_mode_responsibilities(proposal: Proposal, block: int, vector: Floats) -> None:
    """Set `proposal.responsibility` for one block of a state vector, by t densities of Ψ."""
    modes, responsibility = proposal.modes, proposal.responsibility
    (mode_count, size), highest, total = modes.centre.shape, -math.inf, 0.0
    for mode in range(mode_count):
        responsibility[mode] = -math.inf
        if modes.block[mode] == block:
            for i in range(size):
                error = (vector[block * size + i] - modes.centre[mode, i]) / modes.sd[mode, i]
                proposal.errors[i] = modes.sd[mode, i] * (1 + error**2 / 9) ** 5
            responsibility[mode] = modes.log_weight[mode] - sum_logs(proposal.errors)
            highest = max(highest, responsibility[mode])
    for mode in range(mode_count):
        responsibility[mode] = math.exp(responsibility[mode] - highest)
        total += responsibility[mode]
    set_scaled(responsibility, 1 / total, responsibility)


@step
def try_move(proposal: Proposal, chain: Chain, block: int, is_jump: bool, is_probe: bool) -> bool:
    """Propose a jump or a slide, and return whether it was taken. A probe is never taken.

    A jump integrates out what is unknown of the latent rows, since that differs between modes. A
    slide takes them as drawn, which is cheaper. Sets the proposal's modes and log ratio.
    """
    state, modes, random = chain.state, proposal.modes, chain.random
    compute_mode_responsibilities(proposal, block, state.vector)
    source = target = select_index(proposal.responsibility, random.rng.random())
    if is_jump:
        target = select_index(modes.jump_probability[source], random.rng.random())
    proposal.source, proposal.target, proposal.log_ratio = source, target, -math.inf
    set_scaled(proposal.noise, 1.0, state.vector[block * proposal.noise.size :])
    log_ratio = propose_jump(proposal) if is_jump else _propose_slide(proposal, random)
    if (is_jump and target == source) or not is_feasible(state, proposal.noise):
        return False

    group_count, region_count = state.noise.shape
    first, last = get_block_groups(modes, source, group_count)
    log_ratio -= math.log(proposal.responsibility[source])
    log_ratio -= _compute_move_density(chain, is_jump, first, last)
    set_scaled(chain.saved_vector, 1.0, state.vector)
    for g in range(first, last):
        start = g * region_count if proposal.noise.size > region_count else 0
        set_scaled(proposal.old_noise[g], 1.0, state.noise[g])
        set_scaled(state.noise[g], 1.0, proposal.noise[start:])
    log_ratio += chain.hooks.transport_parameters(chain, proposal)
    log_ratio += _compute_move_density(chain, is_jump, first, last)
    compute_mode_responsibilities(proposal, block, state.vector)
    proposal.log_ratio = log_ratio = log_ratio + math.log(proposal.responsibility[target])
    if is_jump:
        forward, reverse = modes.jump_probability[source], modes.jump_probability[target]
        log_ratio += math.log(reverse[source] / forward[target])
    if not is_probe and accept_proposal(random, log_ratio):
        return True
    set_scaled(state.vector, 1.0, chain.saved_vector)
    return False


@step
def _compute_move_density(chain: Chain, is_jump: bool, first: int, last: int) -> float:
    density = compute_log_density(chain, chain.latent.fixed if is_jump else chain.data, first, last)
    if is_jump:
        density += chain.hooks.compute_row_log_likelihood(chain)
        density += chain.hooks.correct_row_log_likelihood(chain)
    return density


@step
def is_feasible(state: State, variances: Floats) -> bool:
    """Return True if a block's noise variances would all be positive."""
    for i in range(variances.size):
        if not variances[i] > get_noise_offset(state, i % state.noise.shape[1]) + 1e-12:
            return False
    return True


@step
def propose_jump(proposal: Proposal) -> float:
    """Give `proposal.noise` its standardised value in the target mode. Return the log Jacobian."""
    modes, source, target = proposal.modes, proposal.source, proposal.target
    set_combination(proposal.errors, 1.0, proposal.noise, -1.0, modes.centre[source])
    solve_lower(modes.root[source], proposal.errors)
    log_jacobian = 0.0
    for i in range(proposal.noise.size):
        error = sum_products(proposal.errors, modes.root[target, i])
        proposal.noise[i] = modes.centre[target, i] + error
        log_jacobian += math.log(modes.root[target, i, i] / modes.root[source, i, i])
    return log_jacobian


@step
def _propose_slide(proposal: Proposal, random: RandomSource) -> float:
    """Move one slow variance as if it were t4, and with it those that trade against it.

    A low-discrepancy sequence selects the variance, since at random some would wait long. Returns
    the log ratio of the proposal's densities.
    """
    modes, mode = proposal.modes, proposal.source
    block = modes.block[mode]
    proposal.slide_phase[block] = (proposal.slide_phase[block] + _GOLDEN_RATIO) % 1
    i = select_index(modes.slide_probability[mode], proposal.slide_phase[block])
    old = (proposal.noise[i] - modes.centre[mode, i]) / modes.sd[mode, i]
    variance = (4 + old**2) / (2 * random.rng.standard_gamma(2.5))  # of t4 as a scaled normal
    sd = math.sqrt((1 - _SLIDE_RELAXATION**2) * variance)
    new = _SLIDE_RELAXATION * old + sd * draw_standard_normal(random)
    add_scaled(proposal.noise, new - old, modes.slope[mode, i])
    return 2.5 * math.log((4 + new**2) / (4 + old**2))
