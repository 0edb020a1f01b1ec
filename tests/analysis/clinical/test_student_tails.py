"""Under Student tails the parameters are scales. What is called an SD or a z-score must be one."""

from dataclasses import replace

import numpy as np
import pytest
from examples import compute_z_limit, simulate_two_groups
from scipy import stats

import groupfa as gfa
from groupfa.analysis.clinical.regression import WITHIN, regress_measure
from groupfa.analysis.fit.fit_record import Fit

DEGREES, SUBJECT_COUNT = 5.0, 1200
VARIANCE_RATIO = DEGREES / (DEGREES - 2)


@pytest.fixture(scope="module")
def student_fit():
    """A fit with its cohort, and the cohort's true factor scores."""
    rng, cohort = np.random.default_rng(0), simulate_two_groups((1000, 200), factors=1)
    draws = stats.multivariate_t(np.zeros(7), df=DEGREES).rvs(SUBJECT_COUNT, rng)
    cohort = replace(cohort, values=0.6 * draws[:, :1] + 0.5 * draws[:, 1:])
    tree = gfa.fit(cohort, 1, loadings="shared", tails="student", seed=0, progress=False)
    return tree, cohort, draws[:, 0]


def test_deviations_are_normal_scores_of_the_posterior_predictive(student_fit):
    tree, cohort, _ = student_fit
    deviations = gfa.predict(tree, cohort)["deviations"].values
    # The cells of one subject are dependent, so count only the subjects.
    error = np.sqrt(0.05 * 0.95 / SUBJECT_COUNT)
    assert np.mean(np.abs(deviations) > 1.96) == pytest.approx(0.05, abs=compute_z_limit(1) * error)
    draws = Fit.from_tree(tree).select_parameters(1000)
    predictive = stats.t(
        draws.mixture.degrees[:, None], draws.means[:, 0], np.sqrt(draws.variance[:, 0])
    )
    expected = [stats.norm.ppf(predictive.cdf(row).mean(axis=0)) for row in cohort.values[:50]]
    np.testing.assert_allclose(deviations[:50], expected, atol=0.02)


def test_extreme_deviations_stay_finite_and_ordered(student_fit):
    tree, cohort, _ = student_fit
    extreme = replace(cohort.select([0]), values=np.array([[-1e90, -1e6, np.nan, 1e3, 1e6, 1e90]]))
    with np.errstate(all="ignore"):
        deviations = gfa.predict(tree, extreme)["deviations"].values[0]
    assert np.isfinite(deviations).tolist() == [True, True, False, True, True, True]
    assert (np.diff(np.delete(deviations, 2)) > 0).all()


def test_tables_give_the_variances_that_the_scales_imply(student_fit):
    tables = gfa.tables(student_fit[0])
    for name, column, expected in (
        ("noise_variance", "implied_variance", 0.25 * VARIANCE_RATIO),
        ("common_variance", "implied_variance", 0.36 * VARIANCE_RATIO),
        ("loadings", "per_factor_sd", 0.6 * VARIANCE_RATIO**0.5),
    ):
        table = tables[name]
        error = (table["sd"] * table[column] / table["mean"]).mean()
        assert table[column].mean() == pytest.approx(expected, abs=compute_z_limit(3) * error)
        assert abs(table["mean"].mean() - expected) > compute_z_limit(3) * error


def test_slopes_are_for_one_sd_and_score_intervals_have_the_true_variance(student_fit):
    tree, _, scores = student_fit
    outcome = scores / scores.std() + np.random.default_rng(1).normal(size=SUBJECT_COUNT)
    slope = (
        regress_measure(Fit.from_tree(tree), "MMSE", outcome).slopes.set_index("group").loc[WITHIN]
    )
    assert abs(slope["mean"] - 1) < compute_z_limit(1) * slope["sd"] < 1 - VARIANCE_RATIO**-0.5
    mean, sd = tree.subjects["scores"].sel(factor=1, statistic=["mean", "sd"]).values.T
    squares = ((scores - mean) / sd) ** 2
    assert squares.mean() == pytest.approx(1, abs=compute_z_limit(1) * stats.sem(squares))
