import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from error_codes import assert_command_refused, raises_code
from examples import DATA_DIRECTORY

import groupfa as gfa
from groupfa.analysis.fit import single_precision
from groupfa.analysis.fit.serialisation import OUTDATED_MODEL_NOTE
from groupfa.cli import main
from groupfa.io.atomic_output import Output
from groupfa.io.manifests import RESULTS_OUTPUT

RELEASED = DATA_DIRECTORY / "format-1.nc"
READING = ["--group", "diagnosis", "--regions", "*Hippocampus", "*Amygdala"]
QUICK = ["--factors", "1", "--chains", "1", "--draws", "10", "--seed", "0", "--no-report"]
WRITTEN = (0, 3)  # so few draws do not converge
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, links and resource limits")


def run_main(*words):
    return main([str(word) for word in words])


def read_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def write_staged_files(folder, files, overwrite=True, earlier=()):
    output = Output(folder, RESULTS_OUTPUT, overwrite)
    with output.lock(0), output.stage(earlier) as scratch:
        write_files(scratch, files)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "table.csv"
    gfa.twin_table().iloc[::2].to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def results(table):
    assert run_main("fit", table, *READING, *QUICK, "--out", table.parent / "out") in WRITTEN
    return table.parent / "out"


@pytest.mark.parametrize("seed", range(3))
def test_every_command_leaves_foreign_files_unchanged(table, results, tmp_path, seed):
    """Seed 0 has no clash, so that the commands also run to their ends."""
    rng = np.random.default_rng(seed)
    bystanders = ["slopes.csv", "figures/groupfa-x.png", "fits/mine.nc", ".writing-of-mine/a.txt"]
    ours = [name for name in read_files(results) if name[0] != "."]
    ours += ["prepared.csv", "flags.csv", "comparison.csv", "fit-shareable.nc"]
    singles = ["new.csv", "fake.csv", "site.json"]
    names = [*bystanders, *rng.choice(ours, 3 * seed, replace=False), *singles[: 2 * seed]]
    kinds = [b"", rng.bytes(200), table.read_bytes(), b"{}", b"subject,reason\nmine,too\n"]
    write_files(tmp_path, {name: kinds[rng.integers(len(kinds))] for name in names})
    before = read_files(tmp_path)
    commands = {
        "inspect": [table, *READING, "--out", tmp_path],
        "fit": [table, *READING, *QUICK, "--shareable", "--out", tmp_path],
        "demo": [*QUICK, "--out", tmp_path],
        "compare": [table, *READING, *QUICK, "--structures", "pooled", "--out", tmp_path],
        "predict": [results, table, "--out", tmp_path / "new.csv"],
        "simulate": [results, "--out", tmp_path / "fake.csv"],
        "summarise": [table, *READING, "--out", tmp_path / "site.json"],
    }
    statuses = [run_main(name, *words, "--overwrite") for name, words in commands.items()]
    assert before.items() <= read_files(tmp_path).items()
    assert (2 in statuses) == (seed > 0)


@posix
def test_no_input_is_replaced_however_it_is_spelt(table, results, tmp_path, monkeypatch):
    out = Path(shutil.copytree(results, tmp_path / "out"))
    monkeypatch.chdir(tmp_path)
    assert run_main("simulate", out, "--out", "fake.csv") == 0
    Path("soft.csv").symlink_to("fake.csv")
    Path("hard.csv").hardlink_to("fake.csv")
    Path("alias").symlink_to(out)
    before = read_files(tmp_path)
    attempts = [
        *(
            ["predict", out, source, "--out", "fake.csv"]
            for source in ("soft.csv", "hard.csv", "out/../fake.csv", "fak*.csv")
        ),
        ["predict", out, table, "--clinical", "fake.csv", "--out", tmp_path / "fake.csv"],
        ["predict", "alias", table, "--out", "out/fit.nc"],
        ["simulate", "out/fit.nc", "--out", "alias/fit.nc"],
        ["fit", table, "--clinical", "alias/subjects.csv", *READING, *QUICK, "--out", out],
    ]
    for words in attempts:
        assert_command_refused([*words, "--overwrite"], "output_is_input")
    with raises_code("output_is_input"):
        gfa.save(gfa.load("alias"), out / "fit.nc", subjects=False, overwrite=True)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["manuscript.docx", "checks.csv", "figures/groupfa-loadings.pdf"])
def test_a_clash_with_the_report_is_refused_before_the_fit(tmp_path, monkeypatch, name):
    write_files(tmp_path, {name: "mine"})
    monkeypatch.setattr("groupfa.api.fitting.fit", None)
    assert_command_refused(
        ["demo", "--out", tmp_path, "--overwrite"], "output_not_owned", path=tmp_path / name
    )


def test_an_edited_result_is_refused_before_the_fit(table, results, tmp_path, monkeypatch):
    out = Path(shutil.copytree(results, tmp_path / "out"))
    (out / "loadings.csv").write_text((out / "loadings.csv").read_text().replace("0", "1", 1))
    monkeypatch.setattr("groupfa.api.fitting.fit", None)
    words = ["fit", table, *READING, *QUICK, "--out", out, "--overwrite"]
    assert_command_refused(words, "output_modified", path=out / "loadings.csv")


