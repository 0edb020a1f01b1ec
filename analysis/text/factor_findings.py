"""What the factors are. Only those of `Evidence.list_stable_factors` are named."""

from groupfa.analysis.base.plain_names import list_adjustments
from groupfa.analysis.base.wording import format_list, format_number, format_share
from groupfa.analysis.text.evidence import Evidence
from groupfa.models.data.notes import Note

MAX_DESCRIBED_FACTORS = 8  # that are described
_MAX_BRIEF_FACTORS = 4


def describe_variance(evidence: Evidence, group: str) -> str:
    """Return a phrase for the variance of which the factors' shares are taken."""
    phrase = "the variance of true change" if evidence.timing else "the variance"
    if len(evidence.groups) > 1:
        phrase += f" in {evidence.groups[group]}"
    if covariates := list_adjustments(evidence.cohort):
        phrase += f" that is left after adjusting for {format_list(covariates)}"
    return phrase


def describe_factors(evidence: Evidence, brief: bool = False) -> list[Note]:
    """Return sentences on the factors of the first group shown, and the variance they carry."""
    if not (evidence.shown and evidence.fit.is_converged):
        return []
    group = evidence.shown[0]
    stable = evidence.list_stable_factors(group)
    notes = [_summarise_factors(evidence, group, stable)] if brief else []
    if not brief:
        for factor in stable[:MAX_DESCRIBED_FACTORS]:
            variance = "that variance" if notes else describe_variance(evidence, group)
            notes.append(_describe_factor(evidence, group, factor, variance))
        if (rest := len(stable) - MAX_DESCRIBED_FACTORS) > 0:
            notes.append(Note(f"loadings.csv has the other {rest}.", code="factors_omitted"))
    if unstable := [k for k in evidence.factors if k not in stable]:
        subject = "Factor {} has" if len(unstable) == 1 else "Factors {} have"
        text = f"{subject.format(format_list(map(str, unstable)))} no stable pattern to interpret."
        notes.append(Note(text, code="factors_not_interpreted", factors=unstable))
    if "factor_variance" in evidence.tables and not brief:
        text = "The groups share this pattern, but not the factors' variances and correlations."
        notes.append(Note(text, code="scaled_pattern"))
    return notes


def _summarise_factors(evidence: Evidence, group: str, stable: list[int]) -> Note:
    names, shares = evidence.factors, evidence.tables["variance_shares"]
    total, named = shares.loc[shares["group"] == group, "mean"].sum(), stable[:_MAX_BRIEF_FACTORS]
    items = [f"{k}, {names[k]}" if len(names) > 1 else names[k] for k in named]
    if len(stable) > len(named):
        items.append(f"and {len(stable) - len(named)} more")
    subject = "One factor carries" if len(names) == 1 else f"The {len(names)} factors carry"
    text = f"{subject} {total:.0%} of {describe_variance(evidence, group)}"
    return Note(
        f"{text}: {'; '.join(items)}." if items else f"{text}.",
        code="factor_summary",
        names={k: names[k] for k in named},
        share=total,
        adjusted_for=list_adjustments(evidence.cohort),
    )


def _describe_factor(evidence: Evidence, group: str, factor: int, variance: str) -> Note:
    loadings = evidence.loadings.query("group == @group and factor == @factor")
    row = evidence.tables["variance_shares"].set_index(["group", "factor"]).loc[group, factor]
    largest = loadings.loc[loadings["mean"].abs().nlargest(3).index].itertuples()
    regions = format_list(
        f"{evidence.regions_in_text[x.region]} ({format_number(x.mean)})" for x in largest
    )
    text = (
        f"Factor {factor} ({evidence.factors[factor]}) loads most on {regions}, and carries "
        f"{format_share(row['mean'], row['lower'], row['upper'])} of {variance}."
    )
    return Note(text, code="factor_description", factor=factor)
