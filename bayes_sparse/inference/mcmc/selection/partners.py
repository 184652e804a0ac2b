"""Pairs of correlated columns, whose effects may cancel and so show only when both are in."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.costs import MATRIX_PRODUCT

PARTNER_CORRELATION = 0.8  # Less correlated columns each show enough of the pair's signal alone.
COPY_CORRELATION = 1 - 1e-6  # Copies, to float32's precision. Their difference explains nothing.
SEARCH_COST = 0.05  # Beyond this, a partner is sought only among nearby columns, as in genomes.
STRIP = 256  # Columns whose correlations with the rest are held at once.


def partners_in_gram(gram: Array, columns: Array) -> Array:
    """For each of these columns, its partner's place among them, or −1."""
    scale, place = np.zeros(len(gram)), np.full(len(gram), -1)
    scale[columns] = 1 / np.sqrt(gram.diagonal()[columns] + 1e-300)
    place[columns] = np.arange(len(columns))
    partners = []
    for start in range(0, len(columns), STRIP):
        some = columns[start : start + STRIP]
        products = gram[some]
        products *= scale
        products *= scale[some, None]
        best = _best(products)
        partners.append(np.where(best < 0, -1, place[best]))
    return np.concatenate([np.zeros(0, int), *partners])


def partners_in_columns(columns: Array, chosen: Array) -> Array:
    """The same for some of the columns (columns, rows) of a design."""
    n, M = len(chosen), columns.shape[1]
    partners, reach = (
        np.full(n, -1),
        int(SEARCH_COST / (MATRIX_PRODUCT * max(M, STRIP) * max(n, 1))),
    )
    if n < 2 or not reach:
        return partners
    unit = np.empty((n, M), np.float32)
    for start in range(0, n, STRIP):
        part = columns[chosen[start : start + STRIP]]
        norms = np.sqrt(np.einsum("ij,ij->i", part, part)) + 1e-300
        np.divide(part, norms[:, None], out=unit[start : start + STRIP], casting="same_kind")
    for start in range(0, n, STRIP):
        low = max(0, start - reach // 2)
        best = _best(unit[start : start + STRIP] @ unit[low : start + STRIP + reach // 2].T)
        partners[start : start + STRIP] = np.where(best < 0, -1, low + best)
    return partners


def _best(correlations: Array) -> Array:
    size = np.abs(correlations, out=correlations)
    size[size > COPY_CORRELATION] = 0
    best = size.argmax(axis=1)
    return np.where(size[np.arange(len(size)), best] > PARTNER_CORRELATION, best, -1)
