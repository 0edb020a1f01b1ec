"""The noise covariance Ψ: diagonal, or with the two sides of each structure correlated."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from groupfa.models.base.distributions import HalfNormal
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.term import ModelParts, Option, SearchStage, Term
from groupfa.models.base.variable import Tensors, Values, Variable
from groupfa.models.data.notes import Note
from groupfa.models.data.pairing import mix_pairs, to_mixed_noise, to_regional_noise
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from groupfa.models.data.cohort import Cohort


class Noise(Term):
    options = (
        Option(
            "noise",
            "shared",
            "The groups share their noise variances, or not.",
            ("shared", "free"),
            stage=SearchStage.GROUP_NOISE,
            is_rival=True,
        ),
        Option(
            "paired",
            False,
            "The two sides of a structure have correlated noise.",
            (False, True),
            stage=SearchStage.NOISE_MODEL,
        ),
    )

    @property
    def is_free(self) -> bool:
        return self.structure["noise"] == "free"

    @property
    def is_paired(self) -> bool:
        return bool(self.structure["paired"])

    @property
    def group_differences(self) -> set[str]:
        return {"noise"} if self.is_free else set()

    @property
    def label(self) -> str:
        features = {"group noise": self.is_free, "paired": self.is_paired}
        return ", ".join(name for name, is_present in features.items() if is_present)

    def validate(self) -> None:
        if self.is_paired and not self.cohort.pairs:
            raise InputError(
                "paired noise needs left-right pairs, and the region names show none: "
                "name them with pairs=, or leave paired off.",
                "no_pairs",
            )

    def list_variables(self) -> list[Variable]:
        lead, prior = ("group",) if self.is_free else (), HalfNormal(self.priors.noise_scale)
        noise = Variable("noise_variance", (*lead, "region"), "the noise variances", unit_power=2)
        if not self.is_paired:
            return [replace(noise, prior=prior)]
        description = "the noise variances (for a pair, those of its sum and difference over √2)"
        return [
            noise,
            Variable("pair_correlation", (*lead, "pair"), "the noise correlation of each pair"),
            Variable("mixed_variance", noise.dims, description, prior, is_reported=False),
        ]

    def list_coordinates(self) -> dict[str, list[Any]]:
        names = self.cohort.regions
        return {"pair": [f"{names[left]} & {names[right]}" for left, right in self.inputs.pairs]}

    def derive_variables(self, values: Tensors) -> Tensors:
        if not self.is_paired:
            return {}
        variance, correlation = to_regional_noise(values["mixed_variance"], self.inputs.pairs)
        return {"noise_variance": variance, "pair_correlation": correlation}

    def recover_variables(self, values: Values) -> Values:
        if not self.is_paired:
            return {}
        noise = values["noise_variance"], values["pair_correlation"]
        return {"mixed_variance": to_mixed_noise(*noise, self.inputs.pairs)}

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        mixing = mix_pairs(np.eye(self.sizes.region_count), self.inputs.pairs)
        if self.is_paired:
            parts.covariance += (mixing * values["mixed_variance"][..., None, :]) @ mixing
        else:
            parts.covariance += mixing * values["noise_variance"][..., None]

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        fields = {}
        for name in {"noise_variance", "pair_correlation"} & set(values):
            by_group = values[name] if values[name].ndim == 3 else values[name][:, None]
            shape = *parameters.means.shape[:2], by_group.shape[-1]
            fields[name] = np.broadcast_to(by_group, shape)
        return fields

    def count_parameters(self) -> float:
        count = self.sizes.region_count * (self.sizes.group_count if self.is_free else 1)
        return count + 0.25 if self.is_paired else count

    def list_features(self) -> list[str]:
        pooling = "noise for each group" if self.is_free else "noise shared"
        return [pooling, "left-right noise correlated"] if self.is_paired else [pooling]

    def describe_model(self) -> list[str]:
        pooling = "estimated for each group" if self.is_free else "shared"
        sentences = [f"The noise variances were {pooling}."] if self.sizes.group_count > 1 else []
        if self.is_paired:
            sentences.append(
                "A structure's left and right sides had correlated noise of equal variance."
            )
        return sentences

    def describe_posterior(self, values: Values) -> list[Note]:
        if not self.is_paired:
            return []
        means = values["pair_correlation"].mean(axis=0)
        text = f"Left-right noise correlations run from {means.min():.2f} to {means.max():.2f}."
        return [Note(text, code="pair_correlations", lower=means.min(), upper=means.max())]

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        noise = "free" if posterior["noise_variance"].ndim == 4 else "shared"
        return {"noise": noise, "paired": "pair_correlation" in posterior}
