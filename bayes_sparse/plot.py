"""Plots. Each takes `ax=` and returns the axes that it drew on."""

from bayes_sparse.diagnostics.comparison_plots import calibration, fast_vs_mcmc
from bayes_sparse.diagnostics.posterior_plots import convergence, inclusion, weights

__all__ = [
    "calibration",
    "convergence",
    "fast_vs_mcmc",
    "inclusion",
    "weights",
]
