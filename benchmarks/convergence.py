"""Default settings on the twin over ten seeds: each K, then each switch at K=3."""

import time
import warnings

import numpy as np
from variants import list_twin_variants

import groupfa as gfa

if __name__ == "__main__":
    warnings.simplefilter("ignore", gfa.ConvergenceWarning)
    cases = {f"K={k}": (gfa.twin(), k, {}) for k in range(1, 7)}
    cases |= {
        name: (cohort, 3, own)
        for name, (cohort, own) in list_twin_variants().items()
        if name != "paper"
    }
    for name, (cohort, factors, switches) in cases.items():
        seconds, failures = [], []
        for seed in range(10):
            before = time.perf_counter()
            tree = gfa.fit(cohort, factors, seed=seed, progress=False, **switches)
            seconds.append(time.perf_counter() - before)
            failures += [] if tree.attrs["converged"] else [f"seed {seed}: {tree.attrs['verdict']}"]
        timing = f"median {np.median(seconds):.1f} s, longest {max(seconds):.1f} s"
        print(
            f"{name}: {10 - len(failures)} of 10 converged; {timing}",
            *failures,
            sep="\n  ",
            flush=True,
        )
