"""The tables of results, as text. None names a subject or describes a small group."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from groupfa.analysis.base.wording import (
    capitalise_first,
    format_estimate,
    format_list,
    format_number,
    format_p_value,
    format_share,
)
from groupfa.analysis.clinical.regression import OVERALL, WITHIN
from groupfa.analysis.contrasts.effect_sizes import choose_common_scale
from groupfa.analysis.contrasts.permutation_tests import ASPECTS, SIGNIFICANCE_LEVEL
from groupfa.analysis.text import answer, trust
from groupfa.analysis.text.cohort_phrases import choose_region_noun, describe_adjustment
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Table
from groupfa.analysis.text.factor_findings import MAX_DESCRIBED_FACTORS

MAX_ROWS = 170
_TRUNCATED_ROWS = 40  # that a longer table is cut to
_MAX_FACTOR_COLUMNS = 4  # factors, on a page
_MAX_PAIRS = 8


def format_row_estimate(row: Any, places: int | None = 2) -> str:
    """A row of a tidy table, with its interval."""
    return format_estimate(row.mean, row.lower, row.upper, places)


def build_rows_by_group(
    evidence: Evidence, table: pd.DataFrame, cells: Callable[[Any], list[str]], suffix: str = ""
) -> list[list[str]]:
    """The cells of each row, under a subheading for each group."""
    rows = []
    for group, own in table.groupby("group", sort=False):
        rows.append([evidence.headings[str(group)] + suffix])
        rows += map(cells, own.itertuples())
    return rows


def truncate_table(
    table: pd.DataFrame, size: pd.Series, source: str, most: int = MAX_ROWS
) -> tuple[pd.DataFrame, str]:
    """A long table's largest rows in their own order, and a sentence that says so."""
    if len(table) <= most:
        return table, ""
    kept = table[table.index.isin(size.nlargest(_TRUNCATED_ROWS).index)]
    return kept, f" These are the {len(kept)} largest of {len(table):,}; {source}.csv has them all."


def build_difference_tables(evidence: Evidence) -> list[Table]:
    """Each region's adjusted difference, in its own unit and in per cent."""
    if evidence.sizes is None or not evidence.compared:
        return []
    table = evidence.select_shown_rows(evidence.sizes)
    size = table[choose_common_scale(table)].abs().rank(pct=True) + table["differs"]
    table, cut = truncate_table(table, size, "adjusted_differences")
    reference, units = evidence.groups[evidence.reference], table["unit"].unique()
    unit = f", {units[0]}" if len(units) == 1 and units[0] else ""
    in_percent = bool(table["percent"].notna().any())

    def cells(row: Any) -> list[str]:
        places = answer.choose_decimals(row)
        return [
            evidence.regions[row.region] + f" ({row.unit})" * bool(row.unit and not unit),
            format_number(row.reference_mean, places),
            format_estimate(row.difference, row.difference_lower, row.difference_upper, places),
            *[format_estimate(row.percent, row.percent_lower, row.percent_upper, 1)] * in_percent,
            format_number(row.standardised),
            format_p_value(row.p_value) + "*" * row.differs
            if evidence.get_test_result("means", row.group)
            else "",
        ]

    header = [
        capitalise_first(choose_region_noun(evidence)),
        f"Mean in {reference}{unit}",
        f"Difference{unit}",
    ]
    header += ["Difference, %"] * in_percent + ["Difference, SD", "p"]
    rows = build_rows_by_group(evidence, table, cells, f" minus {reference}")
    note = (
        f"Brackets hold simultaneous {evidence.level} credible intervals, which assume the model. "
        "SD is the whole cohort's standard deviation. P-values are adjusted for all regions and "
        f"groups. * Differs: p ≤ {SIGNIFICANCE_LEVEL:g}, and the interval excludes zero.{cut}"
    )
    caption = f"Differences from {reference}, {describe_adjustment(evidence)}."
    return [Table(caption, header, rows, note)]


