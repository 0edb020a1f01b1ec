import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_refused

from groupfa.reading import compute_log_jacobian, read, read_new, with_logarithms
from groupfa.reading.preparation.synthetic_subjects import build_raw_table


@pytest.mark.parametrize("method", ["covariate", "ratio", "residual"])
def test_log_transform_and_jacobian(table, regions, method):
    table.loc[0, "Left-Hippocampus"] = np.nan
    plain, cohort = (read(table, "dx", icv_method=method, log=log) for log in (None, "*hipp*"))
    assert [unit[:3] == "log" for unit in cohort.units] == [False, False, True, True, False]
    if method != "residual":
        expected = np.log((plain.centre + plain.scale * plain.values)[:, 2:4])
        np.testing.assert_allclose((cohort.centre + cohort.scale * cohort.values)[:, 2:4], expected)
    later = with_logarithms(with_logarithms(plain, "Lhippo"), "Rhippo")
    for other in (later, read_new(table, later.recipe.to_json())):
        np.testing.assert_allclose(other.values, cohort.values, atol=1e-9)
    raw = build_raw_table(cohort.recipe, cohort.values, cohort.background)
    pd.testing.assert_frame_equal(raw[regions], table[regions])

    perturbed = table.assign(**{region: table[region] + 1e-3 for region in regions})
    steps = [read_new(perturbed, c.recipe).values - c.values for c in (plain, cohort)]
    derivative = steps[1] / (steps[0] * plain.scale)
    np.testing.assert_allclose(
        compute_log_jacobian(cohort), np.nansum(np.log(derivative), 1), atol=1e-5
    )


def test_invalid_log_regions_are_refused(table):
    with assert_refused("logarithm_undefined", columns=["score"]):
        read(table.assign(score=np.arange(60)), regions=["score", "age"], log="score")
    with assert_refused("column_not_found", column="age"):
        read(table, log="age")
