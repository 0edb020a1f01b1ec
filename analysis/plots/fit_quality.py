"""Figures on whether to trust a fit: the chains, the checks and cross-validation."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy import stats

from groupfa.analysis.base.argument_checks import require_columns, validate_arguments
from groupfa.analysis.base.plain_names import format_group_names, format_region_names
from groupfa.analysis.checks.discrepancies import compute_ks_distance
from groupfa.analysis.checks.predictive_checks import Checks
from groupfa.analysis.diagnostics.mode_weights import build_mode_indicators
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.plots import style
from groupfa.analysis.plots.style import Groups, Regions, apply_style, escape_text
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT
from groupfa.models.runtime.errors import require_count

if TYPE_CHECKING:
    from groupfa.analysis.loo.elpd import KFold, Loo

_PIT_LABEL = "√n (ECDF less uniform)"
_PANEL_COUNT = 3  # quantities whose chains are shown


@apply_style
@validate_arguments
def traces(tree: xr.DataTree, groups: Groups = None) -> Figure:
    """The chains of the quantities that mix worst, a colour for each chain."""
    fit = Fit.from_tree(tree)
    figure, panels = _create_mixing_panels(fit, groups, "Draw", "Value")
    for axis, draws in panels:
        axis.plot(draws.T, linewidth=0.4)
    return figure


@apply_style
@validate_arguments
def ranks(tree: xr.DataTree, groups: Groups = None) -> Figure:
    """Each chain's distribution of ranks for the same quantities. Chains that agree stay near 0."""
    fit = Fit.from_tree(tree)
    figure, panels = _create_mixing_panels(fit, groups, "Fractional rank", "ECDF less uniform")
    for axis, draws in panels:
        fractions = np.sort(stats.rankdata(draws).reshape(draws.shape)) / draws.size
        uniform = np.arange(1, draws.shape[1] + 1) / draws.shape[1]
        axis.plot(fractions.T, (uniform - fractions).T, linewidth=0.8)
    return figure


def _create_mixing_panels(
    fit: Fit, groups: Groups, x: str, y: str
) -> tuple[Figure, list[tuple[Any, np.ndarray]]]:
    """A figure, and each of its titled axes with its (chain, draw) values."""
    cohort, entries = fit.cohort, []
    posterior, diagnostics = (fit.tree[name].to_dataset() for name in ("posterior", "diagnostics"))
    if "in_mode" in diagnostics:  # diagnosed, but stored only as each draw's mode index
        visited = fit.tree["sample_stats"].dataset["mode"].values
        posterior = posterior.assign(build_mode_indicators(fit.tree["modes"].to_dataset(), visited))
    diagnostics = diagnostics.drop_dims("subject", errors="ignore")  # of a user's model
    plain = format_region_names(cohort.regions) | format_group_names(cohort)
    if groups is not None:  # a covariate's level or a second group could name a few people
        groups = style.select_groups(cohort, groups)
        posterior, diagnostics = (x.sel(group=groups) for x in (posterior, diagnostics))
        diagnostics = diagnostics.drop_vars(["effects", "confusion"], errors="ignore")
    for name, own in diagnostics.data_vars.items():
        ess = own.sel(statistic="ess_bulk", drop=True)
        if ess.notnull().any():
            worst = posterior[name].isel(ess.argmin(...)) if ess.dims else posterior[name]
            labels = {str(dim): worst[dim].item() for dim in ess.dims}
            where = [
                f"{dim.split('_')[-1]} {label}"
                if dim.endswith(("factor", "mode"))
                else escape_text(plain.get(label, label))
                for dim, label in labels.items()
            ]
            title = "\n".join([escape_text(name).replace("_", " "), *where])
            entries.append((float(ess.min()), title, worst.values))
    chosen = sorted(entries, key=lambda entry: entry[0])[:_PANEL_COUNT]
    figure, axes = style.create_figure(2.4, columns=len(chosen))
    for axis, (_, title, _) in zip(axes, chosen, strict=True):
        axis.set_title(title, fontsize=7)
        axis.set_xlabel(x)
        axis.yaxis.set_major_locator(MaxNLocator(4))
    axes[0].set_ylabel(y)
    return figure, [(axis, entry[2]) for axis, entry in zip(axes, chosen, strict=True)]


