"""Figures of each group against the reference. They mark only what `differences` claims."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from groupfa.analysis.base.argument_checks import require_labels, validate_arguments
from groupfa.analysis.base.draw_summaries import subtract_reference, summarise_draws
from groupfa.analysis.base.plain_names import format_region_names
from groupfa.analysis.contrasts.differences import tabulate_differences
from groupfa.analysis.contrasts.effect_sizes import (
    choose_common_scale,
    compute_adjusted_correlations,
    tabulate_adjusted_differences,
)
from groupfa.analysis.fit.fit_record import Fit, open_fit
from groupfa.analysis.plots import style
from groupfa.analysis.plots.by_region import (
    Panels,
    can_draw_intervals,
    draw_heat_maps,
    draw_intervals,
)
from groupfa.analysis.plots.style import Factors, Groups, Regions, apply_style, escape_text
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.errors import InputError

_MAX_LABELLED_REGIONS = 20  # regions along a correlation matrix


def compute_differences_table(fit: Fit, groups: Groups) -> pd.DataFrame:
    """The rows of `tabulate_adjusted_differences` for these groups, or for all."""
    if (means := tabulate_differences(fit, brief=True).get("means")) is None:
        raise InputError(
            "this fit gives the groups one mean: fit it with means='free'.",
            "term_not_fitted",
            option="means",
        )
    if groups is not None:
        means = means[
            means["group"].isin(require_labels("groups", groups, means["group"].unique()))
        ]
    return tabulate_adjusted_differences(fit, means)


def to_common_scale(cohort: Cohort, sizes: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return `sizes` as `mean`, `lower`, `upper` and `marked`, and the axis's label."""
    scale, reference = choose_common_scale(sizes), cohort.groups[cohort.reference]
    names = {scale: "mean", f"{scale}_lower": "lower", f"{scale}_upper": "upper"}
    unit = {"percent": "%", "difference": sizes["unit"].iloc[0]}.get(scale, "cohort SD")
    label = f"Difference from {style.format_group_labels(cohort)[reference]} ({unit})"
    return sizes.rename(columns=names | {"differs": "marked"}), label


@validate_arguments
def mean_differences(tree: xr.DataTree, regions: Regions = None, groups: Groups = None) -> Figure:
    """A forest plot of the adjusted differences, in per cent where the measures are sizes."""
    fit = open_fit(tree)
    return draw_forest_plot(fit, compute_differences_table(fit, groups), regions)


@apply_style
def draw_forest_plot(fit: Fit, sizes: pd.DataFrame, regions: Regions = None) -> Figure:
    """`mean_differences`, from the table of `tabulate_adjusted_differences`."""
    table, label = to_common_scale(fit.cohort, sizes)
    return _draw_tested_panels(fit, {"": table}, regions, label)


@apply_style
@validate_arguments
def contrasts(tree: xr.DataTree, regions: Regions = None, factors: Factors = None) -> Figure:
    """Each group's loadings less the reference group's."""
    fit = open_fit(tree)
    cohort, table = fit.cohort, tabulate_differences(fit).get("loadings")
    reference = cohort.groups[cohort.reference]
    if table is None:
        gaps = subtract_reference(fit.posterior["loadings"], reference)
        table = summarise_draws(gaps, fit.interval).assign(marked=False)
    else:
        table = table.assign(
            lower=table["band_lower"], upper=table["band_upper"], marked=table["differs"]
        )
    panels = {
        f"Factor {factor}": table[table["factor"] == factor]
        for factor in style.select_factors(fit, factors)
    }
    unit = style.get_loading_unit(fit)
    label = f"Loading minus that of {style.format_group_labels(cohort)[reference]} ({unit})"
    return _draw_tested_panels(fit, panels, regions, label)


