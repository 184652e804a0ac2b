"""Unsupervised dictionary learning with any of the three coders."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, is_dask_array
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.estimators.sbsc.base import CodingEstimator
from bayes_sparse.estimators.sbsc.uncertainty import CodedRows
from bayes_sparse.inference.coding.dictionary_learning import (
    PAPER_L1_WEIGHT,
    Codebook,
    encode_with_gaps,
    learn_codebook,
    missing_entries,
    new_codebook,
    sampled_atoms,
    without_gaps,
)
from bayes_sparse.inference.coding.lasso import finite_matrix, row_lengths, typical_length

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen


class SparseDictionary(CodingEstimator):
    """Learn atoms that describe each sample with a few of them.

    The code of x minimises ‖x − sD‖² + Σ_j 2σ²λ_j |s_j|, in units where the median training row
    has length 1. So the options mean the same at any scale; codes are in the units of X.
    NaN in a dense X marks an entry that is missing.

    Parameters
    ----------
    coder, e_step, alpha, beta, beta_0, backend, n_jobs, random_state
        As in `SBSCClassifier`, with all samples as one class.
    n_atoms : int
    noise : float or "auto"
        σ². Larger gives sparser codes. "auto" is the level at which the L1 coder has the paper's
        weight, 0.15: with no labels there is nothing to tune it on.
    max_iter, tol
        Learning stops after `max_iter` rounds, or when a round changes the objective by a share
        `tol` at most. Codes are exact for the dictionary reached in either case.
    warm_start : bool
        Continue from the last fit's atoms and rates.
    verbose : bool
        Print each round's objective to standard error.

    Attributes
    ----------
    components_ : (n_atoms, n_features), the unit atoms
    rates_ : (n_atoms,), the posterior means of λ
    rate_posterior_ : a frozen `scipy.stats.gamma`, with one entry for each atom
    history_ : the objective in each round
    n_iter_, converged_ : the rounds run, and whether `tol` ended them
    """

    def __init__(
        self,
        coder: str = "bayes",
        n_atoms: int = 256,
        noise: float | str = "auto",
        *,
        e_step: str = "paper",
        alpha: float = 1.0,
        beta: float = 1.0,
        beta_0: float = 0.01,
        max_iter: int = 50,
        tol: float = 1e-3,
        warm_start: bool = False,
        backend: str = "numba",
        verbose: bool = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.coder = coder
        self.n_atoms = n_atoms
        self.noise = noise
        self.e_step = e_step
        self.alpha = alpha
        self.beta = beta
        self.beta_0 = beta_0
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.backend = backend
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Matrix, y: object = None) -> "SparseDictionary":
        """Learn the atoms and their rates. `y` is ignored."""
        self._check_options()
        if not isinstance(self.tol, int | float | np.floating) or not self.tol >= 0:
            raise ValueError(f"tol must be a number, at least 0, not {self.tol!r}.")
        if is_dask_array(X):
            raise ValueError(
                "SparseDictionary learns from rows in memory. Fit it to a sample, such as "
                "X[:100_000].compute(); transform then takes the whole Dask array."
            )
        resume = self.warm_start and hasattr(self, "codebook_")
        X = self._checked(X, reset=not resume)
        self._require_memory(np.array([X.shape[0]]), np.array([self.n_atoms]))
        auto_noise = PAPER_L1_WEIGHT * self.beta_0 / 2
        coder = self._make_coder(auto_noise if self.noise == "auto" else float(self.noise))
        if resume:
            book, scale = self.codebook_, self.scale_
            if len(book.atoms) != self.n_atoms:
                raise ValueError(f"warm_start needs n_atoms={len(book.atoms)}, as in the last fit.")
        else:
            filled = without_gaps(X)
            atoms = sampled_atoms(filled, self.n_atoms, self._seed(), fill=True)
            book, scale = (
                new_codebook(atoms, coder, X.shape[0]),
                typical_length(row_lengths(filled)),
            )
        with self._fitting() as report, single_threaded_blas():
            book = learn_codebook(
                _rescaled(X, scale),
                book,
                coder,
                max_iter=self.max_iter,
                tol=self.tol,
                n_jobs=self._n_jobs,
                progress=lambda n, info: report(f"round {n}: {info['objective']:.5g}"),
            )
        self.codebook_: Codebook = replace(book, usable=np.ones(self.n_atoms, bool))
        self.scale_: float = scale
        self.coder_ = coder
        return self

    def transform(self, X: Matrix, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The most probable codes, (n_samples, n_atoms). A Dask array gives a Dask array.

        With `return_std`, the codes' posterior means and standard deviations.
        """
        check_is_fitted(self)
        if return_std:
            return self._coded_rows(X, None)[0][1].codes(self.coder_, self._n_jobs)
        rows = self._rows(X, reset=False)
        if isinstance(rows, DaskRows):
            return rows.lazy(partial(self._encode, n_jobs=None), len(self.components_))
        return rows.collect(partial(self._encode, n_jobs=self._n_jobs))

    def reconstruct(self, X: Matrix, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean of each entry, missing or not, given the rest of its row.

        With `return_std`, also the standard deviation of an observation of it. The rows share
        what is learned about the noise and the rates, so pass them together.
        """
        mean, deviation = self._coded_rows(X, None)[0][1].filled(self.coder_, self._n_jobs)
        return (mean, deviation) if return_std else mean

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @staticmethod
    def _finite(X: Matrix) -> Matrix:
        if (missing := missing_entries(X)) is None or missing.all():
            return finite_matrix("X", X)
        return np.where(missing, np.nan, finite_matrix("X", np.where(missing, 0.0, X)))

    def _coded_rows(self, X: Matrix, y: Matrix) -> list[tuple[Array, CodedRows]]:
        X = _rescaled(self._in_memory(X), self.scale_)
        units = np.full((X.shape[0], 1), self.scale_)
        return [(np.arange(len(units)), CodedRows(X, units, self.codebook_))]

    def _encode(self, X: Matrix, n_jobs: int | None) -> Array:
        codes = encode_with_gaps(_rescaled(X, self.scale_), self.codebook_, self.coder_, n_jobs)
        codes *= self.scale_
        return codes

    @property
    def components_(self) -> Array:
        return self.codebook_.atoms

    @property
    def rates_(self) -> Array:
        return self.codebook_.rates

    @property
    def rate_posterior_(self) -> "rv_frozen":
        return self.codebook_.rate_distribution()

    @property
    def history_(self) -> Array:
        return self.codebook_.objective

    @property
    def n_iter_(self) -> int:
        return len(self.history_)

    @property
    def converged_(self) -> bool:
        return self.codebook_.converged


def _rescaled(X: Matrix, scale: float) -> Matrix:
    if (longest := row_lengths(without_gaps(X)).max(initial=0.0)) > 1e120 * scale or scale < 1e-300:
        raise ValueError(
            f"X has a row of length {longest:.1e}, while a typical training row has {scale:.1e}. "
            "That is beyond floating point; rescale X or remove the row."
        )
    return X / scale
