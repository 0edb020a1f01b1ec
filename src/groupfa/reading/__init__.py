"""Turn users' files into a cohort."""

from groupfa.reading.pipelines.cohort_description import describe
from groupfa.reading.pipelines.entry_points import read, read_new
from groupfa.reading.pipelines.summary_pooling import summarise
from groupfa.reading.preparation.logarithms import compute_log_jacobian, with_logarithms

__all__ = ["compute_log_jacobian", "describe", "read", "read_new", "summarise", "with_logarithms"]
