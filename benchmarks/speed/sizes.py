"""Whole processes at the sizes of real studies, beside a plain PyMC fit of the twin."""

import shutil
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from cohorts import DATA, build_simple_structure, write_as_table
from speed import large_files
from timing import GROUPFA, compare_with_plain_pymc, time_process

import groupfa as gfa

_ABIDE = DATA / "abide" / "volumes83.csv"


def _simulate_cohort(subjects, regions, factors, groups=3, **extras):
    truth, rng = build_simple_structure(regions, factors) | extras, np.random.default_rng(1)
    truth["loadings"] = truth["loadings"] + rng.normal(0, 0.1, (groups, regions, factors))
    truth["means"] = rng.normal(0, 0.3, (groups, regions))
    return gfa.simulate(truth, [subjects // groups] * groups, seed=0)


def _build_command(name, table, folder, *words):
    return [GROUPFA, name, table, *words, "--seed", 0, "--overwrite", "--out", folder / "results"]


def _write_real_case(name, folder, *words):
    pd.read_csv(_ABIDE).sample(400, random_state=0).to_csv(folder / "table.csv", index=False)
    return _build_command(name, folder / "table.csv", folder, "--group", "dx", *words)


def _write_simulated_case(shape, folder, *words, sites=0):
    table, _ = write_as_table(_simulate_cohort(*shape), folder)
    if sites:
        site = [f"site {i % sites}" for i in range(shape[0])]
        pd.read_csv(table).assign(site=site).to_csv(table, index=False)
    reading = "--group", "group", "--icv", "none", "--regions", "volume*"
    return _build_command("fit", table, folder, *reading, "--factors", shape[2], *words)


def _write_sites_case(count, folder):
    return _write_simulated_case(
        (2000, 15, 3, 2), folder, "--covariates", "site", "--no-report", sites=count
    )


def _write_rates_case(folder):
    rng, people, regions = np.random.default_rng(0), 2000, 83
    person, years = np.repeat(np.arange(people), 5), rng.uniform(0, 5, people * 5)
    rates = _simulate_cohort(people, regions, 3, 2)
    logs = 800 + (rates.values[person] - 1) * years[:, None]
    logs += rng.normal(0, 10, (people, regions))[person] + rng.normal(size=logs.shape)
    table = pd.DataFrame(np.exp(logs / 100)).add_prefix("x")
    table = table.assign(subject=person + 1000, group=rates.labels[person], years=years)
    table.to_csv(folder / "table.csv", index=False)
    words = "--group", "group", "--time", "years", "--regions", "x*", "--factors", 3, "--no-report"
    return _build_command("fit", folder / "table.csv", folder, *words)


def fit_largest_cohort():
    """Fit 100,000 subjects with heavy tails and missing cells, and score them by LOO."""
    cohort = _simulate_cohort(100_000, 200, 10, degrees_of_freedom=8.0)
    gaps = np.random.default_rng(2).random(cohort.values.shape) < 0.02
    cohort = replace(cohort, values=np.where(gaps, np.nan, cohort.values))
    tree = gfa.fit(cohort, 10, tails="student", seed=0, progress=False)
    gfa.loo(tree)
    assert tree.attrs["converged"]


CASES = {
    "analyse-400x15": partial(_write_real_case, "analyse"),
    "analyse-abide-83": lambda folder: _build_command(
        "analyse", _ABIDE, folder, "--group", "dx", "--regions", "all"
    ),
    "fit-400x15": lambda folder: _write_real_case("fit", folder, "--factors", 3),
    **{f"{count}-sites": partial(_write_sites_case, count) for count in (20, 80, 200, 500)},
    "1000-regions": partial(_write_simulated_case, (1200, 1000, 5, 2)),
    "2000-regions": partial(_write_simulated_case, (600, 2000, 3, 2)),
    "2000000-subjects": partial(_write_simulated_case, (2_000_000, 15, 3, 2)),
    "500-groups": partial(_write_simulated_case, (5000, 15, 2, 500)),
    "rates-2000x5x83": _write_rates_case,
    "100000x200": lambda _: [
        sys.executable,
        "-c",
        "from speed import sizes; sizes.fit_largest_cohort()",
    ],
    **{f"largest-{name}": case for name, case in large_files.CASES.items()},
}


def run_benchmark(names, folder):
    rows = {}
    for name in names:
        (folder / name).mkdir()
        rows[name] = time_process(*CASES[name](folder / name))
        saved = sum(path.stat().st_size for path in (folder / name).rglob("fit.nc"))
        print(f"{name}: {rows[name][0]:.1f} s, fit.nc {saved / 1e6:.0f} MB", flush=True)
        shutil.rmtree(folder / name)
    return compare_with_plain_pymc(rows)
