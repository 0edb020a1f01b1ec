"""Who was studied, in tables from which no one person can be picked out."""

import numpy as np
import pandas as pd

from groupfa.analysis.base.plain_names import format_column_name
from groupfa.analysis.base.wording import capitalise_first, count_decimals, format_number
from groupfa.analysis.fit.privacy import get_public_flow
from groupfa.analysis.text.cohort_phrases import count_subjects
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Table
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT

_MAX_GROUP_COLUMNS = 5  # groups that get a column each
_MAX_LEVELS = 30
_COLUMNS = ["variable", "level", "group", "subjects", "percent", "mean", "sd"]


def build_flow_table(evidence: Evidence) -> Table:
    """From everyone who was read to everyone who was analysed."""
    cohort, causes, fitted = (
        evidence.cohort,
        get_public_flow(evidence.cohort),
        count_subjects(evidence),
    )
    aside = sum(causes.values())
    counts = [("Read", fitted + aside), ("Set aside", aside)]
    counts += [
        (f"  {capitalise_first(evidence.to_public_text(cause))}", count)
        for cause, count in causes.items()
    ]
    counts.append(("Analysed", fitted))
    if len(cohort.groups) > 1:
        counts += [
            (f"  {name}", n)
            for name, n in zip(evidence.headings.values(), cohort.counts, strict=True)
        ]
    if blank := fitted - int(cohort.counts.sum()):
        counts.append(("  No recorded group", blank))
    rows = [[stage, f"{count:,}"] for stage, count in counts]
    return Table("Flow of participants.", ["Stage", "Subjects"], rows)


def summarise_demographics(evidence: Evidence) -> pd.DataFrame:
    """By group, each number's mean and sd and each level's count. What is too few is blank."""
    cohort, rows = evidence.cohort, []
    columns = {}
    for column, cells in cohort.background.items():
        name = capitalise_first(format_column_name(cohort, str(column)))
        is_head = column == cohort.correction.column and cells.median() > 1e5
        columns[f"{name} (cm³)" if is_head else name] = cells / 1000 if is_head else cells
    if follow_up := cohort.follow_up:
        columns["Follow-up (years)"] = pd.Series(follow_up.years)
        columns["Scans"] = pd.Series(follow_up.scans)
    if evidence.measure is not None:
        columns.setdefault(evidence.measure.name, pd.Series(evidence.measure.values))
    members = {g: cohort.likeliest == cohort.groups.index(g) for g in evidence.shown}
    for name in sorted(columns, key=lambda name: name.lower() not in ("age", "sex")):
        cells = columns[name].reset_index(drop=True)
        if cells.dtype.kind in "iuf" and cells.nunique() > 2:
            for group, own in ((g, cells[chosen].dropna()) for g, chosen in members.items()):
                moments = (
                    (own.mean(), own.std()) if len(own) >= MIN_SHAREABLE_COUNT else (np.nan, np.nan)
                )
                rows.append((name, "", group, len(own), np.nan, *moments))
            continue
        levels = _pool_rare_levels(cells)
        for group, chosen in members.items():
            counts = _mask_small_counts(levels[chosen].value_counts(sort=False))
            rows += [
                (name, level, group, n, 100 * n / chosen.sum(), np.nan, np.nan)
                for level, n in counts.items()
            ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _pool_rare_levels(cells: pd.Series) -> pd.Series:
    """Labels, with the rare ones together."""
    labels = cells.map(lambda x: "" if pd.isna(x) else f"{x:g}" if isinstance(x, float) else str(x))
    counts = labels[labels != ""].value_counts()
    common = sorted(counts.index[counts >= MIN_SHAREABLE_COUNT][:_MAX_LEVELS])
    labels = labels.where(labels.isin(common), np.where(labels == "", "Not recorded", "Other"))
    order = dict.fromkeys([*common, *sorted(set(labels), reverse=True)])
    return labels.astype(pd.CategoricalDtype(list(order)))


def _mask_small_counts(counts: pd.Series) -> pd.Series:
    """Blank the small counts. One blank alone would follow from the rest, so the next goes too."""
    named = ~counts.index.isin(["Other", "Not recorded"])
    small = (counts > 0) & (counts < MIN_SHAREABLE_COUNT) & named
    if small.sum() == 1 and (rest := counts[~small & (counts > 0)]).size:
        small[rest.idxmin()] = True
    return counts.mask(small)


def build_characteristics_tables(evidence: Evidence) -> list[Table]:
    """The table of `summarise_demographics`, if there is anything in it."""
    table = summarise_demographics(evidence)
    if table.empty:
        return []
    sizes = dict(zip(evidence.cohort.groups, evidence.cohort.counts, strict=True))
    names = [f"{evidence.headings[group]} (n = {sizes[group]:,})" for group in evidence.shown]
    across, rows = len(names) <= _MAX_GROUP_COLUMNS, []
    for variable, own in table.groupby("variable", sort=False):
        if own["level"].iloc[0] == "":
            places = count_decimals(own["sd"].median() / 3)
            cells = [
                f"{format_number(r.mean, places)} ({format_number(r.sd, places)})"
                + f"; n = {r.subjects:,.0f}" * bool(r.subjects < sizes[r.group])
                if pd.notna(r.mean)
                else "-"
                for r in own.itertuples()
            ]
            rows.append([f"{variable}, mean (SD)", *cells])
        elif across or own["level"].nunique() <= 3:
            rows += [[f"{variable}, n (%)", *[""] * len(names)]] * across
            for level, counts in own.groupby("level", sort=False):
                cells = [
                    "-" if pd.isna(n) else f"{n:,.0f} ({percent:.0f})"
                    for n, percent in zip(counts["subjects"], counts["percent"], strict=True)
                ]
                rows.append([f"  {level}" if across else f"{variable} {level}, n (%)", *cells])
    grid = [["Characteristic" if across else "Group", *names], *rows]
    header, *body = grid if across else map(list, zip(*grid, strict=True))
    note = (
        f"A dash withholds a figure that rests on, or reveals, fewer than {MIN_SHAREABLE_COUNT} "
        "people."
    )
    note *= any("-" in row for row in body)
    return [Table("Characteristics of the groups.", header, body, note)] * bool(rows)
