import numpy as np
import pytest
from formulaic import model_matrix

from groupfa.reading import read


@pytest.mark.parametrize("square", ["age**2", "age^2", "I(age^2)", "I(age ** 2)"])
def test_power_is_preserved(use_case, square):
    use_case("formula-square-dropped")
    cohort = read("t.csv", "dx", covariates=f"age + {square} + sex", icv=None)
    assert cohort.covariates == ("age", "age^2", "sex")
    assert read("t.csv", "dx", covariates=square, icv=None).covariates == ("age^2",)


@pytest.mark.parametrize(
    "formula", ["bs(age, df=5) + C(site)", "age * site", "poly(age, 3)", "age + I(age**2)"]
)
def test_design_spans_formulaic_model_matrix(table, formula):
    actual = np.column_stack([np.ones(60), read(table, "dx", covariates=formula, icv=None).design])
    expected = np.asarray(model_matrix(formula, table), dtype=float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual @ np.linalg.lstsq(actual, expected)[0], expected, atol=1e-7)