def build_icv_tables(evidence: Evidence) -> list[Table]:
    """The differences under each correction for head size."""
    if evidence.head_size is None or not evidence.compared:
        return []
    long = evidence.select_shown_rows(evidence.head_size)
    methods = list(long["icv_method"].unique())
    cells = long.assign(
        cell=[format_row_estimate(row) for row in long.itertuples()], size=long["mean"].abs()
    )
    wide = cells.groupby(["group", "region"], sort=False).agg({"cell": list, "size": "max"})
    wide, cut = truncate_table(
        wide.reset_index(), wide.reset_index()["size"], "icv_sensitivity", _TRUNCATED_ROWS
    )
    rows = build_rows_by_group(
        evidence, wide, lambda row: [evidence.regions[row.region], *row.cell]
    )
    names = {"ratio": "As a ratio", "residual": "By residuals", "covariate": "As a covariate"}
    note = (
        f"Differences from {evidence.groups[evidence.reference]} in the cohort's standard "
        f"deviations, each with its own {evidence.level} interval. They are not tests.{cut}"
    )
    if failed := list(long.loc[~long["converged"], "icv_method"].unique()):
        note += f" These fits did not converge: {', '.join(failed)}."
    header = ["Region", *(names.get(method, "Uncorrected") for method in methods)]
    return [Table("Sensitivity to the correction for head size.", header, rows, note)]


def build_test_tables(evidence: Evidence) -> list[Table]:
    """The one answer to whether each group differs."""
    if not (evidence.compared and evidence.cohort.has_data):
        return []

    def cell(test: tuple[bool, float] | None) -> str:
        return "not tested" if test is None else format_p_value(test[1]) + "*" * test[0]

    rows = [
        [
            evidence.headings[group],
            *(cell(evidence.get_test_result(aspect, group)) for aspect in ASPECTS),
        ]
        for group in evidence.compared
    ]
    least = 1 / (evidence.differences["tests"].attrs["permutations"] + 1)
    note = (
        "P-values, adjusted within two families: the means, and the other three together. The "
        f"smallest possible is {format_p_value(least)}. "
        f"* p ≤ {SIGNIFICANCE_LEVEL:g}."
    )
    caption = (
        f"Tests of each group against {evidence.groups[evidence.reference]}, "
        f"{describe_adjustment(evidence)}."
    )
    return [Table(caption, ["Group", *map(capitalise_first, ASPECTS)], rows, note)]


def select_most_different_groups(evidence: Evidence, most: int = 3) -> list[str]:
    """The compared groups, or if they are many, those whose covariance is least like chance."""

    def smallest(group: str) -> float:
        return min(
            (evidence.get_test_result(aspect, group) or (False, 1))[1]
            for aspect in answer.COVARIANCE_ASPECTS
        )

    chosen = sorted(evidence.compared, key=smallest)[:most]
    return [group for group in evidence.compared if group in chosen]


def tabulate_correlation_pairs(evidence: Evidence, groups: list[str]) -> pd.DataFrame:
    """These groups' correlations of each pair of regions, less the reference's too."""
    values, regions = evidence.correlations, np.array(evidence.cohort.regions)
    first, second = np.triu_indices(len(regions), 1)
    base = values.sel(group=evidence.reference).values[first, second]
    parts = []
    for group in groups:
        own = values.sel(group=group).values[first, second]
        columns = {"group": group, "region": regions[first], "other_region": regions[second]}
        parts.append(pd.DataFrame(columns | {"correlation": own, "difference": own - base}))
    return pd.concat(parts, ignore_index=True)


def build_correlation_tables(evidence: Evidence) -> list[Table]:
    """The pairs of regions whose correlations are furthest from the reference's."""
    if not evidence.shows_correlations:
        return []
    table, reference = (
        tabulate_correlation_pairs(evidence, select_most_different_groups(evidence)),
        evidence.groups[evidence.reference],
    )
    largest = table["difference"].abs().groupby(table["group"], sort=False).nlargest(_MAX_PAIRS)

    def cells(row: Any) -> list[str]:
        values = (row.correlation - row.difference, row.correlation, row.difference)
        return [
            evidence.regions[row.region],
            evidence.regions[row.other_region],
            *map(format_number, values),
        ]

    rows = build_rows_by_group(evidence, table.loc[largest.index.get_level_values(-1)], cells)
    note = (
        "Pearson's correlations, given the covariates. Pairs picked for being furthest apart look "
        "different even when the groups are alike: only the tests say whether they are. "
        "group_correlations.csv has every pair."
    )
    header = ["Region", "With", f"In {reference}", "In the group", "Difference"]
    return [Table(f"The correlations furthest from those of {reference}.", header, rows, note)]


def _split_factors(factors: list[int]) -> Iterator[tuple[int, ...]]:
    """The factors of each of as few tables as will hold them."""
    return batched(
        factors, ceil(len(factors) / ceil(len(factors) / _MAX_FACTOR_COLUMNS)), strict=False
    )


