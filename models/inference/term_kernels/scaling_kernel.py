"""Update scaled loadings, L_j = L_0 A_j.

The weighted mean of the A_j is held at the identity, so each group's A_j moves against the largest
group's. They are updated once given the scores F, and once given F A_j', which mixes well where the
factors are strong.
"""

import math

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.inference.kernels.chain_records import Chain, Proposal
from groupfa.models.inference.kernels.expansion import combine_columns, combine_rows, set_prior_gram
from groupfa.models.inference.kernels.loading_regression import RIDGE, start_regression
from groupfa.models.inference.kernels.score_statistics import compute_unexplained_cross
from groupfa.models.inference.kernels.transport import map_vector
from groupfa.models.inference.term_kernels.loadings_kernel import (
    LoadingsKernel,
    PoolingRecord,
    rescale_common_loadings,
    scale_rows,
    update_departure_scale,
)
from groupfa.models.inference.term_kernels.term_kernel import Bindings, Move
from groupfa.models.likelihood.linear_algebra import (
    clear_rows,
    factorise_cholesky,
    solve_lower,
    solve_upper,
    sum_squares,
)
from groupfa.models.likelihood.random_source import draw_gaussian, draw_standard_normal
from groupfa.models.likelihood.state import StateViews
from groupfa.models.runtime.arrays import Floats, Floats1D, Floats2D, Floats3D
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
from groupfa.models.terms.loadings import ScaledLoadings


class ScalingRecord(Record):
    """An axis of length 2 is for the moving group and the largest one."""

    pooling: PoolingRecord
    scaling: Floats3D  # (G, C, C): A_j, transposed
    group_weights: Floats1D
    largest: int
    moving: int = 0
    matrices: Floats3D = zeros(2, "common", "common")
    changes: Floats2D = zeros(2, "common")  # accepted so far, in one column
    trial_change: Floats1D = zeros("common")
    square: Floats2D = zeros("common", "common")
    vector: Floats1D = zeros("common")


class ScaledLoadingsKernel(LoadingsKernel[ScaledLoadings]):
    term_class = ScaledLoadings
    invariant_parts = monitored_parts = ("scaling_scale",)

    def list_state_parts(self) -> dict[str, tuple[str | int, ...]]:
        return {
            "shared_loadings": ("common", "region"),
            "scaling": ("group", "common", "common"),
            "scaling_scale": (1,),
        }

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        chain.shared_loadings, weights = state["shared_loadings"], self.term.group_weights
        pooling = PoolingRecord(
            self.sizes,
            prior_precision=self.prior_precision,
            scale_precision=self.priors.scaling_scale**-2.0,
            scale=state["scaling_scale"],
        )
        record = ScalingRecord(
            self.sizes,
            pooling=pooling,
            scaling=state["scaling"],
            group_weights=weights,
            largest=weights.argmax(),
        )
        return {
            "compute_log_prior": (compute_scaled_prior, record),
            "rescale_parameters": (rescale_scaled_loadings, record),
            "update_loadings": (update_scaled_loadings, record),
            "shift_shared_loadings": (shift_scaled_loadings, record),
            "expand_factors": (expand_scaled_loadings, record),
            "add_expansion_terms": (add_scaling_terms, record),
            "compute_expansion_cost": (compute_scaling_cost, record),
            "follow_expansion": (follow_scaled_expansion, record),
            "transport_common_loadings": (transport_scaled_loadings, record),
        }

    def initialise(self, state: StateViews) -> None:
        state["scaling_scale"][:] = 0.1

    def restart(self, state: StateViews) -> None:
        state["shared_loadings"][:] = state["loadings"][0, : self.sizes["common"]]
        state["scaling"][:] = np.eye(self.sizes["common"])

    def leave_boundary(self, state: StateViews) -> None:
        state["scaling_scale"][:] = np.maximum(state["scaling_scale"], 0.02)

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        values = super().to_variables(state, rng)
        deviations = state["scaling"].mT - np.eye(self.sizes["common"])
        if self.term.has_scale:
            values["scaling_scale"] = state["scaling_scale"][..., 0]
            deviations /= state["scaling_scale"][..., None, None]
            if rng is not None:  # add the component that the likelihood ignores
                noise = rng.normal(size=deviations.shape)
                deviations += noise - self.term.centre_deviations(noise)
        pattern = self.unmix_loadings(state["shared_loadings"])
        return values | {"pattern": pattern, "scaling_deviations": deviations}


