"""The record in which a sampler reports the modes of a posterior."""

from typing import NamedTuple

from groupfa.models.runtime.arrays import Floats, Integers


class ModeSummary(NamedTuple):
    """Each array has one entry for each mode."""

    block: Integers  # the mode's group, if the groups have separate modes
    log_weight: Floats  # the warm-up's estimate
    error: Floats  # the standard error of `log_weight`
    noise_variance: Floats
    start_count: int  # of the search
