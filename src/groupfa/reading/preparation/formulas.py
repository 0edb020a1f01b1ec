"""Parse covariates' names and formulas into terms.

formulaic parses a formula, but never evaluates it. Each factor is matched against a short list of
functions and becomes plain data, so neither a formula nor a saved fit can run code.
"""

import re

from groupfa.models.data.names import Names, normalise_text, quote_names
from groupfa.models.data.recipe import CovariateTerms, CovariateTransform
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.covariate_values import is_numeric_covariate
from groupfa.reading.tabular.column_roles import Role, get_role, normalise_name
from groupfa.reading.tabular.subject_table import Table

_NAME = r"(?P<column>`[^`]+`|[^\W\d][\w.]*)"
_FUNCTIONS = {
    "category": rf"C\({_NAME}\)",
    "linear": rf"(?:I|center|scale)\({_NAME}\)",
    "log": rf"(?:np\.)?log\({_NAME}\)",
    "power": rf"(?:I\()?{_NAME} \*\* (?P<size>[2-5])\)?",
    "poly": rf"poly\({_NAME}, (?:degree=)?(?P<size>[1-5])\)",
    "bs": rf"bs\({_NAME}, (?:df=)?(?P<size>[3-9]|[12]\d)\)",
    "cr": rf"cr\({_NAME}, (?:df=)?(?P<size>[3-9]|[12]\d)\)",
}
_CATEGORY_NAMES = re.compile(r"(batch|study|cohort)(id|code|no|number)?")
_SELF_PRODUCT = rf"(?<![\w.]){_NAME}\s*[*:]\s*(?P=column)(?![\w.(])|\w\([^()]*\)\s*(\*\*|\^)"
_POWER = rf"{_NAME}\s*(?:\*\*|\^)\s*(?P<size>[\d.]+)|`[^`]+`"


def parse_terms(table: Table, covariates: Names | None) -> CovariateTerms:
    """Return the terms of column names and formulas. Several factors in a term are multiplied."""
    terms: CovariateTerms = []
    for text in table.split_names(covariates):
        if table.find_column(text) or not re.search(r"[~+*^:(){}`]", text):
            parsed = [[_parse_column(table, text)]]
        else:
            parsed = _parse_formula(table, text)
        terms += [term for term in parsed if term not in terms]
    for term in terms:
        if absent := [factor.column for factor in term if [factor] not in terms]:
            raise InputError(
                f"The interaction of {quote_names(factor.column for factor in term)} needs "
                f"{quote_names(absent)} as a covariate too: write * instead of a colon.",
                "main_effect_missing",
                columns=absent,
                option="--covariates",
            )
    return terms


def list_term_columns(terms: CovariateTerms) -> dict[str, bool]:
    """Return the columns that the terms read, and whether each is read as a category."""
    columns: dict[str, bool] = {}
    for factor in (factor for term in terms for factor in term):
        is_category = factor.kind == "category"
        if columns.setdefault(factor.column, is_category) != is_category:
            raise InputError(
                f"{factor.column!r} is both a category and a number: choose one.",
                "covariate_type_conflict",
                column=factor.column,
                option="--covariates",
            )
    return columns


def _parse_column(table: Table, name: str) -> CovariateTransform:
    column = table.require_column(name, "a covariate")
    role = get_role(column)
    is_category = role == Role.SITE or bool(_CATEGORY_NAMES.fullmatch(normalise_name(column)))
    if role == Role.SEX:  # more than two codes have no order
        is_category = len(set(table.with_scratch_audit().read_categories(column)) - {""}) > 2
    is_linear = is_numeric_covariate(table, column) and not is_category
    return CovariateTransform("linear" if is_linear else "category", column)


def _parse_formula(table: Table, text: str) -> CovariateTerms:
    from formulaic import Formula, SimpleFormula
    from formulaic.errors import FormulaicError

    try:
        formula = Formula(_wrap_powers(text))
    except (FormulaicError, SyntaxError) as error:
        cause = normalise_text(str(error).splitlines()[0])
        raise _make_formula_error(text, f"cannot be parsed ({cause}): correct it") from None
    if not isinstance(formula, SimpleFormula):
        raise _make_formula_error(text, "has several parts: give only the covariates")
    terms = [
        [
            _parse_column(table, factor.expr)
            if factor.eval_method.value == "lookup"
            else _parse_function(table, factor.expr)
            for factor in term.factors
            if factor.eval_method.value != "literal"
        ]
        for term in formula
    ]
    return [term for term in terms if term]


def _wrap_powers(text: str) -> str:
    """Wrap powers in `I()`. In a formula, `age**2` and `age*age` would be only `age`."""
    if re.search(_SELF_PRODUCT, text):
        raise _make_formula_error(text, "would lose a power: write it like I(age**2)")
    text = re.sub(_POWER, lambda m: f"I({m['column']}**{m['size']})" if m["size"] else m[0], text)
    return re.sub(r"I\(\s*(I\([^()]*\))\s*\)", r"\1", text)


def _parse_function(table: Table, expression: str) -> CovariateTransform:
    for kind, pattern in _FUNCTIONS.items():
        if match := re.fullmatch(pattern, expression):
            column = table.require_column(match["column"].strip("`"), "a covariate")
            if kind != "category" and not is_numeric_covariate(table, column):
                raise _make_formula_error(expression, f"needs numbers in {column!r}: use C()")
            return CovariateTransform(kind, column, int(match.groupdict().get("size", 1)))
    raise _make_formula_error(
        expression,
        "is not supported: use a column, C(x), log(x), I(x**2), poly(x, 2), bs(x, df=4) or "
        "cr(x, df=4)",
    )


def _make_formula_error(text: str, problem: str) -> InputError:
    message = f"The formula {text!r} {problem}."
    return InputError(message, "invalid_formula", value=text, option="--covariates")