def select_loading_groups(evidence: Evidence) -> list[str]:
    """The groups whose loadings are given: one, if they are shared or would fill pages."""
    few = len(evidence.shown) <= 4 and len(evidence.shown) * len(evidence.regions) <= MAX_ROWS
    return evidence.shown[: None if few and not evidence.has_one_pattern else 1]


def describe_scale_unit(evidence: Evidence) -> str:
    """Return a sentence, after a space, on the unit of a factor whose SD is not 1."""
    if (ratio := evidence.fit.variance_ratio) is None:
        return ""
    size = (
        f"one SD is {format_number(ratio**0.5)} of those" if np.isfinite(ratio) else "it has no SD"
    )
    return f" The model is heavy-tailed, so a loading is for one scale unit of its factor; {size}."


def build_loading_tables(evidence: Evidence) -> Iterator[Table]:
    """The loadings, with shared ones given once."""
    groups, shares = select_loading_groups(evidence), evidence.tables["variance_shares"]
    table = evidence.loadings[evidence.loadings["group"].isin(groups)]
    sizes = table["mean"].abs().groupby(table["region"], sort=False).max()
    kept, cut = truncate_table(sizes.to_frame(), sizes, "loadings")
    shared = evidence.has_one_pattern and len(evidence.groups) > 1
    whose = f" in {evidence.groups[groups[0]]}" if len(groups) == 1 < len(evidence.groups) else ""
    note = (
        f"Posterior means ({evidence.level} credible intervals), in the cohort's standard "
        f"deviations.{describe_scale_unit(evidence)} Shares are of each group's own variance, "
        f"given any covariates.{cut}"
    )
    for group in groups:
        if unstable := sorted(set(evidence.factors) - set(evidence.list_stable_factors(group))):
            where = f" in {evidence.groups[group]}" if len(groups) > 1 else ""
            note += f" No stable pattern{where}: {format_list(f'factor {k}' for k in unstable)}."
    if len(groups) > 1:
        note += " Only the tests say whether the groups differ."
    for factors in _split_factors(list(evidence.factors)[:MAX_DESCRIBED_FACTORS]):
        rows = []
        for group in groups:
            rows += [[evidence.headings[group]]] * (len(groups) > 1)
            own = table[(table["group"] == group) & table["factor"].isin(factors)]
            cells = {(row.region, row.factor): format_row_estimate(row) for row in own.itertuples()}
            rows += [[evidence.regions[r], *(cells[r, k] for k in factors)] for r in kept.index]
            own = shares[(shares["group"] == group) & shares["factor"].isin(factors)]
            rows.append(
                [
                    f"Share of variance{whose * shared}",
                    *(format_share(r.mean, r.lower, r.upper) for r in own.itertuples()),
                ]
            )
        header = [f"Factor {k}: {evidence.factors[k]}" for k in factors]
        caption = "Loadings, which all groups share." if shared else f"Loadings{whose}."
        if len(factors) < len(evidence.factors):
            caption = f"{caption[:-1]}: factors {factors[0]} to {factors[-1]}."
        yield Table(caption, [capitalise_first(choose_region_noun(evidence)), *header], rows, note)


def build_factor_variance_tables(evidence: Evidence) -> list[Table]:
    """How strong the shared pattern is in each group."""
    if "factor_variance" not in evidence.tables:
        return []
    parts = [evidence.tables["factor_variance"].assign(other_factor=0)]
    if (pairs := evidence.tables.get("pattern_correlation")) is not None:
        parts.append(pairs[pairs["factor"] < pairs["other_factor"]])

    def cells(row: Any) -> list[str]:
        what = f"Correlation of factors {row.factor} and {row.other_factor}"
        return [
            what if row.other_factor else f"Variance of factor {row.factor}",
            format_row_estimate(row),
        ]

    table = evidence.select_shown_rows(pd.concat(parts))
    table = table if len(table) <= MAX_ROWS else table[table["other_factor"] == 0]
    rows = build_rows_by_group(evidence, table, cells)
    header = ["Quantity", f"Estimate ({evidence.level} interval)"]
    note = "Variances multiply the shared pattern. Only the tests say whether the groups differ."
    caption = "Each group's variances and correlations of the shared factors."
    return [Table(caption, header, rows, note)]


