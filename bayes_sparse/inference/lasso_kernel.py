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
from typing import Any, NamedTuple

import numba
import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import REORDER_SUMS, cached
from bayes_sparse._runtime.lanes import largest, load, magnitude, store, total

ATOM_BLOCK = 64  # Atoms are padded to a multiple of this,
SLOT_BLOCK = 8  # and the active set to a multiple of this.
TOLERANCE = 1e-12  # Of the optimality conditions, relative to 1 + Σ|s|.
SMALLEST_PIVOT = 1e-14
_WORK_PER_CALL = 200_000_000  # Multiplications; about 0.1 s, so that Ctrl-C is heard.


class Workspace(NamedTuple):
    """One thread's scratch arrays. `bar` is w, or infinity for an atom that may not enter."""

    b: Array
    w: Array
    bar: Array
    gradient: Array
    b32: Array
    bar32: Array
    gradient32: Array
    V: Array
    active: Array
    s: Array
    sign: Array
    g: Array
    z: Array
    u: Array
    v: Array


def workspace(padded_atoms: int, rank: int) -> Workspace:
    slots = (rank // SLOT_BLOCK + 2) * SLOT_BLOCK
    return Workspace._make(
        [
            *np.zeros((4, padded_atoms)),
            *np.zeros((3, padded_atoms), np.float32),
            np.zeros((slots, slots)),
            np.zeros(slots, np.uintp),
            *np.zeros((6, slots)),
        ]
    )


def _kernel(function: Callable[..., Any]) -> Any:
    # These allocate nothing, so they do without reference counts, which threads would fight over.
    options = {"nogil": True, "fastmath": REORDER_SUMS, "error_model": "numpy"}
    return cached(numba.njit, function, _nrt=False, forceinline=True, **options)


@_kernel
def _worst_violator(G: Array, b: Array, bar: Array, gradient: Array, ws: Workspace, k: int) -> int:
    """Write b − Gs, and return the atom where its size most exceeds the bar, or else −1."""
    worst, excess = -1, 0.0
    for start in range(0, len(b), ATOM_BLOCK):
        block = load(b, start, ATOM_BLOCK)
        for i in range(k):
            block = block - load(G, np.intp(ws.active[i]) * len(b) + start, ATOM_BLOCK) * ws.s[i]
        store(gradient, start, block)
        value, lane = largest(magnitude(block) - load(bar, start, ATOM_BLOCK))
        worst = start + lane if value > excess else worst
        excess = max(excess, value)
    return worst


@_kernel
def _combine_rows(V: Array, z: Array, k: int, out: Array) -> None:
    """out = Vᵀz."""
    for start in range(0, k, SLOT_BLOCK):
        block = load(V, start, SLOT_BLOCK) * z[0]
        for row in range(1, k):
            block = block + load(V, row * len(V) + start, SLOT_BLOCK) * z[row]
        store(out, start, block)


@_kernel
def _solve(ws: Workspace, k: int) -> float:
    """u = VᵀVg. Returns gᵀu."""
    explained = 0.0
    for row in range(k):
        block = load(ws.V, row * len(ws.V), SLOT_BLOCK) * load(ws.g, 0, SLOT_BLOCK)
        for start in range(SLOT_BLOCK, k, SLOT_BLOCK):
            entries = load(ws.V, row * len(ws.V) + start, SLOT_BLOCK)
            block = block + entries * load(ws.g, start, SLOT_BLOCK)
        ws.z[row] = total(block)
        explained += ws.z[row] ** 2
    _combine_rows(ws.V, ws.z, k, ws.u)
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
    _combine_rows(V, ws.z, k, ws.v)
    fall, scale = ws.u[slot] / norm, 1 / (norm * ws.z[last])
    for start in range(0, k, SLOT_BLOCK):
        reflected = load(ws.v, start, SLOT_BLOCK) * scale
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
def _warm_start(G: Array, ws: Workspace, start: Array, scale: float) -> int:
    """Activate the support of `start`, and make it optimal. Returns k."""
    k = 0
    for atom in range(len(start)):
        if start[atom] != 0 and k < len(ws.V):
            _gather(G, ws, k, atom)
            pivot = G[atom, atom] - _solve(ws, k)
            if pivot > 1e-8 and abs(start[atom]) < 1e6 * scale and ws.w[atom] < 1e6:
                _append(ws, k, atom, start[atom] / scale, pivot)
                k += 1
    for i in range(k):
        ws.g[i] = ws.b[ws.active[i]] - ws.w[ws.active[i]] * ws.sign[i]
    _solve(ws, k)
    for i in range(k):
        ws.u[i] -= ws.s[i]
    return _settle(ws, k)


@_kernel
def _optimise(G: Array, G32: Array, ws: Workspace, k: int) -> tuple[int, int, bool]:
    """Iterate to the optimum. Returns k, the steps taken and whether it was reached."""
    # Single precision halves the traffic of the search. It only nominates atoms: every step, and
    # the proof of optimality, is in double precision.
    limit = 100 + 50 * len(ws.V)
    for n_steps in range(1, limit):
        atom = _worst_violator(G32, ws.b32, ws.bar32, ws.gradient32, ws, k)
        gradient = _gather(G, ws, k, atom) if atom >= 0 else 0.0
        if atom < 0 or abs(gradient) < ws.w[atom] + 1e-6:
            atom = _worst_violator(G, ws.b, ws.bar, ws.gradient, ws, k)
            drift, size = 0.0, 1.0
            for i in range(k):
                ws.g[i] = ws.gradient[ws.active[i]] - ws.w[ws.active[i]] * ws.sign[i]
                drift, size = max(drift, abs(ws.g[i])), size + abs(ws.s[i])
            if drift > TOLERANCE * size:  # Rounding has built up: refine.
                _solve(ws, k)
                k = _settle(ws, k)
                continue
            if atom < 0 or abs(ws.gradient[atom]) <= ws.w[atom] + TOLERANCE * size:
                return k, n_steps, size < np.inf
            gradient = _gather(G, ws, k, atom)
        if k == len(ws.V):
            break
        k = _enter(ws, k, atom, gradient)
    return k, limit, False


@_kernel
def solve_rows(
    G: Array,
    G32: Array,
    correlations: Array,
    weights: Array,
    codes: Array,
    converged: Array,
    warm: bool,
    first: int,
    ws: Workspace,
) -> int:
    """Solve from row `first` until the work budget is spent, and return the next row.

    `weights` has one row, or one for each signal. `codes` holds zeros, or the start if `warm`.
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
        k = 0
        if warm:
            k = _warm_start(G, ws, code, scale)
            code[:] = 0.0
        k, n_steps, converged[row] = _optimise(G, G32, ws, k)
        for i in range(k):
            code[ws.active[i]] = ws.s[i] * scale
            ws.V[i, :k] = 0.0
        if not converged[row]:  # It may have overflowed; leave nothing for the next row.
            ws.V[:] = 0.0
            ws.g[:] = ws.u[:] = 0.0
        work += n_steps * (k + 1) * len(b)
    return len(codes)
