"""The methods, as a manuscript gives them, with their references."""

import json
from collections import Counter

import numpy as np
import xarray as xr

from groupfa.analysis.base.plain_names import format_column_name
from groupfa.analysis.base.wording import capitalise_first, format_list
from groupfa.analysis.checks.predictive_checks import FALSE_ALARM_RATE, MAX_CHECKED_SUBJECTS
from groupfa.analysis.contrasts.effect_sizes import tabulate_natural_units
from groupfa.analysis.contrasts.permutation_tests import MIN_TESTED_COUNT, SIGNIFICANCE_LEVEL
from groupfa.analysis.diagnostics.convergence_statistics import MAX_R_HAT, MIN_ESS
from groupfa.analysis.fit.privacy import get_public_flow
from groupfa.analysis.text.cohort_phrases import choose_region_noun
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.exhibits import Section
from groupfa.analysis.text.model_methods import describe_model, describe_priors
from groupfa.analysis.text.trust import list_matched, list_reading_notes
from groupfa.models.data.brain_regions import find_measure
from groupfa.models.data.cohort import UNDIAGNOSED, Cohort
from groupfa.models.data.names import format_count
from groupfa.models.data.notes import Note, Topic
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT, CovariateTransform

_REFERENCES = {
    "Abril-Pla et al., 2023": "Abril-Pla O, Andreani V, Carroll C, et al. PyMC: a modern, and "
    "comprehensive probabilistic programming framework in Python. PeerJ Comput Sci. 2023;9:e1516.",
    "Cheng et al., 2013": "Cheng WC, Cheng PE, Liou M. Group factor analysis for Alzheimer's "
    "disease. Comput Math Methods Med. 2013;2013:428385.",
    "Desikan et al., 2006": "Desikan RS, Ségonne F, Fischl B, et al. An automated labeling system "
    "for subdividing the human cerebral cortex on MRI scans into gyral based regions of interest. "
    "NeuroImage. 2006;31(3):968-980.",
    "Destrieux et al., 2010": "Destrieux C, Fischl B, Dale A, Halgren E. Automatic parcellation of "
    "human cortical gyri and sulci using standard anatomical nomenclature. NeuroImage. "
    "2010;53(1):1-15.",
    "Fischl, 2012": "Fischl B. FreeSurfer. NeuroImage. 2012;62(2):774-781.",
    "Gelman et al., 1996": "Gelman A, Meng XL, Stern H. Posterior predictive assessment of model "
    "fitness via realized discrepancies. Stat Sin. 1996;6(4):733-760.",
    "Kallioinen et al., 2024": "Kallioinen N, Paananen T, Bürkner PC, Vehtari A. Detecting and "
    "diagnosing prior and likelihood sensitivity with power-scaling. Stat Comput. 2024;34:57.",
    "MacKinnon and White, 1985": "MacKinnon JG, White H. Some heteroskedasticity-consistent "
    "covariance matrix estimators with improved finite sample properties. J Econom. "
    "1985;29(3):305-325.",
    "Marcus et al., 2007": "Marcus DS, Wang TH, Parker J, Csernansky JG, Morris JC, Buckner RL. "
    "Open Access Series of Imaging Studies (OASIS): cross-sectional MRI data in young, middle "
    "aged, nondemented, and demented older adults. J Cogn Neurosci. 2007;19(9):1498-1507.",
    "Rosenbaum, 1984": "Rosenbaum PR. Conditional permutation tests and the propensity score in "
    "observational studies. J Am Stat Assoc. 1984;79(387):565-574.",
    "Vehtari et al., 2017": "Vehtari A, Gelman A, Gabry J. Practical Bayesian model evaluation "
    "using leave-one-out cross-validation and WAIC. Stat Comput. 2017;27(5):1413-1432.",
    "Vehtari et al., 2021": "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner PC. "
    "Rank-normalization, folding, and localization: an improved R-hat for assessing convergence of "
    "MCMC. Bayesian Anal. 2021;16(2):667-718.",
    "Westfall and Young, 1993": "Westfall PH, Young SS. Resampling-Based Multiple Testing. New "
    "York: Wiley; 1993.",
}
_ATLASES = {
    "desikan-killiany": "the Desikan-Killiany parcels (Desikan et al., 2006)",
    "destrieux": "the Destrieux parcels (Destrieux et al., 2010)",
    "subcortex": "the subcortical structures",
}
_MAX_NAMED_REGIONS = 20