def _draw_tested_panels(fit: Fit, panels: Panels, regions: Regions, quantity: str) -> Figure:
    cohort = fit.cohort
    names = style.order_regions(cohort, regions)
    if can_draw_intervals(next(iter(panels.values()))["group"].nunique(), len(names)):
        label = f"{quantity}, with simultaneous {style.format_interval_level(fit)} intervals"
        return draw_intervals(
            cohort, panels, names, f"{label}\nFilled: the test finds a difference"
        )
    return draw_heat_maps(
        style.format_group_labels(cohort),
        panels,
        names,
        f"{quantity}\nDotted: the test finds a difference",
    )


@apply_style
@validate_arguments
def correlations(tree: xr.DataTree, regions: Regions = None, groups: Groups = None) -> Figure:
    """Above, each group's correlations given the covariates. Below, those less the reference's.

    The figure describes and does not test. By default it has the four largest groups.
    """
    fit = Fit.from_tree(tree)
    cohort = fit.cohort
    if not cohort.has_data:
        raise InputError(
            "correlations need the data, and this fit was saved without them.",
            "fit_without_subjects",
            purpose="correlations",
        )
    names, labels = style.order_regions(cohort, regions), style.format_group_labels(cohort)
    reference = cohort.groups[cohort.reference]
    largest = [cohort.groups[g] for g in np.sort(np.argsort(-cohort.counts, kind="stable")[:4])]
    groups = None if groups is None else style.select_groups(cohort, groups)
    others = [g for g in groups or largest if g != reference][: None if groups else 3]
    values = compute_adjusted_correlations(fit).sel(region=names, other_region=names)
    base = values.sel(group=reference).values
    own = {labels[g]: values.sel(group=g).values for g in (reference, *others)}
    gaps = {f"{labels[g]}\nminus {labels[reference]}": own[labels[g]] - base for g in others}

    # Placed by hand, in inches: a layout engine would measure every label several times.
    plain = [escape_text(name) for name in format_region_names(names).values()]
    named = len(names) <= _MAX_LABELLED_REGIONS
    margin = min(0.15 + 0.05 * max(map(len, plain)), 2.3) if named else 0.1
    side = min((style.WIDTH - margin - 0.75) / len(own) - 0.08, 2.3)
    width = margin + len(own) * (side + 0.08) + 0.75
    height = (side + 0.36) * (1 + bool(gaps)) + margin
    figure = Figure((width, height))
    limit = max(np.nanmax(np.abs([base * 0, *gaps.values()])), 0.3)
    rows = ((own, 1.0, "Correlation"), (gaps, limit, "Difference in correlation"))
    for row, (panels, reach, quantity) in enumerate(rows[: 1 + bool(gaps)]):
        foot = (height - (row + 1) * (side + 0.36)) / height
        for column, (title, matrix) in enumerate(panels.items(), start=row):
            left = (margin + column * (side + 0.08)) / width
            axis = figure.add_axes((left, foot, side / width, side / height), facecolor="0.85")
            blanked = np.where(np.eye(len(names), dtype=bool), np.nan, matrix)
            image = axis.imshow(
                blanked, style.DIVERGING, vmin=-reach, vmax=reach, interpolation="none"
            )
            axis.set(xticks=[], yticks=[])
            axis.spines[:].set_visible(False)
            letters = max(map(len, title.splitlines()))
            axis.set_title(title, fontsize=min(8, 115 * side / letters), pad=3)
            look: dict[str, Any] = {
                "fontsize": min(6, 62 * side / len(names)),
                "ha": "right",
                "va": "center",
            }
            for place, name in enumerate(plain if named else ()):
                if column == row:
                    axis.text(-0.8, place, name, **look)
                if row == bool(gaps):
                    axis.text(
                        place, len(names) - 0.2, name, rotation=90, rotation_mode="anchor", **look
                    )
        bar = figure.add_axes((1 - 0.68 / width, foot, 0.08 / width, side / height))
        figure.colorbar(image, bar).set_label(quantity, fontsize=7)
    return figure
