"""Run independent jobs on this machine's cores, or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from groupfa.models.runtime.cluster import Cluster, connect_to_cluster, submit_calls
from groupfa.models.runtime.threads import limit_blas_threads, resolve_core_count


class Workers(NamedTuple):
    """Where jobs run. Each job carries its own generator, so results do not depend on this."""

    cores: int
    client: Any = None

    def map[J, R](
        self, function: Callable[[J], R], jobs: Iterable[J], *, processes: bool = False
    ) -> Iterator[tuple[int, R]]:
        """Yield each job's index and result, as they finish.

        Local jobs run in threads, which suits compiled code. `processes` take a second or two to
        start, and suit long jobs that spend much of their time in Python.
        """
        from joblib import Parallel, delayed

        calls = [partial(_run_job, function, index, job) for index, job in enumerate(jobs)]
        if self.client is not None:
            yield from submit_calls(self.client, calls)
            return
        run_calls = Parallel(
            max(min(self.cores, len(calls)), 1),
            backend="loky" if processes else "threading",
            return_as="generator_unordered",
            batch_size=1,
            max_nbytes=None,  # memory mapping would write subjects' rows to temporary files
        )
        with limit_blas_threads(), warnings.catch_warnings():
            # loky replaces a process that grew by 300 MB, and a daemonic process runs its jobs
            # itself. Both warn, and neither loses a job.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs|Loky-backed")
            yield from run_calls(delayed(call)() for call in calls)

    def collect[J, R](
        self, function: Callable[[J], R], jobs: Iterable[J], *, processes: bool = False
    ) -> list[R]:
        """Return the results of `map`, in the order of `jobs`."""
        results = dict(self.map(function, jobs, processes=processes))
        return [results[index] for index in range(len(results))]


@contextmanager
def open_workers(cores: int | None, cluster: Cluster = None) -> Iterator[Workers]:
    """Yield the workers for the options `cores` and `cluster`."""
    with nullcontext() if cluster is None else connect_to_cluster(cluster) as client:
        yield Workers(resolve_core_count(cores), client)


def _run_job[J, R](function: Callable[[J], R], index: int, job: J) -> tuple[int, R]:
    with limit_blas_threads():
        return index, function(job)
