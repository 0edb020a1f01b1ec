"""Intervals for aligned loadings, when every group has the same three factors on 15 regions.

The truth is either simple, with loadings of 0.7 and 0, or the twin's shared loadings. With the
wrong K only the contrasts have a truth.
"""

import numpy as np
from cohorts import SIZES, build_simple_structure
from studies import open_study

import groupfa as gfa
from groupfa.analysis.alignment.factor_matching import match_factors
from groupfa.analysis.base.draw_summaries import subtract_reference
from groupfa.analysis.contrasts.differences import compute_simultaneous_bands

BOTH = (SIZES, {"a": 30, "b": 30})
CASES = {  # the truth, the sizes, K, the rotation and the repeats
    "simple": ("simple", BOTH, 3, "varimax", 500),
    "twin": ("twin", BOTH, 3, "varimax", 500),
    "procrustes": ("simple", BOTH, 3, "procrustes", 500),
    "too-few": ("simple", [SIZES], 2, "varimax", 200),
    "too-many": ("simple", [SIZES], 4, "varimax", 200),
}


def build_true_parameters(truth):
    if truth == "simple":
        return build_simple_structure(15, 3)
    point = gfa.estimate(gfa.twin(), 3, loadings="shared", seed=0)
    return {"loadings": point.loadings.values[0], "noise_variance": point.noise_variance.values}


def run_repeat(truth, sizes, factors, rotation, seed):
    cohort = gfa.simulate(truth, sizes, seed=seed)
    tree = gfa.fit(cohort, factors, rotation=rotation, seed=seed, cores=1, progress=False)
    loadings = tree.posterior.to_dataset()["loadings"]
    table = compute_simultaneous_bands([subtract_reference(loadings, cohort.groups[0])], 0.95)
    result = {
        "converged": tree.attrs["converged"],
        "contrasts excluding zero": ((table["lower"] > 0) | (table["upper"] < 0)).mean(),
        "any band alarm": ((table["band_lower"] > 0) | (table["band_upper"] < 0)).any(),
    }
    if factors == 3:
        true = truth["loadings"]
        true = true @ match_factors(true, loadings.values.mean(axis=(0, 1, 2)))
        low, high = np.quantile(loadings, [0.025, 0.975], axis=(0, 1))
        covered = (low < true) & (true < high)
        result["coverage"] = covered.mean(axis=(1, 2))
        result["of loadings under 0.4"] = covered[:, np.abs(true) < 0.4].mean(axis=1)
    return result


if __name__ == "__main__":
    with open_study(__doc__, CASES) as (names, run):
        for name in names:
            truth, cohorts, factors, rotation, repeats = CASES[name]
            for sizes in cohorts:
                results = run(
                    run_repeat, [build_true_parameters(truth), sizes, factors, rotation], repeats
                )
                print(f"{name}, {list(sizes.values())}, {len(results)} repeats, in percent")
                for key in results[0]:
                    values = 100 * np.array([result[key] for result in results], dtype=float)
                    mean, error = values.mean(axis=0), values.std(axis=0) / len(values) ** 0.5
                    print(f"  {key}: {mean.round(1)} ± {error.round(1)}", flush=True)
