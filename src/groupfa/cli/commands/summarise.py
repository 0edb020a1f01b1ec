"""Write each group's count, means and covariances, for a site that may not share its rows."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from groupfa.cli.options.reading_options import add_reading_options, read_cohort
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status


def add_options(parser: ArgumentParser) -> None:
    add_reading_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.json", help="the summary")
    parser.add_argument(
        "--smallest-group",
        type=int,
        metavar="N",
        help="the fewest subjects in a group (default: 10, or the regions plus 2 if more)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier file")


def run_command(options: Namespace) -> int:
    from groupfa.cli.options.invocation import list_input_files
    from groupfa.io.atomic_output import require_writable, stage_file
    from groupfa.reading import describe, summarise

    if options.out.suffix.lower() != ".json":
        raise InputError(
            f"{options.out} would not be read as a summary: end its name in .json.",
            "invalid_argument",
            option="--out",
        )
    inputs = list_input_files(options)
    require_writable([options.out], options.overwrite, inputs)
    cohort = read_cohort(options)
    with show_status("Summarising"):
        summary = summarise(cohort, smallest_group=options.smallest_group)
        with stage_file(options.out, options.overwrite, inputs) as scratch:
            scratch.write_text(json.dumps(summary, indent=1), encoding="utf-8")
    print(describe(cohort))
    print(f"Wrote {options.out}")
    return 0
