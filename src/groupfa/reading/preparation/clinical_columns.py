"""Parse the columns that no model uses, for `Cohort.clinical`. Nothing is refused or flagged."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure, has_role
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.covariate_values import is_numeric_covariate, read_covariate
from groupfa.reading.tabular.audit import Mask
from groupfa.reading.tabular.cell_parsing import fold_label, format_label, parse_numbers
from groupfa.reading.tabular.column_roles import get_role, is_id_column
from groupfa.reading.tabular.missing_codes import CANDIDATE_CODES
from groupfa.reading.tabular.subject_table import Table

_HAS_DIGIT = re.compile(r"\d")


def read_clinical_columns(
    table: Table, used: Collection[str | None], covariates: Mapping[str, Any]
) -> pd.DataFrame:
    """Return the other columns as numbers or labels.

    Numbers and labels that need no interpretation are copied in blocks, since they may be
    thousands of columns.
    """
    columns = [
        column
        for column in table.columns
        if column not in used and column not in table.conflicts and not is_id_column(column)
        if not find_measure(column) or has_role(column, "icv")
    ]
    frame = table.frame[columns].reset_index(drop=True)
    plain = frame[[c for c in columns if c not in covariates and not get_role(c)]]
    codes = table.settings.missing_codes
    numbers = plain.select_dtypes("number").astype(float)
    texts = plain.loc[:, plain.dtypes == "object"]
    blocks = [
        numbers.loc[:, ~_find_columns_with_codes(numbers.to_numpy(), codes)],
        texts.loc[:, _find_plain_label_columns(texts.to_numpy(), codes)],
    ]
    copied = {column for block in blocks for column in block.columns.tolist()}
    table = table.with_scratch_audit()
    parsed = {
        column: np.asarray(covariates[column])
        if column in covariates
        else _parse_column(table, column)
        for column in columns
        if column not in copied
    }
    return pd.concat([*blocks, pd.DataFrame(parsed, index=frame.index)], axis=1)[columns]


def _find_columns_with_codes(values: np.ndarray, missing_codes: tuple[str, ...]) -> Mask:
    """Return a mask of the columns that have a user's code, or a conventional one as an extreme."""
    extremes = np.stack([np.fmin.reduce(values), np.fmax.reduce(values)])
    has_code = (np.isin(extremes, CANDIDATE_CODES) | np.isinf(extremes)).any(axis=0)
    if missing_codes:
        has_code |= np.isin(values, parse_numbers(pd.Series(missing_codes), ".")[0]).any(axis=0)
    return has_code


def _find_plain_label_columns(cells: np.ndarray, missing_codes: tuple[str, ...]) -> Mask:
    """Return a mask of the columns whose cells are all words that parsing would not change."""
    indices, distinct = pd.factorize(cells.ravel())
    spelling_counts = Counter(map(fold_label, [*distinct, *missing_codes]))
    is_plain = [
        format_label(text) == text
        and spelling_counts[fold_label(text)] == 1
        and (text[:1].isalpha() or not _HAS_DIGIT.search(text))
        for text in distinct
    ]
    return np.array([*is_plain, True])[indices].reshape(cells.shape).all(axis=0)


def _parse_column(table: Table, column: str) -> np.ndarray:
    cells = table.get_cells(column)
    if cells.dtype.kind == "O" and cells.astype("string").str.contains(r"^0\d").any():
        return cells.to_numpy()  # a number would lose its leading zeros
    with suppress(InputError):
        if is_numeric_covariate(table, column):
            return read_covariate(table, column)
    return table.read_labels(column).replace("", None).to_numpy()
