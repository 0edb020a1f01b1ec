"""Run a simulation study's repeats on the local cores, or on a Dask cluster."""

import argparse
import sys
import warnings
from contextlib import contextmanager
from functools import partial

import cloudpickle
import cohorts

import groupfa as gfa
from groupfa.models.runtime.workers import open_workers


@contextmanager
def open_study(description, cases):
    """Parse the command line. Yields the cases to run, and a function that runs their repeats."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(cases)}")
    parser.add_argument("--repeats", type=int, help="default: each case's own")
    parser.add_argument("--cores", type=int)
    parser.add_argument("--cluster", help="the address of a Dask scheduler")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    for module in (cohorts, sys.modules[__name__]):  # a cluster cannot import these
        cloudpickle.register_pickle_by_value(module)
    with open_workers(options.cores, options.cluster) as workers:

        def run(repeat, arguments, usual):
            """`repeat(*arguments, seed)` for each seed from 0."""
            work = partial(_run_without_warnings, repeat, *arguments)
            return workers.collect(work, range(options.repeats or usual), processes=True)

        yield options.cases or list(cases), run


def _run_without_warnings(repeat, *arguments):
    with warnings.catch_warnings(action="ignore", category=gfa.ConvergenceWarning):
        return repeat(*arguments)
