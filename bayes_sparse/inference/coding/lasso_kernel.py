"""The compiled active-set solver for many lassos that share one Gram matrix.

For each signal it minimises  ½ sᵀGs − bᵀs + Σ w_j |s_j|.  The atom that violates optimality most
enters, along the direction that keeps the active atoms optimal. An active atom that reaches zero
on the way leaves. An entering atom that depends on the active ones, such as a duplicate, thus
replaces one of them, and the factor never becomes singular.

    G  Gram matrix, unit diagonal     b  correlations, at most 1 in size     w  half the weights
    k  number of active atoms         s  their codes, in the order of `active`
    V  k×k with VᵀV = inverse of G[active, active]; zero outside that corner

V need not be triangular, so every solve is two products with no chain of dependent divisions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import REORDER_SUMS, cached
from bayes_sparse._runtime.lanes import (
    Vector,
    aligned_zeros,
    folded,
    largest,
    load,
    lowest_bit,
    magnitude,
    non_zero,
    store,
    total,
)

ATOM_BLOCK = 64  # Atoms are padded to a multiple of this,
SLOT_BLOCK = 16  # and the active set to a multiple of this.
TOLERANCE = 1e-12  # Of the optimality conditions, relative to 1 + Σ|s|.
LARGEST_CODE = 1e7  # With Σ|s| beyond it, that tolerance proves nothing.
SMALLEST_PIVOT = 1e-14
_EPSILON_32 = 2.0**-23
_NEARLY = 0.3
_WORK_PER_CALL = 200_000_000  # Multiplications; about 0.1 s, so that Ctrl-C is heard.


class Workspace(NamedTuple):
    """One thread's scratch arrays. `bar` is w, or infinity for an atom that may not enter."""

    b: Array
    w: Array
    bar: Array
    b32: Array
    bar32: Array
    nominees: Array
    V: Array
    R: Array
    active: Array
    s: Array
    sign: Array
    g: Array
    z: Array
    u: Array


