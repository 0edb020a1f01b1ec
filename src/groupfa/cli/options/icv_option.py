"""The option that repeats a fit under every correction for head size."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from groupfa.cli.options.reading_options import get_reading_keywords
from groupfa.models.runtime.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from groupfa.analysis.fit.fit_record import Fit
    from groupfa.models.definition.specification import Specification

_SAMPLING_OPTIONS = ("chains", "draws", "max_sweeps", "cores", "interval")


def add_sensitivity_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--icv-sensitivity",
        action="store_true",
        help="also report whether the differences hold under every correction for head size",
    )


def validate_sensitivity_option(specification: Specification, options: Namespace) -> None:
    """Raise if the option was given and cannot be met."""
    if not getattr(options, "icv_sensitivity", False):
        return
    cohort = specification.cohort
    cohort.require_rows("--icv-sensitivity")
    cohort.require_groups("--icv-sensitivity")
    obstacles = {
        "is part of the report: leave out --no-report": options.no_report,
        "compares the groups' means: leave out --means shared": (
            "means" not in specification.group_differences
        ),
        "does not apply to rates of change, which need no correction": bool(cohort.follow_up),
        "needs a correction for head size: name its column with --icv, and a method but none": (
            cohort.correction.column is None
        ),
    }
    for reason, applies in obstacles.items():
        if applies:
            raise InputError(
                f"--icv-sensitivity {reason}.", "inapplicable_option", option="--icv-sensitivity"
            )


def compute_sensitivity_table(fit: Fit, options: Namespace) -> pd.DataFrame | None:
    """`icv_sensitivity` for the model that was fitted, if the option was given."""
    if not (getattr(options, "icv_sensitivity", False) and fit.is_converged):
        return None
    from groupfa.api.icv_comparison import icv_sensitivity
    from groupfa.api.simulating import twin_table

    source: Any
    if "sources" in options:
        source, reading = options.sources, get_reading_keywords(options)
        reading.pop("icv_method", None)
    else:
        source, reading = twin_table(), {"group": "diagnosis", "covariates": options.covariates}
    fitting = {name: value for name in _SAMPLING_OPTIONS if (value := getattr(options, name, None))}
    fitting |= fit.specification.structure
    fitting |= {"priors": fit.specification.priors, "seed": int(fit.tree.attrs["seed"])}
    return icv_sensitivity(source, fitting.pop("factors"), fitting=fitting, **reading)
