"""Write a synthetic cohort drawn from a saved fit."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from groupfa.models.data.names import parse_named_numbers


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("fit", type=Path, help="a saved fit.nc")
    parser.add_argument("--sizes", nargs="+", metavar="GROUP=N", help="default: the fit's own")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--out", type=Path, required=True, metavar="CSV")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier file")


def run_command(options: Namespace) -> int:
    from groupfa.api.simulating import simulate
    from groupfa.cli.options.invocation import list_input_files
    from groupfa.io.atomic_output import (
        CSV_SUFFIXES,
        require_suffix,
        require_writable,
        stage_file,
        write_csv,
    )
    from groupfa.io.storage import load
    from groupfa.models.data.notes import SYNTHETIC

    inputs = list_input_files(options)
    require_writable([options.out], options.overwrite, inputs)
    require_suffix(options.out, CSV_SUFFIXES)
    named = parse_named_numbers(options.sizes or [], "--sizes")
    sizes: dict[str, Any] = {
        name: int(size) if size.is_integer() else size for name, size in named.items()
    }
    cohort = simulate(load(options.fit), sizes or None, seed=options.seed)
    with stage_file(options.out, options.overwrite, inputs) as scratch:
        write_csv(cohort.to_frame(), scratch)
    print(f"{SYNTHETIC}\nWritten to {options.out}")
    return 0
