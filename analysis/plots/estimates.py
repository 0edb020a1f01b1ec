"""Figures of what was estimated, by region."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.draw_summaries import summarise_draws
from groupfa.analysis.base.plain_names import format_factor_names
from groupfa.analysis.contrasts.profiles import group_profiles
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.plots import style
from groupfa.analysis.plots.by_region import (
    Panels,
    can_draw_intervals,
    draw_heat_maps,
    draw_intervals,
)
from groupfa.analysis.plots.style import Factors, Groups, Regions, apply_style, escape_text
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import format_count
from groupfa.models.runtime.errors import InputError, require_count
from groupfa.models.terms.loadings import Loadings


@apply_style
@validate_arguments
def profiles(cohort: Cohort, regions: Regions = None) -> Figure:
    """The paper's Fig. 1: each group's mean and standard deviation in the data."""
    table, names = group_profiles(cohort), style.order_regions(cohort, regions)
    if not can_draw_intervals(len(cohort.groups), len(names)):
        panels = {"Mean": table, "Standard deviation": table.assign(mean=table["sd"])}
        return draw_heat_maps(
            style.format_group_labels(cohort), panels, names, "Standardised measurement (cohort SD)"
        )
    table = table.assign(lower=table["mean"] - table["sd"], upper=table["mean"] + table["sd"])
    return draw_intervals(
        cohort, {"": table}, names, "Standardised measurement (cohort SD): mean ± SD"
    )


@apply_style
@validate_arguments
def means(tree: xr.DataTree, regions: Regions = None) -> Figure:
    """The paper's Fig. 6: the groups' means, adjusted for any covariates."""
    fit = Fit.from_tree(tree)
    cohort, quantity = fit.cohort, "Group mean (cohort SD)"
    panels = {"": summarise_draws(fit.posterior["means"], fit.interval)}
    names = style.order_regions(cohort, regions)
    if can_draw_intervals(len(cohort.groups), len(names)):
        return draw_intervals(cohort, panels, names, _format_interval_label(fit, quantity))
    return draw_heat_maps(style.format_group_labels(cohort), panels, names, quantity)


@apply_style
@validate_arguments
def loadings(
    tree: xr.DataTree, regions: Regions = None, factors: Factors = None, groups: Groups = None
) -> Figure:
    """The paper's Fig. 4, or with `noise="free"` its Fig. 5: loadings as heat maps."""
    fit = Fit.from_tree(tree)
    cohort = fit.cohort
    panels = {
        title: table.assign(marked=mark_nonzero_intervals(table))
        for title, table in _build_factor_panels(fit, factors, groups).items()
    }
    label = (
        f"{format_loading_label(fit)}; a dot where the {style.format_interval_level(fit)} "
        "interval excludes 0"
    )
    return draw_heat_maps(
        style.format_group_labels(cohort), panels, style.order_regions(cohort, regions), label
    )


@apply_style
@validate_arguments
def loading_intervals(
    tree: xr.DataTree, regions: Regions = None, factors: Factors = None, groups: Groups = None
) -> Figure:
    """Each group's loadings with their intervals."""
    fit = Fit.from_tree(tree)
    cohort, panels = (
        fit.cohort,
        _build_factor_panels(fit, factors, groups),
    )
    return draw_intervals(
        cohort,
        panels,
        style.order_regions(cohort, regions),
        _format_interval_label(fit, format_loading_label(fit)),
    )


@apply_style
@validate_arguments
def own_loadings(tree: xr.DataTree, regions: Regions = None, groups: Groups = None) -> Figure:
    """The loadings of the factors that only one group has. Absent ones show only if all are."""
    fit = Fit.from_tree(tree)
    if "own_loadings" not in fit.posterior.data_vars:
        raise InputError(
            "this fit has no own factors: fit it with own_factors=1.",
            "term_not_fitted",
            option="own_factors",
        )
    cohort, draws = (
        fit.cohort,
        fit.posterior["own_loadings"],
    )
    present = (
        fit.tree["factors"].dataset["own_present"].sel(group=style.select_groups(cohort, groups))
    )
    chosen, panels = present.transpose("group", "own_factor").to_series(), {}
    for (group, factor), is_present in (chosen[chosen] if chosen.any() else chosen).items():
        title = f"{style.format_group_labels(cohort)[group]}\nOwn factor {factor}"
        own = draws.sel(group=[group], own_factor=factor)
        panels[title + " (absent)" * (not is_present)] = summarise_draws(own, fit.interval)
    return draw_intervals(
        cohort,
        panels,
        style.order_regions(cohort, regions),
        _format_interval_label(fit, format_loading_label(fit)),
    )


