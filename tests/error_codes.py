"""Assertions on the codes and fields of errors and notes, which never look at their wording."""

from contextlib import contextmanager

import pytest

import groupfa as gfa
from groupfa.cli import run_command


@contextmanager
def raises_code(code, **fields):
    """Expect a single-line `InputError` with this code and at least these fields."""
    with pytest.raises(gfa.InputError) as caught:
        yield caught
    error = caught.value
    assert (error.code, {name: error.fields.get(name) for name in fields}) == (code, fields)
    assert "\n" not in str(error)


def assert_command_refused(words, code, **fields):
    with raises_code(code, **fields) as caught:
        run_command(list(map(str, words)))
    return caught.value


def index_by_code(sentences):
    """Map each code to its note's fields, in order. Plain strings are skipped."""
    return {note.code: note.fields for note in sentences if hasattr(note, "code")}
