import numpy as np
import pandas as pd
from reading.assertions import assert_same_cohort, tabulate_rates
from reading.synthetic_studies import REGIONS, compute_dates, compute_delays, read_rates

from groupfa.reading import read


def test_scan_takes_nearest_clinical_visit(visits):
    visits.loc[[1, 2], "dx"] = "AD"
    clinical = visits[["subject", "dx"]].assign(age=visits["age"] + 0.05).iloc[::-1]
    scans = visits.drop(columns=["dx", "visit"])
    for end in ("first", "last"):
        cohort = read_rates(scans, clinical=clinical, group_at=end)
        pd.testing.assert_frame_equal(tabulate_rates(cohort), tabulate_rates(read_rates(visits)))
        assert cohort.labels.tolist() == read_rates(visits, group_at=end).labels.tolist()


def test_screening_scan_takes_baseline_diagnosis(visits):
    visits.loc[[1, 2], "dx"] = "AD"
    scans = visits.drop(columns="dx").assign(visit=["sc", "m12", "m24"] * 40)
    clinical = visits[["subject", "dx"]].assign(visit=["bl", "m12", "m24"] * 40)
    assert (
        read_rates(scans, clinical=clinical).labels.tolist() == read_rates(visits).labels.tolist()
    )


def test_scan_matches_visit_of_same_name(table):
    scans = table.drop(columns="dx").assign(visit="m12")
    visits = [
        table[["subject", "dx"]].assign(visit="m12"),
        table[["subject"]].assign(visit="bl", dx="CN"),
    ]
    cohort = read(scans, "dx", clinical=pd.concat(visits[::-1]))
    np.testing.assert_array_equal(cohort.labels, read(table, "dx").labels)
    cohort = read(
        scans.drop(columns="visit"), "dx", clinical=pd.concat(visits), where="visit == bl"
    )
    assert cohort.groups == ("CN",)


def test_oasis3_scan_takes_nearest_visit_in_cross_section(visits):
    visits.loc[(visits.visit == 3) & (visits.index < 30), "dx"] = "AD"
    days = compute_delays(visits).astype(int) + 400
    scans = visits[list(REGIONS)].set_axis(visits.subject + days.map("_MR_d{:04}".format))
    clinical = visits[["subject", "dx"]].assign(days_to_visit=days - 30)
    earlier = clinical[::3].assign(days_to_visit=0, dx="other")
    for end in ("first", "last"):
        cohort = read(scans, "dx", clinical=pd.concat([earlier, clinical]), repeats=end)
        assert cohort.labels.tolist() == read(visits, "dx", repeats=end).labels.tolist()


def test_scan_keeps_its_own_date(visits):
    visits["EXAMDATE"] = compute_dates(visits)
    clinical = visits[["subject", "visit", "dx"]].assign(
        EXAMDATE=visits.EXAMDATE + pd.to_timedelta(visits.index % 40, "D")
    )
    cohort = read_rates(visits.drop(columns="dx"), clinical=clinical, time="EXAMDATE")
    assert_same_cohort(cohort, read_rates(visits, time="EXAMDATE"))
