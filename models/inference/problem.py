"""A specification in the form that EM and the Gibbs sampler solve."""

from collections import defaultdict
from copy import replace
from functools import cached_property, reduce
from operator import and_

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import add_constants
from groupfa.models.inference.kernels import expansion, latent_rows, log_density, loops
from groupfa.models.inference.kernels.chain_records import (
    Chain,
    Expansion,
    Hooks,
    LatentRows,
    Regression,
    ScoreStatistics,
)
from groupfa.models.inference.kernels.loading_regression import solve_regression
from groupfa.models.inference.kernels.score_statistics import draw_scores
from groupfa.models.inference.kernels.transport import transport_by_frames
from groupfa.models.inference.term_kernels import TERM_KERNELS
from groupfa.models.inference.term_kernels.term_kernel import Bindings, Move
from groupfa.models.likelihood.conditioning import build_conditioner
from groupfa.models.likelihood.evaluation import evaluate_subjects
from groupfa.models.likelihood.random_source import NO_RANDOMNESS, RandomSource
from groupfa.models.likelihood.row_records import CompressedData, SubjectRows
from groupfa.models.likelihood.rows import (
    build_compressed_data,
    compress_cohort,
    select_subject_rows,
)
from groupfa.models.likelihood.state import StateLayout, StateViews, build_state
from groupfa.models.likelihood.woodbury import build_factorisation
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.compilation import compile_kernels

_CORE_PARTS: dict[str, tuple[str | int, ...]] = {
    "noise": ("group", "region"),
    "location": ("location", "region"),
    "loadings": ("group", "factor", "region"),
}


def has_kernels(specification: Specification) -> bool:
    """Return True if EM and the Gibbs sampler can solve every term. Otherwise only NUTS can."""
    return all(type(term) in TERM_KERNELS for term in specification.terms)


