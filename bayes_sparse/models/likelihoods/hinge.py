"""The hinge loss of support vector machines, as an unnormalised likelihood."""

from dataclasses import dataclass
from typing import Any, ClassVar

from bayes_sparse.models.formula import (
    Formula,
    Real,
    formula,
    maximum,
    minimum,
    sqrt,
    where,
)
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, add_label_noise
from bayes_sparse.models.special import merge, positive_normal


@formula
def _clean(y: Real, p: Real, tau_p: Real) -> tuple[Real, Real, Real]:
    spread = sqrt(maximum(tau_p, 1e-20))
    beyond = y * p - 1
    log_flat, q, _, _, _ = positive_normal(beyond / spread)
    log_sloped = beyond + tau_p / 2 + positive_normal(-(beyond + tau_p) / spread)[0]
    log_z, _, _, flat = merge((log_sloped, 0.0, 0.0), (log_flat, 0.0, 0.0))
    sloped = merge((log_flat, 0.0, 0.0), (log_sloped, 0.0, 0.0))[3]
    return log_z, y * sloped, flat * (q / spread - sloped)


@formula
def hinge_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    return add_label_noise(_clean(y, p, tau_p), _clean(-y, p, tau_p), theta[0])


@formula
def noiseless_hinge_moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    return _clean(y, p, tau_p)


@formula
def hinge_prox(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    tau_p = maximum(tau_p, 1e-20)
    shortfall = maximum(1 - y * p, 0.0)
    pull = minimum(shortfall / tau_p, 1.0)
    at_kink = (pull > 0) & (pull < 1)
    return pull * (0.5 * tau_p * pull - shortfall), y * pull, where(at_kink, 1 / tau_p, 0.0)


@dataclass(frozen=True, eq=False)
class Hinge(BinaryLikelihood):
    """exp(−max(0, 1 − yz)) for y = ±1.

    It does not sum to 1 over y, so predictions are normalised and it cannot simulate labels.
    """

    smooth: ClassVar[bool] = False

    def log_weight(self, margin: Any) -> Any:
        return -maximum(1 - margin, 0.0)

    def proposal_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        # All the curvature is at the corner, so spread it about there.
        return 0.15 + 0.5 * slope * slope / (1 - 2 * log_density)

    def observe(self, z: Any, y: Any = None) -> Any:
        import numpyro

        if y is None:
            raise ValueError(
                "Hinge is a loss, not a distribution over labels, so it cannot simulate them. "
                "Pass y, or simulate with Probit or Logistic."
            )
        self.require_fixed()
        with numpyro.plate("sample", len(z)):
            numpyro.factor("y", self.noisy_log_weight((2.0 * y - 1) * z))
        return y

    def sum_product(self) -> Formula:
        return noiseless_hinge_moments if self.is_noiseless else hinge_moments

    def proximal_map(self) -> Formula:
        return hinge_prox
