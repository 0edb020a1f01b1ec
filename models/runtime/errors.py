"""The exception for bad input, and the warning for failed sampling."""

from numbers import Integral
from typing import Any


class InputError(ValueError):
    """The input or the options cannot be used. The message is one line: the cause and the fix.

    Attributes:
        code: a stable snake_case identifier of the cause. The message may be reworded; this is not.
        fields: the values that the message names, such as `column`, `subject` and `option`.
    """

    def __init__(self, message: str, code: str = "", **fields: Any) -> None:
        super().__init__(message, code)  # `args` must rebuild the error in another process
        self.code, self.fields = code, fields

    def __str__(self) -> str:
        return self.args[0]


class ConvergenceWarning(UserWarning):
    """A result was returned that should not be relied on. The message says why."""


def require_count(name: str, value: object, minimum: int) -> None:
    """Raise unless the `value` of the option `name` is an integer >= `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            f"{name} must be a whole number of at least {minimum}, not {value!r}.",
            "invalid_count",
            option=name,
        )
