"""Plots. Each takes `ax=` and returns the axes that it drew on."""

from bayes_sparse.diagnostics.plots.coding import (
    atoms,
    class_mean_codes,
    class_rates,
    confusion,
    rate_intervals,
    similar_codes,
)
from bayes_sparse.diagnostics.plots.comparison import calibration, fast_vs_mcmc
from bayes_sparse.diagnostics.plots.posterior import (
    convergence,
    credible_sets,
    curve,
    inclusion,
    weights,
)
from bayes_sparse.diagnostics.plots.state_evolution import state_evolution
from bayes_sparse.diagnostics.plots.studies import ratios, survival

__all__ = [
    "atoms",
    "calibration",
    "class_mean_codes",
    "class_rates",
    "confusion",
    "convergence",
    "credible_sets",
    "curve",
    "fast_vs_mcmc",
    "inclusion",
    "rate_intervals",
    "ratios",
    "similar_codes",
    "state_evolution",
    "survival",
    "weights",
]
