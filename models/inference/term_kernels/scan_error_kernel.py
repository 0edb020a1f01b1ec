"""Split rates of change into true change and scan error, and update the error's variances."""

import math

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.data.pairing import mix_pairs
from groupfa.models.inference.kernels.chain_records import Chain
from groupfa.models.inference.term_kernels.term_kernel import Bindings, Move, RowSummary, TermKernel
from groupfa.models.likelihood.conditioning import describe_gap
from groupfa.models.likelihood.random_source import accept_proposal, draw_standard_normal
from groupfa.models.likelihood.state import NOISE_FLOOR, StateViews
from groupfa.models.likelihood.true_rates import (
    TrueRates,
    add_true_noise,
    build_true_rates,
    separate_residual,
)
from groupfa.models.runtime.arrays import Floats, Floats1D, Floats2D, Floats3D
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import (
    add_product,
    add_scaled,
    fill_vector,
    set_combination,
    set_quotient,
    set_scaled,
)
from groupfa.models.terms.scan_error import ScanError

_RUN_LENGTH = 20  # subjects whose variances share one logarithm
_SCALE_NOISE, _SCALE_ERROR, _TRADE = range(3)  # the kinds of proposal


class ScanErrorRecord(Record):
    rates: TrueRates
    noise_precision: float
    error_precision: float
    residual_count: float
    residual_squares: Floats1D
    gains: Floats3D = zeros("maximised", "all_factors", "region")  # each subject's, in EM
    proposed_noise: Floats2D = zeros("group", "region")
    proposed_error: Floats1D = zeros("region")
    variance: Floats1D = zeros("region")  # of one subject's residuals
    product: Floats1D = zeros("region")  # of some subjects' variances
    deviance: Floats2D = zeros(2, "region")  # current, and proposed


