from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import FALSE_FAILURE_RATE, compute_z_limit, simulate_two_groups
from scipy.special import log_softmax, ndtr, softmax
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

import groupfa as gfa
from groupfa.analysis.loo.classification import tabulate_against_reference
from groupfa.analysis.scores import propensity


def test_the_propensity_is_ridge_regression_and_leaves_each_subject_out(monkeypatch):
    monkeypatch.setattr(propensity, "_PENALTIES", [2.0])
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [80, 30, 20])
    design = rng.normal(size=(130, 2)) + labels[:, None] * [1, 0]
    cohort = replace(
        simulate_two_groups((100, 30)),
        labels=labels,
        design=design,
        groups=tuple("abc"),
        covariates=tuple("xy"),
    )

    def exact(kept):
        model = LogisticRegression(alpha=2.0, tol=1e-8).fit(design[kept], labels[kept])
        return model.predict_log_proba(design) - np.log(np.bincount(labels[kept]) / kept.sum())

    whole = exact(labels >= 0)
    ours = propensity.compute_log_ratios(propensity.fit_propensity(cohort), design)
    np.testing.assert_allclose(log_softmax(ours, axis=1), log_softmax(whole, axis=1), atol=1e-3)
    some = np.arange(0, 130, 5)
    without = np.array([exact(np.arange(130) != i)[i] for i in some])
    error = propensity.compute_held_out_log_ratios(cohort)[some] - without
    assert np.abs(error).max() < 0.1 * np.abs(whole[some] - without).max()


@pytest.fixture(scope="module")
def by_age():
    """Age tells the groups apart far better than the measurements do."""
    table = simulate_two_groups((250, 150), gap=0.6).to_frame()
    table["age"] = np.random.default_rng(0).normal(55 + 20 * (table["group"] == "b"), 10)
    table[["region1", "region2"]] -= table[["age"]].to_numpy() / 20
    cohort = gfa.read(table, "group", regions="region*", covariates="age")
    return table, cohort, gfa.fit(cohort, 2, loadings="shared", seed=0, progress=False)


def test_held_out_probabilities_are_as_good_as_logistic_regression(by_age):
    _, cohort, tree = by_age
    row = gfa.loo(tree).against_reference.iloc[0]
    for name, columns in ("", [cohort.values, cohort.design]), ("covariates_", [cohort.design]):
        chance = cross_val_predict(
            LogisticRegression(), np.hstack(columns), cohort.labels, cv=20, method="predict_proba"
        )
        theirs = np.log(chance[range(400), cohort.labels]).mean()
        assert row[f"{name}log_score"] == pytest.approx(theirs, abs=0.03)
    assert row["auc"] > row["covariates_auc"] > 0.85


def test_a_shared_fit_predicts_from_age_under_any_prevalence(by_age, tmp_path):
    table, _, tree = by_age
    gfa.save(tree, tmp_path / "fit.nc", subjects=False)
    shared = gfa.load(tmp_path / "fit.nc")
    chance = gfa.predict(shared, table)["probability"].values
    assert chance[table["age"] < 40, 1].max() < 0.05
    # In a population of one patient in ten, the mean probability is the prevalence.
    rare = gfa.predict(shared, table, prevalence=[0.9, 0.1])["probability"].values[:, 1]
    weights = np.where(table["group"] == "b", 0.1 / 150, 0.9 / 250)
    error = np.sqrt(weights**2 @ (rare - (table["group"] == "b")) ** 2)
    assert abs(weights @ rare - 0.1) < 4 * error
    untested = gfa.differences(shared)
    assert len(untested["tests"].attrs["untested"]) == 4
    assert not untested["means"]["differs"].any()


def test_patients_are_compared_with_controls_and_intervals_cover():
    labels, missed = np.repeat([0, 1, 2], [60, 15, 15]), 0
    for rng in np.random.default_rng(0).spawn(100):
        score = rng.normal(size=90) + 1.5 * (labels > 0)
        chance = softmax(np.outer(score, [0, 1, 1]), axis=1)
        pointwise = xr.Dataset(
            {"probability": (("subject", "group"), chance)},
            {"group": list("abc"), "diagnosis": ("subject", np.array(list("abc"))[labels])},
            {"reference": "a", "interval": 0.8},
        )
        table = tabulate_against_reference(pointwise).set_index("group")
        missed += not table["auc_lower"]["all"] < ndtr(1.5 / np.sqrt(2)) < table["auc_upper"]["all"]
    assert (
        binom.ppf(FALSE_FAILURE_RATE, 100, 0.2) <= missed <= binom.isf(FALSE_FAILURE_RATE, 100, 0.2)
    )
    expected = [
        roc_auc_score(labels[own] > 0, score[own])
        for own in (labels != 2, labels != 1, labels >= 0)
    ]
    np.testing.assert_allclose(table["auc"], expected)
    assert table["covariates_auc"].isna().all()


@pytest.mark.parametrize("effect", [0.0, 1.0])
def test_matched_auc_leaves_out_a_confounder_and_its_interval_covers(effect):
    """Most controls are young, and age lowers the score by more than the disease does."""
    is_case, rows = np.arange(300) >= 220, []
    for rng in np.random.default_rng(0).spawn(100):
        age = rng.normal(np.where(np.arange(300) < 130, -1.5, 0.7 + 0.2 * is_case), 0.4)
        chance = softmax(np.outer(age + effect * is_case + rng.normal(size=300), [0, 1]), axis=1)
        pointwise = xr.Dataset(
            {
                "probability": (("subject", "group"), chance),
                "confounders": (("subject", "confounder"), age[:, None]),
            },
            {"group": ["a", "b"], "diagnosis": ("subject", np.where(is_case, "b", "a"))},
            {"reference": "a", "interval": 0.9},
        )
        rows.append(tabulate_against_reference(pointwise))
    table, expected = pd.concat(rows), ndtr(effect / np.sqrt(2))
    assert table["auc"].min() > expected + 0.05
    assert (
        abs(table["matched_auc"].mean() - expected)
        < compute_z_limit(2) * table["matched_auc"].sem()
    )
    missed = (table["matched_auc_lower"] > expected) | (table["matched_auc_upper"] < expected)
    assert 0 < missed.sum() <= binom.isf(FALSE_FAILURE_RATE, 100, 0.1)
    pointwise["confounders"].values[:, 0] = is_case
    assert tabulate_against_reference(pointwise)["matched_auc"].isna().all()
