"""The Gaussian log likelihood of compressed data."""

from groupfa.models.inference.kernels.chain_records import Chain
from groupfa.models.likelihood.row_records import CompressedData
from groupfa.models.likelihood.woodbury import (
    WoodburyFactorisation,
    factorise_group,
    project_residual,
    subtract_mean,
)
from groupfa.models.runtime.compilation import kernel, step


@kernel
def factorise_covariances(woodbury: WoodburyFactorisation) -> None:
    for g in range(len(woodbury.noise)):
        factorise_group(woodbury, g)


@kernel
def compute_log_likelihood(
    woodbury: WoodburyFactorisation, chain: Chain, data: CompressedData, first: int, last: int
) -> float:
    """Return that of the groups `first` to `last` - 1, under a current factorisation."""
    total = 0.0
    for g in range(first, last):
        total += data.subject_count[g] * woodbury.log_determinant[g]
        for row in range(data.start[g], data.start[g + 1]):
            subtract_mean(data.rows[row], chain.state.location, g, woodbury.residual)
            total += project_residual(woodbury, g, g)
    return -total / 2


@step
def compute_log_density(chain: Chain, data: CompressedData, first: int, last: int) -> float:
    """Factorise the state, and return its log prior plus those groups' log likelihood."""
    hooks = chain.hooks
    hooks.factorise_covariances()
    return hooks.compute_log_prior(chain) + hooks.compute_log_likelihood(chain, data, first, last)
