"""Loadings, differences and a new subject's deviations, on the brain."""

from statistics import NormalDist
from typing import Literal, cast

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.draw_summaries import summarise_draws
from groupfa.analysis.base.plain_names import format_factor_names
from groupfa.analysis.fit.fit_record import Fit, open_fit
from groupfa.analysis.fit.serialisation import require_fit
from groupfa.analysis.plots import style
from groupfa.analysis.plots.anatomy import draw_maps, is_mappable, map_regions_to_atlases
from groupfa.analysis.plots.by_region import draw_heat_maps
from groupfa.analysis.plots.estimates import (
    format_loading_label,
    loadings,
    mark_nonzero_intervals,
    select_loading_draws,
)
from groupfa.analysis.plots.group_differences import (
    compute_differences_table,
    draw_forest_plot,
    to_common_scale,
)
from groupfa.analysis.plots.style import Factors, Groups, apply_style, escape_text
from groupfa.models.runtime.errors import InputError

_MAX_DEFAULT_GROUPS = 3  # whose loadings are drawn unasked


@apply_style
@validate_arguments
def brain(
    source: xr.DataTree | xr.Dataset,
    show: Literal["loadings", "differences", "deviations"] | None = None,
    *,
    groups: str | Groups = None,
    factors: Factors = None,
    subject: str | int | None = None,
) -> Figure:
    """Maps of the subcortical structures, and of Desikan-Killiany and Destrieux cortex.

    The left of the brain is on the left of the page, and what is uncertain is hatched. Regions of
    no known atlas are drawn as a heat map.

    Args:
        source: a fit, or the result of `predict`.
        show: a fit's "loadings" (the default) or its mean "differences" from the reference group;
            or a prediction's "deviations".
        groups, factors: those to draw. By default every factor, and for the loadings of many groups
            or of the cortex, the reference group alone.
        subject: whose deviations to draw, if several subjects were predicted.
    """
    is_prediction = isinstance(source, xr.Dataset) and "deviations" in source
    offered = ("deviations",) if is_prediction else ("loadings", "differences")
    if (kind := show or offered[0]) not in offered:
        raise InputError(
            f"show must be one of {offered} for this source, not {show!r}.",
            "invalid_choice",
            option="show",
            value=show,
        )
    given = {"groups": groups, "factors": factors, "subject": subject}
    used = {"loadings": ("groups", "factors"), "differences": ("groups",)}.get(kind, ("subject",))
    if unused := [name for name in given if given[name] is not None and name not in used]:
        raise InputError(
            f"{unused[0]} does not apply to a map of {kind}: leave it out.",
            "inapplicable_option",
            option=unused[0],
        )
    if isinstance(source, xr.Dataset) and is_prediction:
        return _draw_deviation_map(source, subject)
    require_fit(source := cast(xr.DataTree, source))
    groups = [groups] if isinstance(groups, str) else groups
    if kind == "differences":
        return draw_difference_maps(fit := open_fit(source), compute_differences_table(fit, groups))
    return _draw_loading_maps(Fit.from_tree(source), groups, factors)


@apply_style
def draw_difference_maps(fit: Fit, sizes: pd.DataFrame) -> Figure:
    """A map for each group in the table of `tabulate_adjusted_differences`."""
    cohort = fit.cohort
    if not is_mappable(cohort.regions):
        return draw_forest_plot(fit, sizes)
    (table, label), names = to_common_scale(cohort, sizes), style.format_group_labels(cohort)
    # Without a floor, differences that are all noise would fill the scale.
    limit = max(table["mean"].abs().max(), (table["upper"] - table["lower"]).median())
    panels = {names[g]: rows for g, rows in table.groupby("group", sort=False)}
    return draw_maps(panels, limit, label, "Not shown to differ", 2 if len(panels) == 4 else 3)


def _draw_loading_maps(fit: Fit, groups: Groups, factors: Factors) -> Figure:
    cohort, names = fit.cohort, format_factor_names(fit.tree)
    (draws, shared), factors = (
        select_loading_draws(fit, groups),
        style.select_factors(fit, factors),
    )
    shown = list(draws["group"].values)
    if not is_mappable(cohort.regions):
        return loadings(fit.tree, None, factors, groups)
    has_cortex = any(atlas != "subcortex" for atlas, _ in map_regions_to_atlases(cohort.regions)[0])
    if not shared and groups is None and (has_cortex or len(shown) > _MAX_DEFAULT_GROUPS):
        shown = [cohort.groups[cohort.reference]]
    labels, stable, panels = (
        style.format_group_labels(cohort),
        fit.tree["factors"].dataset["stable"],
        {},
    )
    for factor in factors:
        for group in shown:
            table = summarise_draws(draws.sel(group=group, factor=factor), fit.interval)
            title = f"Factor {factor}" + f" in {labels[group]}" * (not shared)
            title += " (unstable)" * (not stable.sel(group=group, factor=factor))
            title += (
                f": {escape_text(names[factor], 90)}"
                if has_cortex
                else f"\n{style.wrap_text(names[factor], 34)}"
            )
            panels[title] = table.assign(marked=mark_nonzero_intervals(table))
    limit = max(table["mean"].abs().max() for table in panels.values())
    across = len(shown) if len(shown) > 1 else 2 if len(factors) == 4 else 3
    doubt = f"The {style.format_interval_level(fit)} interval includes 0"
    return draw_maps(panels, limit, format_loading_label(fit), doubt, across)


def _draw_deviation_map(prediction: xr.Dataset, subject: str | int | None) -> Figure:
    """The figure does not name its subject."""
    scores = prediction["deviations"]
    known = [str(name) for name in np.atleast_1d(scores["subject"].values)]
    if (str(subject) not in known) if subject is not None else len(known) > 1:
        raise InputError(
            f"give subject= one of the predicted subjects, such as {known[0]!r}.",
            "unknown_subject",
            subject=subject,
        )
    if "subject" in scores.dims:
        scores = scores.isel(subject=0 if subject is None else known.index(str(subject)))
    usual = NormalDist().inv_cdf((1 + prediction.attrs["interval"]) / 2)
    table = pd.DataFrame({"group": "", "region": scores["region"].values, "mean": scores.values})
    table["marked"] = table["mean"].abs() > usual
    label = f"Deviation from {escape_text(prediction.attrs['reference'])} (z-score)"
    doubt = f"Within the usual {100 * prediction.attrs['interval']:g}% range"
    panels = {"For research use only": table}
    if is_mappable(table["region"]):
        return draw_maps(panels, max(table["mean"].abs().max(), 3), label, doubt)
    return draw_heat_maps({}, panels, list(table["region"]), f"{label}\nNo dot: {doubt.lower()}")
