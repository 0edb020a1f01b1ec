from reading.assertions import assert_refused, assert_same_cohort, get_note, list_flagged
from reading.synthetic_studies import REGIONS, read_rates

from groupfa import twin_table
from groupfa.reading import read
from groupfa.reading.tabular.audit import Cause, Problem


def test_scan_of_another_person_is_excluded(visits):
    expected = read_rates(visits.drop(index=2))
    visits.loc[2, ["eTIV", *REGIONS]] *= 1.25
    cohort = read_rates(visits)
    assert_same_cohort(cohort, expected)
    assert get_note(cohort, "scans_excluded").fields == {"cause": Cause.OTHER_PERSON, "count": 1}


def test_wrong_head_size_alone_is_only_flagged(visits):
    expected = read_rates(visits)
    visits.loc[2, "eTIV"] *= 0.7
    cohort = read_rates(visits)
    assert_same_cohort(cohort, expected)
    assert list_flagged(cohort, Problem.HEAD_SIZE_VARIES) == ["P000_ses-3"]


def test_sites_that_reuse_ids_are_refused():
    table = twin_table()[:80].assign(subject=[f"S{i % 40}" for i in range(80)])
    with assert_refused("inconsistent_person"):
        read(table, repeats="first", visit_order="rows")
    cohort = read(table, repeats="first", visit_order="rows", accept="inconsistent_person")
    assert len(cohort.subjects) == 40


def test_siblings_with_scan_like_ids_are_refused():
    table = twin_table()[:80].assign(subject=[f"F{i // 2}_T{i % 2}" for i in range(80)])
    with assert_refused("inconsistent_person"):
        read(table, repeats="first", visit_order="rows")
    assert len(read(table, repeats="distinct").subjects) == 80
