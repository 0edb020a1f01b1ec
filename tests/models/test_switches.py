"""Each switch does the job that it is there for, on cohorts whose truth is known."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from examples import (
    build_block_cohort,
    build_simple_structure,
    compute_mean_and_error,
    compute_z_limit,
    simulate_two_groups,
)
from scipy.stats import binom

import groupfa as gfa
from groupfa.analysis.loo.comparison import sum_elpd_differences
from groupfa.analysis.loo.cross_validation import make_stratified_folds
from groupfa.api.model_arguments import build_specification
from groupfa.models.inference.gibbs import Sampler
from groupfa.models.inference.problem import Problem
from groupfa.models.inference.screening import screen_model


def fit(cohort, factors=2, **options):
    tree = gfa.fit(cohort, factors, seed=0, progress=False, **options)
    assert tree.attrs["converged"]
    return tree


def standardised(draws):
    return (draws.mean(["chain", "draw"]) / draws.std(["chain", "draw"])).values


def test_adjusting_for_age_removes_a_difference_that_age_causes():
    cohort = simulate_two_groups(sizes=(200, 80), gap=0)
    age = np.random.default_rng(0).normal(1.5 * cohort.labels)
    table = cohort.to_frame().assign(age=age)
    table[list(cohort.regions)] -= 1.5 * age[:, None]
    raw, adjusted = (
        standardised(
            fit(gfa.read(table, "group", regions="region*", covariates=c))
            .posterior["means"]
            .diff("group")
        )
        for c in (None, ["age"])
    )
    assert np.abs(raw).min() > compute_z_limit(6) > np.abs(adjusted).max()


def test_student_tails_recover_loadings_that_outliers_hide():
    cohort, rng = simulate_two_groups(sizes=(300, 300), regions=10), np.random.default_rng(0)
    outlying = np.arange(600) % 20 == 0
    cohort = replace(
        cohort, values=cohort.values + 8 * outlying[:, None] * rng.normal(size=(600, 10))
    )
    truth = build_simple_structure(10)
    robust, normal = (fit(cohort, tails=tails, rotation=truth) for tails in ("student", "normal"))

    def congruence(tree):
        mean = tree.posterior["loadings"].mean(["chain", "draw"]).values
        return (
            (mean * truth).sum(1) / np.linalg.norm(mean, axis=1) / np.linalg.norm(truth, axis=0)
        ).min()

    assert congruence(robust) > 0.95 > 0.85 > congruence(normal)
    weight = robust.subjects["weight"].values
    assert weight[outlying].max() < weight[~outlying].min()


@pytest.mark.parametrize("damage", ["blank", "wrong"])
def test_memberships_are_calibrated(damage):
    cohort, rng = simulate_two_groups(sizes=(900, 600), gap=1.0), np.random.default_rng(0)
    hit = rng.random(1500) < (0.2 if damage == "blank" else 0.1)
    labels = np.where(hit, -1 if damage == "blank" else 1 - cohort.labels, cohort.labels)
    tree = fit(replace(cohort, labels=labels), reliability=None if damage == "blank" else 0.9)
    judged = hit if damage == "blank" else np.ones_like(hit)
    chance, truth = tree.subjects["probability"].values[judged, 1], cohort.labels[judged]
    for low, high in ((0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)):
        inside = (low <= chance) & (chance <= high)
        error = np.sqrt((chance * (1 - chance))[inside].sum())
        assert inside.sum() > 10
        assert abs((truth - chance)[inside].sum()) < compute_z_limit(8) * error
    baseline = 0.6 if damage == "blank" else 0.9
    assert ((chance > 0.5) == truth).sum() > binom.isf(0.5, len(truth), baseline)


def test_a_small_group_keeps_its_meaning_when_every_record_is_doubted(twin):
    tree = fit(twin, 3, reliability=0.9)
    chances = tree.subjects["probability"].values
    assert [chances[twin.labels == g].mean(axis=0).argmax() for g in range(3)] == [0, 1, 2]


def test_partial_pooling_learns_how_far_the_groups_differ():
    alike = fit(simulate_two_groups(sizes=(400, 400), regions=12), loadings="partial")
    spread = build_simple_structure(12) + np.random.default_rng(0).normal(0, 0.25, (2, 12, 2))
    unlike = fit(
        simulate_two_groups(sizes=(400, 400), regions=12, loadings=spread), loadings="partial"
    )
    assert (
        alike.posterior["deviation_scale"].quantile(0.975)
        < 0.1
        < unlike.posterior["deviation_scale"].quantile(0.025)
    )


def test_partial_pooling_mixes_when_the_groups_are_identical():
    cohort = build_block_cohort([0.8, 0.5])
    assert gfa.estimate(cohort, 2, loadings="partial", seed=0, starts=5)["deviation_scale"] < 1e-3
    assert 1e-3 < fit(cohort, loadings="partial").posterior["deviation_scale"].median() < 0.05


def test_scaled_loadings_recover_a_factor_that_is_stronger_in_one_group():
    truth = build_simple_structure(10) * np.array([[[1, 1]], [[1.4, 1]]])
    cohort = simulate_two_groups(sizes=(600, 600), regions=10, loadings=truth)
    tree = fit(cohort, loadings="scaled", rotation=build_simple_structure(10))
    lengths = np.sqrt((tree.posterior["loadings"] ** 2).sum("region"))
    ratio = lengths.isel(group=1) / lengths.isel(group=0)
    assert np.abs(standardised(ratio - np.array([1.4, 1]))).max() < compute_z_limit(2)
    assert standardised(ratio - 1)[0] > compute_z_limit(2)


def test_scaled_loadings_gain_nothing_from_weak_factors_that_the_groups_share():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(60, 6)) * [0.5, 0.15, 0.15, 0.15, 0.1, 0.1]
    cohort = gfa.simulate(
        {"loadings": truth, "noise_variance": np.full(60, 0.6)}, [110, 110], seed=0
    )
    folds, signals = make_stratified_folds(cohort, 10), np.zeros(2, int)
    shared, scaled = (
        screen_model(build_specification(cohort, 8, None, {"loadings": kind}), folds, rng, signals)
        for kind in ("shared", "scaled")
    )
    assert not sum_elpd_differences(shared - scaled).is_clearly_worse


def test_weights_and_missing_cells_that_are_held_for_some_draws_give_the_same_posterior():
    truth = {"loadings": build_simple_structure(6), "noise_variance": np.full(6, 0.5)}
    cohort = gfa.simulate(truth | {"degrees_of_freedom": 6.0}, [60, 40], seed=0)
    gaps = np.random.default_rng(0).random(cohort.values.shape) < 0.1
    cohort = replace(cohort, values=np.where(gaps, np.nan, cohort.values))
    problem = Problem(
        build_specification(cohort, 2, None, {"tails": "student", "loadings": "shared"})
    )
    start, moments = Sampler(problem, np.random.default_rng(0), 1, 1, False).create_warm_start(), []
    for holding in (1, 4):
        own = start._replace(schedule=start.schedule._replace(row_lifetime=holding))
        state = problem.layout.unpack(
            own.sample(problem, 8000, np.random.default_rng(holding), np.zeros(2, int))
        )
        draws = np.hstack(
            [state["noise"][:, 0], state["location"][:, 1], state["degrees"].reshape(-1, 1)]
        )
        moments.append(
            compute_mean_and_error(xr.DataArray(draws[None], dims=("chain", "draw", "x"), name="y"))
        )
    (one, error), (other, its_error) = moments
    assert np.abs((one - other) / np.hypot(error, its_error)).max() < compute_z_limit(len(one))


def test_an_own_factor_is_present_only_in_the_group_that_has_it():
    own = np.outer([0, 0.6], np.resize([1, -1], 10))[..., None]
    truth = np.concatenate([np.tile(build_simple_structure(10), (2, 1, 1)), own], axis=-1)
    noise = np.full(10, 0.5)
    cohort = gfa.simulate({"loadings": truth, "noise_variance": noise}, [300, 150], seed=0)
    tree = fit(cohort, loadings="shared", own_factors=1)
    assert tree.factors["own_present"].values.ravel().tolist() == [False, True]


def test_pair_correlations_are_recovered():
    cohort = simulate_two_groups(
        sizes=(300, 200), regions=10, pairs=[(0, 1), (6, 5)], pair_correlation=[0.6, -0.3]
    )
    draws = fit(cohort, paired=True).posterior["pair_correlation"]
    assert np.abs(standardised(draws - np.array([0.6, -0.3]))).max() < compute_z_limit(2)
    assert draws["pair"].values.tolist() == ["region1 & region2", "region7 & region6"]


def test_a_group_smaller_than_the_regions_fits_and_says_what_the_prior_adds():
    tree = fit(simulate_two_groups(sizes=(100, 4), regions=10))
    small, large = tree.factors["prior_share"].sel(group=["b", "a"]).values
    assert small > 5 * large
    assert any(
        "b has 4 subjects for 10 regions" in note for note in json.loads(tree.attrs["notes"])
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"factors": 4}, "can identify 3, not 4"),
        ({"factors": 0}, "factors must be"),
        ({"own_factors": 1}, "already a group's own"),
        ({"paired": True}, "left-right pairs"),
        ({"noise": "pooled"}, "noise must be one of"),
        ({"tail": "student"}, "no option 'tail'"),
        ({"reliability": 0.3}, "each wrong record"),
        ({"priors": "flat"}, "flat priors"),
        ({"priors": {"noise": 1}}, "no prior 'noise'"),
        ({"priors": {"prevalence": {"a": 0.5, "c": 0.5}}}, "groups are 'a', 'b'"),
        ({"rotation": np.ones((6, 3))}, "6 regions by 2"),
        ({"interval": 95}, "such as 0.95"),
        ({"draws": 10**10, "max_sweeps": 10**10}, "GB of memory"),
    ],
)
def test_bad_options_are_refused_by_name(options, cause):
    with pytest.raises(gfa.InputError, match=cause):
        gfa.fit(simulate_two_groups(), **{"factors": 2} | options)
