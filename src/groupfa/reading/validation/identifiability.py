"""Invariant: the pattern of observed cells identifies the covariance between all regions."""

import shlex

import numpy as np

from groupfa.models.data.names import quote_names
from groupfa.models.data.recipe import Recipe
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.reading.tabular.audit import Mask
from groupfa.reading.tabular.disclosure import MIN_GROUP_SIZE
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation.violations import is_accepted, make_violation_error

_CODE = "regions_never_together"
_MIN_JOINT_COUNT = 3


def check_joint_observation(table: Table, recipe: Recipe, values: Floats, labels: Integers) -> None:
    """Raise if the regions split into sets that are not measured together, overall or in a group.

    The loadings of one set could then change sign without changing the likelihood.
    """
    is_observed = np.isfinite(values)
    if is_observed.all() or is_accepted(table, _CODE):
        return
    subsets = {"": np.ones(len(values), dtype=bool)}
    subsets |= {group: labels == i for i, group in enumerate(recipe.groups)}
    for group, mask in subsets.items():
        if mask.sum() < MIN_GROUP_SIZE:
            continue
        is_connected = _find_component(_compute_adjacency(is_observed[mask]))
        if not is_connected.all():
            connected, others = (
                np.array(recipe.regions)[side].tolist() for side in (is_connected, ~is_connected)
            )
            raise make_violation_error(
                _CODE,
                f"Hardly anyone{f' in the group {group!r}' if group else ''} has both one of "
                f"{quote_names(connected, 3)} and one of {quote_names(others, 3)} (for example "
                f"{table.ids[mask][0]!r}), so how the two sets covary is unknown",
                "fit one set with --regions, or pool the sides into one column for each structure",
                columns=others,
                group=group,
                option=shlex.join(["--regions", *connected]),
            )
    is_linked = _compute_adjacency(is_observed)
    if apart := [
        recipe.regions[left] for left, right in recipe.pairs if not is_linked[left, right]
    ]:
        table.audit.add_public_note(
            "pair_never_together",
            f"Hardly anyone has both {quote_names(apart, 3)} and its other side, so under paired "
            "noise their correlation follows the prior.",
            columns=apart,
        )


def _compute_adjacency(is_observed: Mask) -> Mask:
    """Return the adjacency matrix of regions that several subjects have together."""
    if is_observed.all(axis=1).sum() >= _MIN_JOINT_COUNT:
        return np.ones((is_observed.shape[1],) * 2, dtype=bool)
    indicators = is_observed.astype(np.float32)
    counts = indicators.T @ indicators
    totals = counts.diagonal()
    return counts >= np.clip(np.minimum.outer(totals, totals), 1, _MIN_JOINT_COUNT)


def _find_component(is_linked: Mask) -> Mask:
    """Return the connected component of the region with the most links."""
    component = is_linked[is_linked.sum(axis=1).argmax()]
    while ((grown := component | is_linked[component].any(axis=0)) != component).any():
        component = grown
    return component
