"""PyMC's and ArviZ's own functions are right on a fit."""

import warnings

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from examples import DATA_DIRECTORY, build_variant, compute_log_density, compute_z_limit
from pytensor.compile.mode import Mode, get_mode

import groupfa as gfa
from groupfa.analysis.fit.serialisation import deserialise_specification

INTERPRETED = {"compile_kwargs": {"mode": "FAST_COMPILE"}, "progressbar": False}
QUICK = [("together", "promax"), ("shared loadings, free noise", "varimax")]
OTHERS = [("paper", "promax"), ("scaled", "promax"), ("own factors", "procrustes")]


def run_short_fit(name, rotation="varimax"):
    cohort, switches = build_variant(name)
    with warnings.catch_warnings(action="ignore", category=gfa.ConvergenceWarning):
        options = {"chains": 2, "draws": 50, "max_sweeps": 50, "progress": False}
        return gfa.fit(cohort, 2, rotation=rotation, seed=0, **options, **switches)


def compute_replicate_z_scores(tree):
    """z-scores of PyMC's replicates against ours, in each group's means and cross-products."""
    fitted = deserialise_specification(tree)
    switches = dict(fitted.structure)
    model = gfa.build_model(fitted.cohort, switches.pop("factors"), **switches)
    with warnings.catch_warnings(action="error", category=UserWarning):
        theirs = pm.sample_posterior_predictive(tree, model, random_seed=0, **INTERPRETED)
    both = [x.posterior_predictive["measurements"].values for x in (theirs, gfa.predictive(tree))]
    whole, scores = ~np.isnan(fitted.cohort.values).any(axis=1), []
    for g in np.unique(fitted.labels):
        rows = [np.insert(x[:, :, whole & (fitted.labels == g)], 0, 1, axis=-1) for x in both]
        gaps = (rows[0].mT @ rows[0] - rows[1].mT @ rows[1])[
            ..., *np.triu_indices(rows[0].shape[-1])
        ]
        gaps = gaps.reshape(-1, gaps.shape[-1])[:, 1:]
        scores += list(gaps.mean(axis=0) / gaps.std(axis=0, ddof=1) * np.sqrt(len(gaps)))
    return np.abs(scores)


@pytest.mark.parametrize(
    ("name", "rotation"), QUICK + [pytest.param(*case, marks=pytest.mark.slow) for case in OTHERS]
)
def test_pymc_replicates_a_fit_from_its_own_draws(name, rotation):
    scores = compute_replicate_z_scores(run_short_fit(name, rotation))
    assert scores.max() < compute_z_limit(len(scores) * len(QUICK + OTHERS))


@pytest.mark.filterwarnings("ignore:This fit let the measurements")
def test_pymc_replicates_a_fit_of_format_1():
    scores = compute_replicate_z_scores(gfa.load(DATA_DIRECTORY / "format-1.nc"))
    assert scores.max() < compute_z_limit(len(scores))


@pytest.mark.filterwarnings("ignore::FutureWarning")  # raised inside ArviZ
def test_arviz_reads_the_predictive_groups_and_a_missing_cell_stays_missing():
    fit = run_short_fit("missing")
    tree, missing = gfa.predictive(fit), np.isnan(build_variant("missing")[0].values)
    assert "prior" not in fit.children
    with gfa.build_model(build_variant("missing")[0], 2):
        stock = pm.sample_prior_predictive(1, compile_kwargs=INTERPRETED["compile_kwargs"])
        parts = pm.stats.compute_log_prior(fit, extend_inferencedata=False, **INTERPRETED)
    for group in (tree.observed_data, tree.posterior_predictive, stock.observed_data):
        assert (np.isnan(group["measurements"].values) == missing).all()
    for name, ours in tree.log_prior.items():
        np.testing.assert_allclose(ours, parts[name].sum(parts[name].dims[2:]))
    one = {"region": tree.posterior["region"].values[:1]}
    for plot in (
        az.plot_ppc_dist(tree, num_samples=3),
        az.plot_prior_posterior(tree, var_names="means", coords=one),
    ):
        figure = plot.viz["figure"].item()
        assert all(np.isfinite(line.get_ydata()).all() for line in figure.axes[0].lines)
        assert len(figure.axes[0].lines) >= 2
        plt.close(figure)
    ours = gfa.prior_sensitivity(tree).query("variable == 'means'")
    theirs = az.psense_summary(tree, var_names="means", round_to=6)
    np.testing.assert_allclose(
        theirs[["prior", "likelihood"]], ours[["prior", "likelihood"]], atol=1e-5
    )


def test_one_shared_factor_survives_pytensors_rewrites():
    cohort = build_variant("paper")[0]
    point = gfa.estimate(cohort, 1, loadings="shared", priors="default", starts=1, seed=0)
    trace = xr.DataTree.from_dict({"posterior": point.expand_dims(chain=[0], draw=[0])})
    rewritten = {"mode": Mode("py", get_mode("NUMBA").provided_optimizer)}
    with gfa.build_model(cohort, 1, loadings="shared"):
        pm.compute_log_likelihood(trace, progressbar=False, compile_kwargs=rewritten)
    expected = [compute_log_density(point, cohort, i, g) for i, g in enumerate(cohort.labels)]
    np.testing.assert_allclose(trace.log_likelihood["measurements"][0, 0], expected)


@pytest.mark.parametrize("name", ["together", "rates, together"])
def test_predictive_log_likelihood_has_every_observation_of_the_pymc_model(name):
    (cohort, switches), fit = (
        build_variant(name),
        run_short_fit(name).isel(chain=[0], draw=slice(4)),
    )
    ours = gfa.predictive(fit).log_likelihood
    with gfa.build_model(cohort, 2, **switches):
        theirs = pm.compute_log_likelihood(fit, extend_inferencedata=False, **INTERPRETED)
    assert set(ours.data_vars) == set(theirs.data_vars)
    for variable, values in ours.data_vars.items():
        expected = theirs[variable].sum(theirs[variable].dims[2:])
        np.testing.assert_allclose(values.sum(values.dims[2:]), expected)
