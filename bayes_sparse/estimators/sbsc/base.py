"""What the two sparse-coding estimators share: options, input checks and decoding."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.clock import time_limit_doubts, timed_fit
from bayes_sparse._runtime.cluster import (
    DaskRows,
    LocalRows,
    Rows,
    delayed_row_blocks,
    is_dask_array,
)
from bayes_sparse._runtime.errors import warn
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.settings import current_settings
from bayes_sparse._runtime.threads import single_threaded_blas, thread_count
from bayes_sparse.estimators.sbsc import uncertainty
from bayes_sparse.inference.coding.dictionary_learning import Coder
from bayes_sparse.inference.coding.lasso import BACKENDS, MAX_ATOMS, finite_matrix
from bayes_sparse.inference.coding.lasso_kernel import ATOM_BLOCK

if TYPE_CHECKING:
    from bayes_sparse.diagnostics.arviz_data import ArviZData
    from bayes_sparse.diagnostics.report import Report


class CodingEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer to sparse codes. Subclasses provide `components_`."""

    _choices: ClassVar[dict[str, tuple[str | bool, ...]]] = {
        "coder": ("bayes", "l1", "reweighted"),
        "e_step": ("paper", "full"),
        "backend": BACKENDS,
    }

    def inverse_transform(self, X: Matrix) -> Array:
        """Samples rebuilt from codes: `X @ components_`."""
        check_is_fitted(self)
        components = self.components_
        codes = X if is_dask_array(X) else check_array(X, accept_sparse="csr")
        if codes.shape[-1] != len(components):
            raise ValueError(
                f"The codes have {codes.shape[-1]} columns, but there are {len(components)} atoms."
            )
        with single_threaded_blas():
            return codes @ components

    def to_arviz(
        self, X: Matrix = None, y: Matrix = None, *, draws: int = 1000, seed: int = 0
    ) -> "ArviZData":
        """Draws of "rate" for each atom and of "codes" for each row of X, given the dictionaries.

        A classifier codes each row in its class `y`, by default the predicted one. Rates are
        those that these rows imply; without X, or for a class with no row, they are the fit's.
        """
        _check_counts(draws=draws)
        groups, names = self._coded_rows(X, y), self._atom_names()
        return uncertainty.to_arviz(groups, names, self.coder_, draws, seed, self._n_jobs)

    def validate(
        self,
        X: Matrix,
        y: Matrix = None,
        *,
        max_rows: int = 60,
        max_atoms: int = 16,
        seed: int = 0,
        draws: int | None = None,
    ) -> "Report":
        """Check the posterior of codes and rates against the exact sampler.

        It takes about `max_rows` rows, evenly from the classes, and each one's most used atoms.
        """
        _check_counts(max_rows=max_rows, max_atoms=max_atoms)
        if X is None:
            raise ValueError("validate needs rows X to code.")
        groups = [rows for _, rows in self._coded_rows(X, y)]
        return uncertainty.validate(groups, self.coder_, max_rows, max_atoms, seed, draws)

    def _coded_rows(self, X: Matrix, y: Matrix) -> list[tuple[Array, uncertainty.CodedRows]]:
        """For each dictionary, the numbers of its rows and the rows themselves."""
        raise NotImplementedError

    def _atom_names(self) -> list[str]:
        return [str(j) for j in range(self._n_features_out)]

    def _in_memory(self, X: Matrix) -> Matrix:
        """Checked rows for the posterior, of which None has none."""
        check_is_fitted(self)
        if is_dask_array(X):
            raise ValueError("Error bars need rows in memory. Pass some, as X[:1000].compute().")
        return np.empty((0, self.n_features_in_)) if X is None else self._checked(X, reset=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_options(self) -> None:
        for name, choices in self._choices.items():
            if not np.isscalar(value := getattr(self, name)) or value not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
        for name, most in (("n_atoms", MAX_ATOMS), ("max_iter", 10**6)):
            if (
                not isinstance(value := getattr(self, name), Integral)
                or not 1 <= int(value) <= most
            ):
                raise ValueError(f"{name} must be an integer from 1 to {most}, not {value!r}.")
        for name in ("alpha", "beta", "beta_0", *(() if self.noise == "auto" else ("noise",))):
            value = getattr(self, name)
            if not isinstance(value, Real) or not 1e-30 <= float(value) <= 1e30:
                alternative = "'auto' or " if name == "noise" else ""
                raise ValueError(
                    f"{name} must be {alternative}a positive number from 1e-30 to 1e30, "
                    f"not {value!r}."
                )
        thread_count(self._n_jobs)

    def _make_coder(self, noise: float) -> Coder:
        numbers = (float(self.alpha), float(self.beta), float(self.beta_0))
        return Coder(self.coder, float(noise), self.e_step, *numbers)

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _require_memory(self, n_samples: Array, n_atoms: Array) -> None:
        """Refuse a fit that cannot be held, given the samples and atoms of each dictionary."""
        most, total, width = float(n_atoms.max()), float(n_atoms.sum()), self.n_features_in_
        entries = (
            (total + 4 * max(most, ATOM_BLOCK)) * width + 3 * most * n_samples.max() + 4 * most**2
        )
        task = f"Learning {total:.0f} atoms from {n_samples.sum()} samples of {width} features"
        require_memory(8 * entries, task, "Use fewer atoms, features or samples.")

    @property
    def _n_jobs(self) -> int | None:
        return current_settings().n_jobs if self.n_jobs is None else self.n_jobs

    @contextmanager
    def _fitting(self) -> Iterator[Callable[[str], None]]:
        """Run a fit under the limit of `settings`. It yields the way to tell of progress."""

        def print_always(message: str) -> None:
            print(f"[{type(self).__name__}] {message}", file=sys.stderr, flush=True)

        with timed_fit():
            yield print_always if self.verbose or current_settings().verbose else Progress()
            for doubt in time_limit_doubts():
                warn(str(doubt))

    def _checked(self, X: Matrix, *, reset: bool) -> Matrix:
        if isinstance(X, pd.DataFrame):
            _refuse_text(X, type(self).__name__)
        n_axes = 1 + np.ndim(X[0]) if isinstance(X, list | tuple) and X else getattr(X, "ndim", 2)
        if n_axes > 2:
            raise ValueError(
                f"{type(self).__name__} takes a row of features for each sample, and X looks like "
                "a stack of images. Put SIFTFeatures() before it in a Pipeline, or use the pixels, "
                "as np.reshape(X, (len(X), -1))."
            )
        allowed = "allow-nan" if self.__sklearn_tags__().input_tags.allow_nan else True
        X = validate_data(self, X, accept_sparse="csr", ensure_all_finite=allowed, reset=reset)
        try:
            return self._finite(X)
        except ValueError as error:  # All that is left to refuse is a huge value.
            if not (hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray)):
                raise
            name = self.feature_names_in_[np.nanargmax(np.abs(X)) % X.shape[1]]
            raise ValueError(f"{error} It is in the column {name!r}.") from None

    @staticmethod
    def _finite(X: Matrix) -> Matrix:
        return finite_matrix("X", X)

    def _rows(self, X: Matrix, *, reset: bool) -> Rows:
        """Checked rows. A Dask array's values are checked on the workers, as they are read."""
        if not is_dask_array(X):
            return LocalRows(self._checked(X, reset=reset), self._n_jobs)
        rows = DaskRows(*delayed_row_blocks(X))
        validate_data(self, X, reset=reset, skip_check_array=True)
        return rows.transformed(self._finite)


def _refuse_text(X: pd.DataFrame, estimator: str) -> None:
    for j in (j for j, dtype in enumerate(X.dtypes) if dtype.kind not in "biufc"):
        column = X.iloc[:, j]
        is_numeric = pd.to_numeric(column.astype(object), errors="coerce").count() == column.count()
        if column.dtype == "category" or column.dtype.kind in "mM" or not is_numeric:
            raise ValueError(
                f"{estimator} takes numbers only, and the column {column.name!r} holds categories, "
                "dates or text. Drop it, encode it with OneHotEncoder, or use GAMPClassifier."
            )


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or count < 2:
            raise ValueError(f"{name} must be an integer of 2 or more, not {count!r}.")
