"""Rates of change, on simulated tables with a row for each scan and on QTIM's real pairs.

Two groups share two factors of true change on 12 regions. People have 2 to 5 scans over 0.5 to 5
years. The case `mixed-model` needs statsmodels, and `qtim` the real tables in ../shared/data.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from studies import open_study

import groupfa as gfa
from groupfa.analysis.alignment.factor_matching import match_factors
from groupfa.analysis.contrasts.permutation_tests import run_permutation_tests
from groupfa.analysis.fit.serialisation import deserialise_notes

REGIONS = [f"x{i + 1}" for i in range(12)]
LOADINGS = np.kron(np.eye(2), np.full((6, 1), 0.8))  # all in % a year
MEANS = np.array([np.linspace(-1, -0.3, 12), np.linspace(-3.5, -0.5, 12)])
OWN_CHANGE = 0.5
QTIM = Path(__file__).parents[2] / "shared" / "data" / "qtim"


@dataclass(frozen=True)
class Design:
    sizes: tuple[int, int] = (150, 100)
    stay: float = 1.0  # the patients' follow-up, as a share of the controls'
    common: float = 1.0  # multiplies the loadings
    error: float = 1.0  # of one scan, in %
    shared_error: float = 0.0  # the part of its variance that all regions share
    most_scans: int = 5
    years: tuple[float, float] = (0.5, 5.0)


def simulate_visits(design, seed):
    """A long table, and each person's true rates."""
    rng = np.random.default_rng(seed)
    labels = np.repeat([0, 1], design.sizes)
    true = MEANS[labels] + rng.normal(0, OWN_CHANGE, (len(labels), 12))
    true += design.common * rng.normal(size=(len(labels), 2)) @ LOADINGS.T
    scans = rng.integers(2, design.most_scans + 1, len(labels))
    years = rng.uniform(*design.years, len(labels)) * np.where(labels, design.stay, 1)
    person = np.repeat(np.arange(len(labels)), scans)
    time = np.concatenate([np.sort([0, 1, *rng.random(n - 2)]) for n in scans]) * years[person]
    errors = np.sqrt(1 - design.shared_error) * rng.normal(size=(len(time), 12))
    errors += np.sqrt(design.shared_error) * rng.normal(size=(len(time), 1))
    logs = rng.normal(800, 10, true.shape)[person] + true[person] * time[:, None]
    table = pd.DataFrame(np.exp((logs + design.error * errors) / 100), columns=REGIONS)
    group = np.array(["control", "patient"])[labels[person]]
    return table.assign(subject=person + 1000, group=group, years=time), true


def read_visits(table, regions="x*"):
    return gfa.read(
        table, "group", time="years", regions=regions, repeats="first", visit_order="rows"
    )


def fit_cohort(cohort, factors, seed, **options):
    return gfa.fit(cohort, factors, seed=seed, cores=1, progress=False, **options)


def measure_accuracy(design, seed):
    table, true = simulate_visits(design, seed)
    cohort, result = read_visits(table), {}
    plain = replace(cohort, follow_up=None, recipe=None)
    for name, own in {"": cohort, "plain slopes: ": plain}.items():
        tree = fit_cohort(own, 2, seed)
        loadings = tree.posterior["loadings"].values * cohort.scale[:, None]
        means = tree.posterior["means"].values * cohort.scale + cohort.centre
        truth = LOADINGS @ match_factors(LOADINGS, loadings.mean(axis=(0, 1, 2)))
        for quantity, draws, value in (("mean rates", means, MEANS), ("loadings", loadings, truth)):
            low, high = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
            result[f"{name}{quantity} covered"] = ((low < value) & (value < high)).mean()
            result[f"{name}{quantity}, rms error"] = compute_rms(draws.mean(axis=(0, 1)) - value)
        rates = tree["subjects"]["shrunken_rates"].values if own is cohort else cohort.values
        result[f"{name}people's rates, rms error"] = compute_rms(
            rates * cohort.scale + cohort.centre - true
        )
        result[f"{name}converged"] = tree.attrs["converged"]
    return result


def compute_rms(errors):
    return np.sqrt(np.mean(errors**2))


def find_claims(cohort, seed):
    """Those of `differences` for two factors. Its tests permute the rows, and need no fit."""
    tests = run_permutation_tests(cohort, 2, seed).table
    means = tests["aspect"] == "means"
    return {
        "a claim about covariance": tests["differs"][~means].any(),
        "a claim about means": tests["differs"][means].any(),
    }


