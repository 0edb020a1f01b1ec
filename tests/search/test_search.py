"""`analyse`: its screening, its baselines, its rule and what it returns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from error_codes import index_by_code, raises_code
from examples import compute_z_limit, simulate_two_groups
from scipy import stats

import groupfa as gfa
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.stored_comparison import load_comparison
from groupfa.analysis.loo.cross_validation import make_stratified_folds
from groupfa.analysis.loo.unrestricted import compute_unrestricted_elpd
from groupfa.analysis.text.model_methods import describe_model
from groupfa.api import model_selection
from groupfa.api.model_arguments import build_specification
from groupfa.api.reporting import collect_evidence
from groupfa.cli import main
from groupfa.models.inference.screening import screen_model
from groupfa.models.runtime.workers import Workers
from groupfa.search.evaluation_cache import EvaluationCache
from groupfa.search.search_state import SearchState
from groupfa.search.skewness import find_skewed_regions

PAIRS = ((0, 4), (1, 5), (2, 6))
QUICK = {"seed": 0, "cores": 1, "progress": False}
PLAIN = {"loadings": "shared", "own_factors": 0, "noise": "shared", "tails": "normal"}


def simulate_paired_student():
    """The groups have one covariance, which the paper's model lacks the switches for."""
    noise = {"pairs": PAIRS, "pair_correlation": 0.6, "degrees_of_freedom": 4.0}
    return simulate_two_groups(sizes=(120, 80), regions=8, **noise)


def choose_model(cohort, **fixed):
    trials, _ = model_selection.screen_models(
        cohort, None, fixed, EvaluationCache(Workers(1), None, False)
    )
    return trials.choose(trials.eligible)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fits")


@pytest.fixture(scope="module")
def tree(folder):
    return gfa.analyse(simulate_paired_student(), folder=folder, **QUICK)


def test_it_finds_the_noise_and_leaves_the_loadings_alike(tree):
    table = load_comparison(tree)
    assert list(table.index[table["recommended"]]) == ["shared loadings, paired, Student, K=2"]
    assert {"pair_correlation", "degrees_of_freedom"} <= set(tree["posterior"].data_vars)
    assert tree.attrs["converged"]
    assert set(table["loadings"].dropna()) == {"shared", "scaled", "partial", "free"}
    assert table["baseline"].value_counts()[["paper", "unrestricted"]].tolist() == [1, 2]
    assert table.attrs["paper"]["elpd_diff"] > 2 * table.attrs["paper"]["dse"]
    assert not table.attrs["unrestricted"]["wins"]


@pytest.mark.parametrize("subjects", [True, False])
def test_the_table_survives_saving(tree, tmp_path, subjects):
    gfa.save(tree, tmp_path / "fit.nc", subjects=subjects)
    again = load_comparison(gfa.load(tmp_path / "fit.nc"))
    pd.testing.assert_frame_equal(again, load_comparison(tree))
    assert again.attrs == load_comparison(tree).attrs


def test_it_resumes_and_falls_back_on_a_model_that_converges(tree, folder, monkeypatch):
    def fit(cohort, **options):
        return gfa.fit(cohort, **options | next(lengths))

    def unwanted(*_):
        raise AssertionError("a finished model was screened again")

    lengths = iter([{"draws": 10, "max_sweeps": 10}, {}])
    monkeypatch.setattr(model_selection, "fit", fit)
    monkeypatch.setattr("groupfa.search.search_state.screen_model", unwanted)
    second = gfa.analyse(simulate_paired_student(), folder=folder, **QUICK)
    first, table = load_comparison(tree), load_comparison(second)
    assert table.attrs["reused"] == (first["baseline"] != "unrestricted").sum()
    assert table.loc[first["recommended"].idxmax(), "status"] == "not converged"
    assert second.attrs["converged"]
    assert table.loc[table["recommended"], "status"].item() == "ranked"
    evidence = collect_evidence(Fit.from_tree(second), gfa.tables(second), None, None, None)
    assert index_by_code(describe_model(evidence))["choice_by_search"] == {
        "model_count": table.attrs["reused"],
        "unconverged": 1,
    }


