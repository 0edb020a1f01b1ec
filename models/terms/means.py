"""The groups' means."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from groupfa.models.base.distributions import Normal
from groupfa.models.base.term import ModelParts, Option, Term, is_same_in_all_groups
from groupfa.models.base.variable import Tensors, Values, Variable

if TYPE_CHECKING:
    import xarray as xr

    from groupfa.models.data.cohort import Cohort


class Means(Term):
    options = (
        Option("means", "free", "Each group has its own means, or not.", ("free", "shared")),
    )

    @property
    def is_shared(self) -> bool:
        return self.structure["means"] == "shared"

    @property
    def group_differences(self) -> set[str]:
        return set() if self.is_shared else {"means"}

    @property
    def label(self) -> str:
        return "shared means" if self.is_shared else ""

    def list_variables(self) -> list[Variable]:
        means = Variable("means", ("group", "region"), "the means", unit_power=1)
        free = replace(means, prior=Normal(self.priors.mean_scale))
        if not self.is_shared:
            return [free]
        return [means, replace(free, name="shared_means", dims=("region",), is_reported=False)]

    def derive_variables(self, values: Tensors) -> Tensors:
        if not self.is_shared:
            return {}
        return {
            "means": values["shared_means"][..., None, :] * np.ones((self.sizes.group_count, 1))
        }

    def recover_variables(self, values: Values) -> Values:
        return {"shared_means": values["means"][..., 0, :]} if self.is_shared else {}

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        parts.means += values["means"]

    def count_parameters(self) -> float:
        return self.sizes.region_count * (1 if self.is_shared else self.sizes.group_count)

    def list_features(self) -> list[str]:
        return ["means shared" if self.is_shared else "means for each group"]

    def describe_model(self) -> list[str]:
        pooling = "shared" if self.is_shared else "estimated for each group"
        return [f"The means were {pooling}."] if self.sizes.group_count > 1 else []

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        return {"means": "shared"} if is_same_in_all_groups(posterior["means"], 1) else {}
