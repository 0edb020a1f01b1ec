"""Learn what one column's cells may be, and blank those that cannot be.

A rule is learnt once from the fitted subjects. Applying it looks at one cell at a time, so a new
subject is treated alike alone and in a batch.
"""

from dataclasses import replace

import numpy as np

from groupfa.models.data.recipe import CellRule
from groupfa.models.runtime.arrays import Floats
from groupfa.reading.tabular.audit import Action, Problem
from groupfa.reading.tabular.disclosure import choose_rounding_step, round_to_step
from groupfa.reading.tabular.missing_codes import CODES, NINES, find_missing_codes
from groupfa.reading.tabular.subject_table import Table

_CODE_SET = frozenset(CODES.tolist())
_UNUSUAL_DEVIATIONS = 5  # robust standard deviations from the median
_SMALL_SAMPLE_SIZE = 50


def fit_rule(values: Floats, unit: str = "") -> CellRule:
    """Estimate a column's centre and spread, without its codes and failed measurements."""
    codes = [] if unit else find_missing_codes(values)
    return replace(fit_sorted_rule(np.sort(values[~np.isin(values, codes)]), unit), codes=codes)


def fit_sorted_rule(ordered: Floats, unit: str) -> CellRule:
    """Return `fit_rule` of sorted values, without looking for codes that lie apart."""
    start = np.searchsorted(ordered, 0.0, side="right") if unit else 0
    ordered = ordered[start : np.searchsorted(ordered, np.inf)]
    left, right = (np.searchsorted(ordered, CODES, side=side) for side in ("left", "right"))
    if (right > left).any():
        ordered = np.delete(ordered, np.concatenate(list(map(np.arange, left, right, strict=True))))
    if len(ordered) == 0:
        return CellRule(unit)
    lower, median, upper = (ordered[round(q * (len(ordered) - 1))] for q in (0.25, 0.5, 0.75))
    spread = (upper - lower) / 1.349 or ordered.std()
    if len(ordered) < 5 or np.isin(ordered[1:-1][:: len(ordered) // 50 + 1], (0, 1)).all():
        spread = 0.0  # too few cells, or an indicator
    if len(ordered) < _SMALL_SAMPLE_SIZE and spread:
        spread = max(spread, ordered[1:-1].std())  # the quartiles can be close by chance
    step = choose_rounding_step(spread or abs(median) / 2)
    return CellRule(unit, round_to_step(median, step), float(f"{spread:.2g}"))


def screen_cells(table: Table, column: str, values: Floats, rule: CellRule) -> Floats:
    """Blank the impossible `values` in place, and flag them and the unusual ones."""
    margin = _UNUSUAL_DEVIATIONS * rule.spread or np.inf
    usual_low, usual_high = rule.typical - margin, rule.typical + margin
    low = -np.inf if rule.low is None else rule.low
    high = np.inf if rule.high is None else rule.high
    is_suspect = (values <= max(low, usual_low)) | (values > min(high, usual_high))
    for code in NINES[(usual_low <= NINES) & (usual_high >= NINES)] if rule.unit else rule.codes:
        is_suspect |= values == code
    cells = table.get_cells(column)
    for row in np.flatnonzero(is_suspect):
        value, action = values[row], Action.MISSING
        is_usual, is_possible = usual_low <= value <= usual_high, low < value <= high
        if value in rule.codes or (value in _CODE_SET and not (is_usual and is_possible)):
            problem = Problem.MISSING_CODE
        elif not is_possible:
            problem = Problem.NOT_POSITIVE if rule.unit and value <= 0 else Problem.IMPOSSIBLE
        elif rule.unit:
            problem = Problem.POSSIBLE_CODE if value in _CODE_SET else Problem.UNUSUAL
            action = Action.KEPT
        else:
            continue
        table.audit.flag_cell(cells, row, problem, action)
        if action == Action.MISSING:
            values[row] = np.nan
    return values
