import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from groupfa.models.likelihood.linear_algebra import add_weighted_rows
from groupfa.models.runtime.simd import add_product, set_root_quotient, sum_weighted_products


@numba.njit
def apply(target, roots, a, b):
    add_product(target, 2.0, a, b)
    set_root_quotient(roots, a, b)
    return sum_weighted_products(target, a, b)


@given(st.integers(0, 40), st.integers(0, 2**16))
def test_every_length_matches_numpy_and_stays_in_bounds(size, seed):
    target, roots, a, b = rows = np.random.default_rng(seed).uniform(0.5, 2, (4, size + 9))
    expected = rows.copy()
    expected[:2, :size] = (target + 2 * a * b)[:size], (a / np.sqrt(b))[:size]
    total = apply(target[:size], roots[:size], a, b)
    np.testing.assert_allclose(rows, expected)
    np.testing.assert_allclose(total, (target * a * b)[:size].sum())


@numba.njit
def combine(target, weights, rows):
    add_weighted_rows(target, -2.0, weights, rows)


@given(st.integers(0, 20), st.integers(0, 13), st.integers(0, 3), st.integers(0, 2**16))
def test_the_last_rows_are_combined_whatever_their_number(size, count, skipped, seed):
    rng = np.random.default_rng(seed)
    target, rows = rng.normal(size=size), rng.normal(size=(skipped + count, size))
    weights = rng.normal(size=count) * (rng.random(count) < rng.random())
    expected = target - 2 * weights @ rows[skipped:]
    combine(target, weights, rows)
    np.testing.assert_allclose(target, expected, atol=1e-12)


def test_an_array_of_another_type_is_refused():
    rows = np.ones((4, 8), dtype=np.float32)
    with pytest.raises(numba.TypingError):
        apply(rows[0, :4], *rows[1:])
    assert (rows == 1).all()
