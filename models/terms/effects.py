"""The covariates' effects B on the means."""

from collections.abc import Mapping
from typing import Any

from groupfa.models.base.distributions import Normal
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.term import ModelParts, Term
from groupfa.models.base.variable import Tensors, Variable
from groupfa.models.runtime.arrays import Floats


class Effects(Term):
    @property
    def is_enabled(self) -> bool:
        return self.sizes.covariate_count > 0

    def list_variables(self) -> list[Variable]:
        dims, prior = ("covariate", "region"), Normal(self.priors.effect_scale)
        return [
            Variable("effects", dims, "the standardised covariates' effects", prior, unit_power=1)
        ]

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        parts.offset += self.cohort.design @ values["effects"]

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        return {"effects": values["effects"]} if "effects" in values else {}

    def count_parameters(self) -> float:
        return self.sizes.region_count * self.sizes.covariate_count
