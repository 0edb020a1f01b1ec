"""The findings. Every claim that groups differ is read from the table of tests."""

from collections import Counter
from typing import Any

import pandas as pd

from groupfa.analysis.base.draws import extract_draws
from groupfa.analysis.base.plain_names import describe_leading_structures
from groupfa.analysis.base.wording import (
    capitalise_first,
    count_decimals,
    format_estimate,
    format_list,
    format_number,
    format_p_clause,
    format_share,
)
from groupfa.analysis.clinical.regression import OVERALL, WITHIN
from groupfa.analysis.contrasts.effect_sizes import choose_common_scale
from groupfa.analysis.contrasts.permutation_tests import SIGNIFICANCE_LEVEL
from groupfa.analysis.text.cohort_phrases import (
    choose_mean_noun,
    choose_region_noun,
    describe_adjustment,
    describe_participants,
)
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.factor_findings import describe_factors, describe_variance
from groupfa.models.data.names import escape_control_characters, format_count
from groupfa.models.data.notes import Note
from groupfa.models.data.recipe import RATE_UNIT
from groupfa.models.terms.scan_error import ScanError

COVARIANCE_ASPECTS = ("spread", "correlations", "loadings")
_MAX_DESCRIBED_GROUPS = 3  # that get a sentence each


def summarise_findings(evidence: Evidence) -> list[tuple[str, str]]:
    """The few paragraphs that the report and the terminal open with, each with its topic."""
    topics = [("Who", [describe_participants(evidence)])]
    if evidence.fit.is_converged:
        topics.append(("Change", describe_fastest_change(evidence)))
        topics += [
            (capitalise_first(choose_mean_noun(evidence)), [line])
            for line in describe_means(evidence, brief=True)
        ]
        topics.append(
            (
                "Covariance",
                describe_covariance(evidence) + describe_own_factors(evidence, brief=True),
            )
        )
        topics.append(
            ("Factors", [*describe_factors(evidence, brief=True), *describe_scan_error(evidence)])
        )
    if evidence.measure is not None:
        topics.append((evidence.measure.name, describe_measure(evidence, brief=True)))
    return [
        (escape_control_characters(topic), escape_control_characters(" ".join(lines)))
        for topic, lines in topics
        if lines
    ]


def _describe_null_assumption(evidence: Evidence) -> list[str]:
    by_model = evidence.differences["tests"].attrs["null"] == "model"
    return ["Summaries have no rows to permute, so the tests assume the model."] * by_model


def _partition_tests(
    evidence: Evidence, aspect: str
) -> tuple[dict[str, float], dict[str, float], list]:
    """The p-values of the groups that differ and of those that do not, and the untested groups."""
    tests = {group: evidence.get_test_result(aspect, group) for group in evidence.compared}
    found, rest = (
        {group: test[1] for group, test in tests.items() if test and test[0] == differs}
        for differs in (True, False)
    )
    return found, rest, [group for group, test in tests.items() if test is None]


def _format_min_p_value(p_values: list[float]) -> str:
    return "smallest " * (len(p_values) > 1) + format_p_clause(min(p_values))


def _describe_untested(evidence: Evidence, groups: list[str], what: str) -> list[str]:
    why = "too few subjects were comparable"
    why = why if evidence.cohort.has_data else "the fit was saved without its subjects"
    names = format_list(evidence.groups[group] for group in groups)
    text = f"The {what} of {names} could not be tested, as {why}."
    return [Note(text, code="untested", groups=groups)] if groups else []


def describe_means(evidence: Evidence, brief: bool = False) -> list[str]:
    """Which regions differ in each group, by how much, and adjusted for what."""
    if not evidence.compared:
        return []
    found, rest, untested = _partition_tests(evidence, "means")
    reference, names = evidence.groups[evidence.reference], evidence.groups
    lines = [_describe_group_means(evidence, group, p, brief) for group, p in found.items()]
    if len(found) > _MAX_DESCRIBED_GROUPS:
        text = (
            f"The {choose_mean_noun(evidence)} of {len(found)} of {len(evidence.compared)} groups "
            f"differ from those of {reference} ({_format_min_p_value(list(found.values()))}), "
            f"{describe_adjustment(evidence, list(found))}."
        )
        if evidence.sizes is not None and len(
            rows := _select_differing_regions(evidence, list(found))
        ):
            top = next(rows.itertuples())
            text += (
                f" The largest gap is in {names[top.group]}: "
                f"{_format_difference(evidence, top, True)}."
            )
        lines = [Note(text, code="means_differ", groups=list(found))]
    if rest:
        text = (
            f"There is no evidence that the {choose_mean_noun(evidence)} of "
            f"{format_list((names[g] for g in rest), 'or')} differ from those of {reference} "
            f"({_format_min_p_value(list(rest.values()))}), "
            f"{describe_adjustment(evidence, list(rest))}."
        )
        lines.append(Note(text, code="no_mean_difference", groups=list(rest)))
    return (
        lines
        + _describe_untested(evidence, untested, choose_mean_noun(evidence))
        + _describe_null_assumption(evidence) * (not brief)
    )


