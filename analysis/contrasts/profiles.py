"""The groups region by region, before any model."""

import numpy as np
import pandas as pd
from scipy import stats

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.models.data.cohort import Cohort


@validate_arguments
def group_profiles(cohort: Cohort) -> pd.DataFrame:
    """Fig. 1 and 6: each group's count, mean and sd in each region, standardised and original."""
    parts = []
    for g, group in enumerate(cohort.groups):
        if cohort.moments is None:
            own = pd.DataFrame(cohort.values[cohort.likeliest == g])
            count, mean, sd = (x.to_numpy() for x in (own.count(), own.mean(), own.std()))
        else:
            count, mean = cohort.moments.count[g], cohort.moments.mean[g, -len(cohort.regions) :]
            sd = np.sqrt(np.diag(cohort.moments.covariance[g]))[-len(cohort.regions) :]
        columns = {
            "group": group,
            "region": cohort.regions,
            "subjects": count,
            "mean": mean,
            "sd": sd,
        }
        original = {
            "mean_original": cohort.centre + cohort.scale * mean,
            "sd_original": cohort.scale * sd,
        }
        parts.append(pd.DataFrame(columns | original))
    return pd.concat(parts, ignore_index=True)


@validate_arguments
def anova(cohort: Cohort) -> pd.DataFrame:
    """Table 1: each region's ANOVA, unadjusted for covariates, with a false-discovery rate."""
    cohort.require_groups("an ANOVA")
    profiles = group_profiles(cohort)[["subjects", "mean", "sd"]].fillna(0)
    count, mean, sd = profiles.to_numpy().T.reshape(3, len(cohort.groups), -1)
    between = (count * (mean - np.average(mean, axis=0, weights=count)) ** 2).sum(axis=0)
    within, groups = ((count - 1) * sd**2).sum(axis=0), (count > 0).sum(axis=0)
    degrees = np.maximum([groups - 1, count.sum(axis=0) - groups], 1)
    ratio = between / degrees[0] / (within / degrees[1])
    p_values = stats.f.sf(ratio, *degrees)
    columns = {"region": cohort.regions, "f": ratio, "eta_squared": between / (between + within)}
    return pd.DataFrame(columns).assign(
        p_value=p_values, q_value=stats.false_discovery_control(p_values)
    )
