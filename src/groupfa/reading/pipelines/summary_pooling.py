"""Export each group's count, means and covariances, and pool such summaries into a cohort."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from groupfa.models.data.cohort import UNDIAGNOSED, Cohort, Moments
from groupfa.models.data.names import fold_text, format_count, normalise_text, quote_names
from groupfa.models.data.recipe import (
    CellRule,
    CovariateTransform,
    IcvCorrection,
    Recipe,
    parse_correction,
)
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError
from groupfa.reading.pipelines.arguments import reject_argument
from groupfa.reading.pipelines.cohort_assembly import CohortOptions
from groupfa.reading.preparation.intracranial import AUTOMATIC
from groupfa.reading.preparation.measurements import make_cohort
from groupfa.reading.preparation.region_selection import find_pairs, select_regions
from groupfa.reading.subjects import group_assignment
from groupfa.reading.tabular import limits
from groupfa.reading.tabular.audit import Audit
from groupfa.reading.tabular.cell_parsing import format_label, parse_labels
from groupfa.reading.tabular.disclosure import make_normal_distribution
from groupfa.reading.tabular.subject_table import Table
from groupfa.reading.validation import redundancy

_FORMATS = ("groupfa-summary-1", "groupfa-summary-2")  # the second adds head size and logarithms
_DEFAULT_MIN_GROUP_SIZE, _MIN_GROUP_SIZE = 10, 5


@dataclass(frozen=True, eq=False)
class _GroupMoments:
    """One group at one site. Head size, if it is a covariate, comes before the regions."""

    name: str
    count: int
    mean: Floats
    covariance: Floats


@dataclass(frozen=True, eq=False)
class _SiteSummary:
    table: Table  # has the regions as its columns, and no rows
    group: str | None
    rules: list[CellRule]
    correction: IcvCorrection
    logged: list[int]
    parts: list[_GroupMoments]

    @property
    def covariates(self) -> list[str]:
        return [str(self.correction.column)] if self.correction.method == "covariate" else []


def summarise(cohort: Cohort, *, smallest_group: int | None = None) -> dict[str, Any]:
    """Return each group's count, means and covariances, for a site that may not share rows.

    Parameters
    ----------
    cohort : Cohort
        The result of `read`, with no missing cells and no covariate other than head size.
    smallest_group : int, optional
        The minimum size of a group, at least 5. By default 10, or two more than there are
        columns. In a smaller group, anyone who holds a person's measurements could test exactly
        whether that person took part.

    Returns
    -------
    dict
        JSON values. `read` accepts them in a ``.json`` file, and pools several such files.

    Raises
    ------
    InputError
        If the cohort needs its rows, or a group is too small.

    Examples
    --------
    >>> import groupfa as gfa
    >>> summary = gfa.summarise(gfa.read(gfa.twin_table(), "diagnosis"))  # synthetic
    >>> [(group["name"], group["count"]) for group in summary["groups"]]
    [('NL', 310), ('vAD', 68), ('AD', 25)]
    """
    if not isinstance(cohort, Cohort):
        reject_argument("cohort", cohort, "the result of `read`")
    if isinstance(smallest_group, bool) or not isinstance(smallest_group, int | np.integer | None):
        reject_argument("smallest_group", smallest_group, "a whole number")
    if (recipe := cohort.recipe) is None:
        raise InputError(
            "Only a cohort that was read from a table can be summarised.", "recipe_required"
        )
    icv_columns = [recipe.correction.column] if recipe.correction.method == "covariate" else []
    obstacles = {
        "it is a summary already: give the tables": cohort.moments is not None,
        "rates of change need each person's follow-up: fit to the tables": bool(recipe.timing),
        "covariates other than head size need rows: leave them out": recipe.covariates
        != icv_columns,
        "each site would have its own slopes: use --icv-method covariate": (
            recipe.correction.method == "residual"
        ),
        "uncertain diagnoses need rows: leave out --undiagnosed and --probabilities": (
            cohort.probabilities is not None or (cohort.labels == UNDIAGNOSED).any()
        ),
        "missing measurements need rows: set those subjects aside with --incomplete drop": (
            np.isnan(cohort.values).any()
        ),
    }
    for reason, applies in obstacles.items():
        if applies:
            raise InputError(
                f"This cohort cannot be summarised, because {reason}.", "rows_required"
            )
    if smallest_group is not None and smallest_group < _MIN_GROUP_SIZE:
        raise InputError(
            f"No group under {_MIN_GROUP_SIZE} is exported: raise --smallest-group.",
            "invalid_argument",
            option="smallest_group",
        )
    min_size = smallest_group or max(
        _DEFAULT_MIN_GROUP_SIZE, len(icv_columns) + len(cohort.regions) + 2
    )
    if small := [g for g, n in zip(cohort.groups, cohort.counts, strict=True) if n < min_size]:
        raise InputError(
            f"The group {quote_names(small)} has fewer than {min_size} subjects, too few to hide "
            "an individual: merge it or leave it out with --groups, or choose fewer regions.",
            "group_too_small_to_share",
            groups=small,
            option="--groups",
        )
    head_sizes = cohort.design * recipe.design_scale + recipe.design_centre
    values = np.hstack([head_sizes, cohort.centre + cohort.scale * cohort.values])
    rows = {name: values[cohort.labels == i] for i, name in enumerate(cohort.groups)}
    return {
        "format": _FORMATS[-1],
        "group": recipe.group,
        "covariates": icv_columns,
        "regions": recipe.regions,
        "logged": recipe.logged,
        "units": recipe.units,
        "rules": [asdict(rule) for rule in recipe.rules],
        "correction": asdict(recipe.correction),
        "groups": [
            {
                "name": name,
                "count": len(group_data),
                "mean": group_data.mean(axis=0).tolist(),
                "covariance": np.atleast_2d(np.cov(group_data, rowvar=False)).tolist(),
            }
            for name, group_data in rows.items()
        ],
    }


def is_summary(source: Path | pd.DataFrame) -> bool:
    """Return True if a source is a summary file."""
    return isinstance(source, Path) and source.suffix.lower() == ".json"


def read_cohort(options: CohortOptions) -> Cohort:
    """Return the cohort whose moments are those of all the sites' rows together."""
    _check_no_row_options(options)
    sources, mapping = options.tables.sources, options.group_values
    paths = [source for source in sources if isinstance(source, Path) and is_summary(source)]
    if len(paths) < len(sources):
        raise InputError(
            "Summaries and tables cannot be mixed: summarise the tables too.",
            "summaries_mixed_with_tables",
        )
    audit = Audit()
    sites = [_load_summary(path, audit) for path in paths]
    first = sites[0]
    names = select_regions(first.table, options.regions or first.table.columns, options.exclude, ())
    sites = [_select_columns(site, names) for site in sites]
    first = sites[0]
    _check_compatible(sites)
    parts = [part for site in sites for part in site.parts]
    assigned = group_assignment.map_labels(
        parse_labels(pd.Series([part.name for part in parts])), mapping
    )
    members: dict[str, list[_GroupMoments]] = {}
    for name, part in zip(assigned.fillna(""), parts, strict=True):
        members.setdefault(name, []).append(part)
    if excluded := members.pop("", []):
        audit.add_note(
            "summary_groups_excluded",
            f"Left out the group {quote_names({p.name: 0 for p in excluded})}.",
            public="Some groups of the summaries were left out.",
        )
    merged = {name: _pool_moments(group_data) for name, group_data in members.items()}
    requested_order = list(dict.fromkeys(mapping.values())) if mapping else None
    order, reference_index = group_assignment.order_groups(
        {n: part.count for n, part in merged.items()}, requested_order, options.reference
    )
    overall = _pool_moments(list(merged.values()))
    scale = np.sqrt(np.diag(overall.covariance))
    icv_columns, columns = first.covariates, [*first.covariates, *names]
    redundancy.check_regions_vary(np.stack([overall.mean, overall.mean + scale]), columns)
    detect_sums = redundancy.can_detect_sums(overall.count, len(names))
    redundancy.check_nonsingular(
        overall.covariance[len(icv_columns) :, len(icv_columns) :], names, detect_sums=detect_sums
    )
    moments = Moments(
        count=np.array([merged[name].count for name in order]),
        mean=np.array([(merged[name].mean - overall.mean) / scale for name in order]),
        covariance=np.array([merged[name].covariance for name in order]) / np.outer(scale, scale),
    )
    audit.add_public_note(
        "summaries_pooled",
        f"Read {format_count(len(sites), 'summary file')}. Scores, LOO and predictive checks need "
        "rows.",
    )
    recipe = Recipe(
        group=first.group,
        groups=order,
        reference=reference_index,
        regions=names,
        pairs=find_pairs(first.table, names, options.pairs),
        centre=overall.mean[len(icv_columns) :].tolist(),
        scale=scale[len(icv_columns) :].tolist(),
        rules=first.rules,
        correction=first.correction,
        group_values=mapping,
        terms=[[CovariateTransform("linear", column)] for column in icv_columns],
        covariate_rules=dict.fromkeys(icv_columns, first.correction.rule),
        covariates=icv_columns,
        design_centre=overall.mean[: len(icv_columns)].tolist(),
        design_scale=scale[: len(icv_columns)].tolist(),
        covariate_summaries={
            name: {
                c: make_normal_distribution(part.mean[0], part.covariance[0, 0] ** 0.5)
                for c in icv_columns
            }
            for name, part in merged.items()
        },
        logged=first.logged,
        common_values=[
            value for value in mapping or () if value in {fold_text(p.name) for p in parts}
        ],
    )
    empty_arrays = (
        np.empty((0, len(names))),
        np.empty((0, len(icv_columns))),
        np.empty(0, dtype=np.int64),
    )
    return make_cohort(
        recipe, *empty_arrays, subjects=(), moments=moments, **audit.to_cohort_fields()
    )


