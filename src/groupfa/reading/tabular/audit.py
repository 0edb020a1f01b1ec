"""Record the notes, flagged cells and exclusions that the user must be shown.

The members of `Cause`, `Problem` and `Action` are the stable identifiers. Their values are the
wording, which holds no cell's value and may be shared.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groupfa.models.data.cohort import FLAG_COLUMNS, SET_ASIDE_COLUMNS
from groupfa.models.data.notes import Note, Topic

type Mask = NDArray[np.bool_]


class Cause(StrEnum):
    """Why a row is set aside. A placeholder takes a column's name."""

    UNFINISHED = "no stats files; the processing may not have finished"
    DAMAGED = "a file that could not be read"
    TEMPLATE = "a template, not a scan"
    FIRST_RUN = "a scan whose longitudinal run is used instead"
    OTHER_TEMPLATE = "a longitudinal run whose template is superseded by another"
    NO_ID = "no ID"
    SUMMARY_ROW = "a summary row, not a subject"
    REPEAT = "a repeat scan"
    DUPLICATE = "the same measurements as another row"
    OTHER_PERSON = "a sex or head size unlike that of the person's other scans"
    NOT_MEASURED = "in the clinical table, but not measured"
    NO_CLINICAL_ROW = "no row in the clinical table"
    FILTER = "does not meet a condition on {!r}"
    OTHER_GROUP = "a value of {!r} that is in no group"
    NO_GROUP = "no group in {!r}"
    NO_PROBABILITIES = "no probabilities"
    NO_MEASUREMENT = "no usable measurement"
    NO_TIME = "no usable time of the scan"
    OTHER_SCANNER = "a change of scanner that cannot be adjusted for"
    ONE_SCAN = "only one usable scan"
    NO_RATE = "no region measured at enough of the scans"
    NO_HEAD_SIZE = "a missing or impossible intracranial volume"
    NO_COVARIATE = "no usable value of the covariate {!r}"
    NO_LOGARITHM = "the covariate {!r} has no logarithm"
    INCOMPLETE = "a missing measurement"
    OTHER_SCALE = "not on the scale of the fitted subjects"
    UNSEEN = "a value of {!r} that was not in the fit"
    OUT_OF_RANGE = "a value of {!r} far outside the fitted range"


class Problem(StrEnum):
    """Why a cell is flagged."""

    NOT_A_NUMBER = "not a number"
    MISSING_CODE = "a code for a missing value"
    POSSIBLE_CODE = "may be a code (see --missing)"
    NOT_POSITIVE = "zero or negative, so a failed measurement"
    IMPOSSIBLE = "physically impossible"
    UNUSUAL = "unusual"
    IN_CM3 = "in cm3"
    IN_MM3 = "in mm3, unlike its column"
    CENSORED = "a bound, not an exact value"
    EXTREME = "so far from all other values that it would decide the covariate's effect"
    RARE_SEX = "a rare label of sex"
    NEAR_DUPLICATE = "nearly the same measurements as this other subject"
    SEX_VARIES = "differs between the person's scans"
    HEAD_SIZE_VARIES = "differs by over 15% between the person's scans"
    NOT_A_TIME = "not a time"
    REMOTE_TIME = "too far from the other scans' times, as a placeholder is"
    LONG_INTERVAL = "an unusually long time after the previous scan"
    TIMES_DISAGREE = "contradicted by another column of times"
    IMPOSSIBLE_CHANGE = "an impossible change from the person's other scans"
    UNUSUAL_RATE = "an unusual rate, in % a year"
    OTHER_SCALE = "not on the scale of the fitted subjects"
    OUT_OF_RANGE = "outside the fitted range"
    BEYOND_KNOTS = "beyond the outer knots of its curve"
    UNSEEN = "not seen in the fit"


class Action(StrEnum):
    """What is done with a flagged cell."""

    MISSING = "treated as missing"
    KEPT = "kept"
    CONVERTED = "converted to mm3"
    BOUND = "read as that bound"
    CLIPPED = "treated as the nearest fitted value"
    AVERAGED = "given the average effect"
    SCAN_EXCLUDED = "scan left out"


class Exclusion(NamedTuple):
    """A row that is set aside. `cause` is a `Cause`; `reason` may quote cells and paths."""

    subject: str
    reason: str
    cause: str


class Flag(NamedTuple):
    """A row of `Cohort.flags`."""

    subject: str
    column: str
    value: str
    problem: str
    action: str


@dataclass
class Audit:
    """The notes and flags of one call of `read` or `read_new`."""

    notes: list[Note] = field(default_factory=list)
    flags: list[Flag] = field(default_factory=list)

    def add_note(
        self, code: str, text: str, topic: Topic = Topic.CAVEAT, public: str = "", **fields: Any
    ) -> None:
        """Add a note whose `text` is private. Shared outputs show `public`, or nothing."""
        self.notes.append(Note(text, topic, public, code, **fields))

    def add_public_note(
        self, code: str, text: str, topic: Topic = Topic.CAVEAT, **fields: Any
    ) -> None:
        """Add a note that holds only fixed wording, counts and the names of columns in use."""
        self.notes.append(Note.create_public(text, topic, code, **fields))

    def flag_cells(
        self, cells: pd.Series, mask: Mask, problem: Problem, action: Action = Action.MISSING
    ) -> None:
        """Flag the masked cells of a column that is indexed by subject."""
        for row in np.flatnonzero(mask):
            self.flag_cell(cells, row, problem, action)

    def flag_cell(
        self, cells: pd.Series, row: int | np.integer, problem: Problem, action: Action
    ) -> None:
        """Flag the cell at index `row`."""
        entries = cells.index[row], cells.name, cells.array[row], problem, action
        self.flags.append(Flag(*map(str, entries)))

    def to_cohort_fields(self, exclusions: Sequence[Exclusion] = ()) -> dict[str, Any]:
        """Return the `notes`, `set_aside`, `flow` and `flags` of a `Cohort`."""
        excluded = {row.subject for row in exclusions}
        flags = [
            flag
            for flag in dict.fromkeys(self.flags)
            if flag.subject not in excluded or flag.action != Action.KEPT
        ]
        return {
            "notes": tuple(dict.fromkeys(self.notes)),
            "set_aside": pd.DataFrame([row[:2] for row in exclusions], columns=SET_ASIDE_COLUMNS),
            "flow": dict(Counter(row.cause for row in exclusions)),
            "flags": pd.DataFrame(flags, columns=FLAG_COLUMNS),
        }
