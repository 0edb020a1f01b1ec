"""What to try next, as a command and as a call, and how to reproduce the fit."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from groupfa.analysis.base.option_values import list_scalar_options
from groupfa.analysis.base.wording import capitalise_first, format_list
from groupfa.analysis.checks.advice import ADVICE_PURPOSES, Advice, suggest_covariates
from groupfa.analysis.checks.trends import is_continuous
from groupfa.analysis.fit.privacy import build_public_group_names, get_public_command
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Step
from groupfa.models.base.priors import Priors
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT
from groupfa.models.terms import OPTIONS

type Changes = dict[str, Any]  # by a keyword of `fit`, or "covariates"

_SUGGESTED_MAX_SWEEPS = 1_000_000


def list_steps(evidence: Evidence, typed: Sequence[str] | None = None) -> list[Step]:
    """One refit that takes all the advice at once, then a search if none was made.

    `typed` is the user's own command, with its sources first and its flags spelt out.
    """
    words = list(typed or shlex.split(get_public_command(evidence.fit.tree) or ""))
    directory = _remove_flag(words, "--out")[1] or "results"
    output = {"out": _find_unused_directory(directory) if typed else f"{directory}-2"}
    remedies = _select_advice(evidence)
    changes = {advice.option: advice.value for advice in remedies if advice.option}
    reasons = [_describe_advice(evidence, advice) for advice in remedies if advice.option]
    if not evidence.fit.is_converged:
        changes = {"draws": max(1000, 2 * evidence.fit.posterior.sizes["draw"])}
        changes["max_sweeps"], reasons = _SUGGESTED_MAX_SWEEPS, ["sample for longer"]
    if evidence.fit.is_from_pymc:  # `fit` would drop whatever the user's model adds
        return [Step(f"In your model, {format_list(reasons, most=9)}.", "", "")] * bool(reasons)
    if "covariates" in changes and _has_rare_level(evidence):
        words = _remove_flag(words, "--shareable")[0]
    found = [Step(f"Try {advice.value}.", "", "") for advice in remedies if not changes]
    if changes:
        reason = capitalise_first(format_list(reasons, most=9)) + "."
        command = _format_command(words, changes | output, evidence)
        found = [Step(reason, command, _format_call(evidence, words, changes))]
    if evidence.checks is not None and len(evidence.checks.failed) and not evidence.search:
        # Left to itself, `analyse` would look for other covariates, and may refuse those.
        kept = {name: value for name, value in changes.items() if name == "covariates"}
        if not _remove_flag(words, "--covariates")[1]:
            kept.setdefault("covariates", "none")
        found.append(_build_search_step(evidence, words, kept | output, bool(found)))
    return found


def _find_unused_directory(directory: str) -> str:
    path = Path(directory)
    stem = path.resolve() if path.name in ("", "..") else path
    return next(name for number in count(2) if not os.path.lexists(name := f"{stem}-{number}"))


def _has_rare_level(evidence: Evidence) -> bool:
    """Return True if adjusting for the imbalances would make the fit unshareable."""
    columns = (evidence.cohort.background[one.column] for one in evidence.imbalances)
    return any(
        not is_continuous(x) and x[x != ""].value_counts().min() < MIN_SHAREABLE_COUNT
        for x in columns
    )


def _build_search_step(
    evidence: Evidence, words: list[str], changes: Changes, second: bool
) -> Step:
    for name in ("factors", "structures", *list_scalar_options()):
        words = _remove_flag(words, "--" + name.replace("_", "-"))[0]
    # The demo has no table to name.
    words = [words[0], "analyse", *words[2:]] if words[1:2] not in ([], ["demo"]) else []
    reason = f"{'Or let' if second else 'Let'} cross-validation choose the model."
    return Step(
        reason,
        _format_command(words, changes, evidence),
        f"tree = {_format_analyse_call(evidence, {})}",
    )


def format_reproduction(evidence: Evidence) -> str:
    """The command that was run, or else the Python call."""
    if evidence.fit.is_from_pymc:
        return "groupfa.from_pymc(trace, cohort, model)"
    logged = evidence.search.get("logarithms")
    call = _format_fit_call(evidence, {}) + f"  # having read it with log={logged!r}" * bool(logged)
    return get_public_command(evidence.fit.tree) or call


def _select_advice(evidence: Evidence) -> list[Advice]:
    """A change for the confounders, and one for each failed check that no other may cure."""
    choices = [failure.advice for failure in (evidence.checks.failures if evidence.checks else ())]
    choices.sort(key=len)
    if evidence.imbalances:
        choices.insert(
            0, suggest_covariates(evidence.cohort, [one.column for one in evidence.imbalances])
        )
    # A comparison has already weighed the switches, and chose against those that are off.
    settled = () if evidence.comparison is None else evidence.fit.specification.structure
    taken: dict[str | None, Advice] = {}
    for offered in choices:
        left = [advice for advice in offered if advice.option not in settled]
        if left and not any(advice.option in taken for advice in left):
            taken[left[0].option] = left[0]
    return list(taken.values())


def _describe_advice(evidence: Evidence, advice: Advice) -> str:
    if roles := [one.role for one in evidence.imbalances if one.column in advice.columns]:
        return f"adjust for {format_list(roles)}"
    return ADVICE_PURPOSES.get(str(advice.option), f"set {advice}")


def _format_command(words: list[str], changes: Changes, evidence: Evidence) -> str:
    if not words:
        return ""
    words = _remove_flag(words, "--overwrite")[0]
    chooses_factors = words[1] == "analyse" and "--factors" not in words
    if evidence.fit.tree.attrs["rotation"] == "target" and (
        "factors" in changes or chooses_factors
    ):
        words = _remove_flag(words, "--rotation")[0]  # a target fixes the number of factors
    for name, value in changes.items():
        flag, values = "--" + name.replace("_", "-"), [] if value is True else [str(value)]
        if isinstance(value, dict):
            values = [f"{key}={x}" for key, x in value.items() if isinstance(x, int | float)]
        words = [*_remove_flag(words, flag)[0], flag, *values]
    return shlex.join(words)


def _remove_flag(words: list[str], flag: str) -> tuple[list[str], str]:
    """A command less an option and its values, and the last of those values."""
    kept, value, inside = [], "", False
    for word in words:
        name, equals, attached = word.partition("=")
        if name == flag:
            value, inside = attached, not equals
        elif inside and not word.startswith("--"):
            value = word
        else:
            kept.append(word)
            inside = False
    return kept, value


def _format_call(evidence: Evidence, words: list[str], changes: Changes) -> str:
    lines, cohort = [], evidence.cohort
    if "covariates" in changes:
        options = f"covariates={changes['covariates']!r}"
        if words[1:2] == ["demo"]:
            lines.append(f"cohort = groupfa.twin({options})")
        else:
            group = cohort.recipe.group if cohort.recipe else None
            if cohort.correction.method in ("ratio", "residual"):
                options += f", icv_method={cohort.correction.method!r}"
            if evidence.timing:
                options += f", time={evidence.timing.time!r}"
            options = f"source, {group!r}, {options}"
            lines.append(f"cohort = groupfa.read({options})  # and any other options, as before")
    changes = {name: value for name, value in changes.items() if name != "covariates"}
    call = _format_analyse_call if evidence.search else _format_fit_call
    return "\n".join([*lines, f"tree = {call(evidence, changes)}"])


def _format_analyse_call(evidence: Evidence, changes: Changes) -> str:
    given = {"seed": int(evidence.fit.tree.attrs["seed"])} | changes
    return f"groupfa.analyse(cohort, {', '.join(f'{k}={x!r}' for k, x in given.items())})"


def _format_fit_call(evidence: Evidence, changes: Changes) -> str:
    """`fit`, with every argument that is not at its default."""
    tree, specification = evidence.fit.tree, evidence.fit.specification
    posterior, attrs = tree["posterior"], tree.attrs

    structure = specification.structure
    given = {name: structure[name] for name, x in OPTIONS.items() if structure[name] != x.default}
    priors = {k: x for k, x in asdict(specification.priors).items() if x != getattr(Priors, k)}
    given |= {"priors": priors, "rotation": attrs["rotation"]}
    given |= {"interval": float(attrs["interval"]), "sampler": attrs["sampler"]}
    given |= {"chains": posterior.sizes["chain"], "draws": posterior.sizes["draw"]}
    given |= {"seed": int(attrs["seed"])} | changes
    factors = given.pop("factors", structure["factors"])
    defaults = {"priors": {}, "rotation": "varimax", "sampler": "gibbs", "interval": 0.95}
    defaults |= {"chains": 4, "draws": 1000}
    written = {name: repr(value) for name, value in given.items() if value != defaults.get(name)}
    if attrs["rotation"] == "target":
        target = tree["factors"].dataset.get("target")
        written["rotation"] = "TARGET" if target is None else repr(target.values.tolist())
        if factors != structure["factors"]:
            del written["rotation"]
    call = ", ".join(
        ["cohort", str(factors), *(f"{name}={text}" for name, text in written.items())]
    )
    for group, public in build_public_group_names(evidence.cohort).items():
        call = call.replace(repr(group), repr(public))
    return f"groupfa.fit({call})"
