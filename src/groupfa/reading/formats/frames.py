"""Normalise a frame to one row for each scan and one column for each variable."""

from collections import Counter

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure, get_column_identity, has_role
from groupfa.models.data.names import normalise_text
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.cell_parsing import find_blanks, parse_numbers
from groupfa.reading.tabular.subject_table import Table, make_empty_table_error


def make_table(frame: pd.DataFrame, name: str, audit: Audit) -> Table:
    """Drop empty rows and unnamed empty columns, and keep one column of each name."""
    limits.check_limit(len(frame), limits.MAX_SUBJECTS, f"rows in {name}", "keep fewer rows")
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(allow_duplicates=True)
    frame = _convert_objects(_transpose_if_needed(frame).reset_index(drop=True))
    indices: dict[str, int] = {}
    conflicts = {}
    for index, heading in enumerate(map(normalise_text, frame.columns.tolist())):
        if not heading and find_blanks(frame.iloc[:, index]).all():
            continue
        column = heading or f"column {index + 1}"
        first = indices.setdefault(column, index)
        if first != index and (
            has_role(column, "region") or not frame.iloc[:, index].equals(frame.iloc[:, first])
        ):
            conflicts[column] = InputError(
                f"{name} has two columns named {column!r}: remove or rename one.",
                "duplicate_column",
                column=column,
            )
    frame = frame.iloc[:, list(indices.values())].set_axis(pd.Index(indices, dtype=object), axis=1)
    is_empty = np.ones(len(frame), dtype=bool)
    if len(frame.columns):
        is_empty = find_blanks(frame.iloc[:, 0]).copy()
    if is_empty.any():
        cells = pd.Series(frame[is_empty].to_numpy(object).ravel(), dtype=object)
        is_empty[is_empty] = find_blanks(cells).reshape(is_empty.sum(), -1).all(axis=1)
    if is_empty.all():
        raise make_empty_table_error(name)
    frame = frame[~is_empty].reset_index(drop=True) if is_empty.any() else frame
    return Table(name, merge_synonymous_columns(frame), audit, conflicts=conflicts)


def merge_synonymous_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Merge two names for a measure where no subject has both, as from two FreeSurfer versions."""
    first_names: dict[object, str] = {}
    for column in list(filter(find_measure, frame.columns.tolist())):
        if (first := first_names.setdefault(get_column_identity(column), column)) == column:
            continue
        in_first, in_second = (parse_numbers(frame[name], ".")[0] > 0 for name in (first, column))
        if not (in_first & in_second).any():
            merged = frame[first].astype(object).mask(in_second, frame[column]).infer_objects()
            frame = frame.drop(columns=column).assign(**{first: merged})
    return frame


def _convert_objects(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the cells of object and categorical columns to text, unless they are text."""
    dtypes = frame.dtypes.tolist()
    indices = [i for i, dtype in enumerate(dtypes) if dtype in ("object", "category")]
    cells = frame.iloc[:, indices].to_numpy(object).ravel()
    is_text = pd.api.types.infer_dtype(cells, skipna=True) in ("string", "empty")
    if is_text and all(dtypes[i] == "object" for i in indices):
        return frame
    frame = frame.copy(deep=False)
    for index in indices:
        frame.isetitem(index, frame.iloc[:, index].astype(object).map(str, na_action="ignore"))
    return frame


def _transpose_if_needed(frame: pd.DataFrame) -> pd.DataFrame:
    """Transpose a table that has a row for each measure and a column for each subject."""
    if min(frame.shape) < 2 or any(find_measure(str(column)) for column in frame.columns.tolist()):
        return frame
    names = frame.iloc[:, 0].reset_index(drop=True).dropna()
    is_known = Counter(find_measure(normalise_text(name)) is not None for name in names.head(20))
    if is_known[True] <= is_known[False] or names.duplicated().any():
        return frame
    transposed = frame.iloc[names.index, 1:].set_axis(names.tolist()).T
    return transposed.rename_axis(frame.columns[0] or "subject").reset_index(allow_duplicates=True)