@apply_style
@validate_arguments
def factor_variances(tree: xr.DataTree, groups: Groups = None) -> Figure:
    """How strong each factor of the shared pattern is in each group, with `loadings="scaled"`."""
    fit = Fit.from_tree(tree)
    if "factor_variance" not in fit.posterior.data_vars:
        raise InputError(
            "this fit has no factor variances: fit it with loadings='scaled'.",
            "term_not_fitted",
            option="loadings",
        )
    cohort, draws = (
        fit.cohort,
        fit.posterior["factor_variance"],
    )
    table = summarise_draws(draws.sel(group=style.select_groups(cohort, groups)), fit.interval)
    names = {
        k: f"Factor {k}" + f": {name}" * (len(name) < 28)
        for k, name in format_factor_names(fit.tree).items()
    }
    panels = {"": table.assign(region=table["factor"].map(names))}
    return draw_intervals(
        cohort, panels, list(names.values()), _format_interval_label(fit, "Variance")
    )


@apply_style
@validate_arguments
def modes(tree: xr.DataTree, most: int = 30) -> Figure:
    """The noise variances that tell the modes apart, in the `most` telling regions."""
    fit = Fit.from_tree(tree)
    require_count("most", most, 1)
    if "modes" not in fit.tree.children:
        raise InputError(
            "no search for modes was made for a fit that came from from_pymc.", "no_mode_search"
        )
    found = fit.tree["modes"].to_dataset()
    noise = found["noise_variance"]
    if "group" in noise.dims:
        own = found["scope"] == noise["group"]
        noise = noise.where(own | ~own.any("group")).mean("group")
    telling = set(noise["region"].values[np.argsort(-noise.std("mode").values)[:most]])
    names = [name for name in style.order_regions(fit.cohort) if name in telling]
    count, scoped = found.sizes["mode"], len(np.unique(found["scope"])) > 1
    figure, (axis,) = style.create_figure(
        1.3 + style.compute_rows_height(len(names)), width=min(style.WIDTH, 3.4 + 0.55 * count)
    )
    image = axis.imshow(noise.sel(region=names).T, cmap="cividis", vmin=0, aspect="auto")
    style.label_rows(axis, names)
    labels = []
    for index in range(count):
        mode = found.isel(mode=index)
        share, error, log_share, log_error = (
            float(mode[name])
            for name in ("weight", "weight_error", "log_weight", "log_weight_error")
        )
        weight = "100%" if share == 1 else f"{share:.1%} ± {error:.1%}"
        if share == 0:
            weight = f"$e^{{{log_share:.1f} ± {log_error:.1f}}}$"
        labels.append(f"{escape_text(mode['scope'].item())}: " * scoped + weight)
    axis.set_xticks(range(count), labels, rotation=90 if scoped or count > 4 else 0)
    axis.set_xlabel("Mode, by its share of the posterior")
    quantity = "Squared noise scale" if fit.variance_ratio else "Noise variance"
    figure.colorbar(image, label=f"{quantity} (cohort SD²)")
    return figure


def format_loading_label(fit: Fit) -> str:
    return f"Loading ({style.get_loading_unit(fit)})"


def mark_nonzero_intervals(table: pd.DataFrame) -> pd.Series:
    """Whether each row's interval does."""
    return (table["lower"] > 0) | (table["upper"] < 0)


def select_loading_draws(fit: Fit, groups: Groups) -> tuple[xr.DataArray, bool]:
    """These groups' loadings, and whether they stand for all, under the first group's name.

    Unless groups are named, a scaled fit gives the pattern that they share.
    """
    fitted, posterior = fit.specification, fit.posterior
    cohort, term = fitted.cohort, fitted.get_term(Loadings)
    shown = style.select_groups(cohort, groups)
    if term.has_one_pattern and term.group_differences and groups is None:
        return posterior["shared_loadings"].expand_dims(group=shown[:1], axis=2), True
    shared = not term.group_differences or len(cohort.groups) == 1
    return posterior["loadings"].sel(group=shown[: 1 if shared else None]), shared


def _build_factor_panels(fit: Fit, factors: Factors, groups: Groups) -> Panels:
    fitted, (draws, shared), panels = (
        fit.specification,
        select_loading_draws(fit, groups),
        {},
    )
    shown = draws["group"].values
    stable, names = (
        fit.tree["factors"].dataset["stable"].sel(group=shown),
        format_factor_names(fit.tree),
    )
    labels = style.format_group_labels(fitted.cohort)
    for factor in style.select_factors(fit, factors):
        shaky = [labels[g] for g in stable["group"].values[~stable.sel(factor=factor).values]]
        where = (
            ", ".join(shaky) if len(", ".join(shaky)) <= 14 else format_count(len(shaky), "group")
        )
        title = f"Factor {factor}\n{style.wrap_text(names[factor], 24)}"
        title += f"\n(unstable{f' in {where}' * (not shared)})" * bool(shaky)
        table = summarise_draws(draws.sel(factor=factor), fit.interval)
        panels[title] = table.assign(group="") if shared else table
    return panels


def _format_interval_label(fit: Fit, quantity: str) -> str:
    return f"{quantity}: posterior mean and {style.format_interval_level(fit)} interval"
