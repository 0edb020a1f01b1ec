"""Read a delimited text file into a frame, interpreting as little as possible."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from groupfa.models.data.brain_regions import find_measure
from groupfa.models.data.names import format_count, normalise_text
from groupfa.models.runtime.errors import InputError
from groupfa.reading.formats.header_rows import SEARCHED_ROW_COUNT, count_filled, find_header_row
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.subject_table import make_empty_table_error

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
_SAMPLE_CHARACTERS = 10_000
_MIN_THREADED_BYTES = 2**22
# Numbers that a float represents without loss, which excludes 007 and long serial numbers.
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,14})(\.\d*([eE][+-]?\d+)?)?$"


def read_delimited(
    path: Path, audit: Audit, is_used: Callable[[str], bool] = lambda column: True
) -> pd.DataFrame:
    """Read a text table. Used columns, other than brain measures, stay text to keep IDs intact."""
    limits.check_memory(path.stat().st_size, path, "remove unused columns or rows")
    content = _read_as_utf8(path)
    delimiters = ",;\t|"
    if path.suffix.lower() not in (".csv", ".tsv"):  # in those, a space is part of a cell
        content, delimiters = _remove_padding(content), delimiters + " "
    lines = list(
        islice(io.TextIOWrapper(io.BytesIO(content), "utf-8", "replace"), SEARCHED_ROW_COUNT)
    )
    delimiter = _detect_delimiter(lines, delimiters, path)
    try:
        rows = list(csv.reader(lines, delimiter=delimiter))
    except csv.Error as error:
        raise _make_unreadable_error(path, str(error)) from None
    header_index = find_header_row(rows, path, audit)
    header = _align_header(rows[header_index], rows[header_index + 1 :], path)
    limits.check_table_size(content.count(b"\n") - header_index - 1, len(header), path)
    table = _parse_rows(content, path, header, header_index, delimiter)
    unused = [i for i, name in enumerate(header) if i and not (find_measure(name) or is_used(name))]
    frame = _convert_to_frame(table, unused)
    _check_quotes_closed(frame, delimiter, path)
    return frame.set_axis(pd.Index(header, dtype=object), axis=1)


def _read_as_utf8(path: Path) -> bytes:
    import chardet

    content = path.read_bytes()
    detected = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
    if detected["encoding"] is None:
        raise _make_unreadable_error(path, "it is not text")
    if detected["encoding"] != "utf-8":
        content = content.decode(detected["encoding"], "replace").lstrip("\ufeff").encode()
    return content.replace(b"\0", b"")


def _remove_padding(content: bytes) -> bytes:
    """Reduce runs of spaces to one. A Qdec table also has comment lines, and aligns with tabs."""
    content = content.replace("\xa0".encode(), b" ")
    if re.match(rb"(\s*#.*\n)*\s*fsid[ \t]", content):
        content = re.sub(rb"(?m)^[ \t]*#.*\n?", b"", content).replace(b"\t", b" ")
    if b"  " not in content:
        return content
    return re.sub(rb"(?m)^ +| +(?=[ \r\n]|\Z)", b"", content)


def _detect_delimiter(lines: list[str], delimiters: str, path: Path) -> str:
    import clevercsv

    lines = [line for line in lines if line.strip() and not line.startswith("# ")]
    if len(lines) < 2:
        raise make_empty_table_error(path)
    sample = "".join(lines[: 3 + _SAMPLE_CHARACTERS // max(map(len, lines))])
    try:
        dialect = clevercsv.Detector().detect(sample, delimiters=list(delimiters))
    except clevercsv.Error as error:
        raise _make_unreadable_error(path, normalise_text(error)) from None
    if dialect is None or not dialect.delimiter:
        raise _make_unreadable_error(path, "no commas, semicolons or tabs separate its columns")
    return dialect.delimiter


def _align_header(header: list[str], body: list[list[str]], path: Path) -> list[str]:
    """Return one name for each cell of a data row."""
    body = [row for row in body if any(map(str.strip, row))]
    if not body:
        raise make_empty_table_error(path)
    width = Counter(map(len, body)).most_common(1)[0][0]
    limits.check_limit(width, limits.MAX_COLUMNS, f"columns in {path}", "remove unused columns")
    if all(len(row) == len(header) + 1 for row in body) and any(row[-1].strip() for row in body):
        return ["", *header]  # R writes no name over its row names
    if any(count_filled(row[len(header) :]) for row in body) or count_filled(header[width:]):
        return header
    return (header + [""] * width)[:width]


def _parse_rows(
    content: bytes, path: Path, header: list[str], header_index: int, delimiter: str
) -> pa.Table:
    """Parse the rows below the header. Columns are named by their indices."""
    ragged_rows = []
    names = [str(index) for index in range(len(header))]
    has_quotes = content.find(b'"', content.find(b"\n") + 1) >= 0  # parsing is faster without

    def handle_ragged_row(row: Any) -> str:
        if not row.text.strip(delimiter + " \t\x1a`") or row.text.startswith("# "):
            return "skip"
        ragged_rows.append(row)
        return "error"

    def parse_content(measure_type: pa.DataType) -> pa.Table:
        text_type = pa.large_string()
        types = [measure_type if find_measure(name) else text_type for name in header]
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(
                column_names=names,
                skip_rows_after_names=header_index + 1,
                # A block holds a chunk of every column, so a wide table needs long blocks.
                block_size=max(2**21, 4096 * len(header)),
                use_threads=len(content) > _MIN_THREADED_BYTES,
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handle_ragged_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                null_values=["", "NA", "n/a", "N/A"],
                strings_can_be_null=True,
            ),
        )

    try:
        try:
            return parse_content(pa.float64())
        except pa.ArrowInvalid:
            return parse_content(pa.large_string())  # some measure needs more than a cast
    except pa.ArrowInvalid as error:
        if not ragged_rows:
            raise _make_unreadable_error(path, normalise_text(error)) from None
        row = ragged_rows[0]
        location = f"row {row.number}" if row.number else "a row"  # threads do not count rows
        raise InputError(
            f"{path}: {location} ({row.text[:30]!r}) has "
            f"{format_count(row.actual_columns, 'cell')} and the table has {row.expected_columns} "
            "columns: correct or remove the row, or copy the file again if it is truncated.",
            "ragged_row",
            path=str(path),
            row=row.number,
        ) from None


def _convert_to_frame(table: pa.Table, unused: list[int]) -> pd.DataFrame:
    """Convert to pandas. The `unused` columns become one block of floats and one of objects.

    Every later selection of rows then costs the same for thousands of them as for two.
    """
    used = sorted(set(range(table.num_columns)) - set(unused))
    blocks = [table.select(used).to_pandas(split_blocks=True).set_axis(used, axis=1)]
    if not (unused and table.num_rows):
        return table.to_pandas() if unused else blocks[0]
    cells = pa.concat_arrays([c for column in table.select(unused).columns for c in column.chunks])
    is_number = compute.match_substring_regex(cells, _PLAIN_NUMBER).fill_null(True)
    is_numeric = is_number.to_numpy(zero_copy_only=False).reshape(len(unused), -1).all(axis=1)
    for mask, cell_type in ((is_numeric, pa.float64()), (~is_numeric, pa.large_string())):
        selected = cells if mask.all() else cells.filter(np.repeat(mask, table.num_rows))
        values = selected.cast(cell_type).to_numpy(zero_copy_only=False, writable=True)
        matrix = values.reshape(-1, table.num_rows).T
        columns = np.array(unused)[mask]
        blocks.append(pd.DataFrame(matrix, columns=columns, dtype=values.dtype, copy=False))
    return pd.concat(blocks, axis=1).sort_index(axis=1)


def _check_quotes_closed(frame: pd.DataFrame, delimiter: str, path: Path) -> None:
    """Raise if a stray quotation mark in the last column has absorbed the rows below it."""
    cells = frame.iloc[:, -1]
    if cells.dtype.kind == "f":
        return
    cells = cells.astype("string")
    for cell in cells[cells.str.contains("\n", regex=False, na=False)]:
        first_line, *other_lines = cell.splitlines()
        if any(line.count(delimiter) == frame.shape[1] - 1 for line in other_lines):
            raise InputError(
                f"{path} has a quotation mark before {first_line[:30]!r} that is not closed on "
                "its line: remove or close it.",
                "unclosed_quote",
                path=str(path),
                value=first_line[:30],
            )


def _make_unreadable_error(path: Path, cause: str) -> InputError:
    return InputError(
        f"{path} cannot be read as a table ({cause}): save it as CSV, TSV, xlsx or Parquet.",
        "unreadable_file",
        path=str(path),
    )
