"""Validate and convert the arguments that the public functions share."""

import secrets
import textwrap
import warnings
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import signature
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from groupfa.analysis.alignment.factor_matching import ROTATIONS
from groupfa.analysis.base.argument_checks import require_types
from groupfa.analysis.checks.factor_count import suggest_factor_count
from groupfa.analysis.fit.fit_record import Fit, open_fit
from groupfa.models.base.priors import PriorChoice, Priors, resolve_priors
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.notes import Note, Topic
from groupfa.models.definition.specification import Specification
from groupfa.models.inference.term_kernels import TERM_KERNELS
from groupfa.models.runtime.errors import ConvergenceWarning, InputError, require_count
from groupfa.models.terms import OPTIONS

type RotationChoice = Literal["varimax", "procrustes", "promax"] | pd.DataFrame | ArrayLike


def document_options[F: Callable[..., Any]](function: F) -> F:
    """Replace `{options}` in a docstring by a numpydoc entry for each model option it takes."""
    entries = []
    for name, parameter in signature(
        function, annotation_format=Format.FORWARDREF
    ).parameters.items():
        if option := OPTIONS.get(name):
            kind = type(option.default).__name__ if option.parse is None else ""
            if kind == "str":
                kind = "{" + ", ".join(map(repr, option.choices)) + "}"
            default = "optional" if parameter.default is None else f"default {parameter.default!r}"
            entries += [f"{name} : {', '.join(filter(None, (kind, default)))}"]
            entries += textwrap.wrap(
                option.help, 96, initial_indent="    ", subsequent_indent="    "
            )
    function.__doc__ = (function.__doc__ or "").replace("{options}", "\n".join(entries))
    return function


def select_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the model options among a function's `locals()`, apart from any that are None."""
    return {name: arguments[name] for name in OPTIONS if arguments.get(name) is not None}


def build_specification(
    cohort: Cohort, factors: int | None, priors: PriorChoice, options: Mapping[str, Any]
) -> Specification:
    """Return a validated specification. If `factors` is None, parallel analysis chooses it."""
    if factors is None:
        factors = suggest_factor_count(cohort)
        text = f"No number of factors was given: parallel analysis within groups chose {factors}."
        note = Note.create_public(
            text, Topic.FACTORS, "factors_by_parallel_analysis", factors=factors
        )
        cohort = replace(cohort, notes=(*cohort.notes, note))
    structure = {"factors": factors, **options}
    specification = Specification(cohort.drop_clinical(), structure, resolve_priors(priors))
    require_types(Priors, vars(specification.priors))
    specification.validate()
    return specification


def require_proper_priors(specification: Specification) -> None:
    if not specification.priors.is_proper:
        raise InputError(
            "flat priors give no proper posterior: use them with estimate() only.",
            "improper_priors",
            option="priors",
        )


def require_kernels(specification: Specification, purpose: str) -> None:
    """Raise if the model has a term that only NUTS can sample."""
    if terms := [type(x).__name__ for x in specification.terms if type(x) not in TERM_KERNELS]:
        raise InputError(
            f"{purpose} is not available for a model with the term {terms[0]}, which only NUTS "
            "can sample: use fit, or leave that term out.",
            "term_needs_nuts",
            purpose=purpose,
            terms=terms,
        )


def open_fit_with_warning(tree: xr.DataTree) -> Fit:
    """As `open_fit`. If the fit has not converged, warn the caller of the public function."""
    if not (fit := open_fit(tree)).is_converged:
        warnings.warn(fit.tree.attrs["verdict"], ConvergenceWarning, stacklevel=4)
    return fit


def resolve_seed(seed: int | None) -> int:
    """The user's seed, checked, or a new one."""
    if seed is None:
        return secrets.randbelow(2**31)
    require_count("seed", seed, 0)
    if seed >= 2**63:
        raise InputError(
            "seed must be below 2**63.", "value_out_of_range", option="seed", value=seed
        )
    return int(seed)


def validate_interval(interval: float) -> None:
    if not 0 < interval < 1:
        raise InputError(
            f"interval must be between 0 and 1, such as 0.95, not {interval!r}.",
            "value_out_of_range",
            option="interval",
            value=interval,
        )


def resolve_rotation(specification: Specification, rotation: RotationChoice) -> str | xr.DataArray:
    """The user's method, or their target in the cohort's order of regions, checked."""
    _, factors, regions, _ = specification.sizes
    labels: dict[str, object] = {
        "region": list(specification.cohort.regions),
        "factor": np.arange(1, factors + 1),
    }
    if isinstance(rotation, str):
        if rotation not in ROTATIONS:
            raise InputError(
                f"rotation must be one of {ROTATIONS} or a target, not {rotation!r}.",
                "invalid_choice",
                option="rotation",
                value=rotation,
            )
        return rotation
    if isinstance(rotation, xr.DataArray) and set(rotation.dims) == {"region", "factor"}:
        rotation = rotation.transpose("region", "factor").to_pandas()
    if isinstance(rotation, pd.DataFrame):
        if absent := [name for name in specification.cohort.regions if name not in rotation.index]:
            raise InputError(
                f"the target has no row for the region {absent[0]!r}: add one.",
                "target_region_missing",
                region=absent[0],
            )
        rotation = rotation.loc[list(specification.cohort.regions)].apply(
            pd.to_numeric, errors="coerce"
        )
        if all(isinstance(name, str) for name in rotation.columns):
            labels["target_name"] = "factor", rotation.columns.to_numpy(str)
    target = np.asarray(rotation, dtype=float)
    if target.shape != (regions, factors) or not np.isfinite(target).all():
        raise InputError(
            f"the target needs a number for each of {regions} regions by {factors} factors.",
            "target_shape_mismatch",
            expected=(regions, factors),
        )
    if np.linalg.matrix_rank(target) < factors:
        raise InputError(
            "the target's factors repeat each other or are empty: make them distinct.",
            "target_rank_deficient",
        )
    return xr.DataArray(target, labels, ("region", "factor"), "target")
