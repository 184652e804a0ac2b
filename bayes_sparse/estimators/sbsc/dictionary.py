"""Unsupervised dictionary learning with any of the three coders."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import DaskRows, is_dask_array
from bayes_sparse._runtime.threads import single_threaded_blas
from bayes_sparse.estimators.sbsc.base import CodingEstimator
from bayes_sparse.inference.coding.dictionary_learning import (
    PAPER_L1_WEIGHT,
    Codebook,
    encode,
    learn_codebook,
    new_codebook,
    sampled_atoms,
)
from bayes_sparse.inference.coding.lasso import row_lengths, typical_length

if TYPE_CHECKING:
    from scipy.stats.distributions import rv_frozen


class SparseDictionary(CodingEstimator):
    """Learn atoms that describe each sample with a few of them.

    The code of x minimises ‖x − sD‖² + Σ_j 2σ²λ_j |s_j|, in units where the median training row
    has length 1. So the options mean the same at any scale; codes are in the units of X.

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
            atoms = sampled_atoms(X, self.n_atoms, self._seed(), fill=True)
            book, scale = new_codebook(atoms, coder, X.shape[0]), typical_length(row_lengths(X))
        with single_threaded_blas():
            book = learn_codebook(
                _rescaled(X, scale),
                book,
                coder,
                max_iter=self.max_iter,
                tol=self.tol,
                n_jobs=self.n_jobs,
                progress=lambda n, info: self._report(f"round {n}: {info['objective']:.5g}"),
            )
        self.codebook_: Codebook = replace(book, usable=np.ones(self.n_atoms, bool))
        self.scale_: float = scale
        self.coder_ = coder
        return self

    def transform(self, X: Matrix) -> Array:
        """Codes of shape (n_samples, n_atoms). A Dask array gives a Dask array."""
        check_is_fitted(self)
        rows = self._rows(X, reset=False)
        if isinstance(rows, DaskRows):
            return rows.lazy(partial(self._encode, n_jobs=None), len(self.components_))
        return rows.collect(partial(self._encode, n_jobs=self.n_jobs))

    def _encode(self, X: Matrix, n_jobs: int | None) -> Array:
        coder = replace(self.coder_, backend=self.backend)
        codes = encode(_rescaled(X, self.scale_), self.codebook_, coder, n_jobs=n_jobs).codes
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
    if (longest := row_lengths(X).max()) > 1e120 * scale or scale < 1e-300:
        raise ValueError(
            f"X has a row of length {longest:.1e}, while a typical training row has {scale:.1e}. "
            "That is beyond floating point; rescale X or remove the row."
        )
    return X / scale
