"""The figures of a clinical paper: ratios with their intervals, and survival curves."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from bayes_sparse.diagnostics.plots.axes import axes_or_new, plain

_TIMES = 300
_MOST_CURVES = 10  # As many as there are colours.


def ratios(table: pd.DataFrame, *, top: int = 20, ax: Axes | None = None) -> Axes:
    """A forest plot of `summary(ratios=True)`: each ratio given that its feature is in.

    The `top` most probable rows are drawn, in the table's order, and paler the less probable.
    """
    name = next((c for c in getattr(table, "columns", ()) if str(c).endswith("_ratio")), None)
    if name is None:
        raise ValueError("ratios takes the table that summary(ratios=True) returns.")
    table = table.dropna(subset=f"{name}_if_included")
    rows = table.iloc[np.sort(np.argsort(-table["inclusion_probability"], kind="stable")[:top])]
    parts = rows.reset_index().filter([rows.index.name, "level", "class"]).itertuples(index=False)
    labels = [plain(": ".join(str(x) for x in each if pd.notna(x))) for each in parts]
    probability, places = rows["inclusion_probability"].to_numpy(), range(len(rows))
    colours = [to_rgba("C0", 0.25 + 0.75 * min(p, 1)) for p in probability]
    ax = axes_or_new(ax, (6, 1 + 0.25 * len(rows)))
    ax.axvline(1, color="0.6", linewidth=1)
    ax.hlines(places, rows["lower_if_included"], rows["upper_if_included"], colours, linewidth=2)
    ax.scatter(rows[f"{name}_if_included"], places, s=20, color=colours, marker="s", linewidths=0)
    ax.set_yticks(places, labels, fontsize="small")
    title = f"{name.replace('_', ' ').capitalize()}, given that the feature is in"
    ax.set(xscale="log", xlabel=title, ylim=(len(rows) - 0.4, -0.6))
    if np.ptp(np.log10(ax.get_xlim())) < 3:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set(major_formatter=FormatStrFormatter("%g"), minor_formatter=NullFormatter())
    right = ax.secondary_yaxis("right", ylabel="Inclusion probability")
    right.set_yticks(places, [f"{p:.2f}" for p in probability], fontsize="small")
    return ax


def survival(
    fit: Any,
    X: Any,
    *,
    times: Any = None,
    interval: float = 0.95,
    ax: Axes | None = None,
    **given: Any,
) -> Axes:
    """A fitted `GAMPSurvival`'s curve for each row of X, with a central band.

    A DataFrame's index names the curves. `given`, such as `strata`, goes to `predict_survival`.
    """
    baseline = fit.fitted_.baseline if hasattr(fit, "fitted_") else None
    if not baseline:
        raise ValueError(f"survival takes a fitted GAMPSurvival, not this {type(fit).__name__}.")
    if (count := np.shape(X)[0]) > _MOST_CURVES:
        raise ValueError(f"X has {count} rows, a curve for each. Pass at most {_MOST_CURVES}.")
    if times is None:
        strata = baseline.positions(given.get("strata"), count)
        times = np.linspace(0, baseline.ends[strata].min(), _TIMES)
    means = fit.predict_survival(X, times, **given)
    bands = fit.predict_survival_interval(X, times, interval, **given)
    names = X.index if isinstance(X, pd.DataFrame) else [f"row {k}" for k in range(count)]
    ax = axes_or_new(ax, (5.5, 3.6))
    for name, mean, band in zip(names, means, bands, strict=True):
        (line,) = ax.step(times, mean, where="post", label=plain(name))
        (low, high), colour = band.T, line.get_color()
        ax.fill_between(times, low, high, step="post", color=colour, alpha=0.2, linewidth=0)
    ax.set(xlabel="Time", ylabel=f"Survival, with {interval:.0%} band", ylim=(0, 1.02))
    ax.legend(frameon=False, fontsize="small", loc="lower left")
    return ax
