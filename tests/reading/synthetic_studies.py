"""Seeded synthetic tables."""

import numpy as np
import pandas as pd

from groupfa import read, twin_table

REGIONS = {"Left-Hippocampus": 4000, "Right-Hippocampus": 4100, "Brain-Stem": 21000}
SCAN_ERROR_PERCENT = 0.8


def make_visits():
    """Return forty people with three scans each, whole days apart."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(40), 3)
    days = (rng.integers(200, 600, (40, 3)) * [0, 1, 1]).cumsum(axis=1).ravel()
    rates = rng.normal(-1 - 2 * (np.arange(40) % 2)[:, None], 0.5, (40, 3))
    change = rates[person] * days[:, None] / 365.25 + rng.normal(0, SCAN_ERROR_PERCENT, (120, 3))
    sizes = rng.uniform(0.8, 1.2, (40, 3))[person] * list(REGIONS.values())
    columns = {
        "subject": [f"P{i:03}" for i in person],
        "visit": np.tile([1, 2, 3], 40),
        "dx": np.where(person % 2, "AD", "CN"),
        "age": rng.uniform(60, 85, 40)[person] + days / 365.25,
        "eTIV": rng.normal(1.5e6, 1e5, 40)[person] * rng.normal(1, 0.005, 120),
    }
    return pd.DataFrame(columns | dict(zip(REGIONS, (sizes * np.exp(change / 100)).T, strict=True)))


def make_rescans(count=40):
    """Return two scans of each of `count` synthetic people, with 15 volumes and 2% of error."""
    first = twin_table().iloc[:count].drop(columns=["MMSE", "diagnosis"])
    second = first.assign(age=first.age + 1)
    volumes = first.columns[4:]
    second[volumes] *= np.random.default_rng(0).normal(1, 0.02, (count, len(volumes)))
    return first, second


def compute_delays(visits):
    """Return the whole days since each person's first scan."""
    return (365.25 * (visits["age"] - visits.groupby("subject")["age"].transform("min"))).round()


def compute_dates(visits):
    entry_days = visits["subject"].str[1:].astype(int) * 17
    return pd.Timestamp("2011-03-04") + pd.to_timedelta(compute_delays(visits) + entry_days, "D")


def read_rates(table, **options):
    return read(table, "dx", **{"time": "age"} | options)
