"""The public data sets of docs/data.md, read without the package's own readers."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import io, sparse
from sklearn.datasets import (
    load_breast_cancer,
    load_digits,
    load_svmlight_file,
    load_svmlight_files,
)
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from bayes_sparse._runtime.arrays import Array, Matrix

TASKS = (
    "heart_scale",
    "breast cancer",
    "colon",
    "ALLAML",
    "Haxby face/house",
    "Haxby cat/scissors",
    "BASEHOCK TF-IDF",
    "BASEHOCK counts",
    "polarity",
)


@dataclass(frozen=True)
class Fold:
    X_train: Matrix
    y_train: Array
    X_test: Matrix
    y_test: Array
    groups: Array | None = None


def usps(folder: Path, part: str) -> tuple[Array, Array]:
    """Images (n, 16, 16) and digits of the "train" or "test" part."""
    table = np.loadtxt(folder / f"usps/zip.{part}.gz")
    return table[:, 1:].reshape(-1, 16, 16), table[:, 0].astype(int)


def letters(folder: Path) -> tuple[Array, Array]:
    """Images (n, 16, 8) and their letters."""
    with gzip.open(folder / "letters/letter.data.gz", "rt") as lines:
        rows = [line.split() for line in lines]
    pixels = np.array([row[6:] for row in rows], dtype=np.uint8)
    return pixels.reshape(-1, 16, 8), np.array([row[1] for row in rows])


def faces(folder: Path) -> tuple[Array, Array]:
    """Images (400, 32, 32) and people."""
    X, y = _matlab(folder / "faces/ORL.mat")
    return X.reshape(-1, 32, 32).transpose(0, 2, 1), y


def folds(folder: Path, task: str) -> Iterator[Fold]:
    """The training and test parts of one binary task."""
    if task == "polarity":
        files = [str(folder / f"text/polarity.{part}.svm.gz") for part in ("train", "test")]
        X, y, X_test, y_test = load_svmlight_files(files, zero_based=False)
        yield Fold(_narrow_indices(X), y, _narrow_indices(X_test), y_test)
        return
    if task.startswith("Haxby"):
        X, y, run = _haxby(folder, task.split()[1].split("/"))
        splits = [(run % 4 != k, run % 4 == k) for k in range(4)]
    else:
        X, y = _whole(folder, task)
        splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    for train, test in splits:
        X_train, X_test = X[train], X[test]
        if task != "BASEHOCK counts":
            step = TfidfTransformer(sublinear_tf=True) if sparse.issparse(X) else StandardScaler()
            X_train, X_test = step.fit_transform(X_train), step.transform(X_test)
        groups = run[train] if task == "Haxby cat/scissors" else None
        yield Fold(X_train, y[train], X_test, y[test], groups)


def _narrow_indices(X: Matrix) -> Matrix:
    # liblinear refuses 64-bit indices.
    return sparse.csr_matrix(
        (X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape
    )


def _matlab(path: Path) -> tuple[Array, Array]:
    content = io.loadmat(path)
    return content["X"].astype(float), content["Y"].ravel()


def _whole(folder: Path, task: str) -> tuple[Matrix, Array]:
    if task == "breast cancer":
        return load_breast_cancer(return_X_y=True)
    if task == "heart_scale":
        X, y = load_svmlight_file(str(folder / "small/heart_scale"))
        return X.toarray(), y
    if task.startswith("BASEHOCK"):
        X, y = _matlab(folder / "text/BASEHOCK.mat")
        return sparse.csr_matrix(X), y
    return _matlab(folder / f"microarray/{task}.mat")


def _haxby(folder: Path, conditions: list[str]) -> tuple[Array, Array, Array]:
    with np.load(folder / "fmri/haxby_slice.npz") as content:
        X, y, run = content["X"].astype(float), content["y"], content["run"]
    for number in np.unique(run):
        X[run == number] = StandardScaler().fit_transform(X[run == number])
    keep = np.isin(y, conditions)
    return X[keep], y[keep], run[keep]


def many_classes(folder: Path, name: str) -> tuple[Array, Array]:
    """Features and labels of "lymphoma", "Isolet" or "digits"."""
    if name == "digits":
        return load_digits(return_X_y=True)
    return _matlab(folder / f"{'speech' if name == 'Isolet' else 'microarray'}/{name}.mat")


def genotypes(folder: Path) -> Array:
    """574 people's standardised genotypes at 1001 neighbouring sites."""
    with np.load(folder / "genotypes/N3finemapping.npz") as content:
        return StandardScaler().fit_transform(content["X"])


def autoregressive(rng: np.random.Generator, n: int, p: int, correlation: float) -> Array:
    """Standard Normal columns, each with this correlation to the one before."""
    X = rng.standard_normal((p, n))
    for j in range(1, p):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    return np.ascontiguousarray(X.T)


def planted(rng: np.random.Generator, X: Array, n_classes: int, active: int) -> tuple[Array, Array]:
    """Labels from a softmax of a few columns, and those columns."""
    columns = rng.choice(X.shape[1], active, replace=False)
    scores = X[:, columns] @ rng.standard_normal((active, n_classes))
    return (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), columns
