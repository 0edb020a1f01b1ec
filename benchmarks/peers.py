"""What groupfa is measured against, and the measure.

Run as a script, this is the plain PyMC fit of the twin that a user would write. Its argument is
the number of draws, which is also that of tuning steps.
"""

import sys
import time
from pathlib import Path

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

TWIN = Path(__file__).parents[1] / "src" / "groupfa" / "data" / "synthetic_twin.csv"
UNROTATED = (
    *("means", "noise_variance", "effects", "pair_correlation"),
    *("deviation_scale", "scaling_scale", "degrees_of_freedom", "scan_error"),
)


def _add_parameters(groups, regions, factors):
    loadings = pm.Normal("loadings", 0, factors**-0.5, shape=(groups, regions, factors))
    means = pm.Normal("means", 0, 5, shape=(groups, regions))
    return loadings, means, pm.HalfNormal("noise_variance", 1, shape=regions)


def build_plain_model(values, labels, factors):
    """An MvNormal for each group."""
    with pm.Model() as model:
        loadings, means, noise = _add_parameters(labels.max() + 1, values.shape[1], factors)
        for g in range(labels.max() + 1):
            covariance = loadings[g] @ loadings[g].T + pt.diag(noise)
            pm.MvNormal(f"x{g}", means[g], covariance, observed=values[labels == g])
    return model


def build_tuned_model(values, labels, factors):
    """Sufficient statistics and the Woodbury identity: no cost depends on the subjects."""
    with pm.Model() as model:
        loadings, means, noise = _add_parameters(labels.max() + 1, values.shape[1], factors)
        total = -len(values) * pt.log(noise).sum()
        for g in range(labels.max() + 1):
            own = values[labels == g]
            root = np.linalg.qr(own - own.mean(axis=0), mode="r")
            offset = len(own) ** 0.5 * (own.mean(axis=0) - means[g])
            scaled = loadings[g] / noise[:, None]
            inner = pt.linalg.cholesky(np.eye(factors) + loadings[g].T @ scaled)
            projected = pt.concatenate([root @ scaled, (offset @ scaled)[None]])
            total += (pt.linalg.solve_triangular(inner, projected.T, lower=True) ** 2).sum()
            total -= (((root**2).sum(axis=0) + offset**2) / noise).sum()
            total -= 2 * len(own) * pt.log(pt.diagonal(inner)).sum()
        pm.Potential("likelihood", total / 2)
    return model


def run_nutpie(model, start, seed):
    """4 chains of 1000 from a given start. Returns the draws and CPU seconds, less compilation."""
    start = {variable: start[variable.name] for variable in model.free_RVs}
    compiled = nutpie.compile_pymc_model(model, initial_points=start, jitter_rvs=set())
    options = {"seed": seed, "progress_bar": False, "save_warmup": False, "cores": 1}
    nutpie.sample(compiled, chains=1, tune=5, draws=5, **options)
    before = time.process_time()
    trace = nutpie.sample(compiled, chains=4, tune=400, draws=1000, **options)
    return trace.posterior.to_dataset(), time.process_time() - before


def stack_rotation_free(posterior):
    """Every quantity that no rotation affects, side by side as (chain, draw, quantity)."""
    loadings = [
        posterior[name].values for name in ("loadings", "own_loadings") if name in posterior
    ]
    parts = [(own**2).sum(axis=-1) for own in loadings]
    parts += [posterior[name].values for name in UNROTATED if name in posterior]
    values = np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=-1)
    return xr.DataArray(values, dims=("chain", "draw", "quantity"), name="x")


def compute_min_ess(posterior):
    return float(az.ess(stack_rotation_free(posterior)).min())


if __name__ == "__main__":
    table = pd.read_csv(TWIN)
    ratios = table.iloc[:, 6:].div(table["eTIV"], axis=0)
    standard = ((ratios - ratios.mean()) / ratios.std()).to_numpy()
    with build_plain_model(standard, pd.factorize(table["diagnosis"])[0], 3):
        draws = int(sys.argv[1])
        pm.sample(draws, tune=draws, chains=4, random_seed=1, quiet=True)
