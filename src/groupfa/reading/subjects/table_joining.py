"""Join tables by subject ID."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import get_column_identity, has_role
from groupfa.models.data.names import format_count, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.runtime.arrays import Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.scan_ids import extract_people, split_ids
from groupfa.reading.subjects import visit_matching
from groupfa.reading.subjects.column_merging import ConflictPolicy, merge_columns
from groupfa.reading.subjects.identifiers import check_join_columns
from groupfa.reading.subjects.repeat_scans import RepeatPolicy, select_one_row_each
from groupfa.reading.subjects.row_filters import Condition, apply_filters
from groupfa.reading.tabular.audit import Cause, Exclusion, Mask
from groupfa.reading.tabular.column_roles import TIME_ROLES, find_role_columns
from groupfa.reading.tabular.subject_table import Table


@dataclass(frozen=True)
class JoinOptions:
    """How rows and columns are chosen where tables have several.

    Attributes:
        time, time_unit: the column of times and its unit, if people are followed over time.
        keep_unmatched: whether scans without a clinical row stay, and spare rows go unlisted.
    """

    conditions: list[Condition]
    repeats: RepeatPolicy
    conflicts: ConflictPolicy
    time: str | None = None
    time_unit: str = ""
    keep_unmatched: bool = False


def join_tables(measured: list[Table], clinical: list[Table], options: JoinOptions) -> Table:
    """Return one row for each scan in any table of measurements, with its clinical columns.

    Tables may hold different columns of the same subjects, different subjects, or both.
    """
    if len(tables := measured + clinical) > 1:
        _check_joinable(tables)
    measured = [_resolve_repeats(table, table.ids, options) for table in measured]
    joined = _combine_measured(measured, options.conflicts) if len(measured) > 1 else measured[0]
    for table in clinical:
        joined = _join_clinical(joined, table, options)
    return joined


def _check_joinable(tables: list[Table]) -> None:
    for table in tables:
        if not table.has_ids:
            raise InputError(
                f"{table.name} has no ID column to join by: name it with --subject.",
                "no_id_column",
                path=table.name,
                option="--subject",
            )
    for table in tables[1:]:
        check_join_columns(tables[0], table)
    if names := [table.ids.name for table in tables if table.ids.name]:
        columns = "; ".join(f"{table.ids.name!r} of {table.name}" for table in tables[:6])
        text = f"Joined on {columns}{' and so on' if len(tables) > 6 else ''}."
        tables[0].audit.add_note("tables_joined", text, Topic.HOUSEKEEPING, columns=names)


def _resolve_repeats(table: Table, keys: pd.Index, options: JoinOptions) -> Table:
    """Keep one row for each key, first by the filters on this table's own columns."""
    if not keys.has_duplicates:
        return table
    conditions = [c for c in options.conditions if table.find_column(c.column)]
    table, is_kept = apply_filters(table, conditions, keys.duplicated(keep=False))
    return select_one_row_each(table, keys[is_kept].rename(None), options.repeats)


def _combine_measured(tables: list[Table], policy: ConflictPolicy) -> Table:
    ids, measures = tables[0].ids, set(map(get_column_identity, tables[0].columns))
    aligned = [tables[0]]
    for table in tables[1:]:
        rows = visit_matching.match_ids(table.ids, ids, by_person=False)
        regions = {
            get_column_identity(column) for column in table.columns if has_role(column, "region")
        }
        if (rows < 0).all() and regions and not regions & measures:
            raise _make_no_match_error(tables[0], table)
        aligned.append(table.with_ids(table.ids.where(rows < 0, ids[rows])))
        ids, measures = ids.append(table.ids[rows < 0]), measures | regions
    partial_count = sum(len(table.frame) < len(ids) for table in tables)
    is_stacked = sum(len(table.frame) for table in tables) == len(ids)
    if partial_count and not is_stacked and not extract_people(ids).has_duplicates:
        tables[0].audit.add_public_note(
            "partial_tables",
            f"{partial_count} of the {len(tables)} tables of measurements hold only some of the "
            "subjects.",
            count=partial_count,
        )
    # A scan that one table excludes is excluded from all, and is listed once.
    lost = [row.subject for t in tables for row in t.exclusions if row.subject not in t.ids]
    exclusions: list[Exclusion] = []
    for table in tables:
        unclaimed = Counter(row.subject for row in exclusions)
        for row in table.exclusions:
            unclaimed[row.subject] -= 1
            if unclaimed[row.subject] < 0:
                exclusions.append(row)
    return replace(
        merge_columns(aligned, ids[~ids.isin(lost)].rename(tables[0].ids.name), policy),
        name=f"{tables[0].name} with {format_count(len(tables) - 1, 'other table')}",
        exclusions=tuple(exclusions),
        parts=tuple((table.name, tuple(table.columns)) for table in tables),
    )


