"""Hidden lists of the files that groupfa wrote in a folder, with their SHA-256 digests.

A folder's results have one manifest, its inspection another, and each single file its own, so
that people and jobs who share a folder never write to the same one.
"""

import hashlib
import json
from pathlib import Path

from groupfa.io.checksum import ChecksumStatus, verify_checksum

RESULTS_OUTPUT, INSPECTION_OUTPUT = "results-folder", "inspection-folder"

type Manifest = dict[str, list[str]]  # by a file's path within the folder


def get_manifest_path(folder: Path, output: str) -> Path:
    return folder / f".{output}.groupfa"


def read_manifest(folder: Path, output: str) -> Manifest:
    """What an output lists within its folder. A manifest that cannot be read shows nothing."""
    try:
        listed = json.loads(get_manifest_path(folder, output).read_bytes())
        return {
            name: list(digests)
            for name, digests in listed.items()
            if not Path(name).anchor and ".." not in Path(name).parts
        }
    except OSError, ValueError, AttributeError, TypeError:
        return {}


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def list_digests(folder: Path, name: str) -> list[str]:
    """Every digest that this folder's manifests give for one file."""
    outputs = (RESULTS_OUTPUT, INSPECTION_OUTPUT, Path(name).name)
    return [one for output in outputs for one in read_manifest(folder, output).get(name, [])]


def is_unmodified_output(folder: Path, name: str) -> bool:
    """Whether groupfa wrote this file, and nobody has changed it since."""
    path = folder / name
    if path.is_symlink() or not path.is_file():
        return False
    if verify_checksum(path) is ChecksumStatus.INTACT:
        return True
    digests = list_digests(folder, name)
    return bool(digests) and hash_file(path) in digests
