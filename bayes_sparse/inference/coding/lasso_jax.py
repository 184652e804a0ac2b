"""The active-set method of `lasso_kernel`, for a batch of signals in lockstep under `jax.jit`.

The symbols are that file's. An accelerator wants fixed shapes and no branches, so each step either
activates the entering atom or drops one, and solves its small system afresh.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse._runtime.threads import stop_if_cancelled
from bayes_sparse.inference.coding.lasso_kernel import LARGEST_CODE, SMALLEST_PIVOT, TOLERANCE

_FIRST_SLOTS = 16
_STEPS_PER_CALL = 16  # Between calls the slots can grow, and Ctrl-C is heard.


class _ActiveSet(NamedTuple):
    s: jax.Array  # (n_atoms,)
    sign: jax.Array  # (n_atoms,); zero for an atom that is neither active nor entering
    entering: jax.Array  # An atom, or −1.
    done: jax.Array


def solve_batch(G: Array, correlations: Array, weights: Array, rank: int) -> tuple[Array, Array]:
    """Codes (n_signals, padded atoms), and whether each reached the optimum."""
    n_signals, n_atoms = correlations.shape
    # Batches are padded to a few sizes, since each new shape compiles again.
    b, w = np.zeros((2, 32 if n_signals <= 32 else max(n_signals, 256), n_atoms))
    scale = np.maximum(np.abs(correlations).max(axis=1, keepdims=True), 1e-300)
    b[:n_signals] = correlations / scale
    with np.errstate(over="ignore"):
        w[:n_signals, : weights.shape[1]] = np.minimum(weights / (2 * scale), 2.0**100)
    with double_precision():
        problem = jax.device_put((G, b, w))
        first = (0 * b, 0 * b, np.full(len(b), -1), np.zeros(len(b), bool))
        state = _ActiveSet(*jax.device_put(first))
        slots = _FIRST_SLOTS
        for _ in range(20 + 100 * rank // _STEPS_PER_CALL):
            stop_if_cancelled()
            state, most_active = _advance(*problem, state, slots)
            if np.asarray(state.done).all():
                break
            slots *= 2 if most_active.item() >= slots else 1
        codes, done = np.asarray(state.s)[:n_signals], np.asarray(state.done)[:n_signals]
    return codes * scale, done & (np.abs(codes).sum(axis=1) < LARGEST_CODE)


@partial(jax.jit, static_argnames="slots")
def _advance(
    G: jax.Array, b: jax.Array, w: jax.Array, state: _ActiveSet, slots: int
) -> tuple[_ActiveSet, jax.Array]:
    """A few steps for every signal. Also returns the size of the largest unfinished support."""
    step = jax.vmap(partial(_step, G, slots))
    _, state = jax.lax.while_loop(
        lambda loop: (loop[0] < _STEPS_PER_CALL) & ~loop[1].done.all(),
        lambda loop: (loop[0] + 1, step(b, w, loop[1])),
        (0, state),
    )
    return state, jnp.max(jnp.count_nonzero(state.sign, axis=1) * ~state.done)


def _step(G: jax.Array, slots: int, b: jax.Array, w: jax.Array, state: _ActiveSet) -> _ActiveSet:
    s, sign, entering, done = state
    atoms = jnp.arange(len(b))
    gradient = b - s @ G
    excess = jnp.abs(gradient) - w
    atom = jnp.where(entering >= 0, entering, jnp.argmax(jnp.where(sign == 0, excess, -jnp.inf)))
    is_active = (sign != 0) & (atoms != entering)
    tolerance = TOLERANCE * (1 + jnp.abs(s).sum())
    grows = (entering >= 0) | ((sign[atom] == 0) & (excess[atom] > tolerance))
    drift = jnp.where(is_active, gradient - w * sign, 0.0)
    has_drifted = jnp.abs(drift).max() > tolerance
    done |= ~grows & ~has_drifted
    grows &= (entering >= 0) | ~has_drifted  # Otherwise this step refines the active codes.
    sign = jnp.where(grows & (atoms == atom) & (sign == 0), jnp.sign(gradient), sign)

    k = is_active.sum()
    (active,) = jnp.nonzero(is_active, size=slots, fill_value=0)
    filled = jnp.arange(slots) < k
    block = jnp.where(filled & filled[:, None], G[active[:, None], active], 0.0)
    factor = jnp.linalg.cholesky(block + jnp.diag(jnp.where(filled, SMALLEST_PIVOT, 1.0)))
    g = jnp.where(filled, jnp.where(grows, G[atom, active], drift[active]), 0.0)
    u = cho_solve((factor, True), g)
    size = jnp.maximum(gradient[atom] * sign[atom] - w[atom], 0)
    growth = sign[atom] * size / jnp.maximum(1 - g @ u, SMALLEST_PIVOT)
    move = jnp.zeros_like(s).at[active].add(u * jnp.where(grows, -growth, 1.0))
    move += jnp.where(grows & (atoms == atom), growth, 0.0)

    crosses = is_active & ((s + move) * sign < 0)
    reach = jnp.where(crosses, jnp.maximum(-s / move, 0.0), 1.0)
    leaves = crosses & (atoms == jnp.argmin(jnp.where(crosses, reach, 2.0)))
    s, sign = jnp.where(leaves, 0.0, s + reach.min() * move), jnp.where(leaves, 0.0, sign)
    new = _ActiveSet(s, sign, jnp.where(grows & crosses.any(), atom, -1), done)
    waits = done | (k > slots) | ~jnp.isfinite(s).all()
    return jax.tree.map(partial(jnp.where, waits), state._replace(done=done), new)