def build_methods(evidence: Evidence, atlases: set[str]) -> list[Section]:
    """Every filter, group definition, adjustment and test. `atlases` are those that were drawn."""
    parts = {
        "Subjects": _describe_subjects(evidence),
        "Measurements and adjustment": _describe_measurements(evidence)
        + _describe_adjustment(evidence),
        "Model": describe_model(evidence) + describe_priors(evidence),
        "Estimation": _describe_estimation(evidence),
        "Tests of group differences": _describe_tests(evidence),
        "Further analyses": _describe_further_analyses(evidence, atlases),
    }
    return [Section(title, sentences) for title, sentences in parts.items() if sentences]


def list_references(sentences: list[str]) -> list[str]:
    """The works that these sentences cite."""
    return [work for cited, work in _REFERENCES.items() if any(cited in s for s in sentences)]


def _describe_subjects(evidence: Evidence) -> list[str]:
    cohort, recipe, lines = evidence.cohort, evidence.cohort.recipe, []
    if cohort.moments is not None:
        lines.append("We worked from each group's size, means and covariances.")
    if recipe and recipe.filters:
        lines.append(f"Subjects were included if {' and '.join(recipe.filters)}.")
    if flow := get_public_flow(cohort):
        causes = "; ".join(
            f"{evidence.to_public_text(why)} ({count:,})" for why, count in flow.items()
        )
        lines.append(f"We set aside {format_count(sum(flow.values()), 'subject')}: {causes}.")
    else:
        lines.append("No subject was set aside.")
    if len(cohort.groups) > 1:
        column = f" by the column {recipe.group}" if recipe and recipe.group else ""
        lines.append(
            f"Subjects were grouped{column}, with {evidence.groups[evidence.reference]} as the "
            "reference."
        )
    if recipe and recipe.group_values:
        mapped = [(value, g) for value, g in recipe.group_values.items() if g in evidence.groups]
        meanings = []
        for group, name in evidence.groups.items():
            own = [value for value, g in mapped if g == group]
            common = [value for value in own if value in recipe.common_values]
            values = common + ["a rare value"] * (common != own)
            meanings.append(f"{name} was recorded as {format_list(values, 'or', 12)}")
        lines.append(f"{'; '.join(meanings)}.")
    unrecorded = cohort.likeliest == UNDIAGNOSED
    if doubted := int((evidence.fit.specification.is_uncertain & ~unrecorded).sum()):
        lines.append(
            f"The groups of {format_count(doubted, 'subject')} were in doubt, so each one's "
            "expected measurements were the groups' means weighted by the probability of each "
            "group."
        )
    if unrecorded.any():
        lines.append(
            f"The {format_count(int(unrecorded.sum()), 'subject')} with no recorded group did not "
            "inform the estimates, and were given probabilities of each group afterwards."
        )
    return lines


def _describe_measurements(evidence: Evidence) -> list[str]:
    cohort, names = evidence.cohort, evidence.regions_in_text
    kinds = Counter(
        one.kind if (one := find_measure(column)) else "other kinds" for column in names
    )
    listed = f": {format_list(names.values(), most=_MAX_NAMED_REGIONS)}"
    if len(names) > _MAX_NAMED_REGIONS:
        listed = f": {format_list(f'{n:,} of {kind}' for kind, n in kinds.items())}"
        listed = f", all of {next(iter(kinds))}" if len(kinds) == 1 else listed
        listed *= choose_region_noun(evidence) == "region"
    lines = [f"We analysed {format_count(len(names), choose_region_noun(evidence))}{listed}."]
    if timing := evidence.timing:
        lines.append(
            "Each person's measurement was the least-squares slope of 100 times its logarithm on "
            f"time ({format_list(timing.time)}), in % a year. The group was that at the "
            f"{timing.group_at} scan, and the covariates those at the first. The model allowed "
            "each slope the error that follows from the number and spacing of that person's scans."
        )
    if len(cohort.flags):
        actions = cohort.flags["action"].value_counts()
        told = format_list(f"{count:,} {action}" for action, count in actions.items())
        lines.append(
            f"Screening found {format_count(len(cohort.flags), 'doubtful value')} ({told})."
        )
    if missing := int(np.isnan(cohort.values).sum()):
        lines.append(f"The model integrated out {format_count(missing, 'missing cell')}.")
    if logged := [names[r] for r, own in tabulate_natural_units(cohort)["logged"].items() if own]:
        lines.append(
            f"We took logarithms of {format_list(logged, most=_MAX_NAMED_REGIONS)}, whose means "
            "are therefore "
            "geometric."
        )
    return [*lines, "Each measurement was standardised over all subjects."]


