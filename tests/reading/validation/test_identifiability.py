import numpy as np
from reading.assertions import assert_refused, get_note

from groupfa.reading import read


def test_disconnected_regions_in_one_group_are_refused(table, regions):
    table.loc[(table.dx == "MCI") & (table.index < 30), regions[:2]] = np.nan
    assert len(read(table, "dx").subjects) == 60
    table.loc[(table.dx == "MCI") & (table.index >= 30), regions[2:]] = np.nan
    with assert_refused("regions_never_together", group="MCI", columns=regions[:2]):
        read(table, "dx")
    assert len(read(table, "dx", accept="regions_never_together").subjects) == 60


def test_pair_that_is_never_together_is_noted(table):
    table.loc[:29, "Left-Hippocampus"] = table.loc[30:, "Right-Hippocampus"] = np.nan
    assert get_note(read(table), "pair_never_together").fields["columns"] == ["Left-Hippocampus"]
