"""Run the invariants: on scans before they become rates, and on the subjects that are fitted."""

import numpy as np
import pandas as pd

from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT, Recipe
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.columns.clocks import Clock
from groupfa.reading.tabular.audit import Action, Cause, Problem
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation import redundancy
from groupfa.reading.validation.duplicate_rows import check_distinct_people
from groupfa.reading.validation.identifiability import check_joint_observation
from groupfa.reading.validation.person_consistency import find_foreign_scans
from groupfa.reading.validation.time_consistency import find_contradicted_times, find_long_intervals


def validate_scans(table: Table, clock: Clock, unit: str) -> Table:
    """Set aside the scans that have no credible time, or that seem to be another person's."""
    people = pd.factorize(table.row_people)[0]
    is_foreign = find_foreign_scans(table, people)
    is_contradicted = find_contradicted_times(table, clock, people, unit)
    cells = table.frame.get(clock.column, pd.Series(clock.times, table.ids, name=clock.column))
    table.audit.flag_cells(cells, is_contradicted, Problem.TIMES_DISAGREE)
    years = np.where(is_contradicted | is_foreign, np.nan, clock.times)
    is_late = find_long_intervals(years, people)
    table.audit.flag_cells(cells, is_late, Problem.LONG_INTERVAL, Action.KEPT)
    table = table.exclude_rows(is_foreign, Cause.OTHER_PERSON)
    return table.exclude_rows(np.isnan(years[~is_foreign]), Cause.NO_TIME)


def validate_subjects(
    table: Table,
    recipe: Recipe,
    values: Floats,
    levels: Floats,
    labels: Integers,
    background: pd.DataFrame,
) -> None:
    """Raise unless the subjects are different people, and inform every parameter.

    `values` are what is fitted. `levels` are the same, or for rates each person's first measures.
    """
    names = recipe.regions
    redundancy.check_regions_vary(values, names)
    redundancy.check_regions_independent(values, names)
    groups = pd.Series(pd.Categorical.from_codes(labels, recipe.groups), name="group")
    redundancy.check_regions_by_level(values, names, groups, 2, require_values=True)
    # A region that a site lacks is only missing, unless the site's effect on it is estimated.
    categories = {f.column for term in recipe.terms for f in term if f.kind == "category"}
    for column in background:
        if column in categories or column == recipe.roles.get("site"):
            redundancy.check_regions_by_level(
                values,
                names,
                background[column],
                MIN_SHAREABLE_COUNT,
                require_values=column in categories,
            )
    check_joint_observation(table, recipe, values, labels)
    check_distinct_people(table, levels)