class ScanErrorKernel(TermKernel[ScanError]):
    term_class = ScanError
    permitted_moves = Move.EXCHANGE | Move.TRANSPORT | Move.SEPARATE_MODES
    keeps_rows = True
    invariant_parts = monitored_parts = ("scan_error",)
    initial_iterations = 30

    @property
    def min_error_weight(self) -> float:
        return float(1 / self.term.follow_up.precision.max())

    def list_state_parts(self) -> dict[str, tuple[str | int, ...]]:
        error_factor_count = self.term.residuals.loadings.shape[1]
        return {"scan_error": ("region",), "shared_error": (error_factor_count, "region")}

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        rates = build_true_rates(chain.latent.conditioner)
        chain.state.min_error_weight = self.min_error_weight
        chain.latent.completed, chain.latent.is_always_imputed = rates.rows, True
        sizes = {"all_factors": len(rates.conditioner.gap_loadings)}
        sizes["maximised"] = 0 if chain.random.is_sampling else len(rates.rows)
        record = ScanErrorRecord(
            self.sizes | sizes,
            rates=rates,
            noise_precision=self.priors.noise_scale**-2.0,
            error_precision=self.term.prior.scale**-2.0,
            residual_count=self.term.follow_up.degrees,
            residual_squares=self.term.residuals.squares,
        )
        return {
            "compute_log_prior": (compute_error_prior, record),
            "split_row": (split_row, record),
            "complete_rows": (complete_rows, record),
        }

    def initialise(self, state: StateViews) -> None:
        loadings, squares = self.term.residuals
        count = self.term.follow_up.degrees
        state["scan_error"][:] = (squares + 0.5 * self.term.typical_precision) / (count + 1)
        state["shared_error"][:] = mix_pairs(loadings.T, self.specification.pairs)
        state["noise"][:] = 0.3 + self.min_error_weight * state["scan_error"]

    def compute_noise_offset(self, state: StateViews) -> Floats | float:
        return self.min_error_weight * state["scan_error"][..., None, :]

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        values = {self.term.free_name: state["scan_error"]}
        return values | self.term.derive_variables(values)

    def summarise_rows(self, chain: Chain, state: StateViews) -> RowSummary:
        """Both results follow from each subject's precision matrix.

        That is its diagonal part, less one rank for each gap, less the square of its gains.
        """
        record: ScanErrorRecord = vars(chain.hooks)["split_row"][0][1]
        subjects, (group_count, region_count) = (
            chain.latent.conditioner.subjects,
            state["noise"].shape,
        )
        excess = subjects.error_weight[:, None] - self.min_error_weight
        diagonal = 1 / (state["noise"][subjects.group] + excess * state["scan_error"])
        squares = chain.latent.weight[:, None] * (record.rates.residual * diagonal) ** 2
        owner = np.repeat(np.arange(len(diagonal)), np.diff(subjects.gap_start))
        removed = subjects.gap_weight * diagonal[owner[:, None], subjects.gap_region]
        removed /= np.sqrt(np.vecdot(removed, subjects.gap_weight))[:, None]
        np.subtract.at(diagonal, (owner[:, None], subjects.gap_region), removed**2)
        diagonal -= np.einsum("ikd,ikd->id", record.gains, record.gains)

        precision = np.zeros((group_count, region_count, region_count))
        np.subtract.at(
            precision, (subjects.group[owner], *subjects.gap_region.T), removed.prod(axis=1)
        )
        precision += precision.mT.copy()
        bounds = np.searchsorted(subjects.group, np.arange(group_count + 1))
        slope, information = (
            np.zeros((2, *state["noise"].shape)),
            np.zeros((3, *state["noise"].shape)),
        )
        for g in range(group_count):
            members = slice(bounds[g], bounds[g + 1])
            gains = record.gains[members].reshape(-1, region_count)
            precision[g] -= gains.T @ gains
            np.fill_diagonal(precision[g], diagonal[members].sum(axis=0))
            powers = subjects.error_weight[members] ** np.arange(3)[:, None]
            slope[:, g] = powers[:2] @ (squares[members] - diagonal[members]) / 2
            information[:, g] = powers @ diagonal[members] ** 2 / 2
        prior = state["loadings"].mT @ state["loadings"] + state["noise"][..., None] * np.eye(
            region_count
        )
        covariance = np.diff(bounds)[:, None, None] * prior - prior @ precision @ prior
        if not chain.has_group_noise:
            slope, information = (x.sum(axis=1, keepdims=True) for x in (slope, information))
        return RowSummary(covariance, self._take_scoring_step(record, state, slope, information))

    def _take_scoring_step(
        self, record: ScanErrorRecord, state: StateViews, slope: Floats, information: Floats
    ) -> StateViews:
        """Return the noise and the scan error at the maximum of their quadratic approximation.

        `slope` and `information` are the log likelihood's derivatives in a residual variance. Row p
        of each weights a subject by the p-th power of its `error_weight`.
        """
        error, count = state["scan_error"], record.residual_count
        noise = state["noise"][: slope.shape[1]] - self.min_error_weight * error
        noise_slope, cross = slope[0] - record.noise_precision * noise, information[1]
        noise_information = information[0] + record.noise_precision + 1e-12
        error_slope = slope[1].sum(axis=0) - record.error_precision * error
        error_slope += (record.residual_squares / error - count) / (2 * error)
        error_information = (
            information[2].sum(axis=0) + record.error_precision + count / (2 * error**2)
        )

        def compute_noise_step(error_step: Floats) -> Floats:
            return np.maximum(
                (noise_slope - cross * error_step) / noise_information, NOISE_FLOOR - noise
            )

        def clamp_step(error_step: Floats) -> Floats:
            return np.maximum(error_step, np.maximum(NOISE_FLOOR, 0.1 * error) - error)

        # The joint step, then each in turn, since a bound may have stopped the other.
        schur = error_information * (1 + 1e-9) - (cross**2 / noise_information).sum(axis=0)
        move = clamp_step(
            (error_slope - (cross * noise_slope / noise_information).sum(axis=0)) / schur
        )
        move = clamp_step(
            (error_slope - (cross * compute_noise_step(move)).sum(axis=0)) / error_information
        )
        noise = noise + compute_noise_step(move) + self.min_error_weight * (error + move)
        return {"noise": noise, "scan_error": error + move}


@step
def _compute_error_deviance(record: ScanErrorRecord, d: int, variance: float) -> float:
    """Return -2 times the log density of a region's scan error, given the residuals alone."""
    deviance = record.residual_count * math.log(variance) + record.residual_squares[d] / variance
    return deviance + record.error_precision * variance**2


@kernel
def compute_error_prior(record: ScanErrorRecord, chain: Chain) -> float:
    total = 0.0
    for d in range(record.variance.size):
        total += _compute_error_deviance(record, d, chain.state.scan_error[d])
    return -total / 2


@kernel
def split_row(record: ScanErrorRecord, chain: Chain, subject: int) -> None:
    separate_residual(record.rates, subject)
    if len(record.gains):
        _compute_gain(record, subject)


@step
def _compute_gain(record: ScanErrorRecord, subject: int) -> None:
    """Set `WoodburyFactorisation.gain` over the subject's observed cells."""
    conditioner, gain = record.rates.conditioner, record.gains[subject]
    subjects, root = conditioner.subjects, conditioner.woodbury.root[conditioner.slot]
    g = subjects.group[subject]
    for k in range(len(gain)):
        set_scaled(gain[k], 1.0, conditioner.woodbury.scaled[g, k])
    for gap in range(subjects.gap_start[subject], subjects.gap_start[subject + 1]):
        a, b, on_a, on_b, precision = describe_gap(conditioner, g, gap)
        for k in range(len(gain)):
            gain[k, a] -= conditioner.gap_loadings[k] / precision * on_a
            gain[k, b] -= conditioner.gap_loadings[k] / precision * on_b
    for k in range(len(gain)):
        for m in range(k):
            add_scaled(gain[k], -root[k, m], gain[m])
        set_scaled(gain[k], 1 / root[k, k], gain[k])


