"""The options of every command that reads subjects. They mirror `read` and `read_new`."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING, Any

from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status

if TYPE_CHECKING:
    from groupfa.models.data.cohort import Cohort
    from groupfa.models.data.recipe import Recipe

_MULTIPLE: dict[str, Any] = {"nargs": "+", "action": "extend"}
_TABLES: dict[str, dict[str, Any]] = {
    "clinical": {"action": "append", "metavar": "TABLE", "help": "a table to join by ID"},
    "subject": {
        "action": "append",
        "metavar": "COLUMN",
        "help": "the ID column; repeat it if tables differ (default: found by name)",
    },
    "where": {
        "action": "append",
        "metavar": "CONDITION",
        "help": "keep only rows such as 'age >= 60' or 'site in A,B'",
    },
    "repeats": {
        "choices": ("first", "last", "distinct"),
        "help": "which scan of a person to keep; distinct, if similar IDs are different people",
    },
    "visit_order": {
        **_MULTIPLE,
        "metavar": "NAME",
        "help": "a column of dates, the visits in order, or rows (default: a date, age or visit)",
    },
    "prefer": {"choices": ("first", "last"), "help": "the table to believe where two disagree"},
    "missing": {**_MULTIPLE, "metavar": "CODE", "help": "codes that stand for a missing value"},
    "decimal": {"choices": (".", ","), "metavar": "MARK", "help": "the decimal mark, . or ,"},
    "sheet": {"action": "append", "metavar": "NAME", "help": "a sheet to read; repeat it to join"},
    "accept": {
        "action": "append",
        "choices": (
            *("duplicate_measurements", "extreme_covariate", "impossible_rates"),
            *("inconsistent_person", "regions_never_together", "time_columns_disagree"),
            "unadjusted_confounder",
        ),
        "metavar": "CODE",
        "help": "a validation check to skip, as a refusal names it; repeat it for several",
    },
}
_GROUPS: dict[str, dict[str, Any]] = {
    "group": {
        "metavar": "COLUMN",
        "help": "the diagnoses, or file for each file's name (default: one group)",
    },
    "groups": {
        **_MULTIPLE,
        "metavar": "NAME[=VALUES]",
        "help": "the groups in order, with their values if need be: NL=blank,0 vAD=0.5 AD=1,2",
    },
    "reference": {"metavar": "NAME", "help": "default: the controls, or else the largest group"},
    "undiagnosed": {"choices": ("drop", "infer"), "help": "subjects with no group (default: drop)"},
    "probabilities": {
        **_MULTIPLE,
        "metavar": "NAME=COLUMN",
        "help": "each group's probability column",
    },
}
_MEASUREMENTS: dict[str, dict[str, Any]] = {
    "regions": {
        **_MULTIPLE,
        "metavar": "NAME",
        "help": "names, globs or all (default: the 15 subcortical structures)",
    },
    "exclude": {**_MULTIPLE, "metavar": "NAME", "help": "names or globs to leave out"},
    "pairs": {
        **_MULTIPLE,
        "metavar": "LEFT,RIGHT",
        "help": "mirror regions (default: found by name)",
    },
    "log": {
        **_MULTIPLE,
        "metavar": "NAME",
        "help": "names or globs of regions to fit as logarithms",
    },
    "icv": {
        "metavar": "COLUMN",
        "help": "the intracranial volume, or none (default: found by name)",
    },
    "icv_method": {
        "choices": ("ratio", "residual", "covariate", "none"),
        "help": "the correction for head size (default: covariate)",
    },
    "covariates": {
        **_MULTIPLE,
        "metavar": "TERM",
        "help": "columns, a formula like 'bs(age, df=4) + C(site)', auto (age, sex, site) or none",
    },
    "incomplete": {
        "choices": ("keep", "drop"),
        "help": "subjects with a missing measurement (default: keep)",
    },
    "raw": {
        "action": BooleanOptionalAction,
        "help": "whether regions are as measured, not transformed (default: judged by their sizes)",
    },
}
_TIME: dict[str, dict[str, Any]] = {
    "time": {
        "action": "append",
        "metavar": "COLUMN",
        "help": "each scan's age, date or delay; with it, rates of change are the measurements",
    },
    "time_unit": {
        "choices": ("days", "weeks", "months", "years", "dmy", "mdy"),
        "help": "the unit of the time, or the order of a date (default: asked for if in doubt)",
    },
}
_RATES: dict[str, dict[str, Any]] = {
    **_TIME,
    "group_at": {
        "choices": ("first", "last"),
        "help": "the scan whose group counts (default: first)",
    },
    "scanner": {
        "action": "append",
        "metavar": "COLUMN",
        "help": "the scanners whose changes are adjusted for, or none (default: found by name)",
    },
}
_NEW: dict[str, dict[str, Any]] = {
    "unseen": {
        "choices": ("drop", "average"),
        "help": "subjects from a site or level that the fit never saw (default: drop)",
    },
}


def add_reading_options(parser: ArgumentParser) -> None:
    """Add the sources, and a flag for each keyword of `read`."""
    sections = {"tables": _TABLES, "groups": _GROUPS, "measurements": _MEASUREMENTS}
    _add_sections(parser, sections | {"follow-up scans": _RATES})


def add_new_subject_options(parser: ArgumentParser) -> None:
    """Add the sources, and a flag for each keyword of `read_new`."""
    _add_sections(parser, {"tables": _TABLES | _NEW, "follow-up scans": _TIME})


def read_cohort(options: Namespace, **defaults: Any) -> Cohort:
    """Read the subjects to fit. `defaults` stand for options that were not given."""
    with show_status("Reading"):
        from groupfa.reading import read

        return read(options.sources, **defaults | get_reading_keywords(options))


def get_reading_keywords(options: Namespace) -> dict[str, Any]:
    """Return the options that were given, as keywords of `read`."""
    given = _get_given_options(options, _TABLES | _GROUPS | _MEASUREMENTS | _RATES)
    if given.get("icv", "").lower() == "none":
        given["icv"] = None
    if "groups" in given:
        given["groups"] = _parse_groups(given["groups"])
    if "probabilities" in given:
        given["probabilities"] = dict(_split_pairs(given["probabilities"], "=", "--probabilities"))
    if "pairs" in given:
        given["pairs"] = _split_pairs(given["pairs"], ",", "--pairs")
    return given


def read_new_cohort(options: Namespace, recipe: Recipe | None) -> Cohort:
    """Read new subjects with a fit's recipe."""
    from groupfa.reading import read_new

    return read_new(options.sources, recipe, **_get_given_options(options, _TABLES | _NEW | _TIME))


def _add_sections(parser: ArgumentParser, sections: dict[str, dict[str, dict[str, Any]]]) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="tables, subjects directories, stats or CAT12 files, label images or summaries",
    )
    for title, flags in sections.items():
        section = parser.add_argument_group(title)
        for name, settings in flags.items():
            section.add_argument("--" + name.replace("_", "-"), **settings)


def _get_given_options(options: Namespace, flags: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {name: value for name in flags if (value := getattr(options, name)) is not None}


def _parse_groups(arguments: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for argument in arguments:
        # A name may itself begin with an equals sign.
        name, equals, values = argument[1:].partition("=")
        if equals:
            groups.setdefault(argument[0] + name, []).extend(values.split(","))
        else:
            groups |= {name: [name] for name in argument.split(",")}
    return groups


def _split_pairs(arguments: list[str], separator: str, flag: str) -> list[tuple[str, str]]:
    pairs = [argument.rpartition(separator)[::2] for argument in arguments]
    for argument, pair in zip(arguments, pairs, strict=True):
        if not all(pair):
            raise InputError(
                f"{flag} has {argument!r}: join two names with {separator!r}.",
                "invalid_argument",
                option=flag,
            )
    return pairs
