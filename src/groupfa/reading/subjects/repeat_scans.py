"""Find which rows are scans of one person, and keep the first or last of each."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from groupfa.models.data.names import fold_text, quote_names
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns import clocks
from groupfa.reading.columns.clocks import Clock
from groupfa.reading.columns.dates import parse_date_readings
from groupfa.reading.columns.scan_ids import extract_people, split_ids
from groupfa.reading.subjects.identifiers import parse_ids, read_other_ids
from groupfa.reading.tabular.audit import Action, Cause, Mask, Problem
from groupfa.reading.tabular.cell_parsing import format_label
from groupfa.reading.tabular.column_roles import Role, get_role, has_id_suffix
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation import fingerprints
from groupfa.reading.validation.duplicate_rows import is_person_column_overridden
from groupfa.reading.validation.person_consistency import find_foreign_scans, find_inconsistencies
from groupfa.reading.validation.violations import is_systematic

# Distances within a group of rows, over those between any rows. Real rescans give up to 0.58,
# even on other scanners, and twins of one sex 0.66 or more.
_MAX_RESCAN_RATIO, _MIN_UNRELATED_RATIO = 0.6, 0.8
_MIN_PAIR_COUNT, _MAX_SAMPLE_SIZE, _MAX_SCANS_EACH = 4, 3000, 30
# What may be removed from a scan's ID to leave the person.
_SCAN_PARTS = (
    *(rf"(?:[\W_]+[a-z0-9]+){{{count}}}$" for count in (1, 2, 3)),
    r"^[a-z0-9]+[\W_]+",
    r"[a-z]+\d*$",
)


@dataclass(frozen=True)
class RepeatPolicy:
    """The user's `repeats`, and `visit_order`: a column, the visits in order, or "rows"."""

    keep: str | None = None
    order: tuple[str, ...] = ()


def infer_people(table: Table) -> pd.Index:
    """Return each row's person. The index is named after the column that shows it, if one does.

    Where the IDs name no scans, a part of the ID or another column counts if the data agree.
    """
    people = extract_people(table.ids)
    if people.has_duplicates or is_person_column_overridden(table):
        return people
    for column, ids in read_other_ids(table).items():
        if get_role(column) == Role.PERSON_ID and ids[ids != ""].has_duplicates:
            return ids.where(ids != "", " " + people).rename(column)
    stems = people if table.has_explicit_ids else _remove_scan_numbers(table, people)
    return stems if stems.has_duplicates else _group_by_similarity(table, people)


def select_one_row_each(table: Table, people: pd.Index, policy: RepeatPolicy) -> Table:
    """Keep one row for each person, as `policy` says. Without a policy, repeats are refused."""
    if not people.has_duplicates:
        return table
    is_repeated = people.duplicated(keep=False)
    if policy.keep not in ("first", "last"):
        raise _make_repeats_error(table, people, is_repeated)
    repeated, codes = table.with_frame(table.frame[is_repeated]), pd.factorize(people[is_repeated])
    find_foreign_scans(repeated, codes[0], is_choice=True)
    is_surplus = is_repeated.copy()
    is_surplus[is_repeated] = ~_select_rows(repeated, codes[0], policy)
    reason = f"a repeat scan; the person's {policy.keep} is kept"
    return table.exclude_rows(is_surplus, Cause.REPEAT, reason)


def _remove_scan_numbers(table: Table, people: pd.Index) -> pd.Index:
    """Treat `P101_1` and `P101_2` as one person, unless the data show different people."""
    is_numbered = people.str.contains(r"\d.*[_.-]\d\d?$")
    if not is_numbered.any():
        return people
    stems = people.where(~is_numbered, people.str.replace(r"[_.-]\d\d?$", "", regex=True))
    number_count = people[is_numbered].str.replace(r".*[_.-]", "", regex=True).nunique()
    if stems.nunique() <= max(4, 2 * number_count) or not stems.has_duplicates:
        return people
    codes = pd.factorize(stems)[0]
    sizes = np.bincount(codes)[codes]
    is_inconsistent = np.zeros(len(codes), dtype=bool)
    for inconsistency in find_inconsistencies(table, codes):
        is_inconsistent |= np.isin(codes, codes[inconsistency.is_outlier])
    points, rows = fingerprints.compute_fingerprints(fingerprints.read_raw_measures(table))
    # A stem with many rows may be a site, even where the stems with few are people.
    for mask in ((sizes > 1) & (sizes < 5), sizes >= 5):
        labels = np.where(mask, codes, -1 - np.arange(len(codes)))
        ratio, pair_count = fingerprints.compute_distance_ratio(points, labels[rows])
        is_unrelated = pair_count >= _MIN_PAIR_COUNT and ratio > _MIN_UNRELATED_RATIO
        is_unlike = is_systematic((is_inconsistent & mask).sum(), mask.sum())
        if is_unrelated or (is_unlike and not ratio < _MAX_RESCAN_RATIO):
            stems = stems.where(~mask, people)
    return stems


