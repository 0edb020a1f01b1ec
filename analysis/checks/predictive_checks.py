"""Prior and posterior predictive checks, with one false-alarm rate for all of them together."""

from dataclasses import dataclass
from itertools import batched

import numpy as np
import pandas as pd
import xarray as xr

from groupfa.analysis.base.draws import REPLICATE_COUNT, Likelihood
from groupfa.analysis.checks import advice
from groupfa.analysis.checks.advice import Advice, Failure
from groupfa.analysis.checks.discrepancies import compute_discrepancies, compute_ks_distance
from groupfa.analysis.checks.trends import Trend, build_trends, select_checked_columns
from groupfa.analysis.fit.fit_record import Fit
from groupfa.models.base.parameters import Parameters
from groupfa.models.data.cohort import Cohort
from groupfa.models.data.notes import Note
from groupfa.models.definition.specification import Specification
from groupfa.models.definition.variables import build_parameters, draw_prior
from groupfa.models.runtime.arrays import Floats, Integers
from groupfa.models.runtime.threads import make_slices, map_in_threads

FALSE_ALARM_RATE = 0.05
# Each kind of check gets a share of that rate, and its p-values are divided by the share.
_RATE_SHARES = {"posterior": 0.7, "pit": 0.2, "prior": 0.1}
_BATCH_SIZE = 150_000  # numbers in the arrays of one job, which then stay in the processor's cache
_MAX_FULL_REGIONS = 300  # beyond which half as many cohorts are replicated
MAX_CHECKED_SUBJECTS = 2000  # of a group; a larger one is checked on a random sample

type _Row = tuple[str, str, float, str, tuple[Advice, ...]]  # check, group, p-value, detail, advice


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """The outcome of `check`.

    Attributes:
        table: one row for each check and group, with `p_value` adjusted for all rows together,
            `failed`, `detail` and, where it failed, `advice`. It names no subject.
        residual_correlation: (group, region, other_region), beyond what the model has.
        subjects: each checked subject's `distance` as a z-score, and whether it is `outlying`.
        pit: (subject, region), each cell's place in its leave-one-out predictive distribution.
        replicates: (replicate, subject, region), a few cohorts drawn from the posterior.
        failures: the rows that failed, with their advice as records.
    """

    table: pd.DataFrame
    residual_correlation: xr.DataArray
    subjects: pd.DataFrame
    pit: xr.DataArray
    replicates: xr.DataArray
    failures: tuple[Failure, ...]

    @property
    def failed(self) -> pd.DataFrame:
        return self.table[self.table["failed"]]

    def list_sentences(self) -> list[str]:
        """One sentence for each check that failed, or one to say that none did."""
        lines = []
        for check, rows in self.failed.groupby("check", sort=False):
            first = rows.iloc[0]
            where = f". In {first['group']}" * (len(rows) > 1)
            lines.append(
                f"The {check} check fails in {', '.join(rows['group'])}{where}: {first['detail']}. "
                f"Try {first['advice']}."
            )
        return lines or [
            f"All {len(self.table)} predictive checks pass, at a joint false-alarm rate of "
            f"{FALSE_ALARM_RATE:.0%}."
        ]

    def __repr__(self) -> str:
        return "\n".join(self.list_sentences())


