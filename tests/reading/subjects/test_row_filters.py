import numpy as np
from reading.assertions import assert_refused
from reading.synthetic_studies import read_rates

from groupfa.reading import read


def test_scan_filter_on_people_visits_and_person_fields(visits):
    visits["sex"] = np.where(visits["visit"] > 1, None, np.where(visits.index < 60, "F", "M"))
    cohort = read_rates(visits, where=["sex == F", "subject != P003", "visit < 3"])
    assert cohort.follow_up.scans.tolist() == [2] * 19
    assert len(cohort.set_aside) == sum(cohort.flow.values()) == 21


def test_filters_select_rows(table):
    cohort = read(table, where=["age >= 60 and site in North,west", "dx != AD"])
    expected = table[(table.age >= 60) & (table.site != "south") & (table.dx != "AD")]
    assert cohort.subjects == tuple(expected.subject)
    assert len(cohort.set_aside) == 60 - len(expected)
    for text in ("age > int('3')", "age", "site == west or age > 60"):
        with assert_refused("invalid_filter"):
            read(table, where=text)
