import pandas as pd
import pytest
from reading.assertions import assert_same_cohort, get_group_sizes

from groupfa.reading import read
from groupfa.reading.tabular.audit import Cause


def test_missing_code_is_not_a_group(use_case):
    use_case("code-as-diagnosis")
    cohort = read("code_dx.csv", "dx")
    assert (get_group_sizes(cohort), cohort.flow) == (
        {"1": 97, "3": 97},
        {Cause.NO_GROUP.format("dx"): 6},
    )
    assert get_group_sizes(read("code_dx.csv", "dx", groups=["1", "3", "-4"]))["-4"] == 6


@pytest.mark.parametrize("code", [999, -9, -999, 9, 99])
@pytest.mark.parametrize("covariates", ["age + sex", "age + C(sex)", "auto"])
def test_missing_code_in_binary_covariate_is_flagged(use_case, code, covariates):
    use_case("code-in-binary-covariate")
    cohort = read(pd.read_csv("t.csv").replace({"sex": {999: code}}), "dx", covariates=covariates)
    assert cohort.flags.query("column == 'sex'").subject.tolist() == ["P105", "P106"]
    clean = read("clean.csv", "dx", covariates=covariates, where="subject not in P105,P106")
    assert_same_cohort(cohort, clean)


def test_spss_and_stata_missing_labels_are_blank(use_case):
    use_case("spss-stata-missing-labels")
    cohort = read("t.csv", "dx", covariates=["age", "sex"], icv=None)
    assert (get_group_sizes(cohort), len(cohort.covariates)) == ({"CN": 67, "AD": 40}, 2)
