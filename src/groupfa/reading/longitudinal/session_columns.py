"""Read a column of each scan from a table by person that has one for each session."""

import re

import numpy as np
import pandas as pd

from groupfa.models.data.names import quote_names
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.scan_ids import split_ids
from groupfa.reading.columns.visit_names import parse_visit
from groupfa.reading.tabular.column_roles import normalise_name
from groupfa.reading.tabular.subject_table import Table

_SESSION_WORD = r"(?:ses|session|visit|v|tp|t|timepoint|wave|scan|mri?|table)?0*"


def read_session_cells(table: Table, names: list[str], purpose: str) -> pd.Series:
    """Return each scan's cell of a column, which a table by person may have once for each session.

    `age` finds `age_ses02` beside it. Several `names` are those of the sessions, in order.
    """
    exact = table.find_column(names[0])
    has_no_siblings = (
        len(names) == 1
        and sum(normalise_name(names[0]) in normalise_name(column) for column in table.columns) == 1
    )
    if exact and (has_no_siblings or _is_time_varying(table, exact)):
        return table.get_cells(exact)
    visits = split_ids(table.ids)[1]
    order = sorted(
        visits.unique(),
        key=lambda visit: np.nan_to_num(parse_visit(visit).position, nan=1e9),
    )
    if len(names) > 1:
        columns = [table.require_column(name, purpose) for name in names]
    elif not (columns := _find_session_columns(table, names[0], order)):
        return table.get_cells(table.require_column(names[0], purpose))
    if len(columns) != len(order):
        raise InputError(
            f"The columns {quote_names(columns)} do not match the sessions {quote_names(order)}: "
            f"for {purpose}, name one column for each session, in order, with commas between them.",
            "session_columns_mismatch",
            columns=columns,
            sessions=order,
        )
    parts = (table.get_cells(c)[visits == visit] for c, visit in zip(columns, order, strict=True))
    return pd.concat(parts).reindex(table.ids).rename(columns[0])


def _is_time_varying(table: Table, column: str) -> bool:
    return bool(
        table.read_labels(column).replace("", None).groupby(table.row_people).nunique().max() > 1
    )


def _find_session_columns(table: Table, name: str, sessions: list[str]) -> list[str]:
    """Return the column named after `name` and each session. They must match one to one."""
    stem = re.escape(normalise_name(name))
    keys = {
        column: normalise_name(column)
        for column in table.columns
        if normalise_name(name) in normalise_name(column)
    }

    def find_matches(visit: str) -> list[str]:
        pattern = f"{stem}{_SESSION_WORD}(?:{visit})|{_SESSION_WORD}(?:{visit}){stem}"
        return [
            c for c, k in keys.items() if k != normalise_name(name) and re.fullmatch(pattern, k)
        ]

    by_session = [
        find_matches(re.sub(rf"^{_SESSION_WORD}(?=\d)", "", normalise_name(visit)))
        for visit in sessions
    ]
    all_columns = list(
        dict.fromkeys(
            [*find_matches(r"\d+"), *(column for matches in by_session for column in matches)]
        )
    )
    if not all_columns:
        return []
    if not by_session[0] and (exact := table.find_column(name)):
        by_session[0], all_columns = [exact], [exact, *all_columns]
    if any(len(matches) != 1 for matches in by_session) or len(all_columns) != len(by_session):
        raise InputError(
            f"It is not certain which of {quote_names(all_columns)} belongs to which of the "
            f"sessions {quote_names(sessions)}: name one column for each, in order, with commas "
            "between them.",
            "ambiguous_session_columns",
            columns=all_columns,
            sessions=sessions,
        )
    return [matches[0] for matches in by_session]
