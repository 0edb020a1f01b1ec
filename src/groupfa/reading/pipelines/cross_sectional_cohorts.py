"""Read one scan of each person."""

from dataclasses import replace

from groupfa.models.data.cohort import Cohort
from groupfa.models.data.recipe import Recipe
from groupfa.reading.columns import region_screening
from groupfa.reading.pipelines import cohort_assembly, new_subjects
from groupfa.reading.pipelines.cohort_assembly import CohortOptions
from groupfa.reading.preparation import intracranial
from groupfa.reading.preparation.measurements import collect_measurements
from groupfa.reading.subjects.repeat_scans import infer_people, select_one_row_each
from groupfa.reading.subjects.table_loading import TableOptions, load_table
from groupfa.reading.validation.duplicate_rows import exclude_copied_rows


def read_cohort(options: CohortOptions) -> Cohort:
    """Read the subjects to fit."""
    table, filters = load_table(options.tables, options.named_columns)
    if options.tables.repeats.keep != "distinct":
        table = select_one_row_each(table, infer_people(table), options.tables.repeats)
    diagnoses = cohort_assembly.find_diagnoses(table, options)
    table = diagnoses.exclude_ungrouped(table, options.undiagnosed)
    variables = cohort_assembly.select_variables(table, diagnoses, options, filters)
    regions = variables.regions
    values = region_screening.read_region_values(table, regions)
    rules = region_screening.fit_region_rules(table, regions, values, options.raw)
    volumes = intracranial.select_volumes(table, options.icv, options.icv_method, regions, rules)
    has_icv = options.icv_method != "none" and intracranial.find_icv_column(table, options.icv)
    for i in volumes if options.raw is None and has_icv else ():
        if not rules[i].unit and (
            intracranial.is_volume_name(regions[i]) or rules[i].typical > 100
        ):
            rules[i] = region_screening.fit_unitless_rule(values[:, i])
    region_screening.screen_regions(table, regions, values, rules)
    table, values = exclude_copied_rows(table, values)
    measurements, variables = cohort_assembly.collect_usable_subjects(
        table, values, replace(variables, rules=rules), options, options.icv_method, volumes
    )
    measurements, variables = cohort_assembly.finalise_covariates(measurements, variables, options)
    return cohort_assembly.build_cohort(measurements, variables, options, measurements.values)


def read_new_cohort(options: TableOptions, recipe: Recipe, keep_unseen: bool) -> Cohort:
    """Read new subjects with a fit's recipe."""
    table, _, values = new_subjects.load_regions(options, recipe)
    rules = recipe.covariate_rules
    measurements = collect_measurements(table, values, recipe.correction, recipe.terms, rules)
    return new_subjects.apply_recipe(measurements, recipe, keep_unseen)
