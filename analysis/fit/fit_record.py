"""The record that a public function builds from a user's tree, and passes inward."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from groupfa.analysis.base.draws import Likelihood, extract_draws, iter_parameters
from groupfa.analysis.fit.migration import migrate_tree
from groupfa.analysis.fit.rediagnosis import rediagnose_tree
from groupfa.analysis.fit.serialisation import (
    ARVIZ_GROUP_DIM,
    deserialise_specification,
    require_fit,
)
from groupfa.models.base.parameters import Parameters
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import build_parameters
from groupfa.models.likelihood.density import Density
from groupfa.models.runtime.errors import InputError


@dataclass(frozen=True, eq=False)
class Fit:
    """A tree with its specification. It caches the draws, so must not outlive a public call."""

    tree: xr.DataTree
    specification: Specification

    @classmethod
    def from_tree(cls, tree: xr.DataTree) -> Self:
        """Deserialise `tree` as it is. `open_fit` first brings it up to date."""
        return cls(tree, deserialise_specification(tree))

    @property
    def cohort(self) -> Cohort:
        return self.specification.cohort

    @property
    def interval(self) -> float:
        """The probability in each reported interval."""
        return self.tree.attrs["interval"]

    @property
    def is_converged(self) -> bool:
        return bool(self.tree.attrs["converged"])

    @property
    def is_from_pymc(self) -> bool:
        """Whether the draws came through `from_pymc`, so that the priors are unknown."""
        return self.tree.attrs["sampler"] == "pymc"

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.tree.attrs.get("likelihood", Likelihood.GROUPFA))

    @cached_property
    def posterior(self) -> xr.Dataset:
        return self.tree["posterior"].to_dataset()

    @cached_property
    def parameters(self) -> Parameters:
        """The parameters in all the draws."""
        return build_parameters(extract_draws(self.posterior), self.specification.pairs)

    @cached_property
    def variance_ratio(self) -> float | None:
        """The posterior median of a variance over its squared scale, or None if they are equal."""
        if self.select_parameters(1).mixture.is_normal:
            return None
        batches = iter_parameters(self.posterior, self.specification.pairs)
        return float(np.median(np.concatenate([x.mixture.variance_ratio for x in batches])))

    def select_parameters(self, max_draws: int | None) -> Parameters:
        """Return the parameters in at most `max_draws` evenly spaced draws."""
        sizes = self.posterior.sizes
        if max_draws is None or max_draws >= sizes["chain"] * sizes["draw"]:
            return self.parameters
        return build_parameters(extract_draws(self.posterior, max_draws), self.specification.pairs)

    def build_density(self, purpose: str, max_draws: int | None = None) -> Density:
        """Return the likelihood under those draws. An error message names `purpose`."""
        self.require_likelihood(purpose)
        return Density(self.select_parameters(max_draws))

    def can_provide(self, group: str) -> bool:
        """Return True if `log_likelihood` or `replicates` can be computed, or is stored."""
        return self.likelihood == Likelihood.GROUPFA or group in self.tree.children

    def require_rows(self, purpose: str) -> None:
        """Raise if the fit has no subjects' rows."""
        if not self.cohort.subjects:
            raise InputError(
                f"{purpose} needs each subject's row, and this fit holds none.",
                "fit_without_subjects",
                purpose=purpose,
            )

    def require_likelihood(self, purpose: str, allow_custom: bool = False) -> None:
        """Raise unless the likelihood is groupfa's, or with `allow_custom` a known user's one."""
        if self.likelihood == Likelihood.UNKNOWN:
            raise InputError(
                f"{purpose} needs the likelihood, and this trace's may not be groupfa's: "
                "give from_pymc the model too.",
                "unknown_likelihood",
                purpose=purpose,
            )
        if self.likelihood == Likelihood.CUSTOM and not allow_custom:
            raise InputError(
                f"{purpose} needs groupfa's own likelihood, and this fit's model has another: "
                "use PyMC's own tools on that model.",
                "custom_likelihood",
                purpose=purpose,
            )


def open_fit(tree: xr.DataTree) -> Fit:
    """Migrate and re-diagnose a user's `tree` in place where it needs that, and deserialise it.

    The result of `predictive` is left as it is, and a copy of it is opened.
    """
    if ARVIZ_GROUP_DIM in tree.children.get("posterior", tree).dims:
        tree = tree.copy()
        tree["posterior"] = tree["posterior"].to_dataset().rename({ARVIZ_GROUP_DIM: "group"})
    require_fit(tree)
    migrate_tree(tree)
    rediagnose_tree(tree)
    return Fit.from_tree(tree)
