"""The tables that are folded away: further estimates, checks and the sampler's diagnostics."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from groupfa.analysis.base.plain_names import format_covariate_name
from groupfa.analysis.base.wording import capitalise_first, format_number, format_p_value
from groupfa.analysis.contrasts.profiles import anova
from groupfa.analysis.fit.privacy import find_rare_covariates
from groupfa.analysis.tables.journal_tables import format_row_estimate, truncate_table
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Table

_CAPTIONS = {
    "factor_correlation": "The factors' correlations",
    "pair_correlation": "The noise correlation of each left-right pair",
    "noise_variance": "The noise variances, in the cohort's variances",
    "scan_error": "The variance of one scan's own error, on the standardised scale",
    "effects": "The effect of one SD of each covariate, in the cohort's standard deviations",
    "confusion": "The chance of each record, given the true group",
    "proportions": "The groups' proportions",
}


_SQUARED_SCALE_CAPTIONS = {
    "noise_variance": "The noise's squared scales, in the cohort's variances",
    "scan_error": "The squared scale of one scan's own error, standardised",
}


def build_parameter_tables(evidence: Evidence) -> Iterator[Table]:
    """The model's other parameters."""
    hidden = find_rare_covariates(evidence.cohort)
    for name, caption in _CAPTIONS.items():
        if name not in evidence.tables or (name == "proportions" and len(evidence.groups) == 1):
            continue
        table = evidence.select_shown_rows(evidence.tables[name])
        if "covariate" in table:
            table = table[~table["covariate"].isin(hidden)]
        if "other_factor" in table:
            table = table[table["factor"] < table["other_factor"]]
        table, cut = truncate_table(table, table["mean"].abs(), name)
        dims = list(table.columns[: table.columns.get_loc("mean")])
        rows = [
            [
                *(_format_label(evidence, dim, getattr(row, dim)) for dim in dims),
                format_row_estimate(row),
            ]
            for row in table.itertuples()
        ]
        header = [*(capitalise_first(dim.replace("_", " ")) for dim in dims), "Estimate"]
        note = f"Posterior means ({evidence.level} credible intervals).{cut}"
        if name in _SQUARED_SCALE_CAPTIONS and (ratio := evidence.fit.variance_ratio) is not None:
            caption = _SQUARED_SCALE_CAPTIONS[name]
            multiple = format_number(ratio) or "infinitely many"
            note += f" The model is heavy-tailed, so a variance is {multiple} times this."
        yield from [Table(f"{caption}.", header, rows, note)] * bool(rows)


def _format_label(evidence: Evidence, dim: str, value: Any) -> str:
    names = {"group": evidence.headings, "recorded": evidence.headings, "region": evidence.regions}
    if dim in names:
        return names[dim][value]
    if dim == "covariate":
        return format_covariate_name(evidence.cohort, evidence.to_public_text(value))
    return evidence.to_public_text(str(value))


def build_anova_tables(evidence: Evidence) -> list[Table]:
    """The paper's ANOVA, as effect sizes. With a small group it would reveal that group's mean."""
    if not (evidence.compared and evidence.cohort.has_data) or evidence.withheld:
        return []
    table = anova(evidence.cohort)
    table, cut = truncate_table(table, table["f"], "unadjusted_anova")
    rows = [
        [evidence.regions[row.region], format_number(row.f, 1), format_number(row.eta_squared)]
        for row in table.itertuples()
    ]
    note = f"It ignores the covariates, so it describes the groups and does not test them.{cut}"
    header = ["Region", "F", "Share of variance between groups"]
    return [Table("Unadjusted one-way analysis of variance.", header, rows, note)]


def build_check_tables(evidence: Evidence) -> list[Table]:
    """The p-value of each check in each group."""
    if (
        evidence.checks is None
        or (table := evidence.select_shown_rows(evidence.checks.table)).empty
    ):
        return []
    names = list(table["check"].unique())
    cells = {
        (r.group, r.check): format_p_value(r.p_value) + "*" * r.failed for r in table.itertuples()
    }
    rows = [
        [
            evidence.headings.get(group, capitalise_first(group)),
            *(cells.get((group, n), "") for n in names),
        ]
        for group in table["group"].unique()
    ]
    note = "P-values, adjusted for all the checks together. * The model fails."
    return [Table("Predictive checks.", ["Group", *map(capitalise_first, names)], rows, note)]


def build_factor_rule_tables(evidence: Evidence) -> list[Table]:
    """The number of factors by each rule."""
    if evidence.factor_rules is None:
        return []
    rows = [
        [capitalise_first(str(rule)), str(count)] for rule, count in evidence.factor_rules.items()
    ]
    return [Table("The number of factors by each rule.", ["Rule", "Factors"], rows)]


def build_convergence_table(evidence: Evidence) -> Table:
    """The worst diagnostics of each variable."""
    rows = [
        [
            capitalise_first(str(name).replace("_", " ")),
            format_number(float(own[0].max()), 3),
            *(format_number(float(sizes.min()), 0) for sizes in own[1:3]),
        ]
        for name, own in evidence.fit.tree["diagnostics"].data_vars.items()
        if np.isfinite(own.values).any()
    ]
    header = ["Variable", "Largest R-hat", "Smallest bulk ESS", "Smallest tail ESS"]
    return Table("The sampler's diagnostics.", header, rows, "ESS is the effective sample size.")


def build_checklist_table(evidence: Evidence) -> Table:
    """What a report of a Bayesian analysis should hold, and whether this one does."""

    def outcome(prior: bool) -> str:
        if evidence.checks is None or (prior and evidence.fit.is_from_pymc):
            return "Not run"
        return "Failed" if ((evidence.checks.failed["check"] == "prior") == prior).any() else "Done"

    steps = {
        "Why Bayesian, and the goals of the analysis": "Yours to write",
        "The data, the likelihood, the priors and the software": "Yours to write"
        if evidence.fit.is_from_pymc
        else "Done",
        "A prior predictive check": outcome(True),
        "Convergence and effective sample size": "Done" if evidence.fit.is_converged else "Failed",
        "A posterior predictive check": outcome(False),
        "Central values, intervals and the decision rule": "Done",
        "Sensitivity to the priors": "Not run" if evidence.sensitivity is None else "Done",
        "The seed and the script": "Done",
        "The data and the draws, in a public place": "Yours to do",
    }
    note = "After Kruschke's Bayesian Analysis Reporting Guidelines (Nat Hum Behav, 2021)."
    return Table("Reporting checklist.", ["Step", "State"], list(map(list, steps.items())), note)
