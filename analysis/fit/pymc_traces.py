"""Recognise groupfa's variables in a posterior that a user sampled."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from groupfa.analysis.alignment.labelling import UNALIGNED
from groupfa.models.base.priors import Priors
from groupfa.models.base.term import Structure
from groupfa.models.base.variable import Values
from groupfa.models.data import group_records
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.models.terms import TERMS
from groupfa.models.terms.diagnoses import Diagnoses

_REQUIRED_VARIABLES = ("loadings", "means", "noise_variance")
_LABELLED_DIMS = ("group", "recorded", "region", "covariate", "subject")


class Trace(NamedTuple):
    """A user's posterior, taken apart.

    Attributes:
        values: groupfa's variables, (chain, draw, ...), in the cohort's order.
        extras: all the others.
        by_position: whether nothing but their order says which group is which.
    """

    specification: Specification
    values: Values
    extras: xr.Dataset
    by_position: bool


def read_trace(
    trace: xr.DataTree, cohort: Cohort, built: Specification | None, rotated: bool
) -> Trace:
    """The structure is that of `built`, if groupfa built the model, or else what the draws show.

    If the loadings are to be `rotated`, extras that run over factors are marked as unaligned.
    """
    if "posterior" not in trace.children:
        raise InputError(
            "from_pymc takes the result of pm.sample, which has a posterior.",
            "trace_without_posterior",
        )
    posterior = trace["posterior"].to_dataset()
    _require_draws(posterior, _REQUIRED_VARIABLES)
    posterior = posterior.transpose("chain", "draw", ...)
    if built is None:
        built = Specification(cohort, _infer_structure(posterior, cohort), Priors())
    elif not _is_same_cohort(built.cohort, cohort):
        raise InputError(
            "the model was built for another cohort: give from_pymc that one.",
            "model_cohort_mismatch",
        )
    specification = Specification(cohort, built.structure, built.priors)
    if ("effects" in posterior) != bool(cohort.covariates):
        raise InputError(
            f"`effects` must hold the slopes of the cohort's covariates ({len(cohort.covariates)} "
            "here): add it to the model, rename it, or read the cohort with other covariates.",
            "effects_mismatch",
            covariates=cohort.covariates,
        )
    variables = specification.model_variables
    required = {name for name, x in variables.items() if x.is_reported or x.constant is not None}
    _require_draws(posterior, tuple(required - {"proportions", "shared_loadings"}))
    labels = specification.coordinates | {"subject": list(cohort.subjects)}
    values = {
        name: _reorder_draws(posterior[name], {dim: labels[dim] for dim in variable.dims})
        for name, variable in specification.variables.items()
        if name in posterior and (name in variables or name == "factor_correlation")
    }
    extras = posterior.drop_vars(list(specification.variables), errors="ignore")
    extras = _relabel_extras(extras[list(extras.data_vars)], labels)
    if "factor_correlation" in values and np.allclose(
        values["factor_correlation"], np.eye(specification.sizes.factor_count)
    ):
        del values["factor_correlation"]
    if "proportions" not in values:
        shape = values["means"].shape[:-1]
        diagnoses = specification.get_term(Diagnoses)
        records = cohort, diagnoses.concentration, diagnoses.confusion
        drawn = group_records.draw_proportions(
            *records, shape[0] * shape[1], np.random.default_rng(0)
        )
        values["proportions"] = drawn.reshape(shape)
    for name, variable in extras.data_vars.items() if rotated else ():
        if _has_factor_axis(variable, specification):
            extras[name] = variable.assign_attrs({UNALIGNED: 1})
    named = any(_has_labels(posterior["means"], dim, labels["group"]) for dim in posterior.dims)
    return Trace(specification, values, extras, not named)


def _require_draws(posterior: xr.Dataset, names: tuple[str, ...]) -> None:
    for name in names:
        if name not in posterior:
            raise InputError(
                f"the posterior has no {name!r}: give a variable or a pm.Deterministic that name.",
                "trace_variable_missing",
                variable=name,
            )
        if not {"chain", "draw"} <= set(posterior[name].dims) or posterior.sizes["draw"] < 4:
            raise InputError(
                f"{name} needs the dimensions chain and draw, with 4 or more draws.",
                "too_few_draws",
                variable=name,
            )
        if not np.isfinite(posterior[name].values).all():
            raise InputError(
                f"some draws of {name} are not finite: sample again.",
                "draws_not_finite",
                variable=name,
            )
    if not (posterior["noise_variance"] > 0).all():
        raise InputError(
            "some draws of noise_variance are not positive: give it a positive prior.",
            "draws_not_positive",
            variable="noise_variance",
        )


def _is_same_cohort(one: Cohort, other: Cohort) -> bool:
    return (one.groups, one.regions) == (other.groups, other.regions) and all(
        np.array_equal(getattr(one, name), getattr(other, name), equal_nan=True)
        for name in ("values", "labels", "design")
    )


def _infer_structure(posterior: xr.Dataset, cohort: Cohort) -> Structure:
    loadings = posterior["loadings"]
    structure = {"factors": loadings.sizes.get("factor", loadings.shape[-1])}
    for term in TERMS:
        structure |= term.infer_options(posterior, cohort)
    return structure


def _has_labels(data: xr.DataArray | xr.Dataset, dim: Any, labels: list) -> bool:
    """Whether this dimension has these labels, in whatever order."""
    own = data[dim].values.tolist() if dim in data.dims else []
    return len(own) == len(labels) and set(own) == set(labels)


def _reorder_draws(variable: xr.DataArray, labels: dict[str, list]) -> Floats:
    """The draws, by label along any dimension that has the cohort's labels, else by position."""
    if set(variable.dims[2:]) <= set(labels):
        variable = variable.transpose("chain", "draw", *(d for d in labels if d in variable.dims))
    for dim, own in zip(reversed(labels), reversed(variable.dims[2:]), strict=False):
        if dim in _LABELLED_DIMS and _has_labels(variable, own, labels[dim]):
            variable = variable.sel({own: labels[dim]})
        elif dim in _LABELLED_DIMS and variable[own].dtype.kind not in "iu":
            raise InputError(
                f"{variable.name} must be {' by '.join(labels)}, and the labels of its {own!r} are "
                f"not the cohort's {dim}s: use those as the model's coords.",
                "trace_labels_mismatch",
                variable=variable.name,
                dimension=dim,
            )
    values, shape = variable.values.astype(float), tuple(map(len, labels.values()))
    if next(iter(labels), "") == "group" and values.shape[2:] == shape[1:]:
        values = np.repeat(values[:, :, None], shape[0], axis=2)
    if values.shape[2:] != shape:
        raise InputError(
            f"{variable.name} must be {' by '.join(labels)}, {shape}, not {values.shape[2:]}.",
            "trace_shape_mismatch",
            variable=variable.name,
            expected=shape,
        )
    return values


def _relabel_extras(extras: xr.Dataset, labels: dict[str, list]) -> xr.Dataset:
    """With the fit's labels. A dimension that only shares a name with one of the fit's gets `_`."""
    for dim in set(labels) & set(extras.dims):
        by_position = dim not in _LABELLED_DIMS or extras[dim].dtype.kind in "iu"
        if _has_labels(extras, dim, labels[dim]):
            extras = extras.sel({dim: labels[dim]})
        elif by_position and extras.sizes[dim] == len(labels[dim]):
            extras = extras.assign_coords({dim: labels[dim]})
        else:
            extras = extras.rename({dim: f"{dim}_"})
    numbered = extras.assign_coords({dim: extras[dim].values for dim in extras.dims})
    return numbered.drop_vars(["chain", "draw"], errors="ignore")


def _has_factor_axis(variable: xr.DataArray, specification: Specification) -> bool:
    """By its dimensions' names, or failing those by the shape of loadings or of scores."""
    _, factors, regions, _ = specification.sizes
    if not str(variable.dims[-1]).startswith(f"{variable.name}_dim_"):
        return "factor" in variable.dims
    return variable.shape[2:][-2:] in (
        (regions, factors),
        (len(specification.cohort.subjects), factors),
    )
