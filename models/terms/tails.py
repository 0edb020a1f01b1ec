"""Student tails: each subject is multivariate t, with learnt degrees of freedom."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from groupfa.models.base.distributions import Gamma
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.scale_mixture import ScaleMixture
from groupfa.models.base.term import ModelParts, Option, SearchStage, Term, format_interval
from groupfa.models.base.variable import Tensors, Values, Variable
from groupfa.models.data.names import format_count
from groupfa.models.data.notes import Note
from groupfa.models.runtime.arrays import Floats

if TYPE_CHECKING:
    import xarray as xr

    from groupfa.models.data.cohort import Cohort


@dataclass(frozen=True, eq=False)
class GammaMixture(ScaleMixture):
    """Weights are Gamma(degrees / 2, rate degrees / 2). `degrees` has one entry for each draw."""

    degrees: Floats
    is_normal = False

    def __getitem__(self, draws: Any) -> Self:
        return type(self)(self.degrees[draws])

    @property
    def variance_ratio(self) -> Floats:
        with np.errstate(divide="ignore"):
            return self.degrees / np.maximum(self.degrees - 2, 0)

    def compute_log_density(self, distance: Floats, cell_count: np.ndarray) -> Floats:
        from scipy.special import gammaln

        half, (counts, index) = self.degrees[:, None] / 2, np.unique_inverse(cell_count)
        constants = gammaln(half + counts / 2) - gammaln(half) - counts / 2 * np.log(half)
        return constants[:, index] - (half + cell_count / 2) * np.log1p(distance / (2 * half))

    def compute_weight_moments(self, distance: Floats, cell_count: np.ndarray) -> Floats:
        shape, rate = self.degrees[:, None] + cell_count, self.degrees[:, None] + distance
        return np.array([shape / rate, rate / np.maximum(shape - 2, 0.5)])

    def compute_cdf(self, residuals: Floats) -> Floats:
        from scipy.special import stdtr

        return stdtr(self._broadcast(residuals.ndim), residuals)

    def to_normal_scores(self, residuals: Floats) -> Floats:
        from scipy.special import ndtri, stdtr

        # Tail probabilities are nearly linear in 1 / degrees, hence the draws' harmonic mean.
        tail = stdtr(1 / np.mean(1 / self.degrees), -np.abs(residuals))
        return np.copysign(ndtri(np.maximum(tail, np.finfo(float).tiny)), residuals)

    def draw_weights(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        degrees = self._broadcast(len(shape))
        return rng.chisquare(degrees, shape) / degrees

    def _broadcast(self, rank: int) -> Floats:
        return np.expand_dims(self.degrees, tuple(range(self.degrees.ndim, rank)))


class StudentTails(Term):
    options = (
        Option(
            "tails",
            "normal",
            "Subjects are normal, or multivariate Student, which resists outliers.",
            ("normal", "student"),
            stage=SearchStage.NOISE_MODEL,
            is_rival=True,
        ),
    )
    label = "Student"

    @property
    def is_enabled(self) -> bool:
        return self.structure["tails"] == "student"

    @property
    def prior(self) -> Gamma:
        return Gamma(self.priors.degrees_shape, self.priors.degrees_rate)

    def validate(self) -> None:
        self.cohort.require_rows("tails='student'")

    def list_variables(self) -> list[Variable]:
        return [Variable("degrees_of_freedom", (), "the degrees of freedom", self.prior)]

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        parts.degrees = values["degrees_of_freedom"]

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        if "degrees_of_freedom" not in values:
            return {}
        return {"mixture": GammaMixture(values["degrees_of_freedom"])}

    def count_parameters(self) -> float:
        return 1

    def list_features(self) -> list[str]:
        return ["Student tails"]

    def describe_model(self) -> list[str]:
        return [
            "Each subject's measurements followed a multivariate Student t distribution, to limit "
            "the pull of outliers, so the model's variances are squared scales."
        ]

    def describe_posterior(self, values: Values) -> list[Note]:
        if "weight" not in values:
            return []
        count = int((values["weight"] < 0.5).sum())
        degrees = format_interval(values["degrees_of_freedom"], 1)
        text = (
            f"The tails have {degrees} degrees of freedom, "
            f"and {format_count(count, 'subject')} {'has' if count == 1 else 'have'} a weight "
            "below 0.5."
        )
        return [Note(text, code="student_tails", downweighted_count=count)]

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        return {"tails": "student"} if "degrees_of_freedom" in posterior else {}
