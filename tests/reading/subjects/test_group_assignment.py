import numpy as np
from reading.assertions import assert_refused, get_group_sizes

from groupfa.reading import describe, read


def test_plus_and_minus_are_groups(use_case):
    use_case("plus-and-minus-labels")
    assert get_group_sizes(read("t.csv", "amyloid")) == {"-": 30, "+": 24}
    named = read("t.csv", "amyloid", groups={"neg": "-", "pos": "+"})
    assert (get_group_sizes(named), len(named.set_aside)) == ({"neg": 30, "pos": 24}, 6)
    assert len(read("t.csv", where="amyloid == -").subjects) == 30


def test_group_order_ignores_row_order_and_spelling(table):
    table.loc[[0, 4], "dx"] = ["ad", "AD "]
    for seed in range(3):
        cohort = read(table.sample(frac=1, random_state=seed), "dx")
        assert (cohort.groups, cohort.counts.tolist()) == (("CN", "MCI", "AD"), [15, 30, 15])
    chosen = read(table, "dx", groups=["AD", "MCI"], reference="mci")
    assert (chosen.groups, chosen.reference, len(chosen.set_aside)) == (("AD", "MCI"), 1, 15)
    assert read(table.assign(dx=[2.0, 10.0, 1.0] * 20), "dx").groups == ("1", "2", "10")


def test_blank_diagnoses_and_probabilities(table):
    table.loc[:1, "dx"] = [None, "n/a"]
    assert read(table, "dx").set_aside.subject.tolist() == ["000", "001"]
    assert read(table, "dx", undiagnosed="infer").labels[:3].tolist() == [-1, -1, 1]
    table.loc[0, ["a", "c", "m"]] = [0.7, 0.1, 0.2]
    columns = {"AD": "a", "CN": "c", "MCI": "m"}
    cohort = read(table, "dx", probabilities=columns)
    np.testing.assert_allclose(cohort.probabilities[:2], [[0.1, 0.2, 0.7], [np.nan] * 3])
    assert describe(cohort).startswith(f"Subjects: {len(cohort.subjects)} (")
    table.loc[0, "a"] = 70
    with assert_refused("invalid_probabilities", subjects=["000"]):
        read(table, "dx", probabilities=columns)