def _select_differing_regions(evidence: Evidence, groups: list[str]) -> pd.DataFrame:
    """Return the regions that differ, from the largest down, on the scale that is printed."""
    sizes = evidence.sizes
    assert sizes is not None
    rows = sizes[sizes["differs"] & sizes["group"].isin(groups)]
    return rows.sort_values(choose_common_scale(sizes), key=abs, ascending=False)


def _describe_group_means(evidence: Evidence, group: str, p: float, brief: bool) -> str:
    name, reference = evidence.groups[group], evidence.groups[evidence.reference]
    how = describe_adjustment(evidence, [group])
    whole = (
        f"The {choose_mean_noun(evidence)} of {name} differ from those of {reference} "
        f"({format_p_clause(p)}), {how}"
    )
    if evidence.sizes is None:
        text = f"{whole}; this model gives all groups one mean, so it cannot say where."
        return Note(text, code="means_differ", groups=[group])
    rows = _select_differing_regions(evidence, [group])
    if rows.empty:
        text = f"{whole}, but no single {choose_region_noun(evidence)} stands out."
        return Note(text, code="means_differ", groups=[group])
    (way, count), *other = Counter(
        _describe_direction(evidence, row) for row in rows.itertuples()
    ).most_common()
    verb, _, rest = way.partition(" ")
    if count == 1:
        way = f"{'is' if verb == 'are' else verb + 's'} {rest}"
    tally = f"{count} of {len(evidence.cohort.regions)} {choose_region_noun(evidence)}s {way}"
    tally = format_list([tally, *(f"{n} {words.removeprefix('are ')}" for words, n in other)])
    largest = [
        _format_difference(evidence, row, index == 0 or not brief)
        for index, row in enumerate(rows.head(2 if brief else 3).itertuples())
    ]
    lead = ": " if len(rows) == len(largest) else "; most of all "
    text = (
        f"In {name}, {tally} than in {reference} ({format_p_clause(p)}), "
        f"{how}{lead}{format_list(largest)}."
    )
    named = rows["region"].tolist()[: len(largest)]
    return Note(text, code="regions_differ", groups=[group], region_count=len(rows), largest=named)


def _describe_direction(evidence: Evidence, row: Any) -> str:
    """How regions differ that differ as this row of `tabulate_adjusted_differences` does."""
    if evidence.timing is None:
        below, above = ("smaller", "larger") if pd.notna(row.percent) else ("lower", "higher")
        return f"are {below if row.difference < 0 else above}"
    if row.difference * (row.reference_mean + row.difference) < 0:
        return "change more slowly"
    return "shrink faster" if row.difference < 0 else "grow faster"


def describe_fastest_change(evidence: Evidence) -> list[str]:
    """Where each of a few groups changes fastest, if rates of change were fitted."""
    if evidence.timing is None or not (evidence.shown and evidence.fit.is_converged):
        return []
    table, clauses = evidence.tables["means"], []
    for group in evidence.shown[: _MAX_DESCRIBED_GROUPS + 1]:
        own = table[table["group"] == group]
        top = own.loc[own["mean_original"].abs().idxmax()]
        rate, low, high = (
            format_number(top[f"{end}_original"]) for end in ("mean", "lower", "upper")
        )
        whose = f" in {evidence.groups[group]}" * (len(evidence.groups) > 1)
        clauses.append(
            f"{evidence.regions_in_text[top['region']]}{whose} ({rate}{RATE_UNIT}, {low} to {high})"
        )
    return [f"Change is fastest in {format_list(clauses)}."]


def choose_decimals(row: Any) -> int:
    """The decimals for a row of `tabulate_adjusted_differences`, in its own unit."""
    if row.unit == RATE_UNIT:
        return 2
    return count_decimals((row.difference_upper - row.difference_lower) / 2)


def _format_difference(evidence: Evidence, row: Any, with_interval: bool) -> str:
    places, unit = (
        choose_decimals(row),
        row.unit if row.unit == RATE_UNIT else f" {row.unit}".rstrip(),
    )
    parts = ["difference " * (row.unit == RATE_UNIT) + format_number(row.difference, places) + unit]
    if with_interval:
        low, high = (
            format_number(end, places) for end in (row.difference_lower, row.difference_upper)
        )
        parts[0] += f", simultaneous {evidence.level} interval {low} to {high}"
    assert evidence.sizes is not None
    is_percent = choose_common_scale(evidence.sizes) == "percent"
    parts.append(
        f"{format_number(row.percent, 1)}%"
        if is_percent
        else f"{format_number(row.standardised)} SD"
    )
    return f"{evidence.regions_in_text[row.region]} ({'; '.join(parts)})"


