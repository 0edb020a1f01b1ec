"""The report's section on the factors, with its figures."""

from collections.abc import Iterator

from groupfa.analysis.plots import brain_maps, estimates
from groupfa.analysis.plots.by_region import can_draw_intervals
from groupfa.analysis.report.figures import (
    CaptionedFigure,
    count_maps_per_page,
    describe_map_key,
    select_largest_regions,
    select_pictures,
)
from groupfa.analysis.tables.journal_tables import (
    build_factor_variance_tables,
    build_loading_tables,
    build_rows_by_group,
    describe_scale_unit,
    format_row_estimate,
    select_loading_groups,
    truncate_table,
)
from groupfa.analysis.text import answer
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Picture, Section, Table
from groupfa.analysis.text.factor_findings import MAX_DESCRIBED_FACTORS, describe_factors

FACTOR_FIGURE_NAMES = "brain-loadings", "loadings", "factor-variances", "own-loadings"


def build_factor_section(evidence: Evidence, pictures: dict[str, Picture]) -> Section:
    """Return the section, which is empty if every group is withheld."""
    if not evidence.shown:
        return Section("", [])
    sentences = [
        *describe_factors(evidence),
        *answer.describe_scan_error(evidence),
        *answer.describe_own_factors(evidence),
    ]
    exhibits = [
        *select_pictures(pictures, "brain-loadings", "loadings"),
        *build_loading_tables(evidence),
        *select_pictures(pictures, "factor-variances"),
        *build_factor_variance_tables(evidence),
        *select_pictures(pictures, "own-loadings"),
        *_build_own_factor_tables(evidence),
    ]
    return Section("Factors of change" if evidence.timing else "Factors", sentences, exhibits)


def iter_factor_figures(evidence: Evidence) -> Iterator[CaptionedFigure]:
    if not evidence.shown:
        return
    tree, groups = evidence.fit.tree, select_loading_groups(evidence)

    def first(most: int) -> tuple[list[int], str]:
        every = list(evidence.factors)
        return every[:most], f" These are the first {most} factors." * (len(every) > most)

    shared = evidence.has_one_pattern or len(evidence.groups) == 1
    whose = f"Loadings{f' in {evidence.groups[groups[0]]}' * (not shared)}."
    if most := count_maps_per_page(evidence):
        factors, cut = first(most)
        figure = brain_maps.brain(tree, groups=None if shared else groups[:1], factors=factors)
        yield CaptionedFigure("brain-loadings", whose + cut + describe_map_key(evidence), figure)
    if len(groups) > 1 or not most:
        regions, short = select_largest_regions(evidence, evidence.loadings, "mean")
        fits = len(regions) * len(groups) * -(-len(evidence.factors) // 4) <= 100
        factors, cut = first(MAX_DESCRIBED_FACTORS)
        caption = "Loadings by group. Only the tests say whether they differ."
        draw = estimates.loading_intervals if fits else estimates.loadings
        caption = (caption if len(groups) > 1 else whose) + cut + short
        yield CaptionedFigure(
            "loadings", caption, draw(tree, regions, factors, None if shared else groups)
        )
    if "factor_variance" in evidence.tables and can_draw_intervals(len(evidence.shown), 1):
        caption = "Each factor's variance in each group. Only the tests say whether they differ."
        yield CaptionedFigure(
            "factor-variances", caption, estimates.factor_variances(tree, evidence.shown)
        )
    if "own_loadings" in evidence.tables:
        present = tree["factors"].dataset["own_present"].sel(group=evidence.shown).any("own_factor")
        if owners := [g for g in evidence.shown if present.sel(group=g)][:4]:
            regions, cut = select_largest_regions(
                evidence, evidence.select_shown_rows(evidence.tables["own_loadings"]), "mean"
            )
            caption = f"Loadings of the factors that only one group has.{cut}"
            yield CaptionedFigure(
                "own-loadings", caption, estimates.own_loadings(tree, regions, owners)
            )


def _build_own_factor_tables(evidence: Evidence) -> list[Table]:
    """The loadings of each own factor that is present."""
    if "own_loadings" not in evidence.tables:
        return []
    table = evidence.select_shown_rows(evidence.tables["own_loadings"]).query("present")
    if table.empty:
        return []
    table, cut = truncate_table(table, table["mean"].abs(), "own_loadings")
    rows = build_rows_by_group(
        evidence,
        table.sort_values("own_factor", kind="stable"),
        lambda row: [evidence.regions[row.region], str(row.own_factor), format_row_estimate(row)],
    )
    header = ["Region", "Own factor", f"Loading ({evidence.level} interval)"]
    note = (describe_scale_unit(evidence) + cut).strip()
    return [Table("Loadings of the factors that only one group has.", header, rows, note)]
