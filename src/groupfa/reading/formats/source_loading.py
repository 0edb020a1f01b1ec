"""Read each path or DataFrame that the user gives into tables."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from groupfa.models.data.brain_regions import has_role, split_side
from groupfa.models.data.names import fold_text
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import create_progress_bar
from groupfa.reading.formats import bids, binary_tables, cat12, freesurfer, label_images
from groupfa.reading.formats.delimited_text import read_delimited
from groupfa.reading.formats.frames import make_table, merge_synonymous_columns
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Audit, Cause, Exclusion
from groupfa.reading.tabular.column_roles import get_role, is_id_column, normalise_name
from groupfa.reading.tabular.subject_table import Table

type Source = str | os.PathLike[str] | pd.DataFrame
type Sources = Source | Sequence[Source]

_UNSUPPORTED_SUFFIXES = (".pkl", ".pickle", ".rds", ".rdata", ".mat", ".nc", ".zip", ".gz")
_SCAN_READERS: dict[str, Callable[[Path], dict[str, float]]] = {
    "image": label_images.read_image,
    "stats": freesurfer.read_stats,
    "CAT12": cat12.read_roi_file,
}


def expand_sources(sources: Sources | None, option: str = "source") -> list[Path | pd.DataFrame]:
    """Return the sources as a flat list, with wildcards expanded."""
    if sources is None:
        return []
    if isinstance(sources, pd.DataFrame):
        return [sources]
    if isinstance(sources, str | os.PathLike):
        path = Path(os.path.expanduser(sources))
        if os.path.exists(path):
            return [path]
        if matches := sorted(glob.glob(str(path))):
            return list(map(Path, matches))
        raise InputError(
            f"{path} does not exist: check the path.", "file_not_found", path=str(path)
        )
    if not isinstance(sources, list | tuple):
        raise InputError(
            f"{option} is a {type(sources).__name__}: give paths or DataFrames.",
            "invalid_argument",
            option=option,
        )
    return [item for source in sources for item in expand_sources(source, option)]


@dataclass
class SourceReader:
    """Reads the sources of one call.

    Attributes:
        sheets, id_names, decimal: the user's `sheet`, `subject` and `decimal`.
        option_text: all options that may name a column, as one normalised name.
        sheets_read: the folded names of the sheets that have been read.
    """

    audit: Audit
    sheets: Sequence[str]
    id_names: Sequence[str]
    option_text: str
    decimal: str | None
    sheets_read: set[str] = field(default_factory=set)

    def read_tables(self, sources: list[Path | pd.DataFrame], is_clinical: bool) -> list[Table]:
        """Return a table for each tabular source, and one for each kind of per-scan file."""
        tables: list[Table] = []
        scan_files: dict[str, dict[Path, str]] = defaultdict(dict)  # each with its source's name
        sessions, unfinished = [], []
        for source in sources:
            if isinstance(source, pd.DataFrame):
                name = "the clinical table" if is_clinical else "the table"
                tables.append(make_table(source, name, self.audit))
            elif source.is_dir():
                if is_clinical and (frames := bids.read_dataset(source, self.audit)):
                    tables += [make_table(frame, str(source), self.audit) for frame in frames]
                    continue
                kind, paths, subjects = _search_directory(source)
                scan_files[kind] |= dict.fromkeys(paths, source.absolute().name)
                unfinished += subjects
            elif kind := _classify_scan_file(source):
                scan_files[kind][source] = source.absolute().parent.name
            elif bids.is_sessions_file(source):
                sessions.append(source)
            else:
                tables += self._read_file(source)
        if sessions:
            frame = bids.read_sessions(sessions, self.audit)
            tables.append(make_table(frame, "the sessions files", self.audit))
        kinds = [kind for kind in _SCAN_READERS if kind in scan_files]
        return [*(self._read_scans(k, scan_files[k], unfinished) for k in kinds), *tables]

    def _read_file(self, path: Path) -> list[Table]:
        frames = self._read_frames(path)
        self.sheets_read.update(map(fold_text, frames))
        tables = []
        for sheet, frame in frames.items():
            name = f"{path} (sheet {sheet})" if len(frames) > 1 else str(path)
            side = split_side(f"{sheet} sheet")[1] or split_side(f"{path.stem} file")[1]
            label = sheet if len(frames) > 1 else path.stem
            table = make_table(frame, name, self.audit)
            tables.append(replace(table, side=side, source_labels=label))
        return tables

    def _read_frames(self, path: Path) -> dict[str, pd.DataFrame]:
        """Return a file's frames by sheet name, which is blank if the format has no sheets."""
        suffix = path.suffix.lower()
        if suffix in _UNSUPPORTED_SUFFIXES:
            raise InputError(
                f"{path} is in a format that is not read: save it as CSV, xlsx or Parquet.",
                "unsupported_format",
                path=str(path),
            )
        if suffix in binary_tables.WORKBOOK_SUFFIXES:
            return binary_tables.read_workbook(path, self.sheets, self._is_id_column, self.audit)
        if suffix in binary_tables.PARQUET_SUFFIXES:
            return {"": binary_tables.read_parquet(path)}
        if suffix in binary_tables.STATISTICAL_SUFFIXES:
            return {"": binary_tables.read_statistical_file(path)}
        return {"": read_delimited(path, self.audit, self._is_used)}

    def _is_id_column(self, column: str) -> bool:
        return is_id_column(column) or normalise_name(column) in map(normalise_name, self.id_names)

    def _is_used(self, column: str) -> bool:
        name = normalise_name(column)
        is_named = bool(get_role(column)) or name.endswith("id") or name in self.option_text
        return is_named or self.decimal == ","  # a point then marks thousands

    def _read_scans(self, kind: str, files: dict[Path, str], unfinished: list[str]) -> Table:
        paths = list(files)
        if kind == "image":
            subjects = label_images.infer_subjects(paths)
        elif kind == "stats":
            freesurfer.check_same_pipeline(paths)
            subjects = list(map(freesurfer.get_subject, paths))
        else:
            subjects = list(map(cat12.get_subject, paths))
        table = _tabulate_scans(kind, dict(zip(paths, subjects, strict=True)), self.audit)
        table = replace(table, source_labels=dict(zip(subjects, files.values(), strict=True)))
        if kind == "image":
            return table.with_frame(table.frame.fillna(0.0))
        if kind != "stats":
            return table
        cause = str(Cause.UNFINISHED)
        exclusions = [Exclusion(subject, cause, cause) for subject in unfinished]
        table = replace(table, exclusions=(*exclusions, *table.exclusions))
        templates = [s for s, p in zip(subjects, paths, strict=True) if freesurfer.is_template(p)]
        return table.exclude_rows(table.ids.isin(templates), Cause.TEMPLATE)


