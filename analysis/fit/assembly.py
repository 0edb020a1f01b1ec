"""Assemble a fit's tree from aligned draws, whichever sampler made them."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from groupfa.analysis.alignment.factor_matching import compute_stability
from groupfa.analysis.alignment.labelling import UNALIGNED, Rotation, get_rotation_name
from groupfa.analysis.base.draws import SAMPLE_DIMS, Likelihood, extract_draws, iter_parameters
from groupfa.analysis.diagnostics import verdict
from groupfa.analysis.fit import serialisation
from groupfa.analysis.fit.single_precision import round_to_float32
from groupfa.analysis.scores.propensity import compute_log_ratios, fit_propensity
from groupfa.analysis.scores.subject_scores import choose_subject_draw_count, summarise_subjects
from groupfa.models.base.variable import Alignment
from groupfa.models.data.notes import Note
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import (
    build_parameters,
)
from groupfa.models.likelihood.density import Density

MORE_DRAWS_ADVICE = "Ask for more draws."
_MAX_POINTWISE_SIZE = 20_000_000  # draws times subjects kept in the tree's log_likelihood
_MAX_DIVERGENT_SHARE = 0.01


def select_reported_variables(
    specification: Specification, posterior: xr.Dataset
) -> dict[str, xr.DataArray]:
    """The variables that are diagnosed and tabled."""
    hidden = {name for name, x in specification.variables.items() if not x.is_reported}
    return {
        str(name): x
        for name, x in posterior.data_vars.items()
        if name not in hidden and UNALIGNED not in x.attrs and x.dims[:2] == SAMPLE_DIMS
    }


def list_divergence_failures(statistics: Mapping[Any, Any]) -> list[Note]:
    """A complaint if NUTS diverged too often."""
    share = float(np.mean(statistics.get("diverging", 0)))
    if share <= _MAX_DIVERGENT_SHARE:
        return []
    return [Note(f"{share:.0%} of the transitions diverged", code="divergences", share=share)]


def assemble_tree(
    specification: Specification,
    groups: dict[str, xr.Dataset],
    settings: Mapping[str, Any],
    rotation: Rotation,
    complaints: list[Note],
    advice: str = MORE_DRAWS_ADVICE,
    cores: int = 1,
) -> xr.DataTree:
    """The whole tree.

    Args:
        groups: `posterior` and `diagnostics`, and whatever else the sampler has to show.
        settings: the attributes `seed`, `sampler`, `interval` and `likelihood`, and any
            `standing_notes`: JSON of the notes that do not rest on the draws, with `note_codes`.
        complaints: each reason for which the draws are not converged.
    """
    cohort = specification.cohort
    groups = (
        groups | serialisation.serialise_cohort(cohort) | {"propensity": fit_propensity(cohort)}
    )
    groups |= build_derived_groups(specification, groups, settings, cores)
    if isinstance(rotation, xr.DataArray):
        groups["factors"]["target"] = rotation.reset_coords(drop=True)
        groups["factors"].update(rotation.reset_coords().drop_vars("target"))
    attributes = serialisation.serialise_attributes(specification) | dict(settings)
    attributes |= build_verdict_attributes(specification, groups, settings, complaints, advice)
    attributes["rotation"] = get_rotation_name(rotation)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})


def compute_fingerprint(posterior: xr.Dataset) -> str:
    """The shape of one draw's loadings, and a checksum of all the draws."""
    checksum = 0
    for name in sorted(map(str, posterior.data_vars)):
        values = np.ascontiguousarray(posterior[name].values)
        checksum = zlib.crc32(values.data, zlib.crc32(repr(values.shape).encode(), checksum))
    shape = (posterior.sizes.get(dim) for dim in ("group", "region", "factor"))
    return f"{'x'.join(map(str, shape))} {checksum:08x}"


def build_verdict_attributes(
    specification: Specification,
    groups: dict[str, xr.Dataset],
    settings: Mapping[Any, Any],
    complaints: list[Note],
    advice: str,
) -> dict[str, Any]:
    standing = serialisation.deserialise_notes(settings, "standing_notes")
    return {
        "converged": int(not complaints),
        "verdict": verdict.format_verdict(groups["diagnostics"], complaints, advice),
        **serialisation.serialise_notes(standing + verdict.list_fit_notes(specification, groups)),
        "fingerprint": compute_fingerprint(groups["posterior"]),
    }


def build_derived_groups(
    specification: Specification,
    groups: dict[str, xr.Dataset],
    settings: Mapping[Any, Any],
    cores: int,
) -> dict[str, xr.Dataset]:
    """The groups `factors`, and if the likelihood is groupfa's `subjects` and `log_likelihood`."""
    cohort, posterior = specification.cohort, groups["posterior"]
    made, subjects = (
        {"factors": _build_factors_group(specification, posterior)},
        len(cohort.subjects),
    )
    if settings["sampler"] == "pymc":  # its prior is the user's own
        made["factors"]["prior_share"] *= np.nan
    if not subjects or settings["likelihood"] != Likelihood.GROUPFA:
        return made

    few = extract_draws(posterior, choose_subject_draw_count(int(cohort.counts.sum())))
    made["subjects"] = summarise_subjects(
        Density(build_parameters(few, specification.pairs)),
        cohort,
        compute_log_ratios(groups["propensity"], cohort.design),
        settings["interval"],
        cores,
    )
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    if subjects * chains * draws <= _MAX_POINTWISE_SIZE:
        parts = map(Density, iter_parameters(posterior, specification.pairs))
        everyone = np.arange(subjects)
        pointwise = np.vstack(
            [part.compute_pointwise(specification, everyone, cores) for part in parts]
        )
        round_to_float32(posterior, [pointwise])
        made["log_likelihood"] = xr.Dataset(
            {"measurements": (("chain", "draw", "subject"), pointwise.reshape(chains, draws, -1))},
            {
                "chain": posterior["chain"],
                "draw": posterior["draw"],
                "subject": list(cohort.subjects),
            },
        )
    return made


def _build_factors_group(specification: Specification, posterior: xr.Dataset) -> xr.Dataset:
    values, dims = extract_draws(posterior), ("group", "factor")
    steady, prior = compute_stability(values["loadings"]), specification.priors.loading_scale**2
    kept = extract_draws(posterior, 1000)["loadings"].var(axis=0).mean(axis=(1, 2))
    kept *= specification.sizes.factor_count / prior
    factors = xr.Dataset(
        {
            "stability": (dims, steady),
            "stable": (dims, steady >= verdict.MIN_STABILITY),
            "prior_share": ("group", np.minimum(kept, 1)),
        }
    )
    for name, variable in specification.variables.items():
        if variable.alignment is Alignment.PRINCIPAL_AXES:
            # A factor that has shrunk away points in a new direction in each draw.
            is_present = compute_stability(values[name]) >= verdict.MIN_STABILITY
            dims = "group", variable.dims[-1]
            factors[f"{name.removesuffix('_loadings')}_present"] = dims, is_present
    return factors.assign_coords({dim: posterior[dim] for dim in factors.dims})
