"""Gather every scan of every person into one table, however the sessions are laid out."""

from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import get_column_identity
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.scan_ids import extract_people, restore_spelling, split_ids
from groupfa.reading.subjects.identifiers import TEMPLATE_COLUMN, read_other_ids
from groupfa.reading.subjects.repeat_scans import infer_people
from groupfa.reading.subjects.row_filters import Condition, apply_filters
from groupfa.reading.subjects.study_exports import fill_person_fields
from groupfa.reading.subjects.table_joining import JoinOptions, join_tables
from groupfa.reading.subjects.visit_matching import label_ids
from groupfa.reading.tabular.audit import Cause, Exclusion
from groupfa.reading.tabular.column_roles import Role, get_role
from groupfa.reading.tabular.subject_table import Table

_UNNAMED_VISIT = "unnamed"


def join_scans(measured: list[Table], clinical: list[Table], options: JoinOptions) -> Table:
    """Return one row for each scan, with `people` set."""
    if unidentified := [table.name for table in measured if not table.has_ids]:
        raise InputError(
            f"{unidentified[0]} has no ID column to follow people by: name it with --subject.",
            "no_id_column",
            path=unidentified[0],
            option="--subject",
        )
    measured, person_tables = _label_session_tables(measured)
    by_visit = all(map(_has_visit_names, measured))
    measured = [_label_scans(table, str(options.time), by_visit) for table in measured]
    if len(measured) == 1:
        measured = [_label_runs(measured[0])]
    clinical = [
        label_ids(t, t.visit_column, _UNNAMED_VISIT) if by_visit and t.ids.has_duplicates else t
        for t in (*person_tables, *clinical)
    ]
    scans = join_tables(measured, clinical, replace(options, keep_unmatched=True))
    scans = replace(scans, people=_map_scans_to_people(scans))
    return scans if options.keep_unmatched else _exclude_unmatched_people(scans, clinical)


def filter_scans(table: Table, conditions: list[Condition]) -> Table:
    """Filter the scans. What is recorded once for a person, such as sex, holds for them all."""
    columns = [column for c in conditions if (column := table.find_column(c.column))]
    view = table.with_columns(fill_person_fields(table, table.row_people, columns))
    for condition in conditions:  # a condition on the IDs may name a person or one of their scans
        if condition.is_on_ids(view):
            is_met = condition.evaluate(table.with_scratch_audit())
            if is_met.all() or not is_met.any():
                view = view.with_columns({condition.column: table.row_people})
    view, is_kept = apply_filters(view, conditions)
    return view.with_frame(table.frame[is_kept])


def _has_visit_names(table: Table) -> bool:
    """Return True if a column or the IDs name visits. IDs that mostly repeat are people's."""
    has_scan_ids = table.ids.duplicated(keep=False).mean() < 0.5
    return bool(table.visit_column or (has_scan_ids and (split_ids(table.ids)[1] != "").any()))


def _label_session_tables(tables: list[Table]) -> tuple[list[Table], list[Table]]:
    """Label the IDs of tables that each hold one session. Return those that hold none apart."""
    plain = [t for t in tables if not (_has_visit_names(t) or t.ids.has_duplicates)]
    numbers: list[int] = []
    for table in plain:
        earlier = (n for other, n in zip(plain, numbers, strict=False) if _is_rescan(other, table))
        numbers.append(1 + max(earlier, default=0))
    if max(numbers, default=1) == 1:
        by_person = [t for t in plain if not any(_is_rescan(t, u) for u in tables if u is not t)]
        if len(by_person) == len(tables):
            return tables, []
        return [table for table in tables if table not in by_person], by_person
    labels = list(split_ids(pd.Index([f"x_{PurePath(table.name).stem}" for table in plain]))[1])
    is_numbered = not all(labels) or len(set(labels)) < max(numbers)
    if is_numbered:  # in the order given, which is no evidence about the times
        labels = [f"table{number}" for number in numbers]
    labelled = {
        table: replace(table.with_ids(table.ids + f"_ses-{label}"), has_labelled_ids=is_numbered)
        for table, label in zip(plain, labels, strict=True)
    }
    return [labelled.get(table, table) for table in tables], []


def _is_rescan(first: Table, second: Table) -> bool:
    """Return True if two tables give mostly the same measures of some of the same people."""
    columns, other_columns = (
        set(map(get_column_identity, table.columns)) for table in (first, second)
    )
    shares_people = extract_people(first.ids).isin(extract_people(second.ids)).any()
    shared_count = len(columns & other_columns)
    return bool(shares_people) and 2 * shared_count > min(len(columns), len(other_columns))


def _label_scans(table: Table, time: str, by_visit: bool) -> Table:
    """Make the visit, or else the time, part of each ID that does not name its scan."""
    column = table.visit_column
    if not by_visit and table.ids.has_duplicates:
        column = table.find_column(time) or column
    return label_ids(table, column, _UNNAMED_VISIT)


def _label_runs(table: Table) -> Table:
    if table.ids.is_unique:
        return table
    runs = table.ids.to_series().groupby(level=0, sort=False).cumcount().to_numpy() + 1
    suffixes = np.where(runs > 1, np.char.add("_run-", runs.astype(str)), "")
    return replace(table.with_ids(table.ids + suffixes), has_labelled_ids=True)


def _map_scans_to_people(table: Table) -> pd.Series:
    """Return each scan's person, by ID, spelt as in the first of their IDs."""
    ids, people = table.ids, infer_people(table)
    column = table.find_column(TEMPLATE_COLUMN)
    if column is None and not people.has_duplicates:
        column = next((c for c in read_other_ids(table) if get_role(c) == Role.PERSON_ID), None)
    if column:
        labels = table.read_labels(column)
        people = pd.Index(labels.where(labels != "", people))
    elif ids.str.contains(".long.", regex=False).all() and not people.has_duplicates:
        people = ids.str.replace(r".*\.long\.", "", regex=True)
    is_first = ~people.duplicated()
    first_scans = zip(people[is_first], ids[is_first], strict=True)
    names = {person: restore_spelling(person, scan) for person, scan in first_scans}
    return pd.Series(people.map(names), index=ids)


def _exclude_unmatched_people(scans: Table, clinical: list[Table]) -> Table:
    """Set aside the people who are only in a clinical table, and those who are in none."""
    ids = pd.Index([*scans.ids, *(row.subject for row in scans.exclusions)], dtype=str)
    scanned = extract_people(ids.append(ids.str.replace(r"\.long\..*", "", regex=True)))
    cause = str(Cause.NOT_MEASURED)
    for table in clinical:
        spare_ids = table.ids[~extract_people(table.ids).isin(scanned)]
        unmeasured = (Exclusion(subject, cause, cause) for subject in spare_ids)
        scans = replace(scans, exclusions=(*scans.exclusions, *table.exclusions, *unmeasured))
    if not scans.clinical_columns:
        return scans
    is_matched = scans.frame[list(scans.clinical_columns)].notna().any(axis=1)
    has_match = is_matched.groupby(scans.row_people).transform("any").to_numpy()
    return scans.exclude_rows(~has_match, Cause.NO_CLINICAL_ROW)
