"""Scores and the likelihood, over the rows that a move touches."""

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import (
    copy,
    dot,
    execute,
    fill,
    log_slab,
    output,
)
from bayes_sparse.inference.spike_slab.kernel.memory import (
    LANES,
    PER_CALL,
    PER_PRODUCT,
    PER_SPARSE_PRODUCT,
    Replica,
    Sampler,
    routine_at,
)


@routine
def log_likelihood(t: Sampler, frame: Floats) -> float:
    return frame[(3 * t.K + 1) * t.M]


@routine
def view_all(t: Sampler) -> None:
    t.count, t.viewed = t.M, -1


@routine
def view(t: Sampler, s: Replica) -> Floats:
    """Take in view the rows that the chosen columns touch, and return the replica's frame there."""
    j = t.chosen[0]
    if t.n_chosen > 1 or not t.is_local[t.feature_of[j]]:
        view_all(t)
        return s.frame
    t.count, t.viewed = t.starts[j + 1] - t.starts[j], j
    rows, frame, whole, M, total = at(t.rows, t.starts[j]), t.gathered, s.frame, t.M, 0.0
    for i in range(t.count):
        for part in range(4):
            frame[part * M + i] = whole[part * M + rows[i]]
        total += frame[3 * M + i]
    frame[4 * M] = total
    t.work += 4.0 * t.count
    return frame


@routine
def column(t: Sampler, j: int, slot: int) -> Floats:
    """Column j at the rows in view. A sparse one may be written out in a slot of the scratch."""
    if not t.is_sparse:
        return at(t.values, j * t.M)
    if t.viewed >= 0:
        return at(t.values, t.starts[j])
    x = at(t.scratch, slot * t.M)
    fill(x, -t.centre[j], t.M)
    for e in range(t.starts[j], t.starts[j + 1]):
        x[t.rows[e]] += t.values[e]
    t.work += PER_PRODUCT * t.M + t.starts[j + 1] - t.starts[j]
    return x


@routine
def total(x: Floats, count: int) -> float:
    found = 0.0
    for i in range(count):
        found += x[i]
    return found


@routine
def along(t: Sampler, j: int, g: Floats, whole: float) -> float:
    """Σ x g over all rows of column j. A sparse one needs `whole`, which is Σ g."""
    if not t.is_sparse:
        t.work += PER_PRODUCT * t.M
        return dot(at(t.values, j * t.M), g, t.M)
    found = -t.centre[j] * whole
    for e in range(t.starts[j], t.starts[j + 1]):
        found += t.values[e] * g[t.rows[e]]
    t.work += PER_SPARSE_PRODUCT * (t.starts[j + 1] - t.starts[j])
    return found


@routine
def add_column(t: Sampler, frame: Floats, x: Floats, k: int, change: float) -> None:
    z = at(frame, k * t.M)
    for i in range(t.count):
        z[i] += change * x[i]
    t.work += 2 * PER_PRODUCT * t.count


@routine
def evaluate(t: Sampler, s: Replica, frame: Floats) -> float:
    """Complete a frame from its z, and return its log likelihood."""
    program, M, K, total = routine_at(t.likelihood), t.M, t.K, 0.0
    registers, weight, given = program.registers, t.scratch, t.n_row_data + t.K
    for k in range(given, program.n_inputs):
        constant = s.derived[1 + 3 * t.n_priors + k - given]
        fill(at(registers, k * LANES), constant, min(t.count, LANES))
    for start in range(0, t.count, LANES):
        n = min(t.count - start, LANES)
        if t.viewed < 0:
            weight = at(t.row_weight, start)
            for d in range(t.n_row_data):
                copy(at(t.row_data, d * M + start), at(registers, d * LANES), n)
        else:
            rows = at(t.rows, t.starts[t.viewed] + start)
            for i in range(n):
                weight[i] = t.row_weight[rows[i]]
                for d in range(t.n_row_data):
                    registers[d * LANES + i] = t.row_data[d * M + rows[i]]
        for k in range(K):
            copy(at(frame, k * M + start), at(registers, (t.n_row_data + k) * LANES), n)
        execute(t, program, n)
        for k in range(2 * K + 1):
            result, target = output(program, k), at(frame, (K + k) * M + start)
            for i in range(n):
                target[i] = weight[i] * result[i]
        for i in range(n):
            total += frame[3 * K * M + start + i]
    frame[(3 * K + 1) * M] = total
    t.work += PER_CALL + t.row_cost * t.count
    return total


@routine
def move_to(t: Sampler, s: Replica, source: Floats, was: Floats, now: Floats, to: Floats) -> float:
    """The frame `to` is `source`, with the chosen weights changed. Returns its log likelihood."""
    for k in range(t.K):
        z, shift = at(to, k * t.M), 0.0
        copy(at(source, k * t.M), z, t.count)
        for c in range(t.n_chosen):
            j, change = t.chosen[c], now[c * t.K + k] - was[c * t.K + k]
            if change != 0 and t.is_sparse and t.viewed < 0:
                shift -= change * t.centre[j]
                for e in range(t.starts[j], t.starts[j + 1]):
                    z[t.rows[e]] += change * t.values[e]
                t.work += PER_SPARSE_PRODUCT * (t.starts[j + 1] - t.starts[j])
            elif change != 0:
                add_column(t, to, column(t, j, 0), k, change)
        for i in range(t.count if shift else 0):
            z[i] += shift
    return evaluate(t, s, to)


@routine
def intercept_gain(t: Sampler, s: Replica, w: float) -> float:
    """Moving an uncentred column's weight to w moves the centred intercept, and so its prior."""
    if t.viewed < 0 or t.intercept < 0:
        return 0.0
    before = s.w[t.intercept]
    after = before + t.centre[t.viewed] * (w - s.w[t.viewed])
    return log_slab(t, s, t.intercept, after) - log_slab(t, s, t.intercept, before)


@routine
def commit(t: Sampler, s: Replica, frame: Floats, weights: Floats) -> None:
    """Make the frame and the chosen columns' weights the replica's own."""
    M = t.M
    if t.viewed < 0:
        copy(frame, s.frame, (3 * t.K + 1) * M + 1)
        t.work += 4 * PER_PRODUCT * t.K * M
    else:
        rows, whole = at(t.rows, t.starts[t.viewed]), s.frame
        for i in range(t.count):
            for part in range(4):
                whole[part * M + rows[i]] = frame[part * M + i]
        whole[4 * M] += frame[4 * M] - t.gathered[4 * M]
        if t.intercept >= 0:
            s.w[t.intercept] += t.centre[t.viewed] * (weights[0] - s.w[t.viewed])
    for c in range(t.n_chosen):
        copy(at(weights, c * t.K), at(s.w, t.chosen[c] * t.K), t.K)


@routine
def rebuild(t: Sampler, s: Replica) -> None:
    """The frame from the weights alone, which drops the rounding errors of many updates."""
    view_all(t)
    copy(t.offset, s.frame, t.K * t.M)
    for a in range(s.n_active + t.n_always):
        f = s.active[a] if a < s.n_active else t.always[a - s.n_active]
        for j in range(t.first[f], t.first[f + 1]):
            x = column(t, j, 0)
            for k in range(t.K):
                add_column(t, s.frame, x, k, s.w[j * t.K + k])
    evaluate(t, s, s.frame)