def test_own_factors_are_chosen_for_one_groups_factor_and_not_for_everyones():
    cohort = simulate_two_groups(sizes=(150, 150), regions=8, factors=1)
    extra = np.random.default_rng(1).normal(size=(300, 1)) * np.tile([0.8, -0.8], 4)
    fixed = {"factors": 1, "loadings": "shared", "noise": "shared", "tails": "normal"}
    for who, own in ((cohort.labels[:, None] == 1, 1), (True, 0)):
        changed = replace(cohort, values=cohort.values + who * extra)
        assert choose_model(changed, **fixed)["own_factors"] == own


def test_own_factors_are_not_tried_for_groups_that_the_tests_find_alike():
    cohort = simulate_two_groups(sizes=(100, 100), regions=8, factors=1)
    alike = replace(cohort, values=np.tile(cohort.values[:100], (2, 1)))
    journal = EvaluationCache(Workers(1), None, False)
    for fixed, tried in (({}, False), ({"own_factors": 1}, True)):
        trials, _ = model_selection.screen_models(alike, None, fixed | {"factors": 1}, journal)
        assert any(model["own_factors"] for model in trials.steps) == tried


def test_the_search_goes_on_while_the_largest_k_is_best(monkeypatch):
    monkeypatch.setattr("groupfa.api.model_arguments.suggest_factor_count", lambda _: 1)
    assert (
        choose_model(simulate_two_groups(sizes=(150, 150), regions=16, factors=4), **PLAIN)[
            "factors"
        ]
        == 4
    )


@pytest.mark.parametrize(
    ("gain", "found", "wanted"),
    [
        (15, set(), "shared"),
        (25, set(), "scaled"),
        (5, {"spread"}, "scaled"),
        (-5, {"spread"}, "shared"),
    ],
)
def test_the_tests_decide_where_prediction_does_not(gain, found, wanted, monkeypatch):
    monkeypatch.setattr(SearchState, "_find_differences", lambda *_: found)
    trials = SearchState(
        [simulate_two_groups()], gfa.Priors(), {}, EvaluationCache(Workers(1), None, False)
    )
    scatter = np.tile([1.0, -1.0], 50)  # a standard error of 10
    trials.elpd = {
        trials.create_candidate(2): np.zeros(100),
        trials.create_candidate(2, loadings="scaled"): scatter + gain / 100,
    }
    assert trials.choose(list(trials.elpd))["loadings"] == wanted


def test_screening_agrees_with_leave_one_out():
    cohort = simulate_two_groups(sizes=(40, 15))
    values = cohort.values.copy()
    values[::7, 1] = np.nan
    cohort, everyone = replace(cohort, values=values), list(np.arange(55)[:, None])
    problem, signals = build_specification(cohort, 1, None, {}), np.zeros(2, dtype=np.int64)
    quick = screen_model(problem, everyone, np.random.default_rng(0), signals)
    exact = gfa.loo(gfa.fit(cohort, 1, **QUICK), cores=1)
    errors = quick - exact.elpd_i.values
    assert abs(errors.sum()) < compute_z_limit(1) * np.linalg.norm(errors) < exact.p / 2


def test_the_unrestricted_baseline_is_the_conjugate_predictive():
    cohort = simulate_two_groups()
    folds, values = make_stratified_folds(cohort, 4), cohort.values.copy()
    values[folds[0][:3], 0] = values[folds[0][0], 3] = np.nan
    model = build_specification(replace(cohort, values=values), 1, {"mean_scale": 1e6}, {})
    rest = np.concatenate(folds[1:])
    means = np.array([values[rest][cohort.labels[rest] == g].mean(axis=0) for g in range(2)])
    residuals, freedom = values[rest] - means[cohort.labels[rest]], len(rest) - 2
    scatter = residuals.T @ residuals * (1 + np.eye(6) / freedom)
    for subject, found in zip(folds[0], compute_unrestricted_elpd(model, folds), strict=False):
        seen, group = ~np.isnan(values[subject]), cohort.labels[subject]
        shape = scatter[np.ix_(seen, seen)] * (1 + 1 / (cohort.labels[rest] == group).sum())
        law = stats.multivariate_t(means[group, seen], shape / (freedom + 2), freedom + 2)
        assert found == pytest.approx(law.logpdf(values[subject, seen]))


