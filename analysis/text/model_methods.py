"""The methods' paragraph on the model, how it was chosen, and its priors."""

import json

from groupfa.analysis.loo.comparison import MIN_ELPD_DIFFERENCE, UNCONVERGED
from groupfa.analysis.text.evidence import Evidence
from groupfa.analysis.text.trust import list_reading_notes
from groupfa.models.data.names import format_count
from groupfa.models.data.notes import Note, Topic
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import select_user_priors


def describe_model(evidence: Evidence) -> list[str]:
    """Return the sentences on the model's terms, and on how it was chosen."""
    specification, versions = (
        evidence.fit.specification,
        json.loads(evidence.fit.tree.attrs["versions"]),
    )
    return [
        "We fitted a Bayesian multi-group factor model (after Cheng et al., 2013) with "
        f"{format_count(specification.sizes.factor_count, 'factor')}, using groupfa "
        f"{versions['groupfa']}.",
        *list_reading_notes(evidence, Topic.FACTORS),
        *(sentence for term in specification.terms for sentence in term.describe_model()),
        *_describe_choice(evidence),
    ]


def _describe_choice(evidence: Evidence) -> list[str]:
    if (table := evidence.comparison) is None:
        return []
    least = f"{MIN_ELPD_DIFFERENCE:g}"
    rule = (
        "A model was clearly worse than another if its expected log predictive density (elpd) was "
        f"lower by more than two standard errors and by more than {least}."
    )
    if not evidence.search:
        text = (
            f"Cross-validation (Vehtari et al., 2017) compared {len(table)} models. {rule} Of the "
            "converged models that were not clearly worse than the best, it recommended the one "
            "with the fewest parameters."
        )
        return [Note(text, code="choice_by_ranking", model_count=len(table))]
    model_count = int((table["baseline"] != "unrestricted").sum())
    text = (
        f"A stepwise search scored {model_count} models by stratified {evidence.search['folds']}-"
        f"fold cross-validation of short Gibbs runs. {rule} Those clearly worse than the best were "
        "set aside. "
    )
    if len(evidence.groups) > 1:
        text += (
            "Models with group-specific loadings or noise were then preferred if the best model "
            "without that term was clearly worse, or was worse at all while the permutation tests "
            "found such a difference; otherwise they were set aside too. "
        )
    text += (
        "Of the rest, we took the model with the fewest parameters within one standard error, or "
        f"within {least}, of their best."
    )
    if unconverged := int(((table["status"] == UNCONVERGED) & ~table["recommended"]).sum()):
        text += " A choice that did not converge was replaced by that among the simpler models."
    return [
        Note(text, code="choice_by_search", model_count=model_count, unconverged=unconverged),
        "The intervals do not allow for this choice.",
    ]


def list_priors(specification: Specification) -> dict[str, Note]:
    """Describe the prior of each top-level free variable of the PyMC model, by its name."""
    return {
        name: Note(f"{x.prior.describe()} on {x.description}", code="prior", prior=x.prior)
        for name, x in select_user_priors(specification, specification.variables).items()
        if x.prior is not None
    }


def describe_priors(evidence: Evidence) -> list[str]:
    if evidence.fit.is_from_pymc:
        text = "[The model was built in PyMC: give its priors, and whatever it adds to this.]"
        return [Note(text, code="user_priors")]
    text = f"The priors were {'; '.join(list_priors(evidence.fit.specification).values())}."
    return [Note(text, code="priors")]
