"""What all figures share: size, type, colours, and the order of regions."""

import textwrap
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, wraps
from os import PathLike, fspath
from typing import IO, Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.text import Text

from groupfa.analysis.base.argument_checks import require_labels, validate_arguments
from groupfa.analysis.base.plain_names import (
    format_group_heading,
    format_group_names,
    format_region_names,
)
from groupfa.analysis.fit.fit_record import Fit
from groupfa.models.data.cohort import Cohort

type Regions = Iterable[str] | None
type Groups = Iterable[str] | None
type Factors = Iterable[int] | None

WIDTH = 7.0  # inches: two journal columns
DIVERGING = "RdBu_r"
_OKABE_ITO = ("#0072B2", "#E69F00", "#CC79A7", "#009E73", "#56B4E9", "#D55E00", "#000000")
MARKERS = "os^Dv<>PX"
_STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.labelsize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "axes.prop_cycle": cycler(
        color=["#332288", "#44AA99", "#DDCC77", "#882255", "#88CCEE", "#999933"]
    ),
    "text.usetex": False,
    "text.parse_math": True,
}
# matplotlib's settings are global: two threads that each restored them would leave ours in force.
_SETTINGS_LOCK = threading.RLock()


def apply_style[**P](draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Draw in groupfa's style without changing the user's own settings."""

    @wraps(draw)
    def wrapper(*arguments: P.args, **keywords: P.kwargs) -> Figure:
        with _SETTINGS_LOCK, mpl.rc_context(_STYLE):
            figure = draw(*arguments, **keywords)
            for label in figure.findobj(Text):
                if not label.get_text().isascii():
                    label.set_fontfamily([*label.get_fontfamily(), *_find_fallback_fonts(label)])
            return figure

    return wrapper


def _find_fallback_fonts(label: Text) -> list[str]:
    """The installed fonts that have the characters which the label's own font lacks."""
    own = font_manager.get_font(font_manager.findfont(label.get_fontproperties()))
    lacking = (c for c in label.get_text() if c.isprintable() and not own.get_char_index(ord(c)))
    return list(dict.fromkeys(filter(None, map(_find_font_with, lacking))))


@cache
def _find_font_with(character: str) -> str | None:
    for path in _list_installed_fonts():
        if (font := font_manager.get_font(path)).get_char_index(ord(character)):
            if font.family_name not in font_manager.get_font_names():
                font_manager.fontManager.addfont(path)
            return font.family_name
    return None


@cache
def _list_installed_fonts() -> list[str]:
    """Plain sans-serif fonts first. matplotlib's own list omits any installed since it was made."""
    usable = []
    for path in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError, NotImplementedError):  # such as a bitmap font
            entry = font_manager.ttfFontProperty(font_manager.get_font(path))
            usable.append((entry.weight != 400, "Sans" not in entry.name, path))
    return [path for *_, path in sorted(usable)]


def create_figure(
    height: float, rows: int = 1, columns: int = 1, width: float = WIDTH, **sharing: Any
) -> tuple[Figure, np.ndarray]:
    """A figure and its axes, in reading order."""
    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing).ravel()


