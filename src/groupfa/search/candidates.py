"""The models among which a search chooses, and their names."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from groupfa.analysis.base.option_values import is_count, list_staged_options, list_values
from groupfa.models.base.priors import Priors
from groupfa.models.base.term import Option, SearchStage
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.terms import OPTIONS
from groupfa.models.terms.loadings import Loadings

SHARED_COVARIANCE = {"loadings": "shared", "noise": "shared"}  # where a search starts
# By the options `loadings`, `noise` and `means`.
_INVARIANCE = {
    ("free", "free", "free"): "configural",
    ("scaled", "free", "free"): "metric",
    ("scaled", "shared", "free"): "metric with equal residuals",
    ("scaled", "free", "shared"): "scalar with equal factor means",
    ("scaled", "shared", "shared"): "strict with equal factor means",
    ("shared", "free", "free"): "metric with equal factor covariances",
    ("shared", "shared", "free"): "metric with equal residuals and factor covariances",
    ("shared", "shared", "shared"): "strict with equal factor means and covariances",
}


def list_factor_count_options() -> list[Option]:
    """Return the options that count factors which the groups do not share."""
    return list(filter(is_count, list_staged_options(SearchStage.GROUP_LOADINGS)))


@dataclass(frozen=True)
class Candidate:
    """One model. Index it by the name of a setting.

    Attributes:
        settings: "factors", "logarithms" (of the skewed measures), and the value of every option.
        cohorts: the subjects as they were given, and then with logarithms if any may help.
    """

    settings: dict[str, Any]
    cohorts: Sequence[Cohort] = field(compare=False, repr=False)
    priors: Priors = field(compare=False, repr=False)

    def __getitem__(self, name: str) -> Any:
        return self.settings[name]

    def __hash__(self) -> int:
        return hash(tuple(x for x in self.settings.values() if isinstance(x, str)))

    def with_settings(self, **changes: Any) -> Candidate:
        return replace(self, settings=self.settings | changes)

    def iter_variants(self, options: Iterable[Option]) -> Iterator[Candidate]:
        """Yield the model with each other value of each of `options`, the last value first."""
        for option in options:
            for value in reversed(list_values(option)):
                if value != self[option.name]:
                    yield self.with_settings(**{option.name: value})

    @cached_property
    def specification(self) -> Specification:
        structure = {name: self[name] for name in ("factors", *OPTIONS)}
        return Specification(self.cohorts[self["logarithms"]], structure, self.priors)

    @property
    def complexity(self) -> float:
        """The number of parameters, with fractions that order models which would tie."""
        return self.specification.count_parameters() + (0.5 if self["logarithms"] else 0)

    @property
    def extra_factor_count(self) -> int:
        return self.specification.total_factor_count - self["factors"]

    @property
    def has_group_loadings(self) -> bool:
        """Whether the groups' factors differ in any way."""
        return bool(self.specification.group_differences & {"loadings", "factors"})

    @property
    def has_group_covariance(self) -> bool:
        return bool(self.specification.group_differences - {"means"})

    @property
    def all_shared(self) -> Candidate:
        """The model with common factors in place of its extra ones."""
        counts = {option.name: option.default for option in list_factor_count_options()}
        return self.with_settings(factors=self.specification.total_factor_count, **counts)

    @property
    def aspects(self) -> set[str]:
        """The tests of differences that would find what its group terms describe."""
        if self.specification.get_term(Loadings).has_one_pattern and not self.extra_factor_count:
            return {"correlations", "loadings", "spread"}
        return {"correlations", "loadings"}

    @property
    def labels(self) -> list[str]:
        """The parts of its name, apart from K."""
        labels = [term.label for term in self.specification.terms if term.label]
        return [*labels, "logs"] if self["logarithms"] else labels

    @property
    def name(self) -> str:
        return ", ".join([*self.labels, f"K={self['factors']}"])

    @property
    def invariance(self) -> str:
        """The level of measurement invariance, as lavaan's users know it, if this is one."""
        if self.extra_factor_count or self.specification.sizes.group_count == 1:
            return ""
        return _INVARIANCE.get((self["loadings"], self["noise"], self["means"]), "")
