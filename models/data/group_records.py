"""What the records say of each subject's true group, and of the groups' proportions.

The measurements do not inform the memberships while the model is fitted, because in a cohort that
is not Gaussian they would find clusters where there are no groups. An uncertain subject has the
mean of the groups' means, weighted by P(true group | record). A subject with no record is left
out. Memberships are computed afterwards.
"""

from typing import TYPE_CHECKING

import numpy as np

from groupfa.models.runtime.arrays import Booleans, Floats, Integers

if TYPE_CHECKING:
    from groupfa.models.data.cohort import Cohort

_GIBBS_ITERATIONS = 100  # each forgets a quarter or more of the start


def is_recorded(cohort: Cohort) -> Booleans:
    """Return which subjects have a label, and no given probabilities that replace it."""
    labelled, given = cohort.labels >= 0, cohort.probabilities
    return labelled if given is None else labelled & np.isnan(given[:, 0])


def count_records(cohort: Cohort) -> Integers:
    """Return the number of such subjects in each group."""
    if not cohort.subjects:
        return cohort.counts
    return np.bincount(cohort.labels[is_recorded(cohort)], minlength=len(cohort.groups))


def compute_prior_membership(
    cohort: Cohort, rows: Integers, proportions: Floats, confusion: Floats | None
) -> Floats:
    """Return P(true group | record), (..., subject, group). `proportions` broadcast to that."""
    labels = cohort.labels[rows]
    likelihood = labels[:, None] == np.arange(len(cohort.groups))
    if confusion is not None:
        likelihood = confusion.mT[..., labels, :]
    joint = np.where(labels[:, None] < 0, 1.0, likelihood) * proportions
    if cohort.probabilities is not None:
        given = cohort.probabilities[rows]
        joint = np.where(np.isnan(given), joint, given)
    return joint / joint.sum(axis=-1, keepdims=True)


def draw_proportions(
    cohort: Cohort,
    concentration: Floats,
    confusion: Floats | None,
    draw_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return posterior draws (draw, group) of the proportions, given the records."""
    counts = count_records(cohort)
    true_counts = np.broadcast_to(counts, (draw_count, len(counts)))
    for _ in range(_GIBBS_ITERATIONS):
        gammas = np.maximum(rng.standard_gamma(concentration + true_counts), 1e-100)
        proportions = gammas / gammas.sum(axis=1, keepdims=True)
        if confusion is None:
            break
        true_counts = rng.multinomial(counts, _invert_confusion(proportions, confusion)).sum(axis=1)
    return proportions


def estimate_proportions(cohort: Cohort, concentration: Floats, confusion: Floats | None) -> Floats:
    """Return the mode of the same posterior, by EM."""
    true_counts = counts = count_records(cohort).astype(float)
    for _ in range(10 * _GIBBS_ITERATIONS):
        weights = np.maximum(concentration + true_counts - 1, 1e-12)
        proportions = weights / weights.sum()
        if confusion is None:
            break
        true_counts = counts @ _invert_confusion(proportions, confusion)
    return proportions


def _invert_confusion(proportions: Floats, confusion: Floats) -> Floats:
    """Return P(true group | record), (..., recorded, true)."""
    joint = proportions[..., None, :] * confusion.T
    return joint / joint.sum(axis=-1, keepdims=True)
