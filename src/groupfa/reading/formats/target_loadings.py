"""Read a table of target loadings."""

from pathlib import Path

import numpy as np
import pandas as pd

from groupfa.models.runtime.errors import InputError
from groupfa.reading.formats.delimited_text import read_delimited
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.cell_parsing import parse_labels, parse_numbers


def read_target(path: Path) -> pd.DataFrame:
    """Read a table with regions in its first column and a column for each factor. Blanks are 0."""
    frame = read_delimited(path, Audit())
    regions = frame.iloc[:, 0].astype(str).str.strip()
    has_region = (parse_labels(regions) != "").to_numpy()
    columns, names = [], []
    for factor in range(1, frame.shape[1]):
        cells = frame.iloc[has_region, factor]
        values, is_text = parse_numbers(cells)
        if is_text.any():
            raise InputError(
                f"{path}: column {cells.name!r} has {cells[is_text].iloc[0]!r}. A target has "
                "regions in its first column and only numbers after it: mend the cell or column.",
                "invalid_target",
                path=str(path),
                column=cells.name,
            )
        if not np.isnan(values).all():
            columns.append(np.nan_to_num(values))
            names.append(str(cells.name).strip())
    return pd.DataFrame(dict(enumerate(columns)), index=regions[has_region]).set_axis(names, axis=1)
