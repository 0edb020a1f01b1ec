import numpy as np
import pytest
from error_codes import index_by_code
from examples import (
    build_covariance,
    build_simple_structure,
    compute_mean_and_error,
    compute_z_limit,
    simulate_two_groups,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group
from sklearn.decomposition._factor_analysis import _ortho_rotation

import groupfa as gfa
from groupfa.analysis.alignment.factor_matching import align_loadings, match_factors
from groupfa.analysis.alignment.rotation import solve_varimax
from groupfa.analysis.fit.serialisation import deserialise_notes


@given(
    st.integers(2, 5), st.integers(0, 2**16), st.sampled_from(["varimax", "procrustes", "promax"])
)
def test_alignment_undoes_any_rotation_of_each_draw_and_group(factors, seed, rotation):
    rng = np.random.default_rng(seed)
    truth = build_simple_structure(4 * factors, factors) * np.linspace(1.3, 0.8, factors)
    truth = truth + rng.normal(0, 0.05, truth.shape)
    scrambled = truth @ ortho_group.rvs(factors, 40, random_state=rng).reshape(
        20, 2, factors, factors
    )
    aligned = (
        scrambled @ align_loadings(scrambled, np.array([3.0, 1.0]), rotation, tied=False).transform
    )
    np.testing.assert_allclose(aligned, np.broadcast_to(aligned[0, 0], aligned.shape), atol=1e-3)
    # The perturbation can reorder the true factors' variances, which set the aligned order.
    np.testing.assert_array_equal(
        aligned[0, 0].argmax(axis=1), aligned[0, 0, ::4].argmax(axis=1).repeat(4)
    )
    assert sorted(aligned[0, 0, ::4].argmax(axis=1)) == list(range(factors))
    assert (np.diff((aligned[0, 0] ** 2).sum(axis=0)) < 0).all()


def test_varimax_matches_scikit_learn_on_normalised_rows():
    loadings = np.random.default_rng(0).normal(0, 0.3, (12, 3)) + build_simple_structure(12, 3)
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    theirs = lengths * _ortho_rotation(loadings / lengths, tol=1e-14, max_iter=10_000).T
    ours = loadings @ solve_varimax(loadings)
    np.testing.assert_allclose(ours @ match_factors(ours, theirs), theirs, atol=1e-3)


def test_matching_is_one_to_one_when_two_factors_want_the_same_place():
    np.testing.assert_array_equal(
        match_factors(np.array([[1.0, -0.9], [0.1, -0.8]]), np.eye(2)), [[1, 0], [0, -1]]
    )


@pytest.mark.parametrize("rotation", ["procrustes", "promax", build_simple_structure()[:, ::-1]])
def test_a_rotation_changes_no_covariance(rotation):
    cohort = simulate_two_groups()
    plain, turned = (
        gfa.fit(cohort, 2, seed=0, rotation=r, progress=False) for r in ("varimax", rotation)
    )
    one, other = (fit.posterior.to_dataset().isel(chain=1, draw=7) for fit in (plain, turned))
    np.testing.assert_allclose(
        build_covariance(one, cohort, 1), build_covariance(other, cohort, 1), atol=1e-10
    )
    np.testing.assert_allclose(one["communality"], other["communality"])
    np.testing.assert_allclose(
        one["variance_share"].sum("factor"), other["variance_share"].sum("factor")
    )
    if not isinstance(rotation, str):
        np.testing.assert_allclose(
            turned.posterior["loadings"].mean(["chain", "draw", "group"]), rotation, atol=0.3
        )


def test_promax_finds_correlated_factors():
    cohort = simulate_two_groups(
        sizes=(800, 800), regions=10, factor_correlation=[[1, 0.5], [0.5, 1]]
    )
    tree = gfa.fit(cohort, 2, seed=0, rotation="promax", progress=False)
    draws = tree.posterior["factor_correlation"].sel(factor=1, other_factor=2)
    assert (
        np.abs(draws.mean(["chain", "draw"]) - 0.5)
        < compute_z_limit(2) * draws.std(["chain", "draw"])
    ).all()


def test_equal_loadings_stay_equal():
    loadings = gfa.fit(
        simulate_two_groups(), 2, loadings="shared", seed=0, progress=False
    ).posterior["loadings"]
    np.testing.assert_array_equal(loadings.sel(group="a"), loadings.sel(group="b"))


def test_a_factor_too_many_is_marked_unstable():
    tree = gfa.fit(simulate_two_groups(sizes=(300, 300), regions=12), 3, seed=0, progress=False)
    assert tree.factors["stable"].values.tolist() == [[True, True, False]] * 2
    assert "unstable_factors" in index_by_code(deserialise_notes(tree.attrs))


def test_shuffling_and_renaming_change_only_labels(twin, tree):
    table = twin.to_frame().sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
    table["group"] = table["group"].map({"NL": "z", "vAD": "y", "AD": "x"})
    other = gfa.fit(gfa.read(table, "group", icv=None), 3, seed=2, progress=False)
    theirs = other.posterior["loadings"].sel(group=["z", "y", "x"], region=list(twin.regions))
    (one, one_error), (two, two_error) = (
        compute_mean_and_error(tree.posterior["loadings"]),
        compute_mean_and_error(theirs),
    )
    assert np.abs((one - two) / np.hypot(one_error, two_error)).max() < compute_z_limit(one.size)


def test_the_seed_does_not_choose_between_two_stable_matchings(twin):
    """With paired noise at K = 3 there are two, which differ by far more than Monte Carlo error."""
    fits = [gfa.fit(twin, 3, paired=True, seed=seed, progress=False) for seed in (1, 2, 3)]
    first, *others = (tree.posterior["loadings"].values[:, :, 0] for tree in fits)
    # Each mean rests on an ESS of at least 400, and 5 errors cover 90 comparisons.
    limit = 5 * first.std(axis=(0, 1)) * np.sqrt(2 / 400)
    for other in others:
        assert (np.abs(other.mean(axis=(0, 1)) - first.mean(axis=(0, 1))) < limit).all()
