"""Trial sizes give the power that they promise, and simulated scans can be read back."""

import numpy as np
import pytest
from error_codes import raises_code
from scipy.stats import ttest_ind

import groupfa as gfa
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.privacy import build_shareable_tree
from groupfa.analysis.fit.serialisation import deserialise_specification


@pytest.fixture(scope="module")
def visits():
    table = gfa.visits_table()
    moved = table["subject"].str[-1].isin(["1", "2"]) & (table["visit"] > 1)
    return table.assign(scanner=np.where(moved, "new", "old"))


@pytest.fixture(scope="module")
def rates(visits):
    regions = ["*Hippocampus", "*Amygdala", "*Pallidum"]
    reading = {"regions": regions, "covariates": "age", "scanner": "scanner"}
    cohort = gfa.read(visits, "diagnosis", time="age", **reading)
    return gfa.fit(cohort, 1, loadings="shared", paired=True, seed=0, progress=False)


def get_row(table, outcome, against, group="AD"):
    return table.set_index(["group", "outcome", "against"]).loc[group, outcome, against]


@pytest.mark.parametrize("against", ["no change", "reference"])
def test_simulated_trials_of_that_size_have_the_power(rates, against):
    cohort, posterior = deserialise_specification(rates).cohort, rates["posterior"].to_dataset()
    one = rates.isel(chain=[0], draw=slice(4), missing_dims="ignore").copy()
    repeated = posterior.isel(chain=[0], draw=[0] * 4)
    one["posterior"] = repeated.assign_coords(draw=posterior["draw"][:4])
    truth, region, trials = (
        Fit.from_tree(one).parameters,
        cohort.regions.index("Left-Hippocampus"),
        2000,
    )
    planned = get_row(gfa.trial_size(one, years=1.5, scans=4), "Left-Hippocampus", against)
    rng, times = np.random.default_rng(0), np.linspace(0, 1.5, 4)
    mean = truth.means[0, :, region] + cohort.centre[region] / cohort.scale[region]
    effect = 0.25 * (mean[2] - mean[0] * (against == "reference"))
    true = rng.normal(0, truth.variance[0, 2, region] ** 0.5, (2, trials, int(planned["people"])))
    scans = true[..., None] * times
    scans += rng.normal(0, truth.error_variance[0, region] ** 0.5, scans.shape)
    slopes = np.polyfit(times, scans.reshape(-1, 4).T, 1)[0].reshape(true.shape)
    power = (ttest_ind(slopes[0], slopes[1] - effect, axis=1).pvalue < 0.05).mean()
    assert power == pytest.approx(0.8, abs=4 * np.sqrt(0.8 * 0.2 / trials))
    assert planned["change"] == pytest.approx(4 * effect * cohort.scale[region])


def test_a_change_that_may_be_zero_has_no_upper_limit(rates):
    table = gfa.trial_size(build_shareable_tree(Fit.from_tree(rates)))
    gaps = gfa.tables(rates)["mean_contrasts"]
    unclear = ((gaps["lower"] < 0) & (gaps["upper"] > 0)).tolist()
    relative = table.query("against == 'reference' and kind == 'region'")
    assert np.isinf(relative["people_upper"]).tolist() == unclear
    assert 0 < sum(unclear) < len(unclear)
    assert table.eval("people_lower <= people <= people_upper").all()
    # A score averages away scan error, so it beats each region that it is made of.
    assert get_row(table, "factor 1", "reference")["people"] < relative["people"].min()


def test_a_design_that_makes_no_sense_is_refused(rates, tree):
    for option in ({"slowing": 25}, {"power": 80}, {"years": 0}):
        with raises_code("value_out_of_range", option=next(iter(option))):
            gfa.trial_size(rates, **option)
    with pytest.raises(gfa.InputError, match="scans"):
        gfa.trial_size(rates, scans=1)
    with raises_code("rates_required"):
        gfa.trial_size(tree)


def test_simulated_scans_are_read_back_as_the_simulated_rates(rates):
    made = gfa.simulate(
        build_shareable_tree(Fit.from_tree(rates)), {"CN": 600, "MCI": 5, "AD": 200}, seed=0
    )
    table, fitted = made.to_frame(), deserialise_specification(rates).cohort
    again = gfa.read_new(table, fitted.recipe)
    assert again.subjects == made.subjects
    for name in ("values", "design", "precision"):
        np.testing.assert_allclose(getattr(again, name), getattr(made, name), atol=1e-7)
    np.testing.assert_allclose(again.follow_up.scatter, made.follow_up.scatter, atol=1e-6)
    years = made.follow_up.years
    assert years[made.labels == 0].mean() > 1.3 * years[made.labels == 2].mean()
    assert gfa.read(table, "diagnosis", time="age").counts.tolist() == [600, 200, 5]
    few = table[table["subject"].isin(made.subjects[:6])]
    assert gfa.predict(rates, few)["shrunken_rates"].shape == (6, 6)
