"""The declaration of one variable of the model."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from groupfa.models.base.distributions import Prior
from groupfa.models.runtime.arrays import Floats

type Values = dict[str, Floats]  # by variable name, all with the same leading axes
type Tensors = dict[str, Any]  # `Values`, or the PyTensor variables of a PyMC model


class Alignment(Enum):
    """What happens to a variable when the draws are rotated."""

    INVARIANT = auto()  # no rotation changes it
    ROTATED = auto()  # its last axis runs over the factors, and is rotated with them
    PRINCIPAL_AXES = auto()  # it has factors of its own, which are aligned in each group apart
    UNALIGNED = auto()  # it is left as drawn, for PyMC's use


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable that a term adds to the posterior.

    Attributes:
        description: a noun phrase, for the methods and for captions.
        prior: that of a free variable. Any other is a `constant`, or comes from
            `Term.derive_variables`, or if it `is_summary` from `Term.summarise_draws`.
        is_standardised: whether it is the N(0, 1) level of a hierarchy, and so no user's prior.
        is_replaceable: whether `build_model(loadings_prior=)` replaces its prior.
        is_summary: whether it is computed from aligned draws, and absent from the PyMC model.
        is_reported: whether it is diagnosed and tabled.
        is_shareable: whether a fit that is saved without its subjects keeps it.
        unit_power: the power of a region's unit that it has, if it runs over regions.
    """

    name: str
    dims: tuple[str, ...]
    description: str = ""
    prior: Prior | None = None
    constant: Floats | None = None
    alignment: Alignment = Alignment.INVARIANT
    is_standardised: bool = False
    is_replaceable: bool = False
    is_summary: bool = False
    is_reported: bool = True
    is_shareable: bool = True
    unit_power: int | None = None


def declare_standardised(name: str, dims: tuple[str, ...], prior: Prior) -> Variable:
    """Return the lower level of a non-centred hierarchy, which is kept only for PyMC."""
    return Variable(
        name,
        dims,
        "",
        prior,
        alignment=Alignment.UNALIGNED,
        is_standardised=True,
        is_reported=False,
    )
