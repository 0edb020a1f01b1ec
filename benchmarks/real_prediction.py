"""Cross-validated log scores of sex, which head size predicts, beside ridge logistic regression.

The regression sees the same columns, and chooses its penalty within each of 20 folds.
"""

import numpy as np
from cohorts import read_aomic, read_qtim
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict

import groupfa as gfa

TABLES = {"aomic": read_aomic, "qtim": lambda: read_qtim(group="sex", incomplete="drop")}
MODEL = {"loadings": "shared", "paired": True, "tails": "student"}

if __name__ == "__main__":
    for name, read in TABLES.items():
        cohort = read()
        tree = gfa.fit(cohort, 4, seed=1, cores=1, progress=False, **MODEL)
        row = gfa.loo(tree, cores=1).against_reference.iloc[0]
        chance = cross_val_predict(
            GridSearchCV(LogisticRegression(), {"alpha": [0.3, 3, 30]}, scoring="neg_log_loss"),
            np.hstack([cohort.values, cohort.design]),
            cohort.labels,
            cv=StratifiedKFold(20, shuffle=True, random_state=0),
            method="predict_proba",
        )
        print(
            f"{name}, {len(chance)} subjects: groupfa {row['log_score']:.3f}, "
            f"ridge {np.log(chance[range(len(chance)), cohort.labels]).mean():.3f}, "
            f"head size alone {row['covariates_log_score']:.3f}, "
            f"base rates {row['base_log_score']:.3f}\n{gfa.check(tree, cores=1)}",
            flush=True,
        )
