"""Read, reshape, join and filter the user's sources into one table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from groupfa.models.data.brain_regions import get_column_identity, has_role
from groupfa.models.data.names import fold_text, quote_names
from groupfa.models.data.notes import Topic
from groupfa.models.runtime.errors import InputError
from groupfa.reading.formats.bids import is_sessions_file
from groupfa.reading.formats.source_loading import SourceReader
from groupfa.reading.subjects import study_exports
from groupfa.reading.subjects.column_merging import ConflictPolicy
from groupfa.reading.subjects.demographic_columns import fill_demographics
from groupfa.reading.subjects.identifiers import assign_ids, is_row_numbering
from groupfa.reading.subjects.repeat_scans import RepeatPolicy
from groupfa.reading.subjects.row_filters import apply_filters, parse_conditions
from groupfa.reading.subjects.scan_joining import filter_scans, join_scans
from groupfa.reading.subjects.table_joining import JoinOptions, join_tables
from groupfa.reading.subjects.visit_matching import choose_visit_columns, label_ids
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.column_roles import get_role, normalise_name
from groupfa.reading.tabular.subject_table import ParseSettings, Table

FILE_COLUMN = "file"  # exists only when an option names it and no table has it


@dataclass(frozen=True)
class TableOptions:
    """The arguments of `read` that say where the rows are and which to keep.

    Attributes:
        default_ids: columns that are the IDs if a table has one and `subject` names none.
        keep_unmatched: see `JoinOptions`.
    """

    sources: list[Path | pd.DataFrame]
    clinical: list[Path | pd.DataFrame]
    subject: list[str]
    where: list[str]
    repeats: RepeatPolicy
    prefer: str | None
    sheets: list[str]
    settings: ParseSettings
    time: list[str] = field(default_factory=list)
    time_unit: str = ""
    default_ids: Sequence[str] = ()
    keep_unmatched: bool = False


def load_table(options: TableOptions, used: Collection[str]) -> tuple[Table, list[str]]:
    """Return the joined and filtered table, and its filters in shareable wording.

    `used` are the columns that other options name, which therefore are not the IDs.
    """
    conditions = parse_conditions(options.where)
    used = [*used, *options.time]
    named = [*used, *(condition.column for condition in conditions), *options.repeats.order]
    measured, clinical = _read_sources(options, named)
    tables = assign_ids(measured + clinical, [*options.subject, *options.default_ids], used)
    _check_named_columns(tables, options)
    measured, clinical = tables[: len(measured)], tables[len(measured) :]
    measured = [study_exports.exclude_templates(table) for table in measured]
    measured = _label_sources(measured, clinical, options, named)
    measured = [
        study_exports.unpivot_visits(t) if _should_unpivot(t, options) else t for t in measured
    ]
    tables = choose_visit_columns(measured + clinical)
    tables = [study_exports.consolidate_rows(table, used, options.time) for table in tables]
    if not options.time and any(t.visit_column and t.ids.has_duplicates for t in tables):
        tables = [label_ids(table, table.visit_column) for table in tables]
    measured, clinical = tables[: len(measured)], tables[len(measured) :]
    join_options = JoinOptions(
        conditions,
        options.repeats,
        ConflictPolicy(options.prefer, used),
        next(iter(options.time), None),
        options.time_unit,
        options.keep_unmatched,
    )
    table = (join_scans if options.time else join_tables)(measured, clinical, join_options)
    limits.check_limit(len(table.frame), limits.MAX_SUBJECTS, "subjects", "keep fewer rows")
    table = fill_demographics(table, options.time)
    kept = filter_scans(table, conditions) if options.time else apply_filters(table, conditions)[0]
    return kept, [condition.format_shareable(table) for condition in conditions]


def _read_sources(options: TableOptions, named: list[str]) -> tuple[list[Table], list[Table]]:
    id_names = [*options.subject, *options.default_ids]
    option_text = "".join(map(normalise_name, [*named, *id_names]))
    reader = SourceReader(Audit(), options.sheets, id_names, option_text, options.settings.decimal)
    sources, clinical_sources = options.sources, options.clinical
    if any(map(is_sessions_file, clinical_sources)):
        # A shell's wildcard after --clinical makes sources of all its files but the first.
        clinical_sources = [*clinical_sources, *filter(is_sessions_file, sources)]
        sources = [source for source in sources if not is_sessions_file(source)]
    measured, clinical = (
        [replace(table, settings=options.settings) for table in reader.read_tables(*arguments)]
        for arguments in ((sources, False), (clinical_sources, True))
    )
    if not measured:
        message = "No source was given: name a table, a subjects directory or label images."
        raise InputError(message, "no_source")
    if absent := [name for name in options.sheets if fold_text(name) not in reader.sheets_read]:
        raise InputError(
            f"No workbook has a table in the sheet {quote_names(absent)}: correct --sheet.",
            "sheet_not_found",
            sheets=absent,
            option="--sheet",
        )
    # Of a workbook that is both source and clinical table, the sheets of regions are measured.
    clinical_names = {table.name for table in clinical}
    kept = [
        table
        for table in measured
        if table.name not in clinical_names or any(has_role(c, "region") for c in table.columns)
    ] or measured[:1]
    return kept, [table for table in clinical if table.name not in {t.name for t in kept}]


def _check_named_columns(tables: list[Table], options: TableOptions) -> None:
    id_names = {normalise_name(table.ids.name) for table in tables}
    for name in options.subject:
        if normalise_name(name) not in id_names:
            tables[0].require_column(name, "the IDs")
    order = options.repeats.order
    if len(order) == 1 and order != ("rows",) and not any(t.find_column(order[0]) for t in tables):
        tables[0].require_column(order[0], "--visit-order")


def _should_unpivot(table: Table, options: TableOptions) -> bool:
    """Return True unless the options select measures by the names that the columns have."""
    return bool(options.time) or not table.measure_columns


def _label_sources(
    tables: list[Table], clinical: list[Table], options: TableOptions, named: list[str]
) -> list[Table]:
    """Add the column `file` on request, and make IDs for files of different, unnamed subjects."""
    audit = tables[0].audit
    has_file_column = any(table.find_column(FILE_COLUMN) for table in tables + clinical)
    needs_file_column = FILE_COLUMN in map(normalise_name, named) and not has_file_column
    labels = [table.source_labels or f"table {i}" for i, table in enumerate(tables, start=1)]
    if len(set(map(str, labels))) < len(labels):  # one file name in several directories
        labels = [Path(table.name).absolute().parent.name for table in tables]
    measures = [set(map(get_column_identity, table.measure_columns)) for table in tables]
    is_stack = len(tables) > 1 and all(2 * len(m & measures[0]) > len(m) for m in measures)
    is_stack &= not any(table.side for table in tables)
    is_unnamed = all(
        not t.has_ids or (is_row_numbering(t.ids) and not get_role(t.ids.name)) for t in tables
    )
    # Files that are groups hold different people, even if each counts them from sub-01.
    reuses_ids = needs_file_column and any(t.ids.isin(tables[0].ids).any() for t in tables[1:])
    if (
        is_stack
        and (is_unnamed or reuses_ids)
        and not (clinical or options.time or options.subject)
    ):
        tables = [
            replace(table, frame=table.frame.set_axis(table.ids.rename(None) + f" of {label}"))
            for table, label in zip(tables, labels, strict=True)
        ]
        tables = [replace(table, has_ids=True) for table in tables]
    elif len(tables + clinical) == 1 and not tables[0].has_ids:
        text = "No ID column was found, so subjects are numbered by row."
        audit.add_public_note("rows_numbered", text, Topic.HOUSEKEEPING)
    if needs_file_column:
        return [
            t.with_columns({FILE_COLUMN: t.ids.map(label) if isinstance(label, dict) else label})
            for t, label in zip(tables, labels, strict=True)
        ]
    if is_stack and not (has_file_column or tables[0].ids.isin(tables[1].ids).any()):
        text = f"The rows of {len(tables)} tables were stacked. If each is a group: --group file."
        audit.add_note("tables_stacked", text, Topic.HOUSEKEEPING, option="--group file")
    return tables
