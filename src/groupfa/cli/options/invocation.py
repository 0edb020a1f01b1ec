"""What a command line amounts to: the files that it reads, and what may be told of it."""

import os
import shlex
from argparse import Action, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from groupfa.analysis.alignment.factor_matching import ROTATIONS
from groupfa.analysis.fit.privacy import build_public_group_names
from groupfa.io.storage import resolve_fit_path
from groupfa.models.data.cohort import Cohort
from groupfa.reading.formats.source_loading import expand_sources

# The options whose values may be shared, besides numbers and choices from a list.
_COLUMN_OPTIONS = (
    *("group", "subject", "regions", "exclude", "pairs", "icv", "covariates", "measure", "time"),
    *("log", "scanner", "factors", "structures", "priors"),
)
_GROUP_OPTIONS = ("reference", "reliability", "prevalence", "probabilities")


def list_input_files(options: Namespace) -> list[Path]:
    """Every file that an option names, however it is spelt, apart from the output."""
    given = vars(options)
    tables = expand_sources([*given.get("sources", ()), *(given.get("clinical") or ())])
    files = [resolve_fit_path(options.fit)] if "fit" in given else []
    for name, value in given.items():
        if name not in ("out", "command"):
            files += [Path(one) for one in _to_list(value) if isinstance(one, str | Path)]
    return [path for path in (*tables, *files) if isinstance(path, Path) and os.path.isfile(path)]


def format_shareable_command(options: Namespace, cohort: Cohort, seed: int) -> str:
    """The command, with its seed. A value that is not known to be safe becomes a placeholder."""
    options = Namespace(**vars(options) | {"seed": int(seed)})
    return shlex.join(build_command(options, partial(_format_public_values, cohort=cohort)))


def build_command(
    options: Namespace, format_values: Callable[[Action, Any], list[str]] | None = None
) -> list[str]:
    """Return the parsed command in canonical form, from which any option can be removed.

    The sources come first and flags are spelt out. `format_values` replaces an option's values.
    """
    words = options.command[:2]
    # argparse has no public list of a parser's arguments.
    for action in sorted(options.parser._actions, key=lambda action: action.dest == "out"):
        value = getattr(options, action.dest, action.default)
        if value in (options.parser.get_default(action.dest), action.default):
            continue
        flag = action.option_strings[-1:] if value is False else action.option_strings[:1]
        if action.nargs == 0:  # --paired and --no-paired share a destination
            words += flag if action.const in (None, value) else []
            continue
        values = format_values(action, value) if format_values else list(map(str, _to_list(value)))
        if flag and any(one.startswith("-") for one in values):
            words += [f"{flag[0]}={one}" for one in values]
        elif action.nargs is None:
            words += [word for one in values for word in (*flag, one)]
        else:
            words += [*flag, *values]
    return words


def _format_public_values(action: Action, value: Any, cohort: Cohort) -> list[str]:
    name, recipe, typed = action.dest, cohort.recipe, [str(one) for one in _to_list(value)]
    named = all(own == public for own, public in build_public_group_names(cohort).items())
    common = recipe.to_shareable() if recipe else None
    if name == "out":
        return ["results"]
    if name == "where" and recipe:
        return recipe.filters
    safe = (
        bool(action.choices)
        or action.type in (int, float)
        or name in _COLUMN_OPTIONS
        or (name in _GROUP_OPTIONS and named)
        or (name == "rotation" and value in ROTATIONS)
    )
    if recipe and common:
        safe |= name == "groups" and named and common.group_values == recipe.group_values
        safe |= name == "missing" and common.missing == recipe.missing
    return typed if safe else [name.upper()]


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
