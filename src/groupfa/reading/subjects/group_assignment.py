"""Assign subjects to groups, and put the groups in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from groupfa.models.data.names import (
    as_list,
    fold_text,
    normalise_text,
    quote_names,
    to_name_key,
    to_natural_key,
)
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Cause
from groupfa.reading.tabular.cell_parsing import fold_label, normalise_value
from groupfa.reading.tabular.subject_table import Table

_SINGLE_GROUP = "all"
_CONTROL_LABELS = (
    "nl", "cn", "hc", "nc", "cu", "ctl", "ctr", "ctrl", "con", "control", "controls", "healthy",
    "healthycontrol", "healthycontrols", "normal", "normalcontrol", "cognitivelynormal",
    "cognitivelyunimpaired", "nondemented", "td", "tdc", "0",
)  # fmt: skip


@dataclass(frozen=True)
class Diagnoses:
    """The columns that assign subjects to groups.

    Attributes:
        column: the column of recorded groups.
        mapping: the user's group for each recorded value.
        probability_columns: each group's column of probabilities.
    """

    column: str | None
    mapping: dict[str, str] | None
    probability_columns: dict[str, str]

    @property
    def columns(self) -> list[str]:
        """All the columns that are read."""
        return [*as_list(self.column), *self.probability_columns.values()]

    def exclude_ungrouped(self, table: Table, undiagnosed: str | None) -> Table:
        """Set aside the subjects who belong to no group."""
        column = self.column
        if column is None and (
            self.mapping or (undiagnosed == "infer" and not self.probability_columns)
        ):
            raise InputError(
                "Choosing or inferring groups needs their column: name it with --group.",
                "incompatible_options",
                option="--group",
            )
        assigned = self.assign_groups(table)
        is_blank, is_unlisted = (assigned == "").to_numpy(), assigned.isna().to_numpy()
        if column is not None and is_unlisted.any():
            values = table.read_labels(column)[is_unlisted]
            reasons = [f"{column} is {value!r}, which is in no group" for value in values]
            table, is_blank = (
                table.exclude_rows(is_unlisted, Cause.OTHER_GROUP.format(column), reasons),
                is_blank[~is_unlisted],
            )
        if self.probability_columns:
            is_blank = is_blank & np.isnan(
                _read_probabilities(table, [*self.probability_columns.values()])[:, 0]
            )
        if undiagnosed == "infer":
            return table
        cause = Cause.NO_GROUP.format(column) if column else Cause.NO_PROBABILITIES
        return table.exclude_rows(is_blank, cause)

    def read_memberships(
        self, table: Table, reference: str | None
    ) -> tuple[list[str], int, Integers, Floats | None]:
        """Return the groups in order, the reference's index, the labels and the probabilities."""
        assigned, mapping = self.assign_groups(table), self.mapping
        sizes: dict[str, float] = assigned[assigned != ""].value_counts().to_dict()
        probabilities = None
        if self.probability_columns:
            spellings = {fold_text(name): name for name in [*sizes, *(mapping or {}).values()]}
            names = [spellings.get(fold_text(name), name) for name in self.probability_columns]
            if absent := [name for name in sizes if name not in names]:
                raise InputError(
                    f"The group {quote_names(absent)} has no probabilities: name its column.",
                    "probabilities_missing",
                    groups=absent,
                    option="--probabilities",
                )
            probabilities = pd.DataFrame(
                _read_probabilities(table, [*self.probability_columns.values()]), columns=names
            )
            expected = probabilities[(assigned == "").to_numpy()].sum()
            sizes = {name: round(sizes.get(name, 0) + expected[name], 6) for name in names}
        if not sizes:
            raise InputError(
                f"No subject has a group in {self.column!r}: check --group.",
                "no_groups",
                column=self.column,
                option="--group",
            )
        requested_order = list(dict.fromkeys(mapping.values())) if mapping else None
        order, reference_index = order_groups(sizes, requested_order, reference)
        _check_group_sizes(sizes, self.column)
        if len(order) < len(sizes):
            raise InputError(
                "There are probabilities of a group that --groups leaves out: add it.",
                "incompatible_options",
                option="--groups",
            )
        labels = pd.Index(order).get_indexer(assigned)
        return (
            order,
            reference_index,
            labels,
            None if probabilities is None else probabilities[order].to_numpy(copy=True),
        )

    def assign_groups(self, table: Table) -> pd.Series:
        """Return each row's group: blank if none is recorded, NaN if no group takes its value."""
        if self.column is None:
            return pd.Series("" if self.probability_columns else _SINGLE_GROUP, index=table.ids)
        # A value in `mapping` is not a missing-value code, and a code does not match its blank.
        recorded = table.read_categories(self.column, valid_labels=self.mapping or ())
        assigned = map_labels(recorded, self.mapping)
        if self.mapping and "" in self.mapping:
            return assigned.mask(recorded != table.read_labels(self.column), "")
        return assigned