def _describe_adjustment(evidence: Evidence) -> list[str]:
    cohort, correction = evidence.cohort, evidence.cohort.correction
    head = f"intracranial volume ({correction.column})"
    lines = {
        "ratio": [
            f"Volumes were divided by {head}, and differences are given for a head of the "
            f"cohort's median size, {correction.rule.typical / 1000:,.0f} cm³."
        ],
        "residual": [f"Volumes were freed of their slope on {head} in the reference group."],
        "covariate": [f"Head size was measured as {head}, and was a covariate."],
        "none": ["No correction for head size was made."]
        * (choose_region_noun(evidence) == "region" and not evidence.timing),
    }[correction.method]
    terms = list(cohort.covariates)
    if cohort.recipe:
        terms = [
            " by ".join(describe_term(cohort, f) for f in term) for term in cohort.recipe.terms
        ]
    if terms:
        lines.append(
            f"Group means were estimated jointly with effects of {format_list(terms, most=30)}, "
            "which "
            "were the same in every group."
        )
    return lines + list_reading_notes(evidence, Topic.ADJUSTMENT)


def describe_term(cohort: Cohort, factor: CovariateTransform) -> Note:
    """Name one function of a covariate. A spline's degrees of freedom are its design columns."""
    degrees = factor.size - 1 if factor.kind == "cr" else factor.size  # cr's include the intercept
    forms = {
        "category": f" ({len(factor.levels)} levels)",
        "log": " (its logarithm)",
        "power": f" (to the power {factor.size})",
        "poly": f" (a polynomial of degree {factor.size})",
        "bs": f" (a cubic B-spline with {degrees} degrees of freedom)",
        "cr": f" (a natural cubic spline: {factor.size} knots, {degrees} degrees of freedom)",
    }
    text = format_column_name(cohort, factor.column) + forms.get(factor.kind, "")
    return Note(text, code=f"{factor.kind}_term", degrees=degrees)


def _describe_estimation(evidence: Evidence) -> list[str]:
    tree, posterior = evidence.fit.tree, evidence.fit.posterior
    versions = json.loads(tree.attrs["versions"])
    sampler = {
        "gibbs": "a Gibbs sampler with Metropolis moves between modes",
        "nuts": f"NUTS (nutpie {versions['nutpie']}, PyMC {versions['pymc']}; "
        "Abril-Pla et al., 2023), started in each mode and mixed in a Gibbs run's proportions",
        "pymc": "[your sampler]",
    }[tree.attrs["sampler"]]
    sentence = (
        f"we ran {format_count(posterior.sizes['chain'], 'chain')} of {sampler}, keeping "
        f"{posterior.sizes['draw']:,} draws from each"
    )
    if "modes" in tree.children:
        sentence = (
            f"after a search for modes from {tree['modes'].attrs['starts']} starts, {sentence} "
            f"(thinned by {posterior.attrs['thin']}; seed {tree.attrs['seed']})"
        )
    return [
        Note(capitalise_first(sentence) + ".", code="sampler", sampler=tree.attrs["sampler"]),
        _describe_rotation(tree),
        f"Convergence required a rank-normalised R-hat of at most {MAX_R_HAT:g}, and bulk and "
        f"tail effective sample sizes of at least {MIN_ESS} (Vehtari et al., 2021).",
        "Unless stated otherwise, estimates are posterior means with equal-tailed "
        f"{evidence.level} credible intervals.",
    ]


