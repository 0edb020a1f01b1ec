"""Draws of the parameters as arrays: their moments, and measurements simulated from them."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from groupfa.models.base.scale_mixture import ScaleMixture
from groupfa.models.data.pairing import Pairs, mix_pairs, to_mixed_noise, to_regional_noise
from groupfa.models.runtime.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class Parameters:
    """Every array but `pairs` has the draws on its first axis. Index the record to select some.

    Attributes:
        loadings: (draw, group, region, factor), of uncorrelated factors, the common ones first.
        axes: (draw, group, reported factor, factor), which maps their scores to those of the
            reported factors.
        means, noise_variance: (draw, group, region).
        effects: (draw, covariate, region).
        pair_correlation: (draw, group, pair), of the noise of each of `pairs`.
        proportions: (draw, group).
        confusion: (draw, true group, recorded group), or None if the records are trusted.
        mixture: unless it `is_normal`, the variances and covariances here are squared scales.
        scan_error, shared_error: for rates of change, the variances (draw, region) of one scan's
            error, which are of sums and differences for pairs, and its loadings (draw, region,
            error factor). The moments below are then those of the true rates.
    """

    loadings: Floats
    axes: Floats
    means: Floats
    noise_variance: Floats
    effects: Floats
    pair_correlation: Floats
    proportions: Floats
    pairs: Pairs
    shared_error: Floats
    scan_error: Floats | None = None
    confusion: Floats | None = None
    mixture: ScaleMixture = field(default_factory=ScaleMixture)

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, draws: slice | Integers) -> Self:
        arrays = {name: x for name, x in vars(self).items() if name != "pairs" and x is not None}
        return replace(self, **{name: x[draws] for name, x in arrays.items()})

    @property
    def common_variance(self) -> Floats:
        """The diagonal of L L', (draw, group, region)."""
        return np.einsum("sgdk,sgdk->sgd", self.loadings, self.loadings)

    @property
    def variance(self) -> Floats:
        """The diagonal of `covariance`."""
        return self.common_variance + self.noise_variance

    @property
    def covariance(self) -> Floats:
        """L L' + Ψ, (draw, group, region, region)."""
        return self.compute_covariance_rows(slice(None))

    @property
    def mixed_variance(self) -> Floats:
        """The noise variances of the pairs' sums and differences, in which Ψ is diagonal."""
        return to_mixed_noise(self.noise_variance, self.pair_correlation, self.pairs)

    @property
    def error_variance(self) -> Floats:
        """The diagonal of one scan's error covariance E, (draw, region)."""
        shared = (self.shared_error**2).sum(axis=-1)
        if self.scan_error is None:
            return shared
        return shared + to_regional_noise(self.scan_error, self.pairs)[0]

    def compute_covariance_rows(self, rows: slice) -> Floats:
        """Return some rows of `covariance`."""
        block = self.loadings[:, :, rows] @ self.loadings.mT
        regions, (left, right) = np.arange(block.shape[-1]), self.pairs.T
        pair_covariance = self.pair_correlation * self.noise_variance[..., left]
        entries = np.concatenate([self.noise_variance, pair_covariance, pair_covariance], axis=-1)
        row, column = np.r_[regions, left, right], np.r_[regions, right, left]
        kept = np.isin(row, regions[rows])
        block[..., row[kept] - regions[rows][0], column[kept]] += entries[..., kept]
        return block

    def select_group(self, group: int) -> Self:
        """Keep only one group's covariance, so that work on it does not grow with the groups."""
        names = "loadings", "noise_variance", "pair_correlation"
        return replace(self, **{name: getattr(self, name)[:, group : group + 1] for name in names})

    def with_scan_error(self, precision: float) -> Self:
        """Return the parameters of the rates as measured with `precision`, scan error included."""
        if self.scan_error is None:
            return self
        mixed = self.mixed_variance + self.scan_error[:, None] / precision
        variance, correlation = to_regional_noise(mixed, self.pairs)
        shared = np.repeat(self.shared_error[:, None], mixed.shape[1], axis=1) / np.sqrt(precision)
        return replace(
            self,
            loadings=np.concatenate([self.loadings, shared], axis=-1),
            axes=self.axes @ np.eye(self.axes.shape[-1], self.axes.shape[-1] + shared.shape[-1]),
            noise_variance=variance,
            pair_correlation=correlation,
            scan_error=None,
            shared_error=self.shared_error[..., :0],
        )

    def compute_means(
        self, labels: Integers, design: Floats, mean_weights: Floats | None = None
    ) -> Floats:
        """Return each subject's mean, (draw, subject, region). `mean_weights` mix the groups'."""
        means = self.means[:, labels] if mean_weights is None else mean_weights @ self.means
        return means + design @ self.effects if design.size else means

    def draw_errors(
        self, labels: Integers, rng: np.random.Generator, precision: Floats | None = None
    ) -> Floats:
        """Return deviations (draw, subject, region) from the mean, of subjects with `labels`.

        Rates of change include scan error if each subject's `precision` is given.
        """
        draw_count, _, region_count, factor_count = self.loadings.shape
        errors = rng.standard_normal((draw_count, len(labels), region_count))
        scores = rng.standard_normal((draw_count, len(labels), factor_count))
        groups, noise_sd = np.unique(labels), np.sqrt(self.mixed_variance)
        for group in groups:
            rows = labels == group if len(groups) > 1 else slice(None)  # a slice avoids copies
            noise = mix_pairs(errors[:, rows] * noise_sd[:, group, None], self.pairs)
            errors[:, rows] = noise + scores[:, rows] @ self.loadings[:, group].mT
        if precision is not None and self.scan_error is not None:
            unique = rng.standard_normal(errors.shape) * np.sqrt(self.scan_error)[:, None]
            shared = rng.standard_normal((draw_count, len(labels), self.shared_error.shape[-1]))
            scan_errors = mix_pairs(unique, self.pairs) + shared @ self.shared_error.mT
            errors += scan_errors / np.sqrt(precision)[:, None]
        if not self.mixture.is_normal:
            errors /= np.sqrt(self.mixture.draw_weights((draw_count, len(labels), 1), rng))
        return errors

    def draw_measurements(
        self,
        labels: Integers,
        design: Floats,
        rng: np.random.Generator,
        mean_weights: Floats | None = None,
        precision: Floats | None = None,
    ) -> Floats:
        """Return measurements (draw, subject, region) of subjects with `labels`."""
        errors = self.draw_errors(labels, rng, precision)
        return errors + self.compute_means(labels, design, mean_weights)
