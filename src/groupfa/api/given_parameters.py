"""Convert the parameters that a user gives to `simulate`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from groupfa.analysis.base.argument_checks import is_numeric
from groupfa.analysis.base.option_values import list_possible_variables
from groupfa.models.base.parameters import Parameters
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import build_parameters
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

type GroupSizes = Mapping[str, int] | Sequence[int]


def parse_parameters(source: Mapping[Any, Any], sizes: GroupSizes) -> tuple[Cohort, Parameters]:
    """Return a cohort with labels but no subjects, and `source` as one draw."""
    if absent := [name for name in ("loadings", "noise_variance") if name not in source]:
        raise InputError(
            f"the parameters lack {absent[0]!r}.", "parameter_missing", parameter=absent[0]
        )
    if (loadings := _get_array(source, "loadings")).ndim not in (2, 3):
        raise InputError(
            "loadings must be (region, factor) or (group, region, factor).",
            "parameter_shape_mismatch",
            parameter="loadings",
        )
    template = _build_template(source, sizes, loadings.shape[-2])
    structure = {"factors": loadings.shape[-1], "noise": "free", "paired": True}
    specification, values, is_valid = Specification(template, structure), {}, True
    lengths = {dim: len(labels) for dim, labels in specification.coordinates.items()}
    source = {"means": 0, "pair_correlation": 0, **source}
    for name, variable in list_possible_variables(specification).items():
        is_parameter = variable.is_reported and not variable.is_summary
        if name not in source or not (is_parameter or name == "factor_correlation"):
            continue
        array = _get_array(source, name)
        given_length: int = np.atleast_1d(array).shape[-1]  # for a dimension of its own
        shape = tuple(lengths.get(dim, given_length) for dim in variable.dims)
        try:
            values[name] = np.broadcast_to(array, shape)[None]
        except ValueError:
            raise InputError(
                f"{name} must fit the shape {shape}, not {array.shape}.",
                "parameter_shape_mismatch",
                parameter=name,
                expected=shape,
            ) from None
        if variable.prior is not None and not shape:
            with np.errstate(all="ignore"):
                is_valid &= bool(np.isfinite(variable.prior.compute_log_density(values[name])[0]))
    is_valid &= bool((np.abs(values["pair_correlation"]) < 1).all())
    if not (is_valid and values["noise_variance"].min() > 0):
        raise InputError(
            "variances and scalar parameters must be positive, and correlations within ±1.",
            "parameter_out_of_range",
        )
    return template, build_parameters(values, specification.pairs)


def _build_template(source: Mapping[Any, Any], sizes: GroupSizes, region_count: int) -> Cohort:
    def get_labels(*keys: str, count: int) -> tuple[str, ...]:
        default = [f"{keys[0]}{i + 1}" for i in range(count)]
        return tuple(map(str, np.asarray(next((source[k] for k in keys if k in source), default))))

    pairs = _get_array(source, "pairs").astype(int).reshape(-1, 2)
    if ("pair_correlation" in source) != bool(len(pairs)):
        raise InputError(
            "pairs and pair_correlation go together: give both or neither.",
            "pairs_without_correlation",
        )
    names = list(sizes) if isinstance(sizes, Mapping) else range(1, len(sizes) + 1)
    covariate_count = len(_get_array(source, "effects"))
    return Cohort(
        values=np.empty((0, region_count)),
        labels=np.empty(0, dtype=int),
        design=np.empty((0, covariate_count)),
        subjects=(),
        regions=get_labels("region", "regions", count=region_count),
        groups=tuple(map(str, np.asarray(source.get("group", names)))),
        centre=np.zeros(region_count),
        scale=np.ones(region_count),
        covariates=get_labels("covariate", count=covariate_count),
        pairs=tuple(map(tuple, pairs.tolist())),
    )


def _get_array(source: Mapping[Any, Any], name: str) -> Floats:
    """Return the parameter `name`, which is empty if `source` lacks it."""
    if not is_numeric(value := source.get(name, [])):
        message = f"the parameter {name!r} must be a number or a rectangular array of numbers."
        raise InputError(message, "parameter_not_numeric", parameter=name)
    return np.asarray(value, dtype=float)
