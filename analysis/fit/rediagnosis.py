"""Update what a fit derives from its draws, after those were sliced or edited."""

import json

import numpy as np
import xarray as xr
from pandas.errors import InvalidIndexError

from groupfa.analysis.alignment.labelling import label_draws
from groupfa.analysis.base.draws import SAMPLE_DIMS
from groupfa.analysis.diagnostics.convergence_statistics import (
    diagnose_draws,
    list_convergence_failures,
)
from groupfa.analysis.diagnostics.mode_weights import (
    build_mode_indicators,
    list_unvisited_modes,
    reweight_modes,
)
from groupfa.analysis.fit import serialisation
from groupfa.analysis.fit.assembly import (
    MORE_DRAWS_ADVICE,
    build_derived_groups,
    build_verdict_attributes,
    compute_fingerprint,
    list_divergence_failures,
    select_reported_variables,
)
from groupfa.models.data.notes import Note
from groupfa.models.runtime.errors import InputError

_GROUPS_BY_DRAW = ("log_likelihood", "log_prior", "posterior_predictive")


def rediagnose_tree(tree: xr.DataTree) -> None:
    """If the draws were sliced or edited, update all that rests on them, in place.

    What only a user's model could compute again is kept for unchanged draws, and else dropped.
    """
    posterior = tree["posterior"].to_dataset()
    if tree.attrs["fingerprint"] == compute_fingerprint(posterior):
        return
    _require_whole_fit(posterior, tree.attrs["fingerprint"])
    specification = serialisation.deserialise_specification(tree)
    groups = {name: group.to_dataset() for name, group in tree.children.items()}
    groups = _select_current_groups(groups)
    drawn = {
        str(name): x.values for name, x in posterior.items() if name in specification.variables
    }
    derived = label_draws(specification, drawn, None).data_vars
    posterior = posterior.assign({name: x.variable for name, x in derived.items()})

    groups["posterior"], watched, complaints = (
        posterior,
        select_reported_variables(specification, posterior),
        [],
    )
    if "modes" in groups and "sample_stats" in groups:
        visited = groups["sample_stats"]["mode"].values
        groups["modes"] = reweight_modes(groups["modes"], visited)
        watched |= build_mode_indicators(groups["modes"], visited)
        complaints = list_unvisited_modes(groups["modes"])
    groups["diagnostics"] = diagnose_draws(watched)
    complaints += list_convergence_failures(groups["diagnostics"]) + list_divergence_failures(
        groups.get("sample_stats", {})
    )
    if not tree.attrs["converged"]:  # leaving out a chain does not make the others right
        text = "the draws were taken from a fit that had not converged"
        complaints = complaints or [Note(text, code="source_not_converged")]
    fresh = build_derived_groups(specification, groups, tree.attrs, 1)
    groups |= fresh | {"factors": groups["factors"].assign(fresh["factors"].data_vars)}
    tree.attrs = tree.attrs | build_verdict_attributes(
        specification, groups, tree.attrs, complaints, MORE_DRAWS_ADVICE
    )
    tree.children = {name: xr.DataTree(group) for name, group in groups.items()}


def _require_whole_fit(posterior: xr.Dataset, before: str) -> None:
    if not (
        {"loadings", "means", "noise_variance"} <= set(posterior)
        and compute_fingerprint(posterior).split()[0] == before.split()[0]
        and posterior["loadings"].dims[:2] == SAMPLE_DIMS
        and posterior.sizes["draw"] >= 4
    ):
        raise InputError(
            "this is only part of a fit: select nothing but chains and 4 or more draws, with "
            "lists or slices, as in tree.sel(chain=[0]), and take any other part from the result.",
            "partial_fit",
        )


def _select_current_groups(groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """The groups that follow the posterior, cut to its draws, and without those that are stale."""
    posterior, kept = groups["posterior"], dict(groups)
    where = {dim: posterior[dim].values for dim in SAMPLE_DIMS}
    for name in {"sample_stats", *_GROUPS_BY_DRAW} & set(groups):
        try:
            same = all(np.array_equal(groups[name][dim], own) for dim, own in where.items())
            kept[name] = groups[name] if same else groups[name].sel(where)
        except KeyError, InvalidIndexError:
            del kept[name]
    before = kept.get("sample_stats", xr.Dataset()).get("checksum")
    names = [] if before is None else json.loads(before.attrs["variables"])
    edited = before is not None and not (
        set(names) <= set(posterior)
        and np.allclose(before, compute_draw_checksums(posterior[names]), 1e-12)
    )
    if edited or before is None or list(before.shape) != json.loads(before.attrs["shape"]):
        kept.pop("replicates", None)
    return {name: x for name, x in kept.items() if not (edited and name in _GROUPS_BY_DRAW)}


def compute_draw_checksums(posterior: xr.Dataset) -> xr.DataArray:
    """A number for each draw, which slicing keeps and editing changes."""
    sines = posterior.map(lambda x: np.sin(x + 1.0).sum(x.dims[2:]))
    total = sum(sines.data_vars.values())
    described = {"variables": list(posterior.data_vars), "shape": np.shape(total)}
    return (
        xr.DataArray(total)
        .drop_attrs()
        .assign_attrs({name: json.dumps(x) for name, x in described.items()})
    )
