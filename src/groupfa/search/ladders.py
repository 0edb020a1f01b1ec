"""The models of a ladder: named structures over a range of K."""

from collections.abc import Iterable
from typing import Any

from groupfa.analysis.base.option_values import list_staged_options
from groupfa.models.base.term import SearchStage
from groupfa.models.data.cohort import Cohort
from groupfa.models.definition.specification import Specification
from groupfa.models.runtime.errors import InputError
from groupfa.search.evaluation_cache import EvaluationCache
from groupfa.search.ladder_structures import DEFAULT_STRUCTURES, ONE_GROUP_STRUCTURES, STRUCTURES
from groupfa.search.search_state import SearchState
from groupfa.search.stepwise import search_noise_model

type LadderModels = dict[tuple[str, int], Specification]  # by the structure's name, and K


def resolve_structures(cohort: Cohort, structures: str | Iterable[str] | None) -> list[str]:
    """Validate the option `structures`. None means the default ones that suit `cohort`."""
    if structures is None:
        defaults = DEFAULT_STRUCTURES if len(cohort.groups) > 1 else ONE_GROUP_STRUCTURES
        return [name for name in defaults if cohort.pairs or name != "paired noise"]
    given = [structures] if isinstance(structures, str) else structures
    names = [name.replace("-", " ") for name in given]
    if unknown := [name for name in names if name not in STRUCTURES]:
        raise InputError(
            f"there is no structure {unknown[0]!r}: choose from {', '.join(STRUCTURES)}.",
            "invalid_choice",
            option="structures",
            value=unknown[0],
        )
    return names


def build_noise_variants(
    models: LadderModels, fixed: dict[str, Any], cache: EvaluationCache
) -> LadderModels:
    """Return the `models` that differ only in their loadings, under the best noise model."""
    names = {name for name, _ in models}
    if "group means" not in names or names <= {"group means", "pooled"}:
        return {}
    largest = max(models.values(), key=lambda model: model.sizes.factor_count)
    state = SearchState([largest.cohort], largest.priors, fixed, cache)
    search_noise_model(state, start := state.create_candidate(largest.sizes.factor_count, **fixed))
    chosen, variants = state.choose(state.eligible), {}
    options = {x.name: chosen[x.name] for x in list_staged_options(SearchStage.NOISE_MODEL)}
    labels = [label for label in chosen.labels if label not in start.labels]
    known = [model.structure for model in models.values()]
    for (name, factor_count), model in models.items():
        variant = model.with_options(**options)
        if labels and name not in ("pooled", "separate") and variant.structure not in known:
            known.append(variant.structure)
            stem = "group loadings" if name == "paired noise" else name
            variants[", ".join([stem, *labels]), factor_count] = variant
    return variants
