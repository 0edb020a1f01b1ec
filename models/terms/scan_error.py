"""The error of one scan, where the measurements are rates of change.

Its covariance is E = diag(scan_error) + U U', and a subject's rates err with covariance E over the
precision of their follow-up. The part U U', which regions share, is estimated from the scans'
residuals about each subject's own line and then held fixed, so that it cannot pass for a factor of
change. The rest of the residuals' squares are data on `scan_error`.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from groupfa.models.base.distributions import HalfNormal
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.term import ModelParts, Term
from groupfa.models.base.variable import Tensors, Values, Variable
from groupfa.models.data.notes import Note
from groupfa.models.data.pairing import mix_pairs, to_regional_noise
from groupfa.models.runtime.arrays import Floats

if TYPE_CHECKING:
    from groupfa.models.data.cohort import FollowUp

MIN_RESIDUAL_SCANS = 10  # below which shared error is not estimated
_MAX_ERROR_FACTORS = 4
_MIN_LOG_PRECISION_SD = 0.7  # below which the precisions say little about scan error


class ResidualDecomposition(NamedTuple):
    """A factor analysis of the scans' residuals."""

    loadings: Floats  # U, (region, error factor)
    squares: Floats  # each of the mixed variances, times a chi-square with `FollowUp.degrees`


class ScanError(Term):
    @property
    def is_enabled(self) -> bool:
        return self.cohort.follow_up is not None

    @property
    def follow_up(self) -> FollowUp:
        assert self.cohort.follow_up is not None
        return self.cohort.follow_up

    @property
    def typical_precision(self) -> float:
        """The harmonic mean of the subjects' precisions."""
        return float(1 / np.mean(1 / self.follow_up.precision))

    @property
    def prior(self) -> HalfNormal:
        """For a subject of typical precision, it equals the noise's prior."""
        return HalfNormal(self.priors.noise_scale * self.typical_precision)

    @property
    def free_name(self) -> str:
        return "mixed_scan_error" if len(self.inputs.pairs) else "scan_error"

    @cached_property
    def residuals(self) -> ResidualDecomposition:
        """It has as many factors as there are eigenvalues above the Marchenko-Pastur edge."""
        degrees, pairs, region_count = (
            self.follow_up.degrees,
            self.inputs.pairs,
            self.sizes.region_count,
        )
        covariance = mix_pairs(mix_pairs(self.follow_up.scatter, pairs).T, pairs) / max(degrees, 1)
        total = unique = np.maximum(np.diag(covariance), 1e-9)
        loadings = np.empty((region_count, 0))
        if degrees >= MIN_RESIDUAL_SCANS:
            edge = (1 + np.sqrt(region_count / degrees)) ** 2
            eigenvalues = np.linalg.eigvalsh(covariance / np.sqrt(np.outer(total, total)))
            count = min((eigenvalues > edge).sum(), _MAX_ERROR_FACTORS, region_count // 3)
            for _ in range(50 if count else 0):
                eigenvalues, axes = np.linalg.eigh(covariance / np.sqrt(np.outer(unique, unique)))
                excess = np.maximum(eigenvalues[-count:] - 1, 0)
                loadings = axes[:, -count:] * np.sqrt(np.outer(unique, excess))
                unique = np.maximum(total - (loadings**2).sum(axis=1), 0.05 * total)
        return ResidualDecomposition(mix_pairs(loadings.T, pairs).T, degrees * unique)

    def list_variables(self) -> list[Variable]:
        error = Variable("scan_error", ("region",), "the variances of a scan's error", unit_power=2)
        variables = [replace(error, prior=self.prior)]
        if len(self.inputs.pairs):
            description = f"{error.description}, paired in the same way"
            free = replace(variables[0], name=self.free_name, description=description)
            variables = [error, replace(free, is_reported=False)]
        if (loadings := self.residuals.loadings).size:
            dims = "region", "error_factor"
            variables += [Variable("shared_scan_error", dims, constant=loadings, is_reported=False)]
        return variables

    def list_coordinates(self) -> dict[str, list[Any]]:
        return {"error_factor": list(range(1, 1 + self.residuals.loadings.shape[1]))}

    def derive_variables(self, values: Tensors) -> Tensors:
        if not len(self.inputs.pairs):
            return {}
        return {"scan_error": to_regional_noise(values[self.free_name], self.inputs.pairs)[0]}

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        import pymc as pm

        variance, (loadings, squares) = values[self.free_name], self.residuals
        if degrees := self.follow_up.degrees:
            rate = 1 / (2 * variance)
            pm.Gamma("scan_residuals", degrees / 2, rate, observed=squares, dims="region")
        mixing = mix_pairs(np.eye(self.sizes.region_count), self.inputs.pairs)
        parts.error_covariance += (mixing * variance) @ mixing + loadings @ loadings.T

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        return {
            "scan_error": values.get("mixed_scan_error", values.get("scan_error")),
            "shared_error": values.get("shared_scan_error", parameters.shared_error),
        }

    def compute_log_likelihoods(self, values: Values) -> Values:
        from scipy.stats import gamma

        if not (degrees := self.follow_up.degrees):
            return {}
        terms = gamma.logpdf(self.residuals.squares, degrees / 2, scale=2 * values[self.free_name])
        return {"scan_residuals": terms.sum(axis=-1)}

    def describe_model(self) -> list[str]:
        if not self.residuals.loadings.size:
            return []
        return [
            "The part of a scan's error that regions share was estimated from the scans' "
            "residuals about each person's line, and then held fixed."
        ]

    def describe_posterior(self, values: Values) -> list[Note]:
        """Say what the design of the follow-up can and cannot tell from true change."""
        precision, error_loadings = self.follow_up.precision, self.residuals.loadings
        if self.follow_up.degrees < max(MIN_RESIDUAL_SCANS, len(precision) / 5):
            is_uniform = bool(np.std(np.log(precision)) < _MIN_LOG_PRECISION_SD)
            text = "Few or no people have three scans"
            if is_uniform:
                text += (
                    ", and their follow-up is alike, so scan error cannot be told from true change"
                )
            text += (
                ". Scan error that regions share would look like a factor of change, and the "
                "loadings may be just that."
            )
            return [Note(text, code="scan_error_unidentified", follow_up_alike=is_uniform)]
        if not error_loadings.size:
            text = "The scans' departures from each person's line show no error that regions share."
            return [Note(text, code="no_shared_scan_error")]
        shared = (error_loadings**2).sum()
        share = shared / (shared + values["scan_error"].mean(axis=0).sum())
        loadings = values["loadings"].mean(axis=(0, 1))
        norm = np.linalg.norm(loadings, axis=0)
        is_parallel = (
            np.linalg.norm(np.linalg.qr(error_loadings)[0].T @ loadings, axis=0) > 0.8 * norm
        )
        is_weak = norm < 0.5 * np.sqrt(shared / self.typical_precision)
        text = (
            f"Regions share {share:.0%} of their scan error, which was estimated from the scans' "
            "departures from each person's line and kept apart from the factors."
        )
        doubted = (np.flatnonzero(is_parallel | is_weak) + 1).tolist()
        for factor in doubted:
            relation = "resembles" if is_parallel[factor - 1] else "is far weaker than"
            text += f" Factor {factor} {relation} that error, and may be what is left of it."
        return [Note(text, code="shared_scan_error", share=share, doubted_factors=doubted)]
