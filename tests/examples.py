"""Small cohorts with known truths, and slow, obvious versions of the fast calculations."""

from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from scipy import stats

import groupfa as gfa
from groupfa.models.data.cohort import FollowUp

DATA_DIRECTORY = Path(__file__).with_name("data")  # fits that released versions saved

# Every comparison with Monte Carlo error in a test shares this chance of failing by bad luck.
FALSE_FAILURE_RATE = 1e-4

SWITCHES = {
    "paper": {},
    "shared loadings": {"loadings": "shared"},
    "partial": {"loadings": "partial"},
    "scaled": {"loadings": "scaled"},
    "own factors": {"loadings": "shared", "own_factors": 1},
    "scaled, own factors, student": {
        "loadings": "scaled",
        "own_factors": 1,
        "tails": "student",
        "paired": True,
    },
    "free noise": {"noise": "free"},
    "shared means": {"means": "shared"},
    "paired": {"paired": True},
    "student": {"tails": "student"},
    "reliability": {"reliability": 0.85},
    "covariates": {"covariates": 5},
    "missing": {"missing": True},
    "blank": {"blank": True},
    "given": {"given": True},
    "rates": {"rates": True},
    "rates, together": {
        "rates": True,
        "paired": True,
        "tails": "student",
        "missing": True,
        "covariates": 2,
        "loadings": "shared",
        "noise": "free",
    },
    "shared loadings, free noise": {"loadings": "shared", "noise": "free", "means": "shared"},
    "together": {
        "loadings": "partial",
        "own_factors": 1,
        "noise": "free",
        "paired": True,
        "tails": "student",
        "reliability": 0.85,
        "covariates": 2,
        "missing": True,
        "blank": True,
        "given": True,
    },
}


def compute_z_limit(comparisons):
    """The z-score that the largest of so many comparisons exceeds only by bad luck."""
    return stats.norm.isf(FALSE_FAILURE_RATE / 2 / comparisons)


def build_simple_structure(regions=6, factors=2, loading=0.75):
    return loading * (np.arange(regions)[:, None] * factors // regions == np.arange(factors))


def simulate_two_groups(sizes=(60, 40), seed=0, gap=1.5, regions=6, factors=2, **parameters):
    truth = {
        "loadings": build_simple_structure(regions, factors),
        "noise_variance": np.full(regions, 0.4),
        "means": np.outer([0, gap], (-1.0) ** np.arange(regions)) / 2,
    }
    return gfa.simulate(truth | parameters, dict(zip("ab", sizes, strict=True)), seed=seed)


def add_follow_up(cohort, rng, shared=0.5):
    """Take the values for true rates, and measure them by 2 to 4 scans over 0.5 to 4 years."""
    subjects, regions = cohort.values.shape
    scans, years = rng.integers(2, 5, subjects), rng.uniform(0.5, 4, subjects)
    precision = years**2 * np.array([n * np.linspace(0, 1, n).var() for n in scans])

    def errors(rows):
        return 0.6 * rng.normal(size=(rows, regions)) + shared * rng.normal(size=(rows, 1))

    residuals = errors((scans - 2).sum())
    follow_up = FollowUp(precision, scans, years, residuals.T @ residuals, len(residuals))
    values = cohort.values + errors(subjects) / np.sqrt(precision)[:, None]
    return replace(cohort, values=values, follow_up=follow_up)


def build_variant(name):
    """A cohort and the switches for one entry of SWITCHES."""
    switches, rng = dict(SWITCHES[name]), np.random.default_rng(1)
    covariates = switches.pop("covariates", 0)
    effects = {"effects": rng.normal(0, 0.3, (covariates, 8))} if covariates else {}
    cohort = simulate_two_groups(regions=8, **effects)
    cohort = replace(cohort, pairs=((0, 1), (5, 4)), design=cohort.design + cohort.labels[:, None])
    if switches.pop("rates", False):
        cohort = add_follow_up(cohort, rng)
    if switches.pop("missing", False):
        gaps = rng.random(cohort.values.shape) < 0.05
        gaps[0, :2] = gaps[1, 0] = gaps[2, 4] = True
        cohort = replace(cohort, values=np.where(gaps, np.nan, cohort.values))
    if switches.pop("blank", False):
        cohort = replace(cohort, labels=np.where(np.arange(100) % 5 == 2, -1, cohort.labels))
    if switches.pop("given", False):
        probabilities = np.full((100, 2), np.nan)
        probabilities[3::7] = [0.7, 0.3]
        cohort = replace(cohort, probabilities=probabilities)
    return cohort, switches


def build_block_cohort(correlations, size=100):
    """Two groups whose sample correlations are exactly these within blocks of three, else zero."""
    rng, regions = np.random.default_rng(0), 3 * len(correlations)
    target = np.kron(np.diag(correlations), np.ones((3, 3)))
    np.fill_diagonal(target, 1)
    noise = rng.normal(size=(2, size, regions))
    white = np.linalg.qr(noise - noise.mean(axis=1, keepdims=True))[0] * np.sqrt(size - 1)
    table = pd.DataFrame(np.vstack(white @ np.linalg.cholesky(target).T)).add_prefix("x")
    return gfa.read(table.assign(group=np.repeat(["a", "b"], size)), group="group", regions="x*")


def build_covariance(draw, cohort, g):
    """One group's covariance, built the obvious way from a draw's named variables."""
    own = draw.isel(group=g)
    loadings, noise = own["loadings"].values, np.diag(own["noise_variance"].values)
    if "pair_correlation" in own:
        for (a, b), correlation in zip(cohort.pairs, own["pair_correlation"].values, strict=True):
            noise[a, b] = noise[b, a] = correlation * noise[a, a]
    factors = (
        own["factor_correlation"].values
        if "factor_correlation" in own
        else np.eye(loadings.shape[1])
    )
    if "own_loadings" in own:
        noise = noise + own["own_loadings"].values @ own["own_loadings"].values.T
    return loadings @ factors @ loadings.T + noise


def compute_residual(draw, cohort, subject, g):
    shift = cohort.design[subject] @ draw["effects"].values if "effects" in draw else 0
    return cohort.values[subject] - draw["means"].values[g] - shift


def compute_log_density(draw, cohort, subject, g):
    error = compute_residual(draw, cohort, subject, g)
    seen = ~np.isnan(error)
    shape = build_covariance(draw, cohort, g)[np.ix_(seen, seen)]
    if "degrees_of_freedom" in draw:
        return stats.multivariate_t.logpdf(
            error[seen], shape=shape, df=float(draw["degrees_of_freedom"])
        )
    return stats.multivariate_normal.logpdf(error[seen], cov=shape)


def compute_mean_and_error(draws):
    """The mean of a variable's draws, and its Monte Carlo error."""
    return draws.mean(["chain", "draw"]).values, az.mcse(draws).values


def assert_matches(tree, known):
    """Means and variances equal those of a reference run whose ESS is at least 10,000."""
    scores = []
    for name in ("noise_variance", "means", "common_variance"):
        draws = tree.posterior[name].sel(region=known["regions"])
        mean, error = compute_mean_and_error(draws)
        sd = np.array(known[name]["sd"])
        scores += list(np.ravel((mean - known[name]["mean"]) / np.hypot(error, sd / 10_000**0.5)))
        squares, error = compute_mean_and_error((draws - mean) ** 2)
        scores += list(np.ravel((squares - sd**2) / np.hypot(error, sd**2 * (2 / 10_000) ** 0.5)))
    assert np.abs(scores).max() < compute_z_limit(len(scores))
