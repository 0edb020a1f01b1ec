"""What a user is told about a cohort."""

from enum import StrEnum
from typing import Any, Self


class Topic(StrEnum):
    """The category of a note. Code filters on this, and never searches the sentence."""

    SYNTHETIC = "synthetic"  # no row is a person
    FACTORS = "factors"  # how the number of factors was chosen
    OVERLAP = "overlap"  # the groups barely overlap on a covariate
    ADJUSTMENT = "adjustment"  # why a covariate was left out, or how it was used
    DEFAULTS = "defaults"  # which covariates were looked for and found, which methods need not say
    CAVEAT = "caveat"  # anything else that bears on the conclusions
    HOUSEKEEPING = "housekeeping"  # such as a change of unit


class Note(str):
    """A sentence for the user who read the table.

    Attributes:
        public: what a report or a shared fit may say instead. Blank means nothing.
        code: a stable snake_case identifier of the fact. A note that was saved without one has
            its topic as its code.
        fields: the values that the sentence names. They may identify a subject, so are not saved.
    """

    topic: Topic
    public: str
    code: str
    fields: dict[str, Any]

    def __new__(
        cls, text: str, topic: Topic = Topic.CAVEAT, public: str = "", code: str = "", **fields: Any
    ) -> Self:
        note = super().__new__(cls, text)
        note.topic, note.public = Topic(topic), public
        note.code, note.fields = code or note.topic.value, fields
        return note

    @classmethod
    def create_public(
        cls, text: str, topic: Topic = Topic.CAVEAT, code: str = "", **fields: Any
    ) -> Self:
        """Make a note that holds no cell's value, no ID and no path."""
        return cls(text, topic, text, code, **fields)


SYNTHETIC = Note.create_public(
    "These subjects are synthetic: no row is a person.", Topic.SYNTHETIC, "synthetic"
)
