import re

import pandas as pd
import pytest
from reading.assertions import assert_refused
from reading.synthetic_studies import make_rescans

from groupfa import twin_table
from groupfa.reading import read
from groupfa.reading.tabular.audit import Cause


def stack_visits(table, column, values):
    """Two or more rows for each subject, in the order given, each with its `rank` in it."""
    rows = [table.assign(**{column: value, "rank": i}) for i, value in enumerate(values)]
    return pd.concat(rows[1:] + rows[:1])


@pytest.mark.parametrize(
    ("name", "file", "people", "first", "last"),
    [
        ("long-base-ids", "aseg.long.tsv", 12, "_01.long", "_03.long"),
        ("scan-day-ids", "oasis3_mr.tsv", 40, "_d0100", "_d1500"),
        ("record-id-beside-rid", "rid_long.csv", 40, "-bl", "-m12"),
        ("visit-order", "visits_VISCODE_sc.csv", 40, "-sc", "-m12"),
        ("visit-order", "visits_visit_1.csv", 40, "-1$", "-2$"),
    ],
)
def test_first_and_last_scans_are_selected(use_case, name, file, people, first, last):
    use_case(name)
    for repeats, mark in (("first", first), ("last", last)):
        cohort = read(file, repeats=repeats)
        assert (len(cohort.subjects), cohort.flow) == (people, {Cause.REPEAT: 2 * people})
        assert all(re.search(mark, subject) for subject in cohort.subjects)


def test_repeat_scans_are_refused_by_default(table):
    with assert_refused("repeated_subjects", subject="005"):
        read(pd.concat([table, table[5:6]]))
    for suffix in ("_MR{}", "_ses-{}"):
        later, first = (table.assign(subject=table.subject + suffix.format(n)) for n in (10, 2))
        scans = pd.concat([later[:3], first])
        with assert_refused("repeated_subjects"):
            read(scans)
        assert read(scans, repeats="first").subjects == tuple(first.subject)
        assert len(read(scans, repeats="distinct").subjects) == 63


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("EXAMDATE", ["2009-12-30", "2010-01-02", "2010-11-01"]),
        ("scan_date", ["30/12/2009", "02/03/2010", "01/04/2010"]),
        ("date", [39990, 40400]),
        ("age", [70.2, 70.9, 72]),
        ("MR Delay", [0, 90, 1000]),
        ("visit", ["screening", "6 months", "y1"]),
        ("session", ["ses-pre", "ses-post"]),
        ("visit", ["baseline", "follow-up"]),
        ("wave", [2, 9, 10]),
    ],
)
def test_visits_are_ordered_by_time(table, column, values):
    scans = stack_visits(table, column, values)
    assert set(read(scans, repeats="first").clinical["rank"]) == {0}
    assert set(read(scans, repeats="last").clinical["rank"]) == {len(values) - 1}


@pytest.mark.parametrize(
    ("column", "values", "order"),
    [
        ("visit", ["spring", "autumn"], ["spring", "autumn"]),
        ("visit", ["v3", "m06"], "v3,m06"),
        ("date", ["02/03/2010", "01/04/2010"], "rank"),
        ("visit", ["m06", None], "rank"),
        ("remark", ["a", "b"], "rank"),
    ],
)
def test_unknown_visit_order_is_refused(table, column, values, order):
    scans = stack_visits(table, column, values)
    with assert_refused("unknown_visit_order"):
        read(scans, repeats="first")
    assert set(read(scans, repeats="first", visit_order=order).clinical["rank"]) == {0}
    assert set(read(scans, repeats="first", visit_order="rows").clinical["rank"]) == {1}


@pytest.mark.parametrize("ends", [("_1", "_2"), ("_20190304", "_20200102"), ("_baseline", "_fu1")])
def test_scan_suffixes_mark_repeats(table, ends):
    scans = pd.concat([table.assign(subject="P" + table.subject + end) for end in ends[::-1]])
    with assert_refused("repeated_subjects"):
        read(scans)
    assert read(scans, repeats="first").subjects == tuple("P" + table.subject + ends[0])


def test_person_column_reveals_repeats(table):
    scans = table.rename(columns={"subject": "Measure:volume"}).assign(PTID=table.index // 2)
    with assert_refused("repeated_subjects", column="PTID"):
        read(scans)


def test_conflicting_visit_orders_are_refused(table):
    scans = stack_visits(table, "date", ["2001-01-01", "2002-01-01"])
    scans["visit"] = 2 - scans["rank"]
    with assert_refused("visit_orders_disagree", option="--visit-order date"):
        read(scans, repeats="first")
    assert set(read(scans, repeats="first", visit_order="date").clinical["rank"]) == {0}


def test_identical_rows_need_no_order(table):
    assert len(read(pd.concat([table, table[:3]]), repeats="last").subjects) == 60


@pytest.mark.parametrize(
    "patterns", [("{}a", "{}b"), ("pre.{}", "post.{}"), ("{}-X-Q7", "{}-Y-K2")]
)
def test_unknown_id_pattern_is_confirmed_by_measures(patterns):
    first, second = (
        scans.assign(subject=[pattern.format(f"N{i}") for i in range(40)])
        for scans, pattern in zip(make_rescans(), patterns, strict=True)
    )
    scans = pd.concat([second[:10], first])
    with assert_refused("repeated_subjects", count=10):
        read(scans)
    assert read(scans, repeats="first").subjects == tuple(first.subject)
    assert len(read(scans, time="age").subjects) == 10
    unrelated = twin_table()[100:110][list(first)].assign(subject=second.subject[:10].to_numpy())
    assert len(read(pd.concat([unrelated, first])).subjects) == 50
