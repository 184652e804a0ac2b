"""Applying a trained SBSC model to rows, in this process or on a Dask worker."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.estimators.sbsc.contrast import Contrast
from bayes_sparse.estimators.sbsc.decision import (
    RESIDUAL,
    DecisionRule,
    class_scores,
    with_contrast,
)
from bayes_sparse.estimators.sbsc.embedding import Embedding
from bayes_sparse.inference.coding.dictionary_learning import Codebook, Coder, encode
from bayes_sparse.inference.coding.lasso import row_blocks

_ROWS_PER_TASK = 2048
_TASKS_AT_ONCE = 128  # Bounds the memory that scores take.


def novelty(scores: Array) -> Array:
    """The share of each sample's squared length that even the best class leaves unexplained."""
    return np.exp(scores[..., RESIDUAL].min(axis=1))


@dataclass(frozen=True)
class Predictor:
    """The fitted state that prediction needs. Its methods take checked rows in the user's units."""

    codebooks: list[Codebook]
    coder: Coder
    rule: DecisionRule
    embedding: Embedding
    contrast: Contrast | None
    n_jobs: int | None

    def summarise(self, X: Matrix, summary: Callable[[Array], Array]) -> Array:
        """`summary` of the scores, which are (n_samples, n_classes, n_scores)."""
        size = _ROWS_PER_TASK * max(1, _TASKS_AT_ONCE // len(self.codebooks))
        batches = row_blocks(X.shape[0], size)
        return np.concatenate([summary(self._scores(X[rows])) for rows in batches])

    def logits(self, X: Matrix) -> Array:
        return self.summarise(X, self.rule.logits)

    def winners(self, X: Matrix) -> Array:
        return self.summarise(X, lambda scores: self.rule.logits(scores).argmax(axis=1))

    def codes(self, X: Matrix, book: Codebook) -> Array:
        X, lengths = self.embedding.with_lengths(X)
        codes = encode(X, book, self.coder, n_jobs=self.n_jobs).codes
        codes *= lengths[:, None]
        return codes

    def winning_codes(self, X: Matrix) -> Array:
        winners = self.winners(X)
        bounds = np.cumsum([0, *(len(book.atoms) for book in self.codebooks)])
        codes = np.zeros((len(winners), bounds[-1]))
        for c in np.unique(winners):
            rows = np.flatnonzero(winners == c)
            codes[rows, bounds[c] : bounds[c + 1]] = self.codes(X[rows], self.codebooks[c])
        return codes

    def _scores(self, X: Matrix) -> Array:
        n_classes, rows = len(self.codebooks), row_blocks(X.shape[0], _ROWS_PER_TASK)
        blocks = thread_map(lambda block: self.embedding(X[block]), rows, self.n_jobs)
        tasks = [(block, book) for block in blocks for book in self.codebooks]
        options = (self.coder, len(self.rule.coefficients))
        parts = thread_map(lambda task: class_scores(*task, *options), tasks, self.n_jobs)
        scores = np.stack([np.concatenate(parts[c::n_classes]) for c in range(n_classes)], axis=1)
        if self.contrast is None:
            return scores
        pieces = [
            block[at] for block in blocks for at in row_blocks(block.shape[0], _ROWS_PER_TASK // 4)
        ]
        return with_contrast(scores, np.concatenate(thread_map(self.contrast, pieces, self.n_jobs)))