@pytest.fixture(scope="module")
def with_ventricles():
    table, rng = gfa.twin_table().iloc[::3], np.random.default_rng(0)
    sizes = 9000 * np.exp(
        0.5 * rng.normal(size=(len(table), 1)) + 0.2 * rng.normal(size=(len(table), 2))
    )
    table = table[["diagnosis", "age", *table.filter(regex="Hippo|Amyg").columns]]
    return table.assign(
        **{"Left-Lateral-Ventricle": sizes[:, 0], "Right-Lateral-Ventricle": sizes[:, 1]}
    )


def test_skewed_measures_are_logged_and_compared_with_the_jacobian(with_ventricles):
    cohort = gfa.read(with_ventricles, group="diagnosis", regions="*t-*")
    assert find_skewed_regions(cohort) == ["Left-Lateral-Ventricle", "Right-Lateral-Ventricle"]
    logged = gfa.analyse(cohort, 1, paired=True, **PLAIN, **QUICK)
    plain = gfa.analyse(cohort, 1, paired=True, logarithms=False, **PLAIN, **QUICK)
    assert load_comparison(logged).attrs["logarithms"] == find_skewed_regions(cohort)
    assert load_comparison(plain).attrs["logarithms"] == []
    exact = gfa.compare({"plain": plain, "logged": logged}, cores=1).loc["plain"]
    screened = load_comparison(logged).loc["shared loadings, paired, K=1"]
    assert exact["elpd_diff"] < -2 * exact["dse"]
    assert screened["elpd_diff"] == pytest.approx(exact["elpd_diff"], abs=exact["dse"])


@pytest.mark.slow
def test_the_command_adjusts_and_keeps_what_is_fixed(with_ventricles, tmp_path, capsys):
    with_ventricles.to_csv(tmp_path / "t.csv", index=False)
    words = (
        f"--group diagnosis --factors 1 --tails normal --no-paired --no-report --out {tmp_path}/o"
    )
    assert main(["analyze", str(tmp_path / "t.csv"), "--regions", "*t-*", *words.split()]) == 0
    recommendation = load_comparison(gfa.load(tmp_path / "o")).attrs["recommendation"]
    assert recommendation.partition(".")[0] in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "o" / "comparison.csv").dropna(subset="factors")
    assert len(table) > 5
    assert len(table[["factors", "tails", "paired"]].drop_duplicates()) == 1
    assert "cr(age)[1]" in gfa.load(tmp_path / "o")["posterior"]["covariate"]


@pytest.mark.slow
def test_the_ladder_does_not_credit_the_loadings_with_pairing_or_tails():
    structures = iter(["group means", "paired-noise"])
    table = gfa.ladder(simulate_paired_student(), 2, structures=structures, **QUICK)
    assert {"group means, K=2", "paired noise, K=2"} < set(table.index)
    assert table["recommended"].idxmax() == "group means, paired, Student, K=2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tails": "heavy"}, "tails must be"),
        ({"paired": True}, "needs left-right pairs"),
        ({"factors": 9}, "too many factors"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(gfa.InputError, match=message):
        gfa.analyse(simulate_two_groups(), **options)


def test_options_that_a_search_cannot_use_are_refused():
    for code, options in {
        "unknown_option": {"tail": "normal"},
        "improper_priors": {"priors": "flat"},
        "target_needs_factors": {"rotation": np.ones((6, 2))},
    }.items():
        with raises_code(code):
            gfa.analyse(simulate_two_groups(), **options)
