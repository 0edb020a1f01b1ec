"""The records that the sweep shares with the terms' kernels.

`groupfa.models.likelihood.state` defines the sizes G, D, P, K and C. F stands for the scores.
"""

from collections.abc import Callable

from groupfa.models.likelihood.conditioning import Conditioner
from groupfa.models.likelihood.random_source import RandomSource
from groupfa.models.likelihood.row_records import CompressedData
from groupfa.models.likelihood.state import State
from groupfa.models.likelihood.woodbury import WoodburyFactorisation
from groupfa.models.runtime.arrays import Floats1D, Floats2D, Floats3D, Floats4D, Integers1D
from groupfa.models.runtime.records import Record, hook, zeros


class ScoreStatistics(Record):
    """What the parameters' updates need to know of the data X and the scores."""

    scatter: Floats3D = zeros("group", "factor", "factor")  # F'F
    cross: Floats3D = zeros("group", "factor", "region")  # F'X, with X centred
    squares: Floats2D = zeros("group", "region")  # the diagonal of X'X, then of the residuals'
    unexplained: Floats1D = zeros("region")  # one row of F'(X - F L')
    white: Floats2D = zeros(0, 0)  # (row, K): each row's last scores, before `colouring`
    colouring: Floats3D = zeros("group", "factor", "factor")  # maps those to the scores
    is_current: bool = False  # whether `white` still belongs to the state and the data


class Regression(Record):
    """A regression of each region on some of the scores, for a shift of their loadings."""

    precision: Floats3D = zeros("factor", "factor", "region")  # of the likelihood
    shift: Floats2D = zeros("factor", "region")  # its linear term, and then the shift
    prior_precision: Floats1D = zeros("factor")
    offset: Floats2D = zeros("factor", "region")  # the loadings less their prior mean
    noise: Floats2D = zeros("factor", "region")


class Expansion(Record):
    """A linear map A of the factors. Taking L to L A costs tr(A' gram A) / 2 - tr(A' pull)."""

    group: int = 0  # whose factors move; G means all groups', and the shared loadings
    scatter: Floats2D = zeros("factor", "factor")  # F'F
    gram: Floats2D = zeros("factor", "factor")
    pull: Floats2D = zeros("factor", "factor")
    gram_weight: Floats1D = zeros("factor")  # multiplies `gram` for each factor that moves
    # The coefficients of one elementary move's log density. `Hooks.add_expansion_terms` adds more.
    shrinking: float = 0.0
    growing: float = 0.0
    linear: float = 0.0


class LatentRows(Record):
    """Subjects who stay as rows because something about each is unknown, sorted by group."""

    conditioner: Conditioner
    fixed: CompressedData  # all the other subjects
    completed: Floats2D  # (subject, Q + D): the rows to compress
    is_always_imputed: bool = False  # whether rows without gaps are imputed too
    is_weighted: bool = False
    weight: Floats1D = zeros("subject")
    distance: Floats1D = zeros("subject")
    stacked: Floats2D = zeros("stacked", "column")  # one group's weighted rows
    scatter: Floats2D = zeros("column", "column")


class ModeMap(Record):
    """The M modes, and the shape of the posterior of Ψ in each.

    A mode describes one block of n variances: all of them, or one group's where the groups share
    neither loadings nor noise. Slot G of an axis of G + 1 is for the groups pooled.
    """

    block_count: int = 0
    block: Integers1D = zeros(0)  # (M,)
    log_weight: Floats1D = zeros(0)  # (M,): a rough log mass
    centre: Floats2D = zeros(0, 0)  # (M, n)
    sd: Floats2D = zeros(0, 0)  # (M, n)
    root: Floats3D = zeros(0, 0, 0)  # (M, n, n): the Cholesky factor of the covariance
    slope: Floats3D = zeros(0, 0, 0)  # (M, n, n): how the others move for one SD of each variance
    slide_probability: Floats2D = zeros(0, 0)  # (M, n)
    jump_probability: Floats2D = zeros(0, 0)  # (source, target)
    location: Floats3D = zeros(0, 0, 0)  # (M, G + P, D)
    loadings: Floats4D = zeros(0, 0, 0, 0)  # (M, G + 1, K, D): typical ones
    scaling: Floats4D = zeros(0, 0, 0, 0)  # (M, G, C, C): each group's in terms of the pooled ones
    covariance: Floats3D = zeros(0, 0, 0)  # (G + 1, D, D): of the data
    subject_count: Floats1D = zeros(0)  # (G + 1,)


