import re
import shlex
import warnings
from argparse import ArgumentParser
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from reading.assertions import (
    assert_refused,
    assert_same_cohort,
    get_group_sizes,
    get_note,
    list_flagged,
    restore_units,
)

from groupfa.cli.options.reading_options import add_reading_options, read_cohort
from groupfa.reading import read, read_new
from groupfa.reading.tabular.audit import Problem


def read_command(command):
    parser = ArgumentParser()
    add_reading_options(parser)
    with warnings.catch_warnings(action="error", category=pd.errors.PerformanceWarning):
        return read_cohort(parser.parse_args(shlex.split(command)))


def compute_mean_rates(cohort, region="Left-Hippocampus"):
    rates = restore_units(cohort)[:, cohort.regions.index(region)]
    return pd.Series(rates).groupby(cohort.to_group_names(cohort.labels)).mean().to_dict()


def compute_group_t(cohort, group):
    """Return the least-squares t statistic of a group against the reference, for the mean."""
    indicators = cohort.labels[:, None] == np.arange(1, len(cohort.groups))
    design = np.column_stack([np.ones(len(indicators)), indicators, cohort.design])
    effects, residual, *_ = np.linalg.lstsq(design, cohort.values.mean(axis=1))
    variances = np.linalg.inv(design.T @ design).diagonal() * residual / np.subtract(*design.shape)
    return (effects / variances**0.5)[cohort.groups.index(group)]


@pytest.mark.parametrize(
    ("name", "command", "code", "fields"),
    [
        (
            "constant-in-group",
            "t.csv --group dx --icv-method none",
            "region_constant_in_level",
            {"level": "AD"},
        ),
        (
            "constant-in-group",
            "t.csv --group dx --icv-method ratio",
            "region_constant_in_level",
            {"level": "AD"},
        ),
        ("region-absent-in-group", "t.csv --group dx", "region_absent_in_level", {"level": "AD"}),
        ("formula-square-dropped", "t.csv --covariates age age*age", "invalid_formula", {}),
        ("long-base-ids", "aseg.long.tsv", "repeated_subjects", {"count": 12}),
        ("record-id-beside-rid", "rid_long.csv", "repeated_subjects", {"count": 40}),
        ("scan-day-ids", "oasis3_mr.tsv", "repeated_subjects", {"count": 40}),
        (
            "row-numbers-as-ids",
            "inputs.txt --clinical inputs_dx.tsv",
            "ids_are_row_numbers",
            {"path": "inputs.txt"},
        ),
        ("scaling-factor-as-icv", "sienax.csv --icv VSCALING", "icv_is_scaling_factor", {}),
        ("two-id-columns-disagree", "pasted.csv --group dx", "id_columns_disagree", {}),
        ("cat12-xml", "catROI_P101.xml", "too_few_subjects", {}),
    ],
)
def test_case_is_refused(use_case, name, command, code, fields):
    use_case(name)
    with assert_refused(code, **fields):
        read_command(command)


@pytest.mark.parametrize(
    ("name", "command", "code", "count"),
    [
        ("age-conflict-not-named", "a.csv b.csv --covariates auto", "tables_disagree", 60),
        ("bids-entities-in-ids", "scans.csv", "repeated_subjects", 30),
        ("dates-all-one-day", "sessions.tsv --time acq_time", "time_columns_disagree", 30),
        (
            "scanner-changed-for-everyone",
            "visits.csv --time age",
            "scanner_confounded_with_time",
            30,
        ),
        (
            "scanner-changed-for-everyone",
            "visits.csv --time age --scanner scanner",
            "scanner_confounded_with_time",
            30,
        ),
        ("sides-never-together", "volumes.csv", "regions_never_together", 40),
        ("site-number-ids", "with_one_rescan.csv", "repeated_subjects", 90),
        ("visit-names-restart", "visits.csv --time VISCODE", "time_columns_disagree", 60),
    ],
)
def test_refusal_names_option_that_works(use_case, name, command, code, count):
    use_case(name)
    with assert_refused(code) as caught:
        read_command(f"{command} --group dx")
    option = caught.value.fields["option"]
    command = re.sub(rf"{option.split()[0]} \S+", "", command)
    assert len(read_command(f"{command} --group dx {option}").subjects) == count