class Problem:
    """The terms that have kernels, their state vector and their data. `cores` may compile."""

    def __init__(self, specification: Specification, cores: int = 1) -> None:
        self.specification, self._cores = specification, cores
        terms = {type(term): term for term in specification.terms}
        self.kernels = [
            x(terms[cls], specification) for cls, x in TERM_KERNELS.items() if cls in terms
        ]
        self.moves = reduce(and_, (kernel.permitted_moves for kernel in self.kernels))
        self.sizes = sizes = self.kernels[0].sizes
        parts = _CORE_PARTS.copy()
        for kernel in self.kernels:
            parts |= kernel.list_state_parts()
        self.layout = StateLayout(
            {name: tuple(sizes.get(n, n) for n in shape) for name, shape in parts.items()}  # type: ignore[arg-type]
        )
        self.has_group_means = "means" in specification.group_differences
        self.has_group_noise = "noise" in specification.group_differences
        # The number of sets of groups that have modes of their own.
        self.block_count = sizes["group"] if Move.SEPARATE_MODES in self.moves else 1

    @cached_property
    def data(self) -> tuple[CompressedData, SubjectRows]:
        """The subjects that compress, and those that stay as latent rows."""
        model, keeps_rows = self.specification, any(kernel.keeps_rows for kernel in self.kernels)
        fixed, kept = compress_cohort(model, np.full(len(model.labels), keeps_rows))
        rows = select_subject_rows(
            model.cohort, kept, model.labels[kept], model.pairs, model.mean_weights
        )
        return fixed, rows

    @property
    def latent_count(self) -> int:
        return len(self.data[1].group)

    def drop_subjects(self, subjects: Integers) -> Problem:
        """Return the same model without the rows of `subjects`."""
        cohort = self.specification.cohort
        kept = np.delete(np.arange(len(cohort.subjects)), subjects)
        return Problem(self.specification.with_rows(cohort.select(kept)))

    def get_block_noise(self, vectors: Floats, block: int) -> Floats:
        """Return the distinct variances of one block, as a view of state `vectors`."""
        row_count = self.sizes["group"] // self.block_count if self.has_group_noise else 1
        size = row_count * self.sizes["region"]
        return vectors[..., block * size : (block + 1) * size]

    def compute_noise_offset(self, state: StateViews) -> Floats | float:
        """Return what the state's "noise" holds beyond the model's noise variances."""
        return sum(kernel.compute_noise_offset(state) for kernel in self.kernels)

    def to_variables(self, vectors: Floats, rng: np.random.Generator | None) -> Values:
        """Return the model's variables in state `vectors`. `rng` is None for point estimates."""
        state, values = self.layout.unpack(vectors), dict[str, Floats]()
        state["noise"] = state["noise"] - self.compute_noise_offset(state)
        for kernel in self.kernels:
            values |= kernel.to_variables(state, rng)
        return add_constants(self.specification, values)

    def create_chain(self, vector: Floats, rng: np.random.Generator | None) -> Chain:
        """Allocate one thread's arrays, at a copy of `vector`. With no `rng` it maximises."""
        (fixed, subjects), views = self.data, self.layout.unpack(vector.copy())
        state, width = build_state(views), fixed.rows.shape[1]
        woodbury = build_factorisation(state.noise, state.loadings)
        subjects = replace(subjects, rows=subjects.rows.copy())
        latent_counts = np.bincount(subjects.group, minlength=self.sizes["group"])
        row_counts = np.diff(fixed.start) + latent_counts
        latent = LatentRows(
            {"subject": self.latent_count, "stacked": int(row_counts.max()), "column": width},
            conditioner=build_conditioner(state, subjects, woodbury),
            fixed=fixed,
            completed=subjects.rows,
            weight=np.ones(self.latent_count),
        )
        data = fixed
        if self.latent_count:
            blocks = [np.zeros((width if n > 1.5 * width else n, width)) for n in row_counts]
            data = build_compressed_data(blocks, fixed.subject_count + latent_counts)
        chain = Chain(
            {"state": self.layout.width},
            state=state,
            data=data,
            woodbury=woodbury,
            scores=ScoreStatistics(
                self.sizes, white=np.zeros((len(data.rows), self.sizes["factor"]))
            ),
            regression=Regression(self.sizes),
            expansion=Expansion(self.sizes),
            latent=latent,
            random=NO_RANDOMNESS if rng is None else RandomSource(rng=rng, is_sampling=True),
            hooks=Hooks(),
            common_count=self.sizes["common"],
            has_group_means=self.has_group_means,
            has_group_noise=self.has_group_noise,
        )
        chain.hooks = self._link_hooks(chain, views)
        return chain

    def _link_hooks(self, chain: Chain, views: StateViews) -> Hooks:
        """Compile the kernels that this model uses, and no others."""
        hooks = defaultdict(list)
        for bindings in (kernel.bind_hooks(chain, views, self.moves) for kernel in self.kernels):
            for name, binding in bindings.items():
                hooks[name].append(binding)
        for name, binding in self._bind_default_hooks(chain).items():
            hooks.setdefault(name, [binding])
        if "update_given_distances" not in hooks:  # nothing else rescales
            hooks.pop("rescale_parameters", None)
        used = [kernel for bindings in hooks.values() for kernel, _ in bindings]
        compile_kernels([*used, loops.run_em, evaluate_subjects, loops.run_chain], self._cores)
        return Hooks(**hooks)

    def _bind_default_hooks(self, chain: Chain) -> Bindings:
        hooks: Bindings = {
            "factorise_covariances": (log_density.factorise_covariances, chain.woodbury),
            "compute_log_likelihood": (log_density.compute_log_likelihood, chain.woodbury),
            "draw_scores": (draw_scores, chain.scores),
            "solve_regression": (solve_regression, chain.regression),
            "transform_factors": (expansion.transform_factors, chain.expansion),
        }
        if Move.TRANSPORT in self.moves:
            hooks["transport_parameters"] = transport_by_frames, chain.state
        if self.latent_count:
            hooks["redraw_rows"] = latent_rows.redraw_rows, chain.latent
            hooks["compute_row_log_likelihood"] = (
                latent_rows.compute_row_log_likelihood,
                chain.latent,
            )
        return hooks
