"""The variables of a MATLAB file, up to format 7."""

import io
import math
import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Matrix
from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Request
from bayes_sparse.io.npz import checked_sparse

T = TypeVar("T")
_MAYBE_SPARSE = ("sparse", "logical")


def is_matlab(content: bytes) -> bool:
    return content.startswith(b"MATLAB ") and content[126:128] in (b"IM", b"MI")


def read_variables(content: bytes, request: Request) -> dict[str, Matrix]:
    from scipy.io import matlab

    if content.startswith(b"MATLAB 7.3"):
        raise ValueError("MATLAB's 7.3 format is not supported. Use save(file, ..., '-v7').")
    streams = _call(matlab.varmats_from_mat, io.BytesIO(content))
    headers = [_call(_header, stream) for name, stream in streams if name]
    declared = [header for header in headers if header]
    if opaque := len(headers) - len(declared):
        request.warn(
            f"Left out {opaque} of its variables: only MATLAB reads its strings, tables and other "
            "objects. To use one, save it after cellstr or table2array."
        )
    # A logical matrix may be sparse. If it is dense, the format holds it to 4 GiB.
    cells = sum(math.prod(shape) for _, shape, kind in declared if kind not in _MAYBE_SPARSE)
    # Whole numbers may be stored in one byte each, and become eight.
    limits.check_unpacked(cells, len(content), working_copies=10)
    for _, shape, kind in declared:
        if kind in _MAYBE_SPARSE:
            limits.check_features(max(shape))
    names = [name for name, _, kind in declared if kind not in ("struct", "object", "function")]
    variables = _call(matlab.loadmat, io.BytesIO(content), variable_names=names)
    plain = {name: _plain(variables[name]) for name in names if name in variables}
    return {name: value for name, value in plain.items() if value is not None}


def _header(variable: io.BytesIO) -> tuple[str, tuple[int, ...], str] | None:
    """The name, shape and class of one variable. A string or a table has no shape."""
    from scipy.io import matlab

    try:
        name, shape, kind = matlab.whosmat(variable)[0]
    except TypeError:
        return None
    return name, shape, kind


def _call(function: Callable[..., T], stream: io.BytesIO, **options: object) -> T:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Repeated names, and coming changes of sparse class.
            return function(stream, **options)
    except Exception as error:  # SciPy raises nearly anything on a damaged file.
        raise ValueError(f"it is truncated or damaged ({error}). Copy or save it again.") from error


def _plain(value: Matrix) -> Matrix | None:
    """Numbers, text or a sparse matrix. A cell array counts if each cell holds one value."""
    if sparse.issparse(value):
        value = value.tocsc()
        return checked_sparse("csc", (value.data, value.indices, value.indptr), value.shape)
    if not isinstance(value, np.ndarray):
        return None
    if value.dtype.kind == "U":
        return np.strings.rstrip(value)  # The rows of a character matrix are padded.
    if value.dtype.kind != "O":
        return value
    cells = value.ravel().tolist()
    if all(getattr(cell, "dtype", None) is not None and cell.size <= 1 for cell in cells):
        items = np.array([cell.item() if cell.size else "" for cell in cells])
        return items.reshape(value.shape) if items.dtype.kind in "biufU" else None
    return None
