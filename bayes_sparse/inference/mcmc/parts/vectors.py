"""Loops over vectors, and over the rows of a sparse matrix."""

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Indices, Ints, Struct


class SparseMatrix(Struct):
    """In compressed rows, as SciPy's CSR."""

    n_rows: int
    starts: Ints
    indices: Indices
    values: Floats


@routine
def copy(source: Floats, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@routine
def fill(target: Floats, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


@routine
def add_multiple(source: Floats, factor: float, target: Floats, count: int) -> None:
    for i in range(count):
        target[i] += factor * source[i]


@routine
def dot(a: Floats, b: Floats, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += a[i] * b[i]
    return result


@routine
def total(x: Floats, count: int) -> float:
    result = 0.0
    for i in range(count):
        result += x[i]
    return result


@routine
def row_dot(matrix: SparseMatrix, row: int, vector: Floats) -> float:
    result, indices, values = 0.0, matrix.indices, matrix.values
    for e in range(matrix.starts[row], matrix.starts[row + 1]):
        result += values[e] * vector[indices[e]]
    return result


@routine
def add_row(matrix: SparseMatrix, row: int, factor: float, target: Floats) -> None:
    indices, values = matrix.indices, matrix.values
    for e in range(matrix.starts[row], matrix.starts[row + 1]):
        target[indices[e]] += factor * values[e]
