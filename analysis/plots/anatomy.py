"""Paint values on outlines of the brain."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PathCollection
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Affine2D

from groupfa.analysis.base.plain_names import format_region_names
from groupfa.analysis.plots import style
from groupfa.analysis.plots.style import escape_text
from groupfa.models.data.brain_regions import find_measure
from groupfa.models.data.names import to_name_key

type Location = tuple[str, str]  # a structure and its side

_SUBCORTEX = "subcortex"
_VIEW_GAP = 30  # between views, in the atlas's steps
_SUBCORTEX_ZOOM = 1.35  # the subcortex, beside the cortex
_ABSENT_COLOUR = "0.9"
_HATCH: dict[str, Any] = {"hatch": "/////", "hatchcolor": "0.62", "hatch_linewidth": 0.3}
_ABBREVIATIONS = {
    "Caudate": "Cau", "Putamen": "Put", "Pallidum": "Pal", "Thalamus": "Tha", "Amygdala": "Amy",
    "Hippocampus": "Hip", "Accumbens-area": "Acc", "Brain-Stem": "Stem",
}  # fmt: skip
ABBREVIATION_KEY = (
    "Acc, accumbens; Amy, amygdala; Cau, caudate; Hip, hippocampus; Pal, pallidum; Put, putamen; "
    "Stem, brain stem; Tha, thalamus."
)
# In inches.
_MARGIN, _TITLE_HEIGHT, _CAPTION_HEIGHT, _TILE_HEIGHT, _FOOTER_HEIGHT = 0.08, 0.2, 0.15, 0.125, 0.6


class _Atlas(NamedTuple):
    """An atlas's views in a row, with the left hemisphere on the left."""

    shapes: list[tuple[Location | None, Path]]
    sides: dict[str, float]  # where each side's views are centred
    key: list[tuple[str, float, float]]
    width: float
    height: float


def _find_location(column: str) -> Location | None:
    measure = find_measure(column)
    return (to_name_key(measure.structure), measure.side) if measure else None


@cache
def _load_atlases() -> dict[str, _Atlas]:
    saved = json.loads(files(__package__).joinpath("atlas", "outlines.json").read_bytes())
    return {name: _join_views(views) for name, views in saved.items()}


def _join_views(views: list[dict]) -> _Atlas:
    shapes, centres, marks, start, height = [], [], [], 0.0, 0.0
    for view in views:
        rings = {
            name: [np.reshape(ring, (-1, 2)) for ring in own]
            for name, own in view["outlines"].items()
        }
        points = np.vstack([ring for own in rings.values() for ring in own])
        shift, size = [start, 0] - points.min(axis=0), np.ptp(points, axis=0)
        for name, own in rings.items():
            path = Path.make_compound_path(*(Path(ring + shift, closed=True) for ring in own))
            shapes.append((_find_location(name), path))
            if (measure := find_measure(name)) and measure.structure in _ABBREVIATIONS:
                x, y = shift + view["middles"][name]
                marks.append((_ABBREVIATIONS[measure.structure], x, y))
        centres.append((view["side"], start + size[0] / 2))
        start, height = start + size[0] + _VIEW_GAP, max(height, size[1])
    sides = {s: float(np.mean([x for own, x in centres if own == s])) for s in ("left", "right")}
    return _Atlas(shapes, sides, marks, start - _VIEW_GAP, height)


def map_regions_to_atlases(
    regions: Iterable[str],
) -> tuple[dict[tuple[str, str], dict[Location, str]], list[str]]:
    """The column at each place, by atlas and kind of measure; and the columns of no atlas."""
    homes = {place: name for name, atlas in _load_atlases().items() for place, _ in atlas.shapes}
    found: dict[tuple[str, str], dict[Location, str]] = {}
    others = []
    for column in regions:
        measure, place = find_measure(column), _find_location(column)
        if (
            not (measure and place and place in homes)
            or found.setdefault((homes[place], measure.kind), {}).setdefault(place, column)
            != column
        ):
            others.append(column)
    return dict(sorted(found.items())), others


def is_mappable(regions: Iterable[str]) -> bool:
    """Whether enough of the regions are in an atlas for a map to show them well."""
    found, others = map_regions_to_atlases(regions)
    return 2 * sum(map(len, found.values())) >= max(len(others), 1)


@dataclass
class _DisplayList:
    """What is to be drawn, in inches from the top left corner."""

    paths: list[Path] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    certain: list[bool] = field(default_factory=list)
    labels: list[tuple[float, float, str, dict]] = field(default_factory=list)

    def fill(self, path: Path, entry: tuple[float, bool] | None) -> None:
        value, certain = entry or (np.nan, False)
        self.paths.append(path)
        self.values.append(value)
        self.certain.append(bool(certain))

    def write(self, x: float, y: float, words: str, size: float, **look: Any) -> None:
        self.labels.append((x, y, words, {"fontsize": size, "ha": "center", "va": "center"} | look))