@step
def _get_precision(record: ScalingRecord) -> float:
    """Return the prior precision of the entries of A_j - I."""
    return record.pooling.scale[0] ** -2.0 if record.pooling.scale_precision > 0 else 0.0


@step
def _get_deviation(scaling: Floats, k: int, m: int) -> float:
    return scaling[k, m] - 1 if k == m else scaling[k, m]


@step
def _sum_deviation_squares(record: ScalingRecord) -> float:
    total = 0.0
    for g in range(len(record.scaling)):
        for k in range(record.vector.size):
            for m in range(record.vector.size):
                total += _get_deviation(record.scaling[g], k, m) ** 2
    return total


@step
def _get_partner(record: ScalingRecord, side: int) -> tuple[int, float]:
    """Return the moving group on side 0 and the largest on side 1, with its multiple of a move."""
    if side:
        weights = record.group_weights
        return record.largest, -weights[record.moving] / weights[record.largest]
    return record.moving, 1.0


@step
def _apply_scaling(record: ScalingRecord, chain: Chain, g: int, k: int) -> None:
    """Set column k of L_j = L_0 A_j."""
    fill_vector(chain.state.loadings[g, k], 0.0)
    for m in range(chain.common_count):
        add_scaled(chain.state.loadings[g, k], record.scaling[g, k, m], chain.shared_loadings[m])


@kernel
def compute_scaled_prior(record: ScalingRecord, chain: Chain) -> float:
    pooling = record.pooling
    total = pooling.prior_precision * sum_squares(chain.shared_loadings)
    total += _sum_deviation_squares(record) * _get_precision(record)
    return -(total + pooling.scale_precision * pooling.scale[0] ** 2) / 2


@kernel
def rescale_scaled_loadings(record: ScalingRecord, chain: Chain, factor: float) -> float:
    scale_rows(chain.shared_loadings, math.sqrt(factor))
    return rescale_common_loadings(chain, factor)


@kernel
def shift_scaled_loadings(record: ScalingRecord, chain: Chain) -> None:
    for k in range(chain.common_count):
        add_scaled(chain.shared_loadings[k], 1.0, chain.regression.shift[k])
    for g in range(len(record.scaling)):
        for k in range(chain.common_count):
            _apply_scaling(record, chain, g, k)


@kernel
def update_scaled_loadings(record: ScalingRecord, chain: Chain) -> None:
    group_count, count, pooling = len(record.scaling), chain.common_count, record.pooling
    for g in range(group_count):
        if g != record.largest:
            record.moving = g
            _regress_scaling(record, chain)
    for k in range(count):
        start_regression(chain.regression, k, pooling.prior_precision, chain.shared_loadings[k])
    for g in range(group_count):
        _add_scaled_data(record, chain, g)
    chain.hooks.solve_regression(chain, count)
    chain.hooks.shift_shared_loadings(chain)
    if pooling.scale_precision > 0 and not chain.holds_scales:
        squares = _sum_deviation_squares(record)
        stretch = update_departure_scale(pooling, chain, squares, (group_count - 1) * count**2)
        _stretch_scalings(record, chain, stretch)


@step
def _regress_scaling(record: ScalingRecord, chain: Chain) -> None:
    """Update A_j a column at a time, which loses little since the scores are nearly orthogonal."""
    shared, prior, shift, grams = (
        chain.shared_loadings,
        _get_precision(record),
        record.vector,
        record.matrices,
    )
    for side in range(2):
        weight = chain.woodbury.precision[_get_partner(record, side)[0]]
        for a in range(shift.size):
            for b in range(a + 1):
                grams[side, a, b] = sum_weighted_products(shared[a], shared[b], weight)
    for k in range(shift.size):
        fill_vector(shift, 0.0)
        clear_rows(record.square)
        for side in range(2):
            g, share = _get_partner(record, side)
            compute_unexplained_cross(chain, g, k)
            for a in range(shift.size):
                slope = sum_weighted_products(
                    shared[a], chain.scores.unexplained, chain.woodbury.precision[g]
                )
                shift[a] += share * (slope - prior * _get_deviation(record.scaling[g], k, a))
                squares = share**2 * chain.scores.scatter[g, k, k]
                add_scaled(record.square[a][: a + 1], squares, grams[side, a])
                record.square[a, a] += share**2 * max(prior, RIDGE)
        draw_gaussian(record.square, shift, chain.random)
        for side in range(2):
            g, share = _get_partner(record, side)
            add_scaled(record.scaling[g, k], share, shift)
            _apply_scaling(record, chain, g, k)


