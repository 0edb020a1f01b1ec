from dataclasses import replace

import numpy as np
import pytest
from examples import build_covariance, build_variant, simulate_two_groups
from sklearn.decomposition import FactorAnalysis

import groupfa as gfa

TWIN = {
    "maximum": {},
    "maximum_paired": {"paired": True},
    "maximum_shared_loadings": {"loadings": "shared"},
    "maximum_all_shared": {"loadings": "shared", "means": "shared"},
    "maximum_free_noise": {"noise": "free"},
    "maximum_scaled_loadings": {"loadings": "scaled"},
    "maximum_shared_loadings_one_own_factor": {"loadings": "shared", "own_factors": 1},
}


def height(cohort, factors, seed=0, **switches):
    point = gfa.estimate(cohort, int(factors), priors="flat", seed=seed, **switches)
    assert point["converged"]
    return float(point["log_likelihood"])


@pytest.mark.parametrize("kind", TWIN)
def test_reaches_the_twins_maxima(twin, reference, kind):
    for factors, expected in reference["oasis1_twin"][kind].items():
        assert height(twin, factors, **TWIN[kind]) == pytest.approx(expected, abs=0.02)


def test_reaches_the_classic_maxima(shared, reference):
    folder, known = shared / "data" / "classic", reference["HolzingerSwineford1939"]
    for covariates, expected in ((None, known), (["ageyr"], known["with_covariate_ageyr"])):
        pupils = gfa.read(
            folder / "HolzingerSwineford1939.csv", "school", regions="x*", covariates=covariates
        )
        assert height(pupils, 3) == pytest.approx(expected["maximum"]["3"], abs=0.02)
    wines = gfa.read(folder / "wine27.csv", "Type", regions="*")
    for factors, expected in reference["wine27"]["maximum"].items():
        assert height(wines, factors) == pytest.approx(expected, abs=0.02)
    answers = gfa.read(folder / "bfi.csv", "gender", regions="[ACENO][1-5]")
    assert np.isnan(answers.values).sum() == 508
    assert height(answers, 5) >= reference["bfi"]["lavaan"]["5"] - 0.02


@pytest.mark.parametrize("seed", range(5))
def test_reports_the_other_maxima_and_the_variance_at_zero(twin, reference, seed):
    point = gfa.estimate(twin, 3, priors="flat", seed=seed)
    expected = np.array(reference["oasis1_twin"]["local_maxima_3_factors"])
    found = point["maxima_log_likelihood"].values
    assert found[0] == pytest.approx(expected[0], abs=0.02)
    assert len(found) >= 3
    assert (np.abs(found[:, None] - expected).min(axis=1) < 0.02).all()
    (zero,) = point["region"].values[point["noise_at_zero"].values]
    assert f"at zero for {zero}" in point.attrs["verdict"]


def test_one_group_matches_scikit_learn():
    cohort = simulate_two_groups(gap=0, regions=9, factors=3)
    cohort = replace(cohort, labels=0 * cohort.labels, groups=("all",))
    point = gfa.estimate(cohort, 3, priors="flat", seed=0)
    peer = FactorAnalysis(3, tol=1e-10, max_iter=100_000, svd_method="lapack").fit(cohort.values)
    assert float(point["log_likelihood"]) == pytest.approx(
        100 * peer.score(cohort.values), abs=1e-3
    )
    np.testing.assert_allclose(build_covariance(point, cohort, 0), peer.get_covariance(), atol=1e-3)


def test_the_trace_rises_and_an_early_stop_is_not_convergence():
    cohort, switches = build_variant("together")
    trace = gfa.estimate(cohort, 2, seed=0, starts=4, **switches)["trace"].values
    assert len(trace) > 5
    assert np.diff(trace).min() > -1e-6
    with pytest.warns(gfa.ConvergenceWarning, match="still climbing"):
        stopped = gfa.estimate(cohort, 2, seed=0, starts=4, iterations=2, **switches)
    assert not stopped["converged"]
    assert "NOT CONVERGED" in stopped.attrs["verdict"]


def test_partial_pooling_refuses_flat_priors():
    with pytest.raises(gfa.InputError, match=r"partial.*flat"):
        gfa.estimate(simulate_two_groups(), 2, priors="flat", loadings="partial")