def list_covariance_differences(evidence: Evidence) -> list[str]:
    """The groups that differ in anything but their means."""
    found = {
        group for aspect in COVARIANCE_ASPECTS for group in _partition_tests(evidence, aspect)[0]
    }
    return [group for group in evidence.compared if group in found]


def describe_covariance(evidence: Evidence) -> list[str]:
    """Whether the groups differ in their spread, correlations or loadings."""
    if not evidence.compared:
        return []
    reference, names = evidence.groups[evidence.reference], evidence.groups
    outcomes = {aspect: _partition_tests(evidence, aspect) for aspect in COVARIANCE_ASPECTS}
    differing, untested = list_covariance_differences(evidence), outcomes["spread"][2]
    lines: list[str] = []
    if differing:
        clauses = [
            _describe_aspect(evidence, a, found) for a, (found, _, _) in outcomes.items() if found
        ]
        text = (
            f"The covariance differs from that of {reference}, "
            f"{describe_adjustment(evidence, differing)}: "
            f"{'; '.join(clauses)}."
        )
        lines.append(Note(text, code="covariance_differs", groups=differing))
        if alike := [aspect for aspect, (found, _, _) in outcomes.items() if not found]:
            lines.append(f"There is no evidence of a difference in {format_list(alike, 'or')}.")
    elif rest := [p for _, own, _ in outcomes.values() for p in own.values()]:
        tested = [group for group in evidence.compared if group not in untested]
        text = (
            "There is no evidence that the covariance (spread, correlations or loadings) of "
            f"{format_list((names[g] for g in tested), 'or')} differs from that of {reference} "
            f"({_format_min_p_value(rest)}), {describe_adjustment(evidence, tested)}."
        )
        lines.append(Note(text, code="no_covariance_difference", groups=tested))
    if lines and evidence.comparison is not None:
        lines.append(_describe_agreement(evidence, bool(differing)))
    return (
        lines
        + _describe_untested(evidence, untested, "covariance")
        + _describe_null_assumption(evidence)
    )


def _describe_aspect(evidence: Evidence, aspect: str, found: dict[str, float]) -> str:
    if len(found) > _MAX_DESCRIBED_GROUPS:
        return f"the {aspect} of {len(found)} groups ({_format_min_p_value(list(found.values()))})"
    details = {group: format_p_clause(p) for group, p in found.items()}
    if aspect == "spread":
        details = {g: f"{_describe_spread(evidence, g)}, {p}" for g, p in details.items()}
    return f"the {aspect} of " + format_list(
        f"{evidence.groups[g]} ({d})" for g, d in details.items()
    )


def _describe_spread(evidence: Evidence, group: str) -> str:
    """The ratio over all regions, unless it is near 1 and a single region stands out."""
    *own, overall = evidence.differences["spread"].query("group == @group").itertuples()
    clear = [row for row in own if row.differs]
    if clear and abs(overall.ratio - 1) < 0.1:
        top = max(clear, key=lambda row: max(row.ratio, 1 / row.ratio))
        return f"ratio {format_number(top.ratio)} in {evidence.regions_in_text[top.region]}"
    return f"ratio {format_number(overall.ratio)} overall"


def _describe_agreement(evidence: Evidence, differs: bool) -> str:
    """The model that cross-validation chose, and the tests, as one answer."""
    own = bool(evidence.fit.specification.group_differences - {"means"})
    return {
        (True, True): "In agreement, the chosen model lets the groups' covariances differ.",
        (False, False): "In agreement, the chosen model has one covariance for all groups.",
        (True, False): "The chosen model still has one covariance for all groups, as no other "
        "that was tried predicts clearly better.",
        (False, True): "The chosen model lets the groups' covariances differ, but as the tests do "
        "not confirm a difference, none is claimed.",
    }[differs, own]


def describe_scan_error(evidence: Evidence) -> list[str]:
    """Return notes on whether factors of change can be told from error that regions share."""
    if evidence.cohort.follow_up is None:
        return []
    term = evidence.fit.specification.get_term(ScanError)
    return [*term.describe_posterior(extract_draws(evidence.fit.posterior))]


