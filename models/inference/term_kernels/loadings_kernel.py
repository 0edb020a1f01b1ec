"""Update the common factors' loadings, where they are free, shared or partly pooled."""

import math

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.data.pairing import mix_pairs
from groupfa.models.inference.kernels.chain_records import Chain, Proposal
from groupfa.models.inference.kernels.expansion import combine_rows, set_prior_gram
from groupfa.models.inference.kernels.hierarchical_scales import draw_stretch, update_centred_scale
from groupfa.models.inference.kernels.loading_regression import (
    add_group_data,
    shift_group_loadings,
    start_regression,
)
from groupfa.models.inference.kernels.score_statistics import compute_unexplained_cross
from groupfa.models.inference.kernels.transport import get_slot_groups, map_vector
from groupfa.models.inference.term_kernels.term_kernel import ALL_MOVES, Bindings, Move, TermKernel
from groupfa.models.likelihood.linear_algebra import sum_squares
from groupfa.models.likelihood.random_source import draw_standard_normal
from groupfa.models.likelihood.state import StateViews
from groupfa.models.runtime.arrays import Floats, Floats1D, Floats2D
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import (
    add_scaled,
    fill_vector,
    set_combination,
    set_scaled,
    sum_products,
    sum_weighted_products,
)
from groupfa.models.terms.loadings import FreeLoadings, Loadings, PartialLoadings, SharedLoadings


class LoadingsRecord(Record):
    prior_precision: float
    copy_count: int  # the number of sets of loadings that have that prior


class PoolingRecord(Record):
    """For loadings that depart from `Chain.shared_loadings` by a learnt scale."""

    prior_precision: float
    scale_precision: float
    scale: Floats1D  # (1,)
    departure: Floats2D = zeros("common", "region")  # one group's L_j - L_0


class LoadingsKernel[T: Loadings](TermKernel[T]):
    permitted_moves = ~Move.SEPARATE_MODES

    @property
    def prior_precision(self) -> float:
        return self.term.prior.scale**-2.0

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        return {"loadings": self.unmix_loadings(state["loadings"][..., : self.sizes["common"], :])}

    def unmix_loadings(self, loadings: Floats) -> Floats:
        """Convert the kernels' (..., factor, region) to the model's (..., region, factor)."""
        return mix_pairs(loadings, self.specification.pairs).mT


class FreeLoadingsKernel(LoadingsKernel[FreeLoadings]):
    term_class = FreeLoadings
    permitted_moves = ALL_MOVES

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        chain.joint_transport_probability = 0.0
        record = LoadingsRecord(
            prior_precision=self.prior_precision, copy_count=self.sizes["group"]
        )
        return _bind_unpooled_hooks(record) | {"update_loadings": (update_free_loadings, record)}


class SharedLoadingsKernel(LoadingsKernel[SharedLoadings]):
    term_class = SharedLoadings

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        chain.shared_loadings = state["loadings"][0, : self.sizes["common"]]
        record = LoadingsRecord(prior_precision=self.prior_precision, copy_count=1)
        return _bind_unpooled_hooks(record) | {
            "update_loadings": (update_shared_loadings, record),
            "shift_shared_loadings": (shift_shared_loadings, record),
        }

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        values = super().to_variables(state, rng)
        return values | self.term.recover_variables(values)


class PartialLoadingsKernel(LoadingsKernel[PartialLoadings]):
    term_class = PartialLoadings
    invariant_parts = monitored_parts = ("deviation_scale",)

    def list_state_parts(self) -> dict[str, tuple[str | int, ...]]:
        return {"shared_loadings": ("common", "region"), "deviation_scale": (1,)}

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        chain.shared_loadings, chain.joint_transport_probability = state["shared_loadings"], 0.5
        record = PoolingRecord(
            self.sizes,
            prior_precision=self.prior_precision,
            scale_precision=self.priors.deviation_scale**-2.0,
            scale=state["deviation_scale"],
        )
        return {
            "compute_log_prior": (compute_partial_prior, record),
            "rescale_parameters": (rescale_partial_loadings, record),
            "update_loadings": (update_partial_loadings, record),
            "shift_shared_loadings": (shift_partial_loadings, record),
            "expand_factors": (expand_partial_loadings, record),
            "follow_expansion": (follow_partial_expansion, record),
            "transport_common_loadings": (transport_partial_loadings, record),
        }

    def initialise(self, state: StateViews) -> None:
        state["deviation_scale"][:] = 0.1

    def restart(self, state: StateViews) -> None:
        state["shared_loadings"][:] = state["loadings"][0, : self.sizes["common"]]

    def leave_boundary(self, state: StateViews) -> None:
        state["deviation_scale"][:] = np.maximum(state["deviation_scale"], 0.02)

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        return super().to_variables(state, rng) | {
            "shared_loadings": self.unmix_loadings(state["shared_loadings"]),
            "deviation_scale": state["deviation_scale"][..., 0],
        }


