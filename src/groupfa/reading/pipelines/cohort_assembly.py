"""The steps that the cross-sectional and longitudinal pipelines share, for subjects to fit."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from groupfa.models.data.cohort import Cohort, find_likeliest_labels
from groupfa.models.data.names import as_list, normalise_text
from groupfa.models.data.recipe import (
    CellRule,
    CovariateTerms,
    CovariateTransform,
    IcvCorrection,
    Recipe,
    Timing,
)
from groupfa.models.runtime.arrays import Floats
from groupfa.reading.columns.covariate_values import fit_covariate_rule
from groupfa.reading.preparation import aliasing, design_matrix, intracranial
from groupfa.reading.preparation.auto_covariates import (
    add_auto_covariates,
    find_roles,
    read_role_column,
)
from groupfa.reading.preparation.formulas import list_term_columns, parse_terms
from groupfa.reading.preparation.logarithms import take_logarithms
from groupfa.reading.preparation.measurements import (
    Measurements,
    collect_measurements,
    compute_column_moments,
    fit_scaling,
    make_cohort,
)
from groupfa.reading.preparation.region_selection import (
    Pairs,
    find_pairs,
    find_region_indices,
    select_regions,
)
from groupfa.reading.subjects.group_assignment import Diagnoses
from groupfa.reading.subjects.table_loading import TableOptions
from groupfa.reading.tabular import disclosure
from groupfa.reading.tabular.audit import Cause
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.redundancy import check_regions_vary
from groupfa.reading.validation.validation_stage import validate_subjects


@dataclass(frozen=True)
class CohortOptions:
    """The checked arguments of `read`. `covariates` are those other than "auto"."""

    tables: TableOptions
    group: str | None
    group_values: dict[str, str] | None
    reference: str | None
    undiagnosed: str | None
    probabilities: dict[str, str]
    regions: list[str] | None
    exclude: list[str]
    pairs: Pairs | None
    log: list[str]
    icv: str | None
    icv_method: str | None
    covariates: list[str]
    has_auto_covariates: bool
    incomplete: str | None
    raw: bool | None

    @property
    def named_columns(self) -> list[str]:
        """The names and formulas that the options give to columns other than the regions."""
        return [
            *as_list(self.group),
            *self.covariates,
            *as_list(self.icv),
            *self.probabilities.values(),
        ]


@dataclass(frozen=True)
class Variables:
    """The columns that have a part in the model. The pipelines complete it step by step."""

    diagnoses: Diagnoses
    terms: CovariateTerms
    regions: list[str]
    rules: list[CellRule]
    correction: IcvCorrection
    filters: list[str]
    timing: Timing | None = None

    @property
    def used_columns(self) -> list[str]:
        """The columns of diagnoses and covariates."""
        return [*self.diagnoses.columns, *list_term_columns(self.terms)]


def find_diagnoses(table: Table, options: CohortOptions) -> Diagnoses:
    """Resolve the columns of groups and of their probabilities."""
    group = None if options.group is None else table.require_column(options.group, "the groups")
    probability_columns = {
        normalise_text(name): table.require_column(column, f"the probability of {name!r}")
        for name, column in options.probabilities.items()
    }
    return Diagnoses(group, options.group_values, probability_columns)


def select_variables(
    table: Table, diagnoses: Diagnoses, options: CohortOptions, filters: list[str]
) -> Variables:
    """Resolve the columns of covariates and regions."""
    terms = parse_terms(table, options.covariates)
    icv_column = intracranial.find_icv_column(table, options.icv)
    times = [table.find_column(name) or name for name in options.tables.time]
    used = [*diagnoses.columns, *list_term_columns(terms), *as_list(icv_column), *times]
    regions = select_regions(table, options.regions, options.exclude, used)
    return Variables(diagnoses, terms, regions, [], IcvCorrection(), filters)


def collect_usable_subjects(
    table: Table,
    values: Floats,
    variables: Variables,
    options: CohortOptions,
    icv_method: str | None,
    volumes: list[int],
) -> tuple[Measurements, Variables]:
    """Choose the correction for head size, read the covariates, and set aside who lacks either."""
    check_regions_vary(values, variables.regions)
    used, terms = variables.used_columns, variables.terms
    labels = pd.factorize(variables.diagnoses.assign_groups(table))[0]
    correction = intracranial.choose_correction(
        table, options.icv, icv_method, volumes, values, labels, used
    )
    if correction.method == "covariate" and correction.column not in used:
        terms = [*terms, [CovariateTransform("linear", str(correction.column))]]
    measurements = collect_measurements(table, values, correction, terms)
    if options.incomplete == "drop":
        is_incomplete = np.isnan(measurements.values).any(axis=1)
        measurements = measurements.exclude_rows(is_incomplete, Cause.INCOMPLETE)
    return measurements, replace(variables, terms=terms, correction=correction)


def finalise_covariates(
    measurements: Measurements, variables: Variables, options: CohortOptions
) -> tuple[Measurements, Variables]:
    """Reduce the user's categories to what can be estimated, and add the automatic covariates."""
    table = measurements.table
    groups = variables.diagnoses.assign_groups(table)
    terms = aliasing.reduce_categories(
        variables.terms, measurements.covariates, groups, table.audit
    )
    if options.has_auto_covariates:
        taken = [*variables.diagnoses.columns, *variables.regions]
        measurements, terms = add_auto_covariates(measurements, terms, groups, taken)
    return measurements, replace(variables, terms=terms)


