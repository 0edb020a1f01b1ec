"""The base class of the terms' kernels."""

from enum import Flag, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np

from groupfa.models.base.term import Term
from groupfa.models.base.variable import Values
from groupfa.models.definition.specification import Specification
from groupfa.models.inference.kernels.chain_records import Chain
from groupfa.models.likelihood.row_records import SubjectRows
from groupfa.models.likelihood.state import StateViews
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import Kernel
from groupfa.models.runtime.records import Record

type Bindings = dict[str, tuple[Kernel, Record]]  # by field of `Hooks`


class Move(Flag):
    """The moves that act on several terms at once. Each is made only if every term permits it."""

    RESCALE = auto()  # of every covariance; a term that it changes needs `rescale_parameters`
    EXCHANGE = auto()  # a rotation of a shared factor towards factors that are not shared
    TRANSPORT = auto()  # of the loadings and the locations by frames, when Ψ jumps or slides
    REUSE_ROWS = auto()  # one draw of the latent rows may last for several iterations
    SEPARATE_MODES = auto()  # each group has its own modes


ALL_MOVES = ~Move(0)


class RowSummary(NamedTuple):
    """What a term makes of the latent rows after an E step."""

    covariance: Floats  # (G, D, D): of the completed rows given the data, summed over subjects
    proposal: StateViews  # values for some parts of the state, which should raise its density


class TermKernel[T: Term]:
    """One term's state, scratch space and updates. A subclass overrides what applies to it."""

    term_class: ClassVar[type[Term]]
    permitted_moves = Move(0)
    keeps_rows = False  # whether every subject must stay a latent row
    initial_iterations = 0  # of EM, that its parts need before the search for modes
    invariant_parts: tuple[str, ...] = ()  # of the state: no rotation changes them
    monitored_parts: tuple[str, ...] = ()  # their autocorrelation sets the thinning
    row_parts: tuple[str, ...] = ()  # likewise, but they change only with the latent rows

    def __init__(self, term: T, specification: Specification) -> None:
        self.term, self.specification, self.priors = term, specification, specification.priors
        group_count, common_count, region_count, covariate_count = specification.sizes
        # The sizes for `zeros` in a record. "factor" counts all of one group's factors.
        self.sizes: dict[str, Any] = {
            "group": group_count,
            "common": common_count,
            "factor": specification.total_factor_count,
            "region": region_count,
            "location": group_count + covariate_count,
        }

    def list_state_parts(self) -> dict[str, tuple[str | int, ...]]:
        """Return the shapes of the parts that it adds to the state vector, as keys of `sizes`."""
        return {}

    def bind_hooks(self, chain: Chain, state: StateViews, moves: Move) -> Bindings:
        """Build its record for one chain, and return its hooks. It may set fields of `chain`."""
        return {}

    def initialise(self, state: StateViews) -> None:
        """Give its parts their first values."""

    def restart(self, state: StateViews) -> None:
        """Make its parts agree with new random loadings, which are the same in all groups."""

    def leave_boundary(self, state: StateViews) -> None:
        """Raise any scale that EM took to zero, from which a chain would move slowly."""

    def compute_noise_offset(self, state: StateViews) -> Floats | float:
        """Return what it adds to the state's "noise", beyond the model's noise variances."""
        return 0.0

    def summarise_rows(self, chain: Chain, state: StateViews) -> RowSummary | None:
        """After an E step, return what replaces the covariance of the rows' missing cells."""
        return None

    def maximise(self, state: StateViews, subjects: SubjectRows, distance: Floats) -> None:
        """Maximise over its parts that the sweep does not update, given the rows' `distance`."""

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        """Return its variables in states with leading axes. `rng` is None for a point estimate."""
        return {}
