import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from examples import (
    FALSE_FAILURE_RATE,
    build_covariance,
    build_simple_structure,
    build_variant,
    compute_z_limit,
    simulate_two_groups,
)
from scipy.stats import binom

import groupfa as gfa
from groupfa.analysis.contrasts.confounding import find_imbalances
from groupfa.analysis.contrasts.permutation_tests import run_permutation_tests
from groupfa.models.data.cohort import FollowUp, Moments


def assert_uniform(p_values):
    """With 200 p-values, a true false-alarm rate of 15% fails this nine times in ten."""
    p_values = np.asarray(p_values)
    assert (p_values <= 0.05).sum() <= binom.isf(FALSE_FAILURE_RATE, len(p_values), 0.05)
    assert p_values.mean() > 0.5 - compute_z_limit(1) / np.sqrt(12 * len(p_values))


@pytest.fixture
def few_permutations(monkeypatch):
    monkeypatch.setattr("groupfa.analysis.contrasts.permutation_tests._OPERATION_BUDGET", 0)


@pytest.fixture
def real_rows(shared, few_permutations, monkeypatch):
    """The standing study."""
    folder = Path(__file__).parents[3] / "benchmarks"
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    return runpy.run_path(str(folder / "real_rows.py"))


@pytest.mark.slow
def test_real_rows_with_made_up_labels(real_rows):
    def run(case, repeats):
        return pd.DataFrame([real_rows["run_repeat"](case, 0, number) for number in range(repeats)])

    null = pd.concat(run(case, 30) for case in ("random", "age", "site", "head-size", "blank"))
    assert (
        null[["means", "any other"]].sum() <= binom.isf(FALSE_FAILURE_RATE, len(null), 0.05)
    ).all()
    wider, shuffled = run("wider", 30), run("shuffled", 40).query("sizes != '30/30'")
    assert wider["spread"].sum() >= binom.ppf(FALSE_FAILURE_RATE, len(wider), 0.9)
    assert wider["correlations or loadings"].sum() <= binom.isf(
        FALSE_FAILURE_RATE, len(wider), 0.05
    )
    assert shuffled["correlations or loadings"].sum() >= binom.ppf(
        FALSE_FAILURE_RATE, len(shuffled), 0.9
    )


def test_labels_drawn_by_age_differ_in_nothing_given_age(few_permutations):
    """Age bends the means and widens the spread, tails are heavy, and patients have more gaps."""
    base, p_values = simulate_two_groups((70, 30), gap=0, regions=4, factors=1), []
    for rng in np.random.default_rng(0).spawn(200):
        age = rng.normal(size=100)
        age = age[np.argsort(2 * age + rng.logistic(size=100))][:, None]
        errors = rng.standard_t(5, (100, 4)) + rng.normal(size=(100, 1))
        values = age + age**2 / 2 + errors * np.exp(age / 3)
        values[rng.random((100, 4)) < 0.1 * base.labels[:, None]] = np.nan
        cohort = replace(base, values=values, design=age, covariates=("age",))
        means, *others = run_permutation_tests(cohort, 1).table["p_value"]
        p_values.append((means, min(others)))
    for family in np.transpose(p_values):
        assert_uniform(family)


def test_shorter_follow_up_is_no_difference_in_covariance(few_permutations):
    """Scan error is shared between regions, and true change is not."""
    base, p_values = simulate_two_groups((70, 50), gap=0, regions=4, effects=np.zeros((1, 4))), []
    for rng in np.random.default_rng(0).spawn(200):
        years = rng.uniform(0.5, 5, 120) / (1 + base.labels)
        follow_up = FollowUp(years**2 / 2, np.full(120, 2), years, np.zeros((4, 4)), 0)
        scans = rng.normal(size=(120, 4)) + rng.normal(size=(120, 1))
        values = rng.normal(size=(120, 4)) + scans / np.sqrt(follow_up.precision)[:, None]
        cohort = replace(base, values=values, follow_up=follow_up)
        means, *others = run_permutation_tests(cohort, 1).table["p_value"]
        p_values.append((means, min(others)))
    for family in np.transpose(p_values):
        assert_uniform(family)
    apart = replace(cohort, follow_up=replace(follow_up, precision=4.0 - 3 * base.labels))
    untested = run_permutation_tests(apart, 1).table.attrs["untested"]
    assert [aspect for aspect, _ in untested] == ["spread", "correlations", "loadings"]


def test_a_small_wide_group_has_the_same_means_and_correlations(few_permutations):
    base, p_values = simulate_two_groups((100, 15), gap=0, regions=4, factors=1), []
    for rng in np.random.default_rng(0).spawn(200):
        values = rng.normal(size=(115, 4)) + rng.normal(size=(115, 1))
        cohort = replace(base, values=values * (1 + 2 * base.labels[:, None]))
        p_values.append(run_permutation_tests(cohort, 1).table["p_value"].to_numpy())
    means, spread, *pattern = np.transpose(p_values)
    assert_uniform(means)
    assert_uniform(np.min(pattern, axis=0))
    assert (spread <= 0.05).all()


