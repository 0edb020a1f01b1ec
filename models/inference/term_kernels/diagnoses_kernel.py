"""The groups' proportions. They depend on the records alone, so they are drawn after sampling."""

import numpy as np

from groupfa.models.base.variable import Values
from groupfa.models.data.group_records import draw_proportions, estimate_proportions
from groupfa.models.inference.term_kernels.term_kernel import ALL_MOVES, TermKernel
from groupfa.models.likelihood.state import StateViews
from groupfa.models.terms.diagnoses import Diagnoses


class DiagnosesKernel(TermKernel[Diagnoses]):
    term_class = Diagnoses
    permitted_moves = ALL_MOVES

    def to_variables(self, state: StateViews, rng: np.random.Generator | None) -> Values:
        lead = state["vector"].shape[:-1]
        arguments = self.specification.cohort, self.term.concentration, self.term.confusion
        if rng is None:
            return {"proportions": np.tile(estimate_proportions(*arguments), (*lead, 1))}
        proportions = draw_proportions(*arguments, int(np.prod(lead)), rng)
        return {"proportions": proportions.reshape(*lead, -1)}
