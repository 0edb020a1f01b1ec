"""Further factors M_j that only one group has. Each has a learnt scale, so a spare one shrinks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from groupfa.models.base.distributions import HalfNormal, Normal
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.term import ModelParts, Option, SearchStage, Term
from groupfa.models.base.variable import Alignment, Tensors, Values, Variable, declare_standardised
from groupfa.models.data.names import format_count
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from groupfa.models.data.cohort import Cohort


class OwnFactors(Term):
    options = (
        Option(
            "own_factors",
            0,
            "The number of further factors that each group may have alone.",
            stage=SearchStage.GROUP_LOADINGS,
        ),
    )

    @property
    def extra_factor_count(self) -> int:  # type: ignore[override]
        return int(self.structure["own_factors"])

    @property
    def is_enabled(self) -> bool:
        return self.extra_factor_count > 0

    @property
    def group_differences(self) -> set[str]:
        return {"factors"}

    @property
    def label(self) -> str:
        return format_count(self.extra_factor_count, "own factor")

    @property
    def has_scale(self) -> bool:
        """Whether the scales are learnt. Otherwise the loadings' prior is flat."""
        return bool(np.isfinite(self.priors.own_scale))

    def validate(self) -> None:
        self.cohort.require_groups("own_factors")
        if self.structure["loadings"] == "free":
            raise InputError(
                "with free loadings every factor is already a group's own: give own_factors "
                "with loadings 'shared', 'scaled' or 'partial'.",
                "own_factors_with_free_loadings",
            )

    def list_variables(self) -> list[Variable]:
        dims, by_factor = ("group", "region", "own_factor"), ("group", "own_factor")
        start = self.inputs.make_start_loadings(self.sizes.factor_count, self.extra_factor_count)
        loadings = Variable(
            "own_loadings",
            dims,
            "the loadings of the groups' own factors",
            alignment=Alignment.PRINCIPAL_AXES,
            unit_power=1,
        )
        share = Variable(
            "own_variance_share", by_factor, "each own factor's share of variance", is_summary=True
        )
        if not self.has_scale:
            return [replace(loadings, prior=Normal(np.inf, start)), share]
        scale = Variable(
            "own_scale",
            by_factor,
            "the SD of each own factor's normal loadings",
            HalfNormal(self.priors.own_scale),
            alignment=Alignment.UNALIGNED,
            is_reported=False,
        )
        directions = declare_standardised("own_directions", dims, Normal(1, start))
        return [loadings, scale, directions, share]

    def list_coordinates(self) -> dict[str, list[Any]]:
        return {"own_factor": list(range(1, self.extra_factor_count + 1))}

    def derive_variables(self, values: Tensors) -> Tensors:
        if not self.has_scale:
            return {}
        return {"own_loadings": values["own_scale"][..., None, :] * values["own_directions"]}

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        parts.covariance += values["own_loadings"] @ values["own_loadings"].mT

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        if "own_loadings" not in values:
            return {}
        loadings = np.concatenate([parameters.loadings, values["own_loadings"]], axis=-1)
        padding = np.eye(parameters.axes.shape[-1], loadings.shape[-1])
        return {"loadings": loadings, "axes": parameters.axes @ padding}

    def summarise_draws(self, values: Values, parameters: Parameters) -> Values:
        total = parameters.variance.sum(axis=-1, keepdims=True)
        return {"own_variance_share": (values["own_loadings"] ** 2).sum(axis=-2) / total}

    def count_parameters(self) -> float:
        count = self.extra_factor_count
        return self.sizes.group_count * (self.sizes.region_count * count - count * (count - 1) // 2)

    def list_features(self) -> list[str]:
        return [f"up to {format_count(self.extra_factor_count, 'factor')} of each group's own"]

    def describe_model(self) -> list[str]:
        return [
            f"Each group could have {format_count(self.extra_factor_count, 'further factor')} of "
            "its own, under a prior that shrinks away any that the data do not support."
        ]

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        if "own_loadings" not in posterior:
            return {}
        return {"own_factors": posterior["own_loadings"].shape[-1]}