def _bind_unpooled_hooks(record: LoadingsRecord) -> Bindings:
    return {
        "compute_log_prior": (compute_loadings_prior, record),
        "rescale_parameters": (rescale_loadings, record),
        "expand_factors": (expand_loadings, record),
        "transport_common_loadings": (transport_loadings, record),
    }


@kernel
def compute_loadings_prior(record: LoadingsRecord, chain: Chain) -> float:
    total = 0.0
    for g in range(record.copy_count):
        total += sum_squares(chain.state.loadings[g][: chain.common_count])
    return -record.prior_precision * total / 2


@kernel
def rescale_loadings(record: LoadingsRecord, chain: Chain, factor: float) -> float:
    return record.copy_count * rescale_common_loadings(chain, factor)


@step
def rescale_common_loadings(chain: Chain, factor: float) -> float:
    """Multiply every L_j by √factor, and return the log Jacobian for one of them."""
    loadings = chain.state.loadings
    for g in range(len(loadings)):
        scale_rows(loadings[g][: chain.common_count], math.sqrt(factor))
    return chain.common_count * loadings.shape[2] * math.log(factor) / 2


@step
def scale_rows(rows: Floats, factor: float) -> None:
    for k in range(len(rows)):
        set_scaled(rows[k], factor, rows[k])


@kernel
def update_free_loadings(record: LoadingsRecord, chain: Chain) -> None:
    for g in range(record.copy_count):
        for k in range(chain.common_count):
            start_regression(
                chain.regression, k, record.prior_precision, chain.state.loadings[g, k]
            )
        _regress_group(chain, g)


@step
def _regress_group(chain: Chain, g: int) -> None:
    add_group_data(chain, g, 0, chain.common_count)
    chain.hooks.solve_regression(chain, chain.common_count)
    shift_group_loadings(chain, g, 0, chain.common_count)


@kernel
def update_shared_loadings(record: LoadingsRecord, chain: Chain) -> None:
    _regress_all_groups(chain, record.prior_precision)


@step
def _regress_all_groups(chain: Chain, prior_precision: float) -> None:
    """Shift L_0, and every group's common loadings with it."""
    for k in range(chain.common_count):
        start_regression(chain.regression, k, prior_precision, chain.shared_loadings[k])
    for g in range(len(chain.state.loadings)):
        add_group_data(chain, g, 0, chain.common_count)
    chain.hooks.solve_regression(chain, chain.common_count)
    chain.hooks.shift_shared_loadings(chain)


@kernel
def shift_shared_loadings(record: LoadingsRecord, chain: Chain) -> None:
    for g in range(len(chain.state.loadings)):
        shift_group_loadings(chain, g, 0, chain.common_count)


@kernel
def expand_loadings(record: LoadingsRecord, chain: Chain) -> None:
    group_count, _, region_count = chain.state.loadings.shape
    for g in range(record.copy_count):
        loadings = chain.state.loadings[g][: chain.common_count]
        set_prior_gram(chain.expansion, record.prior_precision, loadings)
        group = group_count if chain.shared_loadings.size else g
        chain.hooks.transform_factors(chain, group, 0, region_count)


@kernel
def transport_loadings(record: LoadingsRecord, chain: Chain, proposal: Proposal, slot: int) -> None:
    first, last = get_slot_groups(slot, len(chain.state.loadings))
    for g in range(first, last):
        for k in range(chain.common_count):
            map_vector(chain.state.loadings[g, k], proposal)


@step
def set_departure(record: PoolingRecord, chain: Chain, g: int) -> None:
    for k in range(chain.common_count):
        loadings = chain.state.loadings[g, k]
        set_combination(record.departure[k], 1.0, loadings, -1.0, chain.shared_loadings[k])


@step
def _sum_departure_squares(record: PoolingRecord, chain: Chain) -> float:
    total = 0.0
    for g in range(len(chain.state.loadings)):
        set_departure(record, chain, g)
        total += sum_squares(record.departure)
    return total


@kernel
def compute_partial_prior(record: PoolingRecord, chain: Chain) -> float:
    total = record.prior_precision * sum_squares(chain.shared_loadings)
    total += _sum_departure_squares(record, chain) / record.scale[0] ** 2
    return -(total + record.scale_precision * record.scale[0] ** 2) / 2


@kernel
def rescale_partial_loadings(record: PoolingRecord, chain: Chain, factor: float) -> float:
    record.scale[0] *= math.sqrt(factor)
    scale_rows(chain.shared_loadings, math.sqrt(factor))
    return rescale_common_loadings(chain, factor) + math.log(factor) / 2


@kernel
def update_partial_loadings(record: PoolingRecord, chain: Chain) -> None:
    """Update L_0 given L_j and then given Δ_j, which mixes well however the groups differ."""
    loadings, shared, pull = chain.state.loadings, chain.shared_loadings, record.scale[0] ** -2.0
    for g in range(len(loadings)):
        set_departure(record, chain, g)
        for k in range(len(shared)):
            start_regression(chain.regression, k, pull, record.departure[k])
        _regress_group(chain, g)
    precision = record.prior_precision + len(loadings) * pull
    for k in range(len(shared)):
        for d in range(shared.shape[1]):
            shared[k, d] = draw_standard_normal(chain.random) / math.sqrt(precision)
        for g in range(len(loadings)):
            add_scaled(shared[k], pull / precision, loadings[g, k])
    _regress_all_groups(chain, record.prior_precision)
    if chain.holds_scales:
        return
    squares = _sum_departure_squares(record, chain)
    stretch = update_departure_scale(record, chain, squares, len(loadings) * shared.size)
    for g in range(len(loadings)):
        for k in range(len(shared)):
            set_combination(loadings[g, k], stretch, loadings[g, k], 1 - stretch, shared[k])


