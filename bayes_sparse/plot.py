"""Plots. Each takes `ax=` and returns the axes that it drew on."""

from bayes_sparse.diagnostics.coding_plots import (
    atoms,
    class_mean_codes,
    class_rates,
    confusion,
    similar_codes,
)
from bayes_sparse.diagnostics.comparison_plots import calibration, fast_vs_mcmc
from bayes_sparse.diagnostics.posterior_plots import convergence, inclusion, weights
from bayes_sparse.diagnostics.state_evolution_plot import state_evolution

__all__ = [
    "atoms",
    "calibration",
    "class_mean_codes",
    "class_rates",
    "confusion",
    "convergence",
    "fast_vs_mcmc",
    "inclusion",
    "similar_codes",
    "state_evolution",
    "weights",
]
