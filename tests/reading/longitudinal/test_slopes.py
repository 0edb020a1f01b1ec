import numpy as np
import pandas as pd
import pytest
from reading.assertions import get_note, tabulate_rates
from reading.synthetic_studies import REGIONS, read_rates

from groupfa.reading import read
from groupfa.reading.tabular.audit import Cause


def test_rates_precision_and_scatter_match_least_squares(visits):
    cohort = read_rates(visits.drop(index=[2, 4, 5]).sample(frac=1, random_state=1))
    assert cohort.flow == {Cause.ONE_SCAN: 1}
    assert cohort.set_aside["subject"].tolist() == ["P001"]
    assert (cohort.units, cohort.covariates) == (["% a year"] * 3, ())
    scatter = np.zeros((3, 3))
    for i, name in enumerate(cohort.subjects):
        subset = visits.drop(index=2).query("subject == @name")
        age, logs = subset["age"].to_numpy(), 100 * np.log(subset[list(cohort.regions)].to_numpy())
        slope, level = np.polyfit(age, logs, 1)
        np.testing.assert_allclose(tabulate_rates(cohort).loc[name], slope)
        assert cohort.precision[i] == pytest.approx(len(age) * age.var())
        assert cohort.follow_up.years[i] == pytest.approx(np.ptp(age))
        residuals = (logs - level - slope * age[:, None]) / cohort.scale
        scatter += residuals.T @ residuals
    np.testing.assert_allclose(cohort.follow_up.scatter, scatter)
    assert cohort.follow_up.degrees == 38


def test_rate_is_missing_only_if_precision_is_lost(visits):
    visits["age"] = 70 + visits["visit"] + np.arange(120) // 3 / 7
    whole, name = read_rates(visits), "Left-Hippocampus"
    visits.loc[[1, 3], name] = 0  # the middle scan of one person, and the first of the next
    cohort = read_rates(visits)
    column = cohort.regions.index(name)
    assert tabulate_rates(cohort).iloc[0, column] == pytest.approx(
        tabulate_rates(whole).iloc[0, column]
    )
    assert np.argwhere(np.isnan(cohort.values)).tolist() == [[1, column]]
    assert get_note(cohort, "imprecise_rates_missing").fields["count"] == 1
    assert len(cohort.flags) == 2


def test_scatter_estimates_scan_error_with_missing_cells():
    rng = np.random.default_rng(1)
    logs = rng.normal(0, [1, 2], (6000, 2))
    logs[rng.random(6000) < 0.3, 0] = np.nan
    table = pd.DataFrame(4000 * np.exp(logs / 100), columns=list(REGIONS)[:2])
    table = table.assign(subject=np.arange(6000) // 5, years=np.arange(6000) % 5)
    cohort = read(table, time="years")
    follow_up = cohort.follow_up
    estimate = follow_up.scatter.diagonal() * cohort.scale**2 / follow_up.degrees
    assert estimate == pytest.approx([1, 4], rel=4 * np.sqrt(2 / follow_up.degrees))
