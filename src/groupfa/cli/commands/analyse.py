"""Choose a model by cross-validation, fit and check it, and write its results. Start here."""

from argparse import ArgumentParser, Namespace

from groupfa.cli.commands.fit import EXIT_NOT_CONVERGED
from groupfa.cli.options.icv_option import add_sensitivity_option
from groupfa.cli.options.model_options import add_model_options, parse_model_keywords
from groupfa.cli.options.reading_options import add_reading_options, read_cohort


def add_options(parser: ArgumentParser) -> None:
    add_reading_options(parser)
    parser.add_argument(
        "--factors", type=int, metavar="K", help="default: chosen by cross-validation"
    )
    parser.add_argument(
        "--no-logarithms", action="store_true", help="fit even skewed measures as they are"
    )
    add_model_options(parser, single=True, is_search=True)
    add_sensitivity_option(parser)


def run_command(options: Namespace) -> int:
    from groupfa.analysis.fit.stored_comparison import load_comparison
    from groupfa.api.model_selection import analyse
    from groupfa.cli.commands.result_directory import prepare_output, write_results

    options.covariates = options.covariates or ["auto"]
    cohort, keywords = read_cohort(options), parse_model_keywords(options)
    prepare_output(cohort, options)
    tree = analyse(
        cohort,
        options.factors,
        logarithms=not options.no_logarithms,
        folder=options.cache,
        cluster=options.cluster,
        **keywords,
    )
    table = load_comparison(tree)
    assert table is not None
    if reused := table.attrs["reused"]:
        print(f"{reused} models that an earlier run had screened were reused.")
    if options.icv_sensitivity:  # it reads the sources again
        options.log = [*(options.log or ()), *table.attrs["logarithms"]] or None
    answer = write_results(tree, cohort, options, table)
    print(answer, f"Written to {options.out}", sep="\n")
    return 0 if tree.attrs["converged"] else EXIT_NOT_CONVERGED
