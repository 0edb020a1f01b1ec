"""The two ways to draw a row for each region: intervals, and heat maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from groupfa.analysis.plots import style
from groupfa.models.data.cohort import Cohort

# By title, a row for each `region` and `group`. A blank group stands for all of them.
type Panels = dict[str, pd.DataFrame]

_MAX_DODGED_GROUPS = 4  # groups whose intervals can share a region's row


def can_draw_intervals(groups: int, regions: int) -> bool:
    """Whether intervals side by side stay legible. If not, figures are heat maps."""
    return groups <= _MAX_DODGED_GROUPS and regions * groups <= 170


def _pivot_by_group(table: pd.DataFrame, column: str, regions: Sequence[str]) -> pd.DataFrame:
    return table.pivot(index="region", columns="group", values=column).loc[
        list(regions), table["group"].unique()
    ]


def draw_intervals(cohort: Cohort, panels: Panels, regions: list[str], label: str) -> Figure:
    """Each `mean` with its `lower` and `upper` ends. A point that is not `marked` is hollow."""
    colour, labels = style.assign_colours(cohort.groups), style.format_group_labels(cohort)
    groups, across = next(iter(panels.values()))["group"].nunique(), 4 if len(panels) > 3 else 3
    row = max(0.1, 0.065 * groups) if len(regions) > 40 else max(0.15, 0.07 * groups + 0.04)
    lines = max(title.count("\n") for title in panels)
    # A shared y axis would make every row's tick again for each panel.
    figure, axes = style.create_grid(
        len(panels), across, 0.4 + 0.13 * lines + max(len(regions), 4) * row, 0.6, sharex=True
    )
    rules = np.arange(1, len(regions)) - 0.5
    for place, (axis, (title, table)) in enumerate(zip(axes, panels.items(), strict=True)):
        mean, lower, upper = (
            _pivot_by_group(table, name, regions) for name in ("mean", "lower", "upper")
        )
        for index, group in enumerate(mean):
            rows = np.arange(len(regions)) + 0.75 * ((index + 0.5) / mean.shape[1] - 0.5)
            own, x = colour.get(group, "black"), mean[group].to_numpy()
            marker = style.MARKERS[cohort.groups.index(group) % len(style.MARKERS) if group else 0]
            axis.hlines(rows, lower[group], upper[group], color=own, linewidth=0.9)
            axis.plot(x, rows, marker, color=own, label=labels.get(group), markersize=3.4)
            if "marked" in table:
                hollow = ~_pivot_by_group(table, "marked", regions)[group].to_numpy(bool)
                axis.plot(x[hollow], rows[hollow], marker, color=own, mfc="white", markersize=3.4)
        whole_width = axis.get_yaxis_transform()
        axis.hlines(rules, 0, 1, "0.92", linewidth=0.5, transform=whole_width, zorder=0)
        axis.axvline(0, color="0.5", linewidth=0.6, zorder=0)
        axis.set(yticks=[], ylim=(len(regions) - 0.5, -0.5))
        axis.set_title(title, fontsize=7.5)
        if place % across == 0:
            axis.tick_params(axis="y", left=False)
            style.label_rows(axis, regions)
    figure.supxlabel(label, fontsize=8)
    if groups > 1 or list(panels) == [""]:
        style.add_legend(figure, axes[0])
    return figure


def draw_heat_maps(
    groups: dict[str, str], panels: Panels, regions: list[str], label: str
) -> Figure:
    """Each `mean` as a colour, with a dot where it is `marked`. `groups` gives their labels.

    One image holds all panels: a set of axes each would draw every row's tick again.
    """
    labels = groups | {"": ""}
    shown = next(iter(panels.values()))["group"].unique()
    columns, longest = len(shown), max(len(labels[group]) for group in shown)
    width = float(np.clip(2.4 + len(panels) * max(0.3 * columns, 1.4), 5, style.WIDTH))
    room = (width - 2.2) / len(panels)
    upright = room / columns < 0.075 * longest
    if room < 1.2:  # too narrow for more than the panels' numbers
        panels = {title.partition("\n")[0]: table for title, table in panels.items()}
    height = 1.5 + upright * 0.06 * longest + style.compute_rows_height(len(regions))
    figure, (axis,) = style.create_figure(height, width=width)
    limit = max(np.nanmax(np.abs(table["mean"])) for table in panels.values())
    ticks: list[tuple[float, Any]] = []
    for index, (title, table) in enumerate(panels.items()):
        mean, start = _pivot_by_group(table, "mean", regions), index * (columns + 0.5)
        extent = (start - 0.5, start + columns - 0.5, len(regions) - 0.5, -0.5)
        image = axis.imshow(
            mean,
            cmap=style.DIVERGING,
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            extent=extent,
            interpolation="nearest",
        )
        if "marked" in table:
            rows, places = np.nonzero(_pivot_by_group(table, "marked", regions).to_numpy(bool))
            dark = np.abs(mean.to_numpy()[rows, places]) > 0.6 * limit
            axis.scatter(start + places, rows, 2.5, np.where(dark, "white", "black"), linewidths=0)
        axis.annotate(
            title,
            (start + (columns - 1) / 2, -0.5),
            (0, 3),
            textcoords="offset points",
            ha="center",
            va="bottom",
            fontsize=7 if room > 0.5 else 6,
            rotation=90 * (room < 0.42),
            annotation_clip=False,
        )
        ticks += [(start + place, labels[group]) for place, group in enumerate(mean)]
    axis.set_xticks(
        *zip(*ticks, strict=True), rotation=90 * upright, fontsize=7 if len(ticks) <= 36 else 5.5
    )
    axis.set_xlim(-0.5, ticks[-1][0] + 0.5)
    style.label_rows(axis, regions)
    axis.spines[:].set_visible(False)
    axis.tick_params(length=0)
    figure.colorbar(
        image,
        location="bottom",
        shrink=0.7,
        aspect=35,
        fraction=0.12 / figure.get_figheight(),
        pad=0.1 / figure.get_figheight(),
    )
    figure.supxlabel(label, fontsize=8)
    return figure
