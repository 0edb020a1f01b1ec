"""Update the means and the covariates' effects, with the scores integrated out."""

import math

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.data.pairing import mix_pairs
from groupfa.models.inference.kernels.chain_records import Chain
from groupfa.models.inference.term_kernels.term_kernel import ALL_MOVES, Bindings, Move, TermKernel
from groupfa.models.likelihood.linear_algebra import add_weighted_rows, clear_rows
from groupfa.models.likelihood.random_source import draw_gaussian, draw_standard_normal
from groupfa.models.likelihood.row_records import CompressedData
from groupfa.models.likelihood.state import StateViews
from groupfa.models.runtime.arrays import Floats, Floats1D, Floats2D, Floats3D
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import (
    add_scaled,
    fill_vector,
    set_quotient,
    set_scaled,
    sum_products,
    sum_weighted_products,
)
from groupfa.models.terms.effects import Effects
from groupfa.models.terms.means import Means


class LocationRecord(Record):
    prior_precision: Floats1D  # (G + P,)
    directions: Floats2D  # (any, G + P): combinations of the locations that are updated in turn
    has_one_covariance: bool
    design_version: int = 0  # of the chain, when the next three were computed
    design: Floats3D = zeros("group", "design", "design")  # Z'Z
    norms: Floats2D = zeros("direction", "group")  # each direction's, in each group's design
    overlap: Floats3D = zeros("direction", "group", "design")  # its products with the columns
    data_version: int = 0
    design_cross: Floats3D = zeros("group", "design", "region")  # Z'X
    # For one direction
    norm: Floats1D = zeros("group")
    prior: Floats1D = zeros("location")  # its entries times their prior precisions
    observed: Floats2D = zeros("group", "region")  # each group's residuals, summed along it
    diagonal: Floats1D = zeros("region")  # the shift's precision, as if there were no factors
    shift: Floats1D = zeros("region")  # its linear term, likewise, and then the shift
    system: Floats2D = zeros("system", "system")  # over the regions, or the scores if fewer
    solution: Floats1D = zeros("system")


class MeansKernel(TermKernel[Means]):
    """It updates the effects too."""

    term_class = Means
    permitted_moves = ALL_MOVES
    monitored_parts = ("location",)
    _directions: Floats | None = None

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        sizes, precision = (
            self.sizes,
            np.full(self.sizes["location"], self.priors.effect_scale**-2.0),
        )
        # A shared mean is repeated for each group, and each copy takes a part of its prior.
        copy_count = sizes["group"] if self.term.is_shared else 1
        precision[: sizes["group"]] = self.priors.mean_scale**-2.0 / copy_count
        if self._directions is None:
            self._directions = self._compute_directions(chain, precision)
        record = LocationRecord(
            sizes
            | {
                "design": chain.data.rows.shape[1] - sizes["region"],
                "direction": len(self._directions),
            }
            | {"system": min(sizes["group"] * sizes["factor"], sizes["region"])},
            prior_precision=precision,
            directions=self._directions,
            has_one_covariance=self.specification.group_differences <= {"means"},
        )
        return {
            "compute_log_prior": (compute_location_prior, record),
            "update_locations": (update_locations, record),
        }

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        means = state["location"][..., : self.sizes["group"], :]
        return {"means": mix_pairs(means, self.specification.pairs)}

    def _compute_directions(self, chain: Chain, prior_precision: Floats) -> Floats:
        """Return combinations of the locations that the design makes orthogonal, means first."""
        group_count, region_count = self.sizes["group"], self.sizes["region"]
        fixed, subjects = chain.latent.fixed, chain.latent.conditioner.subjects
        basis = np.eye(len(prior_precision))
        if self.term.is_shared:
            basis = np.vstack([basis[:group_count].sum(axis=0), basis[group_count:]])
        rows = np.vstack([fixed.rows[:, :-region_count], subjects.rows[:, :-region_count]])
        if rows.shape[1] == 1:
            return basis
        labels = np.append(np.repeat(np.arange(group_count), np.diff(fixed.start)), subjects.group)
        design = np.zeros((len(rows), len(prior_precision)))
        design[np.arange(len(rows)), labels] = rows[:, 0]
        design[:, 1 - rows.shape[1] :] += rows[:, 1:]
        gram = basis @ (design.T @ design + np.diag(prior_precision + 1e-9)) @ basis.T
        directions = np.linalg.solve(np.linalg.cholesky(gram), basis)
        return np.where(np.abs(directions) > 1e-14, directions, 0)  # exact zeros save work


class EffectsKernel(TermKernel[Effects]):
    term_class = Effects
    permitted_moves = ALL_MOVES

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        effects = state["location"][..., self.sizes["group"] :, :]
        return {"effects": mix_pairs(effects, self.specification.pairs)}


@kernel
def compute_location_prior(record: LocationRecord, chain: Chain) -> float:
    location, total = chain.state.location, 0.0
    for index in range(len(location)):
        total += record.prior_precision[index] * sum_products(location[index], location[index])
    return -total / 2


@kernel
def update_locations(record: LocationRecord, chain: Chain) -> None:
    if record.design_version != chain.design_version:
        _summarise_design(record, chain.data)
    if record.data_version != chain.data_version:
        _cross_with_design(chain.data, record.design.shape[1], record.design_cross)
    record.design_version, record.data_version = chain.design_version, chain.data_version
    for index in range(len(record.directions)):
        _move_along_direction(record, chain, index)


