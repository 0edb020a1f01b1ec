"""Everything by subject, against brute-force Gaussian conditioning."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from error_codes import raises_code
from examples import (
    build_covariance,
    build_variant,
    compute_log_density,
    compute_residual,
    compute_z_limit,
    simulate_two_groups,
)
from scipy.special import logsumexp

import groupfa as gfa
from groupfa.analysis.clinical.prediction import RESEARCH_USE_NOTICE

pytestmark = pytest.mark.filterwarnings("ignore::groupfa.ConvergenceWarning")


def run_short_fit(cohort, **options):
    return gfa.fit(cohort, 2, seed=0, chains=1, draws=10, progress=False, **options)


@pytest.mark.parametrize("tails", ["normal", pytest.param("student", marks=pytest.mark.slow)])
def test_the_pointwise_log_likelihood_integrates_out_what_is_missing(tails):
    cohort, _ = build_variant("together")
    cohort = replace(cohort, probabilities=None)
    tree = run_short_fit(cohort, paired=True, noise="free", tails=tails)
    draw, expected = tree.posterior.to_dataset().isel(chain=0, draw=3), []
    for subject, label in enumerate(cohort.labels):
        each = [compute_log_density(draw, cohort, subject, g) for g in (0, 1)]
        expected.append(
            each[label] if label >= 0 else logsumexp(each, b=draw["proportions"].values)
        )
    pointwise = tree.log_likelihood["measurements"]
    np.testing.assert_allclose(pointwise[0, 3], expected)
    assert tuple(pointwise["subject"].values) == cohort.subjects


@pytest.mark.parametrize("rotation", ["varimax", "promax"])
def test_scores_are_gaussian_conditioning(rotation):
    cohort, _ = build_variant("missing")
    tree = run_short_fit(cohort, paired=True, rotation=rotation)
    for subject in (0, 1, 2, 3, 99):
        g, means, variances = cohort.labels[subject], [], []
        for index in range(10):
            draw = tree.posterior.to_dataset().isel(chain=0, draw=index)
            error = compute_residual(draw, cohort, subject, g)
            seen = ~np.isnan(error)
            factors = draw["factor_correlation"].values[g] if rotation == "promax" else np.eye(2)
            cross = draw["loadings"].values[g][seen] @ factors
            gain = np.linalg.solve(build_covariance(draw, cohort, g)[np.ix_(seen, seen)], cross).T
            means.append(gain @ error[seen])
            variances.append(np.diag(factors - gain @ cross))
        scores = tree.subjects["scores"][subject]
        np.testing.assert_allclose(scores.sel(statistic="mean"), np.mean(means, axis=0))
        np.testing.assert_allclose(
            scores.sel(statistic="sd") ** 2, np.mean(variances, axis=0) + np.var(means, axis=0)
        )


@pytest.fixture(scope="module")
def sites():
    table = simulate_two_groups(sizes=(90, 60)).to_frame()
    table["site"], table["age"] = np.tile(["north", "south"], 75), np.arange(150) % 37 + 50
    cohort = gfa.read(table, "group", regions="region*", covariates="bs(age, df=3) + C(site)")
    return table, gfa.fit(cohort, 2, seed=0, progress=False)


def test_one_subject_is_predicted_as_in_a_batch_and_as_in_training(sites):
    table, tree = sites
    batch, alone = gfa.predict(tree, table), gfa.predict(tree, table.iloc[[17]])
    for name in ("probability", "scores", "deviations"):
        np.testing.assert_allclose(alone[name][0], batch[name][17], atol=1e-10)
    np.testing.assert_allclose(batch["scores"], tree.subjects["scores"], atol=1e-8)
    assert batch.attrs["notice"] == RESEARCH_USE_NOTICE


def test_probabilities_ignore_the_record_and_follow_the_prevalence(sites):
    table, tree = sites
    known, unknown = gfa.predict(tree, table), gfa.predict(tree, table.drop(columns="group"))
    np.testing.assert_array_equal(known["probability"], unknown["probability"])
    assert (known["probability"].values.argmax(axis=1) == (table["group"] == "b")).mean() > 0.8
    rare = gfa.predict(tree, table, prevalence={"a": 0.99, "b": 0.01})
    assert (rare["probability"].sel(group="b") < known["probability"].sel(group="b")).all()


def test_deviations_are_z_scores_in_the_reference_group(sites):
    table, tree = sites
    z = gfa.predict(tree, table)["deviations"].values
    np.testing.assert_allclose(z[:90].mean(axis=0), 0, atol=0.02)
    np.testing.assert_allclose(z[:90].std(axis=0), 1, atol=compute_z_limit(6) / np.sqrt(180))
    assert (np.sign(z[90:].mean(axis=0)) == (-1) ** np.arange(6)).all()


def test_an_unseen_site_is_named_and_never_nan(sites):
    table, tree = sites
    new = pd.concat([table.iloc[:2], table.iloc[[2]].assign(site="east")])
    with pytest.warns(UserWarning, match="synthetic-3"):
        result = gfa.predict(tree, new)
    assert "east" in result["set_aside"].item()
    assert np.isfinite(result["probability"]).all()
    assert np.isfinite(gfa.predict(tree, new, unseen="average")["scores"][2]).all()


def test_a_site_of_one_subject_fits(sites):
    table = sites[0].copy()
    table.loc[0, "site"] = "east"
    tree = gfa.fit(
        gfa.read(table, "group", regions="region*", covariates=["site"]), 2, seed=0, progress=False
    )
    assert tree.attrs["converged"]
    assert np.isfinite(tree.subjects["scores"]).all()
    assert np.isfinite(gfa.loo(tree).elpd_i).all()


def test_simulation_has_the_asked_sizes_and_the_models_moments(twin):
    point = gfa.estimate(twin, 2, paired=True, seed=0, starts=4)
    cohort = gfa.simulate(point, {"AD": 20_000, "NL": 5, "vAD": 0}, seed=0)
    assert cohort.counts.tolist() == [5, 0, 20_000]
    expected = build_covariance(point, twin, 2)
    error = np.sqrt((expected**2 + np.outer(np.diag(expected), np.diag(expected))) / 20_000)
    assert np.abs((np.cov(cohort.values[5:].T) - expected) / error).max() < compute_z_limit(120)


def test_a_cohort_simulated_from_a_fit_can_be_predicted(tree):
    cohort = gfa.simulate(tree, [50, 20, 10], seed=0)
    assert gfa.predict(tree, cohort)["probability"].shape == (80, 3)
    with raises_code("preparation_mismatch"):
        gfa.predict(tree, replace(cohort, scale=2 * cohort.scale))


def test_subject_table_has_memberships_only_where_a_record_is_in_doubt(sites):
    assert gfa.tables(sites[1])["subjects"].filter(regex="^(probability|membership)").empty
    table = gfa.tables(run_short_fit(build_variant("blank")[0]))["subjects"]
    columns = table.filter(regex="^(probability|membership)")
    assert list(columns) == ["membership_a", "membership_b"]
    assert columns[table["recorded"] == ""].stack().between(0, 1, "neither").all()
