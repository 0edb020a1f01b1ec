"""Assertions on codes, fields and values, never on wording."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from groupfa import InputError


@contextmanager
def assert_refused(code, **fields):
    """Expect a one-line `InputError` with this code and at least these fields."""
    with pytest.raises(InputError) as caught:
        yield caught
    error = caught.value
    assert error.code == code, str(error)
    assert {name: error.fields.get(name) for name in fields} == fields
    assert "\n" not in str(error)


def assert_same_cohort(actual, expected):
    assert (actual.subjects, actual.groups) == (expected.subjects, expected.groups)
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_allclose(actual.values, expected.values, atol=1e-9)
    np.testing.assert_allclose(actual.design, expected.design, atol=1e-9)


def get_note(cohort, code):
    """Return the only note with this code."""
    (note,) = (note for note in cohort.notes if note.code == code)
    return note


def list_note_codes(cohort):
    return [note.code for note in cohort.notes]


def list_flagged(cohort, problem):
    """Return the subject of each flag with this problem."""
    return cohort.flags.subject[cohort.flags.problem == problem].tolist()


def get_group_sizes(cohort):
    return dict(zip(cohort.groups, cohort.counts, strict=True))


def restore_units(cohort):
    return cohort.centre + cohort.scale * cohort.values


def tabulate_rates(cohort):
    return pd.DataFrame(restore_units(cohort), cohort.subjects).sort_index()
