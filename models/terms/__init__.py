"""One module for each term of the model.

x_i = means_j + B z_i + L_j f_i + M_j g_i + u_i,    f_i, g_i ~ N(0, I),    u_i ~ N(0, Ψ)
"""

from groupfa.models.base.term import Option, Term
from groupfa.models.terms.diagnoses import Diagnoses
from groupfa.models.terms.effects import Effects
from groupfa.models.terms.loadings import (
    FreeLoadings,
    PartialLoadings,
    ScaledLoadings,
    SharedLoadings,
)
from groupfa.models.terms.means import Means
from groupfa.models.terms.noise import Noise
from groupfa.models.terms.own_factors import OwnFactors
from groupfa.models.terms.scan_error import ScanError
from groupfa.models.terms.tails import StudentTails

# A term may use the variables and the parameters of those before it.
TERMS: tuple[type[Term], ...] = (
    FreeLoadings,
    SharedLoadings,
    PartialLoadings,
    ScaledLoadings,
    OwnFactors,
    Means,
    Effects,
    Noise,
    StudentTails,
    ScanError,
    Diagnoses,
)
OPTIONS: dict[str, Option] = {option.name: option for term in TERMS for option in term.options}
