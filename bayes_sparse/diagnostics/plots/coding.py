"""Pictures of a sparse-coding model. Each takes `ax=` and returns the axes that it drew on.

A model is a fitted `SBSCClassifier` or `SparseDictionary`, or a pipeline that ends in one.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.diagnostics.plots.axes import axes_or_new, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from numpy.typing import ArrayLike
    from sklearn.base import BaseEstimator

    from bayes_sparse.diagnostics.arviz_data import ArviZData

_MOST_TICKS = 40


def atoms(
    model: BaseEstimator,
    image_shape: Sequence[int] | None = None,
    *,
    label: Hashable = None,
    n_atoms: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The most used atoms as tiles: a row for each class, or a square for one dictionary.

    `model` may also be an array of atoms, and `label` picks one class. Atoms of pixels need
    `image_shape` unless they are square. Red is positive and blue is negative. Atoms of SIFT
    features are drawn as the edges in which they are strongest.
    """
    if isinstance(model, np.ndarray):
        rows, names = [model], None
    else:
        estimator, names, rates = _rates(model)
        books = estimator.dictionaries_ if names else [estimator.components_]
        rows = [
            book[np.argsort(rate, kind="stable")] for book, rate in zip(books, rates, strict=True)
        ]
        if label is not None:
            rows, names = [rows[_position(names, label)]], None
    if names:
        rows = [row[: n_atoms or 12] for row in rows]
    else:
        chosen = rows[0][: n_atoms or 64]
        width = int(np.ceil(np.sqrt(len(chosen))))
        rows = [chosen[start : start + width] for start in range(0, len(chosen), width)]
    tiles = [[_tile(atom, image_shape) for atom in row] for row in rows]
    height, width = np.add(tiles[0][0].shape, 1)
    sheet = np.full((len(rows) * height - 1, max(map(len, rows)) * width - 1), np.nan)
    for i, row in enumerate(tiles):
        for j, tile in enumerate(row):
            scaled = tile / max(np.abs(tile).max(), 1e-300)
            sheet[i * height : (i + 1) * height - 1, j * width : (j + 1) * width - 1] = scaled
    ax = axes_or_new(ax, (7, float(np.clip(7 * sheet.shape[0] / sheet.shape[1], 2, 16))))
    ax.imshow(sheet, cmap="RdBu_r", vmin=-1, vmax=1)
    ax.set(xticks=[], yticks=[], facecolor="0.6", title="Atoms")
    if names:
        ax.set_yticks((np.arange(len(rows)) + 0.5) * height - 1, list(map(plain, names)))
        ax.set(ylabel="class", xlabel="most used first")
    return ax


def class_rates(model: BaseEstimator, *, ax: Axes | None = None) -> Axes:
    """The posterior mean rate of each atom in each class. A low rate marks an atom in demand."""
    _, names, rates = _rates(model)
    table = np.full((len(rates), max(map(len, rates))), np.nan)
    for row, rate in zip(table, rates, strict=True):
        row[: len(rate)] = rate
    ax = axes_or_new(ax, (8, 4))
    image = ax.imshow(table, aspect="auto", interpolation="nearest", cmap="viridis_r")
    ax.figure.colorbar(image, ax=ax, label="E[λ]; lower is used more")
    ax.set(xlabel="atom", ylabel="class" if names else "", title="Rates", yticks=[])
    if names:
        _name_ticks(ax.yaxis, names)
    return ax


