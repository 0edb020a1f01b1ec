"""Whole processes on the twin, beside a plain PyMC script."""

import os
import signal
import subprocess
import time

import peers
from timing import GROUPFA, compare_with_plain_pymc, time_call, time_process


def run_benchmark(folder):
    common = peers.TWIN, "--group", "diagnosis", "--seed", 1, "--overwrite", "--out", folder
    fit = GROUPFA, "fit", *common, "--factors", 3
    rows = {
        "--help": time_process(GROUPFA, "--help", repeats=5),
        "fit --no-report": time_process(*fit, "--no-report", repeats=5),
        "the same, compiling": time_process(*fit, "--no-report", NUMBA_CACHE_DIR=f"{folder}/cold"),
        "fit": time_process(*fit, repeats=3),
        "analyse": time_process(GROUPFA, "analyse", *common),
        "from Ctrl-C to exit": (_time_interruption(folder), None),
    }
    return compare_with_plain_pymc(rows)


def _time_interruption(folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    long = "--draws", "50000", "--tails", "student"
    child = subprocess.Popen([GROUPFA, "demo", *long, "--out", folder / "stopped"])
    time.sleep(5)
    os.kill(child.pid, signal.SIGINT)
    seconds, status = time_call(child.wait)
    assert status == 130
    return seconds