def _check_no_row_options(options: CohortOptions) -> None:
    tables = options.tables
    row_options = {
        "time": tables.time,
        "clinical": tables.clinical,
        "subject": tables.subject,
        "where": tables.where,
        "repeats": tables.repeats.keep,
        "visit_order": tables.repeats.order,
        "prefer": tables.prefer,
        "sheet": tables.sheets,
        "decimal": tables.settings.decimal,
        "missing": tables.settings.missing_codes,
        "probabilities": options.probabilities,
        "covariates": options.covariates,
        "icv_method": options.icv_method,
        "raw": options.raw is not None,
        "log": options.log,
        "icv": options.icv != AUTOMATIC,
        "undiagnosed": options.undiagnosed == "infer",
    }
    if given := [name for name, value in row_options.items() if value]:
        raise InputError(
            f"A summary has no rows, so {quote_names(given)} cannot apply: fit to the tables, or "
            "give the option to `groupfa summarise`.",
            "rows_required",
            options=given,
        )


def _load_summary(path: Path, audit: Audit) -> _SiteSummary:
    size = path.stat().st_size
    limits.check_limit(
        size, limits.MAX_SUMMARY_BYTES, f"bytes in {path}", "summarise fewer regions"
    )
    limits.check_memory(size, path, "summarise fewer regions")
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] not in _FORMATS:
            raise ValueError(f"its format is not {' or '.join(_FORMATS)}")
        names = [normalise_text(name) for name in saved["regions"]]
        rules = [CellRule(**rule) for rule in saved.get("rules", [{}] * len(names))]
        correction = parse_correction(saved.get("correction", asdict(IcvCorrection())))
        column_count = len(names) + (1 if correction.method == "covariate" else 0)
        parts = [_parse_group(group, column_count) for group in saved["groups"]]
        logged = [int(index) for index in saved.get("logged", [])]
        if not parts or len(set(names)) != len(names) or len(rules) != len(names):
            raise ValueError("it needs groups, and regions with different names")
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else normalise_text(error)
        raise InputError(
            f"{path} is not a usable summary ({cause}): write it with `groupfa summarise`.",
            "invalid_summary",
            path=str(path),
        ) from None
    table = Table(str(path), pd.DataFrame(columns=names), audit)
    return _SiteSummary(table, saved.get("group"), rules, correction, logged, parts)


