import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_refused, assert_same_cohort, get_note

from groupfa.reading import read
from groupfa.reading.tabular.audit import Cause

CLINICAL = ["subject", "dx", "age", "site"]


def test_join_prefers_person_id_to_record_id(use_case):
    use_case("record-id-beside-rid")
    cohort = read("rid_volumes.csv", "DX", clinical="rid_dx.csv")
    clinical = pd.read_csv("rid_dx.csv", dtype=str)
    truth = clinical.set_index("RID").DX[list(cohort.subjects)]
    assert (len(truth), cohort.to_group_names(cohort.labels).tolist()) == (120, truth.tolist())
    assert get_note(cohort, "tables_joined").fields["columns"] == ["RID", "RID"]
    with assert_refused("ids_are_row_numbers", column="ID"):
        read("rid_volumes.csv", "DX", clinical=clinical.drop(columns="RID")[5:])


def test_each_exclusion_is_counted_once(table, regions):
    visits = pd.concat([table.assign(visit=v)[["subject", "visit", "age"]] for v in ("bl", "m12")])
    visits = visits[visits.subject != "000"]
    sides = [table[["subject", *part]][:-2] for part in (regions[:2], regions[2:])]
    sides = [pd.concat([side, side[5:6]]) for side in sides]
    sides = [side.assign(visit=["bl"] * 58 + ["m12"]) for side in sides]
    cohort = read(sides, clinical=visits, where="age >= 60", repeats="first")
    young = int((table.age[1:-2] < 60).sum())
    assert sum(cohort.flow.values()) + len(cohort.subjects) == 61
    assert cohort.flow[Cause.NOT_MEASURED] == 2
    scans = table[["subject", *regions]][:-2]
    cohort = read(scans, clinical=visits, where=["age >= 60", "visit == bl"])
    assert cohort.flow == {
        Cause.NOT_MEASURED: 2,
        Cause.FILTER.format("age"): young,
        Cause.NO_CLINICAL_ROW: 1,
    }
    assert not set(cohort.set_aside.subject) & set(cohort.subjects)


def test_tables_join_by_columns_and_rows(table, regions):
    left, right = table[["subject", "eTIV", *regions[:2]]], table[["subject", "eTIV", *regions[2:]]]
    newer = left[30:].rename(columns={"Left-Thalamus-Proper": "Left-Thalamus"})
    cohort = read([left[:30], newer, right[::-1]], "dx", clinical=table[CLINICAL][::-1])
    assert_same_cohort(cohort, read(table, "dx"))


def test_conflicting_tables_are_refused(table):
    with assert_refused("tables_disagree", column="Brain-Stem"):
        read([table, table.assign(**{"Brain-Stem": table["Brain-Stem"] + 50})])


def test_unmatched_rows_are_listed_for_both_tables(table):
    clinical = table[CLINICAL].assign(subject="sub-" + table.subject)[1:]
    cohort = read(table.drop(columns=CLINICAL[1:])[:-1], "dx", clinical=clinical)
    assert len(cohort.subjects) == 58
    assert dict(cohort.set_aside.to_numpy()) == {
        "000": Cause.NO_CLINICAL_ROW,
        "sub-059": Cause.NOT_MEASURED,
    }


def test_inexact_id_match_must_be_unique(table):
    scans = table.drop(columns=CLINICAL[1:]).replace({"subject": {"001": "sub-X", "003": "3"}})
    clinical = table[CLINICAL].replace({"subject": {"001": "x", "002": "SUB_x"}})
    assert {"sub-X", "3"} <= set(read(scans, "dx", clinical=clinical).set_aside.subject)


def test_oasis_layout(table, regions, tmp_path):
    ids = "OAS1_0" + table.subject + "_MR1"
    rating = [None, 0, 0.5, 1, 2, 0] * 10
    clinical = pd.DataFrame(
        {"ID": ids, "Age": table.age, "CDR": rating, "eTIV": table.eTIV // 1000}
    )
    clinical.loc[60] = ["OAS1_0000_MR2", 20, None, 1400]
    clinical.to_csv(tmp_path / "oasis.csv", index=False)
    groups = {"NL": [None, 0], "vAD": 0.5, "AD": [1, 2]}
    volumes = table[regions].set_axis(ids)
    cohort = read(
        volumes, "CDR", clinical=tmp_path / "oasis.csv", groups=groups, icv_method="ratio"
    )
    assert (cohort.groups, cohort.counts.tolist()) == (("NL", "vAD", "AD"), [30, 10, 20])
    ratio = volumes["Brain-Stem"].to_numpy() / (table.eTIV // 1000 * 1000)
    assert cohort.centre[-1] == pytest.approx(ratio.mean())


def test_doubtful_joins_are_refused(table):
    scans, clinical = table.drop(columns=CLINICAL[1:]), table[CLINICAL]
    shifted = np.roll(np.arange(60), 1)
    with assert_refused("doubtful_join", column="PTID"):
        read(scans.assign(PTID=table.index + 100), clinical=clinical.assign(PTID=shifted + 100))
    numbered = scans.drop(columns="subject").assign(ID=np.arange(1, 61))
    clinical = clinical.assign(subject=shifted + 1)
    with assert_refused("ids_are_row_numbers", column="ID"):
        read(numbered, clinical=clinical)
    assert len(read(numbered, clinical=clinical, subject="ID").subjects) == 60


def test_prefer_resolves_conflict(table):
    clinical = table[["subject"]].assign(dx=["x", "y"] * 30)
    with assert_refused("tables_disagree", column="dx"):
        read(table, "dx", clinical=clinical)
    assert read(table, "dx", clinical=clinical, prefer="last").groups == ("x", "y")
    assert read(table, "dx", clinical=clinical, prefer="first").groups == ("CN", "MCI", "AD")
