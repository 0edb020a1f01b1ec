"""The hyperparameters of the priors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal

import numpy as np

from groupfa.models.data.names import quote_names
from groupfa.models.runtime.arrays import Floats
from groupfa.models.runtime.errors import InputError

_MAY_BE_FLAT = (
    "loading_scale",
    "mean_scale",
    "noise_scale",
    "effect_scale",
    "scaling_scale",
    "own_scale",
)


@dataclass(frozen=True)
class Priors:
    """The priors' hyperparameters, on the standardised scale. An infinite scale is a flat prior.

    Parameters
    ----------
    loading_scale : float
        Each loading is normal with SD ``loading_scale / sqrt(K)``.
    mean_scale : float
        The SD of each mean.
    noise_scale : float
        The scale of each noise variance's half-normal prior.
    effect_scale : float
        The SD of each covariate's slope.
    deviation_scale : float
        With ``loadings="partial"``, the scale of the half-normal prior on the SD of the groups'
        departures from the shared loadings.
    degrees_shape, degrees_rate : float
        With ``tails="student"``, the gamma prior on the degrees of freedom.
    prevalence : mapping or sequence of float, optional
        The expected share of each group, by name or in the cohort's order. Equal by default.
    prevalence_strength : float, optional
        The proportions are Dirichlet(``prevalence_strength * prevalence``), as if this many
        subjects had been seen. The default is the number of groups.
    scaling_scale : float
        With ``loadings="scaled"``, the scale of the half-normal prior on the SD of the entries by
        which each group's scaling matrix departs from the identity.
    own_scale : float
        The scale of the half-normal prior on the SD of each own factor's loadings.

    Examples
    --------
    >>> import groupfa as gfa
    >>> gfa.Priors(noise_scale=0.5).noise_scale
    0.5
    """

    loading_scale: float = 1.0
    mean_scale: float = 5.0
    noise_scale: float = 1.0
    effect_scale: float = 2.5
    deviation_scale: float = 0.25
    degrees_shape: float = 2.0
    degrees_rate: float = 0.1
    prevalence: Mapping[str, float] | Sequence[float] | None = None
    prevalence_strength: float | None = None
    scaling_scale: float = 0.3
    own_scale: float = 0.3

    def __post_init__(self) -> None:
        if hasattr(self.prevalence, "items"):  # a pandas Series too
            object.__setattr__(self, "prevalence", dict(self.prevalence.items()))  # type: ignore[union-attr]
        for name, value in vars(self).items():
            if name == "prevalence" or (name == "prevalence_strength" and value is None):
                continue
            limit = np.inf if name in _MAY_BE_FLAT else np.finfo(float).max
            if not (isinstance(value, Real) and 0 < float(value) <= limit):
                raise InputError(
                    f"the prior's {name} must be a positive number, not {value!r}.",
                    "invalid_prior",
                    option=name,
                )

    @property
    def is_proper(self) -> bool:
        """Whether no prior is flat."""
        return all(np.isfinite(getattr(self, name)) for name in _MAY_BE_FLAT)


type PriorChoice = Priors | Mapping[str, Any] | Literal["default", "flat"] | None


def resolve_priors(choice: PriorChoice) -> Priors:
    """Convert the option `priors` of a public function."""
    if isinstance(choice, Priors):
        return choice
    if choice == "flat":
        choice = dict.fromkeys(_MAY_BE_FLAT, np.inf)
    if choice in (None, "default"):
        return Priors()
    if not isinstance(choice, Mapping):
        message = f"priors must be 'default', 'flat', a dict or Priors, not {choice!r}."
        raise InputError(message, "invalid_prior", option="priors")
    names = [field.name for field in fields(Priors)]
    if unknown := sorted(set(choice) - set(names)):
        message = f"there is no prior {unknown[0]!r}: choose from {', '.join(names)}."
        raise InputError(message, "unknown_prior", option=unknown[0])
    return Priors(**choice)


def normalise_shares(
    prevalence: Mapping[str, float] | Sequence[float], groups: Sequence[str]
) -> Floats:
    """Return positive shares that sum to 1, in the order of `groups`. Percentages are accepted."""
    if hasattr(prevalence, "items"):
        prevalence = order_by_group("prevalence", dict(prevalence.items()), groups)
    try:
        shares = np.asarray(prevalence, dtype=float)
    except TypeError, ValueError:
        shares = np.empty(0)
    if shares.shape != (len(groups),) or not np.all(shares > 0):
        message = f"prevalence needs a positive share for each of {', '.join(groups)}."
        raise InputError(message, "invalid_shares")
    if not np.isclose(shares.sum(), [1, 100], rtol=0.02).any():
        message = f"the shares must sum to 1 (or 100), and these sum to {shares.sum():g}."
        raise InputError(message, "invalid_shares", total=shares.sum())
    return shares / shares.sum()


def order_by_group[T](option: str, values: Mapping[str, T], groups: Sequence[str]) -> list[T]:
    """Return the values of a mapping whose keys must be exactly `groups`, in any letter case."""
    by_name = {str(name).strip().casefold(): value for name, value in values.items()}
    if set(by_name) != {group.casefold() for group in groups}:
        raise InputError(
            f"{option} names {quote_names(values, 20)}, but the groups are "
            f"{quote_names(groups, 20)}.",
            "group_names_mismatch",
            option=option,
        )
    return [by_name[group.casefold()] for group in groups]
