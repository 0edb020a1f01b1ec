"""Describe a cohort in a few lines of text."""

import numpy as np
import pandas as pd

from groupfa.models.data.cohort import UNDIAGNOSED, Cohort
from groupfa.models.data.names import escape_control_characters, format_count, quote_names
from groupfa.models.data.recipe import RATE_UNIT, UNITS_PER_YEAR
from groupfa.reading.pipelines.arguments import parse_flag, reject_argument

_CORRECTIONS = {
    "ratio": "{regions} divided by {icv}, then all standardised",
    "residual": "{regions} freed of their slope on {icv} in {reference}, then all standardised",
    "covariate": "standardised, with {icv} as a covariate",
    "none": "standardised, with no correction for head size",
}
_MAX_LINES = 8


def describe(cohort: Cohort, *, full: bool = False) -> str:
    """Describe what would be fitted, and what was set aside or flagged.

    Parameters
    ----------
    cohort : Cohort
        The result of `read` or `read_new`.
    full : bool, default False
        Whether to list every region, subject and cell, and not only the first few.

    Returns
    -------
    str
        The text that ``groupfa inspect`` prints. It may name subjects.

    Examples
    --------
    >>> import groupfa as gfa
    >>> cohort = gfa.read(gfa.twin_table(), "diagnosis")  # synthetic
    >>> print(gfa.describe(cohort).splitlines()[0])
    Subjects: 403 (NL: 310, vAD: 68, AD: 25); the reference is NL
    """
    if not isinstance(cohort, Cohort):
        reject_argument("cohort", cohort, "the result of `read`")
    full = bool(parse_flag("full", full))
    sizes = [f"{name}: {n:,}" for name, n in zip(cohort.groups, cohort.counts, strict=True)]
    if undiagnosed_count := int((cohort.likeliest == UNDIAGNOSED).sum()):
        sizes.append(f"{undiagnosed_count:,} with no recorded group")
    total = int(cohort.counts.sum()) + undiagnosed_count
    reference = cohort.groups[cohort.reference]
    correction = cohort.correction
    preparation = _CORRECTIONS[correction.method].format(
        regions=format_count(len(correction.regions), "volume"),
        icv=correction.column,
        reference=reference,
    )
    if cohort.recipe and (logged := cohort.recipe.logged):
        preparation = (
            f"logarithms of {quote_names((cohort.regions[i] for i in logged), 3)}; {preparation}"
        )
    if cohort.recipe and (timing := cohort.recipe.timing):
        unit = f", in {timing.unit}" if timing.unit in UNITS_PER_YEAR else ""
        preparation = (
            f"each person's change in {RATE_UNIT} by {timing.time[0]!r}{unit}; standardised"
        )
    regions = quote_names(cohort.regions, len(cohort.regions) if full else 3)
    lines = [
        f"Subjects: {total:,} ({', '.join(sizes)})"
        + (f"; the reference is {reference}" if len(cohort.groups) > 1 else ""),
        f"Regions: {len(cohort.regions):,}, with "
        f"{format_count(len(cohort.pairs), 'left-right pair')} ({regions})",
        f"Preparation: {preparation}",
    ]
    if (follow_up := cohort.follow_up) and len(follow_up.scans):
        lines.append(
            f"Follow-up: {follow_up.scans.sum():,} scans, a median of "
            f"{np.median(follow_up.scans):g} each over {np.median(follow_up.years):.1f} years"
        )
    if cohort.covariates:
        lines.append(
            f"Covariates: {quote_names(cohort.covariates, len(cohort.covariates) if full else 6)}"
        )
    if len(cohort.set_aside):
        lines.append(f"Set aside: {len(cohort.set_aside):,}")
        lines += _format_counts(cohort.set_aside["reason"], cohort.set_aside["subject"], full)
    if len(flags := cohort.flags):
        lines.append(f"Doubtful cells: {len(flags):,}")
        cells = flags["subject"] + " " + flags["column"] + " = " + flags["value"]
        lines += _format_counts(flags["problem"] + "; " + flags["action"], cells, full)
    lines += [f"Note: {note}" for note in cohort.notes]
    return "\n".join(map(escape_control_characters, lines))


def _format_counts(reasons: pd.Series, items: pd.Series, full: bool) -> list[str]:
    lines: list[str] = []
    for reason, members in sorted(items.groupby(reasons), key=lambda pair: -len(pair[1])):
        heading = f"  {reason} ({len(members):,}):"
        lines += (
            [heading, *("    " + members)] if full else [f"{heading} {quote_names(members, 2)}"]
        )
    if not full and len(lines) > _MAX_LINES:
        remainder = format_count(len(lines) - _MAX_LINES, "other reason")
        lines[_MAX_LINES:] = [f"  and {remainder}, which `groupfa inspect --out` lists"]
    return lines
