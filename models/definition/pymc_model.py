"""The model in PyMC, assembled from its terms. Every faster route is tested against this one.

The scores, missing cells and any subject weights are integrated out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from groupfa.models.base.term import ModelParts
from groupfa.models.base.variable import Tensors
from groupfa.models.definition.specification import Specification

type LoadingsPrior = Callable[[str, tuple[str, ...]], Tensor]
type MeanOffset = Callable[[], Tensor]


def build_pymc_model(
    specification: Specification,
    loadings_prior: LoadingsPrior | None = None,
    mean_offset: MeanOffset | None = None,
) -> pm.Model:
    """Return the model. `groupfa.build_model` documents `loadings_prior` and `mean_offset`."""
    cohort, (group_count, _, region_count, _) = specification.cohort, specification.sizes
    cohort.require_rows("the PyMC model")
    coordinates = {name: labels for name, labels in specification.coordinates.items() if labels}
    with pm.Model(coords=coordinates | {"subject": list(cohort.subjects)}) as model:
        values = _build_variables(specification, loadings_prior)
        parts = ModelParts(
            means=pt.zeros((group_count, region_count)),
            covariance=pt.zeros((group_count, region_count, region_count)),
            offset=pt.zeros(cohort.values.shape),
            membership=pt.ones((len(cohort.values), 1)),
            error_covariance=pt.zeros((region_count, region_count)),
        )
        for term in specification.terms:
            term.extend_model(values, parts)
        if mean_offset is not None:
            parts.offset += mean_offset()
        is_normal = parts.degrees is None
        pm.CustomDist(
            "measurements",
            parts.means,
            parts.covariance,
            parts.offset,
            parts.membership,
            parts.error_covariance,
            np.inf if is_normal else parts.degrees,
            logp=partial(_compute_log_density, specification, is_normal),
            dist=partial(_draw_measurements, specification, is_normal),
            signature="(g,d),(g,d,d),(d),(g),(d,d),()->(d)",
            observed=pt.as_tensor(cohort.values),  # as a tensor, so that PyMC imputes nothing
            dims=("subject", "region"),
        )
    return model


def _build_variables(specification: Specification, loadings_prior: LoadingsPrior | None) -> Tensors:
    values, variables = {}, specification.model_variables

    def register_variable(name: str, tensor: Any) -> None:
        dims = variables[name].dims
        if tensor.name != name:
            tensor = pm.Deterministic(name, tensor, dims=dims)
        # PyTensor broadcasts only along axes whose size is statically 1, as with one factor.
        shape = tuple(len(specification.coordinates[dim]) for dim in dims)
        values[name] = pt.specify_shape(tensor, shape) if dims else tensor

    for name, variable in variables.items():
        if variable.is_replaceable and loadings_prior is not None:
            register_variable(name, loadings_prior(name, variable.dims))
        elif variable.prior is not None:
            register_variable(name, variable.prior.build(name, variable.dims))
        elif variable.constant is not None:
            register_variable(name, pt.as_tensor(variable.constant))
    for term in specification.terms:
        for name, tensor in term.derive_variables(values).items():
            register_variable(name, tensor)
    return values


def _compute_log_density(
    specification: Specification, is_normal: bool, value: Tensor, *arguments: Tensor
) -> Tensor:
    """Return each subject's log density over its observed cells, or 0 if it has no diagnosis."""
    parts, (group_count, _, region_count, _) = ModelParts(*arguments), specification.sizes
    means = parts.means.reshape((group_count, region_count))
    covariances = parts.covariance.reshape((group_count, region_count, region_count))
    error_covariance = parts.error_covariance.reshape((region_count, region_count))
    observed, degrees = ~np.isnan(specification.cohort.values), parts.degrees.reshape(())
    residuals, terms = pt.where(observed, value, 0) - parts.offset, pt.zeros(len(observed))
    for group, is_complete in np.ndindex(group_count, 2):
        selected = (specification.labels == group) & (observed.all(axis=1) == is_complete)
        if not len(rows := np.flatnonzero(selected)):
            continue
        covariance = covariances[group]
        if (precision := specification.cohort.precision) is not None:
            covariance = covariance + error_covariance / precision[rows, None, None]
        distance, log_determinant = _compute_mahalanobis(
            residuals[rows] - means[group], covariance, observed[rows]
        )
        cell_count = observed[rows].sum(axis=1)
        if is_normal:
            density = -(cell_count * np.log(2 * np.pi) + distance) / 2
        else:
            density = pt.gammaln((degrees + cell_count) / 2) - pt.gammaln(degrees / 2)
            density -= cell_count / 2 * pt.log(degrees * np.pi)
            density -= (degrees + cell_count) / 2 * pt.log1p(distance / degrees)
        terms = terms[rows].set(density - log_determinant / 2)
    return terms


def _compute_mahalanobis(
    residuals: Tensor, covariance: Tensor, observed: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Return each row's squared distance and log determinant, over its observed cells."""
    if observed.all() and covariance.ndim == 2:
        root = pt.linalg.cholesky(covariance)
        white = pt.linalg.solve_triangular(root, residuals.T, lower=True).T
    else:
        both_observed = observed[:, :, None] & observed[:, None, :]
        root = pt.linalg.cholesky(pt.where(both_observed, covariance, np.eye(observed.shape[1])))
        white = pt.linalg.solve_triangular(root, residuals * observed, lower=True, b_ndim=1)
    return (white**2).sum(axis=1), 2 * pt.log(pt.diagonal(root, axis1=-2, axis2=-1)).sum(axis=-1)


def _draw_measurements(specification: Specification, is_normal: bool, *arguments: Tensor) -> Tensor:
    """Return the random graph of a replicate. PyMC appends a size to `arguments`."""
    parts = ModelParts(*arguments[:-1])
    group, shape = pm.Categorical.dist(parts.membership), parts.offset.shape
    white = pm.Normal.dist(size=shape)
    errors = (pt.linalg.cholesky(parts.covariance)[group] @ white[..., None])[..., 0]
    if (precision := specification.cohort.precision) is not None:
        scan_errors = pm.Normal.dist(size=shape) @ pt.linalg.cholesky(parts.error_covariance).T
        errors += scan_errors / np.sqrt(precision)[:, None]
    if not is_normal:
        weights = pm.Gamma.dist(parts.degrees / 2, parts.degrees / 2, size=group.shape)
        errors /= pt.sqrt(weights)[:, None]
    return parts.means[group] + parts.offset + errors
