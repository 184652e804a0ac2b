"""Moves of all the weights at once, guided by a Gaussian stand-in for the likelihood.

Given the scales, the stand-in makes v Gaussian, with precision LLᵀ. In u = Lᵀ(v − mean) the
posterior is nearly standard Normal whatever the scales are. So scales move with u held, which all
but integrates the weights out, and u moves by Hamiltonian steps whose Gaussian part is an exact
rotation (Shahbaba et al. 2014), of which one to four give a nearly independent draw.
"""

import math

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import entry_point, routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.hierarchy.kernel.density import (
    log_likelihood,
    log_target,
    prepare,
    run_formulas,
    set_coefficients,
)
from bayes_sparse.inference.hierarchy.kernel.scales import (
    WALK_ACCEPTANCE,
    move_locals,
    shift_hyperparameter,
)
from bayes_sparse.inference.hierarchy.kernel.state import (
    FIRST_LOCAL,
    FORWARD,
    LOG_PRIOR,
    LOG_TARGET,
    State,
    add_multiple,
    chance,
    clear,
    copy,
    dot,
    fill_normal,
    read_state,
    scratch,
    total_of,
    tuning,
    uniform,
)

SAMPLE, EVALUATE, EVALUATE_ROWS, CLIMB = range(4)
# After a quarter turn a Gaussian's draw is independent of the last. Going a little further makes
# up for the rejections, which leave it where it was.
TURN = 1.15 * math.pi / 2
RECOIL = math.cos(TURN)
MOST_LEAPS = 64
LEAP_ACCEPTANCE = 0.78
DEGREES = 4  # Of the Student-t that proposes scales: their logarithms have exponential tails.
LOCAL_PASSES = 3


@routine
def _factor(s: State) -> float:
    """Fill `root` for the present coefficients, and return its log determinant.

    Rows before `n_head` form small diagonal blocks, as the effects of one group do. The rest are
    full. A pivot that is not positive is replaced, since any L at all keeps the moves exact.
    """
    n, root, base, first = s.n_weights + s.n_direct, s.root, s.row_base, s.row_first
    inverse, centre, c, values = (
        at(root, s.n_root),
        at(root, s.n_root + n),
        s.coefficient,
        s.curvature,
    )
    clear(root, s.n_root + 2 * n)
    pairs, pulls = s.pairs, s.pulls
    for e in range(s.n_pairs):
        root[pairs[3 * e + 2]] += c[pairs[3 * e]] * c[pairs[3 * e + 1]] * values[e]
    for e in range(s.n_pulls):
        centre[pulls[3 * e + 2]] -= c[pulls[3 * e]] * c[pulls[3 * e + 1]] * values[s.n_pairs + e]
    for k in range(s.n_columns + s.n_direct):
        if s.place_of[k] >= 0:
            centre[s.place_of[k]] += c[k] * s.pull[k]
    log_determinant, product = 0.0, 1.0
    for j in range(n):
        start, length = first[j], j - first[j]
        row = at(root, base[j] + start)
        pivot = row[length] + (j < s.n_weights)
        row[length] = math.sqrt(max(abs(pivot - dot(row, row, length)), 1e-14 * abs(pivot), 1e-100))
        inverse[j] = shrink = 1 / row[length]
        centre[j] = (centre[j] - dot(row, at(centre, start), length)) * shrink
        product *= row[length]
        if product < 1e-100 or product > 1e100:
            log_determinant, product = log_determinant + math.log(product), 1.0
        for i in range(j + 1, s.head_end[j]):
            other = at(root, base[i] + start)
            other[length] = (other[length] - dot(other, row, length)) * shrink
        i = max(j + 1, s.n_head)
        while i + 4 <= n:  # Four rows at a time share each load of the pivot's row.
            a, b = at(root, base[i] + start), at(root, base[i + 1] + start)
            d, f = at(root, base[i + 2] + start), at(root, base[i + 3] + start)
            ta = tb = td = tf = 0.0
            for k in range(length):
                ta, tb, td, tf = (
                    ta + a[k] * row[k],
                    tb + b[k] * row[k],
                    td + d[k] * row[k],
                    tf + f[k] * row[k],
                )
            a[length], b[length] = (a[length] - ta) * shrink, (b[length] - tb) * shrink
            d[length], f[length] = (d[length] - td) * shrink, (f[length] - tf) * shrink
            i += 4
        for rest in range(i, n):
            other = at(root, base[rest] + start)
            other[length] = (other[length] - dot(other, row, length)) * shrink
    return log_determinant + math.log(product)


@routine
def _whiten(s: State, u: Floats) -> None:
    n, first = s.n_weights + s.n_direct, s.row_first
    for i in range(n):
        u[i] = -s.root[s.n_root + n + i]
        row = at(s.root, s.row_base[i] + first[i])
        add_multiple(row, s.v[i], at(u, first[i]), i + 1 - first[i])