def test_whatever_is_staged_is_tracked_and_an_edited_file_is_the_users(tmp_path):
    write_staged_files(tmp_path, {"a.docx": "1", "deep/er/b.tex": "1", "c.csv": "1"})
    with raises_code("output_exists"):
        write_staged_files(tmp_path, {"a.docx": "2"}, overwrite=False)
    (tmp_path / "c.csv").write_text("edited")
    write_staged_files(tmp_path, {"a.docx": "2"}, earlier=["a.docx", "deep/er/b.tex", "c.csv"])
    after = read_files(tmp_path)
    assert {n: c for n, c in after.items() if n[0] != "."} == {"a.docx": b"2", "c.csv": b"edited"}
    with raises_code("output_modified"):
        write_staged_files(tmp_path, {"a.docx": "3", "c.csv": "3"})
    assert read_files(tmp_path) == after


def test_ctrl_c_while_files_move_does_not_mix_two_runs(tmp_path, monkeypatch):
    write_staged_files(tmp_path, dict.fromkeys("abc", "old"))
    replace, calls = os.replace, []

    def interrupted_once(*paths):
        calls.append(paths)
        if len(calls) == 3:
            raise KeyboardInterrupt
        replace(*paths)

    monkeypatch.setattr(os, "replace", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        write_staged_files(tmp_path, dict.fromkeys("abc", "new"))
    assert {(tmp_path / name).read_text() for name in "abc"} == {"new"}


def test_first_release_directory_is_refused_and_its_fit_still_opens(table, tmp_path):
    files = {"fit.nc": RELEASED.read_bytes(), "set_aside.csv": b"subject,reason\n"}
    write_files(tmp_path, files)
    for words in (["fit", table, *READING, *QUICK], ["inspect", table, *READING]):
        assert_command_refused([*words, "--out", tmp_path, "--overwrite"], "output_not_owned")
    assert read_files(tmp_path) == files
    with pytest.warns(UserWarning, match=OUTDATED_MODEL_NOTE):
        gfa.save(gfa.load(tmp_path), tmp_path / "new" / "fit.nc")
    assert gfa.load(tmp_path / "new").posterior.sizes["group"] == 3


def test_inspect_then_fit_in_one_folder(table, tmp_path, capsys):
    assert run_main("inspect", table, *READING, "--where", "age > 60", "--out", tmp_path) == 0
    assert len(capsys.readouterr().out.splitlines()) < 20
    assert len((tmp_path / "set_aside.csv").read_text().splitlines()) > 60
    assert run_main("fit", table, *READING, *QUICK, "--out", tmp_path) in WRITTEN
    assert (tmp_path / "prepared.csv").exists()
    assert not (tmp_path / "set_aside.csv").exists()  # this fit set nobody aside


def test_a_second_run_is_kept_out_of_a_folder(table, results, tmp_path):
    with Output(tmp_path, RESULTS_OUTPUT, overwrite=True).lock(0):
        words = ["fit", table, *READING, *QUICK, "--out", tmp_path, "--overwrite"]
        assert_command_refused(words, "output_locked")
        assert run_main("simulate", results, "--out", tmp_path / "fake.csv") == 0
    assert not (tmp_path / "fit.nc").exists()


@posix
@pytest.mark.parametrize(("name", "in_finaliser"), [("SIGTERM", True), ("SIGHUP", False)])
def test_a_signal_leaves_nothing(table, tmp_path, monkeypatch, name, in_finaliser):
    class Finalised:
        def __del__(self):
            signal.raise_signal(number)

    def write(_, path):
        path.write_text("rows")
        Finalised() if in_finaliser else signal.raise_signal(number)
        for _ in range(1000):
            time.sleep(0.01)

    number = getattr(signal, name)
    before = signal.signal(number, signal.SIG_DFL)
    monkeypatch.setattr("groupfa.io.atomic_output.write_csv", write)
    try:
        assert run_main("inspect", table, *READING, "--out", tmp_path / "a" / "b") == 128 + number
        assert signal.getsignal(number) is signal.SIG_DFL
    finally:
        signal.signal(number, before)
    assert not list(tmp_path.iterdir())


def run_in_subprocess(prelude, *words, **environment):
    script = f"import os, resource, sys\nfrom groupfa.cli import main\n{prelude}\nsys.exit(main())"
    command = [sys.executable, "-c", script, *map(str, words)]
    return subprocess.run(command, capture_output=True, env=os.environ | environment)


@posix
@pytest.mark.slow
def test_what_a_killed_run_leaves_goes_with_the_next(table, results, tmp_path):
    kill = "import groupfa.io.atomic_output as w; w.write_csv = lambda *_: os.kill(os.getpid(), 9)"
    run_in_subprocess(kill, "fit", table, *READING, *QUICK, "--out", tmp_path)
    assert len(list(tmp_path.rglob("fit.nc"))) == 1
    assert run_main("simulate", results, "--out", tmp_path / "fake.csv") == 0
    assert {path.name for path in tmp_path.iterdir()} == {"fake.csv", ".fake.csv.groupfa"}


@posix
@pytest.mark.slow
def test_no_room_is_one_line(table, results, tmp_path):
    out = Path(shutil.copytree(results, tmp_path / "out"))
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))"
    done = run_in_subprocess(limit, "fit", table, *READING, *QUICK, "--out", out, "--overwrite")
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert f"[Errno {errno.EFBIG}]".encode() in done.stderr
    assert read_files(out) == read_files(results)


