"""Find covariates whose effects cannot be told from the groups' or from each other's."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from groupfa.models.data.names import quote_names
from groupfa.models.data.notes import Note, Topic
from groupfa.models.data.recipe import MIN_SHAREABLE_COUNT, CovariateTerms, CovariateTransform
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError
from groupfa.reading.preparation.design_matrix import (
    Covariates,
    build_design,
    encode_levels,
    fit_terms,
    impute_averages,
    sort_levels,
)
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.validation.redundancy import find_dependent_columns, is_constant

_TOLERANCE = 1e-8


def centre_within_groups(matrix: Floats, labels: Integers) -> Floats:
    """Subtract each group's column means."""
    return matrix - pd.DataFrame(matrix).groupby(labels).transform("mean").to_numpy()


def find_aliased_columns(design: Floats, labels: Integers) -> list[int]:
    """Return columns that keep the design and the group indicators from full column rank."""
    is_known = (labels >= 0) & ~np.isnan(design).any(axis=1)
    design, labels = design[is_known], labels[is_known]
    if not design.size:
        return []
    centred = centre_within_groups(design, labels)
    for i, column in enumerate(design.T):
        if is_constant(column) or centred[:, i].std() < _TOLERANCE * column.std():
            return [i]
    return find_dependent_columns(centred.T @ centred, tolerance=1e-10)


def check_full_rank(design: Floats, names: list[str], labels: Integers) -> None:
    """Raise if some effect cannot be told from the groups' or from the other effects."""
    aliased = [names[i] for i in find_aliased_columns(design, labels)]
    if len(aliased) == 1:
        message = (
            f"The covariate {quote_names(aliased)} does not vary within any group, so its effect "
            "cannot be told from the groups': leave it out."
        )
    else:
        message = (
            f"The covariates {quote_names(aliased)} are determined by each other or by the groups: "
            "leave one out."
        )
    if aliased:
        raise InputError(message, "covariates_aliased", columns=aliased, option="--covariates")


def reduce_categories(
    terms: CovariateTerms, covariates: Covariates, groups: pd.Series, audit: Audit
) -> CovariateTerms:
    """Give the average effect to aliased levels of the categories that are in no interaction."""
    uses = Counter(factor.column for term in terms for factor in term)
    indices = [i for i, t in enumerate(terms) if t[0].kind == "category" and uses[t[0].column] == 1]
    terms = list(terms)
    for i in indices:
        earlier = [term for j, term in enumerate(terms) if j < i or j not in indices]
        factor = select_estimable_levels(terms[i][0], earlier, covariates, groups)
        if len(factor.levels) > 1:  # otherwise `check_full_rank` refuses it
            terms[i] = [factor]
            report_isolated_groups(factor, covariates[factor.column], groups, audit)
    return terms


def select_estimable_levels(
    factor: CovariateTransform, terms: CovariateTerms, covariates: Covariates, groups: pd.Series
) -> CovariateTransform:
    """Return a category with only the levels whose effects `terms` and the groups leave free."""
    labels = covariates[factor.column]
    counts = labels.rename(factor.column).value_counts()
    levels = sort_levels(counts[factor.levels] if factor.levels else counts)
    codes = encode_levels(levels, labels)
    design = impute_averages(build_design(fit_terms(terms, covariates), covariates, len(codes))[1])
    indicators = codes[:, None] == np.arange(len(levels))
    group_codes = pd.factorize(groups)[0][codes >= 0]
    design, residuals = (
        centre_within_groups(matrix[codes >= 0].astype(float), group_codes)
        for matrix in (design, indicators)
    )
    design /= np.linalg.norm(design, axis=0) + 1e-300
    residuals -= design @ np.linalg.lstsq(design, residuals, rcond=_TOLERANCE)[0]
    scatter, thresholds = residuals.T @ residuals, _TOLERANCE * counts[levels].to_numpy()
    free = np.flatnonzero(scatter.diagonal() > thresholds)
    kept = [levels[i] for i in free[:1]]
    for i in free[1:]:  # Gram-Schmidt, from the commonest level after the baseline
        if scatter[i, i] > thresholds[i]:
            kept.append(levels[i])
            scatter = scatter - np.outer(scatter[i], scatter[i]) / scatter[i, i]
    averaged = [
        level for level in levels if level not in kept and counts[level] >= MIN_SHAREABLE_COUNT
    ]
    return replace(factor, levels=kept, averaged=averaged)


