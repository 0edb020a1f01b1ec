"""Prior distributions. Each gives its PyMC form, its density, its draws and its description."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from groupfa.models.runtime.arrays import Floats


class Prior(ABC):
    """The prior of one variable."""

    @abstractmethod
    def build(self, name: str, dims: tuple[str, ...]) -> Any:
        """Add the variable to the current PyMC model, and return it."""

    @abstractmethod
    def compute_log_density(self, values: Floats) -> Floats:
        """Return the log density (draw,) of `values` (draw, ...). A flat prior's is zero."""

    @abstractmethod
    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Return draws of `shape`."""

    @abstractmethod
    def describe(self) -> str:
        """Return the distribution as a methods section writes it."""


@dataclass(frozen=True, eq=False)
class Normal(Prior):
    """N(0, scale²), which is flat if `scale` is infinite. Optimisers begin at `start`."""

    scale: float
    start: Floats | None = None

    def build(self, name: str, dims: tuple[str, ...]) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        if self.start is None and np.isfinite(self.scale):
            return pm.Normal(name, 0, self.scale, dims=dims)
        family = partial(pm.Normal.dist, 0, self.scale) if np.isfinite(self.scale) else pm.Flat.dist
        point = np.zeros(()) if self.start is None else self.start
        return pm.CustomDist(
            name,
            dist=lambda size: family(size=size),
            support_point=lambda _, size: pt.broadcast_to(point, size),
            dims=dims,
        )

    def compute_log_density(self, values: Floats) -> Floats:
        return _sum_gaussian_log_density(values, self.scale, 1)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return rng.normal(0, self.scale, shape)

    def describe(self) -> str:
        return f"N(0, SD {self.scale:.3g})"


@dataclass(frozen=True)
class HalfNormal(Prior):
    """|N(0, scale²)|, which is flat if `scale` is infinite."""

    scale: float

    def build(self, name: str, dims: tuple[str, ...]) -> Any:
        import pymc as pm

        if np.isinf(self.scale):
            return pm.HalfFlat(name, dims=dims)
        return pm.HalfNormal(name, self.scale, dims=dims or None)

    def compute_log_density(self, values: Floats) -> Floats:
        return _sum_gaussian_log_density(values, self.scale, 2)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return np.abs(rng.normal(0, self.scale, shape))

    def describe(self) -> str:
        return f"half-normal({self.scale:.3g})"


@dataclass(frozen=True)
class Gamma(Prior):
    """The gamma distribution of a scalar."""

    shape: float
    rate: float

    def build(self, name: str, dims: tuple[str, ...]) -> Any:
        import pymc as pm

        return pm.Gamma(name, self.shape, self.rate)

    def compute_log_density(self, values: Floats) -> Floats:
        from scipy.special import gammaln

        constant = self.shape * np.log(self.rate) - gammaln(self.shape)
        return constant + (self.shape - 1) * np.log(values) - self.rate * values

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return rng.gamma(self.shape, 1 / self.rate, shape)

    def describe(self) -> str:
        return f"gamma({self.shape:g}, rate {self.rate:g})"


@dataclass(frozen=True, eq=False)
class Dirichlet(Prior):
    """The Dirichlet distribution of a vector."""

    concentration: Floats

    def build(self, name: str, dims: tuple[str, ...]) -> Any:
        import pymc as pm

        return pm.Dirichlet(name, self.concentration, dims=dims)

    def compute_log_density(self, values: Floats) -> Floats:
        from scipy.special import gammaln, xlogy  # scipy.stats refuses an entry that rounds to 0

        constant = gammaln(self.concentration.sum()) - gammaln(self.concentration).sum()
        return constant + xlogy(self.concentration - 1, values).sum(axis=1)

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return rng.dirichlet(self.concentration, shape[:-1])

    def describe(self) -> str:
        shown = self.concentration if np.ptp(self.concentration) else self.concentration[:1]
        return f"Dirichlet({', '.join(f'{value:.3g}' for value in shown)})"


def _sum_gaussian_log_density(values: Floats, scale: float, multiplier: int) -> Floats:
    """`multiplier` is 2 for a half-normal. This makes no copy of `values`, as scipy.stats would."""
    if np.isinf(scale):
        return np.zeros(len(values))
    flat = values.reshape(len(values), -1)
    constant = np.log(multiplier / (scale * np.sqrt(2 * np.pi)))
    return flat.shape[1] * constant - np.vecdot(flat, flat) / (2 * scale**2)
