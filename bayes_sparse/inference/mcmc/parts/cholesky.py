"""Dense Cholesky factors L, stored by rows that lie `pitch` apart, and solves with them.

A small factor grows a row at a time. A large one is left to LAPACK, whose blocked algorithm repays
the cost of the call.
"""

import math
from functools import cache

import numpy as np
from numba.extending import get_cython_function_address

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints, Struct, at, call_at
from bayes_sparse.inference.mcmc.parts.vectors import add_multiple, dot


@routine
def solve_lower(root: Floats, pitch: int, x: Floats, size: int) -> None:
    """Replace x by L⁻¹x."""
    for i in range(size):
        x[i] = (x[i] - dot(at(root, i * pitch), x, i)) / root[i * pitch + i]


@routine
def solve_upper(root: Floats, pitch: int, x: Floats, size: int) -> None:
    """Replace x by L⁻ᵀx."""
    for i in range(size - 1, -1, -1):
        x[i] /= root[i * pitch + i]
        add_multiple(at(root, i * pitch), -x[i], x, i)


@routine
def extend_root(root: Floats, pitch: int, i: int, ridge: float) -> None:
    """Turn row i of a positive semidefinite matrix into L's, given L's earlier rows.

    `ridge` is added to the diagonal entry. Rounding never takes the squared pivot below it.
    """
    row = at(root, i * pitch)
    solve_lower(root, pitch, row, i)
    row[i] = math.sqrt(ridge + max(row[i] - dot(row, row, i), 0.0))


class Lapack(Struct):
    """The routines' addresses, and room for their arguments, which Fortran takes by reference."""

    potrf: int
    trsm: int
    letters: Ints
    sizes: Ints
    one: Floats


def new_lapack() -> Lapack:
    """One for each thread."""
    letters = [ord(letter) for letter in "URNT"]
    return Lapack(**_addresses(), letters=letters, sizes=np.zeros(3), one=np.ones(1))


@cache
def _addresses() -> dict[str, int]:
    return {
        "potrf": get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf"),
        "trsm": get_cython_function_address("scipy.linalg.cython_blas", "dtrsm"),
    }


@routine
def cholesky(lapack: Lapack, matrix: Floats, size: int) -> bool:
    """Replace a matrix's lower triangle by its factor. False if it is not positive definite."""
    order, status = lapack.sizes, at(lapack.sizes, 1)
    order[0], status[0] = size, 0
    if size:
        call_at(lapack.potrf, lapack.letters, order, matrix, order, status)
    return status[0] == 0


@routine
def solve_triangular(
    lapack: Lapack, root: Floats, size: int, sides: Floats, width: int, transposed: bool
) -> None:
    """Replace `sides` (size, width) by L⁻¹ sides, or by L⁻ᵀ sides."""
    upper, right, no = lapack.letters, at(lapack.letters, 1), at(lapack.letters, 2)
    order, columns, form = lapack.sizes, at(lapack.sizes, 1), at(no, int(transposed))
    order[0], columns[0] = size, width
    trsm, one = lapack.trsm, lapack.one
    if size:
        call_at(trsm, right, upper, form, no, columns, order, one, root, order, sides, columns)
