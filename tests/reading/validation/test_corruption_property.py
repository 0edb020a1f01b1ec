"""Corrupting one cell leaves the cohort unchanged, or is listed, or is refused."""

import numpy as np
import pandas as pd
import pytest
from reading.synthetic_studies import compute_dates, make_visits, read_rates

from groupfa import InputError
from groupfa.reading import read

SEEDS = range(3)
# Each maps a row's cell, and the same cell of a row of another person, to the corrupted cell.
CORRUPTIONS = {
    "age without its point": ("age", lambda cell, _: round(cell * 10)),
    "age over ten": ("age", lambda cell, _: cell / 10),
    "age in months": ("age", lambda cell, _: cell * 12),
    "age of zero": ("age", lambda cell, _: 0),
    "negative age": ("age", lambda cell, _: -cell),
    "top-coded age": ("age", lambda cell, _: "90+"),
    "age as a code": ("age", lambda cell, _: 999),
    "blank age": ("age", lambda cell, _: None),
    "sex in words": ("sex", lambda cell, _: {"M": "male", "F": "Female"}[cell]),
    "mistyped sex": ("sex", lambda cell, _: "N"),
    "head size in cm3": ("eTIV", lambda cell, _: cell / 1000),
    "head size over ten": ("eTIV", lambda cell, _: cell / 10),
    "volume in cm3": ("Left-Hippocampus", lambda cell, _: cell / 1000),
    "volume over ten": ("Left-Hippocampus", lambda cell, _: cell / 10),
    "volume times ten": ("Left-Hippocampus", lambda cell, _: cell * 10),
    "volume of zero": ("Left-Hippocampus", lambda cell, _: 0),
    "volume as text": ("Left-Hippocampus", lambda cell, _: "failed"),
    "padded ID": ("subject", lambda cell, _: f" {cell} "),
    "mistyped ID": ("subject", lambda cell, _: cell + "x"),
    "another person's ID": ("subject", lambda _, other: other),
    "blank ID": ("subject", lambda cell, _: None),
}
DATE_CORRUPTIONS = {
    "placeholder of 1900": ("date", lambda cell, _: "1900-01-01"),
    "placeholder of 1970": ("date", lambda cell, _: "1970-01-01"),
    "placeholder of 2000": ("date", lambda cell, _: "2000-01-01"),
    "wrong decade": ("date", lambda cell, _: f"{int(cell[:4]) + 10}{cell[4:]}"),
    "wrong year": ("date", lambda cell, _: f"{int(cell[:4]) - 2}{cell[4:]}"),
    "another format": ("date", lambda cell, _: pd.Timestamp(cell).strftime("%d %b %Y")),
    "no such date": ("date", lambda cell, _: f"{cell[:4]}-13-45"),
    "blank date": ("date", lambda cell, _: None),
}


def make_study():
    visits = make_visits().round(2)
    sexes = np.where(visits.index // 6 % 2, "M", "F")
    return visits.assign(sex=sexes, date=compute_dates(visits).dt.strftime("%Y-%m-%d"))


def assert_unchanged_listed_or_refused(table, read_table, corruption, seed):
    column, corrupt = corruption
    row = np.random.default_rng(seed).integers(len(table))
    damaged = table.astype(object)
    damaged.loc[row, column] = corrupt(
        table[column][row], table[column][row - 7 * np.sign(row - 6.5)]
    )
    expected = read_table(table)
    assert expected.flags.empty
    assert expected.set_aside.empty
    try:
        cohort = read_table(damaged)
    except InputError as error:
        assert error.code in ("repeated_subjects", "simultaneous_scans")  # noqa: PT017
        return
    listed = " ".join([*cohort.flags.subject, *cohort.set_aside.subject])
    if not any(name in listed for name in (table.subject[row], str(damaged.subject[row]), "row ")):
        np.testing.assert_array_equal(cohort.labels, expected.labels)
        np.testing.assert_allclose(cohort.values, expected.values, atol=1e-9)
        np.testing.assert_allclose(cohort.design, expected.design, atol=1e-9)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_cross_sectional_corruption(name):
    table = make_study().query("visit == 1").drop(columns=["visit", "date"]).reset_index(drop=True)
    for seed in SEEDS:
        assert_unchanged_listed_or_refused(
            table, lambda t: read(t, "dx", covariates="auto"), CORRUPTIONS[name], seed
        )


@pytest.mark.parametrize(
    ("time", "name"),
    [
        *(("date", name) for name in CORRUPTIONS | DATE_CORRUPTIONS if name != "blank age"),
        *(("age", name) for name in CORRUPTIONS if CORRUPTIONS[name][0] == "age"),
    ],
)
def test_longitudinal_corruption(time, name):
    corruption = (CORRUPTIONS | DATE_CORRUPTIONS)[name]
    for seed in SEEDS[:2]:
        assert_unchanged_listed_or_refused(
            make_study(), lambda t: read_rates(t, time=time, covariates="auto"), corruption, seed
        )
