"""Cross-validate a model cheaply, with short chains that start from EM's best maximum.

EM's point alone would not do. It ignores the uncertainty of a small group's parameters, and has
variances at zero and pooling scales that the posterior does not.
"""

import numpy as np
from scipy.special import logsumexp

from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import build_parameters
from groupfa.models.inference.chains import Schedule, sample_chain
from groupfa.models.inference.e_step import Optimiser
from groupfa.models.inference.kernels.chain_records import ModeMap
from groupfa.models.inference.mode_search import combine_blocks, search_modes
from groupfa.models.inference.problem import Problem
from groupfa.models.likelihood.density import Density, split_subjects
from groupfa.models.runtime.arrays import Floats, Integers

_START_COUNT, _MAX_EM_STEPS = 3, 40
_CELLS_TIMES_DRAWS = 2_000_000  # in each fold; larger tables show differences with fewer draws
_MIN_DRAWS, _MAX_DRAWS = 30, 100


def screen_model(
    specification: Specification, folds: list[Integers], rng: np.random.Generator, signals: Integers
) -> Floats:
    """Return the log predictive density of each fold's subjects in turn, without them.

    It is E[√p] under the posterior without a subject over E[1 / √p] under that with it. This
    geometric bridge needs far fewer draws than the plain E[p].
    """
    problem, cohort = Problem(specification), specification.cohort
    cell_count = cohort.values.size + cohort.design.size
    draw_count = int(np.clip(_CELLS_TIMES_DRAWS // cell_count, _MIN_DRAWS, _MAX_DRAWS))

    def sample_states(fitted: Problem, start: Floats, burn_in: int, count: int) -> Floats:
        chain = fitted.create_chain(start, rng)
        return sample_chain(chain, ModeMap(), Schedule(), burn_in + count, signals)[burn_in:]

    def compute_log_moment(vectors: Floats, subjects: Integers, power: float) -> Floats:
        density = Density(build_parameters(problem.to_variables(vectors, rng), specification.pairs))
        blocks = split_subjects(subjects, len(vectors))
        parts = (power * density.compute_pointwise(specification, block) for block in blocks)
        return np.concatenate([logsumexp(part, axis=0) for part in parts]) - np.log(len(vectors))

    full = sample_states(problem, _find_start(problem, rng), 2 * draw_count, 4 * draw_count)
    starts, held_out = full[np.linspace(0, len(full) - 1, len(folds)).astype(int)], []
    for fold, start in zip(folds, starts, strict=True):
        vectors = sample_states(problem.drop_subjects(fold), start, draw_count // 4, draw_count)
        held_out.append(compute_log_moment(vectors, fold, 0.5))
    return np.concatenate(held_out) - compute_log_moment(full, np.concatenate(folds), -0.5)


def _find_start(problem: Problem, rng: np.random.Generator) -> Floats:
    """Return the best maximum of a few starts, moved off the boundaries."""
    search = search_modes(Optimiser(problem), rng, _START_COUNT, _MAX_EM_STEPS)
    state = problem.layout.unpack(combine_blocks(problem, [x[0].vector for x in search.candidates]))
    state["noise"][:] = np.maximum(state["noise"], 0.01 * (state["loadings"] ** 2).sum(axis=1))
    for kernel in problem.kernels:
        kernel.leave_boundary(state)
    return state["vector"]