def build_cohort(
    measurements: Measurements, variables: Variables, options: CohortOptions, levels: Floats
) -> Cohort:
    """Validate the remaining subjects, and fit the recipe to them. See `validate_subjects`."""
    table, values, diagnoses = measurements.table, measurements.values, variables.diagnoses
    groups, reference, labels, probabilities = diagnoses.read_memberships(table, options.reference)
    likely_labels = find_likeliest_labels(labels, probabilities)
    recipe = _start_recipe(measurements, variables, options, groups, reference)
    adjusted = measurements.tabulate_covariates(recipe.correction)
    unadjusted = {
        column: read_role_column(table.with_scratch_audit(), role, column)
        for role, column in recipe.roles.items()
        if column not in adjusted
    }
    background = adjusted.assign(**unadjusted)
    validate_subjects(table, recipe, values, levels, likely_labels, background)
    take_logarithms(values, recipe.logged, recipe.regions)
    recipe = fit_scaling(recipe, values, measurements.icv, likely_labels)

    names, design = design_matrix.build_design(recipe.terms, measurements.covariates, len(labels))
    aliasing.check_full_rank(design_matrix.impute_averages(design), names, likely_labels)
    centre, scale = compute_column_moments(design_matrix.impute_averages(design))
    changes = recipe.timing.changes if recipe.timing else []
    compared = dict.fromkeys([*as_list(recipe.roles.get("age")), *measurements.covariates])
    compared_cells = background[[column for column in compared if column not in changes]]
    table.audit.notes += aliasing.list_overlap_notes(
        compared_cells, likely_labels, groups, reference
    )
    table.audit.notes += aliasing.list_singleton_notes(recipe.terms)
    measurements.flag_beyond_knots(recipe.terms)
    recipe = replace(
        recipe,
        covariates=names,
        design_centre=[
            0.0 if n in changes else mean for n, mean in zip(names, centre, strict=True)
        ],
        design_scale=scale,
        covariate_summaries=disclosure.summarise_covariates(
            adjusted.drop(columns=changes), likely_labels, groups
        ),
    )
    fields = measurements.to_cohort_fields({*recipe.regions, *diagnoses.columns})
    return make_cohort(
        recipe, values, design, labels, probabilities=probabilities, background=background, **fields
    )


def _start_recipe(
    measurements: Measurements,
    variables: Variables,
    options: CohortOptions,
    groups: list[str],
    reference: int,
) -> Recipe:
    """Return the recipe without its scaling, which needs the corrected values."""
    table, regions, group = measurements.table, variables.regions, variables.diagnoses.column
    missing_codes, mapping = list(table.settings.missing_codes), options.group_values
    return Recipe(
        group=group,
        groups=groups,
        reference=reference,
        regions=regions,
        pairs=find_pairs(table, regions, options.pairs),
        centre=[],
        scale=[],
        rules=variables.rules,
        correction=variables.correction,
        group_values=mapping,
        terms=design_matrix.fit_terms(variables.terms, measurements.covariates),
        covariate_rules={
            column: fit_covariate_rule(table, column)
            for column, is_category in list_term_columns(variables.terms).items()
            if not is_category and column in table.frame
        },
        subject=options.tables.subject,
        missing=missing_codes,
        roles=find_roles(table, measurements.covariates, [*as_list(group), *regions]),
        filters=variables.filters,
        common_values=disclosure.select_shareable_values(
            [*(mapping or ()), *missing_codes],
            table.read_labels(group) if group and mapping else None,
        ),
        logged=find_region_indices(options.log, regions, "--log"),
        timing=variables.timing,
        accepted=list(table.settings.accepted_codes),
    )