def find_isolated_groups(labels: pd.Series, groups: pd.Series) -> list[str]:
    """Return the groups that no chain of shared levels links with the largest group."""
    pairs = pd.DataFrame({"level": labels.to_numpy(), "group": groups.to_numpy()})
    pairs = pairs[pairs["group"] != ""]
    linked = set(pairs["group"].mode()[:1])
    pairs = pairs.drop_duplicates()
    for _ in range(pairs["group"].nunique()):
        levels = pairs["level"][pairs["group"].isin(linked)]
        if (reached := set(pairs["group"][pairs["level"].isin(levels)])) == linked:
            break
        linked = reached
    return sorted(set(pairs["group"]) - linked)


def report_isolated_groups(
    factor: CovariateTransform, labels: pd.Series, groups: pd.Series, audit: Audit
) -> None:
    """Say which groups' differences still include the effect of a category."""
    is_common = encode_levels([*factor.levels, *factor.averaged], labels) >= 0
    if factor.averaged and (isolated := find_isolated_groups(labels[is_common], groups[is_common])):
        audit.add_public_note(
            "group_confounded",
            f"The group {quote_names(isolated)} shares no level of {factor.column!r} with the "
            f"others, so its differences from them include the effect of {factor.column!r}.",
            Topic.OVERLAP,
            column=factor.column,
            groups=isolated,
        )


def list_overlap_notes(
    covariates: pd.DataFrame, labels: Integers, groups: list[str], reference: int
) -> list[Note]:
    """Return a note for each covariate on which a group barely overlaps with the reference."""
    notes = []
    for column, cells in covariates.items():
        reference_cells = cells[labels == reference]
        separated = [
            group
            for i, group in enumerate(groups)
            if i != reference and _compute_overlap(reference_cells, cells[labels == i]) < 0.5
        ]
        if separated:
            finding = (
                f"Groups barely overlap on {column!r} ({quote_names(separated)} against "
                f"{groups[reference]!r}), so its effect is hard to tell from theirs"
            )
            text = f"{finding}; --where can compare like with like."
            fields = {"column": column, "groups": separated}
            notes.append(Note(text, Topic.OVERLAP, f"{finding}.", "poor_overlap", **fields))
    return notes


def list_singleton_notes(terms: CovariateTerms) -> list[Note]:
    """Return a note for each category that has a level of one subject."""
    consequence = "Their measurements set that level's effect and little else."
    return [
        Note(
            f"Only one subject has {quote_names(levels, 3)} in {factor.column!r}. {consequence}",
            public=f"A level of {factor.column!r} has only one subject. {consequence}",
            code="singleton_level",
            column=factor.column,
            levels=levels,
        )
        for factor in (term[0] for term in terms if len(term) == 1)
        if (levels := [x for x, n in zip(factor.levels, factor.counts, strict=False) if n == 1])
    ]


def _compute_overlap(first: pd.Series, second: pd.Series) -> float:
    """Return the smaller share of one sample that lies where the other does."""
    first, second = first.dropna(), second.dropna()
    if min(len(first), len(second)) < 5:
        return 1.0
    is_inside = [
        a.between(*b.quantile([0.025, 0.975])) if a.dtype.kind == "f" else a.isin(b.unique())
        for a, b in ((first, second), (second, first))
    ]
    return float(min(mask.mean() for mask in is_inside))
