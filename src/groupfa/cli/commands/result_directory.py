"""Write a folder of results, each part whole or not at all."""

from argparse import Namespace
from pathlib import Path

import pandas as pd
import xarray as xr

from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.privacy import build_shareable_tree, require_shareable
from groupfa.analysis.tables.estimate_tables import list_table_names, tabulate_estimates
from groupfa.analysis.text.terminal import format_terminal_text
from groupfa.api.model_arguments import select_options
from groupfa.api.reporting import (
    DOCUMENT_NAMES,
    collect_evidence,
    write_report,
)
from groupfa.cli.options.icv_option import compute_sensitivity_table, validate_sensitivity_option
from groupfa.cli.options.invocation import build_command, format_shareable_command, list_input_files
from groupfa.cli.options.model_options import parse_model_keywords
from groupfa.io.atomic_output import Output, write_csv
from groupfa.io.manifests import INSPECTION_OUTPUT, RESULTS_OUTPUT, read_manifest
from groupfa.io.storage import write_netcdf
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import fold_text
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status
from groupfa.models.runtime.workers import open_workers
from groupfa.search.prediction_cache import PredictionCache

_INSPECTION_FILES = ("set_aside.csv", "flags.csv")  # which `inspect` writes too


def prepare_output(cohort: Cohort, options: Namespace) -> None:
    """Raise, before any work is done, if the results could not be made or written.

    Other runs are then kept out of the folder until this command ends, and `options.cache` is
    where a search keeps its predictions.
    """
    _select_measure(cohort, options)
    specification = Specification(
        cohort, {"factors": 1} | select_options(parse_model_keywords(options))
    )
    validate_sensitivity_option(specification, options)
    if options.shareable:
        require_shareable(cohort)
    output = _build_output(options)
    output.check(_list_expected_files(specification, options))
    options.held.enter_context(output.lock(patience=1))
    output.check(output.list_removable(_list_previous_files(output)))
    options.cache = PredictionCache(options.out / "fits")
    with open_workers(options.cores, options.cluster):
        pass


def write_results(
    tree: xr.DataTree, cohort: Cohort, options: Namespace, comparison: pd.DataFrame | None = None
) -> str:
    """Write a fit's files in place of any earlier ones. Returns the answer, for the terminal.

    `prepare_output` comes first. The fit is written before its analyses start, so stopping those
    does not lose it.
    """
    command = format_shareable_command(options, cohort, tree.attrs["seed"])
    tree.attrs.update(command=command, command_is_public=1)
    fit, output = Fit.from_tree(tree), _build_output(options)
    with (
        show_status("Saving the fit and its tables"),
        output.stage(_list_previous_files(output)) as folder,
    ):
        named = tabulate_estimates(fit)
        write_netcdf(tree, folder / "fit.nc")
        if options.shareable:
            write_netcdf(build_shareable_tree(fit), folder / "fit-shareable.nc")
        _write_tables(
            named if comparison is None else named | {"comparison": comparison.reset_index()},
            folder,
        )
    if options.overwrite:
        options.cache.remove_unused_entries()
    if options.no_report:
        return format_terminal_text(
            collect_evidence(fit, named, comparison, None, None), build_command(options)
        )
    head_size = compute_sensitivity_table(fit, options)
    with open_workers(options.cores, options.cluster) as workers:
        evidence = collect_evidence(
            fit, named, comparison, _select_measure(cohort, options), workers, head_size
        )
    with output.stage() as folder:
        write_report(evidence, folder)
    return format_terminal_text(evidence, build_command(options))


def _write_tables(named: dict[str, pd.DataFrame], folder: Path) -> None:
    for name, table in named.items():
        write_csv(table, folder / f"{name}.csv")


def _build_output(options: Namespace) -> Output:
    folder = options.out
    superseded = _INSPECTION_FILES if read_manifest(folder, INSPECTION_OUTPUT) else ()
    return Output(folder, RESULTS_OUTPUT, options.overwrite, list_input_files(options), superseded)


def _list_previous_files(output: Output) -> list[str]:
    """The files that may belong to an earlier run."""
    return [*read_manifest(output.folder, RESULTS_OUTPUT), *output.superseded]


def _list_expected_files(specification: Specification, options: Namespace) -> list[str]:
    """Return what this run may write, so that a conflict is found before the work."""
    tables = list_table_names(specification)
    files = ["fit.nc", "fit-shareable.nc"] if options.shareable else ["fit.nc"]
    if options.command[1] not in ("fit", "demo"):
        tables.append("comparison")
    if not options.no_report:
        from groupfa.analysis.report.contents import FIGURE_NAMES
        from groupfa.analysis.tables.analysis_tables import ANALYSIS_TABLE_NAMES

        conditions: dict[str, object] = dict.fromkeys(
            ("slopes", "variance_explained"), options.measure
        )
        conditions["icv_sensitivity"] = getattr(options, "icv_sensitivity", False)
        conditions["trial_size"] = specification.cohort.follow_up
        tables += [name for name in ANALYSIS_TABLE_NAMES if conditions.get(name, True)]
        files += DOCUMENT_NAMES
        files += [
            f"figures/groupfa-{x}.{suffix}" for x in FIGURE_NAMES for suffix in ("png", "pdf")
        ]
    return files + [f"{name}.csv" for name in tables]


def _select_measure(cohort: Cohort, options: Namespace) -> pd.Series | None:
    if options.measure is None or options.no_report:
        return None
    from groupfa.api.measures import to_subject_values

    columns = {fold_text(name): name for name in cohort.clinical}
    if fold_text(options.measure) not in columns:
        known = ", ".join(map(str, cohort.clinical.columns[:12]))
        raise InputError(
            f"--measure names {options.measure!r}, which is not among the other columns: {known}.",
            "measure_column_missing",
            column=options.measure,
        )
    name = columns[fold_text(options.measure)]
    measure = pd.Series(to_subject_values(cohort, cohort.clinical[name]), name=name)
    if measure.count() < 20:
        raise InputError(
            f"only {measure.count()} subjects have a {name}: leave --measure out.",
            "measure_too_sparse",
            measure=name,
        )
    return measure
