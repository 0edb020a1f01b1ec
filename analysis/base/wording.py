"""Numbers and lists, written the same way in every sentence and table."""

import re
from collections.abc import Iterable

import numpy as np

MINUS_PATTERN = re.compile(r"(?<![^\s(])-(?=\d)")  # a hyphen that is the sign of a number


def format_list(items: Iterable[str], last: str = "and", most: int = 6) -> str:
    """`a, b and c`, or `a, b and 7 others`."""
    words = list(items)
    if len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1} others"]
    return f" {last} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def capitalise_first(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def count_decimals(precision: float) -> int:
    """The places that show an interval's half-width, or a standard deviation, to two figures."""
    return int(np.clip(1 - np.floor(np.log10(precision)), 0, 8)) if precision > 0 else 2


def format_number(value: float, places: int = 2) -> str:
    """Blank if it is missing. Only five digits or more are set off with commas."""
    if not np.isfinite(value):
        return ""
    return f"{value:z{',' * bool(abs(value) >= 1e4)}.{places}f}"


def format_estimate(
    mean: float, lower: float, upper: float, places: int | None = 2, unit: str = ""
) -> str:
    """`0.52 (0.41 to 0.63)`. With `places=None`, as many as the interval's width deserves."""
    places = count_decimals((upper - lower) / 2) if places is None else places
    middle, low, high = (format_number(value, places) for value in (mean, lower, upper))
    return f"{middle}{unit} ({low} to {high})" if low and high else middle


def format_share(mean: float, lower: float, upper: float) -> str:
    """`27% (22 to 31)`, of fractions."""
    return format_estimate(100 * mean, 100 * lower, 100 * upper, 0, "%")


def format_p_value(p: float) -> str:
    """As in a table."""
    return "< 0.001" if p < 0.0009999 else f"{p:.3f}" if p < 0.0995 else f"{p:.2f}"


def format_p_clause(p: float) -> str:
    """As in a sentence."""
    return f"p {text}" if (text := format_p_value(p)).startswith("<") else f"p = {text}"
