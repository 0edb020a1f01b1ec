"""Start a user's own PyMC sampling well, and turn its trace into a fit."""

import json
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from groupfa.analysis.alignment.labelling import UNALIGNED, label_draws
from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.draws import SAMPLE_DIMS, Likelihood
from groupfa.analysis.diagnostics.convergence_statistics import (
    diagnose_draws,
    list_convergence_failures,
)
from groupfa.analysis.fit.assembly import (
    assemble_tree,
    list_divergence_failures,
    select_reported_variables,
)
from groupfa.analysis.fit.custom_models import identify_likelihood
from groupfa.analysis.fit.pymc_traces import Trace, read_trace
from groupfa.analysis.fit.rediagnosis import compute_draw_checksums
from groupfa.analysis.fit.serialisation import serialise_notes
from groupfa.api.fitting import MODEL_SPECIFICATIONS
from groupfa.api.model_arguments import (
    RotationChoice,
    resolve_rotation,
    resolve_seed,
    validate_interval,
)
from groupfa.api.sampling import build_gibbs_problem
from groupfa.models.base.priors import Priors
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import quote_names
from groupfa.models.data.notes import Note
from groupfa.models.definition.variables import undo_oblique_rotation
from groupfa.models.inference.gibbs import Sampler
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import ConvergenceWarning, InputError
from groupfa.models.runtime.progress import show_status
from groupfa.models.runtime.threads import limit_blas_threads, resolve_core_count
from groupfa.models.terms.loadings import Loadings

if TYPE_CHECKING:
    import pymc as pm


_PYMC_ADVICE = "Start the chains at starting_values, without jitter, and ask for more draws."
_UNVERIFIED_NOTE = Note(
    "With no model to verify it, the likelihood was taken to be groupfa's own.",
    code="unverified_likelihood",
)


@show_status("Searching for modes (a first run also compiles)")
@validate_arguments
def starting_values(
    model: "pm.Model", *, rotation: RotationChoice = "varimax", seed: int | None = None
) -> dict[str, Floats]:
    """`initvals` for a model from `build_model`: a draw from the plain model's heaviest mode.

    The loadings are turned by `rotation`, so give a target that suits any pattern that the model
    imposes. An unconstrained variable of your own that has their dimensions starts at them too.
    `pm.sample` scatters any start, unless it is given `compile_kwargs={"jitter_rvs": set()}`.
    """
    if model not in MODEL_SPECIFICATIONS:
        raise InputError(
            "starting_values takes a model that build_model made.", "model_not_from_build_model"
        )
    specification = MODEL_SPECIFICATIONS[model]
    if not specification.priors.is_proper:
        specification = replace(specification, priors=Priors())
    problem = build_gibbs_problem(specification, resolve_core_count(None))
    rng = np.random.default_rng(resolve_seed(seed))
    with limit_blas_threads():
        run = Sampler(problem, rng, 2, 1, False).draw(100, 1)
    _, inverse, counts = np.unique(
        run.modes.reshape(200, -1), axis=0, return_inverse=True, return_counts=True
    )
    vector = run.vectors.reshape(200, -1)[inverse == counts.argmax()][-1]
    turn = resolve_rotation(specification, rotation)
    oblique = isinstance(turn, str) and turn == "promax"  # the model's factors are uncorrelated
    drawn = label_draws(
        problem.specification,
        problem.to_variables(vector[None, None], rng),
        "varimax" if oblique else turn,
    )
    drawn = drawn.isel(chain=0, draw=0, drop=True)
    values = {str(name): x.values for name, x in drawn.items()}
    if "pattern" in values:  # turn it with the loadings
        values["pattern"] = values["shared_loadings"]
        scaling = np.linalg.pinv(values["pattern"]) @ values["loadings"]
        departures = scaling - np.eye(specification.sizes.factor_count)
        values["scaling_deviations"] = departures / values["scaling_scale"]
    turned = {drawn[x].dims: values[x] for x in ("loadings", "shared_loadings") if x in drawn}
    start = {}
    for variable in model.free_RVs:
        name, dims = variable.name, tuple(model.named_vars_to_dims.get(variable.name, ()))
        if dims not in turned and name in values:
            start[name] = values[name]
        elif dims in turned and model.rvs_to_transforms[variable] is None:
            start[name] = values.get(name, turned[dims])
    return start


