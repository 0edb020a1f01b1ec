"""What to change when a check fails. Nothing that is already set is advised."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from groupfa.analysis.checks.trends import is_continuous
from groupfa.models.data.cohort import Cohort, count_max_factors
from groupfa.models.data.recipe import CovariateTransform
from groupfa.models.definition.specification import Specification

_FORMULA_TEMPLATES = {
    "linear": "{name}",
    "category": "C({name})",
    "log": "log({name})",
    "power": "I({name}**{size})",
    "poly": "poly({name}, {size})",
    "bs": "bs({name}, df={size})",
    "cr": "cr({name}, df={size})",
}
ADVICE_PURPOSES = {
    "covariates": "let the covariates follow the data more closely",
    "paired": "correlate the noise of left and right",
    "tails": "allow for outliers",
    "noise": "give each group its own noise",
    "means": "give each group its own means",
    "loadings": "give each group its own loadings",
    "factors": "add a factor",
    "priors": "change the priors' scales",
}
_MIN_SPLINE_SIZE, _MAX_SPLINE_SIZE = 4, 12


@dataclass(frozen=True)
class Advice:
    """One change that may cure a failed check.

    Attributes:
        option: a keyword of `fit`, or "covariates" for `read`. None means that no option does it.
        value: for "priors", every scale that is not the default; for "covariates", the whole
            formula; and with no option, what to do in words.
        columns: those that a formula adds to the covariates.
    """

    option: str | None
    value: Any
    columns: tuple[str, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        if self.option == "factors":
            return "more factors"
        return f"{self.option}={self.value!r}" if self.option else str(self.value)


@dataclass(frozen=True)
class Failure:
    """A check that one group fails, with the changes to try, the likeliest first."""

    check: str
    group: str
    detail: str
    advice: tuple[Advice, ...]


def suggest_richer_covariance(fitted: Specification, mirrored: bool) -> tuple[Advice, ...]:
    """A richer covariance. `mirrored` says that left-right pairs may be at fault."""
    options = _suggest_unset_options(fitted, paired=True) if mirrored else ()
    if (
        len(fitted.cohort.groups) > 1 and "factors" not in fitted.group_differences
    ):  # free loadings exclude those
        options += _suggest_unset_options(fitted, loadings="free")
    if fitted.total_factor_count < count_max_factors(fitted.cohort):
        options += (Advice("factors", fitted.sizes.factor_count + 1),)
    return options or (Advice(None, "leaving out one of the regions that are most alike"),)


def suggest_correlation_changes(fitted: Specification, mirrored: bool) -> tuple[Advice, ...]:
    """Paired noise where a left-right pair is among the failures, before anything else."""
    return _suggest_unset_options(fitted, paired=True) * mirrored or suggest_richer_covariance(
        fitted, False
    )


def suggest_noise_changes(fitted: Specification) -> tuple[Advice, ...]:
    """Noise for each group, if there are several."""
    several = len(fitted.cohort.groups) > 1
    return _suggest_unset_options(fitted, noise="free") * several or suggest_richer_covariance(
        fitted, False
    )


def suggest_robust_model(fitted: Specification) -> tuple[Advice, ...]:
    """For skew, heavy tails and outlying subjects."""
    return _suggest_unset_options(fitted, tails="student") or _suggest_data_review()


def suggest_mean_changes(fitted: Specification) -> tuple[Advice, ...]:
    """A mean for each group, or more room for it."""
    return _suggest_unset_options(fitted, means="free") or suggest_prior_scales(
        fitted, 10, "mean_scale"
    )


def suggest_marginal_changes(fitted: Specification) -> tuple[Advice, ...]:
    """For a region whose whole distribution is off."""
    if len(fitted.cohort.groups) == 1:
        return suggest_robust_model(fitted)
    return (
        _suggest_unset_options(fitted, means="free")
        or _suggest_unset_options(fitted, tails="student", noise="free")
        or _suggest_data_review()
    )


def suggest_prior_scales(fitted: Specification, times: float, *scales: str) -> tuple[Advice, ...]:
    """The priors, with these scales so many times wider."""
    usual = vars(type(fitted.priors)())
    own = {name: value for name, value in vars(fitted.priors).items() if value != usual[name]}
    wider = {name: float(f"{times * getattr(fitted.priors, name):.2g}") for name in scales}
    return (Advice("priors", own | wider),)


def suggest_covariates(cohort: Cohort, columns: Collection[str]) -> tuple[Advice, ...]:
    """The covariates, with each of these columns added or given a more flexible curve."""
    if cohort.recipe is None or cohort.background.empty:
        return (Advice(None, f"a curve in {', '.join(columns)} among the covariates"),)
    terms = [
        [replace(x, levels=[], knots=[], counts=[]) for x in term] for term in cohort.recipe.terms
    ]
    added: list[str] = []
    # `read` derives these columns from the scanners, so a formula cannot name them.
    derived = cohort.recipe.timing.changes if cohort.recipe.timing else []
    for column in (column for column in columns if column not in derived):
        cells, own = cohort.background[column], [x for t in terms for x in t if x.column == column]
        curves = [x.size + 2 for x in own if x.kind in ("poly", "bs", "cr")]
        size = min(max([_MIN_SPLINE_SIZE, *curves]), cells.nunique() // 2, _MAX_SPLINE_SIZE)
        new = (
            CovariateTransform("cr", column, size)
            if is_continuous(cells)
            else CovariateTransform("category", column)
        )
        if any(x.size >= size for x in own if x.kind == "cr"):
            continue
        if not (own or _is_estimable(cohort, [*added, column])):
            continue
        added += [] if own else [column]
        terms = [[new if x.column == column else x for x in term] for term in terms]
        terms += [[new]]
    # `read` adds head size itself too.
    automatic = [
        [CovariateTransform("linear", name)] for name in (cohort.correction.column or "", *derived)
    ]
    formula, before = (
        " + ".join(
            dict.fromkeys(
                ":".join(map(_format_transform, term)) for term in own if term not in automatic
            )
        )
        for own in (terms, cohort.recipe.terms)
    )
    return (
        _suggest_data_review()
        if formula == before
        else (Advice("covariates", formula, tuple(added)),)
    )


def _is_estimable(cohort: Cohort, columns: list[str]) -> bool:
    """Return True if the effects of these new `columns` can be told from the groups and design."""
    table = cohort.background[columns]
    rows = (table.notna() & (table != "")).all(axis=1).to_numpy() & (cohort.likeliest >= 0)
    categories = [name for name in columns if not is_continuous(table[name])]
    new = pd.get_dummies(table[rows], columns=categories, drop_first=True).to_numpy(float)
    members = cohort.likeliest[rows, None] == np.arange(len(cohort.groups))
    design = np.hstack([members, cohort.design[rows], new])
    return bool(new.size and np.linalg.matrix_rank(design) == design.shape[1])


def _format_transform(factor: CovariateTransform) -> str:
    name = factor.column if factor.column.isidentifier() else f"`{factor.column}`"
    return _FORMULA_TEMPLATES[factor.kind].format(name=name, size=factor.size)


def _suggest_unset_options(fitted: Specification, **switches: object) -> tuple[Advice, ...]:
    return tuple(
        Advice(name, value) for name, value in switches.items() if fitted.structure[name] != value
    )


def _suggest_data_review() -> tuple[Advice, ...]:
    return Advice(None, "another covariate"), Advice(None, "a look at those scans")