@posix
@pytest.mark.slow
def test_output_in_an_encoding_that_lacks_a_letter(tmp_path):
    gfa.twin_table().replace({"AD": "CDR≥0.5"}).to_csv(tmp_path / "t.csv", index=False)
    done = run_in_subprocess("", "inspect", tmp_path / "t.csv", *READING, PYTHONIOENCODING="cp1252")
    assert done.returncode == 0
    assert rb"CDR\u22650.5: 25" in done.stdout


def get_load_error_code(path):
    with pytest.raises(gfa.InputError) as error:
        gfa.load(path)
    assert "\n" not in str(error.value)
    return error.value.code


def test_damage_anywhere_is_found(results, tmp_path):
    whole, path = (results / "fit.nc").read_bytes(), tmp_path / "fit.nc"
    for start in range(0, len(whole), 8192):
        path.write_bytes((whole[:start] + bytes(65536))[: len(whole)] + whole[start + 65536 :])
        assert get_load_error_code(path) in ("fit_damaged", "not_a_netcdf_file")
    for damaged in (whole[:-5000], whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]):
        path.write_bytes(damaged)
        assert get_load_error_code(path) == "fit_damaged"


@pytest.mark.slow
def test_other_programs_open_a_fit_and_can_save_it_again(results, tmp_path):
    tree = xr.load_datatree(results / "fit.nc")
    tree["mine"] = xr.Dataset({"x": 1})
    tree.to_netcdf(tmp_path / "fit.nc")
    assert "mine" in gfa.load(tmp_path).children
    with raises_code("output_not_owned"):
        gfa.save(gfa.load(results), tmp_path / "fit.nc", overwrite=True)


def test_foreign_and_locked_files_are_not_called_damaged(results, tmp_path):
    fcntl = pytest.importorskip("fcntl")
    weather = xr.Dataset(
        {"t": ("t", [1], {"units": "days since never"})}, attrs={"format_version": 1}
    )
    weather.to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    assert get_load_error_code(tmp_path / "other.nc") == "not_a_saved_fit"
    (tmp_path / "text.nc").write_text("text")
    assert get_load_error_code(tmp_path / "text.nc") == "not_a_netcdf_file"
    with Path(shutil.copy(results / "fit.nc", tmp_path)).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert get_load_error_code(tmp_path) == "fit_locked"


def test_a_large_fit_takes_half_the_space_and_opens_unchanged(twin, tmp_path, monkeypatch):
    cohort, sizes, stored = twin.select(np.arange(0, 403, 4)), [], []
    for large in (np.inf, 0):
        monkeypatch.setattr(single_precision, "_MAX_FLOAT64_BYTES", large)
        tree = gfa.fit(cohort, 1, seed=0, progress=False)
        gfa.save(tree, path := tmp_path / f"{large}.nc")
        with h5py.File(path) as file:
            sizes.append(file["posterior/loadings"].nbytes)
            names = "posterior/loadings", "posterior/communality", "log_likelihood/measurements"
            stored.append(sum(file[name].id.get_storage_size() for name in names))
        loaded = gfa.load(path)
        xr.testing.assert_identical(loaded["posterior"].dataset, tree["posterior"].dataset)
        assert loaded.attrs["fingerprint"] == tree.attrs["fingerprint"]
    assert sizes[0] == 2 * sizes[1]
    assert stored[0] > 2 * stored[1]


def test_unsupported_suffix_is_refused_before_any_work(table, results, tmp_path):
    for name in ("x.pdf", "x.doc", "x"):
        with raises_code("unsupported_suffix", supported=[".html", ".htm", ".docx", ".tex"]):
            gfa.report(gfa.load(results), tmp_path / name)
    for words in (["predict", results, table], ["simulate", results]):
        assert_command_refused([*words, "--out", tmp_path / "x.xlsx"], "unsupported_suffix")
    assert not list(tmp_path.iterdir())


@posix
@pytest.mark.slow
def test_signal_does_not_wait_for_an_uninterruptible_thread():
    """The thread stands for one that is compiling, and would run for a minute before exiting."""
    prelude = """
import threading, time, groupfa.cli.commands.inspect as command
def run(_):
    threading.Thread(target=lambda: (time.sleep(60), os._exit(1))).start()
    os.kill(os.getpid(), 15)
    time.sleep(60)
command.run_command = run"""
    assert run_in_subprocess(prelude, "inspect", "table.csv").returncode == 128 + signal.SIGTERM
