import nibabel
import numpy as np
import pandas as pd
import pytest
from reading.assertions import assert_refused

from groupfa.reading import read
from groupfa.reading.tabular import limits


@pytest.mark.parametrize("limit", ["SUBJECTS", "REGIONS", "GROUPS", "COLUMNS"])
def test_limits_are_enforced(table, tmp_path, monkeypatch, limit):
    table.to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(limits, f"MAX_{limit}", 2)
    with assert_refused("limit_exceeded", limit=2):
        read(tmp_path / "t.csv", "dx")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx", "site.json", "aseg.nii.gz"])
def test_file_larger_than_memory_is_refused(table, tmp_path, monkeypatch, name):
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_parquet(tmp_path / "t.parquet")
    table.to_excel(tmp_path / "t.xlsx", index=False)
    (tmp_path / "site.json").write_text(" " * 1000)
    voxels = np.full((10, 10, 10), 17, dtype=np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), tmp_path / "aseg.nii.gz")
    monkeypatch.setattr(limits, "get_memory_limit", lambda: 4000)
    with assert_refused("insufficient_memory", path=str(tmp_path / name)):
        read(tmp_path / name)


def test_short_cells_count_as_eight_bytes(tmp_path, monkeypatch):
    pd.DataFrame(np.ones((1000, 20), int)).add_prefix("x").to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(
        limits, "get_memory_limit", lambda: 10 * (tmp_path / "t.csv").stat().st_size
    )
    with assert_refused("insufficient_memory"):
        read(tmp_path / "t.csv")