def measure_false_claims(design, seed):
    result = find_claims(read_visits(simulate_visits(design, seed)[0]), seed)
    return {name: value for name, value in result.items() if "means" not in name}


def measure_shared_error(design, seed):
    tree = fit_cohort(read_visits(simulate_visits(design, seed)[0]), 1, seed, loadings="shared")
    loadings = gfa.tables(tree)["loadings"].query("group == 'control'")
    claimed = ((loadings["lower"] > 0) | (loadings["upper"] < 0)).sum() >= 3
    notes = deserialise_notes(tree.attrs)
    said = any("may be" in note for note in notes if "scan_error" in note.code)
    return {
        "three loadings exclude zero": claimed,
        "the factor is said to be, perhaps, scan error": said,
        "a factor without that being said": claimed and not said,
        "the same, and not marked unstable": claimed and not said and loadings["stable"].all(),
        "rms loading": compute_rms(loadings["mean_original"]),
    }


def compare_with_mixed_model(design, seed):
    from statsmodels.formula.api import mixedlm

    table = simulate_visits(design, seed)[0].assign(y=lambda table: 100 * np.log(table["x1"]))
    model = mixedlm("y ~ 0 + group + group:years", table, groups="subject", re_formula="~years")
    theirs = model.fit(method=["lbfgs", "powell"])
    names = [f"group[{group}]:years" for group in ("control", "patient")]
    cohort = read_visits(table)
    draws = fit_cohort(cohort, 2, seed).posterior["means"].values[..., 0] * cohort.scale[0]
    ours, errors = draws.mean(axis=(0, 1)) + cohort.centre[0], theirs.bse[names].to_numpy()
    gap = ours - theirs.params[names].to_numpy()
    return {
        "difference, % a year": gap.mean(),
        "absolute difference, % a year": np.abs(gap).mean(),
        "absolute difference, in its standard errors": np.abs(gap / errors).mean(),
        "our posterior sd over its standard error": (draws.std(axis=(0, 1)) / errors).mean(),
        "our rms error": compute_rms(ours - MEANS[:, 0]),
        "its rms error": compute_rms(ours - gap - MEANS[:, 0]),
    }


def read_qtim_pairs():
    regions = ["?_s*_thickavg", "?_precuneus_thickavg", "?_insula_thickavg"]
    options = {"clinical": QTIM / "participants.tsv", "where": "group == 2", "regions": regions}
    return gfa.read(QTIM / "fs5.3_ses-*.tsv", "sex", time="age", **options)


def run_qtim_repeat(cohort, seed):
    """Twins are given labels independently, so the labels are random whatever the families."""
    labels = np.random.default_rng(seed).permutation(np.arange(len(cohort.labels)) % 5 < 2)
    return find_claims(replace(cohort, labels=labels.astype(int)), seed)


ERROR_ALONE = Design(common=0.0, error=1.5, shared_error=0.5)
CASES = {  # the study, its design and the repeats
    "coverage": (measure_accuracy, Design(), 100),
    "half-as-long": (measure_false_claims, Design(stay=0.5), 600),
    "shared-error": (measure_shared_error, ERROR_ALONE, 20),
    "unshared-error": (
        measure_shared_error,
        replace(ERROR_ALONE, shared_error=0.0),
        20,
    ),  # its control
    "shared-error-pairs": (measure_shared_error, replace(ERROR_ALONE, most_scans=2), 10),
    "shared-error-one-interval": (
        measure_shared_error,
        replace(ERROR_ALONE, most_scans=2, years=(2, 2)),
        10,
    ),
    "mixed-model": (compare_with_mixed_model, Design(), 10),
    "qtim": (run_qtim_repeat, read_qtim_pairs, 1000),
}

if __name__ == "__main__":
    with open_study(__doc__, CASES) as (names, run):
        for name in names:
            repeat, design, repeats = CASES[name]
            design = design() if callable(design) else design
            results = pd.DataFrame(run(repeat, [design], repeats), dtype=float)
            print(f"{name}, {len(results)} repeats")
            for key, values in results.items():
                print(f"  {key}: {values.mean():.3f} ± {values.sem():.3f}", flush=True)