def _parse_group(saved: dict[str, Any], column_count: int) -> _GroupMoments:
    name, count = normalise_text(saved["name"]), saved["count"]
    mean, covariance = (
        np.array(saved[field_name], dtype=float) for field_name in ("mean", "covariance")
    )
    if not format_label(name):
        raise ValueError("a group has no name")
    if not isinstance(count, int | float) or not 2 <= count <= 10**12 or count % 1:
        raise ValueError(f"the count of {name!r} is not a whole number of 2 or more")
    if mean.shape != (column_count,) or covariance.shape != (column_count,) * 2:
        raise ValueError(f"{name!r} does not have one mean and one row for each region")
    if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
        raise ValueError(f"{name!r} has missing numbers")
    spread = np.sqrt(np.abs(np.diag(covariance))) + 1e-150
    correlation = covariance / np.outer(spread, spread)
    if (
        not np.allclose(correlation, correlation.T, atol=1e-8)
        or np.linalg.eigvalsh(correlation)[0] < -1e-8
    ):
        raise ValueError(f"the covariance of {name!r} is not symmetric positive semi-definite")
    return _GroupMoments(name, int(count), mean, covariance)


def _select_columns(site: _SiteSummary, names: list[str]) -> _SiteSummary:
    """Return a site's summary of the regions `names`, in that order."""
    columns = site.table.columns
    indices = [columns.index(site.table.require_column(name, "a region")) for name in names]
    corrected = [new for new, old in enumerate(indices) if old in site.correction.regions]
    kept = [*range(len(site.covariates)), *(len(site.covariates) + i for i in indices)]
    correction = replace(site.correction, regions=corrected)
    return replace(
        site,
        rules=[site.rules[i] for i in indices],
        correction=correction if corrected or site.covariates else IcvCorrection(),
        logged=[new for new, old in enumerate(indices) if old in site.logged],
        parts=[
            replace(part, mean=part.mean[kept], covariance=part.covariance[np.ix_(kept, kept)])
            for part in site.parts
        ],
    )