def _describe_tests(evidence: Evidence) -> list[str]:
    if not (evidence.compared and evidence.cohort.has_data):
        return []
    run = evidence.differences["tests"].attrs
    factor_count = evidence.fit.specification.sizes.factor_count
    null = f"The null distributions came from {run['permutations']} permutations of the labels"
    if run["null"] == "model":
        null += " of normal rows with exactly the summaries' moments, which assumes normality"
    if evidence.cohort.covariates:
        null += ", within strata of the propensity given the covariates (Rosenbaum, 1984)"
    lines = [
        "Each recorded group was compared with the reference in its means (Welch-type t "
        "statistics), spread (mean absolute residuals), correlations and standardised loadings "
        "(each measure's correlations with "
        f"{format_count(factor_count, 'pooled principal component')}).",
        f"{null}.",
        *_describe_sampling(evidence, "tests", run["max_group_size"]),
    ]
    if evidence.timing:
        lines.append(
            "Rates were weighted by their precision, and for all but the means the strata were "
            "also alike in that."
        )
    if evidence.cohort.counts.min() < MIN_TESTED_COUNT:
        lines.append(f"A group of fewer than {MIN_TESTED_COUNT} was tested only for its means.")
    lines += [
        "P-values were adjusted by the most extreme statistic (Westfall and Young, 1993) within "
        "two families, the means of all groups and everything else, and a difference was claimed "
        f"at p ≤ {SIGNIFICANCE_LEVEL:g}.",
        f"A single {choose_region_noun(evidence)}'s mean was said to differ only if its "
        "simultaneous "
        f"{evidence.level} credible interval also excluded zero.",
    ]
    if evidence.sizes is not None and evidence.sizes["percent"].notna().any():
        lines.append(
            "Percentages are of the reference group's mean at the cohort's average covariates."
        )
    return lines


def _describe_sampling(evidence: Evidence, analysis: str, size: int) -> list[str]:
    if evidence.cohort.counts.max() <= size:
        return []
    text = f"Of a group of more than {size:,} subjects, these {analysis} used a random {size:,}."
    return [Note(text, code=f"{analysis}_subsampled", size=size)]


def _describe_further_analyses(evidence: Evidence, atlases: set[str]) -> list[str]:
    lines: list[str] = []
    if evidence.measure is not None:
        lines.append(
            f"Under each posterior draw, {evidence.measure.name} was regressed on the expected "
            "scores of all factors and on the model's covariates, with heteroscedasticity-"
            "consistent errors (MacKinnon and White, 1985), overall and within groups. The slopes "
            "were tested together by a Wald test."
        )
    if evidence.trials is not None:
        design = evidence.trials.attrs
        text = (
            "Trial sizes were computed under each posterior draw, for two equal arms compared by a "
            f"two-sided t test of their mean rates at the level {design['level']:g}, with "
            f"{design['power']:.0%} power for a {design['slowing']:.0%} slowing. They assume "
            f"{design['scans']} evenly spaced scans over {design['years']:g} years, the model's "
            "variance of true change and of scan error, adjustment for its covariates, and no "
            "dropout, and are given as posterior medians."
        )
        lines.append(Note(text, code="trial_size_method", **design))
    if evidence.head_size is not None:
        lines.append("The model was fitted again under each way of correcting for head size.")
    if evidence.loo is not None:
        lines.append(
            "Predictive accuracy was estimated by cross-validation with Pareto-smoothed importance "
            f"sampling (PSIS; Vehtari et al., 2017). {evidence.loo.note}"
        )
        if evidence.can_classify and (matched := list_matched(evidence)):
            lines.append(
                "The like-with-like AUC is that of the held-out likelihood ratio of the "
                f"measurements, within strata of the propensity given {format_list(matched)}, "
                "averaged "
                "by the strata's overlap."
            )
    if evidence.checks is not None:
        lines.append(
            f"{'Posterior' if evidence.fit.is_from_pymc else 'Prior and posterior'} predictive "
            "checks "
            f"(Gelman et al., 1996) had a joint false-alarm rate of {FALSE_ALARM_RATE:.0%}."
        )
        lines += _describe_sampling(evidence, "checks", MAX_CHECKED_SUBJECTS)
    if evidence.sensitivity is not None:
        lines.append("The priors' influence was judged by power-scaling (Kallioinen et al., 2024).")
    if atlases:
        drawn = format_list(_ATLASES[name] for name in sorted(atlases))
        lines.append(f"Maps show {drawn} of FreeSurfer's templates (Fischl, 2012).")
    return [*lines, f"No mean of fewer than {MIN_SHAREABLE_COUNT} people is shown."]


def _describe_rotation(tree: xr.DataTree) -> str:
    """How the draws were rotated and aligned."""
    if tree.attrs["rotation"] == "none":
        return "The loadings were not rotated: the model identifies them."
    matched = (
        "varimax with Kaiser normalisation, started from the groups' consensus, and matched to it "
        "in order and sign by the Hungarian method"
    )
    methods = {
        "varimax": matched,
        "promax": f"{matched}, then promax of power 4",
        "procrustes": "Procrustes to the groups' varimax consensus (Kaiser normalisation)",
        "target": "Procrustes to the given target",
    }
    return f"Each draw was rotated by {methods[tree.attrs['rotation']]}."
