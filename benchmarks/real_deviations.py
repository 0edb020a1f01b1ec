"""The share of held-out healthy people's cells with |z| > 1.96, which should be 5%.

Each of five folds is predicted from a fit to the others, as one group. `by scale` divides the
Student fit's residuals by the scale alone, to show what the conversion to normal scores does.
"""

import warnings

import numpy as np
import pandas as pd
from cohorts import DATA, read_abide, read_qtim
from scipy import stats

import groupfa as gfa

FOLD_COUNT = 5
TABLES = {
    "AOMIC": lambda: gfa.read(
        DATA / "aomic" / "aseg_volume.tsv",
        clinical=DATA / "aomic" / "participants.tsv",
        covariates="age + sex",
    ),
    "QTIM": lambda: read_qtim(covariates="age + sex"),
    "ABIDE controls": lambda: read_abide(
        group=None, where="dx != ASD", regions=None, covariates="age + sex + site"
    ),
    "IXI": lambda: gfa.read(
        DATA / "ixi" / "thickness.csv",
        regions=["left *", "right *"],
        covariates="cr(AGE, df=4) + C(SEX) + SITE",
    ),
}


def compute_held_out_deviations(cohort, tails):
    """Return z-scores (subject, region), and for Student tails also the scaled residuals."""
    folds = np.random.default_rng(0).permutation(len(cohort.subjects)) % FOLD_COUNT
    deviations, scaled = np.empty((2, *cohort.values.shape))
    for fold in range(FOLD_COUNT):
        training, held_out = (
            cohort.select(np.flatnonzero(x)) for x in (folds != fold, folds == fold)
        )
        options = {"loadings": "shared", "paired": True, "tails": tails, "cores": 1}
        tree = gfa.fit(training, 3, seed=fold, progress=False, **options)
        z = deviations[folds == fold] = gfa.predict(tree, held_out)["deviations"].values
        if tails == "student":
            degrees = stats.hmean(tree.posterior["degrees_of_freedom"].values, axis=None)
            scaled[folds == fold] = stats.t.isf(stats.norm.sf(np.abs(z)), degrees)
    return {tails: deviations} | ({"by scale": scaled} if tails == "student" else {})


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".* have no prediction")  # those set aside in reading
    for name, read in TABLES.items():
        cohort = read()
        results = compute_held_out_deviations(cohort, "normal")
        results |= compute_held_out_deviations(cohort, "student")
        for method, z in results.items():
            shares = pd.DataFrame(np.abs(z) > 1.96).where(~np.isnan(cohort.values)).mean(axis=1)
            print(
                f"{name} {z.shape}, {method}: {shares.mean():.1%} ± {shares.sem():.1%}", flush=True
            )
