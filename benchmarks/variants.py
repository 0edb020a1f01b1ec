"""Each switch: does it converge, agree with NUTS, and how much faster is it?

NUTS is nutpie on `build_model`, started in the heaviest mode, which it cannot leave. So the two
are compared on the fast sampler's draws in that mode. Name variants to run only those.
"""

import sys

import arviz as az
import numpy as np
import pandas as pd
from cohorts import DATA, add_missing_cells
from peers import compute_min_ess, run_nutpie, stack_rotation_free
from scipy.stats import norm
from threadpoolctl import threadpool_limits

import groupfa as gfa


def list_twin_variants():
    twin, aged, rng = gfa.twin(), gfa.twin(covariates=["age"]), np.random.default_rng(0)
    together = {"loadings": "partial", "noise": "free", "paired": True, "tails": "student"}
    return {
        "paper": (twin, {}),
        "shared-loadings": (twin, {"loadings": "shared"}),
        "partial": (twin, {"loadings": "partial"}),
        "free-noise": (twin, {"noise": "free"}),
        "shared-means": (twin, {"means": "shared"}),
        "covariate": (aged, {}),
        "paired": (twin, {"paired": True}),
        "missing": (add_missing_cells(twin, 40, rng), {}),
        "student": (twin, {"tails": "student"}),
        "scaled": (twin, {"loadings": "scaled"}),
        "own-factor": (twin, {"loadings": "shared", "own_factors": 1}),
        "reliability": (twin, {"reliability": 0.9}),
        "together": (add_missing_cells(aged, 40, rng), together | {"reliability": 0.9}),
    }


def list_other_variants():
    """The cohort, K and the switches of the cases that are not on the twin."""
    table = pd.read_csv(DATA / "abide" / "volumes83.csv").sample(400, random_state=0)
    real = gfa.read(table.iloc[:, :23], "dx", subject="subject", covariates=["age", "sex"])
    visits = gfa.visits_table()
    visits = visits[visits["subject"].isin(visits["subject"].unique()[::3])]  # so that NUTS ends
    return {
        "real-rows": (real, 3, {"paired": True, "tails": "student"}),
        "rates": (gfa.read(visits.iloc[:, :-9], "diagnosis", time="age"), 1, {}),
    }


def measure_variant(cohort, factors, switches):
    gfa.fit(cohort, factors, seed=0, progress=False, **switches)  # loads or compiles the kernels
    tree = gfa.fit(cohort, factors, seed=1, cores=1, progress=False, **switches)
    posterior, modes = tree.posterior.to_dataset(), tree.modes.to_dataset()
    rate = compute_min_ess(posterior) / posterior.attrs["sampling_cpu_time"]

    # Modes far enough apart to trap NUTS are those whose variances differ by over 0.2.
    noise = posterior["noise_variance"].values.reshape(4000, -1)
    inside = np.ones(4000, dtype=bool)
    if modes["weight"].max() < 0.999:
        inside = np.abs(noise - np.median(noise, axis=0)).max(axis=1) < 0.2
    model = gfa.build_model(cohort, factors, **switches)
    with threadpool_limits(1):
        nuts, spent = run_nutpie(model, gfa.starting_values(model, seed=1), 1)

    ours, theirs = stack_rotation_free(posterior), stack_rotation_free(nuts)
    gap = ours.values.reshape(4000, -1)[inside].mean(axis=0) - theirs.mean(["chain", "draw"]).values
    z = np.abs(gap) / np.hypot(az.mcse(ours).values, az.mcse(theirs).values)
    limit = norm.isf(0.001 / 2 / len(z))
    peer = compute_min_ess(nuts) / spent
    return (
        f"converged {tree.attrs['converged']}, in the mode {inside.mean():.3f}; "
        f"largest |z| {z.max():.1f} of {len(z)} (limit {limit:.1f}), rms "
        f"{np.sqrt((z**2).mean()):.2f}; "
        f"ESS/s {rate:.0f} against {peer:.1f}: {rate / peer:.0f} times"
    )


if __name__ == "__main__":
    cases = {
        name: (cohort, 3, switches) for name, (cohort, switches) in list_twin_variants().items()
    }
    for name, case in (cases | list_other_variants()).items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            print(f"{name}: {measure_variant(*case)}", flush=True)
