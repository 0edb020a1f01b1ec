"""Read several scans of each person, as rates of change."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import format_count, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.data.recipe import Recipe, Timing
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns import region_screening
from groupfa.reading.longitudinal import scanners
from groupfa.reading.longitudinal.follow_up_summaries import summarise_follow_up
from groupfa.reading.longitudinal.histories import Histories, build_histories
from groupfa.reading.longitudinal.slopes import MIN_PRECISION_SHARE
from groupfa.reading.pipelines import cohort_assembly, new_subjects
from groupfa.reading.pipelines.cohort_assembly import CohortOptions, Variables
from groupfa.reading.preparation import intracranial
from groupfa.reading.preparation.measurements import Measurements, collect_measurements
from groupfa.reading.subjects.group_assignment import Diagnoses
from groupfa.reading.subjects.table_loading import TableOptions, load_table
from groupfa.reading.tabular.missing_codes import CODES
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.rate_plausibility import check_cohort_rates, flag_unusual_rates

# The covariates of `Timing.changes` are always added, so a formula that names them need not.
_CHANGE_TERM = re.compile(r"`change to [^`]+`")


def read_cohort(options: CohortOptions, timing: Timing) -> Cohort:
    """Read the people to fit."""
    options = replace(options, covariates=[_CHANGE_TERM.sub("1", c) for c in options.covariates])
    table, filters = load_table(options.tables, [*options.named_columns, *timing.scanner])
    diagnoses = cohort_assembly.find_diagnoses(table, options)
    variables = cohort_assembly.select_variables(table, diagnoses, options, filters)
    values, variables = _read_screened_scans(table, variables, options.raw)
    histories = build_histories(table, variables.regions, values, timing, options.tables.repeats)
    table = histories.make_person_table(diagnoses, timing.group_at)
    table, rates = histories.select_rates(diagnoses.exclude_ungrouped(table, options.undiagnosed))
    check_cohort_rates(table, variables.regions, rates, timing.time[0])
    icv_method = _choose_icv_method(table, options, variables.used_columns)
    measurements, variables = cohort_assembly.collect_usable_subjects(
        table, rates, variables, options, icv_method, []
    )
    measurements, terms, timing = scanners.fit_scanner_changes(
        histories,
        measurements,
        variables.terms,
        timing,
        diagnoses.assign_groups(measurements.table),
    )
    measurements, variables = cohort_assembly.finalise_covariates(
        measurements, replace(variables, terms=terms, timing=timing), options
    )
    _report_doubtful_rates(histories, measurements, variables.regions)
    indices, lines = histories.get_indices(measurements.table), histories.lines
    cohort = cohort_assembly.build_cohort(measurements, variables, options, lines.levels[indices])
    assert cohort.recipe is not None
    timing = summarise_follow_up(timing, histories, indices, cohort.likeliest, cohort.recipe.groups)
    follow_up = lines.to_follow_up(indices, cohort.scale)
    return replace(cohort, recipe=replace(cohort.recipe, timing=timing), follow_up=follow_up)


def read_new_cohort(options: TableOptions, recipe: Recipe, keep_unseen: bool) -> Cohort:
    """Read new people with a fit's recipe. Their times are those of `options`."""
    assert recipe.timing is not None
    timing = replace(recipe.timing, time=options.time, unit=options.time_unit)
    table, columns, values = new_subjects.load_regions(options, recipe)
    histories = build_histories(table, columns, values, timing, options.repeats)
    diagnoses = Diagnoses(table.find_column(recipe.group) if recipe.group else None, None, {})
    table, rates = histories.select_rates(histories.make_person_table(diagnoses, timing.group_at))
    check_cohort_rates(table, columns, rates, timing.time[0])
    terms = [term for term in recipe.terms if term[0].column not in timing.changes]
    rules = recipe.covariate_rules
    measurements = collect_measurements(table, rates, recipe.correction, terms, rules)
    measurements = scanners.apply_scanner_changes(histories, measurements, timing, keep_unseen)
    cohort = new_subjects.apply_recipe(measurements, recipe, keep_unseen)
    indices = histories.get_indices(table)[table.ids.get_indexer(cohort.subjects)]
    return replace(cohort, follow_up=histories.lines.to_follow_up(indices, cohort.scale))


def _read_screened_scans(
    table: Table, variables: Variables, raw: bool | None
) -> tuple[Floats, Variables]:
    """Return the scans' raw measures, without the regions that nobody has twice."""
    regions = variables.regions
    values = region_screening.read_region_values(table, regions)
    rules = region_screening.fit_region_rules(table, regions, values, raw)
    negative_counts = ((values < 0) & ~np.isin(values, CODES)).sum(axis=0)
    is_signed = negative_counts > np.maximum(1, np.isfinite(values).sum(axis=0) / 20)
    if signed := list(compress(regions, is_signed)):
        raise InputError(
            f"{quote_names(signed, 3)} has negative values, like z-scores, which have no change in "
            "per cent: give the raw measures.",
            "measures_not_raw",
            columns=signed,
        )
    rules = [
        rule if rule.unit else region_screening.fit_unitless_rule(column)
        for rule, column in zip(rules, values.T, strict=True)
    ]
    region_screening.screen_regions(table, regions, values, rules)
    counts = pd.DataFrame(np.isfinite(values)).groupby(table.row_people).sum()
    is_repeated = counts.max().to_numpy() > 1
    if is_repeated.any() and (single := list(compress(regions, ~is_repeated))):
        text = f"Left out {quote_names(single, 5)}: measured twice in nobody."
        table.audit.add_public_note("regions_not_repeated", text, columns=single)
        regions, rules = list(compress(regions, is_repeated)), list(compress(rules, is_repeated))
        values = values[:, is_repeated]
    return values, replace(variables, regions=regions, rules=rules)


def _choose_icv_method(table: Table, options: CohortOptions, used: list[str]) -> str:
    """A change in per cent does not depend on head size, which is a covariate only on request."""
    method = options.icv_method
    if method in ("ratio", "residual"):
        text = f"The head-size method {method!r} is not applied: a change in per cent needs none."
        table.audit.add_public_note("icv_method_ignored", text, Topic.ADJUSTMENT, method=method)
    is_named = options.icv not in (None, intracranial.AUTOMATIC)
    is_named |= intracranial.find_icv_column(table, options.icv) in used
    return "covariate" if method == "covariate" or (method is None and is_named) else "none"


def _report_doubtful_rates(
    histories: Histories, measurements: Measurements, regions: list[str]
) -> None:
    lines, table = histories.lines, measurements.table
    indices = histories.get_indices(table)
    if count := int((np.isnan(lines.slopes) & (lines.measured_counts > 1))[indices].sum()):
        table.audit.add_public_note(
            "imprecise_rates_missing",
            f"{format_count(count, 'rate')} counted as missing, where the scans that have the "
            f"region give under {MIN_PRECISION_SHARE:.0%} of the precision of all that person's "
            "scans.",
            count=count,
        )
    flag_unusual_rates(table, regions, measurements.values, lines.precision[indices])
