"""Arrays from NumPy files that cannot be trusted: sizes are checked first, and pickle refused."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.memory import describe_bytes
from bayes_sparse.io import limits
from bayes_sparse.io.dataset import quoted

ZIP_MAGIC = b"PK\x03\x04"
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, UnicodeError, OverflowError)


@contextmanager
def open_archive(stream: IO[bytes], *, working_copies: float = 1) -> Iterator[zipfile.ZipFile]:
    """A ZIP archive whose declared sizes are within the limits. Damage becomes a ValueError."""
    packed_size = stream.seek(0, 2)
    try:
        with zipfile.ZipFile(stream) as archive:
            if any(member.header_offset < 0 for member in archive.infolist()):
                raise zipfile.BadZipFile("part of it is missing")
            size = sum(member.file_size for member in archive.infolist())
            limits.check_unpacked(size, packed_size, working_copies=working_copies)
            yield archive
    # RuntimeError is how zipfile reports encryption and unknown compression.
    except (*_DAMAGE, EOFError, OSError, RuntimeError) as error:
        raise ValueError(f"it is truncated or damaged ({error}). Copy or save it again.") from error


def read_member(archive: zipfile.ZipFile, name: str) -> Array:
    """The array stored under `name`."""
    member = archive.getinfo(f"{name}.npy")
    with archive.open(member) as stream:
        return read_array(stream, member.file_size, name)


def read_array(stream: IO[bytes], size: int, name: str) -> Array:
    """The array in an NPY stream of `size` bytes."""
    try:
        old = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(f"the array {quoted(name)} is damaged ({error}).") from error
    if dtype.hasobject:
        raise PickledArray(
            f"the array {quoted(name)} holds pickled Python objects, and unpickling can run code. "
            "Save it again after .astype(str) or .astype(float)."
        )
    # An empty axis must not hide a huge one.
    declared = math.prod(max(1, length) for length in shape) * max(1, dtype.itemsize)
    if declared > (size if all(shape) else limits.EXPANSION_ALLOWANCE):
        raise ValueError(
            f"the array {quoted(name)} declares the shape {shape}, or {describe_bytes(declared)}, "
            f"but holds {describe_bytes(size)}. The file is truncated or damaged."
        )
    stream.seek(0)
    try:
        return npy.read_array(stream, allow_pickle=False)
    except ValueError as error:
        raise ValueError(f"the array {quoted(name)} is truncated ({error}).") from error


class PickledArray(ValueError):
    """An array of Python objects, which is never loaded."""


def checked_sparse(kind: str, parts: tuple[Array, Array, Array], shape: tuple[int, int]) -> Matrix:
    """A CSR or CSC matrix from (data, indices, indptr), with every index inside `shape`."""
    data, indices, starts = parts
    limits.check_features(max(shape))
    outer, inner = shape if kind == "csr" else shape[::-1]
    # SciPy's own check skips an empty matrix, and its kernels trust what they are given.
    if not (
        indices.dtype.kind == starts.dtype.kind == "i"
        and data.dtype.kind in "biuf"
        and data.ndim == 1
        and indices.shape == data.shape
        and starts.shape == (outer + 1,)
        and starts[0] == 0
        and starts[-1] == data.size
        and np.all(starts[1:] >= starts[:-1])
        and np.all((indices >= 0) & (indices < inner))
    ):
        raise ValueError(f"its sparse matrix has indices that do not fit the shape {shape}.")
    return (sparse.csr_matrix if kind == "csr" else sparse.csc_matrix)(parts, shape=shape)


def starts_with_manifest(start: bytes) -> bool:
    """Whether these are the first bytes of a model file, whose first member is its manifest."""
    return start.startswith(ZIP_MAGIC) and start[30:].startswith(b"manifest.npy")
