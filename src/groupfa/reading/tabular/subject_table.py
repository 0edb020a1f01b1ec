"""A table of subjects, whose columns are found by name as users type it."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import find_measure, get_column_identity, has_role
from groupfa.models.data.names import (
    Names,
    as_list,
    fold_text,
    format_count,
    normalise_text,
    quote_names,
)
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular.audit import Audit, Exclusion, Mask, Problem
from groupfa.reading.tabular.cell_parsing import parse_labels, parse_numbers
from groupfa.reading.tabular.column_roles import Role, find_role_columns, get_role, normalise_name
from groupfa.reading.tabular.missing_codes import find_coded_labels


@dataclass(frozen=True)
class ParseSettings:
    """The options of `read` that bear on how any table's cells are interpreted."""

    decimal: str | None = None
    missing_codes: tuple[str, ...] = ()
    region_patterns: tuple[str, ...] = ()
    accepted_codes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Table:
    """Unparsed cells, indexed by subject ID.

    Attributes:
        name: what messages call the table.
        audit: where notes and flags are recorded.
        exclusions: the rows that have been set aside.
        has_ids: False if the index only numbers the rows.
        has_explicit_ids: whether the user named the ID column.
        has_labelled_ids: whether a visit or a time was appended to the IDs.
        side: "left" or "right", if the name of its file or sheet says so.
        source_labels: the name of the file, sheet or directory, for all rows or by ID.
        visit_column: the column that names each row's visit.
        parts: the name and columns of each table of measurements that it was joined from.
        conflicts: for each column that has two different versions, the error for using it.
        clinical_columns: the columns that came from a clinical table.
        approximate_columns: times that are those of a nearby clinical visit, not of the scan.
        people: each scan's person, by ID, where people are followed over time.
    """

    name: str
    frame: pd.DataFrame
    audit: Audit
    settings: ParseSettings = field(default_factory=ParseSettings)
    exclusions: tuple[Exclusion, ...] = ()
    has_ids: bool = True
    has_explicit_ids: bool = False
    has_labelled_ids: bool = False
    side: str = ""
    source_labels: str | dict[str, str] = ""
    visit_column: str | None = None
    parts: tuple[tuple[str, tuple[str, ...]], ...] = ()
    conflicts: dict[str, InputError] = field(default_factory=dict)
    clinical_columns: frozenset[str] = frozenset()
    approximate_columns: frozenset[str] = frozenset()
    people: pd.Series | None = None

    @property
    def ids(self) -> pd.Index:
        """Each row's ID."""
        return self.frame.index

    @cached_property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self.frame.columns.tolist()

    @cached_property
    def row_people(self) -> np.ndarray:
        """Each row's person."""
        return (self.ids if self.people is None else self.people.reindex(self.ids)).to_numpy(object)

    @cached_property
    def measure_columns(self) -> list[str]:
        """The columns that may be fitted: known regions, and those that `regions` names."""
        patterns = [
            fold_text(pattern) for pattern in self.settings.region_patterns if pattern != "all"
        ]
        return [
            column
            for column in self.columns
            if has_role(column, "region")
            or (
                any(fnmatchcase(fold_text(column), pattern) for pattern in patterns)
                and not (get_role(column) or has_role(column, "icv"))
            )
        ]

    def find_role_columns(self, *roles: Role) -> list[str]:
        """Return the columns of these roles that have no conflict, in order of preference."""
        return [c for c in find_role_columns(self.columns, *roles) if c not in self.conflicts]

    def find_column(self, name: str) -> str | None:
        """Return the column of that name, in any letter case or in another package's convention."""
        if name in self.frame:
            return name
        normalised = normalise_name(name)
        similar = [column for column in self.columns if normalise_name(column) == normalised]
        searches = [
            [c for c in similar if form(c) == form(name)] for form in (normalise_text, fold_text)
        ]
        searches.append(similar)
        if find_measure(name):
            searches.append(
                [c for c in self.columns if get_column_identity(c) == get_column_identity(name)]
            )
        matches = next(filter(None, searches), [])
        if len(matches) > 1:
            raise InputError(
                f"{name!r} could mean {quote_names(matches)}: give the exact name.",
                "ambiguous_column",
                column=name,
                candidates=matches,
            )
        return matches[0] if matches else None

    def require_column(self, name: str, purpose: str) -> str:
        """Return `find_column(name)`, or raise if there is no such column."""
        if column := self.find_column(name):
            return column
        similar = get_close_matches(name, self.columns, n=3)
        hint = (
            f"did you mean {quote_names(similar)}?"
            if similar
            else f"it has {quote_names(self.columns, 8)}."
        )
        raise InputError(
            f"{self.name} has no column {name!r} for {purpose}: {hint}",
            "column_not_found",
            column=name,
        )

    def split_names(self, names: Names | None) -> list[str]:
        """Return names that were given singly or separated by commas."""
        parts = []
        for name in as_list(names):
            parts += [name] if "(" in name or self.find_column(name) else name.split(",")
        return [part.strip() for part in parts if part.strip()]

    def get_cells(self, column: str) -> pd.Series:
        """Return a column's unparsed cells, or raise if its versions conflict."""
        if column in self.conflicts:
            raise self.conflicts[column]
        return self.frame[column]

    def read_labels(self, column: str) -> pd.Series:
        """Return a column as labels, which are blank where it is missing."""
        return parse_labels(self.get_cells(column), self.settings.missing_codes)

    def read_categories(self, column: str, valid_labels: Collection[str] = ()) -> pd.Series:
        """Return labels, with missing-value codes other than `valid_labels` blank and flagged."""
        labels = self.read_labels(column)
        is_code = labels.isin(set(find_coded_labels(labels)) - set(valid_labels))
        self.audit.flag_cells(self.get_cells(column), is_code.to_numpy(), Problem.MISSING_CODE)
        return labels.mask(is_code, "")

    def is_numeric(self, column: str) -> bool:
        """Return True if at least half of a column's filled cells are numbers."""
        values, is_text = parse_numbers(self.get_cells(column), self.settings.decimal)
        return bool(is_text.sum() <= np.isfinite(values).sum())

    def read_numbers(self, column: str) -> Floats:
        """Return a column as numbers. Text and the user's missing codes are NaN, and flagged."""
        cells, missing_codes = self.get_cells(column), self.settings.missing_codes
        values, is_text = parse_numbers(cells, self.settings.decimal)
        if missing_codes:
            is_code = np.isin(values, parse_numbers(pd.Series(missing_codes), ".")[0])
            is_code[is_text] = parse_labels(cells[is_text], missing_codes) == ""
            self.audit.flag_cells(cells, is_code, Problem.MISSING_CODE)
            values[is_code], is_text = np.nan, is_text & ~is_code
        self.audit.flag_cells(cells, is_text, Problem.NOT_A_NUMBER)
        return values

    def with_scratch_audit(self) -> Self:
        """Return the table with an audit that is discarded, to parse without flagging."""
        return replace(self, audit=Audit())

    def with_frame(self, frame: pd.DataFrame) -> Self:
        """Return the table with other cells."""
        return replace(self, frame=frame)

    def with_ids(self, ids: Any) -> Self:
        """Return the table with other IDs, under the same name."""
        return self.with_frame(self.frame.set_axis(pd.Index(ids, dtype=str).rename(self.ids.name)))

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        """Return the table with columns replaced or added. They are aligned by position."""
        if not columns:
            return self
        arrays = {name: getattr(cells, "array", cells) for name, cells in columns.items()}
        frame = self.frame.drop(columns=list(columns), errors="ignore")
        frame = pd.concat([frame, pd.DataFrame(arrays, index=self.ids)], axis=1)
        return self.with_frame(frame[list(dict.fromkeys([*self.columns, *columns]))])

    def exclude_rows(self, mask: Mask, cause: str, reason: str | list[str] | None = None) -> Self:
        """Set rows aside for a `Cause`, with one fuller `reason` or one for each row."""
        if not mask.any():
            return self
        reasons = reason if isinstance(reason, list) else [reason or cause] * int(mask.sum())
        exclusions = self.exclusions + tuple(
            Exclusion(subject, str(text), str(cause))
            for subject, text in zip(self.ids[mask].tolist(), reasons, strict=True)
        )
        if mask.all():
            counts = Counter(row.reason for row in exclusions).most_common(3)
            summary = "; ".join(
                f"{format_count(count, 'subject')}: {text}" for text, count in counts
            )
            raise InputError(
                f"No subject of {self.name} is left ({summary}): correct the first cause.",
                "no_subjects_left",
                causes=dict(Counter(row.cause for row in exclusions)),
            )
        return replace(self, frame=self.frame[~mask], exclusions=exclusions)


def make_empty_table_error(path: object) -> InputError:
    """Return the error for a table that has nothing below its column names."""
    return InputError(
        f"{path} has no rows of data: check that the export finished.", "no_rows", path=str(path)
    )
