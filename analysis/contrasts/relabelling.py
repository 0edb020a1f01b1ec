"""Relabel the subjects of two groups, exchanging only those whose covariates are alike."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from groupfa.analysis.scores.propensity import fit_multinomial
from groupfa.models.runtime.arrays import Floats, Integers

type Flags = NDArray[np.bool_]

_STRATUM_SIZE, _MAX_STRATA = 15, 60  # subjects in each, until there are so many


class Relabelling(NamedTuple):
    """Two groups' subjects, as recorded and as they might have been.

    Attributes:
        members: (labelling, subject), who is in the group that is not the reference. The first
            labelling is the recorded one.
        nuisance: (subject, column), the strata and the covariates.
        contrasts: `members`, less what `nuisance` explains of them.
    """

    members: Flags
    nuisance: Floats
    contrasts: Floats


def permute_labels(
    member: Flags,
    design: Floats,
    count: int,
    rng: np.random.Generator,
    precision: Floats | None = None,
) -> Relabelling | None:
    """The recorded labels, then so many permutations of them within strata of the propensity.

    With a `precision`, the strata are alike in that too. None means that nobody in one group is
    like anybody in the other.
    """
    if precision is not None:
        level = np.log(precision).round(6)
        design = np.column_stack([design, (level - level.mean()) / (level.std() + 1e-6)])
    strata = assign_strata(member, design, None if precision is None else level)
    if strata is None:
        return None
    members = np.tile(member, (1 + count, 1))
    within = strata == np.unique(strata)[:, None]
    for own in within:
        members[1:, own] = rng.permuted(members[1:, own], axis=1)
    labels = _build_relabelling(members, np.column_stack([within.T, design]).astype(float), 1.0)
    return labels if labels.contrasts[0].any() else None


def assign_strata(member: Flags, design: Floats, banded: Floats | None = None) -> Integers | None:
    """Return each subject's propensity stratum, or None if `design` separates the two groups.

    With `banded`, the strata are nested in quantile bands of those values.
    """
    parts = min(_MAX_STRATA, max(2, round(len(member) / _STRATUM_SIZE)))
    bands = np.zeros(len(member), dtype=int)
    if banded is not None:
        bands = _assign_quantile_bins(banded, int(np.ceil(np.sqrt(parts))))
    score = _compute_propensity_score(member, design)
    if score[member].min() > score[~member].max():
        return None
    strata = bands * parts
    for band in np.unique(bands):
        own = bands == band
        strata[own] += _assign_quantile_bins(score[own], max(1, round(parts * own.mean())))
    return strata


def reweight_contrasts(labels: Relabelling, weights: Floats) -> Relabelling:
    """For measurements that have been multiplied by each subject's weight."""
    return _build_relabelling(labels.members, labels.nuisance * weights[:, None], weights)


def _build_relabelling(members: Flags, nuisance: Floats, weights: Floats | float) -> Relabelling:
    axes, contrasts = compute_orthonormal_basis(nuisance), members.astype(float) * weights
    contrasts -= contrasts @ axes @ axes.T
    contrasts[np.vecdot(contrasts, contrasts) < 1e-6] = 0
    return Relabelling(members, nuisance, contrasts)


def compute_residuals(values: Floats, design: Floats) -> tuple[Floats, Floats]:
    """Each column's residuals on the cells that it has, and the share of variance that they keep.

    Both are zero in a cell that is missing, or that the design fits exactly.
    """
    residuals, kept, seen = np.zeros(values.shape), np.zeros(values.shape), ~np.isnan(values)
    patterns = pd.factorize(np.array([column.tobytes() for column in seen.T], dtype=object))[0]
    for pattern in np.unique(patterns):
        columns = np.flatnonzero(patterns == pattern)
        rows = np.flatnonzero(seen[:, columns[0]])
        axes, cells = compute_orthonormal_basis(design[rows]), np.ix_(rows, columns)
        residuals[cells] = values[cells] - axes @ (axes.T @ values[cells])
        kept[cells] = 1 - np.vecdot(axes, axes)[:, None]
    usable = kept > 1e-6
    return residuals * usable, kept * usable


def compute_orthonormal_basis(design: Floats) -> Floats:
    """Orthonormal columns with the same span."""
    sizes, axes = np.linalg.eigh(design.T @ design)
    real = sizes > 1e-10 * sizes[-1]
    return design @ (axes[:, real] / np.sqrt(sizes[real]))


def _compute_propensity_score(member: Flags, design: Floats) -> Floats:
    """A score that rises with the chance of being a member."""
    slopes = fit_multinomial(design, member.astype(int), 2, 1.0).coefficients[1, 1:]
    return (design @ slopes).round(9)


def _assign_quantile_bins(values: Floats, count: int) -> Integers:
    """Which of so many runs of like size each value is in, once sorted. Ties stay together."""
    _, place, ties = np.unique(values, return_inverse=True, return_counts=True)
    return ((ties.cumsum() - ties / 2) / len(values) * count).astype(int)[place]
