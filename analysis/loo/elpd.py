"""Cross-validation in ArviZ's form, and how well it tells the groups apart."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO, ELPDDataLOOKFold

from groupfa.analysis.loo import classification as accuracy
from groupfa.analysis.loo.cross_validation import MAX_REFITS


@dataclass(kw_only=True, repr=False)
class _ElpdExtension:
    """What groupfa adds to ArviZ's result.

    Attributes:
        refitted: the subjects that were predicted from a fit without them.
        pointwise: the dataset of `run_cross_validation`.
        note: how the values were got, in a sentence.
    """

    refitted: list[str]
    pointwise: xr.Dataset
    note: str

    @property
    def classification(self) -> pd.DataFrame:
        """For each group against the rest: the AUC, and the log score of the group's subjects.

        Each has an interval. `base_log_score` is that of the base rates, and the `covariates_…`
        columns are those of the covariates alone, or NaN if there are none.
        """
        return accuracy.tabulate_against_rest(self.pointwise)

    @property
    def against_reference(self) -> pd.DataFrame:
        """The same for each group against the reference alone, and for "all" of them together.

        `matched_auc` compares only subjects who are alike in the covariates, age, sex and site.
        """
        return accuracy.tabulate_against_reference(self.pointwise)

    @property
    def calibration(self) -> pd.DataFrame:
        """For each group and fifth of the probability scale: predicted and observed shares."""
        return accuracy.tabulate_calibration(self.pointwise)


@dataclass(kw_only=True, repr=False)
class Loo(_ElpdExtension, ELPDDataLOO):
    """Leave-one-out. `pareto_k` is 0 where a refit replaced PSIS; see `influence_pareto_k`."""


@dataclass(kw_only=True, repr=False)
class KFold(_ElpdExtension, ELPDDataLOOKFold):
    """Stratified K-fold, where PSIS failed for too many subjects."""


def compute_sum_error(pointwise: np.ndarray) -> float:
    """Of a sum over subjects."""
    return float(np.sqrt(len(pointwise) * pointwise.var()))


def to_elpd_data(result: xr.Dataset) -> Loo | KFold:
    """The ELPDData of a dataset from `run_cross_validation`."""
    plain = result.reset_coords(drop=True)
    good_k = result.attrs["good_k"]
    folds = result.attrs["folds"]
    failed = int((~(plain["pareto_k"] <= good_k)).sum())
    common = {
        "elpd": float(plain["elpd"].sum()),
        "se": compute_sum_error(plain["elpd"].values),
        "p": float(plain["p"].sum()),
        "n_samples": int(result.attrs["draws"]),
        "n_data_points": result.sizes["subject"],
        "scale": "log",
        "warning": failed > 0 and not plain["refitted"].any(),
        "good_k": good_k,
        "elpd_i": plain["elpd"],
        "refitted": plain["subject"].values[plain["refitted"].values].tolist(),
        "pointwise": result,
    }
    error = float(np.linalg.norm(plain["error"]))
    precision = f" The Monte Carlo error of elpd is about {error:.0f}." * (error > 2)
    if folds:
        note = (
            f"PSIS was unreliable for {failed} subjects, more than the {MAX_REFITS} that are "
            f"refitted singly, so this is stratified {folds}-fold cross-validation."
        )
        return KFold(**common, note=note + precision, n_folds=folds, p_kfold_i=plain["p"])
    note = "PSIS was reliable for every subject."
    if failed:
        note = (
            f"Pareto k was above {good_k:.2f} for {failed} of the subjects, each refitted exactly."
        )
    if common["warning"]:
        note = (
            f"Pareto k is above {good_k:.2f} for {failed} of the subjects, whose values are "
            "unreliable. groupfa can refit only the models that its Gibbs sampler draws."
        )
    pareto_k = plain["pareto_k"].where(~plain["refitted"], 0.0)
    return Loo(
        **common,
        note=note + precision,
        pareto_k=pareto_k,
        influence_pareto_k=plain["pareto_k"],
        p_loo_i=plain["p"],
    )
