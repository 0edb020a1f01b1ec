"""The kernels' state vector, and named views of its parts.

Sizes: G groups, D regions and P covariates; K factors, of which the first C are common to the
groups. Regions are the last axis everywhere, so that inner loops vectorise. With paired noise they
are the sums and differences of `mix_pairs`.

For rates of change, `State.noise` is that of the subject with the highest precision, scan error
included, and each subject's further scan error is latent. Were all of it latent, true rates with
little noise of their own would stop the loadings from moving.
"""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from math import prod

from groupfa.models.runtime.arrays import Floats, Floats1D, Floats2D, Floats3D
from groupfa.models.runtime.compilation import step
from groupfa.models.runtime.records import Record, zeros

NOISE_FLOOR = 1e-6

type StateViews = dict[str, Floats]  # the parts of state vectors by name, and "vector" itself


class State(Record):
    """The parameters that the likelihood needs. Shared ones are repeated for each group."""

    vector: Floats1D
    noise: Floats2D  # (G, D): Ψ
    location: Floats2D  # (G + P, D): the means, then the effects B
    loadings: Floats3D  # (G, K, D), transposed
    scan_error: Floats1D = zeros(0)  # (D,) for rates of change: the variances of one scan's error
    shared_error: Floats2D = zeros(0, 0)  # (any, D): its loadings, which stay fixed
    min_error_weight: float = 0.0  # the multiple of `scan_error` that `noise` includes


class StateLayout:
    """The position of each part in a state vector. `Ψ` comes first."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        bounds = list(pairwise(accumulate(map(prod, shapes.values()), initial=0)))
        self.shapes, self.width = shapes, bounds[-1][1]
        self._slices = {name: slice(*span) for name, span in zip(shapes, bounds, strict=True)}

    def unpack(self, vectors: Floats) -> StateViews:
        """Return views of the parts of `vectors`, which may have leading axes."""
        lead, parts = vectors.shape[:-1], self._slices.items()
        views = {name: vectors[..., part].reshape(lead + self.shapes[name]) for name, part in parts}
        return views | {"vector": vectors}


def build_state(views: StateViews) -> State:
    """Return the record of one vector's views."""
    names = "vector", "noise", "location", "loadings", "scan_error", "shared_error"
    return State(**{name: views[name] for name in names if name in views})


@step
def get_noise_offset(state: State, region: int) -> float:
    """Return the part of `State.noise` that is scan error."""
    return state.min_error_weight * state.scan_error[region] if state.scan_error.size else 0.0
