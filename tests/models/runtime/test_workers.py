import io
import os
import signal
import threading
import time

import pandas as pd
import pytest
import xarray as xr
from threadpoolctl import threadpool_info, threadpool_limits

import groupfa as gfa
from groupfa.models.runtime import progress, resources, threads, workers


def test_checks_do_not_depend_on_the_cores(wide):
    one, three = (gfa.check(wide, cores=cores) for cores in (1, 3))
    pd.testing.assert_frame_equal(one.table, three.table, check_exact=True)
    xr.testing.assert_equal(one.pit, three.pit)


@pytest.mark.slow
def test_a_process_that_grows_is_replaced_in_silence(recwarn):
    def hoard(job):
        vars(os).setdefault("hoard", []).append(b"x" * 400_000_000)
        time.sleep(1.1)  # loky looks once a second
        return job, os.getpid()

    jobs, processes = zip(*workers.Workers(2).collect(hoard, range(8), processes=True), strict=True)
    assert jobs == tuple(range(8))
    assert len(set(processes)) > 2
    assert not recwarn.list


def test_ctrl_c_stops_the_refits_that_are_running(wide, monkeypatch, interruptible):
    from groupfa.models.inference import gibbs

    started, ended, sample_chain = (
        threading.Semaphore(0),
        threading.Semaphore(0),
        gibbs.sample_chain,
    )

    def endless(chain, mode_map, schedule, *rest):
        started.release()
        try:
            return sample_chain(chain, mode_map, schedule._replace(thin=10**9), *rest)
        finally:
            ended.release()

    def interrupt():
        if started.acquire(timeout=60) and started.acquire(timeout=60):
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(gibbs, "sample_chain", endless)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        gfa.loo(wide, cores=2)
    assert ended.acquire(timeout=60)
    assert ended.acquire(timeout=60)


def test_the_last_of_overlapping_calls_restores_blas():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threads.limit_blas_threads():  # loads every BLAS
        first, second = threads.limit_blas_threads(), threads.limit_blas_threads()
    with threadpool_limits(2, "blas"):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {1}
        second.__exit__(None, None, None)
        assert counts() == {2}


def test_an_error_while_waiting_does_not_wait_for_the_threads():
    release, started = threading.Event(), []

    def work(part):
        started.append(part)
        release.wait(60)

    def interrupt():
        raise KeyboardInterrupt

    begun = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        threads.map_in_threads(work, range(5), 1, on_poll=interrupt)
    assert time.monotonic() - begun < 30
    release.set()
    assert started in ([], [0])


V1 = {
    "memory/slurm/memory.limit_in_bytes": "1000000",
    "memory/slurm/job/memory.limit_in_bytes": "9223372036854771712",
    "cpu/slurm/cpu.cfs_quota_us": "-1",
    "cpu/slurm/cpu.cfs_period_us": "100000",
    "cpu/slurm/job/cpu.cfs_quota_us": "250000",
    "cpu/slurm/job/cpu.cfs_period_us": "100000",
}
V2 = {
    "slurm/memory.max": "1000000",
    "slurm/job/memory.max": "max",
    "slurm/cpu.max": "max 100000",
    "slurm/job/cpu.max": "250000 100000",
}


@pytest.mark.parametrize(
    ("membership", "files", "limited"),
    [
        ("4:memory:/slurm/job\n2:cpu,cpuacct:/slurm/job\n0::/", V1, True),
        ("0::/slurm/job", V2, True),
        ("0::/docker/unseen", {"memory.max": "1000000", "cpu.max": "250000 100000"}, True),
        ("0::/another/job", V2, False),
    ],
)
def test_cores_and_memory_honour_control_groups(tmp_path, monkeypatch, membership, files, limited):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    assert threads.resolve_core_count(None) == (3 if limited else 64)
    assert (resources.get_memory_limit() == 1_000_000) == limited


@pytest.mark.parametrize("watched", [True, False])
def test_a_long_step_is_named_on_a_terminal_only(monkeypatch, watched):
    screen = io.StringIO()
    screen.isatty = lambda: watched
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(progress, "DISPLAY_DELAY_SECONDS", 0.01)
    with progress.show_status("Thinking"), progress.show_status("Counting"):
        for _ in range(1000 if watched else 50):
            time.sleep(0.01 * (not screen.getvalue()))
    assert ("Thinking: 00:" in screen.getvalue()) == watched
    assert "Counting" not in screen.getvalue()
