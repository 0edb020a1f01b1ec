"""The groups' differences as a clinician reads them: in the measurement's unit, and in per cent."""

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.fit.fit_record import Fit
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.arrays import Floats

UNIT_LABELS = {"mm3": "mm³", "mm2": "mm²"}
_RATIO_UNIT = "fraction of ICV"


def tabulate_natural_units(cohort: Cohort) -> pd.DataFrame:
    """By region: its `unit`, whether it is `logged`, and the `multiple` that gives that unit.

    A share of the head becomes the volume that it is in a head of the cohort's median size.
    """
    logged = np.isin(range(len(cohort.regions)), cohort.recipe.logged if cohort.recipe else [])
    units = pd.Series(cohort.units, cohort.regions).str.removeprefix("log").str.strip()
    is_ratio, head = units == _RATIO_UNIT, cohort.correction.rule.typical
    multiple = np.where(is_ratio & (head > 0), head, 1.0)
    units = units.mask(is_ratio & (head > 0), "mm3").replace(UNIT_LABELS)
    return pd.DataFrame({"unit": units, "multiple": multiple, "logged": logged})


def to_natural_units(cohort: Cohort, regions: pd.Series, standardised: Floats) -> Floats:
    """Standardised measurements of these regions, in their `tabulate_natural_units`."""
    place = pd.Index(cohort.regions).get_indexer(pd.Index(regions))
    units = tabulate_natural_units(cohort).iloc[place]
    values = cohort.centre[place] + cohort.scale[place] * np.asarray(standardised)
    np.exp(values, out=values, where=units["logged"].to_numpy())
    return values * units["multiple"].to_numpy()


def tabulate_adjusted_differences(fit: Fit, means: pd.DataFrame) -> pd.DataFrame:
    """The `means` table of `differences`, on three scales, each with its simultaneous interval.

    `difference` is in `unit`; `percent` is of `reference_mean`, the reference group's mean at the
    cohort's average covariates, and is blank unless the measure is a size; `standardised` is in
    standard deviations of the cohort.
    """
    cohort, regions = fit.cohort, means["region"]
    draws = fit.posterior["means"].isel(group=cohort.reference)
    base = regions.map(draws.mean(["chain", "draw"]).to_series()).to_numpy()
    units = tabulate_natural_units(cohort).loc[regions]
    reference = to_natural_units(cohort, regions, base)
    is_size = (units["unit"].str.startswith("mm") | units["logged"]).to_numpy() & (reference > 0)
    table = means[["group", "region"]].assign(
        unit=units["unit"].to_numpy(), reference_mean=reference
    )
    bands = {"": means["mean"], "_lower": means["band_lower"], "_upper": means["band_upper"]}
    gaps = {
        end: to_natural_units(cohort, regions, base + x) - reference for end, x in bands.items()
    }
    percents = {end: 100 * gap / np.where(is_size, reference, np.nan) for end, gap in gaps.items()}
    for name, scale in (("difference", gaps), ("percent", percents), ("standardised", bands)):
        table = table.assign(**{name + end: values for end, values in scale.items()})
    return table.assign(p_value=means["p_value"], differs=means["differs"])


def choose_common_scale(sizes: pd.DataFrame) -> str:
    """The column of `tabulate_adjusted_differences` on which all its regions can be compared."""
    if sizes["percent"].notna().all():
        return "percent"
    unit, *others = sizes["unit"].unique()
    return "difference" if unit and not others else "standardised"


def compute_adjusted_correlations(fit: Fit) -> xr.DataArray:
    """Each recorded group's own correlations, (group, region, other_region), given the covariates.

    They are taken from the data, so they can differ where the model's cannot.
    """
    cohort, posterior = fit.cohort, fit.posterior
    effects = np.empty((0, len(cohort.regions)))
    if cohort.covariates:
        effects = posterior["effects"].values.mean(axis=(0, 1))
    if cohort.moments is not None:
        adjust = np.vstack([-effects, np.eye(len(cohort.regions))])
        covariance = adjust.T @ cohort.moments.covariance @ adjust
        spread = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        values = covariance / spread[:, None] / spread[..., None]
    else:
        residuals = cohort.values - cohort.design @ effects
        values = np.array(
            [
                pd.DataFrame(residuals[cohort.likeliest == g]).corr()
                for g in range(len(cohort.groups))
            ]
        )
    names = list(cohort.regions)
    return xr.DataArray(
        values, {"group": list(cohort.groups), "region": names, "other_region": names}
    )