@apply_style
@validate_arguments
def predictive(tree: xr.DataTree, checks: Checks, count: int = 6) -> Figure:
    """The regions that fit worst: the data among replicated cohorts, and the LOO-PIT."""
    fit = Fit.from_tree(tree)
    cohort, pit = fit.cohort, checks.pit.values
    require_count("count", count, 1)
    worst = np.argsort(-compute_ks_distance(pit))[:count]
    checked, rows = checks.replicates["subject"], -(-len(worst) // 3)
    observed = fit.tree["observed_data"].dataset["measurements"].sel(subject=checked).values
    figure, axes = style.create_figure(0.6 + rows * 2.9, 2 * rows, 3)
    names, panels = format_region_names(cohort.regions), axes.reshape(rows, 2, 3).mT.reshape(-1, 2)
    for index, (region, (top, bottom)) in enumerate(zip(worst, panels, strict=False)):
        real = observed[:, region][~np.isnan(observed[:, region])]
        replicates = checks.replicates.values[:, :2000, region]
        # The range comes from the model, since the data's would show their extreme subjects.
        lower, upper = np.nanquantile(replicates, [0.005, 0.995])
        grid = np.linspace(lower, upper, 80)
        copies = [stats.gaussian_kde(copy[~np.isnan(copy)])(grid) for copy in replicates]
        top.plot(grid, np.transpose(copies), color="0.75", linewidth=0.5)
        top.plot(grid, stats.gaussian_kde(real[:2000])(grid), color="black")
        top.set(title=escape_text(names[cohort.regions[region]]), xlabel="Measurement (cohort SD)")
        top.title.set_fontsize(7)
        _draw_pit_ecdf(bottom, cohort, pit[:, region])
        if index % 3 == 0:
            top.set_ylabel("Density")
            bottom.set_ylabel(_PIT_LABEL)
    for axis in panels[len(worst) :].ravel():
        axis.remove()
    style.add_legend(figure, axes[3])
    return figure


@apply_style
@validate_arguments
def loo_pit(tree: xr.DataTree, checks: Checks, regions: Regions = None) -> Figure:
    """Each group's LOO-PIT, in the given `regions` or else the twelve that are least uniform.

    A calibrated group stays within the grey band 95% of the time.
    """
    fit = Fit.from_tree(tree)
    cohort, pit = fit.cohort, checks.pit
    if regions is None:
        regions = pit["region"].values[np.argsort(-compute_ks_distance(pit.values))[:12]].tolist()
    names = format_region_names(style.order_regions(cohort, regions))
    figure, axes = style.create_grid(len(names), 3, 1.5, sharex=True, sharey=True)
    for axis, (region, name) in zip(axes, names.items(), strict=True):
        _draw_pit_ecdf(axis, cohort, pit.sel(region=region).values)
        axis.set_title(escape_text(name), fontsize=7)
    figure.supylabel(_PIT_LABEL, fontsize=8)
    style.add_legend(figure, axes[0])
    return figure


def _draw_pit_ecdf(axis: Any, cohort: Cohort, pit: np.ndarray) -> None:
    """Draw one region's ECDFs less the uniform's, with Kolmogorov's 95% band."""
    colour, labels = style.assign_colours(cohort.groups), style.format_group_labels(cohort)
    members: dict[str, Any] = {g: cohort.likeliest == i for i, g in enumerate(cohort.groups)}
    grid = np.linspace(0, 1, 101)
    axis.axhspan(-1.36, 1.36, color="0.92", linewidth=0)
    for group, rows in (members if len(members) <= 4 else {"All subjects": slice(None)}).items():
        values = np.sort(pit[rows][~np.isnan(pit[rows])])
        if len(values) >= MIN_SHAREABLE_COUNT:
            excess = (np.searchsorted(values, grid) - grid * len(values)) / np.sqrt(len(values))
            axis.plot(
                grid, excess, color=colour.get(group, "black"), label=labels.get(group, group)
            )
    axis.set_xlabel("LOO-PIT")


@apply_style
@validate_arguments
def residual_correlations(tree: xr.DataTree, checks: Checks, most: int = 30) -> Figure:
    """What the model leaves unexplained, in the `most` regions where that is largest.

    Groups are averaged by their sizes.
    """
    fit = Fit.from_tree(tree)
    cohort = fit.cohort
    require_count("most", most, 1)
    pooled = checks.residual_correlation.weighted(xr.DataArray(cohort.counts, dims="group")).mean(
        "group"
    )
    telling = set(pooled["region"].values[np.argsort(-np.abs(pooled.values).max(axis=0))[:most]])
    names = [name for name in style.order_regions(cohort) if name in telling]
    values, side = pooled.sel(region=names, other_region=names).values, 1.9 + 0.13 * len(names)
    figure, (axis,) = style.create_figure(side, width=side + 0.9)
    limit = max(np.abs(values).max(), 0.3)
    image = axis.imshow(
        np.ma.masked_where(np.eye(len(names), dtype=bool), values),
        cmap=style.DIVERGING,
        vmin=-limit,
        vmax=limit,
    )
    style.label_rows(axis, names, 6.5)
    labels = map(escape_text, format_region_names(names).values())
    axis.set_xticks(range(len(names)), labels, rotation=90, fontsize=6.5)
    axis.set_facecolor("0.85")
    figure.colorbar(
        image,
        shrink=0.7,
        label=f"Residual correlation (SE about {cohort.counts.sum() ** -0.5:.2f})",
    )
    return figure


@apply_style
@validate_arguments
def pareto_k(tree: xr.DataTree, result: "Loo | KFold") -> Figure:
    """The distribution of the subjects' influence, by group. Those past the line were refitted."""
    fit = Fit.from_tree(tree)
    cohort, pointwise = fit.cohort, result.pointwise
    figure, (axis,) = style.create_figure(2.4)
    colour, labels = style.assign_colours(cohort.groups), style.format_group_labels(cohort)
    values = np.nan_to_num(pointwise["pareto_k"].values).clip(-0.5, 1.5)
    groups = [group for group in (*cohort.groups, "") if group in pointwise["diagnosis"]]
    axis.hist(
        [values[pointwise["diagnosis"] == group] for group in groups],
        np.linspace(-0.5, 1.5, 21),
        stacked=True,
        color=[colour.get(group, "0.5") for group in groups],
        label=[labels.get(group, "undiagnosed") for group in groups],
    )
    axis.axvline(result.good_k, color="0.4", linestyle="--", linewidth=0.8)
    axis.set(xlabel="Pareto k before refitting, clipped to this range", ylabel="Subjects")
    style.add_legend(figure, axis)
    return figure


@apply_style
@validate_arguments
def calibration(result: "Loo | KFold") -> Figure:
    """Cross-validated group probabilities against how often they come true, with 95% intervals."""
    table, groups = result.calibration, result.pointwise["group"].values.tolist()
    auc, colour = result.classification.set_index("group")["auc"], style.assign_colours(groups)
    figure, axes = style.create_grid(
        len(groups),
        3 if len(groups) <= 6 else 5,
        2.0 if len(groups) <= 6 else 1.3,
        sharex=True,
        sharey=True,
    )
    for axis, group in zip(axes, groups, strict=True):
        own = table[table["group"] == group]
        hits = own["observed"] * own["subjects"]
        low, high = stats.beta.ppf([[0.025], [0.975]], hits + 0.5, own["subjects"] - hits + 0.5)
        axis.plot([0, 1], [0, 1], "--", color="0.6", linewidth=0.7)
        axis.vlines(
            own["predicted"],
            np.minimum(low, own["observed"]),
            np.maximum(high, own["observed"]),
            color=colour[group],
            linewidth=0.8,
        )
        axis.plot(own["predicted"], own["observed"], "o", color=colour[group])
        axis.set_title(
            f"{escape_text(group)} (AUC {auc[group]:.2f})",
            fontsize=8.5 if len(groups) <= 6 else 6.5,
        )
    figure.supxlabel("Predicted probability of the group", fontsize=8)
    figure.supylabel("Observed share", fontsize=8)
    return figure


@apply_style
@validate_arguments
def comparison(table: pd.DataFrame) -> Figure:
    """Each ranked model of `analyse`, `compare` or `ladder`, against the best."""
    require_columns("table", table, "elpd", "elpd_diff", "dse", "recommended")
    ranked = table.dropna(subset="elpd")
    figure, (axis,) = style.create_figure(1 + style.compute_rows_height(max(len(ranked), 4)))
    places, gap, error = np.arange(len(ranked)), ranked["elpd_diff"].to_numpy(), ranked["dse"]
    chosen = ranked["recommended"].to_numpy(bool)
    baseline = np.asarray(ranked.get("baseline", pd.Series("", ranked.index)).fillna("") != "")
    axis.axvline(0, color="0.6", linewidth=0.6)
    axis.hlines(places, 0, 1, "0.93", linewidth=0.5, transform=axis.get_yaxis_transform())
    axis.hlines(places, gap - 2 * error, gap + 2 * error, "black", linewidth=0.8)
    axis.plot(gap, places, "ko")
    for rows, look, size, label in ((baseline, "ks", 5, "Baseline"), (chosen, "k*", 10, "Chosen")):
        if rows.any():
            axis.plot(gap[rows], places[rows], look, markersize=size, mfc="white", label=label)
    axis.set_yticks(places, [escape_text(name, 75) for name in ranked.index], fontsize=6.5)
    axis.set_ylim(len(ranked) - 0.5, -0.5)
    label = "elpd minus the best (± 2 SE)"
    if np.abs(gap).max() > 100:  # the leading models would otherwise share one point
        axis.set_xscale("symlog", linthresh=10)
        axis.xaxis.set_major_formatter("{x:g}")
        label += ",\non a logarithmic scale beyond 10"
    axis.set_xlabel(label)
    style.add_legend(figure, axis)
    return figure
