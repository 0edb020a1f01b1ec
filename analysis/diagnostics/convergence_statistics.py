"""Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021).

ArviZ takes one quantity at a time, which for a few hundred costs more than the sampling. So they
are first computed together here, and ArviZ then gives the figures of the worst, on which the
verdict rests.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy.special import ndtri

from groupfa.models.data.notes import Note
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.threads import make_slices, map_in_threads

STATISTICS = ("r_hat", "ess_bulk", "ess_tail")
MAX_R_HAT = 1.01
MIN_ESS = 400
_BATCH_SIZE = 32  # quantities, whose draws then stay in the processor's cache


def diagnose_draws(draws: Mapping[str, xr.DataArray], cores: int = 1) -> xr.Dataset:
    """Each variable's diagnostics along `statistic`. They are NaN for a constant."""
    results = {}
    for name, variable in draws.items():
        values = variable.transpose("chain", "draw", ...).values
        table = compute_convergence_statistics(values.reshape(*values.shape[:2], -1), cores)
        own = variable.isel(chain=0, draw=0, drop=True)
        results[name] = xr.DataArray(
            table.reshape(3, *own.shape), own.coords, ("statistic", *own.dims)
        )
    diagnostics = xr.Dataset(results, {"statistic": list(STATISTICS)})
    for index, statistic in enumerate(STATISTICS):
        if found := _find_worst_entry(diagnostics, index):
            name, place = found
            series = draws[name].transpose(..., "chain", "draw").values[place]
            diagnostics[name].values[index, *place] = _compute_with_arviz(statistic, series)
    return diagnostics


@np.errstate(invalid="ignore")  # a mode's indicator can be constant once it is folded
def _compute_with_arviz(statistic: str, series: Floats) -> float:
    from arviz_stats.base import array_stats

    if statistic == "r_hat":  # ArviZ gives none for one chain, though its halves can be compared
        return array_stats.rhat(
            series if len(series) > 1 else series[0, : series.size // 2 * 2].reshape(2, -1)
        )
    if statistic == "ess_bulk":
        return array_stats.ess(series)
    return array_stats.ess(series, method="tail", prob=(0.05, 0.95))


def compute_convergence_statistics(values: np.ndarray, cores: int = 1) -> Floats:
    """R-hat, bulk ESS and tail ESS, (3, quantity), of draws (chain, draw, quantity)."""
    chains, draws, quantities = values.shape
    half, table = draws // 2, np.full((3, quantities), np.nan)

    def fill(batch: Integers) -> None:
        series = np.ascontiguousarray(np.moveaxis(values[..., batch], -1, 0), dtype=float)
        split = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
        flat = split.reshape(len(batch), -1)
        scores, ordered = _compute_normal_scores(flat)
        median = (ordered[:, chains * half - 1] + ordered[:, chains * half]) / 2
        folded = _compute_normal_scores(np.abs(flat - median[:, None]))[0]
        scores, folded = scores.reshape(split.shape), folded.reshape(split.shape)
        if draws % 2:
            ordered = np.sort(series.reshape(len(batch), -1))
        cuts = ordered[:, (np.array([0.05, 0.95]) * (chains * draws - 1)).astype(int)]
        with np.errstate(invalid="ignore", divide="ignore"):
            table[0, batch] = np.fmax(_compute_r_hat(scores), _compute_r_hat(folded))
            table[1, batch] = _compute_ess(scores)
            table[2, batch] = np.fmin(
                *(_compute_ess(split <= cut[:, None, None]) for cut in cuts.T)
            )

    varying = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 1e-12)
    map_in_threads(fill, [varying[part] for part in make_slices(len(varying), _BATCH_SIZE)], cores)
    return table


def _compute_normal_scores(rows: Floats) -> tuple[Floats, Floats]:
    """The normal quantiles of each row's ranks, and the sorted rows. Ties share their mean rank."""
    size = rows.shape[1]
    order, ordered = _sort_rows(rows)
    ranks = np.arange(1.0, size + 1)
    quantiles = np.tile(ndtri((ranks - 3 / 8) / (size + 1 / 4)), (len(rows), 1))
    for i in np.flatnonzero((ordered[:, 1:] == ordered[:, :-1]).any(axis=1)):
        edges = np.flatnonzero(np.concatenate([[True], ordered[i, 1:] != ordered[i, :-1], [True]]))
        runs = np.diff(edges)
        tied = np.repeat(runs > 1, runs)
        middle = np.repeat((edges[:-1] + edges[1:] + 1)[runs > 1] / 2, runs[runs > 1])
        quantiles[i, tied] = ndtri((middle - 3 / 8) / (size + 1 / 4))
    scores = np.empty(rows.size)
    scores[order] = quantiles
    return scores.reshape(rows.shape), ordered


