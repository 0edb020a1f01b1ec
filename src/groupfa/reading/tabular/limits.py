"""The largest input that is accepted."""

from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.resources import get_memory_limit

MAX_SUBJECTS = 2_000_000
MAX_REGIONS = 2_000
MAX_GROUPS = 500
MAX_COLUMNS = 50_000
MAX_COVARIATES = 500
MAX_WORKBOOK_BYTES = 10**9
MAX_SUMMARY_BYTES = 2 * 10**9
MAX_STATS_BYTES = 10**7
MAX_VOXELS = 800**3

MIN_CELL_BYTES = 8  # in memory, however short the cell is in its file
# The file, its parsed columns, and the measurements before and after preparation.
_COPY_COUNT = 5


def check_limit(count: int, limit: int, quantity: str, remedy: str) -> None:
    """Raise if `count` exceeds `limit`."""
    if count > limit:
        raise InputError(
            f"{count:,} {quantity} is over the limit of {limit:,}: {remedy}.",
            "limit_exceeded",
            count=count,
            limit=limit,
        )


def get_max_file_bytes() -> int:
    """Return the size of the largest contents that can be prepared on this machine."""
    return get_memory_limit() // _COPY_COUNT


def check_memory(byte_count: int, path: object, remedy: str) -> None:
    """Raise if `byte_count` exceeds `get_max_file_bytes()`."""
    if byte_count > get_max_file_bytes():
        raise InputError(
            f"{path} needs about {_COPY_COUNT * byte_count / 1e9:.1f} GB of memory and this "
            f"machine has {get_memory_limit() / 1e9:.1f} GB: {remedy}.",
            "insufficient_memory",
            path=str(path),
        )


def check_table_size(row_count: int, column_count: int, path: object) -> None:
    """Raise if a table has too many rows, or too many cells for the memory."""
    check_limit(row_count, MAX_SUBJECTS, f"rows in {path}", "keep fewer rows")
    check_memory(MIN_CELL_BYTES * row_count * column_count, path, "remove unused columns or rows")
