"""`fits/` never changes a result, and never outlives its cohort. The tables are synthetic."""

import shutil
from pathlib import Path

import h5py
import pandas as pd

import groupfa as gfa
from groupfa.cli import main

CASES = Path(__file__).with_name("cases")
OPTIONS = ["--group", "diagnosis", "--cores", "1", "--seed", "1", "--no-report"]


def run_on_case(command, table, directory, *extra):
    assert main([command, str(CASES / table), *OPTIONS, "--out", str(directory), *extra]) == 0


def test_damaged_entries_are_computed_again(tmp_path, caplog):
    first, second = tmp_path / "first", tmp_path / "second"
    run_on_case("analyse", "input.csv", first)
    entries = sorted(shutil.copytree(first / "fits", second / "fits").iterdir())
    (zeroed,) = second.glob("fits/group-loadings-paired-K-1-*.nc")
    truncated, empty = [path for path in entries if path != zeroed][:2]
    with h5py.File(zeroed) as file:
        offset = file["elpd"].id.get_offset() + 128
    content = zeroed.read_bytes()
    zeroed.write_bytes(content[:offset] + bytes(512) + content[offset + 512 :])
    truncated.write_bytes(truncated.read_bytes()[:3000])
    empty.write_bytes(b"")

    run_on_case("analyse", "input.csv", second)
    expected, table = (pd.read_csv(path / "comparison.csv") for path in (first, second))
    pd.testing.assert_frame_equal(table, expected)
    assert table.query("recommended")["model"].item() == "shared loadings, paired, K=1"
    assert {record.args[0] for record in caplog.records} == {zeroed, truncated, empty}
    assert sorted(second.glob("fits/*")) == entries


def test_overwrite_removes_only_the_entries_of_earlier_runs(tmp_path):
    comparison = ["--factors", "1", "--structures", "pooled"]
    run_on_case("compare", "input.csv", tmp_path, *comparison, "separate")
    (kept,), (damaged,) = tmp_path.glob("fits/pooled*"), tmp_path.glob("fits/separate*")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    run_on_case("compare", "input.csv", tmp_path, *comparison, "--overwrite")
    assert list(tmp_path.glob("fits/*")) == [kept]

    def list_files_with_old_ids():
        files = filter(Path.is_file, tmp_path.rglob("*"))
        return [path for path in files if b"syn-001" in path.read_bytes()]

    assert kept in list_files_with_old_ids()
    gfa.save(gfa.load(tmp_path), tmp_path / "fits" / "mine.nc", subjects=False)
    run_on_case("fit", "other.csv", tmp_path, "--factors", "1", "--overwrite")
    assert list_files_with_old_ids() == []
    assert [path.name for path in tmp_path.glob("fits/*")] == ["mine.nc"]
