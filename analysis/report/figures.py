"""Which figures a report has, and their captions. Each is drawn once, and shows no one person."""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from groupfa.analysis.contrasts.effect_sizes import choose_common_scale
from groupfa.analysis.plots import (
    anatomy,
    change,
    fit_quality,
    group_differences,
    style,
)
from groupfa.analysis.plots.brain_maps import draw_difference_maps
from groupfa.analysis.plots.by_region import can_draw_intervals
from groupfa.analysis.plots.factors import draw_measure_by_factor
from groupfa.analysis.plots.group_differences import draw_forest_plot
from groupfa.analysis.tables.journal_tables import (
    select_most_different_groups,
)
from groupfa.analysis.text.cohort_phrases import describe_adjustment
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Exhibit, Picture

_DPI = 200
_MAX_ROWS = 84  # of a figure that fills a page
_MAX_CORTEX_ROWS = 6  # of cortex, on a page


class CaptionedFigure(NamedTuple):
    name: str
    caption: str
    figure: Figure


def iter_figures(evidence: Evidence) -> Iterator[CaptionedFigure]:
    """Yield every figure but those of the factors."""
    yield from _iter_mean_figures(evidence)
    yield from _iter_covariance_figures(evidence)
    yield from _iter_other_figures(evidence)


def render_pictures(figures: Iterable[CaptionedFigure], vector: bool) -> dict[str, Picture]:
    """Return each of `figures` as a PNG, by name. With `vector`, each is also a PDF."""
    pictures = {}
    for name, caption, figure in figures:
        png, pdf = io.BytesIO(), io.BytesIO()
        style.write_figure(figure, png, "png", _DPI, pil_kwargs={"compress_level": 3})
        figure.set_layout_engine(None)
        if vector:
            style.write_figure(figure, pdf, "pdf")
        size = figure.get_size_inches()
        pictures[name] = Picture(name, caption, png.getvalue(), pdf.getvalue(), *size)
    return pictures


def select_pictures(pictures: dict[str, Picture], *names: str) -> list[Exhibit]:
    return [pictures[name] for name in names if name in pictures]


def list_drawn_atlases(evidence: Evidence) -> set[str]:
    """Those on which the regions are drawn."""
    regions = evidence.cohort.regions
    return (
        {name for name, _ in anatomy.map_regions_to_atlases(regions)[0]}
        if count_maps_per_page(evidence)
        else set()
    )


def count_maps_per_page(evidence: Evidence) -> int:
    """How many maps fit on a page. None do if the regions are in no atlas."""
    found, others = anatomy.map_regions_to_atlases(evidence.cohort.regions)
    if not anatomy.is_mappable(evidence.cohort.regions) or len(others) > _MAX_ROWS:
        return 0
    strips = sum(name != "subcortex" for name, _ in found) + len(others) / 30
    return max(int(_MAX_CORTEX_ROWS / max(strips, 1)), 1)


def describe_map_key(evidence: Evidence) -> str:
    found = list_drawn_atlases(evidence)
    sides = " The left of the brain is on the left; structures are seen from outside, drawn apart."
    if found == {"subcortex"}:
        return f"{sides} {anatomy.ABBREVIATION_KEY}"
    cortex = " The cortex is inflated, and seen from outside and from the midline."
    return cortex + " Beside it are the subcortical structures." * ("subcortex" in found)


def select_largest_regions(
    evidence: Evidence, table: pd.DataFrame, column: str
) -> tuple[list[str], str]:
    """The regions that a figure has room for, in order, and a sentence if that is not all."""
    order = style.order_regions(evidence.cohort)
    kept = set(table[column].abs().groupby(table["region"]).max().nlargest(_MAX_ROWS).index)
    cut = f" These are the {len(kept)} largest of {len(order):,}." * (len(kept) < len(order))
    return [region for region in order if region in kept], cut


