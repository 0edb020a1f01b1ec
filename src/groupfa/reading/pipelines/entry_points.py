"""`read` and `read_new`: check the arguments, and dispatch once to a pipeline."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from groupfa.models.data.cohort import Cohort
from groupfa.models.data.names import Names, quote_names
from groupfa.models.data.notes import Note, Topic
from groupfa.models.data.recipe import Recipe, Timing
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.progress import show_status
from groupfa.reading.formats.source_loading import Sources, expand_sources
from groupfa.reading.pipelines import cross_sectional_cohorts, longitudinal_cohorts, summary_pooling
from groupfa.reading.pipelines.arguments import (
    parse_choice,
    parse_flag,
    parse_groups,
    parse_name,
    parse_names,
    parse_pairs,
    parse_probabilities,
    reject_argument,
)
from groupfa.reading.pipelines.cohort_assembly import CohortOptions
from groupfa.reading.preparation.intracranial import AUTOMATIC
from groupfa.reading.subjects.group_assignment import map_group_values
from groupfa.reading.subjects.repeat_scans import RepeatPolicy
from groupfa.reading.subjects.table_loading import TableOptions
from groupfa.reading.tabular.subject_table import ParseSettings


@show_status("Reading")
def read(
    source: Sources,
    group: str | None = None,
    *,
    time: Names | None = None,
    time_unit: str | None = None,
    group_at: str | None = None,
    scanner: Names | None = None,
    clinical: Sources | None = None,
    subject: Names | None = None,
    groups: Sequence[str] | Mapping[str, object] | None = None,
    reference: str | None = None,
    undiagnosed: str = "drop",
    probabilities: Mapping[str, str] | None = None,
    where: Names | None = None,
    repeats: str | None = None,
    visit_order: Names | None = None,
    prefer: str | None = None,
    regions: Names | None = None,
    exclude: Names | None = None,
    pairs: Sequence[tuple[str, str]] | None = None,
    log: Names | None = None,
    icv: str | None = AUTOMATIC,
    icv_method: str | None = None,
    covariates: Names | None = None,
    incomplete: str = "keep",
    raw: bool | None = None,
    missing: Names | None = None,
    decimal: str | None = None,
    sheet: Names | None = None,
    accept: Names | None = None,
) -> Cohort:
    """Read measurements, validate them, correct them for head size and standardise them.

    Parameters
    ----------
    source : path, DataFrame or list of these
        Tables, subjects directories, stats files, CAT12 ROI files, label images or summaries.
        A path may have wildcards.
    group : str, optional
        The column of diagnoses, or "file" for each source's name. By default there is one group.
    time : str or list of str, optional
        A column of ages, dates, delays or visits, or one such column for each session. With it,
        each person's rates of change are the measurements, in % a year.
    time_unit : {"days", "weeks", "months", "years", "dmy", "mdy"}, optional
        The unit of `time`, or the order of its dates. Needed only if the table is ambiguous.
    group_at : {"first", "last"}, optional
        With `time`, the scan whose group is the person's. By default the first.
    scanner : str or list of str, optional
        With `time`, the column of scanners, or "none" not to adjust for changes of scanner. By
        default every column that is named like a scanner or a site counts.
    clinical : path, DataFrame or list of these, optional
        Tables to join by ID, or a BIDS directory.
    subject : str or list of str, optional
        The ID column, or its name in each table. By default it is found by name.
    groups : list of str or dict, optional
        The groups to keep, in order; or each group's recorded values, as in
        ``{"NL": [None, 0], "vAD": 0.5, "AD": [1, 2]}``.
    reference : str, optional
        The group that the others are compared with. By default one with a control's label, or
        else the largest.
    undiagnosed : {"drop", "infer"}, default "drop"
        Whether subjects with no group are set aside or kept.
    probabilities : dict, optional
        For each group, the column of each subject's probability of being in it.
    where : str or list of str, optional
        Conditions that rows must meet, such as ``"age >= 60"``.
    repeats : {"first", "last", "distinct"}, optional
        Which scan of a person to keep, or "distinct" if rows that look like scans of one person
        are different people. By default repeats are refused.
    visit_order : str or list of str, optional
        A column that orders the scans, the visits' names in order, or "rows". By default the
        dates, delays, ages and visits decide.
    prefer : {"first", "last"}, optional
        The table whose value is used where two disagree. Clinical tables follow the sources.
    regions : str or list of str, optional
        Names, globs or "all". By default the 15 subcortical structures.
    exclude : str or list of str, optional
        Names or globs to leave out of the regions.
    pairs : list of (str, str), optional
        Left and right regions. By default they are found from the names.
    log : str or list of str, optional
        Names or globs of regions to fit as natural logarithms.
    icv : str or None, default "auto"
        The column of intracranial volumes, or None for no correction. "auto" finds it by name.
    icv_method : {"covariate", "ratio", "residual", "none"}, optional
        The correction for head size. By default "covariate", if some region is a raw volume.
    covariates : str or list of str, optional
        Columns, or a formula such as ``"bs(age, df=4) + C(site)"``. "auto" stands for age as a
        curve, sex, and every site or scanner column.
    incomplete : {"keep", "drop"}, default "keep"
        What to do with subjects who have a missing measurement.
    raw : bool, optional
        Whether the regions are as measured, not transformed. By default their sizes decide.
    missing : str, number or list of these, optional
        Codes that stand for a missing value.
    decimal : {".", ","}, optional
        The decimal mark, for columns whose cells do not show it.
    sheet : str or list of str, optional
        The sheets to read in workbooks that have several. They are joined by ID.
    accept : str or list of str, optional
        The codes of validation checks to skip, such as "time_columns_disagree".

    Returns
    -------
    Cohort
        The prepared subjects, with who was set aside, the doubtful cells and the notes.

    Raises
    ------
    InputError
        If the input cannot be used. Its `code` identifies the cause.

    Examples
    --------
    >>> import groupfa as gfa
    >>> table = gfa.twin_table()  # synthetic
    >>> gfa.read(table, "diagnosis", covariates="auto", where="age >= 60").groups
    ('NL', 'vAD', 'AD')
    >>> gfa.read(gfa.visits_table(), "diagnosis", time="age").units[0]
    '% a year'
    """
    tables = _parse_table_options(
        source, clinical, subject, where, repeats, visit_order, prefer, sheet, time, time_unit
    )
    region_names = None if regions is None else parse_names("regions", regions)
    patterns = [part.strip() for name in region_names or () for part in name.split(",")]
    settings = _parse_settings(decimal, missing, accept, patterns)
    notes = _list_override_notes(settings)
    if repeats == "distinct":
        settings = _with_duplicates_accepted(settings)
    names = parse_names("covariates", covariates)
    names = [part for name in names for part in re.split(r",(?=auto$)|(?<=^auto),", name)]
    options = CohortOptions(
        tables=replace(tables, settings=settings),
        group=parse_name("group", group),
        group_values=map_group_values(parse_groups(groups)),
        reference=parse_name("reference", reference),
        undiagnosed=parse_choice("undiagnosed", undiagnosed),
        probabilities=parse_probabilities(probabilities),
        regions=region_names,
        exclude=parse_names("exclude", exclude),
        pairs=parse_pairs(pairs),
        log=parse_names("log", log),
        icv=parse_name("icv", icv),
        icv_method=parse_choice("icv_method", icv_method),
        covariates=[name for name in names if name not in ("auto", "none")],
        has_auto_covariates="auto" in names,
        incomplete=parse_choice("incomplete", incomplete),
        raw=parse_flag("raw", raw),
    )
    timing = _parse_timing(options, parse_choice("group_at", group_at), scanner)
    if any(map(summary_pooling.is_summary, tables.sources)):
        return summary_pooling.read_cohort(options)
    if timing:
        cohort = longitudinal_cohorts.read_cohort(options, timing)
    else:
        cohort = cross_sectional_cohorts.read_cohort(options)
    return replace(cohort, notes=(*cohort.notes, *notes))


@show_status("Reading")
def read_new(
    source: Sources,
    recipe: Recipe | dict[str, Any] | None,
    *,
    time: Names | None = None,
    time_unit: str | None = None,
    clinical: Sources | None = None,
    subject: Names | None = None,
    where: Names | None = None,
    repeats: str | None = None,
    visit_order: Names | None = None,
    prefer: str | None = None,
    unseen: str = "drop",
    missing: Names | None = None,
    decimal: str | None = None,
    sheet: Names | None = None,
    accept: Names | None = None,
) -> Cohort:
    """Prepare new subjects as a fit's were. No subject's numbers depend on another's.

    Scans with different IDs are all kept, even of one person.

    Parameters
    ----------
    source : path, DataFrame or list of these
        Anything that `read` takes, except summaries. No diagnosis is needed.
    recipe : Recipe or dict
        The `recipe` of the fitted cohort, or its JSON form.
    time : str or list of str, optional
        For a fit to rates of change, the column of times. By default the fit's own.
    time_unit : {"days", "weeks", "months", "years", "dmy", "mdy"}, optional
        The unit of `time`, or the order of its dates. By default the fit's own.
    clinical : path, DataFrame or list of these, optional
        Tables to join by ID. They may hold other subjects too.
    subject : str or list of str, optional
        The ID column, or its name in each table. By default the fit's, or one found by name.
    where : str or list of str, optional
        Conditions that rows must meet, such as ``"age >= 60"``.
    repeats : {"first", "last"}, optional
        Which of the rows with one ID to keep.
    visit_order : str or list of str, optional
        A column that orders the scans, the visits' names in order, or "rows".
    prefer : {"first", "last"}, optional
        The table whose value is used where two disagree.
    unseen : {"drop", "average"}, default "drop"
        Whether a subject with a site, another level or a change of scanner that the fit never
        saw is set aside, or is given the average effect.
    missing : str, number or list of these, optional
        Codes that stand for a missing value, besides the fit's.
    decimal : {".", ","}, optional
        The decimal mark, for columns whose cells do not show it.
    sheet : str or list of str, optional
        The sheets to read in workbooks that have several.
    accept : str or list of str, optional
        The codes of validation checks to skip, besides those that the fit skipped.

    Returns
    -------
    Cohort
        The subjects on the fitted scale, ready for `predict`.

    Raises
    ------
    InputError
        If the input cannot be used. Its `code` identifies the cause.

    Examples
    --------
    >>> import groupfa as gfa
    >>> table = gfa.twin_table()  # synthetic
    >>> cohort = gfa.read(table, "diagnosis")
    >>> new = gfa.read_new(table.head(2).drop(columns="diagnosis"), cohort.recipe)
    >>> bool((new.values == cohort.values[:2]).all())
    True
    """
    if not isinstance(recipe, Recipe | dict | None):
        reject_argument("recipe", recipe, "a cohort's `recipe`")
    recipe = recipe if isinstance(recipe, Recipe) else Recipe.from_json(recipe or {})
    tables = _parse_table_options(
        source, clinical, subject, where, repeats, visit_order, prefer, sheet, time, time_unit
    )
    settings = _parse_settings(
        decimal,
        [*recipe.missing, *parse_names("missing", missing)],
        [*recipe.accepted, *parse_names("accept", accept)],
        recipe.regions,
    )
    settings = _with_duplicates_accepted(settings)  # predictions need no independence
    tables = replace(tables, settings=settings, default_ids=recipe.subject, keep_unmatched=True)
    keep_unseen = parse_choice("unseen", unseen) == "average"
    if any(map(summary_pooling.is_summary, tables.sources)):
        raise InputError("A summary has no subjects to predict: give their table.", "rows_required")
    if timing := recipe.timing:
        columns = tables.time or timing.time
        unit = tables.time_unit or (timing.unit if columns == timing.time else "")
        tables = replace(tables, time=columns, time_unit=unit)
        _check_repeats_allowed(tables)
        return longitudinal_cohorts.read_new_cohort(tables, recipe, keep_unseen)
    if tables.time or tables.time_unit:
        message = "This fit is to single scans, not rates of change: leave out --time."
        raise InputError(message, "incompatible_options", option="--time")
    return cross_sectional_cohorts.read_new_cohort(tables, recipe, keep_unseen)


def _parse_table_options(
    source: Sources,
    clinical: Sources | None,
    subject: Names | None,
    where: Names | None,
    repeats: str | None,
    visit_order: Names | None,
    prefer: str | None,
    sheet: Names | None,
    time: Names | None,
    time_unit: str | None,
) -> TableOptions:
    order = [part for name in parse_names("visit_order", visit_order) for part in name.split(",")]
    return TableOptions(
        sources=expand_sources(source),
        clinical=expand_sources(clinical, "clinical"),
        subject=parse_names("subject", subject),
        where=parse_names("where", where),
        repeats=RepeatPolicy(parse_choice("repeats", repeats), tuple(order)),
        prefer=parse_choice("prefer", prefer),
        sheets=parse_names("sheet", sheet),
        settings=ParseSettings(),
        time=_parse_columns("time", time),
        time_unit=parse_choice("time_unit", time_unit) or "",
    )


def _parse_columns(option: str, value: Names | None) -> list[str]:
    """Split names at commas. A comma within parentheses belongs to its name."""
    parts = (
        part for text in parse_names(option, value) for part in re.split(r",(?![^(]*\))", text)
    )
    return [part.strip() for part in parts if part.strip()]


def _parse_settings(
    decimal: str | None, missing: Names | None, accept: Names | None, regions: list[str]
) -> ParseSettings:
    return ParseSettings(
        parse_choice("decimal", decimal),
        tuple(parse_names("missing", missing)),
        tuple(regions),
        tuple(parse_choice("accept", code) for code in parse_names("accept", accept)),
    )


def _with_duplicates_accepted(settings: ParseSettings) -> ParseSettings:
    return replace(settings, accepted_codes=(*settings.accepted_codes, "duplicate_measurements"))


def _list_override_notes(settings: ParseSettings) -> list[Note]:
    codes = list(settings.accepted_codes)
    text = f"These checks of the input were skipped on request: {quote_names(codes, 9)}."
    return [Note.create_public(text, Topic.CAVEAT, "checks_skipped", codes=codes)] if codes else []


def _parse_timing(
    options: CohortOptions, group_at: str | None, scanner: Names | None
) -> Timing | None:
    """Return the options on time, if rates are requested. A blank unit is yet to be inferred."""
    tables, scanner_columns = options.tables, _parse_columns("scanner", scanner)
    if not tables.time:
        if tables.time_unit or group_at or scanner_columns:
            message = "--time-unit, --group-at and --scanner are for rates: add --time."
            raise InputError(message, "incompatible_options", option="--time")
        return None
    if options.log:
        message = "Rates of change are those of logarithms already: leave out --log."
        raise InputError(message, "incompatible_options", option="--log")
    _check_repeats_allowed(tables)
    return Timing(tables.time, tables.time_unit, group_at or "first", scanner_columns)


def _check_repeats_allowed(tables: TableOptions) -> None:
    if tables.repeats.keep == "distinct":
        message = "--time follows people over their scans: leave out --repeats distinct."
        raise InputError(message, "incompatible_options", option="--repeats")
