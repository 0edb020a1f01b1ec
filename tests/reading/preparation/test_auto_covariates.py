import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_refused, assert_same_cohort, get_note, list_note_codes

from groupfa.analysis.checks.advice import suggest_covariates
from groupfa.reading import read, read_new


def test_auto_adds_age_sex_and_site(table):
    table["Gender"] = [1, 1, 2] * 20
    cohort = read(table, "dx", covariates="auto")
    explicit = read(table, "dx", covariates="eTIV + cr(age, df=3) + C(Gender) + site")
    assert sorted(cohort.covariates) == sorted(explicit.covariates)
    assert get_note(cohort, "auto_covariates").fields["columns"] == ["age", "Gender", "site"]
    np.testing.assert_allclose(read_new(table, cohort.recipe).design, cohort.design)
    assert "age" in read(table[:30], "dx", covariates="auto").covariates
    assert "age" in read(table, "dx", covariates=["auto", "age"]).covariates
    assert read(table, "dx", covariates="none").covariates == ("eTIV",)


def test_rare_site_gets_average_effect(table):
    table.loc[:2, "site"], table.loc[9, "age"] = ["lone", "pair", "pair"], 999
    cohort = read(table, "dx", covariates="auto")
    assert cohort.set_aside.subject.tolist() == cohort.flags.subject.tolist() == ["009"]
    sites = [name.startswith("site") for name in cohort.covariates]
    assert sum(sites) == 2
    np.testing.assert_array_equal(cohort.design[:3, sites], 0)
    np.testing.assert_allclose(cohort.design.std(axis=0, ddof=1), 1)


def test_roles_are_found_by_name(table):
    table = table.rename(columns={"age": "AGE_AT_SCAN"}).assign(PTGENDER=[1, 2] * 30)
    cohort = read(table, "dx", covariates="site")
    assert cohort.recipe.roles == {"age": "AGE_AT_SCAN", "sex": "PTGENDER", "site": "site"}
    background = cohort.background
    np.testing.assert_array_equal(
        background[["AGE_AT_SCAN", "eTIV"]], table[["AGE_AT_SCAN", "eTIV"]]
    )
    assert background.PTGENDER.tolist() == ["1", "2"] * 30
    assert read(table.assign(age=table.AGE_AT_SCAN - 2), "dx").recipe.roles["age"] == "AGE_AT_SCAN"


@pytest.mark.parametrize("name", ["Age at baseline", "subject_age", "AgeAtScan_years", "Alter"])
def test_auto_finds_age_under_other_names(table, name):
    other = table.rename(columns={"age": name}).assign(age_at_onset=table.age[::-1].to_numpy())
    assert_same_cohort(read(other, "dx", covariates="auto"), read(table, "dx", covariates="auto"))


def test_auto_merges_columns_of_pooled_files(table):
    table["sex"] = ["M", "F", "F"] * 20
    parts = [table[:30], table[30:].rename(columns={"age": "age_at_scan", "sex": "gender"})]
    assert_same_cohort(read(parts, "dx", covariates="auto"), read(table, "dx", covariates="auto"))


def test_auto_derives_age_from_dates(table):
    births = [f"{2020 - age}-03-01" for age in table.age]
    dated = table.drop(columns="age").assign(dob=births, scan_date="2020-03-01")
    np.testing.assert_allclose(read(dated, covariates="auto").background.age, table.age, atol=0.011)


def test_auto_refuses_two_different_ages(table):
    table = table.rename(columns={"age": "age_1"}).assign(age_2=table.age[::-1].to_numpy())
    with assert_refused("ambiguous_age", option="--covariates auto age_1"):
        read(table, "dx", covariates="auto")
    assert "age_1" in read(table, "dx", covariates=["auto", "age_1"]).covariates


@pytest.mark.parametrize(
    ("column", "make_cells", "cause"),
    [
        ("site", lambda t: t.dx + " clinic", "aliased"),
        ("age", lambda t: t.age.where((t.dx != "AD") | (t.index > 40)), "mostly_missing"),
        ("age", lambda t: t.groupby("dx").age.transform("mean"), "aliased"),
        ("ika", lambda t: t.age - 20 * (t.dx != "AD"), "unnamed_age"),
    ],
)
def test_auto_refuses_to_omit_confounder(table, column, make_cells, cause):
    table = table.assign(**{column: make_cells}).drop(columns=["age"] if column == "ika" else [])
    with assert_refused("unadjusted_confounder", column=column, cause=cause):
        read(table, "dx", covariates="auto")
    cohort = read(table, "dx", covariates="auto", accept="unadjusted_confounder")
    assert get_note(cohort, "unadjusted_confounder").fields["column"] == column
    if cause != "aliased":
        assert column in read(table, "dx", covariates=["auto", column]).covariates


def test_auto_adjusts_for_every_site_like_column(table):
    scanners = np.where((table.site == "west") & (table.index % 3 > 0), "west 2", table.site)
    table = table.assign(scanner=scanners, field_strength=[1.5] * 25 + [3] * 35, vendor=table.site)
    cohort = read(table, "dx", covariates="auto")
    assert [term[0].column for term in cohort.recipe.terms[2:]] == [
        "site",
        "scanner",
        "field_strength",
    ]
    indicators = pd.get_dummies(
        table[["site", "scanner", "field_strength"]].astype(str), dtype=float
    )
    design = np.column_stack([np.ones(60), cohort.design])
    np.testing.assert_allclose(
        design @ np.linalg.lstsq(design, indicators)[0], indicators, atol=1e-9
    )
    np.testing.assert_allclose(read_new(table, cohort.recipe.to_json()).design, cohort.design)


def test_many_blank_sites_are_a_level(table):
    table["site"] = table.site.where(table.index > 14)
    cohort = read(table, "dx", covariates="auto")
    assert (len(cohort.subjects), len(cohort.recipe.terms[-1][0].levels)) == (60, 4)
    np.testing.assert_allclose(read_new(table, cohort.recipe).design, cohort.design)


def test_site_of_one_group_is_noted_and_next_formula_is_accepted(table):
    table["site"] = np.where(table.dx == "AD", "clinic", table.site)
    cohort = read(table, "dx", covariates="auto")
    assert get_note(cohort, "group_confounded").fields == {"column": "site", "groups": ["AD"]}
    np.testing.assert_allclose(read_new(table, cohort.recipe).design, cohort.design)
    (advice,) = suggest_covariates(cohort, ["age"])
    assert (
        sum("site" in name for name in read(table, "dx", covariates=advice.value).covariates) == 2
    )


@pytest.mark.parametrize(
    ("group", "code"), [("site", "covariate_is_group"), ("dx", "covariate_constant")]
)
def test_auto_notes_site_without_effect(table, group, code):
    cohort = read(
        table if group == "site" else table.assign(site="north"), group, covariates="auto"
    )
    assert code in list_note_codes(cohort)
    assert not any("site" in name for name in cohort.covariates)


def test_other_age_as_covariate_does_not_replace_age(table):
    table["age_first_job"] = 16 + table.index % 9
    assert "cr(age)[1]" in read(table, "dx", covariates=["auto", "age_first_job"]).covariates


def test_scanners_within_sites_are_adjusted_when_sites_are_groups(table):
    table = table.assign(scanner=np.where(table.index % 2, "a", "b"), vendor=table.site)
    assert read(table, "site", covariates="auto").covariates[-1] == "scanner[b]"
