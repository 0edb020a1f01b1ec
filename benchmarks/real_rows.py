"""Real rows with made-up labels: how often is a difference claimed?

Each table is read once, with default settings. A repeat draws subjects from it and labels them.
The tests see only the cohort and K, so nothing is sampled, and the figures for random labels hold
for every switch, for `reliability` and for `probabilities`. Repeats take the tables and the sizes
in turn. The seed of a repeat is its number, plus `FIRST_SEED` from the environment if that is set.
"""

import os
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from cohorts import DATA, SIZES, blank_labels, read_qtim
from scipy.stats import norm, rankdata
from studies import open_study

import groupfa as gfa
from groupfa.analysis.contrasts.permutation_tests import run_permutation_tests

DESIGNS = {"310/68/25": list(SIZES.values()), "30/30": [30, 30]}
FACTORS = {"aomic": 3, "abide-15": 3, "abide-83": 6, "qtim": 3, "bfi": 5}
BRAINS = ["aomic", "abide-15", "abide-83", "qtim"]
_TABLES = {}  # `functools.cache` would stop a script's functions from being sent to a worker


def load_table(name, covariate=None):
    """Everyone in one group."""
    if (name, covariate) not in _TABLES:
        _TABLES[name, covariate] = _read_table(name, covariates=covariate)
    return _TABLES[name, covariate]


def _read_table(name, **options):
    if name == "aomic":
        folder = DATA / "aomic"
        return gfa.read(folder / "aseg_volume.tsv", clinical=folder / "participants.tsv", **options)
    if name == "qtim":
        return read_qtim(**options)
    if name == "bfi":
        return gfa.read(DATA / "classic" / "bfi.csv", regions="[ACENO][1-5]", **options)
    regions = "all" if name == "abide-83" else None
    return gfa.read(DATA / "abide" / "volumes83.csv", subject="subject", regions=regions, **options)


def assign_labels(whole, sizes, rng, risk=None):
    """A sample of the table. The patients are drawn with odds in proportion to exp(risk)."""
    rows = rng.permutation(len(whole.subjects))[: sum(sizes)]
    sizes = [len(rows) - sum(sizes[1:]), *sizes[1:]]
    if risk is not None:
        rows = rows[np.argsort(risk[rows] + rng.logistic(size=len(rows)))]
    return replace(
        whole,
        values=whole.values[rows],
        design=whole.design[rows],
        labels=np.repeat(np.arange(len(sizes)), sizes),
        subjects=tuple(np.array(whole.subjects)[rows]),
        groups=tuple(SIZES)[: len(sizes)],
        recipe=None,
        background=pd.DataFrame(),
        clinical=pd.DataFrame(),
    )


def label_at_random(name, sizes, rng):
    return assign_labels(load_table(name), sizes, rng)


def label_partly_blank(name, sizes, rng):
    return blank_labels(label_at_random(name, sizes, rng), 0.2, rng)


def _compute_risk(values):
    """As strong as age in a dementia cohort: an AUC of about 0.87."""
    return 2 * norm.ppf(rankdata(values) / (len(values) + 1))


def label_by_age(name, sizes, rng):
    whole = load_table(name, "age")
    return assign_labels(whole, sizes, rng, _compute_risk(whole.background["age"]))


def label_by_head_size(name, sizes, rng):
    whole = load_table(name)
    return assign_labels(whole, sizes, rng, _compute_risk(whole.design[:, 0]))


def label_by_site(name, sizes, rng):
    whole = load_table(name, "site")
    sites, names = pd.factorize(whole.background["site"])
    return assign_labels(whole, sizes, rng, rng.normal(0, 2, len(names))[sites])


def plant_wider_spread(name, sizes, rng):
    """The patients' deviations from the means, times 1.3. Their head sizes stay as they are."""
    cohort = label_at_random(name, sizes, rng)
    cohort.values[cohort.labels > 0] *= 1.3
    return cohort


def plant_shuffled_regions(name, sizes, rng):
    """Each patient gets the hippocampi and amygdalae of another."""
    cohort = label_at_random(name, sizes, rng)
    regions = np.flatnonzero(pd.Index(cohort.regions).str.contains("Hippocampus|Amygdala"))
    patients = np.flatnonzero(cohort.labels > 0)
    donors = rng.permutation(patients)
    cohort.values[np.ix_(patients, regions)] = cohort.values[np.ix_(donors, regions)]
    return cohort


def find_claims(cohort, factors, seed):
    """What the tests find in any group."""
    found = run_permutation_tests(cohort, factors, seed).table.groupby("aspect")["differs"].any()
    return {
        "means": found["means"],
        "any other": found.drop("means").any(),
        "spread": found["spread"],
        "correlations or loadings": found[["correlations", "loadings"]].any(),
    }


def find_one_factor_claims(cohort, factors, seed):
    return find_claims(cohort, 1, seed)


def measure_recovery(cohort, factors, seed):
    """The estimate of -1 sd, planted in four regions of the patients, when 10% of records err."""
    rng, true = np.random.default_rng([seed, 1]), cohort.labels
    cohort.values[true > 0, :4] -= 1
    counts = np.bincount(true)
    wrong = [
        rng.choice(len(counts), p=(p := counts * (range(len(counts)) != g)) / p.sum()) for g in true
    ]
    cohort = replace(cohort, labels=np.where(rng.random(len(true)) < 0.1, wrong, true))
    means = gfa.estimate(cohort, factors, reliability=0.9, starts=1, seed=seed)["means"].values
    return {"planted -1": (means[1:] - means[0])[:, :4].mean()}


CASES = {  # how the cohort is made, what is measured, and the tables
    "random": (label_at_random, find_claims, FACTORS),
    "one-factor": (label_at_random, find_one_factor_claims, FACTORS),
    "age": (label_by_age, find_claims, FACTORS),
    "site": (label_by_site, find_claims, ["abide-15", "abide-83"]),
    "head-size": (label_by_head_size, find_claims, BRAINS),
    "blank": (label_partly_blank, find_claims, FACTORS),
    "wrong-labels": (label_at_random, measure_recovery, FACTORS),
    "wider": (plant_wider_spread, find_claims, FACTORS),
    "shuffled": (plant_shuffled_regions, find_claims, ["abide-15"]),
}
REPEATS = {"random": 2400, "wrong-labels": 400}


def run_repeat(case, first_seed, number):
    make, measure, tables = CASES[case]
    cells, seed = list(product(tables, DESIGNS)), first_seed + number
    name, design = cells[number % len(cells)]
    cohort = make(name, DESIGNS[design], np.random.default_rng([seed, list(CASES).index(case)]))
    return {"table": name, "sizes": design} | measure(cohort, FACTORS[name], seed)


def summarise_results(results):
    """Means by table, by sizes and overall, with the standard error of the last."""
    rows = pd.DataFrame(results)
    figures = rows.drop(columns=["table", "sizes"]).astype(float)
    overall = figures.agg(["mean", "sem"]).set_axis(["all", "±"])
    return pd.concat([*(figures.groupby(rows[by]).mean() for by in ("table", "sizes")), overall])


if __name__ == "__main__":
    with open_study(__doc__, CASES) as (names, run):
        for name in names:
            results = run(
                run_repeat,
                [name, int(os.environ.get("FIRST_SEED", 0))],
                REPEATS.get(name, 800),
            )
            print(
                f"{name}, {len(results)} repeats\n{summarise_results(results).round(3)}\n",
                flush=True,
            )
