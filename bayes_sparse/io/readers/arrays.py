"""Data sets held as named arrays: NPZ and MATLAB files."""

import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.features.missing import are_missing
from bayes_sparse.io import limits, study
from bayes_sparse.io import names as words
from bayes_sparse.io.dataset import Dataset, Layout, Request, first_few, quoted, some
from bayes_sparse.io.labels import whole_if_possible
from bayes_sparse.io.npz import PickledArray, checked_sparse, read_member
from bayes_sparse.io.readers.cells import IMPUTE_HINT

_MATRIX_NAMES = ("x", "data", "features", "fea", "images")
_FEATURE_NAMES = ("feature_names", "featurenames", "genes", "vocabulary", "columns")
_SPARSE_PARTS = (
    "format",
    "shape",
    "data",
    "indices",
    "indptr",
    "offsets",
    "row",
    "col",
    "coords",
    "_is_array",
)


def npz_variables(
    archive: zipfile.ZipFile, stream: IO[bytes], request: Request
) -> dict[str, Matrix]:
    """Every array, with the parts written by `scipy.sparse.save_npz` joined into one "X"."""
    variables = {}
    for member in archive.namelist():
        if member.endswith(".npy"):
            name = member.removesuffix(".npy")
            try:
                variables[name] = read_member(archive, name)
            except PickledArray as error:
                needed = name in (request.label, request.groups, request.matrix)
                if needed or name.casefold() in _MATRIX_NAMES or words.label_by_name([name]):
                    raise
                request.warn(f"Left out one array: {error}")
    if {"data", "shape"} <= variables.keys() and variables.keys() & {"indptr", "format"}:
        parts = {name: variables.pop(name) for name in _SPARSE_PARTS if name in variables}
        variables["X"] = _sparse_matrix(parts, stream)
    return variables


