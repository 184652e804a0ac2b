"""State evolution: what GAMP achieves on a large matrix with entries from Normal(0, 1/N).

Legend: w is a true weight and ŵ its estimate. T = E w², C = E wŵ, Q = E ŵ², and v is the mean of
the variances that GAMP believes. Each weight's field is h = gain × w + Normal(0, noise).
"""

from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel, warn
from bayes_sparse.inference.driver import History, Info, iterate
from bayes_sparse.models import GaussianNoise, Hinge
from bayes_sparse.models.compiled import evaluate
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.structure.model import Model, Term

POINTS = 4000  # Gauss–Hermite misses a spike-and-slab denoiser's sharp turn; a fine grid does not.


@dataclass(frozen=True)
class StateEvolution:
    """`mse` is the mean squared error per weight.

    `test_error` is the error rate on new rows, or for regression their mean squared error.
    `history` holds both after each iteration.
    """

    mse: float
    test_error: float
    history: History
    converged: bool
    n_iter: int


class _Overlaps(NamedTuple):
    C: float
    Q: float
    v: float
    mse: float


def state_evolution(
    prior: Prior,
    likelihood: Likelihood,
    delta: float,
    *,
    true_prior: Prior | None = None,
    true_likelihood: Likelihood | None = None,
    mode: str = "sum-product",
    tol: float = 1e-6,
    max_iter: int = 1000,
) -> StateEvolution:
    """Predict GAMP's errors with `delta` = M/N rows per feature.

    GAMP assumes `prior` and `likelihood`. The data follow `true_prior` and `true_likelihood`,
    which are the same unless given. Every parameter needs a value.
    """
    if not (isinstance(delta, Real) and 0 < delta < np.inf):
        raise ValueError(f"delta is the number of rows per feature, so above 0; got {delta!r}.")
    if mode not in ("sum-product", "max-sum"):
        raise ValueError(f"mode must be 'sum-product' or 'max-sum', not {mode!r}.")
    if max_iter < 1:
        raise ValueError(f"max_iter must be a positive integer, not {max_iter!r}.")
    truth = _Truth(true_prior or prior, true_likelihood or likelihood)
    if isinstance(likelihood, BinaryLikelihood) != isinstance(truth.likelihood, BinaryLikelihood):
        raise UnsupportedModel("likelihood and true_likelihood must both be binary, or neither.")
    model = Model((Term(prior, 1),), likelihood, mode == "max-sum")

    def step(old: _Overlaps) -> tuple[_Overlaps, Info]:
        y, p, true_s, mass = truth.rows(old)
        _, s, tau_s = model.observe(y, p, np.full_like(p, old.v))
        gain, noise, A = delta * np.array([s * true_s, s * s, tau_s]) @ mass
        h, w, w_variance, mass = truth.weights(gain, noise)
        _, estimate, v, _ = evaluate(model.formula(prior), prior.theta(), h, np.full_like(h, A))
        if model.max_sum:  # The slope jumps at a threshold, and differences keep its mean smooth.
            v = np.gradient(estimate, h)
        squared_error = (estimate - w) ** 2 + w_variance
        new = _Overlaps(*np.array([estimate * w, estimate**2, v, squared_error]) @ mass)
        change = np.max(np.abs(np.subtract(new, old)) / (np.abs(new) + 1e-12 * truth.T))
        info = {"change": change, "mse": new.mse, "test_error": truth.test_error(new)}
        return (new if np.isfinite(change) else old), info

    start = _Overlaps(0.0, 0.0, float(np.mean(prior.second_moment())), truth.T)
    with np.errstate(all="ignore"):
        ended = iterate(step, start, tol=tol, max_iter=max_iter)
    if not ended.converged:
        warn(
            f"State evolution had not settled after {ended.n_iter} iterations, so undamped GAMP "
            "would not either. See history, or raise max_iter."
        )
    mse, error = float(ended.state.mse), truth.test_error(ended.state)
    return StateEvolution(mse, error, ended.history, ended.converged, ended.n_iter)


class _Truth:
    """Averages over the true model. Its own formulas give every density that they need."""

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        if isinstance(likelihood, Hinge):
            raise UnsupportedModel(
                "Hinge is a loss, so no data follow it. Pass true_likelihood=Probit() or another."
            )
        if prior.theta().ndim > 1:
            raise UnsupportedModel("State evolution needs one prior for all features.")
        self.prior, self.likelihood = prior, likelihood
        scale = np.sqrt(np.mean(prior.second_moment() / prior.inclusion))
        self.reach = 1e5 * scale
        h, w, variance, mass = self.weights(1.0, scale**2)
        beyond = np.cumsum(((w**2 + variance) * mass)[::-1])[::-1]
        self.T = float(beyond[0])
        if not beyond[np.searchsorted(h, self.reach / 10)] < 1e-3 * self.T:
            raise UnsupportedModel(
                f"The tails of {prior!r} are too heavy for a mean squared error. Pass a "
                "true_prior with a finite variance."
            )
        self.reach = min(self.reach, 2 * h[beyond > 1e-6 * self.T][-1])

    def weights(self, gain: float, noise: float) -> tuple[Array, Array, Array, Array]:
        """A grid of h, the true mean and variance of w given each, and each one's probability."""
        h, width = _grid(np.sqrt(noise), abs(gain) * self.reach + 10 * np.sqrt(noise))
        pull = (h * gain / noise, np.full_like(h, gain**2 / noise))
        log_z, w, variance, _ = evaluate(self.prior.sum_product(), self.prior.theta(), *pull)
        mass = width * np.exp(log_z - h**2 / (2 * noise))
        return h, w, variance, mass / mass.sum()

    def rows(self, overlaps: _Overlaps) -> tuple[Array, Array, Array, Array]:
        """A grid of (y, p), the true model's s at each, and each one's probability."""
        Q = max(overlaps.Q, 1e-30 * self.T)
        slope = overlaps.C / Q
        spread = max(self.T - slope * overlaps.C, 1e-14 * self.T)  # The variance of z given p.
        if isinstance(self.likelihood, GaussianNoise):
            # s is linear in y and p, so two points each give every moment exactly.
            p, mass = np.sqrt(Q) * np.array([-1.0, -1, 1, 1]), np.ones(4)
            y = slope * p + np.sqrt(spread + self.likelihood.scale**2) * np.array([-1, 1, -1, 1])
        else:
            p, width = _grid(min(np.sqrt(Q), 1.0), 9 * np.sqrt(Q))
            y, p, mass = np.repeat([-1.0, 1], POINTS), np.tile(p, 2), np.tile(width, 2)
            mass *= np.exp(-(p**2) / (2 * Q))
        formula, theta = self.likelihood.sum_product(), self.likelihood.theta()
        log_z, s, _ = evaluate(formula, theta, y, slope * p, np.full_like(p, spread))
        mass *= np.exp(log_z)
        return y, p, s, mass / mass.sum()

    def test_error(self, overlaps: _Overlaps) -> float:
        if isinstance(self.likelihood, GaussianNoise):
            return float(overlaps.mse + self.likelihood.scale**2)
        y, p, _, mass = self.rows(overlaps)
        return float(mass @ (y * p < 0))


def _grid(fine: float, reach: float) -> tuple[Array, Array]:
    """Midpoints from −reach to reach, evenly spaced within `fine` of 0, and their widths."""
    u = np.arcsinh(reach / fine) * (2 * np.arange(POINTS) + 1 - POINTS) / POINTS
    return fine * np.sinh(u), np.cosh(u)
