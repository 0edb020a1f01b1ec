"""What is fitted: a cohort, and the terms that the options enable."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from groupfa.models.base.term import ModelInputs, Term
from groupfa.models.base.variable import Variable
from groupfa.models.data.cohort import Cohort, count_max_factors
from groupfa.models.data.group_records import is_recorded
from groupfa.models.runtime.arrays import Booleans, Floats, Integers
from groupfa.models.runtime.errors import InputError, require_count
from groupfa.models.terms import OPTIONS, TERMS
from groupfa.models.terms.diagnoses import Diagnoses


@dataclass(frozen=True, eq=False)
class Specification(ModelInputs):
    """`structure` needs "factors". Any other option that it lacks takes its default."""

    def __post_init__(self) -> None:
        if unknown := sorted(set(self.structure) - {"factors", *OPTIONS}):
            message = f"there is no option {unknown[0]!r}; the model's are {', '.join(OPTIONS)}."
            raise InputError(message, "unknown_option", option=unknown[0])
        structure = {name: self.structure.get(name, x.default) for name, x in OPTIONS.items()}
        require_count("factors", self.structure["factors"], 1)
        for name, option in OPTIONS.items():
            option.validate(structure[name])
        object.__setattr__(self, "structure", {"factors": self.structure["factors"]} | structure)

    def validate(self) -> None:
        """Raise if the cohort, the options and the priors do not go together."""
        for term in self.terms:
            term.validate()
        if self.total_factor_count > (limit := count_max_factors(self.cohort)):
            raise InputError(
                f"too many factors: {self.sizes.region_count} regions and "
                f"{self.cohort.counts.sum()} subjects can identify {limit}, not "
                f"{self.total_factor_count}; "
                + (f"ask for at most {limit}." if limit else "add regions or subjects."),
                "too_many_factors",
                limit=limit,
            )

    def with_options(self, **options: Any) -> Self:
        """Return the specification with other values of some options."""
        return replace(self, structure={**self.structure, **options})

    def with_rows(self, cohort: Cohort) -> Self:
        """Return the same model for other rows. Constants that depend on the data are kept."""
        other = replace(self, cohort=cohort)
        vars(other)["terms"] = self.terms
        return other

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The enabled terms."""
        inputs = ModelInputs(self.cohort, self.structure, self.priors)
        return tuple(term for cls in TERMS if (term := cls(inputs)).is_enabled)

    def get_term[T: Term](self, term_class: type[T]) -> T:
        """Return the enabled term of a class that the model is known to have."""
        return next(term for term in self.terms if isinstance(term, term_class))

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Every variable that the posterior may have."""
        return {x.name: x for term in self.terms for x in term.list_variables()}

    @cached_property
    def model_variables(self) -> dict[str, Variable]:
        """The variables that the PyMC model has, and that a sampler gives."""
        return {name: x for name, x in self.variables.items() if not x.is_summary}

    @cached_property
    def coordinates(self) -> dict[str, list[Any]]:
        """The labels of every dimension but the subjects."""
        cohort = self.cohort
        labels = {"group": cohort.groups, "region": cohort.regions, "covariate": cohort.covariates}
        coordinates = {name: list(values) for name, values in labels.items()}
        for term in self.terms:
            coordinates |= term.list_coordinates()
        return coordinates

    @property
    def group_differences(self) -> set[str]:
        """The union of the terms' `group_differences`."""
        return set().union(*(term.group_differences for term in self.terms))

    @property
    def total_factor_count(self) -> int:
        """The number of factors that one group has."""
        return self.sizes.factor_count + sum(term.extra_factor_count for term in self.terms)

    def count_parameters(self) -> float:
        """Return the number of identified parameters. A fraction orders models that tie."""
        return sum(term.count_parameters() for term in self.terms)

    @cached_property
    def labels(self) -> Integers:
        """The group whose covariance each subject has. One with no diagnosis is not fitted."""
        return self.cohort.likeliest

    @cached_property
    def mean_weights(self) -> Floats | None:
        """P(true group | record), (subject, group), unless every record is certain."""
        return self.get_term(Diagnoses).compute_mean_weights(self.cohort)

    @property
    def is_uncertain(self) -> Booleans:
        """Whether each subject's true group is uncertain."""
        if self.get_term(Diagnoses).confusion is not None:
            return np.ones(len(self.labels), dtype=bool)
        return ~is_recorded(self.cohort)
