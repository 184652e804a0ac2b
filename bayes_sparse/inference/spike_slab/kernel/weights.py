"""Moves of the included features' weights, and of the hyperparameters."""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import (
    accepts,
    copy,
    derive,
    log_slab,
    normal,
    slab_variance,
    tune,
    uniform,
)
from bayes_sparse.inference.spike_slab.kernel.hamiltonian import glide
from bayes_sparse.inference.spike_slab.kernel.memory import (
    BLOCK,
    FIRST_HYPERPARAMETER_STEP,
    GLIDING,
    JOINT_STRETCH_STEP,
    STRETCH_STEP,
    Replica,
    Sampler,
    routine_at,
)
from bayes_sparse.inference.spike_slab.kernel.peaks import is_in_peak, normal_density, peak_width
from bayes_sparse.inference.spike_slab.kernel.proposals import draw, log_slabs, stand_in
from bayes_sparse.inference.spike_slab.kernel.rows import (
    add_column,
    column,
    commit,
    evaluate,
    intercept_gain,
    log_likelihood,
    move_to,
    view,
    view_all,
)

WALK_ACCEPTANCE = 0.44  # The best rate for a random walk in one dimension.


@routine
def _take(t: Sampler, s: Replica, start: int, count: int) -> None:
    """Choose a run of the pool."""
    t.n_chosen = count
    for c in range(count):
        t.chosen[c] = t.pool[start + c]
        copy(at(s.w, t.chosen[c] * t.K), at(t.old, c * t.K), t.K)
    copy(t.old, t.new, count * t.K)
    view_all(t)


@routine
def _walk(t: Sampler, s: Replica, k: int) -> None:
    """A slab that is not Normal has peaks and tails that the stand-in misses. Try many scales."""
    base = view(t, s)
    h, x = at(base, (2 * t.K + k) * t.M), column(t, t.chosen[0], 0)
    prior_precision = 1 / slab_variance(t, s, t.feature_of[t.chosen[0]])
    curvature = 0.0
    for i in range(t.count if t.is_quadratic else 0):
        curvature += x[i] * x[i] * h[i]
    widest = 3 / math.sqrt(prior_precision + s.heat * curvature)
    step = widest * (0.2 if t.is_quadratic else 0.03) ** uniform(t)
    peak = peak_width(t, s, t.chosen[0])
    t.new[k] = peak * normal(t) if peak and uniform(t) < 0.5 else t.old[k] + step * normal(t)
    gain = s.heat * (move_to(t, s, base, t.old, t.new, t.trial) - log_likelihood(t, base))
    gain += log_slabs(t, s, t.new, k, k + 1) - log_slabs(t, s, t.old, k, k + 1)
    if peak:  # Half the proposals go there, so the two directions are not equally likely.
        by_step = normal_density(t.new[k] - t.old[k], step)
        back, forth = normal_density(t.old[k], peak), normal_density(t.new[k], peak)
        gain += math.log((by_step + back) / (by_step + forth))
    if accepts(t, gain + intercept_gain(t, s, t.new[0])):
        commit(t, s, t.trial, t.new)


@routine
def _shift(t: Sampler, s: Replica, j: int) -> None:
    """Add one number to a column's K weights, which only their prior notices."""
    w, log_ratio, mean = at(s.w, j * t.K), 0.0, 0.0
    for k in range(t.K):
        mean += w[k] / t.K
    spread, noise = math.sqrt(slab_variance(t, s, t.feature_of[j]) / t.K), normal(t)
    change = spread * noise - mean
    for k in range(t.K):
        log_ratio += log_slab(t, s, j, w[k] + change) - log_slab(t, s, j, w[k])
    if accepts(t, log_ratio + 0.5 * (noise**2 - (mean / spread) ** 2)):
        view_all(t)
        x = column(t, j, 0)
        for k in range(t.K):
            w[k] += change
            add_column(t, s.frame, x, k, change)


