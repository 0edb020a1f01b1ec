"""Fit a line to each person's scans, in every region at once."""

from dataclasses import dataclass

import numpy as np

from groupfa.models.data.cohort import FollowUp
from groupfa.models.runtime.arrays import Floats, Integers

MIN_PRECISION_SHARE = 0.9  # of a person's precision, which a region's own scans must give


@dataclass(frozen=True, eq=False)
class Lines:
    """Least-squares lines through some measures, each through the scans that have it.

    Attributes:
        people: (scan,), numbered from 0.
        slopes, levels: (person, measure), the change in a year and the line at the first scan.
            They are NaN where the scans with that measure give too little precision.
        residuals: (scan, measure), which are zero where there is none.
        measured_counts: (person, measure), how many scans have the measure.
        precision, scan_counts, years: (person,), as in `FollowUp`.
    """

    people: Integers
    slopes: Floats
    levels: Floats
    residuals: Floats
    measured_counts: Floats
    precision: Floats
    scan_counts: Integers
    years: Floats

    def to_follow_up(self, indices: Integers, scale: Floats) -> FollowUp:
        """Return the `FollowUp` of the people at `indices`, for rates divided by `scale`."""
        degrees = np.maximum(self.measured_counts[indices] - 2, 0).sum(axis=0)
        # Each region is rescaled to the fewest degrees that any has, so that none is overstated.
        weights = np.sqrt(degrees.min() / np.maximum(degrees, 1)) / scale
        residuals = self.residuals[np.isin(self.people, indices)] * weights
        by_person = self.precision[indices], self.scan_counts[indices], self.years[indices]
        return FollowUp(*by_person, residuals.T @ residuals, float(degrees.min()))


def fit_lines(people: Integers, time: Floats, measures: Floats) -> Lines:
    """Regress `measures` (scan, measure) on time. Scans are sorted by person, then by time."""
    starts = np.flatnonzero(np.diff(people, prepend=-1))

    def sum_by_person(values: Floats) -> Floats:
        return np.add.reduceat(values, starts, axis=0)

    scan_counts, time = np.bincount(people), time - time[starts][people]
    precision = sum_by_person((time - (sum_by_person(time) / scan_counts)[people]) ** 2)
    is_observed = np.isfinite(measures)
    count, filled = sum_by_person(is_observed.astype(float)), np.where(is_observed, measures, 0.0)
    observed_times = np.where(is_observed, time[:, None], 0.0)
    mean_time, mean = (sum_by_person(x) / np.maximum(count, 1) for x in (observed_times, filled))
    time_offsets = np.where(is_observed, time[:, None] - mean_time[people], 0.0)
    measure_offsets = np.where(is_observed, filled - mean[people], 0.0)
    sum_of_squares = sum_by_person(time_offsets**2)
    slopes = sum_by_person(time_offsets * measure_offsets) / np.where(
        count > 1, sum_of_squares, np.inf
    )
    residuals = np.where(count[people] > 2, measure_offsets - slopes[people] * time_offsets, 0.0)
    slopes[(count < 2) | (sum_of_squares < MIN_PRECISION_SHARE * precision[:, None])] = np.nan
    levels, years = mean - slopes * mean_time, np.maximum.reduceat(time, starts)
    return Lines(people, slopes, levels, residuals, count, precision, scan_counts, years)
