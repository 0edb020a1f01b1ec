import numpy as np
import pytest
from error_codes import raises_code

import groupfa as gfa
from groupfa.analysis.clinical.regression import OVERALL, WITHIN, regress_measure
from groupfa.analysis.contrasts.effect_sizes import tabulate_adjusted_differences
from groupfa.analysis.fit.fit_record import Fit

SUBJECTS, NOISE = 600, 1.5


@pytest.fixture(scope="module")
def planted():
    """One factor that the regions measure poorly. Age and being in group b each lower it."""
    rng = np.random.default_rng(0)
    score, age, patient = (
        rng.normal(size=SUBJECTS),
        rng.normal(size=SUBJECTS),
        np.arange(SUBJECTS) % 3 == 0,
    )
    values = (score - age - patient)[:, None] + NOISE * rng.normal(size=(SUBJECTS, 4))
    names = tuple(map(str, range(SUBJECTS)))
    cohort = gfa.Cohort(
        values / 2,
        patient.astype(int),
        age[:, None],
        names,
        tuple("wxyz"),
        ("a", "b"),
        np.zeros(4),
        np.ones(4),
        ("age",),
    )
    tree = gfa.fit(cohort, 1, loadings="shared", seed=0, draws=400, progress=False)
    return tree, score, age, patient


def get_row(table, group):
    return table.set_index("group").loc[group]


def test_slopes_are_not_attenuated_by_the_scores_uncertainty(planted):
    tree, score, age, _ = planted
    outcome = 2 * score + 3 * age + np.random.default_rng(1).normal(size=SUBJECTS)
    found = regress_measure(Fit.from_tree(tree), "MMSE", outcome)
    slope, explained = get_row(found.slopes, WITHIN), get_row(found.explained, WITHIN)
    reliability = 4 / (4 + NOISE**2)
    assert abs(slope["mean"] - 2) < 3 * slope["sd"] < 2 * (1 - reliability)
    width = explained["upper"] - explained["lower"]
    assert explained["mean"] == pytest.approx(4 * reliability / outcome.var(), abs=0.75 * width)
    assert found.bins["subjects"].min() >= 10


def test_what_age_or_the_diagnosis_explains_is_not_credited_to_the_factor(planted):
    tree, _, age, patient = planted
    outcome = 3 * age - 3 * patient + np.random.default_rng(2).normal(size=SUBJECTS)
    found = regress_measure(Fit.from_tree(tree), "MMSE", outcome)
    overall, within = (get_row(found.slopes, group) for group in (OVERALL, WITHIN))
    assert overall["mean"] > 3 * overall["sd"]
    assert abs(within["mean"]) < 3 * within["sd"]
    assert get_row(found.explained, WITHIN)["upper"] < 0.01


def test_a_measure_that_is_constant_in_a_group_or_missing(planted):
    tree, score, _, patient = planted
    assert list(
        regress_measure(Fit.from_tree(tree), "CDR", np.where(patient, score, 0)).explained["group"]
    )[2:] == ["b"]
    with raises_code("measure_too_sparse", measure="CDR"):
        regress_measure(Fit.from_tree(tree), "CDR", np.full(SUBJECTS, np.nan))


@pytest.mark.parametrize(
    "reading",
    [{"icv_method": "none"}, {"icv_method": "ratio"}, {"icv_method": "none", "log": ["*Hippo*"]}],
)
def test_differences_in_the_measurements_own_units(reading):
    table = gfa.twin_table()
    cohort = gfa.read(table, "diagnosis", regions=["*Hippo*", "*Amyg*"], **reading)
    tree = gfa.fit(cohort, 1, seed=0, draws=500, progress=False)
    sizes = tabulate_adjusted_differences(Fit.from_tree(tree), gfa.differences(tree)["means"])
    found = sizes.set_index(["group", "region"]).loc["AD", "Left-Hippocampus"]
    volume = table["Left-Hippocampus"]
    if reading["icv_method"] == "ratio":
        volume = volume / table["eTIV"] * cohort.correction.rule.typical
    there, back = (np.log, np.exp) if "log" in reading else (np.asarray, np.asarray)
    control, patient = (back(there(volume[table["diagnosis"] == g]).mean()) for g in ("NL", "AD"))
    # The band's half-width is over 2 sd, and the Monte Carlo error about a twentieth of one.
    error = (found["difference_upper"] - found["difference_lower"]) / 20
    assert found["unit"] == "mm³"
    assert found["difference"] == pytest.approx(patient - control, abs=error)
    assert found["percent"] == pytest.approx(
        100 * (patient / control - 1), abs=100 * error / control
    )
