"""Show what would be fitted, and who would be set aside and why, without fitting."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from groupfa.cli.options.reading_options import add_reading_options, read_cohort

if TYPE_CHECKING:
    from groupfa.models.data.cohort import Cohort

_MAX_LINES = 60  # that a terminal shows with whole lists


def add_options(parser: ArgumentParser) -> None:
    add_reading_options(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FOLDER", help="also write the prepared table and both lists"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier files")


def run_command(options: Namespace) -> int:
    from groupfa.reading import describe

    cohort = read_cohort(options)
    full_text = describe(cohort, full=True)
    line_count = sum(1 + len(line) // 100 for line in full_text.splitlines())
    parts = [full_text if line_count <= _MAX_LINES else describe(cohort)]
    if options.out is not None:
        _write_tables(cohort, options)
        parts.append(f"The prepared table and the whole lists are in {options.out}")
    elif line_count > _MAX_LINES:
        parts.append("Long lists are cut short here: --out FOLDER writes them whole.")
    print(*parts, sep="\n\n")
    return 0


def _write_tables(cohort: Cohort, options: Namespace) -> None:
    # These imports load xarray and numba, which take longer than reading a small table.
    import pandas as pd

    from groupfa.cli.options.invocation import list_input_files
    from groupfa.io.atomic_output import Output, write_csv
    from groupfa.io.manifests import INSPECTION_OUTPUT

    prepared = [
        pd.DataFrame({"subject": cohort.subjects, "group": cohort.to_group_names(cohort.labels)}),
        pd.DataFrame(cohort.values, columns=cohort.regions),
        pd.DataFrame(cohort.design, columns=cohort.covariates),
    ]
    output = Output(options.out, INSPECTION_OUTPUT, options.overwrite, list_input_files(options))
    output.check(["prepared.csv", "set_aside.csv", "flags.csv"])
    with output.lock(patience=1), output.stage() as directory:
        write_csv(pd.concat(prepared, axis=1), directory / "prepared.csv")
        write_csv(cohort.set_aside, directory / "set_aside.csv")
        write_csv(cohort.flags, directory / "flags.csv")
