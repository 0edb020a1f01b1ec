"""Report the modes that the sampler found, and how sure their weights are."""

import numpy as np
import xarray as xr

from groupfa.analysis.diagnostics.convergence_statistics import compute_convergence_statistics
from groupfa.models.base.mode_summary import ModeSummary
from groupfa.models.data.notes import Note
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.arrays import Floats, Integers

_MIN_DIAGNOSED_WEIGHT = (
    0.02  # a mode with fewer of the draws has too few visits for R-hat to mean anything
)


def build_modes_group(
    specification: Specification, modes: ModeSummary, visited: Integers
) -> xr.Dataset:
    """One entry for each mode. `visited` (chain, draw, block) indexes them.

    `weight` is the mode's share of the draws, with its Monte Carlo error. `log_weight` is the
    warm-up's own estimate, against the block's most visited mode.
    """
    block, log_weight, log_error, noise, starts = modes
    weight, error = _compute_mode_shares(visited, len(block))
    top = np.where(block[:, None] == block, weight, -1).argmax(axis=1)
    scope = specification.cohort.groups if block.any() else ("all groups",)
    noise_dims = specification.variables["noise_variance"].dims
    return xr.Dataset(
        {
            "scope": ("mode", [scope[b] for b in block]),
            "weight": ("mode", weight),
            "weight_error": ("mode", error),
            "log_weight": ("mode", log_weight - log_weight[top]),
            "log_weight_error": (
                "mode",
                np.where(top == np.arange(len(top)), 0, np.hypot(log_error, log_error[top])),
            ),
            "noise_variance": (("mode", *noise_dims), noise),
        },
        {"mode": np.arange(len(block))}
        | {dim: specification.coordinates[dim] for dim in noise_dims},
        {"starts": starts},
    )


def reweight_modes(modes: xr.Dataset, visited: Integers) -> xr.Dataset:
    """The same modes, with their shares of other draws."""
    weight, error = _compute_mode_shares(visited, modes.sizes["mode"])
    return modes.assign(weight=("mode", weight), weight_error=("mode", error))


def _compute_mode_shares(visited: Integers, modes: int) -> tuple[Floats, Floats]:
    inside = np.zeros((*visited.shape[:2], modes))
    np.put_along_axis(inside, visited.astype(int), 1, axis=-1)
    weight = inside.mean(axis=(0, 1))
    return weight, np.sqrt(
        weight * (1 - weight) / np.nan_to_num(compute_convergence_statistics(inside)[1], nan=1.0)
    )


def build_mode_indicators(modes: xr.Dataset, visited: Integers) -> dict[str, xr.DataArray]:
    """Whether each draw is in each mode that competes for them, as a variable to diagnose."""
    rivals = modes["mode"][
        (modes["weight"] > _MIN_DIAGNOSED_WEIGHT) & (modes["weight"] < 1 - _MIN_DIAGNOSED_WEIGHT)
    ].values
    if not len(rivals):
        return {}
    inside = (visited[..., None] == rivals).any(axis=-2) * 1.0
    return {"in_mode": xr.DataArray(inside, {"mode": rivals}, ("chain", "draw", "mode"))}


def list_unvisited_modes(modes: xr.Dataset) -> list[Note]:
    """A complaint for each mode that the warm-up found heavy and the chains did not enter."""
    missed = (modes["weight"] == 0) & (modes["log_weight"] > np.log(0.05))
    return [
        Note(
            f"mode {mode} may hold over 5% of the posterior, and no chain entered it",
            code="unvisited_mode",
            mode=int(mode),
        )
        for mode in modes["mode"][missed].values
    ]
