"""Update the Student degrees of freedom and the subjects' weights."""

import math

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.inference.kernels.chain_records import Chain
from groupfa.models.inference.term_kernels.term_kernel import ALL_MOVES, Bindings, Move, TermKernel
from groupfa.models.likelihood.conditioning import count_gaps
from groupfa.models.likelihood.random_source import accept_proposal, draw_standard_normal
from groupfa.models.likelihood.row_records import SubjectRows
from groupfa.models.likelihood.state import StateViews
from groupfa.models.runtime.arrays import Floats, Floats1D
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record
from groupfa.models.runtime.simd import set_scaled
from groupfa.models.terms.tails import GammaMixture, StudentTails


class TailsRecord(Record):
    prior_shape: float
    prior_rate: float
    degrees: Floats1D  # (1,)
    is_rescaled: bool


class StudentTailsKernel(TermKernel[StudentTails]):
    term_class = StudentTails
    permitted_moves = ALL_MOVES
    keeps_rows = True
    invariant_parts = row_parts = ("degrees",)

    def list_state_parts(self) -> dict[str, tuple[str | int, ...]]:
        return {"degrees": (1,)}

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        chain.latent.is_weighted = True
        record = TailsRecord(
            prior_shape=self.term.prior.shape,
            prior_rate=self.term.prior.rate,
            degrees=state["degrees"],
            is_rescaled=Move.RESCALE in moves,
        )
        return {
            "compute_log_prior": (compute_degrees_prior, record),
            "update_given_distances": (update_degrees, record),
            "draw_weights": (draw_weights, record),
            "correct_row_log_likelihood": (correct_row_log_likelihood, record),
        }

    def initialise(self, state: StateViews) -> None:
        state["degrees"][:] = 10.0

    def maximise(self, state: StateViews, subjects: SubjectRows, distance: Floats) -> None:
        from scipy.optimize import minimize_scalar

        cell_count = self.sizes["region"] - np.diff(subjects.gap_start)

        def compute_loss(log_degrees: float) -> float:
            degrees = np.exp([log_degrees])
            density = GammaMixture(degrees).compute_log_density(distance, cell_count).sum()
            return -density - self.term.prior.compute_log_density(degrees)[0]

        best = minimize_scalar(compute_loss, bounds=(-2, 8), options={"xatol": 1e-7})
        state["degrees"][:] = np.exp(best.x)

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        return {"degrees_of_freedom": state["degrees"][..., 0]}


@kernel
def compute_degrees_prior(record: TailsRecord, chain: Chain) -> float:
    degrees = record.degrees[0]
    return (record.prior_shape - 1) * math.log(degrees) - record.prior_rate * degrees


@kernel
def correct_row_log_likelihood(record: TailsRecord, chain: Chain) -> float:
    total = _sum_radial_log_densities(chain, record.degrees[0], 1.0)
    for distance in chain.latent.distance:
        total += distance / 2
    return total


@kernel
def draw_weights(record: TailsRecord, chain: Chain) -> None:
    latent, degrees = chain.latent, record.degrees[0]
    for subject in range(latent.weight.size):
        shape = (degrees + _count_cells(chain, subject)) / 2
        gamma = chain.random.rng.standard_gamma(shape) if chain.random.is_sampling else shape
        latent.weight[subject] = 2 * gamma / (degrees + latent.distance[subject])


@kernel
def update_degrees(record: TailsRecord, chain: Chain) -> None:
    """Make random walks with the weights integrated out. With more regions they cost less."""
    for _ in range(2 + chain.state.noise.shape[1] // 25):
        _propose_degrees(record, chain)
        if record.is_rescaled:
            _propose_rescaling(record, chain)


@step
def _propose_degrees(record: TailsRecord, chain: Chain) -> None:
    random, degrees = chain.random, record.degrees
    current = _sum_radial_log_densities(chain, degrees[0], 1.0)
    for _ in range(3):
        width = 10 ** (-random.rng.random()) * 25 / math.sqrt(chain.latent.weight.size + 200)
        log_factor = width * draw_standard_normal(random)
        new = degrees[0] * math.exp(log_factor)
        proposed = _sum_radial_log_densities(chain, new, 1.0)
        log_prior_ratio = record.prior_shape * log_factor - record.prior_rate * (new - degrees[0])
        if accept_proposal(random, proposed - current + log_prior_ratio):
            degrees[0], current = new, proposed


@step
def _propose_rescaling(record: TailsRecord, chain: Chain) -> None:
    """Propose a common factor for the covariances, which trades against the weights."""
    hooks, degrees, distance = chain.hooks, record.degrees[0], chain.latent.distance
    variance = 2 * (1 / chain.state.noise.shape[1] + 1 / degrees) / distance.size
    factor = math.exp(2.4 * math.sqrt(variance) * draw_standard_normal(chain.random))
    log_ratio = _sum_radial_log_densities(chain, degrees, factor) - hooks.compute_log_prior(chain)
    log_ratio -= _sum_radial_log_densities(chain, degrees, 1.0)
    set_scaled(chain.saved_vector, 1.0, chain.state.vector)
    log_ratio += hooks.rescale_parameters(chain, factor)
    if accept_proposal(chain.random, log_ratio + hooks.compute_log_prior(chain)):
        set_scaled(distance, 1 / factor, distance)
    else:
        set_scaled(chain.state.vector, 1.0, chain.saved_vector)


@step
def _count_cells(chain: Chain, subject: int) -> int:
    return chain.state.noise.shape[1] - count_gaps(chain.latent.conditioner.subjects, subject)


@step
def _sum_radial_log_densities(chain: Chain, degrees: float, factor: float) -> float:
    """Sum `GammaMixture.compute_log_density`, were every covariance multiplied by `factor`.

    A run of subjects with equally many cells shares one logarithm.
    """
    distance, rate, subject, total = chain.latent.distance, 1 / (factor * degrees), 0, 0.0
    while subject < distance.size:
        first, cell_count, product = subject, _count_cells(chain, subject), 1.0
        while subject < distance.size and _count_cells(chain, subject) == cell_count:
            product *= 1 + rate * distance[subject]
            subject += 1
            if product > 1e200:
                break
        constant = math.lgamma((degrees + cell_count) / 2) - math.lgamma(degrees / 2)
        constant -= cell_count / 2 * math.log(factor * degrees / 2)
        total += (subject - first) * constant - (degrees + cell_count) / 2 * math.log(product)
    return total
