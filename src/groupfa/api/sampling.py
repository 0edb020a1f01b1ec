"""Sample until the aligned draws pass their diagnostics, and assemble the tree."""

import time
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from groupfa.analysis.alignment.labelling import Rotation, label_draws
from groupfa.analysis.base.draws import Likelihood
from groupfa.analysis.diagnostics.convergence_statistics import (
    MAX_R_HAT,
    MIN_ESS,
    diagnose_draws,
    find_worst_statistics,
    list_convergence_failures,
)
from groupfa.analysis.diagnostics.mode_weights import (
    build_mode_indicators,
    build_modes_group,
    list_unvisited_modes,
)
from groupfa.analysis.fit.assembly import (
    MORE_DRAWS_ADVICE,
    assemble_tree,
    list_divergence_failures,
    select_reported_variables,
)
from groupfa.analysis.fit.single_precision import round_to_float32
from groupfa.io.pytensor_cache import ensure_pytensor_cache
from groupfa.models.base.variable import Values
from groupfa.models.data.notes import Note
from groupfa.models.definition.specification import Specification
from groupfa.models.inference.gibbs import Sampler
from groupfa.models.inference.problem import Problem, has_kernels
from groupfa.models.inference.term_kernels import TERM_KERNELS
from groupfa.models.runtime.arrays import Integers
from groupfa.models.runtime.progress import show_status

_MAX_NUTS_THIN = 8


@dataclass(frozen=True, eq=False)
class SamplerSettings:
    """How to sample. `groupfa.fit` documents and checks the fields."""

    seed: int
    sampler: str = "gibbs"
    chains: int = 4
    draws: int = 1000
    cores: int = 1
    max_sweeps: int = 200_000
    rotation: Rotation = "varimax"
    interval: float = 0.95
    progress: bool = False

    def show_step(self, label: str) -> AbstractContextManager[None]:
        return show_status(label if self.progress else None)


class _Attempt(NamedTuple):
    """One attempt at the posterior."""

    visited: Integers  # the modes, (chain, draw, block)
    posterior: xr.Dataset
    modes: xr.Dataset
    diagnostics: xr.Dataset
    complaints: list[Note]


class _Timer:
    """Adds up the wall and processor time of the blocks that it encloses."""

    wall = processor = 0.0

    def __enter__(self) -> None:
        self.wall -= time.perf_counter()
        self.processor -= time.process_time()

    def __exit__(self, *_: object) -> None:
        self.wall += time.perf_counter()
        self.processor += time.process_time()


def build_gibbs_problem(specification: Specification, cores: int) -> Problem:
    """Return the model for the Gibbs sampler. Terms without kernels get their default options."""
    terms = (term for term in specification.terms if type(term) not in TERM_KERNELS)
    defaults = {option.name: option.default for term in terms for option in term.options}
    return Problem(specification.with_options(**defaults) if defaults else specification, cores)


