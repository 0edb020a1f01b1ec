"""The shape of a subject's distribution, given its location and its scale matrix."""

from typing import Any, Self

import numpy as np

from groupfa.models.runtime.arrays import Floats


class ScaleMixture:
    """A subject is normal with covariance Σ / weight. In this base class every weight is 1.

    The first axis of every array is that of the draws. `distance` is the squared Mahalanobis
    distance under Σ, over `cell_count` observed cells.
    """

    is_normal = True

    def __getitem__(self, draws: Any) -> Self:
        return self

    @property
    def variance_ratio(self) -> Floats:
        """A cell's variance over its squared scale, by draw. It may be infinite."""
        return np.ones(1)

    def compute_log_density(self, distance: Floats, cell_count: np.ndarray) -> Floats:
        """Return the log density (draw, subject), but for its term -log|2πΣ| / 2."""
        return -distance / 2

    def compute_weight_moments(self, distance: Floats, cell_count: np.ndarray) -> Floats:
        """Return the posterior means (2, draw, subject) of the weight and of its reciprocal."""
        return np.ones((2, *distance.shape))

    def compute_cdf(self, residuals: Floats) -> Floats:
        """Return the distribution function at cells' `residuals`, in units of their scales."""
        from scipy.special import ndtr

        return ndtr(residuals)

    def to_normal_scores(self, residuals: Floats) -> Floats:
        """Return the normal quantiles of such `residuals`, which have no axis of draws."""
        return residuals

    def draw_weights(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return prior draws of the weight, which broadcast to `shape`."""
        return np.ones(())