@step
def update_departure_scale(
    record: PoolingRecord, chain: Chain, squares: float, count: int
) -> float:
    """Update the scale, and return the factor by which every L_j - L_0 must then be multiplied."""
    prior, departure = record.scale_precision, record.departure
    scale = update_centred_scale(record.scale[0], prior, squares, count, chain.random)
    linear = precision = 0.0
    for g in range(len(chain.state.loadings)):
        set_departure(record, chain, g)
        weight = chain.woodbury.precision[g]
        for k in range(len(departure)):
            compute_unexplained_cross(chain, g, k)
            linear += sum_weighted_products(departure[k], chain.scores.unexplained, weight)
            for m in range(k + 1):
                overlap = sum_weighted_products(departure[k], departure[m], weight)
                precision += (1 if m == k else 2) * chain.scores.scatter[g, k, m] * overlap
    stretch = draw_stretch(scale, prior, linear, precision, chain.random)
    record.scale[0] = scale * abs(stretch)
    return stretch


@kernel
def shift_partial_loadings(record: PoolingRecord, chain: Chain) -> None:
    for k in range(chain.common_count):
        add_scaled(chain.shared_loadings[k], 1.0, chain.regression.shift[k])
    for g in range(len(chain.state.loadings)):
        shift_group_loadings(chain, g, 0, chain.common_count)


@kernel
def expand_partial_loadings(record: PoolingRecord, chain: Chain) -> None:
    """Move each group's factors against L_0, and then all groups' with it."""
    expansion, shared, pull = chain.expansion, chain.shared_loadings, record.scale[0] ** -2.0
    (group_count, _, region_count), count = chain.state.loadings.shape, chain.common_count
    for g in range(group_count):
        loadings = chain.state.loadings[g][:count]
        set_prior_gram(expansion, pull, loadings)
        for k in range(count):
            for m in range(count):
                expansion.pull[k, m] = pull * sum_products(loadings[k], shared[m])
        chain.hooks.transform_factors(chain, g, 0, region_count)
    set_prior_gram(expansion, record.prior_precision, shared)
    for g in range(group_count):
        set_departure(record, chain, g)
        for k in range(count):
            for m in range(count):
                expansion.gram[k, m] += pull * sum_products(
                    record.departure[k], record.departure[m]
                )
    chain.hooks.transform_factors(chain, group_count, 0, region_count * (group_count + 1))


@kernel
def follow_partial_expansion(
    record: PoolingRecord, chain: Chain, k: int, m: int, keep: float, mix: float
) -> None:
    if chain.expansion.group == len(chain.state.loadings):
        combine_rows(chain.shared_loadings, k, m, keep, mix)


@kernel
def transport_partial_loadings(
    record: PoolingRecord, chain: Chain, proposal: Proposal, slot: int
) -> None:
    """Shift the slot's loadings, and L_0 with them, as their mean is mapped."""
    loadings, counts = chain.state.loadings, proposal.modes.subject_count
    (first, last), mean, shift = (
        get_slot_groups(slot, len(loadings)),
        proposal.vector,
        proposal.image,
    )
    for k in range(chain.common_count):
        fill_vector(mean, 0.0)
        for g in range(first, last):
            add_scaled(mean, counts[g] / counts[slot], loadings[g, k])
        set_scaled(shift, 1.0, mean)
        map_vector(shift, proposal)
        add_scaled(shift, -1.0, mean)
        for g in range(first, last):
            add_scaled(loadings[g, k], 1.0, shift)
        add_scaled(chain.shared_loadings[k], (last - first) / len(loadings), shift)
        if slot == len(loadings) and proposal.source != proposal.target:
            _add_typical_departures(chain, proposal, k, proposal.source, -1.0)
            _add_typical_departures(chain, proposal, k, proposal.target, 1.0)


@step
def _add_typical_departures(
    chain: Chain, proposal: Proposal, k: int, mode: int, sign: float
) -> None:
    """Add `sign` times the groups' departures from their mean that are typical of `mode`.

    `map_vector` has left factor k's coordinates in the frame, which the move does not change.
    """
    group_count, typical = len(chain.state.loadings), proposal.modes.loadings[mode]
    for m in range(chain.common_count):
        weight = sign * proposal.coordinates[m]
        for g in range(group_count):
            set_combination(
                proposal.vector, weight, typical[g, m], -weight, typical[group_count, m]
            )
            add_scaled(chain.state.loadings[g, k], 1.0, proposal.vector)
            add_scaled(chain.shared_loadings[k], 1 / group_count, proposal.vector)
