"""The common factors' loadings L_j, under each way of pooling them across groups."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from groupfa.models.base.distributions import HalfNormal, Normal
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.term import (
    ModelParts,
    Option,
    SearchStage,
    Term,
    format_interval,
    is_same_in_all_groups,
)
from groupfa.models.base.variable import Alignment, Tensors, Values, Variable, declare_standardised
from groupfa.models.data.notes import Note
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from groupfa.models.data.cohort import Cohort

_BY_GROUP = "group", "region", "factor"
_SQUARE = "group", "factor", "other_factor"
_LOADINGS = Variable(
    "loadings", _BY_GROUP, "the loadings", alignment=Alignment.ROTATED, unit_power=1
)
_SHARED = replace(
    _LOADINGS, name="shared_loadings", dims=_BY_GROUP[1:], description="the shared loadings"
)
_SUMMARIES = (
    Variable("factor_correlation", _SQUARE, "the factors' correlations", is_summary=True),
    Variable("common_variance", _BY_GROUP[:2], "the common variances", is_summary=True),
    Variable("communality", _BY_GROUP[:2], "the communalities", is_summary=True),
    Variable("variance_share", _SQUARE[:2], "each factor's share of variance", is_summary=True),
)


class Loadings(Term):
    """What the four ways have in common. `factor_correlation` exists only after promax."""

    options = (
        Option(
            "loadings",
            "free",
            "Each group has its own loadings, or they are shared, partly pooled, or scaled: one "
            "pattern with each group's own factor variances and correlations.",
            ("free", "shared", "partial", "scaled"),
            stage=SearchStage.GROUP_LOADINGS,
        ),
    )
    choice: ClassVar[str]
    description: ClassVar[str]
    pooling: ClassVar[str]  # for `list_features`
    is_rotated_jointly: ClassVar[bool] = True  # one rotation serves all groups
    has_one_pattern: ClassVar[bool] = False

    @property
    def is_enabled(self) -> bool:
        return self.structure["loadings"] == self.choice

    @property
    def group_differences(self) -> set[str]:
        return {"loadings"}

    @property
    def label(self) -> str:
        return f"{self.choice} loadings"

    @property
    def prior(self) -> Normal:
        """The prior of the loadings that are not a group's departures. It favours no rotation."""
        count = self.sizes.factor_count
        start = self.inputs.make_start_loadings(0, count)
        return Normal(self.priors.loading_scale / np.sqrt(count), start)

    @cached_property
    def group_weights(self) -> Floats:
        """The weights of an average over the groups: nearly their shares of the subjects."""
        return (self.cohort.counts + 1) / (self.cohort.counts + 1).sum()

    def list_coordinates(self) -> dict[str, list[Any]]:
        numbers = list(range(1, self.sizes.factor_count + 1))
        return {"factor": numbers, "other_factor": numbers}

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        # After an oblique rotation, a fit's draws of this variable replace the identity in PyMC's
        # predictive sampling.
        identity = np.tile(np.eye(self.sizes.factor_count), (self.sizes.group_count, 1, 1))
        correlation = pm.Deterministic("factor_correlation", pt.as_tensor(identity), dims=_SQUARE)
        parts.covariance += values["loadings"] @ correlation @ values["loadings"].mT

    def summarise_draws(self, values: Values, parameters: Parameters) -> Values:
        common = parameters.common_variance
        total = common + parameters.noise_variance
        explained = np.einsum("sgdk,sgdk->sgk", values["loadings"], _compute_structure(values))
        return {
            "common_variance": common,
            "communality": common / total,
            "variance_share": explained / total.sum(axis=-1, keepdims=True),
        }

    def count_parameters(self) -> float:
        group_count, factor_count, region_count, _ = self.sizes
        count = region_count * factor_count - factor_count * (factor_count - 1) // 2
        return count if self.has_one_pattern else group_count * count

    def list_features(self) -> list[str]:
        return [f"loadings {self.pooling}"]

    def describe_model(self) -> list[str]:
        return [self.description] if self.sizes.group_count > 1 else []

    def _make_free(self, variable: Variable) -> Variable:
        return replace(variable, prior=self.prior, is_replaceable=True)


