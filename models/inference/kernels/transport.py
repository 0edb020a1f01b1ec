"""Transport the loadings when Ψ takes a long step.

Given Ψ, the whitened loadings Ψ^-1/2 L lie near the leading eigenvectors of Ψ^-1/2 S Ψ^-1/2, with
white errors around them. A frame is those K directions and the loadings' scale along them. Mapping
the old frame to the new one is linear and invertible, and leaves the loadings as typical of the new
Ψ as they were of the old. A frame need only be a fixed function of Ψ and the mode: the Metropolis
test corrects any error in it.
"""

import math

from groupfa.models.inference.kernels.chain_records import Chain, ModeMap, Proposal
from groupfa.models.likelihood.linear_algebra import (
    add_weighted_rows,
    clear_rows,
    factorise_cholesky,
    solve_lower,
    sum_logs,
)
from groupfa.models.likelihood.state import State
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.simd import (
    add_scaled,
    fill_vector,
    set_quotient,
    set_root_quotient,
    set_scaled,
    sum_products,
    sum_weighted_products,
)


@kernel
def transport_by_frames(state: State, chain: Chain, proposal: Proposal) -> float:
    """Move `state` from `proposal.old_noise` to its own, and return the log Jacobian.

    The groups' common loadings each follow their own frame, or jointly the pooled one. Any others
    follow their group's. Between modes, the locations' errors are transported too.
    """
    modes, (group_count, factor_count, _) = proposal.modes, state.loadings.shape
    first, last = get_block_groups(modes, proposal.source, group_count)
    probability, is_jump = chain.joint_transport_probability, proposal.source != proposal.target
    is_joint = chain.random.rng.random() < probability if 0 < probability < 1 else probability > 0
    has_shared_locations = len(state.location) > group_count or not chain.has_group_means
    if is_joint or (is_jump and has_shared_locations and modes.block_count == 1):
        last = group_count + 1
    if is_joint and factor_count == chain.common_count:
        first = group_count
    log_jacobian = 0.0
    for slot in range(first, last):
        log_determinant = _prepare_frames(state, proposal, slot)
        for k in range(chain.common_count, factor_count if slot < group_count else 0):
            map_vector(state.loadings[slot, k], proposal)
            log_jacobian += log_determinant
        if (slot == group_count) == is_joint:
            chain.hooks.transport_common_loadings(chain, proposal, slot)
            log_jacobian += chain.common_count * log_determinant
        for index in range(len(state.location) if is_jump else 0):
            is_group_mean = index < group_count and chain.has_group_means
            if slot == (index if is_group_mean and not is_joint else group_count):
                add_scaled(state.location[index], -1.0, modes.location[proposal.source, index])
                map_vector(state.location[index], proposal)
                add_scaled(state.location[index], 1.0, modes.location[proposal.target, index])
                if is_group_mean or not 0 < index < group_count:  # a shared mean counts once
                    log_jacobian += log_determinant
    return log_jacobian


@step
def get_block_groups(modes: ModeMap, mode: int, group_count: int) -> tuple[int, int]:
    """Return the range of groups whose parameters a move in `mode` changes."""
    return (modes.block[mode], modes.block[mode] + 1) if modes.block_count > 1 else (0, group_count)


@step
def get_slot_groups(slot: int, group_count: int) -> tuple[int, int]:
    """Return the range of groups in `slot`, which is all of them if it equals `group_count`."""
    return (0, group_count) if slot == group_count else (slot, slot + 1)


@step
def map_vector(vector: Floats, proposal: Proposal) -> None:
    """Rescale the part of `vector` in the old basis onto the new one, and reflect the rest."""
    old, new, coordinates = proposal.basis[0], proposal.basis[1], proposal.coordinates
    set_scaled(vector, vector, proposal.whitener[0])
    for k in range(len(old)):
        coordinates[k] = sum_products(old[k], vector)
        add_scaled(vector, -coordinates[k], old[k])
    _reflect_vector(vector, proposal.reflections, len(old))
    solve_lower(proposal.scale[0], coordinates)
    for k in range(len(old)):
        add_scaled(vector, sum_products(proposal.scale[1, k], coordinates), new[k])
    set_quotient(vector, vector, proposal.whitener[1])