@pytest.mark.parametrize(
    ("name", "command", "shape"),
    [
        ("aligned-qdec", "aseg.long.txt --clinical long.qdec.table.dat --time years", (30, 5)),
        ("all-skips-worded-names", "volumes.csv --regions all", (40, 14)),
        ("cat12-short-names", "ROI_Vgm.csv", (40, 14)),
        ("cat12-short-names", "ROI_Vgm.csv --raw", (40, 14)),
        ("pandas-warning-leaks", "volumes.csv --repeats first", (16, 6)),
        (
            "redcap-fields-on-enrolment-row",
            "baseline.csv --clinical redcap.csv --repeats first --covariates age sex",
            (30, 6),
        ),
        ("redcap-repeat-instrument", "volumes.csv --clinical redcap.csv", (40, 6)),
        ("redcap-repeat-instrument", "volumes.csv --clinical redcap.csv --repeats first", (40, 6)),
        (
            "redcap-repeat-instrument",
            "volumes.csv --clinical redcap.csv --where 'redcap_repeat_instrument == blank'",
            (40, 6),
        ),
        ("row-names-beside-shared-id", "volumes.csv --clinical clinical.csv", (60, 6)),
        ("site-number-ids", "volumes.csv", (90, 6)),
        ("stata-clinical-file", "volumes.csv --clinical clinical.dta", (60, 6)),
    ],
)
def test_case_is_read_in_full(use_case, name, command, shape):
    use_case(name)
    cohort = read_command(f"{command} --group dx")
    assert cohort.values.shape == shape
    assert get_group_sizes(cohort) == {"CN": shape[0] / 2, "AD": shape[0] / 2}
    assert np.isfinite(cohort.values).all()


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("days-in-two-id-columns", "fs.csv --clinical clin.csv --group cdr --time 'FS_FSDATA ID'"),
        ("excel-half-swapped-dates", "visits.xlsx --group dx --time scan_date"),
        ("excel-half-swapped-dates", "visits.xlsx --group dx --time scan_date --time-unit dmy"),
        ("placeholder-date", "visits.csv --group dx --time date"),
        (
            "redcap-fields-on-enrolment-row",
            "volumes.csv --clinical redcap.csv --group dx --time mri_date --covariates auto",
        ),
        ("two-templates", "aseg.tsv --clinical visits.csv --group dx --time age"),
        ("wide-visits", "wide.csv --group dx --time age"),
        ("wide-visits", "wide.csv --group dx --time age --regions 'Left*' 'Right*'"),
    ],
)
def test_case_gives_rates_of_clean_table(use_case, name, command):
    """These cases hold the same scans. Their ages are rounded to 0.01 years, or 0.5% of a rate."""
    use_case("dates-all-one-day")
    expected = read("sessions.tsv", "dx", time="age")
    use_case(name)
    cohort = read_command(command)
    np.testing.assert_array_equal(cohort.labels, expected.labels)
    is_complete = cohort.follow_up.scans == 3
    assert is_complete.sum() == (26 if name == "placeholder-date" else 30)
    actual, expected = (
        restore_units(c)[is_complete][:, np.argsort(c.regions)] for c in (cohort, expected)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.01, atol=0.02)


def test_placeholder_dates_are_flagged(use_case):
    use_case("placeholder-date")
    cohort = read("visits.csv", "dx", time="date")
    subjects = ["P101", "P106", "P111", "P116"]
    assert [scan[:4] for scan in list_flagged(cohort, Problem.REMOTE_TIME)] == subjects
    assert_same_cohort(
        cohort, read(pd.read_csv("visits.csv").query("date > '2'"), "dx", time="date")
    )


@pytest.mark.parametrize("file", ["follow_up.csv", "labels.csv"])
def test_redcap_events_state_times(use_case, file):
    use_case("redcap-event-names")
    follow_up = read(file, "dx", time="redcap_event_name").follow_up
    np.testing.assert_allclose([follow_up.years, follow_up.precision], [[3] * 30, [5] * 30])


def test_restarted_visit_names_do_not_block_other_times(use_case):
    use_case("visit-names-restart")
    for time in ("EXAMDATE", "VISCODE2"):
        cohort = read("visits.csv", "dx", time=time)
        assert cohort.follow_up.scans.sum() == 240
        assert compute_mean_rates(cohort)["MCI"] == pytest.approx(-2, abs=0.1)


@pytest.mark.parametrize(
    ("name", "command", "pattern"),
    [
        ("dates-all-one-day", "sessions.tsv", "ses-01$"),
        ("two-templates", "aseg.tsv --clinical visits.csv", "ses-M00.long.*M24$"),
        ("screening-scan-before-baseline", "scans.csv --clinical clinical.csv", "scmri$"),
    ],
)
def test_first_scan_is_kept(use_case, name, command, pattern):
    use_case(name)
    cohort = read_command(f"{command} --group dx --repeats first")
    assert len(cohort.subjects) in (30, 40)
    assert all(re.search(pattern, subject) for subject in cohort.subjects)


@pytest.mark.parametrize("options", [{"time": "EXAMDATE"}, {"repeats": "first"}])
@pytest.mark.parametrize("dropped", [[], ["VISCODE2"]])
def test_adni_screening_scan_takes_baseline_diagnosis(use_case, options, dropped):
    use_case("screening-scan-before-baseline")
    scans, clinical = (pd.read_csv(f).drop(columns=dropped) for f in ("scans.csv", "clinical.csv"))
    assert get_group_sizes(read(scans, "DX", clinical=clinical, **options)) == {"CN": 20, "MCI": 20}


