"""Subjects' densities and scores under many draws: the interface to the compiled likelihood."""

from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from groupfa.models.base.parameters import Parameters
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.pairing import mix_pairs
from groupfa.models.definition.specification import Specification
from groupfa.models.likelihood.conditioning import Conditioner, build_conditioner
from groupfa.models.likelihood.evaluation import Evaluation, compute_true_rates, evaluate_subjects
from groupfa.models.likelihood.random_source import NO_RANDOMNESS
from groupfa.models.likelihood.row_records import SubjectRows
from groupfa.models.likelihood.rows import build_subject_rows, compress_cohort, select_subject_rows
from groupfa.models.likelihood.state import StateLayout, build_state
from groupfa.models.likelihood.true_rates import build_true_rates
from groupfa.models.likelihood.woodbury import build_factorisation
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.threads import make_slices, map_in_threads

_BLOCK_SIZE = 1_000_000  # draws times subjects held at once
_MAX_BLOCK_ROWS = 1000
_NO_AXES = np.empty((0, 0, 0, 0))


class Scores(NamedTuple):
    """What each draw says of each subject, given a group. Arrays are (draw, subject, ...)."""

    log_density: Floats
    mean: Floats  # of the reported factors' scores
    square: Floats  # their second moments
    weight: Floats  # the expected weight in `Parameters.mixture`


