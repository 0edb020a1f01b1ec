import numpy as np
import pytest
from reading.assertions import assert_refused, get_note, list_note_codes

from groupfa.models.data.brain_regions import find_measure
from groupfa.reading import read, read_new


def test_volbrain_names_are_recognised(use_case):
    use_case("volbrain-report")
    cohort = read("report.csv")
    assert cohort.values.shape == (30, 15)
    assert all(region.endswith("cm3") for region in cohort.regions)
    assert cohort.correction.column == "Intracranial Cavity (IC) volume cm3"


@pytest.mark.parametrize(
    "names",
    [
        ("Left-Thalamus-Proper", "Left-Thalamus", "left thalamus", "Lthal", "L_Thal"),
        ("Brain-Stem", "brain-stem", "BrStem"),
        ("eTIV", "EstimatedTotalIntraCranialVol", "IntraCranialVol", "total intracranial", "ICV"),
        ("rh_bankssts_thickness", "R_bankssts_thickavg"),
        ("lh_insula_volume", "ctx-lh-insula", "Left Insula Cortex Volume"),
        ("lh_G&S_cingul-Ant_area", "lh_G_and_S_cingul-Ant_area", "lh_G.S_cingul.Ant_area"),
        ("3rd-Ventricle", "X3rd.Ventricle"),
        ("Right-Accumbens-area", "rAcc"),
    ],
)
def test_synonyms_are_one_measure(names):
    (measure,) = set(map(find_measure, names))
    assert measure is not None


def test_separate_thickness_table_is_fitted(table, regions):
    thickness = table[["subject"]].assign(lh_cuneus_thickness=table.age / 30)
    assert read([table, thickness]).regions == (*regions, "lh_cuneus_thickness")
    unknown = thickness.rename(columns={"lh_cuneus_thickness": "x"})
    assert "table_not_fitted" in list_note_codes(read([table, unknown]))


def test_fsl_first_brain_stem_is_distinct(table):
    first = table.rename(columns={"Brain-Stem": "BrStem"})
    assert "BrStem" in read(first).regions
    assert np.isnan(read_new(first, read(table).recipe).values[:, -1]).all()
    with assert_refused("incompatible_regions"):
        read([table[:30], first[30:]])


def test_omitted_numeric_columns_are_named(table, tmp_path):
    table.assign(
        **{"Left-VentralDC": table.eTIV / 400 + table.age, "G.S_odd": 1.5, "remark": "a"}
    ).to_csv(tmp_path / "t.csv", index=False)
    for regions, expected in ((None, ["Left-VentralDC", "G.S_odd"]), ("all", ["G.S_odd"])):
        cohort = read(tmp_path / "t.csv", "dx", regions=regions)
        assert get_note(cohort, "columns_not_fitted").fields["columns"] == expected
