"""The logistic likelihood, accurately or by its variational bound."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.formula import (
    Formula,
    Real,
    exp,
    formula,
    log,
    log1p,
    maximum,
    somewhere,
    sqrt,
    tanh,
    where,
)
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, add_label_noise
from bayes_sparse.models.likelihoods.probit import smoothed_probit
from bayes_sparse.models.special import sigmoid, softplus


def _probit_mixture() -> tuple[Array, Array]:
    """Variances and weights of probits that add up to the logistic function.

    A logistic variable is Normal(0, 4K²) with K from Kolmogorov's distribution. These are the
    nodes of a trapezoid rule in log K.
    """
    K = np.geomspace(0.29, 4.0, 15)
    n = np.arange(1, 60)[:, None]
    weights = np.sum((-1.0) ** (n - 1) * (n * K) ** 2 * np.exp(-2 * (n * K) ** 2), axis=0)
    return 4 * K**2, weights / weights.sum()


VARIANCES, WEIGHTS = _probit_mixture()


@formula
def smoothed_logistic(y: Real, p: Real, tau_p: Real) -> tuple[Real, Real, Real]:
    # No finite mixture has the exponential left tail, but σ(z) = eᶻ σ(−z) reflects it away.
    margin = y * p
    reflect = margin < -tau_p / 2
    centre = where(reflect, -margin - tau_p, margin)
    # The widest probit is never much below another, so the rest are measured from it.
    base = smoothed_probit(1.0, centre, VARIANCES[-1] + tau_p)
    mass, first, second = 0.0, 0.0, 0.0
    for k in range(len(VARIANCES)):
        part = smoothed_probit(1.0, centre, VARIANCES[k] + tau_p)
        share, apart = WEIGHTS[k] * exp(part[0] - base[0]), part[1] - base[1]
        mass, first = mass + share, first + share * apart
        second = second + share * (apart * apart - part[2])
    log_z, s = base[0] + log(mass), base[1] + first / mass
    curvature = second / mass - (first / mass) ** 2
    return log_z + where(reflect, margin + tau_p / 2, 0.0), y * where(reflect, 1 - s, s), -curvature


@formula
def _bound(y: Real, p: Real, tau_p: Real) -> tuple[Real, Real, Real]:
    """Jaakkola and Jordan's Gaussian bound, touching at the ξ that solves ξ² = E z²."""
    pulled = y * p + tau_p / 2
    xi = sqrt(tau_p + pulled * pulled + 1e-8)
    for _ in range(30):
        slope = tanh(xi / 2)
        precision = slope / (2 * xi)
        shrink = 1 / (1 + tau_p * precision)
        target = sqrt(shrink * tau_p + (shrink * pulled) ** 2 + 1e-8)
        d_shrink = shrink * shrink * tau_p * (precision - (1 - slope * slope) / 4) / xi
        d_target = d_shrink * (tau_p + 2 * shrink * pulled * pulled) / (2 * target)
        step = (target - xi) / maximum(1 - d_target, 1e-6)
        xi = maximum(xi + step, xi / 8)
        if not somewhere(abs(step) > 1e-10 * xi):
            break
    quadratic = shrink * (y * p + tau_p / 4 - precision * p * p) - log1p(tau_p * precision)
    log_z = 0.5 * (quadratic + precision * xi * xi - xi) - softplus(-xi)
    return log_z, shrink * (y / 2 - precision * p), shrink * precision


@formula
def logistic_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    kept = smoothed_logistic(y, p, tau_p)
    if somewhere(theta[0] > 0):
        return add_label_noise(kept, smoothed_logistic(-y, p, tau_p), theta[0])
    return kept


@formula
def logistic_bound_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    kept = _bound(y, p, tau_p)
    if somewhere(theta[0] > 0):
        return add_label_noise(kept, _bound(-y, p, tau_p), theta[0])
    return kept


@formula
def logistic_prox(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    # The root function bends at 0. Starting between there and the root, Newton never overshoots.
    margin = where(y * p > 0, y * p, -maximum(-y * p - tau_p, 0.0))
    for _ in range(30):
        miss = sigmoid(-margin)
        curvature = miss * (1 - miss)
        step = (y * p + tau_p * miss - margin) / (1 + tau_p * curvature)
        margin = margin + step
        if not somewhere(abs(step) > 1e-11):
            break
    log_z = -softplus(-margin) - 0.5 * tau_p * miss * miss
    return log_z, y * miss, curvature / (1 + tau_p * curvature)


@dataclass(frozen=True, eq=False)
class Logistic(BinaryLikelihood):
    """P(y = 1) = 1 / (1 + exp(−z)).

    With `bound=True`, sum-product uses the Jaakkola–Jordan variational bound, as the GAMP paper
    does. Its error bars are too narrow.
    """

    bound: bool = False

    def log_weight(self, margin: Any) -> Any:
        return -softplus(-margin)

    def sum_product(self) -> Formula:
        return logistic_bound_moments if self.bound else logistic_moments

    def proximal_map(self) -> Formula:
        return logistic_prox

    def log_odds(self, mean: Real, variance: Real) -> Real:
        if self.bound:  # The bound serves fitting only: it is no probability.
            return Logistic(self.label_noise).log_odds(mean, variance)
        return super().log_odds(mean, variance)
