"""Published sums or z-scores, checked and turned into rows that have the same posterior.

With Gaussian noise, the data enter only through the sums of products of [X, y] and the number of
rows. So any few weighted rows with those sums can stand for them, in every engine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import fft, linalg

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import timed_fit
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse._runtime.wording import Doubt, option, phrase
from bayes_sparse.estimators.glm.agreement import agreement
from bayes_sparse.estimators.glm.base import GAMPEstimator
from bayes_sparse.estimators.glm.settings import read_model

ROUNDING = 0.011  # Correlations are published to two decimals at worst.
NEAR_ZERO = 0.01  # The square of what a panel of a hundred people shows by chance.
LARGEST_REPAIR = 0.1  # Of one correlation. Two panels of a few hundred people differ by this much.


@dataclass(frozen=True)
class Summary:
    """Equally weighted rows, and what their source raised doubts about."""

    X: Array | pd.DataFrame
    y: Array
    weight: float
    doubts: tuple[Doubt, ...] = ()

    @classmethod
    def of_statistics(cls, XtX: Any, Xty: ArrayLike, yty: float, n: int) -> "Summary":
        gram, products, names = _aligned(XtX, Xty, "XtX", "Xty", n)
        if not (np.size(yty) == 1 and 0 < np.ravel(yty)[0] < np.inf):
            raise ValueError(f"yty must be one positive number, the sum of y², not {yty!r}.")
        if gram.diagonal().min() < 0:
            raise ValueError("XtX has a negative diagonal entry, so it is not X.T @ X. Check it.")
        size = np.sqrt(np.append(gram.diagonal(), yty))
        unit = np.where(size > 0, size, 1)
        joint = _bordered(gram / np.outer(unit[:-1], unit[:-1]), products / unit[:-1] / unit[-1])
        _check_symmetric(joint, "XtX")
        root = _root(joint, "XtX, with Xty and yty,", "All three must be sums over the same rows.")
        return cls._of_root(root * size, n, names)

    @classmethod
    def of_z_scores(cls, z: ArrayLike, correlation: Any, n: int) -> "Summary":
        matrix, scores, names = _aligned(correlation, z, "correlation", "z", n)
        _check_symmetric(matrix, "correlation")
        _check_correlations(matrix)
        root = _root(matrix, "correlation", "Compute all of it from the same people.")
        with_y = scores / np.sqrt(scores**2 + n - 2)  # Zou and others 2022.
        checked = agreement(root.T @ root, with_y, n, names)
        joint = _bordered(checked.correlation, checked.with_y)
        advice = " ".join(map(str, checked.doubts)) or "Check n, and the order of the variants."
        root = _root(joint, "correlation, with z,", advice)
        return cls._of_root(root * np.sqrt(n - 1), n, names, checked.doubts)

    @classmethod
    def _of_root(
        cls, root: Array, n: int, names: pd.Index | None, doubts: tuple[Doubt, ...] = ()
    ) -> "Summary":
        # This rotation centres the columns, and mixes the rows so that any share of them is fair.
        rows = fft.idct(np.vstack([0 * root[0], root]), axis=0, norm="ortho")
        weight = n / len(rows)
        X, y = rows[:, :-1] / np.sqrt(weight), rows[:, -1] / np.sqrt(weight)
        return cls(X if names is None else pd.DataFrame(X, columns=names), y, weight, doubts)


def _aligned(
    matrix: Any, vector: Any, of_matrix: str, of_vector: str, n: int
) -> tuple[Array, Array, pd.Index | None]:
    """Both as floats, in one order, and the features' names if either has them."""
    if not (np.size(n) == 1 and 2 < np.ravel(n)[0] < np.inf):
        raise ValueError(f"n must be the number of people or rows, at least 3, not {n!r}.")
    vector = vector.squeeze(axis=1) if isinstance(vector, pd.DataFrame) else vector
    shape, count = np.shape(matrix), np.size(vector)
    if not count or shape != (count, count) or np.squeeze(vector).ndim > 1:
        raise ValueError(
            f"{of_matrix} has shape {shape} and {of_vector} has shape {np.shape(vector)}. Give a "
            "square matrix and a vector, with one entry for each of the same features."
        )
    require_memory(64.0 * count**2, f"{of_matrix} of {count} features", "Fit smaller regions.")
    labels = [getattr(matrix, "columns", None), getattr(vector, "axes", [None])[0]]
    named = [each for each in labels if each is not None and each.inferred_type == "string"]
    if named and named[0].has_duplicates:
        raise ValueError(f"{named[0][named[0].duplicated()][0]!r} is named twice. Keep one.")
    if len(named) == 2:
        if len(missing := named[0].difference(named[1])):
            raise ValueError(
                f"{of_vector} lacks {missing[0]!r}, which {of_matrix} has. Match them."
            )
        vector = vector[named[0]]
    if labels[0] is not None and set(matrix.index) == set(matrix.columns):
        matrix = matrix.loc[matrix.columns]
    matrix, vector = np.asarray(matrix, float), np.asarray(vector, float).ravel()
    for name, is_finite in ((of_vector, np.isfinite(vector)), (of_matrix, np.isfinite(matrix))):
        if not is_finite.all():
            j = int(is_finite.reshape(count, -1).sum(axis=1).argmin())
            raise ValueError(
                f"{name} has a missing or infinite value at {named[0][j] if named else j!r}. "
                f"Drop that feature from both {of_vector} and {of_matrix}."
            )
    return matrix, vector, named[0] if named else None


