"""Match a clinical measure to a cohort's subjects."""

import numpy as np
import pandas as pd

from groupfa.analysis.clinical.regression import Measure, require_measure_length
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.tabular.cell_parsing import parse_numbers


def to_subject_values(cohort: Cohort, measure: Measure) -> Floats:
    """A clinical measure as numbers in the cohort's order, NaN where a subject has none."""
    if np.ndim(measure) > 1:  # type: ignore[arg-type]
        raise InputError(
            "measure must be one column, such as cohort.clinical['MMSE'].",
            "wrong_argument_type",
            argument="measure",
        )
    series = pd.Series(measure)
    if not isinstance(series.index, pd.RangeIndex):
        series = series.set_axis(series.index.astype(str)).reindex(cohort.subjects)
    require_measure_length(cohort, len(series))
    values, is_text = parse_numbers(series)
    if is_text.any():
        raise InputError(
            f"the measure holds text, such as {series[is_text].iloc[0]!r}: make it a number or "
            "blank.",
            "measure_not_numeric",
            value=series[is_text].iloc[0],
        )
    return values
