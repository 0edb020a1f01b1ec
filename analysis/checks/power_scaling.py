"""How much the priors matter, by power-scaling (Kallioinen et al., 2024)."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from groupfa.analysis.base.draws import extract_draws
from groupfa.analysis.fit.fit_record import Fit
from groupfa.models.base.variable import Alignment, Variable
from groupfa.models.definition.variables import (
    compute_auxiliary_log_likelihoods,
    compute_log_priors,
    select_user_priors,
)
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError, require_count
from groupfa.models.runtime.progress import show_status

_THRESHOLD = 0.05


@show_status("Weighing the priors")
def tabulate_prior_sensitivity(fit: Fit, most: int | None) -> pd.DataFrame:
    """Return the table that `groupfa.prior_sensitivity` documents."""
    if most is not None:
        require_count("most", most, 1)
    specification, posterior = fit.specification, fit.posterior
    if not specification.cohort.has_data:
        raise InputError(
            "power-scaling needs the data, and this fit was saved without them.",
            "fit_without_subjects",
            purpose="power-scaling",
        )
    shape = (posterior.sizes["chain"], posterior.sizes["draw"])
    if not fit.is_from_pymc:
        parts = select_user_priors(
            specification, compute_log_priors(specification, extract_draws(posterior))
        )
    elif "log_prior" in fit.tree.children:
        parts = extract_draws(fit.tree["log_prior"].to_dataset())
    else:
        raise InputError(
            "power-scaling needs this model's own priors: give from_pymc the model.",
            "model_priors_missing",
        )
    if "log_likelihood" in fit.tree.children:
        pointwise = fit.tree["log_likelihood"].dataset["measurements"].values
        measurements = pointwise.sum(axis=-1, where=specification.labels >= 0).ravel()
    else:
        measurements = fit.build_density("power-scaling").compute_total(specification)
    likelihoods = {"measurements": measurements}
    likelihoods |= compute_auxiliary_log_likelihoods(specification, extract_draws(posterior))

    def tabulate(names: list[str], log_prior: ArrayLike, log_likelihood: ArrayLike) -> pd.DataFrame:
        entries = {name: _flatten_entries(posterior[name], most) for name in names}
        return _tabulate_sensitivity(
            entries, np.array([log_prior, log_likelihood]).reshape(2, *shape)
        )

    names = [
        name
        for name, x in specification.variables.items()
        if _is_rotation_free(x) and name in posterior
    ]
    tables = [tabulate(names, sum(parts.values()), sum(likelihoods.values()))]
    if "proportions" in parts:  # independent of the rest, whose terms would add only noise
        tables.append(tabulate(["proportions"], parts["proportions"], likelihoods["diagnosis"]))
    return pd.concat(tables, ignore_index=True)


def _is_rotation_free(variable: Variable) -> bool:
    """The proportions are power-scaled apart, and the communalities stand for common variances."""
    return (
        variable.is_reported
        and variable.constant is None
        and variable.alignment is Alignment.INVARIANT
        and "factor" not in variable.dims
        and variable.name not in ("proportions", "common_variance")
    )


def _tabulate_sensitivity(
    entries: dict[str, tuple[list[str], Floats]], totals: Floats
) -> pd.DataFrame:
    """Power-scale by `totals`, the log prior and log likelihood (2, chain, draw)."""
    labels = [(name, label) for name, (own, _) in entries.items() for label in own]
    watched = np.concatenate([draws for _, draws in entries.values()], axis=-1)
    prior, likelihood = _compute_sensitivities(watched, totals)
    unrelated = _compute_sensitivities(
        np.random.default_rng(0).normal(size=(*totals.shape[1:], 40)), totals
    )
    least = [max(_THRESHOLD, float(x.mean() + 4 * x.std())) for x in unrelated]
    table = pd.DataFrame(labels, columns=["variable", "entry"]).assign(
        prior=prior, likelihood=likelihood
    )
    reason = np.where(table["likelihood"] > least[1], "possible conflict", "the prior matters")
    return table.assign(
        threshold=least[0], diagnosis=np.where(table["prior"] > least[0], reason, "")
    )


def _flatten_entries(variable: xr.DataArray, most: int | None) -> tuple[list[str], Floats]:
    """The labels of a variable's entries, and their draws (chain, draw, entry)."""
    places = product(*(variable[dim].values for dim in variable.dims[2:]))
    labels = [", ".join(map(str, place)) for place in places]
    kept = np.linspace(0, len(labels) - 1, min(most or len(labels), len(labels))).astype(int)
    return [labels[i] for i in kept], variable.values.reshape(*variable.shape[:2], -1)[..., kept]


def _compute_sensitivities(draws: Floats, totals: Floats) -> list[Floats]:
    """The sensitivities to the log prior and to the log likelihood, which `totals` holds."""
    import arviz_stats

    prior, likelihood = (xr.Dataset({"total": (("chain", "draw"), total)}) for total in totals)
    posterior = xr.Dataset({"x": (("chain", "draw", "entry"), draws)})
    tree = xr.DataTree.from_dict(
        {"posterior": posterior, "log_prior": prior, "log_likelihood": likelihood}
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "DataTree.ds", FutureWarning)  # raised inside ArviZ
        return [
            arviz_stats.psense(tree, group=group)["x"].values
            if np.ptp(total) > 0
            else np.zeros(draws.shape[-1])  # a flat density has no tail for ArviZ to smooth
            for group, total in zip(("prior", "likelihood"), totals, strict=True)
        ]