@routine
def refresh(t: Sampler, s: Replica, steps: Floats) -> None:
    """Move the included weights together, and singly under a slab that is not Normal."""
    total = 0
    for a in range(s.n_active + t.n_always):
        f = s.active[a] if a < s.n_active else t.always[a - s.n_active]
        for j in range(t.first[f], t.first[f + 1]):
            t.pool[total], total = j, total + 1
    for c in range(total):
        for k in range(t.K if t.slabs[t.prior_of[t.feature_of[t.pool[c]]]] else 0):
            _take(t, s, c, 1)
            _walk(t, s, k)
        if t.ignores_shift:
            _shift(t, s, t.pool[c])
    if t.is_exact and 0 < total <= BLOCK:
        _take(t, s, 0, total)
        stand_in(t, s, s.frame, t.old, 0, 1)
        draw(t, 1.0, 0, 1)
        move_to(t, s, s.frame, t.old, t.new, t.trial)
        commit(t, s, t.trial, t.new)
        return
    kept = 0
    for c in range(total):  # One weight in a narrow peak would stop the glide of all.
        if not is_in_peak(t, s, t.pool[c], at(s.w, t.pool[c] * t.K)):
            t.pool[kept], kept = t.pool[c], kept + 1
    total = kept
    # Correlated columns often stand side by side, but not always.
    for c in range(total if total > BLOCK and t.iteration % 4 == 1 else 0):
        d = int(uniform(t) * (c + 1))
        t.pool[c], t.pool[d] = t.pool[d], t.pool[c]
    n_parts, start = -(-total // GLIDING), 0
    for part in range(n_parts):
        _take(t, s, start, (total + part) // n_parts)
        glide(t, s, steps)
        start += t.n_chosen


@routine
def _log_prior(t: Sampler, s: Replica, factor: float) -> tuple[float, int]:
    """Of the hyperparameters, the support and factor × the weights; and how many those are."""
    total, count, squares, normals, last = s.derived[0], 0, 0.0, 0, 1.0
    for b in range(t.n_priors):
        total += t.n_spiked[b] * s.derived[3 + 3 * b]
    for a in range(s.n_active + t.n_always):
        f = s.active[a] if a < s.n_active else t.always[a - s.n_active]
        total += s.derived[2 + 3 * t.prior_of[f]]
        variance = slab_variance(t, s, f)
        if variance != last:  # Normals of one variance share a log.
            total -= 0.5 * (squares / last + normals * math.log(last))
            squares, normals, last = 0.0, 0, variance
        for e in range(t.first[f] * t.K, t.first[f + 1] * t.K):
            count += 1
            if t.slabs[t.prior_of[f]]:
                total += log_slab(t, s, e // t.K, factor * s.w[e])
            else:
                squares, normals = squares + (factor * s.w[e]) ** 2, normals + 1
    t.work += 30.0 + 4.0 * count
    return total - 0.5 * (squares / last + normals * math.log(last)), count


@routine
def rescale(t: Sampler, s: Replica, steps: Floats, kind: int) -> None:
    """A random walk in one hyperparameter, or in the weights' log scale, alone or with the prior's.

    Separable classes leave that scale free, and many small weights pin the prior's to their own.
    """
    H, n_derived = t.n_hyperparameters, routine_at(t.hyperparameters).n_outputs
    change, k = steps[kind] * normal(t), kind - FIRST_HYPERPARAMETER_STEP
    before, count = _log_prior(t, s, 1.0)
    copy(s.position, t.saved, H)
    copy(s.derived, at(t.saved, H), n_derived)
    for d in range(H if kind != STRETCH_STEP else 0):
        s.position[d] += change * (t.stretch_direction[d] if kind == JOINT_STRETCH_STEP else d == k)
    derive(t, s)
    factor = math.exp(change) if k < 0 else 1.0
    log_ratio = _log_prior(t, s, factor)[0] - before + count * math.log(factor)
    moves_rows = k < 0 or t.moves_likelihood[k]
    if moves_rows:
        view_all(t)
        trial, offset, z = t.trial, t.offset, s.frame
        for i in range(t.K * t.M):
            trial[i] = offset[i] + factor * (z[i] - offset[i])
        log_ratio += s.heat * (evaluate(t, s, t.trial) - log_likelihood(t, s.frame))
    accepted = accepts(t, log_ratio)
    tune(t, steps, kind, accepted, WALK_ACCEPTANCE, 4.0)
    if not accepted:
        copy(t.saved, s.position, H)
        copy(at(t.saved, H), s.derived, n_derived)
    elif moves_rows:
        t.n_chosen = 0
        commit(t, s, t.trial, t.new)
        for a in range(s.n_active + t.n_always):
            f = s.active[a] if a < s.n_active else t.always[a - s.n_active]
            for e in range(t.first[f] * t.K, t.first[f + 1] * t.K):
                s.w[e] *= factor