@routine
def _colour(s: State, u: Floats) -> None:
    """v from u."""
    n, v, first, inverse = s.n_weights + s.n_direct, s.v, s.row_first, at(s.root, s.n_root)
    for i in range(n):
        v[i] = u[i] + inverse[n + i]
    for i in range(n - 1, -1, -1):
        v[i] *= inverse[i]
        add_multiple(at(s.root, s.row_base[i] + first[i]), -v[i], at(v, first[i]), i - first[i])


@routine
def _force(s: State, u: Floats, slope: Floats, force: Floats) -> None:
    """The gradient in u of the log density less the stand-in's, from `slope`."""
    n, first, inverse, place_of = (
        s.n_weights + s.n_direct,
        s.row_first,
        at(s.root, s.n_root),
        s.place_of,
    )
    for i in range(n):
        force[i] = -s.v[i] if i < s.n_weights else 0.0
    for k in range(s.n_columns + s.n_direct):
        if place_of[k] >= 0:
            force[place_of[k]] += s.coefficient[k] * slope[k]
    for i in range(n):
        row = at(s.root, s.row_base[i] + first[i])
        force[i] = (force[i] - dot(row, at(force, first[i]), i - first[i])) * inverse[i]
    add_multiple(u, 1.0, force, n)


@routine
def _keep_slope(s: State, is_known: int) -> None:
    s.has_slope = is_known
    copy(s.slope, s.kept_slope, is_known * (s.n_columns + s.n_direct))


@routine
def _move_weights(s: State, u: Floats, target: float) -> float:
    """Returns the log target after the move."""
    n, momentum, force, moved = (
        s.n_weights + s.n_direct,
        scratch(s, 0),
        scratch(s, 1),
        scratch(s, 2),
    )
    copy(s.v, s.saved, n)
    fill_normal(s, momentum, n)
    if s.leap == 0:
        for i in range(n):
            moved[i] = RECOIL * u[i] + math.sin(TURN) * momentum[i]
        _colour(s, moved)
        proposed = log_target(s, 0)
        log_ratio = proposed - target + 0.5 * (dot(moved, moved, n) - dot(u, u, n))
    else:
        # A step that suits the bulk can be too long for a steep tail, so now and then it is cut.
        steps = TURN / s.leap * (4 if uniform(s) < 1 / 32 else 1)
        count = int(min(steps, MOST_LEAPS) + uniform(s))
        angle = min(TURN / count, 1.5 * s.leap) * (0.9 + 0.2 * uniform(s))
        cosine, sine, kick = math.cos(angle), math.sin(angle), math.tan(angle / 2)
        log_ratio, proposed = 0.5 * dot(momentum, momentum, n) - target, target
        if not s.has_slope:
            log_target(s, 1)
            _keep_slope(s, 1)
        copy(u, moved, n)
        _force(s, moved, s.kept_slope, force)
        for _ in range(count):
            for i in range(n):
                pushed = momentum[i] + kick * force[i]
                moved[i], momentum[i] = (
                    cosine * moved[i] + sine * pushed,
                    cosine * pushed - sine * moved[i],
                )
            _colour(s, moved)
            proposed = log_target(s, 1)
            _force(s, moved, s.slope, force)
            add_multiple(force, kick, momentum, n)
        log_ratio += proposed - 0.5 * dot(momentum, momentum, n)
    accepted = chance(log_ratio)
    s.leap = min(s.leap * tuning(s, accepted, LEAP_ACCEPTANCE) ** 0.5, TURN)
    if uniform(s) < accepted:
        _keep_slope(s, int(s.leap > 0))
        copy(moved, u, n)
        return proposed
    copy(s.saved, s.v, n)
    return target


@routine
def _propose_scales(s: State) -> float:
    """Move all the other hyperparameters, reversibly under a Student-t. Returns the log ratio."""
    d, position = s.n_hyper - s.n_direct, at(s.v, s.n_weights + s.n_direct)
    standard, noise = scratch(s, 0), scratch(s, 1)
    for i in range(d):
        noise[i] = position[i] - s.hyper_mean[i]
        standard[i] = dot(at(s.hyper_inverse, i * d), noise, i + 1)
    before = DEGREES + dot(standard, standard, d)
    fill_normal(s, noise, 2 * d + DEGREES)
    chi_square = dot(at(noise, d), at(noise, d), d + DEGREES)
    spread = math.sqrt((1 - s.persistence**2) * before / chi_square)
    for i in range(d):
        standard[i] = s.persistence * standard[i] + spread * noise[i]
        position[i] = s.hyper_mean[i] + dot(at(s.hyper_root, i * d), standard, i + 1)
    return 0.5 * (DEGREES + d) * math.log((DEGREES + dot(standard, standard, d)) / before)


