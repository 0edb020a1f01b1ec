"""Check the types and choices of the public functions' arguments."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from groupfa.models.data.names import quote_names
from groupfa.models.data.recipe import UNITS_PER_YEAR
from groupfa.models.runtime.errors import InputError
from groupfa.reading.preparation.intracranial import METHODS

OVERRIDABLE_CODES = (
    *("duplicate_measurements", "extreme_covariate", "impossible_rates", "inconsistent_person"),
    *("regions_never_together", "time_columns_disagree", "unadjusted_confounder"),
)
CHOICES = {
    "time_unit": (*UNITS_PER_YEAR, "dmy", "mdy"),
    "group_at": ("first", "last"),
    "undiagnosed": ("drop", "infer"),
    "repeats": ("first", "last", "distinct"),
    "prefer": ("first", "last"),
    "icv_method": METHODS,
    "incomplete": ("keep", "drop"),
    "unseen": ("drop", "average"),
    "decimal": (".", ","),
    "accept": OVERRIDABLE_CODES,
}


def reject_argument(option: str, value: object, expected: str) -> NoReturn:
    """Raise the error for an argument of the wrong type or value."""
    is_plain = value is None or isinstance(value, str | Real | list | tuple | dict)
    shown = " ".join(repr(value).split())[:60] if is_plain else f"a {type(value).__name__}"
    raise InputError(f"{option} is {shown}: give {expected}.", "invalid_argument", option=option)


def parse_choice(option: str, value: Any) -> Any:
    """Return `value` if it is None or one of the option's choices."""
    if value is not None and not (isinstance(value, str) and value in CHOICES[option]):
        reject_argument(option, value, f"one of {quote_names(CHOICES[option], 9)}")
    return value


def parse_flag(option: str, value: Any) -> bool | None:
    """Return `value` if it is None or a Boolean."""
    if value is not None and not (isinstance(value, int | np.bool_) and value in (0, 1)):
        reject_argument(option, value, "True or False")
    return None if value is None else bool(value)


def parse_name(option: str, value: Any) -> str | None:
    """Return one name as text. A number may name a column or a group too."""
    if value is not None and not _is_name(value):
        reject_argument(option, value, "one name")
    return None if value is None else str(value)


def parse_names(option: str, value: Any) -> list[str]:
    """Return no names, one, or a sequence of them, as a list."""
    items = [] if value is None else _list_items(value)
    if not all(map(_is_name, items)):
        reject_argument(option, value, "a name or a list of names")
    return list(map(str, items))


def parse_groups(value: Any) -> dict[str, list[object]] | None:
    """Return each group's recorded values. A plain name is its own value."""
    if not isinstance(value, Mapping):
        return None if value is None else {name: [name] for name in parse_names("groups", value)}
    groups = {name: _list_items(values) for name, values in value.items()}
    items = [item for values in groups.values() for item in values]
    if not (all(map(_is_name, groups)) and all(map(pd.api.types.is_scalar, items))):
        reject_argument("groups", value, "each group's values, as in {'AD': [1, 2]}")
    return {str(name): values for name, values in groups.items()}


def parse_probabilities(value: Any) -> dict[str, str]:
    """Return each group's column of probabilities."""
    if value is None:
        return {}
    if not (isinstance(value, Mapping) and all(map(_is_name, [*value, *value.values()]))):
        reject_argument("probabilities", value, "each group's column, as in {'AD': 'p_ad'}")
    return {str(name): str(column) for name, column in value.items()}


def parse_pairs(value: Any) -> list[tuple[str, str]] | None:
    """Return (left, right) names."""
    if value is None:
        return None
    pairs = [_list_items(pair) for pair in _list_items(value)]
    if not all(len(pair) == 2 and all(map(_is_name, pair)) for pair in pairs):
        reject_argument("pairs", value, "a list of (left, right) names")
    return [(str(left), str(right)) for left, right in pairs]


def _is_name(value: object) -> bool:
    return isinstance(value, str | Real) and not isinstance(value, bool)


def _list_items(value: Any) -> list[Any]:
    is_single = isinstance(value, str | bytes | Mapping | pd.DataFrame)
    is_sequence = isinstance(value, Iterable) and not is_single and getattr(value, "ndim", 1) > 0
    return list(value) if is_sequence else [value]
