from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import (
    assert_matches,
    build_block_cohort,
    compute_mean_and_error,
    compute_z_limit,
    simulate_two_groups,
)
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

import groupfa as gfa
from groupfa.api.model_arguments import build_specification
from groupfa.models.data import pairing
from groupfa.models.inference.bridging import estimate_log_mass_ratio
from groupfa.models.inference.problem import Problem


def test_matches_a_long_nuts_run_on_the_twin(tree, reference):
    assert_matches(tree, reference["oasis1_twin"]["posterior_3_factors"])


@pytest.mark.parametrize("factors", [1, 2, 4, 5, 6])
def test_the_twin_converges(twin, factors):
    assert gfa.fit(twin, factors, seed=factors, progress=False).attrs["converged"]


def block_shares(cohort, seed):
    tree = gfa.fit(cohort, 1, seed=seed, progress=False)
    assert tree.attrs["converged"]
    noise = tree.posterior["noise_variance"].values.reshape(4, -1, 3, 3).sum(axis=-1)
    inside = noise.argmin(axis=-1)[..., None] == np.arange(3)
    return tree, *compute_mean_and_error(
        xr.DataArray(inside * 1.0, dims=("chain", "draw", "block"), name="x")
    )


@pytest.mark.parametrize("seed", range(3))
def test_tied_modes_share_the_draws(seed):
    tree, shares, _ = block_shares(build_block_cohort([0.7, 0.7, 0.7]), seed)
    np.testing.assert_allclose(shares, 1 / 3, atol=0.05)
    np.testing.assert_allclose(tree.modes["weight"], 1 / 3, atol=0.05)


def test_fifteen_tied_modes_are_all_found_and_too_many_are_admitted():
    tree = gfa.fit(build_block_cohort([0.7] * 6), 2, seed=0, progress=False)
    assert tree.attrs["converged"]
    assert (
        np.abs(tree.modes["weight"] - 1 / 15) < compute_z_limit(15) * tree.modes["weight_error"]
    ).all()
    with pytest.warns(gfa.ConvergenceWarning, match="too many rival modes"):
        gfa.fit(build_block_cohort([0.8] * 9), 3, seed=0, draws=100, progress=False)


def log_mass(cohort, block, rng, draws=40_000):
    """A mode's mass by importance sampling from a Student around its Laplace approximation.

    The means are integrated out exactly, up to their nearly flat prior. The two signs of each
    group's loadings multiply every mode alike.
    """
    from scipy import optimize, stats

    scatters = np.array([99 * np.cov(cohort.values[cohort.labels == g].T) for g in (0, 1)])

    def density(x):
        loadings, noise = x[..., :18].reshape(*x.shape[:-1], 2, 9), np.exp(x[..., 18:])
        sigma = loadings[..., None] * loadings[..., None, :] + noise[..., None, :, None] * np.eye(9)
        fit = 99 * np.linalg.slogdet(sigma)[1] + (np.linalg.inv(sigma) * scatters).sum(
            axis=(-2, -1)
        )
        return -(fit.sum(-1) + (x[..., :18] ** 2).sum(-1) + (noise**2).sum(-1)) / 2 + x[
            ..., 18:
        ].sum(-1)

    inside = np.arange(9) // 3 == block
    peak = optimize.minimize(
        lambda x: -density(x), np.concatenate([0.8 * inside, 0.8 * inside, -1.2 * inside])
    ).x
    steps = 1e-3 * np.eye(27)
    corners = [
        a * b * density(peak + a * steps[:, None] + b * steps) for a in (1, -1) for b in (1, -1)
    ]
    proposal = stats.multivariate_t(peak, np.linalg.inv(-sum(corners) / 4e-6), df=30, seed=rng)
    points = proposal.rvs(draws)
    logs = density(points) - proposal.logpdf(points)
    weights = np.exp(logs - logs.max())
    return logs.max() + np.log(weights.mean()), weights.std() / weights.mean() / draws**0.5


def test_unequal_modes_follow_importance_sampling():
    cohort, rng = build_block_cohort([0.7, 0.698, 0.696]), np.random.default_rng(0)
    masses, mass_error = np.transpose([log_mass(cohort, block, rng) for block in range(3)])
    expected = softmax(masses)
    assert expected[0] > 4 * expected[2]
    _, shares, error = block_shares(cohort, 0)
    assert (
        np.abs(shares - expected) < compute_z_limit(3) * np.hypot(error, expected * mass_error)
    ).all()


