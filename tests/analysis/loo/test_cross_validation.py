from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import xarray as xr
from error_codes import raises_code
from examples import compute_mean_and_error, compute_z_limit, simulate_two_groups
from sklearn.metrics import roc_auc_score

import groupfa as gfa
from groupfa.analysis.fit.serialisation import deserialise_specification
from groupfa.analysis.loo import cross_validation
from groupfa.models.definition.variables import build_parameters
from groupfa.models.inference import refits
from groupfa.models.inference.gibbs import Sampler
from groupfa.models.inference.problem import Problem
from groupfa.models.likelihood.density import Density


@pytest.fixture(scope="module")
def small():
    return gfa.fit(
        simulate_two_groups(sizes=(18, 6), regions=5, factors=1), 1, seed=0, progress=False
    )


@pytest.fixture(scope="module")
def brute_force(small):
    """Each subject's log density from a long fit without them, and its Monte Carlo error."""
    problem, rows = Problem(deserialise_specification(small)), []
    for subject in np.arange(24)[:, None]:
        sampler = Sampler(
            problem.drop_subjects(subject), np.random.default_rng(subject), 4, 2, False
        )
        vectors = sampler.draw(5000, sampler.thin).vectors.reshape(20_000, -1)
        parameters = build_parameters(
            problem.to_variables(vectors, None), problem.specification.pairs
        )
        density = np.exp(
            Density(parameters).compute_pointwise(problem.specification, subject)
        ).reshape(4, -1)
        mean, error = compute_mean_and_error(
            xr.DataArray(density, dims=("chain", "draw"), name="x")
        )
        rows.append((np.log(mean), error / mean))
    return np.transpose(rows)


def assert_agrees(result, elpd, error):
    scores = (result.elpd_i.values - elpd) / np.hypot(result.pointwise["error"].values, error)
    assert np.abs(scores).max() < compute_z_limit(len(scores))
    assert abs(scores.mean()) < compute_z_limit(1) / np.sqrt(len(scores))


def test_loo_agrees_with_refitting_for_everyone(small, brute_force):
    result = gfa.loo(small)
    assert result.refitted
    assert not (result.pareto_k > result.good_k).any()
    assert_agrees(result, *brute_force)


def test_bringing_subjects_back_in_stages_gives_the_same_density(small, brute_force, monkeypatch):
    monkeypatch.setattr(cross_validation, "MAX_REFITS", 0)  # 24 folds of one subject each
    monkeypatch.setattr(refits, "_MAX_ERROR", 0)
    assert_agrees(gfa.loo(small), *brute_force)


