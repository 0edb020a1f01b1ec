"""The report's first screen, in about ten lines of text."""

from collections.abc import Sequence

from groupfa.analysis.base.wording import format_list
from groupfa.analysis.fit.privacy import get_public_flow
from groupfa.analysis.text import answer, next_steps, trust
from groupfa.analysis.text.evidence import Evidence
from groupfa.models.data.names import escape_control_characters, format_count
from groupfa.models.data.notes import Topic
from groupfa.models.definition.specification import Specification

_MAX_NOTES = 4
_SHOWN_TOPICS = Topic.CAVEAT, Topic.ADJUSTMENT, Topic.DEFAULTS


def format_terminal_text(evidence: Evidence, typed: Sequence[str] | None = None) -> str:
    """The answer, how far to trust it, and a command to try next, made from the `typed` one.

    It is for the user who read the table, so it has notes that the report may not.
    """
    attrs, own = evidence.fit.tree.attrs, evidence.cohort.notes
    notes: list[str] = [note for note in own if note.topic in _SHOWN_TOPICS]
    if len(notes) > _MAX_NOTES:
        rest = len(notes) - _MAX_NOTES + 1
        notes[-rest:] = [f"There are {rest} more notes, which `groupfa inspect` lists."]
    chosen = [
        *trust.list_reading_notes(evidence, Topic.FACTORS),
        *trust.describe_recommendation(evidence),
    ]
    lines = [
        *trust.list_reading_notes(evidence, Topic.SYNTHETIC),
        *(text for _, text in answer.summarise_findings(evidence)),
        " ".join(trust.build_banner(evidence)[1]),
        " ".join(
            [
                f"Model: {_summarise_model(evidence.fit.specification)}",
                *chosen,
                f"Seed {attrs['seed']}.",
                attrs["verdict"],
            ]
        ),
        *(f"Note: {note}" for note in notes),
        *_describe_input(evidence),
    ]
    for step in next_steps.list_steps(evidence, typed)[:1]:
        lines += [f"Next: {step.reason}", *[f"    {step.command}"] * bool(step.command)]
    return "\n".join(map(escape_control_characters, lines))


def _describe_input(evidence: Evidence) -> list[str]:
    """One line on who was set aside, doubtful cells, and how the tables were read."""
    cohort, parts = evidence.cohort, []
    if len(cohort.set_aside):
        causes = (f"{cause} ({count:,})" for cause, count in get_public_flow(cohort).items())
        parts.append(f"set_aside.csv lists who was set aside: {format_list(causes, most=3)}.")
    if len(cohort.flags):
        parts.append(f"flags.csv lists {format_count(len(cohort.flags), 'doubtful cell')}.")
    parts += [note for note in cohort.notes if note.topic == Topic.HOUSEKEEPING][:_MAX_NOTES]
    return [f"Input: {' '.join(parts)}"] * bool(parts)


def _summarise_model(specification: Specification) -> str:
    features = (feature for term in specification.terms for feature in term.list_features())
    return f"{format_count(specification.sizes.factor_count, 'factor')}; {', '.join(features)}."
