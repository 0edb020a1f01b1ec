"""Every analysis of the paper "Group Factor Analysis for Alzheimer's Disease", for any cohort."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats
from scipy.special import ndtr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.draw_summaries import compare_group_pairs, summarise_draws
from groupfa.analysis.checks.discrepancies import compute_ks_distance
from groupfa.analysis.checks.factor_count import (
    choose_factors,
    scree,
)
from groupfa.analysis.clinical.regression import Measure, regress_measure
from groupfa.analysis.contrasts.profiles import anova, group_profiles
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.loo.elpd import compute_sum_error
from groupfa.analysis.scores.subject_scores import (
    compute_marginal_scores,
    drop_diagnoses,
    find_likeliest_groups,
)
from groupfa.api.fitting import estimate
from groupfa.api.measures import to_subject_values
from groupfa.api.model_arguments import build_specification
from groupfa.models.data.cohort import Cohort, list_default_factor_counts
from groupfa.models.definition.variables import build_parameters
from groupfa.models.likelihood.density import Density, split_subjects
from groupfa.models.runtime.arrays import Floats

__all__ = [
    "anova",
    "choose_factors",
    "group_profiles",
    "likelihood_curve",
    "loading_agreement",
    "reestimated_proportions",
    "score_normality",
    "scores_against",
    "scree",
]

_MAX_DRAWS = 200


@validate_arguments
def likelihood_curve(
    cohort: Cohort, factors: Iterable[int] | None = None, *, seed: int = 0
) -> pd.DataFrame:
    """Fig. 3: the maximum log likelihood at each K, with shared noise and for separate analyses.

    `se` is the standard error, over subjects, of the gain on the first row.
    """
    rows, pointwise, everyone = [], [], np.arange(len(cohort.subjects))
    for k in list_default_factor_counts(cohort) if factors is None else factors:
        for method, noise in (("proposed", "shared"), ("conventional", "free")):
            point = estimate(cohort, k, priors="flat", seed=seed, starts=30, noise=noise)
            problem = build_specification(cohort, k, "flat", {"noise": noise})
            values = {str(name): x.values[None] for name, x in point.items()}
            density = Density(build_parameters(values, problem.pairs))
            pointwise.append(density.compute_pointwise(problem, everyone)[0])
            error = compute_sum_error(pointwise[-1] - pointwise[0]) if len(everyone) else np.nan
            rows.append(
                (k, method, float(point["log_likelihood"]), error, bool(point["converged"]))
            )
    return pd.DataFrame(rows, columns=["factors", "method", "log_likelihood", "se", "converged"])


@validate_arguments
def loading_agreement(tree: xr.DataTree) -> pd.DataFrame:
    """Fig. 4 and 5: how alike the groups' aligned loadings are, with intervals.

    `distance` is the Frobenius norm of the difference, and `correlation` is Pearson's over all
    entries. Give a fit with `noise="free"` for the conventional method.
    """
    fit = Fit.from_tree(tree)
    cohort = fit.cohort
    cohort.require_groups("agreement")

    def measures(one: Floats, other: Floats) -> Floats:
        one, other = (x.reshape(*x.shape[:2], -1) for x in (one, other))
        correlation = stats.pearsonr(one, other, axis=-1).statistic
        return np.stack([np.linalg.norm(one - other, axis=-1), correlation], axis=-1)

    draws = compare_group_pairs(
        fit.posterior["loadings"],
        measures,
        ("measure",),
        cohort.groups[cohort.reference],
    )
    return summarise_draws(draws.assign_coords(measure=["distance", "correlation"]), fit.interval)


@validate_arguments
def reestimated_proportions(tree: xr.DataTree) -> pd.DataFrame:
    """Eq. 9: the groups' shares when every subject's membership is judged from its measurements."""
    fit = Fit.from_tree(tree)
    fit.require_rows("re-estimating the proportions")
    cohort = fit.cohort
    density, blank = (
        fit.build_density("re-estimating the proportions", _MAX_DRAWS),
        drop_diagnoses(cohort),
    )
    parts = split_subjects(np.arange(len(cohort.subjects)), 4 * _MAX_DRAWS * len(cohort.groups))
    shares = sum(
        compute_marginal_scores(density, blank, own)[1].sum(axis=1) for own in parts
    ) / len(cohort.subjects)
    draws = xr.DataArray([shares], {"group": list(cohort.groups)}, ("chain", "draw", "group"))
    return summarise_draws(draws, fit.interval).assign(recorded=cohort.counts / cohort.counts.sum())


@validate_arguments
def score_normality(tree: xr.DataTree, *, seed: int = 0) -> pd.DataFrame:
    """Table 2: Kolmogorov-Smirnov tests of each group's scores.

    `paper_p_value` tests the posterior-mean scores against N(0, 1), which they do not follow even
    if the model is right, being shrunk. `predictive_p_value` compares each draw's standardised
    scores with those of a cohort replicated from that draw.
    """
    fit = Fit.from_tree(tree)
    fit.require_rows("testing the scores")
    problem, rng = fit.specification, np.random.default_rng(seed)
    density, beyond = fit.build_density("testing the scores", _MAX_DRAWS), []
    cohort, labels = problem.cohort, find_likeliest_groups(fit.tree)
    everyone = np.arange(len(labels))
    members = {g: labels == g for g in np.unique(labels)}

    def gaps(scores: Floats) -> Floats:
        return np.array(
            [compute_ks_distance(ndtr(stats.zscore(scores[own]))) for own in members.values()]
        )

    for draw in (density[i : i + 1] for i in range(len(density))):
        values = draw.parameters.draw_measurements(
            labels, cohort.design, rng, None, cohort.precision
        )[0]
        copy = replace(cohort, values=np.where(np.isnan(cohort.values), np.nan, values))
        real, replicated = (
            gaps(draw.compute_scores(own, everyone, labels).mean[0]) for own in (cohort, copy)
        )
        beyond.append(replicated >= real)
    means = fit.tree["subjects"].dataset["scores"].sel(statistic="mean").values
    rows = [
        (cohort.groups[g], k + 1, stats.kstest(means[own, k], "norm").pvalue, p_value)
        for (g, own), p_values in zip(members.items(), np.mean(beyond, axis=0), strict=True)
        for k, p_value in enumerate(p_values)
    ]
    return pd.DataFrame(rows, columns=["group", "factor", "paper_p_value", "predictive_p_value"])


@validate_arguments
def scores_against(tree: xr.DataTree, measure: Measure, *, seed: int = 0) -> pd.DataFrame:
    """Fig. 7: the change in a clinical measure for one sd of each factor, the others held fixed.

    `measure` is indexed by subject, or in the cohort's order, as in `cohort.clinical["MMSE"]`.
    It is adjusted for the covariates. Each group uses its own scores, as do the rows "within
    groups"; the rows for "all" use the common scale.
    """
    fit = Fit.from_tree(tree)
    fit.require_rows("relating scores to a measure")
    cohort = fit.cohort
    return regress_measure(fit, "measure", to_subject_values(cohort, measure), seed).slopes
