"""How the groups differ: one table of tests, and the estimates that say where and by how much."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.base.draw_summaries import iter_reference_contrasts, summarise_draws
from groupfa.analysis.contrasts.permutation_tests import (
    SIGNIFICANCE_LEVEL,
    Aspect,
    PermutationResults,
    run_permutation_tests,
)
from groupfa.analysis.fit.fit_record import Fit
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.progress import show_status
from groupfa.models.runtime.threads import limit_blas_threads, make_slices

_MAX_CORRELATION_VALUES = 20_000_000  # draws times entries, which sets the number of draws
_BATCH_SIZE = 2_000_000  # numbers in one array


@show_status("Testing the differences")
def tabulate_differences(fit: Fit, seed: int = 0, brief: bool = False) -> dict[str, pd.DataFrame]:
    """Return the tables that `groupfa.differences` documents."""
    fitted, posterior = fit.specification, fit.posterior
    cohort, factor_count, interval = fitted.cohort, fitted.sizes.factor_count, fit.interval
    cohort.require_groups("a difference")
    reference = cohort.groups[cohort.reference]
    target = posterior["loadings"].sel(group=reference).values.mean(axis=(0, 1))
    with limit_blas_threads():
        tests = run_permutation_tests(cohort, factor_count, seed, target)
    regions, pairs = len(cohort.regions), np.triu_indices(len(cohort.regions), 1)
    means, loadings = (
        _collect_p_values(tests, aspect, regions) for aspect in ("means", "loadings")
    )
    correlations = _collect_p_values(tests, "correlations", len(pairs[0]))

    def table(name: str, p_values: Floats) -> pd.DataFrame:
        return _mark_differences(
            compute_simultaneous_bands(
                iter_reference_contrasts(posterior[name], reference), interval
            ),
            p_values,
        )

    result = {"tests": tests.table}
    if "means" in fitted.group_differences:
        result["means"] = table("means", means)
    if tests.ratios:
        result["spread"] = _tabulate_spread(tests, cohort)
    if brief:
        return result
    if fitted.group_differences - {"means"}:
        involved = loadings.copy()
        for side in pairs:
            np.minimum.at(involved.T, side, correlations.T)
        result["communalities"] = table("communality", involved)
        bands = compute_simultaneous_bands(_iter_correlation_contrasts(fit, cohort), interval)
        result["correlations"] = _mark_differences(bands, correlations)
    if "loadings" in fitted.group_differences:
        result["loadings"] = table("loadings", loadings.repeat(factor_count))
        if tests.congruence:
            result["congruence"] = _tabulate_congruence(tests)
    return result


def compute_simultaneous_bands(parts: Iterable[xr.DataArray], interval: float) -> pd.DataFrame:
    """Pointwise intervals, and bands of mean ± c sd that hold every entry of every part at once."""
    tables, furthest = [], 0.0
    for part in parts:
        tables.append(summarise_draws(part, interval))
        mean, sd = (tables[-1][name].to_numpy() for name in ("mean", "sd"))
        values = part.transpose("chain", "draw", ...).values.reshape(-1, len(mean))
        errors = values - mean
        errors /= np.maximum(sd, 1e-12)
        furthest = np.maximum(furthest, np.abs(errors, out=errors).max(axis=1))
    table = pd.concat(tables, ignore_index=True)
    reach = np.quantile(furthest, interval) * table["sd"]
    return table.assign(band_lower=table["mean"] - reach, band_upper=table["mean"] + reach)


def _collect_p_values(tests: PermutationResults, aspect: Aspect, entries: int) -> Floats:
    """(group, entry), without the reference group."""
    groups = tests.table["group"].unique()
    return np.array([tests.entries.get((aspect, group), np.ones(entries)) for group in groups])


def _mark_differences(bands: pd.DataFrame, p_values: Floats) -> pd.DataFrame:
    clear = (bands["band_lower"] > 0) | (bands["band_upper"] < 0)
    return bands.assign(
        differs=clear & (p_values.ravel() <= SIGNIFICANCE_LEVEL), p_value=p_values.ravel()
    )


def _tabulate_spread(tests: PermutationResults, cohort: Cohort) -> pd.DataFrame:
    """The row for all regions holds the p-value of the group's test."""
    whole = tests.table.set_index(["aspect", "group"])["p_value"]
    table = pd.concat(
        pd.DataFrame({"group": group, "region": [*cohort.regions, "all"], "ratio": ratios}).assign(
            p_value=[*tests.entries["spread", group], whole["spread", group]]
        )
        for group, ratios in tests.ratios.items()
    )
    return table.reset_index(drop=True).assign(
        differs=lambda rows: rows["p_value"] <= SIGNIFICANCE_LEVEL
    )


def _tabulate_congruence(tests: PermutationResults) -> pd.DataFrame:
    """No p-value is below that of the group's test of loadings."""
    whole, parts = tests.table.set_index(["aspect", "group"])["p_value"], []
    for group, values in tests.congruence.items():
        factors = values.shape[1] - 1
        p_values = (values <= values[0]).mean(axis=0) * [*[factors] * factors, 1]
        columns = {
            "group": group,
            "factor": [*map(str, range(1, factors + 1)), "all"],
            "congruence": values[0],
            "if_equal_median": np.median(values[1:], axis=0),
            "if_equal_lowest_5_percent": np.quantile(values[1:], 0.05, axis=0),
            "p_value": p_values.clip(whole["loadings", group], 1),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def _iter_correlation_contrasts(fit: Fit, cohort: Cohort) -> Iterator[xr.DataArray]:
    """Each group's correlations less the reference's, a few rows of the matrix at a time."""
    names, regions = np.array(cohort.regions), len(cohort.regions)
    first, second = np.triu_indices(regions, 1)
    draws = fit.select_parameters(
        max(200, _MAX_CORRELATION_VALUES // len(cohort.groups) // len(first))
    )
    scale = np.sqrt(draws.variance)

    def correlations(g: int, rows: slice, a: Integers, b: Integers) -> Floats:
        block = draws.select_group(g).compute_covariance_rows(rows)[:, 0]
        return block[:, a - rows.start, b] / scale[:, g, a] / scale[:, g, b]

    for g in (g for g in range(len(cohort.groups)) if g != cohort.reference):
        for rows in make_slices(regions - 1, _BATCH_SIZE // len(draws) // regions):
            own = slice(*np.searchsorted(first, [rows.start, rows.stop]))
            a, b = first[own], second[own]
            gaps = correlations(g, rows, a, b) - correlations(cohort.reference, rows, a, b)
            labels = {
                "group": [cohort.groups[g]],
                "region": ("entry", names[a]),
                "other_region": ("entry", names[b]),
            }
            yield xr.DataArray(gaps[None, :, None], labels, ("chain", "draw", "group", "entry"))
