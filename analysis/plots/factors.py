"""Figures on the number of factors, and on what the scores relate to."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from groupfa.analysis.base.argument_checks import (
    require_columns,
    require_labels,
    validate_arguments,
)
from groupfa.analysis.base.plain_names import format_factor_names
from groupfa.analysis.checks import factor_count
from groupfa.analysis.clinical.regression import (
    OVERALL,
    Regression,
    require_measure_length,
    split_into_bins,
)
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.plots import style
from groupfa.analysis.plots.style import apply_style, escape_text
from groupfa.analysis.scores.subject_scores import find_likeliest_groups
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.errors import require_count

_MAX_POINTS = 1500


@apply_style
@validate_arguments
def scree(cohort: Cohort, most: int = 20) -> Figure:
    """The paper's Fig. 2, with sampling intervals, and parallel analysis within groups."""
    require_count("most", most, 1)
    table = factor_count.scree(cohort).head(most).query("within > 1e-8")
    figure, axes = style.create_figure(2.5, columns=2, sharey=True)
    rules = {
        "eigenvalue": ("All subjects", "The paper's rule: 1", np.ones(len(table))),
        "within": ("Within groups", "Chance (95th percentile)", table["chance"]),
    }
    for axis, (column, (title, rule, line)) in zip(axes, rules.items(), strict=True):
        reach = 1.96 * table[column] * np.sqrt(2 / cohort.counts.sum())
        axis.errorbar(
            table["component"],
            table[column],
            reach,
            fmt="o-",
            color="black",
            elinewidth=0.7,
            label="Eigenvalue ± 1.96 se",
        )
        axis.plot(table["component"], line, "--", color="0.5", label=rule)
        axis.set(title=title, xlabel="Component")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
        axis.legend()
    axes[0].set_ylabel("Eigenvalue of the correlations")
    if table["eigenvalue"].iloc[0] > 15:
        axes[0].set_yscale("log")
        axes[0].yaxis.set_major_formatter("{x:g}")
    return figure


@apply_style
@validate_arguments
def likelihood_curve(curve: pd.DataFrame) -> Figure:
    """The paper's Fig. 3, from the table of `paper.likelihood_curve`."""
    require_columns("curve", curve, "factors", "method", "log_likelihood", "se")
    figure, (axis,) = style.create_figure(2.8, width=4.5)
    for (method, rows), look in zip(
        curve.groupby("method", sort=False), ("ko-", "ks--"), strict=False
    ):
        shift = 0.06 * (method != "proposed")
        axis.errorbar(
            rows["factors"] + shift,
            rows["log_likelihood"],
            rows["se"],
            fmt=look,
            elinewidth=0.7,
            label=str(method).capitalize(),
        )
    axis.set(
        xlabel="Factors", ylabel="Maximum log likelihood\n(± SE of the gain over the first model)"
    )
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axis.legend()
    return figure


@apply_style
@validate_arguments
def scores_against(
    tree: xr.DataTree, measure: ArrayLike, name: str, factor: int = 1, *, subjects: bool = False
) -> Figure:
    """The paper's Fig. 7. `measure` is in the cohort's order.

    Each point is the mean of ten or more people. With `subjects` it is one person, with the
    interval of their score, and the figure is not for sharing.
    """
    fit = Fit.from_tree(tree)
    fit.require_likelihood("a plot of the scores")
    fit.require_rows("a plot of the scores")
    cohort, outcome = fit.cohort, np.asarray(measure, dtype=float)
    require_measure_length(cohort, outcome.size)
    require_labels("factor", [factor], format_factor_names(fit.tree))
    colour, labels = style.assign_colours(cohort.groups), find_likeliest_groups(fit.tree)
    figure, axes = style.create_figure(3.2, columns=2, sharey=True)
    scales = {
        "scores": "within each group",
        "common_scores": f"on the scale of {escape_text(cohort.groups[cohort.reference])}",
    }
    unit = "scale units" if fit.variance_ratio else "SD"
    for axis, (variable, scale) in zip(axes, scales.items(), strict=True):
        scores = fit.tree["subjects"].dataset[variable].sel(factor=factor)
        mean, lower, upper = scores.sel(statistic=["mean", "lower", "upper"]).values.T
        for g, group in enumerate(cohort.groups):
            rows = np.flatnonzero(~np.isnan(outcome) & (labels == g))
            if subjects:
                shown = rows[:: max(1, len(labels) // _MAX_POINTS)]
                x, y = mean[shown], outcome[shown]
                axis.hlines(y, lower[shown], upper[shown], colour[group], linewidth=0.5, alpha=0.2)
            elif bins := split_into_bins(mean[rows]):
                x, y = np.transpose([(mean[rows[i]].mean(), outcome[rows[i]].mean()) for i in bins])
            else:
                continue
            marker, label = (
                style.MARKERS[g % len(style.MARKERS)],
                style.format_group_labels(cohort)[group],
            )
            axis.plot(x, y, marker, color=colour[group], label=label, markersize=2.5)
            if len(rows) > 4:
                line, covariance = np.polyfit(mean[rows], outcome[rows], 1, cov=True)
                grid = np.vander(np.linspace(x.min(), x.max()), 2)
                margin = 1.96 * np.sqrt(np.vecdot(grid @ covariance, grid))
                axis.plot(grid[:, 0], grid @ line, color=colour[group])
                band = grid @ line - margin, grid @ line + margin
                axis.fill_between(grid[:, 0], *band, color=colour[group], alpha=0.2, linewidth=0)
        axis.set_xlabel(f"Factor {factor} score ({unit}), {scale}")
    axes[0].set_ylabel(escape_text(name))
    style.add_legend(figure, axes[0])
    return figure


@apply_style
def draw_measure_by_factor(fit: Fit, regression: Regression) -> Figure:
    """A clinical measure against its eight clearest factors, in bins that show no one person."""
    names, overall = (
        format_factor_names(fit.tree),
        regression.slopes[regression.slopes["group"] == OVERALL],
    )
    overall = overall.loc[sorted((overall["mean"] / overall["sd"]).abs().nlargest(8).index)]
    figure, axes = style.create_grid(
        len(overall), 3 if len(overall) in (3, 5, 6) else 4, 2.1, 0.1, sharey=True
    )
    for axis, slope in zip(axes, overall.itertuples(), strict=True):
        bins = regression.bins[regression.bins["factor"] == slope.factor]
        x, level = np.array([bins["score"].min(), 0, bins["score"].max()]), bins["mean"].mean()
        axis.fill_between(x, level + slope.lower * x, level + slope.upper * x, color="0.88", lw=0)
        axis.plot(x, level + slope.mean * x, color="0.3")
        axis.errorbar(bins["score"], bins["mean"], 1.96 * bins["se"], fmt="o", elinewidth=0.7)
        title = f"Factor {slope.factor}\n{style.wrap_text(names[slope.factor], 26)}"
        axis.set_title(title, fontsize=7.5)
        axis.set_xlabel("Adjusted score (SD)")
        if axis.get_subplotspec().is_first_col():
            axis.set_ylabel(f"Adjusted {escape_text(regression.name, 24)}")
    return figure
