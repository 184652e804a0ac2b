"""Plots of whether to trust an engine: against MCMC, and against simulated truths."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

from bayes_sparse.diagnostics.plots.axes import axes_or_new, plain

_PANELS = {"mean": "Mean", "sd": "Standard deviation", "inclusion": "Inclusion probability"}
_MOST_CURVES = 8


def fast_vs_mcmc(report: Any, ax: Any = None) -> Any:
    """Each parameter's mean, standard deviation and inclusion probability under both methods.

    `report` is what `validate` returns. The result is an array of axes, one for each panel. `ax`
    may be such an array, or a single axes, which gets the means.
    """
    if report.table.empty:
        raise ValueError("The report has no fast answer to plot: only MCMC solves this model.")
    table, worst = report.table, report.worst.iloc[:1]
    panels = [key for key in _PANELS if table[f"fast_{key}"].notna().any()]
    if ax is None:
        size = (3.4 * len(panels), 3.6)
        figure, ax = plt.subplots(1, len(panels), figsize=size, layout="constrained")
        figure.suptitle(f"{report.method.upper()} against MCMC: {report.verdict}")
    for key, panel in zip(panels, np.ravel(ax), strict=False):
        x, y = f"mcmc_{key}", f"fast_{key}"
        middle = table[x].median()
        panel.axline((middle, middle), slope=1, color="0.7", linewidth=1, zorder=0)
        panel.scatter(table[x], table[y], s=14, alpha=0.7, linewidths=0)
        label = f"worst: {plain(worst.index[0])}"
        panel.scatter(worst[x], worst[y], s=60, facecolors="none", edgecolors="C3", label=label)
        panel.set(title=_PANELS[key], xlabel="MCMC", ylabel=report.method.upper())
    np.ravel(ax)[0].legend(frameon=False, fontsize="small", loc="upper left")
    return ax


def calibration(result: Any, probabilities: Any = None, *, bins: int = 10, ax: Any = None) -> Any:
    """Whether stated probabilities come true.

    Given the result of `simulation_based_calibration`, it plots how far each site's ranks are from
    uniform. Given outcomes of 0 or 1 and their predicted `probabilities`, a reliability diagram.
    """
    if hasattr(result, "ranks"):
        return _rank_curves(result, axes_or_new(ax, (6, 3.6)))
    if probabilities is None:
        raise ValueError(
            "calibration takes the result of simulation_based_calibration, or outcomes and their "
            "predicted probabilities."
        )
    outcomes, probabilities = np.asarray(result), np.asarray(probabilities, dtype=float)
    if probabilities.shape == (*outcomes.shape, 2):  # As predict_proba returns them.
        probabilities = probabilities[..., 1]
    if probabilities.shape != outcomes.shape or not np.isin(outcomes, (0, 1)).all():
        raise ValueError("Give one outcome of 0 or 1 for each probability, such as y == 'tumour'.")
    ax = axes_or_new(ax, (4, 4))
    return _reliability(outcomes.ravel().astype(float), probabilities.ravel(), bins, ax)


def _rank_curves(result: Any, ax: Any) -> Any:
    levels = np.arange(result.draws + 2) / (result.draws + 1)
    simulations = len(next(iter(result.ranks.values())))
    band = 1.96 * np.sqrt(levels * (1 - levels) / simulations)
    ax.fill_between(levels, -band, band, color="0.9", label="95% for one entry")
    least_uniform = result.table["p_value"].nsmallest(_MOST_CURVES).index
    for name in (name for name in result.ranks if name in least_uniform):
        counts = np.bincount(result.ranks[name].ravel(), minlength=result.draws + 1)
        ax.plot(levels, np.r_[0, counts.cumsum()] / counts.sum() - levels, label=plain(name))
    ax.set(
        title=f"Calibration of {result.method.upper()}: {result.verdict}",
        xlabel="Rank of the truth among the draws",
        ylabel="Cumulative share − uniform",
    )
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _reliability(outcomes: Any, probabilities: Any, bins: int, ax: Any) -> Any:
    which = np.minimum((probabilities * bins).astype(int), bins - 1)
    counts = np.bincount(which)
    stated, hits = (np.bincount(which, values)[counts > 0] for values in (probabilities, outcomes))
    counts = counts[counts > 0]
    low, high = stats.beta.interval(0.9, hits + 0.5, counts - hits + 0.5)
    ax.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    ax.vlines(stated / counts, low, high, alpha=0.5)
    ax.plot(stated / counts, hits / counts, "o")
    ax.set(xlabel="Predicted probability", ylabel="Observed share, with 90% interval")
    return ax
