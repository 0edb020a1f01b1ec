"""Correct volumes for the size of the head."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure, has_role
from groupfa.models.data.names import fold_text, format_count, quote_names, to_name_key
from groupfa.models.data.notes import Topic
from groupfa.models.data.recipe import CellRule, IcvCorrection
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.region_screening import fit_head_size_rule, read_head_sizes
from groupfa.reading.preparation.aliasing import find_aliased_columns
from groupfa.reading.tabular.subject_table import Table

AUTOMATIC = "auto"
METHODS = ("ratio", "residual", "covariate", "none")
_MAX_CORTEX_MM = 5.0
_SCALING_FACTOR_NAME = re.compile(r"scal(ing|efactor)|^asf$")


def find_icv_column(table: Table, icv: str | None) -> str | None:
    """Return the column that `icv` names, or the first with a known name."""
    if icv == AUTOMATIC:
        return next((column for column in table.columns if has_role(column, "icv")), None)
    return None if icv is None else table.require_column(icv, "the intracranial volume")


def choose_correction(
    table: Table,
    icv: str | None,
    method: str | None,
    volumes: list[int],
    values: Floats,
    labels: Integers,
    covariates: list[str],
) -> IcvCorrection:
    """Decide how head size is removed. By default it is a covariate, if some region is a volume."""
    column = find_icv_column(table, icv)
    if column is None and method not in (None, "none"):
        raise InputError(
            f"The method {method!r} needs an intracranial volume, and {table.name} has none: "
            "name its column with --icv.",
            "icv_not_found",
            option="--icv",
        )
    if column is None or method == "none":
        return IcvCorrection()
    if not volumes and method in ("ratio", "residual"):
        raise InputError(
            f"The method {method!r} corrects raw volumes, and no region is one: "
            "use --icv-method covariate or none, or --raw.",
            "no_raw_volumes",
            option="--icv-method covariate",
        )
    is_requested = method == "covariate" or (method is None and column in covariates)
    if not (is_requested or volumes or icv != AUTOMATIC):
        return IcvCorrection()
    sizes = table.read_numbers(column)
    rule = fit_head_size_rule(sizes)
    if not is_requested and not rule.unit:
        _check_not_other_quantity(column, sizes, values[:, volumes], is_named=icv != AUTOMATIC)
    if method in ("ratio", "residual"):
        low = 0.0 if method == "ratio" and rule.low is None else rule.low
        return IcvCorrection(method, column, replace(rule, low=low), volumes)
    sizes = read_head_sizes(table.with_scratch_audit(), column, rule)
    if not is_requested and find_aliased_columns(sizes[:, None], labels):
        table.audit.add_public_note(
            "icv_constant",
            f"Volumes are NOT corrected for head size: {column!r} does not vary within any group.",
            Topic.ADJUSTMENT,
            column=column,
        )
        return IcvCorrection()
    return IcvCorrection("covariate", column, rule)


def select_volumes(
    table: Table, icv: str | None, method: str | None, regions: list[str], rules: list[CellRule]
) -> list[int]:
    """Return the indices of the known raw volumes, and of probable ones if the user asks."""
    known = [i for i, rule in enumerate(rules) if rule.unit == "mm3"]
    probable = [i for i, region in enumerate(regions) if _can_be_volume(region, rules[i])]
    if method is not None or icv != AUTOMATIC:
        return sorted(known + probable)
    if find_icv_column(table, icv) is None and (
        known or any(is_volume_name(regions[i]) for i in probable)
    ):
        table.audit.add_public_note(
            "icv_not_found",
            "No intracranial volume was found, so volumes are NOT corrected for head size. "
            "Name its column with --icv.",
        )
    elif find_icv_column(table, icv) and probable and not known:
        table.audit.add_public_note(
            "regions_not_corrected",
            f"{format_count(len(probable), 'region')} "
            f"({quote_names((regions[i] for i in probable), 2)}) are not known volumes and are not "
            "corrected for head size. If they are, pass --icv.",
            columns=[regions[i] for i in probable],
        )
    return known


def _check_not_other_quantity(
    column: str, sizes: Floats, volumes: Floats, *, is_named: bool
) -> None:
    """Raise unless a column that is not in mm3 or cm3 is named, and rises with the volumes."""
    if not is_named:
        raise InputError(
            f"The column {column!r} does not hold intracranial volumes in mm3 or cm3: name it with "
            "--icv to use it anyway, or pass --icv-method none.",
            "icv_implausible",
            column=column,
            option="--icv",
        )
    correlation = pd.DataFrame(volumes).corrwith(pd.Series(sizes)).mean()
    if _SCALING_FACTOR_NAME.search(to_name_key(column)) or correlation < -2 / np.sqrt(len(sizes)):
        raise InputError(
            f"{column!r} is no intracranial volume: a scaling factor falls as heads grow. Name a "
            f"volume with --icv, or adjust for this column with --covariates and --icv none.",
            "icv_is_scaling_factor",
            column=column,
            option="--icv none",
        )


def is_volume_name(region: str) -> bool:
    """Return True if a column's name calls it a volume."""
    return bool(re.search(r"vol(?!a)", fold_text(region)))


def _can_be_volume(region: str, rule: CellRule) -> bool:
    """Return True for an unknown name that is not a thickness, an area or centred on zero."""
    if find_measure(region) or re.search(r"thick|thk|area|surf|curv", fold_text(region)):
        return False
    min_value = 0.0 if is_volume_name(region) else _MAX_CORTEX_MM
    return rule.typical > max(rule.spread, min_value)
