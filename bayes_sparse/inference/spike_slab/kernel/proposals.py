"""Gaussian stand-ins: the likelihood as a quadratic in z, and each slab as a Normal.

They only propose. Every move is accepted or refused by the true densities.
"""

import math

from bayes_sparse._runtime.jit import routine
from bayes_sparse._runtime.structs import Floats, at
from bayes_sparse.inference.spike_slab.kernel.basics import (
    LOG_SQRT_2PI,
    dot,
    log_slab,
    normal,
    slab_variance,
)
from bayes_sparse.inference.spike_slab.kernel.memory import (
    BLOCK,
    PER_CALL,
    PER_PRODUCT,
    PER_SPARSE_PRODUCT,
    PER_VISIT,
    Replica,
    Sampler,
)
from bayes_sparse.inference.spike_slab.kernel.rows import column


@routine
def pull(t: Sampler, frame: Floats, j: int, k: int, is_gathered: bool) -> tuple[float, float]:
    """Σ x g and Σ x² h along column j. A gathered frame holds only that column's rows."""
    M, a, c = t.M, 0.0, 0.0
    g, h = at(frame, (t.K + k) * M), at(frame, (2 * t.K + k) * M)
    if t.is_sparse and not is_gathered and 4 * (t.starts[j + 1] - t.starts[j]) < M:
        for e in range(t.starts[j], t.starts[j + 1]):
            a += t.values[e] * g[t.rows[e]]
            c += t.values[e] * t.values[e] * h[t.rows[e]]
        t.work += PER_VISIT + 2 * PER_SPARSE_PRODUCT * (t.starts[j + 1] - t.starts[j])
        return a, c
    x, count = column(t, j, 0) if t.is_sparse else at(t.values, j * M), t.count
    for i in range(count):
        a += x[i] * g[i]
        c += x[i] * x[i] * h[i]
    t.work += PER_VISIT + 1.5 * PER_PRODUCT * count
    return a, c


@routine
def screen(t: Sampler, s: Replica, frame: Floats, f: int, is_gathered: bool) -> tuple[float, float]:
    """The stand-in's Bayes factor for adding feature f, as exp(first) / √second."""
    variance, exponent, factor = slab_variance(t, s, f), 0.0, 1.0
    for j in range(t.first[f], t.first[f + 1]):
        for k in range(t.K):
            a, c = pull(t, frame, j, k, is_gathered)
            narrowing = 1 + s.heat * c * variance
            exponent += 0.5 * (s.heat * a) ** 2 * variance / narrowing
            factor *= narrowing
            if factor > 1e20:
                exponent, factor = exponent - 0.5 * math.log(factor), 1.0
    return exponent, factor


@routine
def stand_in(t: Sampler, s: Replica, frame: Floats, w: Floats, first: int, last: int) -> None:
    """Set `mean` and `root` for scores first to last of the chosen columns, whose weights are w.

    Scores, and blocks of columns, are taken as independent.
    """
    M, K, count = t.M, t.K, t.count
    weighted = at(t.scratch, BLOCK * M * t.is_sparse)
    # Taken one at a time, scores that compete with each other seem freer than they are.
    stiffness = s.heat * (K / (K - 1) if t.ignores_shift and last - first > 1 else 1.0)
    for start in range(0, t.n_chosen, BLOCK):
        size = min(BLOCK, t.n_chosen - start)
        for k in range(first, last):
            g, h = at(frame, (K + k) * M), at(frame, (2 * K + k) * M)
            root, mean = at(t.root, (k * t.n_chosen + start) * BLOCK), at(t.mean, start * K + k)
            for c in range(size):
                j, row = t.chosen[start + c], at(root, c * BLOCK)
                x, precision = column(t, j, c), 1 / slab_variance(t, s, t.feature_of[j])
                for i in range(count):
                    weighted[i] = stiffness * x[i] * h[i]
                solved = s.heat * dot(x, g, count) - precision * w[(start + c) * K + k]
                for d in range(c):
                    other = t.chosen[start + d]
                    y = at(t.scratch, d * M) if t.is_sparse else at(t.values, other * M)
                    above = at(root, d * BLOCK)
                    row[d] = (dot(weighted, y, count) - dot(row, above, d)) / above[d]
                    solved -= row[d] * mean[d * K]
                row[c] = math.sqrt(precision + max(dot(weighted, x, count) - dot(row, row, c), 0.0))
                mean[c * K] = solved / row[c]
            solve_upper(root, mean, size, K)
            for c in range(size):
                mean[c * K] += w[(start + c) * K + k]
            t.work += PER_CALL + size * (size + 7) / 2 * (8 + PER_PRODUCT * count)


@routine
def solve_upper(root: Floats, x: Floats, size: int, stride: int) -> None:
    for c in range(size - 1, -1, -1):
        x[c * stride] /= root[c * BLOCK + c]
        for d in range(c):
            x[d * stride] -= root[c * BLOCK + d] * x[c * stride]


@routine
def draw(t: Sampler, spread: float, first: int, last: int) -> None:
    """Set `new` for scores first to last, from the stand-in with its deviations times `spread`."""
    K = t.K
    for k in range(first, last):
        for c in range(t.n_chosen):
            t.new[c * K + k] = spread * normal(t)
        for start in range(0, t.n_chosen, BLOCK):
            root = at(t.root, (k * t.n_chosen + start) * BLOCK)
            solve_upper(root, at(t.new, start * K + k), min(BLOCK, t.n_chosen - start), K)
        for c in range(t.n_chosen):
            t.new[c * K + k] += t.mean[c * K + k]
    t.work += 40.0 * t.n_chosen * (last - first)


@routine
def distance(t: Sampler, w: Floats, first: int, last: int) -> tuple[float, float]:
    """The stand-in's log density at its mean, and w's squared distance from there in its units."""
    K, peak, total = t.K, 0.0, 0.0
    for k in range(first, last):
        root = at(t.root, k * t.n_chosen * BLOCK)
        for c in range(t.n_chosen):
            along = 0.0
            for d in range(c, min(c - c % BLOCK + BLOCK, t.n_chosen)):
                along += root[d * BLOCK + c % BLOCK] * (w[d * K + k] - t.mean[d * K + k])
            total += along * along
            peak += math.log(root[c * BLOCK + c % BLOCK]) - LOG_SQRT_2PI
    return peak, total


@routine
def log_slabs(t: Sampler, s: Replica, w: Floats, first: int, last: int) -> float:
    total = 0.0
    for c in range(t.n_chosen):
        for k in range(first, last):
            total += log_slab(t, s, t.chosen[c], w[c * t.K + k])
    return total
