"""The point estimate as a labelled dataset."""

import xarray as xr

from groupfa.analysis.alignment.labelling import Rotation, get_rotation_name, label_draws
from groupfa.analysis.base.draws import extract_draws
from groupfa.analysis.diagnostics.verdict import list_flagged_entries
from groupfa.analysis.fit import serialisation
from groupfa.analysis.scores.propensity import compute_log_ratios, fit_propensity
from groupfa.analysis.scores.subject_scores import summarise_subjects
from groupfa.models.base.variable import Values
from groupfa.models.data import pairing
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import (
    build_parameters,
    compute_auxiliary_log_likelihoods,
    compute_log_priors,
)
from groupfa.models.likelihood.density import Density
from groupfa.models.runtime.arrays import Floats

_ZERO_VARIANCE = 1e-4  # a standardised variance below this is on the boundary


def build_point_estimate(
    specification: Specification,
    best: Values,
    trace: Floats,
    converged: bool,
    heights: Floats,
    starts: int,
    rotation: Rotation,
) -> xr.Dataset:
    """The best maximum's variables, with its trace and the heights of the others.

    Args:
        best: its variables, as one chain of one draw.
        trace: the log density on the way to it, up to a constant.
        heights: (maximum, 2): the log likelihood and that density of each, from the best down.
    """
    cohort, pairs = specification.cohort, specification.pairs
    drawn = label_draws(specification, best, rotation)
    point, values = drawn.isel(chain=0, draw=0, drop=True), extract_draws(drawn)
    parameters = build_parameters(values, pairs)
    parts = compute_log_priors(specification, values)
    parts |= compute_auxiliary_log_likelihoods(specification, values)
    density = heights[0, 0] + sum(part[0] for part in parts.values())
    point["log_likelihood"], point["log_density"] = heights[0, 0], density
    point["trace"] = "iteration", trace + density - trace[-1]
    point["maxima_log_likelihood"] = "maximum", heights[:, 0]
    point["maxima_log_density"] = "maximum", heights[:, 1] + density - trace[-1]
    point["converged"] = converged

    at_zero = values.get("mixed_variance", values["noise_variance"])[0] < _ZERO_VARIANCE
    at_zero |= at_zero[..., pairing.find_partners(len(cohort.regions), pairs)]
    point["noise_at_zero"] = point["noise_variance"].dims, at_zero
    if len(pairs):
        point["pairs"] = ("pair", "side"), pairs
    if cohort.subjects:
        doubted = specification.is_uncertain.any()
        ratios = compute_log_ratios(fit_propensity(cohort), cohort.design) if doubted else None
        subjects = summarise_subjects(Density(parameters), cohort, ratios, 0.95)
        point.update(subjects.sel(statistic="mean", drop=True))

    verdict = f"EM converged in {len(trace) - 1} iterations"
    if not converged:
        verdict = f"NOT CONVERGED: EM was still climbing after {len(trace) - 1} iterations"
    verdict += f", at the highest of {len(heights)} maxima found from {starts} starts."
    if zeros := list_flagged_entries(point["noise_at_zero"]):
        verdict += f" The noise variance is at zero for {', '.join(zeros)}."
    return point.assign_attrs(
        serialisation.serialise_attributes(specification),
        verdict=verdict,
        starts=starts,
        rotation=get_rotation_name(rotation),
    )
