"""Whether the groups' differences depend on how head size is corrected."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.base.draw_summaries import subtract_reference, summarise_draws
from groupfa.api.fitting import fit
from groupfa.models.runtime.errors import InputError
from groupfa.reading import read
from groupfa.reading.formats.source_loading import Sources
from groupfa.reading.preparation.intracranial import METHODS


@validate_arguments
def icv_sensitivity(
    source: Sources,
    factors: int | None = None,
    *,
    fitting: Mapping[str, Any] | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """Each group's mean contrasts, in sd, under every correction for intracranial volume.

    `reading` goes to `read`, and `fitting` to `fit`. `conclusion` is "lower", "higher" or
    "unclear", and `robust` says whether all the corrections but "none" agree on it.
    """
    if "icv_method" in reading:
        raise InputError(
            "icv_sensitivity tries every icv_method itself: leave that option out.",
            "inapplicable_option",
            option="icv_method",
        )
    if reading.get("time"):
        raise InputError(
            "rates of change need no correction for head size, so none is compared.",
            "inapplicable_option",
            option="time",
        )
    parts = []
    for method in METHODS:
        cohort = read(source, icv_method=method, **reading)
        cohort.require_groups("a difference")
        tree = fit(cohort, factors, **fitting or {})
        gaps = subtract_reference(
            tree["posterior"].to_dataset()["means"], cohort.groups[cohort.reference]
        )
        table = summarise_draws(gaps, tree.attrs["interval"])
        parts.append(table.assign(icv_method=method, converged=bool(tree.attrs["converged"])))
    table = pd.concat(parts, ignore_index=True)
    side = (table["lower"] > 0).astype(int) - (table["upper"] < 0)
    table["conclusion"] = side.map({-1: "lower", 0: "unclear", 1: "higher"})
    corrected = side.where(table["icv_method"] != "none")
    return table.assign(
        robust=corrected.groupby([table["group"], table["region"]]).transform("nunique") == 1
    )
