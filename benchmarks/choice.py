"""What does `analyse` choose, and how good is its choice?

published: the three scenarios of Liang, Hansen, Avalos-Pacheco and De Vito (arXiv 2506.18479).
random, and the names of structures: real rows with made-up labels and that structure planted.
Only the screening is run for those, since sampling changes the choice only if it fails.
ladder: what `ladder` recommends for random labels at K=3.
grid: the choice against every combination of the switches and K. Group terms are left out for a
kind of pairing and tails that, at its best K, is HOPELESS elpd behind another.
"""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from cohorts import DATA, SIZES, read_aomic, read_qtim
from real_rows import label_at_random
from studies import open_study

import groupfa as gfa
from groupfa.analysis.contrasts.permutation_tests import run_permutation_tests
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.fit.stored_comparison import load_comparison
from groupfa.analysis.loo.comparison import sum_elpd_differences
from groupfa.api.model_selection import screen_models
from groupfa.models.data.cohort import count_max_factors
from groupfa.models.runtime.workers import Workers
from groupfa.models.terms import OPTIONS
from groupfa.search.evaluation_cache import EvaluationCache

SCENARIOS = {"shared": 3.99, "own": 6.74, "scaled": 8.88}  # the best published error in each
TABLES = ["abide-15", "qtim", "aomic"]  # the last has too few subjects for planted structures
MAX_ELPD_DEFICIT = 25
PLANTED = ["group-noise", "scaled", "own-factor", "partial", "free"]


def draw_published_covariances(scenario, rng):
    """Each of four groups' covariance of 40 variables, with four shared factors."""

    def sparse(factors):
        signs = rng.choice([-1, 0, 1], (40, factors), p=[0.3, 0.4, 0.3])
        return signs * rng.uniform(0.6, 1, (40, factors))

    shared, noise = sparse(4), rng.uniform(0, 1, (4, 40))
    own = np.zeros((4, 40, 1))
    if scenario == "own":
        own = np.array([sparse(1) for _ in range(4)])
    if scenario == "scaled":
        own, noise = shared @ rng.normal(0, 0.4, (4, 4, 1)), noise[[0, 0, 0, 0]]
    return shared @ shared.T + own @ own.mT + noise[:, :, None] * np.eye(40)


def run_published_scenario(scenario, seed):
    rng = np.random.default_rng([seed, list(SCENARIOS).index(scenario)])
    truth = draw_published_covariances(scenario, rng)
    rows = np.vstack([rng.multivariate_normal(np.zeros(40), own, 100) for own in truth])
    table = pd.DataFrame(rows).add_prefix("x").assign(study=np.repeat(list("abcd"), 100))
    cohort = gfa.read(table, group="study", regions="x*")
    tree = gfa.analyse(cohort, seed=seed, cores=1, progress=False)
    draws = Fit.from_tree(tree).select_parameters(500)
    inflation = np.broadcast_to(draws.mixture.variance_ratio, len(draws))
    estimate = np.einsum("s,sgde->gde", inflation / len(draws), draws.covariance)
    errors = estimate * np.outer(cohort.scale, cohort.scale) - truth
    return np.linalg.norm(errors, axis=(1, 2)).mean(), load_comparison(tree)["recommended"].idxmax()


def screen_cohort(cohort):
    return screen_models(cohort, None, {}, EvaluationCache(Workers(1), None, False))[0]


def plant_structure(cohort, structure, rng):
    """Change the patients' residuals, by way of the two leading principal components."""
    design = np.column_stack([np.ones(len(cohort.values)), cohort.design])
    values = np.nan_to_num(cohort.values)
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    left, _, right = np.linalg.svd(residuals, full_matrices=False)
    scores, common = left[:, :2] * len(values) ** 0.5, residuals @ right[:2].T @ right[:2]
    regions, changes = values.shape[1], np.zeros_like(values)
    atrophy = rng.permutation(np.arange(regions) < 4) * 0.8
    for own in (cohort.labels == group for group in (1, 2)):
        changes[own] = {
            "group-noise": 0.4 * (residuals - common)[own],
            "scaled": 0.6 * common[own],
            "own-factor": rng.normal(size=(own.sum(), 1)) * atrophy,
            "partial": scores[own] @ rng.normal(0, 0.15, (2, regions)),
            "free": scores[own] @ rng.normal(0, 0.4, (2, regions)),
        }[structure]
    return replace(cohort, values=cohort.values + changes)


