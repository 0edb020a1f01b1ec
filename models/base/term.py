"""The base class of the model's terms. `docs/architecture.md` has the recipe for a new one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from groupfa.models.base.priors import Priors
from groupfa.models.base.variable import Tensors, Values, Variable
from groupfa.models.data.notes import Note
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError, require_count

if TYPE_CHECKING:  # `groupfa fit --help` reads the terms' options, and should not wait for pandas
    import xarray as xr

    from groupfa.models.base.parameters import Parameters
    from groupfa.models.data.cohort import Cohort

type Structure = Mapping[str, Any]  # "factors", and the value of every `Option`


class SearchStage(Enum):
    """When `analyse` tries an option's other values."""

    NOISE_MODEL = auto()  # first, in every combination, and again at the best K
    GROUP_NOISE = auto()  # at the best K
    GROUP_LOADINGS = auto()  # last


@dataclass(frozen=True)
class Option:
    """A keyword of the functions that fit, and the flag of the commands that do.

    Attributes:
        help: one sentence, for `--help` and for the functions' docstrings.
        choices: the allowed values. Without any, an integer `default` means a count.
        parse: converts the flag's words, for an option that is neither a choice nor a count.
        stage: None if `analyse` leaves the option as it is given.
        is_rival: whether it can explain what group loadings gain, and is tried again with them.
    """

    name: str
    default: Any
    help: str
    choices: tuple[Any, ...] = ()
    parse: Callable[[list[str]], Any] | None = None
    stage: SearchStage | None = None
    is_rival: bool = False

    def validate(self, value: Any) -> None:
        """Raise unless `value` is allowed."""
        if self.choices and not (np.isscalar(value) and value in self.choices):
            message = f"{self.name} must be one of {self.choices}, not {value!r}."
            raise InputError(message, "invalid_choice", option=self.name)
        if not self.choices and isinstance(self.default, Integral):
            require_count(self.name, value, 0)


class Sizes(NamedTuple):
    """The lengths of the main dimensions. `factor_count` counts the common factors."""

    group_count: int
    factor_count: int
    region_count: int
    covariate_count: int


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """The cohort, the options and the hyperparameters that the terms are built from."""

    cohort: Cohort
    structure: Structure
    priors: Priors = field(default_factory=Priors)

    @cached_property
    def sizes(self) -> Sizes:
        cohort, factor_count = self.cohort, int(self.structure["factors"])
        return Sizes(len(cohort.groups), factor_count, len(cohort.regions), cohort.design.shape[1])

    @cached_property
    def pairs(self) -> Integers:
        """The (left, right) regions whose noise is correlated."""
        pairs = self.cohort.pairs if self.structure["paired"] else ()
        return np.array(pairs, dtype=np.int64).reshape(-1, 2)

    def make_start_loadings(self, first: int, count: int) -> Floats:
        """Return `count` columns (region, factor) of a cosine basis, from column `first`.

        Zero loadings are a stationary point, at which an optimiser would stop at once.
        """
        positions = (np.arange(self.sizes.region_count) + 0.5) / self.sizes.region_count
        return 0.3 * np.cos(np.pi * np.outer(positions, np.arange(first, first + count)))


@dataclass
class ModelParts:
    """The PyTensor expressions of the subjects' distribution, to which each term adds.

    Attributes:
        means, covariance: each group's, (group, region) and (group, region, region).
        offset: (subject, region), added to each subject's mean.
        membership: (subject, group), the probability of each group's covariance in a replicate.
        error_covariance: (region, region), added to a subject's covariance over their precision.
        degrees: those of a multivariate t distribution. None means a normal one.
    """

    means: Any
    covariance: Any
    offset: Any
    membership: Any
    error_covariance: Any
    degrees: Any = None


class Term:
    """One part of the model. A subclass overrides the members that apply to it."""

    options: ClassVar[tuple[Option, ...]] = ()
    extra_factor_count = 0  # factors that it adds to the common ones

    def __init__(self, inputs: ModelInputs) -> None:
        self.inputs, self.sizes = inputs, inputs.sizes
        self.cohort, self.structure, self.priors = inputs.cohort, inputs.structure, inputs.priors

    @property
    def is_enabled(self) -> bool:
        """Whether the model has this term. If not, nothing else of it is called."""
        return True

    @property
    def group_differences(self) -> set[str]:
        """What it lets differ between groups: "means", "noise", "loadings" or "factors"."""
        return set()

    @property
    def label(self) -> str:
        """Its part of a model's name in a table of comparisons."""
        return ""

    def validate(self) -> None:
        """Raise `InputError` if it does not suit the cohort, the priors or the other options."""

    def list_variables(self) -> list[Variable]:
        """Return its variables."""
        return []

    def list_coordinates(self) -> dict[str, list[Any]]:
        """Return the labels of the dimensions that it introduces."""
        return {}

    def derive_variables(self, values: Tensors) -> Tensors:
        """Return its derived variables from the free ones, with any leading axes.

        The same code serves NumPy and PyTensor, so it may use only operators and array methods.
        """
        return {}

    def recover_variables(self, values: Values) -> Values:
        """Return the free variables that the reported ones determine."""
        return {}

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        """Add to the subjects' mean and covariance in PyMC, and observe any other data."""

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        """Return the fields of `parameters` to replace, if `values` has this term's variables."""
        return {}

    def compute_log_likelihoods(self, values: Values) -> Values:
        """Return each draw's log likelihood of the data that `extend_model` observes, by name."""
        return {}

    def standardise_draws(self, values: Values) -> Values:
        """Return variables to replace before rotation, to fix what else is unidentified."""
        return {}

    def summarise_draws(self, values: Values, parameters: Parameters) -> Values:
        """Return its summary variables, from aligned draws."""
        return {}

    def count_parameters(self) -> float:
        """Return the number of its identified parameters. A fraction orders models that tie."""
        return 0

    def list_features(self) -> list[str]:
        """Return its phrases for the one-line summary of a model."""
        return []

    def describe_model(self) -> list[str]:
        """Return its sentences for the methods."""
        return []

    def describe_posterior(self, values: Values) -> list[Note]:
        """Return notes on its draws. `values` also has the fit's variables by subject."""
        return []

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        """Return the options that the variables of a user's trace imply."""
        return {}


def is_same_in_all_groups(draws: xr.DataArray, rank: int) -> bool:
    """Return True if a trace's variable, which has `rank` axes in one group, is shared by all."""
    if draws.ndim <= 2 + rank:
        return True
    dim = "group" if "group" in draws.dims else draws.dims[2]
    return draws.sizes[dim] > 1 and bool((abs(draws - draws.isel({dim: 0})) < 1e-12).all())


def format_interval(draws: Floats, digits: int = 2) -> str:
    """Return a posterior mean with its 95% interval."""
    lower, upper = np.quantile(draws, [0.025, 0.975])
    return f"{draws.mean():.{digits}f} (95% interval {lower:.{digits}f} to {upper:.{digits}f})"
