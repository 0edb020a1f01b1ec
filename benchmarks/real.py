"""Real tables with default settings: does each seed converge, and to the same posterior?

A mode that one search missed or misweighed shows as a large z between seeds, in the means of the
noise variances. Name tables to run only those.
"""

import sys
import time
import warnings

import arviz as az
import numpy as np
from cohorts import DATA, read_abide, read_aomic

import groupfa as gfa

SEEDS = 3
CLASSIC, ENIGMA = DATA / "classic", DATA / "enigma"
TABLES = {
    "aomic": (read_aomic, range(1, 8)),
    "aomic-thickness": (
        lambda: read_aomic("lh_aparc_thickness.tsv", "rh_aparc_thickness.tsv"),
        (3, 6),
    ),
    "aomic-148": (lambda: read_aomic("lh_a2009s_volume.tsv", "rh_a2009s_volume.tsv"), (4,)),
    "abide-15": (lambda: read_abide(regions=None, incomplete="keep"), range(2, 7)),
    "enigma": (
        lambda: gfa.read(ENIGMA / "metr1_SubVol.csv", "Dx", clinical=ENIGMA / "cov.csv"),
        (2, 4),
    ),
    "wine": (lambda: gfa.read(CLASSIC / "wine27.csv", "Type", regions="*"), (2, 3, 4, 5, 6)),
    "holzinger": (
        lambda: gfa.read(CLASSIC / "HolzingerSwineford1939.csv", "school", regions="x*"),
        (2, 3, 4),
    ),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", gfa.ConvergenceWarning)
    for name in sys.argv[1:] or TABLES:
        cohort = TABLES[name][0]()
        for factors in TABLES[name][1]:
            before = time.perf_counter()
            trees = [gfa.fit(cohort, factors, seed=seed, progress=False) for seed in range(SEEDS)]
            seconds = (time.perf_counter() - before) / SEEDS
            draws = [tree.posterior.to_dataset()["noise_variance"] for tree in trees]
            mean, error = (
                np.array(x)
                for x in zip(*((d.mean(["chain", "draw"]), az.mcse(d)) for d in draws), strict=True)
            )
            z = np.abs(mean - mean[:, None]) / np.hypot(error, error[:, None])
            print(
                f"{name}, K={factors}: {sum(tree.attrs['converged'] for tree in trees)} of {SEEDS} "
                "converged, "
                f"largest z {z.max():.1f}, modes {[tree.modes.sizes['mode'] for tree in trees]}, "
                f"{seconds:.1f} s each",
                flush=True,
            )