def _group_by_similarity(table: Table, people: pd.Index) -> pd.Index:
    """Return the coarsest grouping, by part of the ID or by a column, whose rows are rescans."""
    if len(table.measure_columns) < fingerprints.MIN_DIMENSIONS:
        return people
    sample = people.argsort()[:_MAX_SAMPLE_SIZE]
    columns = [c for c in table.columns if has_id_suffix(c) and "fam" not in c.lower()]

    def list_groupings(rows: Integers | slice) -> Iterator[pd.Index]:
        ids = people[rows]
        parts = [ids.str.replace(pattern, "", regex=True) for pattern in _SCAN_PARTS]
        parts += [pd.Index(parse_ids(table.frame[c].iloc[rows]), name=c) for c in columns]
        return (part.where(part != "", " " + ids) for part in parts)

    candidates = [
        (len(distinct), index, codes)
        for index, (codes, distinct) in enumerate(map(pd.factorize, list_groupings(sample)))
        if max(5, len(sample) / _MAX_SCANS_EACH) <= len(distinct) <= len(sample) - _MIN_PAIR_COUNT
    ]
    if not candidates:
        return people
    points, rows = fingerprints.compute_fingerprints(fingerprints.read_raw_measures(table, sample))
    for _, index, codes in sorted(candidates, key=lambda candidate: candidate[:2]):
        ratio, pair_count = fingerprints.compute_distance_ratio(points, codes[rows])
        has_evidence = pair_count >= _MIN_PAIR_COUNT and pair_count * points.shape[1] >= 60
        if has_evidence and ratio < _MAX_RESCAN_RATIO:
            return list(list_groupings(slice(None)))[index]
    return people


def _make_repeats_error(table: Table, people: pd.Index, is_repeated: Mask) -> InputError:
    ids = table.ids[people == people[is_repeated][0]]
    example = f"the ID {ids[0]!r} is repeated" if ids.has_duplicates else quote_names(ids, 3)
    if people.name in table.frame:
        example += f" have one {people.name!r}"
    alternative = "" if ids.has_duplicates else " If they are different people: --repeats distinct."
    count = people[is_repeated].nunique()
    return InputError(
        f"{table.name} has more than one row for {count:,} of its people ({example}), and repeat "
        "scans are not independent: say which to keep with --repeats first, --repeats last or "
        f"--where.{alternative}",
        "repeated_subjects",
        subject=ids[0],
        column=people.name,
        count=count,
        option="--repeats first",
    )


def _select_rows(table: Table, people: Integers, policy: RepeatPolicy) -> Mask:
    """Return a mask of each person's first or last row."""
    is_copy = table.ids.duplicated()
    if is_copy.any():
        is_copy &= table.with_columns({"": people}).frame.duplicated().to_numpy()
    sign = 1 if policy.keep == "first" else -1

    def find_extreme_rows(times: Floats) -> pd.Series:
        """Return, by person, the row that is strictly first or last. An unknown time could be."""
        keys = pd.Series(sign * times).fillna(-np.inf)[~is_copy]
        by_person = keys.groupby(people[~is_copy])
        is_best = keys == by_person.transform("min")
        is_unique = is_best.groupby(people[~is_copy]).transform("sum") == 1
        rows = keys.index[
            is_best & is_unique & (np.isfinite(keys) | (by_person.transform("size") == 1))
        ]
        return pd.Series(rows, index=people[rows]).reindex(range(people.max() + 1))

    voters = [] if policy.order else clocks.list_clocks(table, people)
    selected = _count_votes(table, people, voters, [find_extreme_rows(c.times) for c in voters])
    for times in _iter_tie_breakers(table.with_scratch_audit(), people, policy.order):
        selected = selected.fillna(find_extreme_rows(times))
        if selected.notna().all():
            return np.isin(np.arange(len(people)), selected)
    ids = table.ids[people == selected.isna().idxmax()]
    raise InputError(
        f"Nothing in {table.name} says which of {quote_names(ids, 3)} came {policy.keep}: give "
        "--visit-order a column of dates or ages, the visits' names in order, or 'rows'.",
        "unknown_visit_order",
        subject=ids[0],
        option="--visit-order rows",
    )


