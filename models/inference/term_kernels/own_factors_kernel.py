"""Update the loadings and scales of the factors that only one group has."""

import math

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.data.pairing import mix_pairs
from groupfa.models.inference.kernels.chain_records import Chain
from groupfa.models.inference.kernels.expansion import set_prior_gram
from groupfa.models.inference.kernels.hierarchical_scales import draw_stretch, update_centred_scale
from groupfa.models.inference.kernels.loading_regression import (
    add_group_data,
    shift_group_loadings,
    solve_unconstrained,
    start_regression,
)
from groupfa.models.inference.kernels.log_density import compute_log_density
from groupfa.models.inference.kernels.score_statistics import compute_unexplained_cross
from groupfa.models.inference.term_kernels.term_kernel import Bindings, Move, TermKernel
from groupfa.models.likelihood.linear_algebra import clear_rows
from groupfa.models.likelihood.random_source import accept_proposal, draw_standard_normal
from groupfa.models.likelihood.state import StateViews
from groupfa.models.runtime.arrays import Floats1D, Floats2D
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
from groupfa.models.terms.own_factors import OwnFactors


class OwnFactorsRecord(Record):
    scale_precision: float  # zero makes the loadings' prior flat
    scale: Floats2D  # (G, K - C)
    signs: Floats1D = zeros("group")  # of one own factor, against the largest group's
    mean: Floats1D = zeros("region")  # of that factor over the groups
    change: Floats1D = zeros("region")


class OwnFactorsKernel(TermKernel[OwnFactors]):
    term_class = OwnFactors
    permitted_moves = ~Move.SEPARATE_MODES
    invariant_parts = ("own_scale",)

    def list_state_parts(self) -> dict[str, tuple[str | int, ...]]:
        return {"own_scale": ("group", self.term.extra_factor_count)}

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        precision = self.priors.own_scale**-2.0
        record = OwnFactorsRecord(self.sizes, scale_precision=precision, scale=state["own_scale"])
        hooks: Bindings = {
            "compute_log_prior": (compute_own_prior, record),
            "rescale_parameters": (rescale_own_loadings, record),
            "update_loadings": (update_own_loadings, record),
            "expand_factors": (expand_own_factors, record),
        }
        if Move.EXCHANGE in moves:
            hooks["update_marginally"] = exchange_factors, record
        return hooks

    def restart(self, state: StateViews) -> None:
        state["own_scale"][:] = 0.3

    def leave_boundary(self, state: StateViews) -> None:
        state["own_scale"][:] = np.maximum(state["own_scale"], 0.02)

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        mixed, scale = state["loadings"][..., self.sizes["common"] :, :], state["own_scale"]
        values = {"own_loadings": mix_pairs(mixed, self.specification.pairs).mT}
        if self.term.has_scale:
            values |= {
                "own_scale": scale,
                "own_directions": values["own_loadings"] / scale[..., None, :],
            }
        return values


@step
def _get_precision(record: OwnFactorsRecord, g: int, index: int) -> float:
    """Return the prior precision of the loadings of group g's own factor `index`."""
    return record.scale[g, index] ** -2.0 if record.scale_precision > 0 else 0.0


@kernel
def compute_own_prior(record: OwnFactorsRecord, chain: Chain) -> float:
    total = 0.0
    for g in range(len(record.scale)):
        for index in range(record.scale.shape[1]):
            loadings = chain.state.loadings[g, chain.common_count + index]
            total += _get_precision(record, g, index) * sum_products(loadings, loadings)
            total += record.scale_precision * record.scale[g, index] ** 2
    return -total / 2


@kernel
def rescale_own_loadings(record: OwnFactorsRecord, chain: Chain, factor: float) -> float:
    for g in range(len(record.scale)):
        set_scaled(record.scale[g], math.sqrt(factor), record.scale[g])
        for k in range(chain.common_count, chain.state.loadings.shape[1]):
            set_scaled(chain.state.loadings[g, k], math.sqrt(factor), chain.state.loadings[g, k])
    return record.scale.size * math.log(factor) / 2


