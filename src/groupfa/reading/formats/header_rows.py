"""Find the row of column names in a text table or a worksheet."""

from pathlib import Path

from groupfa.models.data.names import format_count
from groupfa.models.data.notes import Topic
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.subject_table import make_empty_table_error

SEARCHED_ROW_COUNT = 40


def find_header_row(rows: list[list[str]], path: Path, audit: Audit) -> int:
    """Return the index of the header, below any title, export details or spanning headings."""
    widths = [0 if row and row[0].startswith("# ") else count_filled(row) for row in rows]
    wide_rows = [index for index, width in enumerate(widths) if 2 * width > max(widths)]
    if not wide_rows:
        raise make_empty_table_error(path)
    header = wide_rows[0]
    for index in wide_rows[1:]:
        if any(map(_is_number, rows[index])):
            break
        # A spanning heading leaves gaps. A blank first cell is only an unnamed index.
        if widths[index] > widths[header] + (0 if rows[header][0].strip() else 1):
            header = index
    if count := sum(1 for row in rows[:header] if count_filled(row)):
        audit.add_public_note(
            "title_rows_skipped",
            f"Skipped {format_count(count, 'line')} above a table's column names.",
            Topic.HOUSEKEEPING,
            count=count,
        )
    return header


def count_filled(row: list[str]) -> int:
    """Return the number of cells that are not blank."""
    return len(row) - list(map(str.strip, row)).count("")


def _is_number(cell: str) -> bool:
    return cell.strip().lstrip("-").replace(",", "").replace(".", "").isdigit()