def _sparse_matrix(parts: dict[str, Array], stream: IO[bytes]) -> Matrix:
    """SciPy's own reading, after the checks of sizes and indices that it leaves out."""
    shape, data = parts["shape"], parts["data"]
    if shape.shape != (2,) or shape.dtype.kind not in "iu" or shape.min() < 0:
        raise ValueError("its sparse matrix has no valid shape.")
    limits.check_features(int(shape.max()))
    kind = "".join(_text(parts.get("format", np.array("csr"))).ravel())
    try:
        if kind in ("csr", "csc"):
            return checked_sparse(
                kind, (data, parts["indices"], parts["indptr"]), (*shape.tolist(),)
            )
        if kind == "bsr":
            rows, columns = (shape // np.maximum(data.shape[1:], 1)).tolist()
            blocks = (np.ones(len(data)), parts["indices"], parts["indptr"])
            checked_sparse("csr", blocks, (rows, columns))
        stream.seek(0)
        return sparse.load_npz(stream)
    except (KeyError, TypeError, NotImplementedError, ZeroDivisionError) as error:
        raise ValueError(f"its sparse matrix is damaged ({error}).") from error


def read_arrays(variables: Mapping[str, Matrix], request: Request) -> Dataset:
    if request.ignore or request.categories:
        raise ValueError("--ignore and --category apply to tables only.")
    like = request.like or Layout()
    matrix_name = _matrix_name(variables, request)
    X = variables[matrix_name]
    vectors = {
        name: value.ravel()
        for name, value in variables.items()
        if name != matrix_name and _is_vector(value)
    }
    index = words.NameIndex(list(vectors))

    def chosen(asked: str | None, saved: str | None, option: str) -> str | None:
        j = index.require(asked, option, "vector") if asked else index.find(saved)
        return None if j is None else index.names[j]

    groups = chosen(request.groups, like.groups, "--groups")
    offset = chosen(request.offset, like.offset, "--offset")
    places = study.located(request, index, lambda name, flag: index.require(name, flag, "vector"))
    of_study = {role: index.names[j] for role, j in places.items()}
    wanted = {role: name for role, name in of_study.items() if study.is_wanted(role, request)}
    id = chosen(request.id, like.id, "--id") or next(filter(words.is_id_name, vectors), None)
    label = chosen(request.label, like.label, "--label")
    if label is None and request.wants_labels:
        label = _guessed_label(
            {k: v for k, v in vectors.items() if k not in (groups, id, offset, *of_study.values())},
            X,
        )
        request.note(f"Features are in {quoted(matrix_name)} and labels in {quoted(label)}.")

    transposed = request.samples_in_columns or _has_samples_last(X, vectors.get(label or ""), like)
    if transposed:
        request.note("Samples are in columns.")
        X = X.T if X.ndim == 2 else np.moveaxis(X, -1, 0)
    if id is not None and request.id is None and len(vectors[id]) != X.shape[0]:
        id = None
    used = list(filter(None, (label, groups, id, offset, *wanted.values())))
    for name in used:
        if len(vectors[name]) != X.shape[0]:
            raise ValueError(
                f"{quoted(name)} has {len(vectors[name]):,} values, but {quoted(matrix_name)} "
                f"has {X.shape[0]:,} samples."
            )
    if request.drop_unlabelled and label and request.wants_labels:
        rows = request.labelled_rows(~_absent(vectors[label]))
        X = X.tocsr()[rows] if sparse.issparse(X) else X[rows]
        vectors |= {name: vectors[name][rows] for name in used}
    names = next((v for k, v in vectors.items() if k.casefold() in _FEATURE_NAMES), None)
    has_names = names is not None and X.shape[1:] == names.shape
    data = Dataset(
        checked_matrix(X, matrix_name, request),
        y=_labels(vectors[label], label) if label and request.wants_labels else None,
        ids=_labels(vectors[id], id).astype(str) if id else None,
        groups=_labels(vectors[groups], groups) if groups else None,
        feature_names=words.made_distinct(_text(names).tolist()) if has_names else None,
        offset=_labels(vectors[offset], offset).astype(float) if offset else None,
        _layout=Layout(
            label=label, id=id, groups=groups, offset=offset, samples_in_columns=transposed
        ),
    )
    values = {role: _labels(vectors[name], name) for role, name in wanted.items()}
    return study.with_roles(data, values, of_study)


def _is_vector(value: Matrix) -> bool:
    return (
        not sparse.issparse(value)
        and value.dtype.kind in "biufUS"
        and (value.ndim == 1 or (value.ndim == 2 and 1 in value.shape))
    )


def _matrix_name(variables: Mapping[str, Matrix], request: Request) -> str:
    matrices = [k for k, v in variables.items() if 2 <= v.ndim <= 4 and v.dtype.kind in "biuf"]
    if request.matrix is not None:
        return matrices[words.NameIndex(matrices).require(request.matrix, "--matrix", "matrix")]
    candidates = [name for name in matrices if name.casefold() in _MATRIX_NAMES]
    candidates = candidates or [name for name in matrices if not _is_vector(variables[name])]
    if len(candidates) == 1:
        return candidates[0]
    held = first_few([f"{quoted(k)} {v.shape}" for k, v in variables.items()], 10) or "nothing"
    problem = (
        "name the features with --matrix" if candidates else "none is a matrix of real numbers"
    )
    raise ValueError(f"it holds {held}; {problem}.")


def _guessed_label(vectors: Mapping[str, Array], X: Matrix) -> str:
    names = list(vectors)
    candidates = [names[j] for j in words.label_by_name(names)]
    candidates = candidates or [name for name in names if len(vectors[name]) == X.shape[0]]
    if len(candidates) != 1:
        among = f" among {some(candidates or names)}" if names else ""
        raise ValueError(
            f"cannot find the labels{among}. Name their array with --label, or give a file of "
            "labels with --label-file."
        )
    return candidates[0]


def _has_samples_last(X: Matrix, labels: Array | None, like: Layout) -> bool:
    if X.shape[0] == X.shape[-1]:
        return like.samples_in_columns
    if labels is not None:
        return bool(len(labels) == X.shape[-1])
    return like.samples_in_columns and (X.ndim > 2 or X.shape[0] == like.n_features)


def checked_matrix(X: Matrix, name: str, request: Request) -> Matrix:
    if 0 in X.shape:
        raise ValueError(f"{quoted(name)} is empty: its shape is {X.shape}.")
    if sparse.issparse(X):
        X = sparse.csr_matrix(X, dtype=np.float64)
    elif X.ndim == 2:
        limits.require_reading_memory(8 * X.size + X.nbytes)
        X = np.ascontiguousarray(X, dtype=np.float64)
    values = X.data if sparse.issparse(X) else X
    bad = np.isinf(values) if request.allow_missing else ~np.isfinite(values)
    if bad.any():
        k = int(np.argmax(bad))
        if sparse.issparse(X):
            row, column = int(np.searchsorted(X.indptr, k, side="right")) - 1, X.indices[k]
        else:
            row, column = divmod(k, X[0].size)
        place = f"row {row + 1}, column {column + 1} of {quoted(name)} ({bad.sum():,} in all)"
        if np.isinf(values.flat[k]):
            raise ValueError(f"infinite value at {place}.")
        raise ValueError(f"missing value at {place}. {IMPUTE_HINT}")
    return X


def _labels(vector: Array, name: str) -> Array:
    if (absent := _absent(vector)).any():
        raise ValueError(f"{quoted(name)} has no value for sample {np.argmax(absent) + 1}.")
    return _text(vector) if vector.dtype.kind in "US" else whole_if_possible(vector)


def _absent(vector: Array) -> Array:
    return are_missing(_text(vector)) if vector.dtype.kind in "US" else ~np.isfinite(vector)


def _text(vector: Array | None) -> Array:
    vector = np.asarray(vector)
    if vector.dtype.kind == "S":
        return np.strings.decode(vector, "utf-8", "replace")
    return vector.astype(str)
