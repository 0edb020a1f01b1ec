"""Save and load fits."""

from os import PathLike
from pathlib import Path

import h5py
import xarray as xr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.fit.fit_record import open_fit
from groupfa.analysis.fit.privacy import build_shareable_tree
from groupfa.analysis.fit.serialisation import FORMAT_VERSION
from groupfa.analysis.fit.single_precision import build_netcdf_encoding, restore_float64
from groupfa.io.atomic_output import require_writable, stage_file
from groupfa.io.checksum import ChecksumStatus, verify_checksum, write_with_checksum
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status


@show_status("Saving the fit")
@validate_arguments
def save(
    tree: xr.DataTree, path: str | PathLike[str], *, subjects: bool = True, overwrite: bool = False
) -> None:
    """Write a fit as netCDF, whole or not at all.

    Args:
        subjects: if False, the file holds only what may be shared, and can still predict. That is
            refused if a group or a covariate's level has so few subjects as to give one away.
        overwrite: whether to replace a file that groupfa wrote. No other file is ever replaced.
    """
    fit = open_fit(tree)
    path, inputs = Path(path).expanduser(), [] if subjects else list_source_files(tree)
    require_writable([path], overwrite, inputs)
    tree = fit.tree if subjects else build_shareable_tree(fit)
    with stage_file(path, overwrite, inputs) as scratch:
        write_netcdf(tree, scratch)


def write_netcdf(data: xr.DataTree | xr.Dataset, path: Path) -> None:
    """Write with a checksum. HDF5 only fills memory, since a full disk makes it crash."""
    types = build_netcdf_encoding(data) if isinstance(data, xr.DataTree) else {}
    with data.to_netcdf(engine="h5netcdf", encoding=types) as content:
        write_with_checksum(content, path)


def list_source_files(tree: xr.DataTree) -> list[Path]:
    """The file that a fit was loaded from, if there is one."""
    return [Path(source)] if (source := tree.encoding.get("source")) else []


def resolve_fit_path(path: str | PathLike[str]) -> Path:
    """The file that a path stands for: itself, or the `fit.nc` in it."""
    path = Path(path).expanduser()
    return path / "fit.nc" if path.is_dir() else path


@validate_arguments
def load(path: str | PathLike[str]) -> xr.DataTree:
    """Read a saved fit into memory. The path is the file, or the folder that holds `fit.nc`."""
    path = resolve_fit_path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist: check the path.", "fit_not_found", path=path)
    try:
        tree = open_fit(_read_tree(path)).tree
    except InputError:
        raise
    except BlockingIOError:
        raise InputError(
            f"{path} is locked by another program: close it there first.", "fit_locked", path=path
        ) from None
    except PermissionError:
        raise InputError(
            f"{path} may not be read: check its permissions, and that no program has it open.",
            "fit_not_readable",
            path=path,
        ) from None
    except (OSError, ValueError, LookupError, RuntimeError, TypeError, AttributeError) as error:
        cure = "restore a copy, or delete it and fit again"
        raise InputError(f"{path} is damaged: {cure}.", "fit_damaged", path=path) from error
    tree.encoding["source"] = str(path.resolve())
    return tree


@show_status("Opening the fit")
def _read_tree(path: Path) -> xr.DataTree:
    if verify_checksum(path) is ChecksumStatus.BROKEN:
        raise ValueError("the checksum is wrong")
    if not h5py.is_hdf5(path):
        raise InputError(
            f"{path} is not a saved fit, or its start is damaged: give a fit.nc.",
            "not_a_netcdf_file",
            path=path,
        )
    with h5py.File(path) as file:
        attributes = dict(file.attrs)
    if "format_version" not in attributes or "groupfa" not in str(attributes.get("versions")):
        raise InputError(
            f"{path} is not a fit that groupfa saved: give a fit.nc.", "not_a_saved_fit", path=path
        )
    if attributes["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} was written by a later groupfa: upgrade to open it.",
            "fit_format_too_new",
            path=path,
            version=attributes["format_version"],
        )
    tree = xr.load_datatree(path, engine="h5netcdf")
    restore_float64(tree)
    return tree
