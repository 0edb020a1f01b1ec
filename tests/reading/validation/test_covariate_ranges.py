import numpy as np
import pytest
from reading.assertions import get_note, list_flagged

from groupfa.reading import read
from groupfa.reading.tabular.audit import Problem


def test_extreme_covariate_is_excluded_unless_accepted_or_logged(table):
    table["bmi"] = np.linspace(20, 33, 60)
    table.loc[5, "bmi"] = 254
    cohort = read(table, "dx", covariates="bmi")
    assert list_flagged(cohort, Problem.EXTREME) == cohort.set_aside.subject.tolist() == ["005"]
    assert read(table, "dx", covariates="bmi", accept="extreme_covariate").set_aside.empty
    assert read(table, "dx", covariates="log(bmi)").set_aside.empty


def test_ages_in_two_units_are_flagged(table):
    table.loc[:11, "age"] *= 12
    assert len(list_flagged(read(table, "dx", covariates="auto"), Problem.IMPOSSIBLE)) == 12


@pytest.mark.parametrize(
    "transform", [lambda a: 12 * a, lambda a: a + 50, lambda a: a - a.mean(), lambda a: a - 55]
)
def test_ages_in_one_other_scale_are_kept(table, transform):
    assert read(table.assign(age=transform(table.age)), "dx", covariates="auto").set_aside.empty


def test_two_codings_of_sex_are_noted(table):
    cohort = read(table.assign(sex=[0, 1] * 15 + [1, 2] * 15), covariates="sex")
    assert get_note(cohort, "many_sex_labels").fields["count"] == 3
    assert cohort.recipe.terms[0][0].kind == "category"
