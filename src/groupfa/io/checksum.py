"""A checksum at the end of a netCDF file.

It follows the HDF5 data, where netCDF readers do not look. So it covers every byte, is checked
before HDF5 parses any, and is gone from a file that another program has saved again.
"""

import hashlib
from enum import Enum, auto
from pathlib import Path

_HDF5_SIGNATURE, _TRAILER_PREFIX = b"\x89HDF\r\n\x1a\n", b"\ngroupfa sha256 "
_TRAILER_SIZE = len(_TRAILER_PREFIX) + 64
_BLOCK_SIZE = 2**20


class ChecksumStatus(Enum):
    ABSENT = auto()
    INTACT = auto()
    BROKEN = auto()


def write_with_checksum(content: memoryview, path: Path) -> None:
    """Write a netCDF file's bytes, and then their checksum."""
    with path.open("wb") as file:
        file.write(content)
        file.write(_TRAILER_PREFIX + hashlib.sha256(content).hexdigest().encode())


def verify_checksum(path: Path) -> ChecksumStatus:
    """Whether a file has a checksum, and whether its bytes still agree with it."""
    size = max(path.stat().st_size - _TRAILER_SIZE, 0)
    with path.open("rb") as file:
        head = file.read(48)
        file.seek(size)
        if not (tail := file.read()).startswith(_TRAILER_PREFIX):
            return (
                ChecksumStatus.BROKEN if _parse_hdf5_size(head) == size else ChecksumStatus.ABSENT
            )
        file.seek(0)
        digest = hashlib.sha256()
        for start in range(0, size, _BLOCK_SIZE):
            digest.update(file.read(min(_BLOCK_SIZE, size - start)))
    return (
        ChecksumStatus.INTACT
        if tail == _TRAILER_PREFIX + digest.hexdigest().encode()
        else ChecksumStatus.BROKEN
    )


def _parse_hdf5_size(head: bytes) -> int | None:
    """Where the HDF5 data end, by their own header. The place depends on the header's version."""
    if not head.startswith(_HDF5_SIGNATURE):
        return None
    return int.from_bytes(head[40:48] if head[8:9] == b"\0" else head[28:36], "little")