def _iter_mean_figures(evidence: Evidence) -> Iterator[CaptionedFigure]:
    if evidence.sizes is None or not evidence.compared:
        return
    fit, sizes = evidence.fit, evidence.select_shown_rows(evidence.sizes)
    what = (
        f"Differences from {evidence.groups[evidence.reference]}, {describe_adjustment(evidence)}."
    )
    if most := count_maps_per_page(evidence):
        reach = sizes[choose_common_scale(sizes)].abs().groupby(sizes["group"]).mean()
        mapped = sizes[
            sizes["group"].isin(reach.nlargest(min(most, 3) if len(reach) > most else most).index)
        ]
        count = mapped["group"].nunique()
        cut = f" These are the {count} furthest of {len(reach)} groups." * (count < len(reach))
        caption = (
            f"{what}{cut} Hatching marks regions that were not shown to "
            f"differ.{describe_map_key(evidence)}"
        )
        yield CaptionedFigure("brain-differences", caption, draw_difference_maps(fit, mapped))
    regions, cut = select_largest_regions(evidence, sizes, choose_common_scale(sizes))
    caption = f"{what} The intervals assume the model; only marked regions differ.{cut}"
    if not can_draw_intervals(len(evidence.compared), len(regions)):
        caption = f"{what} Only dotted regions differ.{cut}"
    yield CaptionedFigure("differences", caption, draw_forest_plot(fit, sizes, regions))


def _iter_covariance_figures(evidence: Evidence) -> Iterator[CaptionedFigure]:
    cohort = evidence.cohort
    if evidence.shows_correlations:
        caption = (
            "Correlations between regions in each group, given the covariates (above), and their "
            f"differences from {evidence.groups[evidence.reference]} (below). Small groups vary "
            "much by chance: only the tests say whether they differ."
        ) + " Regions are in the input's order, but each right side follows its left." * (
            len(cohort.regions) > 20
        )
        caption += " These are of the measured rates, scan error included." * bool(evidence.timing)
        groups, every = select_most_different_groups(evidence), len(evidence.compared)
        caption += f" These are the {len(groups)} of {every} groups with the smallest p-values." * (
            len(groups) < every
        )
        figure = group_differences.correlations(evidence.fit.tree, groups=groups)
        yield CaptionedFigure("correlations", caption, figure)


def _iter_other_figures(evidence: Evidence) -> Iterator[CaptionedFigure]:
    tree = evidence.fit.tree
    if evidence.timing and evidence.shown:
        caption = (
            "The regions that change fastest. Each line starts at the group's geometric mean at "
            f"its first scan and follows its mean rate, with the rate's {evidence.level} interval, "
            "over the follow-up that most of its members had."
        )
        yield CaptionedFigure(
            "trajectories", caption, change.trajectories(tree, groups=evidence.shown[:7])
        )
    if evidence.measure is not None and not evidence.measure.bins.empty:
        caption = (
            f"{evidence.measure.name} against the factors in all subjects, "
            f"{describe_adjustment(evidence)}, with the other factors held fixed. Each "
            "point is the "
            "mean of ten or more people with its 95% interval, and the line is the fitted slope."
        )
        yield CaptionedFigure(
            "measure", caption, draw_measure_by_factor(evidence.fit, evidence.measure)
        )
    if evidence.comparison is not None and "elpd" in evidence.comparison:
        caption = "Cross-validated accuracy of each model."
        yield CaptionedFigure("comparison", caption, fit_quality.comparison(evidence.comparison))
    if evidence.checks is not None and len(evidence.checks.failed) and not evidence.withheld:
        caption = "The largest correlations that the model leaves unexplained."
        figure = fit_quality.residual_correlations(tree, evidence.checks)
        yield CaptionedFigure("residual-correlations", caption, figure)
    if not evidence.fit.is_converged and evidence.shown:
        caption = "The chains of the quantities that mix worst, a colour for each chain."
        yield CaptionedFigure("traces", caption, fit_quality.traces(tree, evidence.shown))
