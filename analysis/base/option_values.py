"""The values that the terms' options can take, for code that loops over them."""

from typing import Any

from groupfa.models.base.term import Option, SearchStage
from groupfa.models.base.variable import Variable
from groupfa.models.definition.specification import Specification
from groupfa.models.terms import OPTIONS


def list_scalar_options() -> list[str]:
    """Return the names of the choices and counts. Each is a column of a table of comparisons."""
    return [name for name, option in OPTIONS.items() if option.parse is None]


def list_staged_options(*stages: SearchStage) -> list[Option]:
    """Return the options that `analyse` varies in any of `stages`."""
    return [option for option in OPTIONS.values() if option.stage in stages]


def is_count(option: Option) -> bool:
    return not option.choices and isinstance(option.default, int)


def list_values(option: Option) -> tuple[Any, ...]:
    """Return an option's choices. A count gives its default and the next value."""
    return (option.default, option.default + 1) if is_count(option) else option.choices


def list_possible_variables(specification: Specification) -> dict[str, Variable]:
    """Return the variables of a model, with those that a change to one of its options would add."""
    variables: dict[str, Variable] = {}
    for name, option in OPTIONS.items():
        for value in list_values(option):
            variables |= specification.with_options(**{name: value}).variables
    return variables | specification.variables
