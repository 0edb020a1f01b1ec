"""How far the findings can be trusted."""

import pandas as pd

from groupfa.analysis.base.plain_names import format_column_name
from groupfa.analysis.base.wording import format_estimate, format_list, format_number
from groupfa.analysis.checks.predictive_checks import FALSE_ALARM_RATE
from groupfa.analysis.fit.privacy import list_public_notes
from groupfa.analysis.fit.serialisation import OUTDATED_MODEL_NOTE, deserialise_notes
from groupfa.analysis.text.answer import describe_icv_sensitivity, describe_scan_error
from groupfa.analysis.text.evidence import Evidence
from groupfa.models.data.notes import Note, Topic

_MAX_DESCRIBED_GROUPS = 4  # whose accuracy is put in words


def list_reading_notes(evidence: Evidence, *topics: Topic) -> list[str]:
    """What reading had to say on these topics, as it may be shared."""
    return [
        evidence.to_public_text(note)
        for note in list_public_notes(evidence.cohort)
        if note.topic in topics
    ]


def build_banner(evidence: Evidence) -> tuple[str, list[str]]:
    """A level (good, doubtful or bad), and its reasons with the gravest first."""
    if not evidence.fit.is_converged:
        text = "Do not rely on these results: the sampler did not converge."
        return "bad", [Note(text, code="not_converged")]
    grave = [
        note
        for note in deserialise_notes(evidence.fit.tree.attrs)
        if note.code == OUTDATED_MODEL_NOTE.code
    ]
    if (rival := evidence.search.get("unrestricted")) and rival["wins"]:
        text = (
            "The chosen model predicts worse than one unrestricted covariance (elpd "
            f"{format_number(rival['elpd_diff'], 1)} ± {format_number(rival['dse'], 1)}), so the "
            "factors are a "
            "partial description."
        )
        grave.append(Note(text, code="unrestricted_covariance_wins", elpd_diff=rival["elpd_diff"]))
    doubts = list_reading_notes(evidence, Topic.OVERLAP)
    if roles := [one.role for one in evidence.imbalances]:
        text = (
            f"The groups differ in {format_list(roles)}, which the model does not adjust for, so "
            "any "
            "difference between them may be due to that."
        )
        doubts = [Note(text, code="unadjusted_confounders", roles=roles)]
    robust, sentences = describe_icv_sensitivity(evidence)
    doubts += sentences * (not robust)
    passes = evidence.checks is not None and evidence.checks.failed.empty
    level = "good" if passes and not (grave or doubts) else "doubtful"
    return level, [*grave, _summarise_checks(evidence), *doubts]


def _summarise_checks(evidence: Evidence) -> Note:
    if (checks := evidence.checks) is None and evidence.cohort.subjects:
        return Note(
            "The sampler converged. The model's fit was not checked.", code="checks_not_run"
        )
    if checks is None:
        text = (
            "The sampler converged. The model's fit cannot be checked without the subjects' rows."
        )
        return Note(text, code="checks_need_rows")
    if checks.failed.empty:
        text = "The sampler converged, and the model passes its predictive checks."
        return Note(text, code="checks_passed")
    text = (
        f"The sampler converged, but the model fails {len(checks.failed)} of {len(checks.table)} "
        "predictive checks, so its intervals and factors are approximate."
    )
    if evidence.compared:
        text += " The tests of differences do not rest on it."
    return Note(text, code="checks_failed", failed_count=len(checks.failed))


def list_caveats(evidence: Evidence) -> list[str]:
    """What the reading found that bears on the conclusions."""
    return list_reading_notes(evidence, Topic.OVERLAP, Topic.CAVEAT)


def list_sampling_notes(evidence: Evidence) -> list[str]:
    """What the fit found of its modes, its weak points and its other parameters."""
    said = describe_scan_error(evidence) if evidence.shown else []
    return [
        evidence.to_public_text(n)
        for n in deserialise_notes(evidence.fit.tree.attrs)
        if n not in said
    ]


