"""Write files whole or not at all, and over nothing but groupfa's own earlier output."""

import errno
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

from groupfa.io import manifests
from groupfa.io.checksum import ChecksumStatus, verify_checksum
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
CSV_SUFFIXES = (".csv", ".txt", "")
_LOCK_SUFFIX, _STAGING_SUFFIX = ".groupfa-lock", ".groupfa-writing"
_NEVER_REPLACED = "so it is never replaced: move it, or write elsewhere."
_CONFLICT_MESSAGES = {
    "output_is_directory": "is a folder: give the name of a file to write.",
    "output_is_input": "is an input, and is never replaced: write elsewhere.",
    "output_modified": f"already exists and has changed since groupfa wrote it, {_NEVER_REPLACED}",
    "output_not_owned": f"already exists and has no checksum from groupfa, {_NEVER_REPLACED} "
    "Results of groupfa 0.1 have none; their fit.nc still opens.",
}


@dataclass(frozen=True)
class Output:
    """Files that are written together into one folder. Their names are paths within it.

    Attributes:
        name: `RESULTS_OUTPUT`, `INSPECTION_OUTPUT` or a single file's name.
            It names the manifest and the lock.
        overwrite: whether groupfa's own earlier files may be replaced.
        inputs: what the run reads, which is never replaced or deleted.
        superseded: files that may be replaced without `overwrite`, if they are groupfa's own.
    """

    folder: Path
    name: str
    overwrite: bool
    inputs: Collection[Path] = ()
    superseded: Collection[str] = ()

    def check(self, names: Iterable[str]) -> None:
        """Raise if files of these names could not be written."""
        names = list(names)
        for parent in {(self.folder / name).parent for name in names}:
            nearest = next(p for p in (parent, *parent.absolute().parents) if os.path.lexists(p))
            if not nearest.is_dir():
                raise InputError(
                    f"{nearest} is a file, and a folder is needed: write elsewhere.",
                    "not_a_directory",
                    path=nearest,
                )
            if not os.access(nearest, os.W_OK):
                raise InputError(
                    f"{nearest} cannot be written to: write to another folder.",
                    "directory_not_writable",
                    path=nearest,
                )
        taken = [name for name in names if os.path.lexists(self.folder / name)]
        for name in taken:
            if code := self._find_conflict(name):
                path = self.folder / name
                raise InputError(f"{path} {_CONFLICT_MESSAGES[code]}", code, path=path)
        if not self.overwrite and (own := [n for n in taken if n not in self.superseded]):
            raise InputError(
                f"{self.folder / own[0]} already exists: write elsewhere, or replace it with "
                "--overwrite (overwrite=True in Python).",
                "output_exists",
                path=self.folder / own[0],
                option="overwrite",
            )

    def list_removable(self, names: Iterable[str]) -> list[str]:
        """Those of these files that are groupfa's own and are not being read."""
        return [n for n in names if (self.folder / n).is_file() and not self._find_conflict(n)]

    @contextmanager
    def lock(self, patience: float) -> Iterator[None]:
        """Keep other runs from writing this output. Waits so many seconds for one to finish."""
        absent = list(takewhile(lambda p: not p.exists(), (self.folder, *self.folder.parents)))
        try:
            with self._translate_disk_full_error():
                self.folder.mkdir(parents=True, exist_ok=True)
            remove_abandoned_files(self.folder)
            with _acquire_lock(self.folder / f".{self.name}{_LOCK_SUFFIX}", patience):
                yield
        except Timeout:
            raise InputError(
                f"another groupfa run is writing to {self.folder}: wait, or write elsewhere.",
                "output_locked",
                path=self.folder,
            ) from None
        finally:
            with suppress(OSError):
                for made in absent:
                    made.rmdir()

    @contextmanager
    def stage(self, earlier: Collection[str] = ()) -> Iterator[Path]:
        """Yield a scratch folder, whose files move into place once all are written.

        The output must be locked. The `earlier` files go as the new ones arrive.
        """
        scratch = self.folder / f".{self.name}{_STAGING_SUFFIX}"
        try:
            with self._translate_disk_full_error():
                (scratch / "files").mkdir(parents=True)
                yield scratch / "files"
                self._commit(scratch, earlier)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _find_conflict(self, name: str) -> str | None:
        """Return the code for why an existing file may not be replaced, even with `overwrite`."""
        path = self.folder / name
        if path.is_dir():
            return "output_is_directory"
        if path.exists() and any(one.exists() and path.samefile(one) for one in self.inputs):
            return "output_is_input"
        if manifests.is_unmodified_output(self.folder, name):
            return None
        known = manifests.list_digests(self.folder, name)
        return "output_modified" if known else "output_not_owned"

    def _commit(self, scratch: Path, earlier: Collection[str]) -> None:
        files = scratch / "files"
        new = {p.relative_to(files).as_posix(): p for p in sorted(files.rglob("*")) if p.is_file()}
        self.check(new)
        stale = self.list_removable(name for name in earlier if name not in new)
        before = manifests.read_manifest(self.folder, self.name)
        after = {n: d for n, d in before.items() if n not in stale and (self.folder / n).exists()}
        # A file with a checksum of its own needs no manifest beside it.
        if list(new) != [self.name] or verify_checksum(new[self.name]) is not ChecksumStatus.INTACT:
            after |= {name: [manifests.hash_file(path)] for name, path in new.items()}
        if after:
            # Until the last file has moved, the old and the new are both groupfa's own.
            both = {
                name: [manifests.hash_file(self.folder / name)] for name in self.list_removable(new)
            }
            both |= {name: [manifests.hash_file(self.folder / name)] for name in stale}
            during = {n: both.get(n, []) + after.get(n, []) for n in both | after}
            (scratch / "during").write_text(json.dumps(during), encoding="utf-8")
            (scratch / "after").write_text(json.dumps(after, indent=1), encoding="utf-8")
        manifest = manifests.get_manifest_path(self.folder, self.name)
        moves = [(path, self.folder / name) for name, path in new.items()]
        moves = [(scratch / "during", manifest), *moves, (scratch / "after", manifest)]
        for _, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
        try:
            _replace_files([self.folder / name for name in stale], moves)
        except KeyboardInterrupt:  # stopping halfway would mix two runs
            _replace_files([self.folder / name for name in stale], moves)
            raise

    @contextmanager
    def _translate_disk_full_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRNOS:
                raise
            cure = "free some space, or write elsewhere."
            raise OSError(error.errno, f"there is no room in {self.folder}: {cure}") from None


