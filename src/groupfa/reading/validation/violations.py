"""The policy for a violated invariant: list a few cases, and refuse many unless overridden."""

from typing import Any, SupportsFloat

from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular.subject_table import Table

_MAX_ISOLATED_COUNT, _MAX_ISOLATED_SHARE = 2, 0.2


def is_systematic(violation_count: SupportsFloat, total_count: SupportsFloat) -> bool:
    """Return True if there are too many violations for each to be a separate mistake."""
    limit = max(_MAX_ISOLATED_COUNT, _MAX_ISOLATED_SHARE * float(total_count))
    return float(violation_count) > limit


def is_accepted(table: Table, code: str) -> bool:
    """Return True if the user overrode this check with `accept`."""
    return code in table.settings.accepted_codes


def make_violation_error(code: str, finding: str, remedy: str, **fields: Any) -> InputError:
    """Return the error for a check that `accept` can override. `option` defaults to that."""
    fields.setdefault("option", f"--accept {code}")
    message = f"{finding}: {remedy}. To skip this check: --accept {code}."
    return InputError(message, code, **fields)