@kernel
def update_own_loadings(record: OwnFactorsRecord, chain: Chain) -> None:
    (group_count, count), first = record.scale.shape, chain.common_count
    for g in range(group_count):
        for index in range(count):
            loadings = chain.state.loadings[g, first + index]
            start_regression(chain.regression, index, _get_precision(record, g, index), loadings)
        add_group_data(chain, g, first, count)
        solve_unconstrained(chain.regression, count, chain.random)
        shift_group_loadings(chain, g, first, count)
        if record.scale_precision > 0 and not chain.holds_scales:
            for index in range(count):
                _update_scale(record, chain, g, index)


@step
def _update_scale(record: OwnFactorsRecord, chain: Chain, g: int, index: int) -> None:
    k, prior, weight = (
        chain.common_count + index,
        record.scale_precision,
        chain.woodbury.precision[g],
    )
    loadings = chain.state.loadings[g, k]
    squares = sum_products(loadings, loadings)
    scale = update_centred_scale(
        record.scale[g, index], prior, squares, loadings.size, chain.random
    )
    compute_unexplained_cross(chain, g, k)
    linear = sum_weighted_products(loadings, chain.scores.unexplained, weight)
    precision = sum_weighted_products(loadings, loadings, weight) * chain.scores.scatter[g, k, k]
    stretch = draw_stretch(scale, prior, linear, precision, chain.random)
    record.scale[g, index] = scale * abs(stretch)
    set_scaled(loadings, stretch, loadings)


@kernel
def expand_own_factors(record: OwnFactorsRecord, chain: Chain) -> None:
    loadings, first = chain.state.loadings, chain.common_count
    for g in range(len(loadings)):
        set_prior_gram(chain.expansion, 1.0, loadings[g])
        for index in range(record.scale.shape[1]):
            chain.expansion.gram_weight[first + index] = _get_precision(record, g, index)
        chain.hooks.transform_factors(chain, g, first, loadings.shape[2])


@kernel
def exchange_factors(record: OwnFactorsRecord, chain: Chain) -> None:
    """Make Metropolis rotations of each column of L_0 against the groups' mean of one own factor.

    Where the groups' own factors are alike, or one group is most of the cohort, that changes the
    density little. Updates given the scores take hundreds of sweeps to cross such a ridge.
    """
    state, random, counts = chain.state, chain.random, chain.data.subject_count
    m = chain.common_count + int(random.rng.random() * record.scale.shape[1])
    largest, total = 0, 0.0
    for g in range(counts.size):
        total += counts[g]
        largest = g if counts[g] > counts[largest] else largest
    current = compute_log_density(chain, chain.data, 0, counts.size)
    for k in range(chain.common_count):
        set_scaled(chain.saved_vector, 1.0, state.vector)
        _align_signs(record, chain, m, largest)
        fill_vector(record.mean, 0.0)
        for g in range(counts.size):
            add_scaled(record.mean, record.signs[g] * counts[g] / total, state.loadings[g, m])
        angle = 0.5 * 10 ** -random.rng.random() * draw_standard_normal(random)
        cosine, sine, shared = math.cos(angle), math.sin(angle), chain.shared_loadings[k]
        clear_rows(chain.regression.shift)
        set_combination(chain.regression.shift[k], cosine - 1, shared, sine, record.mean)
        set_combination(record.change, cosine - 1, record.mean, -sine, shared)
        chain.hooks.shift_shared_loadings(chain)
        for g in range(counts.size):
            add_scaled(state.loadings[g, m], record.signs[g], record.change)
        proposed = compute_log_density(chain, chain.data, 0, counts.size)
        is_reversible = not _align_signs(record, chain, m, largest)
        if is_reversible and accept_proposal(random, proposed - current):
            current = proposed
        else:
            set_scaled(state.vector, 1.0, chain.saved_vector)
    chain.scores.is_current = False


@step
def _align_signs(record: OwnFactorsRecord, chain: Chain, m: int, largest: int) -> bool:
    """Set the signs that make each group's factor m agree with `largest`'s. Did any change?"""
    loadings, has_changed = chain.state.loadings, False
    for g in range(len(loadings)):
        sign = math.copysign(1.0, sum_products(loadings[g, m], loadings[largest, m]))
        has_changed |= sign != record.signs[g]
        record.signs[g] = sign
    return has_changed
