"""Match each scan with a clinical row: by ID, by the name of the visit, or by the nearest time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.columns import clocks
from groupfa.reading.columns.clocks import Clock, ClockKind
from groupfa.reading.columns.scan_ids import extract_people, split_ids
from groupfa.reading.columns.visit_names import BASELINE_POSITION
from groupfa.reading.tabular.column_roles import Role
from groupfa.reading.tabular.subject_table import Table

_MAX_GAP_YEARS = 1.0  # between a scan and the clinical visit that describes it


def choose_visit_columns(tables: list[Table]) -> list[Table]:
    """Set each table's `visit_column`: one that others share, and that best states times."""
    labels = [
        {column: table.read_labels(column) for column in table.find_role_columns(Role.VISIT)}
        for table in tables
    ]
    updated = []
    for table, columns in zip(tables, labels, strict=True):
        elsewhere = {
            v for other in labels if other is not columns for c in other.values() for v in c
        }
        scores = {}
        for column, names in columns.items():
            shared_share = names.isin(elsewhere - {""}).mean()
            # A label of each scan, such as a session's accession number, names no visit.
            if len(tables) == 1 or shared_share or names.nunique() <= max(10, len(names) / 2):
                timed_share = clocks.parse_visits(names.tolist())["years"].notna().mean()
                scores[column] = (shared_share > 0.5, round(timed_share, 1), shared_share)
        best = max(scores, key=scores.__getitem__, default=None)
        updated.append(replace(table, visit_column=best))
    return updated


def label_ids(table: Table, column: str | None, blank_label: str = "") -> Table:
    """Append each row's value of `column` to its ID, unless the IDs already name the scans."""
    if column is None or (table.ids.is_unique and (split_ids(table.ids)[1] != "").any()):
        return table
    labels = table.read_labels(column).str.replace(r"^ses-|[^\w.]|_", "", regex=True)
    labels = labels.replace("", blank_label)
    suffixes = np.where(labels == "", "", "_ses-" + labels)
    return replace(table.with_ids(table.ids + suffixes), has_labelled_ids=True)


def match_ids(ids: pd.Index, targets: pd.Index, *, by_person: bool) -> Integers:
    """Return the index in `targets` of each ID, or -1. An inexact match must be the only one."""
    rows = _match_unique(ids, targets)
    if (rows >= 0).all():
        return rows
    runs, target_runs = (
        index.str.replace(r"\.long\..*", "", regex=True) for index in (ids, targets)
    )
    rows = np.where(
        (rows < 0) & ~runs.duplicated(keep=False), _match_unique(runs, target_runs), rows
    )
    (people, scans), (target_people, target_scans) = split_ids(ids), split_ids(targets)
    keys = people + " " + scans.str.lstrip("0")
    target_keys = target_people + " " + target_scans.str.lstrip("0")
    # IDs that differ only in case or prefix could be two people. Those that name a scan are one.
    is_open = (rows < 0) & (~keys.duplicated(keep=False) | (by_person & (scans != "")))
    rows = np.where(is_open, _match_unique(keys, target_keys), rows)
    if by_person:
        person_rows = _match_unique(people, target_people)
        is_compatible = (scans == "") | (target_scans[person_rows] == "")
        rows = np.where(is_open & (rows < 0) & is_compatible, person_rows, rows)
    return rows


def match_start_visits(scans: Table, clinical: Table) -> Integers:
    """Return the baseline row for each scan that was made at or before baseline, or -1.

    A study may scan at screening and diagnose at baseline, as ADNI does.
    """
    visits, clinical_visits = (
        clocks.parse_visits(_read_visit_names(table)).assign(person=extract_people(table.ids))
        for table in (scans, clinical)
    )
    is_start, is_clinical_start = (
        table["series"].isna() | (table["years"] == 0) for table in (visits, clinical_visits)
    )
    if not is_clinical_start.any() and clinical_visits["series"].nunique() == 1:
        # Numbered visits: the clinical table's first is the baseline.
        first = clinical_visits["position"].min()
        is_clinical_start = clinical_visits["position"] == first
        is_start = visits["series"].isin(clinical_visits["series"]) & (visits["position"] < first)
    distance = (clinical_visits["position"] - BASELINE_POSITION).abs()
    starts = clinical_visits.loc[distance[is_clinical_start].sort_values(kind="stable").index]
    rows = pd.Series(starts.index, index=starts["person"]).groupby(level=0).first()
    return visits["person"].map(rows).where(is_start).fillna(-1).to_numpy(int)


def list_shared_clocks(
    scans: Table, clinical: Table, time: str | None, unit: str
) -> list[tuple[Floats, Floats]]:
    """Return pairs of times, of the scans and of the clinical rows, that have the same origin."""
    people = pd.factorize(extract_people(clinical.ids))[0]
    return [
        (clock.times, clinical_clock.times)
        for clock in _iter_timed_clocks(scans, time, unit)
        for clinical_clock in _iter_timed_clocks(clinical, time, unit)
        if _get_origin(clock) == _get_origin(clinical_clock)
        and pd.Series(clinical_clock.times).groupby(people).nunique().max() > 1
    ]


def match_nearest(scans: Table, clinical: Table, times: Floats, visit_times: Floats) -> Integers:
    """Return the person's clinical row that is nearest to each scan, within a year, or -1."""
    left, right = (
        pd.DataFrame({"person": extract_people(table.ids), "years": years})
        .dropna()
        .sort_values("years", kind="stable")
        .reset_index(names="row")
        for table, years in ((scans, times), (clinical, visit_times))
    )
    pairs = pd.merge_asof(
        left, right, on="years", by="person", direction="nearest", tolerance=_MAX_GAP_YEARS
    )
    return pairs.set_index("row_x")["row_y"].reindex(range(len(times))).fillna(-1).to_numpy(int)


def _match_unique(keys: pd.Index, targets: pd.Index) -> Integers:
    unique_rows = np.flatnonzero(~targets.duplicated(keep=False))
    return np.append(unique_rows, -1)[targets[unique_rows].get_indexer(keys)]


def _read_visit_names(table: Table) -> list[str]:
    if table.visit_column in table.frame and table.visit_column not in table.conflicts:
        return table.read_labels(str(table.visit_column)).tolist()
    return [""] * len(table.ids) if table.has_labelled_ids else split_ids(table.ids)[1].tolist()


def _iter_timed_clocks(table: Table, time: str | None, unit: str) -> Iterator[Clock]:
    people = pd.factorize(extract_people(table.ids))[0]
    candidates = clocks.list_clocks(table, people, unit)
    if time and (column := table.find_column(time)) and column not in table.conflicts:
        chosen = clocks.build_clocks(table.with_scratch_audit(), column, people, unit)
        candidates = sorted([*chosen, *candidates], key=lambda clock: clock.kind)
    return (clock for clock in candidates if clock.kind != ClockKind.ORDER)


def _get_origin(clock: Clock) -> ClockKind:
    return ClockKind.DELAY if clock.kind == ClockKind.NOMINAL else clock.kind
