"""Rotations of stacks of loading matrices, each (region, factor)."""

import math

import numpy as np

from groupfa.models.runtime.arrays import Floats, Floats1D, Floats3D
from groupfa.models.runtime.compilation import kernel, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import add_product, set_combination, set_scaled, sum_products

_PROMAX_POWER = 4
_MAX_VARIMAX_SWEEPS, _VARIMAX_TOLERANCE = 200, 1e-4


class _VarimaxArrays(Record):
    columns: Floats3D  # (matrix, factor, region)
    rotations: Floats3D  # (matrix, factor, factor), transposed
    ones: Floats1D
    u: Floats1D = zeros("region")  # Kaiser's x² - y²
    v: Floats1D = zeros("region")  # x y
    scratch: Floats1D = zeros("scratch")


def solve_procrustes(loadings: Floats, target: Floats) -> Floats:
    """The orthogonal T that brings each `loadings @ T` nearest to the target."""
    left, _, right = np.linalg.svd(loadings.mT @ target)
    return left @ right


def solve_varimax(loadings: Floats) -> Floats:
    """The orthogonal T at the nearest maximum of varimax, with Kaiser's normalisation."""
    *lead, regions, factors = loadings.shape
    columns = np.array(_normalise_rows(loadings).mT, order="C").reshape(-1, factors, regions)
    turns = np.tile(np.eye(factors), (len(columns), 1, 1))
    _rotate_pairs(
        _VarimaxArrays(
            {"region": regions, "scratch": max(regions, factors)},
            columns=columns,
            rotations=turns,
            ones=np.ones(regions),
        )
    )
    return turns.mT.reshape(*lead, factors, factors)


def solve_promax(loadings: Floats) -> Floats:
    """The T that takes varimax loadings to a promax pattern, whose factors have unit variance.

    The factors' correlation matrix is the inverse of T' T.
    """
    normalised = _normalise_rows(loadings)
    target = normalised * np.abs(normalised) ** (_PROMAX_POWER - 1)
    transform = np.linalg.solve(normalised.mT @ normalised, normalised.mT @ target)
    variance = (np.linalg.inv(transform) ** 2).sum(axis=-1)
    return transform * np.sqrt(variance)[..., None, :]


def compute_congruence(one: Floats, other: Floats) -> Floats:
    """Tucker's coefficient between matching columns."""
    pairs = ((one, other), (one, one), (other, other))
    cross, first, second = (np.einsum("...dk,...dk->...k", *pair) for pair in pairs)
    return cross / np.sqrt(first * second)


def _normalise_rows(loadings: Floats) -> Floats:
    return loadings / np.sqrt(np.einsum("...k,...k->...", loadings, loadings) + 1e-300)[..., None]


@kernel
def _rotate_pairs(work: _VarimaxArrays) -> None:
    """Run Kaiser's method: rotate each pair of factors by its best angle until none moves."""
    matrix_count, factor_count, _ = work.columns.shape
    for index in range(matrix_count):
        for _ in range(_MAX_VARIMAX_SWEEPS):
            max_angle = 0.0
            for k in range(factor_count):
                for m in range(k):
                    angle = _compute_varimax_angle(
                        work, work.columns[index, k], work.columns[index, m]
                    )
                    max_angle = max(max_angle, abs(angle))
                    _rotate_rows(
                        work.columns[index, k], work.columns[index, m], angle, work.scratch
                    )
                    _rotate_rows(
                        work.rotations[index, k], work.rotations[index, m], angle, work.scratch
                    )
            if max_angle < _VARIMAX_TOLERANCE:
                break


@step
def _compute_varimax_angle(work: _VarimaxArrays, x: Floats, y: Floats) -> float:
    u, v = work.u, work.v
    set_scaled(u, x, x)
    add_product(u, -1.0, y, y)
    set_scaled(v, x, y)
    u_sum, v_sum = sum_products(u, work.ones), 2 * sum_products(v, work.ones)
    sine = 4 * sum_products(u, v) - 2 * u_sum * v_sum / x.size
    cosine = sum_products(u, u) - 4 * sum_products(v, v) - (u_sum**2 - v_sum**2) / x.size
    return math.atan2(sine, cosine) / 4


@step
def _rotate_rows(first: Floats, second: Floats, angle: float, scratch: Floats) -> None:
    cos, sin, previous = math.cos(angle), math.sin(angle), scratch[: first.size]
    set_scaled(previous, 1.0, first)
    set_combination(first, cos, previous, sin, second)
    set_combination(second, cos, second, -sin, previous)
