"""Split one computation over threads, and limit those of BLAS."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import cache

from threadpoolctl import ThreadpoolController

from groupfa.models.runtime.errors import require_count
from groupfa.models.runtime.resources import count_usable_cores

POLL_INTERVAL_SECONDS = 0.1  # on Windows, Ctrl-C is only noticed between waits


def resolve_core_count(cores: int | None) -> int:
    """Validate the option `cores`. None means all that this process may use."""
    if cores is None:
        return count_usable_cores()
    require_count("cores", cores, 1)
    return cores


def map_in_threads[J, R](
    function: Callable[[J], R],
    items: Sequence[J],
    cores: int,
    on_poll: Callable[[], object] | None = None,
) -> list[R]:
    """Return `function(item)` for each item. NumPy and the kernels release the GIL.

    With `on_poll`, the calling thread does none of the work, so it can call that and handle Ctrl-C.
    An exception does not wait for running items. joblib would add 10 ms of polling to each call.
    """
    if on_poll is None and min(cores, len(items)) <= 1:
        return list(map(function, items))
    pool = ThreadPoolExecutor(cores)
    try:
        futures = [pool.submit(function, item) for item in items]
        pending = set(futures)
        while pending:
            finished, pending = wait(pending, POLL_INTERVAL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
            if on_poll is not None:
                on_poll()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def make_slices(count: int, size: int) -> list[slice]:
    """Cover `count` items with slices of max(size, 1). `size` must not depend on the core count."""
    return [slice(start, start + max(size, 1)) for start in range(0, count, max(size, 1))]


class _BlasLimit:
    """A reference-counted limit: BLAS has one for the process, so the last caller restores it."""

    def __init__(self) -> None:
        self._lock, self._caller_count, self._stack = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._caller_count:
                self._stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                self._stack.close()


_BLAS_LIMIT = _BlasLimit()


def limit_blas_threads() -> _BlasLimit:
    """Limit BLAS to one thread in a `with` block. On small matrices, more only slow the chains."""
    return _BLAS_LIMIT


@cache
def _get_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (its own BLAS must be loaded to be found)

    return ThreadpoolController()
