"""Operations on draws of the model's variables, by name. Each loops over the terms."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from groupfa.models.base.parameters import Parameters
from groupfa.models.base.variable import Values
from groupfa.models.data.pairing import Pairs
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.arrays import Floats
from groupfa.models.terms import TERMS


def build_parameters(values: Mapping[str, Floats], pairs: Pairs) -> Parameters:
    """Convert variables that have one leading axis of draws."""
    draw_count, group_count, region_count, factor_count = values["loadings"].shape
    by_group = draw_count, group_count
    parameters = Parameters(
        loadings=values["loadings"],
        axes=np.broadcast_to(np.eye(factor_count), (*by_group, factor_count, factor_count)),
        means=values["means"],
        noise_variance=values["noise_variance"],
        effects=np.empty((draw_count, 0, region_count)),
        pair_correlation=np.empty((*by_group, 0)),
        proportions=np.full(by_group, 1 / group_count),
        pairs=pairs,
        shared_error=np.empty((draw_count, region_count, 0)),
    )
    for term in TERMS:
        if changes := term.extend_parameters(values, parameters):
            parameters = replace(parameters, **changes)
    return parameters


def add_free_variables(specification: Specification, values: Mapping[str, Floats]) -> Values:
    """Return `values` with the free variables that the reported ones determine."""
    values = dict(values)
    for term in specification.terms:
        values |= term.recover_variables(values)
    return values


def add_reported_variables(specification: Specification, free: Mapping[str, Floats]) -> Values:
    """Return the `free` variables with all the model's others."""
    values = dict(free)
    for term in specification.terms:
        values |= term.derive_variables(values)
    return add_constants(specification, values)


def add_constants(specification: Specification, values: Values) -> Values:
    """Return `values` with the model's constant variables, repeated for each draw."""
    lead = values["means"].shape[:-2]
    return values | {
        name: np.broadcast_to(variable.constant, lead + variable.constant.shape)
        for name, variable in specification.variables.items()
        if variable.constant is not None
    }


def undo_oblique_rotation(values: Mapping[str, Floats]) -> Values:
    """Return `values` with uncorrelated factors."""
    values = dict(values)
    if "factor_correlation" in values:
        root = np.linalg.cholesky(values.pop("factor_correlation"))
        for name in {"loadings", "deviations"} & set(values):
            values[name] = values[name] @ root
        if "shared_loadings" in values:
            values["shared_loadings"] = values["shared_loadings"] @ root[..., 0, :, :]
    return values


def compute_log_priors(specification: Specification, values: Mapping[str, Floats]) -> Values:
    """Return each free variable's log prior density in each draw."""
    values = undo_oblique_rotation(values)
    return {
        name: variable.prior.compute_log_density(values[name])
        for name, variable in specification.variables.items()
        if variable.prior is not None
    }


def select_user_priors[T](specification: Specification, parts: Mapping[str, T]) -> dict[str, T]:
    """Drop the standardised levels of hierarchies from `parts`, which is by variable name."""
    dropped = {name for name, x in specification.variables.items() if x.is_standardised}
    return {name: part for name, part in parts.items() if name not in dropped}


def compute_auxiliary_log_likelihoods(specification: Specification, values: Values) -> Values:
    """Return each draw's log likelihood of the observations other than `measurements`, by name."""
    parts = (term.compute_log_likelihoods(values) for term in specification.terms)
    return {name: log_likelihood for part in parts for name, log_likelihood in part.items()}


def draw_prior(specification: Specification, draw_count: int, rng: np.random.Generator) -> Values:
    """Return prior draws of all the model's variables."""
    free, labels = {}, specification.coordinates
    for name, variable in specification.variables.items():
        if variable.prior is not None:
            shape = draw_count, *(len(labels[dim]) for dim in variable.dims)
            free[name] = variable.prior.draw(shape, rng)
    return add_reported_variables(specification, free)