def test_a_change_of_spread_is_claimed_by_no_other_table():
    cohort = simulate_two_groups((300, 200), gap=0)
    cohort = replace(cohort, values=cohort.values * (1 + cohort.labels[:, None]))
    tables = gfa.differences(gfa.fit(cohort, 2, seed=0, progress=False))
    assert list(tables["tests"].columns) == ["aspect", "group", "p_value", "differs"]
    assert list(tables["tests"].query("differs")["aspect"]) == ["spread"]
    assert tables["spread"]["differs"].all()
    error = np.sqrt((np.pi / 2 - 1) * (1 / 300 + 1 / 200))
    assert np.abs(np.log(tables["spread"]["ratio"] / 2)).max() < compute_z_limit(7) * error
    assert (tables["loadings"]["band_lower"] > 0).any()  # the model alone would claim it
    for name in ("means", "communalities", "correlations", "loadings", "congruence"):
        assert (tables[name]["p_value"] > 0.05).all()
        assert not np.any(tables[name].get("differs", False))


@pytest.mark.parametrize("differ", [False, True])
def test_differences_find_a_changed_loading_and_nothing_else(differ):
    loadings = np.array([build_simple_structure(10)] * 2)
    loadings[1, 0] = loadings[1, 0, ::-1] if differ else loadings[1, 0]
    tree = gfa.fit(
        simulate_two_groups((400, 300), regions=10, loadings=loadings), 2, seed=0, progress=False
    )
    tables = gfa.differences(tree)
    changed = {"region1"} if differ else set()
    assert set(tables["loadings"].query("differs")["region"]) == changed
    assert set(tables["correlations"].query("differs")["region"]) == changed
    assert (tables["congruence"]["p_value"].iloc[-1] <= 0.01) == differ
    assert list(tables["tests"]["differs"]) == [True, False, differ, differ]
    assert tables["means"]["differs"].all()
    assert list(gfa.differences(tree, brief=True)) == ["tests", "means", "spread"]


def test_implied_correlations_are_those_of_each_draws_covariance(monkeypatch):
    monkeypatch.setattr("groupfa.analysis.contrasts.differences._BATCH_SIZE", 1000)
    cohort, switches = build_variant("together")
    with pytest.warns(gfa.ConvergenceWarning):
        tree = gfa.fit(
            cohort,
            2,
            rotation="promax",
            draws=10,
            max_sweeps=10,
            seed=0,
            progress=False,
            **switches,
        )
    posterior, gaps = tree.posterior.to_dataset(), []
    for chain, draw in np.ndindex(4, 10):
        pair = [build_covariance(posterior.isel(chain=chain, draw=draw), cohort, g) for g in (0, 1)]
        first, second = (x / np.sqrt(np.outer(np.diag(x), np.diag(x))) for x in pair)
        gaps.append((second - first)[np.triu_indices(8, 1)])
    table = gfa.differences(tree)["correlations"]
    np.testing.assert_allclose(table["mean"], np.mean(gaps, axis=0), atol=1e-10)


def test_the_order_of_rows_and_columns_changes_nothing():
    cohort = build_variant("together")[0]
    rows, columns = (np.random.default_rng(0).permutation(size) for size in cohort.values.shape)
    shuffled = replace(
        cohort,
        values=cohort.values[rows][:, columns],
        **{name: getattr(cohort, name)[rows] for name in ("labels", "design", "probabilities")},
    )
    one, other = (run_permutation_tests(x, 2).table["p_value"] for x in (cohort, shuffled))
    np.testing.assert_allclose(one, other, atol=0.002)


def test_summaries_are_tested_under_the_model(few_permutations):
    """The groups differ in a covariate, which the summaries hold before the regions."""
    base, p_values = (
        simulate_two_groups((40, 30), regions=4, factors=1, effects=np.ones((1, 4))),
        [],
    )
    patients = base.labels[:, None]

    def tests(columns):
        parts = [columns[base.labels == g] for g in (0, 1)]
        means, covariances = zip(*((x.mean(axis=0), np.cov(x.T)) for x in parts), strict=True)
        moments = Moments(base.counts, np.array(means), np.array(covariances))
        return run_permutation_tests(replace(base, moments=moments), 1).table

    for rng in np.random.default_rng(0).spawn(200):
        size = rng.normal(size=(70, 1)) + patients
        columns = np.hstack([size, size + rng.normal(size=(70, 4))])
        means, *others = tests(columns)["p_value"]
        p_values.append((means, min(others)))
    for family in np.transpose(p_values):
        assert_uniform(family)
    shifted = tests(columns + 3 * patients * np.eye(5)[3])
    assert shifted["differs"][0]
    assert shifted.attrs["null"] == "model"


def test_what_cannot_be_tested_is_listed():
    tiny = run_permutation_tests(simulate_two_groups((60, 3), gap=12), 2).table
    assert list(tiny["differs"]) == [True, False, False, False]
    assert [aspect for aspect, _ in tiny.attrs["untested"]] == list(tiny["aspect"][1:])
    cohort = simulate_two_groups()
    apart = run_permutation_tests(replace(cohort, design=1.0 * cohort.labels[:, None]), 2).table
    assert len(apart.attrs["untested"]) == 4
    assert (apart["p_value"] == 1).all()


def test_age_is_named_until_it_is_adjusted_for(twin):
    assert [(x.role, x.groups) for x in find_imbalances(twin)] == [("age", ("vAD", "AD"))]
    assert find_imbalances(gfa.twin(covariates="bs(age, df=4)")) == []
    sex = np.where(twin.labels == 2, "F", twin.background["sex"])
    skewed = find_imbalances(replace(twin, background=twin.background.assign(sex=sex)))
    assert [x.groups for x in skewed if x.role == "sex"] == [("AD",)]
