"""Simulation-based calibration of `fit`, by its default route.

Each repeat draws parameters from the prior and 60 subjects with 6 regions from them, fits K=2, and
ranks the truth among 99 draws. Ranks are uniform if the sampler is right. The p-value is that of
the least uniform quantity (chi-square, 10 bins), with Bonferroni's correction.
"""

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from cohorts import add_missing_cells, build_simple_structure
from peers import UNROTATED
from scipy.stats import chisquare
from studies import open_study

import groupfa as gfa
from groupfa.analysis.base.draws import extract_draws
from groupfa.api.model_arguments import build_specification
from groupfa.models.data.cohort import FollowUp
from groupfa.models.definition.variables import build_parameters, draw_prior
from groupfa.models.inference.term_kernels.loadings_kernel import LoadingsKernel
from groupfa.models.likelihood.density import Density

VARIANTS = {
    "paper": {},
    "planted": {},
    "shared-loadings": {"loadings": "shared"},
    "partial": {"loadings": "partial"},
    "free-noise": {"noise": "free"},
    "shared-means": {"means": "shared"},
    "covariate": {},
    "paired": {"paired": True},
    "missing": {},
    "student": {"tails": "student"},
    "scaled": {"loadings": "scaled"},
    "own-factor": {"loadings": "shared", "own_factors": 1},
    "rates": {},
    "reliability": {"reliability": 0.9},
}
SPARE_SCANS = 8  # so few that no error is taken to be shared, which the prior could not draw


def extract_quantities(problem, values):
    parts = [values[name] for name in UNROTATED if name in values]
    for name in sorted({"loadings", "own_loadings"} & set(values)):
        parts.append((values[name] @ values[name].mT)[:, :, 0, :2])
    columns = [x.reshape(len(x), -1)[:, end] for x in parts for end in (0, -1)]
    density = Density(build_parameters(values, problem.pairs))
    return np.column_stack([*columns, density.compute_total(problem)])


def compute_ranks(name, seed):
    rng, switches = np.random.default_rng([seed, 1]), VARIANTS[name]
    effects = {"effects": np.zeros((1, 6))} if name == "covariate" else {}
    cohort = gfa.simulate(build_simple_structure(6, 2) | effects, [36, 24], seed=seed)
    cohort, precision = replace(cohort, pairs=((0, 1), (2, 3))), None
    if name == "rates":
        precision, scans = rng.uniform(0.2, 8, 60), np.full(60, 2)
        cohort = replace(cohort, follow_up=FollowUp(precision, scans, precision, np.eye(6), 0))
    problem = build_specification(cohort, 2, None, switches)
    truth = draw_prior(problem, 1, rng)
    measured = build_parameters(truth, problem.pairs).draw_measurements(
        cohort.labels, cohort.design, rng, problem.mean_weights, precision
    )
    cohort = replace(cohort, values=measured[0])
    if name == "rates":
        scatter = np.diag(truth["scan_error"][0] * rng.chisquare(SPARE_SCANS, 6))
        follow_up = replace(cohort.follow_up, scatter=scatter, degrees=SPARE_SCANS)
        cohort = replace(cohort, follow_up=follow_up)
    cohort = add_missing_cells(cohort, 30, rng) if name == "missing" else cohort
    tree = gfa.fit(cohort, 2, seed=seed, draws=500, cores=1, progress=False, **switches)
    problem = build_specification(cohort, 2, None, switches)
    drawn = extract_quantities(problem, extract_draws(tree.posterior.to_dataset(), 99))
    return (drawn < extract_quantities(problem, truth)).sum(axis=0), tree.attrs["converged"]


def run_repeat(name, seed):
    # The planted error: the loadings' conditional all but forgets its prior.
    planted = patch.object(LoadingsKernel, "prior_precision", 0.1)
    with planted if name == "planted" else nullcontext():
        return compute_ranks(name, seed)


if __name__ == "__main__":
    with open_study(__doc__, VARIANTS) as (names, run):
        for name in names:
            found, converged = zip(
                *run(run_repeat, [name], 500 if name == "paper" else 200), strict=True
            )
            counts = np.array([np.bincount(own // 10, minlength=10) for own in np.transpose(found)])
            p_value = min(1, len(counts) * chisquare(counts, axis=1).pvalue.min())
            print(
                f"{name}: {sum(converged)} of {len(found)} converged, {len(counts)} quantities, "
                f"p = {p_value:.2g}",
                flush=True,
            )
