"""Keep the cohort, the switches and the priors in the tree, and take them out again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.models.base.priors import Priors
from groupfa.models.data.cohort import Cohort, FollowUp, Moments
from groupfa.models.data.notes import Note
from groupfa.models.data.recipe import Recipe
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.errors import InputError

FORMAT_VERSION = 2
ARVIZ_GROUP_DIM = "subject_group"  # the dimension's name in the copy that `predictive` makes
_PACKAGES = ("groupfa", "numpy", "scipy", "numba", "pandas", "xarray", "arviz", "pymc", "nutpie")
_TABLE_GROUPS = ("set_aside", "flags")
OUTDATED_MODEL_NOTE = Note(
    "This fit let the measurements choose who is in which group, with some subjects as anchors, "
    "which can manufacture differences: it should be fitted again.",
    code="outdated_membership_model",
)


def serialise_attributes(specification: Specification) -> dict[str, Any]:
    """What was fitted, as netCDF can hold it: numbers, text, and JSON for the rest."""
    described = {
        "structure": specification.structure,
        "priors": asdict(specification.priors),
        "recipe": specification.cohort.recipe.to_json() if specification.cohort.recipe else {},
        "flow": specification.cohort.flow,
        "reading_topics": [
            [note.topic, note.public, note.code] for note in specification.cohort.notes
        ],
        "reading_notes": specification.cohort.notes,
        "versions": _get_versions(),
    }
    as_text = {
        key: json.dumps(value, default=lambda x: x.tolist()) for key, value in described.items()
    }
    return {"format_version": FORMAT_VERSION, **as_text}


@cache
def _get_versions() -> dict[str, str]:
    return {name: version(name) for name in _PACKAGES}


def serialise_cohort(cohort: Cohort) -> dict[str, xr.Dataset]:
    """The cohort, as groups of the tree. Other clinical columns are left out."""
    labels = {"region": list(cohort.regions), "group": list(cohort.groups)}
    constant = xr.Dataset(
        {
            "centre": ("region", cohort.centre),
            "scale": ("region", cohort.scale),
            "count": ("group", cohort.counts),
            "reference": cohort.reference,
            "pairs": (("possible_pair", "side"), np.array(cohort.pairs, dtype=int).reshape(-1, 2)),
        },
        labels | {"covariate": np.array(cohort.covariates, dtype=str)},
    )
    groups = {name: _serialise_table(getattr(cohort, name), name) for name in _TABLE_GROUPS}
    if cohort.moments is not None:
        constant["sample_mean"] = ("group", "column"), cohort.moments.mean
        constant["sample_covariance"] = (
            ("group", "column", "other_column"),
            cohort.moments.covariance,
        )
        return {"constant_data": constant, **groups}
    constant.coords["subject"] = list(cohort.subjects)
    constant["label"] = "subject", cohort.labels
    constant["design"] = ("subject", "covariate"), cohort.design
    if cohort.probabilities is not None:
        constant["given_probability"] = ("subject", "group"), cohort.probabilities
    if follow_up := cohort.follow_up:
        dims = ["subject"] * 3 + [("region", "other_region"), ()]
        groups["follow_up"] = xr.Dataset(
            {name: (own, x) for own, (name, x) in zip(dims, vars(follow_up).items(), strict=True)}
        )
    # A column's name may be one that netCDF does not allow.
    groups["background"] = xr.Dataset(
        {
            f"column_{index}": ("subject", _to_netcdf_array(cells), {"name": name})
            for index, (name, cells) in enumerate(cohort.background.items())
        }
    )
    observed = xr.Dataset(
        {"measurements": (("subject", "region"), cohort.values)},
        {name: constant[name] for name in ("subject", "region")},
    )
    return {"constant_data": constant, "observed_data": observed, **groups}


def _to_netcdf_array(cells: pd.Series) -> np.ndarray:
    return cells.to_numpy(float) if cells.dtype.kind in "biuf" else cells.fillna("").to_numpy(str)


def _serialise_table(table: pd.DataFrame, name: str) -> xr.Dataset:
    return xr.Dataset({c: (f"{name}_row", np.array(table[c], dtype=str)) for c in table})


def require_fit(tree: object) -> None:
    """Raise unless this is a tree that groupfa made."""
    if not isinstance(tree, xr.DataTree) or "format_version" not in tree.attrs:
        raise InputError(
            "this is not a groupfa fit: pass the result of fit() or load(), or give a PyMC "
            "trace to from_pymc().",
            "not_a_fit",
        )
    if ARVIZ_GROUP_DIM in tree["posterior"].dims:
        raise InputError(
            "this is the copy that predictive() made for ArviZ: pass the fit itself.",
            "predictive_copy",
        )


def deserialise_specification(tree: xr.DataTree) -> Specification:
    """What a tree was fitted to."""
    require_fit(tree)
    constant = tree["constant_data"].to_dataset()

    def names(dim: str) -> tuple[str, ...]:
        return tuple(constant[dim].values.tolist()) if dim in constant.coords else ()

    def array(name: str, *shape: int) -> np.ndarray:
        return constant[name].values if name in constant else np.empty(shape, dtype=int)

    regions, moments = len(names("region")), None
    if "sample_mean" in constant:
        moments = Moments(array("count"), array("sample_mean"), array("sample_covariance"))
    has_rows = "observed_data" in tree.children
    cohort = Cohort(
        values=tree["observed_data"].dataset["measurements"].values
        if has_rows
        else np.empty((0, regions)),
        labels=array("label", 0),
        design=array("design", 0, len(names("covariate"))).astype(float),
        subjects=names("subject"),
        regions=names("region"),
        groups=names("group"),
        centre=array("centre"),
        scale=array("scale"),
        covariates=names("covariate"),
        pairs=tuple(map(tuple, array("pairs").tolist())),
        reference=int(constant["reference"]),
        probabilities=array("given_probability") if "given_probability" in constant else None,
        moments=moments,
        follow_up=_deserialise_follow_up(tree),
        withheld=None if has_rows or moments else array("count"),
        recipe=Recipe.from_json(saved) if (saved := json.loads(tree.attrs["recipe"])) else None,
        notes=deserialise_reading_notes(tree),
        flow=json.loads(tree.attrs.get("flow", "{}")),
        background=_deserialise_background(tree),
        set_aside=_deserialise_table(tree["set_aside"]),
        flags=_deserialise_table(tree["flags"]),
    )
    structure, priors = (json.loads(tree.attrs[key]) for key in ("structure", "priors"))
    priors.pop("reliability_strength", None)  # format 1
    return Specification(cohort, structure, Priors(**priors))


def deserialise_reading_notes(tree: xr.DataTree) -> tuple[Note, ...]:
    """The notes of the cohort that a tree was fitted to."""
    texts = json.loads(tree.attrs["reading_notes"])
    details = json.loads(tree.attrs.get("reading_topics", "[]")) or [()] * len(texts)
    return tuple(Note(text, *own) for text, own in zip(texts, details, strict=True))


def serialise_notes(notes: Sequence[Note]) -> dict[str, str]:
    """Return the attributes `notes`, a JSON list of sentences, and `note_codes`, by sentence."""
    return {"notes": json.dumps(notes), "note_codes": json.dumps({n: n.code for n in notes})}


def deserialise_notes(attrs: Mapping[Any, Any], name: str = "notes") -> list[Note]:
    """Return the notes in the attribute `name`. One that was saved without a code is `uncoded`."""
    codes = {OUTDATED_MODEL_NOTE: OUTDATED_MODEL_NOTE.code} | json.loads(
        attrs.get("note_codes", "{}")
    )
    return [
        Note(text, code=codes.get(text, "uncoded")) for text in json.loads(attrs.get(name, "[]"))
    ]


def _deserialise_follow_up(tree: xr.DataTree) -> FollowUp | None:
    if "follow_up" not in tree.children:
        return None
    stored: dict[Any, Any] = {name: x.values[()] for name, x in tree["follow_up"].data_vars.items()}
    return FollowUp(**stored)


def _deserialise_background(tree: xr.DataTree) -> pd.DataFrame:
    columns = tree["background"].data_vars.values() if "background" in tree.children else ()
    return pd.DataFrame({column.attrs["name"]: column.values for column in columns})


def _deserialise_table(group: Any) -> pd.DataFrame:
    return pd.DataFrame({name: column.values for name, column in group.data_vars.items()})