def _check_compatible(sites: list[_SiteSummary]) -> None:
    def get_preparation(site: _SiteSummary) -> object:
        units = [rule.unit for rule in (site.correction.rule, *site.rules)]
        return site.correction.method, site.correction.regions, units, site.logged

    sites_by_moments: dict[bytes, _SiteSummary] = {}
    for site in sites:
        if get_preparation(site) != get_preparation(sites[0]):
            raise InputError(
                f"{site.table.name} and {sites[0].table.name} differ in units or head-size "
                f"correction ({site.correction.method} and {sites[0].correction.method}): "
                "summarise every site with the same --icv-method and other options.",
                "summaries_incompatible",
                paths=[site.table.name, sites[0].table.name],
            )
        for part in site.parts:
            numbers = part.mean.tobytes() + part.covariance.tobytes()
            if (other := sites_by_moments.setdefault(numbers, site)) is not site:
                raise InputError(
                    f"{site.table.name} and {other.table.name} summarise the same subjects: "
                    "give each site once.",
                    "summary_repeated",
                    paths=[site.table.name, other.table.name],
                )


def _pool_moments(parts: list[_GroupMoments]) -> _GroupMoments:
    count = sum(part.count for part in parts)
    mean = np.sum([part.count * part.mean for part in parts], axis=0) / count
    scatter = np.zeros_like(parts[0].covariance)
    for part in parts:
        offset = part.mean - mean
        scatter += (part.count - 1) * part.covariance + part.count * np.outer(offset, offset)
    return _GroupMoments(parts[0].name, count, mean, scatter / (count - 1))
