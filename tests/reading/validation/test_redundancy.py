import numpy as np
import pytest
from reading.assertions import assert_refused

from groupfa.reading import read


def test_uninformative_region_in_site_is_refused(table):
    west = table.site == "west"
    with assert_refused("region_constant_in_level", level="west", columns=["Brain-Stem"]):
        read(table.assign(**{"Brain-Stem": table["Brain-Stem"].mask(west, 21000)}), "dx")
    table.loc[west, "Brain-Stem"] = np.nan
    assert len(read(table, "dx").subjects) == 60
    with assert_refused("region_absent_in_level", level="west", columns=["Brain-Stem"]):
        read(table, "dx", covariates="site")


@pytest.mark.parametrize(
    ("column", "code", "count"),
    [
        (lambda t: 3000, "constant_region", 1),
        (lambda t: t["Left-Hippocampus"], "duplicate_region", 2),
        (lambda t: t["Left-Hippocampus"] + t["Right-Hippocampus"], "region_is_sum", 3),
    ],
)
def test_redundant_regions_are_refused(table, column, code, count):
    with assert_refused(
        code, columns=["Left-Caudate", "Left-Hippocampus", "Right-Hippocampus"][:count]
    ):
        read(table.assign(**{"Left-Caudate": column}), "dx")
