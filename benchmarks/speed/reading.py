"""Reading a large random table beside bare `pandas.read_csv`, and a folder of subjects."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from timing import measure_median_time

from groupfa.models.data.brain_regions import LABELS, Measure, find_measure
from groupfa.reading import read


def list_known_regions() -> dict[str, float]:
    """Regional volumes and areas under FreeSurfer's names, with their usual sizes."""
    names = list(LABELS.values())
    names += [name.replace("_volume", "_area") for name in names if name.endswith("_volume")]
    measures: dict[str, Measure | None] = {name: find_measure(name) for name in names}
    return {name: m.size for name, m in measures.items() if m and m.size and m.role == "region"}


def write_table(path: Path, subjects: int, regions: int, rng: np.random.Generator) -> None:
    sizes = list_known_regions() | {f"lh_parcel{i}_volume": 3000.0 for i in range(regions)}
    head = rng.normal(1, 0.08, subjects)
    columns = {
        "subject": [f"sub-{i:07d}" for i in range(subjects)],
        "diagnosis": rng.choice(["NL", "MCI", "AD"], subjects),
        "age": rng.integers(55, 90, subjects),
        "eTIV": np.round(1.5e6 * head),
    }
    for name, size in list(sizes.items())[:regions]:
        values = np.round(size * head * rng.normal(1, 0.1, subjects), 1)
        values[rng.integers(subjects, size=3)] = 0  # failed measurements
        columns[name] = values
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


def write_subjects_directory(folder: Path, subjects: int, rng: np.random.Generator) -> None:
    sizes = list_known_regions()
    aseg = {name: size for name, size in sizes.items() if name[:3] not in ("lh_", "rh_")}
    parcels = [name.split("_")[1] for name in sizes if name[:3] == "lh_" and "volume" in name]
    for subject in range(subjects):
        stats = folder / f"sub-{subject:05d}" / "stats"
        stats.mkdir(parents=True)
        lines = [
            f"# Measure EstimatedTotalIntraCranialVol, eTIV, ICV, {rng.normal(15e5, 1e5)}, mm^3",
            f"# NRows {len(aseg)}",
            "# ColHeaders Volume_mm3 StructName",
            *(f"{size * rng.normal(1, 0.1):.1f} {name}" for name, size in aseg.items()),
        ]
        (stats / "aseg.stats").write_text("\n".join(lines) + "\n")
        for side in ("lh", "rh"):
            lines = ["# ColHeaders StructName SurfArea GrayVol ThickAvg"]
            for parcel in parcels:
                area, volume, thickness = rng.normal(1, 0.1, 3) * (2000, 5000, 2.5)
                lines.append(f"{parcel} {area:.0f} {volume:.0f} {thickness:.3f}")
            (stats / f"{side}.aparc.stats").write_text("\n".join(lines) + "\n")


def run_benchmark(folder):
    rng, table, subjects = np.random.default_rng(0), folder / "volumes.csv", folder / "subjects"
    write_table(table, 100_000, 200, rng)
    write_subjects_directory(subjects, 1000, rng)
    tasks = {
        "pandas.read_csv, 100,000 by 200": lambda: pd.read_csv(table),
        "groupfa.read, the same": lambda: read(table, "diagnosis", regions="all"),
        "a folder of 1,000 subjects": lambda: read(subjects, regions="all"),
    }
    return {"seconds": {name: measure_median_time(task, 3) for name, task in tasks.items()}}
