"""Add the groups that ArviZ's predictive plots and power-scaling read."""

import numpy as np
import xarray as xr

from groupfa.analysis.alignment.labelling import label_draws
from groupfa.analysis.base.draws import (
    SAMPLE_DIMS,
    extract_draws,
)
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.serialisation import ARVIZ_GROUP_DIM
from groupfa.models.base.parameters import Parameters
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import (
    build_parameters,
    compute_auxiliary_log_likelihoods,
    compute_log_priors,
    draw_prior,
    select_user_priors,
)
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status
from groupfa.models.runtime.threads import make_slices

_MAX_CELLS = 250_000_000  # in the replicated cohorts together: 2 GB
_PRIOR_DRAWS = 500


@show_status("Replicating the cohort")
def build_predictive_tree(fit: Fit, seed: int) -> xr.DataTree:
    """Return the copy that `groupfa.predictive` documents."""
    fit.require_rows("predictive")
    specification, tree, rng = fit.specification, fit.tree.copy(), np.random.default_rng(seed)
    fit.require_likelihood("predictive")
    posterior, cohort = fit.posterior, specification.cohort
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    if shape[0] * shape[1] * cohort.values.size > _MAX_CELLS:
        raise InputError(
            "a replicate for every draw would take over 2 GB: thin the draws first, as with "
            "tree.isel(draw=slice(None, None, 10)).",
            "too_many_replicates",
            draw_count=shape[0] * shape[1],
        )
    cells = {"subject": list(cohort.subjects), "region": list(cohort.regions)}

    def replicated(parameters: Parameters, like: xr.Dataset) -> xr.Dataset:
        values = _draw_replicates(specification, parameters, rng)
        values = values.reshape(like.sizes["chain"], -1, *values.shape[1:])
        dims = "chain", "draw", *cells
        return xr.Dataset({"measurements": (dims, values)}, cells | {d: like[d] for d in dims[:2]})

    def by_draw(values: Floats, *dims: str) -> xr.DataArray:
        labels = {dim: posterior[dim] for dim in SAMPLE_DIMS} | {dim: cells[dim] for dim in dims}
        return xr.DataArray(values.reshape(shape + values.shape[1:]), labels, (*SAMPLE_DIMS, *dims))

    tree["posterior_predictive"] = replicated(fit.parameters, posterior)
    if "log_likelihood" not in tree.children:  # a large fit is stored without it
        everyone = np.arange(len(cohort.subjects))
        pointwise = fit.build_density("predictive").compute_pointwise(specification, everyone)
        tree["log_likelihood"] = by_draw(pointwise, "subject").to_dataset(name="measurements")
    others = compute_auxiliary_log_likelihoods(specification, extract_draws(posterior))
    likelihoods = tree["log_likelihood"].to_dataset()[["measurements"]]
    # As in the PyMC model, a subject with no diagnosis contributes nothing.
    likelihoods = likelihoods.where(xr.DataArray(specification.labels >= 0, dims="subject"), 0)
    tree["log_likelihood"] = likelihoods.assign({name: by_draw(x) for name, x in others.items()})
    if not fit.is_from_pymc:  # whose priors are the user's own
        drawn, rotation = draw_prior(specification, _PRIOR_DRAWS, rng), tree.attrs["rotation"]
        if rotation == "target":  # format 1 did not keep the target
            pooled = posterior["loadings"].mean([*SAMPLE_DIMS, "group"])
            rotation = tree["factors"].dataset.get("target", pooled)
        prior = label_draws(specification, {name: x[None] for name, x in drawn.items()}, rotation)
        tree["prior"] = prior.rename(group=ARVIZ_GROUP_DIM)
        tree["prior_predictive"] = replicated(build_parameters(drawn, specification.pairs), prior)
        parts = select_user_priors(
            specification, compute_log_priors(specification, extract_draws(posterior))
        )
        tree["log_prior"] = xr.Dataset({name: by_draw(x) for name, x in parts.items()})
    tree["posterior"] = posterior.rename(group=ARVIZ_GROUP_DIM)
    return tree


def _draw_replicates(
    specification: Specification, parameters: Parameters, rng: np.random.Generator
) -> Floats:
    cohort, weights = specification.cohort, specification.mean_weights
    values = np.empty((len(parameters), *cohort.values.shape))
    blank = specification.labels < 0  # each draw gives these subjects groups of its own
    for part in make_slices(len(parameters), 1 if blank.any() else 50):
        labels, shares = specification.labels.copy(), parameters.proportions[part][0]
        labels[blank] = rng.choice(len(shares), blank.sum(), p=shares)
        mixed = (
            None
            if weights is None
            else np.where(blank[:, None], np.eye(len(shares))[labels], weights)
        )
        values[part] = parameters[part].draw_measurements(
            labels, cohort.design, rng, mixed, cohort.precision
        )
    values[:, np.isnan(cohort.values)] = np.nan
    return values
