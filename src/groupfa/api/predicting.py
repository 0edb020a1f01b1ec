"""Apply a fit to new subjects."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from inspect import signature

import numpy as np
import xarray as xr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.clinical.prediction import predict_cohort
from groupfa.analysis.fit.serialisation import serialise_notes
from groupfa.api.model_arguments import open_fit_with_warning
from groupfa.models.base.priors import normalise_shares
from groupfa.models.data.cohort import Cohort
from groupfa.models.runtime.errors import InputError
from groupfa.models.runtime.threads import resolve_core_count
from groupfa.reading import read_new
from groupfa.reading.formats.source_loading import Sources

type Labels = str | Iterable[str | float]


@validate_arguments
def predict(
    tree: xr.DataTree,
    source: Sources | Cohort,
    *,
    prevalence: Mapping[str, float] | Sequence[float] | None = None,
    cores: int | None = None,
    time: Labels | None = None,
    time_unit: str | None = None,
    clinical: Sources | None = None,
    subject: Labels | None = None,
    where: Labels | None = None,
    repeats: str | None = None,
    visit_order: Labels | None = None,
    prefer: str | None = None,
    unseen: str | None = None,
    missing: Labels | None = None,
    decimal: str | None = None,
    sheet: Labels | None = None,
    accept: Labels | None = None,
) -> xr.Dataset:
    """Predict group probabilities, factor scores and regional deviations. For research use only.

    Parameters
    ----------
    tree : xarray.DataTree
        A fit, which may have been saved without its subjects.
    source : path, DataFrame, list of these, or Cohort
        Anything that `read` takes. It is prepared by the fit's own recipe.
    prevalence : mapping or sequence of float, optional
        The share of each group where these subjects come from. By default, the proportions in the
        fitted cohort.
    cores : int, optional
        All of them by default. They change no number.
    time, time_unit, clinical, subject, where, repeats : optional
        As in `read_new`.
    visit_order, prefer, unseen, missing, decimal, sheet, accept : optional
        As in `read_new`.

    Returns
    -------
    xarray.Dataset
        `probability` (subject, group); `scores` (subject, factor, statistic); and `deviations`
        (subject, region), z-scores against the reference group. Subjects that could not be
        prepared are listed in `set_aside`, with a warning.
    """
    keywords = signature(read_new).parameters.keys() - {"source"}
    reading = {name: x for name, x in locals().items() if name in keywords and x is not None}
    fit = open_fit_with_warning(tree)
    fitted = fit.cohort
    shares = None if prevalence is None else normalise_shares(prevalence, fitted.groups)
    if not isinstance(source, Cohort):
        new = read_new(source, fitted.recipe, **reading)
    elif reading:
        raise InputError(
            f"{', '.join(reading)} cannot apply to a cohort that is already read.",
            "inapplicable_option",
            option=next(iter(reading)),
        )
    elif _is_same_preparation(source, fitted):
        new = source
    else:
        raise InputError(
            "this cohort was not prepared as the fit's was: give its table instead.",
            "preparation_mismatch",
        )
    result = predict_cohort(fit, new, shares, resolve_core_count(cores))
    result.attrs |= serialise_notes(new.notes)
    if len(new.set_aside):
        subjects, reasons = (new.set_aside[name].to_numpy(str) for name in ("subject", "reason"))
        result["set_aside"] = xr.DataArray(reasons, {"set_aside_subject": subjects})
        warnings.warn(
            f"{len(subjects)} subjects have no prediction, first {subjects[0]} ({reasons[0]}); "
            "see `set_aside` in the result.",
            stacklevel=3,
        )
    return result


def _is_same_preparation(one: Cohort, other: Cohort) -> bool:
    same = all(
        getattr(one, name) == getattr(other, name) for name in ("regions", "groups", "covariates")
    )
    return same and np.array_equal([one.centre, one.scale], [other.centre, other.scale])
