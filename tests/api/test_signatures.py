"""The public functions list their keywords, which agree with the terms and with `read_new`."""

from inspect import Parameter, signature

import pytest

import groupfa as gfa
from groupfa.models.terms import OPTIONS
from groupfa.search.ladder_structures import COMMON_OPTIONS

DEFAULTS = {name: option.default for name, option in OPTIONS.items()}
EXPECTED_OPTIONS = {
    "fit": DEFAULTS,
    "estimate": DEFAULTS,
    "build_model": DEFAULTS,
    "analyse": dict.fromkeys(OPTIONS),
    "ladder": dict.fromkeys(COMMON_OPTIONS),
}


def get_keywords(function):
    parameters = signature(function).parameters.values()
    assert all(parameter.kind is not Parameter.VAR_KEYWORD for parameter in parameters)
    return {x.name: x.default for x in parameters if x.kind is Parameter.KEYWORD_ONLY}


@pytest.mark.parametrize("name", EXPECTED_OPTIONS)
def test_signature_and_docstring_have_the_terms_options(name):
    function, expected = getattr(gfa, name), EXPECTED_OPTIONS[name]
    assert {key: x for key, x in get_keywords(function).items() if key in OPTIONS} == expected
    docstring = " ".join(function.__doc__.split())
    assert all(docstring.count(OPTIONS[option].help) == 1 for option in expected)


def test_predict_takes_the_keywords_of_read_new():
    assert set(get_keywords(gfa.predict)) == {"prevalence", "cores", *get_keywords(gfa.read_new)}
