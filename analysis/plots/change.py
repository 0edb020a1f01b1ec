"""Figures of change over time."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.draw_summaries import summarise_draws
from groupfa.analysis.base.plain_names import format_region_names
from groupfa.analysis.contrasts.effect_sizes import UNIT_LABELS, to_natural_units
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.plots import style
from groupfa.analysis.plots.style import Groups, Regions, apply_style
from groupfa.models.runtime.errors import InputError

_DEFAULT_REGION_COUNT = 6


@apply_style
@validate_arguments
def trajectories(tree: xr.DataTree, regions: Regions = None, groups: Groups = None) -> Figure:
    """Each group's mean at its first scan, carried on at its mean rate over its follow-up.

    By default the regions are the six that change fastest. Bands are the rates' intervals.
    """
    fit = Fit.from_tree(tree)
    cohort = fit.cohort
    if (recipe := cohort.recipe) is None or recipe.timing is None:
        raise InputError(
            "trajectories need rates of change: read the scans with time=.",
            "rates_required",
            option="time",
        )
    draws = fit.posterior["means"].sel(group=style.select_groups(cohort, groups))
    table, ends = summarise_draws(draws, fit.interval), ["mean", "lower", "upper"]
    table = table.assign(**{x: to_natural_units(cohort, table["region"], table[x]) for x in ends})
    fastest = (
        table["mean"].abs().groupby(table["region"]).max().nlargest(_DEFAULT_REGION_COUNT).index
    )
    order = [r for r in style.order_regions(cohort, regions) if regions is not None or r in fastest]
    figure, axes = style.create_grid(len(order), 3, 1.7, sharex=True)
    colour, labels = style.assign_colours(cohort.groups), style.format_group_labels(cohort)
    for axis, (region, name) in zip(axes, format_region_names(order).items(), strict=True):
        place = cohort.regions.index(region)
        for row in table[table["region"] == region].itertuples():
            years = np.linspace(0, recipe.timing.follow_up[row.group]["years"].high, 20)
            rates = np.outer([row.mean, row.lower, row.upper], years) / 100
            mean, *band = recipe.timing.baseline[row.group][place] * np.exp(rates)
            axis.fill_between(years, *band, color=colour[row.group], alpha=0.25, linewidth=0)
            axis.plot(years, mean, color=colour[row.group], label=labels[row.group])
        axis.set_title(style.wrap_text(name, 32), fontsize=7.5)
        unit = recipe.rules[place].unit
        axis.set_ylabel(UNIT_LABELS.get(unit, unit) if unit.startswith("mm") else "")
    figure.supxlabel("Years from the first scan", fontsize=8)
    style.add_legend(figure, axes[0])
    return figure
