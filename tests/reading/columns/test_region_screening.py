from dataclasses import replace

import numpy as np
import pytest
from reading.assertions import assert_same_cohort, list_flagged, list_note_codes, restore_units

from groupfa.reading import read, read_new
from groupfa.reading.tabular.audit import Action, Problem


def test_synthseg_csf_is_not_freesurfer_csf(use_case):
    use_case("synthseg-csf")
    recipe = read("freesurfer.csv", "dx", regions="all").recipe
    unbounded = replace(recipe, rules=[replace(rule, high=None) for rule in recipe.rules])
    for subset in (recipe, unbounded):
        new = read_new("synthseg.csv", subset)
        np.testing.assert_array_equal(
            new.values, read_new("synthseg_without_csf.csv", subset).values
        )
        assert (new.flags.action == Action.MISSING).sum() == 6
    new = read_new("freesurfer.csv", read("synthseg.csv", regions="all").recipe)
    assert np.isnan(new.values[:, new.regions.index("csf")]).all()


@pytest.mark.parametrize("cell", [0, -3.5, -999, 99999, 5e6, 2.0, "failed", "inf"])
def test_impossible_cell_is_missing_and_flagged(table, cell):
    table = table.astype(object)
    table.loc[3, "Left-Hippocampus"] = cell
    cohort = read(table, "dx")
    assert np.argwhere(np.isnan(cohort.values)).tolist() == [[3, 2]]
    assert cohort.flags[["subject", "column"]].to_numpy().tolist() == [["003", "Left-Hippocampus"]]


def test_atrophy_is_kept_and_impossible_icv_is_excluded(table):
    table.loc[3, "Left-Hippocampus"], table.loc[4, "eTIV"] = 1100, 12160
    cohort = read(table, "dx")
    assert not np.isnan(cohort.values).any()
    assert cohort.set_aside.subject.tolist() == ["004"]
    assert cohort.flags.action.tolist() == [Action.KEPT, Action.MISSING]


@pytest.mark.parametrize("rows", [1, 30, 45, 60])
def test_mixed_units_are_converted(table, regions, rows):
    mixed = table.copy()
    mixed.loc[: rows - 1, ["eTIV", *regions]] /= 1000
    cohort = read(mixed, "dx")
    assert_same_cohort(cohort, read(table, "dx"))
    assert "units_converted" in list_note_codes(cohort) or list_flagged(cohort, Problem.IN_CM3)


@pytest.mark.parametrize("shift", [0, 50])
def test_transformed_scores_are_unchanged(table, regions, shift):
    table[regions] = shift + 10 * (table[regions] - table[regions].mean()) / table[regions].std()
    np.testing.assert_allclose(restore_units(read(table, "dx")), table[regions], atol=1e-9)
