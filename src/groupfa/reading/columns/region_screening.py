"""Infer the units of brain measures and head sizes, convert them, and screen their cells."""

from dataclasses import replace

import numpy as np

from groupfa.models.data.brain_regions import Measure, find_measure
from groupfa.models.data.names import format_count, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.data.recipe import CellRule
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.cell_screening import fit_rule, fit_sorted_rule, screen_cells
from groupfa.reading.tabular.audit import Action, Mask, Problem
from groupfa.reading.tabular.missing_codes import CODES
from groupfa.reading.tabular.subject_table import Table

_UNITS = {"volume": "mm3", "thickness": "mm", "area": "mm2"}
_UNIT_MIDPOINT = 1000**0.5  # the geometric mean of a volume in mm3 and in cm3, over the latter
_MAX_THICKNESS_MM = 7.0
_MIN_HEAD_MM3, _MAX_HEAD_MM3 = 800e3, 2800e3


def read_region_values(table: Table, columns: list[str]) -> Floats:
    """Return unscreened numbers, (subject, region), with each column contiguous in memory."""
    values = np.empty((len(table.frame), len(columns)), order="F")
    for i, column in enumerate(columns):
        values[:, i] = table.read_numbers(column)
    return values


def fit_region_rules(
    table: Table, columns: list[str], values: Floats, raw: bool | None
) -> list[CellRule]:
    """Return a rule for each region. `values` are not modified."""
    measures = [find_measure(column) for column in columns]
    separate_rules = list(map(_fit_separate_rule, values.T, measures, strict=True))
    units = _resolve_units(table, columns, separate_rules, raw)
    rules = [CellRule("mm3", in_cm3=True) if unit == "cm3" else CellRule(unit) for unit in units]
    in_cm3 = _find_cells_in_cm3(values, columns, rules)
    for i, (measure, rule) in enumerate(zip(measures, rules, strict=True)):
        fitted = separate_rules[i]
        if i in in_cm3 or fitted.unit != rule.unit:
            fitted = fit_rule(values[:, i] * np.where(in_cm3.get(i, False), 1000, 1), rule.unit)
        low, high = _compute_bounds(fitted, measure)
        rules[i] = replace(fitted, low=low, high=high, in_cm3=rule.in_cm3)
    return rules


def fit_unitless_rule(values: Floats) -> CellRule:
    """Return the rule for a raw measure of unknown unit."""
    return replace(fit_rule(values, "as measured"), low=0.0)


def screen_regions(table: Table, columns: list[str], values: Floats, rules: list[CellRule]) -> None:
    """Convert volumes to mm3 and blank impossible values, in place."""
    for i, in_cm3 in _find_cells_in_cm3(values, columns, rules).items():
        _convert_to_mm3(table, columns[i], values[:, i], in_cm3, rules[i])
    for i, (column, rule) in enumerate(zip(columns, rules, strict=True)):
        # A saved rule may have a lower bound of zero, which would admit another unit.
        if rule.low == 0 and (low := _compute_bounds(rule, find_measure(column))[0]):
            rule = replace(rule, low=low)
        screen_cells(table, column, values[:, i], rule)


def fit_head_size_rule(values: Floats) -> CellRule:
    """Return the rule for intracranial volumes. It has no unit if they are not head sizes."""
    in_cm3 = _find_heads_in_cm3(values)
    rule = fit_rule(np.where(in_cm3, 1000 * values, values), "mm3")
    if not _MAX_HEAD_MM3 / 14 < rule.typical < _MAX_HEAD_MM3:
        return fit_rule(values)
    low = min(_MIN_HEAD_MM3, 0.6 * rule.typical)  # lower in a cohort of infants
    is_mostly_cm3 = bool(2 * in_cm3.sum() > np.isfinite(values).sum())
    return replace(rule, low=low, high=_MAX_HEAD_MM3, in_cm3=is_mostly_cm3)


def read_head_sizes(table: Table, column: str, rule: CellRule | None = None) -> Floats:
    """Return screened intracranial volumes in mm3. `rule` is fitted by default."""
    values = table.read_numbers(column)
    rule = rule or fit_head_size_rule(values)
    if rule.unit:
        # 999 cm3 is a possible head, but far more probably a code.
        _convert_to_mm3(table, column, values, _find_heads_in_cm3(values) & (values != 999), rule)
    return screen_cells(table, column, values, rule)


def _find_heads_in_cm3(values: Floats) -> Mask:
    return (values > 200) & (values < _MAX_HEAD_MM3 / 1000)


def _fit_separate_rule(values: Floats, measure: Measure | None) -> CellRule:
    """Return a column's rule, with the unit that the column alone suggests."""
    ordered = np.sort(values.astype(np.float32)).astype(float)  # faster, and rules are rounded
    return fit_sorted_rule(ordered, _infer_unit(ordered, measure))