@validate_arguments
def from_pymc(
    trace: xr.DataTree,
    cohort: Cohort,
    model: "pm.Model | None" = None,
    *,
    rotation: RotationChoice | None = "varimax",
    interval: float = 0.95,
    seed: int | None = None,
    cores: int | None = None,
) -> xr.DataTree:
    """Align, diagnose and label any posterior with `loadings`, `means` and `noise_variance`.

    The result is a fit, for `tables`, `loo`, `check`, `compare` and `report`. Other variables
    pass through. The model is never refitted.

    Args:
        cohort: the one that the model was fitted to.
        model: if its likelihood is not groupfa's, then its own pointwise likelihood and replicates
            are used, and there are no scores or predictions. Without a model the likelihood is
            taken to be groupfa's, unless the trace has other variables, another `log_likelihood`
            or draws that do not suit it; LOO and checks are then never those of groupfa's model.
        rotation: as in `fit`, or None for loadings that the model identifies.
        seed: of the model's replicates, and of later checks.
    """
    validate_interval(interval)
    seed, cores = resolve_seed(seed), resolve_core_count(cores)
    built = MODEL_SPECIFICATIONS.get(model) if model is not None else None
    found = read_trace(trace, cohort, built, rotated=rotation is not None)
    specification, values, turn = found.specification, found.values, None
    if rotation is not None:
        turn = resolve_rotation(specification, rotation)
        values = undo_oblique_rotation(values)
    with limit_blas_threads(), show_status("Examining the model and its draws"):
        posterior = label_draws(specification, values, turn, cores).merge(
            found.extras, join="exact"
        )
        posterior.attrs |= {**trace["posterior"].attrs, "thin": 1}
        likelihood, groups = identify_likelihood(trace, found, posterior, model, seed)
        stats = trace["sample_stats"].to_dataset() if "sample_stats" in trace else xr.Dataset()
        groups["sample_stats"] = stats.drop_vars(SAMPLE_DIMS, errors="ignore")
        numbers = {dim: posterior[dim] for dim in SAMPLE_DIMS}
        groups = {
            k: x.assign_coords(numbers) if "chain" in x.dims else x for k, x in groups.items()
        }
        groups["sample_stats"]["checksum"] = compute_draw_checksums(posterior)
        diagnostics = diagnose_draws(select_reported_variables(specification, posterior), cores)

        notes = [_UNVERIFIED_NOTE] * (
            likelihood == Likelihood.GROUPFA and "log_likelihood" not in groups
        )
        if behind := [str(name) for name, x in found.extras.items() if UNALIGNED in x.attrs]:
            text = f"The rotation was not applied to {quote_names(behind)}, which no table shows."
            notes.append(Note(text, code="unaligned_variables", variables=behind))
        settings = {"seed": seed, "sampler": "pymc", "interval": interval}
        settings |= {"likelihood": likelihood.value, "standing_notes": json.dumps(notes)}
        settings |= serialise_notes(notes)
        settings["added_parameters"] = _count_added_parameters(found, model, likelihood)
        groups |= {"posterior": posterior, "diagnostics": diagnostics}
        complaints = list_convergence_failures(diagnostics) + list_divergence_failures(stats)
        tree = assemble_tree(specification, groups, settings, turn, complaints, _PYMC_ADVICE, cores)
    if complaints:
        warnings.warn(tree.attrs["verdict"], ConvergenceWarning, stacklevel=3)
    return tree


def _count_added_parameters(found: Trace, model: "pm.Model | None", likelihood: Likelihood) -> int:
    """How many more the model has than the plain one, or fewer where it fixes some loadings."""
    groups, factors, _, _ = found.specification.sizes
    copies = 1 if found.specification.get_term(Loadings).has_one_pattern else groups
    constant = np.ptp(found.values["loadings"][:, :, :copies], axis=(0, 1)) == 0
    turns = factors * (factors - 1) // 2  # so many can be fixed by rotation alone
    correlations = turns * ("factor_correlation" in found.values)
    added = -np.maximum(constant.sum(axis=(1, 2)) - turns - correlations, 0).sum()
    if likelihood != Likelihood.GROUPFA:
        free = found.extras if model is None else [variable.name for variable in model.free_RVs]
        added += sum(
            x[0, 0].size
            for name, x in found.extras.items()
            if name in free and "factor" not in x.dims
        )
    return int(added)
