"""What can be computed from a fit without sampling again."""

import pandas as pd
import xarray as xr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.checks.arviz_groups import build_predictive_tree
from groupfa.analysis.checks.power_scaling import tabulate_prior_sensitivity
from groupfa.analysis.clinical.trial_sizes import tabulate_trial_sizes
from groupfa.analysis.contrasts.differences import tabulate_differences
from groupfa.analysis.fit.fit_record import open_fit
from groupfa.analysis.tables.estimate_tables import tabulate_estimates


@validate_arguments
def tables(tree: xr.DataTree) -> dict[str, pd.DataFrame]:
    """Every estimate, by the name of its CSV file.

    Columns that end in `_original` are in the measurements' own units after head-size correction.
    Contrasts are against the reference group. Alignment itself raises congruence, so it describes
    the groups and does not test them. A fit from `analyse` also has its `comparison`.
    Unless subjects are normal, variances and loadings are scales: see `implied_variance`
    and `per_factor_sd`.
    """
    return tabulate_estimates(open_fit(tree))


@validate_arguments
def differences(
    tree: xr.DataTree, *, seed: int = 0, brief: bool = False
) -> dict[str, pd.DataFrame]:
    """Each group against the reference group.

    `tests` says whether a group differs in its means, spread, correlations or loadings, by
    permuting the labels of subjects whose covariates are alike. Each `p_value` is adjusted within
    its family: the means of all groups are one, and everything else is the other. Its
    `attrs["null"]` is "model" for summaries, which have no rows to permute, and its
    `attrs["untested"]` lists the rows that too few comparable subjects leave at a p-value of 1.

    The other tables say where and by how much, and claim nothing that `tests` does not.
    `spread` is the ratio of each region's spread to the reference's, then that of "all". `means`,
    `communalities`, `correlations` (those that the model implies) and `loadings` have a row for
    each contrast. Their `band_…` columns are simultaneous intervals that assume the model. A row
    `differs` if its band excludes zero and its adjusted permutation `p_value` is at most 0.05.
    `congruence` compares loadings on the pooled principal components with those of permuted groups.

    A fit that was saved without its subjects cannot be tested, and no row of it `differs`.
    `brief` gives only `tests`, `means` and `spread`, which is much faster with many regions.
    """
    return tabulate_differences(open_fit(tree), seed, brief)


@validate_arguments
def trial_size(
    tree: xr.DataTree,
    *,
    years: float = 2.0,
    scans: int | None = None,
    slowing: float = 0.25,
    power: float = 0.8,
    level: float = 0.05,
) -> pd.DataFrame:
    """The people needed in each of two equal arms, for every group, region and factor score.

    The trial compares the arms' mean rates by a two-sided t test, adjusted for the fit's
    covariates. Everyone completes it. Changes are those at the cohort's average covariates.

    Args:
        tree: a fit to rates of change.
        years, scans: the follow-up, with evenly spaced scans. By default there is one each year.
        slowing: the share of the change that the treatment prevents.
        power, level: of the test.

    Returns:
        A row for each `group`, `outcome` (whose `kind` is "region" or "factor") and `against`.
        That is "no change" if all the change can be slowed, or "reference" if only its excess over
        the reference group's can. `change` is in % a year, or in the units of a score. `people` is
        the posterior median, between `people_lower` and `people_upper`. The upper limit is infinite
        where the change may be zero, for then no trial is large enough.
    """
    return tabulate_trial_sizes(open_fit(tree), years, scans, slowing, power, level)


@validate_arguments
def predictive(tree: xr.DataTree, *, seed: int = 0) -> xr.DataTree:
    """A copy of the fit with `prior`, `prior_predictive`, `posterior_predictive` and `log_prior`.

    In its `posterior` and `prior` the dimension `group` is called `subject_group`, since ArviZ's
    plots keep the first name for their own use. A cell that is missing in the cohort is missing in
    every replicate. The prior's loadings are rotated as the posterior's are. A fit from
    `from_pymc` gets no prior draws: PyMC gives those. Beside `measurements`, `log_likelihood` has
    each draw's total for the model's other observations, `diagnosis` and `scan_residuals`.
    """
    return build_predictive_tree(open_fit(tree), seed)


@validate_arguments
def prior_sensitivity(tree: xr.DataTree, most: int | None = None) -> pd.DataFrame:
    """How far each rotation-free quantity moves when the prior or the likelihood is power-scaled.

    Above `threshold` in `prior`, the prior matters: with a high `likelihood` too the two may
    conflict, as `diagnosis` says. The threshold is the usual 0.05, unless Monte Carlo error alone
    exceeds that, as it does with thousands of parameters. With `most`, a variable that has more
    entries than that is judged on evenly spaced ones.
    """
    return tabulate_prior_sensitivity(open_fit(tree), most)
