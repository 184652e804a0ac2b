"""Which features matter: none, a few, many, or a pair that nearly cancels."""

import numpy as np
from numpy.random import Generator

from benchmarks.audit.case import Array, Columns, Effects

KINDS = {"none": 0.2, "few": 0.5, "many": 0.18, "pair": 0.12}
PAIR_CORRELATION = 0.985
FEWEST_ENTRIES = 10  # An active sparse column is in at least this many training rows.


def standardised(X: Array, n_train: int) -> Array:
    spread = X[:n_train].std(axis=0)
    return (X - X[:n_train].mean(axis=0)) / np.where(spread > 0, spread, 1)


def draw_effects(rng: Generator, columns: Columns) -> Effects:
    kind, X, n = rng.choice(list(KINDS), p=list(KINDS.values())), columns.numbers, columns.n_train
    if kind == "none":
        return Effects("no effect", np.zeros(0, int), np.zeros((len(X), 0)))
    entries = np.bincount(columns.feature, np.count_nonzero(X[:n], axis=0))
    usable = np.flatnonzero(entries >= min(FEWEST_ENTRIES, entries.max()))
    if kind == "pair" and columns.table is None and not columns.is_sparse:
        active = _close_pair(rng, columns)
        pair = standardised(X[:, active], n)
        parts = pair * [1, -np.sign(pair[:, 0] @ pair[:, 1])]
        description = "a pair that cancels"
    else:
        count = rng.integers(10, 30) if kind == "many" else rng.integers(1, 6)
        active = rng.choice(usable, min(count, max(1, 2 * len(usable) // 3)), replace=False)
        blocks = [X[:, columns.feature == j] for j in active]
        parts = np.column_stack([block @ rng.standard_normal(block.shape[1]) for block in blocks])
        parts = standardised(parts, n) * rng.standard_normal(len(active))
        description = f"{len(active)} effects"
    return Effects(description, active, parts / parts[:n].sum(axis=1).std())


def _close_pair(rng: Generator, columns: Columns) -> Array:
    """Real columns offer their nearest to PAIR_CORRELATION. A made-up one is rewritten to it."""
    X, n = columns.numbers, columns.n_train
    Z = standardised(X, n)
    if columns.is_real:
        r = np.abs(Z[:n].T @ Z[:n]) / n
        distance = np.where(r < 0.995, np.abs(r - PAIR_CORRELATION), np.inf)
        return np.array(np.unravel_index(distance.argmin(), r.shape))
    first, second = rng.choice(X.shape[1], 2, replace=False)
    noise = np.sqrt(1 - PAIR_CORRELATION**2) * rng.standard_normal(len(X))
    X[:, second] = PAIR_CORRELATION * Z[:, first] + noise
    return np.array([first, second])
