"""Cross-validate, check and compare fits."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.draws import Likelihood
from groupfa.analysis.checks.predictive_checks import Checks, run_checks
from groupfa.analysis.fit.fit_record import Fit, open_fit
from groupfa.analysis.loo.comparison import RANKED, UNCONVERGED, rank_models, require_same_data
from groupfa.analysis.loo.cross_validation import run_cross_validation
from groupfa.analysis.loo.elpd import KFold, Loo, to_elpd_data
from groupfa.api.model_arguments import open_fit_with_warning, resolve_seed
from groupfa.models.inference.problem import has_kernels
from groupfa.models.inference.refits import refit_without_subjects
from groupfa.models.runtime.cluster import Cluster
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status
from groupfa.models.runtime.threads import limit_blas_threads
from groupfa.models.runtime.workers import Workers, open_workers
from groupfa.reading import compute_log_jacobian


@validate_arguments
def loo(
    tree: xr.DataTree, *, seed: int | None = None, cores: int | None = None, cluster: Cluster = None
) -> Loo | KFold:
    """How well each subject's measurements are predicted from the others, given its diagnosis.

    Subjects for whom PSIS is unreliable are refitted exactly: on the local `cores`, or on a
    `cluster`, which is a Dask client or a scheduler's address. The result is ArviZ's ELPDData, and
    also has `refitted`, `note`, and `classification` and `calibration` for the reverse question:
    the diagnosis given the measurements. `seed` is the fit's own by default.
    """
    fit = open_fit_with_warning(tree)
    with open_workers(cores, cluster) as workers:
        return to_elpd_data(cross_validate_fit(fit, seed, workers, classify=True))


@validate_arguments
def check(
    tree: xr.DataTree, *, seed: int | None = None, cores: int | None = None, cluster: Cluster = None
) -> Checks:
    """Prior and posterior predictive checks of each group. Print the result to read it.

    The options are those of `loo`, on which one of the checks rests.
    """
    fit = open_fit_with_warning(tree)
    with open_workers(cores, cluster) as workers:
        return run_seeded_checks(
            fit, cross_validate_fit(fit, seed, workers, pit=True), seed, workers
        )


def run_seeded_checks(
    fit: Fit, validated: xr.Dataset, seed: int | None, workers: Workers
) -> Checks:
    """`check`, with a cross-validation that is already done."""
    with limit_blas_threads(), show_status("Checking the model"):
        return run_checks(fit, validated["pit"], _create_rng(fit, seed), workers.cores)


@validate_arguments
def compare(
    trees: Mapping[str, xr.DataTree],
    *,
    seed: int | None = None,
    cores: int | None = None,
    cluster: Cluster = None,
) -> pd.DataFrame:
    """Rank fits of one cohort by cross-validation. The options are those of `loo`.

    The table has ArviZ's columns (`weight` is by stacking), and `elpd_diff` and `dse` within each
    group. `recommended` marks the simplest model that is not clearly worse than the best, and
    `table.attrs["recommendation"]` says so in a sentence. A fit that did not converge is not
    ranked. Fits with and without logarithms are compared on the first one's scale.
    """
    if not trees:
        raise InputError(
            "compare takes named fits, as in {'a': tree, 'b': other}; see also ladder().",
            "nothing_to_compare",
        )
    fits = {name: open_fit(tree) for name, tree in trees.items()}
    for fit in fits.values():
        fit.require_rows("a comparison")
    models = {name: fit.specification for name, fit in fits.items()}
    require_same_data({name: model.cohort for name, model in models.items()})
    with open_workers(cores, cluster) as workers:
        results = {
            name: cross_validate_for_ranking(fit, seed, workers) for name, fit in fits.items()
        }
    cohorts = [model.cohort for model in models.values()]
    if any(cohort.recipe and cohort.recipe.logged for cohort in cohorts):
        jacobians = [pd.Series(compute_log_jacobian(cohort), cohort.subjects) for cohort in cohorts]
        for result, own in zip(results.values(), jacobians, strict=True):
            if "elpd" in result:
                result["elpd"] += (own - jacobians[0])[own.index].to_numpy()
    if any(fit.likelihood == Likelihood.CUSTOM for fit in fits.values()):
        for name in (name for name, result in results.items() if "elpd" in result):
            # A user's model gives no density to a subject with no diagnosis.
            results[name] = results[name].isel(subject=models[name].labels >= 0)
    return rank_models(results, models)


def cross_validate_for_ranking(fit: Fit, seed: int | None, workers: Workers) -> xr.Dataset:
    """A fit as `rank_models` takes it."""
    if not fit.is_converged:
        return xr.Dataset(attrs={"status": UNCONVERGED})
    added = fit.tree.attrs.get("added_parameters", 0)
    return cross_validate_fit(fit, seed, workers).assign_attrs(
        status=RANKED, added_parameters=added
    )


def cross_validate_fit(
    fit: Fit, seed: int | None, workers: Workers, classify: bool = False, pit: bool = False
) -> xr.Dataset:
    """`run_cross_validation` with the public functions' randomness."""
    with limit_blas_threads(), show_status("Cross-validating"):
        refit = partial(
            refit_without_subjects,
            fit.specification,
            _create_rng(fit, seed),
            workers,
        )
        # A user's model may have other priors, and refits run on the Gibbs sampler.
        can_refit = not fit.is_from_pymc and has_kernels(fit.specification)
        return run_cross_validation(fit, refit if can_refit else None, workers.cores, classify, pit)


def _create_rng(fit: Fit, seed: int | None) -> np.random.Generator:
    return np.random.default_rng(
        [resolve_seed(fit.tree.attrs["seed"] if seed is None else seed), 1]
    )
