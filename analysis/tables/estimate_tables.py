"""Tidy tables of a fit: one row for each quantity, with its interval."""

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.alignment.rotation import compute_congruence
from groupfa.analysis.base.draw_summaries import (
    compare_group_pairs,
    iter_reference_contrasts,
    summarise_draws,
)
from groupfa.analysis.base.option_values import list_possible_variables
from groupfa.analysis.diagnostics.convergence_statistics import STATISTICS
from groupfa.analysis.fit.assembly import select_reported_variables
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.stored_comparison import load_comparison
from groupfa.models.base.variable import Alignment
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.progress import show_status

_CONTRAST_NAMES = {
    "means": "mean_contrasts",
    "loadings": "loading_contrasts",
    "communality": "communality_contrasts",
}
_TABLE_NAMES = {"communality": "communalities", "variance_share": "variance_shares"}


def list_table_names(specification: Specification) -> list[str]:
    """Return the tables that a fit may have, under this model or any other choice of an option."""
    variables = list_possible_variables(specification)
    names = [_TABLE_NAMES.get(name, name) for name, x in variables.items() if x.is_reported]
    names += [name for name in ("set_aside", "flags") if len(getattr(specification.cohort, name))]
    return [*names, *_CONTRAST_NAMES.values(), "congruence", "modes", "subjects"]


@show_status("Making the tables")
def tabulate_estimates(fit: Fit) -> dict[str, pd.DataFrame]:
    """Return the tables that `groupfa.tables` documents."""
    tree, cohort, comparison = fit.tree, fit.cohort, load_comparison(fit.tree)
    result = {} if comparison is None else {"comparison": comparison.reset_index()}
    for name, draws in select_reported_variables(fit.specification, fit.posterior).items():
        result[_TABLE_NAMES.get(name, name)] = _tabulate_variable(fit, name, draws)
    if len(cohort.groups) > 1:
        result |= _tabulate_contrasts(fit)
    if "modes" in tree.children:
        weights = tree["modes"].to_dataset().drop_dims(["region", "group"], errors="ignore")
        result["modes"] = weights.to_dataframe().reset_index()
    if "subjects" in tree.children:
        # `probability_*` is reserved for predictions that do not use the recorded group.
        subjects = tree["subjects"].to_dataset().rename(probability="membership")
        if not fit.specification.is_uncertain.any():
            subjects = subjects.drop_vars("membership")
        result["subjects"] = tabulate_subjects(subjects)
        result["subjects"].insert(1, "recorded", cohort.to_group_names(cohort.labels))
    return result | {
        name: table for name in ("set_aside", "flags") if len(table := getattr(cohort, name))
    }


def _tabulate_variable(fit: Fit, name: str, draws: xr.DataArray) -> pd.DataFrame:
    table, diagnostics = summarise_draws(draws, fit.interval), fit.tree["diagnostics"].dataset
    for statistic in STATISTICS if name in diagnostics else ():
        table[statistic] = diagnostics[name].sel(statistic=statistic).values.ravel()
    if (variable := fit.specification.variables.get(name)) is None:  # a user's own
        return table
    for column, flags in fit.tree["factors"].dataset.items():
        if flags.ndim == 2 and set(flags.dims) <= set(variable.dims):
            if "factor" not in flags.dims:
                table = table.merge(flags.to_dataframe("present").reset_index(), how="left")
            elif name in ("loadings", "variance_share"):
                table = table.merge(flags.to_dataframe(column).reset_index(), how="left")
    _add_original_units(table, fit.cohort, variable.unit_power, is_location=name == "means")
    if (ratio := fit.variance_ratio) is not None:
        if variable.unit_power == 2 or name == "common_variance":
            table["implied_variance"] = table["mean"] * ratio
        elif variable.unit_power == 1 and variable.alignment is not Alignment.INVARIANT:
            table["per_factor_sd"] = table["mean"] * np.sqrt(ratio)
    return table


def _tabulate_contrasts(fit: Fit) -> dict[str, pd.DataFrame]:
    """Return each group's differences from the reference, where the model allows any."""
    differences, reference = (
        fit.specification.group_differences,
        fit.cohort.groups[fit.cohort.reference],
    )
    if differences & {"loadings", "factors"}:
        differences.add("communality")
    result = {}
    for name, table_name in _CONTRAST_NAMES.items():
        if name in differences:
            parts = iter_reference_contrasts(fit.posterior[name], reference)
            table = pd.concat([summarise_draws(x, fit.interval) for x in parts], ignore_index=True)
            table.insert(1, "reference", reference)
            _add_original_units(table, fit.cohort, fit.specification.variables[name].unit_power)
            result[table_name] = table
    if "loadings" in differences:
        loadings = fit.posterior["loadings"]
        congruence = compare_group_pairs(loadings, compute_congruence, ("factor",), reference)
        result["congruence"] = summarise_draws(congruence, fit.interval)
    return result


def _add_original_units(
    table: pd.DataFrame, cohort: Cohort, unit_power: int | None, is_location: bool = False
) -> None:
    if unit_power is None:
        return
    index = pd.Index(cohort.regions).get_indexer(pd.Index(table["region"]))
    offset = cohort.centre[index] if is_location else 0
    for column in ("mean", "lower", "upper"):
        table[f"{column}_original"] = table[column] * cohort.scale[index] ** unit_power + offset


def tabulate_subjects(subjects: xr.Dataset) -> pd.DataFrame:
    """One row for each subject, with a column for each entry of every variable."""
    columns = {"subject": subjects["subject"].values}
    for name, variable in subjects.data_vars.items():
        labels = [variable[dim].values for dim in variable.dims[1:]]
        for place in np.ndindex(variable.shape[1:]):
            parts = [str(label[i]) for label, i in zip(labels, place, strict=True)]
            columns["_".join([str(name), *parts])] = variable.values[:, *place]
    return pd.DataFrame(columns)
