"""Fit the paper's model to the bundled synthetic twin of its cohort."""

from argparse import ArgumentParser, Namespace

from groupfa.cli.commands.fit import fit_and_write
from groupfa.cli.options.icv_option import add_sensitivity_option
from groupfa.cli.options.model_options import add_model_options


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--factors", type=int, default=3, metavar="K", help="default: 3")
    parser.add_argument(
        "--covariates", nargs="+", action="extend", metavar="TERM", help="such as age sex"
    )
    add_model_options(parser, single=True)
    add_sensitivity_option(parser)
    parser.set_defaults(measure="MMSE")


def run_command(options: Namespace) -> int:
    from groupfa.api.simulating import twin

    return fit_and_write(twin(covariates=options.covariates), options)
