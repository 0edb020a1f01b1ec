"""Hard cohorts and rough treatment end with an answer or an honest verdict."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from error_codes import index_by_code
from examples import build_simple_structure, simulate_two_groups

import groupfa as gfa
from groupfa.analysis.diagnostics.verdict import list_fit_notes
from groupfa.analysis.fit.serialisation import deserialise_specification
from groupfa.api.model_arguments import build_specification
from groupfa.models.inference.gibbs import Sampler
from groupfa.models.inference.problem import Problem


def simulate_half_missing():
    cohort = simulate_two_groups((150, 100), regions=10)
    gaps = np.random.default_rng(0).random(cohort.values.shape) < 0.5
    return replace(cohort, values=np.where(gaps, np.nan, cohort.values))


CASES = {
    "a variance at zero": lambda: simulate_two_groups(noise_variance=[1e-12] + [0.4] * 5),
    "near-collinear regions": lambda: simulate_two_groups(noise_variance=[1e-5] * 2 + [0.4] * 4),
    "groups of 2 and 3": lambda: simulate_two_groups((3, 2)),
    "more regions than subjects": lambda: simulate_two_groups((8, 7), regions=40),
    "20 groups": lambda: gfa.simulate(
        {"loadings": build_simple_structure(), "noise_variance": 0.4}, [15] * 20, seed=0
    ),
    "half the cells missing": simulate_half_missing,
}


@pytest.mark.filterwarnings("ignore::groupfa.ConvergenceWarning")
@pytest.mark.parametrize("noise", ["shared", "free"])
@pytest.mark.parametrize("name", CASES)
def test_hard_cohorts_finish_without_nan(name, noise):
    cohort = CASES[name]()
    point = gfa.estimate(cohort, 2, seed=0, starts=5, iterations=30, noise=noise)
    tree = gfa.fit(cohort, 2, seed=0, noise=noise, max_sweeps=20_000, progress=False)
    assert np.isfinite(point["log_likelihood"])
    for group in ("posterior", "subjects", "log_likelihood"):
        assert all(np.isfinite(values).all() for values in tree[group].data_vars.values())
    assert tree.attrs["converged"] or noise == "free"
    if name == "a variance at zero":
        groups = {name: group.to_dataset() for name, group in tree.children.items()}
        regions = index_by_code(list_fit_notes(deserialise_specification(tree), groups))[
            "noise_near_zero"
        ]["regions"]
        assert regions[0].split()[0] == "region1"


def test_ctrl_c_stops_compiled_sampling(interruptible):
    """Uninterrupted, these sweeps would take hours."""
    sampler = Sampler(
        Problem(build_specification(simulate_two_groups(), 2, None, {})),
        np.random.default_rng(0),
        4,
        2,
        False,
    )
    before = set(threading.enumerate())
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        sampler.draw(10, 10**9)
    timer.join()
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:  # tqdm's monitor may remain
            thread.join(30)
            assert not thread.is_alive()


@pytest.fixture
def read_only_install(tmp_path):
    """A file named __pycache__ blocks the cache even for root, whom permissions do not stop."""
    package = tmp_path / "site" / "groupfa"
    shutil.copytree(
        Path(gfa.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in list(package.glob("**/")):
        (folder / "__pycache__").touch()
    return os.environ | {"PYTHONPATH": str(package.parent), "NUMBA_CACHE_DIR": ""}


@pytest.mark.slow
def test_kernels_and_pymc_run_with_no_writable_cache_directory(read_only_install, tmp_path):
    (tmp_path / "home").touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    script = (
        "import groupfa, numpy; from groupfa.analysis.alignment.rotation import solve_varimax; "
        "[getattr(groupfa, name) for name in groupfa.__all__]; "
        "groupfa.build_model(groupfa.twin(), 1); print(solve_varimax(numpy.eye(2)).trace())"
    )
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=read_only_install | homes, capture_output=True, check=True)
    assert float(done.stdout) == pytest.approx(2)
    assert done.stderr.count(b"NUMBA_CACHE_DIR") == 1


@pytest.mark.slow
def test_two_first_runs_at_once_from_an_install_that_cannot_be_written(read_only_install, tmp_path):
    environment = read_only_install | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    command = [
        sys.executable,
        "-c",
        "import sys, groupfa.cli as c; sys.exit(c.main())",
        "demo",
        "--no-report",
        "--seed",
        "1",
        "--out",
    ]
    runs = [subprocess.Popen([*command, tmp_path / name], env=environment) for name in "ab"]
    assert [run.wait() for run in runs] == [0, 0]
    assert (tmp_path / "a" / "loadings.csv").read_text() == (
        tmp_path / "b" / "loadings.csv"
    ).read_text()
    assert list((tmp_path / "cache").glob("**/*.nbi"))
