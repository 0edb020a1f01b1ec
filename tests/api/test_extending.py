"""A user's own PyMC model becomes a fit, and is never mistaken for the plain model."""

from dataclasses import replace

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from error_codes import raises_code
from examples import (
    build_simple_structure,
    build_variant,
    compute_mean_and_error,
    compute_z_limit,
    simulate_two_groups,
)
from scipy import stats

import groupfa as gfa
from groupfa.analysis.fit.serialisation import deserialise_notes

PATTERN = build_simple_structure() > 0
SITE = np.arange(100) % 4
SAMPLE = ("chain", "draw")


@pytest.fixture(scope="module", autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@pytest.fixture(scope="module")
def cohort():
    """Its groups are interleaved, so that splitting by group reorders the subjects."""
    cohort, order = simulate_two_groups(), np.random.default_rng(0).permutation(100)
    return replace(cohort, values=cohort.values[order], labels=cohort.labels[order])


@pytest.fixture(scope="module")
def fast(cohort):
    return gfa.fit(cohort, 2, seed=0, progress=False)


def select_few_draws(tree):
    """Interpreted graphs are slow."""
    return tree.posterior.to_dataset().isel(chain=[0, 1], draw=slice(20))


def scramble_alignment(posterior, **extras):
    """As stock PyMC leaves draws: each turned its own way, and without dimensions' names."""
    arrays = {name: posterior[name].values for name in ("loadings", "means", "noise_variance")}
    noise = np.random.default_rng(0).normal(size=(*arrays["loadings"].shape[:3], 2, 2))
    arrays["loadings"] = arrays["loadings"] @ np.linalg.qr(noise)[0]
    return az.from_dict({"posterior": arrays | extras})


def as_trace(posterior):
    return xr.DataTree.from_dict({"posterior": posterior})


def build_custom_model(cohort, degrees=None):
    with pm.Model() as model:
        loadings, means = pm.Normal("loadings", shape=(2, 6, 2)), pm.Normal("means", shape=(2, 6))
        noise = pm.HalfNormal("noise_variance", shape=6)
        for g in range(2):
            scale, rows = loadings[g] @ loadings[g].T + pt.diag(noise), cohort.labels == g
            if degrees:
                pm.MvStudentT(
                    f"x{g}", degrees, mu=means[g], scale=scale, observed=cohort.values[rows]
                )
            else:
                pm.MvNormal(f"x{g}", means[g], scale, observed=cohort.values[rows])
    return model


def build_site_model(cohort, **switches):
    def offset():
        pm.modelcontext(None).add_coord("site", list("wxyz"))
        return pm.Normal("site_effect", 0, 1, dims=("site", "region"))[SITE]

    return gfa.build_model(cohort, 2, mean_offset=offset, **switches)


def build_pattern_prior(name, dims):
    return PATTERN * pm.Normal("strength", dims=dims)


def convert_unconverged(*arguments, **options):
    with pytest.warns(gfa.ConvergenceWarning):
        return gfa.from_pymc(*arguments, **options)


def compute_reference_density(draw, cohort, subject, offset=0.0, degrees=np.inf):
    own = draw.isel(group=cohort.labels[subject])
    scale = own["loadings"].values @ own["loadings"].values.T + np.diag(own["noise_variance"])
    error = cohort.values[subject] - own["means"].values - offset
    return np.squeeze(stats.multivariate_t.logpdf(error, shape=scale, df=degrees))


def test_unnamed_and_unaligned_draws_give_the_fast_fit(cohort, fast, tmp_path):
    tree = gfa.from_pymc(scramble_alignment(fast.posterior), cohort)
    np.testing.assert_allclose(tree.posterior["loadings"], fast.posterior["loadings"], atol=1e-3)
    shortened = tree.isel(draw=slice(500))
    gfa.tables(shortened)  # which renews the notes
    for fit in (tree, shortened):
        assert deserialise_notes(fit.attrs)[0].code == "unverified_likelihood"
    gfa.save(tree, tmp_path / "fit.nc")
    tree = gfa.load(tmp_path / "fit.nc")
    ranking = gfa.compare({"fast": fast, "own": tree})
    ours, theirs = gfa.loo(fast).pointwise, gfa.loo(tree).pointwise
    gaps = (theirs["elpd"] - ours["elpd"]).values
    assert np.abs(gaps[~ours["refitted"].values]).max() < 1e-6  # a user's model is never refitted
    assert ranking["elpd_diff"].abs().max() == pytest.approx(abs(gaps.sum()), abs=1e-6)
    assert "prior" not in set(gfa.check(tree).table["check"])
    assert gfa.differences(tree)["tests"].equals(gfa.differences(fast)["tests"])


def test_labels_outrank_positions_and_a_wrong_order_is_refused(cohort, fast):
    posterior = fast.posterior.to_dataset()[["loadings", "means", "noise_variance"]]
    posterior["extra"] = 2 * posterior["means"]
    backwards = posterior.isel(group=[1, 0], region=slice(None, None, -1))
    tree = gfa.from_pymc(as_trace(backwards), cohort)
    xr.testing.assert_equal(tree.posterior["extra"] / 2, fast.posterior["means"])
    renamed = gfa.from_pymc(as_trace(backwards.rename(group="dx", region="roi")), cohort)
    xr.testing.assert_equal(renamed.posterior["means"], fast.posterior["means"])
    with raises_code("group_order_mismatch"):
        gfa.from_pymc(scramble_alignment(posterior.isel(group=[1, 0])), cohort)


def test_a_model_from_scratch_is_recognised_as_ours(cohort, fast):
    model, trace = build_custom_model(cohort), scramble_alignment(select_few_draws(fast))
    tree = convert_unconverged(trace, cohort, model)
    assert tree.attrs["likelihood"] == "groupfa"
    assert {"subjects", "log_prior"} <= set(tree.children)
    with raises_code("observed_data_mismatch"):
        gfa.from_pymc(trace, replace(cohort, values=2 * cohort.values), model)


@pytest.mark.filterwarnings("ignore::groupfa.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_other_tails_are_scored_and_replicated_as_they_are(cohort, fast):
    tree = gfa.from_pymc(
        scramble_alignment(select_few_draws(fast)), cohort, build_custom_model(cohort, 3), seed=0
    )
    draw = select_few_draws(fast).isel(chain=1, draw=7)
    expected = [
        compute_reference_density(draw, cohort, subject, degrees=3) for subject in range(100)
    ]
    np.testing.assert_allclose(tree.log_likelihood["measurements"][1, 7], expected)
    assert stats.kurtosis(tree.replicates["measurements"].values, axis=None) > 2
    assert gfa.loo(tree).elpd == pytest.approx(az.loo(tree, reff=1).elpd)
    assert not gfa.loo(tree).refitted
    for refused in (gfa.predictive, gfa.simulate):
        with raises_code("custom_likelihood"):
            refused(tree)


def test_without_the_model_a_doubtful_likelihood_is_not_scored(cohort, fast):
    posterior = fast.posterior.to_dataset()
    narrow = posterior.assign(noise_variance=posterior["noise_variance"] / 2)
    for trace in (
        scramble_alignment(narrow),
        scramble_alignment(posterior, slope=posterior["means"].values),
    ):
        tree = gfa.from_pymc(trace, cohort)
        assert not {"subjects", "log_likelihood"} & set(tree.children)
        for refused in (gfa.loo, gfa.check, gfa.predictive):
            with raises_code("unknown_likelihood"):
                refused(tree)
    assert len(gfa.tables(tree)["slope"].dropna(subset="r_hat")) == 12


@pytest.fixture(scope="module")
def sites(cohort, fast):
    effects = np.random.default_rng(0).normal([[-3], [0], [0], [3]], 0.1, (2, 20, 4, 6))
    posterior = select_few_draws(fast).assign(site_effect=((*SAMPLE, "site", "region"), effects))
    posterior.coords["site"] = list("wxyz")
    return convert_unconverged(as_trace(posterior), cohort, build_site_model(cohort), seed=0)


@pytest.mark.filterwarnings("ignore::groupfa.ConvergenceWarning")
def test_an_offset_is_in_the_likelihood_and_the_replicates(cohort, sites, tmp_path):
    gfa.save(sites, tmp_path / "fit.nc")
    tree = gfa.load(tmp_path / "fit.nc")
    draw = tree.posterior.to_dataset().isel(chain=0, draw=3)
    offsets = draw["site_effect"].values[SITE]
    expected = [compute_reference_density(draw, cohort, i, offsets[i]) for i in range(100)]
    np.testing.assert_allclose(tree.log_likelihood["measurements"][0, 3], expected)
    assert gfa.check(tree).replicates.sel(subject=np.array(cohort.subjects)[SITE == 3]).mean() > 2
    assert tree.attrs["added_parameters"] == 24
    with raises_code("custom_likelihood"):
        gfa.predict(tree, cohort)


@pytest.mark.filterwarnings("ignore::groupfa.ConvergenceWarning")
def test_a_models_own_likelihood_follows_slices_and_is_dropped_by_edits(sites):
    tree = sites.copy()
    tree["posterior"] = sites.posterior.to_dataset().isel(chain=[1], draw=slice(5, None))
    gfa.tables(tree)
    np.testing.assert_array_equal(
        tree.log_likelihood["measurements"], sites.log_likelihood["measurements"][1:, 5:]
    )
    tree["posterior/site_effect"] = 0 * tree.posterior["site_effect"]
    with raises_code("model_likelihood_missing"):
        gfa.loo(tree)
    assert "replicates" in sites.children


def test_an_identified_pattern_stays_as_it_is(cohort, fast):
    model = gfa.build_model(cohort, 2, loadings_prior=build_pattern_prior)
    posterior = select_few_draws(fast).assign(strength=select_few_draws(fast)["loadings"])
    posterior["loadings"] = posterior["strength"] * PATTERN
    tree = convert_unconverged(as_trace(posterior), cohort, model, rotation=None)
    xr.testing.assert_equal(tree.posterior["loadings"], posterior["loadings"])
    assert tree.attrs["likelihood"] == "groupfa"
    assert tree.attrs["added_parameters"] == 2 * (1 - 6)
    assert "strength" in gfa.tables(tree)
    turned = convert_unconverged(as_trace(posterior), cohort, model)
    assert "strength" in turned.posterior
    assert "strength" not in gfa.tables(turned)


@pytest.mark.parametrize("rotation", [None, "varimax"])
def test_correlated_factors_keep_their_covariance(cohort, fast, rotation):
    posterior = select_few_draws(fast)[["loadings", "means", "noise_variance"]]
    root = np.linalg.cholesky([[1, 0.6], [0.6, 1]])
    posterior["loadings"] = posterior["loadings"].copy(
        data=posterior["loadings"].values @ np.linalg.inv(root)
    )
    correlation = np.tile(root @ root.T, (2, 20, 1, 1))
    posterior["factor_correlation"] = (*SAMPLE, "k", "m"), correlation
    tree = convert_unconverged(as_trace(posterior), cohort, rotation=rotation)
    np.testing.assert_allclose(
        tree.log_likelihood["measurements"], fast.log_likelihood["measurements"][:2, :20]
    )


@pytest.mark.parametrize(
    ("damage", "code"),
    [
        (lambda x: x.drop_vars("means"), "trace_variable_missing"),
        (lambda x: x.isel(chain=0), "too_few_draws"),
        (lambda x: x.isel(region=slice(5)), "trace_labels_mismatch"),
        (lambda x: x.assign(effects=x["means"]), "effects_mismatch"),
        (lambda x: x.assign(means=x["means"] * np.nan), "draws_not_finite"),
    ],
)
def test_a_trace_that_does_not_suit_is_refused(cohort, fast, damage, code):
    with raises_code(code):
        gfa.from_pymc(as_trace(damage(select_few_draws(fast))), cohort)


def test_diagnostics_and_derived_variables_follow_the_draws(fast):
    short = fast.isel(draw=slice(30))
    table = gfa.tables(short)["means"]
    np.testing.assert_allclose(table["ess_bulk"], az.ess(short)["means"].values.ravel())
    assert not short.attrs["converged"]
    edited = fast.copy(deep=True)
    edited.posterior["noise_variance"].values[0] *= 3
    assert gfa.tables(edited)["communalities"]["r_hat"].min() > 1.1
    assert not edited.attrs["converged"]
    assert fast.attrs["converged"]
    for part in (fast.isel(chain=0), fast.isel(region=[0, 1, 2])):
        with raises_code("partial_fit"):
            gfa.tables(part)


@pytest.mark.parametrize(
    "name", ["scaled, own factors, student", "shared loadings, free noise", "together"]
)
def test_starting_values_cover_the_model_and_beat_its_own_start(name):
    cohort, switches = build_variant(name)
    model = gfa.build_model(cohort, 2, **switches)
    start = gfa.starting_values(model, seed=0)
    assert set(start) == {variable.name for variable in model.free_RVs}
    density = pytensor.function(
        model.free_RVs,
        pm.logp(model["measurements"], cohort.values).sum(),
        on_unused_input="ignore",
    )
    truth = stats.norm.logpdf(
        np.nan_to_num(cohort.values - np.nanmean(cohort.values, 0)),
        scale=np.nanstd(cohort.values, 0),
    )
    assert density(**start) > truth[cohort.likeliest >= 0].sum()


@pytest.mark.slow
def test_stock_sampling_gives_the_fast_samplers_loadings_and_elpd(cohort, fast, tmp_path):
    model = gfa.build_model(cohort, 2)
    with pytensor.config.change_flags(mode="NUMBA"):
        trace = pm.sample(1500, chains=2, cores=1, model=model, random_seed=0, quiet=True)
    gfa.save(gfa.from_pymc(trace, cohort), tmp_path / "fit.nc")
    tree = gfa.load(tmp_path / "fit.nc")
    (ours, our_error), (theirs, their_error) = (
        compute_mean_and_error(fit.posterior["loadings"]) for fit in (fast, tree)
    )
    assert np.abs((ours - theirs) / np.hypot(our_error, their_error)).max() < compute_z_limit(
        ours.size
    )
    results = gfa.loo(fast), gfa.loo(tree)
    # elpd is minus the sum of the logs of each subject's mean importance ratio (the delta method).
    ratios = [np.exp(-fit.log_likelihood["measurements"]) for fit in (fast, tree)]
    totals = [az.mcse((x / x.mean(["chain", "draw"])).sum("subject")) for x in ratios]
    assert abs(results[0].elpd - results[1].elpd) < compute_z_limit(1) * np.hypot(*totals)
