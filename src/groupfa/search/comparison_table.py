"""The table of a search, and its choice in words."""

import numpy as np
import pandas as pd

from groupfa.analysis.base.option_values import list_scalar_options, list_staged_options
from groupfa.analysis.base.wording import format_list
from groupfa.analysis.loo.comparison import RANKED, sum_elpd_differences
from groupfa.analysis.loo.elpd import compute_sum_error
from groupfa.analysis.loo.unrestricted import (
    BASELINE_OPTIONS,
    compute_unrestricted_elpd,
    count_unrestricted_parameters,
)
from groupfa.models.base.term import SearchStage
from groupfa.models.runtime.arrays import Floats
from groupfa.search.candidates import SHARED_COVARIANCE, Candidate
from groupfa.search.search_state import SearchState

_MAX_NAMED_REGIONS = 6
_LEADING_COLUMNS = ["structure", "rank", "elpd", "se", "elpd_diff", "dse"]


def tabulate_search(state: SearchState, chosen: Candidate, paper: Candidate) -> pd.DataFrame:
    """Return a row for each model that was tried and for the baselines, the best first."""
    best = state.find_best(m for m in state.steps if m in state.elpd and state.is_allowed(m))
    cohort, rows = state.cohorts[0], {}
    labels = cohort.likeliest[np.concatenate(state.folds)]

    def summarise_elpd(elpd: Floats) -> dict[str, float]:
        differences = elpd - state.elpd[best]
        row = {"elpd": elpd.sum(), "se": compute_sum_error(elpd)}
        row["elpd_diff"], row["dse"] = sum_elpd_differences(differences)
        for index, group in enumerate(cohort.groups):
            in_group = differences[labels == index]
            row[f"elpd_diff_{group}"], row[f"dse_{group}"] = sum_elpd_differences(in_group)
        return row

    for model, step in state.steps.items():
        rows[f"{model.name} (the paper's)" if model == paper else model.name] = {
            "structure": ", ".join(model.labels),
            **(summarise_elpd(state.elpd[model]) if model in state.elpd else {}),
            **{name: model[name] for name in ("factors", *list_scalar_options(), "logarithms")},
            "invariance": model.invariance,
            "step": step,
            "baseline": "paper" if model == paper else "",
            "status": state.status.get(model, RANKED),
            "parameters": round(model.specification.count_parameters()),
            "recommended": model == chosen,
        }
    unrestricted = _compute_baselines(state, chosen, paper)
    noise_options = [option.name for option in list_staged_options(SearchStage.NOISE_MODEL)]
    for model, elpd in unrestricted.items():
        name = ", ".join(["unrestricted covariance", *model.labels[1:]])
        rows[name] = summarise_elpd(elpd) | {
            **{key: model[key] for key in (*noise_options, "logarithms")},
            "structure": name,
            "invariance": "",
            "step": "",
            "baseline": "unrestricted",
            "status": RANKED,
            "parameters": count_unrestricted_parameters(model.specification),
            "recommended": False,
        }
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="model"))
    table["rank"] = table["elpd"].rank(method="first", ascending=False) - 1
    table = table[[*_LEADING_COLUMNS, *table.columns.drop(_LEADING_COLUMNS)]].sort_values("rank")
    baselines = {"paper": state.elpd[paper]} if paper in state.elpd else {}
    if unrestricted:
        baselines["unrestricted"] = max(unrestricted.values(), key=sum)
    for name, elpd in baselines.items():
        gain = sum_elpd_differences(state.elpd[chosen] - elpd)
        table.attrs[name] = {
            "elpd_diff": gain.difference,
            "dse": gain.error,
            "wins": gain.is_clearly_worse,
        }
    table.attrs |= {"folds": len(state.folds), "reused": len(state.cache.reused)}
    table.attrs["logarithms"] = _list_logged_regions(chosen)
    table.attrs["recommendation"] = _format_recommendation(state, chosen, best)
    return table


def _compute_baselines(
    state: SearchState, chosen: Candidate, paper: Candidate
) -> dict[Candidate, Floats]:
    """Score an unrestricted covariance, with the default and the chosen `BASELINE_OPTIONS`."""
    if state.cohorts[0].follow_up is not None:  # rates of change have no such closed form
        return {}
    plain = paper.with_settings(factors=1, logarithms=chosen["logarithms"], **SHARED_COVARIANCE)
    models = plain, plain.with_settings(**{name: chosen[name] for name in BASELINE_OPTIONS})
    return {
        m: state.to_given_scale(m, compute_unrestricted_elpd(m.specification, state.folds))
        for m in dict.fromkeys(models)
    }


def _list_logged_regions(chosen: Candidate) -> list[str]:
    given, own = chosen.cohorts[0].recipe, chosen.specification.cohort.recipe
    return [own.regions[i] for i in own.logged if i not in given.logged] if own and given else []


def _format_recommendation(state: SearchState, chosen: Candidate, best: Candidate) -> str:
    opening = f"Of {len(state.steps)} models, cross-validation chose “{chosen.name}”"
    behind = state.compare(chosen, best)
    against = f"the best, “{best.name}” (elpd {behind.difference:.1f} ± {behind.error:.1f})"
    if chosen == best:
        sentence = f"{opening}, which predicts best."
    elif behind.is_clearly_worse:
        sentence = f"{opening}, though it is clearly worse than {against}."
    else:
        sentence = f"{opening}, which is simpler and not clearly worse than {against}."
    if logged := _list_logged_regions(chosen):
        names = (
            format_list(logged) if len(logged) <= _MAX_NAMED_REGIONS else f"{len(logged)} measures"
        )
        sentence += f" Logarithms were taken, for skewness, of {names}."
    if unranked := [m.name for m in state.steps if m in state.status and m != chosen]:
        sentence += f" Passed over, having failed or not converged: {'; '.join(unranked)}."
    return sentence
