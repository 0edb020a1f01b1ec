"""The records that hold rows of data. `rows` says what a row is, and builds them."""

from groupfa.models.runtime.arrays import Floats1D, Floats2D, Integers1D, Integers2D
from groupfa.models.runtime.records import Record


class CompressedData(Record):
    """For each group, a few rows that have the cross-products of all its subjects' rows."""

    rows: Floats2D  # (row, Q + D)
    start: Integers1D  # (G + 1,): each group's slice of the rows
    subject_count: Floats1D  # (G,)


class SubjectRows(Record):
    """Subjects who each have their own row. A gap is an unobserved unit vector."""

    rows: Floats2D  # (subject, Q + D)
    group: Integers1D  # (subject,)
    error_weight: Floats1D  # (subject,): for rates of change, the reciprocal of the precision
    gap_start: Integers1D  # (subject + 1,): each subject's slice of the gaps
    gap_region: Integers2D  # (gap, 2): the regions on which it lies
    gap_weight: Floats2D  # (gap, 2): its entries there