def describe_own_factors(evidence: Evidence, brief: bool = False) -> list[str]:
    """The factors that only one group has. One is a finding only if the tests agree."""
    if "own_loadings" not in evidence.tables or not evidence.fit.is_converged:
        return []
    present = evidence.fit.tree["factors"].dataset["own_present"].transpose("group", "own_factor")
    present = present.sel(group=evidence.shown).to_series()
    draws, differing = evidence.fit.posterior, list_covariance_differences(evidence)
    lines: list[str] = []
    for group, factor in present.index[present][: 2 if brief else None]:
        own = {"group": group, "own_factor": factor}
        loadings = draws["own_loadings"].sel(own).values.mean(axis=(0, 1))
        row = evidence.tables["own_variance_share"].set_index(list(own)).loc[group, factor]
        confirmed = group in differing or (group == evidence.reference and differing)
        text = (
            f"The model gives {evidence.groups[group]} a factor of its own "
            f"({describe_leading_structures(evidence.cohort.regions, loadings)}), with "
            f"{format_share(row['mean'], row['lower'], row['upper'])} of "
            f"{describe_variance(evidence, group)}"
            + ("." if confirmed else "; the tests do not confirm that its covariance differs.")
        )
        lines.append(Note(text, code="own_factor_present", groups=[group]))
    if absent := [group for group in evidence.shown if not present[group].any()]:
        names = format_list((evidence.groups[group] for group in absent), "or")
        if not (brief and lines):
            text = f"An own factor is absent in {names}: it shrank away."
            lines.append(Note(text, code="own_factor_absent", groups=absent))
    return lines


def describe_measure(evidence: Evidence, brief: bool = False) -> list[str]:
    """How a clinical measure goes with the factors, overall and within groups."""
    if (regression := evidence.measure) is None:
        return []
    lines, explained = [], regression.explained.set_index("group")
    scopes = [scope for scope in (OVERALL, WITHIN) if scope in explained.index]
    if (
        len(scopes) == 2
        and (p_values := explained.loc[scopes, "p_value"]).min() > SIGNIFICANCE_LEVEL
    ):
        return [
            f"In {explained.loc[OVERALL, 'subjects']:,} subjects, "
            f"{describe_adjustment(evidence)}, there is "
            f"no evidence that {regression.name} goes with the factors, overall "
            f"({format_p_clause(p_values[OVERALL])}) or within groups "
            f"({format_p_clause(p_values[WITHIN])})."
        ]
    for scope in scopes:
        row, overall = explained.loc[scope], scope == OVERALL
        how = describe_adjustment(evidence)
        opening = f"In {row['subjects']:,.0f} subjects, {how}," if overall else "Within groups,"
        if row["p_value"] > SIGNIFICANCE_LEVEL:
            lines.append(
                f"{opening} there is no evidence that {regression.name} goes with the factors "
                f"({format_p_clause(row['p_value'])})."
            )
            continue
        beyond = "the covariates" if evidence.cohort.covariates else ""
        beyond = beyond if overall else format_list(filter(None, ("the groups", beyond)))
        sentence = (
            f"{opening} the factors explain "
            f"{format_share(row['mean'], row['lower'], row['upper'])} of "
            f"the variance of {regression.name}{f' beyond {beyond}' * bool(beyond)} "
            f"({format_p_clause(row['p_value'])})"
        )
        slopes = regression.slopes[regression.slopes["group"] == scope]
        slopes = slopes.loc[(slopes["mean"] / slopes["sd"]).abs().sort_values().index[::-1]]
        stable = evidence.list_stable_factors(
            *([evidence.reference] if overall else evidence.shown)
        )
        clear = slopes[(slopes["lower"] * slopes["upper"] > 0) & slopes["factor"].isin(stable)]
        clear = clear.head(int(overall) if brief else 3)
        changes = [
            f"{format_estimate(s.mean, s.lower, s.upper, None)} for one SD of factor {s.factor} "
            f"({evidence.factors[s.factor]})"
            for s in clear.itertuples()
        ]
        sentence += f"; it changes by {format_list(changes)}." if changes else "."
        lines.append(Note(sentence, code="measure_related", factors=clear["factor"].tolist()))
    return lines


def describe_icv_sensitivity(evidence: Evidence) -> tuple[bool, list[str]]:
    """Whether the regions that differ do so however head size is corrected, and in words."""
    if evidence.head_size is None or evidence.sizes is None or not evidence.compared:
        return True, []
    claimed = _select_differing_regions(evidence, evidence.compared)[["group", "region"]]
    robust = claimed.merge(evidence.head_size).groupby(["group", "region"])["robust"].all()
    if robust.all():
        held = "The regional differences held under all three corrections for head size."
        return True, [held] * len(robust.head(1))
    return False, [
        f"The correction for head size changes the conclusion for {(~robust).sum()} of the "
        f"{format_count(len(robust), 'regional difference')}."
    ]
