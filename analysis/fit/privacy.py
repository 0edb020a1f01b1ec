"""What may be passed on. Shared files are built from these lists, and nothing else goes in."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import xarray as xr

from groupfa.analysis.fit.assembly import compute_fingerprint
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.serialisation import (
    serialise_attributes,
    serialise_cohort,
)
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import quote_names
from groupfa.models.data.notes import Note
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.errors import InputError

# A variable of these groups is shared unless its term forbids that, if each of its dimensions is
# in `_SHARED_DIMS` or belongs to a variable that a term declares shareable.
_SHARED_GROUPS = ("posterior", "sample_stats", "diagnostics", "modes", "factors", "propensity")
_SHARED_DIMS = {"chain", "draw", "statistic", "mode", "block", "group", "region", "covariate"}
_SHARED_GROUP_ATTRIBUTES = (
    "sampling_time",
    "sampling_cpu_time",
    "thin",
    "inference_library",
    "starts",
)
_SHARED_CONSTANTS = ("centre", "scale", "count", "reference", "pairs")
_SHARED_ATTRIBUTES = (
    *("format_version", "structure", "priors", "versions"),
    *("seed", "sampler", "rotation", "interval", "converged", "verdict", "notes", "likelihood"),
    "comparison",
    "standing_notes",
    "note_codes",
)
_REDACTED_ATTRIBUTES = ("recipe", "flow", "reading_notes", "reading_topics")
_SHORT_LABEL = re.compile(r"[\w.+-]{1,4}")  # a label such as AD or 0.5, which is no free text


def list_public_notes(cohort: Cohort) -> list[Note]:
    """The notes that may be shared, in their public wording."""
    shared = (note for note in cohort.notes if note.public)
    return [
        Note.create_public(redact_text(cohort, note.public), note.topic, note.code)
        for note in shared
    ]


def get_public_flow(cohort: Cohort) -> dict[str, int]:
    """How many subjects were set aside for each cause. An early fit recorded only private ones."""
    if cohort.flow or not len(cohort.set_aside):
        return cohort.flow
    return {"for reasons that set_aside.csv gives": len(cohort.set_aside)}


def get_public_command(tree: xr.DataTree) -> str | None:
    """The command behind a fit, unless it was recorded as typed."""
    return tree.attrs["command"] if tree.attrs.get("command_is_public") else None


def build_public_group_names(cohort: Cohort) -> dict[str, str]:
    """Each group's name. Free text that few people share could say who they are."""
    sizes = dict(zip(cohort.groups, cohort.counts, strict=True))
    rare = [
        name
        for name, size in sizes.items()
        if size < MIN_SHAREABLE_COUNT and not _SHORT_LABEL.fullmatch(name)
    ]
    return {name: name for name in sizes} | {g: f"Small group {i}" for i, g in enumerate(rare, 1)}


def redact_text(cohort: Cohort, sentence: str) -> str:
    """One of groupfa's own sentences, with the public names of groups and covariates in it."""
    names = dict.fromkeys(_find_rare_levels(cohort), "a rare level") | build_public_group_names(
        cohort
    )
    labels = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{labels})(?!\w)", lambda found: names[found[0]], sentence)


def find_small_groups(cohort: Cohort) -> list[str]:
    """The groups in which some region's mean rests on so few people as to give theirs away."""
    labels, sizes = cohort.likeliest, cohort.counts
    return [
        name
        for index, name in enumerate(cohort.groups)
        if sizes[index] < MIN_SHAREABLE_COUNT or _has_few_measured(cohort, labels == index)
    ]


def find_rare_covariates(cohort: Cohort) -> list[str]:
    """The design's columns whose effects rest on few people, such as that of a site with one."""
    small = set(_find_rare_levels(cohort))
    if cohort.subjects and cohort.covariates:
        indicators = []
        for index, column in enumerate(cohort.design.T):
            values, counts = np.unique(column, return_counts=True)
            departing = column != values[counts.argmax()]
            if departing.sum() < MIN_SHAREABLE_COUNT or _has_few_measured(cohort, departing):
                small.add(cohort.covariates[index])
            elif len(values) == 2:
                indicators.append(index)
        small |= _find_isolating_indicators(cohort, indicators)
    return [name for name in cohort.covariates if name in small]


