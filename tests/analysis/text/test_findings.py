"""What the report names as a finding, and whether its methods say what the code does."""

from dataclasses import replace

import numpy as np
import pytest
from error_codes import index_by_code
from examples import SWITCHES, build_variant, simulate_two_groups

import groupfa as gfa
from groupfa.analysis.base.plain_names import UNSTABLE_NAME
from groupfa.analysis.clinical.regression import OVERALL, regress_measure
from groupfa.analysis.contrasts.permutation_tests import run_permutation_tests
from groupfa.analysis.fit.fit_record import Fit
from groupfa.analysis.text import answer, methods, trust
from groupfa.analysis.text.factor_findings import describe_factors
from groupfa.analysis.text.model_methods import list_priors
from groupfa.api.model_arguments import build_specification
from groupfa.api.reporting import collect_evidence


def build_evidence(tree):
    return collect_evidence(Fit.from_tree(tree), gfa.tables(tree), None, None, None)


def test_unstable_factor_is_not_named():
    tree = gfa.fit(
        simulate_two_groups((300, 300), regions=12), 3, loadings="shared", seed=0, progress=False
    )
    evidence = build_evidence(tree)
    brief = index_by_code(describe_factors(evidence, brief=True))
    assert list(brief["factor_summary"]["names"]) == [1, 2]
    assert brief["factors_not_interpreted"] == {"factors": [3]}
    assert [note.fields.get("factor") for note in describe_factors(evidence)] == [1, 2, None]
    assert evidence.factors[3] == UNSTABLE_NAME

    outcome = tree.subjects["common_scores"].sel(statistic="mean").sum("factor").values
    regression = regress_measure(Fit.from_tree(tree), "MMSE", outcome)
    regression.slopes.loc[regression.slopes["group"] == OVERALL, ["lower", "upper"]] = 0.5, 1.5
    overall = answer.describe_measure(replace(evidence, measure=regression))[0]
    assert sorted(overall.fields["factors"]) == [1, 2]

    loadings = evidence.tables["loadings"]
    loadings.loc[loadings["factor"] == 2, ["lower", "upper"]] = -0.1, 0.9
    assert evidence.list_stable_factors("a") == [1]


def test_variance_share_is_of_what_the_covariates_leave(tree):
    summary = describe_factors(evidence := build_evidence(tree), brief=True)[0]
    assert summary.fields["adjusted_for"] == ["head size"]
    draws = tree.posterior.to_dataset().sel(group=evidence.reference)
    common, noise = (draws[name].sum("region") for name in ("common_variance", "noise_variance"))
    assert summary.fields["share"] == pytest.approx(float((common / (common + noise)).mean()))


def test_largest_differences_are_ranked_on_the_printed_scale(tree):
    evidence = build_evidence(tree)
    sizes = evidence.sizes.query("group == 'AD' and differs").set_index("region")
    by_percent, by_sd = (
        sizes[x].abs().nlargest(3).index.tolist() for x in ("percent", "standardised")
    )
    assert answer.describe_means(evidence)[1].fields["largest"] == by_percent != by_sd


def test_like_with_like_auc_comes_first(tree):
    evidence = replace(build_evidence(tree), loo=gfa.loo(tree))
    first, second = trust.describe_accuracy(evidence)
    assert (first.code, first.fields["matched_on"], second.code) == ("matched_auc", ["age"], "auc")
    assert np.less(first.fields["values"], second.fields["values"]).all()


@pytest.mark.parametrize("name", SWITCHES)
def test_methods_give_every_prior_with_its_scale(name):
    cohort, switches = build_variant(name)
    priors = {"noise_scale": 0.7, "mean_scale": 3}
    stated = list_priors(build_specification(cohort, 2, priors, switches))
    free = {variable.name for variable in gfa.build_model(cohort, 2, **switches).free_RVs}
    assert set(stated) == free - {"deviations", "scaling_deviations", "own_directions"}
    noise = stated.get("noise_variance") or stated["mixed_variance"]
    means = stated.get("means") or stated["shared_means"]
    assert (noise.fields["prior"].scale, means.fields["prior"].scale) == (0.7, 3)


@pytest.mark.parametrize("formula", ["cr(age, df=4)", "bs(age, df=5)", "poly(age, 2)"])
def test_methods_count_a_curves_degrees_of_freedom_as_its_columns(formula):
    cohort = gfa.twin(covariates=formula)
    term = methods.describe_term(cohort, cohort.recipe.terms[0][0])
    assert term.fields["degrees"] == len(cohort.covariates)


def test_methods_mention_subsampling_only_if_it_happened(tree, twin, monkeypatch):
    def list_codes(evidence):
        return index_by_code(
            s for part in methods.build_methods(evidence, set()) for s in part.sentences
        )

    evidence = build_evidence(tree)
    assert list(list_codes(evidence)) == ["priors", "sampler"]
    monkeypatch.setattr("groupfa.analysis.contrasts.permutation_tests._MAX_GROUP_CELLS", 0)
    monkeypatch.setattr("groupfa.analysis.contrasts.permutation_tests._MIN_SAMPLE_SIZE", 100)
    evidence.differences["tests"] = run_permutation_tests(twin, 3).table
    assert list_codes(evidence)["tests_subsampled"] == {"size": 100}
