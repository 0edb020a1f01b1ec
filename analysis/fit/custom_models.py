"""Find out whose likelihood a user's model has, and take from it what groupfa cannot compute."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from groupfa.analysis.base.draws import (
    REPLICATE_COUNT,
    Likelihood,
    extract_draws,
    select_draw_indices,
)
from groupfa.analysis.fit.pymc_traces import Trace
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import build_parameters, select_user_priors
from groupfa.models.likelihood.density import Density
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError

if TYPE_CHECKING:
    import pymc as pm

# For each observed variable that holds measurements, the subject of each of its rows.
type RowIndices = dict[str, Integers]

_COMPARED_DRAWS = 20  # draws under which a user's likelihood is compared with groupfa's
_MAX_REORDERING_GAIN = 10.0  # in log likelihood, for another order of the groups


def identify_likelihood(
    trace: xr.DataTree, found: Trace, posterior: xr.Dataset, model: pm.Model | None, seed: int
) -> tuple[Likelihood, dict[str, xr.Dataset]]:
    """Whose likelihood it is, and the groups `log_likelihood`, `log_prior` and `replicates`.

    Each group is there only if the trace or the model can give it. `posterior` is the aligned one.
    """
    specification, groups = found.specification, {}
    given = {name: group.to_dataset() for name, group in trace.children.items()}
    if model is not None:
        given |= _compute_model_groups(specification, given["posterior"], model)
        if not model.potentials:  # a potential may belong to the prior or to the likelihood
            groups["log_prior"] = given["log_prior"]
    rows = _match_observed_rows(given.get("observed_data", {}), specification)
    theirs = _collect_pointwise(given.get("log_likelihood", {}), rows, specification, posterior)
    ours = Density(build_parameters(extract_draws(posterior, _COMPARED_DRAWS), specification.pairs))
    if found.by_position and specification.cohort.subjects:
        _require_group_order(specification, ours)
    if theirs is None and model is not None:
        return Likelihood.CUSTOM, groups
    if theirs is None:
        plain = not found.extras and _is_consistent_with_likelihood(specification, ours)
        return Likelihood.GROUPFA if plain else Likelihood.UNKNOWN, groups

    groups["log_likelihood"] = xr.Dataset(
        {"measurements": (("chain", "draw", "subject"), theirs)},
        {"subject": list(specification.cohort.subjects)},
    )
    fitted = np.flatnonzero(specification.labels >= 0)
    compared = theirs[select_draw_indices(posterior, _COMPARED_DRAWS)][:, fitted]
    if np.allclose(compared, ours.compute_pointwise(specification, fitted), rtol=1e-6, atol=1e-6):
        return Likelihood.GROUPFA, groups
    if model is not None:
        groups |= _draw_replicates(given["posterior"], model, rows, specification, seed)
    return Likelihood.CUSTOM, groups


def _compute_model_groups(
    specification: Specification, posterior: xr.Dataset, model: pm.Model
) -> dict[str, xr.Dataset]:
    import pymc as pm
    from pymc.backends.arviz import find_observations

    if absent := [variable.name for variable in model.free_RVs if variable.name not in posterior]:
        raise InputError(
            f"the trace has no {absent[0]!r}: give the model that it was drawn from.",
            "trace_variable_missing",
            variable=absent[0],
        )
    bare = xr.DataTree.from_dict({"posterior": posterior})
    options: dict[str, Any] = {"model": model, "extend_inferencedata": False, "progressbar": False}
    parts = select_user_priors(specification, pm.stats.compute_log_prior(bare, **options).data_vars)
    groups = {
        "log_prior": xr.Dataset({name: x.sum(x.dims[2:]) for name, x in parts.items()}),
        "log_likelihood": xr.Dataset(),
        "observed_data": find_observations(model),
    }
    if model.observed_RVs:
        groups["log_likelihood"] = pm.compute_log_likelihood(bare, **options)
    return groups


def _match_observed_rows(observed: Mapping[Any, Any], specification: Specification) -> RowIndices:
    """Match the observed rows with the subjects by their values. They may be split and shuffled."""
    values, fitted = specification.cohort.values, np.flatnonzero(specification.labels >= 0)
    tables = {name: x for name, x in observed.items() if np.shape(x)[1:] == values.shape[1:]}
    if not (tables and len(values)):
        return {}
    theirs = np.nan_to_num(np.vstack(list(tables.values()))).astype(np.float32)
    among = np.arange(len(values)) if len(theirs) == len(values) else fitted
    ours = np.nan_to_num(values[among]).astype(np.float32)
    order, their_order = np.lexsort(ours.T), np.lexsort(theirs.T)
    if len(ours) != len(theirs) or not np.allclose(ours[order], theirs[their_order], atol=1e-5):
        raise InputError(
            "the model observed other measurements than this cohort's: fit it to `cohort.values`, "
            "which are standardised, and give from_pymc that cohort.",
            "observed_data_mismatch",
        )
    subjects = among[order][np.argsort(their_order)]
    ends = np.cumsum([len(table) for table in tables.values()])
    return dict(zip(tables, np.split(subjects, ends[:-1]), strict=True))


def _collect_pointwise(
    group: Mapping[Any, xr.DataArray],
    rows: RowIndices,
    specification: Specification,
    posterior: xr.Dataset,
) -> Floats | None:
    """(chain, draw, subject), summed over any cells. It is zero for a subject who is not fitted."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    everyone = np.arange(len(specification.cohort.subjects))
    rows, values = rows or {"measurements": everyone}, np.zeros((*shape, len(everyone)))
    for name, subjects in rows.items():
        if name not in group or group[name].shape[:3] != (*shape, len(subjects)):
            return None
        values[..., subjects] = group[name].values.reshape(*shape, len(subjects), -1).sum(axis=-1)
    return values