def split_subjects(subjects: Integers, draw_count: int) -> list[Integers]:
    """Split `subjects` so that one block's rows, and its values under all draws, are small."""
    size = min(_BLOCK_SIZE // draw_count, _MAX_BLOCK_ROWS)
    return [subjects[part] for part in make_slices(len(subjects), size)]


class Density:
    """The likelihood under some draws, with scores, missing cells and weights integrated out."""

    def __init__(self, parameters: Parameters) -> None:
        pairs, self.parameters = parameters.pairs, parameters
        location = np.concatenate([parameters.means, parameters.effects], axis=1)
        parts = {
            "noise": parameters.mixed_variance,
            "location": mix_pairs(location, pairs),
            "loadings": mix_pairs(parameters.loadings.mT, pairs),
        }
        if parameters.scan_error is not None:
            parts["scan_error"] = parameters.scan_error
            parts["shared_error"] = mix_pairs(parameters.shared_error.mT, pairs)
        self._layout = StateLayout({name: part.shape[1:] for name, part in parts.items()})
        self._vectors = np.empty((len(parameters), self._layout.width))
        views = self._layout.unpack(self._vectors)
        for name, part in parts.items():
            views[name][:] = part

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, draws: slice) -> Self:
        subset = copy(self)
        subset.parameters = self.parameters[draws]
        subset._vectors = np.ascontiguousarray(self._vectors[draws])
        return subset

    def compute_pointwise(
        self, specification: Specification, subjects: Integers, cores: int = 1
    ) -> Floats:
        """Return log p(measurements | record), (draw, subject). With no record it is a mixture."""
        cohort, labels = specification.cohort, specification.labels[subjects]
        rows = self._select_rows(
            cohort, subjects, np.maximum(labels, 0), specification.mean_weights
        )
        pointwise = self._compute_log_densities(rows, cores)
        if (blank := labels < 0).any():
            by_group = self.compute_group_log_densities(cohort, subjects[blank])
            pointwise[:, blank] = logsumexp(
                by_group, axis=-1, b=self.parameters.proportions[:, None]
            )
        return pointwise

    def compute_group_log_densities(self, cohort: Cohort, subjects: Integers) -> Floats:
        """Return log p(measurements | true group), (draw, subject, group)."""
        groups, parts = np.arange(len(cohort.groups)), []
        # Each call factorises every group's covariance, so it should serve as many as it can.
        size = _BLOCK_SIZE // 4 // max(len(subjects) * len(cohort.regions), 1)
        for batch in (groups[part] for part in make_slices(len(groups), size)):
            labels = np.repeat(batch, len(subjects))
            rows = self._select_rows(cohort, np.tile(subjects, len(batch)), labels)
            shape = len(self), len(batch), len(subjects)
            parts.append(self._compute_log_densities(rows).reshape(shape).mT)
        return np.concatenate(parts, axis=-1)

    def compute_total(self, specification: Specification) -> Floats:
        """Return the fitted subjects' log likelihood in each draw, compressing them if possible."""
        needs_rows = self.parameters.scan_error is not None or not self.parameters.mixture.is_normal
        data, kept = compress_cohort(specification, np.full(len(specification.labels), needs_rows))
        # A row of zeros stands for each subject that a group's compressed rows leave over.
        groups, row_counts = np.arange(len(data.subject_count)), np.diff(data.start)
        rows = np.vstack([data.rows, np.zeros((len(groups), data.rows.shape[1]))])
        labels = np.append(np.repeat(groups, row_counts), groups)
        copies = np.append(np.ones(len(data.rows)), data.subject_count - row_counts)
        total = self._compute_log_densities(build_subject_rows(rows, labels)) @ copies
        for block in split_subjects(kept, len(self)):
            total += self.compute_pointwise(specification, block).sum(axis=1)
        return total

    def compute_scores(self, cohort: Cohort, subjects: Integers, labels: Integers | int) -> Scores:
        """Return the scores of `subjects`, if they are in the groups `labels`."""
        rows = self._select_rows(cohort, subjects, np.broadcast_to(labels, subjects.shape))
        padding = [(0, 0)] * 3 + [(0, self.parameters.shared_error.shape[-1])]
        axes = np.ascontiguousarray(np.pad(self.parameters.axes, padding))
        result, log_density = self._evaluate(rows, slice(None), axes)
        mixture, cell_count = self.parameters.mixture, self._count_cells(rows)
        weight, reciprocal = mixture.compute_weight_moments(result.distance, cell_count)
        square = result.score_mean**2 + reciprocal[..., None] * result.score_variance
        return Scores(log_density, result.score_mean, square, weight)

    def estimate_true_rates(self, cohort: Cohort, subjects: Integers, labels: Integers) -> Floats:
        """Return the posterior mean (subject, region) of rates of change without scan error."""
        rates = build_true_rates(
            self._build_conditioner(self._select_rows(cohort, subjects, labels))
        )
        total = np.zeros_like(rates.residual)
        for vector in self._vectors:
            rates.conditioner.state.vector[:] = vector
            compute_true_rates(rates, NO_RANDOMNESS)
            total += rates.rows[:, -total.shape[1] :]
        return mix_pairs(total / len(self), self.parameters.pairs)

    def _select_rows(
        self, cohort: Cohort, subjects: Integers, labels: Integers, weights: Floats | None = None
    ) -> SubjectRows:
        return select_subject_rows(cohort, subjects, labels, self.parameters.pairs, weights)

    def _count_cells(self, rows: SubjectRows) -> Integers:
        return self.parameters.means.shape[-1] - np.diff(rows.gap_start)

    def _build_conditioner(self, rows: SubjectRows) -> Conditioner:
        state = build_state(self._layout.unpack(np.empty(self._layout.width)))
        return build_conditioner(state, rows, build_factorisation(state.noise, state.loadings))

    def _compute_log_densities(self, rows: SubjectRows, cores: int = 1) -> Floats:
        parts = make_slices(len(self), _BLOCK_SIZE // 8 // max(len(rows.group), 1))
        return np.vstack(
            map_in_threads(lambda x: self._evaluate(rows, x, _NO_AXES)[1], parts, cores)
        )

    def _evaluate(self, rows: SubjectRows, draws: slice, axes: Floats) -> tuple[Evaluation, Floats]:
        """Return the kernel's outputs under `draws`, and the log densities."""
        conditioner, vectors = self._build_conditioner(rows), self._vectors[draws]
        slot_count, factor_count, _ = conditioner.woodbury.root.shape
        sizes = {"draw": len(vectors), "subject": len(rows.group), "axis": axes.shape[2]}
        sizes |= {"slot": slot_count, "factor": factor_count}
        evaluate_subjects(
            result := Evaluation(sizes, conditioner=conditioner, vectors=vectors, axes=axes)
        )
        mixture = self.parameters.mixture[draws]
        radial = mixture.compute_log_density(result.distance, self._count_cells(rows))
        return result, radial - result.log_determinant / 2
