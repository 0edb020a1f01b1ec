"""The options of every command that fits. They mirror `fit`, its terms and `Priors`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from groupfa.models.base.term import Option
from groupfa.models.data.names import parse_named_numbers
from groupfa.models.terms import OPTIONS
from groupfa.search.ladder_structures import COMMON_OPTIONS

_COMMON: dict[str, dict[str, Any]] = {
    "seed": {"type": int, "help": "default: chosen and recorded"},
    "chains": {"type": int, "help": "default: 4"},
    "draws": {"type": int, "help": "kept from each chain (default: 1000)"},
    "max_sweeps": {"type": int, "help": "the longest attempt at convergence (default: 200000)"},
    "cores": {"type": int, "help": "default: all"},
}
_SINGLE: dict[str, dict[str, Any]] = {
    "sampler": {"choices": ("gibbs", "nuts"), "help": "default: gibbs"},
    "rotation": {
        "help": "varimax (the default), procrustes, promax, or a table of target loadings",
    },
    "interval": {"type": float, "help": "the probability in each interval (default: 0.95)"},
}


def add_model_options(parser: ArgumentParser, single: bool, is_search: bool = False) -> None:
    """Add the options of one fit, or if not `single` those that a whole comparison shares."""
    section = parser.add_argument_group("model")
    for name in OPTIONS if single else COMMON_OPTIONS:
        _add_term_option(section, OPTIONS[name], is_search and OPTIONS[name].stage is not None)
    for name, settings in (_COMMON | _SINGLE if single else _COMMON).items():
        section.add_argument("--" + name.replace("_", "-"), **settings)
    section.add_argument(
        "--cluster", metavar="ADDRESS", help="a Dask scheduler, to run comparisons and refits on"
    )
    add_prevalence_option(section)
    section.add_argument(
        "--priors",
        nargs="+",
        action="extend",
        metavar="NAME=NUMBER",
        help="such as noise_scale=0.5 or prevalence_strength=100",
    )
    section = parser.add_argument_group("output")
    section.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    section.add_argument("--overwrite", action="store_true", help="replace earlier results")
    section.add_argument(
        "--measure", metavar="COLUMN", help="to set against the scores, such as MMSE"
    )
    section.add_argument(
        "--shareable", action="store_true", help="also save a fit with no subject's row or ID"
    )
    section.add_argument("--no-report", action="store_true", help="skip LOO, checks and the report")


def add_prevalence_option(parser: Any) -> None:
    parser.add_argument(
        "--prevalence", nargs="+", metavar="GROUP=SHARE", help="such as NL=0.8 vAD=0.12 AD=0.08"
    )


def parse_model_keywords(options: Namespace) -> dict[str, Any]:
    """The given options as keywords of `fit`."""
    names = [*OPTIONS, *_COMMON, *_SINGLE]
    given = {name: value for name in names if (value := getattr(options, name, None)) is not None}
    for name, option in OPTIONS.items():
        if option.parse and name in given:
            given[name] = option.parse(given[name])
    given["priors"] = dict(parse_named_numbers(options.priors or [], "--priors"))
    if options.prevalence:
        given["priors"]["prevalence"] = parse_named_numbers(options.prevalence, "--prevalence")
    if Path(given.get("rotation", "")).suffix:
        from groupfa.reading.formats.target_loadings import read_target

        given["rotation"] = read_target(Path(given["rotation"]))
    return given


def _add_term_option(section: Any, option: Option, is_searched: bool) -> None:
    """Add the flag of `option`. Its value is None unless it is given."""
    flag, default = option.name.replace("_", "-"), option.default
    settings: dict[str, Any] = {"choices": option.choices}
    if option.parse:
        settings = {"nargs": "+", "metavar": "VALUE"}
    elif isinstance(default, bool):
        settings, default = {"action": "store_true", "default": None}, None
    elif not option.choices:
        settings = {"type": int, "metavar": "N"}
    default = "chosen by cross-validation" if is_searched else default
    text = option.help if default is None else f"{option.help} (default: {default})"
    section.add_argument(f"--{flag}", help=text.replace("%", "%%"), **settings)
    if is_searched and isinstance(option.default, bool):
        section.add_argument(f"--no-{flag}", dest=option.name, action="store_false", default=None)