def _sort_rows(rows: Floats) -> tuple[Integers, Floats]:
    """The flat indices that sort each row, and the sorted rows.

    Each value's place rides through a sort in its last bits, which is faster than `argsort`.
    Neighbours that differ only in those bits are put right afterwards.
    """
    size = rows.shape[1]
    places = (1 << size.bit_length()) - 1
    marked = (rows.view(np.int64) & ~places | np.arange(size)).view(float)
    marked.sort(axis=1)
    order = (marked.view(np.int64) & places) + size * np.arange(len(rows))[:, None]
    ordered = rows.ravel()[order]
    for i in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1)):
        again = ordered[i].argsort(kind="stable")  # which is quick on a nearly sorted row
        order[i], ordered[i] = order[i, again], ordered[i, again]
    return order, ordered


def _compute_chain_moments(series: np.ndarray) -> tuple[Floats, Floats, Floats]:
    """The centred chains, the variance within them, and the estimate of the whole variance."""
    draws, means = series.shape[-1], series.mean(axis=-1)
    centred = series - means[..., None]
    within = np.vecdot(centred, centred).mean(axis=-1) / (draws - 1)
    return centred, within, within * (draws - 1) / draws + means.var(axis=-1, ddof=1)


def _compute_r_hat(series: Floats) -> Floats:
    _, within, total = _compute_chain_moments(series)
    return np.sqrt(total / within)


def _compute_ess(series: np.ndarray) -> Floats:
    """Geyer's initial monotone sequence. Each lag is computed only for those that need it."""
    centred, within, total = _compute_chain_moments(series)
    count, chains, draws = series.shape
    time, ceiling, active = np.full(count, -1.0), np.full(count, np.inf), np.arange(count)

    def correlation(lag: int) -> Floats:
        covariance = (
            np.vecdot(centred[..., lag:], centred[..., : draws - lag]).mean(axis=-1) / draws
        )
        return 1 - (within[active] - covariance) / total[active]

    for lag in range(0, draws - 1, 2):
        even = correlation(lag) if lag else np.ones(count)
        pair = even + correlation(lag + 1)
        going = (pair > 0) & (lag + 4 < draws)
        ceiling[active] = np.minimum(ceiling[active], pair)
        time[active] += np.where(
            going, 2 * ceiling[active], np.where(pair < 0, np.maximum(even, 0), even)
        )
        if not going.all():
            active, centred = active[going], centred[going]
        if not len(active):
            break
    size = chains * draws
    return np.where(total > 0, size / np.maximum(time, 1 / np.log10(size)), size)


def _find_worst_entry(diagnostics: xr.Dataset, index: int) -> tuple[str, tuple[int, ...]] | None:
    """The variable and the entry of it at which one statistic is worst."""
    highest, found = -np.inf, None
    for name, variable in diagnostics.data_vars.items():
        badness = variable.values[index] * (1 if index == 0 else -1)
        badness = np.nan_to_num(badness, nan=-np.inf, posinf=np.inf, neginf=-np.inf)
        if badness.max() > highest:
            place = np.unravel_index(badness.argmax(), badness.shape)
            highest, found = badness.max(), (str(name), tuple(map(int, place)))
    return found


def find_worst_statistics(diagnostics: xr.Dataset) -> dict[str, tuple[float, str]]:
    """For each statistic its worst value, and the name of the quantity that has it."""
    worst_of = dict.fromkeys(STATISTICS, (np.nan, "nothing"))
    for index, statistic in enumerate(STATISTICS):
        if found := _find_worst_entry(diagnostics, index):
            entry = diagnostics[found[0]][index, *found[1]]
            # The verdict is shared, so it omits the ID in a user's variable by subject.
            dims = [dim for dim in diagnostics[found[0]].dims[1:] if dim != "subject"]
            where = ", ".join(str(entry[dim].item()) for dim in dims)
            worst_of[statistic] = float(entry), f"{found[0]}[{where}]".removesuffix("[]")
    return worst_of


def list_convergence_failures(diagnostics: xr.Dataset) -> list[Note]:
    """Each way in which the draws miss the standard for convergence."""
    found = find_worst_statistics(diagnostics)
    (r_hat, where), missed = found["r_hat"], []
    if not r_hat <= MAX_R_HAT:
        text = f"R-hat is {r_hat:.3f} for {where}, above {MAX_R_HAT}"
        missed.append(Note(text, code="high_r_hat", quantity=where, value=r_hat))
    for statistic, kind in (("ess_bulk", "bulk"), ("ess_tail", "tail")):
        size, where = found[statistic]
        if not size >= MIN_ESS:
            text = f"{kind} ESS is {size:.0f} for {where}, below {MIN_ESS}"
            missed.append(Note(text, code=f"low_{statistic}", quantity=where, value=size))
    return missed