def test_a_gross_outlier_is_predicted_as_precisely_as_is_claimed():
    cohort = simulate_two_groups(sizes=(30, 30), regions=12)
    cohort.values[0] += 8 * (-1.0) ** (np.arange(12) // 2)
    tree = gfa.fit(cohort, 2, seed=0, progress=False)
    runs = [gfa.loo(tree, seed=seed).pointwise.isel(subject=0) for seed in range(6)]
    elpd, error = (np.array([run[name] for run in runs]) for name in ("elpd", "error"))
    assert min(run["p"] for run in runs) > 50
    assert error.max() < 2
    assert np.abs(elpd - elpd.mean()).max() < compute_z_limit(6) * error.mean()


def test_k_fold_is_close_to_loo_in_small_groups_with_many_regions(monkeypatch):
    tree = gfa.fit(
        simulate_two_groups(sizes=(40, 20), regions=60, factors=3), 3, seed=0, progress=False
    )
    exact = gfa.loo(tree)
    monkeypatch.setattr(cross_validation, "MAX_REFITS", 0)
    folded = gfa.loo(tree)
    assert (exact.kind, folded.kind) == ("loo", "loo_kfold")
    assert folded.n_folds == 40
    # Training on a fortieth fewer subjects costs about a fortieth of the effective parameters.
    error = np.linalg.norm([exact.pointwise["error"], folded.pointwise["error"]])
    assert abs(folded.elpd - exact.elpd) < exact.p / 40 + compute_z_limit(1) * error


def test_too_few_draws_to_smooth_mean_refits_and_no_crash(small):
    with pytest.warns(gfa.ConvergenceWarning):
        short = gfa.fit(
            deserialise_specification(small).cohort, 1, seed=0, chains=1, draws=12, progress=False
        )
    with pytest.warns(gfa.ConvergenceWarning):
        result = gfa.loo(short)
    assert len(result.refitted) == 24
    assert np.isfinite(result.elpd)


def test_psis_values_are_arvizs_and_classification_is_scored(twin, tree):
    ours, theirs = gfa.loo(tree), az.loo(tree, reff=1)
    kept = ~ours.pointwise["refitted"].values
    np.testing.assert_allclose(ours.elpd_i.values[kept], theirs.elpd_i.values[kept], rtol=1e-8)
    assert not (ours.pareto_k > ours.good_k).any()
    assert gfa.loo(tree, cores=1).elpd == gfa.loo(tree, cores=3).elpd
    assert f"{ours.elpd:.2f}" in str(ours)
    chance = ours.pointwise["probability"].values
    expected = [roc_auc_score(twin.labels == g, chance[:, g]) for g in range(3)]
    np.testing.assert_allclose(ours.classification["auc"], expected)
    assert ours.calibration["subjects"].sum() == 3 * 403
    trained = gfa.predict(tree, twin)["probability"].values
    assert np.log(chance[twin.labels == 2, 2]).mean() < np.log(trained[twin.labels == 2, 2]).mean()


def test_paired_noise_wins_on_the_twin_by_hundreds(twin, tree):
    table = gfa.compare(
        {"paper": tree, "paired": gfa.fit(twin, 3, paired=True, seed=0, progress=False)}
    )
    assert table.index[table["recommended"]].tolist() == ["paired"]
    assert table.loc["paper", "elpd_diff"] < -300
    parts = table.loc["paper", [f"elpd_diff_{group}" for group in twin.groups]]
    assert parts.sum() == pytest.approx(table.loc["paper", "elpd_diff"])


def test_fits_to_other_subjects_or_scales_are_not_compared(tree):
    for options, cause in (
        ({"where": "age >= 30"}, "different_subjects"),
        ({"icv_method": "none"}, "different_scales"),
    ):
        other = gfa.fit(gfa.twin(**options), 1, seed=0, progress=False)
        with raises_code(cause, models=("a", "b")):
            gfa.compare({"a": tree, "b": other})


def test_row_order_does_not_matter_and_an_unconverged_fit_is_not_ranked(small):
    cohort = deserialise_specification(small).cohort
    reverse = replace(
        cohort,
        values=cohort.values[::-1],
        labels=cohort.labels[::-1],
        subjects=cohort.subjects[::-1],
    )
    with pytest.warns(gfa.ConvergenceWarning):
        short = gfa.fit(cohort, 1, seed=0, draws=20, progress=False)
    table = gfa.compare(
        {"a": small, "b": gfa.fit(reverse, 1, seed=1, progress=False), "short": short}
    )
    errors = gfa.loo(small).pointwise["error"].values
    assert table["dse"].max() < compute_z_limit(1) * np.sqrt(2 * (errors**2).sum())
    assert table.loc["short", "status"] == "not converged"
    assert np.isnan(table.loc["short", "rank"])
    assert not table.loc["short", "recommended"]


def test_the_ladder_finds_the_truth_and_resumes(tmp_path):
    cohort = simulate_two_groups(sizes=(150, 100), regions=8)
    options = {
        "folder": tmp_path,
        "cores": 1,
        "seed": 0,
        "structures": ["pooled", "group means", "group loadings"],
    }
    assert gfa.ladder(cohort, [1], **options).attrs["reused"] == 0
    table = gfa.ladder(cohort, [1, 2, 3], **options)
    assert table.attrs["reused"] == 3
    assert table.index[table["recommended"]].tolist() == ["group means, K=2"]
    assert gfa.ladder(simulate_two_groups(seed=1), [1], **options).attrs["reused"] == 0
