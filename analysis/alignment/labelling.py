"""From a sampler's named draws to aligned, labelled variables."""

import numpy as np
import xarray as xr

from groupfa.analysis.alignment.factor_matching import align_loadings, align_to_principal_axes
from groupfa.models.base.variable import Alignment, Values
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import (
    add_free_variables,
    build_parameters,
)
from groupfa.models.terms.loadings import Loadings

type Rotation = str | xr.DataArray | None  # a method's name, a target, or to leave as it is

UNALIGNED = "unaligned"  # the attribute of a user's variable that a rotation left behind


def get_rotation_name(rotation: Rotation) -> str:
    return "target" if isinstance(rotation, xr.DataArray) else rotation or "none"


def label_draws(
    specification: Specification, drawn: Values, rotation: Rotation, cores: int = 1
) -> xr.Dataset:
    """Return draws (chain, draw, ...) as aligned variables, with the terms' summaries."""
    shape = drawn["means"].shape[:2]
    values = {name: x.reshape(shape[0] * shape[1], *x.shape[2:]) for name, x in drawn.items()}
    if rotation is not None:
        values = _align_variables(specification, values, rotation, cores)
    values = add_free_variables(specification, values)
    parameters = build_parameters(values, specification.pairs)
    for term in specification.terms:
        values |= term.summarise_draws(values, parameters)
    variables = {}
    for name, x in values.items():
        owned = x if x.base is None else x.copy()  # a view would keep all the state vectors alive
        dims = "chain", "draw", *specification.variables[name].dims
        variables[name] = dims, owned.reshape(shape + x.shape[1:])
    dataset = xr.Dataset(variables)
    labels = specification.coordinates | {"chain": [*range(shape[0])], "draw": [*range(shape[1])]}
    return dataset.assign_coords({dim: labels[str(dim)] for dim in dataset.dims})


def _align_variables(
    specification: Specification, values: Values, rotation: str | xr.DataArray, cores: int
) -> Values:
    """Return `values` with each variable transformed as its `alignment` declares."""
    for term in specification.terms:
        values = values | term.standardise_draws(values)
    transform, correlation = align_loadings(
        values["loadings"],
        specification.cohort.counts.astype(float) + 1e-9,
        rotation if isinstance(rotation, str) else rotation.values,
        specification.get_term(Loadings).is_rotated_jointly,
        cores,
    )
    for name, draws in values.items():
        variable = specification.variables[name]
        if variable.alignment is Alignment.PRINCIPAL_AXES:
            values[name] = align_to_principal_axes(draws)
        elif variable.alignment is Alignment.ROTATED:
            group_count = draws.shape[1] if variable.dims[0] == "group" else 1
            matrices = draws.reshape(len(draws), group_count, -1, draws.shape[-1])
            values[name] = np.empty(draws.shape)
            np.matmul(
                matrices, transform[:, :group_count], out=values[name].reshape(matrices.shape)
            )
    if correlation is not None:
        shape = values["loadings"].shape[:2] + correlation.shape[2:]
        values["factor_correlation"] = np.broadcast_to(correlation, shape)
    return values
