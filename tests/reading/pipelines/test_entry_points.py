import doctest
import inspect
import re
from argparse import ArgumentParser

import numpy as np
import pytest
from reading.assertions import assert_refused

from groupfa import InputError
from groupfa.cli.options.reading_options import add_reading_options
from groupfa.reading import describe, read, read_new, summarise
from groupfa.reading.pipelines.arguments import CHOICES

PUBLIC_FUNCTIONS = [read, read_new, describe, summarise]
WRONG_VALUES = [
    True,
    2.5,
    b"age",
    ["age", "dx"],
    [["age"]],
    {"a": {"b": 1}},
    np.zeros((2, 2)),
    len,
    [None],
    "",
    [],
]


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS)
def test_any_wrong_argument_gives_result_or_input_error(table, function):
    cohort = read(table, "dx")
    required = {"source": table, "recipe": cohort.recipe, "cohort": cohort}
    parameters = inspect.signature(function).parameters
    defaults = {name: value for name, value in required.items() if name in parameters}
    errors = []
    for name in parameters:
        for value in [*WRONG_VALUES, table.age]:
            try:
                function(**defaults | {name: value})
            except InputError as error:
                errors.append(error)
    assert len(errors) > 5 * len(parameters)
    assert all(error.code and "\n" not in str(error) for error in errors)


@pytest.mark.parametrize(
    ("options", "code", "fields"),
    [
        ({"group": ["dx", "site"]}, "invalid_argument", {"option": "group"}),
        ({"covariates": True}, "invalid_argument", {"option": "covariates"}),
        ({"raw": "no"}, "invalid_argument", {"option": "raw"}),
        ({"group": "diagnosis"}, "column_not_found", {"column": "diagnosis"}),
        ({"subject": "code"}, "column_not_found", {"column": "code"}),
        ({"regions": "x*"}, "column_not_found", {"column": "x*"}),
        ({"group": "dx", "covariates": "dx"}, "covariates_aliased", {}),
        ({"covariates": ["age", "months"]}, "covariates_aliased", {"columns": ["age", "months"]}),
        ({"covariates": "age + print('x')"}, "invalid_formula", {}),
        ({"covariates": "age + (site"}, "invalid_formula", {}),
        ({"pairs": [("Brain-Stem", "age")]}, "invalid_pair", {}),
        ({"icv": None, "icv_method": "ratio"}, "icv_not_found", {}),
    ],
)
def test_invalid_options_are_refused(table, options, code, fields):
    with assert_refused(code, **fields):
        read(table.assign(months=12 * table.age), **options)


def test_command_line_choices_match_keywords():
    parser = ArgumentParser()
    add_reading_options(parser)
    choices = {action.dest: set(action.choices) for action in parser._actions if action.choices}
    assert choices == {name: set(values) for name, values in CHOICES.items() if name != "unseen"}


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS)
def test_docstring_has_every_parameter_and_passing_examples(function):
    text = inspect.getdoc(function)
    assert re.findall(r"^(\w+) : ", text, re.M) == list(inspect.signature(function).parameters)
    example = doctest.DocTestParser().get_doctest(text, {}, function.__name__, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert (result.failed, result.attempted > 0) == (0, True)
