"""The recorded diagnoses, the groups' proportions, and the chance that a record is wrong."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from groupfa.models.base.distributions import Dirichlet
from groupfa.models.base.parameters import Parameters
from groupfa.models.base.priors import normalise_shares, order_by_group
from groupfa.models.base.term import ModelParts, Option, Term
from groupfa.models.base.variable import Tensors, Values, Variable
from groupfa.models.data import group_records
from groupfa.models.data.names import parse_named_numbers
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from groupfa.models.data.cohort import Cohort

type Reliability = float | Mapping[str, float | Mapping[str, float]]


def _parse_reliability(arguments: list[str]) -> Reliability:
    if len(arguments) == 1 and "=" not in arguments[0]:
        return parse_named_numbers([f"all={arguments[0]}"], "--reliability")["all"]
    return parse_named_numbers(arguments, "--reliability")


class Diagnoses(Term):
    options = (
        Option(
            "reliability",
            None,
            "The probability that a true diagnosis is the one recorded: one number, or one for "
            "each group. By default the records are trusted.",
            parse=_parse_reliability,
        ),
    )

    @cached_property
    def concentration(self) -> Floats:
        """The Dirichlet parameters of the proportions."""
        groups, prevalence = self.cohort.groups, self.priors.prevalence
        shares = np.full(len(groups), 1 / len(groups))
        if prevalence is not None:
            shares = normalise_shares(prevalence, groups)
        return (self.priors.prevalence_strength or len(groups)) * shares

    @cached_property
    def confusion(self) -> Floats | None:
        """P(recorded group | true group), with true groups in rows, or None if records are trusted.

        Where only the diagonal is given, errors go to the other groups in proportion to their
        sizes. Spread evenly, a large group's errors would outnumber a small group's real members.
        """
        if (reliability := self.structure["reliability"]) is None:
            return None
        self.cohort.require_groups("reliability")
        self.cohort.require_rows("reliability")
        groups, counts = self.cohort.groups, self.cohort.counts + 0.5
        if not isinstance(reliability, Mapping):
            reliability = dict.fromkeys(groups, reliability)
        confusion = np.full((len(groups), len(groups)), np.nan)
        for index, row in enumerate(order_by_group("reliability", reliability, groups)):
            if isinstance(row, Mapping):
                confusion[index] = normalise_shares(row, groups)
            elif isinstance(row, Real):
                confusion[index] = (1 - float(row)) * counts / (counts.sum() - counts[index])
                confusion[index, index] = row
            errors = np.delete(confusion[index], index)
            if not (errors.min() > 0 and confusion[index, index] > errors.max()):
                raise InputError(
                    f"reliability[{groups[index]!r}]={row!r} must be a probability below 1, and "
                    f"above that of each wrong record ({errors.max():.2g}).",
                    "invalid_reliability",
                    group=groups[index],
                )
        return confusion

    def compute_mean_weights(self, cohort: Cohort) -> Floats | None:
        """Return P(true group | record) for `cohort`, or None if every record is certain."""
        if self.confusion is None and cohort.probabilities is None:
            return None
        counts = (self.cohort.counts + 0.5).astype(float)
        if self.confusion is not None:
            # The true sizes that explain the records. At least half of a group is taken to be real.
            counts = np.maximum(np.linalg.lstsq(self.confusion.T, counts)[0], counts / 2)
        rows = np.arange(len(cohort.labels))
        return group_records.compute_prior_membership(cohort, rows, counts, self.confusion)

    def validate(self) -> None:
        _ = self.concentration, self.confusion

    def list_variables(self) -> list[Variable]:
        declaration = "proportions", ("group",), "the groups' proportions"
        if self.sizes.group_count == 1:
            return [Variable(*declaration, constant=np.ones(1))]
        variables = [Variable(*declaration, Dirichlet(self.concentration))]
        if self.confusion is not None:
            description = "the probability of each record"
            dims = "group", "recorded"
            variables.append(Variable("confusion", dims, description, constant=self.confusion))
        return variables

    def list_coordinates(self) -> dict[str, list[Any]]:
        return {"recorded": list(self.cohort.groups)}

    def extend_model(self, values: Tensors, parts: ModelParts) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        if self.sizes.group_count == 1:
            return
        labels, records = self.cohort.likeliest, self.cohort.labels
        observed = records[group_records.is_recorded(self.cohort)]
        pm.Categorical("diagnosis", self._compute_record_probabilities(values), observed=observed)
        indicators = np.eye(self.sizes.group_count)[labels]
        parts.membership = pt.where(labels[:, None] < 0, values["proportions"], indicators)
        if (weights := self.compute_mean_weights(self.cohort)) is not None:
            parts.offset += np.where(labels[:, None] < 0, 0, weights - indicators) @ parts.means

    @staticmethod
    def extend_parameters(values: Mapping[str, Floats], parameters: Parameters) -> dict[str, Any]:
        return {name: values[name] for name in ("proportions", "confusion") if name in values}

    def compute_log_likelihoods(self, values: Values) -> Values:
        from scipy.special import xlogy

        if self.sizes.group_count == 1:
            return {}
        counts = group_records.count_records(self.cohort)
        return {"diagnosis": xlogy(counts, self._compute_record_probabilities(values)).sum(axis=-1)}

    def list_features(self) -> list[str]:
        return [] if self.confusion is None else ["recorded diagnoses in doubt"]

    def describe_model(self) -> list[str]:
        if isinstance(reliability := self.structure["reliability"], Real):
            return [f"A recorded group was expected to be right with probability {reliability:g}."]
        if reliability is not None:
            return ["The chance that a recorded group is right was given for each group."]
        return []

    @staticmethod
    def infer_options(posterior: xr.Dataset, cohort: Cohort) -> dict[str, Any]:
        if "confusion" not in posterior:
            return {}
        rows = zip(cohort.groups, posterior["confusion"].values[0, 0].tolist(), strict=True)
        return {"reliability": {g: dict(zip(cohort.groups, row, strict=True)) for g, row in rows}}

    def _compute_record_probabilities(self, values: Tensors) -> Any:
        proportions = values["proportions"]
        return proportions if self.confusion is None else proportions @ self.confusion