@kernel
def complete_rows(record: ScanErrorRecord, chain: Chain) -> None:
    if chain.random.is_sampling and not chain.holds_noise:
        _update_variances(record, chain)
    for subject in range(chain.latent.weight.size):
        add_true_noise(record.rates, subject, chain.latent.weight[subject], chain.random)


@step
def _update_variances(record: ScanErrorRecord, chain: Chain) -> None:
    """Make random walks in the noise and the scan error, with the true rates integrated out.

    Given the scores the regions are independent, so each accepts or rejects its own step.
    """
    noise, error, deviance = chain.state.noise, chain.state.scan_error, record.deviance
    _compute_deviances(record, chain, noise, error, deviance[0])
    for kind in range(_TRADE + 1):
        _propose_variances(record, chain, kind)
        _compute_deviances(record, chain, record.proposed_noise, record.proposed_error, deviance[1])
        for d in range(error.size):
            jacobian = record.proposed_error[d] / error[d]
            if kind == _SCALE_NOISE:
                for g in range(len(noise) if chain.has_group_noise else 1):
                    jacobian *= record.proposed_noise[g, d] / noise[g, d]
            if accept_proposal(
                chain.random, math.log(jacobian) + (deviance[0, d] - deviance[1, d]) / 2
            ):
                deviance[0, d], error[d] = deviance[1, d], record.proposed_error[d]
                for g in range(len(noise)):
                    noise[g, d] = record.proposed_noise[g, d]


@step
def _propose_variances(record: ScanErrorRecord, chain: Chain, kind: int) -> None:
    """Scale the noise, or the scan error, or trade the two so that one subject's variance stays.

    The subjects' information on each is not known here, so the widths are random. A region whose
    noise would be less than its scan error stays as it is.
    """
    state, random, weights = (
        chain.state,
        chain.random,
        chain.latent.conditioner.subjects.error_weight,
    )
    moves_error, slope = kind != _SCALE_NOISE, 0.0
    information = weights.size * 10 ** (-(2 if moves_error else 1) * random.rng.random())
    width = 2.4 * math.sqrt(2 / (information + (record.residual_count if moves_error else 0.0)))
    if kind == _TRADE:
        slope = weights[int(random.rng.random() * weights.size)] - state.min_error_weight
    for d in range(state.scan_error.size):
        factor, is_feasible = math.exp(width * draw_standard_normal(random)), True
        error = state.scan_error[d] * (factor if moves_error else 1.0)
        for g in range(len(state.noise)):
            if chain.has_group_noise and not moves_error:
                factor = math.exp(width * draw_standard_normal(random))
            noise = state.noise[g, d] * (1.0 if moves_error else factor)
            record.proposed_noise[g, d] = noise - slope * (error - state.scan_error[d])
            is_feasible &= record.proposed_noise[g, d] > state.min_error_weight * error
        record.proposed_error[d] = error if is_feasible else state.scan_error[d]
        if not is_feasible:
            for g in range(len(state.noise)):
                record.proposed_noise[g, d] = state.noise[g, d]


@step
def _compute_deviances(
    record: ScanErrorRecord, chain: Chain, noise: Floats, error: Floats, out: Floats
) -> None:
    """Set `out` to -2 times each region's log density, under these variances."""
    subjects, min_weight = chain.latent.conditioner.subjects, chain.state.min_error_weight
    for d in range(out.size):
        out[d] = _compute_error_deviance(record, d, error[d])
        for g in range(len(noise) if chain.has_group_noise else 1):
            out[d] += record.noise_precision * (noise[g, d] - min_weight * error[d]) ** 2
    for first in range(0, subjects.group.size, _RUN_LENGTH):
        fill_vector(record.product, 1.0)
        for subject in range(first, min(first + _RUN_LENGTH, subjects.group.size)):
            variance, residual = record.variance, record.rates.residual[subject]
            excess = subjects.error_weight[subject] - min_weight
            set_combination(variance, 1.0, noise[subjects.group[subject]], excess, error)
            set_scaled(record.product, record.product, variance)
            set_quotient(variance, residual, variance)
            add_product(out, chain.latent.weight[subject], variance, residual)
        for d in range(out.size):
            out[d] += math.log(record.product[d])