def rate_intervals(
    model: BaseEstimator | ArviZData, *, probability: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Each class's rates in rising order, with their central intervals as a band.

    `model` may also be ArviZ data with a site "rate", from `infer` or an estimator's `to_arviz`.
    """
    if not 0 < probability < 1:
        raise ValueError(f"probability must be between 0 and 1, not {probability!r}.")
    levels = np.array([1 - probability, 1, 1 + probability]) / 2
    ax = axes_or_new(ax, (8, 4))
    for name, quantiles in _rate_quantiles(model, levels).items():
        low, middle, high = quantiles[:, quantiles[1].argsort()]
        (line,) = ax.plot(middle, label=f"class {plain(name)}")
        ax.fill_between(range(len(low)), low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(yscale="log", xlabel="atom, most used first", ylabel="λ")
    ax.set_title(f"Rates: medians and {probability:.0%} intervals")
    if 1 < len(ax.lines) <= 12:
        ax.legend(fontsize="small", ncols=2)
    return ax


def class_mean_codes(
    model: BaseEstimator,
    X: Matrix,
    y: ArrayLike,
    *,
    classes: Sequence[Hashable] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The paper's Figure 5: the mean code of each of `classes`, by default the first two.

    A classifier codes each class in its own dictionary. Atoms of different classes correspond
    only if it was fitted with `init="shared"`.
    """
    y = np.asarray(y)
    estimator, X = _last_step(model), _features(model, X)
    ax = axes_or_new(ax, (8, 3))
    for number, label in enumerate(np.unique(y)[:2].tolist() if classes is None else classes):
        if not np.any(y == label):
            raise ValueError(f"y has no sample of class {label!r}.")
        mean = _codes(estimator, X[y == label], label).mean(axis=0)
        _stems(ax, mean, number, f"class {plain(label)}")
    ax.set(ylabel="mean code", title="Mean code of each class")
    return ax


def similar_codes(
    model: BaseEstimator, X: Matrix, *, pair: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """The paper's Figure 6: the codes of two samples, by default the two most alike.

    Only the first 2000 rows are searched. A classifier codes both in the class of the first.
    """
    from sklearn.metrics import pairwise_distances
    from sklearn.metrics.pairwise import cosine_similarity
    from sklearn.utils import _safe_indexing

    estimator, X = _last_step(model), _features(model, X)
    if pair is None:
        distances = pairwise_distances(X[:2000])
        if len(distances) < 2:
            raise ValueError("X needs at least 2 samples to compare.")
        distances[distances <= 1e-6 * distances.max()] = np.inf  # Copies would show nothing.
        pair = divmod(int(distances.argmin()), len(distances))
    both = _safe_indexing(X, list(pair))
    label = estimator.predict(both).tolist()[0] if hasattr(estimator, "predict") else None
    codes = _codes(estimator, both, label)
    ax = axes_or_new(ax, (8, 3))
    for number, (row, code) in enumerate(zip(pair, codes, strict=True)):
        _stems(ax, code, number, f"sample {row}")
    cosine = cosine_similarity(codes)[0, 1]
    ax.set(ylabel="code", title=f"Codes of two similar samples (cosine {cosine:.2f})")
    return ax


def confusion(y_true: ArrayLike, y_pred: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """How often each class is taken for each other, on a log scale so that rare errors show."""
    from matplotlib.colors import LogNorm
    from sklearn.metrics import confusion_matrix
    from sklearn.utils.multiclass import unique_labels

    names = unique_labels(y_true, y_pred).tolist()
    counts = confusion_matrix(y_true, y_pred, labels=names)
    ax = axes_or_new(ax, (5.5, 5.5) if len(names) <= 12 else (9, 9))
    most = max(counts.max(), 2)
    ax.imshow(np.ma.masked_equal(counts, 0), cmap="Blues", norm=LogNorm(0.4, most))
    if len(names) <= _MOST_TICKS:
        for i, j in np.argwhere(counts):
            colour = "white" if counts[i, j] > most**0.6 else "black"
            size = 9 if len(names) <= 12 else 6
            ax.text(j, i, counts[i, j], ha="center", va="center", color=colour, size=size)
    _name_ticks(ax.xaxis, names)
    _name_ticks(ax.yaxis, names)
    if max(len(str(name)) for name in names) > 3:
        ax.tick_params("x", rotation=90)
    accuracy = counts.trace() / counts.sum()
    ax.set(xlabel="predicted", ylabel="true", title=f"Accuracy {accuracy:.1%}")
    return ax


def _last_step(model: BaseEstimator) -> BaseEstimator:
    estimator = model[-1] if hasattr(model, "steps") else model
    if not hasattr(estimator, "rates_"):
        raise ValueError("This plot needs a fitted SBSCClassifier or SparseDictionary.")
    return estimator


def _features(model: BaseEstimator, X: Matrix) -> Matrix:
    for _, step in getattr(model, "steps", [])[:-1]:
        X = X if step in (None, "passthrough") else step.transform(X)
    return X if hasattr(X, "shape") else np.asarray(X)


def _rates(model: BaseEstimator) -> tuple[BaseEstimator, list[Hashable] | None, list[Array]]:
    """The estimator, its classes if it has any, and the rates of each dictionary."""
    estimator = _last_step(model)
    if hasattr(estimator, "classes_"):
        return estimator, estimator.classes_.tolist(), estimator.rates_
    return estimator, None, [estimator.rates_]


def _rate_quantiles(model: BaseEstimator | ArviZData, levels: Array) -> dict[Hashable, Array]:
    """(levels, atoms) for each class."""
    if not hasattr(model, "posterior"):
        estimator, names, _ = _rates(model)
        gammas = estimator.rate_posteriors_ if names else [estimator.rate_posterior_]
        return {c: g.ppf(levels[:, None]) for c, g in zip(names or [0], gammas, strict=True)}
    if "rate" not in model.posterior:
        raise ValueError("The posterior has no site named 'rate'.")
    rates = model.posterior["rate"].quantile(levels, ["chain", "draw"])
    if rates.ndim > 2:
        return dict(zip(rates[rates.dims[1]].values, rates.values.swapaxes(0, 1), strict=True))
    owners = np.array([str(atom).rpartition(": ")[0] for atom in rates[rates.dims[1]].values])
    return {owner: rates.values[:, owners == owner] for owner in dict.fromkeys(owners)}


def _position(names: list[Hashable] | None, label: Hashable) -> int:
    if not names or label not in names:
        raise ValueError(f"The model has no class {label!r}; its classes are {names}.")
    return names.index(label)


def _codes(estimator: BaseEstimator, X: Matrix, label: Hashable) -> Array:
    return estimator.encode(X, label) if hasattr(estimator, "encode") else estimator.transform(X)


def _stems(ax: Axes, values: Array, number: int, name: str) -> None:
    used = np.flatnonzero(values)
    ax.axhline(0, color="0.7", linewidth=0.5)
    ax.vlines(used, 0, values[used], color=f"C{number}", linewidth=1, alpha=0.7)
    ax.plot(used, values[used], "ox+sd"[number % 5], color=f"C{number}", markersize=4, label=name)
    ax.set(xlabel="atom", xlim=(-2, max(len(values) + 1, ax.get_xlim()[1])))
    ax.legend(fontsize="small")


def _name_ticks(axis: Axis, names: list[Hashable]) -> None:
    step = -(-len(names) // _MOST_TICKS)
    axis.set_ticks(range(0, len(names), step), list(map(plain, names[::step])))


def _tile(atom: Array, image_shape: Sequence[int] | None) -> Array:
    if image_shape is not None:
        if np.prod(image_shape) != len(atom):
            raise ValueError(f"Atoms have {len(atom)} features, not image_shape={image_shape}.")
        return atom.reshape(*image_shape[:2], -1).mean(axis=2)
    grid, side = round(np.sqrt(len(atom) / 128)), round(np.sqrt(len(atom)))
    if len(atom) == 128 * grid**2:
        return _strokes(atom, grid)
    return atom.reshape(side, side) if side**2 == len(atom) else atom[None]


def _strokes(atom: Array, grid: int) -> Array:
    """SIFT features as strokes in each cell, each along the edge that its bin measures."""
    rows, columns = np.mgrid[-4:5, -4:5]
    angle = np.arange(8)[:, None, None] * np.pi / 4  # Of the gradient, anticlockwise.
    across = columns * np.cos(angle) - rows * np.sin(angle)
    # Each stroke is set off to its dark side, so that opposite gradients do not cancel.
    strokes = np.exp(-((across + 1.2) ** 2)) * (rows**2 + columns**2 <= 20)
    cells = np.maximum(atom, 0).reshape(grid, grid, 4, 4, 8) ** 2
    return np.einsum("abcdk,kyx->acybdx", cells, strokes).reshape(36 * grid, 36 * grid)
