import numpy as np
from reading.assertions import assert_refused, assert_same_cohort, list_flagged
from reading.synthetic_studies import compute_dates, read_rates

from groupfa.reading.tabular.audit import Problem


def test_impossible_cohort_rate_is_refused(visits):
    table = visits.assign(t=visits.visit).drop(columns="age")
    with assert_refused("impossible_rates", column="t"):
        read_rates(table, time="t", time_unit="weeks")
    for options in ({"time_unit": "years"}, {"time_unit": "weeks", "accept": "impossible_rates"}):
        assert len(read_rates(table, time="t", **options).subjects) == 40


def test_impossible_change_is_missing(visits):
    damaged, expected = visits.copy(), visits.copy()
    damaged.loc[4, "Brain-Stem"] /= 10
    expected.loc[4, "Brain-Stem"] = np.nan
    cohort = read_rates(damaged)
    assert_same_cohort(cohort, read_rates(expected))
    assert list_flagged(cohort, Problem.IMPOSSIBLE_CHANGE) == ["P001_ses-2"]


def test_anonymised_times_without_other_clock_are_refused(visits):
    table = visits.drop(columns=["age", "visit"]).assign(date=compute_dates(visits))
    assert len(read_rates(table.sample(frac=1, random_state=0), time="date").subjects) == 40
    table["date"] = table.date.sample(frac=1, random_state=0).to_numpy()
    with assert_refused("impossible_rates", column="date"):
        read_rates(table, time="date")
    assert len(read_rates(table, time="date", accept="impossible_rates").subjects) == 40
