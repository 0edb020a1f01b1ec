"""Find each table's ID column, and refuse IDs that could pair the wrong people."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure
from groupfa.models.data.names import normalise_text, quote_names
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.scan_ids import extract_people
from groupfa.reading.tabular.audit import Cause
from groupfa.reading.tabular.cell_parsing import find_blanks, parse_numbers
from groupfa.reading.tabular.column_roles import (
    Role,
    classify_column,
    get_role,
    has_id_suffix,
    is_id_column,
    normalise_name,
)
from groupfa.reading.tabular.subject_table import Table

TEMPLATE_COLUMN = "fsidbase"  # of a Qdec table: the person, beside the scan in `fsid`
_ROW_NAME_COLUMNS = ("column1", "rownames", "index", "unnamed0")
_COPY_SUFFIX = re.compile(r"[._]+(\d+|[xy])$")  # what pandas and R add to a repeated name
_SUMMARY_ROWS = ("total", "totals", "grand total", "sum", "mean", "average", "median", "sd", "std")


def assign_ids(tables: list[Table], id_names: Sequence[str], used: Collection[str]) -> list[Table]:
    """Index tables by their IDs, preferring a column that they share. `used` are not IDs."""
    excluded = set(map(normalise_name, used))
    table_counts = Counter(name for t in tables for name in set(map(normalise_name, t.columns)))
    indexed = []
    for table in tables:
        if table.ids.name is None:
            explicit = next(filter(None, map(table.find_column, id_names)), None)
            table = _set_index(table, explicit or _choose_id_column(table, excluded, table_counts))
            table = replace(table, has_explicit_ids=explicit is not None)
        indexed.append(table)
    return indexed


def read_other_ids(table: Table) -> dict[str, pd.Index]:
    """Return the columns that are named like IDs and vary enough to be IDs."""
    columns = (c for c in table.columns if is_id_column(_remove_copy_suffix(c)))
    return {c: pd.Index(parse_ids(table.frame[c])) for c in columns if _can_identify(table, c)}


def parse_ids(cells: pd.Series) -> pd.Series:
    """Return cells as IDs, which are blank where missing."""
    text = cells.astype("string").fillna("").astype(str).str.strip()
    has_unusual_characters = text.str.contains(r"[^!-~]")
    if has_unusual_characters.any():
        text[has_unusual_characters] = text[has_unusual_characters].map(normalise_text)
    if text.str.endswith(".0").any():  # whole numbers that passed through a float column
        return text.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
    return text


def is_row_numbering(ids: pd.Index) -> bool:
    """Return True if the IDs may only count rows, as those of `asegstats2table --inputs` do."""
    if get_role(ids.name) == Role.PERSON_ID or not ids.str.fullmatch(r"0|[1-9]\d{0,8}").all():
        return False
    numbers = np.sort(ids.to_numpy().astype(int))
    is_consecutive = len(ids) > 1 and numbers[0] <= 1 and (np.diff(numbers) == 1).all()
    return normalise_name(ids.name) in _ROW_NAME_COLUMNS or bool(is_consecutive)


def check_join_columns(first: Table, second: Table) -> None:
    """Raise if IDs may only count rows, or if another column would pair the rows differently."""
    names = {normalise_name(table.ids.name) for table in (first, second)}
    if len(names) == 1 and get_role(first.ids.name) == Role.PERSON_ID:
        return
    for table, partner in ((first, second), (second, first)):
        ids = table.ids
        if table.has_explicit_ids:
            continue
        is_record_number = names == {"id", "rid"} and get_role(ids.name) == Role.RECORD_ID
        if names != {"id"} and (is_row_numbering(ids) or is_record_number):
            raise InputError(
                f"{table.name} seems to have row numbers, not IDs, in {ids.name!r} "
                f"({quote_names(ids[:3])}): name the ID column with --subject, or confirm these "
                f"with --subject {ids.name!r}.",
                "ids_are_row_numbers",
                path=table.name,
                column=ids.name,
                option="--subject",
            )
        for column, other_ids in read_other_ids(table).items():
            if get_role(column) != Role.PERSON_ID or normalise_name(column) == TEMPLATE_COLUMN:
                continue
            alternative = extract_people(other_ids)
            is_matched = alternative.isin(extract_people(partner.ids))
            if is_matched.mean() > 0.5 and (extract_people(ids) != alternative)[is_matched].any():
                raise InputError(
                    f"Either {ids.name!r} or {column!r} of {table.name} could be the "
                    f"{partner.ids.name!r} of {partner.name}: name the ID columns with --subject.",
                    "ambiguous_id_column",
                    columns=[ids.name, column],
                    option="--subject",
                )


@cache
def _remove_copy_suffix(column: str) -> str:
    return _COPY_SUFFIX.sub("", column)


def _can_identify(table: Table, column: str) -> bool:
    cells, row_count = table.frame[column], len(table.frame)
    return bool(cells[~find_blanks(cells)].nunique() >= max(min(row_count, 5), row_count / 10))


def _choose_id_column(table: Table, excluded: set[str], table_counts: Counter[str]) -> str | None:
    available = [
        c for c in table.columns if normalise_name(c) not in excluded and not find_measure(c)
    ]
    named = [c for c in available if is_id_column(c) and not find_blanks(table.frame[c]).all()]

    def rank_column(column: str) -> tuple[bool, int, int]:
        role, rank = classify_column(column)
        name = normalise_name(column)
        is_shared_person = role == Role.PERSON_ID and name != TEMPLATE_COLUMN
        is_constant = len(named) > 1 and not _can_identify(table, column)
        return is_constant, -table_counts[name] if is_shared_person else -1, rank

    best = min(named, key=rank_column, default=None)
    if best and normalise_name(best) not in _ROW_NAME_COLUMNS:
        return best
    suffixed = [c for c in available if has_id_suffix(c) and not get_role(c)]
    for column in suffixed:
        is_shared = table_counts[normalise_name(column)] > 1 and "fam" not in column.lower()
        if is_shared and _can_identify(table, column):
            return column
    if best:
        return best
    if (first := table.columns[0]) in available:
        cells = table.frame[first]
        is_text = np.isnan(parse_numbers(cells.head(100), ".")[0]).all()
        if (is_text or first == "column 1") and 4 * cells.nunique() > len(cells) + 2:
            return first
    return next((column for column in suffixed if table.frame[column].is_unique), None)


def _set_index(table: Table, column: str | None) -> Table:
    row_numbers = pd.Series(np.arange(1, len(table.frame) + 1)).astype(str)
    if column is None:
        return replace(table.with_ids(row_numbers), has_ids=False)
    ids = parse_ids(table.get_cells(column))
    is_blank = (ids == "").to_numpy()
    ids = pd.Index(ids.mask(is_blank, "row " + row_numbers), name=column)
    table = table.with_frame(table.frame.drop(columns=column).set_axis(ids))
    table = table.exclude_rows(is_blank, Cause.NO_ID, f"no ID in the column {column!r}")
    table = table.exclude_rows(table.ids.str.lower().isin(_SUMMARY_ROWS), Cause.SUMMARY_ROW)
    _check_ids_aligned(table)
    return table


def _check_ids_aligned(table: Table) -> None:
    """Raise if two columns have the same people in different rows, as pasted tables may."""
    ids = table.ids
    for column, other_ids in read_other_ids(table).items():
        people, other_people = extract_people(ids), extract_people(other_ids)
        names = {_remove_copy_suffix(name) for name in (column, str(ids.name))}
        has_record_ids = any(get_role(name) != Role.PERSON_ID for name in names)
        if other_people.str.isdigit().any() and len(names) > 1 and has_record_ids:
            continue  # record numbers equal people's numbers by chance
        is_known = other_people.isin(people)
        rows = np.flatnonzero(is_known & (people != other_people))
        if is_known.mean() > 0.5 and len(rows):
            raise InputError(
                f"{table.name}: the ID columns {ids.name!r} and {column!r} disagree "
                f"({ids[rows[0]]!r} is beside {other_ids[rows[0]]!r}): save the two parts as "
                "separate tables, and give one with --clinical.",
                "id_columns_disagree",
                columns=[ids.name, column],
                subject=ids[rows[0]],
            )
