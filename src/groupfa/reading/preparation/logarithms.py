"""Fit skewed measures as logarithms, and compare densities across scales."""

from dataclasses import replace

import numpy as np

from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import Names, quote_names
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.preparation.measurements import fit_scaling
from groupfa.reading.preparation.region_selection import find_region_indices


def with_logarithms(cohort: Cohort, regions: Names) -> Cohort:
    """Return the cohort as if `regions`, names or globs, had been added to `log=` in `read`."""
    cohort.require_rows("Taking logarithms")
    if (recipe := cohort.recipe) is None:
        raise InputError(
            "Taking logarithms needs a cohort that was read from a table.", "recipe_required"
        )
    if recipe.timing:
        raise InputError(
            "Rates of change are those of logarithms already.",
            "incompatible_options",
            option="--log",
        )
    logged = sorted({*recipe.logged, *find_region_indices(regions, recipe.regions, "--log")})
    values = recipe.to_raw_values(cohort.values, cohort.background)
    take_logarithms(values, logged, recipe.regions)
    recipe = replace(recipe, logged=logged)
    recipe = fit_scaling(recipe, values, recipe.get_icv(cohort.background), cohort.likeliest)
    centre, scale = np.array(recipe.centre), np.array(recipe.scale)
    values = (values - centre) / scale
    return replace(cohort, values=values, centre=centre, scale=scale, recipe=recipe)


def compute_log_jacobian(cohort: Cohort) -> Floats:
    """Return the term that converts each subject's log density to that of the measurements.

    It is log |d standardised value / d measurement|, summed over the observed cells. The
    measurement is the one after any head-size correction, in its own unit.
    """
    terms = np.where(np.isnan(cohort.values), np.nan, -np.log(cohort.scale))
    if (recipe := cohort.recipe) and recipe.logged:
        if recipe.correction.method == "residual":  # a shift, whose own derivative is 1
            raw = recipe.to_raw_values(cohort.values, cohort.background)
            logarithms = np.log(raw[:, recipe.logged])
        else:
            logarithms = (cohort.centre + cohort.scale * cohort.values)[:, recipe.logged]
        terms[:, recipe.logged] -= logarithms
    return np.nansum(terms, axis=1)


def take_logarithms(values: Floats, logged: list[int], names: list[str]) -> None:
    """Replace some columns by their natural logarithms, in place."""
    if non_positive := [names[i] for i in logged if (values[:, i] <= 0).any()]:
        raise InputError(
            f"{quote_names(non_positive, 3)} has values of zero or less, which have no logarithm: "
            "leave it out of --log, or pass --raw if those are failed measurements.",
            "logarithm_undefined",
            columns=non_positive,
            option="--log",
        )
    values[:, logged] = np.log(values[:, logged])
