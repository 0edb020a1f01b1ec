"""Run a fit's analyses and write its report.

What only a whole report needs is imported where it is used, so `--no-report` stays quick.
"""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
import xarray as xr

from groupfa.analysis.base.argument_checks import require_columns, validate_arguments
from groupfa.analysis.base.draws import Likelihood
from groupfa.analysis.clinical.regression import Measure, regress_measure
from groupfa.analysis.contrasts.differences import tabulate_differences
from groupfa.analysis.fit.fit_record import Fit, open_fit
from groupfa.analysis.fit.stored_comparison import load_comparison
from groupfa.analysis.tables.estimate_tables import tabulate_estimates
from groupfa.analysis.text.evidence import Evidence
from groupfa.io.atomic_output import require_suffix, require_writable, stage_file, write_csv
from groupfa.io.storage import list_source_files
from groupfa.models.runtime.cluster import Cluster
from groupfa.models.runtime.progress import show_status
from groupfa.models.runtime.threads import limit_blas_threads
from groupfa.models.runtime.workers import Workers, open_workers

if TYPE_CHECKING:
    from groupfa.analysis.text.exhibits import Document

DOCUMENT_NAMES = ("report.html", "manuscript.docx", "tables.tex")
_MAX_POWER_SCALED_ENTRIES = 300  # entries of one variable whose sensitivity to the priors is found
_WRITING_STATUS = "Writing the report"


@validate_arguments
def report(
    tree: xr.DataTree,
    path: str | PathLike[str],
    *,
    comparison: pd.DataFrame | None = None,
    measure: Measure | None = None,
    head_size: pd.DataFrame | None = None,
    overwrite: bool = False,
    cores: int | None = None,
    cluster: Cluster = None,
) -> None:
    """Write one file that holds no subject's ID or value, and no path.

    Args:
        path: ending in .docx for a Word manuscript, .tex for LaTeX, or .html for an offline page.
        comparison: the table of `compare` or `ladder`. A fit from `analyse` has its own.
        measure: a clinical measure to regress on the factors, such as `cohort.clinical["MMSE"]`.
        head_size: the table of `icv_sensitivity`.
        cores, cluster: where cross-validation runs, as in `loo`.
    """
    from groupfa.analysis.report.contents import build_document

    fit = open_fit(tree)
    path, inputs = Path(path).expanduser(), list_source_files(tree)
    require_writable([path], overwrite, inputs)
    require_suffix(path, (".html", ".htm", ".docx", ".tex"))
    if comparison is not None:
        require_columns("comparison", comparison, "recommended", "factors", "parameters")
    if head_size is not None:
        require_columns("head_size", head_size, "icv_method", "robust")
    with open_workers(cores, cluster) as workers:
        evidence = collect_evidence(
            fit, tabulate_estimates(fit), comparison, measure, workers, head_size
        )
    with show_status(_WRITING_STATUS):
        written = _render_document(build_document(evidence), path.suffix)
    with stage_file(path, overwrite, inputs) as scratch:
        scratch.write_bytes(written)


def collect_evidence(
    fit: Fit,
    estimates: dict[str, pd.DataFrame],
    comparison: pd.DataFrame | None,
    measure: Measure | None,
    workers: Workers | None,
    head_size: pd.DataFrame | None = None,
) -> Evidence:
    """Every analysis that the fit allows, or without `workers` only the tests of differences.

    A fit that did not converge gets none.
    """
    comparison = load_comparison(fit.tree) if comparison is None else comparison
    evidence = Evidence(fit, estimates, {}, comparison, head_size)
    cohort = evidence.cohort
    if fit.is_converged and len(cohort.groups) > 1:
        with limit_blas_threads():
            evidence = replace(
                evidence, differences=tabulate_differences(fit, brief=workers is None)
            )
    if workers is None or not fit.is_converged:
        return evidence

    from groupfa.analysis.checks.factor_count import choose_factors
    from groupfa.analysis.checks.power_scaling import tabulate_prior_sensitivity
    from groupfa.analysis.clinical.trial_sizes import tabulate_trial_sizes
    from groupfa.analysis.loo.elpd import to_elpd_data
    from groupfa.api.evaluating import cross_validate_fit, run_seeded_checks
    from groupfa.api.measures import to_subject_values

    with limit_blas_threads(), show_status("Weighing the priors and the number of factors"):
        if measure is not None:
            name = str(getattr(measure, "name", None) or "the measure")
            evidence = replace(
                evidence, measure=regress_measure(fit, name, to_subject_values(cohort, measure))
            )
        if evidence.timing and fit.likelihood == Likelihood.GROUPFA:
            evidence = replace(evidence, trials=tabulate_trial_sizes(fit))
        if cohort.has_data:
            evidence = replace(evidence, factor_rules=choose_factors(cohort, comparison))
        has_prior = not fit.is_from_pymc or "log_prior" in fit.tree.children
        if cohort.has_data and has_prior and fit.can_provide("log_likelihood"):
            evidence = replace(
                evidence, sensitivity=tabulate_prior_sensitivity(fit, _MAX_POWER_SCALED_ENTRIES)
            )
    if not (cohort.subjects and fit.can_provide("replicates")):
        return evidence
    validated = cross_validate_fit(fit, None, workers, classify=evidence.can_classify, pit=True)
    checks = run_seeded_checks(fit, validated, None, workers)
    return replace(evidence, loo=to_elpd_data(validated), checks=checks)


@show_status(_WRITING_STATUS)
def write_report(evidence: Evidence, folder: Path) -> None:
    """Write the three documents, their figures, and the tables of the analyses behind them."""
    from groupfa.analysis.report.contents import build_document
    from groupfa.analysis.tables.analysis_tables import collect_analysis_tables

    document = build_document(evidence, vector=True)
    for name in DOCUMENT_NAMES:
        (folder / name).write_bytes(_render_document(document, Path(name).suffix))
    for picture in document.pictures:
        (folder / picture.stem).parent.mkdir(exist_ok=True)
        (folder / f"{picture.stem}.png").write_bytes(picture.png)
        (folder / f"{picture.stem}.pdf").write_bytes(picture.pdf)
    for name, table in collect_analysis_tables(evidence).items():
        write_csv(table, folder / f"{name}.csv")


def _render_document(document: Document, suffix: str) -> bytes:
    from groupfa.analysis.report.html_page import render_html
    from groupfa.analysis.report.latex import render_latex

    if suffix.lower() == ".docx":
        from groupfa.analysis.report.word import render_word

        return render_word(document)
    return (render_latex if suffix.lower() == ".tex" else render_html)(document).encode()
