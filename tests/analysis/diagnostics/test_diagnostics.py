import arviz as az
import numpy as np
import xarray as xr
from error_codes import index_by_code
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from groupfa.analysis.base.draw_summaries import summarise_draws
from groupfa.analysis.diagnostics.convergence_statistics import (
    compute_convergence_statistics,
    diagnose_draws,
    list_convergence_failures,
)
from groupfa.analysis.diagnostics.mode_weights import list_unvisited_modes


@given(
    st.integers(2, 4),
    st.integers(20, 301),
    st.floats(-0.6, 0.98),
    st.booleans(),
    st.integers(0, 2**16),
)
def test_equal_to_arviz(chains, draws, memory, ties, seed):
    series = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(chains, draws)))
    series = series.round() if ties else series
    expected = az.rhat(series), az.ess(series), az.ess(series, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(
        compute_convergence_statistics(series[..., None])[:, 0], expected, rtol=1e-6
    )


def test_a_stuck_chain_is_caught_and_named(tree):
    noise = tree.posterior["noise_variance"].copy()
    assert not list_convergence_failures(diagnose_draws({"noise_variance": noise}))
    noise[0, :, -1] = noise[0, 0, -1]
    failures = index_by_code(list_convergence_failures(diagnose_draws({"noise_variance": noise})))
    assert failures["high_r_hat"]["quantity"] == "noise_variance[Brain-Stem]"


def test_convergence_failure_omits_the_subject_id_of_a_users_variable():
    stuck = xr.DataArray(
        np.arange(40.0).reshape(2, 20, 1), {"subject": ["P1"]}, ("chain", "draw", "subject")
    )
    assert {
        note.fields["quantity"]
        for note in list_convergence_failures(diagnose_draws({"offset": stuck}))
    } == {"offset"}


def test_a_heavy_mode_that_no_chain_entered_is_a_complaint():
    modes = xr.Dataset(
        {"weight": ("mode", [1.0, 0, 0]), "log_weight": ("mode", [0.0, -1, -12])},
        {"mode": range(3)},
    )
    assert [(note.code, note.fields) for note in list_unvisited_modes(modes)] == [
        ("unvisited_mode", {"mode": 1})
    ]


def test_arviz_takes_the_tree_as_it_is(tree):
    table = az.summary(tree, var_names=["noise_variance"], round_to="none")
    ours = tree.diagnostics["noise_variance"].sel(statistic="r_hat")
    np.testing.assert_allclose(table["r_hat"], ours)
    assert az.loo(tree).n_data_points == 403


@given(st.integers(2, 300), st.floats(0.01, 0.999), st.integers(0, 2**16))
def test_summaries_equal_numpys(draws, interval, seed):
    values = np.random.default_rng(seed).normal(size=(2, draws, 3))
    table = summarise_draws(xr.DataArray(values, dims=("chain", "draw", "region")), interval)
    flat = values.reshape(-1, 3)
    ends = np.quantile(flat, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    expected = flat.mean(axis=0), flat.std(axis=0, ddof=1), *ends
    np.testing.assert_allclose(table[["mean", "sd", "lower", "upper"]].T, expected, atol=1e-12)