@pytest.mark.slow
def test_annealing_weighs_tied_modes_equally():
    from groupfa.models.inference.chains import anneal_chains
    from groupfa.models.inference.gibbs import Sampler

    problem, rng = (
        Problem(build_specification(build_block_cohort([0.7, 0.7]), 1, None, {})),
        np.random.default_rng(0),
    )
    sampler = Sampler(problem, rng, 2, 1, False)
    run, mode_map = sampler.draw(200, 5), sampler.warm_up.build_plan(sampler.modes)[0]
    starts = np.concatenate([run.vectors[run.modes[..., 0] == mode][:30] for mode in (0, 1)])
    routes, rngs = [(0, 1)] * 30 + [(1, 0)] * 30, rng.spawn(60)
    ratios = anneal_chains(
        lambda i: problem.create_chain(starts[i], rngs[i]), routes, mode_map, 8000, 1, None
    )[:, 2]
    estimate, error = estimate_log_mass_ratio(ratios[:30], ratios[30:])
    assert error < 1
    assert abs(estimate) < compute_z_limit(1) * error


def test_a_mode_that_its_chain_was_leaving_is_not_taken_for_a_heavy_one(twin):
    from groupfa.models.inference.warm_up import WarmUp

    warm_up = WarmUp(
        Problem(build_specification(twin, 3, None, {})), np.random.default_rng(0), 1, None
    )
    modes = warm_up.explore_modes(warm_up.explore_modes(warm_up.modes, 50), 140)
    # Its draws are of a place that holds nothing, and its chain has fallen into the second mode.
    left = replace(modes[1], draws=modes[1].draws[:, ::-1].copy())
    heavy, minor = warm_up.partition_modes([*modes[:2], left])
    assert len(heavy + minor) == 2
    assert max(mode.error for mode in heavy + minor) < 2.5


def test_a_seed_gives_the_same_draws_on_any_number_of_cores():
    one, two, other = (
        gfa.fit(simulate_two_groups(), 2, seed=seed, cores=cores, progress=False).posterior[
            "loadings"
        ]
        for seed, cores in ((5, 1), (5, 2), (6, 2))
    )
    np.testing.assert_array_equal(one, two)
    assert not np.array_equal(one, other)


def test_says_so_when_the_cap_is_too_low(twin):
    with pytest.warns(gfa.ConvergenceWarning, match="NOT CONVERGED.*ESS"):
        tree = gfa.fit(twin, 6, seed=0, draws=200, max_sweeps=200, progress=False)
    assert not tree.attrs["converged"]


def test_only_incomplete_subjects_stay_as_rows():
    cohort = simulate_two_groups(sizes=(5000, 3000), effects=np.ones((2, 6)))
    values = cohort.values.copy()
    values[:10, 0] = np.nan
    problem = build_specification(
        replace(cohort, values=values, pairs=((0, 1),)), 2, None, {"paired": True}
    )
    assert [len(part.rows) for part in Problem(problem).data] == [2 * (1 + 2 + 6), 10]


def test_the_prevalence_is_a_prior_on_the_proportions():
    priors = {"prevalence": pd.Series({"b": 0.9, "a": 0.1}), "prevalence_strength": 100}
    tree = gfa.fit(simulate_two_groups(), 2, priors=priors, seed=0, progress=False)
    mean, error = compute_mean_and_error(tree.posterior["proportions"])
    assert abs(mean[0] - (10 + 60) / 200) < compute_z_limit(1) * error[0]


@given(st.permutations(range(7)), st.integers(0, 3), st.integers(0, 2**16))
def test_pairing_is_orthogonal_and_undoes_itself(order, count, seed):
    pairs, rng = np.reshape(order[: 2 * count], (-1, 2)).astype(int), np.random.default_rng(seed)
    mixing, mixed = pairing.mix_pairs(np.eye(7), pairs), rng.uniform(0.1, 1, 7)
    np.testing.assert_allclose([mixing @ mixing.T, mixing @ mixing], [np.eye(7)] * 2, atol=1e-12)
    variance, correlation = pairing.to_regional_noise(mixed, pairs)
    np.testing.assert_allclose(variance, np.diag(mixing * mixed @ mixing))
    np.testing.assert_allclose(pairing.to_mixed_noise(variance, correlation, pairs), mixed)
