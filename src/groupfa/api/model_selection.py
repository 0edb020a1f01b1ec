"""Choose a model for a cohort: by a stepwise search, or from a ladder of named structures."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Any, Literal

import pandas as pd
import xarray as xr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.option_values import list_scalar_options
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.stored_comparison import store_comparison
from groupfa.analysis.loo.comparison import UNCONVERGED, rank_models
from groupfa.api.evaluating import cross_validate_for_ranking
from groupfa.api.fitting import fit
from groupfa.api.model_arguments import (
    RotationChoice,
    build_specification,
    document_options,
    require_kernels,
    require_proper_priors,
    resolve_seed,
    select_options,
)
from groupfa.models.base.priors import PriorChoice
from groupfa.models.data.cohort import Cohort, list_default_factor_counts
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.cluster import Cluster
from groupfa.models.runtime.errors import ConvergenceWarning, InputError
from groupfa.models.runtime.threads import limit_blas_threads
from groupfa.models.runtime.workers import Workers, open_workers
from groupfa.models.terms.diagnoses import Reliability
from groupfa.reading import with_logarithms
from groupfa.search.candidates import SHARED_COVARIANCE, Candidate, list_factor_count_options
from groupfa.search.comparison_table import tabulate_search
from groupfa.search.evaluation_cache import FAILED, EvaluationCache
from groupfa.search.ladder_structures import STRUCTURES
from groupfa.search.ladders import LadderModels, build_noise_variants, resolve_structures
from groupfa.search.search_state import SearchState
from groupfa.search.skewness import find_skewed_regions
from groupfa.search.stepwise import run_search

_MAX_FINALISTS = 3
_MAX_THINNING = 40  # sweeps between draws, while there is a simpler model to fall back on
_SAMPLING_KEYWORDS = ("rotation", "interval", "sampler", "chains", "draws", "max_sweeps")


@validate_arguments
@document_options
def analyse(
    cohort: Cohort,
    factors: int | None = None,
    *,
    loadings: str | None = None,
    means: str | None = None,
    noise: str | None = None,
    paired: bool | None = None,
    tails: str | None = None,
    own_factors: int | None = None,
    reliability: Reliability | None = None,
    logarithms: bool = True,
    folder: str | PathLike[str] | None = None,
    priors: PriorChoice = None,
    rotation: RotationChoice = "varimax",
    interval: float = 0.95,
    seed: int | None = None,
    sampler: Literal["gibbs", "nuts"] = "gibbs",
    chains: int = 4,
    draws: int = 1000,
    max_sweeps: int | None = None,
    cores: int | None = None,
    cluster: Cluster = None,
    progress: bool = True,
) -> xr.DataTree:
    """Choose K, pairing, tails, noise and the structure of the loadings, and fit that model.

    An option that is given, such as ``tails="normal"``, stays fixed. `means` and `reliability` are
    never chosen, and default to those of `fit`.

    Parameters
    ----------
    cohort : Cohort
        From `read` or `simulate`.
    factors : int, optional
        K, if it is not to be chosen.
    {options}
    logarithms : bool
        Whether skewed measures may be fitted as logarithms, if that predicts better.
    folder : path, optional
        Each model's predictions are cached here, and reused by a later call with the same cohort
        and options.
    priors, rotation, interval, seed, sampler, chains, draws, max_sweeps, cores, progress
        As in `fit`.
    cluster : distributed.Client or str, optional
        A Dask client or a scheduler's address, to evaluate the models on in place of local cores.

    Returns
    -------
    xarray.DataTree
        The chosen model's tree, as from `fit`. ``tables(tree)["comparison"]`` lists every model
        that was tried, and `report` shows them.
    """
    fixed, keywords = select_options(locals()), _select_sampling_keywords(locals())
    if factors is not None:
        fixed["factors"] = factors
    elif not isinstance(rotation, str):
        raise InputError(
            "a target rotation fixes the number of factors: give factors too.",
            "target_needs_factors",
            option="factors",
        )
    if not logarithms:
        fixed["logarithms"] = False
    keywords |= {"priors": priors, "seed": resolve_seed(seed), "cores": cores, "progress": progress}
    with open_workers(cores, cluster) as workers:
        cache = EvaluationCache(workers, folder, progress)
        state, paper = screen_models(cohort, priors, fixed, cache)
    chosen, tree = _fit_until_converged(state, keywords)
    with limit_blas_threads():
        store_comparison(tree, tabulate_search(state, chosen, paper))
    if not tree.attrs["converged"]:
        warnings.warn(tree.attrs["verdict"], ConvergenceWarning, stacklevel=3)
    return tree


@validate_arguments
@document_options
def ladder(
    cohort: Cohort,
    factors: int | Iterable[int] | None = None,
    *,
    structures: str | Iterable[str] | None = None,
    tails: str | None = None,
    reliability: Reliability | None = None,
    folder: str | PathLike[str] | None = None,
    priors: PriorChoice = None,
    rotation: RotationChoice = "varimax",
    interval: float = 0.95,
    seed: int | None = None,
    sampler: Literal["gibbs", "nuts"] = "gibbs",
    chains: int = 4,
    draws: int = 1000,
    max_sweeps: int | None = None,
    cores: int | None = None,
    cluster: Cluster = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Fit each structure at each K, and rank the fits as `compare` does.

    Where shared loadings are set against the groups' own, and `analyse` would pair the noise or
    take Student tails, both are also fitted with those, so that neither wins by what they gain.

    Parameters
    ----------
    cohort : Cohort
        From `read` or `simulate`.
    factors : int or iterable of int, optional
        By default 1 to 6, or as many as the data can identify.
    structures : str or iterable of str, optional
        Some of "pooled", "group means", "partial pooling", "group loadings" (the paper's), "paired
        noise" and "separate". By default all that apply. "scaled loadings" and "own factors" can
        be asked for too.
    {options}
    folder : path, optional
        Each model's predictions are cached here, and reused by a later call with the same cohort
        and options.
    priors, rotation, interval, seed, sampler, chains, draws, max_sweeps, cores, progress
        As in `fit`.
    cluster : distributed.Client or str, optional
        A Dask client or a scheduler's address, to evaluate the models on in place of local cores.

    Returns
    -------
    pandas.DataFrame
        The table of `compare`. Its `seed` column, with a row's options, repeats any of the fits.
    """
    common, keywords = select_options(locals()), _select_sampling_keywords(locals())
    cohort.require_rows("a comparison")
    if factors is None:
        factors = list_default_factor_counts(cohort)
    names = resolve_structures(cohort, structures)
    models: LadderModels = {
        (name, k): build_specification(cohort, k, priors, STRUCTURES[name] | common)
        for k in (factors if isinstance(factors, Iterable) else [factors])
        for name in names
    }
    if not models:
        raise InputError(
            "there is nothing to compare: give at least one K and one structure.",
            "nothing_to_compare",
        )
    for model in models.values():
        require_kernels(model, "ladder")
    work = partial(_fit_and_cross_validate, keywords | {"seed": resolve_seed(seed)})
    with open_workers(cores, cluster) as workers:
        cache = EvaluationCache(workers, folder, progress)
        models |= build_noise_variants(models, common, cache)
        labelled = {f"{name}, K={k}": model for (name, k), model in models.items()}
        results = cache.evaluate("Comparing", work, labelled, [seed, keywords], processes=True)
    table = rank_models(results, labelled)
    table.insert(0, "structure", [label.rpartition(", K=")[0] for label in table.index])
    table["seed"] = [int(results[label].attrs["seed"]) for label in table.index]
    table.attrs["reused"] = len(cache.reused & set(labelled))
    return table


