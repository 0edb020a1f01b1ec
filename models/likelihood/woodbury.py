"""Each group's covariance L L' + Ψ, in the form that the Woodbury identity needs."""

import math

from groupfa.models.likelihood.linear_algebra import (
    add_weighted_rows,
    factorise_cholesky,
    solve_lower,
    sum_logs,
)
from groupfa.models.runtime.arrays import Floats, Floats1D, Floats2D, Floats3D
from groupfa.models.runtime.compilation import inline_step, step
from groupfa.models.runtime.records import Record, zeros
from groupfa.models.runtime.simd import (
    add_scaled,
    set_combination,
    set_quotient,
    set_scaled,
    sum_products,
    sum_weighted_products,
)

LOG_TWO_PI = math.log(2 * math.pi)


class WoodburyFactorisation(Record):
    noise: Floats2D  # (G, D): the input Ψ
    loadings: Floats3D  # (G, K, D): the input L'
    precision: Floats2D = zeros("group", "region")  # Ψ^-1
    scaled: Floats3D = zeros("group", "factor", "region")  # L' Ψ^-1
    inner: Floats3D = zeros("group", "factor", "factor")  # R = I + L' Ψ^-1 L
    root: Floats3D = zeros("slot", "factor", "factor")  # of R; slot G is for a row with gaps
    gain: Floats3D = zeros("group", "factor", "region")  # root^-1 L' Ψ^-1
    log_determinant: Floats1D = zeros("group")  # log |2π (L L' + Ψ)|
    residual: Floats1D = zeros("region")  # of the current row
    score: Floats1D = zeros("factor")  # that row's root^-1 L' Ψ^-1 residual


def build_factorisation(noise: Floats, loadings: Floats) -> WoodburyFactorisation:
    """Allocate the factorisation of these arrays, which it reads anew at each update."""
    sizes = dict(zip(("group", "factor", "region"), loadings.shape, strict=True))
    return WoodburyFactorisation(sizes | {"slot": len(noise) + 1}, noise=noise, loadings=loadings)


@step
def factorise_group(woodbury: WoodburyFactorisation, g: int) -> None:
    _, factor_count, region_count = woodbury.loadings.shape
    loadings, scaled, root = woodbury.loadings[g], woodbury.scaled[g], woodbury.root[g]
    set_quotient(woodbury.precision[g], 1.0, woodbury.noise[g])
    for k in range(factor_count):
        set_scaled(scaled[k], loadings[k], woodbury.precision[g])
        for m in range(k + 1):
            entry = sum_products(scaled[k], loadings[m]) + (1.0 if k == m else 0.0)
            woodbury.inner[g, k, m] = root[k, m] = entry
    log_determinant = 2 * factorise_cholesky(root, factor_count, 0.0) + region_count * LOG_TWO_PI
    woodbury.log_determinant[g] = log_determinant + sum_logs(woodbury.noise[g])
    for k in range(factor_count):
        pivot = 1 / root[k, k]
        set_scaled(woodbury.gain[g, k], pivot, scaled[k])
        for m in range(k):
            add_scaled(woodbury.gain[g, k], -pivot * root[k, m], woodbury.gain[g, m])


@inline_step
def subtract_mean(row: Floats, location: Floats, g: int, residual: Floats) -> None:
    """Set `residual` to a row of group `g`, less what its design predicts."""
    design_width = row.size - residual.size
    set_combination(residual, 1.0, row[design_width:], -row[0], location[g])
    if design_width > 1:
        add_weighted_rows(residual, -1.0, row[1:design_width], location)


@inline_step
def project_residual(woodbury: WoodburyFactorisation, g: int, slot: int) -> float:
    """Set `score` from `residual`, and return the residual's squared Mahalanobis distance."""
    score, residual = woodbury.score, woodbury.residual
    gain = woodbury.gain[g] if slot == g else woodbury.scaled[g]
    distance = sum_weighted_products(residual, residual, woodbury.precision[g])
    for k in range(score.size):
        score[k] = sum_products(residual, gain[k])
    if slot != g:
        solve_lower(woodbury.root[slot], score)
    for k in range(score.size):
        distance -= score[k] ** 2
    return distance