def require_shareable(cohort: Cohort) -> None:
    """Raise if a fit to this cohort would give a person's measurements away.

    Leaving the estimate out would not do: it follows from the others and the cohort's mean.
    """
    if small := find_small_groups(cohort):
        raise InputError(
            f"the fit cannot be shared, as fewer than {MIN_SHAREABLE_COUNT} people are measured "
            "in the group "
            f"{quote_names(small)}, whose mean gives theirs away: merge it or leave it out "
            "(--groups).",
            "group_too_small_to_share",
            groups=small,
        )
    if small := find_rare_covariates(cohort):
        raise InputError(
            f"the fit cannot be shared, as the effect of {quote_names(small)} rests on fewer than "
            f"{MIN_SHAREABLE_COUNT} people and gives their measurements away: merge rare levels, "
            "or leave "
            "those people out (--where).",
            "covariate_too_rare_to_share",
            covariates=small,
        )


def build_shareable_tree(fit: Fit) -> xr.DataTree:
    """The fit with nothing about any one person. It can still predict, simulate and be reported."""
    tree, specification, cohort = fit.tree, fit.specification, fit.cohort
    require_shareable(cohort)
    public = replace(
        cohort,
        recipe=cohort.recipe.to_shareable() if cohort.recipe else None,
        notes=tuple(list_public_notes(cohort)),
        flow=get_public_flow(cohort),
        set_aside=cohort.set_aside.iloc[:0],
        flags=cohort.flags.iloc[:0],
    )
    data, rebuilt = (
        serialise_cohort(public),
        serialise_attributes(replace(specification, cohort=public)),
    )
    groups = {
        name: _select_shareable(tree[name].to_dataset(), specification)
        for name in _SHARED_GROUPS
        if name in tree.children
    }
    groups |= {name: data[name] for name in ("set_aside", "flags")}
    constant = data["constant_data"]
    moments = ("sample_mean", "sample_covariance") if cohort.moments else ()
    groups["constant_data"] = constant[[*_SHARED_CONSTANTS, *moments]].assign_coords(
        covariate=constant["covariate"]
    )
    shared = _select_keys(tree.attrs, _SHARED_ATTRIBUTES) | _select_keys(
        rebuilt, _REDACTED_ATTRIBUTES
    )
    shared["fingerprint"] = compute_fingerprint(groups["posterior"])
    if command := get_public_command(tree):
        shared |= {"command": command, "command_is_public": 1}
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=shared), **groups})


def _select_shareable(group: xr.Dataset, specification: Specification) -> xr.Dataset:
    variables = specification.variables.values()
    dims = _SHARED_DIMS.union(*(x.dims for x in variables if x.is_shareable)) - {"subject"}
    kept = group.drop_vars([x.name for x in variables if not x.is_shareable], errors="ignore")
    kept = kept.drop_dims(set(kept.dims) - dims).reset_coords(drop=True).drop_attrs()
    return kept.assign_attrs(_select_keys(group.attrs, _SHARED_GROUP_ATTRIBUTES))


def _select_keys(named: dict, names: Collection[str]) -> dict:
    return {name: value for name, value in named.items() if name in names}


def _has_few_measured(cohort: Cohort, rows: np.ndarray) -> bool:
    measured = np.isfinite(cohort.values[rows]).sum(axis=0)
    return bool(((measured > 0) & (measured < MIN_SHAREABLE_COUNT)).any())


def _find_rare_levels(cohort: Cohort) -> list[str]:
    """The design's columns that are named after a label of few people. This needs no rows."""
    if (recipe := cohort.recipe) is None:
        return []
    share = dict(zip(recipe.covariates, recipe.design_centre, strict=True))
    rare = []
    for factor in (term[0] for term in recipe.terms if len(term) == 1):
        for index, level in enumerate(factor.levels[1:], start=1):
            name = f"{factor.column}[{level}]"
            count = factor.counts[index] if factor.counts else share[name] * cohort.counts.sum()
            rare += [name] * bool(round(count) < MIN_SHAREABLE_COUNT)
    return [name for name in recipe.covariates if any(f":{r}:" in f":{name}:" for r in rare)]


def _find_isolating_indicators(cohort: Cohort, indicators: list[int]) -> set[str]:
    """Indicators that together single out one or two people, as a site crossed with sex can."""
    members = cohort.likeliest[:, None] == np.arange(len(cohort.groups))
    design = np.hstack([cohort.design[:, indicators], members])
    influence = np.linalg.pinv(design)
    alone = np.einsum("ip,pi->i", design, influence) > 0.499
    alone &= members[:, cohort.counts >= MIN_SHAREABLE_COUNT].any(axis=1)
    if not (indicators and alone.any()):
        return set()
    strongest = np.abs(influence[: len(indicators), alone]).argmax(axis=0)
    return {cohort.covariates[indicators[index]] for index in strongest}
