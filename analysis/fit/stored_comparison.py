"""Keep the table of a search in the chosen model's tree."""

import json

import pandas as pd
import xarray as xr


def store_comparison(tree: xr.DataTree, table: pd.DataFrame) -> None:
    """As JSON, since the columns are named after groups, which netCDF may not allow."""
    tree.attrs["comparison"] = json.dumps({"table": table.to_dict("tight"), "attrs": table.attrs})


def load_comparison(tree: xr.DataTree) -> pd.DataFrame | None:
    """The models that `analyse` tried, if this fit is its choice."""
    if "comparison" not in tree.attrs:
        return None
    stored = json.loads(tree.attrs["comparison"])
    table = pd.DataFrame.from_dict(stored["table"], orient="tight")
    table.attrs = stored["attrs"]
    return table
