"""Make the bundled synthetic example of follow-up scans. No row is a person.

    python scripts/make_visits.py

Every number below is invented, at about the size that studies of ageing report.
"""

from pathlib import Path

import numpy as np
import pandas as pd

SEED = 1
# Volume in mm3; change in % a year in controls, and its excess in AD; loadings in % a year on a
# temporal and a deep factor; and the error of one scan in %.
STRUCTURES = {
    "Thalamus": (6700, -0.7, -0.6, 0.15, 0.55, 1.0),
    "Caudate": (3400, -0.4, -0.5, 0.0, 0.7, 1.1),
    "Putamen": (4500, -0.5, -0.6, 0.05, 0.75, 1.2),
    "Pallidum": (1850, -0.2, -0.1, 0.0, 0.45, 1.8),
    "Hippocampus": (3800, -1.0, -2.8, 1.1, 0.05, 1.0),
    "Amygdala": (1500, -0.9, -3.0, 1.2, 0.1, 1.8),
    "Accumbens-area": (470, -1.0, -1.2, 0.45, 0.6, 2.8),
}
BRAIN_STEM = (20500, -0.3, -0.2, 0.0, 0.25, 0.6)
# People, share of AD's excess, and the most years of follow-up.
GROUPS = {"CN": (110, 0.0, 4), "MCI": (80, 0.45, 3), "AD": (60, 1.0, 2)}
OWN_CHANGE = 0.35  # the standard deviation of what a region shares with no other, in % a year


def simulate_visits(rng: np.random.Generator) -> pd.DataFrame:
    regions = {f"{side}-{name}": x for name, x in STRUCTURES.items() for side in ("Left", "Right")}
    regions["Brain-Stem"] = BRAIN_STEM
    volume, usual, excess, *loadings, error = np.array(list(regions.values())).T
    rows, people = [], 0
    for group, (size, severity, longest) in GROUPS.items():
        for _ in range(size):
            people += 1
            age, male = rng.uniform(60, 85), rng.random() < 0.5
            head = rng.normal(1.45e6 + 0.15e6 * male, 0.11e6)
            rate = usual * (1 + (age - 72) / 40) + severity * excess
            rate += rng.normal(size=2) @ loadings + rng.normal(0, OWN_CHANGE, len(regions))
            level = (age - 72) * usual + 6 * severity * excess + rng.normal(0, 7, len(regions))
            level += 70 * np.log(head / 1.52e6) + rng.normal(0, 4)
            scans = 1 if rng.random() < 0.04 else rng.integers(2, longest + 2)
            years = np.cumsum([0, *rng.uniform(0.8, 1.2, scans - 1)])
            converts = group == "MCI" and rate[8] < -3
            for visit, time in enumerate(years, start=1):
                measured = volume * np.exp((level + rate * time + rng.normal(0, error)) / 100)
                rows.append(
                    {
                        "subject": f"synthetic-{people:03}",
                        "visit": visit,
                        "diagnosis": "AD" if converts and time > 1.5 else group,
                        "age": round(age + time, 2),
                        "sex": "M" if male else "F",
                        "eTIV": round(head * rng.normal(1, 0.003)),
                        **dict(zip(regions, measured.round(1), strict=True)),
                    }
                )
    return pd.DataFrame(rows)


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "src" / "groupfa" / "data" / "synthetic_visits.csv"
    simulate_visits(np.random.default_rng(SEED)).to_csv(path, index=False, lineterminator="\n")
