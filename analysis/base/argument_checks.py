"""Check the arguments of public functions against their type annotations."""

import inspect
import os
from annotationlib import Format, get_annotations
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import wraps
from numbers import Integral, Real
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.errors import InputError, require_count

_TYPE_NAMES = {
    NoneType: "None",
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    Callable: "a function",
    Cohort: "a cohort from read()",
    xr.DataTree: "a DataTree, such as a fit from fit() or load()",
}


def validate_arguments[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` raise an `InputError` for an unknown keyword or a wrong type.

    The wrapper is one more frame, which the `stacklevel` of a warning must count.
    """

    @wraps(function)
    def call_validated(*arguments: P.args, **keywords: P.kwargs) -> R:
        names = inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
        is_open = any(x.kind is x.VAR_KEYWORD for x in names.values())
        if not is_open and (unknown := [name for name in keywords if name not in names]):
            raise InputError(
                f"there is no option {unknown[0]!r}; {function.__name__} takes {', '.join(names)}.",
                "unknown_option",
                option=unknown[0],
            )
        require_types(function, dict(zip(names, arguments, strict=False)) | keywords)
        return function(*arguments, **keywords)

    return call_validated


def require_types(function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
    """Raise unless each of the `arguments` that `function` annotates has that type."""
    hints = get_annotations(function, format=Format.FORWARDREF)
    for name, value in arguments.items():
        if name in hints and not _has_type(value, hints[name]):
            raise InputError(
                f"{name} must be {_describe_type(hints[name])}, not this {type(value).__name__}.",
                "wrong_argument_type",
                argument=name,
            )
    if "seed" in hints and arguments.get("seed") is not None:
        require_count("seed", arguments["seed"], 0)


def require_labels[T](argument: str, given: Iterable[T], known: Collection[T]) -> list[T]:
    """Return the `given` labels as a list. Raise if there are none, or if any is not `known`."""
    labels, choices = list(given), list(known)
    unknown = [label for label in labels if label not in choices]
    if unknown or not labels:
        examples = ", ".join(map(repr, choices[:12]))
        raise InputError(
            f"{argument} has {repr(unknown[0]) if unknown else 'no entry'}: "
            f"choose from {examples}{', ...' if len(choices) > 12 else '.'}",
            "unknown_label",
            argument=argument,
            unknown=unknown,
        )
    return labels


def require_columns(argument: str, table: pd.DataFrame, *columns: str) -> None:
    """Raise if `table` lacks one of the `columns`, as the result of another function would."""
    if missing := [column for column in columns if column not in table]:
        raise InputError(
            f"{argument} has no column {missing[0]!r}: give the table that help() names for it.",
            "wrong_table",
            argument=argument,
            column=missing[0],
        )


def _has_type(value: Any, hint: Any) -> bool:
    """Duck typing: NumPy's scalars are numbers, its arrays lists, and a Series maps to numbers."""
    if hint is ArrayLike:
        return is_numeric(value) and np.ndim(value) > 0
    if isinstance(hint, TypeAliasType):
        return _has_type(value, hint.__value__)
    if isinstance(hint, str):  # classes that are too slow to import, such as "pm.Model | None"
        names = {name.rpartition(".")[2] for name in hint.split(" | ")}
        return any(cls.__name__.replace("NoneType", "None") in names for cls in type(value).__mro__)
    origin, parameters = get_origin(hint) or hint or NoneType, get_args(hint)
    if origin in (Any, object):
        return True
    if origin is Union:
        return any(_has_type(value, option) for option in parameters)
    if origin is Literal:  # the function reports a wrong choice
        return isinstance(value, str)
    if origin is bool:
        return isinstance(value, Integral | np.bool_) and value in (0, 1)
    if origin in (int, float):
        return isinstance(value, Integral if origin is int else Real) and not isinstance(
            value, bool
        )
    if origin is Mapping:
        is_mapping = isinstance(value, Mapping)
        is_mapping |= isinstance(value, pd.Series) and parameters[1] not in (Any, object)
        return is_mapping and all(_has_type(item, parameters[1]) for _, item in value.items())
    if parameters and issubclass(origin, Iterable):
        if isinstance(value, Iterator):  # checking its items would consume it
            return origin is Iterable
        is_list = np.iterable(value) and not isinstance(value, str | bytes)
        is_list &= origin is Iterable or not isinstance(value, Mapping | set)
        return is_list and all(_has_type(item, parameters[0]) for item in value)
    return isinstance(value, origin)


def is_numeric(value: Any) -> bool:
    """Return True if `value` converts to a float or to a rectangular array of floats."""
    try:
        np.asarray(value, dtype=float)
    except TypeError, ValueError:
        return False
    return True


def _describe_type(hint: Any) -> str:
    if hint is ArrayLike:
        return "an array of numbers"
    if isinstance(hint, TypeAliasType):
        return _describe_type(hint.__value__)
    if isinstance(hint, str):
        return hint.replace(" | ", " or ")
    origin, parameters = get_origin(hint) or hint or NoneType, get_args(hint)
    if origin is Union:
        return " or ".join(dict.fromkeys(map(_describe_type, parameters)))
    if origin is Literal:
        return " or ".join(map(repr, parameters))
    if origin in _TYPE_NAMES or not parameters:
        return _TYPE_NAMES.get(origin, f"a {origin.__name__}")
    container = "a dict" if origin is Mapping else "a list"
    if parameters[-1] in (Any, object):
        return container
    return f"{container} (each item {_describe_type(parameters[-1])})"
