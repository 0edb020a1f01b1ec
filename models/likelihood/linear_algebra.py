"""Small dense linear algebra, in place. At these sizes a LAPACK call costs more than the work."""

import math

from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.compilation import inline_step, step
from groupfa.models.runtime.simd import add_four_scaled, add_scaled, fill_vector, sum_products


@step
def clear_rows(target: Floats) -> None:
    for i in range(len(target)):
        fill_vector(target[i], 0.0)


@step
def sum_squares(rows: Floats) -> float:
    total = 0.0
    for i in range(len(rows)):
        total += sum_products(rows[i], rows[i])
    return total


@step
def sum_logs(values: Floats) -> float:
    """Return the sum of logs, taking one only when the running product nears overflow."""
    total, product = 0.0, 1.0
    for value in values:
        product *= value
        if not 1e-200 < product < 1e200:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@inline_step
def add_weighted_rows(target: Floats, factor: float, weights: Floats, rows: Floats) -> None:
    """Add `factor * weights @ rows[-len(weights):]` to `target`."""
    unrolled_count, skipped = weights.size & ~3, len(rows) - weights.size
    for i in range(0, unrolled_count, 4):  # four rows take little longer than one
        p, q = factor * weights[i], factor * weights[i + 1]
        r, s = factor * weights[i + 2], factor * weights[i + 3]
        if p or q or r or s:
            j = skipped + i
            add_four_scaled(target, p, rows[j], q, rows[j + 1], r, rows[j + 2], s, rows[j + 3])
    for i in range(unrolled_count, weights.size):
        if weights[i]:
            add_scaled(target, factor * weights[i], rows[skipped + i])


@step
def factorise_cholesky(matrix: Floats, size: int, softness: float) -> float:
    """Factorise the leading lower triangle of order `size`, and return half its log determinant.

    A positive `softness` keeps every pivot positive, smoothly, even for an indefinite matrix.
    """
    half_log_determinant = 0.0
    for j in range(size):
        for i in range(j, size):
            value = matrix[i, j]
            for k in range(j):
                value -= matrix[i, k] * matrix[j, k]
            if i > j:
                matrix[i, j] = value / matrix[j, j]
            elif softness > 0:
                matrix[j, j] = math.sqrt((value + math.sqrt(value**2 + 4 * softness**2)) / 2)
            else:
                matrix[j, j] = math.sqrt(value)
        half_log_determinant += math.log(matrix[j, j])
    return half_log_determinant


@step
def solve_lower(root: Floats, vector: Floats) -> None:
    """Replace `vector` by root^-1 vector, where `root` is lower triangular."""
    for i in range(vector.size):
        value = vector[i]
        for k in range(i):
            value -= root[i, k] * vector[k]
        vector[i] = value / root[i, i]


@step
def solve_upper(root: Floats, vector: Floats) -> None:
    """Replace `vector` by root^-T vector, where `root` is lower triangular."""
    for i in range(vector.size - 1, -1, -1):
        value = vector[i]
        for k in range(i + 1, vector.size):
            value -= root[k, i] * vector[k]
        vector[i] = value / root[i, i]
