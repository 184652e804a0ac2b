"""The probit likelihood."""

from dataclasses import dataclass
from typing import Any, ClassVar

from bayes_sparse.models.formula import Formula, Real, formula, log_ndtr, somewhere, sqrt
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, add_label_noise
from bayes_sparse.models.special import positive_normal


@formula
def smoothed_probit(y: Real, p: Real, variance: Real) -> tuple[Real, Real, Real]:
    """(log_z, s, τs) for Φ(yp / √variance)."""
    sharpness = 1 / sqrt(variance)
    log_z, q, _, excess, _ = positive_normal(y * p * sharpness)
    return log_z, y * q * sharpness, q * excess * sharpness * sharpness


@formula
def noiseless_probit_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    return smoothed_probit(y, p, 1 + tau_p)


@formula
def probit_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    kept, flipped = smoothed_probit(y, p, 1 + tau_p), smoothed_probit(-y, p, 1 + tau_p)
    return add_label_noise(kept, flipped, theta[0])


@formula
def probit_prox(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    margin = y * p  # The root function is concave, so Newton's steps rise to it from here.
    for _ in range(30):
        log_z, q, _, excess, _ = positive_normal(margin)
        step = (y * p + tau_p * q - margin) / (1 + tau_p * q * excess)
        margin = margin + step
        if not somewhere(abs(step) > 1e-11):
            break
    return log_z - 0.5 * tau_p * q * q, y * q, q * excess / (1 + tau_p * q * excess)


@dataclass(frozen=True, eq=False)
class Probit(BinaryLikelihood):
    """P(y = 1) = Φ(z), the standard normal distribution function."""

    # Above the 1.7 that matches the two links, because predictive variances are mostly too wide.
    logit_slope: ClassVar[float] = 2.2

    def log_weight(self, margin: Any) -> Any:
        return log_ndtr(margin)

    def sum_product(self) -> Formula:
        return noiseless_probit_moments if self.is_noiseless else probit_moments

    def proximal_map(self) -> Formula:
        return probit_prox
