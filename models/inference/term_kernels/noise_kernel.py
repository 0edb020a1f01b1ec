"""Update the noise variances given the scores (the paper's eq. 20)."""

import math

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.data.pairing import to_regional_noise
from groupfa.models.inference.kernels.chain_records import Chain
from groupfa.models.inference.term_kernels.term_kernel import ALL_MOVES, Bindings, Move, TermKernel
from groupfa.models.likelihood.random_source import RandomSource, draw_standard_normal
from groupfa.models.likelihood.state import NOISE_FLOOR, StateViews, get_noise_offset
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record
from groupfa.models.runtime.simd import add_product, set_scaled
from groupfa.models.terms.noise import Noise

_RELAXATION = -0.85  # a proposal's correlation with the current value
_RELAXED_SHARE = 0.9  # of the sweeps: far in a tail, such a proposal would never be accepted


class NoiseRecord(Record):
    prior_precision: float
    row_count: int  # of distinct rows of Ψ
    # The conditional of the variance that is being updated
    count: float = 0.0
    squares: float = 0.0
    offset: float = 0.0


class NoiseKernel(TermKernel[Noise]):
    term_class = Noise
    invariant_parts = monitored_parts = ("noise",)

    @property
    def permitted_moves(self) -> Move:  # type: ignore[override]
        return ALL_MOVES if self.term.is_free else ~Move.SEPARATE_MODES

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        row_count = self.sizes["group"] if self.term.is_free else 1
        record = NoiseRecord(prior_precision=self.priors.noise_scale**-2.0, row_count=row_count)
        return {
            "compute_log_prior": (compute_noise_prior, record),
            "rescale_parameters": (rescale_noise, record),
            "update_noise": (update_noise, record),
        }

    def initialise(self, state: StateViews) -> None:
        state["noise"][:] = 1.0

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        noise = state["noise"] if self.term.is_free else state["noise"][..., 0, :]
        if not self.term.is_paired:
            return {"noise_variance": noise}
        variance, correlation = to_regional_noise(noise, self.specification.pairs)
        return {"noise_variance": variance, "pair_correlation": correlation}


@kernel
def compute_noise_prior(record: NoiseRecord, chain: Chain) -> float:
    total = 0.0
    for g in range(record.row_count):
        for d in range(chain.state.noise.shape[1]):
            total += (chain.state.noise[g, d] - get_noise_offset(chain.state, d)) ** 2
    return -record.prior_precision * total / 2


@kernel
def rescale_noise(record: NoiseRecord, chain: Chain, factor: float) -> float:
    noise = chain.state.noise
    for g in range(len(noise)):
        set_scaled(noise[g], factor, noise[g])
    return record.row_count * noise.shape[1] * math.log(factor)


@kernel
def update_noise(record: NoiseRecord, chain: Chain) -> None:
    """Also leaves the residuals' sums of squares in `chain.scores.squares`."""
    _subtract_fit(chain)
    if chain.holds_noise:
        return
    noise, random = chain.state.noise, chain.random
    tied_count = len(noise) // record.row_count
    relaxation = _RELAXATION if random.is_sampling and random.rng.random() < _RELAXED_SHARE else 0.0
    for first in range(0, len(noise), tied_count):
        for d in range(noise.shape[1]):
            record.count, record.squares = 0.0, 1e-14
            record.offset = get_noise_offset(chain.state, d)
            for g in range(first, first + tied_count):
                record.count += chain.data.subject_count[g]
                record.squares += max(chain.scores.squares[g, d], 0.0)
            if random.is_sampling:
                variance = _draw_variance(record, noise[first, d], relaxation, random)
            else:
                variance = max(_find_mode(record, record.count), record.offset + NOISE_FLOOR)
            for g in range(first, first + tied_count):
                noise[g, d] = variance


@step
def _subtract_fit(chain: Chain) -> None:
    """Turn `squares` from the diagonal of X'X into that of (X - F L')'(X - F L')."""
    scores = chain.scores
    for g in range(len(scores.squares)):
        loadings = chain.state.loadings[g]
        for k in range(len(loadings)):
            add_product(scores.squares[g], -2.0, loadings[k], scores.cross[g, k])
            for m in range(k + 1):
                entry = (1 if m == k else 2) * scores.scatter[g, k, m]
                add_product(scores.squares[g], entry, loadings[k], loadings[m])


@step
def _find_mode(record: NoiseRecord, count: float) -> float:
    """Solve count ψ + 2 prior ψ² (ψ - offset) = squares, by Newton's method from above."""
    prior, squares, offset = record.prior_precision, record.squares, record.offset
    variance = max(squares / max(count, 1e-3), offset)
    for _ in range(100):
        excess = count * variance + 2 * prior * variance**2 * (variance - offset) - squares
        variance -= excess / (count + prior * variance * (6 * variance - 4 * offset))
        if excess < 1e-7 * squares:
            break
    return variance


@step
def _draw_variance(
    record: NoiseRecord, old: float, relaxation: float, random: RandomSource
) -> float:
    """Propose (squares / ψ)^(1/3) from an overrelaxed normal, and correct by a Metropolis test.

    But for the prior that is the cube root of a chi-square, which is nearly normal.
    """
    count, squares, offset = record.count, record.squares, record.offset
    shape = max(squares / _find_mode(record, count + 1e-3) - 2, 1.0)  # the chi-square's mean
    sd = math.sqrt(2 / (9 * shape))
    centre, old_root = 1 - sd**2, np.cbrt(squares / (shape * old))
    current = (old_root - centre) / sd
    proposed = relaxation * current + math.sqrt(1 - relaxation**2) * draw_standard_normal(random)
    new_root = centre + sd * proposed
    new = squares / (shape * new_root**3)
    if not new > offset:
        return old
    log_ratio = (1.5 * count - 4) * math.log(new_root / old_root) + (proposed**2 - current**2) / 2
    log_ratio += shape * (old_root**3 - new_root**3) / 2
    log_ratio += record.prior_precision * ((old - offset) ** 2 - (new - offset) ** 2) / 2
    uniform = random.rng.random()
    return new if uniform < 1 + log_ratio or math.log(uniform) < log_ratio else old
