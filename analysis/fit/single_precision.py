"""Very large posteriors keep seven digits, which halves their file and loses nothing in saving."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

_MAX_FLOAT64_BYTES = 100_000_000  # bytes of draws
_COMPRESSION = {"zlib": True, "complevel": 1, "shuffle": True}


def round_to_float32(posterior: xr.Dataset, arrays: Iterable[np.ndarray]) -> None:
    """Round in place some arrays that belong to a posterior, if that is large."""
    for values in arrays if posterior.nbytes > _MAX_FLOAT64_BYTES else ():
        values[:] = values.astype(np.float32)


def build_netcdf_encoding(tree: xr.DataTree) -> dict[str, dict[str, dict[str, object]]]:
    """How netCDF stores the draws that single precision holds exactly."""

    def stored(draws: xr.DataArray) -> dict[str, object]:
        if not all((chain.astype(np.float32) == chain).all() for chain in draws.values):
            return {}
        # Loadings have every sign and size, so that they hardly compress.
        return {"dtype": "f4", **({} if "factor" in draws.dims else _COMPRESSION)}

    large = tree["posterior"].dataset.nbytes > _MAX_FLOAT64_BYTES
    return {
        f"/{group}": {str(name): stored(x) for name, x in tree[group].data_vars.items()}
        for group in (_list_rounded_groups(tree) if large else ())
    }


def restore_float64(tree: xr.DataTree) -> None:
    """Undo `build_netcdf_encoding` in a tree that was read back."""
    for group in _list_rounded_groups(tree):
        for name, draws in list(tree[group].data_vars.items()):
            if draws.dtype == np.float32:
                tree[f"{group}/{name}"] = draws.astype(float)


def _list_rounded_groups(tree: xr.DataTree) -> list[str]:
    """The groups that may have been rounded. A user's own draws never are."""
    own = tree.attrs["sampler"] != "pymc"
    return [group for group in ("posterior", "log_likelihood") if own and group in tree.children]
