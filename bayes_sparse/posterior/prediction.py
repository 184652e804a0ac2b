"""Scores for new rows, and their calibration."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.posterior.posterior import Covariance, Rows
from bayes_sparse.structure.design import Layout

# The prior deviation of the calibration's bias.
BIAS_SPREAD = 0.5


@dataclass(frozen=True)
class Member:
    """A Gaussian over the weights. Without a covariance they are independent."""

    mean: Array
    variance: Array
    covariance: Covariance | None


@dataclass(frozen=True)
class Calibration:
    """A logistic regression on the members' standard scores, and its uncertainty.

    Member 0 is the estimator's own posterior. `others` holds its dense companion, if it has one.
    """

    others: tuple[Member, ...]
    slopes: Array
    bias: float
    uncertainty: Array  # The covariance of the slopes and the bias.

    def log_odds(self, scores: list[Array]) -> Array:
        features = np.column_stack([*scores, np.ones_like(scores[0])])
        variance = np.sum((features @ self.uncertainty) * features, axis=1)
        # MacKay's approximation to the logistic function averaged over a Normal.
        return features @ np.append(self.slopes, self.bias) / np.sqrt(1 + np.pi / 8 * variance)


class NewRows:
    """Rows in the engines' coordinates. Sparse ones are centred implicitly."""

    def __init__(self, X: Matrix, layout: Layout) -> None:
        ones = np.ones((X.shape[0], int(layout.intercept)))
        if sparse.issparse(X):
            scaled = sparse.csr_array(X)[:, layout.columns].astype(float)
            scaled.data /= layout.scale[scaled.indices]
            self.stored = sparse.hstack([scaled, sparse.csr_array(ones)], format="csr")
            self.squares = self.stored.multiply(self.stored)
            self.centre = np.append(layout.centre / layout.scale, [0.0] * layout.intercept)
        else:
            self.stored = np.hstack([(X[:, layout.columns] - layout.centre) / layout.scale, ones])
            self.squares = self.stored**2
            self.centre = np.zeros(self.stored.shape[1])

    def times(self, weights: Array) -> Array:
        return self.stored @ weights - self.centre @ weights

    def scores(self, member: Member) -> tuple[Array, Array]:
        """The mean and variance of xᵀw."""
        covariance = member.covariance
        diagonal = member.variance if covariance is None else covariance.diagonal
        variance = self.squares @ diagonal + self.centre**2 @ diagonal
        variance -= 2 * self.stored @ (self.centre * diagonal)
        if covariance is not None:
            variance += self.times(covariance.factor.T) ** 2 @ covariance.signs
        return self.times(member.mean), np.maximum(variance, 0)


def standard_score(mean: Array, variance: Array) -> Array:
    """A score shrunk by its own uncertainty, as the probit's predictive distribution does."""
    return mean / np.sqrt(1 + variance)


def prior_mix(evidence_lead: float | None) -> tuple[Array, float]:
    """The sparse posterior's and the dense companion's shares, and how far the data may move them.

    The posterior's share is small unless it leads in log evidence. Its held-out scores flatter it,
    since the held-out row helped to choose the features. None says that the evidence is no guide.
    """
    if evidence_lead is None:
        return np.array([0.1, 0.9]), 0.25
    share = 0.1 + 0.5 * float(expit((evidence_lead - 4) / 2))
    return np.array([share, 1 - share]), 0.4 * share


def calibrate(
    held_out: list[Rows], others: tuple[Member, ...], mix: tuple[Array, float], slope: float
) -> Calibration:
    """Logistic regression of the labels on the members' held-out scores, with slopes ≥ 0.

    A prior pulls toward `slope`, shared out by `mix`, which is all that few rows support.
    """
    share, share_spread = mix
    y, weight = held_out[0].y, held_out[0].weight
    count = len(held_out)
    features = np.column_stack([*(standard_score(r.p, r.tau_p) for r in held_out), np.ones(len(y))])
    centre = np.append(slope * share, 0.0)
    covariance = np.eye(count + 1) * BIAS_SPREAD**2
    trade = np.eye(count) - 1 / count  # Moves slope from one member to another.
    covariance[:count, :count] = slope**2 * (np.outer(share, share) + share_spread**2 * trade)
    precision = np.linalg.inv(covariance)

    def loss(theta: Array) -> tuple[float, Array]:
        margin, pull = y * (features @ theta), precision @ (theta - centre)
        value = weight @ np.logaddexp(0, -margin) + pull @ (theta - centre) / 2
        return value, pull - (weight * y * expit(-margin)) @ features

    bounds = [(0, None)] * count + [(None, None)]
    best = minimize(loss, centre, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-14).x
    p = expit(features @ best)
    uncertainty = np.linalg.pinv(precision + (features.T * weight * p * (1 - p)) @ features)
    return Calibration(others, best[:-1], float(best[-1]), uncertainty)
