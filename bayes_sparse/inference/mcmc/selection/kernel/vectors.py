"""Loops over bare arrays."""

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at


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
    found = 0.0
    for i in range(count):
        found += a[i] * b[i]
    return found


@routine
def total(x: Floats, count: int) -> float:
    found = 0.0
    for i in range(count):
        found += x[i]
    return found


@routine
def solve_lower(root: Floats, pitch: int, x: Floats, size: int) -> None:
    """Replace x by root⁻¹ x. The rows of `root` lie `pitch` apart."""
    for c in range(size):
        x[c] = (x[c] - dot(at(root, c * pitch), x, c)) / root[c * pitch + c]


@routine
def solve_upper(root: Floats, pitch: int, x: Floats, size: int) -> None:
    """Replace x by root⁻ᵀ x."""
    for c in range(size - 1, -1, -1):
        x[c] /= root[c * pitch + c]
        add_multiple(at(root, c * pitch), -x[c], x, c)
