"""Predict each subject from the others: by PSIS where it is reliable, and by refits where not."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr
from scipy.special import softmax

from groupfa.analysis.base.draws import (
    REPLICATE_COUNT,
    Likelihood,
    select_draw_indices,
)
from groupfa.analysis.contrasts.confounding import build_confounder_design
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.loo.held_out import Predictions, Predictor, run_psis
from groupfa.analysis.scores.propensity import compute_held_out_log_ratios
from groupfa.models.data.cohort import Cohort
from groupfa.models.likelihood.density import Density, split_subjects
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.threads import map_in_threads

type Extras = tuple[Floats, Floats]
# Given sets of subjects, their log likelihoods (subject, draw) under the fit, a number of draws and
# a summary to make of those: each set's predictive densities, their errors and that summary.
type Refit = Callable[
    [list[Integers], list[Floats], int, Callable[[Density, Integers], Extras]],
    list[tuple[Floats, Floats, Extras]],
]

METHOD_VERSION = (
    5  # raise it when an estimator changes, so that a ladder reuses no older predictions
)
MAX_REFITS = 100
FOLD_COUNT = 40
_REFIT_DRAWS, _FOLD_DRAWS = 400, 250
# Among so many subjects some estimates of Pareto k are high by chance, however even the weights.
_LARGE_COHORT_SIZE, _MAX_UNSMOOTHED_SD = 20_000, 0.5
_MAX_LOADINGS = 15_000_000  # over all the draws that are used
_MAX_EVALUATIONS = 30_000_000  # draws times subjects; in large cohorts the weights are near even


def run_cross_validation(
    fit: Fit, refit: Refit | None, cores: int, classify: bool, pit: bool
) -> xr.Dataset:
    """By subject: `elpd`, its Monte Carlo `error`, `p`, PSIS's own `pareto_k` and `refitted`.

    Optionally also each group's `probability`, beside its `covariates_probability` given those
    alone and the `confounders` to match on, and each region's `pit`.
    The attribute `folds` is 0 unless so many subjects needed a refit that K-fold took over.
    With no way to `refit`, PSIS's values stand.
    """
    fit.require_rows("cross-validation")
    specification = fit.specification
    fit.require_likelihood("cross-validation", allow_custom=True)
    cohort = specification.cohort
    ratios = compute_held_out_log_ratios(cohort) if classify else None
    predictor = Predictor(specification, ratios, pit)
    everyone, in_fit = np.arange(len(cohort.subjects)), specification.labels >= 0
    if fit.likelihood == Likelihood.CUSTOM:
        classify, draws = False, fit.posterior.sizes["chain"] * fit.posterior.sizes["draw"]
        parts = [_predict_from_custom_model(fit, cohort, pit)]
    else:
        loadings = fit.posterior["loadings"][0, 0].size
        most = min(_MAX_EVALUATIONS // len(everyone), _MAX_LOADINGS // loadings)
        density = fit.build_density("cross-validation", max(300, most))

        def weigh(subjects: Integers) -> tuple[Predictions, Floats, Floats]:
            pointwise = density.compute_pointwise(specification, subjects).T.copy()
            own = run_psis(
                pointwise,
                in_fit[subjects],
                _MAX_UNSMOOTHED_SD * (len(everyone) > _LARGE_COHORT_SIZE),
            )
            extras = predictor.compute_extras(density, subjects, own.weights)
            return Predictions(own.elpd, own.error, *extras), own.pareto_k, own.fitted

        draws, parts = (
            len(density),
            map_in_threads(weigh, split_subjects(everyone, len(density)), cores),
        )
    predictions, *columns = zip(*parts, strict=True)
    out, (pareto_k, fitted) = _concatenate_predictions(predictions), map(np.concatenate, columns)

    good_k = min(1 - 1 / np.log10(draws), 0.7)
    refitted, folds = ~(pareto_k <= good_k) & in_fit & (refit is not None), 0
    if refit is not None and refitted.any():
        sets, length = list(everyone[refitted, None]), _REFIT_DRAWS
        if len(sets) > MAX_REFITS:
            refitted, folds = in_fit, min(FOLD_COUNT, int(in_fit.sum()))
            sets, length = make_stratified_folds(cohort, folds), _FOLD_DRAWS
        left_out = np.concatenate(sets)
        seen = density.compute_pointwise(specification, left_out, cores).T.copy()
        each = np.split(seen, np.cumsum([len(subjects) for subjects in sets])[:-1])
        results = refit(sets, each, length, predictor.compute_extras)
        exact = _concatenate_predictions(
            [Predictions(elpd, error, *extras) for elpd, error, extras in results]
        )
        for column, better in zip(out, exact, strict=True):
            column[left_out] = better

    values = {"elpd": out.elpd, "error": out.error, "p": fitted - out.elpd}
    values |= {"pareto_k": pareto_k, "refitted": refitted}
    result = xr.Dataset(
        {name: ("subject", column) for name, column in values.items()},
        {
            "subject": list(cohort.subjects),
            "diagnosis": ("subject", cohort.to_group_names(cohort.likeliest)),
        },
        {"good_k": good_k, "draws": draws, "folds": folds},
    )
    if classify:
        result["probability"] = ("subject", "group"), out.probability
        result.coords["group"] = list(cohort.groups)
        result.attrs.update(reference=cohort.groups[cohort.reference], interval=fit.interval)
    if classify and cohort.covariates:
        alone = softmax(ratios + np.log(np.maximum(cohort.counts, 1)), axis=1)
        result["covariates_probability"] = ("subject", "group"), alone
    if classify and (confounders := build_confounder_design(cohort)).size:
        result["confounders"] = ("subject", "confounder"), confounders
    if pit:
        result["pit"] = ("subject", "region"), out.pit
        result.coords["region"] = list(cohort.regions)
    return result


def _concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*parts, strict=True)))


def make_stratified_folds(cohort: Cohort, folds: int) -> list[Integers]:
    """Deal each group's subjects round the folds. Every model of one cohort gets the same folds."""
    shuffled = np.random.default_rng(0).permutation(len(cohort.subjects))
    order = shuffled[np.argsort(cohort.likeliest[shuffled], kind="stable")]
    order = order[cohort.likeliest[order] >= 0]
    return [order[fold::folds] for fold in range(folds)]


def _predict_from_custom_model(
    fit: Fit, cohort: Cohort, pit: bool
) -> tuple[Predictions, Floats, Floats]:
    """From the pointwise likelihood and the replicates that a user's own model gave."""
    if "log_likelihood" not in fit.tree.children or (pit and "replicates" not in fit.tree.children):
        raise InputError(
            "this needs the model's own log likelihood of each subject, and for checks its "
            "replicates: give from_pymc the model, which must observe subjects by regions.",
            "model_likelihood_missing",
        )
    pointwise = fit.tree["log_likelihood"].dataset["measurements"].values
    own = run_psis(pointwise.reshape(-1, len(cohort.subjects)).T.copy(), pointwise.any(axis=(0, 1)))
    places = nothing = np.empty((len(cohort.subjects), 0))
    if pit:
        chosen = select_draw_indices(fit.posterior, REPLICATE_COUNT)
        weights = own.weights.reshape(-1, *pointwise.shape[:2])[:, *chosen] + 1e-300
        below = fit.tree["replicates"].dataset["measurements"].values < cohort.values
        places = np.einsum("is,sid->id", weights / weights.sum(axis=1, keepdims=True), below)
        places[np.isnan(cohort.values)] = np.nan
    return Predictions(own.elpd, own.error, nothing, places), own.pareto_k, own.fitted
