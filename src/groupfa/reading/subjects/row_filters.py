"""Keep the rows that meet conditions such as `age >= 60`. Nothing is evaluated as code."""

import operator
import re
from dataclasses import dataclass

import numpy as np

from groupfa.models.data.names import Names, as_list, fold_text, normalise_text, quote_names
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT
from groupfa.models.runtime.errors import InputError
from groupfa.reading.columns.covariate_values import is_numeric_covariate, read_covariate
from groupfa.reading.columns.scan_ids import extract_people
from groupfa.reading.tabular.audit import Cause, Mask
from groupfa.reading.tabular.cell_parsing import fold_label, normalise_value
from groupfa.reading.tabular.column_roles import is_id_column, normalise_name
from groupfa.reading.tabular.subject_table import Table

_CONDITION = re.compile(r"(.+?)\s*(<=|>=|==|!=|<|>|=| not in | in )\s*([^<>=].*)")
_INEQUALITIES = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_QUOTES = "'\"` "
_PERSONAL_COLUMN = re.compile(
    r"(?<!amylo)id$|^id|mrn|nhs|ssn|record|number|no$|date|dob|birth|born|name|family|zip|postcode"
)
# A short label, with no date or serial number in it.
_SHAREABLE_LABEL = re.compile(r"(?!.*(\d{4}|\d[/.-]\w+[/.-]\d)).{0,30}")


@dataclass(frozen=True)
class Condition:
    """One comparison of a column with a value, or with a list of values."""

    text: str
    column: str
    comparison: str
    value: str

    def evaluate(self, table: Table) -> Mask:
        """Return a mask of the rows that meet the condition."""
        table, column = self.resolve_column(table)
        if self.comparison in _INEQUALITIES:
            if not is_numeric_covariate(table, column):
                raise InputError(
                    f"The filter {self.text!r} needs numbers: use ==, != or in.",
                    "filter_needs_numbers",
                    column=column,
                    option="--where",
                )
            return _INEQUALITIES[self.comparison](read_covariate(table, column), float(self.value))
        values, labels = self._parse_values(), table.read_labels(column)
        present = {fold_label(label): label for label in labels.unique()}
        if not table.is_numeric(column) and (absent := sorted(values - present.keys() - {""})):
            text = f"No row has {quote_names(absent)} in {column!r}."
            table.audit.add_note("filter_value_absent", text, column=column, values=absent)
        is_match = labels.isin([present[value] for value in values & present.keys()]).to_numpy()
        return ~is_match if self.comparison in ("!=", "not in") else is_match

    def format_shareable(self, table: Table) -> str:
        """Return the condition, with its value only if that is a round number or a common label."""
        table, column = self.resolve_column(table.with_scratch_audit())
        people = extract_people(table.row_people.tolist())
        if self.comparison in _INEQUALITIES:
            is_met, threshold = self.evaluate(table), float(self.value)
            masks = [is_met, ~is_met & ~np.isnan(read_covariate(table, column))]
            is_coarse = float(f"{threshold:.2g}") == threshold
        else:
            labels, values = table.read_labels(column), self._parse_values() - {""}
            folded = labels.map({label: fold_label(label) for label in labels.unique()})
            masks = [(folded == value).to_numpy() for value in values]
            is_coarse = all(map(_SHAREABLE_LABEL.fullmatch, values))
        name = normalise_name(column).removeprefix("siteid")
        is_personal = is_id_column(column) or _PERSONAL_COLUMN.search(name)
        if (
            is_coarse
            and not is_personal
            and all(people[m].nunique() >= MIN_SHAREABLE_COUNT for m in masks)
        ):
            return f"{column} {self.comparison} {self.value}"
        return f"{column} {self.comparison} (withheld)"

    def is_on_ids(self, table: Table) -> bool:
        """Return True if the condition's column is `subject` or the ID column."""
        is_named = fold_text(self.column) in ("subject", fold_text(table.ids.name))
        return is_named and not table.find_column(self.column)

    def resolve_column(self, table: Table) -> tuple[Table, str]:
        """Return a table that has the condition's column, and that column's exact name."""
        if self.is_on_ids(table):
            return table.with_frame(table.ids.to_frame(name="subject")), "subject"
        return table, table.require_column(self.column, f"the filter {self.text!r}")

    def _parse_values(self) -> set[str]:
        is_list = self.comparison.endswith("in")
        values = self.value.strip("[]()").split(",") if is_list else [self.value]
        return {fold_label(normalise_value(value.strip(_QUOTES))) for value in values}


def parse_conditions(where: Names | None) -> list[Condition]:
    """Parse conditions that are given singly or joined by `and`."""
    conditions = []
    for text in (
        normalise_text(part) for item in as_list(where) for part in re.split(" and | & ", item)
    ):
        match = _CONDITION.fullmatch(text)
        if (
            not match
            or re.search(r" (or|\|) .*[<>=]", match[3])
            or (
                match[2] in _INEQUALITIES and not re.fullmatch(r"-?\d*\.?\d+(e[+-]?\d+)?", match[3])
            )
        ):
            raise InputError(
                f"The filter {text!r} is not understood: write it like 'age >= 60', 'sex == F' "
                "or 'site in A,B'.",
                "invalid_filter",
                value=text,
                option="--where",
            )
        conditions.append(Condition(text, match[1].strip(_QUOTES), match[2].strip(), match[3]))
    return conditions


def apply_filters(
    table: Table, conditions: list[Condition], is_tested: Mask | None = None
) -> tuple[Table, Mask]:
    """Set aside the rows that fail a condition, among `is_tested`. Also return those kept."""
    is_kept = np.ones(len(table.frame), dtype=bool)
    for condition in conditions:
        fails = ~condition.evaluate(table)
        if is_tested is not None:
            fails &= is_tested[is_kept]
        cause = Cause.FILTER.format(condition.resolve_column(table)[1])
        table = table.exclude_rows(fails, cause, f"does not meet {condition.text!r}")
        is_kept[is_kept] = ~fails
    return table, is_kept