@pytest.mark.parametrize(
    ("name", "group", "excluded_count"),
    [
        ("blank-ages-drop-age-adjustment", "AD", 14),
        ("impossible-age", "AD", 1),
        ("one-group-site-drops-all-sites", "MCI", 0),
        ("two-age-columns", "AD", 0),
    ],
)
def test_auto_removes_confounded_difference(use_case, name, group, excluded_count):
    use_case(name)
    cohort = read("input.csv", "diagnosis", covariates="auto")
    assert len(cohort.set_aside) == excluded_count
    assert (
        abs(compute_group_t(cohort, group))
        < 2
        < abs(compute_group_t(read("input.csv", "diagnosis"), group))
    )


def test_impossible_age_is_flagged(use_case):
    use_case("impossible-age")
    for covariates in ("auto", "age"):
        cohort = read("input.csv", "diagnosis", covariates=covariates)
        assert list_flagged(cohort, Problem.IMPOSSIBLE) == ["syn-003"]


def test_top_coded_age_is_a_number(use_case):
    use_case("age-top-coded")
    ages = pd.read_csv("some.csv").age.replace("90+", "90").astype(float)
    cohort = read("some.csv", "dx", where="age >= 75", covariates="auto")
    np.testing.assert_array_equal(cohort.background.age, ages[ages >= 75])
    assert len(list_flagged(cohort, Problem.CENSORED)) == 20
    assert read("most.csv", "dx", covariates="age").covariates == ("age", "eTIV")


def test_two_spellings_of_sex_are_merged(use_case):
    use_case("sex-spelled-two-ways")
    cohort = read("volumes.csv", "dx", covariates="auto")
    assert cohort.background.sex.nunique() == 2
    female_count = pd.read_csv("volumes.csv").sex.isin(["F", "Female"]).sum()
    assert len(read("volumes.csv", where="sex == female").subjects) == female_count
    for row in (0, 79):
        new = read_new(pd.read_csv("volumes.csv").iloc[[row]], cohort.recipe)
        np.testing.assert_allclose(new.design[0], cohort.design[row])


def test_files_are_groups(use_case):
    use_case("one-file-for-each-group")
    option = get_note(read_command("controls.csv patients.csv"), "tables_stacked").fields["option"]
    cohort = read_command(f"patients.csv controls.csv {option}")
    assert get_group_sizes(cohort) == {"controls": 30, "patients": 30}
    assert cohort.groups[cohort.reference] == "controls"


def test_ventricles_in_cm3_are_flagged_in_new_subjects(use_case):
    use_case("predict-ventricles-in-cm3")
    recipe = read("input.csv", "diagnosis", regions="all", covariates="auto").recipe
    released = replace(recipe, rules=[replace(rule, low=0.0) for rule in recipe.rules])
    expected = read_new("new-in-mm3.csv", recipe).values
    expected[:, -2:] = np.nan
    for cohort in (read_new("new.csv", recipe), read_new("new.csv", released)):
        np.testing.assert_array_equal(cohort.values, expected)
        assert len(list_flagged(cohort, Problem.IMPOSSIBLE)) == 8


def test_scanner_change_is_adjusted_by_default(use_case):
    """The planted change is -4%, and the 30 movers' rates have an SD near 1% a year."""
    use_case("scanner-change-unadjusted-by-default")
    cohort = read("input.csv", "diagnosis", time="age")
    design = np.column_stack([np.eye(2)[cohort.labels], cohort.design * cohort.recipe.design_scale])
    rates = restore_units(cohort)[:, cohort.regions.index("Left-Hippocampus")]
    effects, residual, *_ = np.linalg.lstsq(design, rates)
    errors = (np.linalg.inv(design.T @ design).diagonal() * residual / 57) ** 0.5
    assert (np.abs(effects[1:] - [-3.52, -4]) < 2 * errors[1:]).all()


def test_recipe_does_not_follow_oldest_subject(use_case):
    use_case("shareable-fit-shows-oldest")
    table = pd.read_csv("input.csv")
    recipes = [
        read(table.replace({"age": {103.7: age}}), "diagnosis", covariates="auto").recipe
        for age in (103.7, 90.2, 108.0)
    ]
    bounds = {
        (*recipe.terms[1][0].knots, recipe.covariate_summaries["CN"]["age"].high)
        for recipe in recipes
    }
    assert len(bounds) == 1
    assert recipes[0].covariate_rules == recipes[1].covariate_rules
    assert recipes[0].covariate_summaries == recipes[2].covariate_summaries
