"""Run jobs on a Dask cluster.

This uses Dask's own futures. joblib's Dask backend waits for ever on a job that Dask gives up on,
and fails if a queue takes over ten seconds to start the first worker.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any

from groupfa.models.runtime.errors import InputError

type Cluster = Any  # a Dask client, a scheduler's address, or None

CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def connect_to_cluster(cluster: Cluster) -> Iterator[Any]:
    """Yield a client for `cluster`, after checking that it runs this version of groupfa."""
    if find_spec("distributed") is None:
        raise InputError(
            "a cluster needs Dask: install groupfa with its `dask` extra.", "dask_not_installed"
        )
    with ExitStack() as stack:
        if isinstance(cluster, str):
            cluster = stack.enter_context(_connect_to_scheduler(cluster))
        elif not hasattr(cluster, "submit"):
            raise InputError(
                f"cluster is a {type(cluster).__name__}: give a Dask client, such as "
                "cluster.get_client(), or a scheduler's address.",
                "invalid_cluster",
                option="cluster",
            )
        _require_same_release(cluster)
        yield cluster


def submit_calls[R](client: Any, calls: Sequence[Callable[[], R]]) -> Iterator[R]:
    """Yield the results of `calls` as they finish. An exception cancels the remaining ones."""
    from distributed import KilledWorker, as_completed
    from distributed.comm import CommClosedError

    # The data travel inside each call, never scattered, so the scheduler can repeat a lost job.
    futures = [client.submit(call, pure=False) for call in calls]
    try:
        for future in as_completed(futures, loop=client.loop):
            yield future.result()
    except KilledWorker:
        raise InputError(
            "several Dask workers died in turn on one job: give them more memory or more time.",
            "cluster_workers_died",
        ) from None
    except CancelledError, CommClosedError:
        raise InputError(
            "the Dask scheduler stopped, or cancelled the jobs: see its log, and run this again.",
            "cluster_stopped",
        ) from None
    finally:
        for future in futures:
            future.release()


def _connect_to_scheduler(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise InputError(
            f"no Dask scheduler answers at {address!r}: check the address (tcp://HOST:PORT), and "
            "that the scheduler is running.",
            "cluster_unreachable",
            address=address,
        ) from None


def _require_same_release(client: Any) -> None:
    if client.status != "running":
        raise InputError("the Dask client is closed: give one that is running.", "cluster_closed")
    if not client.nthreads():
        logging.getLogger("groupfa").warning("The Dask cluster has no workers yet: waiting.")
    # This call must not import groupfa: a worker that cannot unpickle a job exits silently.
    get_version = partial(version, "groupfa")
    try:
        remote_versions = {
            client.run_on_scheduler(get_version),
            *submit_calls(client, [get_version]),
        }
    except PackageNotFoundError:
        remote_versions = set()
    if remote_versions != {get_version()}:
        raise InputError(
            f"the Dask cluster does not run groupfa {get_version()}: install that version for its "
            "scheduler and its workers.",
            "cluster_version_mismatch",
        )
