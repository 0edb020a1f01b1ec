"""What a reader of a fit must be told, in plain sentences that name no subject."""

import numpy as np
import xarray as xr

from groupfa.analysis.base.draws import extract_draws
from groupfa.analysis.base.plain_names import format_group_names
from groupfa.analysis.diagnostics.convergence_statistics import find_worst_statistics
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import format_count
from groupfa.models.data.notes import Note
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.arrays import Floats

MIN_STABILITY = 0.9
_MAX_NAMED_GROUPS = 4
_NO_SEARCH_NOTE = Note(
    "No search for other modes was made, and a chain stays in the one where it starts.",
    code="no_mode_search",
)


def format_verdict(diagnostics: xr.Dataset, complaints: list[Note], advice: str) -> str:
    """Whether the sampler converged, and on what evidence."""
    if complaints:
        return f"NOT CONVERGED: {'; '.join(complaints)}. Do not rely on these results. {advice}"
    found = {
        statistic: value for statistic, (value, _) in find_worst_statistics(diagnostics).items()
    }
    return (
        f"Converged: the largest R-hat is {found['r_hat']:.3f}, and the smallest effective sample "
        f"sizes are {found['ess_bulk']:.0f} (bulk) and {found['ess_tail']:.0f} (tail)."
    )


def list_fit_notes(specification: Specification, groups: dict[str, xr.Dataset]) -> list[Note]:
    """Notes on the modes, weak factors, variances near zero, small groups and the switches."""
    posterior, factors = groups["posterior"], groups["factors"]
    notes = [_describe_modes(groups["modes"])] if "modes" in groups else [_NO_SEARCH_NOTE]
    plain = format_group_names(specification.cohort)
    shaky = ~factors["stable"].to_pandas().rename(plain)
    if shaky.any(axis=None):
        where = {
            factor: ", ".join(own.index[own])
            if own.sum() <= _MAX_NAMED_GROUPS
            else f"{own.sum()} groups"
            for factor, own in shaky.items()
            if own.any()
        }
        names = "; ".join(f"factor {factor} in {own}" for factor, own in where.items())
        text = (
            f"Not recognisably the same factor in every draw: {names}. Such loadings are less "
            "certain than quantities that no rotation affects."
        )
        notes.append(Note(text, code="unstable_factors", factors=list(where)))
    noise = posterior["noise_variance"]
    low = 0.2 * noise.mean(["chain", "draw"]) > np.quantile(noise.values, 0.025, axis=(0, 1))
    if regions := list_flagged_entries(low, plain):
        text = (
            f"The noise variance may be zero for {', '.join(regions)}: the data "
            "cannot tell how much of that variation is noise."
        )
        notes.append(Note(text, code="noise_near_zero", regions=regions))
    notes += _describe_small_groups(specification.cohort, factors["prior_share"].values)
    values = extract_draws(posterior)
    values |= {str(name): x.values for name, x in groups.get("subjects", {}).items()}
    return notes + [
        note for term in specification.terms for note in term.describe_posterior(values)
    ]


def list_flagged_entries(mask: xr.DataArray, groups: dict[str, str] | None = None) -> list[str]:
    """The labels of the true entries of an array by region, or by group and region."""
    index = mask.to_series().loc[lambda entries: entries].index
    return [
        f"{key[1]} in {groups[key[0]] if groups else key[0]}"
        if isinstance(key, tuple)
        else str(key)
        for key in index
    ]


def _describe_small_groups(cohort: Cohort, prior_share: Floats) -> list[Note]:
    regions, counts, names = (
        len(cohort.regions),
        cohort.counts,
        [*format_group_names(cohort).values()],
    )
    small = np.flatnonzero((counts <= regions) | (prior_share > 0.2))
    if np.isnan(prior_share).any() and len(small):
        text = (
            f"No more subjects than regions are in {format_count(len(small), 'group')}, whose "
            "loadings may rest on the prior."
        )
    elif len(small) > _MAX_NAMED_GROUPS:
        text = (
            f"{len(small)} groups have {counts[small].min()} to {counts[small].max()} subjects for "
            f"{regions} regions: their loadings keep {prior_share[small].min():.0%} to "
            f"{prior_share[small].max():.0%} of the prior's variance."
        )
    else:
        return [
            Note(
                f"{names[g]} has {counts[g]} subjects for {regions} regions: its loadings keep "
                f"{prior_share[g]:.0%} of the prior's variance.",
                code="loadings_rest_on_prior",
                groups=[cohort.groups[g]],
            )
            for g in small
        ]
    return [Note(text, code="loadings_rest_on_prior", groups=[cohort.groups[g] for g in small])]


def _describe_modes(modes: xr.Dataset) -> Note:
    found, scopes = modes.sizes["mode"], len(np.unique(modes["scope"]))
    heavy = modes.isel(mode=(modes["weight"] >= 0.01) & (modes["weight"] <= 0.99))
    opening = f"A search from {modes.attrs['starts']} starts found"
    each = " in each group" if scopes > 1 else ""
    if found == scopes:
        return Note(f"{opening} one mode{each}.", code="one_mode")
    if not heavy.sizes["mode"]:
        text = f"{opening} {found} modes; one{each} holds over 99% of the posterior."
        return Note(text, code="one_dominant_mode", mode_count=found)
    shares = ", ".join(
        f"{weight:.0%} ± {error:.0%}" + (f" of {scope}" if scopes > 1 else "")
        for weight, error, scope in zip(
            *(heavy[name].values for name in ("weight", "weight_error", "scope")), strict=True
        )
    )
    text = f"{opening} {found} modes, which share the posterior: {shares}. Intervals span them all."
    return Note(text, code="several_modes", mode_count=found)
