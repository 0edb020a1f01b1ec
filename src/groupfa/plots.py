"""Figures. Each function returns a matplotlib figure, and `save` writes it for a journal.

A group has the same colour in every figure of a cohort, and the two sides of a structure sit
together. Figures by region take `regions=`, to draw a long list in parts.
"""

from groupfa.analysis.plots.brain_maps import brain
from groupfa.analysis.plots.change import trajectories
from groupfa.analysis.plots.estimates import (
    factor_variances,
    loading_intervals,
    loadings,
    means,
    modes,
    own_loadings,
    profiles,
)
from groupfa.analysis.plots.factors import likelihood_curve, scores_against, scree
from groupfa.analysis.plots.fit_quality import (
    calibration,
    comparison,
    loo_pit,
    pareto_k,
    predictive,
    ranks,
    residual_correlations,
    traces,
)
from groupfa.analysis.plots.group_differences import contrasts, correlations, mean_differences
from groupfa.analysis.plots.style import save

__all__ = [
    "brain",
    "calibration",
    "comparison",
    "contrasts",
    "correlations",
    "factor_variances",
    "likelihood_curve",
    "loading_intervals",
    "loadings",
    "loo_pit",
    "mean_differences",
    "means",
    "modes",
    "own_loadings",
    "pareto_k",
    "predictive",
    "profiles",
    "ranks",
    "residual_correlations",
    "save",
    "scores_against",
    "scree",
    "traces",
    "trajectories",
]