def sample_posterior(specification: Specification, settings: SamplerSettings) -> xr.DataTree:
    """The posterior. A round that misses the standard becomes warm-up for a longer one."""
    problem = build_gibbs_problem(specification, settings.cores)
    rng, clock = np.random.default_rng(settings.seed), _Timer()
    with clock, settings.show_step("Searching for modes (a first run also compiles)"):
        sampler = Sampler(problem, rng, settings.chains, settings.cores, settings.progress)
    most_thin = max(1, settings.max_sweeps // settings.draws)
    thin = min(sampler.thin, most_thin)
    while True:
        with clock:
            run = sampler.draw(settings.draws, thin)
            values = problem.to_variables(run.vectors, rng)
        if not has_kernels(specification):  # these draws only start NUTS
            break
        with settings.show_step("Aligning and diagnosing the draws"):
            result = _diagnose_attempt(specification, sampler, values, run.modes, settings)
        hopeless = (
            thin == most_thin
            or sampler.warm_up.has_too_many_modes
            or _is_limited_by_draw_count(result, settings)
        )
        if not result.complaints or hopeless:
            break
        thin = min(int(np.ceil(thin * _compute_thinning_multiplier(result))), most_thin)
        with clock, settings.show_step("Preparing a longer run"):
            del result, values  # a large posterior is not held twice
            sampler.adapt(run)
            del run

    statistics: dict[str, np.ndarray] = {}
    if settings.sampler == "nuts":
        result, statistics, thin = _run_nuts(
            specification, sampler, values, run.modes, settings, rng, clock
        )
    del run, values
    round_to_float32(
        result.posterior, (x.values for x in result.posterior.values() if "region" in x.dims)
    )
    advice = MORE_DRAWS_ADVICE
    if not _is_limited_by_draw_count(result, settings):
        advice = "Raise max_sweeps, or fit fewer factors or a simpler structure."
    timing = {"sampling_time": clock.wall, "sampling_cpu_time": clock.processor, "thin": thin}
    result.posterior.attrs.update(timing, inference_library="groupfa")
    dims = "chain", "draw"
    stats = xr.Dataset(
        {name: (dims, x) for name, x in statistics.items()},
        {dim: result.posterior[dim] for dim in dims},
    )
    stats["mode"] = (*dims, "block"), result.visited
    groups = {name: getattr(result, name) for name in ("posterior", "diagnostics", "modes")}
    attributes = {name: getattr(settings, name) for name in ("seed", "sampler", "interval")}
    with settings.show_step("Scoring the subjects"):
        return assemble_tree(
            specification,
            groups | {"sample_stats": stats},
            attributes | {"likelihood": Likelihood.GROUPFA.value},
            settings.rotation,
            result.complaints,
            advice,
            settings.cores,
        )


def _diagnose_attempt(
    specification: Specification,
    sampler: Sampler,
    values: Values,
    visited: Integers,
    settings: SamplerSettings,
) -> _Attempt:
    posterior = label_draws(specification, values, settings.rotation, settings.cores)
    modes = build_modes_group(sampler.problem.specification, sampler.summarise_modes(), visited)
    diagnostics = diagnose_draws(
        select_reported_variables(specification, posterior) | build_mode_indicators(modes, visited),
        settings.cores,
    )
    complaints = list_convergence_failures(diagnostics) + list_unvisited_modes(modes)
    if sampler.warm_up.has_too_many_modes:
        text = "there are too many rival modes to weigh them all"
        complaints.append(Note(text, code="too_many_modes"))
    return _Attempt(visited, posterior, modes, diagnostics, complaints)


def _is_limited_by_draw_count(result: _Attempt, settings: SamplerSettings) -> bool:
    """Whether the draws are so few that spacing them further apart could not help."""
    total = settings.chains * settings.draws
    return total < 2000 and find_worst_statistics(result.diagnostics)["ess_bulk"][0] > 0.4 * total


def _compute_thinning_multiplier(result: _Attempt) -> float:
    found = {
        statistic: value
        for statistic, (value, _) in find_worst_statistics(result.diagnostics).items()
    }
    needs = [
        (found["r_hat"] - 1) / (MAX_R_HAT - 1),
        MIN_ESS / min(found["ess_bulk"], found["ess_tail"]),
    ]
    return float(np.clip(2 * np.nanmax(needs), 2, 6))


def _run_nuts(
    specification: Specification,
    sampler: Sampler,
    guide: Values,
    visited: Integers,
    settings: SamplerSettings,
    rng: np.random.Generator,
    clock: _Timer,
) -> tuple[_Attempt, dict[str, np.ndarray], int]:
    ensure_pytensor_cache()
    from groupfa.models.inference.nuts import Nuts

    nuts, thin = Nuts(specification, settings.cores, settings.progress), 1
    while True:
        with clock:
            drawn = nuts.draw(guide, visited, thin, rng)
        result = _diagnose_attempt(specification, sampler, drawn.values, drawn.modes, settings)
        for part in drawn.parts:
            own = label_draws(specification, part, settings.rotation)
            watched = {name: own[name] for name in ("noise_variance", "common_variance", "means")}
            missed = list_convergence_failures(diagnose_draws(watched))
            result.complaints.extend(
                Note(f"in one mode's own chains, {note}", code=note.code, **note.fields)
                for note in missed
            )
        result.complaints.extend(list_divergence_failures(drawn.statistics))
        if is_unweighted := bool(drawn.parts) and not has_kernels(specification):
            text = "there are several modes, whose weights are those of a simpler model"
            result.complaints.append(Note(text, code="unknown_mode_weights"))
        if (
            not result.complaints
            or is_unweighted
            or thin == _MAX_NUTS_THIN
            or _is_limited_by_draw_count(result, settings)
        ):
            return result, drawn.statistics, thin
        thin = min(int(thin * _compute_thinning_multiplier(result)), _MAX_NUTS_THIN)