def run_checks(fit: Fit, pit: xr.DataArray, rng: np.random.Generator, cores: int) -> Checks:
    """Compare the cohort with cohorts replicated from the fit.

    A check's statistic is its largest z-score. Each is put on one scale by its spread over the
    replicates, and compared with the largest of all the checks in each replicate.
    """
    fit.require_rows("a predictive check")
    specification = fit.specification
    cohort = specification.cohort
    labels = specification.labels
    members = {
        g: np.sort(rng.permutation(np.flatnonzero(labels == g))[:MAX_CHECKED_SUBJECTS])
        for g in np.unique(labels[labels >= 0])
    }
    copies, count = None, REPLICATE_COUNT // (1 + (len(cohort.regions) > _MAX_FULL_REGIONS))
    if fit.likelihood == Likelihood.CUSTOM:
        copies, count = fit.tree["replicates"].dataset["measurements"].values, REPLICATE_COUNT
    parameters = fit.select_parameters(count)
    columns = select_checked_columns(cohort)
    shapes = {
        g: {
            check: found
            for check, own in columns.items()
            if (found := build_trends(own, cohort.design, rows))
        }
        for g, rows in members.items()
    }
    observed, largest = _compare_with_replicates(
        specification, parameters, copies, members, shapes, rng, cores
    )
    centre, spread = largest.mean(axis=0), largest.std(axis=0) + 1e-9
    extremes = np.sort(((largest - centre) / spread).max(axis=1))

    rows: list[_Row] = []
    regions, outliers, followed = len(cohort.regions), [], []
    correlation = np.zeros((len(cohort.groups), regions, regions))
    for index, ((g, check), z) in enumerate(observed.items()):
        standing = (np.log(np.abs(z) + 1e-9) - centre[index]) / spread[index]
        beyond = len(extremes) - np.searchsorted(extremes, standing)
        p_values = (beyond + 1) / (len(extremes) + 1) / _RATE_SHARES["posterior"]
        failing = np.flatnonzero(p_values <= FALSE_ALARM_RATE)
        failing = failing[np.argsort(-np.abs(z[failing]))]
        if check == "residual correlation":
            z = z / np.sqrt(len(members[g]))
            correlation[g][np.triu_indices(regions, 1)] = z
        if check == "distance":
            named = {"subject": np.array(cohort.subjects)[members[g]], "group": cohort.groups[g]}
            outliers.append(
                pd.DataFrame(named | {"distance": z, "outlying": p_values <= FALSE_ALARM_RATE})
            )
        if check in columns:
            places = [(shapes[g][check][i // regions].column, i % regions) for i in failing]
            followed += [column for column, _ in places]
            items = [f"{cohort.regions[i]} with {column}" for column, i in places]
            entries = [(cohort.regions[i], column) for column, i in places]
            detail = Note(_format_items(items), code="residual_trend", entries=entries)
            rows.append((check, cohort.groups[g], p_values.min(), detail, ()))
        else:
            explained = _describe_failure(specification, check, z, failing)
            rows.append((check, cohort.groups[g], p_values.min(), *explained))
    # One formula answers every covariate that fails, in any group.
    formula = advice.suggest_covariates(cohort, list(dict.fromkeys(followed)))
    rows = [(*row[:4], row[4] or formula) for row in rows]
    rows += _check_loo_pit(specification, pit.values, labels)
    if not fit.is_from_pymc:  # a user's own model may have other priors
        rows += _check_priors(specification, members, rng)

    table = pd.DataFrame(rows, columns=["check", "group", "p_value", "detail", "advice"])
    table["p_value"] = table["p_value"].clip(upper=1)
    table.insert(3, "failed", table["p_value"] <= FALSE_ALARM_RATE)
    failures = tuple(Failure(*row[:2], *row[3:]) for row in rows if row[2] <= FALSE_ALARM_RATE)
    table["advice"] = [", or ".join(map(str, row[4])) for row in rows]
    table.loc[~table["failed"], ["detail", "advice"]] = ""
    names, checked = list(cohort.regions), np.concatenate(list(members.values()))
    every = slice(None, None, max(1, len(parameters) // 20))
    if copies is None:
        shown = parameters[every].draw_errors(
            labels[checked], rng, _select_precision(cohort, checked)
        )
        shown += _compute_expected_values(specification, parameters[every], checked)
    else:
        shown = copies[every, checked]
    return Checks(
        table,
        xr.DataArray(
            correlation + correlation.mT,
            {"group": list(cohort.groups), "region": names, "other_region": names},
        ),
        pd.concat(outliers, ignore_index=True),
        pit,
        xr.DataArray(
            shown,
            {
                "replicate": range(len(shown)),
                "subject": np.array(cohort.subjects)[checked],
                "region": names,
            },
        ),
        failures,
    )


def _compute_expected_values(
    specification: Specification, parameters: Parameters, rows: Integers
) -> Floats:
    weights = None if specification.mean_weights is None else specification.mean_weights[rows]
    return parameters.compute_means(
        specification.labels[rows], specification.cohort.design[rows], weights
    )


def _select_precision(cohort: Cohort, rows: Integers) -> Floats | None:
    return None if cohort.precision is None else cohort.precision[rows]


def _compare_with_replicates(
    specification: Specification,
    parameters: Parameters,
    copies: Floats | None,
    members: dict[int, Integers],
    shapes: dict[int, dict[str, list[Trend]]],
    rng: np.random.Generator,
    cores: int,
) -> tuple[dict[tuple[int, str], Floats], Floats]:
    """The cohort's z-scores averaged over the draws, and the log of each replicate's largest.

    `copies` are replicates from a user's own model, to be used in place of groupfa's.
    """
    cohort, regions = specification.cohort, specification.sizes.region_count

    def compare(job: tuple[int, slice, np.random.Generator]) -> tuple[dict[str, Floats], Floats]:
        g, part, rng = job
        rows, batch = members[g], parameters[part]
        expected = _compute_expected_values(specification, batch, rows)
        real, seen = cohort.values[rows] - expected, ~np.isnan(cohort.values[rows])
        batch, precision = batch.select_group(g), _select_precision(cohort, rows)
        if copies is None:
            replicated = batch.draw_errors(np.zeros_like(rows), rng, precision)
        else:
            replicated = copies[part, rows] - expected
        if precision is not None:  # the z-scores need only be rough
            batch = batch.with_scan_error(1 / np.mean(1 / precision))
        own, copied = (
            compute_discrepancies(batch, shapes[g], errors, seen, rng)
            for errors in (real, replicated)
        )
        largest = np.column_stack([np.abs(z).max(axis=1) for z in copied.values()])
        return {check: z.sum(axis=0) for check, z in own.items()}, largest

    jobs = []
    for g, rows in members.items():
        parts = make_slices(len(parameters), _BATCH_SIZE // (max(len(rows), regions) * regions))
        jobs += [(g, part, rng.spawn(1)[0]) for part in parts]
    observed: dict[tuple[int, str], Floats] = {}
    largest: dict[int, list[Floats]] = {g: [] for g in members}
    # Each job's z-scores are as large as a covariance.
    for some in batched(jobs, 8 * cores, strict=False):
        for (g, _, _), (sums, tops) in zip(some, map_in_threads(compare, some, cores), strict=True):
            largest[g].append(tops)
            for check, total in sums.items():
                observed[g, check] = observed.get((g, check), 0) + total / len(parameters)
    return observed, np.log(np.hstack([np.vstack(own) for own in largest.values()]) + 1e-9)


def _describe_failure(
    specification: Specification, check: str, z: Floats, failing: Integers
) -> tuple[str, tuple[Advice, ...]]:
    """What failed, and the changes that address it."""
    names, robust = specification.cohort.regions, advice.suggest_robust_model(specification)
    if check == "residual correlation":
        pairs = [(int(a), int(b)) for a, b in np.transpose(np.triu_indices(len(names), 1))[failing]]
        mirrored = {tuple(sorted(pair)) for pair in specification.cohort.pairs}
        items = [
            f"{names[a]} with {names[b]} ({r:+.2f}{', a left-right pair' * ((a, b) in mirrored)})"
            for (a, b), r in zip(pairs, z[failing], strict=True)
        ]
        sides = bool(mirrored & set(pairs))
        entries = [(names[a], names[b]) for a, b in pairs]
        detail = Note(
            _format_items(items), code="residual_correlation", entries=entries, mirrored=sides
        )
        return detail, advice.suggest_correlation_changes(specification, sides)
    if check == "shape":
        items = [
            f"{('skew', 'tails')[i // len(names)]} of {names[i % len(names)]}" for i in failing
        ]
        return _format_items(items), robust
    if check == "noise":
        items = [f"{'more' if z[i] > 0 else 'less'} than expected in {names[i]}" for i in failing]
        return _format_items(items), advice.suggest_noise_changes(specification)
    if check == "means":
        return _format_items([names[i] for i in failing]), advice.suggest_mean_changes(
            specification
        )
    if check == "distance":
        return f"the model has no room for {len(failing)} of its subjects", robust
    return (
        "the covariance as a whole is further from the model's than chance allows",
        advice.suggest_richer_covariance(specification, bool(specification.cohort.pairs)),
    )


def _format_items(items: list[str]) -> str:
    return "; ".join(items[:4]) + (f" and {len(items) - 4} more" if len(items) > 4 else "")


def _check_loo_pit(specification: Specification, pit: Floats, labels: Integers) -> list[_Row]:
    """Kolmogorov-Smirnov tests of each region's LOO-PIT, with Bonferroni's correction."""
    from scipy.stats import kstwo

    cohort, rows, groups = specification.cohort, [], np.unique(labels[labels >= 0])
    for g in groups:
        own = pit[labels == g]
        count = np.maximum((~np.isnan(own)).sum(axis=0), 1)
        p_values = (
            kstwo.sf(compute_ks_distance(own), count)
            * len(groups)
            * len(count)
            / _RATE_SHARES["pit"]
        )
        items = [cohort.regions[i] for i in np.argsort(p_values) if p_values[i] <= FALSE_ALARM_RATE]
        cure = advice.suggest_marginal_changes(specification)
        rows.append(("LOO-PIT", cohort.groups[g], p_values.min(), _format_items(items), cure))
    return rows


def _check_priors(
    specification: Specification, members: dict[int, Integers], rng: np.random.Generator
) -> list[_Row]:
    """Could the prior have given each group a typical region's mean and spread?"""
    regions, rows = specification.sizes.region_count, []
    drawn = draw_prior(specification, max(20, 100_000 // regions // len(members)), rng)
    prior = build_parameters(drawn, specification.pairs)
    ratios = prior.mixture.variance_ratio[:, None, None]
    sizes, variances = np.abs(prior.means).ravel(), (ratios * prior.variance).ravel()
    for g, subjects in members.items():
        values = pd.DataFrame(specification.cohort.values[subjects])
        below = (variances < values.var().median()).mean() if len(subjects) > 3 else 0.5
        sampling = np.sqrt(variances / len(subjects))
        further = (np.hypot(sizes, sampling) > values.mean().abs().median()).mean()
        probabilities = [
            (further, "its means are further from zero", 10, ["mean_scale"]),
            (below, "its spread is smaller", 0.3, ["loading_scale", "noise_scale"]),
            (1 - below, "its spread is larger", 3, ["loading_scale", "noise_scale"]),
        ]
        tail, detail, times, scales = min(probabilities)
        p_value = tail * len(probabilities) * len(members) / _RATE_SHARES["prior"]
        cure, group = (
            advice.suggest_prior_scales(specification, times, *scales),
            specification.cohort.groups[g],
        )
        rows.append(("prior", group, p_value, f"{detail} than the prior expects", cure))
    return rows
