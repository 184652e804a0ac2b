"""Steps that prepare a feature matrix. They keep sparse input sparse wherever they can."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import normalize
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.wording import option
from bayes_sparse.features.encoding import as_pandas


def _not_numbers(X: Matrix) -> list[int]:
    X = as_pandas(X)
    dtypes = X.infer_objects().dtypes if isinstance(X, pd.DataFrame) else ()
    return [j for j, dtype in enumerate(dtypes) if dtype.kind not in "biuf"]


def _replaced(frame: pd.DataFrame, columns: dict[int, object]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for j, values in columns.items():
        frame.isetitem(j, values)
    return frame


def _with_others_of(X: Matrix, result: Matrix) -> Matrix:
    if not (others := _not_numbers(X)):
        return result
    X = as_pandas(X)
    return _replaced(pd.DataFrame(result, X.index, X.columns), {j: X.iloc[:, j] for j in others})


class _Step(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """A step that changes values, and never the number of features.

    Categories, text and dates in a DataFrame pass through it unchanged.
    """

    _allows_nan: ClassVar = False

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Learn what the step needs from the training rows."""
        self._learn(self._copy_of(X, reset=True))
        return self

    def _learn(self, X: Matrix) -> None:
        pass

    def _copy_of(self, X: Matrix, *, reset: bool = False) -> Matrix:
        if not reset:
            check_is_fitted(self)
        if others := _not_numbers(X):
            X = _replaced(as_pandas(X), dict.fromkeys(others, 0.0))
        finite = "allow-nan" if self._allows_nan else True
        options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": finite}
        X = validate_data(self, X, reset=reset, copy=True, **options)
        if sparse.issparse(X):
            X.sum_duplicates()
        return X

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._allows_nan
        return tags


class MedianImputer(_Step):
    """Replace NaN by the feature's training median, or by 0 if it had no values."""

    _allows_nan = True

    def _learn(self, X: Matrix) -> None:
        self.median_ = np.zeros(X.shape[1])
        columns = np.arange(X.shape[1])
        if sparse.issparse(X):  # Any other column is mostly zeros, and so is its median.
            columns = np.flatnonzero(2 * np.bincount(X.indices) >= X.shape[0])
            X = X[:, columns].toarray()
        observed = ~np.isnan(X).all(axis=0)
        if observed.any():
            self.median_[columns[observed]] = np.nanmedian(X[:, observed], axis=0)

    def transform(self, X: Matrix) -> Matrix:
        """A copy of X with no NaN."""
        result = self._copy_of(X)
        if sparse.issparse(result):
            result.data = np.where(np.isnan(result.data), self.median_[result.indices], result.data)
            return result
        return _with_others_of(X, np.where(np.isnan(result), self.median_, result))


class LogTransform(_Step):
    """log(1 + x), and −log(1 − x) for negative x, so that every value has an image."""

    def transform(self, X: Matrix) -> Matrix:
        """The transformed copy of X."""
        result = self._copy_of(X)
        values = result.data if sparse.issparse(result) else result
        np.copysign(np.log1p(np.abs(values)), values, out=values)
        return _with_others_of(X, result)


class TfIdf(_Step, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Sublinear TF-IDF of counts: (1 + log x)(1 + log((1 + n)/(1 + df))), in rows of unit length.

    On counts this is scikit-learn's `TfidfTransformer(sublinear_tf=True)`. A value below 1 is kept
    as it is, where 1 + log x would turn negative. The result is sparse.
    """

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Count the rows in which each feature occurs."""
        if others := _not_numbers(X):
            raise ValueError(f"TF-IDF needs counts, and {X.columns[others[0]]!r} holds none.")
        return super().fit(X)

    def _learn(self, X: Matrix) -> None:
        counts = self._counts(X)
        document_frequency = np.bincount(counts.indices, minlength=counts.shape[1])
        self.idf_ = np.log((1 + counts.shape[0]) / (1 + document_frequency)) + 1

    def transform(self, X: Matrix) -> Matrix:
        """The weights, as a CSR matrix."""
        X = self._counts(self._copy_of(X))
        X.data = np.minimum(X.data, 1 + np.log(np.maximum(X.data, 1))) * self.idf_[X.indices]
        return normalize(X, copy=False)

    def _counts(self, X: Matrix) -> Matrix:
        check_non_negative(X, "TF-IDF, which needs counts")
        counts = sparse.csr_matrix(X)
        counts.eliminate_zeros()
        return counts

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class WithinGroupScaler(_Step):
    """Give each feature mean 0 and variance 1 within each group, such as an fMRI run or a batch.

    Nothing is learned: new groups are standardised by their own rows. So `transform` needs
    `groups`, which a Pipeline passes on when scikit-learn's metadata routing is enabled.
    """

    __metadata_request__fit: ClassVar = {"groups": True}
    __metadata_request__transform: ClassVar = {"groups": True}

    def fit(self, X: Matrix, y: object = None, groups: Array | None = None) -> Self:
        """Record the number and the names of the features."""
        return super().fit(X)

    def fit_transform(self, X: Matrix, y: object = None, groups: Array | None = None) -> Array:
        """`fit`, then `transform`."""
        return self.fit(X).transform(X, groups=groups)

    def transform(self, X: Matrix, groups: Array | None = None) -> Array:
        """A dense, standardised copy of X. A feature that is constant in a group becomes 0."""
        given, X = X, self._copy_of(X)
        if groups is None or np.shape(groups) != X.shape[:1]:
            raise ValueError(
                "Standardising within groups needs the group of each sample. Pass "
                f"{option('groups')}. In Python, first call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        if sparse.issparse(X):
            size = 8.0 * X.shape[0] * X.shape[1]
            require_memory(2 * size, "Centring a sparse matrix", "Leave the groups as they are.")
            X = X.toarray()
        names, member_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        if sizes.min() < 2:
            raise ValueError(
                f"The group {names[sizes.argmin()].item()!r} has one sample, and standardising "
                "within it would erase it. Give whole groups."
            )
        for group in range(len(names)):
            rows = X[member_of == group]
            rows /= np.maximum(np.abs(rows).max(axis=0), 1e-300)  # Squares must not overflow.
            spread = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)
            X[member_of == group] = (rows - rows.mean(axis=0)) / spread
        return _with_others_of(given, X)


class ColumnMajorImages(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Reorder rows of pixels stored column by column, as MATLAB does, to run row by row.

    Parameters
    ----------
    image_shape : (height, width) or (height, width, channels)
    """

    def __init__(self, image_shape: Sequence[int]) -> None:
        self.image_shape = image_shape

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Check that the rows have the right length."""
        self._rows(X, reset=True)
        return self

    def transform(self, X: Matrix) -> Array:
        """Flat rows of the same images."""
        check_is_fitted(self)
        return self._rows(X, reset=False)[:, self._order()]

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """The names of the pixels, in their new order."""
        return super().get_feature_names_out(input_features)[self._order()]

    def _order(self) -> Array:
        return np.arange(self.n_features_in_).reshape(self.image_shape, order="F").ravel()

    def _rows(self, X: Matrix, *, reset: bool) -> Array:
        rows = validate_data(self, X, reset=reset)
        shape = np.asarray(self.image_shape)
        if shape.dtype.kind not in "iu" or shape.ndim != 1:
            raise ValueError(
                f"image_shape must be whole numbers, as in (32, 32), not {self.image_shape!r}."
            )
        if np.prod(self.image_shape) != rows.shape[1]:
            raise ValueError(
                f"image_shape={self.image_shape} needs {np.prod(self.image_shape)} values in each "
                f"row, but X has {rows.shape[1]}."
            )
        return rows
