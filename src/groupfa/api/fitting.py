"""The three forms of one model: its point estimate, its posterior, and its PyMC definition."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.api.model_arguments import (
    RotationChoice,
    build_specification,
    document_options,
    require_kernels,
    require_proper_priors,
    resolve_rotation,
    resolve_seed,
    select_options,
    validate_interval,
)
from groupfa.api.sampling import SamplerSettings, build_gibbs_problem, sample_posterior
from groupfa.io.pytensor_cache import ensure_pytensor_cache
from groupfa.models.base.priors import PriorChoice
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.inference.problem import Problem, has_kernels
from groupfa.models.runtime.errors import ConvergenceWarning, InputError, require_count
from groupfa.models.runtime.progress import show_status
from groupfa.models.runtime.resources import get_memory_limit
from groupfa.models.runtime.threads import limit_blas_threads, resolve_core_count
from groupfa.models.terms.diagnoses import Reliability

if TYPE_CHECKING:
    import pymc as pm

MODEL_SPECIFICATIONS: "WeakKeyDictionary[pm.Model, Specification]" = WeakKeyDictionary()
_PEAK_DRAW_COPIES = 5  # of the draws, at the peak of alignment


@validate_arguments
@document_options
def estimate(
    cohort: Cohort,
    factors: int | None = None,
    *,
    loadings: str = "free",
    means: str = "free",
    noise: str = "shared",
    paired: bool = False,
    tails: str = "normal",
    own_factors: int = 0,
    reliability: Reliability | None = None,
    priors: PriorChoice = None,
    rotation: RotationChoice = "varimax",
    seed: int | None = None,
    starts: int = 100,
    iterations: int = 1000,
) -> xr.Dataset:
    """Find the posterior's highest maximum by EM. With flat priors it is maximum likelihood.

    Parameters
    ----------
    cohort : Cohort
        From `read` or `simulate`.
    factors : int, optional
        K. By default parallel analysis chooses it, and the result says so.
    {options}
    priors : Priors, dict or {"default", "flat"}, optional
        The hyperparameters. A dict has fields of `Priors`.
    rotation, seed
        As in `fit`.
    starts : int
        The minimum number of starts in the search for maxima.
    iterations : int
        The maximum number of iterations from each maximum that the search suggests.

    Returns
    -------
    xarray.Dataset
        The posterior's variables, and `log_likelihood` (of the measurements given the groups),
        `log_density` (PyMC's, without Jacobians), its `trace`, `converged`, `noise_at_zero`, the
        heights of all `maxima_…`, and a `verdict` attribute. If EM did not converge, it also
        raises a `ConvergenceWarning`.
    """
    from groupfa.analysis.fit.point_estimate import build_point_estimate
    from groupfa.models.inference.em import find_maxima

    specification = build_specification(cohort, factors, priors, select_options(locals()))
    require_kernels(specification, "estimate")
    require_count("starts", starts, 1)
    require_count("iterations", iterations, 1)
    target, seed = resolve_rotation(specification, rotation), resolve_seed(seed)
    problem, rng = Problem(specification, resolve_core_count(None)), np.random.default_rng(seed)
    with limit_blas_threads(), show_status("Searching for maxima (a first run also compiles)"):
        maxima, start_count = find_maxima(problem, rng, starts, iterations)
        best, heights = maxima[0], np.array([(m.log_likelihood, m.trace[-1]) for m in maxima])
        values = problem.to_variables(best.vector[None, None], None)
        point = build_point_estimate(
            specification, values, best.trace, best.converged, heights, start_count, target
        )
    if not best.converged:
        warnings.warn(point.attrs["verdict"], ConvergenceWarning, stacklevel=3)
    return point.assign_attrs(seed=seed)


@validate_arguments
@document_options
def fit(
    cohort: Cohort,
    factors: int | None = None,
    *,
    loadings: str = "free",
    means: str = "free",
    noise: str = "shared",
    paired: bool = False,
    tails: str = "normal",
    own_factors: int = 0,
    reliability: Reliability | None = None,
    priors: PriorChoice = None,
    rotation: RotationChoice = "varimax",
    interval: float = 0.95,
    seed: int | None = None,
    sampler: Literal["gibbs", "nuts"] = "gibbs",
    chains: int = 4,
    draws: int = 1000,
    max_sweeps: int = 200_000,
    cores: int | None = None,
    progress: bool = True,
) -> xr.DataTree:
    """Draw from the posterior, and align the draws.

    Parameters
    ----------
    cohort : Cohort
        From `read` or `simulate`.
    factors : int, optional
        K. By default parallel analysis chooses it, and the result says so.
    {options}
    priors : Priors, dict or {"default", "flat"}, optional
        The hyperparameters. A dict has fields of `Priors`.
    rotation : {"varimax", "procrustes", "promax"} or array
        Procrustes is to the groups' consensus, and promax is oblique. An array or a DataFrame is a
        target of regions by factors.
    interval : float
        The probability in every reported interval.
    seed : int, optional
        The same seed gives the same draws, on any number of cores. One is chosen and recorded if
        none is given.
    sampler : {"gibbs", "nuts"}
        "nuts" runs nutpie on the PyMC model, far more slowly. It is also used for any model with a
        term that the Gibbs sampler cannot draw.
    chains, draws : int
        `draws` are kept from each chain, spaced as far apart as convergence needs.
    max_sweeps : int
        The maximum number of sweeps of a chain in one attempt.
    cores : int, optional
        All that the process may use, by default.
    progress : bool
        Whether to show progress on a terminal.

    Returns
    -------
    xarray.DataTree
        A tree that ArviZ takes as it is. Its attributes `converged` and `verdict` say whether to
        trust it, and a fit that did not converge also raises a `ConvergenceWarning`.
    """
    options = select_options(locals())
    require_count("chains", chains, 1)
    require_count("draws", draws, 10)
    require_count("max_sweeps", max_sweeps, draws)
    if factors is None:  # choosing K is itself slow with thousands of regions
        _require_memory(build_specification(cohort, 1, priors, options), chains, draws)
    with show_status("Choosing the number of factors" if progress else None):
        specification = build_specification(cohort, factors, priors, options)
    require_proper_priors(specification)
    if sampler not in ("gibbs", "nuts"):
        raise InputError(
            f"sampler must be 'gibbs' or 'nuts', not {sampler!r}.",
            "invalid_choice",
            option="sampler",
            value=sampler,
        )
    if sampler == "nuts" or not has_kernels(specification):
        sampler = "nuts"
        cohort.require_rows("sampler='nuts'")
    validate_interval(interval)
    _require_memory(specification, chains, draws)
    settings = SamplerSettings(
        seed=resolve_seed(seed),
        sampler=sampler,
        chains=chains,
        draws=draws,
        cores=resolve_core_count(cores),
        max_sweeps=max_sweeps,
        rotation=resolve_rotation(specification, rotation),
        interval=interval,
        progress=progress,
    )
    with limit_blas_threads():
        tree = sample_posterior(specification, settings)
    if not tree.attrs["converged"]:
        warnings.warn(tree.attrs["verdict"], ConvergenceWarning, stacklevel=3)
    return tree


@validate_arguments
@document_options
def build_model(
    cohort: Cohort,
    factors: int | None = None,
    *,
    loadings: str = "free",
    means: str = "free",
    noise: str = "shared",
    paired: bool = False,
    tails: str = "normal",
    own_factors: int = 0,
    reliability: Reliability | None = None,
    priors: PriorChoice = None,
    loadings_prior: Callable[[str, tuple[str, ...]], Any] | None = None,
    mean_offset: Callable[[], Any] | None = None,
) -> "pm.Model":
    """Build the model in PyMC, to sample with stock tools or to extend.

    Parameters
    ----------
    cohort : Cohort
        From `read` or `simulate`.
    factors : int, optional
        K. By default parallel analysis chooses it, and the result says so.
    {options}
    priors : Priors, dict or {"default", "flat"}, optional
        The hyperparameters. A dict has fields of `Priors`.
    loadings_prior : callable, optional
        Called inside the model with a name and dimensions, it returns the loadings, as
        ``lambda name, dims: pm.Laplace(name, 0, 0.3, dims=dims)`` does. The dimensions are (group,
        region, factor) for free loadings, and else (region, factor).
    mean_offset : callable, optional
        Called inside the model, it returns something to add to the subjects' means, of shape
        (subject, region) or broadcasting to that.

    Returns
    -------
    pymc.Model
    """
    specification = build_specification(cohort, factors, priors, select_options(locals()))
    ensure_pytensor_cache()
    from groupfa.models.definition.pymc_model import build_pymc_model

    model = build_pymc_model(specification, loadings_prior, mean_offset)
    MODEL_SPECIFICATIONS[model] = specification
    return model


def _require_memory(specification: Specification, chains: int, draws: int) -> None:
    """The peak is that of alignment, or of the analyses, which hold two copies of the draws."""
    group_count, _, region_count, covariate_count = specification.sizes
    problem, column_count = build_gibbs_problem(specification, 1), 1 + covariate_count
    draw_size = chains * max(draws, 300) * problem.layout.width  # the warm-up holds 300 draws
    variance_count = problem.get_block_noise(np.empty(problem.layout.width), 0).size
    data_size = len(specification.cohort.subjects) * (column_count + region_count)
    chain_size = group_count * column_count * (group_count + 2 * column_count)
    if any(kernel.keeps_rows for kernel in problem.kernels):
        chain_size += 2 * data_size
    sampling_size = _PEAK_DRAW_COPIES * draw_size + chains * chain_size + 30 * variance_count**2
    analysis_size = 2 * draw_size + 12 * (group_count + 1) * region_count**2
    analysis_size += 4 * (covariate_count + group_count) ** 2
    required = 8 * (3 * data_size + max(sampling_size, analysis_size))
    if required > (available := get_memory_limit()):
        raise InputError(
            f"this analysis needs about {required / 1e9:.1f} GB of memory and this machine has "
            f"{available / 1e9:.1f} GB: reduce draws, chains, factors, regions or groups.",
            "insufficient_memory",
            required_bytes=required,
            available_bytes=available,
        )
