"""Invariant: the scans of one person agree on sex, and nearly on head size."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import has_role
from groupfa.models.data.names import quote_names
from groupfa.models.runtime.arrays import Integers
from groupfa.reading.columns.region_screening import read_head_sizes
from groupfa.reading.tabular.audit import Action, Mask, Problem
from groupfa.reading.tabular.column_roles import Role
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.fingerprints import read_raw_measures
from groupfa.reading.validation.violations import is_accepted, is_systematic, make_violation_error

_CODE = "inconsistent_person"
_MAX_HEAD_LOG_RANGE = 0.15
_MAX_RESCAN_LOG_SD = 0.05  # of the median region; two different adults give about 0.07


class Inconsistency(NamedTuple):
    """The scans that depart from their person's others in one column."""

    column: str
    problem: Problem
    is_outlier: Mask


def find_inconsistencies(table: Table, people: Integers) -> list[Inconsistency]:
    """Compare each person's scans on sex and on head size, where the table has those."""
    table, inconsistencies = table.with_scratch_audit(), []
    for column in table.find_role_columns(Role.SEX)[:1]:
        labels = table.read_categories(column).to_numpy()
        by_person = pd.Series(labels != "").groupby(people).transform("sum")
        by_label = pd.Series(labels).groupby([people, labels]).transform("size")
        is_minority = (labels != "") & (2 * by_label <= by_person).to_numpy()
        inconsistencies.append(Inconsistency(column, Problem.SEX_VARIES, is_minority))
    for column in [c for c in table.columns if has_role(c, "icv") and c not in table.conflicts][:1]:
        sizes = pd.Series(read_head_sizes(table, column))
        logs = np.log(sizes.where(sizes > 0)).groupby(people)
        is_outlier = logs.transform("max") - logs.transform("min") > _MAX_HEAD_LOG_RANGE
        is_outlier &= (logs.obj - logs.transform("median")).abs() > _MAX_HEAD_LOG_RANGE / 2
        inconsistencies.append(
            Inconsistency(column, Problem.HEAD_SIZE_VARIES, is_outlier.to_numpy())
        )
    return inconsistencies


def find_foreign_scans(table: Table, people: Integers, *, is_choice: bool = False) -> Mask:
    """Return a mask of the scans that seem to be another person's, or raise if many do.

    The brain measures must differ too. If they agree, the cell is wrong, and is only flagged.
    With `is_choice`, one scan of each person will be kept, so head sizes that differ between
    named visits get only a note.
    """
    is_foreign = np.zeros(len(people), dtype=bool)
    inconsistencies = [e for e in find_inconsistencies(table, people) if e.is_outlier.any()]
    if not inconsistencies or is_accepted(table, _CODE):
        return is_foreign
    measures = pd.DataFrame(read_raw_measures(table))
    spread = np.log(measures.where(measures > 0)).groupby(people).std().median(axis=1)
    has_other_brain = ~(spread.to_numpy(float) <= _MAX_RESCAN_LOG_SD)[people]
    for column, problem, is_outlier in inconsistencies:
        table.audit.flag_cells(table.frame[column], is_outlier, problem, Action.KEPT)
        is_foreign |= is_outlier & has_other_brain
    count = len(np.unique(people[is_foreign]))
    if is_systematic(count, (np.bincount(people) > 1).sum()):
        rows = people == people[is_foreign][0]
        columns = [entry.column for entry in inconsistencies if entry.is_outlier[rows].any()]
        has_sex_conflicts = any(
            entry.problem == Problem.SEX_VARIES
            and is_systematic(len(set(people[entry.is_outlier])), people.max() + 1)
            for entry in inconsistencies
        )
        if is_choice and table.ids.is_unique and not has_sex_conflicts:
            text = f"Head size and measures differ widely between the scans of {count:,} people."
            table.audit.add_public_note(_CODE, f"{text} Check the IDs.", count=count)
            return is_foreign
        remedy = "give each person an ID of their own, or name that column with --subject"
        if not (table.ids[rows].has_duplicates or table.has_labelled_ids):
            remedy = "without --time, --repeats distinct reads each ID as another person"
        raise make_violation_error(
            _CODE,
            f"The scans of {count:,} people in {table.name} seem to be of different people "
            f"({quote_names(table.ids[rows], 3)} differ in {quote_names(columns)} and in the "
            "measures)",
            remedy,
            columns=columns,
            subject=table.ids[rows][0],
        )
    return is_foreign
