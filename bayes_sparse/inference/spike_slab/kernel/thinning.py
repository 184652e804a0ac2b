"""A move of the sparsity that adds or drops many features at once.

With a weak signal, hundreds of tiny weights fit as well as none, and their number would drift by
only its root in each sweep. This move leaves the prior as it is, so the likelihood alone judges it.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import (
    accepts,
    copy,
    derive,
    normal,
    prior_log_odds,
    slab_variance,
    tune,
    uniform,
)
from bayes_sparse.inference.spike_slab.kernel.memory import (
    GLIDING,
    THINNING_STEP,
    Replica,
    Sampler,
    routine_at,
)
from bayes_sparse.inference.spike_slab.kernel.rows import commit, log_likelihood, move_to, view_all
from bayes_sparse.inference.spike_slab.kernel.support import set_included

ACCEPTANCE = 0.4


@routine
def _propose(t: Sampler, s: Replica, f: int, factor: float, spread: float) -> None:
    """Choose feature f too, with its weights times `factor`, plus noise of this spread."""
    for j in range(t.first[f], t.first[f + 1]):
        if t.n_chosen < GLIDING:
            t.chosen[t.n_chosen] = j
            for k in range(t.K):
                e = t.n_chosen * t.K + k
                t.old[e] = s.w[j * t.K + k]
                t.new[e] = factor * t.old[e] + (spread * normal(t) if spread else 0.0)
        t.n_chosen += 1
    t.work += 20.0 * t.K


@routine
def thin_out(t: Sampler, s: Replica, steps: Floats) -> None:
    """All features with a spike must share one sparsity, and have Normal slabs of one prior."""
    H, n_derived = t.n_hyperparameters, routine_at(t.hyperparameters).n_outputs
    any_feature = t.order[0]
    before = 1 / (1 + math.exp(-prior_log_odds(t, s, any_feature)))
    variance, log_prior = slab_variance(t, s, any_feature), s.derived[0]
    copy(s.position, t.saved, H)
    copy(s.derived, at(t.saved, H), n_derived)
    change = steps[THINNING_STEP] * normal(t)
    for d in range(H):
        s.position[d] += change * t.thinning_direction[d]
    derive(t, s)
    after = 1 / (1 + math.exp(-prior_log_odds(t, s, any_feature)))
    factor, flips, t.n_chosen = math.sqrt(slab_variance(t, s, any_feature) / variance), 0, 0
    for a in range(s.n_active):
        stays = uniform(t) * before < after
        _propose(t, s, s.active[a], factor * stays, 0.0)
        t.pool[flips] = s.active[a]
        flips += not stays
    place, log_passed_over = -1.0, math.log((1 - after) / (1 - before))
    while log_passed_over < 0:
        place += 1 + math.log(uniform(t)) // log_passed_over
        if not place < t.n_order:
            break
        f = t.order[int(place)]
        if not s.included[f]:
            _propose(t, s, f, 0.0, math.sqrt(slab_variance(t, s, f)))
            t.pool[flips], flips = f, flips + 1
    view_all(t)
    accepted = t.n_chosen <= GLIDING and not math.isnan(log_passed_over)
    if accepted:
        gain = move_to(t, s, s.frame, t.old, t.new, t.trial) - log_likelihood(t, s.frame)
        accepted = accepts(t, s.heat * gain + s.derived[0] - log_prior)
    tune(t, steps, THINNING_STEP, accepted, ACCEPTANCE, 1.0)
    if accepted:
        commit(t, s, t.trial, t.new)
        for c in range(flips):
            set_included(s, t.pool[c], not s.included[t.pool[c]])
    else:
        copy(t.saved, s.position, H)
        copy(at(t.saved, H), s.derived, n_derived)