@step
def _prepare_frames(state: State, proposal: Proposal, slot: int) -> float:
    """Prepare `map_vector` for one slot, and return its log determinant."""
    counts, (first, last) = proposal.modes.subject_count, get_slot_groups(slot, len(state.noise))
    log_determinant = 0.0
    for side in range(2):
        whitener, noise = proposal.whitener[side], state.noise if side else proposal.old_noise
        fill_vector(whitener, 0.0)
        for g in range(first, last):
            add_scaled(whitener, counts[g] / counts[slot], noise[g])
        log_volume = sum_logs(whitener) / 2
        set_root_quotient(whitener, 1.0, whitener)
        _compute_basis(proposal, slot, side)
        log_volume += _compute_scale(proposal, slot, side)
        log_determinant += log_volume if side else -log_volume
    for k in range(len(proposal.reflections)):
        normal, new = proposal.reflections[k], proposal.basis[1, k]
        set_scaled(normal, 1.0, proposal.basis[0, k])
        _reflect_vector(normal, proposal.reflections, k)
        add_scaled(normal, math.copysign(1.0, sum_products(normal, new)), new)
        set_scaled(normal, 1 / math.sqrt(sum_products(normal, normal)), normal)
    return log_determinant


@step
def _compute_basis(proposal: Proposal, slot: int, side: int) -> None:
    """One power step from the mode's loadings gives the frame's span."""
    whitener, basis, span = proposal.whitener[side], proposal.basis[side], proposal.span
    typical = proposal.modes.loadings[proposal.target if side else proposal.source, slot]
    for k in range(len(basis)):
        set_scaled(proposal.vector, typical[k], whitener)
        set_scaled(proposal.vector, proposal.vector, whitener)
        fill_vector(span[k], 0.0)
        add_weighted_rows(span[k], 1.0, proposal.vector, proposal.modes.covariance[slot])
        set_scaled(span[k], span[k], whitener)
    _orthonormalise_rows(span)
    # Within that span, the basis follows the mode's own factors, so that an error in one
    # factor's loadings stays with that factor.
    clear_rows(basis)
    for k in range(len(basis)):
        for m in range(len(basis)):
            add_scaled(basis[k], sum_weighted_products(span[m], typical[k], whitener), span[m])
    _orthonormalise_rows(basis)


@step
def _compute_scale(proposal: Proposal, slot: int, side: int) -> float:
    """Set the root of the common variance along the basis, and return its log determinant."""
    whitener, basis, scale = proposal.whitener[side], proposal.basis[side], proposal.scale[side]
    (factor_count, region_count), modes = basis.shape, proposal.modes
    clear_rows(scale)
    for k in range(factor_count):
        set_scaled(proposal.vector, basis[k], whitener)
        fill_vector(proposal.image, 0.0)
        add_weighted_rows(proposal.image, 1.0, proposal.vector, modes.covariance[slot])
        for m in range(k + 1):
            scale[k, m] = sum_weighted_products(proposal.image, basis[m], whitener)
        scale[k, k] -= 1
    return factorise_cholesky(
        scale, factor_count, math.sqrt(region_count / modes.subject_count[slot])
    )


@step
def _orthonormalise_rows(rows: Floats) -> None:
    """Apply Gram-Schmidt from the last row, which leaves the coordinates lower triangular."""
    for k in range(len(rows) - 1, -1, -1):
        for _ in range(2):
            for m in range(k + 1, len(rows)):
                add_scaled(rows[k], -sum_products(rows[k], rows[m]), rows[m])
        set_scaled(rows[k], 1 / math.sqrt(sum_products(rows[k], rows[k])), rows[k])


@step
def _reflect_vector(vector: Floats, normals: Floats, count: int) -> None:
    for k in range(count):
        add_scaled(vector, -2 * sum_products(vector, normals[k]), normals[k])