@step
def _add_scaled_data(record: ScalingRecord, chain: Chain, g: int) -> None:
    """Add group g to the regression for L_0, in which the scores are F A_j'."""
    scaling, half, row = record.scaling[g], record.square, record.vector
    regression, weight = chain.regression, chain.woodbury.precision[g]
    cross = chain.scores.unexplained
    clear_rows(half)
    for k in range(row.size):
        compute_unexplained_cross(chain, g, k)
        set_scaled(cross, cross, weight)
        fill_vector(row, 0.0)
        for m in range(row.size):
            add_scaled(regression.shift[m], scaling[k, m], cross)
            add_scaled(half[k], scaling[m, k], chain.scores.scatter[g, m])
        for m in range(row.size):
            add_scaled(row, half[k, m], scaling[m])
        for m in range(k + 1):
            add_scaled(regression.precision[k, m], row[m], weight)


@step
def _stretch_scalings(record: ScalingRecord, chain: Chain, stretch: float) -> None:
    """Multiply each A_j - I by `stretch`, and remove what rounding has added to their mean."""
    scaling, mean = record.scaling, record.vector
    for k in range(mean.size):
        fill_vector(mean, 0.0)
        for g in range(len(scaling)):
            add_scaled(mean, record.group_weights[g], scaling[g, k])
        for g in range(len(scaling)):
            set_combination(scaling[g, k], stretch, scaling[g, k], -stretch, mean)
            scaling[g, k, k] += 1
            _apply_scaling(record, chain, g, k)


@kernel
def expand_scaled_loadings(record: ScalingRecord, chain: Chain) -> None:
    group_count, _, region_count = chain.state.loadings.shape
    for g in range(group_count):
        if g != record.largest:
            record.moving = g
            _expand_scaling(record, chain)
    set_prior_gram(chain.expansion, record.pooling.prior_precision, chain.shared_loadings)
    chain.hooks.transform_factors(chain, group_count, 0, region_count)


@step
def _expand_scaling(record: ScalingRecord, chain: Chain) -> None:
    """Update A_j an entry at a time, against the scores so that F L' stays as it is.

    Column k of A_j gains A_j c, and each score f becomes f - c f_k / (1 + c_k). The scores follow
    once the whole column is done. Row a of `matrices` is column a of the inverse of A_j.
    """
    inverses, changes, count = record.matrices, record.changes, chain.common_count
    for side in range(2):
        _invert_scaling(
            record.scaling[_get_partner(record, side)[0]], inverses[side], record.square
        )
    for k in range(count):
        clear_rows(changes)
        for a in range(count):
            move = _draw_entry_move(record, chain, k, a)
            for side in range(2):
                g, share = _get_partner(record, side)
                record.scaling[g, k, a] += share * move
                add_scaled(changes[side], share * move, inverses[side, a])
        for side in range(2):
            g, change = _get_partner(record, side)[0], changes[side]
            _apply_scaling(record, chain, g, k)
            for a in range(count):
                add_scaled(inverses[side, a], -inverses[side, a, k] / (1 + change[k]), change)
            _transform_score_rows(chain.scores.colouring[g], k, change)
            for _ in range(2):
                _transform_score_rows(chain.scores.scatter[g], k, change)
                _transpose_matrix(chain.scores.scatter[g])


@step
def _draw_entry_move(record: ScalingRecord, chain: Chain, k: int, a: int) -> float:
    """Return a Metropolis move of one entry, proposed around a scoring step, or 0 if rejected."""
    current, mean, precision = _evaluate_entry(record, chain, k, a, 0.0)
    move = mean + draw_standard_normal(chain.random) / math.sqrt(precision)
    proposed, reverse_mean, reverse_precision = _evaluate_entry(record, chain, k, a, move)
    threshold = 0.0
    if chain.random.is_sampling:
        threshold = math.log(chain.random.rng.random() * math.sqrt(precision / reverse_precision))
        threshold -= precision * (move - mean) ** 2 / 2
        threshold += reverse_precision * (move + reverse_mean) ** 2 / 2
    return move if proposed - current > threshold else 0.0


