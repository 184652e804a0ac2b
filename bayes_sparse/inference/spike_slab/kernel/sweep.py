"""A chain's iterations: every move at every heat, then swaps between the heats."""

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import entry_point, routine
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.spike_slab.kernel.basics import accepts, derive
from bayes_sparse.inference.spike_slab.kernel.collapsed import collapse
from bayes_sparse.inference.spike_slab.kernel.hamiltonian import note_curvature
from bayes_sparse.inference.spike_slab.kernel.memory import (
    FIRST_HYPERPARAMETER_STEP,
    JOINT_STRETCH_STEP,
    STRETCH_STEP,
    Replica,
    Sampler,
    replica_at,
    sampler_at,
)
from bayes_sparse.inference.spike_slab.kernel.rows import log_likelihood, rebuild
from bayes_sparse.inference.spike_slab.kernel.support import batch_of, replace, visit
from bayes_sparse.inference.spike_slab.kernel.thinning import thin_out
from bayes_sparse.inference.spike_slab.kernel.weights import refresh, rescale

REBUILD_EVERY = 32
HYPERPARAMETER_ROUNDS = 2


@routine
def _iterate(t: Sampler, s: Replica) -> None:
    steps = at(t.steps, s.level * (FIRST_HYPERPARAMETER_STEP + t.n_hyperparameters))
    if t.iteration % REBUILD_EVERY == 0:
        derive(t, s)
        rebuild(t, s)
    if s.level == 0 and (t.adaptation or not t.iteration):
        note_curvature(t, s)
    start, size = batch_of(t, t.iteration % t.n_batches)
    visit(t, s, 0, t.n_hot, t.iteration)
    visit(t, s, start, size, t.iteration // t.n_batches)
    for _ in range(t.n_replacements[s.level]):
        replace(t, s)
    if t.has_surrogate:
        collapse(t, s)
    refresh(t, s, steps)
    rescale(t, s, steps, STRETCH_STEP)
    most = 1 if t.n_levels > 1 else t.n_thinnings + HYPERPARAMETER_ROUNDS  # Swaps move them too.
    for _ in range(min(t.n_thinnings, most)):
        thin_out(t, s, steps)
    for _ in range(min(HYPERPARAMETER_ROUNDS, most) if t.n_hyperparameters else 0):
        for kind in range(JOINT_STRETCH_STEP, FIRST_HYPERPARAMETER_STEP + t.n_hyperparameters):
            rescale(t, s, steps, kind)


@routine
def _swap(t: Sampler, level: int) -> None:
    cold, hot = replica_at(t.replicas[level]), replica_at(t.replicas[level + 1])
    lead = log_likelihood(t, hot.frame) - log_likelihood(t, cold.frame)
    if accepts(t, (cold.heat - hot.heat) * lead):
        t.replicas[level], t.replicas[level + 1] = t.replicas[level + 1], t.replicas[level]
        cold.heat, hot.heat = hot.heat, cold.heat
        cold.level, hot.level = hot.level, cold.level


@entry_point
def sample(address: int, draws: int, thin: int, ends: Array, places: Array, values: Array) -> int:
    """Write draws as the rows of a CSR matrix: the weights, the position, the log likelihood.

    Returns how many, which is fewer than `draws` if `values` may not hold another.
    """
    t, used = sampler_at(address), 0
    size = t.N * t.K
    for row in range(draws):
        if used + size + t.n_hyperparameters + 1 > len(values):
            return row
        for _ in range(thin):
            for level in range(t.n_levels):
                _iterate(t, replica_at(t.replicas[level]))
            for level in range(t.iteration % 2, t.n_levels - 1, 2):
                _swap(t, level)
            t.iteration += 1
        s = replica_at(t.replicas[0])
        for a in range(s.n_active + t.n_always):
            f = s.active[a] if a < s.n_active else t.always[a - s.n_active]
            for e in range(t.first[f] * t.K, t.first[f + 1] * t.K):
                places[used], values[used], used = e, s.w[e], used + 1
        for k in range(t.n_hyperparameters + 1):
            last = k == t.n_hyperparameters
            places[used], values[used] = (
                size + k,
                log_likelihood(t, s.frame) if last else s.position[k],
            )
            used += 1
        ends[row + 1] = used
    return draws