def _join_clinical(scans: Table, clinical: Table, options: JoinOptions) -> Table:
    has_visits = extract_people(clinical.ids).has_duplicates
    if has_visits:
        clinical, rows, is_approximate = _match_visits(scans, clinical, options)
    else:
        rows = visit_matching.match_ids(scans.ids, clinical.ids, by_person=True)
        is_approximate = np.zeros(len(rows), dtype=bool)
    if not (is_matched := rows >= 0).any():
        raise _make_no_match_error(scans, clinical)
    _report_inexact_matches(scans, (clinical.ids[rows] != scans.ids) & is_matched, is_approximate)
    frame = clinical.frame.iloc[rows[is_matched]].set_axis(scans.ids[is_matched])
    time = clinical.find_column(options.time) if options.time else None
    clocks = {*find_role_columns(clinical.columns, *TIME_ROLES), *filter(None, [time])}
    if has_visits and not options.conflicts.prefer:  # a scan's own time is not its visit's
        frame = frame.drop(columns=[c for c in clocks if _is_complete(scans, c, is_approximate)])
    if time in frame and is_approximate.any():
        frame = frame.assign(**{str(time): frame[time].mask(is_approximate[is_matched])})
    joined = merge_columns([scans, clinical.with_frame(frame)], scans.ids, options.conflicts)
    added = frozenset(joined.columns) - frozenset(scans.columns)
    joined = replace(
        joined,
        name=f"{scans.name} with {clinical.name}",
        clinical_columns=scans.clinical_columns | added,
        approximate_columns=scans.approximate_columns | (added if is_approximate.any() else set()),
    )
    if options.keep_unmatched:  # new subjects are often a few of a long clinical table
        return joined
    is_spare = ~np.isin(np.arange(len(clinical.frame)), rows)
    unmeasured = _list_unmeasured(scans, clinical, is_spare)
    joined = replace(joined, exclusions=joined.exclusions + unmeasured)
    return _exclude_unmatched(joined, ~is_matched, clinical, clinical.ids[is_spare])


def _is_complete(scans: Table, name: str, is_approximate: Mask) -> bool:
    """Return True if the scans' own version of a column should stand alone."""
    column = scans.find_column(name)
    return bool(column and (is_approximate.any() or scans.frame[column].notna().mean() > 0.5))


def _match_visits(
    scans: Table, clinical: Table, options: JoinOptions
) -> tuple[Table, Integers, Mask]:
    """Return the remaining clinical rows, each scan's row or -1, and which matches are by time."""
    names_visits = bool((split_ids(scans.ids)[1] != "").any())
    had_repeats = any(row.cause == Cause.REPEAT for row in scans.exclusions)
    chooses_visit = options.repeats.keep or any(
        clinical.find_column(c.column) in find_role_columns(clinical.columns, *TIME_ROLES)
        and not scans.find_column(c.column)
        for c in options.conditions
    )
    timing = options.time, options.time_unit
    shared = visit_matching.list_shared_clocks(scans, clinical, *timing)
    people, keys = extract_people(clinical.ids), clinical.ids
    if by_time := bool(shared) and (names_visits or had_repeats or not chooses_visit):
        keys = keys + " " + np.nan_to_num(shared[0][1], nan=np.inf).astype(str)
    elif not names_visits:
        keys = people.where(split_ids(keys)[1] != "", " " + keys)
    elif options.time and clinical.ids.has_duplicates and not clinical.has_labelled_ids:
        raise InputError(
            f"{clinical.name} has several rows for a person, and nothing says which scan each "
            "belongs to: give both tables a column of visits, dates or ages.",
            "unmatched_visits",
            path=clinical.name,
        )
    # Repeats matter only for people who were scanned, and undated rows never match by time.
    is_relevant = people.isin(extract_people(scans.ids)) | clinical.ids.isin(scans.ids)
    if by_time and not clinical.has_labelled_ids:
        is_relevant &= np.isfinite(shared[0][1])
    keys = keys.where(is_relevant, " " + pd.RangeIndex(len(keys)).astype(str))
    clinical = _resolve_repeats(clinical, keys, options)
    rows = visit_matching.match_ids(scans.ids, clinical.ids, by_person=True)
    start_rows = visit_matching.match_start_visits(scans, clinical)
    is_approximate = (rows < 0) & np.isin(start_rows, rows[rows >= 0])
    rows = np.where(rows < 0, start_rows, rows)
    for times in visit_matching.list_shared_clocks(scans, clinical, *timing) if by_time else ():
        if (rows < 0).any():
            nearest_rows = visit_matching.match_nearest(scans, clinical, *times)
            is_approximate |= (rows < 0) & (nearest_rows >= 0)
            rows = np.where((rows < 0) & np.isfinite(times[0]), nearest_rows, rows)
    return clinical, rows, is_approximate


