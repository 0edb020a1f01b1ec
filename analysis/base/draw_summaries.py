"""Posterior summaries of labelled draws, and contrasts between groups."""

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.base.draws import SAMPLE_DIMS
from groupfa.models.runtime.threads import make_slices

_MAX_GROUP_PAIRS = 45
_BATCH_SIZE = 250_000  # numbers, which then stay in the processor's cache


def summarise_draws(draws: xr.DataArray, interval: float) -> pd.DataFrame:
    """The posterior mean, sd and equal-tailed interval of every entry."""
    own = draws.isel(chain=0, draw=0, drop=True)
    values = draws.transpose(*SAMPLE_DIMS, ...).values.reshape(-1, own.size)
    places = np.array([1 - interval, 1 + interval]) / 2 * (len(values) - 1)
    below, columns = places.astype(int), np.empty((4, own.size))
    for part in make_slices(own.size, _BATCH_SIZE // len(values)):
        ordered = np.array(values[:, part].T, float, order="C")
        ordered.sort()  # several times faster than the selection that `quantile` makes
        low, high = ordered[:, below], ordered[:, np.minimum(below + 1, len(values) - 1)]
        bounds = low + (high - low) * (places - below)
        columns[:, part] = ordered.mean(axis=1), ordered.std(axis=1, ddof=1), *bounds.T
    table = pd.DataFrame(index=[0])
    if own.dims:
        table = own.to_dataframe("mean").reset_index().drop(columns="entry", errors="ignore")
    return table.assign(**dict(zip(("mean", "sd", "lower", "upper"), columns, strict=True)))


def subtract_reference(draws: xr.DataArray, reference: str) -> xr.DataArray:
    """Each other group less the reference group."""
    return draws.drop_sel(group=reference) - draws.sel(group=reference, drop=True)


def iter_reference_contrasts(draws: xr.DataArray, reference: str) -> Iterator[xr.DataArray]:
    """`subtract_reference`, for as many groups at a time as take little memory."""
    # Calling it would copy each part twice, once with the reference and once without.
    others, base = draws["group"].values != reference, draws.sel(group=reference, drop=True)
    for part in make_slices(others.sum(), 20 * _BATCH_SIZE // base.size):
        yield draws.isel(group=np.flatnonzero(others)[part]) - base


def compare_group_pairs(
    draws: xr.DataArray, measure: Callable[..., np.ndarray], dims: tuple[str, ...], reference: str
) -> xr.DataArray:
    """A function of each pair of groups, or if those are many, of each with the reference."""
    pairs = list(combinations(draws["group"].values, 2))
    if len(pairs) > _MAX_GROUP_PAIRS:
        pairs = [pair for pair in pairs if reference in pair]
    values = [measure(draws.sel(group=a).values, draws.sel(group=b).values) for a, b in pairs]
    labels: dict[str, object] = {dim: draws[dim] for dim in dims if dim in draws.coords}
    labels["groups"] = [f"{a} & {b}" for a, b in pairs]
    return xr.DataArray(np.stack(values, axis=2), labels, (*SAMPLE_DIMS, "groups", *dims))
