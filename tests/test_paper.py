import numpy as np
import pytest
from examples import compute_z_limit, simulate_two_groups
from scipy import stats

import groupfa as gfa
from groupfa import paper


def test_anova_matches_scipy(twin):
    expected = stats.f_oneway(*(twin.values[twin.labels == g] for g in range(3)))
    np.testing.assert_allclose(paper.anova(twin)[["f", "p_value"]].T, expected)


def test_the_scree_and_the_likelihood_curve(twin, reference):
    third, known = paper.scree(twin).iloc[2], reference["oasis1_twin"]
    assert (third["eigenvalue"], third["cumulative_share"]) == pytest.approx(
        (0.95, 0.765), abs=0.005
    )
    expected = [known[kind][k] for k in "13" for kind in ("maximum", "maximum_free_noise")]
    np.testing.assert_allclose(
        paper.likelihood_curve(twin, [1, 3])["log_likelihood"], expected, atol=0.02
    )


def test_agreement_and_proportions(twin, tree):
    table = paper.loading_agreement(tree).set_index(["groups", "measure"])["mean"]
    loadings = tree.posterior["loadings"].values
    assert table["NL & AD", "distance"] == pytest.approx(
        np.sqrt(((loadings[:, :, 0] - loadings[:, :, 2]) ** 2).sum((2, 3))).mean()
    )
    shares = paper.reestimated_proportions(tree)
    expected = gfa.predict(tree, twin)["probability"].mean("subject")
    assert (
        np.abs(shares["mean"] - expected.values) < compute_z_limit(3) * shares["sd"] / np.sqrt(100)
    ).all()


def test_the_papers_ks_test_rejects_a_true_model_and_the_predictive_one_does_not():
    cohort = simulate_two_groups((3000, 100), noise_variance=np.full(6, 1.5))
    table = paper.score_normality(gfa.fit(cohort, 2, seed=0, progress=False)).query("group == 'a'")
    assert table["paper_p_value"].max() < 1e-3 < table["predictive_p_value"].min()


def test_slopes_on_noisy_scores_are_not_attenuated():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=2000)
    cohort = simulate_two_groups(
        (1000, 1000), gap=0, factors=1, loadings=np.zeros((6, 1)), noise_variance=np.ones(6)
    )
    cohort.values[:] += 0.5 * factor[:, None]
    tree = gfa.fit(cohort, 1, seed=0, progress=False)
    table = paper.scores_against(tree, 2 * factor + rng.normal(size=2000))
    assert table["group"].tolist() == ["all", "within groups", "a", "b"]
    assert (np.abs(table["mean"] - 2) < compute_z_limit(4) * table["sd"]).all()
    assert table["sd"].max() < 0.12


def test_a_ratio_can_invent_a_difference_that_other_corrections_do_not():
    rng, cohort = np.random.default_rng(0), simulate_two_groups((200, 200), gap=0)
    table = cohort.to_frame().set_axis(["subject", "group", *gfa.twin().regions[:6]], axis=1)
    table.iloc[:, 2:] = table.iloc[:, 2:] * 300 + [7000, 7000, 3500, 3500, 5000, 5000]
    table["eTIV"] = rng.normal(1.4e6 + 2e5 * cohort.labels, 1e5)
    result = gfa.icv_sensitivity(table, 2, group="group", fitting={"seed": 0, "progress": False})
    assert (result.query("icv_method == 'ratio'")["conclusion"] == "lower").all()
    assert result.query("icv_method == 'covariate'")["mean"].abs().max() < 0.6
    assert not result["robust"].all()
