"""How EM and the Gibbs sampler solve each term. One that is not listed runs through NUTS."""

from groupfa.models.base.term import Term
from groupfa.models.inference.term_kernels.diagnoses_kernel import DiagnosesKernel
from groupfa.models.inference.term_kernels.loadings_kernel import (
    FreeLoadingsKernel,
    PartialLoadingsKernel,
    SharedLoadingsKernel,
)
from groupfa.models.inference.term_kernels.location_kernel import EffectsKernel, MeansKernel
from groupfa.models.inference.term_kernels.noise_kernel import NoiseKernel
from groupfa.models.inference.term_kernels.own_factors_kernel import OwnFactorsKernel
from groupfa.models.inference.term_kernels.scaling_kernel import ScaledLoadingsKernel
from groupfa.models.inference.term_kernels.scan_error_kernel import ScanErrorKernel
from groupfa.models.inference.term_kernels.tails_kernel import StudentTailsKernel
from groupfa.models.inference.term_kernels.term_kernel import TermKernel

# Each hook calls its kernels in this order. A move of all groups' factors must come last, since it
# does not update each group's scores.
_KERNELS: tuple[type[TermKernel], ...] = (
    OwnFactorsKernel,
    FreeLoadingsKernel,
    SharedLoadingsKernel,
    PartialLoadingsKernel,
    ScaledLoadingsKernel,
    MeansKernel,
    EffectsKernel,
    NoiseKernel,
    StudentTailsKernel,
    ScanErrorKernel,
    DiagnosesKernel,
)
TERM_KERNELS: dict[type[Term], type[TermKernel]] = {cls.term_class: cls for cls in _KERNELS}
