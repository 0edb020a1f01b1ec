import numpy as np
import pytest
from reading.assertions import assert_refused, assert_same_cohort, get_note, tabulate_rates
from reading.synthetic_studies import REGIONS, read_rates

from groupfa.analysis.checks.advice import suggest_covariates
from groupfa.reading import read_new
from groupfa.reading.tabular.audit import Cause


def add_scanner_offset(visits, has_moved):
    table = visits.assign(scanner=np.where(has_moved, "new", "old"))
    table[list(REGIONS)] *= np.exp(0.03 * np.asarray(has_moved))[:, None]
    return table


@pytest.fixture
def upgraded(visits):
    return add_scanner_offset(
        visits, (visits.index // 3 % 4 < 2) & (visits.visit > 1 + visits.index // 60)
    )


def test_covariate_absorbs_scanner_offset(visits, upgraded):
    cohort = read_rates(upgraded)
    assert cohort.covariates == ("change to scanner new",)
    slopes = cohort.design * cohort.recipe.design_scale  # zero, with no change
    np.testing.assert_allclose(
        tabulate_rates(cohort) - 3 * slopes, tabulate_rates(read_rates(visits))
    )
    for options in ({"scanner": "scanner"}, {"covariates": "scanner"}):
        assert_same_cohort(read_rates(upgraded, **options), cohort)
    assert_same_cohort(read_new(upgraded, cohort.recipe), cohort)
    unadjusted = read_rates(upgraded, scanner="none")
    assert get_note(unadjusted, "scanner_not_adjusted").fields["count"] == 20
    assert len(read_new(upgraded, unadjusted.recipe).subjects) == 40


def test_next_formula_is_accepted(upgraded):
    (advice,) = suggest_covariates(read_rates(upgraded, covariates="auto"), ["age"])
    assert "change to scanner new" in read_rates(upgraded, covariates=advice.value).covariates


def test_second_changing_column_is_adjusted(upgraded):
    has_moved = (upgraded.index // 3 % 4 == 2) & (upgraded.visit == 3)
    table = upgraded.assign(field_strength=np.where(has_moved, 3, 1.5))
    cohort = read_rates(table)
    assert len(cohort.covariates) == 2
    assert_same_cohort(read_new(table, cohort.recipe.to_json()), cohort)


def test_rare_change_excludes_its_subjects(visits):
    table = add_scanner_offset(visits, visits.index.isin([2, 5]))
    cohort = read_rates(table)
    assert cohort.flow == read_new(table, cohort.recipe).flow == {Cause.OTHER_SCANNER: 2}
    assert len(read_new(table, cohort.recipe, unseen="average").subjects) == 40


def test_many_rare_changes_are_refused(visits):
    table = visits.assign(scanner=np.where(visits.visit == 3, visits.subject, "old"))
    with assert_refused("scanner_changes_too_rare", option="--scanner none"):
        read_rates(table)
    assert len(read_rates(table, scanner="none").subjects) == 40
