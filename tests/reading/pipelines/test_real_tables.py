import numpy as np
import pytest
from reading.assertions import list_note_codes

from groupfa.reading import read
from groupfa.reading.tabular.audit import Cause


def test_qtim_sessions_give_rates(shared):
    directory = shared / "data" / "qtim"
    options = {"clinical": directory / "participants.tsv", "regions": "*_thickavg", "time": "age"}
    cohort = read(directory / "fs5.3_ses-*.tsv", "sex", where="group == 2", **options)
    assert set(cohort.follow_up.years) == {3, 4}
    assert len(cohort.subjects) > 50
    assert cohort.centre.mean() < 0  # the cortex thins in adolescence
    assert "whole_year_ages" in list_note_codes(cohort)


@pytest.mark.parametrize(
    ("source", "group", "options", "shape"),
    [
        ("enigma/metr1_SubVol.csv", "Dx", {"clinical": "enigma/cov.csv"}, (20, 14)),
        ("enigma/metr2_CortThick.csv", "Dx", {"clinical": "enigma/cov.csv"}, (20, 68)),
        ("abide/volumes83.csv", "dx", {"regions": "all"}, (1010, 83)),
        ("aomic/?h_*.tsv", "sex", {"clinical": "aomic/participants.tsv"}, (225, 2 * (34 + 74))),
        ("aomic/aseg_volume.tsv", None, {}, (226, 15)),
        ("ixi/thickness.csv", "SEX", {"regions": ["left*", "right*"]}, (563, 62)),
        ("qtim/fs5.3_ses-01.tsv", "sex", {"clinical": "qtim/participants.tsv"}, (1135, 15)),
        ("qtim/fs5.3_ses-01.tsv", None, {"regions": "*_surfarea"}, (1076, 68)),
        ("travelling/aseg.csv", "scanner", {"repeats": "distinct"}, (80, 15)),
        ("travelling/aseg.csv", "scanner", {"subject": "session"}, (80, 15)),
        ("classic/HolzingerSwineford1939.csv", "school", {"regions": "x*"}, (301, 9)),
        ("classic/wine27.csv", "Type", {"regions": "*"}, (178, 27)),
        ("classic/bfi.csv", "gender", {"regions": "[ACENO][1-5]"}, (2800, 25)),
    ],
)
def test_real_tables_are_read(shared, monkeypatch, source, group, options, shape):
    monkeypatch.chdir(shared / "data")
    cohort = read(source, group, **options)
    assert cohort.values.shape == shape
    adjusted = read(source, group, covariates="auto", **options)
    lacks_age = adjusted.flow.get(Cause.NO_COVARIATE.format("age"), 0)
    assert len(adjusted.subjects) + lacks_age == shape[0]
    assert lacks_age <= 1
    np.testing.assert_allclose(np.nanstd(cohort.values, axis=0, ddof=1), 1)
