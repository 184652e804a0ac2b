"""The features of a case: made up, or a random part of a real data set."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import io, sparse
from sklearn.datasets import load_svmlight_file

from benchmarks.audit.case import Array, Columns

HELD_OUT_ROWS = 400
# The ranges of rows and of columns, and how often each shape is drawn.
SHAPES = {
    "small": ((80, 800), (6, 40), 0.25),
    "tall": ((600, 3000), (4, 30), 0.25),
    "square": ((120, 400), (30, 120), 0.22),
    "wide": ((100, 250), (250, 600), 0.18),
    "very wide": ((60, 150), (1000, 2000), 0.1),
}


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _shape(rng: Generator) -> tuple[int, int]:
    shapes = list(SHAPES.values())
    rows, columns, _ = shapes[rng.choice(len(shapes), p=[shape[2] for shape in shapes])]
    return round(log_uniform(rng, *rows)), round(log_uniform(rng, *columns))


def _plain(description: str, X: Array, n: int, **flags: bool) -> Columns:
    return Columns(f"{n}×{X.shape[1]} {description}", X, n, np.arange(X.shape[1]), **flags)


def independent(rng: Generator) -> Columns:
    n, p = _shape(rng)
    units = 10 ** rng.uniform(-2, 3, p)
    X = rng.standard_normal((n + HELD_OUT_ROWS, p)) + rng.uniform(-5, 5, p)
    return _plain("independent columns in odd units", X * units, n)


def correlated(rng: Generator) -> Columns:
    (n, p), r = _shape(rng), rng.choice([0.5, 0.8, 0.95])
    X = rng.standard_normal((n + HELD_OUT_ROWS, p))
    for j in range(1, p):
        X[:, j] = r * X[:, j - 1] + np.sqrt(1 - r**2) * X[:, j]
    return _plain(f"AR({r}) columns", X, n)


def near_copies(rng: Generator) -> Columns:
    (n, p), r = _shape(rng), rng.choice([0.98, 0.997, 0.9997])
    shared, own = rng.standard_normal((2, n + HELD_OUT_ROWS, p))
    X = np.sqrt(r) * shared[:, np.arange(p) // 3] + np.sqrt(1 - r) * own
    return _plain(f"columns in threes correlated at {r}", X, n)


def heavy_tailed(rng: Generator) -> Columns:
    n, p = _shape(rng)
    if rng.random() < 0.5:
        return _plain("Student-t(3) columns", rng.standard_t(3, (n + HELD_OUT_ROWS, p)), n)
    return _plain("log-normal columns", rng.lognormal(3, 1.2, (n + HELD_OUT_ROWS, p)), n)


def indicators(rng: Generator) -> Columns:
    n, p = _shape(rng)
    X = rng.random((n + HELD_OUT_ROWS, p)) < rng.uniform(0.02, 0.2, p)
    return _plain("indicators", X * 1.0, n, is_sparse=True)


def categories(rng: Generator) -> Columns:
    sizes = [round(log_uniform(rng, *limits)) for limits in ((2, 5), (3, 30), (10, 500))]
    n = max(round(log_uniform(rng, 200, 1000)), 4 * max(sizes))
    numbers = rng.standard_normal((n + HELD_OUT_ROWS, rng.integers(2, 10)))
    table, blocks = pd.DataFrame(numbers).add_prefix("x"), list(numbers.T[:, :, None])
    for k, size in enumerate(sizes):
        codes = rng.choice(size, len(table), p=rng.dirichlet(np.full(size, 5.0)))
        table[f"c{k}"] = [f"level {code}" for code in codes]
        blocks.append(np.eye(size)[codes])
    feature = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
    description = f"{n} rows of {numbers.shape[1]} numbers and categories of {sizes} levels"
    return Columns(description, np.hstack(blocks), n, feature, table)


def _real(rng: Generator, name: str, X: Array, n: int, is_sparse: bool = False) -> Columns:
    """Held-out rows repeat where there are too few, and each copy gets its own outcome."""
    order = rng.permutation(len(X))
    X = X[np.append(order[:n], np.resize(order[n:], HELD_OUT_ROWS))].astype(float)
    return _plain(name, X[:, np.ptp(X[:n], axis=0) > 0], n, is_sparse=is_sparse, is_real=True)


@cache
def _read(path: Path) -> Array:
    if path.suffix == ".gz":
        return sparse.csr_array(load_svmlight_file(str(path))[0])
    return (np.load if path.suffix == ".npz" else io.loadmat)(path)["X"]


def genotypes(rng: Generator, data: Path) -> Columns:
    X, p = _read(data / "genotypes/N3finemapping.npz"), rng.integers(60, 400)
    start = rng.integers(X.shape[1] - p)
    return _real(rng, "genotypes", X[:, start : start + p], rng.integers(250, 480))


def expression(rng: Generator, data: Path) -> Columns:
    X = _read(data / f"microarray/{rng.choice(['ALLAML', 'lymphoma'])}.mat")
    genes = rng.choice(X.shape[1], round(log_uniform(rng, 100, 1500)), replace=False)
    return _real(rng, "expression levels", X[:, genes], len(X) * 3 // 4)


def words(rng: Generator, data: Path) -> Columns:
    X, n = _read(data / "text/polarity.train.svm.gz"), rng.integers(300, 1000)
    X = X[rng.choice(X.shape[0], n + HELD_OUT_ROWS, replace=False)]
    commonest = np.argsort(-(X > 0).sum(axis=0), kind="stable")[: rng.integers(300, 2500)]
    return _real(rng, "TF-IDF words", X[:, commonest].toarray(), n, is_sparse=True)


MADE_UP: list[Callable[[Generator], Columns]] = [
    *[independent, correlated, categories] * 2,
    near_copies,
    heavy_tailed,
    indicators,
]
REAL: list[Callable[[Generator, Path], Columns]] = [genotypes, expression, words]


def draw_columns(rng: Generator, data: Path | None) -> Columns | None:
    """None if the columns are real and there is no data folder."""
    kind = rng.integers(len(MADE_UP) + len(REAL))
    if kind < len(MADE_UP):
        return MADE_UP[kind](rng)
    return REAL[kind - len(MADE_UP)](rng, data) if data else None