def _require_group_order(specification: Specification, density: Density) -> None:
    """Raise if the subjects of each group are far better explained by another's parameters."""
    from scipy.optimize import linear_sum_assignment

    cohort, labels = specification.cohort, specification.labels
    fitted = np.flatnonzero(labels >= 0)
    members = np.eye(len(cohort.groups))[labels[fitted]]
    totals = members.T @ density.compute_group_log_densities(cohort, fitted).mean(axis=0)
    if totals[linear_sum_assignment(-totals)].sum() > np.trace(totals) + _MAX_REORDERING_GAIN:
        raise InputError(
            f"the model's groups are not in the cohort's order ({', '.join(cohort.groups)}): "
            "number them as `cohort.labels` does, or give `means` and `loadings` labelled dims.",
            "group_order_mismatch",
            groups=cohort.groups,
        )


def _is_consistent_with_likelihood(specification: Specification, density: Density) -> bool:
    """Whether groupfa's likelihood is content with the size of the covariances in these draws.

    Its slope in the log of that size has the variance cells / 2, and a weak prior offsets it by up
    to about a half for each loading and variance. A model of another distribution or with an offset
    usually lies far beyond that. Passing proves nothing.
    """
    parameters, step = density.parameters, 0.01
    larger, smaller = (
        Density(
            replace(
                parameters,
                loadings=parameters.loadings * size**0.5,
                noise_variance=parameters.noise_variance * size,
            )
        ).compute_total(specification)
        for size in np.exp([step, -step])
    )
    cells = specification.cohort.counts.sum() * specification.sizes.region_count
    offset = (parameters.loadings[0].size + specification.sizes.region_count) / 2
    return bool(abs((larger - smaller).mean() / (2 * step)) < offset + np.sqrt(cells / 2))


def _draw_replicates(
    posterior: xr.Dataset,
    model: pm.Model,
    rows: RowIndices,
    specification: Specification,
    seed: int,
) -> dict[str, xr.Dataset]:
    """Cohorts that the model itself replicates, from evenly spaced draws."""
    import pymc as pm

    chain, draw = (
        xr.DataArray(x, dims="replicate") for x in select_draw_indices(posterior, REPLICATE_COUNT)
    )
    chosen = posterior.isel(chain=chain, draw=draw).drop_vars(["chain", "draw"], errors="ignore")
    chosen = chosen.rename(replicate="draw").expand_dims(chain=[0])
    bare = xr.DataTree.from_dict({"posterior": chosen.assign_coords(draw=np.arange(len(draw)))})
    try:
        drawn = pm.sample_posterior_predictive(
            bare,
            model,
            var_names=list(rows),
            random_seed=seed,
            progressbar=False,
            compile_kwargs={"mode": "FAST_COMPILE"},  # compiling would outlast so few draws
        )["posterior_predictive"]
    except NotImplementedError:  # a distribution with a density alone
        return {}
    copies = np.full((len(draw), *specification.cohort.values.shape), np.nan)
    for name, subjects in rows.items():
        copies[:, subjects] = drawn[name].values[0]
    copies[:, np.isnan(specification.cohort.values)] = np.nan
    observed = {"measurements": (("replicate", "subject", "region"), copies)}
    return {"replicates": xr.Dataset(observed)}
