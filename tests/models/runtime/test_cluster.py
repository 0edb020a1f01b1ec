import os
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager

import pandas as pd
import pytest
import xarray as xr
from examples import simulate_two_groups

import groupfa as gfa
from groupfa.analysis.loo import cross_validation
from groupfa.cli import main
from groupfa.models.runtime.workers import open_workers


def create_loopback_cluster(workers):
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **options)


@pytest.fixture(scope="module")
def cluster():
    with create_loopback_cluster(2) as cluster:
        yield cluster


@contextmanager
def kill_busy_worker(cluster):
    killed = []

    def kill():
        deadline = time.monotonic() + 60
        while not killed and time.monotonic() < deadline:
            busy = [
                worker.address
                for worker in list(cluster.scheduler.workers.values())
                if any(task.prefix.name.endswith("run_job") for task in list(worker.processing))
            ]
            killed.extend(w.pid for w in cluster.workers.values() if w.worker_address in busy[:1])
            time.sleep(0.05)
        os.kill(killed[0], signal.SIGKILL)

    cluster.wait_for_workers(2)
    killer = threading.Thread(target=kill)
    killer.start()
    yield
    assert not killer.is_alive(), "the work ended before a worker was killed"
    assert killed


def test_a_cluster_that_cannot_be_used_is_refused_before_any_work(
    wide, tmp_path, capsys, monkeypatch
):
    with pytest.raises(gfa.InputError, match="give a Dask client"):
        gfa.loo(wide, cluster=4)
    monkeypatch.setattr("groupfa.models.runtime.cluster.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        assert main(["demo", "--cluster", address, "--out", str(tmp_path / "out")]) == 2
    assert "no Dask scheduler answers" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_ladder_on_dask_gives_the_local_numbers_even_if_a_worker_dies(cluster):
    cohort = simulate_two_groups()
    local = gfa.ladder(cohort, [1, 2], seed=0, cores=2)
    with kill_busy_worker(cluster):
        remote = gfa.ladder(cohort, [1, 2], seed=0, cluster=cluster.scheduler_address)
    pd.testing.assert_frame_equal(remote, local, check_exact=True)


@pytest.mark.slow
def test_a_search_on_dask_gives_the_local_numbers(cluster):
    cohort, fixed = simulate_two_groups(), {"loadings": "shared", "own_factors": 0, "seed": 0}
    local = gfa.analyse(cohort, **fixed)
    remote = gfa.analyse(cohort, cluster=cluster.scheduler_address, **fixed)
    assert remote.attrs["comparison"] == local.attrs["comparison"]


@pytest.mark.slow
@pytest.mark.parametrize("most_refits", [100, 0], ids=["single refits", "k-fold"])
def test_refits_on_dask_give_the_local_numbers_even_if_a_worker_dies(
    wide, cluster, most_refits, monkeypatch
):
    monkeypatch.setattr(cross_validation, "MAX_REFITS", most_refits)
    local = gfa.loo(wide)
    with cluster.get_client() as client, kill_busy_worker(cluster):
        remote = gfa.loo(wide, cluster=client)
    xr.testing.assert_identical(remote.pointwise, local.pointwise)


@pytest.mark.slow
def test_a_job_that_kills_every_worker_ends_the_work_with_a_message(cluster):
    with open_workers(1, cluster.scheduler_address) as workers:
        with pytest.raises(gfa.InputError, match="more memory"):
            workers.collect(lambda job: os.kill(os.getpid(), signal.SIGKILL), [0])
        with pytest.raises(ValueError, match="invalid literal"):
            workers.collect(int, ["a job's own error passes through"])


@pytest.mark.slow
def test_workers_without_this_groupfa_are_refused(tmp_path):
    (tmp_path / "groupfa-99.dist-info").mkdir()
    (tmp_path / "groupfa-99.dist-info" / "METADATA").write_text("Name: groupfa\nVersion: 99\n")
    with create_loopback_cluster(1) as other, other.get_client() as client:
        with open_workers(1, client) as workers:
            assert workers.collect(abs, [-1]) == [1]
        for change in (lambda: sys.path.insert(0, str(tmp_path)), lambda: sys.path.clear()):
            client.run(change)
            with pytest.raises(gfa.InputError, match="does not run groupfa"):
                gfa.ladder(simulate_two_groups(), 1, cluster=client)


@pytest.mark.slow
def test_work_waits_for_a_queued_worker_and_ends_if_the_scheduler_goes(caplog):
    with create_loopback_cluster(0) as queued:
        threading.Timer(11, queued.scale, [1]).start()
        with open_workers(1, queued.scheduler_address) as workers:
            assert "no workers yet" in caplog.text
            results = workers.map(time.sleep, [0, 5, 5])
            assert next(results) == (0, None)
            queued.close()
            with pytest.raises(gfa.InputError, match="scheduler stopped"):
                list(results)