def describe_checks(evidence: Evidence) -> list[str]:
    """What each failed check found."""
    if (checks := evidence.checks) is None:
        return []
    if checks.failed.empty:
        return [
            f"All {len(checks.table)} predictive checks passed, at a joint false-alarm rate of "
            f"{FALSE_ALARM_RATE:.0%}."
        ]
    lines = [f"The model failed {len(checks.failed)} of {len(checks.table)} predictive checks."]
    for check, rows in evidence.select_shown_rows(checks.failed).groupby("check", sort=False):
        names = [evidence.groups.get(group, group) for group in rows["group"]]
        where, detail = (
            f". In {names[0]}" * (len(rows) > 1),
            evidence.to_public_text(rows["detail"].iloc[0]),
        )
        lines.append(f"The {check} check failed in {format_list(names)}{where}: {detail}.")
    return lines


def describe_prior_sensitivity(evidence: Evidence) -> list[str]:
    """How much the priors matter."""
    if (table := evidence.sensitivity) is None:
        return []
    moved = table.loc[table["diagnosis"] != "", "variable"].value_counts()
    kinds = format_list(f"{str(name).replace('_', ' ')} ({count})" for name, count in moved.items())
    return [
        f"Power-scaling found {moved.sum()} of {len(table)} quantities sensitive to the priors"
        + (f": {kinds}." if kinds else ".")
    ]


def tabulate_accuracy(evidence: Evidence) -> pd.DataFrame:
    """Cross-validated accuracy of each group against the reference, under a plain `contest`."""
    if evidence.loo is None or not (evidence.compared and evidence.can_classify):
        return pd.DataFrame()
    table = evidence.select_shown_rows(evidence.loo.against_reference)
    names = [evidence.groups.get(group, "the groups together") for group in table["group"]]
    return table.assign(contest=names)


def format_auc(auc: float, lower: float, upper: float) -> str:
    """An AUC. Where groups are matched, leaving a subject out pushes it below 0.5, even far."""
    if pd.isna(auc):
        return "not estimable"
    return "chance level" if auc < 0.5 else format_estimate(auc, lower, upper)


def list_matched(evidence: Evidence) -> list[str]:
    """Return the names of the confounders on which `matched_auc` matches."""
    cohort = evidence.cohort
    in_design = list(cohort.covariates)
    if cohort.recipe:
        in_design = [
            format_column_name(cohort, x.column) for term in cohort.recipe.terms for x in term
        ]
    return list(dict.fromkeys([*in_design, *(one.role for one in evidence.imbalances)]))


def describe_accuracy(evidence: Evidence) -> list[str]:
    """How well the measurements tell the groups apart: like with like, and then overall."""
    if (table := tabulate_accuracy(evidence)).empty:
        return []
    table = table if len(table) <= _MAX_DESCRIBED_GROUPS else table.tail(1)
    matched_parts, parts = [], []
    for row in table.itertuples():
        matched_area = format_auc(row.matched_auc, row.matched_auc_lower, row.matched_auc_upper)
        matched_parts.append(f"{matched_area} for {row.contest}")
        parts.append(f"{format_auc(row.auc, row.auc_lower, row.auc_upper)} for {row.contest}")
        if pd.notna(row.covariates_auc):
            alone = format_auc(
                row.covariates_auc, row.covariates_auc_lower, row.covariates_auc_upper
            )
            parts[-1] += f", where the covariates alone gave {alone}"
    opening = (
        "In subjects left out of the fit, the area under the ROC curve (AUC) against "
        f"{evidence.groups[evidence.reference]}"
    )
    if not (matched := list_matched(evidence)):
        return [Note(f"{opening} was {'; '.join(parts)}.", code="auc", values=[*table["auc"]])]
    first = (
        f"{opening}, comparing like with like on {format_list(matched)}, was "
        f"{'; '.join(matched_parts)}."
    )
    second = f"Over all subjects, where differences in {format_list(matched)} count too, it was"
    return [
        Note(first, code="matched_auc", values=[*table["matched_auc"]], matched_on=matched),
        Note(f"{second} {'; '.join(parts)}.", code="auc", values=[*table["auc"]]),
    ]


def describe_recommendation(evidence: Evidence) -> list[str]:
    """Which model a comparison chose, and why."""
    if evidence.comparison is None:
        return []
    return [evidence.to_public_text(evidence.comparison.attrs.get("recommendation", ""))]
