"""Take a fit's draws out of its tree, by name."""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import xarray as xr

from groupfa.models.base.parameters import Parameters
from groupfa.models.base.variable import Values
from groupfa.models.definition.variables import build_parameters
from groupfa.models.runtime.arrays import Integers
from groupfa.models.runtime.threads import make_slices

SAMPLE_DIMS = ("chain", "draw")
_BATCH_SIZE = 5_000_000  # loadings
REPLICATE_COUNT = 400  # the draws from which a cohort is replicated for the predictive checks


class Likelihood(StrEnum):
    """Whose likelihood a fit has. It is the tree's attribute `likelihood`."""

    GROUPFA = "groupfa"
    CUSTOM = "custom"  # a user's model changed it
    UNKNOWN = "unknown"  # a user's trace came with no model, and may have another


def select_draw_indices(posterior: xr.Dataset, most: int | None) -> tuple[Integers, Integers]:
    """The chain and the position in it of all draws, or of `most` evenly spaced ones."""
    total = posterior.sizes["chain"] * posterior.sizes["draw"]
    chosen = np.linspace(0, total - 1, min(most or total, total)).round().astype(int)
    return np.divmod(chosen, posterior.sizes["draw"])


def extract_draws(posterior: xr.Dataset, most: int | None = None) -> Values:
    """Each variable of a posterior, with those draws on one leading axis."""
    where = select_draw_indices(posterior, most)
    whole = len(where[0]) == posterior.sizes["chain"] * posterior.sizes["draw"]
    arrays = {str(name): x.values for name, x in posterior.items() if x.dims[:2] == SAMPLE_DIMS}
    return {
        name: x.reshape(len(where[0]), *x.shape[2:]) if whole else x[where]
        for name, x in arrays.items()
    }


def iter_parameters(posterior: xr.Dataset, pairs: Integers) -> Iterator[Parameters]:
    """Yield the parameters in all the draws, in batches that take little memory."""
    values = extract_draws(posterior)
    for part in make_slices(len(values["loadings"]), _BATCH_SIZE // values["loadings"][0].size):
        yield build_parameters({name: x[part] for name, x in values.items()}, pairs)