def workspace(padded_atoms: int, rank: int) -> Workspace:
    slots = (rank // SLOT_BLOCK + 2) * SLOT_BLOCK
    return Workspace._make(
        [
            *aligned_zeros((3, padded_atoms)),
            *aligned_zeros((2, padded_atoms), np.float32),
            np.zeros(padded_atoms + 1, np.uintp),
            *aligned_zeros((2, slots, slots)),
            np.zeros(slots, np.uintp),
            *aligned_zeros((5, slots)),
        ]
    )


# Nothing here allocates, so it does without reference counts, which threads would fight over.
_OPTIONS: dict[str, Any] = {"_nrt": False, "fastmath": REORDER_SUMS, "error_model": "numpy"}
# Only `solve_rows` is called from Python. Wrappers for the rest would slow the first compile.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_kernel: Any = numba.njit(forceinline=True, **_NO_WRAPPERS, **_OPTIONS)
_entry_point: Any = partial(cached, nogil=True, **_OPTIONS)


@_kernel
def _worst_violator(G: Array, b: Array, bar: Array, ws: Workspace, k: int) -> tuple[int, float]:
    """The atom at which |b − Gs| most exceeds the bar, and by how much.

    The worst of each block of atoms is left in `nominees`.
    """
    worst, excess = 0, -np.inf
    for start in range(0, len(b), ATOM_BLOCK):
        block = load(b, start, ATOM_BLOCK)
        for i in range(k):
            block = block - load(G, np.intp(ws.active[i]) * len(b) + start, ATOM_BLOCK) * ws.s[i]
        value, lane = largest(magnitude(block) - load(bar, start, ATOM_BLOCK))
        ws.nominees[start // ATOM_BLOCK] = start + lane
        worst = start + lane if value > excess else worst
        excess = max(excess, value)
    return worst, excess


@_kernel
def _weighted_rows(M: Array, z: Array, first: int, stop: int, column: int) -> Vector:
    """A block of columns of Σ z[row]·M[row], over the rows from `first` to before `stop`."""
    block = load(M, first * len(M) + column, SLOT_BLOCK) * z[np.uintp(first)]
    for row in range(first + 1, stop):
        block = block + load(M, row * len(M) + column, SLOT_BLOCK) * z[np.uintp(row)]
    return block


def _solver(head: int, tail: int) -> Callable[[Array, Array, Array, int], float]:
    """`_solve` for k up to head + tail, with g, u and a row of V all in registers.

    Both are powers of two, since LLVM spills vectors of other widths.
    """

    def solve(V: Array, g: Array, u: Array, k: int) -> float:
        g_head, g_tail, explained = load(g, 0, head), load(g, head, tail), 0.0
        u_head, u_tail = load(V, 0, head) * 0.0, load(V, head, tail) * 0.0
        for row in range(k):
            first, rest = load(V, row * len(V), head), load(V, row * len(V) + head, tail)
            z = total(folded(first * g_head) + folded(rest * g_tail))
            u_head, u_tail, explained = u_head + first * z, u_tail + rest * z, explained + z * z
        store(u, 0, u_head)
        store(u, head, u_tail)
        return explained

    return _kernel(solve)


_solve_16, _solve_32, _solve_48, _solve_64 = map(_solver, (8, 16, 32, 32), (8, 16, 16, 32))


@_kernel
def _solve(ws: Workspace, k: int) -> float:
    """u = VᵀVg. Returns gᵀu."""
    if k <= 16:
        return _solve_16(ws.V, ws.g, ws.u, k)
    if k <= 32:
        return _solve_32(ws.V, ws.g, ws.u, k)
    if k <= 48:
        return _solve_48(ws.V, ws.g, ws.u, k)
    if k <= 64:
        return _solve_64(ws.V, ws.g, ws.u, k)
    explained = 0.0
    for row in range(k):
        block = load(ws.V, row * len(ws.V), SLOT_BLOCK) * load(ws.g, 0, SLOT_BLOCK)
        for start in range(SLOT_BLOCK, k, SLOT_BLOCK):
            entries = load(ws.V, row * len(ws.V) + start, SLOT_BLOCK)
            block = block + entries * load(ws.g, start, SLOT_BLOCK)
        ws.z[row] = total(block)
        explained += ws.z[row] ** 2
    for start in range(0, k, SLOT_BLOCK):
        store(ws.u, start, _weighted_rows(ws.V, ws.z, 0, k, start))
    return explained


@_kernel
def _gather(G: Array, ws: Workspace, k: int, atom: int) -> float:
    """g = G[atom, active]. Returns the atom's entry of b − Gs."""
    gradient = ws.b[atom]
    for i in range(k):
        ws.g[i] = G[np.uintp(atom), ws.active[i]]
        gradient -= ws.g[i] * ws.s[i]
    return gradient


@_kernel
def _append(ws: Workspace, k: int, atom: int, code: float, pivot: float) -> None:
    """Activate an atom, given u for it and its squared distance from the active atoms' span."""
    scale = 1 / np.sqrt(pivot)
    for start in range(0, k, SLOT_BLOCK):
        store(ws.V, k * len(ws.V) + start, load(ws.u, start, SLOT_BLOCK) * -scale)
    ws.V[k, k] = scale
    ws.active[k], ws.s[k], ws.sign[k] = atom, code, np.copysign(1.0, code)
    ws.bar[atom] = ws.bar32[atom] = np.inf


@_kernel
def _remove(ws: Workspace, k: int, slot: int) -> float:
    """Deactivate a slot, and update u = VᵀVg to match. Returns how much gᵀu fell."""
    V, last = ws.V, k - 1
    # A Householder reflection leaves the slot's column in the last row alone, which then goes.
    squared_norm = 0.0
    for row in range(k):
        ws.z[row] = V[row, slot]
        squared_norm += ws.z[row] ** 2
    norm = np.copysign(np.sqrt(squared_norm), ws.z[last])
    ws.z[last] += norm
    fall, scale = ws.u[slot] / norm, 1 / (norm * ws.z[last])
    for start in range(0, k, SLOT_BLOCK):
        reflected = _weighted_rows(V, ws.z, 0, k, start) * scale
        for row in range(last):
            at = row * len(V) + start
            store(V, at, load(V, at, SLOT_BLOCK) - reflected * ws.z[row])
        row_lost = load(V, last * len(V) + start, SLOT_BLOCK) - reflected * ws.z[last]
        store(ws.u, start, load(ws.u, start, SLOT_BLOCK) + row_lost * fall)
        store(V, last * len(V) + start, row_lost * 0.0)
    for row in range(last):
        V[row, slot] = V[row, last]
        V[row, last] = 0.0
    atom = ws.active[slot]
    ws.bar[atom] = ws.bar32[atom] = ws.w[atom]
    ws.active[slot], ws.s[slot], ws.sign[slot] = ws.active[last], ws.s[last], ws.sign[last]
    ws.u[slot] = ws.u[last]
    ws.u[last] = 0.0
    return fall * fall


@_kernel
def _advance(ws: Workspace, k: int, step: float) -> tuple[float, int]:
    """Move s by step·u, stopping where a code reaches zero. Returns the step and that slot."""
    leaving = -1
    for i in range(k):
        if (ws.s[i] + step * ws.u[i]) * ws.sign[i] < 0:
            leaving = i
            step = -ws.s[i] / ws.u[i] if ws.s[i] * ws.sign[i] > 0 else 0.0
    for start in range(0, k, SLOT_BLOCK):
        store(ws.s, start, load(ws.s, start, SLOT_BLOCK) + load(ws.u, start, SLOT_BLOCK) * step)
    return step, leaving


@_kernel
def _enter(ws: Workspace, k: int, atom: int, gradient: float) -> int:
    """Grow a gathered atom's code until it is optimal too. Returns the new k."""
    sign, excess = np.copysign(1.0, gradient), abs(gradient) - ws.w[atom]
    pivot = max(1 - _solve(ws, k), SMALLEST_PIVOT)
    size = 0.0
    while True:
        step, leaving = _advance(ws, k, -sign * excess / pivot)
        size += abs(step)
        if leaving < 0:
            _append(ws, k, atom, sign * size, pivot)
            return k + 1
        excess = max(excess - abs(step) * pivot, 0.0)
        pivot += _remove(ws, k, leaving)
        k -= 1


@_kernel
def _settle(ws: Workspace, k: int) -> int:
    """Take the Newton step u, dropping the atoms that would change sign. Returns the new k."""
    remaining = 1.0
    while True:
        step, leaving = _advance(ws, k, remaining)
        if leaving < 0:
            return k
        remaining -= step
        _remove(ws, k, leaving)
        k -= 1


@_kernel
def _factor(G: Array, ws: Workspace, start: Array, scale: float) -> int:
    """Activate the support of `start`, except for dependent atoms and absurd codes. Returns k.

    V grows beside the Cholesky factor R. Both are triangular here, which saves most of the work.
    """
    k = n = 0
    whole = len(start) - len(start) % ATOM_BLOCK
    for first in range(0, whole, ATOM_BLOCK):
        mask = non_zero(load(start, first, ATOM_BLOCK))
        while mask:
            ws.nominees[np.uintp(n)] = first + lowest_bit(mask)
            n, mask = n + 1, mask & (mask - 1)
    for j in range(whole, len(start)):
        ws.nominees[np.uintp(n)] = j
        n += start[j] != 0
    n = min(n, len(ws.V))
    for column in range(n):
        atom = np.intp(ws.nominees[column])
        pivot = G[atom, atom]
        for i in range(k):
            ws.z[i] = ws.R[i, column]
            pivot -= ws.z[i] ** 2
        if pivot < 1e-8 or not abs(start[atom]) < 1e6 * scale or ws.w[atom] > 1e6:
            continue
        for i in range(column, n):
            ws.g[np.uintp(i)] = G[atom, ws.nominees[np.uintp(i)]]
        for at in range(0, k, SLOT_BLOCK):
            store(ws.u, at, _weighted_rows(ws.V, ws.z, at, k, at))
        for at in range(column - column % SLOT_BLOCK, n, SLOT_BLOCK):
            block = load(ws.g, at, SLOT_BLOCK)
            if k:
                block = block - _weighted_rows(ws.R, ws.z, 0, k, at)
            store(ws.R, k * len(ws.R) + at, block * (1 / np.sqrt(pivot)))
        _append(ws, k, atom, start[atom] / scale, pivot)
        k += 1
    return k


@_kernel
def _warm_start(G: Array, ws: Workspace, start: Array, scale: float) -> int:
    """Make the codes optimal on the support of `start`. Returns k."""
    k = _factor(G, ws, start, scale)
    for i in range(k):
        ws.g[i] = ws.b[ws.active[i]] - ws.w[ws.active[i]] * ws.sign[i]
    _solve(ws, k)
    for i in range(k):
        ws.u[i] -= ws.s[i]
    return _settle(ws, k)


@_kernel
def _drift(G: Array, ws: Workspace, k: int) -> float:
    """Set g to how far each active atom is from optimal, and return the largest."""
    drift = 0.0
    for i in range(k):
        atom = ws.active[i]
        gap = ws.b[atom] - ws.w[atom] * ws.sign[i]
        for j in range(k):
            gap -= G[atom, ws.active[j]] * ws.s[j]
        ws.g[i] = gap
        drift = max(drift, abs(gap))
    return drift


@_kernel
def _optimise(G: Array, G32: Array, ws: Workspace, k: int) -> tuple[int, int, bool]:
    """Iterate to the optimum. Returns k, the steps taken and whether it was reached."""
    limit = 100 + 50 * len(ws.V)
    for n_steps in range(1, limit):
        # Single precision halves the traffic of the search. Every step is in double precision,
        # and so is the search whenever the excess is within its own rounding error of zero.
        atom, excess = _worst_violator(G32, ws.b32, ws.bar32, ws, k)
        size = 1.0
        for i in range(k):
            size += abs(ws.s[i])
        rounding = (k + 4) * _EPSILON_32 * size
        # Among nearly parallel atoms, rounding itself can exceed the usual tolerance.
        tolerance = TOLERANCE * size * (1.0 if 4 * n_steps < limit else 1e3)
        if not excess > rounding:
            if _drift(G, ws, k) > tolerance:  # Rounding has built up: refine.
                _solve(ws, k)
                k = _settle(ws, k)
                continue
            if not excess < -rounding:
                atom, excess = _worst_violator(G, ws.b, ws.bar, ws, k)
            if not excess > tolerance:
                return k, n_steps, size < LARGEST_CODE
        # The other blocks' worst enter too if they still violate nearly as much: it saves searches.
        for turn in range(len(ws.b) // ATOM_BLOCK + 1):
            if k == len(ws.V):
                return k, limit, False
            gradient = _gather(G, ws, k, atom)
            if abs(gradient) - ws.bar[atom] > (_NEARLY * excess if turn else 0.0):
                k = _enter(ws, k, atom, gradient)
            atom = np.intp(ws.nominees[turn])
    return k, limit, False


@_entry_point
def solve_rows(
    G: Array,
    G32: Array,
    correlations: Array,
    weights: Array,
    starts: Array,
    codes: Array,
    converged: Array,
    first: int,
    ws: Workspace,
) -> int:
    """Solve from row `first` until the work budget is spent, and return the next row.

    `weights` has one row, or one for each signal. `starts` has none, or one for each signal; it
    may be `codes` itself.
    """
    n_atoms, work = codes.shape[1], 0
    for row in range(first, len(codes)):
        if work > _WORK_PER_CALL:
            return row
        b, w, code = correlations[row], weights[min(row, len(weights) - 1)], codes[row]
        scale = 1e-300
        for start in range(0, len(b), ATOM_BLOCK):
            scale = max(scale, largest(magnitude(load(b, start, ATOM_BLOCK)))[0])
        for start in range(0, len(b), ATOM_BLOCK):
            store(ws.b, start, load(b, start, ATOM_BLOCK) * (1 / scale))
        for j in range(n_atoms):
            ws.w[j] = ws.bar[j] = w[j] * (0.5 / scale)
        for j in range(n_atoms):
            ws.b32[j], ws.bar32[j] = ws.b[j], ws.w[j]
        k = _warm_start(G, ws, starts[row], scale) if len(starts) else 0
        for j in range(n_atoms):
            code[j] = 0.0
        k, n_steps, converged[row] = _optimise(G, G32, ws, k)
        for i in range(k):
            code[ws.active[i]] = ws.s[i] * scale
            ws.V[i, :k] = 0.0
        if not converged[row]:  # It may have overflowed; leave nothing for the next row.
            ws.V[:] = 0.0
            ws.g[:] = ws.u[:] = 0.0
        work += n_steps * (k + 1) * len(b) * (1 + k // 32)
    return len(codes)
