import numpy as np
from reading.assertions import assert_refused, get_note
from reading.synthetic_studies import read_rates


def test_group_and_covariates_come_from_first_scan(visits):
    visits.loc[[2, 8], "dx"] = "AD"
    first, last = (
        read_rates(visits[::-1], covariates="auto", group_at=end) for end in (None, "last")
    )
    assert (first.counts.tolist(), last.counts.tolist()) == ([20, 20], [18, 22])
    assert get_note(first, "group_changed").fields["count"] == 2
    for cohort in (first, last):
        ages = visits.groupby("subject")["age"].min()[list(cohort.subjects)]
        np.testing.assert_allclose(cohort.background["age"], ages)
        assert cohort.covariates == ("age",)


def test_simultaneous_scans_are_refused(visits):
    visits.loc[7, "age"] = visits.loc[6, "age"]
    with assert_refused("simultaneous_scans", column="age", subjects=["P002"]):
        read_rates(visits)
    cohort = read_rates(visits, repeats="first")
    assert cohort.follow_up.scans.tolist() == [3, 3, 2] + [3] * 37
    assert cohort.flags["subject"].tolist() == ["P002"]
