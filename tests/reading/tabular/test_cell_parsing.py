import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from reading.assertions import assert_refused

from groupfa.reading.tabular.cell_parsing import parse_numbers


@given(st.lists(st.integers(1, 10**9), min_size=1, max_size=8), st.sampled_from([",.", ".,", " ,"]))
def test_thousands_separators_keep_value(cents, marks):
    cells = [f"{n / 100:,.2f}".translate(str.maketrans(",.", marks)) for n in cents]
    np.testing.assert_allclose(parse_numbers(pd.Series(cells))[0], np.array(cents) / 100)


def test_ambiguous_comma_is_refused():
    cells = pd.Series(["2,451", "2,804"], name="x")
    with assert_refused("ambiguous_decimal_mark", value="2,451"):
        parse_numbers(cells)
    assert parse_numbers(cells, ",")[0].tolist() == [2.451, 2.804]
    assert parse_numbers(cells, ".")[0].tolist() == [2451, 2804]
