"""Reshape what studies export into one row for each scan or visit."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure, has_role
from groupfa.models.data.names import fold_text, format_count, quote_names
from groupfa.models.data.notes import Topic
from groupfa.reading.columns.clocks import find_start_visits
from groupfa.reading.columns.scan_ids import extract_people
from groupfa.reading.columns.visit_names import parse_visit
from groupfa.reading.tabular.audit import Cause, Mask
from groupfa.reading.tabular.cell_parsing import find_filled_cells
from groupfa.reading.tabular.column_roles import TIME_ROLES, Role, get_role, normalise_name
from groupfa.reading.tabular.subject_table import Table

_FREESURFER_AVERAGES = r"fsaverage.*|cvs_avg35.*|[lr]h\.EC_average"
_FORM_COLUMN = re.compile("(redcap)?repeatinstrument")
_ROW_LABEL_COLUMN = re.compile("(redcap)?repeatinst(rument|ance)")
_MAX_VARYING_SHARE = 0.05  # of the people, for a field that is recorded once for a person


def exclude_templates(table: Table) -> Table:
    """Set aside FreeSurfer's averages and templates, and the runs that `.long.` runs supersede."""
    ids = table.ids
    runs = [name.split(".long.") for name in ids[ids.str.contains(".long.", regex=False)]]
    scans_by_template = defaultdict(set)
    for run in runs:
        scans_by_template[run[-1]].add(run[0])
    is_template = ids.str.fullmatch(_FREESURFER_AVERAGES) | ids.isin(scans_by_template)
    table = table.exclude_rows(is_template, Cause.TEMPLATE)
    table = table.exclude_rows(table.ids.isin([run[0] for run in runs]), Cause.FIRST_RUN)
    # Runs under different templates are not comparable, so the template with most scans is used.
    claimed: set[str] = set()
    superseded = []
    for _, template in sorted(((len(s), t) for t, s in scans_by_template.items()), reverse=True):
        if claimed & (scans := scans_by_template[template]):
            superseded += [f"{scan}.long.{template}" for scan in scans]
        else:
            claimed |= scans
    return table.exclude_rows(table.ids.isin(superseded), Cause.OTHER_TEMPLATE)


def consolidate_rows(table: Table, used: Collection[str], time: Collection[str]) -> Table:
    """Where an ID has several rows, share its fields, and drop the rows that add nothing.

    `used` are the columns that options name, and `time` those that time the scans.
    """
    if table.ids.is_unique:
        return table
    used = {column for name in used if (column := table.find_column(name))}
    used |= set(table.find_role_columns(Role.AGE, Role.SEX, Role.SITE))
    is_filled = find_filled_cells(table.frame)
    fixed = {*table.measure_columns, *map(table.find_column, time)}
    columns = [
        column
        for column in is_filled.columns[~is_filled.all()]
        if column not in fixed
        and get_role(column) not in (Role.DATE, Role.DELAY, Role.VISIT)
        and not _ROW_LABEL_COLUMN.fullmatch(normalise_name(column))
    ]
    people, is_redundant = table.ids.to_numpy(object), _find_unused_forms(table, is_filled, used)
    # What few people have, such as a remark on one scan, describes only its own row.
    is_common = is_filled[columns].groupby(people).any().mean() >= 0.5
    filled = fill_person_fields(table, people, [c for c in columns if is_common[c] or c in used])
    table = table.with_columns(filled)
    if shared := [column for column in filled if column in used]:
        text = (
            f"{quote_names(shared)} are recorded once for a person, and apply to all of their rows."
        )
        table.audit.add_note("person_fields_filled", text, Topic.HOUSEKEEPING, columns=shared)
    if table.visit_column:  # enrolment, screening and baseline are parts of one visit
        is_start = find_start_visits(table.read_labels(table.visit_column).tolist())
        keys = np.where(is_start, pd.factorize(people)[0], -1 - np.arange(len(people)))
        table = table.with_columns(fill_person_fields(table, keys, columns, max_varying_share=1))
    if table.measure_columns:
        is_scan = is_filled[table.measure_columns].any(axis=1)
        is_redundant |= (~is_scan & is_scan.groupby(level=0).transform("any")).to_numpy()
    else:
        is_redundant |= table.with_columns({"": people}).frame.duplicated().to_numpy()
    if not is_redundant.any() or is_redundant.all():
        return table
    table.audit.add_note(
        "redundant_rows_skipped",
        f"Skipped {format_count(int(is_redundant.sum()), 'row')} of {table.name} that are no scan "
        "or visit of their own, such as a repeating form's.",
        Topic.HOUSEKEEPING,
        count=int(is_redundant.sum()),
    )
    return table.with_frame(table.frame[~is_redundant])