class Proposal(Record):
    """A move of Ψ within or between modes. An axis of length 2 is for before and after."""

    modes: ModeMap
    source: int = 0
    target: int = 0
    log_ratio: float = 0.0
    responsibility: Floats1D = zeros("mode")  # of each mode for the state
    slide_phase: Floats1D = zeros("block")  # in [0, 1): selects the variance that slides
    noise: Floats1D = zeros("variance")  # the proposed variances
    errors: Floats1D = zeros("variance")  # their distances from a mode's centre
    old_noise: Floats2D = zeros("group", "region")
    whitener: Floats2D = zeros(2, "region")  # Ψ^-1/2
    basis: Floats3D = zeros(2, "factor", "region")
    scale: Floats3D = zeros(2, "factor", "factor")
    reflections: Floats2D = zeros("factor", "region")  # map the first basis to the second
    span: Floats2D = zeros("factor", "region")
    coordinates: Floats1D = zeros("factor")  # in the basis, of the vector that was mapped last
    vector: Floats1D = zeros("region")
    image: Floats1D = zeros("region")


class Hooks(Record):
    """The points at which terms' kernels join the sweep, each called in the order of the terms."""

    # The log prior, up to a constant. A hierarchy counts as non-centred, as in the PyMC model.
    compute_log_prior: Callable[[Chain], float] = hook()
    # Multiply every covariance by a factor, and return the log Jacobian (`Move.RESCALE`).
    rescale_parameters: Callable[[Chain, float], float] = hook()

    # The phases of a sweep.
    update_locations: Callable[[Chain], None] = hook()
    draw_scores: Callable[[Chain], None] = hook()
    update_loadings: Callable[[Chain], None] = hook()
    update_noise: Callable[[Chain], None] = hook()
    expand_factors: Callable[[Chain], None] = hook()
    update_marginally: Callable[[Chain], None] = hook()  # with the scores integrated out

    # Solve `Chain.regression` for so many factors. Add its shift to the shared loadings.
    solve_regression: Callable[[Chain, int], None] = hook()
    shift_shared_loadings: Callable[[Chain], None] = hook()

    # For each elementary move of the common factors: factor k becomes keep * k + mix * m.
    add_expansion_terms: Callable[[Chain, int, int], None] = hook()
    compute_expansion_cost: Callable[[Chain, int, int, float, float], float] = hook()
    follow_expansion: Callable[[Chain, int, int, float, float], None] = hook()

    # The latent rows, in the order of `redraw_rows`.
    redraw_rows: Callable[[Chain], None] = hook()
    update_given_distances: Callable[[Chain], None] = hook()
    draw_weights: Callable[[Chain], None] = hook()
    split_row: Callable[[Chain, int], None] = hook()
    complete_rows: Callable[[Chain], None] = hook()
    # Their log likelihood. Given `LatentRows.distance`, what it gains over a normal one.
    compute_row_log_likelihood: Callable[[Chain], float] = hook()
    correct_row_log_likelihood: Callable[[Chain], float] = hook()

    # Move the other parameters with Ψ, and return the log Jacobian. Do so for one slot's loadings.
    transport_parameters: Callable[[Chain, Proposal], float] = hook()
    transport_common_loadings: Callable[[Chain, Proposal, int], None] = hook()

    # Steps that are compiled once, rather than into every kernel that needs them.
    factorise_covariances: Callable[[], None] = hook()
    compute_log_likelihood: Callable[[Chain, CompressedData, int, int], float] = hook()
    transform_factors: Callable[[Chain, int, int, float], None] = hook()


class Chain(Record):
    """Everything that one thread needs to sample or to maximise."""

    state: State
    data: CompressedData
    woodbury: WoodburyFactorisation
    scores: ScoreStatistics
    regression: Regression
    expansion: Expansion
    latent: LatentRows
    random: RandomSource
    hooks: Hooks
    common_count: int  # C
    has_group_means: bool
    has_group_noise: bool
    shared_loadings: Floats2D = zeros(0, 0)  # (C, D): L_0, if the model has one
    joint_transport_probability: float = 1.0  # that all groups' loadings follow one frame
    holds_noise: bool = False
    holds_scales: bool = False  # the learnt scales of the loadings
    data_version: int = 1  # incremented whenever `data` changes
    design_version: int = 1  # and whenever its design columns do
    saved_vector: Floats1D = zeros("state")  # to undo a proposal
