"""How often `estimate` reaches each reference maximum within 0.02, over many seeds."""

import json
import time

import numpy as np
from cohorts import DATA

import groupfa as gfa

SEEDS = 30
SWITCHES = {
    "maximum": {},
    "maximum_paired": {"paired": True},
    "maximum_shared_loadings": {"loadings": "shared"},
    "maximum_all_shared": {"loadings": "shared", "means": "shared"},
    "maximum_free_noise": {"noise": "free"},
    "maximum_scaled_loadings": {"loadings": "scaled"},
    "maximum_shared_loadings_one_own_factor": {"loadings": "shared", "own_factors": 1},
}


def iter_cases():
    known, classic = json.loads((DATA.parent / "reference.json").read_text()), DATA / "classic"
    for kind, switches in SWITCHES.items():
        yield f"twin {switches}", gfa.twin(), known["oasis1_twin"][kind], switches
    pupils, own = classic / "HolzingerSwineford1939.csv", known["HolzingerSwineford1939"]
    yield "Holzinger", gfa.read(pupils, "school", regions="x*"), own["maximum"], {}
    aged = gfa.read(pupils, "school", regions="x*", covariates=["ageyr"])
    yield "Holzinger with age", aged, own["with_covariate_ageyr"]["maximum"], {}
    yield (
        "wine",
        gfa.read(classic / "wine27.csv", "Type", regions="*"),
        known["wine27"]["maximum"],
        {},
    )
    yield (
        "bfi",
        gfa.read(classic / "bfi.csv", "gender", regions="[ACENO][1-5]"),
        known["bfi"]["lavaan"],
        {},
    )


if __name__ == "__main__":
    for name, cohort, maxima, switches in iter_cases():
        for factors, expected in maxima.items():
            before = time.perf_counter()
            points = [
                gfa.estimate(cohort, int(factors), priors="flat", seed=s, **switches)
                for s in range(SEEDS)
            ]
            gaps = np.array([float(point["log_likelihood"]) - expected for point in points])
            print(
                f"{name}, K={factors}: {(np.abs(gaps) < 0.02).sum()} of {SEEDS}, "
                f"gaps {gaps.min():+.3f} to {gaps.max():+.3f}, "
                f"{(time.perf_counter() - before) / SEEDS:.2f} s each",
                flush=True,
            )