def _infer_unit(ordered: Floats, measure: Measure | None) -> str:
    """Return the unit that fits a column's size: `signed` for scores, `other` if none does."""
    if measure is None:
        return ""
    positive = ordered[np.searchsorted(ordered, 0, "right") : np.searchsorted(ordered, np.inf)]
    negative = ordered[: np.searchsorted(ordered, 0)]
    if len(np.unique(negative[~np.isin(negative, CODES)])) > max(1, len(positive) / 10):
        return "signed"
    if len(positive) == 0:
        return "other"
    # An actual cell, since an average could fall between the units of a mixed column.
    median = positive[len(positive) // 2]
    if measure.kind == "thickness":
        return "mm" if 0.5 < median < _MAX_THICKNESS_MM else "other"
    if measure.kind == "area" or measure.size is None:
        return _UNITS[measure.kind] if median > 30 or measure.role == "minor" else "other"
    if median > measure.size / _UNIT_MIDPOINT:
        return "mm3"
    ratio = max(1000 * median / measure.size, measure.size / (1000 * median))
    return "cm3" if ratio < (3 if measure.has_typical_size else 10) else "other"


def _resolve_units(
    table: Table, columns: list[str], separate_rules: list[CellRule], raw: bool | None
) -> list[str]:
    """Return each column's unit. Columns of one kind are all raw or none is, except scores."""
    kinds = [measure.kind if (measure := find_measure(column)) else None for column in columns]
    inferred = [rule.unit for rule in separate_rules]
    # Grey matter fills little of some structures, whose volumes in cm3 are then unusually small.
    if inferred.count("cm3") > inferred.count("mm3") + inferred.count("other"):
        inferred = [
            "cm3" if unit == "other" and kind == "volume" else unit
            for unit, kind in zip(inferred, kinds, strict=True)
        ]
    units = [""] * len(columns)
    for kind, usual_unit in _UNITS.items():
        unsigned = [
            i for i, k in enumerate(kinds) if k == kind and (raw or inferred[i] != "signed")
        ]
        unexplained = [columns[i] for i in unsigned if inferred[i] == "other"]
        if raw is None and 0.2 * len(unsigned) < len(unexplained) < 0.8 * len(unsigned):
            raise InputError(
                f"{quote_names(unexplained, 3)} are not the size of a raw {kind}, while other "
                "regions are: pass --raw if all are as measured, or --no-raw if they are "
                "transformed.",
                "mixed_units",
                columns=unexplained,
                option="--raw",
            )
        if raw or (raw is None and 2 * len(unexplained) < len(unsigned)):
            for i in unsigned:
                units[i] = "cm3" if inferred[i] == "cm3" else usual_unit
    transformed = [c for c, kind, u in zip(columns, kinds, units, strict=True) if kind and not u]
    if transformed:
        table.audit.add_public_note(
            "regions_transformed",
            f"{format_count(len(transformed), 'region')} ({quote_names(transformed, 2)}) are taken "
            "as already transformed, such as z-scores or ratios, and are not screened.",
            columns=transformed,
        )
    return [unit or "as measured" for unit in units] if raw else units


def _compute_bounds(rule: CellRule, measure: Measure | None) -> tuple[float | None, float | None]:
    if not rule.unit:
        return None, None
    if rule.unit == "mm":
        return 0.0, max(_MAX_THICKNESS_MM, 3 * rule.typical)
    if measure is None or not rule.typical:
        return 0.0, None
    low = 0.0 if measure.role == "minor" and not measure.has_typical_size else rule.typical / 100
    if measure.has_typical_size:
        return low, 10 * rule.typical
    if measure.size is None or rule.unit != "mm3":
        return low, _MAX_HEAD_MM3
    return low, min(_MAX_HEAD_MM3, 100 * max(rule.typical, measure.size))


def _find_cells_in_cm3(
    values: Floats, columns: list[str], rules: list[CellRule]
) -> dict[int, Mask]:
    """Return, by column index, the cells that are small in a small column or a small row."""
    measures = {i: find_measure(c) for i, c in enumerate(columns) if rules[i].unit == "mm3"}
    sizes = {i: measure.size for i, measure in measures.items() if measure and measure.size}
    thresholds = {i: size / _UNIT_MIDPOINT for i, size in sizes.items()}
    thresholds |= {i: 100.0 for i in measures if i not in sizes and rules[i].in_cm3}
    small = {i: (values[:, i] > 0) & (values[:, i] < limit) for i, limit in thresholds.items()}
    small = {i: mask for i, mask in small.items() if mask.any()}
    if not small:
        return {}
    is_small_row = 2 * sum(small.values()) > sum(values[:, i] > 0 for i in thresholds)
    return {
        i: (mask if rules[i].in_cm3 else mask & is_small_row) & ~np.isin(values[:, i], CODES)
        for i, mask in small.items()
    }


def _convert_to_mm3(
    table: Table, column: str, values: Floats, in_cm3: Mask, rule: CellRule
) -> None:
    audit, cells = table.audit, table.get_cells(column)
    if rule.in_cm3 and in_cm3.any():
        text = "Volumes in cm3 were converted to mm3."
        audit.add_public_note("units_converted", text, Topic.HOUSEKEEPING)
        in_mm3 = (values > 0) & ~in_cm3 & ~np.isin(values, CODES)
        audit.flag_cells(cells, in_mm3, Problem.IN_MM3, Action.KEPT)
    else:
        audit.flag_cells(cells, in_cm3, Problem.IN_CM3, Action.CONVERTED)
    values[in_cm3] *= 1000
