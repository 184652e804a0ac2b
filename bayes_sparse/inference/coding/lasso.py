"""The weighted lasso for many signals and one dictionary."""

import threading
from collections.abc import Callable

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import warn
from bayes_sparse._runtime.lanes import aligned_zeros
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas, stop_if_cancelled, thread_map
from bayes_sparse.inference.coding.lasso_kernel import ATOM_BLOCK, solve_rows, workspace

BACKENDS = ("numba", "jax")
MAX_ATOMS = 16_384  # The Gram matrix then takes 3 GiB.
_LARGEST_VALUE = 1e150  # Squares must not overflow.


def weighted_lasso(
    X: Matrix,
    dictionary: Array,
    weights: Array | float,
    n_jobs: int | None = None,
    *,
    warm_start: Array | None = None,
    backend: str = "numba",
) -> Array:
    """For each row x of X, the code s that minimises ‖x − sD‖² + Σ_j w_j |s_j|.

    The solution is exact: the optimality conditions hold to rounding error, or a warning says for
    how many rows they do not. Of atoms that are duplicates, one is used.

    Parameters
    ----------
    X : (n_signals, n_features), dense or sparse; or one signal, (n_features,)
    dictionary : (n_atoms, n_features)
        D. Atoms may have any length.
    weights : a number, (n_atoms,) or (n_signals, n_atoms)
        Non-negative.
    n_jobs : int, optional
        Threads; -1 is every core. The answer does not depend on it.
    warm_start : (n_signals, n_atoms), optional
        Codes of a nearby problem, to start from. They change only the time taken.
    backend : "numba" or "jax"
        Both run the compiled solver, which is quicker on one thread than JAX is on a GPU.

    Returns
    -------
    codes : (n_signals, n_atoms), or (n_atoms,) for one signal
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}.")
    if np.ndim(X) == 1 and not sparse.issparse(X):
        start = None if warm_start is None else np.atleast_2d(warm_start)
        row = np.atleast_2d(X)
        return weighted_lasso(row, dictionary, weights, warm_start=start)[0]
    X, dictionary = checked_signals(X, dictionary)
    shape = (X.shape[0], len(dictionary))
    weights = _finite("weights", weights)
    if weights.shape not in ((), shape[1:], (1, shape[1]), shape):
        raise ValueError(
            f"weights has shape {weights.shape}; give a number, one weight for each atom "
            f"{shape[1:]}, or one for each signal and atom {shape}."
        )
    if (weights < 0).any():
        raise ValueError(f"weights must not be negative, but the smallest is {weights.min():g}.")
    if warm_start is not None:
        warm_start = _finite("warm_start", warm_start)
        if warm_start.shape != shape:
            raise ValueError(f"warm_start has shape {warm_start.shape}, but codes have {shape}.")
    need = 8.0 * shape[0] * shape[1] + 12.0 * min(shape[1], MAX_ATOMS) ** 2
    require_memory(need, f"Coding {shape[0]} signals", "Code them in batches.")
    with single_threaded_blas():
        return Lasso(dictionary).codes(X, weights, warm_start, n_jobs)


def checked_signals(X: Matrix, dictionary: Array) -> tuple[Matrix, Array]:
    """Both as float64, or a ValueError that says what is wrong with them."""
    X, dictionary = finite_matrix("X", X), _finite("dictionary", dictionary)
    if X.ndim != 2 or dictionary.ndim != 2 or dictionary.size == 0:
        raise ValueError(
            "X must have shape (n_signals, n_features) and dictionary (n_atoms, n_features), with "
            f"at least one atom; their shapes are {X.shape} and {dictionary.shape}."
        )
    if X.shape[1] != dictionary.shape[1]:
        raise ValueError(
            f"X has {X.shape[1]} features but the dictionary's atoms have {dictionary.shape[1]} "
            f"(shapes {X.shape} and {dictionary.shape}). Atoms are the dictionary's rows."
        )
    return X, dictionary


def finite_matrix(name: str, X: Matrix) -> Matrix:
    """X as a float64 array or CSR array, whose squares do not overflow."""
    if not sparse.issparse(X):
        return _finite(name, X)
    X = sparse.csr_array(X)
    return sparse.csr_array((_finite(name, X.data), X.indices, X.indptr), X.shape)


def _finite(name: str, values: Matrix) -> Array:
    values = dense(values)
    if np.iscomplexobj(values):
        raise ValueError(f"{name} is complex; only real values are supported.")
    values = np.asarray(values, dtype=np.float64)
    with np.errstate(all="ignore"):
        if values.flags.c_contiguous and np.vdot(values, values) < _LARGEST_VALUE**2:
            return values  # One fast pass settles the usual case.
    size = max(values.max(initial=0.0), -values.min(initial=0.0))
    if not np.isfinite(size):
        raise ValueError(f"{name} contains {'NaN' if np.isnan(size) else 'infinity'}.")
    if size > _LARGEST_VALUE:
        raise ValueError(f"{name} holds a value of size {size:.1e}; rescale it to below 1e150.")
    return values


def row_lengths(X: Matrix) -> Array:
    """Euclidean lengths of the rows. Dense ones may be too small or too large to square."""
    if sparse.issparse(X):
        return np.sqrt(X.multiply(X).sum(axis=1))
    with np.errstate(over="ignore"):
        lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
        extreme = (lengths < 1e-140) | (lengths > 1e140)
        lengths[extreme] = np.hypot.reduce(X[extreme], axis=1, initial=0.0)
    return lengths


def typical_length(lengths: Array) -> float:
    """The median of the lengths that are not zero, or 1 if all are."""
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0


def dense(X: Matrix) -> Array:
    return X.toarray() if sparse.issparse(X) else X


def row_blocks(n_rows: int, size: int) -> list[slice]:
    """Consecutive blocks. They do not depend on the number of threads, so neither does rounding."""
    return [slice(start, start + size) for start in range(0, n_rows, size)]


class Lasso:
    """A dictionary made ready for coding. Its methods do not check their input."""

    def __init__(self, dictionary: Array) -> None:
        self.n_atoms, n_features = dictionary.shape
        if self.n_atoms > MAX_ATOMS:
            raise ValueError(f"The dictionary has {self.n_atoms} atoms; the limit is {MAX_ATOMS}.")
        self.rank = min(dictionary.shape)
        self.lengths = row_lengths(dictionary)
        self.lengths[self.lengths == 0] = 1.0
        self.lengths[np.abs(self.lengths - 1) < 1e-14] = 1.0
        self.has_unit_atoms = bool((self.lengths == 1).all())
        self.atoms = np.zeros((self.n_atoms + -self.n_atoms % ATOM_BLOCK, n_features))
        self.atoms[: self.n_atoms] = dictionary / self.lengths[:, None]
        self.gram = aligned_zeros((len(self.atoms),) * 2)
        np.matmul(self.atoms, self.atoms.T, out=self.gram)
        self.gram32 = aligned_zeros(self.gram.shape, np.float32)
        self.gram32[:] = self.gram
        self.per_thread = threading.local()
        self.block_rows = int(np.clip(2**31 // self.atoms.size, 16, 256))

    def codes(
        self, X: Matrix, weights: Array, start: Array | None = None, n_jobs: int | None = None
    ) -> Array:
        """The codes of all rows."""
        by_signal = np.ndim(weights) == 2 and len(weights) > 1

        def solve_block(rows: slice, correlations: Array, codes: Array) -> int:
            block_weights = weights[rows] if by_signal else weights
            return self.solve(
                correlations, block_weights, codes, None if start is None else start[rows]
            )

        codes = np.empty((X.shape[0], self.n_atoms))
        self.by_blocks(solve_block, X, n_jobs, codes)
        return codes

    def by_blocks(
        self,
        solve_block: Callable[[slice, Array, Array], int],
        X: Matrix,
        n_jobs: int | None,
        out: Array | None,
    ) -> None:
        """Call `solve_block(rows, correlations, codes)`, which fills codes and counts failures."""
        n_rows = X.shape[0]

        def task(rows: slice) -> int:
            correlations = np.ascontiguousarray(X[rows] @ self.atoms.T)
            codes = np.empty((len(correlations), self.n_atoms)) if out is None else out[rows]
            return solve_block(rows, correlations, codes)

        if failures := sum(thread_map(task, row_blocks(n_rows, self.block_rows), n_jobs)):
            warn(
                f"The lasso did not reach its optimum for {failures} of {n_rows} signals: the "
                "atoms they use are almost linearly dependent. Larger weights will avoid this."
            )

    def solve(self, correlations: Array, weights: Array, codes: Array, start: Array | None) -> int:
        """Overwrite `codes`, and return how many rows fell short of the optimum."""
        with np.errstate(over="ignore"):
            weights = np.ascontiguousarray(np.atleast_2d(weights / self.lengths))
            if start is not None and not self.has_unit_atoms:
                start = start * self.lengths
        converged = np.empty(len(codes), bool)
        # Numba would compile again for an array that is read-only or strided.
        starts = codes[:0] if start is None else np.require(start, requirements=["C", "W", "A"])
        problem = (self.gram, self.gram32, correlations, weights, starts, codes, converged)
        if not hasattr(self.per_thread, "scratch"):
            self.per_thread.scratch = workspace(len(self.atoms), self.rank)
        row = 0
        while row < len(codes):
            stop_if_cancelled()
            row = solve_rows(*problem, row, self.per_thread.scratch)
        if not self.has_unit_atoms:
            with np.errstate(over="ignore"):
                codes /= self.lengths
        if not (self.has_unit_atoms and converged.all()) and not np.isfinite(codes).all():
            raise ValueError("The codes overflow. Rescale X and the dictionary to similar sizes.")
        return int(np.sum(~converged))
