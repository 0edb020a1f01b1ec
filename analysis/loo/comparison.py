"""Rank cross-validated models, and recommend one."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.base.option_values import list_scalar_options, list_staged_options
from groupfa.analysis.loo.elpd import compute_sum_error, to_elpd_data
from groupfa.models.base.term import SearchStage
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

RANKED, UNCONVERGED = "ranked", "not converged"
MIN_ELPD_DIFFERENCE = 4.0  # a smaller difference in elpd says nothing, whatever its error


class ElpdDifference(NamedTuple):
    """One model's elpd less another's, and its standard error."""

    difference: float
    error: float

    @property
    def is_clearly_worse(self) -> bool:
        """Whether the model is clearly worse: by two standard errors."""
        return bool(-self.difference > max(2 * self.error, MIN_ELPD_DIFFERENCE))

    @property
    def is_worse(self) -> bool:
        """Whether it is worse by one."""
        return ElpdDifference(self.difference, self.error / 2).is_clearly_worse


def sum_elpd_differences(pointwise: Floats) -> ElpdDifference:
    """From each subject's difference."""
    return ElpdDifference(
        float(pointwise.sum()), compute_sum_error(pointwise) if len(pointwise) else 0.0
    )


def require_same_data(cohorts: Mapping[str, Cohort]) -> None:
    """Raise unless every model was fitted to the same numbers, in whatever order."""
    (first, base), *others = cohorts.items()
    for name, cohort in others:
        for what in ("subjects", "regions"):
            if set(getattr(cohort, what)) != set(getattr(base, what)):
                raise InputError(
                    f"{name!r} and {first!r} were fitted to different {what}, so their predictions "
                    "cannot be compared: fit both to the same ones.",
                    f"different_{what}",
                    models=(first, name),
                )
        rows = pd.Index(cohort.subjects).get_indexer(pd.Index(base.subjects))
        columns = pd.Index(cohort.regions).get_indexer(pd.Index(base.regions))
        one, other = _get_comparable_values(cohort, base), _get_comparable_values(base, cohort)
        if not np.allclose(one[np.ix_(rows, columns)], other, atol=1e-6, equal_nan=True):
            raise InputError(
                f"{name!r} and {first!r} were fitted on different scales, such as two corrections "
                "for head size, so their predictions cannot be compared: prepare both alike.",
                "different_scales",
                models=(first, name),
            )


def _get_comparable_values(cohort: Cohort, other: Cohort) -> Floats:
    """The values, or if either cohort has logarithms the measurements behind them."""
    if not (cohort.recipe and other.recipe and (cohort.recipe.logged or other.recipe.logged)):
        return cohort.values
    if cohort.correction.method == other.correction.method:
        return cohort.recipe.to_raw_values(cohort.values, cohort.background)
    return cohort.values


def rank_models(
    results: Mapping[str, xr.Dataset], models: Mapping[str, Specification]
) -> pd.DataFrame:
    """One row for each model, the best first, with the recommendation in `attrs`.

    Each result is from `run_cross_validation`, with the attribute `status`. One whose status is not
    RANKED may be empty; it is listed last and takes no part.
    """
    import arviz_stats

    usable = {name: r for name, r in results.items() if r.attrs["status"] == RANKED}
    table = pd.DataFrame(index=pd.Index(list(results), name="model"))
    table["factors"] = [models[name].sizes.factor_count for name in results]
    table["status"] = [result.attrs["status"] for result in results.values()]
    sizes = {
        name: models[name].count_parameters() + result.attrs.get("added_parameters", 0)
        for name, result in results.items()
    }
    table["parameters"] = list(map(round, sizes.values()))
    table["recommended"] = False
    for option in list_scalar_options():
        table[option] = [models[name].structure[option] for name in results]
    if not usable:
        table.attrs["recommendation"] = "No model converged, so none is recommended."
        return table

    first, groups = next(iter(usable.values())), models[next(iter(usable))].cohort.groups
    usable = {name: result.sel(subject=first["subject"].values) for name, result in usable.items()}
    elpds = {name: to_elpd_data(result) for name, result in usable.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the `method` column tells of K-fold
        ranking = arviz_stats.compare(elpds, round_to="none")
    best = ranking.index[0]
    ranking = ranking[["rank", "elpd", "se", "p", "elpd_diff", "dse", "weight"]].astype(float)
    for group in groups:
        own = first["diagnosis"].values == group
        gaps = {
            name: (usable[name]["elpd"].values - usable[best]["elpd"].values)[own]
            for name in ranking.index
        }
        ranking[f"elpd_diff_{group}"] = [gap.sum() for gap in gaps.values()]
        ranking[f"dse_{group}"] = [compute_sum_error(gap) for gap in gaps.values()]
    ranking["method"] = [
        "k-fold" if usable[name].attrs["folds"] else "loo" for name in ranking.index
    ]
    ranking["refitted"] = [len(elpds[name].refitted) for name in ranking.index]
    table = ranking.join(table, how="right").sort_values("rank").rename_axis("model")

    close = [
        row.Index
        for row in ranking.itertuples()
        if not ElpdDifference(row.elpd_diff, row.dse).is_clearly_worse
    ]
    chosen = min(close, key=lambda name: sizes[name])
    table.loc[chosen, "recommended"] = True
    table.attrs["recommendation"] = _format_recommendation(table, chosen, best, models) + "".join(
        f" For “{name}”: {elpd.note}" for name, elpd in elpds.items() if elpd.warning
    )
    return table


def _format_recommendation(
    table: pd.DataFrame, chosen: str, best: str, models: Mapping[str, Specification]
) -> str:
    row, groups = table.loc[chosen], models[chosen].cohort.groups
    sentence = f"Use “{chosen}”: it predicts best, and every simpler model is clearly worse."
    if chosen != best:
        sentence = (
            f"Use “{chosen}”: it is the simplest model that is not clearly worse than the best, "
            f"“{best}” (elpd {row['elpd_diff']:.1f} ± {row['dse']:.1f})."
        )
    if worse := [
        g for g in groups if ElpdDifference(row[f"elpd_diff_{g}"], row[f"dse_{g}"]).is_clearly_worse
    ]:
        sentence += f" For {', '.join(worse)} alone it is clearly worse."
    shared = [x for x in models.values() if not x.group_differences & {"loadings", "factors"}]
    if len(groups) > 1 and shared and not any(_covers_noise(x, models[chosen]) for x in shared):
        sentence += (
            " That is no evidence that the groups' loadings differ, since no model with shared "
            "loadings had its model of the noise."
        )
    if row["factors"] == table["factors"].max() > table["factors"].min():
        sentence += " No more factors than this were tried."
    if unranked := list(table.index[table["status"] != RANKED]):
        sentence += f" Not ranked, having failed or not converged: {'; '.join(unranked)}."
    return sentence


def _covers_noise(model: Specification, other: Specification) -> bool:
    """Return True if each option of `model`'s noise model equals `other`'s, or is switched on."""
    return all(
        model.structure[option.name] in (other.structure[option.name], True)
        for option in list_staged_options(SearchStage.NOISE_MODEL)
    )