def build_measure_tables(evidence: Evidence) -> Iterator[Table]:
    """The regression of a clinical measure on the factors."""
    if (regression := evidence.measure) is None:
        return
    names = {OVERALL: "All subjects", WITHIN: "Within groups"}
    names = {group: f"  {name}" for group, name in evidence.headings.items()} | names
    explained = evidence.select_shown_rows(regression.explained)
    rows = [
        [
            names.get(row.group, row.group),
            f"{row.subjects:,}",
            f"{row.covariates:.0%}",
            format_share(row.mean, row.lower, row.upper),
            format_p_value(row.p_value),
        ]
        for row in explained.itertuples()
    ]
    yield Table(
        f"The variance of {regression.name} that the factors explain, "
        f"{describe_adjustment(evidence)}.",
        ["Subjects", "n", "By the covariates", "Further, by the factors", "p"],
        rows,
        f"Brackets hold {evidence.level} intervals. Within groups, the groups count among the "
        "covariates. Each p-value tests all factors together, and is not adjusted for the others.",
    )
    slopes = {
        (row.group, row.factor): format_row_estimate(row, None)
        for row in regression.slopes.itertuples()
    }
    for factors in _split_factors(list(evidence.factors)):
        yield Table(
            f"The change in {regression.name} for one SD of each factor, with the others fixed.",
            ["Subjects", *(f"Factor {k}: {evidence.factors[k]}" for k in factors)],
            [[names.get(g, g), *(slopes[g, k] for k in factors)] for g in explained["group"]],
            f"Brackets hold {evidence.level} intervals, which carry the scores' uncertainty.",
        )


def build_accuracy_tables(evidence: Evidence) -> list[Table]:
    """Cross-validated classification, beside that from the covariates alone."""
    if (table := trust.tabulate_accuracy(evidence)).empty:
        return []

    def format_areas(name: str) -> list[str]:
        return [
            trust.format_auc(*row) for row in table[[name, f"{name}_lower", f"{name}_upper"]].values
        ]

    columns: dict[str, Iterable[str]] = {
        "Group": [evidence.headings.get(group, "The groups together") for group in table["group"]],
        **(
            {"AUC, like with like": format_areas("matched_auc")}
            if trust.list_matched(evidence)
            else {}
        ),
        "AUC": format_areas("auc"),
        "Log score": map(
            format_estimate,
            *(table[f"log_score{end}"] for end in ("", "_lower", "_upper")),
            strict=True,
        ),
    }
    if table["covariates_auc"].notna().any():
        columns["AUC, covariates alone"] = format_areas("covariates_auc")
        columns["Log score, covariates alone"] = map(format_number, table["covariates_log_score"])
    reference = evidence.groups[evidence.reference]
    caption = f"Cross-validated accuracy in telling each group from {reference}."
    note = (
        "AUC is the area under the ROC curve, and is given as chance if below 0.5. A log score "
        "nearer 0 is better. Brackets hold "
        f"{evidence.level} intervals."
    )
    if matched := trust.list_matched(evidence):
        note += f" Only the first AUC is free of differences in {format_list(matched)}."
    return [
        Table(caption, list(columns), list(map(list, zip(*columns.values(), strict=True))), note)
    ]


def build_comparison_tables(evidence: Evidence) -> list[Table]:
    """Each model that was tried."""
    if (table := evidence.comparison) is None or "elpd" not in table:
        return []
    described = table.reindex(columns=["baseline", "invariance"]).astype(object).fillna("")
    named = bool((described["invariance"] != "").any())
    rows = [
        [
            f"{row.Index}{'*' * row.recommended}{'†' * bool(baseline)}",
            *[invariance] * named,
            format_number(row.parameters, 0),
            format_number(row.elpd, 1) or str(row.status),
            f"{format_number(row.elpd_diff, 1)} ± {format_number(row.dse, 1)}"
            if pd.notna(row.dse)
            else "",
        ]
        for row, (baseline, invariance) in zip(table.itertuples(), described.values, strict=True)
    ]
    note = (
        "elpd is the cross-validated log density of the measurements; higher is better. "
        "Differences are from the best factor model, with their standard errors. * Chosen."
    ) + " † Baseline." * bool((described["baseline"] != "").any())
    header = ["Model", *["Invariance"] * named, "Parameters", "elpd", "Difference"]
    return [Table("The models that were compared.", header, rows, note)]