def create_grid(
    panels: int, across: int, each: float, extra: float = 0.5, **sharing: Any
) -> tuple[Figure, np.ndarray]:
    """Just so many axes, in rows that are `each` inches high."""
    columns = min(panels, across)
    rows = -(-panels // columns)
    width = WIDTH if columns > 1 else 0.8 * WIDTH
    figure, axes = create_figure(extra + rows * each, rows, columns, width, **sharing)
    for spare in axes[panels:]:
        spare.remove()
    for axis in axes[max(panels - columns, 0) : panels]:
        axis.xaxis.set_tick_params(labelbottom=True)
    return figure, axes[:panels]


def assign_colours(groups: Sequence[str]) -> dict[str, Any]:
    """Each group's colour, safe for colour-blind readers."""
    few = len(groups) <= len(_OKABE_ITO)
    palette = _OKABE_ITO if few else mpl.colormaps["viridis"](np.linspace(0, 0.9, len(groups)))
    return dict(zip(groups, palette, strict=False))


def add_legend(figure: Figure, axis: Any) -> None:
    """One legend above the figure, of what this axis shows."""
    handles, labels = axis.get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside upper center", ncols=min(len(handles), 5))


def escape_text(name: object, longest: int = 46) -> str:
    """A user's name as literal text: matplotlib reads $ as mathematics and hides a leading _."""
    name = "".join(c if c.isprintable() else " " for c in str(name))
    if len(name) > longest:
        name = f"{name[: longest - 13]}…{name[-12:]}"
    return " " * name.startswith("_") + name.replace("$", r"\$")


def wrap_text(name: object, width: int) -> str:
    """`escape_text`, on lines of at most so many characters."""
    lines = textwrap.wrap(str(name), width, max_lines=3, placeholder="…")
    return "\n".join(map(escape_text, lines))


def format_interval_level(fit: Fit) -> str:
    """The probability in a fit's intervals, such as `95%`."""
    return f"{100 * fit.tree.attrs['interval']:g}%"


def format_group_labels(cohort: Cohort) -> dict[str, str]:
    """Each group's plain name, as literal text."""
    return {
        group: escape_text(format_group_heading(name))
        for group, name in format_group_names(cohort).items()
    }


def order_regions(cohort: Cohort, regions: Iterable[str] | None = None) -> list[str]:
    """The given regions, or all of them with each right side just after its left."""
    if regions is not None:
        return require_labels("regions", regions, cohort.regions)
    place = list(map(float, range(len(cohort.regions))))
    for left, right in cohort.pairs:
        place[left] = min(left, right)
        place[right] = place[left] + 0.5
    return [cohort.regions[i] for i in np.argsort(place)]


def select_groups(cohort: Cohort, groups: Groups) -> list[str]:
    """Return the given `groups`, checked, or else all of them."""
    return require_labels("groups", cohort.groups if groups is None else groups, cohort.groups)


def select_factors(fit: Fit, factors: Factors) -> list[int]:
    """Return the given `factors`, checked, or else all of them."""
    known = fit.posterior["factor"].values.tolist()
    return require_labels("factors", known if factors is None else factors, known)


def label_rows(axis: Any, names: Sequence[str], size: float | None = None) -> None:
    """Name each row from the top down."""
    labels = map(escape_text, format_region_names(names).values())
    axis.set_yticks(range(len(names)), labels, fontsize=size or (7 if len(names) <= 40 else 6))
    axis.set_ylim(len(names) - 0.5, -0.5)


def compute_rows_height(rows: int) -> float:
    """Inches for so many labelled rows."""
    return rows * (0.16 if rows <= 40 else 0.1)


@validate_arguments
def save(
    figure: Figure, stem: str | PathLike[str], formats: Iterable[str] = ("png", "pdf")
) -> None:
    """Write `stem.png` at 300 dots an inch and `stem.pdf`, or other formats such as "svg"."""
    supported = figure.canvas.get_supported_filetypes()
    for suffix in require_labels("formats", map(str.lower, formats), supported):
        write_figure(figure, f"{fspath(stem)}.{suffix}", suffix)


def write_figure(
    figure: Figure, file: str | IO[bytes], kind: str, dots: int = 300, **options: Any
) -> None:
    """Write a figure in one format."""
    with _SETTINGS_LOCK, mpl.rc_context({"pdf.fonttype": 42}):  # journals refuse Type 3 fonts
        figure.savefig(file, format=kind, dpi=dots, **options)


def get_loading_unit(fit: Fit) -> str:
    """Return the unit of a fit's loadings. In a scale mixture, a factor's SD is not 1."""
    return "cohort SD" if fit.variance_ratio is None else "cohort SD per scale unit"
