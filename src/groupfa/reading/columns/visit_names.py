"""Parse the name of a visit, such as `bl`, `m06`, `ses-02` or `Month 12 (Arm 1: Main)`."""

import re
from functools import lru_cache
from math import nan
from typing import NamedTuple

from groupfa.models.data.names import fold_text
from groupfa.models.data.recipe import UNITS_PER_YEAR

UNIT_PATTERNS = {
    "days": "days?",
    "weeks": "weeks?|wks?",
    "months": "months?|mos?|mths?",
    "years": "years?|yrs?",
}
BASELINE_POSITION = -1.0
_START_POSITIONS = {
    **dict.fromkeys(("enrolment", "enrollment", "enrol", "enroll", "consent"), -3.0),
    **dict.fromkeys(("sc", "screen", "screening"), -2.0),
    "scmri": -1.5,
    **dict.fromkeys(("bl", "baseline"), BASELINE_POSITION),
}
_DECORATION = re.compile(r"^ses-|[ _]*\(?arm[ _]?\d.*$|(?<=\d)-(?=\d\d)")


class Visit(NamedTuple):
    """What a visit's name states.

    Attributes:
        series: positions are comparable only within one series. None marks a visit at the start
            of a study, which precedes every series.
        position: its rank, or its time in days if it states one. NaN if unknown.
        years: the time since the start that it states, or NaN.
    """

    series: str | None
    position: float
    years: float = nan


@lru_cache(maxsize=2**16)
def parse_visit(name: str) -> Visit:
    """Return what `name` states about the visit's order and time."""
    text = _DECORATION.sub("", fold_text(name))
    run = 0.0
    if match := re.fullmatch(r"([a-z]*\d+)_(\d\d?)", text):
        text, run = match[1], int(match[2]) / 1e4
    tokens = re.findall(r"[^\W\d_]+|\d+(?:\.\d+)?", text)
    starts = [token for token in tokens if token in _START_POSITIONS]
    durations = _find_durations(tokens)
    # `baseline_year_1` is the start, and `6 months after baseline` is not.
    if starts and (starts[0] == tokens[0] or not durations):
        return Visit(None, _START_POSITIONS[starts[0]], 0.0)
    sign = -1 if text.startswith("-") else 1
    if durations:
        years = sign * sum(count / UNITS_PER_YEAR[unit] for unit, count in durations)
        return Visit(durations[0][0], years * UNITS_PER_YEAR["days"] + run, years)
    numbers = [token for token in tokens if token[0].isdigit()]
    series = "".join(token for token in tokens if token not in numbers)
    if len(numbers) == 1:
        return Visit(series, sign * float(numbers[0]) + run)
    if series in ("pre", "post") and not numbers:
        return Visit("pre and post", 1.0 if series == "post" else 0.0)
    return Visit(text, 1.0 if series in ("fu", "followup") and not numbers else nan)


def _find_durations(tokens: list[str]) -> list[tuple[str, float]]:
    """Return each unit with the number beside it. A unit's initial counts if no word does."""
    initials = {unit: unit[0] for unit in UNIT_PATTERNS}
    for patterns in (UNIT_PATTERNS, initials):
        units = [next((u for u, p in patterns.items() if re.fullmatch(p, t)), "") for t in tokens]
        before, after = (
            [
                (unit, float(tokens[i + step]))
                for i, unit in enumerate(units)
                if unit and 0 <= i + step < len(tokens) and tokens[i + step][0].isdigit()
            ]
            for step in (-1, 1)
        )
        # `1_year_6_months` puts its numbers first, and `visit_2_month_6` last.
        if durations := (before if len(before) > len(after) else after):
            return durations
    return []


def is_wave_series(names: list[str]) -> bool:
    """Return True for names such as `w1`, `w2`, `w3`, whose letter may not be a unit of time."""
    matches = [
        re.fullmatch(r"(?:ses-)?([dwm])[ _-]?0?(\d)", fold_text(name)) for name in names if name
    ]
    numbers = sorted({int(match[2]) for match in matches if match})
    return all(matches) and numbers in (
        list(range(first, first + len(numbers))) for first in (0, 1)
    )
