import json
from dataclasses import replace

import numpy as np
from reading.assertions import assert_refused

from groupfa.reading import read


def serialise_shared_text(cohort):
    public = [note.public for note in cohort.notes]
    return json.dumps([cohort.recipe.to_shareable().to_json(), cohort.flow, public])


def test_shared_text_has_no_individual_values(table):
    table = table.assign(age=table.age + 0.37, mrn=np.arange(60) + 7700100, born="1950-02-03")
    table.loc[0, ["age", "dx"]] = 97.531, "seen by Dr Quill"
    table.loc[1, "dx"], table.loc[2, "born"] = "Zebra syndrome", "1931-07-19"
    cohort = read(
        table,
        "dx",
        groups={"CN": "CN", "ill": ["AD", "MCI", "seen by Dr Quill"]},
        where=["mrn != 7700110", "born != 1931-07-19", "subject != GHOST", "age < 97.6"],
        covariates="cr(age, df=5) + site",
        missing=["-4", "61.37"],
    )
    text = serialise_shared_text(cohort).lower()
    for marker in ("97.5", "97.6", "quill", "zebra", "77001", "1931", "ghost", ".37,", '.37"'):
        assert marker not in text
    assert cohort.recipe.to_shareable().missing == ["-4"]
    assert cohort.recipe.filters[2] == "subject != (withheld)"
    assert sum(cohort.flow.values()) == len(cohort.set_aside) == 60 - len(cohort.subjects)


def test_round_thresholds_and_common_levels_are_shared(table):
    where = ["age >= 60", "site in north,west", "age < 99", "site != east"]
    assert read(table, where=where).recipe.filters == [
        *where[:2],
        "age < (withheld)",
        "site != (withheld)",
    ]


def test_exact_knots_of_format_1_fit_are_not_shared(table):
    recipe = read(table, covariates="bs(age, df=4)").recipe
    with assert_refused("recipe_not_shareable"):
        replace(recipe, covariate_summaries={}).to_shareable()
