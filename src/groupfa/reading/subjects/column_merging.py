"""Put the columns of several tables side by side, and merge those that hold the same variable."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from groupfa.models.data.brain_regions import get_column_identity, has_role, split_side
from groupfa.models.data.names import quote_names
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular.cell_parsing import fold_label, parse_numbers
from groupfa.reading.tabular.column_roles import Role, get_role, normalise_name
from groupfa.reading.tabular.subject_table import Table

type _Versions = list[tuple[Table, str]]


@dataclass(frozen=True)
class ConflictPolicy:
    """Which version of a column is used: the "first" or "last" table's, or a head size `named`."""

    prefer: str | None = None
    named: Collection[str] = ()


def merge_columns(tables: list[Table], ids: pd.Index, policy: ConflictPolicy) -> Table:
    """Return one table with these rows. A column whose versions disagree raises when it is used."""
    variables: dict[object, _Versions] = {}
    for table in tables:
        for column in table.columns:
            versions = variables.setdefault(get_column_identity(column), [])
            if versions and versions[-1][0] is table:
                versions = variables.setdefault((column,), [])
            versions.append((table, column))
    order: list[str] = []
    unshared: dict[Table, list[str]] = {table: [] for table in tables}
    merged, conflicts = {}, {}
    for versions in variables.values():
        if len(versions) == 1:
            table, name = versions[0]
            order.append(name)
            unshared[table].append(name)
            if name in table.conflicts:
                conflicts[name] = table.conflicts[name]
            continue
        for name, side_versions in _split_by_side(versions).items():
            name, cells, conflict = _resolve_versions(name, side_versions, policy)
            order.append(name)
            merged[name] = cells.reindex(ids)
            if conflict:
                conflicts[name] = conflict
    blocks = [table.frame[columns].reindex(ids) for table, columns in unshared.items() if columns]
    frame = pd.concat([*blocks, pd.DataFrame(merged, index=ids, copy=False)], axis=1)
    frame = frame.loc[:, ~frame.columns.duplicated(keep="last")][list(dict.fromkeys(order))]
    return replace(tables[0], frame=frame.set_axis(ids), conflicts=conflicts, side="")


def _split_by_side(versions: _Versions) -> dict[str, _Versions]:
    """Tables of the left and of the right may give different measures the same name."""
    name = versions[0][1]
    has_sides = {table.side for table, _ in versions} == {"left", "right"}
    if (
        not has_sides
        or split_side(name)[1]
        or has_role(name, "icv")
        or not _coalesce_versions(versions)[1]
    ):
        return {name: versions}
    return {
        f"{side[0]}h_{name}": [version for version in versions if version[0].side == side]
        for side in ("left", "right")
    }


def _resolve_versions(
    name: str, versions: _Versions, policy: ConflictPolicy
) -> tuple[str, pd.Series, InputError | None]:
    """Return a column's name and cells, and the error for using it if its versions conflict."""
    is_head_size = has_role(name, "icv")
    versions = versions[::-1] if policy.prefer == "last" else versions
    cells, subject = _coalesce_versions(versions)
    names = set(map(normalise_name, policy.named)) if is_head_size else set()
    named = [version for version in versions if normalise_name(version[1]) in names]
    if subject and 0 < len(named) < len(versions):
        name, versions = named[0][1], named
        cells, subject = _coalesce_versions(versions)
    inherited = next((t.conflicts[column] for t, column in versions if column in t.conflicts), None)
    if not subject:
        return name, cells, inherited
    finding = (
        f"{quote_names(table.name for table, _ in versions)} disagree on {name!r} for {subject!r}"
    )
    if get_role(name) == Role.PERSON_ID and not any(t.has_explicit_ids for t, _ in versions):
        message = f"{finding}, so the join is doubtful: name the IDs with --subject."
        raise InputError(message, "doubtful_join", column=name, subject=subject, option="--subject")
    if policy.prefer or is_head_size:
        versions[0][0].audit.add_public_note(
            "conflict_resolved",
            f"The tables give different values of {name!r}; the {policy.prefer or 'first'} "
            "table's are used." + ("" if policy.prefer else " See --prefer."),
            column=name,
        )
        return name, cells, inherited
    message = f"{finding}: say which is right with --prefer first or --prefer last, or rename one."
    fields = {"column": name, "subject": subject, "option": "--prefer first"}
    return name, cells, InputError(message, "tables_disagree", **fields)


def _coalesce_versions(versions: _Versions) -> tuple[pd.Series, str]:
    """Return each subject's first filled cell, and the first subject for whom another differs."""
    cells = pd.concat([table.frame[column].dropna() for table, column in versions])
    is_later = cells.index.duplicated()
    cells, later = cells[~is_later], cells[is_later]
    earlier = cells.loc[later.index]
    first, second = (parse_numbers(version, ".")[0] for version in (earlier, later))
    differs = ~np.isclose(first, second, rtol=1e-5, atol=0)
    pairs = zip(later.index[differs], earlier[differs], later[differs], strict=True)
    return cells, next((subject for subject, a, b in pairs if fold_label(a) != fold_label(b)), "")
