"""Fit a cohort, and write the posterior, its tables and a report."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from groupfa.cli.options.icv_option import add_sensitivity_option
from groupfa.cli.options.model_options import add_model_options, parse_model_keywords
from groupfa.cli.options.reading_options import add_reading_options, read_cohort

if TYPE_CHECKING:
    from groupfa.models.data.cohort import Cohort

EXIT_NOT_CONVERGED = 3


def add_options(parser: ArgumentParser) -> None:
    add_reading_options(parser)
    parser.add_argument("--factors", type=int, metavar="K", help="default: by parallel analysis")
    add_model_options(parser, single=True)
    add_sensitivity_option(parser)


def run_command(options: Namespace) -> int:
    return fit_and_write(read_cohort(options), options)


def fit_and_write(cohort: Cohort, options: Namespace) -> int:
    """Fit as the options say, write the results and print the answer."""
    from groupfa.api.fitting import fit
    from groupfa.cli.commands.result_directory import prepare_output, write_results

    prepare_output(cohort, options)
    tree = fit(cohort, options.factors, **parse_model_keywords(options))
    print(write_results(tree, cohort, options), f"Written to {options.out}", sep="\n")
    return 0 if tree.attrs["converged"] else EXIT_NOT_CONVERGED
