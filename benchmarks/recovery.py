"""At the twin's sizes: does the ladder recommend the truth, and how often do checks cry wolf?

The truth has 15 regions and two factors, with loadings of 0.7 and unit variances.
"""

from collections import Counter
from dataclasses import replace

import numpy as np
from cohorts import SIZES, build_simple_structure
from studies import open_study

import groupfa as gfa
from groupfa.search.ladder_structures import DEFAULT_STRUCTURES

PAIRS = tuple((2 * i, 2 * i + 1) for i in range(7))
EQUIVALENT_STRUCTURES = {
    "partial pooling": "group loadings",
    "partial pooling, paired": "paired noise",
}


def build_true_parameters(rung, rng):
    """Each rung adds one clear effect to a simpler one."""
    parameters = build_simple_structure(15, 2)
    if rung != "pooled":
        parameters["means"] = np.outer([0, -0.8, -1.2], np.ones(15))
    if rung not in ("pooled", "group means"):
        spread = 0.25 if rung == "partial pooling" else 0.4
        parameters["loadings"] = parameters["loadings"] + rng.normal(0, spread, (3, 15, 2))
    if rung == "paired noise":
        parameters |= {"pairs": PAIRS, "pair_correlation": 0.5}
    if rung == "separate":
        parameters["noise_variance"] = np.outer([1, 2, 3], parameters["noise_variance"])
    return parameters


def simulate_cohort(rung, seed):
    return gfa.simulate(
        build_true_parameters(rung, np.random.default_rng([seed, 1])), SIZES, seed=seed
    )


def find_recommendation(rung, seed):
    cohort = replace(simulate_cohort(rung, seed), pairs=PAIRS)
    table = gfa.ladder(cohort, [1, 2, 3], seed=seed, cores=1, progress=False, draws=500)
    row = table[table["recommended"]].iloc[0]
    return EQUIVALENT_STRUCTURES.get(row["structure"], row["structure"]), int(row["factors"])


def list_failed_checks(seed):
    tree = gfa.fit(simulate_cohort("group loadings", seed), 2, seed=seed, cores=1, progress=False)
    return set(gfa.check(tree, cores=1).failed["check"])


if __name__ == "__main__":
    with open_study(__doc__, ["ladder", "alarms"]) as (names, run):
        for rung in DEFAULT_STRUCTURES if "ladder" in names else ():
            chosen = Counter(run(find_recommendation, [rung], 20))
            right = chosen[EQUIVALENT_STRUCTURES.get(rung, rung), 2]
            print(f"{rung}: {right} of {chosen.total()} right; {dict(chosen)}", flush=True)
        if "alarms" in names:
            failed = run(list_failed_checks, [], 400)
            kinds = Counter(check for checks in failed for check in checks)
            print(f"alarms in {sum(map(bool, failed))} of {len(failed)} cohorts: {dict(kinds)}")
