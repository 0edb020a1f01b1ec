"""Make synthetic cohorts."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.base.argument_checks import validate_arguments
from groupfa.analysis.fit.fit_record import open_fit
from groupfa.analysis.fit.privacy import build_public_group_names, find_rare_covariates
from groupfa.api.given_parameters import GroupSizes, parse_parameters
from groupfa.api.model_arguments import resolve_seed
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.priors import order_by_group
from groupfa.models.base.scale_mixture import ScaleMixture
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.notes import SYNTHETIC, Note, Topic
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.errors import InputError, require_count
from groupfa.models.runtime.progress import show_status
from groupfa.reading import read
from groupfa.reading.longitudinal.synthetic_scans import build_scan_table, draw_schedule
from groupfa.reading.preparation.synthetic_subjects import (
    build_raw_table,
    compute_design,
    draw_covariates,
)

_TWIN_NOTE = Note.create_public(
    f"{SYNTHETIC} Each group's means and covariances are those of OASIS-1 (Marcus et al., 2007), "
    "so the paper's model gives that cohort's estimates. Checks, outliers, LOO and classification "
    "say nothing about real people.",
    Topic.SYNTHETIC,
    "synthetic_twin",
)
_TEMPLATE_FIELDS = (
    "regions",
    "groups",
    "centre",
    "scale",
    "covariates",
    "pairs",
    "reference",
    "recipe",
)


@dataclass(frozen=True, eq=False, repr=False)
class _SyntheticCohort(Cohort):
    """A cohort that `simulate` made, with the names of its groups that may be shared."""

    public_groups: dict[str, str] = field(default_factory=dict)
    scans: pd.DataFrame | None = None  # behind rates of change, indexed by subject

    def to_frame(self) -> pd.DataFrame:
        """The subjects, with raw measurements and covariates, as `predict` and `read` take them.

        Rates of change come as a row for each scan.
        """
        if self.recipe is None:
            return super().to_frame()
        groups = pd.Series(self.to_group_names(self.labels)).replace(self.public_groups)
        names = {"subject": self.subjects, "group": groups, self.recipe.group or "group": groups}
        if self.scans is None:
            raw = build_raw_table(self.recipe, self.values, self.background).set_axis(self.subjects)
        else:
            raw = self.scans
        table = pd.DataFrame(names).set_axis(self.subjects)
        return table.drop(columns=raw.columns, errors="ignore").join(raw).reset_index(drop=True)


def twin_table() -> pd.DataFrame:
    """The bundled synthetic twin of the paper's cohort: volumes in mm³, and clinical columns."""
    return _read_bundled_table("synthetic_twin.csv")


def visits_table() -> pd.DataFrame:
    """A bundled synthetic study with a row for each scan. Read it with `time="age"`."""
    return _read_bundled_table("synthetic_visits.csv")


def _read_bundled_table(name: str) -> pd.DataFrame:
    with (files("groupfa") / "data" / name).open("rb") as file:
        return pd.read_csv(file)


def twin(**reading: Any) -> Cohort:
    """The synthetic twin, with volumes divided by eTIV as in the paper. Takes `read`'s options."""
    is_covariate = "etiv" in str(reading.get("covariates")).casefold()
    if reading.get("icv", "eTIV") is not None and not is_covariate:
        reading["icv_method"] = reading.get("icv_method") or "ratio"
    cohort = read(twin_table(), reading.pop("group", "diagnosis"), **reading)
    return replace(cohort, notes=(_TWIN_NOTE, *cohort.notes))


@show_status("Simulating")
@validate_arguments
def simulate(
    source: xr.DataTree | xr.Dataset | Mapping[str, Any],
    sizes: GroupSizes | None = None,
    *,
    seed: int | None = None,
) -> Cohort:
    """A synthetic cohort, on the scale of its parameters and ready to fit.

    Args:
        source: a fit, of which one posterior draw is used, with covariates drawn from each
            group's outlines. Or parameters, as `estimate` gives them or in a dict: `loadings`
            and `noise_variance`, with or without a leading group axis; and optionally `means`,
            `effects` (of standard normal covariates), `regions` (names), `pair_correlation` with
            `pairs` (of region indices), and any other parameter, under its name in a posterior.
        sizes: each group's size, by name or in order. By default, the fit's own.
    """
    rng = np.random.default_rng(resolve_seed(seed))
    if isinstance(sizes, pd.Series):
        sizes = sizes.to_dict()
    if isinstance(source, xr.DataTree):
        fit = open_fit(source)
        fit.require_likelihood("simulate")
        template, parameters = fit.cohort, fit.parameters
        parameters = parameters[rng.integers(len(parameters), size=1)]
    elif sizes is None:
        raise InputError(
            "simulating from parameters needs sizes, such as {'NL': 100, 'AD': 30}.",
            "sizes_required",
            option="sizes",
        )
    else:
        template, parameters = parse_parameters(source, sizes)
    counts = template.counts if sizes is None else sizes
    if isinstance(counts, Mapping):
        counts = order_by_group("sizes", counts, template.groups)
    if len(counts) != len(template.groups):
        raise InputError(
            f"sizes needs a number for each of {', '.join(template.groups)}.",
            "sizes_length_mismatch",
            groups=template.groups,
        )
    for count in counts:
        require_count("a group's size", count, 0)

    labels = np.repeat(np.arange(len(counts)), counts)
    background, design = _draw_design(template, labels, rng)
    subjects = tuple(f"synthetic-{i + 1}" for i in range(len(labels)))
    follow_up = scans = None
    if (recipe := template.recipe) and recipe.timing:
        schedule = draw_schedule(recipe.timing, recipe.groups, labels, rng)
        errors = _draw_scan_errors(parameters, labels[schedule.people], rng)
        follow_up = schedule.to_follow_up(errors)
        values = parameters.draw_measurements(labels, design, rng, precision=follow_up.precision)[0]
        scans = build_scan_table(recipe, schedule, values, errors, labels, background, rng)
        scans = scans.set_axis(np.array(subjects)[schedule.people])
    else:
        values = parameters.draw_measurements(labels, design, rng)[0]
    return _SyntheticCohort(
        values=values,
        follow_up=follow_up,
        scans=scans,
        labels=labels,
        public_groups=build_public_group_names(template),
        design=design,
        subjects=subjects,
        notes=(SYNTHETIC,),
        background=background,
        **{name: getattr(template, name) for name in _TEMPLATE_FIELDS},
    )


def _draw_scan_errors(parameters: Parameters, labels: Integers, rng: np.random.Generator) -> Floats:
    """The errors of single scans, which are what varies where true change does not."""
    still = {name: 0 * getattr(parameters, name) for name in ("loadings", "noise_variance")}
    return replace(parameters, mixture=ScaleMixture(), **still).draw_errors(
        labels, rng, np.ones(len(labels))
    )[0]


def _draw_design(
    fitted: Cohort, labels: Integers, rng: np.random.Generator
) -> tuple[pd.DataFrame, Floats]:
    """Made-up raw covariates and their design. No subject's own are copied."""
    if (recipe := fitted.recipe) is None:
        return pd.DataFrame(), rng.standard_normal((len(labels), len(fitted.covariates)))
    rare = find_rare_covariates(fitted)
    terms = [
        [replace(f, levels=[x for x in f.levels if f"{f.column}[{x}]" not in rare]) for f in term]
        for term in recipe.terms
    ]
    background = draw_covariates(replace(recipe, terms=terms), labels, rng)
    return background, compute_design(recipe, background)