@routine
def _move_scales(s: State, u: Floats, target: float, rest: float) -> tuple[float, float]:
    """Move the hyperparameters that are not direct, with u held.

    `rest` is the locals' log prior less log det L. Returns it and the log target, as they end.
    """
    n, d, is_stale = s.n_weights + s.n_direct, s.n_hyper - s.n_direct, False
    first, count = 0, 1 + d // 2 if s.has_proposal else d
    if d and s.n_locals and s.n_parts:  # Rows are costly, and the locals set the pace anyway.
        first, count = int(d * uniform(s)), 1
    with_slopes = int(s.leap > 0 and count <= 2)
    for k in range(first, first + count):
        copy(s.v, s.saved, n + d)
        if s.has_proposal:
            log_ratio = _propose_scales(s)
        else:
            s.v[n + k] += s.hyper_step[s.n_direct + k] * (2 * uniform(s) - 1)
            log_ratio = 0.0
        s.root, s.other_root = s.other_root, s.root
        new_rest = prepare(s)
        new_rest -= _factor(s)
        _colour(s, u)
        proposed = log_target(s, with_slopes)
        accepted = chance(log_ratio + proposed + new_rest - target - rest)
        is_stale = uniform(s) >= accepted
        if is_stale:
            copy(s.saved, s.v, n + d)
            s.root, s.other_root = s.other_root, s.root
        else:
            target, rest = proposed, new_rest
            _keep_slope(s, with_slopes)
        if s.has_proposal:
            renewed = (1 - s.persistence) * tuning(s, accepted, WALK_ACCEPTANCE)
            s.persistence = max(1 - renewed, RECOIL)
        else:
            s.hyper_step[s.n_direct + k] *= tuning(s, accepted, WALK_ACCEPTANCE)
    if is_stale:
        prepare(s)
    return target, rest


@routine
def _log_prior(s: State) -> float:
    return s.totals[LOG_PRIOR] - 0.5 * dot(s.v, s.v, s.n_weights)


@routine
def _move_given_weights(s: State) -> None:
    """The locals, and each hyperparameter that they can make up for."""
    held = scratch(s, 2)
    for e in range(s.n_locals + s.n_weights):
        held[e] = 1.0
    for _ in range(LOCAL_PASSES):
        for block in range(s.first_scale - FIRST_LOCAL):
            move_locals(s, block)
    for k in range(s.n_direct, s.n_hyper):
        if s.is_held[k]:
            set_coefficients(s)
            before = total_of(s.local_density, s.n_locals) + _log_prior(s)
            log_prior, log_jacobian = shift_hyperparameter(s, k, s.hyper_step[s.n_hyper + k], held)
            after = log_prior + _log_prior(s)
            accepted = chance(after + log_jacobian - before)
            s.hyper_step[s.n_hyper + k] *= tuning(s, accepted, WALK_ACCEPTANCE)
            if uniform(s) >= accepted:
                copy(s.saved, s.v, s.n_weights + s.n_hyper + s.n_locals)
                prepare(s)
    set_coefficients(s)


@routine
def _climb(s: State, u: Floats, target: float) -> float:
    """Go towards the stand-in's mean, as far as that is uphill."""
    n, moved, share = s.n_weights + s.n_direct, scratch(s, 0), 1.0
    copy(s.v, s.saved, n)
    while share > 1e-12:
        for i in range(n):
            moved[i] = (1 - share) * u[i]
        _colour(s, moved)
        proposed = log_target(s, 0)
        if target <= proposed and proposed < math.inf:
            copy(moved, u, n)
            return proposed
        share /= 3
    copy(s.saved, s.v, n)
    return target


@entry_point
def advance(address: int, task: int, draws: Array, thin: int) -> None:
    """SAMPLE fills `draws`. CLIMB takes a Newton step, then `thin` moves of the scales."""
    s = read_state(address)
    u, rest = scratch(s, 3), prepare(s)
    if task == EVALUATE_ROWS:
        log_likelihood(s, 1)
        return
    s.totals[LOG_TARGET] = target = log_target(s, int(task == EVALUATE))
    if task == EVALUATE:
        return
    rest -= _factor(s)
    _whiten(s, u)
    s.has_slope = 0
    if task == CLIMB:
        gain = -target
        target = _climb(s, u, target)
        gain += target
        for _ in range(thin):
            s.adapting += 1
            target, rest = _move_scales(s, u, target, rest)
        s.totals[LOG_TARGET] = gain
        return
    for draw in range(len(draws)):
        for _ in range(thin):
            s.adapting += s.adapting > 0
            if s.n_locals:
                run_formulas(s, FORWARD, FORWARD + 1)  # A refused move has left its mark.
                target -= _log_prior(s)
                _move_given_weights(s)
                target += _log_prior(s)
                s.has_slope *= s.n_direct == 0  # Their prior may hold what has just moved.
                rest = total_of(s.local_density, s.n_locals) - _factor(s)
                _whiten(s, u)
            target, rest = _move_scales(s, u, target, rest)
            target = _move_weights(s, u, target)
        for i in range(draws.shape[1]):
            draws[draw, i] = s.v[i]
