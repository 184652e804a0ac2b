"""Plots of one posterior. Each takes a fitted estimator or Pipeline, or ArviZ data."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.diagnostics import credible
from bayes_sparse.diagnostics.arviz_data import ArviZData, draws_of, entry_labels, posterior_of
from bayes_sparse.diagnostics.pipelines import named
from bayes_sparse.diagnostics.plots.axes import axes_or_new, plain

Fit: TypeAlias = ArviZData  # Or a fitted estimator, which is in a layer above this one.
_MOST_NAMED = 20  # More names would overlap along an axis.


class _Summary(NamedTuple):
    names: Array
    centre: Array
    low: Array
    high: Array


def inclusion(
    fit: Fit,
    *,
    top: int = 20,
    site: str | None = None,
    label: object = None,
    ax: Axes | None = None,
) -> Axes:
    """The `top` features by the probability that their weight is not 0.

    `site` names the indicators in ArviZ data. `label` picks a class of a multiclass estimator.
    """
    if hasattr(fit := named(fit), "posterior"):
        site = _site(fit, site, "indicator_site", "included")
        names, probability = np.array(entry_labels(fit, site)), _flat(fit, site).mean(axis=0)
    else:
        probability = _row(fit, "inclusion_probability_", label)
        names = _feature_names(fit, len(probability))
    shown = np.argsort(-probability, kind="stable")[:top]
    ax = _ranked_axes(ax, names, shown)
    ax.barh(range(len(shown)), probability[shown], height=0.7)
    ax.axvline(0.5, color="0.6", linewidth=1, linestyle=":")
    ax.set(xlim=(0, 1), xlabel="Inclusion probability")
    return ax


def credible_sets(
    fit: Fit,
    X: Matrix | None = None,
    *,
    top: int = 10,
    site: str | None = None,
    positions: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Every feature's inclusion probability, with the first `top` credible sets in colour.

    ArviZ data needs `X`, and perhaps `site`, as for `bs.credible_sets`. An estimator does not.
    `positions` gives each feature's place along the axis, such as a variant's on its chromosome.
    """
    if not hasattr(fit := named(fit), "posterior"):
        sets = _attribute(fit, "credible_sets_")
        probability = np.atleast_2d(fit.inclusion_probability_).max(axis=0)
        names = _feature_names(fit, len(probability))
    elif X is None:
        raise ValueError("Pass X as well. A credible set's members are correlated columns of it.")
    else:
        site = credible.indicator_site(fit, site)
        sets = credible.credible_sets(fit, X, site=site)
        names, probability = np.array(entry_labels(fit, site)), (_flat(fit, site) != 0).mean(axis=0)
    places = np.arange(len(names)) if positions is None else np.asarray(positions)
    if places.shape != names.shape or places.dtype.kind not in "iuf":
        raise ValueError(f"positions must have a number for each of the {len(names)} features.")
    ax = axes_or_new(ax, (7, 3.2))
    is_few = len(names) <= _MOST_NAMED
    ax.plot(places, probability, ".", color="0.7", markersize=10 if is_few else 4)
    for k, members in enumerate(sets[:top]):
        others = f" and {len(members) - 1} more" if len(members) > 1 else ""
        leader = plain(names[members[probability[members].argmax()]])
        label = f"{k}: {leader}{others}"
        ax.scatter(places[members], probability[members], s=28, zorder=3, label=label)
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=places.dtype.kind != "f"))
    ax.ticklabel_format(axis="x", useOffset=False)
    if is_few and positions is None:
        ax.set_xticks(places, map(plain, names), rotation=45, ha="right")
    axis = "Feature" if positions is None else "Position"
    ax.set(ylim=(-0.03, 1.03), xlabel=axis, ylabel="Inclusion probability")
    if len(sets):
        title = "95% credible sets" + (f", {top} of {len(sets)}" if top < len(sets) else "")
        ax.legend(title=title, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    else:
        ax.set_title("No credible set", fontsize="medium")
    return ax


def weights(
    fit: Fit,
    *,
    top: int = 20,
    interval: float = 0.9,
    site: str | None = None,
    label: object = None,
    ax: Axes | None = None,
) -> Axes:
    """The `top` weights by size, with their means and central intervals.

    For ArviZ data the intervals are quantiles of the draws of `site`. For an estimator they are
    Gaussian, from `coef_std_`, and `label` picks a class.
    """
    if not 0 < interval < 1:
        raise ValueError(f"interval must be between 0 and 1, not {interval!r}.")
    names, centre, low, high = _weight_summary(fit, interval, site, label)
    shown = np.argsort(-np.abs(centre), kind="stable")[:top]
    ax = _ranked_axes(ax, names, shown)
    ax.axvline(0, color="0.6", linewidth=1)
    ax.hlines(range(len(shown)), low[shown], high[shown], alpha=0.6, linewidth=2)
    ax.plot(centre[shown], range(len(shown)), "o", markersize=4)
    ax.set(xlabel=f"Weight: mean and {interval:.0%} interval")
    return ax


def curve(
    fit: Fit,
    feature: object,
    *,
    interval: float = 0.95,
    label: object = None,
    ax: Axes | None = None,
) -> Axes:
    """What a numeric feature adds to a fitted estimator's score, with a central band.

    `feature` is a name or a position. It is drawn as a line unless `smooth` gave it a curve.
    """
    _attribute(fit := named(fit), "fitted_")
    table = fit.curve(feature, interval, label=label)
    ax = axes_or_new(ax, (5, 3.2))
    ax.axhline(0, color="0.6", linewidth=1)
    ax.fill_between(table.index, table["lower"], table["upper"], alpha=0.25, linewidth=0)
    ax.plot(table.index, table["mean"])
    ax.set(xlabel=plain(table.index.name), ylabel=f"Effect on the score, with {interval:.0%} band")
    return ax


def convergence(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """How far each iteration of a fast engine moved. For MCMC, each chain's energy."""
    if hasattr(fit := named(fit), "posterior"):
        attrs = posterior_of(fit).attrs
        curves = [attrs["change_per_iteration"]] if "change_per_iteration" in attrs else []
        converged = attrs.get("converged", True)
    else:
        history = _attribute(fit, "history_")
        histories = [history] if isinstance(history, dict) else history
        curves = [each["change"] for each in histories if "change" in each]
        converged = np.all(getattr(fit, "converged_", True))
    if not curves and not hasattr(fit, "sample_stats"):
        raise ValueError("This result has no history of its iterations to plot.")
    ax = axes_or_new(ax, (5, 3.2))
    ax.set_title("Converged" if converged else "Not converged")
    if not curves:
        ax.plot(fit.sample_stats["energy"].to_numpy().T, linewidth=0.4, alpha=0.7)
        ax.set(xlabel="Draw", ylabel="Energy of each chain")
        return ax
    for change in map(np.atleast_1d, curves):
        ax.semilogy(np.arange(1, len(change) + 1), np.maximum(change, 1e-16), ".-")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Iteration", ylabel="Relative change")
    return ax


def _weight_summary(fit: Fit, interval: float, site: str | None, label: object) -> _Summary:
    if not hasattr(fit := named(fit), "posterior"):
        centre = _row(fit, "coef_", label)
        reach = ndtri((1 + interval) / 2) * _row(fit, "coef_std_", label)
        return _Summary(_feature_names(fit, len(centre)), centre, centre - reach, centre + reach)
    indicator = None if site else posterior_of(fit).attrs.get("indicator_site")
    site = _site(fit, site, "weights_site", "w")
    draws = _flat(fit, site)
    if indicator and _flat(fit, indicator).shape == draws.shape:  # The site may be the slab alone.
        draws = draws * _flat(fit, indicator)
    low, high = np.quantile(draws, [(1 - interval) / 2, (1 + interval) / 2], axis=0)
    return _Summary(np.array(entry_labels(fit, site)), draws.mean(axis=0), low, high)


def _site(data: ArviZData, given: str | None, recorded: str, usual: str) -> str:
    posterior = posterior_of(data)
    site = given or posterior.attrs.get(recorded, usual)
    if site not in posterior.data_vars:
        sites = ", ".join(map(str, posterior.data_vars))
        raise ValueError(f"The posterior has no site {site!r}. Pass site= as one of {sites}.")
    return site


def _flat(data: ArviZData, site: str) -> Array:
    values = draws_of(data)[site]
    return values.reshape(values.shape[0] * values.shape[1], -1)


def _attribute(estimator: Fit, name: str) -> Any:
    if not hasattr(estimator, name):
        raise ValueError(
            f"Expected ArviZ data or a fitted estimator with {name}, but this "
            f"{type(estimator).__name__} has none. Has it been fitted?"
        )
    return getattr(estimator, name)


def _row(estimator: Fit, name: str, label: object) -> Array:
    values = np.atleast_2d(_attribute(estimator, name))
    if len(values) == 1:
        return values[0]
    classes = np.asarray(estimator.classes_).tolist()
    if label not in classes:
        raise ValueError(f"Each class has its own weights. Pass label= as one of {classes}.")
    return values[classes.index(label)]


def _feature_names(estimator: Fit, count: int) -> Array:
    return np.asarray(getattr(estimator, "feature_names_in_", np.arange(count)))


def _ranked_axes(ax: Axes | None, names: Array, shown: Array) -> Axes:
    ax = axes_or_new(ax, (5.5, 1 + 0.2 * len(shown)))
    ax.set_yticks(range(len(shown)), [plain(name) for name in names[shown]], fontsize="small")
    ax.set_ylim(len(shown) - 0.4, -0.6)
    if len(shown) < len(names):
        ax.set_title(f"Top {len(shown)} of {len(names)}", fontsize="medium")
    return ax
