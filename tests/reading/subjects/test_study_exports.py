import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_same_cohort
from reading.synthetic_studies import REGIONS, read_rates

from groupfa.reading import read
from groupfa.reading.tabular.audit import Cause


@pytest.mark.parametrize(
    "pattern",
    [
        "{name}_T{visit}",
        "{name}.{visit}",
        "v{visit}_{name}",
        "{name} (visit {visit})",
        "{name}_ses-0{visit}",
    ],
)
def test_visits_in_columns(visits, pattern):
    wide = visits.pivot(index=["subject", "dx"], columns="visit")
    wide.columns = [pattern.format(name=name, visit=visit) for name, visit in wide.columns]
    assert_same_cohort(read_rates(wide.reset_index()), read_rates(visits))
    first = read(wide.reset_index(), "dx", repeats="first")
    np.testing.assert_allclose(first.values, read(visits, "dx", repeats="first").values)


def test_single_redcap_export_with_enrolment_rows_and_forms(visits):
    events = visits.visit.map({1: "baseline_arm_1", 2: "visit_2_arm_1", 3: "visit_3_arm_1"})
    scans = visits.drop(columns=["dx", "visit"]).assign(redcap_event_name=events)
    enrolment = visits.query("visit == 1")[["subject", "dx"]].assign(
        redcap_event_name="intake_arm_1"
    )
    forms = scans[["subject", "redcap_event_name"]].assign(
        redcap_repeat_instrument="drugs", drug="a"
    )
    export = pd.concat([enrolment, scans, forms]).rename(columns={"subject": "record_id"})
    assert_same_cohort(read_rates(export), read_rates(visits))
    cohort, expected = (read(t, "dx", repeats="last") for t in (export, visits))
    np.testing.assert_allclose(cohort.values, expected.values)
    np.testing.assert_array_equal(cohort.labels, expected.labels)


def test_changing_diagnosis_is_not_filled(visits):
    visits.loc[visits.index % 12 == 1, "dx"] = "AD"
    visits.loc[visits.index % 12 == 5, "dx"] = None
    assert read(visits, "dx", repeats="last").flow[Cause.NO_GROUP.format("dx")] == 10


@pytest.mark.parametrize("blank", [" ", "N/a"])
def test_field_recorded_once_beside_written_blanks(visits, blank):
    table = visits.assign(dx=visits.dx.where(visits.visit == 1, blank))
    assert_same_cohort(read(table, "dx", repeats="last"), read(visits, "dx", repeats="last"))


def test_numbered_regions_are_not_visits(visits):
    table = visits.rename(columns={name: f"roi_{i}" for i, name in enumerate(REGIONS, 1)})
    sessions = [scans.drop(columns="visit") for _, scans in table.groupby("visit")]
    assert read_rates(sessions, regions="roi*").values.shape == (40, 3)


def test_named_measure_is_not_filled(visits):
    table = visits.assign(Hippocampus=2 * visits["Left-Hippocampus"].where(visits.visit == 1))
    assert read_rates(table, regions=["Hippocampus", "Brain-Stem"]).regions == ("Brain-Stem",)


def test_files_of_groups_may_reuse_ids(table, tmp_path):
    for name, rows in (("controls", table[:30]), ("patients", table[30:])):
        rows.assign(subject=table.subject[:30].to_numpy()).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    assert read(tmp_path / "*.csv", "file").counts.tolist() == [30, 30]