def _report_inexact_matches(scans: Table, is_inexact: Mask, is_approximate: Mask) -> None:
    if count := int(is_approximate.sum()):
        text = f"{format_count(count, 'scan')} took the nearest clinical visit within a year."
        scans.audit.add_public_note("nearest_visit", text, Topic.HOUSEKEEPING, count=count)
    if count := int((is_inexact & ~is_approximate).sum()):
        scans.audit.add_public_note(
            "inexact_ids",
            f"{format_count(count, 'ID')} matched the clinical table only after ignoring letter "
            "case, 'sub-' or the name of a scan.",
            Topic.HOUSEKEEPING,
            count=count,
        )


def _list_unmeasured(scans: Table, clinical: Table, is_spare: Mask) -> tuple[Exclusion, ...]:
    """List once each person who is only in the clinical table. Other spare rows are counted."""
    causes = (Cause.NO_ID, Cause.SUMMARY_ROW)
    unnamed = tuple(row for row in clinical.exclusions if row.cause in causes)
    spare_ids = clinical.ids[is_spare].tolist()
    spare_ids += [row.subject for row in clinical.exclusions if row.cause not in causes]
    if not spare_ids:
        return unnamed
    people = extract_people(spare_ids)
    is_scanned = people.isin(extract_people([*scans.ids, *(r.subject for r in scans.exclusions)]))
    if count := int(is_scanned.sum()):
        scans.audit.add_public_note(
            "clinical_rows_unused",
            f"{format_count(count, 'clinical row')} of other visits, or of subjects who were set "
            "aside, went unused.",
            Topic.HOUSEKEEPING,
            count=count,
        )
    cause = str(Cause.NOT_MEASURED)
    rows = np.flatnonzero(~is_scanned & ~people.duplicated())
    return (*unnamed, *(Exclusion(spare_ids[row], cause, cause) for row in rows))


def _exclude_unmatched(
    joined: Table, is_unmatched: Mask, clinical: Table, spare_ids: pd.Index
) -> Table:
    """Set aside the scans that have no clinical row, naming the filter if one removed it."""
    if not is_unmatched.any():
        return joined
    removed = [row for row in clinical.exclusions if row.cause != Cause.REPEAT]
    by_person = dict(zip(extract_people([row.subject for row in removed]), removed, strict=True))
    people = extract_people(joined.ids)
    for cause in dict.fromkeys(row.cause for row in removed):
        mask = is_unmatched & people.isin([p for p, row in by_person.items() if row.cause == cause])
        joined = joined.exclude_rows(mask, cause, [by_person[p].reason for p in people[mask]])
        is_unmatched, people = is_unmatched[~mask], people[~mask]
    has_similar = (
        people[is_unmatched].str.lstrip("0").isin(extract_people(spare_ids).str.lstrip("0"))
    )
    hint = " (it has a similar ID: check leading zeros, prefixes and visits)"
    reasons = [Cause.NO_CLINICAL_ROW + (hint if is_similar else "") for is_similar in has_similar]
    return joined.exclude_rows(is_unmatched, Cause.NO_CLINICAL_ROW, reasons)


def _make_no_match_error(first: Table, second: Table) -> InputError:
    return InputError(
        f"No ID of {first.name} ({quote_names(first.ids[:2])}) is in {second.name} "
        f"({quote_names(second.ids[:2])}) at the same visit: name the ID columns with --subject, "
        "and keep IDs as text so that leading zeros survive.",
        "no_matching_ids",
        paths=[first.name, second.name],
        option="--subject",
    )
