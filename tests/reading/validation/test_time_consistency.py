import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_refused, get_note, list_flagged, tabulate_rates
from reading.synthetic_studies import compute_dates, compute_delays, read_rates

from groupfa.reading import read, read_new
from groupfa.reading.tabular.audit import Problem


@pytest.fixture
def dated(visits):
    return visits.assign(date=compute_dates(visits))


def test_scan_contradicted_by_another_clock_is_excluded(dated):
    expected = read_rates(dated.drop(index=4))
    dated.loc[4, "date"] += pd.Timedelta(days=150)
    cohort = read_rates(dated, time="date")
    pd.testing.assert_frame_equal(tabulate_rates(cohort), tabulate_rates(expected))
    assert list_flagged(cohort, Problem.TIMES_DISAGREE) == ["P001_ses-2"]


def test_swapped_days_and_months_are_refused(dated):
    can_swap = dated.date.dt.day <= 12
    text = dated.date.dt.strftime("%Y-%m-%d").mask(can_swap, dated.date.dt.strftime("%Y-%d-%m"))
    with assert_refused("time_columns_disagree", columns=["date", "age"]):
        read_rates(dated.assign(date=text), time="date")
    cohort = read_rates(dated.assign(date=text), accept="time_columns_disagree")
    pd.testing.assert_frame_equal(tabulate_rates(cohort), tabulate_rates(read_rates(dated)))
    assert get_note(cohort, "checks_skipped").fields["codes"] == ["time_columns_disagree"]
    assert len(read_new(dated.assign(date=text), cohort.recipe).subjects) == 40


def test_anonymised_dates_are_outvoted(dated):
    shuffled = dated.assign(date=dated.date.sample(frac=1, random_state=0).to_numpy())
    with assert_refused("time_columns_disagree", option="--time age"):
        read_rates(shuffled, time="date")
    assert read_rates(shuffled).follow_up.scans.sum() == 120
    assert all(s.endswith("-1") for s in read(shuffled, repeats="first").subjects)


def test_wrong_unit_is_refused_by_other_clock(visits):
    with assert_refused("time_columns_disagree", option="--time age"):
        read_rates(visits.assign(t=compute_delays(visits) / 365.25), time="t", time_unit="months")


@pytest.mark.parametrize(
    "make_columns",
    [
        lambda t: {"age": np.floor(t.age)},
        lambda t: {"age": t.groupby("subject").age.transform("min")},
        lambda t: {"visit": ["bl", "m12", "m24"] * 40},
        lambda t: {"visit": ["w1", "w2", "w3"] * 40},
        lambda t: {"visit_date": t.date + pd.to_timedelta(t.index * 37 % 120, "D")},
        lambda t: {"visit_date": t.date.dt.strftime("%Y-07-01")},
        lambda t: {"session": [f"CENTRAL_E{9000 - i}" for i in t.index]},
        lambda t: {"age": t.age.clip(upper=80)},
        lambda t: {"months": 6 * (compute_delays(t) / 183).round()},
        lambda t: {"years_to_onset": 80 - t.age},
    ],
)
def test_coarse_clocks_raise_no_objection(dated, make_columns):
    cohort = read_rates(dated.assign(**make_columns(dated)), time="date")
    assert cohort.follow_up.scans.sum() == 120
    assert cohort.flags.empty
