"""Read workbooks, and Parquet, Stata, SPSS and SAS files."""

import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from groupfa.models.data.names import fold_text, normalise_text, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.runtime.errors import InputError
from groupfa.reading.formats.header_rows import SEARCHED_ROW_COUNT, find_header_row
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.subject_table import make_empty_table_error

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
STATISTICAL_SUFFIXES = (".dta", ".sav", ".zsav", ".sas7bdat")


def read_workbook(
    path: Path, sheets: Sequence[str], is_id_column: Callable[[str], bool], audit: Audit
) -> dict[str, pd.DataFrame]:
    """Return the requested `sheets` by name, or else the only sheet that has an ID column."""
    from python_calamine import CalamineError

    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        limit = limits.MAX_WORKBOOK_BYTES
        limits.check_limit(size, limit, f"unpacked bytes in {path}", "save it as CSV")
        limits.check_memory(size, path, "save it as CSV")
        book = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except InputError:
        raise
    except (CalamineError, ValueError, zipfile.BadZipFile) as error:
        raise _make_unreadable_error(path, "a workbook", error) from None
    book = {name: sheet.fillna("") for name, sheet in book.items() if min(sheet.shape) >= 2}
    if not book:
        raise make_empty_table_error(path)
    top_rows = {name: book[name].head(SEARCHED_ROW_COUNT).to_numpy().tolist() for name in book}
    requested = [name for sheet in sheets for name in book if fold_text(name) == fold_text(sheet)]
    selected = requested
    if not sheets:
        selected = [
            name
            for name, rows in top_rows.items()
            if any(map(is_id_column, rows[find_header_row(rows, path, Audit())]))
        ]
    selected = selected or list(book)
    if len(selected) > 1 and not requested:
        raise InputError(
            f"{path} has the sheets {quote_names(selected)}: give --sheet for each to read.",
            "ambiguous_sheet",
            path=str(path),
            sheets=selected,
            option="--sheet",
        )
    if len(book) > len(selected):
        text = f"Read only the sheet {quote_names(selected)} of {path}."
        audit.add_note("sheets_selected", text, Topic.HOUSEKEEPING, sheets=selected)
    frames = {}
    for name in selected:
        header_index = find_header_row(top_rows[name], path, audit)
        body = book[name].iloc[header_index + 1 :]
        frames[name] = body.mask(body == "").set_axis(top_rows[name][header_index], axis=1)
    return frames


def read_parquet(path: Path) -> pd.DataFrame:
    """Read a Parquet file, with the types that it declares."""
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path) as file:
            limits.check_table_size(file.metadata.num_rows, file.metadata.num_columns, path)
            return file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise _make_unreadable_error(path, "Parquet", error) from None


def read_statistical_file(path: Path) -> pd.DataFrame:
    """Read a Stata, SPSS or SAS file. Value labels replace their codes."""
    import pyreadstat

    readers: dict[str, Callable] = {
        ".dta": pyreadstat.read_dta,
        ".sas7bdat": pyreadstat.read_sas7bdat,
    }
    read_file = readers.get(path.suffix.lower(), pyreadstat.read_sav)
    try:
        metadata = read_file(path, metadataonly=True)[1]
        limits.check_table_size(metadata.number_rows or 0, metadata.number_columns, path)
        frame, metadata = read_file(path)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise _make_unreadable_error(path, "a Stata, SPSS or SAS file", error) from None
    for column, labels in metadata.variable_value_labels.items():
        # Labels on only some values, such as a scale's ends, leave a column of numbers.
        if frame[column].dropna().isin(labels).mean() > 0.8:
            frame[column] = frame[column].astype(object).replace(labels)
    return frame


def _make_unreadable_error(path: Path, format_name: str, error: Exception) -> InputError:
    return InputError(
        f"{path} is not {format_name} ({normalise_text(error)}): save it again.",
        "unreadable_file",
        path=str(path),
    )
