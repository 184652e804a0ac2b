"""Hamiltonian moves of many included weights at once.

The mass is their precision at the rows' typical curvature, which is frozen after the warm-up and
so does not depend on the weights that move.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import (
    accepts,
    copy,
    dot,
    normal,
    slab_slope,
    slab_variance,
    tune,
    uniform,
)
from bayes_sparse.inference.spike_slab.kernel.memory import BLOCK, LEAP_STEP, Replica, Sampler
from bayes_sparse.inference.spike_slab.kernel.peaks import is_in_peak
from bayes_sparse.inference.spike_slab.kernel.proposals import log_slabs, solve_upper, stand_in
from bayes_sparse.inference.spike_slab.kernel.rows import (
    along,
    commit,
    log_likelihood,
    move_to,
    total,
)

ACCEPTANCE = 0.75
PATH = 1.8  # In units of the mass. A Normal's draws are independent after π/2.
MOST_LEAPS = 12
MEMORY = 0.1  # The share of the typical curvature that each iteration of the warm-up replaces.


@routine
def note_curvature(t: Sampler, s: Replica) -> None:
    """Move the typical curvature toward the replica's, as a mean over the scores."""
    typical, share = at(t.typical, 2 * t.K * t.M), MEMORY if t.iteration else 1.0
    for i in range(t.M):
        typical[i] *= 1 - share
    for k in range(t.K):
        h = at(s.frame, (2 * t.K + k) * t.M)
        for i in range(t.M):
            typical[i] += share / t.K * h[i]


@routine
def _set_mass(t: Sampler, s: Replica) -> None:
    """Its Cholesky factors go to `root`: one for each block of columns, or for each column."""
    frame = s.frame if t.is_quadratic else t.typical
    if t.mass_width == BLOCK:
        stand_in(t, s, frame, t.old, 0, 1)
        return
    h = at(frame, 2 * t.K * t.M)
    whole = total(h, t.M)
    for c in range(t.n_chosen):
        j, bend = t.chosen[c], 0.0
        for e in range(t.starts[j], t.starts[j + 1]):
            bend += t.values[e] * (t.values[e] - 2 * t.centre[j]) * h[t.rows[e]]
        bend = max(bend + t.centre[j] ** 2 * whole, 0.0)
        t.root[c * BLOCK] = math.sqrt(s.heat * bend + 1 / slab_variance(t, s, t.feature_of[j]))


@routine
def _push(t: Sampler, s: Replica, frame: Floats, time: float) -> None:
    """Add the force at `new` to the momentum, which is kept in the units of the mass."""
    K, force = t.K, t.mean
    for k in range(K):
        g = at(frame, (K + k) * t.M)
        whole = total(g, t.M * t.is_sparse)
        for c in range(t.n_chosen):
            j, e, first = t.chosen[c], c * K + k, c - c % t.mass_width
            pull, row = s.heat * along(t, j, g, whole), at(t.root, c * BLOCK)
            pull += slab_slope(t, s, j, t.new[e])
            for d in range(first, c):
                pull -= row[d - first] * force[d * K + k]
            force[e] = pull / row[c - first]
            t.momentum[e] += time * force[e]
    t.work += K * t.n_chosen * (8.0 + min(t.n_chosen, t.mass_width))


@routine
def _drift(t: Sampler, s: Replica, time: float) -> None:
    size, velocity = t.n_chosen * t.K, t.mean
    copy(t.momentum, velocity, size)
    for start in range(0, t.n_chosen, t.mass_width):
        width = min(t.mass_width, t.n_chosen - start)
        for k in range(t.K):
            solve_upper(at(t.root, start * BLOCK), at(velocity, start * t.K + k), width, t.K)
    for e in range(size):
        t.new[e] += time * velocity[e]
    move_to(t, s, s.frame, t.old, t.new, t.trial)


@routine
def _energy(t: Sampler, s: Replica, frame: Floats) -> float:
    kinetic = 0.5 * dot(t.momentum, t.momentum, t.n_chosen * t.K)
    return kinetic - s.heat * log_likelihood(t, frame) - log_slabs(t, s, t.new, 0, t.K)


@routine
def glide(t: Sampler, s: Replica, steps: Floats) -> None:
    """Move the chosen columns' weights, which are in both `old` and `new`."""
    _set_mass(t, s)
    for e in range(t.n_chosen * t.K):
        t.momentum[e] = normal(t)
    # More weights need shorter steps, and so do states far from the typical curvature.
    longest = steps[LEAP_STEP] * (t.n_chosen * t.K) ** -0.25
    leaps = min(math.ceil(PATH / longest), MOST_LEAPS)
    step = min(longest, PATH / leaps) * (1 - 0.7 * uniform(t) ** 2)
    before = _energy(t, s, s.frame)
    _push(t, s, s.frame, step / 2)
    for leap in range(leaps):
        _drift(t, s, step)
        _push(t, s, t.trial, step / 2 if leap == leaps - 1 else step)
    accepted = accepts(t, before - _energy(t, s, t.trial))
    tune(t, steps, LEAP_STEP, accepted, ACCEPTANCE, 2.5)
    for c in range(t.n_chosen):  # No glide starts in a narrow peak, so none may end in one.
        accepted = accepted and not is_in_peak(t, s, t.chosen[c], at(t.new, c * t.K))
    if accepted:
        commit(t, s, t.trial, t.new)
    t.work += 30.0 * t.n_chosen * t.K