class FreeLoadings(Loadings):
    """One L_j for each group."""

    choice, description = "free", "Each group had its own loadings."
    is_rotated_jointly = False
    label, pooling = "group loadings", "for each group"

    def list_variables(self) -> list[Variable]:
        return [self._make_free(_LOADINGS), *_SUMMARIES]

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        """Absorb the factors' correlation, under any of the four ways."""
        if "factor_correlation" not in values:
            return {}
        axes = np.linalg.cholesky(values["factor_correlation"])
        shape = parameters.axes.shape
        return {"loadings": parameters.loadings @ axes, "axes": np.broadcast_to(axes, shape)}


class SharedLoadings(Loadings):
    """L_j = L_0."""

    choice, description = "shared", "The groups shared their loadings."
    pooling = "shared"
    has_one_pattern = True

    @property
    def group_differences(self) -> set[str]:
        return set()

    def list_variables(self) -> list[Variable]:
        return [_LOADINGS, self._make_free(_SHARED), *_SUMMARIES]

    def derive_variables(self, values: Tensors) -> Tensors:
        copies = np.ones((self.sizes.group_count, 1, 1))
        return {"loadings": values["shared_loadings"][..., None, :, :] * copies}

    def recover_variables(self, values: Values) -> Values:
        return {"shared_loadings": values["loadings"][..., 0, :, :]}

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        return {"loadings": "shared"} if is_same_in_all_groups(posterior["loadings"], 2) else {}


class PartialLoadings(Loadings):
    """L_j = L_0 + Δ_j, where the SD of Δ is learnt."""

    choice, description = "partial", "The groups' loadings were partly pooled towards shared ones."
    label, pooling = "partial pooling", "partly pooled"

    def validate(self) -> None:
        if np.isinf(self.priors.loading_scale):
            raise InputError(
                "loadings='partial' cannot go with flat priors, since pooling is itself a prior: "
                "use the default priors, or loadings='free'.",
                "partial_pooling_with_flat_priors",
            )

    def list_variables(self) -> list[Variable]:
        return [
            _LOADINGS,
            self._make_free(_SHARED),
            Variable(
                "deviation_scale",
                (),
                "the SD of the groups' normal departures from the shared loadings",
                HalfNormal(self.priors.deviation_scale),
            ),
            declare_standardised("deviations", _BY_GROUP, Normal(1)),
            *_SUMMARIES,
        ]

    def derive_variables(self, values: Tensors) -> Tensors:
        departures = values["deviation_scale"][..., None, None, None] * values["deviations"]
        return {"loadings": values["shared_loadings"][..., None, :, :] + departures}

    def recover_variables(self, values: Values) -> Values:
        departures = values["loadings"] - values["shared_loadings"][..., None, :, :]
        return {"deviations": departures / values["deviation_scale"][..., None, None, None]}

    def count_parameters(self) -> float:
        return super().count_parameters() - 0.25

    def describe_posterior(self, values: Values) -> list[Note]:
        scale = values["deviation_scale"]
        interval = format_interval(scale)
        text = f"The SD of the groups' departures from the shared loadings is {interval}."
        return [Note(text, code="deviation_scale", mean=float(scale.mean()))]

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        is_partial = {"shared_loadings", "deviation_scale"} <= set(posterior)
        return {"loadings": "partial"} if is_partial else {}


