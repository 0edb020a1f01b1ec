"""The PyMC model is the definition: EM and the fast sampler must agree with it."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr
from examples import (
    SWITCHES,
    assert_matches,
    build_block_cohort,
    build_variant,
    compute_log_density,
    compute_mean_and_error,
    compute_z_limit,
    simulate_two_groups,
)

import groupfa as gfa
from groupfa.api.model_arguments import build_specification
from groupfa.models.definition.variables import add_free_variables
from groupfa.models.inference.gibbs import Sampler
from groupfa.models.inference.problem import Problem

ROTATING = ("deviations", "pattern", "scaling_deviations", "own_directions")


@pytest.fixture
def uncompiled():
    """Interpret PyTensor's graphs: compiling each would take longer than its test."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def unconstrained(model, problem, values):
    values, point = add_free_variables(problem, values), {}
    for variable in model.free_RVs:
        name, value = model.rvs_to_values[variable].name, values[variable.name]
        if name.endswith("_log__"):
            value = np.log(value)
        if name.endswith("_simplex__"):
            value = (np.log(value) - np.log(value).mean(axis=-1, keepdims=True))[..., :-1]
        point[name] = value
    return point


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("name", SWITCHES)
def test_estimate_and_sampler_agree_with_the_model(name):
    """EM stops where PyMC's gradient is zero, and the draws satisfy Stein's identities.

    Under the posterior, E[∇ log p] = 0 and E[θ ∇ log p] = -1. Loadings are summed over factors,
    which makes the second identity free of rotation.
    """
    cohort, switches = build_variant(name)
    model, problem = (
        gfa.build_model(cohort, 2, **switches),
        build_specification(cohort, 2, None, switches),
    )
    point = gfa.estimate(cohort, 2, seed=0, starts=4, **switches)
    at_maximum = unconstrained(model, problem, {name: x.values for name, x in point.items()})
    density = model.compile_logp(jacobian=False)(at_maximum)
    assert float(point["log_density"]) == pytest.approx(density, abs=1e-5)
    assert np.abs(model.compile_dlogp(jacobian=False)(at_maximum)).max() < 0.05

    sampler = Sampler(Problem(problem), np.random.default_rng(0), 2, 1, False)
    gradient, identities = model.compile_dlogp(), []
    vectors = sampler.draw(150, 2 * sampler.thin).vectors.reshape(300, -1)
    drawn = sampler.problem.to_variables(vectors, np.random.default_rng(0))
    for index in range(300):
        values = unconstrained(model, problem, {name: x[index] for name, x in drawn.items()})
        slopes = np.split(gradient(values), np.cumsum([np.size(v) for v in values.values()])[:-1])
        row = []
        for (key, value), slope in zip(values.items(), slopes, strict=True):
            centre = 0 if "loadings" in key or key in ROTATING else at_maximum[key]
            second = (value - centre) * slope.reshape(np.shape(value)) + 1
            if np.isscalar(centre) and np.ndim(value):
                row += [second.sum(axis=-1).ravel(), [second.mean()]]
            else:
                row += [slope, [slope.mean()], [second.mean()]]
        identities.append(np.concatenate(row))
    draws = xr.DataArray(
        np.reshape(identities, (2, 150, -1)), dims=("chain", "draw", "identity"), name="x"
    )
    mean, error = compute_mean_and_error(draws)
    assert np.abs(mean / error).max() < compute_z_limit(len(mean) * len(SWITCHES))


@pytest.mark.usefixtures("uncompiled")
@pytest.mark.parametrize("priors", ["flat", "default"])
def test_find_map_reaches_ems_answer_from_its_own_start(priors):
    cohort = simulate_two_groups(sizes=(150, 100))
    point, model = (
        gfa.estimate(cohort, 2, priors=priors, seed=0),
        gfa.build_model(cohort, 2, priors=priors),
    )
    found = pm.find_MAP(
        model=model,
        jitter=False,
        return_inferencedata=True,
        progressbar=False,
        ftol=1e-14,
        gtol=1e-7,
    )
    theirs = found.posterior.to_dataset().isel(chain=0, draw=0)
    assert -float(found.optimizer_result["fun"]) == pytest.approx(
        float(point["log_density"]), abs=1e-4
    )
    np.testing.assert_allclose(theirs["noise_variance"], point["noise_variance"], atol=1e-3)
    ours, theirs = point["loadings"].values, theirs["loadings"].values
    np.testing.assert_allclose(theirs @ theirs.mT, ours @ ours.mT, atol=1e-3)


@pytest.mark.usefixtures("uncompiled")
def test_stock_pymc_tools_work():
    cohort, switches = build_variant("missing")
    with gfa.build_model(cohort, 2, **switches):
        prior = pm.sample_prior_predictive(3, random_seed=0)
        trace = pm.sample(
            3,
            tune=3,
            chains=1,
            nuts_sampler="pymc",
            nuts={"max_treedepth": 3},
            quiet=True,
            random_seed=0,
            compute_convergence_checks=False,
        )
        pm.compute_log_likelihood(trace, progressbar=False)
        replicated = pm.sample_posterior_predictive(trace, progressbar=False, random_seed=0)
    assert prior.prior_predictive["measurements"].shape == (1, 3, 100, 8)
    assert np.isfinite(replicated.posterior_predictive["measurements"]).all()
    draw = trace.posterior.to_dataset().isel(chain=0, draw=-1)
    expected = [compute_log_density(draw, cohort, i, g) for i, g in enumerate(cohort.labels)]
    np.testing.assert_allclose(trace.log_likelihood["measurements"][0, -1], expected)


@pytest.mark.slow
def test_nuts_agrees_with_the_fast_sampler_on_all_switches_together():
    cohort, switches = build_variant("together")
    fits = [
        gfa.fit(cohort, 2, seed=0, sampler=s, progress=False, **switches) for s in ("gibbs", "nuts")
    ]
    scores = []
    for name in set(fits[0].posterior.data_vars) - {
        "loadings",
        "shared_loadings",
        "own_loadings",
        "variance_share",
        "confusion",
        *ROTATING,
    }:
        (ours, our_error), (theirs, their_error) = (
            compute_mean_and_error(fit.posterior[name]) for fit in fits
        )
        scores += list(np.ravel((ours - theirs) / np.hypot(our_error, their_error)))
    assert np.abs(scores).max() < compute_z_limit(len(scores))
    assert fits[1].attrs["converged"]
    assert np.isfinite(az.bfmi(fits[1])["energy"]).all()


@pytest.mark.slow
def test_nuts_matches_the_long_run_on_the_twin(twin, reference):
    tree = gfa.fit(twin, 3, seed=0, sampler="nuts", progress=False)
    assert tree.attrs["converged"]
    assert_matches(tree, reference["oasis1_twin"]["posterior_3_factors"])


@pytest.mark.slow
def test_nuts_gives_tied_modes_their_shares():
    tree = gfa.fit(build_block_cohort([0.7, 0.7, 0.7]), 1, seed=0, sampler="nuts", progress=False)
    assert tree.attrs["converged"]
    block = tree.posterior["noise_variance"].values.reshape(-1, 3, 3).sum(axis=-1).argmin(axis=-1)
    np.testing.assert_allclose(np.bincount(block) / len(block), [1 / 3] * 3, atol=0.05)
