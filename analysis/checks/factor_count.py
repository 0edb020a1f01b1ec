"""How many factors: the scree, the eigenvalue rule and parallel analysis."""

import numpy as np
import pandas as pd

from groupfa.analysis.base.argument_checks import require_columns, validate_arguments
from groupfa.models.data.cohort import Cohort, count_max_factors
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.threads import limit_blas_threads


def compute_covariance(cohort: Cohort, within: bool) -> tuple[Floats, int]:
    """The covariance, overall or about group means and covariates, and its degrees of freedom.

    Each entry uses the subjects who have both of its regions.
    """
    if cohort.moments is not None:
        count, mean = cohort.moments.count, cohort.moments.mean
        scatter = np.einsum("g,gde->de", count - 1, cohort.moments.covariance)
        covariates = len(cohort.covariates)
        between = mean - np.average(mean, axis=0, weights=count)
        degrees = int(count.sum()) - (len(count) + covariates if within else 1)
        if within:
            explained = np.linalg.lstsq(scatter[:covariates, :covariates], scatter[:covariates])[0]
            scatter = scatter - scatter[:, :covariates] @ explained
        else:
            scatter = scatter + (count * between.T) @ between
        return scatter[covariates:, covariates:] / degrees, degrees
    design = np.ones((len(cohort.values), 1))
    if within:
        design = np.column_stack(
            [cohort.likeliest[:, None] == np.unique(cohort.likeliest), cohort.design]
        )
    seen, values = ~np.isnan(cohort.values), np.nan_to_num(cohort.values)
    fitted = design @ np.linalg.lstsq(design, values)[0]
    for _ in range(0 if seen.all() else 5):
        fitted = design @ np.linalg.lstsq(design, np.where(seen, values, fitted))[0]
    residuals, weights = (values - fitted) * seen, seen.astype(float)
    degrees = np.maximum(weights.T @ weights - design.shape[1], 1)
    return residuals.T @ residuals / degrees, int(np.median(degrees))


def compute_correlation_eigenvalues(matrix: Floats) -> Floats:
    """Those of the correlation matrices of these covariances, from the largest down."""
    scale = np.sqrt(np.maximum(np.diagonal(matrix, axis1=-2, axis2=-1), 1e-300))
    values = np.linalg.eigvalsh(matrix / scale[..., None] / scale[..., None, :])
    return np.maximum(values[..., ::-1], 0)


def draw_wishart_root(rows: int, columns: int, rng: np.random.Generator) -> Floats:
    """The triangular factor of a table of standard normals, drawn without the table."""
    rank = min(rows, columns)
    root = np.triu(rng.standard_normal((rank, columns)), 1)
    root[range(rank), range(rank)] = np.sqrt(rng.chisquare(rows - np.arange(rank)))
    return root


@validate_arguments
def scree(cohort: Cohort) -> pd.DataFrame:
    """The eigenvalues of the correlations, by component.

    `eigenvalue` is over all subjects, as in the paper, whose rule keeps those above 1. `within`
    leaves out differences in means and covariates, which are not factors. `chance` is the 95th
    percentile of `within` for uncorrelated regions (Horn's parallel analysis).
    """
    with limit_blas_threads():
        total, (within, degrees) = (
            compute_covariance(cohort, False)[0],
            compute_covariance(cohort, True),
        )
        regions, rng = len(total), np.random.default_rng(0)
        roots = (
            draw_wishart_root(degrees, regions, rng) for _ in range(200 if regions <= 100 else 40)
        )
        chance = np.quantile(
            [compute_correlation_eigenvalues(root.T @ root) for root in roots], 0.95, axis=0
        )
        overall, within = (
            compute_correlation_eigenvalues(total),
            compute_correlation_eigenvalues(within),
        )
    table = pd.DataFrame({"component": np.arange(1, regions + 1), "eigenvalue": overall})
    return table.assign(cumulative_share=overall.cumsum() / regions, within=within, chance=chance)


def count_components_above_chance(table: pd.DataFrame) -> int:
    """How many leading components of a scree are above chance."""
    return int((table["within"] > table["chance"]).cummin().sum())


def suggest_factor_count(cohort: Cohort) -> int:
    """K by parallel analysis, at least 1 and at most what the data can identify."""
    return max(1, min(count_components_above_chance(scree(cohort)), count_max_factors(cohort)))


@validate_arguments
def choose_factors(cohort: Cohort, comparison: pd.DataFrame | None = None) -> pd.Series:
    """K by the paper's rule and by parallel analysis, and by LOO if given the table of `ladder`."""
    table = scree(cohort)
    rules = {
        "eigenvalues above 1": (table["eigenvalue"] > 1).sum(),
        "parallel analysis": count_components_above_chance(table),
    }
    if comparison is not None:
        require_columns("comparison", comparison, "recommended", "factors")
    if comparison is not None and comparison["recommended"].any():
        rules["cross-validation"] = comparison.loc[comparison["recommended"], "factors"].iloc[0]
    return pd.Series(rules, name="factors", dtype=int).rename_axis("rule")