class ScaledLoadings(Loadings):
    """L_j = L_0 A_j, where the A_j average to the identity.

    Were their mean free, it would shrink weak factors in all groups alike. Scaled loadings would
    then predict better than shared ones even where the groups do not differ.
    """

    choice, pooling = "scaled", "of one pattern, scaled for each group"
    description = (
        "The groups shared one pattern of loadings, each with its own factor variances and "
        "correlations (metric invariance)."
    )
    has_one_pattern = True

    @property
    def has_scale(self) -> bool:
        """Whether a learnt scale sets the SD of A_j - I. Otherwise their prior is flat."""
        return bool(np.isfinite(self.priors.scaling_scale))

    def list_variables(self) -> list[Variable]:
        scale = Variable(
            "scaling_scale",
            (),
            "the SD of the normal entries by which the groups' scaling matrices depart from their "
            "average, the identity",
            HalfNormal(self.priors.scaling_scale),
        )
        pattern = replace(_SHARED, name="pattern", alignment=Alignment.UNALIGNED, is_reported=False)
        deviation_prior = Normal(1 if self.has_scale else np.inf)
        return [
            _LOADINGS,
            self._make_free(pattern),
            *([scale] if self.has_scale else []),
            declare_standardised("scaling_deviations", _SQUARE, deviation_prior),
            replace(_SHARED, is_summary=True),
            *_SUMMARIES,
            Variable("factor_variance", _SQUARE[:2], "the factors' variances", is_summary=True),
            Variable("pattern_correlation", _SQUARE, "the factors' correlations", is_summary=True),
        ]

    def centre_deviations(self, deviations: Any) -> Any:
        """Project matrices (..., group, K, K) onto those whose weighted mean is zero."""
        weights = self.group_weights[:, None, None]
        mean = (deviations * weights).sum(axis=-3, keepdims=True)
        return deviations - mean * weights / (weights**2).sum()

    def compute_scalings(self, values: Tensors) -> Any:
        """Return each group's A_j."""
        departures = self.centre_deviations(values["scaling_deviations"])
        if self.has_scale:
            departures *= values["scaling_scale"][..., None, None, None]
        return departures + np.eye(self.sizes.factor_count)

    def derive_variables(self, values: Tensors) -> Tensors:
        return {"loadings": values["pattern"][..., None, :, :] @ self.compute_scalings(values)}

    def standardise_draws(self, values: Values) -> Values:
        """The data identify only each L_0 A_j A_j' L_0'. Choose one of its factorisations.

        In `shared_loadings`, the factors' covariances Φ_j average to the identity over the
        subjects. Each group's loadings are that pattern times the symmetric square root of Φ_j.
        """
        scalings, counts = self.compute_scalings(values), self.cohort.counts + 1e-9
        covariance = scalings @ scalings.mT
        root = np.linalg.cholesky(np.einsum("sgkm,g->skm", covariance, counts / counts.sum()))
        inverse = np.linalg.inv(root)[:, None]
        variances, axes = np.linalg.eigh(inverse @ covariance @ inverse.mT)
        pattern = values["pattern"] @ root
        roots = axes * np.sqrt(np.abs(variances))[..., None, :] @ axes.mT
        return {"shared_loadings": pattern, "loadings": pattern[:, None] @ roots}

    def summarise_draws(self, values: Values, parameters: Parameters) -> Values:
        pattern = values.get("shared_loadings", values["pattern"])
        projection = np.linalg.solve(pattern.mT @ pattern, pattern.mT)[:, None]
        covariance = projection @ _compute_structure(values) @ (projection @ values["loadings"]).mT
        variance = np.einsum("sgkk->sgk", covariance)
        return super().summarise_draws(values, parameters) | {
            "factor_variance": variance,
            "pattern_correlation": covariance
            / np.sqrt(variance[..., None] * variance[..., None, :]),
        }

    def count_parameters(self) -> float:
        group_count, factor_count, _, _ = self.sizes
        covariance_count = (group_count - 1) * factor_count * (factor_count + 1) // 2
        return super().count_parameters() + covariance_count

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        return {"loadings": "scaled"} if {"pattern", "scaling_deviations"} <= set(posterior) else {}


def _compute_structure(values: Values) -> Floats:
    """Return the covariances of the regions with the factors."""
    if "factor_correlation" not in values:
        return values["loadings"]
    return values["loadings"] @ values["factor_correlation"]
