"""Put each person's scans in order of time, and reduce them to one row."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from groupfa.models.data.names import format_count, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.data.recipe import Timing
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.clocks import ClockKind
from groupfa.reading.columns.scan_ids import extract_people, restore_spelling
from groupfa.reading.longitudinal.scan_times import read_scan_times
from groupfa.reading.longitudinal.slopes import Lines, fit_lines
from groupfa.reading.subjects.group_assignment import Diagnoses
from groupfa.reading.subjects.repeat_scans import RepeatPolicy, select_one_row_each
from groupfa.reading.subjects.study_exports import fill_person_fields
from groupfa.reading.tabular.audit import Action, Cause, Exclusion, Flag
from groupfa.reading.tabular.cell_parsing import find_filled_cells
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.duplicate_rows import exclude_copied_rows
from groupfa.reading.validation.rate_plausibility import (
    check_change_follows_time,
    mask_impossible_changes,
)
from groupfa.reading.validation.validation_stage import validate_scans


@dataclass(frozen=True, eq=False)
class Histories:
    """The usable scans of people who have several, sorted by person and then by time.

    Attributes:
        table: has a row for each scan, while its exclusions are people.
        years: each scan's time.
        unit: how the times were read, as `Timing.unit` records it.
        lines: of 100 times the logarithm of each region, so that slopes are in % a year.
    """

    table: Table
    years: Floats
    unit: str
    lines: Lines

    def get_indices(self, person_table: Table) -> Integers:
        """Return the indices in `lines` of a table's people."""
        return pd.Index(self.table.row_people).unique().get_indexer(person_table.ids)

    def select_rates(self, person_table: Table) -> tuple[Table, Floats]:
        """Return the people who have some rate, and their rates."""
        slopes = self.lines.slopes[self.get_indices(person_table)]
        has_none = np.isnan(slopes).all(axis=1)
        table = person_table.exclude_rows(has_none, Cause.NO_RATE)
        return table, np.asfortranarray(slopes[~has_none])

    def make_person_table(self, diagnoses: Diagnoses, group_at: str) -> Table:
        """Return each person's first scan, with their group at the first or the last."""
        scans, is_first = self.table, np.diff(self.lines.people, prepend=-1) > 0
        incomplete = scans.frame.columns[~find_filled_cells(scans.frame[is_first]).all()].tolist()
        table = scans.with_columns(fill_person_fields(scans, scans.row_people, incomplete))
        table = replace(table, frame=table.frame[is_first], people=None)
        if diagnoses.columns:
            rows = self._find_diagnosed_scans(diagnoses, group_at)
            table = table.with_columns({c: scans.frame[c].iloc[rows] for c in diagnoses.columns})
        return table.with_ids(scans.row_people[is_first])

    def _find_diagnosed_scans(self, diagnoses: Diagnoses, group_at: str) -> Integers:
        """Return each person's first or last scan that has a diagnosis, and note any changes."""
        table, people = self.table, self.lines.people
        groups = diagnoses.assign_groups(table.with_scratch_audit())
        groups = groups.fillna(" another").reset_index(drop=True)
        is_recorded = groups != ""
        if columns := list(diagnoses.probability_columns.values()):
            is_recorded |= table.frame[columns].notna().any(axis=1).to_numpy()
        rows = pd.Series(np.arange(len(people)))
        ends = rows.groupby(people).agg(group_at)
        selected = rows.where(is_recorded).groupby(people).agg(group_at).fillna(ends).astype(int)
        if count := int((groups.where(groups != "").groupby(people).nunique() > 1).sum()):
            text = (
                f"{format_count(count, 'subject')} changed group between scans; the group at the "
                f"{group_at} scan is used."
            )
            advice = f"See --group-at {'last' if group_at == 'first' else 'first'}."
            table.audit.add_note("group_changed", f"{text} {advice}", public=text, count=count)
        if count := int((selected != ends).sum()):
            table.audit.add_public_note(
                "nearest_group_used",
                f"For {format_count(count, 'subject')} with no group at the {group_at} scan, the "
                "nearest recorded one is used.",
                count=count,
            )
        return selected.to_numpy()


