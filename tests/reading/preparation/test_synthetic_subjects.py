import json

import numpy as np
import pytest

from groupfa.models.data.recipe import Recipe
from groupfa.reading import read, read_new
from groupfa.reading.preparation.synthetic_subjects import (
    build_raw_table,
    compute_design,
    draw_covariates,
)


@pytest.mark.parametrize("method", ["ratio", "residual", "covariate", "none"])
@pytest.mark.parametrize("summaries", [True, False])
def test_synthetic_subjects_round_trip(table, method, summaries):
    table["sex"] = [0, 0, 1] * 20
    cohort = read(table, "dx", covariates="cr(age, df=3) + site + sex", icv_method=method)
    saved = cohort.recipe.to_json()
    if not summaries:  # as in the first release
        del saved["covariate_summaries"]
    recipe = Recipe.from_json(json.loads(json.dumps(saved)))
    covariates = draw_covariates(recipe, cohort.labels, np.random.default_rng(0))
    assert not set(covariates.age) & set(table.age)
    new = read_new(build_raw_table(recipe, cohort.values, covariates), recipe)
    np.testing.assert_allclose(new.values, cohort.values, atol=1e-9)
    np.testing.assert_allclose(new.design, compute_design(recipe, covariates), atol=1e-9)
