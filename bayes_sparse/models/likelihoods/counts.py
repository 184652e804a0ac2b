"""What the likelihoods for counts share: a log link, and averaging by quadrature."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.models.formula import (
    Formula,
    Real,
    exp,
    formula,
    log,
    maximum,
    minimum,
    somewhere,
    sqrt,
    where,
)
from bayes_sparse.models.likelihoods.base import Likelihood

NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
LARGEST_SCORE = 300.0  # exp of it still squares.


def averaged(derivatives: Formula, name: str) -> tuple[Formula, Formula]:
    """The sum-product and max-sum formulas, to be known as `name`_moments and `name`_prox.

    `derivatives(y, z, theta)` gives a concave log likelihood, its slope and minus its curvature.
    """

    @formula
    def peak(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
        """Where likelihood × belief peaks: between their own peaks, or below p if y is 0."""
        own = log(maximum(y, 1e-3 / (1 + tau_p)))
        low, high = minimum(p, own) - 1, where(y > 0, maximum(p, own), p)
        z = minimum((p + tau_p * y * own) / (1 + tau_p * y), LARGEST_SCORE)
        for _ in range(60):
            _, g, h = derivatives(y, z, theta)
            step = (p + tau_p * g - z) / (1 + tau_p * h)
            low, high = where(step > 0, z, low), where(step < 0, z, high)
            # Down the exponential's wall, Newton's steps never exceed 1.
            is_poor = (z + step < low) | (z + step > high) | (abs(step) > 0.9)
            z = where(is_poor, minimum(0.5 * (low + high), LARGEST_SCORE), z + step)
            if not somewhere(abs(step) > 1e-10):
                break
        value, g, h = derivatives(y, z, theta)
        return z, value, g, h

    def prox(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
        _, value, g, h = peak(y, p, tau_p, theta)
        return value - 0.5 * tau_p * g * g, g, h / (1 + tau_p * h)

    def moments(y: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
        z, top, pull, bend = peak(y, p, tau_p, theta)
        shrink = 1 / (1 + tau_p * bend)
        spread = sqrt(tau_p * shrink)
        mass = first = second = slope = square = curvature = 0 * z
        for k in range(len(NODES)):
            d = spread * NODES[k]
            value, g, h = derivatives(y, minimum(z + d, LARGEST_SCORE), theta)
            share = WEIGHTS[k] * exp(value - top - pull * d + 0.5 * bend * d * d)
            mass, first, second = mass + share, first + share * d, second + share * d * d
            slope, square = slope + share * (g - pull), square + share * (g - pull) ** 2
            curvature = curvature + share * h
        # Two forms of the same moments. Each cancels badly where the other does not.
        is_sharp, wide = shrink < 0.5, maximum(tau_p, 1e-300)
        s = pull + where(is_sharp, first / wide, slope) / mass
        by_scores = (1 - (second / mass - (first / mass) ** 2) / wide) / wide
        tau_s = where(is_sharp, by_scores, (curvature - square) / mass + (slope / mass) ** 2)
        return top - 0.5 * tau_p * pull * pull + log(mass) + 0.5 * log(shrink), s, tau_s

    named: list[Callable[..., tuple[Real, ...]]] = [moments, prox]
    for function in named:  # Numba's cache and Dask's workers find a function by its name.
        function.__name__ = function.__qualname__ = f"{name}_{function.__name__}"
        function.__module__ = derivatives.__module__
    return formula(moments), formula(prox)


@dataclass(frozen=True, eq=False)
class CountLikelihood(Likelihood):
    """Whole numbers from 0, with mean exp(z)."""

    is_discrete: ClassVar[bool] = True

    def check(self, y: Array) -> None:
        if len(bad := y[(y < 0) | (y != np.floor(y))]):
            raise ValueError(
                f"{type(self).__name__} describes counts, but y holds {bad[0]:g}. For a rate, pass "
                "the count as y and the log of its exposure as the offset."
            )

    def as_score(self, y: Array) -> Array:
        return np.log(y + 0.5)

    def centre_and_unit(self, y: Array, weight: Array, offset: Array) -> tuple[float, float]:
        shift = offset.max()
        centre = np.log((weight @ y + 0.5) / (weight @ np.exp(offset - shift))) - shift
        # Few events leave log(y + ½) nearly constant, though their rates may differ severalfold.
        return float(centre), max(super().centre_and_unit(y, weight, offset)[1], 1.0)

    def row_data(self, y: Array) -> Array:
        from scipy.special import gammaln

        return np.array([y, gammaln(y + 1)])

    def proposal_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        return maximum(curvature, slope / 2)  # So it promises no row a rise of more than 2 in z.

    def predictive(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        expected = np.exp(mean + variance / 2)
        return expected, expected + expected**2 * (np.exp(variance) * (1 + self.dispersion()) - 1)

    def dispersion(self) -> float:
        """The variance given z is the mean, plus this times its square."""
        return 0.0
