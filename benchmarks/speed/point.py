"""Maximum likelihood with one group and complete rows, on one core, in milliseconds."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np
from sklearn.decomposition import FactorAnalysis
from sklearn.exceptions import ConvergenceWarning
from timing import measure_median_time, time_call

import groupfa as gfa
from groupfa.api.model_arguments import build_specification
from groupfa.models.inference.em import maximise_density
from groupfa.models.inference.mode_search import search_modes
from groupfa.models.runtime.threads import limit_blas_threads

_TOLERANCE = 0.02  # nats


def run_benchmark(cohort, factors, _):
    values = cohort.values[~np.isnan(cohort.values).any(axis=1)]
    whole = replace(
        cohort,
        values=values,
        labels=np.zeros(len(values), int),
        design=values[:, :0],
        groups=("all",),
        subjects=cohort.subjects[: len(values)],
    )

    def one_start():
        """From the table to a converged maximum, with the compression."""
        problem = build_specification(whole, factors, "flat", {})
        start = search_modes(problem, np.random.default_rng(0), 1, 150).candidates[0][0]
        return maximise_density(problem, start.vector, 1000).log_likelihood

    with (
        limit_blas_threads(),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        height = one_start()
        seconds = {
            "one start": measure_median_time(one_start, 9),
            "estimate(starts=1)": measure_median_time(
                lambda: gfa.estimate(whole, factors, priors="flat", starts=1, seed=0), 5
            ),
        }
        seconds["scikit-learn"], shortfall = _time_scikit_learn(values, factors, height)
        with suppress(ImportError):
            seconds["factor_analyzer"] = _time_factor_analyzer(values, factors)
    return {name: 1000 * value for name, value in seconds.items()} | {
        "scikit-learn's shortfall, nats": shortfall,
        "scikit-learn over one start": seconds["scikit-learn"] / seconds["one start"],
    }


def _time_scikit_learn(values, factors, height):
    """Its time for just as many iterations as reach our likelihood, or for 5,000."""
    options = {"svd_method": "lapack", "tol": 1e-2}
    while True:
        peer = FactorAnalysis(factors, max_iter=5000, **options)
        seconds = time_call(peer.fit, values)[0]
        if peer.loglike_[-1] > height - _TOLERANCE or peer.n_iter_ == 5000 or options["tol"] < 1e-6:
            break
        options["tol"] /= 10
    if (close := np.array(peer.loglike_) > height - _TOLERANCE).any():
        peer = FactorAnalysis(factors, max_iter=int(close.argmax()) + 1, **options)
        seconds = measure_median_time(lambda: peer.fit(values), 9 if seconds < 0.2 else 1)
    return seconds, height - peer.loglike_[-1]


def _time_factor_analyzer(values, factors):
    """Its `fit` fails on this scikit-learn's input checks, so this times the optimiser alone."""
    from factor_analyzer import FactorAnalyzer

    peer = FactorAnalyzer(factors, rotation=None, method="ml", is_corr_matrix=True)
    return time_call(peer._fit_factor_analysis, np.corrcoef(values.T))[0]