def _count_votes(
    table: Table, people: Integers, voters: list[Clock], nominees: list[pd.Series]
) -> pd.Series:
    """Return each person's row by a majority of the columns, or raise if many votes are tied."""
    by_column: dict[str, pd.Series] = {}
    for clock, rows in zip(voters, nominees, strict=True):
        by_column[clock.column] = by_column.get(clock.column, rows).fillna(rows)
    if not by_column:
        return pd.Series(np.nan, index=range(people.max() + 1))
    columns, votes = list(by_column), np.column_stack(list(by_column.values()))
    support = (votes[:, :, None] == votes[:, None, :]).sum(axis=2)
    winners = support.argmax(axis=1)
    selected = votes[np.arange(len(votes)), winners]
    is_dissent = np.isfinite(votes) & (votes != selected[:, None])
    is_tie = is_dissent & (support == support.max(axis=1, keepdims=True))
    if is_systematic(is_tie.any(axis=1).sum(), len(votes)):
        person, dissenter = np.argwhere(is_tie)[0]
        pair, ids = [columns[winners[person]], columns[dissenter]], table.ids[people == person]
        option = f"--visit-order {shlex.quote(next(c for c in pair if c in table.frame))}"
        raise InputError(
            f"{pair[0]!r} and {pair[1]!r} put the scans of {is_tie.any(axis=1).sum():,} people in "
            f"different orders ({quote_names(ids, 3)}): name the right one, as in {option}.",
            "visit_orders_disagree",
            columns=pair,
            subject=ids[0],
            option=option,
        )
    for person, dissenter in np.argwhere(is_dissent):
        cells = table.frame.get(columns[dissenter], table.ids.to_series(name="subject"))
        table.audit.flag_cell(cells, int(selected[person]), Problem.TIMES_DISAGREE, Action.KEPT)
    return pd.Series(selected)


def _iter_tie_breakers(table: Table, people: Integers, order: tuple[str, ...]) -> Iterator[Floats]:
    """Yield the times that the user chose, or else those that apply only where no clock does."""
    visit_column = table.visit_column
    visits = (table.read_labels(visit_column) if visit_column else split_ids(table.ids)[1]).tolist()
    column = table.find_column(order[0]) if len(order) == 1 else None
    if column:
        yield from (clock.times for clock in clocks.build_clocks(table, column, people))
        yield _rank_visits(table.read_labels(column).tolist(), people)
    elif order == ("rows",):
        yield np.arange(len(people), dtype=float)
    elif order:
        ranks = {
            re.sub("^ses-", "", fold_text(format_label(name))): i for i, name in enumerate(order)
        }
        yield np.array(
            [ranks.get(re.sub("^ses-", "", fold_text(v)), np.nan) for v in visits], float
        )
    else:
        yield _rank_visits(visits, people)
        if not visit_column or all(visits):
            yield _rank_visits(clocks.extract_id_visits(table.ids), people)
    for date_column in [column] if column else [] if order else table.find_role_columns(Role.DATE):
        days = parse_date_readings(table.frame[date_column])[0]
        dates = pd.Series(np.floor(days))
        # Times of day order one day's scans, unless the dates were all set to one day.
        if column or dates.nunique() > 1:
            is_one_day = dates.groupby(people).transform("nunique") == 1
            yield np.where(is_one_day, days, np.nan)


def _rank_visits(names: list[str], people: Integers) -> Floats:
    """Return the order that names state, allowing one person's to be in several units."""
    visits = clocks.parse_visits(names)
    series = visits["series"].mask(visits["series"].notna() & visits["years"].notna(), "duration")
    return (
        visits["position"].where(series.groupby(people).transform("nunique") <= 1).to_numpy(float)
    )
