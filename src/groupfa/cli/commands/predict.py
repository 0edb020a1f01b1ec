"""Give new subjects group probabilities, scores and deviations. For research use only."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from groupfa.cli.options.model_options import add_prevalence_option
from groupfa.cli.options.reading_options import add_new_subject_options, read_new_cohort
from groupfa.models.data.names import parse_named_numbers


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("fit", type=Path, help="a saved fit.nc")
    add_new_subject_options(parser)
    add_prevalence_option(parser)
    parser.add_argument("--cores", type=int, help="default: all")
    parser.add_argument("--out", type=Path, required=True, metavar="CSV")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier file")


def run_command(options: Namespace) -> int:
    import pandas as pd

    from groupfa.analysis.fit.serialisation import deserialise_specification
    from groupfa.analysis.tables.estimate_tables import tabulate_subjects
    from groupfa.api.predicting import predict
    from groupfa.cli.commands.fit import EXIT_NOT_CONVERGED
    from groupfa.cli.options.invocation import list_input_files
    from groupfa.io.atomic_output import (
        CSV_SUFFIXES,
        require_suffix,
        require_writable,
        stage_file,
        write_csv,
    )
    from groupfa.io.storage import load
    from groupfa.reading import describe

    inputs = list_input_files(options)
    require_writable([options.out], options.overwrite, inputs)
    require_suffix(options.out, CSV_SUFFIXES)
    tree = load(options.fit)
    new = read_new_cohort(options, deserialise_specification(tree).cohort.recipe)
    prevalence = (
        parse_named_numbers(options.prevalence, "--prevalence") if options.prevalence else None
    )
    result = predict(tree, new, prevalence=prevalence, cores=options.cores)
    table = tabulate_subjects(result.drop_dims("set_aside_subject", errors="ignore"))
    if len(new.set_aside):
        table = pd.concat([table, new.set_aside.rename(columns={"reason": "set_aside"})])
    with stage_file(options.out, options.overwrite, inputs) as scratch:
        write_csv(table, scratch)
    print(describe(new), result.attrs["notice"], f"Written to {options.out}", sep="\n\n")
    if tree.attrs["converged"]:
        return 0
    print(tree.attrs["verdict"])
    return EXIT_NOT_CONVERGED
