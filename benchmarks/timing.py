"""Stopwatches. Run as a script, this times the command that follows."""

import os
import resource
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from statistics import median

GROUPFA = Path(sys.executable).with_name("groupfa")


def time_call(call, *arguments, **keywords):
    """The wall time of one call, and its result."""
    before = time.perf_counter()
    result = call(*arguments, **keywords)
    return time.perf_counter() - before, result


def measure_median_time(call, repeats):
    return median(time_call(call)[0] for _ in range(repeats))


def time_process(*words, repeats=1, **environment):
    """A command's median wall time, and the peak memory in GB of its largest process.

    A child starts with its parent's peak, so a small process stands between.
    """
    command, variables = [sys.executable, __file__, *map(str, words)], os.environ | environment
    runs = [subprocess.check_output(command, env=variables).split() for _ in range(repeats)]
    return median(float(seconds) for seconds, _ in runs), max(float(peak) for _, peak in runs)


@cache
def _time_plain_pymc():
    """With one BLAS thread for each chain, and after a run that fills PyTensor's cache."""
    script = sys.executable, Path(__file__).with_name("peers.py")
    limits = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    time_process(*script, 10, **limits)
    return time_process(*script, 1000, **limits)


def compare_with_plain_pymc(rows):
    """A table of processes' seconds and memory, and of their times over the plain script's."""
    import pandas as pd

    table = pd.DataFrame({"plain PyMC": _time_plain_pymc()} | rows, ["seconds", "peak GB"]).T
    return table.astype(float).assign(over_plain=table["seconds"] / _time_plain_pymc()[0])


if __name__ == "__main__":
    seconds = time_call(subprocess.run, sys.argv[1:], stdout=subprocess.DEVNULL, check=True)[0]
    print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)
