"""Compare structures and numbers of factors, and write the results of the one recommended."""

import re
from argparse import ArgumentParser, Namespace

from groupfa.cli.commands.fit import EXIT_NOT_CONVERGED
from groupfa.cli.options.model_options import add_model_options, parse_model_keywords
from groupfa.cli.options.reading_options import add_reading_options, read_cohort
from groupfa.models.runtime.errors import InputError
from groupfa.search.ladder_structures import DEFAULT_STRUCTURES, STRUCTURES

_PRINTED_COLUMNS = ["elpd", "elpd_diff", "dse", "weight", "parameters", "refitted", "status"]


def add_options(parser: ArgumentParser) -> None:
    add_reading_options(parser)
    parser.add_argument("--factors", metavar="K", help="such as 1-6 (the default) or 2,4")
    parser.add_argument(
        "--structures",
        nargs="+",
        metavar="NAME",
        help=f"some of {', '.join(name.replace(' ', '-') for name in STRUCTURES)} "
        f"(default: the first {len(DEFAULT_STRUCTURES)})",
    )
    add_model_options(parser, single=False)


def run_command(options: Namespace) -> int:
    from groupfa.analysis.base.option_values import list_scalar_options
    from groupfa.analysis.checks.factor_count import choose_factors
    from groupfa.api.fitting import fit
    from groupfa.api.model_selection import ladder
    from groupfa.cli.commands.result_directory import prepare_output, write_results

    cohort, keywords = read_cohort(options), parse_model_keywords(options)
    prepare_output(cohort, options)
    table = ladder(
        cohort,
        _parse_factor_counts(options.factors),
        structures=options.structures,
        folder=options.cache,
        cluster=options.cluster,
        **keywords,
    )
    # Where nothing converged, the first model's own results show why.
    rows = table.loc[table["recommended"] == table["recommended"].any()]
    tree = fit(
        cohort, **keywords | rows[["factors", "seed", *list_scalar_options()]].to_dict("records")[0]
    )
    answer = write_results(tree, cohort, options, table)
    shown = table.filter(_PRINTED_COLUMNS).to_string(
        float_format="{:.1f}".format, formatters={"weight": "{:.2f}".format}
    )
    reused = f"\n{count} finished fits were reused." if (count := table.attrs["reused"]) else ""
    rules = "; ".join(f"{rule}, {k}" for rule, k in choose_factors(cohort, table).items())
    parts = (
        shown + reused,
        f"Factors by each rule: {rules}.",
        answer,
    )
    print(*parts, f"Written to {options.out}", sep="\n\n")
    return 0 if tree.attrs["converged"] else EXIT_NOT_CONVERGED


def _parse_factor_counts(text: str | None) -> list[int] | None:
    if text is None:
        return None
    spans = [
        re.fullmatch(r"\s*(\d{1,4})\s*(?:-\s*(\d{1,4})\s*)?", part) for part in text.split(",")
    ]
    if not all(spans):
        raise InputError(
            f"--factors has {text!r}: write a range such as 1-6, or a list such as 2,4.",
            "malformed_option",
            option="--factors",
            value=text,
        )
    return sorted(
        {k for span in spans if span for k in range(int(span[1]), int(span[2] or span[1]) + 1)}
    )
