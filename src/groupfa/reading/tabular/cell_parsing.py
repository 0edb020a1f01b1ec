"""Parse a column's cells as numbers or as labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from string import ascii_lowercase

import numpy as np
import pandas as pd
import pyarrow as pa

from groupfa.models.data.names import fold_text, normalise_text
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular.audit import Mask

_BLANKS = frozenset(
    {"", "na", "n/a", "n.a", "<na>", "nan", "null", "-", "--", "?"}
    | {"#n/a", "#null!", "#value!", "#div/0!", "#ref!", "#num!", "#name?"}  # Excel and SPSS
    | {f".{letter}" for letter in "_" + ascii_lowercase}  # Stata and SAS
)
_SYNONYMS = {"male": "m", "man": "m", "men": "m", "female": "f", "woman": "f", "women": "f"}
_DASHES = ("-", "\u2212", "\u2013")
_POINT_NUMBER = re.compile(r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[ '\u2019](?=\d{3}(\D|$))")


def format_label(cell: object) -> str:
    """Return a cell as a label: blank if it is missing, and `1` for `1.0`."""
    if cell is None or fold_text(cell) in _BLANKS:
        return ""
    text = normalise_text(cell)
    if match := re.fullmatch(r"(-?\d*)(?:\.(\d+)|,(\d{1,2}))", text):
        return f"{match[1] or 0}.{match[2] or match[3]}".rstrip("0").rstrip(".")
    return text


def fold_label(label: object) -> str:
    """Return the form in which labels are compared, so that `M`, `m` and `Male` are equal."""
    folded = fold_text(label)
    return _SYNONYMS.get(folded, folded)


def normalise_value(value: object) -> str:
    """Return an option's value in the form in which it is saved. `blank` is the empty label."""
    folded = "-" if fold_text(value) in _DASHES else fold_text(format_label(value))
    return "" if folded == "blank" else folded


def has_numeric_dtype(cells: pd.Series) -> bool:
    """Return True if the cells are stored as numbers."""
    return cells.dtype.kind in "biuf"


def find_blanks(cells: pd.Series) -> Mask:
    """Return a mask of the cells that are null or only whitespace."""
    if has_numeric_dtype(cells):
        return cells.isna().to_numpy()
    return (cells.astype("string").fillna("").str.strip() == "").to_numpy(dtype=bool)


def find_filled_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame of Booleans, False for nulls and for text such as `n/a` or a space."""
    is_filled = frame.notna().to_numpy(copy=True)
    is_text = np.array([dtype.kind == "O" for dtype in frame.dtypes.tolist()], dtype=bool)
    indices, distinct = pd.factorize(frame.loc[:, is_text].to_numpy(object).ravel())
    has_content = [
        fold_text(text) in _DASHES or fold_text(text) not in _BLANKS for text in distinct
    ]
    is_filled[:, is_text] = np.array([*has_content, False])[indices].reshape(len(frame), -1)
    return pd.DataFrame(is_filled, index=frame.index, columns=frame.columns)


def parse_labels(cells: pd.Series, missing_codes: Collection[str] = ()) -> pd.Series:
    """Return labels, with every spelling of a label replaced by its commonest."""
    codes, distinct = pd.factorize(cells)
    texts = [format_label(cell) for cell in distinct]
    if "+" in texts:  # a dash is then a negative result, not a blank
        texts = [
            "-" if fold_text(cell) in _DASHES else text
            for cell, text in zip(distinct, texts, strict=True)
        ]
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(codes + 1)[1:], strict=True):
        counts[text] += count
    spellings = {form(code): "" for code in missing_codes for form in (normalise_value, fold_label)}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        spellings.setdefault(fold_label(text), text)
    labels = np.array([spellings[fold_label(text)] for text in texts] + [""], dtype=object)
    return pd.Series(labels[codes], index=cells.index, name=cells.name, dtype=object)


def parse_numbers(cells: pd.Series, decimal: str | None = None) -> tuple[Floats, Mask]:
    """Return numbers, and a mask of the filled cells that are not numbers. Both kinds are NaN."""
    values = _cast_numbers(cells) if decimal != "," or has_numeric_dtype(cells) else None
    if values is not None:
        is_infinite = np.isinf(values)
        values[is_infinite] = np.nan
        return values, is_infinite
    codes, distinct = pd.factorize(cells)
    texts = [unicodedata.normalize("NFKC", str(cell)).strip().lower() for cell in distinct]
    texts = [_THOUSANDS_SPACE.sub("", text).replace("\u2212", "-") for text in texts]
    point = np.array([_parse_point_number(text) for text in texts])
    comma = np.array([_parse_point_number(text.translate(_SWAP_MARKS)) for text in texts])
    if (decimal or _infer_decimal_mark(texts, point, comma, str(cells.name))) == ",":
        point, comma = comma, point
    numbers = np.append(np.where(np.isnan(point), comma, point), np.nan)
    numbers[np.isinf(numbers)] = np.nan
    is_filled = np.array([text.rstrip(".") not in _BLANKS for text in texts] + [False])
    return numbers[codes], (np.isnan(numbers) & is_filled)[codes]


def _cast_numbers(cells: pd.Series) -> Floats | None:
    """Return the cells as floats, or None if any needs more than a cast."""
    if has_numeric_dtype(cells):
        return cells.to_numpy(dtype=float, na_value=np.nan, copy=True)
    try:
        numbers = pa.array(cells.array.astype("str", copy=False)).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return np.array(numbers.to_numpy(zero_copy_only=False))


def _parse_point_number(text: str) -> float:
    return float(text.replace(",", "")) if _POINT_NUMBER.fullmatch(text) else np.nan


def _infer_decimal_mark(texts: list[str], point: Floats, comma: Floats, column: str) -> str:
    """Resolve cells such as `1,234` from the column's unambiguous cells."""
    point_only = [texts[i] for i in np.flatnonzero(~np.isnan(point) & np.isnan(comma))]
    comma_only = [texts[i] for i in np.flatnonzero(np.isnan(point) & ~np.isnan(comma))]
    for text in (texts[i] for i in np.flatnonzero((point < comma) | (point > comma))):
        if "." in text and not comma_only:
            continue
        mark = "." if "." in text else ","
        if point_only and not comma_only and any("," in other for other in point_only):
            return "."
        if comma_only and not point_only and any(mark in other for other in comma_only):
            return ","
        if point_only and mark == ".":
            continue
        raise InputError(
            f"Column {column!r} has {text!r}, where {mark!r} may mark decimals or thousands: "
            "give the decimal mark with --decimal.",
            "ambiguous_decimal_mark",
            column=column,
            value=text,
            option="--decimal",
        )
    return "."
