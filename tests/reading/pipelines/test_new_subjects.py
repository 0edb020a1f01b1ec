import json

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reading.assertions import assert_refused, get_note

from groupfa.reading import read, read_new
from groupfa.reading.tabular.audit import Cause


def test_out_of_range_covariates_are_excluded(use_case):
    use_case("predict-covariate-out-of-range")
    recipe = read("train.csv", "dx", covariates=["age", "sex"]).recipe.to_json()
    assert len(read_new("new_ok.csv", recipe).subjects) == 6
    for file in ("new_age_months.csv", "new_age_young.csv"):
        with assert_refused("no_subjects_left", causes={Cause.OUT_OF_RANGE.format("age"): 6}):
            read_new(file, recipe)
        mixed = pd.concat([pd.read_csv(file)[:2], pd.read_csv("new_ok.csv")[2:]])
        assert read_new(mixed, recipe).set_aside.subject.tolist() == ["P101", "P102"]
    excluded = read_new("new_sex_1_2.csv", recipe).set_aside
    assert (
        excluded.subject.tolist()
        == pd.read_csv("new_sex_1_2.csv").query("sex == 2").subject.tolist()
    )


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 59), st.sampled_from(["ratio", "residual", "covariate", "none"]))
def test_single_subject_gets_training_values(table, row, method):
    table.loc[0, "Brain-Stem"] = 0
    cohort = read(table, "dx", covariates="cr(age, df=4) + site", icv_method=method)
    names = {"Left-Hippocampus": "Lhippo", "eTIV": "ICV"}
    new = read_new(
        table.iloc[[row]].drop(columns="dx").rename(columns=names),
        json.loads(json.dumps(cohort.recipe.to_json(), allow_nan=False)),
    )
    np.testing.assert_allclose(new.values[0], cohort.values[row], atol=1e-12)
    np.testing.assert_allclose(new.design[0], cohort.design[row], atol=1e-12)
    assert new.labels.tolist() == [-1]


def test_unseen_and_singleton_sites(table):
    table.loc[0, "site"] = "lone"
    cohort = read(table, "dx", covariates="site")
    assert get_note(cohort, "singleton_level").fields["levels"] == ["lone"]
    new = table[:2].assign(site=["east", "north"])
    assert read_new(new, json.loads(json.dumps(cohort.recipe.to_json(), allow_nan=False))).flow == {
        Cause.UNSEEN.format("site"): 1
    }
    np.testing.assert_array_equal(
        read_new(
            new, json.loads(json.dumps(cohort.recipe.to_json(), allow_nan=False)), unseen="average"
        ).design[0, :-1],
        0,
    )
    with assert_refused("no_subjects_left", causes={Cause.UNSEEN.format("site"): 1}):
        read_new(new[:1], json.loads(json.dumps(cohort.recipe.to_json(), allow_nan=False)))


def test_recipe_has_no_ids_and_is_validated(table):
    table["subject"] = "person" + table.subject
    recipe = read(table, "dx").recipe.to_json()
    assert "person" not in json.dumps(recipe)
    with assert_refused("invalid_recipe"):
        read_new(table, recipe | {"centre": []})


def test_z_scores_are_refused_for_raw_fit(table, regions):
    cohort = read(table, "dx")
    table[regions] = cohort.values
    with assert_refused("measures_not_raw"):
        read_new(table, json.loads(json.dumps(cohort.recipe.to_json(), allow_nan=False)))
