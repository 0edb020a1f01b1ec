"""Apply a fit to subjects that it has not seen."""

from dataclasses import replace

import numpy as np
import xarray as xr

from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.scores.propensity import compute_log_ratios
from groupfa.analysis.scores.subject_scores import (
    choose_subject_draw_count,
    drop_diagnoses,
    summarise_subjects,
)
from groupfa.models.base.parameters import Parameters
from groupfa.models.data.cohort import UNDIAGNOSED, Cohort
from groupfa.models.likelihood.density import Density
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.progress import show_status

RESEARCH_USE_NOTICE = "For research use only. These probabilities are not a diagnosis."


@show_status("Predicting")
def predict_cohort(fit: Fit, new: Cohort, prevalence: Floats | None, cores: int) -> xr.Dataset:
    """Group probabilities, scores and deviations. No subject affects another's result.

    Probabilities never use a new subject's recorded group. Scores do, as in the fit.
    """
    fit.require_likelihood("a prediction")
    interval, reference = fit.interval, fit.cohort.reference
    parameters = fit.select_parameters(choose_subject_draw_count(int(fit.cohort.counts.sum())))
    if prevalence is not None:
        parameters = replace(parameters, proportions=np.tile(prevalence, (len(parameters), 1)))
    density, ratios = (
        Density(parameters),
        compute_log_ratios(fit.tree["propensity"].dataset, new.design),
    )
    result = summarise_subjects(density, drop_diagnoses(new), ratios, interval, cores)
    if (new.labels != UNDIAGNOSED).any():
        known = summarise_subjects(density, new, ratios, interval, cores)
        result.update(known.drop_vars("probability"))
    result["deviations"] = ("subject", "region"), _compute_deviations(parameters, new, reference)
    return result.assign_coords(region=list(new.regions)).assign_attrs(
        notice=RESEARCH_USE_NOTICE, reference=new.groups[reference], interval=interval
    )


def _compute_deviations(parameters: Parameters, cohort: Cohort, reference: int) -> Floats:
    """z-scores against a member of the reference group with the same covariates.

    The spread is that of the posterior predictive distribution. Under a scale mixture it is a
    scale, and each z-score is the normal quantile that has the same tail probability.
    """
    variance = parameters.variance[:, reference]
    coefficients = np.concatenate([parameters.means[:, [reference]], parameters.effects], axis=1)
    design = np.column_stack([np.ones(len(cohort.design)), cohort.design])
    errors = coefficients - coefficients.mean(axis=0)
    covariance = np.einsum("spd,sqd->dpq", errors, errors) / len(errors)
    spread = variance.mean(axis=0) + np.einsum(
        "ip,dpq,iq->id", design, covariance, design, optimize=True
    )
    if cohort.precision is not None:
        spread += parameters.error_variance.mean(axis=0) / cohort.precision[:, None]
    residuals = (cohort.values - design @ coefficients.mean(axis=0)) / np.sqrt(spread)
    return parameters.mixture.to_normal_scores(residuals)
