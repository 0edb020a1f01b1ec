"""What the posterior says of each subject: scores, membership and weight."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import logsumexp, ndtri

from groupfa.models.data import group_records
from groupfa.models.data.cohort import UNDIAGNOSED, Cohort
from groupfa.models.likelihood.density import Density, Scores, split_subjects
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.threads import map_in_threads

INTERVAL_STATISTICS = ("mean", "sd", "lower", "upper")


def choose_subject_draw_count(fitted: int) -> int:
    """How many draws a subject's summaries average over.

    Parameters add a part of order 1 / n to a score's variance, so large cohorts need few draws.
    """
    return int(np.clip(200_000 // max(fitted, 1), 50, 1000))


def drop_diagnoses(cohort: Cohort) -> Cohort:
    """The same subjects, with no record of their groups."""
    return replace(cohort, labels=np.full(len(cohort.labels), UNDIAGNOSED), probabilities=None)


def compute_marginal_scores(
    density: Density, cohort: Cohort, subjects: Integers, log_ratios: Floats | None = None
) -> tuple[Scores, Floats]:
    """Scores averaged over the groups that each subject may be in, and those groups' chances.

    The chances are (draw, subject, group). `log_ratios` (all subjects, group) say how the
    covariates shift the log proportions.
    """
    parameters, groups = density.parameters, len(cohort.groups)
    if parameters.confusion is None and group_records.is_recorded(cohort)[subjects].all():
        labels = cohort.labels[subjects]
        certain = np.broadcast_to(
            labels[:, None] == np.arange(groups), (len(density), len(labels), groups)
        )
        return density.compute_scores(cohort, subjects, labels), certain
    proportions = parameters.proportions[:, None]
    if log_ratios is not None:
        proportions = proportions * np.exp(log_ratios[subjects])
    prior = group_records.compute_prior_membership(
        cohort, subjects, proportions, parameters.confusion
    )
    each = [density.compute_scores(cohort, subjects, g) for g in range(groups)]
    with np.errstate(divide="ignore"):
        joint = np.log(prior) + np.stack([own.log_density for own in each], axis=-1)
    total = logsumexp(joint, axis=-1)
    membership = np.exp(joint - total[..., None])
    averages = (
        sum(
            np.einsum("si,si...->si...", membership[..., g], own[part])
            for g, own in enumerate(each)
        )
        for part in (1, 2, 3)
    )
    return Scores._make([total, *averages]), membership


def summarise_subjects(
    density: Density, cohort: Cohort, log_ratios: Floats | None, interval: float, cores: int = 1
) -> xr.Dataset:
    """Scores, with the parameters' uncertainty in their intervals, and group probabilities.

    A subject's score is measured from its own group's mean, averaged over the groups that it may
    belong to. So scores average zero in every group and cannot show atrophy. `common_scores` can:
    they are everyone's scores under the reference group's mean and loadings. The interval is the
    normal one of the exact posterior mean and variance.
    """

    def summarise(subjects: Integers) -> tuple[Floats, ...]:
        own, membership = compute_marginal_scores(density, cohort, subjects, log_ratios)
        common = density.compute_scores(cohort, subjects, cohort.reference)
        intervals = (_compute_normal_interval(scores, interval) for scores in (own, common))
        return *intervals, membership.mean(axis=0), own.weight.mean(axis=0)

    parts = split_subjects(np.arange(len(cohort.subjects)), 4 * len(density) * len(cohort.groups))
    own, common, probability, weight = map(
        np.concatenate, zip(*map_in_threads(summarise, parts, cores), strict=True)
    )
    dims = "subject", "factor", "statistic"
    result = xr.Dataset(
        {
            "scores": (dims, own),
            "common_scores": (dims, common),
            "probability": (("subject", "group"), probability),
        },
        {
            "subject": list(cohort.subjects),
            "group": list(cohort.groups),
            "factor": np.arange(1, own.shape[1] + 1),
            "statistic": list(INTERVAL_STATISTICS),
        },
    )
    if not density.parameters.mixture.is_normal:
        result["weight"] = "subject", weight
    if cohort.follow_up is not None:
        few, everyone = density[:: max(1, len(density) // 50)], np.arange(len(probability))
        rates = few.estimate_true_rates(cohort, everyone, probability.argmax(axis=1))
        result["shrunken_rates"] = xr.DataArray(
            rates, {"region": list(cohort.regions)}, ("subject", "region")
        )
    return result


def _compute_normal_interval(scores: Scores, probability: float) -> Floats:
    """The entries of `INTERVAL_STATISTICS` along a new last axis."""
    mean = scores.mean.mean(axis=0)
    sd = np.sqrt(scores.square.mean(axis=0) - mean**2)
    reach = ndtri((1 + probability) / 2) * sd
    return np.stack([mean, sd, mean - reach, mean + reach], axis=-1)


def find_likeliest_groups(tree: xr.DataTree) -> np.ndarray:
    """Each fitted subject's most probable group, as an index."""
    return tree["subjects"].dataset["probability"].values.argmax(axis=1)
