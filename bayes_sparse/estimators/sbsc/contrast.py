"""What sets the classes apart, which no class's own dictionary can know.

It is a kernel regression of each class's indicator, with a Gaussian kernel centred on some atoms
of every class. As in a support vector machine, a prediction beyond its target costs nothing.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Annotated

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.cluster import Rows
from bayes_sparse._runtime.shapes import floats
from bayes_sparse._runtime.threads import stop_if_cancelled, thread_map
from bayes_sparse.estimators.sbsc.embedding import Embedding
from bayes_sparse.inference.coding.dictionary_learning import Codebook
from bayes_sparse.inference.coding.lasso import dense, row_blocks

_CENTRES_PER_ROOT = 14  # Of the number of rows. The cost is rows × centres².
_MOST_ENTRIES = 2**24  # Of the centres.
_MOST_ROWS = 20_480  # Their kernel matrix takes 160 MiB.
_SHARPNESS = 1.5  # The kernel is exp(this × (cosine − 1)).
_RIDGE = 0.03
_ROUNDING = 1e-7
_ROUNDS = 8  # Held-out loss gained little from more.
_TILE = 512
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Contrast:
    """It takes embedded rows, and undoes their whitening: it then errs less like the coders."""

    unwhiten: Embedding
    centres: Annotated[Array, floats("centres", "features")]  # Already unwhitened.
    weights: Annotated[Array, floats("centres", "classes")]
    intercepts: Annotated[Array, floats("classes")]

    def __call__(self, X: Matrix) -> Array:
        """(n_samples, n_classes): 1 or more for a row's class, and 0 or less for the others."""
        X = self.unwhiten(X)
        blocks = row_blocks(X.shape[0], _TILE // 4)
        parts = [_kernel(X[at], self.centres) @ self.weights for at in blocks]
        return np.concatenate(parts) + self.intercepts

    def with_class(self, at: int, X: Matrix, book: Codebook) -> "Contrast":
        """One more column, from the new class's rows against the old centres. The rest is kept."""
        new, rows = self.unwhiten(centres_of(book, 1.0)), dense(self.unwhiten(X))
        centres, rows = np.vstack([self.centres, new]), np.vstack([self.centres, rows])
        is_new = np.arange(len(rows))[:, None] >= len(self.centres)
        column, intercept = _regress(rows, centres, is_new, None)
        weights = np.insert(np.pad(self.weights, ((0, len(new)), (0, 0))), at, column.T, axis=1)
        return Contrast(self.unwhiten, centres, weights, np.insert(self.intercepts, at, intercept))


def share_of_atoms(n_atoms: int, n_rows: int, n_features: int) -> float:
    """How many of all the classes' atoms can be centres."""
    affordable = _CENTRES_PER_ROOT * np.sqrt(min(n_rows, _MOST_ROWS))
    return min(affordable, _MOST_ENTRIES / n_features, n_atoms) / n_atoms


def centres_of(book: Codebook, share: float) -> Array:
    """The first atoms were chosen to spread out. The most used ones crowd, and did worse."""
    atoms = book.atoms[book.usable] if book.usable.any() else book.atoms
    return atoms[: max(1, round(share * len(atoms)))].copy()


def fit_contrast(
    rows: Rows,
    labels: Array,
    among: Array,
    embedding: Embedding,
    centres: Array,
    seed: int,
    n_jobs: int | None,
) -> Contrast:
    """From a sample of the given embedded rows, where those rows are."""
    sample = np.sort(np.random.default_rng(seed).permutation(among)[:_MOST_ROWS])
    unwhiten = embedding.undone(centres)
    fit = partial(_fit, unwhiten, centres, labels[sample], labels.max() + 1, n_jobs)
    return rows.run([(fit, [sample])])[0]


def _fit(
    unwhiten: Embedding,
    centres: Array,
    labels: Array,
    n_classes: int,
    n_jobs: int | None,
    X: Matrix,
) -> Contrast:
    centres, is_member = unwhiten(centres), labels[:, None] == np.arange(n_classes)
    return Contrast(
        unwhiten, centres, *_regress(unwhiten.on_threads(X, n_jobs), centres, is_member, n_jobs)
    )


def _kernel(X: Matrix, centres: Array) -> Array:
    exponent = np.asarray(X @ centres.T)
    exponent -= 1
    exponent *= _SHARPNESS
    return np.exp(exponent, out=exponent)


def _regress(
    X: Matrix, centres: Array, is_member: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Weights and intercepts, by Nesterov's steps on the squared hinge from least squares."""
    n_rows, kind = X.shape[0], float if X.shape[0] <= _ROWS_AT_ONCE else np.float32
    blocks, tiles = row_blocks(n_rows, _ROWS_AT_ONCE), row_blocks(len(centres), _TILE)
    X, short = X.astype(kind), centres.astype(kind)
    parts = thread_map(lambda rows: _kernel(X[rows], short), blocks, n_jobs)
    mean = sum(thread_map(partial(np.sum, axis=0, dtype=float), parts, n_jobs)) / n_rows
    thread_map(lambda part: np.subtract(part, mean.astype(kind), out=part), parts, n_jobs)
    prior = _RIDGE * np.vstack(thread_map(lambda at: _kernel(centres[at], centres), tiles, n_jobs))
    curvature = prior.copy()

    def add(pair: tuple[slice, slice]) -> None:
        for part in parts:
            curvature[pair] += part[:, pair[0]].T @ part[:, pair[1]]

    pairs = [*combinations(tiles, 2), *zip(tiles, tiles, strict=True)]
    thread_map(add, pairs, n_jobs)
    # This need only bound the true curvature, so it can be raised above its rounding errors.
    curvature[np.diag_indices_from(curvature)] += _ROUNDING * np.trace(curvature)
    factor = cho_factor(curvature.T, lower=True, overwrite_a=True, check_finite=False)

    def gradient(at: Array, k: int) -> Array:
        targets = is_member[blocks[k]]
        shortfall = (targets - at[-1]).astype(kind) - parts[k] @ at[:-1].astype(kind)
        shortfall *= (shortfall >= 0) == targets
        return np.vstack([(shortfall.T @ parts[k]).T, shortfall.sum(axis=0)])

    weights = last = np.zeros((len(centres) + 1, is_member.shape[1]))
    for k in range(_ROUNDS):
        stop_if_cancelled()
        ahead = weights + max(k - 1, 0) / (k + 2) * (weights - last)
        gradients = np.sum(
            thread_map(partial(gradient, ahead), range(len(parts)), n_jobs), 0, float
        )
        step = cho_solve(factor, gradients[:-1] - (ahead[:-1].T @ prior).T, check_finite=False)
        last, weights = weights, ahead + np.vstack([step, gradients[-1] / n_rows])
    return weights[:-1], weights[-1] - mean @ weights[:-1]
