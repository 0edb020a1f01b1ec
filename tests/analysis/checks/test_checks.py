from dataclasses import replace

import numpy as np
import pytest
from error_codes import index_by_code
from examples import build_variant, simulate_two_groups
from scipy.stats import binom

import groupfa as gfa
from groupfa.analysis.checks.advice import Advice
from groupfa.analysis.contrasts.permutation_tests import run_permutation_tests
from groupfa.analysis.fit.serialisation import deserialise_reading_notes


def collect_advice(cohort, factors=2, **switches):
    checks = gfa.check(gfa.fit(cohort, factors, seed=0, progress=False, **switches))
    return {failure.check: failure.advice for failure in checks.failures}


def test_the_twins_left_right_residuals_are_flagged(tree):
    checks = gfa.check(tree)
    failure = {(x.check, x.group): x for x in checks.failures}["residual correlation", "NL"]
    assert failure.detail.fields["entries"][0] == ("Left-Thalamus-Proper", "Right-Thalamus-Proper")
    assert failure.detail.fields["mirrored"]
    assert failure.advice == (Advice("paired", True),)
    assert Advice("covariates", "cr(age, df=4)") in [x.advice[0] for x in checks.failures]
    assert "twin-" not in checks.table.to_string()


def test_each_fault_names_its_switch():
    sizes = (300, 200)
    assert collect_advice(simulate_two_groups(sizes), means="shared")["means"] == (
        Advice("means", "free"),
    )
    assert collect_advice(simulate_two_groups(sizes, noise_variance=[[0.2] * 6, [0.8] * 6]))[
        "noise"
    ] == (Advice("noise", "free"),)
    heavy = collect_advice(simulate_two_groups(sizes, degrees_of_freedom=3))
    assert heavy["shape"] == heavy["distance"] == (Advice("tails", "student"),)
    assert "LOO-PIT" in heavy
    assert Advice("factors", 2) in collect_advice(simulate_two_groups(sizes), 1)["covariance"]
    assert "prior" in collect_advice(simulate_two_groups(sizes, gap=6), priors={"mean_scale": 0.1})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::groupfa.ConvergenceWarning")
def test_false_alarms_are_no_commoner_than_stated():
    """A rate of 25% fails this 19 times in 20."""
    alarms = 0
    for seed in range(60):
        cohort = simulate_two_groups((40, 30), seed, regions=4, factors=1, effects=np.ones((1, 4)))
        tree = gfa.fit(cohort, 1, chains=1, draws=400, max_sweeps=400, seed=seed, progress=False)
        alarms += bool(gfa.check(tree, cores=1).failures)
    assert alarms <= binom.isf(0.001, 60, 0.05)


def test_a_bend_in_a_covariate_is_found_and_its_advice_cures_it():
    table = simulate_two_groups((200, 100)).to_frame()
    table["age at scan"] = age = np.random.default_rng(0).uniform(20, 90, 300)
    table["region3"] += ((age - 55) / 25) ** 2

    def failures(covariates):
        cohort = gfa.read(table, "group", regions="region*", covariates=covariates)
        checks = gfa.check(gfa.fit(cohort, 2, seed=0, progress=False))
        assert list(checks.table.query("check == 'curvature'")["group"]) == ["a", "b"]
        return [failure for failure in checks.failures if failure.check == "curvature"]

    straight = failures("age at scan")
    assert {x for failure in straight for x in failure.detail.fields["entries"]} == {
        ("region3", "age at scan")
    }
    assert straight[0].advice == (Advice("covariates", "cr(`age at scan`, df=4)"),)
    assert not failures(straight[0].advice[0].value)


def test_with_all_switches_together_a_planted_fault_is_found_and_nothing_set_is_advised():
    cohort, switches = build_variant("together")
    values, members = cohort.values.copy(), cohort.likeliest == 0
    values[members, 7] += 3 * (cohort.design[members, 1] - cohort.design[members, 1].mean()) ** 2
    cohort = replace(cohort, values=values)
    tree = gfa.fit(cohort, 2, seed=0, progress=False, **switches)
    failures = gfa.check(tree).failures
    assert {failure.group for failure in failures} == {"a"}
    bend = next(failure for failure in failures if failure.check == "curvature")
    assert bend.detail.fields["entries"] == [("region8", cohort.covariates[1])]
    offered = {(x.option, str(x.value)) for failure in failures for x in failure.advice}
    assert not offered & {(name, str(value)) for name, value in switches.items()}
    assert np.isfinite(gfa.prior_sensitivity(tree)[["prior", "likelihood"]]).all(axis=None)
    tables = gfa.differences(tree)
    assert tables["tests"].equals(run_permutation_tests(cohort, 2).table)  # no switch enters
    assert tables["means"]["differs"].any()
    for table in tables.values():
        assert np.isfinite(table.select_dtypes("number")).all(axis=None)


def test_power_scaling_finds_a_prior_that_fights_the_data():
    mild, tight = (
        gfa.prior_sensitivity(
            gfa.fit(simulate_two_groups(), 2, priors=priors, seed=0, progress=False)
        ).query("variable == 'means'")
        for priors in (None, {"mean_scale": 0.1})
    )
    assert (tight["diagnosis"] == "possible conflict").sum() >= 6
    assert not mild["diagnosis"].any()


def test_parallel_analysis_ignores_group_means_and_says_that_it_chose():
    cohort = simulate_two_groups((200, 200), gap=6, regions=12)
    apart, together = map(
        gfa.paper.scree, (cohort, simulate_two_groups((200, 200), gap=0, regions=12))
    )
    np.testing.assert_allclose(apart["within"], together["within"])
    assert apart["eigenvalue"][0] > together["eigenvalue"][0]
    tree = gfa.fit(cohort, seed=0, progress=False)
    assert tree.posterior.sizes["factor"] == 2
    assert "factors_by_parallel_analysis" in index_by_code(deserialise_reading_notes(tree))


@pytest.mark.parametrize("strength", [None, 100])
def test_power_scaling_of_the_proportions_finds_a_conflicting_prevalence(strength):
    priors = {"prevalence": [0.1, 0.9], "prevalence_strength": strength} if strength else None
    tree = gfa.fit(simulate_two_groups(), 2, priors=priors, seed=0, progress=False)
    row = gfa.prior_sensitivity(tree).query("variable == 'proportions'").iloc[0]
    assert row["diagnosis"] == ("possible conflict" if strength else "")
    if strength:
        # Both terms move the mean of Beta(70, 130) about equally, and far more than its spread.
        assert row["prior"] > 10 * row["threshold"] < row["likelihood"]
    else:
        assert row["prior"] == pytest.approx(0, abs=1e-3)
        assert row["likelihood"] > row["threshold"]


def test_power_scaling_finds_a_tight_prior_on_the_scan_error():
    cohort = build_variant("rates")[0]
    for scale, sensitive in ((1, False), (0.05, True)):
        tree = gfa.fit(
            cohort, 1, loadings="shared", priors={"noise_scale": scale}, seed=0, progress=False
        )
        rows = gfa.prior_sensitivity(tree).query("variable == 'scan_error'")
        assert (rows["diagnosis"] != "").tolist() == [sensitive] * 8
