import numpy as np

from groupfa.reading import read


def test_unused_columns_are_parsed_as_if_used(table, tmp_path):
    expected = {
        "score": ([1.5, 2.5, 999] * 20, [1.5, 2.5, np.nan] * 20),
        "plain": ([1.5, None, 3] * 20, [1.5, np.nan, 3] * 20),
        "with_text": (["1", "2", "refused"] * 20, [1, 2, np.nan] * 20),
        "postcode": (["007", "010", "120"] * 20,) * 2,
        "word": (["a", "b", "c"] * 20,) * 2,
        "spelling": (["yes", "yes", "Yes "] * 20, ["yes"] * 60),
    }
    table.assign(**{name: cells for name, (cells, _) in expected.items()}).to_csv(
        tmp_path / "t.csv", index=False
    )
    clinical = read(tmp_path / "t.csv", "dx").clinical
    for name, (_, values) in expected.items():
        np.testing.assert_array_equal(clinical[name].tolist(), values)