def screen_models(
    cohort: Cohort, priors: PriorChoice, fixed: dict[str, Any], cache: EvaluationCache
) -> tuple[SearchState, Candidate]:
    """Run the search. Return its state, and the paper's model as `fit` would have it."""
    # These options say what the data mean, so the paper's model has them too.
    common = {k: x for k, x in select_options(fixed).items() if k not in list_scalar_options()}
    with limit_blas_threads():
        default = build_specification(cohort, fixed.get("factors"), priors, common)
        cohort = cohort.drop_clinical()
        cohort.require_rows("choosing a model by cross-validation")
        require_proper_priors(default)
        skewed = [] if "logarithms" in fixed else find_skewed_regions(cohort)
        cohorts = [cohort, with_logarithms(cohort, skewed)] if skewed else [cohort]
        paper_settings = dict(default.structure)
        if len(cohort.groups) == 1:  # every kind of loadings or noise is then the same model
            fixed, paper_settings = SHARED_COVARIANCE | fixed, paper_settings | SHARED_COVARIANCE
        state = SearchState(cohorts, default.priors, fixed, cache)
        paper = state.create_candidate(**paper_settings)
        extra_count = sum(fixed.get(option.name, 0) for option in list_factor_count_options())
        start = state.create_candidate(max(1, paper["factors"] - extra_count)).with_settings(
            **fixed
        )
        start.specification.validate()
        require_kernels(start.specification, "analyse")
        run_search(state, start, paper)
    return state, paper


def _select_sampling_keywords(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: arguments[name] for name in _SAMPLING_KEYWORDS if arguments[name] is not None}


def _fit_until_converged(
    state: SearchState, keywords: dict[str, Any]
) -> tuple[Candidate, xr.DataTree]:
    """Sample the choice, or else the choice among simpler models. If all fail, return the first."""
    failures: list[tuple[Candidate, xr.DataTree]] = []
    models = state.eligible
    while models:
        chosen, is_last = state.choose(models), len(failures) == _MAX_FINALISTS - 1
        models = [] if is_last else [m for m in models if m.complexity < chosen.complexity]
        limit: dict[str, Any] = {"max_sweeps": _MAX_THINNING * keywords["draws"]} if models else {}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            tree = fit(
                chosen.specification.cohort, **chosen.specification.structure, **limit | keywords
            )
        if tree.attrs["converged"]:
            return chosen, tree
        state.status[chosen] = UNCONVERGED
        failures.append((chosen, tree))
    return failures[0]


def _fit_and_cross_validate(keywords: dict[str, Any], model: Specification) -> xr.Dataset:
    arguments = keywords | dict(model.structure)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # see `status`
        try:
            tree = fit(model.cohort, priors=model.priors, cores=1, progress=False, **arguments)
            result = cross_validate_for_ranking(Fit(tree, model), None, Workers(1))
        except InputError:
            raise
        except (ArithmeticError, MemoryError, ValueError) as error:
            result = xr.Dataset(attrs={"status": f"{FAILED}: {error}"})
    return result.assign_attrs(seed=keywords["seed"])
