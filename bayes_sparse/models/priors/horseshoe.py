"""The regularised horseshoe (Piironen and Vehtari 2017)."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, exp, formula, log, maximum, minimum, sqrt
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import softplus

NODES = 64
_BEYOND = 9.0  # How far the nodes reach past where anything happens, in log λ.
_DRAWN_AT_ONCE = 20_000


@formula
def _span(h: Real, A: Real, theta: Real) -> tuple[Real, Real]:
    """The first node in log λ, and the spacing."""
    width = 1 / sqrt(A + 1 / theta[1] ** 2)
    low = minimum(log(width / theta[0]), 0.0) - _BEYOND
    # Past the slab's scale the variance stops growing, and far past the weight it is not wanted.
    largest = minimum(theta[1], 1e3 * (width + abs(h) * width * width))
    high = maximum(log(largest / theta[0]), 0.0) + _BEYOND / 2
    return low, (high - low) / (NODES - 1)


@formula
def _over_locals(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    """The log mass, mean and variance of w, then the log mass's slopes in log τ and in log c.

    A trapezoid rule in log λ, whose end nodes also stand for the geometric tails beyond them.
    """
    low, spacing = _span(h, A, theta)
    cap, growth = 1 / theta[1] ** 2, exp(spacing)
    local = exp(low + (NODES - 1) * spacing)
    top = 0.5 * h * h / (A + cap + 1 / (theta[0] * local) ** 2)
    mass = first = second = by_global = by_slab = 0.0 * h
    for node in range(NODES):
        own = 1 / (theta[0] * local) ** 2
        variance = 1 / (A + cap + own)
        part = (
            sqrt((cap + own) * variance) * exp(0.5 * h * h * variance - top) / (local + 1 / local)
        )
        part = part / (1 - (node % (NODES - 1) == 0) / growth)
        square = variance * (1 + h * h * variance)
        excess = part * (square - 1 / (cap + own))
        mass, first, second = mass + part, first + part * variance, second + part * square
        by_global, by_slab, local = by_global + excess * own, by_slab + excess * cap, local / growth
    mean = h * first / mass
    variance = maximum(second / mass - mean * mean, first / mass)
    return (
        top + log(mass * spacing * (2 / math.pi)),
        mean,
        variance,
        by_global / mass,
        by_slab / mass,
    )


@formula
def horseshoe_moments(h: Real, A: Real, theta: Real) -> tuple[Real, ...]:
    log_z, mean, variance, _, _ = _over_locals(h, A, theta)
    return log_z, mean, variance, 1 + 0 * mean


def draw_log_local(rng: np.random.Generator, w: Array, global_scale: Array, slab: Array) -> Array:
    """log λ given each weight, from a fine grid."""
    shape = w.shape
    w, tau, cap = (x.reshape(-1, 1) for x in np.broadcast_arrays(w, global_scale, slab))
    drawn = np.empty(len(w))
    for first in range(0, len(w), _DRAWN_AT_ONCE):
        at = slice(first, first + _DRAWN_AT_ONCE)
        size = np.log(np.abs(w[at]) / tau[at] + 1e-300)
        low, high = np.minimum(size, np.log(cap[at] / tau[at])) - 3, np.maximum(size, 0) + _BEYOND
        t = low + (spacing := (high - low) / NODES) * (np.arange(NODES) + 0.5)
        precision = (tau[at] * np.exp(t)) ** -2
        log_mass = 0.5 * (
            np.log(precision + cap[at] ** -2) - precision * w[at] ** 2
        ) - np.logaddexp(t, -t)
        total = np.cumsum(np.exp(log_mass - log_mass.max(axis=1, keepdims=True)), axis=1)
        cell = (total < rng.random(low.shape) * total[:, -1:]).sum(axis=1, keepdims=True)
        drawn[at] = (low + spacing * (cell + rng.random(low.shape)))[:, 0]
    return drawn.reshape(shape)


@dataclass(frozen=True, eq=False)
class Horseshoe(Prior):
    """λ ~ half-Cauchy(1) and w ~ Normal(0, s²), where 1/s² = 1/(global_scale λ)² + 1/slab_scale².

    Most weights are shrunk to about `global_scale`, and the few that escape are Normal with the
    slab's scale. No weight is exactly 0.
    """

    global_scale: Parameter = None
    slab_scale: Parameter = None
    scale_powers: ClassVar = {"global_scale": 1, "slab_scale": 1}
    domains: ClassVar = {"global_scale": Domain.POSITIVE, "slab_scale": Domain.POSITIVE}

    def sites(self) -> Real:
        import numpyro
        from numpyro.distributions import HalfCauchy, Normal

        scale = self.global_scale * numpyro.sample("local_scale", HalfCauchy(1.0))
        return numpyro.sample("w", Normal(0.0, scale / (1 + (scale / self.slab_scale) ** 2) ** 0.5))

    def given_local(self, t: Real) -> tuple[Real, Real]:
        scale = 1 / sqrt(1 / (self.global_scale * exp(t)) ** 2 + 1 / self.slab_scale**2)
        return math.log(2 / math.pi) + t - softplus(2 * t), scale

    def sum_product(self) -> Formula:
        return horseshoe_moments

    def second_moment(self) -> Real:
        return self.slab_scale**2 * self.global_scale / (self.global_scale + self.slab_scale)

    def matching(self, sparsity: float, second_moment: float) -> Self:
        """τ / (τ + c) is the mean of s²/c², which is what sparsity is to a spike and slab."""
        tau, share = self.global_scale, min(sparsity, 0.9)
        if self.slab_scale is not None:
            share = min(second_moment / float(np.mean(self.slab_scale)) ** 2, 0.9)
            return self.fill(global_scale=self.slab_scale * share / (1 - share))
        if tau is not None:
            ratio = second_moment / tau
            return self.fill(slab_scale=(ratio + np.sqrt(ratio**2 + 4 * second_moment)) / 2)
        slab = math.sqrt(second_moment / share)
        return self.fill(global_scale=slab * share / (1 - share), slab_scale=slab)

    def em_update(self, h: Array, A: Array, free: tuple[str, ...]) -> dict[str, Parameter]:
        """No update has a closed form, so each scale takes a scoring step up the log evidence."""
        slopes = _over_locals(h, A, self.theta())[3:]
        return {
            name: getattr(self, name) * np.exp(np.clip(g.sum() / (g @ g + 1), -1, 1))
            for name, g in zip(self.domains, slopes, strict=True)
        }
