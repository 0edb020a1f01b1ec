import numpy as np
import pandas as pd
from reading.assertions import assert_refused
from reading.synthetic_studies import make_rescans

from groupfa.reading import read, read_new
from groupfa.reading.tabular.audit import Cause


def test_rescans_under_unrelated_ids_are_refused():
    scans = pd.concat(make_rescans()).rename(columns={"subject": "code"})
    scans.insert(0, "scan", [f"I{i}" for i in range(80)])
    with assert_refused("duplicate_measurements"):
        read(scans)
    assert len(read(scans, subject="code", repeats="first").subjects) == 40
    for options in ({"repeats": "distinct"}, {"accept": "duplicate_measurements"}):
        assert len(read(scans, **options).subjects) == 80


def test_copied_row_is_excluded(table, regions):
    table.loc[9, regions] = table.loc[2, regions]
    cohort = read(table, "dx")
    assert (cohort.set_aside.subject.tolist(), cohort.flow) == (
        ["002", "009"],
        {Cause.DUPLICATE: 2},
    )
    assert len(read_new(table, cohort.recipe).subjects) == 60


def test_equal_questionnaire_answers_are_not_copies():
    answers = np.random.default_rng(0).integers(1, 6, (100, 25))
    answers[:40] = 3
    assert len(read(pd.DataFrame(answers).add_prefix("q"), regions="q*").subjects) == 100
