"""The cores and memory that this process may use.

SLURM and systemd limit a job in a nested control group. joblib and Dask read only the outermost
group, and psutil reads none.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def count_usable_cores() -> int:
    """Return the number of cores that this process's affinity and CPU quotas allow."""
    from joblib import cpu_count

    quotas = [
        *_read_limits("", "cpu.max"),
        *_read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([cpu_count(), *(math.ceil(quota / period) for quota, period in quotas)])


def get_memory_limit() -> int:
    """Return the machine's memory in bytes, or the smallest control group limit below it."""
    import psutil

    limits = [*_read_limits("", "memory.max"), *_read_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _read_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in `files`, for each enclosing control group that sets a limit.

    Version 1 has a hierarchy for each controller. Version 2 has one, whose name is blank.
    """
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        innermost = Path(name.lstrip("/"))
        for group in (innermost, *innermost.parents):
            # A container sees only some of its groups, and "max" or -1 stands for no limit.
            with suppress(OSError, ValueError):
                text = " ".join((_GROUPS / controller / group / f).read_text() for f in files)
                numbers = [int(word) for word in text.split()]
                if min(numbers) > 0:
                    yield numbers