@step
def _summarise_design(record: LocationRecord, data: CompressedData) -> None:
    """Compute what depends on the design alone. This is the one step cubic in the covariates."""
    group_count, column_count, _ = record.design.shape
    _cross_with_design(data, 0, record.design)
    for g in range(group_count):
        for index in range(len(record.directions)):
            direction, overlap = record.directions[index], record.overlap[index, g]
            _sum_along_direction(direction, g, record.design[g], overlap)
            square = direction[g] * overlap[0]
            square += sum_products(overlap[1:], direction[direction.size - column_count + 1 :])
            record.norms[index, g] = math.sqrt(square) if square > 1e-12 else 0.0


@step
def _cross_with_design(data: CompressedData, first: int, out: Floats) -> None:
    """Set each group's cross-products of the design with its rows' columns from `first` on."""
    for g in range(len(out)):
        clear_rows(out[g])
        for row in range(data.start[g], data.start[g + 1]):
            for column in range(out.shape[1]):
                if data.rows[row, column] != 0:
                    add_scaled(out[g, column], data.rows[row, column], data.rows[row, first:])


@step
def _sum_along_direction(direction: Floats, g: int, by_column: Floats, out: Floats) -> None:
    """Combine group g's rows for each design column as `direction` combines the locations."""
    set_scaled(out, direction[g], by_column[0])
    add_weighted_rows(out, 1.0, direction[direction.size - len(by_column) + 1 :], by_column)


@step
def _move_along_direction(record: LocationRecord, chain: Chain, index: int) -> None:
    """Add direction ⊗ shift to the locations, with the shift from its Gaussian conditional.

    Each group in which the direction has a positive norm observes the shift once.
    """
    location, (group_count, factor_count, region_count) = (
        chain.state.location,
        chain.state.loadings.shape,
    )
    direction, norm, shift, observer_count = record.directions[index], record.norm, record.shift, 0
    set_scaled(norm, 1.0, record.norms[index])
    set_scaled(record.prior, direction, record.prior_precision)
    fill_vector(record.diagonal, sum_products(record.prior, direction))
    fill_vector(shift, 0.0)
    add_weighted_rows(shift, -1.0, record.prior, location)
    for g in range(group_count):
        if norm[g] > 0:
            observed, overlap = record.observed[g], record.overlap[index, g]
            _sum_along_direction(direction, g, record.design_cross[g], observed)
            add_scaled(observed, -overlap[0], location[g])
            add_weighted_rows(observed, -1.0, overlap[1:], location)
            add_scaled(record.diagonal, norm[g] ** 2, chain.woodbury.precision[g])
            add_scaled(shift, observed, chain.woodbury.precision[g])
            observer_count += 1
    if observer_count > 1 and record.has_one_covariance:
        _pool_observations(record)
        observer_count = 1
    if observer_count * factor_count <= region_count:
        _draw_through_scores(record, chain)
    else:
        _draw_directly(record, chain)
    for i in range(direction.size):
        if direction[i] != 0:
            add_scaled(location[i], direction[i], shift)


@step
def _pool_observations(record: LocationRecord) -> None:
    """Groups that have one covariance observe the shift as the first would alone."""
    norm = record.norm
    if norm[0] == 0:
        fill_vector(record.observed[0], 0.0)
    for g in range(1, norm.size):
        if norm[g] > 0:
            add_scaled(record.observed[0], 1.0, record.observed[g])
    norm[0] = math.sqrt(sum_products(norm, norm))
    fill_vector(norm[1:], 0.0)


@step
def _draw_through_scores(record: LocationRecord, chain: Chain) -> None:
    """Draw each observation's scores with the shift integrated out, and then the shift."""
    scaled, (group_count, factor_count, region_count) = (
        chain.woodbury.scaled,
        chain.woodbury.scaled.shape,
    )
    norm, shift, variance, scores = record.norm, record.shift, record.diagonal, record.solution
    set_quotient(variance, 1.0, variance)
    size = 0
    for g in range(group_count):
        for k in range(factor_count if norm[g] > 0 else 0):
            scores[size] = sum_products(scaled[g, k], record.observed[g]) / norm[g]
            scores[size] -= norm[g] * sum_weighted_products(scaled[g, k], shift, variance)
            column = 0
            for h in range(g + 1):
                for m in range(k + 1 if h == g else factor_count if norm[h] > 0 else 0):
                    overlap = sum_weighted_products(scaled[g, k], scaled[h, m], variance)
                    inner = chain.woodbury.inner[g, k, m] if h == g else 0.0
                    record.system[size, column] = inner - norm[g] * norm[h] * overlap
                    column += 1
            size += 1
    draw_gaussian(record.system, scores[:size], chain.random)
    position = 0
    for g in range(group_count):
        for k in range(factor_count if norm[g] > 0 else 0):
            add_scaled(shift, -norm[g] * scores[position], scaled[g, k])
            position += 1
    for d in range(region_count):
        shift[d] = shift[d] * variance[d] + math.sqrt(variance[d]) * draw_standard_normal(
            chain.random
        )


@step
def _draw_directly(record: LocationRecord, chain: Chain) -> None:
    """Draw the shift from its whole precision, which is the smaller matrix with many groups."""
    group_count, factor_count, region_count = chain.woodbury.gain.shape
    clear_rows(record.system)
    for g in range(group_count):
        for k in range(factor_count if record.norm[g] > 0 else 0):
            gain = chain.woodbury.gain[g, k]
            add_scaled(record.shift, -sum_products(gain, record.observed[g]), gain)
            for d in range(region_count):
                add_scaled(record.system[d], -(record.norm[g] ** 2) * gain[d], gain)
    for d in range(region_count):
        record.system[d, d] += record.diagonal[d]
    draw_gaussian(record.system, record.shift, chain.random)
