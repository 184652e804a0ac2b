"""Special functions that several priors and likelihoods share, accurate in the far tails."""

import math

from bayes_sparse.models.formula import (
    Real,
    erfc,
    exp,
    formula,
    log,
    log1p,
    maximum,
    somewhere,
    sqrt,
    where,
)

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
FAR_TAIL = 12.0


@formula
def log_normal(x: Real, scale: Real) -> Real:
    return -0.5 * (x / scale) ** 2 - log(scale) - LOG_SQRT_2PI


@formula
def softplus(x: Real) -> Real:
    size = where(x > 0, x, -x)  # Unlike abs and maximum, this differentiates rightly at 0.
    return where(x > 0, x, 0.0) + log1p(exp(-size))


@formula
def sigmoid(x: Real) -> Real:
    small = exp(-abs(x))
    return where(x > 0, 1.0, small) / (1 + small)


@formula
def merge(first: tuple[Real, Real, Real], second: tuple[Real, Real, Real]) -> tuple[Real, ...]:
    """Join two parts of a mixture, each (log mass, mean, variance).

    Returns the same three for the whole, then the second part's share of the mass.
    """
    gap = second[0] - first[0]
    small = exp(-abs(gap))
    share = where(gap > 0, 1.0, small) / (1 + small)
    rest = where(gap > 0, small, 1.0) / (1 + small)
    mean = rest * first[1] + share * second[1]
    variance = rest * first[2] + share * second[2] + rest * share * (second[1] - first[1]) ** 2
    return maximum(first[0], second[0]) + log1p(small), mean, variance, share


@formula
def positive_normal(c: Real) -> tuple[Real, Real, Real, Real, Real]:
    """Normal(c, 1) cut to positive values: log Φ(c), q = φ(c)/Φ(c), log q, mean and variance."""
    near = maximum(c, -FAR_TAIL)
    tail = 0.5 * erfc(abs(near) / math.sqrt(2))
    log_density = -0.5 * c * c - LOG_SQRT_2PI
    mass = where(c > 0, 1 - tail, tail)
    log_mass = log(mass)
    q = exp(log_density) / mass
    log_q = log_density - log_mass
    mean = c + q
    variance = 1 - q * mean
    far = c < -FAR_TAIL
    if somewhere(far):
        # The lines above cancel here. Laplace's continued fraction gives the small terms directly.
        t = maximum(-c, FAR_TAIL)
        inverse, above, below = 1 / t, 0.0, 1.0
        for k in range(13):
            above, below = (14 - k) * inverse * below, below + above * inverse
        fraction = above / below
        excess = 1 / (t + fraction)
        q = where(far, t + excess, q)
        log_q = where(far, log(t + excess), log_q)
        log_mass = where(far, log_density - log_q, log_mass)
        mean = where(far, excess, mean)
        variance = where(far, excess * (fraction - excess), variance)
    return log_mass, q, log_q, mean, variance


@formula
def folded_normal(h: Real, A: Real, rate: Real) -> tuple[Real, Real, Real, Real]:
    """Log integral of exp(hw − Aw²/2 − rate |w|), and that density's mean, variance and E|w|."""
    spread = 1 / sqrt(maximum(A, 1e-20 * rate * rate))  # The floor gives the limit at A = 0.
    _, _, log_q_up, mean_up, variance_up = positive_normal((h - rate) * spread)
    _, _, log_q_down, mean_down, variance_down = positive_normal((-h - rate) * spread)
    log_z, mean, variance, up = merge(
        (-log_q_down, -mean_down, variance_down), (-log_q_up, mean_up, variance_up)
    )
    magnitude = up * mean_up + (1 - up) * mean_down
    return log_z + log(spread), mean * spread, variance * spread * spread, magnitude * spread


@formula
def soft_threshold(h: Real, A: Real, rate: Real) -> tuple[Real, Real, Real, Real]:
    """The maximum of hw − Aw²/2 − rate |w|, where it lies, dw/dh there, and whether w ≠ 0."""
    excess = maximum(abs(h) - rate, 0.0)
    active = where(excess > 0, 1.0, 0.0)
    slope = active / maximum(A, 1e-20 * rate * rate + 1e-300)
    return 0.5 * excess * excess * slope, where(h > 0, excess, -excess) * slope, slope, active


def softened(scores: Real, variance: Real) -> Real:
    """Scores whose softmax is about that of these, averaged over Normal errors of this variance.

    Softmax adds Gumbel noise of variance π²/6 to each score. The errors count as more of it.
    """
    return scores / sqrt(1 + 6 / math.pi**2 * variance)
