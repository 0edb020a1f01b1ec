"""The rows that groups are compared on: subjects with a recorded group, in a canonical order."""

from typing import NamedTuple

import numpy as np

from groupfa.models.data.cohort import Cohort, Moments
from groupfa.models.runtime.arrays import Floats, Integers


class LabelledRows(NamedTuple):
    """Measurements (subject, region), covariates, groups and the precision of any rates."""

    values: Floats
    design: Floats
    labels: Integers
    precision: Floats | None = None


def sample_labelled_rows(cohort: Cohort, most: int, rng: np.random.Generator) -> LabelledRows:
    """At most so many subjects of each group, whatever the order of the table.

    Summaries give normal rows with exactly their moments. If the real rows were normal, these
    have the same distribution.
    """
    if cohort.moments is not None:
        return _draw_normal_rows(cohort.moments, len(cohort.regions), most, rng)
    labels = cohort.likeliest
    order = np.lexsort((cohort.design.sum(axis=1), np.nansum(cohort.values, axis=1).round(9)))
    groups = (order[labels[order] == g] for g in range(len(cohort.groups)))
    kept = np.concatenate([rng.permutation(own)[:most] for own in groups])
    precision = None if cohort.precision is None else cohort.precision[kept]
    return LabelledRows(cohort.values[kept], cohort.design[kept], labels[kept], precision)


def _draw_normal_rows(
    moments: Moments, regions: int, most: int, rng: np.random.Generator
) -> LabelledRows:
    parts, counts = [], np.minimum(moments.count, most)
    for count, mean, covariance in zip(counts, moments.mean, moments.covariance, strict=True):
        rank = min(count - 1, len(mean))
        variances, axes = (x[..., len(mean) - rank :] for x in np.linalg.eigh(covariance))
        noise = rng.standard_normal((count, rank))
        white = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(count - 1)
        parts.append(mean + white * np.sqrt(np.maximum(variances, 0)) @ axes.T)
    design, values = np.hsplit(np.vstack(parts), [-regions])
    return LabelledRows(values, design, np.repeat(np.arange(len(counts)), counts))
