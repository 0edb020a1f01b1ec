"""Choose the columns to fit, and pair left with right."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from itertools import compress

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import (
    PAPER_MEASURES,
    find_measure,
    get_column_identity,
    has_role,
    includes_ventricle,
    split_side,
)
from groupfa.models.data.names import Names, fold_text, format_count, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.cell_parsing import parse_numbers
from groupfa.reading.tabular.column_roles import (
    get_role,
    has_id_suffix,
    is_id_column,
    normalise_name,
)
from groupfa.reading.tabular.subject_table import Table

type Pairs = Sequence[tuple[str, str]]

_WILDCARDS = frozenset("*?[")
_CLINICAL_SCORES = ("mmse", "moca", "cdr", "cdrsb", "educ", "education")  # known not to be regions


def select_regions(
    table: Table, regions: Names | None, exclude: Names | None, used: Collection[str]
) -> list[str]:
    """Return the columns to fit. `used` are the columns that have another purpose."""
    free = [c for c in table.columns if not (c in used or is_id_column(c) or has_role(c, "icv"))]
    known = [c for c in free if has_role(c, "region") and c not in table.clinical_columns]
    names = table.split_names(regions)
    selected: list[str] = []
    for name in names:
        selected += known if fold_text(name) == "all" else _match_columns(table, name, free)
    if regions is None:
        selected = _select_default(table, known, used)
    excluded = {c for name in table.split_names(exclude) for c in _match_columns(table, name, free)}
    if regions is None or "all" in map(fold_text, names):
        _report_omitted_columns(
            table, set(free) - {*selected, *excluded}, is_default=regions is None
        )
    selected = [column for column in dict.fromkeys(selected) if column not in excluded]
    explicit = {table.find_column(name) for name in names if _WILDCARDS.isdisjoint(name)}
    if empty := [c for c in selected if c not in explicit and _is_empty(table.frame[c])]:
        text = f"Left out {quote_names(empty, 5)}: zero or blank for everyone."
        table.audit.add_public_note("empty_regions", text, columns=empty)
        selected = [column for column in selected if column not in empty]
    _check_selection(table, selected, used)
    for column in filter(includes_ventricle, selected):
        text = f"{column!r} is FIRST's brain stem, with the fourth ventricle in it."
        table.audit.add_public_note("brain_stem_with_ventricle", text, column=column)
    return selected


def find_region_indices(names: Names | None, regions: list[str], option: str) -> list[int]:
    """Return the indices in `regions` of some names or globs."""
    table = Table("the list of fitted regions", pd.DataFrame(columns=regions), Audit())
    matches = (_match_columns(table, name, regions, option) for name in table.split_names(names))
    return sorted({regions.index(column) for columns in matches for column in columns})


def find_pairs(table: Table, regions: list[str], pairs: Pairs | None) -> list[tuple[int, int]]:
    """Return the (left, right) indices of `pairs`, or else of those that the names show."""
    if pairs is None:
        sides: dict[tuple[object, str], list[int]] = {}
        for i, region in enumerate(regions):
            sides.setdefault(split_side(region), []).append(i)
        return [
            (left[0], right[0])
            for (stem, side), left in sides.items()
            if side == "left" and len(left) == len(right := sides.get((stem, "right"), [])) == 1
        ]
    indices: list[tuple[int, int]] = []
    for pair in pairs:
        left_name, right_name = (table.require_column(name, "a pair") for name in pair)
        paired = {regions[i] for index_pair in indices for i in index_pair}
        if len({left_name, right_name} & (set(regions) - paired)) != 2:
            raise InputError(
                f"The pair {pair!r} is not two fitted regions in no other pair: correct it.",
                "invalid_pair",
                columns=[left_name, right_name],
                option="--pairs",
            )
        indices.append((regions.index(left_name), regions.index(right_name)))
    return indices


def _select_default(table: Table, known: list[str], used: Collection[str]) -> list[str]:
    """Return the paper's structures, and every measure of a table that has none of them."""
    paper = [
        column for measure in PAPER_MEASURES for column in known if find_measure(column) == measure
    ]
    if known and not paper:
        text = "None of the 15 subcortical structures is present, so every known measure is used."
        table.audit.add_public_note("all_regions_used", text, Topic.HOUSEKEEPING)
        return known
    if len(paper) < len(PAPER_MEASURES):
        text = f"{len(paper)} of the 15 subcortical structures are present."
        table.audit.add_public_note("structures_absent", text, count=len(paper))
    selected = list(paper)
    for name, columns in table.parts:
        measures = set(map(get_column_identity, columns))
        if measures & set(map(get_column_identity, paper)):
            continue
        if added := [column for column in known if get_column_identity(column) in measures]:
            selected += added
        elif not measures & set(map(get_column_identity, used)):
            text = f"Nothing in {name} is fitted: --regions can name its columns."
            table.audit.add_note("table_not_fitted", text, path=name)
    return selected