def fill_person_fields(
    table: Table,
    people: np.ndarray,
    columns: list[str],
    max_varying_share: float = _MAX_VARYING_SHARE,
) -> dict[str, pd.Series]:
    """Return those `columns` that hardly vary within people, with each person's blanks filled."""
    frame = table.frame[list(dict.fromkeys(columns))].reset_index(drop=True)
    frame = frame.where(find_filled_cells(frame))
    frame = frame.loc[:, frame.isna().any()]
    if frame.columns.empty:
        return {}
    first = frame.groupby(people).transform("first")
    varies = (frame.notna() & (frame != first)).groupby(people).transform("any")
    can_fill = frame.isna() & first.notna() & ~varies
    is_changed = can_fill.any() & (varies.groupby(people).any().mean() <= max_varying_share)
    return dict(frame.mask(can_fill, first).loc[:, is_changed].items())


def _find_unused_forms(table: Table, is_filled: pd.DataFrame, used: set[str]) -> Mask:
    """Return a mask of the rows of REDCap's repeating forms that have no column in use."""
    column = next((c for c in table.columns if _FORM_COLUMN.fullmatch(normalise_name(c))), None)
    if column is None:
        return np.zeros(len(table.frame), dtype=bool)
    forms = table.read_labels(column).to_numpy()
    is_form = forms != ""
    # What every row repeats, such as the data access group, belongs to no form.
    relevant = [
        c
        for c in {*used, *table.measure_columns} - {column, table.visit_column}
        if not is_filled[c].all()
    ]
    has_data = is_filled[relevant].any(axis=1).groupby(forms).transform("any")
    return is_form & ~has_data.to_numpy()


def unpivot_visits(table: Table) -> Table:
    """Turn columns such as `Left-Hippocampus_T1` and `_T2` into a row for each visit.

    Return the table unchanged unless some measure has a column for each of several visits.
    """
    if extract_people(table.ids).has_duplicates:
        return table
    splits = {c: split for c in table.columns if not find_measure(c) and (split := _split_name(c))}
    variables: dict[str, dict[str, str]] = defaultdict(dict)
    for column, (stem, visit) in splits.items():
        variables[stem][visit] = column
    # `roi_1` and `roi_2` may be two regions, unless the times have such suffixes too.
    has_times = any(get_role(s) in TIME_ROLES and len(c) > 1 for s, c in variables.items())
    patterns = table.settings.region_patterns if has_times else ()
    has_bare = {stem: stem in table.frame for stem in variables}
    measures = [
        s for s in variables if _is_measure(s, patterns) and len(variables[s]) + has_bare[s] > 1
    ]
    visits = sorted(
        {visit for stem in measures for visit in variables[stem]},
        key=lambda visit: parse_visit(visit).position,
    )
    if not visits:
        return table
    if any(has_bare[stem] for stem in measures):  # a bare name is the first visit's
        visits.insert(0, "bl")
    for stem, columns in variables.items():
        if has_bare[stem]:
            columns.setdefault(visits[0], stem)
    variables = {s: c for s, c in variables.items() if len(c.keys() & set(visits)) > 1}
    replaced = [c for stem in measures for c in variables[stem].values()]
    constant = table.frame.drop(columns=[*replaced, *variables], errors="ignore")
    visit_column = "visit" if "visit" not in table.frame else "visit of the columns"
    frames = []
    for visit in visits:
        names = {columns[visit]: stem for stem, columns in variables.items() if visit in columns}
        cells = table.frame[list(names)].rename(columns=names)
        label = pd.Series(visit, index=table.ids, name=visit_column)
        frames.append(pd.concat([constant, cells, label], axis=1))
    table.audit.add_public_note(
        "visits_unpivoted",
        f"The columns of {len(visits)} visits were read as a row for each visit.",
        Topic.HOUSEKEEPING,
        visits=visits,
    )
    order = np.argsort(np.tile(np.arange(len(table.frame)), len(visits)), kind="stable")
    return replace(table, frame=pd.concat(frames).iloc[order], has_ids=True)


def _is_measure(name: str, patterns: Collection[str]) -> bool:
    return has_role(name, "region") or any(
        fnmatchcase(fold_text(name), fold_text(p)) for p in patterns
    )


def _split_name(column: str) -> tuple[str, str] | None:
    """Return a column's stem and its visit, which may be a suffix or a prefix."""
    marks = list(re.finditer(r"[_. -]+", column))
    splits = [(column[: mark.start()], column[mark.end() :]) for mark in reversed(marks)]
    splits += [(column[mark.end() :], column[: mark.start()]) for mark in marks]
    splits = [(s, v) for s, v in splits if s and not np.isnan(parse_visit(v).position)]
    known = [(s, v) for s, v in splits if find_measure(s) or (get_role(s) and s.isalpha())]
    return max(known, key=lambda split: len(split[0]), default=next(iter(splits), None))
