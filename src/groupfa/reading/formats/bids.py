"""Read the `participants.tsv` and `sessions.tsv` files of a BIDS data set."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from groupfa.reading.formats.delimited_text import read_delimited
from groupfa.reading.tabular.audit import Audit

_SESSIONS_FILE = re.compile(r"(sub-[^_]+)_sessions\.tsv")
_ID_COLUMN = "participant_id"


def is_sessions_file(source: object) -> bool:
    """Return True for one participant's `sub-*_sessions.tsv`."""
    return isinstance(source, Path) and bool(_SESSIONS_FILE.fullmatch(source.name))


def read_sessions(paths: Sequence[Path], audit: Audit) -> pd.DataFrame:
    """Concatenate sessions files, whose participant is only in their names."""
    frames = [
        read_delimited(path, audit).assign(**{_ID_COLUMN: path.name.partition("_")[0]})
        for path in paths
    ]
    return pd.concat(frames, ignore_index=True)


def read_dataset(directory: Path, audit: Audit) -> list[pd.DataFrame]:
    """Return a data set's participants and sessions. A column in both is the sessions'."""
    frames = []
    if (path := directory / "participants.tsv").is_file():
        frames.append(read_delimited(path, audit))
    if paths := sorted(directory.glob("sub-*/sub-*_sessions.tsv")):
        sessions = read_sessions(paths, audit)
        shared = sessions.columns.drop(_ID_COLUMN)
        frames = [*(frame.drop(columns=shared, errors="ignore") for frame in frames), sessions]
    return frames
