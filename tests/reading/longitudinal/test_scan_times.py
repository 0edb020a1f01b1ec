import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_refused, tabulate_rates
from reading.synthetic_studies import compute_delays, read_rates


@pytest.mark.parametrize(
    ("name", "form", "unit"),
    [
        ("days_since_baseline", 1, None),
        ("AgeMonths", 12 / 365.25, None),
        ("Years_bl", 1 / 365.25, None),
        ("MR Delay", 1, None),  # the ages leave no doubt
        ("t", 1 / 7, "weeks"),
        ("EXAMDATE", "%Y-%m-%d", None),
        ("when", "%d/%m/%Y", None),
        ("scan_date", "%m/%d/%y 09:30", None),
        ("scandate", "%Y%m%d", None),
    ],
)
def test_every_time_format_gives_same_rates(visits, name, form, unit):
    days = compute_delays(visits)
    dates = pd.Timestamp("2011-03-04") + pd.to_timedelta(days, "D")
    table = visits.assign(
        **{name: dates.dt.strftime(form) if isinstance(form, str) else days * form}
    )
    np.testing.assert_allclose(
        tabulate_rates(read_rates(table, time=name, time_unit=unit)),
        tabulate_rates(read_rates(visits)),
    )


def test_ambiguous_time_unit_is_refused(visits):
    table = visits.assign(
        delay=compute_delays(visits), date=[f"01/0{v}/201{v}" for v in visits["visit"]]
    )
    for time in ("delay", "visit"):
        with assert_refused("unknown_time_unit", column=time):
            read_rates(table.drop(columns="age"), time=time)
    with assert_refused("impossible_follow_up", column="delay"):
        read_rates(table, time="delay", time_unit="years")
    with assert_refused("ambiguous_date_order", column="date"):
        read_rates(table, time="date")
    spans = [read_rates(table, time="date", time_unit=u).follow_up.years[0] for u in ("dmy", "mdy")]
    assert np.array(spans) * 365.25 == pytest.approx([790, 733])
    named = read_rates(visits.assign(visit=["bl", "m06", "m18"] * 40), time="visit")
    assert set(named.follow_up.years) == {1.5}
    ids = visits["subject"] + table["delay"].map("_MR_d{:04.0f}".format)
    np.testing.assert_allclose(
        tabulate_rates(read_rates(table.assign(mr=ids), time="mr")),
        tabulate_rates(read_rates(visits)),
    )


def test_waves_are_not_weeks(visits):
    table = visits.drop(columns="age").assign(visit=["W1", "W2", "W3"] * 40)
    with assert_refused("unknown_time_unit", option="--time-unit years"):
        read_rates(table, time="visit")
    assert set(read_rates(table, time="visit", time_unit="years").follow_up.years) == {2}