@step
def _evaluate_entry(
    record: ScalingRecord, chain: Chain, k: int, a: int, move: float
) -> tuple[float, float, float]:
    """Return the log density, a scoring step and the information, with one entry moved."""
    prior, density, slope, information = _get_precision(record), 0.0, 0.0, RIDGE
    for side in range(2):
        (g, share), change = _get_partner(record, side), record.trial_change
        count, scatter = chain.data.subject_count[g], chain.scores.scatter[g, k]
        direction = record.matrices[side, a]
        set_combination(change, 1.0, record.changes[side], share * move, direction)
        stretch, offset = 1 + change[k], _get_deviation(record.scaling[g], k, a) + share * move
        linear, length = sum_products(change, scatter) / stretch, sum_products(change, change)
        rate, overlap = direction[k] / stretch, sum_products(change, direction)
        variance = scatter[k] / stretch**2
        density += (
            linear - (count * math.log(stretch**2) + length * variance + prior * offset**2) / 2
        )
        gain = sum_products(direction, scatter) / stretch - (count + linear) * rate
        slope += share * (gain + (length * rate - overlap) * variance - prior * offset)
        curvature = sum_products(direction, direction) - 2 * overlap * rate + (length + 1) * rate**2
        information += share**2 * (count * curvature + prior)
    return density, slope / information, information


@step
def _invert_scaling(scaling: Floats, inverse: Floats, root: Floats) -> None:
    for k in range(len(scaling)):
        for m in range(len(scaling)):
            root[k, m], inverse[m, k] = sum_products(scaling[k], scaling[m]), scaling[k, m]
        root[k, k] += 1e-12
    factorise_cholesky(root, len(scaling), 0.0)
    for a in range(len(scaling)):
        solve_lower(root, inverse[a])
        solve_upper(root, inverse[a])


@step
def _transform_score_rows(rows: Floats, k: int, change: Floats) -> None:
    set_scaled(rows[k], 1 / (1 + change[k]), rows[k])
    for m in range(change.size):
        if m != k:
            add_scaled(rows[m], -change[m], rows[k])


@step
def _transpose_matrix(matrix: Floats) -> None:
    for k in range(len(matrix)):
        for m in range(k):
            matrix[k, m], matrix[m, k] = matrix[m, k], matrix[k, m]


@kernel
def add_scaling_terms(record: ScalingRecord, chain: Chain, k: int, m: int) -> None:
    """Add the prior of the A_j, which a map T of all groups' factors takes to T⁻¹ A_j T.

    This leaves out the entry (m, k), which a rescaling keeps and a shear changes by a square.
    """
    expansion, prior = chain.expansion, _get_precision(record)
    for g in range(len(record.scaling)):
        scaling = record.scaling[g]
        for i in range(len(scaling)):
            source, target = 0.0 if i == m else scaling[m, i], 0.0 if i == k else scaling[i, k]
            expansion.growing += prior * source**2
            expansion.shrinking += prior * target**2
            expansion.linear += prior * target * _get_deviation(scaling, i, m)
            expansion.linear -= prior * source * _get_deviation(scaling, k, i)


@kernel
def compute_scaling_cost(
    record: ScalingRecord, chain: Chain, k: int, m: int, keep: float, mix: float
) -> float:
    """Return the log prior that a shear loses by the entry that `add_scaling_terms` leaves out."""
    total = 0.0
    for g in range(len(record.scaling) if k != m else 0):
        scaling = record.scaling[g]
        change = mix * (scaling[m, m] - scaling[k, k] - mix * scaling[m, k])
        total += (scaling[k, m] + change) ** 2 - scaling[k, m] ** 2
    return _get_precision(record) * total / 2


@kernel
def follow_scaled_expansion(
    record: ScalingRecord, chain: Chain, k: int, m: int, keep: float, mix: float
) -> None:
    combine_rows(chain.shared_loadings, k, m, keep, mix)
    for g in range(len(record.scaling)):
        combine_rows(record.scaling[g], k, m, keep, mix)
        combine_columns(record.scaling[g], chain.common_count, m, k, 1 / keep, -mix)


@kernel
def transport_scaled_loadings(
    record: ScalingRecord, chain: Chain, proposal: Proposal, slot: int
) -> None:
    """Map L_0, and give each A_j the change from the source mode's to the target's."""
    typical, coordinates, change = proposal.modes.scaling, record.square, record.vector
    for k in range(change.size):
        map_vector(chain.shared_loadings[k], proposal)
        set_scaled(coordinates[k], 1.0, proposal.coordinates)  # which the move does not change
    for g in range(len(record.scaling)):
        for k in range(change.size):
            fill_vector(change, 0.0)
            for m in range(change.size if proposal.source != proposal.target else 0):
                add_scaled(change, coordinates[k, m], typical[proposal.target, g, m])
                add_scaled(change, -coordinates[k, m], typical[proposal.source, g, m])
            for m in range(change.size):
                record.scaling[g, k, m] += sum_products(change, coordinates[m])
            _apply_scaling(record, chain, g, k)
