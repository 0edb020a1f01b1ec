"""What only the report of a fit to rates of change has."""

from itertools import batched
from typing import Any

import pandas as pd

from groupfa.analysis.base.wording import capitalise_first, format_estimate, format_number
from groupfa.analysis.tables.journal_tables import build_rows_by_group, truncate_table
from groupfa.analysis.text.cohort_phrases import describe_adjustment
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Section, Table

_MAX_GROUP_COLUMNS = 4  # across a page
_MAX_OUTCOMES = 5


def build_annual_change_tables(evidence: Evidence) -> list[Table]:
    """Each group's mean rate in each region."""
    if evidence.timing is None:
        return []
    table = evidence.select_shown_rows(evidence.tables["means"])
    cells = {
        (row.group, row.region): format_estimate(
            row.mean_original, row.lower_original, row.upper_original
        )
        for row in table.itertuples()
    }
    sizes = table["mean_original"].abs().groupby(table["region"], sort=False).max()
    kept, cut = truncate_table(sizes.to_frame(), sizes, "means")
    return [
        Table(
            f"Mean change in % a year, {describe_adjustment(evidence)}.",
            ["Region", *(evidence.headings[group] for group in groups)],
            [[evidence.regions[r], *(cells[group, r] for group in groups)] for r in kept.index],
            f"Posterior means ({evidence.level} credible intervals). Below 0 is a loss.{cut}",
        )
        for groups in batched(evidence.shown, _MAX_GROUP_COLUMNS, strict=False)
    ]


def build_trial_section(evidence: Evidence) -> Section:
    """The outcomes that would need the fewest people in a trial of each patient group."""
    if evidence.trials is None or not (groups := evidence.compared or evidence.shown[:1]):
        return Section("", [])
    design, names = evidence.trials.attrs, evidence.regions
    table = evidence.trials[evidence.trials["group"].isin(groups[:_MAX_GROUP_COLUMNS])]
    stable = {
        g: [f"factor {k}" for k in evidence.list_stable_factors(g)] for g in set(table["group"])
    }
    table = table[[x.kind == "region" or x.outcome in stable[x.group] for x in table.itertuples()]]
    sizes = {
        (row.group, row.outcome, row.against): _format_trial_size(row) for row in table.itertuples()
    }
    ordered = table.query("against == 'no change'").sort_values("people", kind="stable")
    best = pd.concat(ordered[ordered["group"] == g].head(_MAX_OUTCOMES) for g in groups)
    against = {"no change": "To slow all change"}
    if evidence.compared:
        against["reference"] = f"To slow the excess over {evidence.groups[evidence.reference]}"

    def cells(row: Any) -> list[str]:
        own = (sizes[row.group, row.outcome, kind] for kind in against)
        return [names.get(row.outcome, capitalise_first(row.outcome)), *own]

    fewest = [
        f"{_format_trial_size(row)} in {evidence.groups[row.group]}, for "
        f"{evidence.regions_in_text.get(row.outcome, row.outcome)}"
        for row in best.drop_duplicates("group").itertuples()
    ]
    aim = (
        f"a {design['slowing']:.0%} slowing over {design['years']:g} years with {design['scans']} "
        f"scans, at {design['power']:.0%} power and a two-sided level of {design['level']:g}"
    )
    note = (
        f"Posterior medians ({evidence.level} credible intervals), with no dropout. These outcomes "
        "were picked for needing the fewest, which flatters them; trial_size.csv has them all."
    )
    caption = f"People in each arm of a trial to detect {aim}."
    return Section(
        "Size of a trial",
        [f"To detect {aim}, the fewest people needed in each arm are {'; '.join(fewest)}."],
        [
            Table(
                caption,
                ["Outcome", *against.values()],
                build_rows_by_group(evidence, best, cells),
                note,
            )
        ],
    )


def _format_trial_size(row: Any) -> str:
    middle, low, high = (
        format_number(count, 0) or "no limit"
        for count in (row.people, row.people_lower, row.people_upper)
    )
    return f"{middle} ({low} to {high})"