def run_on_real_rows(structure, seed):
    rng = np.random.default_rng([seed, 14])
    tables = {"random": TABLES, "random-wide": ["abide-83"]}.get(structure, TABLES[:2])
    cohort = label_at_random(tables[seed % len(tables)], list(SIZES.values()), rng)
    cohort = cohort if structure not in PLANTED else plant_structure(cohort, structure, rng)
    trials = screen_cohort(cohort)
    chosen = trials.choose(trials.eligible)
    found = run_permutation_tests(cohort, chosen["factors"]).table.query("differs")["aspect"]
    return {
        **{kind: chosen["loadings"] == kind for kind in ("scaled", "partial", "free")},
        "own factors": chosen["own_factors"] > 0,
        "any group loadings": chosen.has_group_loadings,
        "group noise": chosen["noise"] == "free",
        "tests: means": (found == "means").any(),
        "tests: covariance": (found != "means").any(),
        "covariance by either": chosen.has_group_covariance or (found != "means").any(),
    }


def choose_by_ladder(seed):
    cohort = label_at_random(
        TABLES[seed % 3], list(SIZES.values()), np.random.default_rng([seed, 15])
    )
    return gfa.ladder(cohort, 3, seed=seed, cores=1, progress=False)["recommended"].idxmax()


GRIDS = {
    "twin": lambda: gfa.twin(covariates="auto"),
    "aomic": lambda: read_aomic(covariates="auto"),
    "abide": lambda: gfa.read(DATA / "abide" / "volumes83.csv", group="dx", covariates="auto"),
    "qtim": lambda: read_qtim(group="sex", covariates="auto"),
}


def compare_with_grid(name):
    cohort = GRIDS[name]()
    trials = screen_cohort(cohort)
    chosen, tried = trials.choose(trials.eligible), len(trials.steps)
    sizes = range(1, count_max_factors(cohort) + 1)
    for paired, tails in product((False, True), ("normal", "student")):
        plain = [
            trials.create_candidate(k, paired=paired, tails=tails, logarithms=chosen["logarithms"])
            for k in sizes
        ]
        trials.screen("grid", plain)
        common = trials.find_best(m for m in trials.eligible if not m.has_group_covariance)
        if (
            sum_elpd_differences(
                trials.elpd[trials.find_best(plain)] - trials.elpd[common]
            ).difference
            > -MAX_ELPD_DEFICIT
        ):
            grid = product(plain, OPTIONS["loadings"].choices, (0, 1), OPTIONS["noise"].choices)
            trials.screen(
                "grid", (m.with_settings(loadings=a, own_factors=q, noise=n) for m, a, q, n in grid)
            )
    best = trials.find_best(trials.eligible)
    behind = sum_elpd_differences(trials.elpd[chosen] - trials.elpd[best])
    return (
        f"{name}: of {tried}, {chosen.name}; of {len(trials.steps)}, {best.name}; "
        f"elpd {behind.difference:.1f} ± {behind.error:.1f}"
    )


if __name__ == "__main__":
    cases = [*(f"published-{s}" for s in SCENARIOS), "random", "random-wide", *PLANTED, "ladder"]
    with open_study(__doc__, cases + [f"grid-{name}" for name in GRIDS]) as (names, run):
        for name in names:
            kind, _, which = name.partition("-")
            if kind == "grid":
                print(compare_with_grid(which), flush=True)
            elif kind == "ladder":
                print(f"ladder: {dict(Counter(run(choose_by_ladder, [], 25)))}", flush=True)
            elif kind == "published":
                errors, choices = zip(*run(run_published_scenario, [which], 50), strict=True)
                error = np.std(errors) / len(errors) ** 0.5
                print(
                    f"{name}, {len(errors)} repeats: median {np.median(errors):.2f}, mean "
                    f"{np.mean(errors):.2f} ± {error:.2f}, published {SCENARIOS[which]}; "
                    f"{dict(Counter(choices))}",
                    flush=True,
                )
            else:
                rows = pd.DataFrame(run(run_on_real_rows, [name], 300 if name == "random" else 50))
                print(f"{name}, of {len(rows)}: {rows.sum().to_dict()}", flush=True)
