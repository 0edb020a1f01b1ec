"""The models that a search has screened, and the rule that chooses among them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from groupfa.analysis.contrasts.permutation_tests import run_permutation_tests
from groupfa.analysis.loo.comparison import RANKED, ElpdDifference, sum_elpd_differences
from groupfa.analysis.loo.cross_validation import make_stratified_folds
from groupfa.models.base.priors import Priors
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.inference.chains import create_stop_signals
from groupfa.models.inference.problem import has_kernels
from groupfa.models.inference.screening import screen_model
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.models.terms import OPTIONS
from groupfa.reading import compute_log_jacobian
from groupfa.search.candidates import SHARED_COVARIANCE, Candidate, list_factor_count_options
from groupfa.search.evaluation_cache import FAILED, EvaluationCache

_MAX_TEN_FOLD_CELLS = 50_000  # a larger cohort gets five folds


@dataclass
class SearchState:
    """A search's record.

    Attributes:
        cohorts: the subjects as they were given, and then with logarithms if any may help.
        fixed: the settings of a `Candidate` that the user gave.
        elpd: that of each fold's subjects in turn, on the scale of the cohort as it was given.
        steps: the step that first tried each model.
        status: why a model cannot be chosen.
    """

    cohorts: list[Cohort]
    priors: Priors
    fixed: Mapping[str, Any]
    cache: EvaluationCache
    elpd: dict[Candidate, Floats] = field(default_factory=dict)
    steps: dict[Candidate, str] = field(default_factory=dict)
    status: dict[Candidate, str] = field(default_factory=dict)
    _test_results: dict[tuple[bool, int], set[str]] = field(default_factory=dict)

    @cached_property
    def folds(self) -> list[Integers]:
        cohort = self.cohorts[0]
        fold_count = 5 if cohort.values.size > _MAX_TEN_FOLD_CELLS else 10
        return make_stratified_folds(cohort, min(fold_count, int(cohort.counts.sum())))

    @property
    def eligible(self) -> list[Candidate]:
        """The models that may be chosen. Extra factors may not stand in for shared ones."""
        usable = [m for m in self.steps if m not in self.status and self.is_allowed(m)]
        if not usable:
            raise InputError(
                f"no model could be fitted ({next(iter(self.status.values()))}).",
                "all_models_failed",
                model_count=len(self.status),
            )
        return [
            m
            for m in usable
            if self.find_best(filter(self.elpd.__contains__, (m, m.all_shared))) == m
        ]

    def create_candidate(self, factors: int, **changes: Any) -> Candidate:
        """Return the model with one covariance for all groups, or with `changes` to that."""
        settings = {"factors": factors} | {name: x.default for name, x in OPTIONS.items()}
        settings |= SHARED_COVARIANCE | {"logarithms": False} | changes
        return Candidate(settings, self.cohorts, self.priors)

    def is_allowed(self, model: Candidate) -> bool:
        """Return True if `model` can be screened, and has the `fixed` settings.

        Extra factors need the tests' support. Among many regions they can predict better even when
        the groups are alike.
        """
        if model != model.with_settings(**self.fixed) or model["logarithms"] >= len(self.cohorts):
            return False
        try:
            model.specification.validate()
        except InputError:
            return False
        if self._has_chosen_extra_factors(model) and not self._find_differences(model) - {"means"}:
            return False
        return has_kernels(model.specification)

    def screen(self, step: str, models: Iterable[Candidate], *baselines: Candidate) -> bool:
        """Screen the `models` that are allowed and new. Return True if there were any."""
        new = [m for m in (*filter(self.is_allowed, models), *baselines) if m not in self.steps]
        self.steps |= dict.fromkeys(new, step)
        if "factors" in self.fixed:
            new += [model.all_shared for model in new if self._has_chosen_extra_factors(model)]
        specifications = {model.name: model.specification for model in new}
        with create_stop_signals(1) as signals:
            work = partial(_screen_specification, self.folds, signals[0])
            results = self.cache.evaluate(f"Choosing {step}", work, specifications, "screen")
        for model in new:
            if (result := results[model.name]).attrs["status"] == RANKED:
                self.elpd[model] = self.to_given_scale(model, result["elpd"].values)
            else:
                self.status[model] = result.attrs["status"]
        return bool(new)

    def to_given_scale(self, model: Candidate, elpd: Floats) -> Floats:
        """Return a model's log densities on the scale of the cohort as it was given."""
        if not model["logarithms"]:
            return elpd
        given, logged = map(compute_log_jacobian, self.cohorts)
        return elpd + (logged - given)[np.concatenate(self.folds)]

    def compare(self, model: Candidate, other: Candidate) -> ElpdDifference:
        """Return the elpd of `model` less that of `other`."""
        return sum_elpd_differences(self.elpd[model] - self.elpd[other])

    def find_best(self, models: Iterable[Candidate]) -> Candidate:
        return max(models, key=lambda model: self.elpd[model].sum())

    def select_competitive(self, models: list[Candidate]) -> list[Candidate]:
        """Return the `models` that are not clearly worse than their best."""
        best = self.find_best(models)
        return [model for model in models if not self.compare(model, best).is_clearly_worse]

    def choose(self, models: list[Candidate]) -> Candidate:
        """Return the simplest of `models` within a standard error of the best.

        Group terms that are justified are preferred, and others taken only if nothing else is left.
        """
        finalists = self.select_competitive(models)
        finalists = [model for model in finalists if self._is_justified(model, models)] or finalists
        finalists = [model for model in finalists if model.has_group_covariance] or finalists
        best = self.find_best(finalists)
        tied = [model for model in finalists if not self.compare(model, best).is_worse]
        return min(tied, key=lambda model: model.complexity)

    def _has_chosen_extra_factors(self, model: Candidate) -> bool:
        counts = list_factor_count_options()
        return any(model[x.name] != x.default and x.name not in self.fixed for x in counts)

    def _is_justified(self, model: Candidate, models: list[Candidate]) -> bool:
        """Return True if it beats the models without group terms, clearly or as tests expect."""
        if model.has_group_loadings:
            rivals = [other for other in models if not other.has_group_loadings]
        else:
            rivals = [other for other in models if not other.has_group_covariance]
        if model in rivals or not rivals:
            return True
        rival = self.compare(self.find_best(rivals), model)
        return rival.is_clearly_worse or (
            rival.difference < 0 and bool(model.aspects & self._find_differences(model))
        )

    def _find_differences(self, model: Candidate) -> set[str]:
        """Return the aspects in which `differences` would find a group to differ under `model`."""
        if (key := (model["logarithms"], model["factors"])) not in self._test_results:
            tests = run_permutation_tests(model.specification.cohort, model["factors"]).table
            self._test_results[key] = set(tests.loc[tests["differs"], "aspect"])
        return self._test_results[key]


def _screen_specification(
    folds: list[Integers], signals: Integers, model: Specification
) -> xr.Dataset:
    """The randomness is fixed, so that the choice does not depend on a fit's seed."""
    try:
        elpd = screen_model(model, folds, np.random.default_rng(0), signals)
    except (ArithmeticError, MemoryError, ValueError) as error:
        return xr.Dataset(attrs={"status": f"{FAILED}: {error}"})
    status = RANKED if np.isfinite(elpd).all() else f"{FAILED}: some densities are not finite"
    return xr.Dataset({"elpd": ("place", elpd)}, attrs={"status": status})
