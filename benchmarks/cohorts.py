"""The cohorts that the benchmarks share. Real tables are read from `../shared/data`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import groupfa as gfa

DATA = Path(__file__).parents[2] / "shared" / "data"
SIZES = {"NL": 310, "vAD": 68, "AD": 25}


def read_abide(**options):
    """83 volumes, complete rows only, so that the compressed peer can take them."""
    options = {
        "group": "dx",
        "subject": "subject",
        "regions": "all",
        "incomplete": "drop",
    } | options
    return gfa.read(DATA / "abide" / "volumes83.csv", **options)


def read_aomic(*tables, **options):
    folder = DATA / "aomic"
    sources = [folder / name for name in tables or ["aseg_volume.tsv"]]
    return gfa.read(sources, group="sex", clinical=folder / "participants.tsv", **options)


def read_qtim(**options):
    """One person of each family, so that the rows are independent."""
    people = pd.read_csv(DATA / "qtim" / "participants.tsv", sep="\t")
    scans = pd.read_csv(DATA / "qtim" / "fs5.3_ses-01.tsv", sep="\t")
    rows = scans.merge(people[["participant_id", "family_id", "age", "sex"]])
    return gfa.read(rows.drop_duplicates("family_id").drop(columns="family_id"), **options)


def add_missing_cells(cohort, rows, rng):
    """One cell missing in each of so many rows."""
    values = cohort.values.copy()
    chosen = rng.choice(len(values), rows, replace=False)
    values[chosen, rng.integers(values.shape[1], size=rows)] = np.nan
    return replace(cohort, values=values)


def blank_labels(cohort, share, rng):
    return replace(
        cohort, labels=np.where(rng.random(len(cohort.labels)) < share, -1, cohort.labels)
    )


def build_simple_structure(regions, factors, loading=0.7):
    """Each region loads on one factor, and has unit variance."""
    loadings = loading * (np.arange(regions)[:, None] * factors // regions == np.arange(factors))
    return {"loadings": loadings, "noise_variance": np.full(regions, 1 - loading**2)}


def write_as_table(cohort, folder):
    """Write any cohort as volumes, beside a made-up head size that `read` is told to ignore."""
    names = [f"volume_of_structure_{i}" for i in range(len(cohort.regions))]
    for left, right in cohort.pairs:
        names[left], names[right] = names[left] + "_left", names[left] + "_right"
    heads = np.random.default_rng(0).normal(1.5e6, 3e4, len(cohort.subjects))
    table = cohort.to_frame()[["subject", "group"]].assign(eTIV=heads.round())
    table = table.join(pd.DataFrame(5000 + 300 * cohort.values, columns=names))
    table.to_csv(folder / "table.csv", index=False)
    return folder / "table.csv", {"group": "group", "regions": "volume*", "icv": None}


# The tables marked untuned were never profiled.
INPUTS = {
    "twin": (gfa.twin, 3),
    "abide-83": (read_abide, 6),
    "aomic-148": (lambda: read_aomic("lh_a2009s_volume.tsv", "rh_a2009s_volume.tsv"), 4),
    "tall": (lambda: gfa.simulate(build_simple_structure(30, 4), [15_000, 4000, 1000], seed=0), 4),
    "bfi": (lambda: gfa.read(DATA / "classic" / "bfi.csv", "gender", regions="[ACENO][1-5]"), 5),
    "untuned-wine": (lambda: gfa.read(DATA / "classic" / "wine27.csv", "Type", regions="*"), 3),
    "untuned-thickness": (
        lambda: read_aomic("lh_aparc_thickness.tsv", "rh_aparc_thickness.tsv"),
        3,
    ),
}