def _classify_scan_file(path: Path) -> str:
    """Return a file's key in `_SCAN_READERS`, or a blank for a table."""
    if path.name.lower().endswith(label_images.IMAGE_SUFFIXES):
        return "image"
    return {".stats": "stats", ".xml": "CAT12"}.get(path.suffix.lower(), "")


def _search_directory(directory: Path) -> tuple[str, list[Path], list[str]]:
    """Return the kind and paths of a directory's scan files, and the subjects that lack theirs."""
    if paths := freesurfer.find_stats_files(directory):
        return "stats", paths, []
    subjects = [p for p in directory.iterdir() if p.is_dir() and not p.name.startswith("fsaverage")]
    limits.check_limit(len(subjects), limits.MAX_SUBJECTS, f"subjects in {directory}", "keep fewer")
    files = {subject: freesurfer.find_stats_files(subject) for subject in sorted(subjects)}
    if any(files.values()):
        unfinished = [
            subject.name
            for subject, paths in files.items()
            if not paths and any((subject / part).is_dir() for part in ("mri", "stats", "scripts"))
        ]
        return "stats", [path for paths in files.values() for path in paths], unfinished
    if paths := cat12.find_roi_files(directory):
        return "CAT12", paths, []
    if paths := label_images.find_images(directory):
        return "image", paths, []
    raise InputError(
        f"{directory} holds no SUBJECT/stats/aseg.stats, catROI files or label images: give a "
        "subjects directory, or name the tables in it.",
        "no_scan_files",
        path=str(directory),
    )


def _tabulate_scans(kind: str, subjects: dict[Path, str], audit: Audit) -> Table:
    """Return one row for each subject. A damaged file sets its subject aside."""
    rows: dict[str, dict[str, float]] = {subject: {} for subject in subjects.values()}
    failures: dict[str, list[str]] = defaultdict(list)
    for path, subject in create_progress_bar("Reading", len(subjects), "file", subjects.items()):
        try:
            measures = _SCAN_READERS[kind](path)
        except InputError as error:
            if len(rows) == 1:
                raise
            failures[subject].append(str(error).replace(str(path), path.name).rstrip("."))
            continue
        row = rows[subject]
        repeated = (name for name in row.keys() & measures.keys() if not has_role(name, "icv"))
        if any(row[name] != measures[name] for name in repeated):
            raise InputError(
                f"{path} measures {subject!r} a second time, with other values: give one file of "
                "each kind for a subject, or rename the subject.",
                "subject_measured_twice",
                path=str(path),
                subject=subject,
            )
        rows[subject] = row | {name: measures[name] for name in measures if name not in row}
    frame = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="subject"))
    table = Table(f"the {kind} files", merge_synonymous_columns(frame), audit)
    reasons = ["; ".join(failures[subject]) for subject in rows if subject in failures]
    return table.exclude_rows(table.ids.isin(failures), Cause.DAMAGED, reasons)
