"""The order of the search: the noise and K under shared loadings, and only then group loadings.

Each option is varied in its `SearchStage`.
"""

from collections.abc import Callable, Iterator
from itertools import product

from groupfa.analysis.base.option_values import is_count, list_staged_options, list_values
from groupfa.models.base.term import SearchStage
from groupfa.models.data.cohort import count_max_factors
from groupfa.models.terms import OPTIONS
from groupfa.models.terms.loadings import Loadings
from groupfa.search.candidates import Candidate, list_factor_count_options
from groupfa.search.search_state import SearchState

type Neighbourhood = Callable[[SearchState, Candidate], Iterator[Candidate]]

_NOISE_STAGES = SearchStage.NOISE_MODEL, SearchStage.GROUP_NOISE


def search_noise_model(state: SearchState, start: Candidate, *baselines: Candidate) -> None:
    """Screen the noise model's options in every combination, and then logarithms."""
    values = {x.name: list_values(x) for x in list_staged_options(SearchStage.NOISE_MODEL)}
    combinations = (dict(zip(values, x, strict=True)) for x in product(*values.values()))
    state.screen("pairing and tails", [start.with_settings(**x) for x in combinations], *baselines)
    best = state.find_best(_select_same_loadings(state, start))
    state.screen("logarithms", [best.with_settings(logarithms=True)])


def run_search(state: SearchState, start: Candidate, paper: Candidate) -> None:
    """Screen models, moving on from the best so far until its neighbours have all been tried."""
    search_noise_model(state, start, paper)
    while True:
        _search_locally(
            state, "factors", _vary_factor_count, lambda: _select_same_loadings(state, start)
        )
        best = state.find_best(_select_same_loadings(state, start))
        # The noise that a model needs depends on K.
        variants = best.iter_variants(list_staged_options(*_NOISE_STAGES))
        if not state.screen(
            "noise", [*variants, best.with_settings(logarithms=not best["logarithms"])]
        ):
            break
    if len(state.cohorts[0].groups) == 1:
        return
    common = _select_same_loadings(state, start)
    state.screen("loadings", _iter_group_loadings(state.choose(common), state.find_best(common)))
    while _has_promising_group_loadings(state, common):
        _search_locally(state, "loadings", _vary_all_factor_counts, lambda: state.eligible)
        if not state.screen("loadings", _iter_rivals(state.find_best(state.eligible))):
            break


def _has_promising_group_loadings(state: SearchState, common: list[Candidate]) -> bool:
    """Return True if they are chosen, or lead the `common` models by a standard error."""
    best, chosen = state.find_best(state.eligible), state.choose(state.eligible)
    return chosen not in common or state.compare(state.find_best(common), best).is_worse


def _select_same_loadings(state: SearchState, start: Candidate) -> list[Candidate]:
    names = [option.name for option in list_staged_options(SearchStage.GROUP_LOADINGS)]
    return [m for m in state.eligible if all(m[name] == start[name] for name in names)]


def _search_locally(
    state: SearchState,
    step: str,
    iter_neighbours: Neighbourhood,
    list_models: Callable[[], list[Candidate]],
) -> None:
    """Screen the best model's neighbours, and the chosen one's simpler ones, until none is new."""
    names = [*(option.name for option in list_staged_options(*_NOISE_STAGES)), "logarithms"]
    while True:
        best, chosen = state.find_best(models := list_models()), state.choose(models)
        crossovers = (
            chosen.with_settings(**{name: other[name]})
            for other, name in product(state.select_competitive(models), names)
        )
        neighbours = filter(state.is_allowed, [*iter_neighbours(state, chosen), *crossovers])
        simpler = [model for model in neighbours if model.complexity < chosen.complexity]
        if not state.screen(step, [*iter_neighbours(state, best), *simpler]):
            return


def _vary_factor_count(state: SearchState, model: Candidate) -> Iterator[Candidate]:
    """Yield a K one stride beyond those that were tried, or else halfway to the next one down.

    Among many factors, one more or less makes too little difference to be measured.
    """
    k, stride = model["factors"], max(1, model["factors"] // 4)
    tried = [other["factors"] for other in state.steps if other.with_settings(factors=k) == model]
    limit = count_max_factors(state.cohorts[0]) - model.extra_factor_count
    lower, is_rising = [other for other in tried if other < k], k == max(tried) < limit
    if is_rising:
        yield model.with_settings(factors=min(k + stride, limit))
    if not lower:
        yield model.with_settings(factors=k - stride)
    elif not is_rising and k - max(lower) > k // 8:
        yield model.with_settings(factors=(max(lower) + k) // 2)


def _vary_all_factor_counts(state: SearchState, model: Candidate) -> Iterator[Candidate]:
    yield from _vary_factor_count(state, model)
    fewer = max(model["factors"] - model.specification.sizes.group_count, 1)
    for option in list_factor_count_options():
        if count := model[option.name]:
            yield model.with_settings(**{option.name: count - 1})
            yield model.with_settings(**{option.name: count + 1})
            yield model.with_settings(**{option.name: count + 1}, factors=fewer)


def _iter_group_loadings(chosen: Candidate, best: Candidate) -> Iterator[Candidate]:
    """Shared loadings spend a factor on each group's own, so the others get a lower K too."""
    k, group_count = chosen["factors"], chosen.specification.sizes.group_count
    choices = [x for x in list_staged_options(SearchStage.GROUP_LOADINGS) if not is_count(x)]
    yield from chosen.iter_variants(choices)
    for option in choices:
        for value in reversed(list_values(option)):
            model = chosen.with_settings(**{option.name: value})
            loadings = model.specification.get_term(Loadings)
            if not loadings.is_rotated_jointly:
                yield model.with_settings(factors=max(k // group_count, k - group_count, 1))
            elif not loadings.has_one_pattern:
                yield best.with_settings(**{option.name: value})
    for option, factors in product(list_factor_count_options(), (k, k - 1, k - group_count)):
        yield chosen.with_settings(**{option.name: 1}, factors=max(factors, 1))


def _iter_rivals(model: Candidate) -> Iterator[Candidate]:
    """Yield other explanations of what a model with group loadings gained."""
    yield from model.iter_variants(option for option in OPTIONS.values() if option.is_rival)
    for option in list_staged_options(SearchStage.GROUP_LOADINGS):
        if is_count(option):
            yield model.with_settings(**{option.name: max(model[option.name], 1)})
        else:
            yield from model.iter_variants([option])