def draw_maps(
    panels: dict[str, pd.DataFrame], limit: float, quantity: str, doubt: str, across: int = 3
) -> Figure:
    """One map for each titled table of `region`, `mean` and `marked`.

    What is not marked is hatched, and `doubt` says what that means. Regions of no atlas get a
    tile each. Maps of the subcortex alone sit `across` in a row.
    """
    found, others = map_regions_to_atlases(next(iter(panels.values()))["region"])
    rows = [[strip] for strip in found if strip[0] != _SUBCORTEX]
    across = 1 if rows else min(across, len(panels), 3)
    beside = [strip for strip in found if strip[0] == _SUBCORTEX]
    rows = [rows[0] + beside, *rows[1:]] if rows else [beside]
    page = style.WIDTH if across > 1 or len(found) > len(beside) else 0.62 * style.WIDTH
    width, sheet, top, bottom = (page - _MARGIN) / across, _DisplayList(), 0.0, -0.04
    breaks = max(title.count("\n") for title in panels)
    letters = max(len(line) for title in panels for line in title.split("\n"))
    for index, (title, table) in enumerate(panels.items()):
        entries = {row.region: (row.mean, row.marked) for row in table.itertuples()}
        left, top = _MARGIN + index % across * width, top if index % across else bottom
        room = width - _MARGIN - 0.12 * (across > 1)
        size = min(8.5 - (across == 3), 125 * room / letters)
        sheet.write(left + room / 2, top - 0.03, title, size, va="top")
        bottom = top - _TITLE_HEIGHT - 0.125 * breaks
        for row in rows:
            placed = {strip: {p: entries[c] for p, c in found[strip].items()} for strip in row}
            bottom = _draw_row(sheet, placed, left, bottom, room, index == 0)
        bottom = _draw_tiles(sheet, {c: entries[c] for c in others}, left, bottom, room) - 0.06
    return _render_figure(sheet, page, _FOOTER_HEIGHT - bottom, limit, quantity, doubt)


def _draw_row(
    sheet: _DisplayList,
    strips: dict[tuple[str, str], dict[Location, tuple[float, bool]]],
    left: float,
    top: float,
    room: float,
    keyed: bool,
) -> float:
    """Draw atlases side by side, naming the subcortex if `keyed`. Returns their foot."""
    atlases = [_load_atlases()[name] for name, _ in strips]
    zooms = [_SUBCORTEX_ZOOM if name == _SUBCORTEX else 1 for name, _ in strips]
    sizes = np.array([(a.width, a.height) for a in atlases]) * np.c_[zooms]
    scale = room / (sizes[:, 0].sum() + 2 * _VIEW_GAP * (len(strips) - 1))
    foot = top - scale * sizes[:, 1].max()
    for ((name, kind), entries), atlas, zoom in zip(strips.items(), atlases, zooms, strict=True):
        move = Affine2D().scale(scale * zoom).translate(left, foot)
        for place, path in atlas.shapes:
            sheet.fill(path.transformed(move), entries.get(place) if place else None)
        for side, x in atlas.sides.items():
            words = side.title() + f", {kind}" * (name != _SUBCORTEX)
            sheet.write(
                left + scale * zoom * x, foot - _CAPTION_HEIGHT / 2, words, 6.5, color="0.3"
            )
        for mark, x, y in atlas.key if keyed and len(strips) == 1 else ():
            halo = [withStroke(linewidth=1.2, foreground="white")]
            across, up = move.transform((x, y))
            sheet.write(across, up, mark, 6 if room > 3 else 4.5, path_effects=halo)
        left += scale * (zoom * atlas.width + 2 * _VIEW_GAP)
    return foot - _CAPTION_HEIGHT


def _draw_tiles(
    sheet: _DisplayList,
    entries: dict[str, tuple[float, bool]],
    left: float,
    top: float,
    room: float,
) -> float:
    across = max(1, int(room / 1.6))
    for index, (column, name) in enumerate(format_region_names(entries).items()):
        x, y = left + index % across * room / across, top - (index // across + 1) * _TILE_HEIGHT
        move = Affine2D().scale(0.2, 0.85 * _TILE_HEIGHT).translate(x, y)
        sheet.fill(Path.unit_rectangle().transformed(move), entries[column])
        sheet.write(x + 0.24, y + 0.4 * _TILE_HEIGHT, escape_text(name), 6, ha="left")
    return top - _TILE_HEIGHT * -(-len(entries) // across)


def _render_figure(
    sheet: _DisplayList, width: float, height: float, limit: float, quantity: str, doubt: str
) -> Figure:
    figure = Figure((width, height))
    axis = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-height, 0))
    axis.set_axis_off()
    palette = mpl.colormaps[style.DIVERGING].with_extremes(bad=_ABSENT_COLOUR)
    scale = ScalarMappable(CenteredNorm(halfrange=limit), palette)
    values, certain = np.array(sheet.values), np.array(sheet.certain)
    colours = scale.to_rgba(np.ma.masked_invalid(values))
    shapes = PathCollection(sheet.paths, facecolors=colours, edgecolors="0.35", linewidths=0.3)
    axis.add_collection(shapes, autolim=False)
    doubtful, outlined = ~certain & ~np.isnan(values), {"edgecolor": "black", "linewidth": 0.7}
    for chosen, look in (
        (doubtful, _HATCH | {"linewidth": 0, "hatchcolor": "white", "hatch_linewidth": 1.6}),
        (doubtful, _HATCH | {"linewidth": 0.3, "edgecolor": "0.35"}),
        (certain, outlined),
    ):
        if paths := [sheet.paths[i] for i in np.flatnonzero(chosen)]:
            axis.add_artist(PathPatch(Path.make_compound_path(*paths), facecolor="none", **look))
    for x, y, words, lettering in sheet.labels:
        axis.text(x, y, words, **lettering)
    bar = figure.add_axes((0.06, 0.43 / height, 0.42, 0.09 / height))
    figure.colorbar(scale, bar, orientation="horizontal").outline.set_linewidth(0.4)
    bar.set_xlabel(quantity, fontsize=7.5, labelpad=2)
    handles = [Patch(facecolor="white", edgecolor="0.35", linewidth=0.3, label=doubt, **_HATCH)]
    if np.isnan(values).any():
        handles.append(
            Patch(facecolor=_ABSENT_COLOUR, edgecolor="0.35", lw=0.3, label="Not analysed")
        )
    figure.legend(handles=handles, loc="center left", bbox_to_anchor=(0.52, 0.38 / height))
    return figure