def build_histories(
    table: Table, regions: list[str], values: Floats, timing: Timing, repeats: RepeatPolicy
) -> Histories:
    """Validate a table of scans, whose screened measures are `values`, and fit each person's."""
    all_ids = table.ids
    clock, unit = read_scan_times(table, timing.time, timing.unit)

    def select_rows(array: Floats, remaining: Table) -> Floats:
        return array[all_ids.get_indexer(remaining.ids)]

    table = validate_scans(table, clock, unit)
    is_blank = np.isnan(select_rows(values, table)).all(axis=1)
    table = table.exclude_rows(is_blank, Cause.NO_MEASUREMENT)
    table = _resolve_simultaneous_scans(
        table, select_rows(clock.times, table), clock.column, repeats
    )
    table = exclude_copied_rows(table, select_rows(values, table))[0]
    is_single = ~pd.Index(table.row_people).duplicated(keep=False)
    if is_single.all():
        raise InputError(
            f"Nobody in {table.name} has two usable scans, so there are no rates of change: check "
            "--time and --where, and that --subject names the person and not the scan.",
            "no_follow_up",
            option="--subject",
        )
    table = _convert_exclusions_to_people(table.exclude_rows(is_single, Cause.ONE_SCAN))
    people = pd.factorize(table.row_people)[0]
    years = select_rows(clock.times, table)
    check_change_follows_time(table, select_rows(values, table), years, people, clock.column)
    order = np.lexsort((years, people))
    table, people, years = table.with_frame(table.frame.iloc[order]), people[order], years[order]
    if unit == "years" and clock.kind == ClockKind.AGE and not (years % 1).any():
        table.audit.add_public_note(
            "whole_year_ages",
            f"{clock.column!r} is in whole years, so each interval between scans may be wrong by "
            "up to a year. A date or a delay would give better rates.",
            column=clock.column,
        )
    values = mask_impossible_changes(table, regions, select_rows(values, table), years, people)
    return Histories(table, years, unit, fit_lines(people, years, 100 * np.log(values)))


def _resolve_simultaneous_scans(
    table: Table, years: Floats, column: str, repeats: RepeatPolicy
) -> Table:
    keys = pd.Index(table.row_people + " " + np.round(years, 6).astype(str))
    if keys.has_duplicates and repeats.keep is None:
        subjects = pd.unique(table.row_people[keys.duplicated()]).tolist()
        raise InputError(
            f"Two scans have the same {column!r} in {format_count(len(subjects), 'subject')} "
            f"({quote_names(subjects, 3)}): give --time each scan's own date, leave scans out with "
            "--where, or keep one of the two with --repeats first.",
            "simultaneous_scans",
            column=column,
            subjects=subjects,
            option="--repeats first",
        )
    return select_one_row_each(table, keys, repeats)


def _convert_exclusions_to_people(table: Table) -> Table:
    """List each person who is set aside once, and flag the other scans that are left out."""
    assert table.people is not None
    scan_ids, known = [row.subject for row in table.exclusions], table.people.to_dict()
    owners = [
        known.get(scan_id) or restore_spelling(person, scan_id)
        for scan_id, person in zip(scan_ids, extract_people(scan_ids), strict=True)
    ]
    pairs = list(zip(owners, table.exclusions, strict=True))
    has_usable_scan = {*table.row_people, *(o for o, row in pairs if row.cause == Cause.ONE_SCAN)}
    exclusions: dict[str, Exclusion] = {}
    counts: Counter[str] = Counter()
    for owner, row in pairs:
        if row.cause in (Cause.TEMPLATE, Cause.FIRST_RUN):
            table.audit.add_public_note(
                "longitudinal_runs_used",
                "FreeSurfer's templates, and scans that have a longitudinal run, are left out in "
                "favour of those runs.",
                Topic.HOUSEKEEPING,
            )
        elif owner in has_usable_scan and row.cause != Cause.ONE_SCAN:
            counts[row.cause] += 1
            flag = Flag(owner, "scan", row.subject, row.reason, str(Action.SCAN_EXCLUDED))
            table.audit.flags.append(flag)
        else:
            exclusions[owner] = row._replace(subject=owner)
    for cause, count in counts.items():
        text = f"Left out {format_count(count, 'scan')} of people with others: {cause}."
        table.audit.add_public_note("scans_excluded", text, cause=cause, count=count)
    return replace(table, exclusions=tuple(exclusions.values()))