def _bordered(correlation: Array, with_y: Array) -> Array:
    return np.block([[correlation, with_y[:, None]], [with_y, 1.0]])


def _check_symmetric(correlation: Array, name: str) -> None:
    gap = np.abs(correlation - correlation.T)
    if gap.max() > ROUNDING:
        i, j = np.unravel_index(gap.argmax(), gap.shape)
        raise ValueError(
            f"{name} is not symmetric: its entries [{i}, {j}] and [{j}, {i}] differ. Give the "
            "whole matrix, and not one triangle, with its rows and columns in the same order."
        )


def _check_correlations(matrix: Array) -> None:
    if np.abs(matrix.diagonal() - 1).max() > ROUNDING or np.abs(matrix).max() > 1 + ROUNDING:
        raise ValueError(
            "correlation must have 1 on its diagonal, and entries from -1 to 1. Divide a "
            f"covariance matrix by its deviations, or {phrase('pass sums to fit_statistics')}."
        )
    # Estimates that crowd around 0 fall on both sides of it, unless they were squared. A matrix
    # from a formula, such as 0.9 ** distance, has no more distinct values than rows.
    entries = matrix[np.triu_indices(len(matrix), 1)]
    if entries.min(initial=0) >= 0 and len(np.unique(entries[entries < NEAR_ZERO])) > len(matrix):
        raise ValueError(
            "correlation has many entries near 0 and no negative one, so it seems to hold r². "
            "Give the signed correlations r, as from PLINK's --r and not --r2."
        )


def _root(correlation: Array, name: str, advice: str) -> Array:
    """Rows whose sums of products are the nearest valid matrix with the same diagonal."""
    correlation = (correlation + correlation.T) / 2
    values, vectors = linalg.eigh(correlation, driver="evd")
    is_kept = values > len(values) * np.finfo(float).eps * values[-1]
    # What is cut off is a covariance, whose largest entry is on its diagonal.
    repair = (vectors[:, ~is_kept] ** 2 @ -values[~is_kept]).max()
    if repair > LARGEST_REPAIR:
        raise ValueError(
            f"{name} is far from positive definite: no data could give it, and the nearest valid "
            f"matrix differs by {repair:.2g} in a correlation. {advice}"
        )
    root = (vectors[:, is_kept] * np.sqrt(values[is_kept])).T
    return root * np.sqrt(correlation.diagonal() / np.maximum(np.sum(root**2, axis=0), 1e-300))


class SummaryFits(GAMPEstimator):
    """The regressor's fits to sums and to z-scores."""

    def fit_statistics(self, XtX: Any, Xty: ArrayLike, yty: float, n: int) -> Self:
        """Fit to the sums of n rows whose columns, and whose y, were centred.

        The posterior is that of `fit` on those rows, so `predict` takes and gives centred values.
        A DataFrame or a Series gives the features their names.
        """
        return self._fit_summary(partial(Summary.of_statistics, XtX, Xty, yty, n))

    def fit_z_scores(self, z: ArrayLike, correlation: Any, n: int) -> Self:
        """Fit to each feature's own z-score in a study of n people, and their signed correlations.

        The weights are those of standardised features, in deviations of the trait. A warning names
        the features whose z-scores disagree with the correlations.
        """
        return self._fit_summary(partial(Summary.of_z_scores, z, correlation, n))

    def _fit_summary(self, summarise: Callable[[], Summary]) -> Self:
        likelihood = read_model(self.get_params(deep=False), classifies=False)[1]
        if likelihood.noise_precision is None or self.smooth or self.tuning in ("loo", "cv"):
            raise UnsupportedModel(
                "Sums and z-scores hold all that the rows say only about lines with Gaussian "
                f"noise. Use {option('likelihood', 'gaussian')} and {option('tuning', 'auto')} "
                f"without {option('smooth')}, or fit the rows."
            )
        with timed_fit():
            with single_threaded_blas():
                summary = summarise()
            self._fit(summary.X, summary.y, None, None, None, summary)
        return self
