from importlib.resources import files

import numpy as np
import pandas as pd
from reading.assertions import assert_refused, get_note, list_note_codes, restore_units

from groupfa.reading import read


def test_icv_is_covariate_unless_constant_within_groups(table):
    assert read(table, "dx").covariates == ("eTIV",)
    assert read(table, "dx", covariates="log(eTIV)").covariates == ("log(eTIV)",)
    thickness = table.assign(lh_cuneus_thickness=table["Brain-Stem"] / 8000)
    assert read(thickness, "dx", regions="*thickness").covariates == ()
    for sizes in (1.5e6, table.groupby("dx").eTIV.transform("mean")):
        cohort = read(table.assign(eTIV=sizes), "dx")
        assert cohort.covariates == ()
        assert "icv_constant" in list_note_codes(cohort)


def test_named_icv_column_is_used(use_case):
    use_case("named-icv-ignored")
    for source, clinical in (("subjects", None), ("aseg.csv", "clinical.csv")):
        usual = read(source, clinical=clinical, icv_method="ratio")
        for name in ("sTIV", "SegmentedTotalIntraCranialVol"):
            named = read(source, clinical=clinical, icv=name, icv_method="ratio")
            np.testing.assert_allclose(named.centre * 0.93, usual.centre, rtol=1e-6)
    clinical = pd.read_csv("clinical.csv").rename(columns={"sTIV": "ICV"})
    named = read("aseg.csv", clinical=clinical, icv="ICV")
    np.testing.assert_array_equal(named.background.ICV, clinical.ICV)
    with assert_refused("column_not_found", column="sTIV"):
        read("aseg.csv", icv="sTIV")


def test_unrecognised_volumes_are_screened_with_named_icv(use_case):
    use_case("unknown-volumes-no-note")
    options = {"regions": "DL_MUSE_Volume_??"}
    assert "icv_not_found" in list_note_codes(read("muse.csv", **options))
    flags = read("muse.csv", icv="DL_MUSE_Volume_702", **options).flags
    assert flags[["subject", "column"]].to_numpy().tolist() == [["P105", "DL_MUSE_Volume_47"]]


def test_ratio_method_on_synthetic_twin():
    path = files("groupfa") / "data/synthetic_twin.csv"
    table, cohort = pd.read_csv(path), read(path, "diagnosis", covariates="age", icv_method="ratio")
    ratios = table.iloc[:, 6:].div(table.eTIV, axis=0)
    np.testing.assert_allclose(cohort.values, (ratios - ratios.mean()) / ratios.std(), atol=1e-12)
    assert cohort.groups == ("NL", "vAD", "AD")
    assert cohort.pairs == tuple((i, i + 1) for i in range(0, 14, 2))
    assert get_note(cohort, "poor_overlap").fields["column"] == "age"
    np.testing.assert_array_equal(cohort.clinical.MMSE, table.MMSE)


def test_icv_methods(table, regions):
    table["lh_cuneus_thickness"] = np.random.default_rng(1).normal(2.5, 0.1, 60)
    ratio = read(table, "dx", regions="all", icv_method="ratio")
    np.testing.assert_allclose(restore_units(ratio)[:, -1], table.lh_cuneus_thickness)
    assert ratio.recipe.units[-2:] == ["fraction of ICV", "mm"]
    residual = restore_units(read(table, "dx", icv_method="residual"))
    controls = (table.dx == "CN").to_numpy()
    slopes = np.polyfit(table.eTIV[controls], residual[controls], 1)[0]
    np.testing.assert_allclose(slopes, 0, atol=1e-12)
    covariate = read(table, "dx")
    assert covariate.covariates == ("eTIV",)
    for cohort in (covariate, read(table, "dx", icv=None)):
        np.testing.assert_allclose(restore_units(cohort), table[regions])
