from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reading.synthetic_studies import make_visits

SIZES = {
    "Left-Thalamus-Proper": 7000,
    "Right-Thalamus-Proper": 7000,
    "Left-Hippocampus": 4000,
    "Right-Hippocampus": 4000,
    "Brain-Stem": 21000,
}


@pytest.fixture
def regions():
    return list(SIZES)


@pytest.fixture
def table():
    """Sixty synthetic subjects with five volumes."""
    rng = np.random.default_rng(0)
    columns = {
        "subject": [f"{i:03d}" for i in range(60)],
        "dx": ["AD", "CN", "MCI", "MCI"] * 15,
        "age": rng.integers(55, 90, 60),
        "site": rng.choice(["north", "south", "west"], 60),
        "eTIV": rng.normal(1.5e6, 1e5, 60).round(),
    }
    volumes = {
        name: rng.uniform(0.8 * size, 1.2 * size, 60).round(1) for name, size in SIZES.items()
    }
    return pd.DataFrame(columns | volumes)


@pytest.fixture
def visits():
    return make_visits()


@pytest.fixture
def use_case(monkeypatch):
    """A function that changes to a directory of `cases/`, whose inputs are all synthetic."""
    return lambda name: monkeypatch.chdir(Path(__file__).parent / "cases" / name)


@pytest.fixture
def scratch_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
