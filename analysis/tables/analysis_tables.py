"""The CSV tables of the analyses behind a report."""

import pandas as pd

from groupfa.analysis.contrasts.profiles import anova
from groupfa.analysis.tables.demographics import summarise_demographics
from groupfa.analysis.tables.estimate_tables import tabulate_subjects
from groupfa.analysis.tables.journal_tables import tabulate_correlation_pairs
from groupfa.analysis.text.evidence import Evidence

ANALYSIS_TABLE_NAMES = (
    *("adjusted_differences", "group_characteristics", "group_correlations", "unadjusted_anova"),
    *("checks", "subject_checks", "prior_sensitivity", "icv_sensitivity", "trial_size"),
    *("classification", "classification_against_reference", "slopes", "variance_explained"),
    *("differences_tests", "differences_means", "differences_spread", "differences_communalities"),
    *("differences_correlations", "differences_loadings", "differences_congruence"),
)


def collect_analysis_tables(evidence: Evidence) -> dict[str, pd.DataFrame]:
    """By the name of their CSV files."""

    cohort, loo, checks = evidence.cohort, evidence.loo, evidence.checks
    named = {f"differences_{name}": table for name, table in evidence.differences.items()}
    named |= {
        "adjusted_differences": evidence.sizes,
        "group_characteristics": summarise_demographics(evidence),
    }
    named |= {"prior_sensitivity": evidence.sensitivity, "icv_sensitivity": evidence.head_size}
    named["trial_size"] = evidence.trials
    if evidence.differences and cohort.has_data:
        named["unadjusted_anova"] = anova(cohort)
    if evidence.shows_correlations:
        named["group_correlations"] = tabulate_correlation_pairs(evidence, list(cohort.groups))
    if loo is not None and checks is not None:
        results = loo.pointwise.drop_vars(["pit", "confounders"], errors="ignore")
        pointwise = tabulate_subjects(results.reset_coords())
        named["checks"] = checks.table
        named["subject_checks"] = pointwise.merge(checks.subjects.drop(columns="group"), how="left")
        if evidence.can_classify:
            named["classification"] = loo.classification
            named["classification_against_reference"] = loo.against_reference
    if evidence.measure is not None:
        named |= {
            "slopes": evidence.measure.slopes,
            "variance_explained": evidence.measure.explained,
        }
    assert set(named) <= set(ANALYSIS_TABLE_NAMES)
    return {name: table for name, table in named.items() if table is not None and len(table)}