def map_group_values(groups: Mapping[str, list[object]] | None) -> dict[str, str] | None:
    """Return the group of each recorded value, in the user's order."""
    if groups is None:
        return None
    mapping: dict[str, str] = {}
    for name, values in groups.items():
        for value in values:
            if mapping.setdefault(normalise_value(value), normalise_text(name)) != normalise_text(
                name
            ):
                raise InputError(
                    f"The value {value!r} is given to two groups: write each group once, with "
                    "its values, such as AD=1,2.",
                    "value_in_two_groups",
                    value=value,
                    option="--groups",
                )
    return mapping


def map_labels(recorded: pd.Series, mapping: dict[str, str] | None) -> pd.Series:
    """Return each label's group: blank if the label is blank, NaN if no group takes it."""
    if mapping is None:
        return recorded
    lookup = {"": ""} | {fold_label(value): group for value, group in mapping.items()}
    return recorded.map({name: lookup.get(fold_label(name)) for name in recorded.unique()})


def order_groups(
    sizes: Mapping[str, float], order: Sequence[str] | None, reference: str | None
) -> tuple[list[str], int]:
    """Return the groups in order, and the reference's index. Neither depends on row order.

    Without `order`, numeric codes ascend, and named groups follow the reference by size.
    """
    limits.check_limit(
        len(sizes), limits.MAX_GROUPS, "groups", "check --group, or merge with --groups"
    )
    if empty := [name for name in order or () if not sizes.get(name)]:
        raise InputError(
            f"No subject is in the group {quote_names(empty)}: correct --groups.",
            "empty_group",
            groups=empty,
            option="--groups",
        )
    names = sorted(sizes, key=lambda name: (-sizes[name], to_natural_key(name), name))
    if reference is None:
        reference_name = next(
            (n for n in names if to_name_key(n) in _CONTROL_LABELS and "-" not in n[:1]), names[0]
        )
    elif not (
        reference_name := next(
            (n for n in names if fold_label(n) == fold_label(normalise_value(reference))), ""
        )
    ):
        raise InputError(
            f"The reference {reference!r} is not a group: choose {quote_names(names)}.",
            "reference_not_found",
            value=reference,
            option="--reference",
        )
    codes = pd.to_numeric(pd.Series(names), errors="coerce")
    if order:
        names = list(order)
    elif codes.notna().all():
        names = [names[i] for i in np.argsort(codes.to_numpy())]
    else:
        names.sort(key=lambda name: name != reference_name)
    return names, names.index(reference_name)


def _check_group_sizes(sizes: Mapping[str, float], column: str | None) -> None:
    """Raise if a group has one subject, which has no covariance and is often a typing error."""
    if singletons := [name for name, size in sizes.items() if size < 2]:
        raise InputError(
            f"Only one usable subject is in the group {quote_names(singletons)}: correct the "
            "label, or merge or leave out the group with --groups.",
            "singleton_group",
            groups=singletons,
            column=column,
            option="--groups",
        )


def _read_probabilities(table: Table, columns: list[str]) -> Floats:
    """Return each subject's probabilities, which are all NaN or sum to one."""
    values = np.column_stack([table.read_numbers(column) for column in columns])
    is_given = ~np.isnan(values).all(axis=1)
    totals = values.sum(axis=1)
    is_invalid = is_given & ~((np.abs(totals - 1) <= 0.02) & (values >= 0).all(axis=1))
    if is_invalid.any():
        raise InputError(
            f"The probabilities {quote_names(columns)} of {quote_names(table.ids[is_invalid], 3)} "
            "are not numbers from 0 to 1 that sum to 1: correct them, or leave all of a subject's "
            "blank.",
            "invalid_probabilities",
            columns=columns,
            subjects=table.ids[is_invalid].tolist(),
        )
    return values / totals[:, None]