def _replace_files(stale: list[Path], moves: list[tuple[Path, Path]]) -> None:
    for path in stale:
        path.unlink(missing_ok=True)
    for source, target in moves:
        if source.exists():
            os.replace(source, target)


@contextmanager
def _acquire_lock(lock: Path, patience: float) -> Iterator[None]:
    """Hold an output's lock. Its scratch folder can then only be one that a killed run left."""
    with FileLock(lock, timeout=patience):
        try:
            shutil.rmtree(
                str(lock).removesuffix(_LOCK_SUFFIX) + _STAGING_SUFFIX, ignore_errors=True
            )
            yield
        finally:
            with suppress(OSError):  # on Windows, filelock itself removes it
                lock.unlink()


def remove_abandoned_files(folder: Path) -> None:
    """Delete the locks and scratch directories that killed runs left in `folder`."""
    for lock in folder.glob(f".*{_LOCK_SUFFIX}"):
        with (
            suppress(OSError),
            _acquire_lock(lock, 0),
        ):  # one that is held raises Timeout, an OSError
            pass


def require_writable(paths: Iterable[Path], overwrite: bool, inputs: Collection[Path] = ()) -> None:
    """Raise, before any work is done, if `stage_file` would refuse one of these paths."""
    for path in paths:
        Output(path.parent, path.name, overwrite, inputs).check([path.name])


def require_suffix(path: Path, suffixes: Collection[str]) -> None:
    """Raise if the suffix of `path` is not that of a format that can be written to it."""
    if path.suffix.lower() not in suffixes:
        supported = [suffix for suffix in suffixes if suffix]
        raise InputError(
            f"{path} does not name a supported format: end it in {' or '.join(supported)}.",
            "unsupported_suffix",
            path=path,
            supported=supported,
        )


@contextmanager
def stage_file(path: Path, overwrite: bool, inputs: Collection[Path] = ()) -> Iterator[Path]:
    """Yield the name to write one file under. It moves to `path` once it is whole."""
    output = Output(path.parent, path.name, overwrite, inputs)
    with output.lock(patience=600), output.stage() as folder:
        yield folder / path.name


@show_status("Writing a table")
def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table in which no text can be taken for a formula by a spreadsheet."""
    safe = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        safe[column] = _escape_formulas(table[column])
    safe.columns = pd.Index(_escape_formulas(table.columns.to_series()))
    safe.to_csv(path, index=False, float_format="%.8g")


def _escape_formulas(cells: pd.Series) -> pd.Series:
    return cells.astype("string").str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