def _report_omitted_columns(table: Table, omitted: set[str], is_default: bool) -> None:
    """Name the numeric columns of the sources that the default or `all` does not select."""
    columns = [
        column
        for column in table.columns
        if column in omitted and column not in table.clinical_columns
        if has_role(column, "region")
        or not (find_measure(column) or get_role(column) or has_id_suffix(column))
        if normalise_name(column) not in _CLINICAL_SCORES
    ]
    sample = table.frame.iloc[:10][columns].to_numpy()
    if sample.dtype.kind == "O":
        is_number = pd.Series(sample.ravel()).astype("string").str.fullmatch(r"-?[\d.,]+")
        is_number = is_number.to_numpy(float, na_value=np.nan).reshape(sample.shape)
        is_numeric = np.nansum(2 * is_number - 1, axis=0) > 0
        columns = list(compress(columns, is_numeric))
    if columns:
        finding = f"Not fitted: {format_count(len(columns), 'numeric column')}"
        table.audit.add_note(
            "columns_not_fitted",
            f"{finding} ({quote_names(columns, 8)}); --regions can name any of them.",
            Topic.HOUSEKEEPING if is_default else Topic.CAVEAT,
            "" if is_default else f"{finding} whose names are not those of known regions.",
            columns=columns,
        )


def _check_selection(table: Table, selected: list[str], used: Collection[str]) -> None:
    if not selected:
        raise InputError(
            f"{table.name} has no known brain measure to fit among {quote_names(table.columns)}: "
            "name the columns with --regions.",
            "no_regions",
            option="--regions",
        )
    if reused := [column for column in selected if column in used]:
        message = f"{quote_names(reused)} cannot be a region as well: leave it out of --regions."
        raise InputError(message, "region_has_other_use", columns=reused, option="--regions")
    limits.check_limit(len(selected), limits.MAX_REGIONS, "regions", "choose fewer with --regions")
    first_names: dict[object, str] = {}
    for column in selected:
        if (first := first_names.setdefault(find_measure(column) or column, column)) == column:
            continue
        if get_column_identity(first) == get_column_identity(column):
            code, finding = "duplicate_region", "two names for one measure"
        else:
            code = "incompatible_regions"
            finding = "different quantities, as FIRST's brain stem includes the fourth ventricle"
        message = f"{first!r} and {column!r} are {finding}: leave one out with --exclude."
        raise InputError(message, code, columns=[first, column], option="--exclude")


def _is_empty(cells: pd.Series) -> bool:
    if cells.empty or (cells.dtype.kind == "f" and cells.iloc[0] > 0):
        return False
    values, is_text = parse_numbers(cells, ".")
    return not (np.nan_to_num(values).any() or is_text.any())


def _match_columns(
    table: Table, name: str, free: list[str], purpose: str = "a region"
) -> list[str]:
    """Return the column of that name, or those of `free` that a glob matches, without totals."""
    if name in table.frame or _WILDCARDS.isdisjoint(name):
        return [table.require_column(name, purpose)]
    matches = [column for column in free if fnmatchcase(fold_text(column), fold_text(name))]
    if not matches:
        message = f"No column of {table.name} matches {name!r}: it has {quote_names(free)}."
        raise InputError(message, "column_not_found", column=name)
    totals = [column for column in matches if has_role(column, "total")]
    if not 0 < len(totals) < len(matches):
        return matches
    text = f"{name!r} was not applied to the totals {quote_names(totals, 3)}."
    table.audit.add_note("totals_skipped", text, Topic.HOUSEKEEPING, columns=totals)
    return [column for column in matches if column not in totals]
