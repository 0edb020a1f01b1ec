import json

import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_refused, tabulate_rates
from reading.synthetic_studies import REGIONS, compute_delays, read_rates

from groupfa.reading import read, read_new, summarise


def test_icv_method_does_not_change_rates(visits):
    for method in ("ratio", "residual", "covariate"):
        cohort = read_rates(visits, icv_method=method)
        pd.testing.assert_frame_equal(
            tabulate_rates(cohort), tabulate_rates(read_rates(visits.drop(columns="eTIV")))
        )
    np.testing.assert_allclose(cohort.background["eTIV"], visits["eTIV"][::3])


def test_new_person_gets_training_rates(visits):
    table = visits.assign(t=compute_delays(visits) / 7)
    cohort = read_rates(table, time="t", time_unit="weeks", covariates="age")
    saved = json.dumps(cohort.recipe.to_shareable().to_json(), allow_nan=False)
    assert "P0" not in saved + "".join(note.public for note in cohort.notes)
    alone = table.query("subject == 'P004'").drop(columns="dx")
    for options in ({}, {"time": "age"}):
        new = read_new(alone, json.loads(saved), **options)
        np.testing.assert_allclose(new.values, cohort.values[[4]])
        np.testing.assert_allclose(new.design, cohort.design[[4]])
        np.testing.assert_allclose(new.precision, cohort.precision[[4]])


@pytest.mark.parametrize(
    ("code", "call"),
    [
        (
            "measures_not_raw",
            lambda t: read_rates(t.assign(**{n: t[n] - t[n].mean() for n in REGIONS})),
        ),
        ("no_follow_up", lambda t: read_rates(t.query("visit == 1"))),
        ("incompatible_options", lambda t: read_rates(t, log="Brain-Stem")),
        ("incompatible_options", lambda t: read(t, group_at="last")),
        ("invalid_time_column", lambda t: read_rates(t.assign(t=["a", "b", "c"] * 40), time="t")),
        ("rows_required", lambda t: summarise(read_rates(t))),
    ],
)
def test_inapplicable_input_is_refused(visits, code, call):
    with assert_refused(code):
        call(visits)
