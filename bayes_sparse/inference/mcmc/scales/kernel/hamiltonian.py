"""Hamiltonian moves of a block's whitened weights u.

The Gaussian part of each step is an exact rotation (Shahbaba et al. 2014), so one to four steps
give a nearly independent draw.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, Ints
from bayes_sparse.inference.mcmc.random import uniform
from bayes_sparse.inference.mcmc.scales.kernel.block import colour, keep_slope
from bayes_sparse.inference.mcmc.scales.kernel.cholesky import solve_lower
from bayes_sparse.inference.mcmc.scales.kernel.density import log_target
from bayes_sparse.inference.mcmc.scales.kernel.records import (
    BOTH,
    DENSITY,
    SLOPES,
    Block,
    Joint,
    State,
)
from bayes_sparse.inference.mcmc.scales.kernel.vectors import (
    add_multiple,
    chance,
    copy,
    dot,
    fill_normal,
    tuning,
)

# After a quarter turn a Gaussian's draw is independent of the last. Going a little further makes
# up for the rejections, which leave it where it was.
TURN = 1.15 * math.pi / 2
RECOIL = math.cos(TURN)
MOST_LEAPS = 64  # Beyond this the approximation is so poor that a longer path would not mend it.
LEAP_ACCEPTANCE = 0.78  # Within the range that is best for such steps (Betancourt et al. 2014).


@routine
def path(rng: Ints, leap: float, longest: float) -> tuple[int, float]:
    """The number of steps and their length, both jittered so that no path is periodic."""
    turn = TURN * (1 + (longest - 1) * uniform(rng))
    # A step that suits the bulk can be too long for a steep tail, so now and then it is cut.
    steps = turn / leap * (4 if uniform(rng) < 1 / 32 else 1)
    count = int(min(steps, MOST_LEAPS) + uniform(rng))
    return count, min(turn / count, 1.5 * leap) * (0.9 + 0.2 * uniform(rng))


@routine
def tuned_leap(s: State, leap: float, accepted: float) -> float:
    return min(leap * math.sqrt(tuning(s, accepted, LEAP_ACCEPTANCE)), TURN)


@routine
def _set_force(s: State, b: Block, slope: Floats) -> None:
    """The gradient of the log density less the approximation's, at `moved`, from slopes in β."""
    n, force, g, c = b.envelope.n, b.force, b.curvature, s.columns.coefficient
    for i in range(n):
        force[i] = -s.point.precision[b.places[i]] * s.point.v[b.places[i]]
    for k in range(g.outside.count):
        force[g.row_of[k]] += c[g.columns[k]] * slope[g.columns[k]]
    solve_lower(b.envelope, b.root, force)
    add_multiple(b.moved, 1.0, force, n)


@routine
def move_weights(chain: Joint, b: Block, target: float) -> float:
    """Returns the log target after the move."""
    s, n, u, moved, momentum = chain.state, b.envelope.n, b.u, b.moved, b.momentum
    copy(s.point.v, s.point.saved, s.point.n_weights + s.point.n_direct)
    fill_normal(s.rng, momentum, n)
    if b.leap == 0:
        for i in range(n):
            moved[i] = RECOIL * u[i] + math.sin(TURN) * momentum[i]
        colour(s.point, b, moved, 1.0)
        proposed = log_target(s, DENSITY)
        log_ratio = proposed - target + 0.5 * (dot(moved, moved, n) - dot(u, u, n))
    else:
        count, angle = path(s.rng, b.leap, b.longest)
        cosine, sine, kick = math.cos(angle), math.sin(angle), math.tan(angle / 2)
        log_ratio, proposed = 0.5 * dot(momentum, momentum, n) - target, target
        if not chain.has_slope:
            log_target(s, SLOPES)
            keep_slope(chain, 1)
        copy(u, moved, n)
        _set_force(s, b, chain.kept_slope)
        for step in range(count):
            for i in range(n):
                pushed = momentum[i] + kick * b.force[i]
                momentum[i] = cosine * pushed - sine * moved[i]
                moved[i] = cosine * moved[i] + sine * pushed
            colour(s.point, b, moved, 1.0)
            proposed = log_target(s, BOTH if step == count - 1 else SLOPES)
            _set_force(s, b, s.columns.slope)
            add_multiple(b.force, kick, momentum, n)
        log_ratio += proposed - 0.5 * dot(momentum, momentum, n)
    accepted = chance(log_ratio)
    b.leap = tuned_leap(s, b.leap, accepted)
    if uniform(s.rng) < accepted:
        keep_slope(chain, int(b.leap > 0))
        copy(moved, u, n)
        return proposed
    copy(s.point.saved, s.point.v, s.point.n_weights + s.point.n_direct)
    return target
