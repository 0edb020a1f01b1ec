"""Who was studied, and what was adjusted for."""

import re

from groupfa.analysis.base.plain_names import list_adjustments
from groupfa.analysis.base.wording import (
    format_list,
)
from groupfa.analysis.fit.privacy import get_public_flow
from groupfa.analysis.text.evidence import Evidence
from groupfa.models.data.brain_regions import find_measure
from groupfa.models.data.names import format_count
from groupfa.models.data.notes import Note
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT


def count_subjects(evidence: Evidence) -> int:
    """How many people were fitted."""
    return len(evidence.cohort.subjects) or int(evidence.cohort.counts.sum())


def choose_region_noun(evidence: Evidence) -> str:
    """`region`, unless the columns are not of the brain."""
    return "region" if any(map(find_measure, evidence.cohort.regions)) else "measure"


def choose_mean_noun(evidence: Evidence) -> str:
    return "mean rates" if evidence.timing else "means"


def describe_participants(evidence: Evidence) -> str:
    """Who was studied."""
    cohort, everyone = evidence.cohort, count_subjects(evidence)
    names = evidence.groups.values()
    link = " in " if any(re.search(r"\d|\s.$", name) for name in names) else " "
    sizes = [f"{n:,}{link}{name}" for name, n in zip(names, cohort.counts, strict=True)]
    if len(sizes) > 6:
        sizes = [f"{len(sizes)} groups of {cohort.counts.min():,} to {cohort.counts.max():,}"]
    if blank := everyone - cohort.counts.sum():
        sizes.append(f"{blank:,} with no recorded group")
    sentence = (
        f"We analysed {'the annual change of ' * bool(evidence.timing)}"
        f"{format_count(len(cohort.regions), choose_region_noun(evidence))} in {everyone:,} "
        "subjects"
    )
    sentence += f" ({format_list(sizes, most=7)})" * (len(cohort.groups) > 1)
    aside = sum(get_public_flow(cohort).values())
    sentence += f", after setting {aside:,} aside." if aside else "."
    if withheld := [evidence.groups[group] for group in evidence.withheld]:
        sentence += (
            f" Nothing more is shown of {format_list(withheld)}, where fewer than "
            f"{MIN_SHAREABLE_COUNT} people "
            "were measured."
        )
    return Note(
        sentence, code="participants", total=everyone, set_aside=aside, withheld=evidence.withheld
    )


def describe_adjustment(evidence: Evidence, groups: list[str] | None = None) -> str:
    """`adjusted for sex`, and what else differs in these groups, or in any, and was left out."""
    terms = list_adjustments(evidence.cohort)
    words = f"adjusted for {format_list(terms)}" if terms else "unadjusted"
    roles = [
        one.role for one in evidence.imbalances if groups is None or set(groups) & set(one.groups)
    ]
    if not roles:
        return words
    omitted = format_list(roles, "or")
    return f"{words} but not {omitted}" if terms else f"not adjusted for {omitted}"
