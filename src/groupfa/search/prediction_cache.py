"""The directory in which a search caches each model's predictions, so that it can resume."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import xarray as xr

from groupfa.io.atomic_output import remove_abandoned_files, stage_file
from groupfa.io.checksum import ChecksumStatus, verify_checksum
from groupfa.io.storage import write_netcdf

KEY_LENGTH = 12
# The name alone identifies an entry, since a damaged one has no valid checksum.
_ENTRY_NAME = re.compile(rf".+-K-\d+-[0-9a-f]{{{KEY_LENGTH}}}\.nc")


@dataclass
class PredictionCache:
    """One file for each model. It is path-like, so `analyse` and `ladder` take it as `folder`.

    Attributes:
        requested: the entries that this run has looked up.
    """

    directory: Path
    requested: set[Path] = field(default_factory=set)

    def __fspath__(self) -> str:
        return str(self.directory)

    def load_entry(self, model_name: str, key: str) -> xr.Dataset | None:
        """Return the cached predictions, or None. An entry that fails its checksum is deleted."""
        self.requested.add(path := self._get_path(model_name, key))
        if not path.is_file():
            return None
        if verify_checksum(path) is ChecksumStatus.INTACT:
            return xr.load_dataset(path, engine="h5netcdf")
        logging.getLogger("groupfa").warning("%s is damaged, and is computed again.", path)
        path.unlink()
        return None

    def save_entry(self, model_name: str, key: str, predictions: xr.Dataset) -> None:
        with stage_file(self._get_path(model_name, key), overwrite=True) as scratch:
            write_netcdf(predictions, scratch)

    def remove_unused_entries(self) -> None:
        """Delete the entries of earlier runs, which may hold another cohort's IDs."""
        remove_abandoned_files(self.directory)
        for path in set(self.directory.glob("*.nc")) - self.requested:
            if _ENTRY_NAME.fullmatch(path.name) and path.is_file():
                path.unlink()

    def _get_path(self, model_name: str, key: str) -> Path:
        return self.directory / f"{re.sub(r'\W+', '-', model_name)}-{key}.nc"
