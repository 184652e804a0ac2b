"""What every engine returns."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.shapes import floats, integers
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.posterior.convergence import Convergence
from bayes_sparse.posterior.sample import Sample

if TYPE_CHECKING:
    from bayes_sparse.structure.model import Model

Solution = TypeVar("Solution")
_DENSE_AT_ONCE = 500  # Weights whose draws are made dense together.


class Rows(NamedTuple):
    """Each row's label and weight, and Normal(p, τp): its score as the other rows predict it."""

    y: Array
    weight: Array
    p: Array
    tau_p: Array


@dataclass(frozen=True)
class Covariance:
    """Σ = diag(diagonal) + factorᵀ diag(signs) factor.

    With more rows than columns the diagonal is 0 and every sign is 1. Otherwise the diagonal is
    positive and the factor has about M rows, so nothing of size N² is ever formed.
    """

    diagonal: Annotated[Array, floats("weights")]
    factor: Annotated[Array, floats("rank", "weights")]
    signs: Annotated[Array, floats("rank")]

    def variances(self) -> Array:
        return self.diagonal + np.einsum("k,kj,kj->j", self.signs, self.factor, self.factor)

    def variance_along(self, X: Matrix) -> Array:
        """xᵀΣx for each row of X."""
        squares = X.multiply(X) if sparse.issparse(X) else X * X
        return np.maximum(squares @ self.diagonal + (X @ self.factor.T) ** 2 @ self.signs, 0)

    def sample(self, rng: np.random.Generator, n: int) -> Array:
        """Draws from Normal(0, Σ), shape (n, N)."""
        if not self.diagonal.any():
            return rng.standard_normal((n, len(self.factor))) @ self.factor
        spread = np.sqrt(self.diagonal)
        basis, triangle = np.linalg.qr((self.factor / spread).T)
        values, vectors = np.linalg.eigh((triangle * self.signs) @ triangle.T)
        basis = basis @ vectors
        noise = rng.standard_normal((n, len(spread)))
        stretch = np.sqrt(np.maximum(1 + values, 0)) - 1
        return (noise + (noise @ basis * stretch) @ basis.T) * spread


@dataclass(frozen=True)
class Member:
    """A Gaussian over the weights. Without a covariance they are independent."""

    mean: Annotated[Array, floats("weights")]
    variance: Annotated[Array, floats("weights")]
    covariance: Covariance | None

    def is_consistent(self) -> bool:
        return self.covariance is None or len(self.covariance.diagonal) == len(self.mean)


@dataclass(frozen=True)
class Calibration:
    """A logistic regression on the members' standard scores, and its uncertainty.

    Member 0 is the estimator's own posterior. `others` holds its dense companion, if it has one.
    """

    others: tuple[Member, ...]
    slopes: Annotated[Array, floats("members")]
    bias: float
    uncertainty: Annotated[Array, floats("terms", "terms")]  # Of the slopes and the bias.

    def log_odds(self, scores: list[Array]) -> Array:
        """With several scores for each row, their calibrated logits."""
        if scores[0].ndim == 2:
            return np.tensordot(self.slopes, scores, 1)
        features = np.column_stack([*scores, np.ones_like(scores[0])])
        variance = np.sum((features @ self.uncertainty) * features, axis=1)
        # MacKay's approximation to the logistic function averaged over a Normal.
        return features @ np.append(self.slopes, self.bias) / np.sqrt(1 + np.pi / 8 * variance)

    def is_consistent(self) -> bool:
        return len(self.slopes) == 1 + len(self.others) == len(self.uncertainty) - 1


@dataclass(frozen=True)
class Background:
    """What a dense background adds to the sparse weights, and to new rows' scores."""

    mean: Annotated[Array, floats("weights")]
    variance: Annotated[Array, floats("weights")]
    share: Annotated[Array, floats("draws")]  # Of the variance. An approximation has one value.
    score_variance: float  # The posterior variance of its part of a typical new row's score.
    prior_score_variance: float  # The same for a row that is unlike all the training rows.
    # With a kinship: a new row's kinship with the training rows, times these, is its mean.
    duals: Annotated[Array, floats("rows", "scores")] | None = None


@dataclass(frozen=True)
class Lattice(Generic[Solution]):
    """Each position stands for the cell around it, whose edges are the rows of `steps`."""

    positions: Array  # (points, dimension)
    probabilities: Array
    solutions: list[Solution]
    steps: Array


@dataclass(frozen=True)
class Posterior:
    """Each weight's marginal is its prior × exp(hw − Aw²/2), with the moments given here."""

    mean: Annotated[Array, floats("weights")]
    variance: Annotated[Array, floats("weights")]
    inclusion: Annotated[Array, floats("weights")]
    h: Annotated[Array, floats("weights", finite=False)]
    A: Annotated[Array, floats("weights", finite=False)]
    covariance: Covariance | None
    log_evidence: float
    convergence: Convergence
    doubts: tuple[Doubt, ...] = ()
    # Labels say little of the weights' overall size. Independent marginals miss that, and so does
    # a prior scale fixed at its estimate.
    # So each included weight also varies by mean × t, for one shared t of this variance.
    scale_variance: float = 0.0
    sample: Sample | None = None  # If there is one, it describes the posterior, and h and A do not.
    model: "Model | None" = None  # At the learned or most probable hyperparameters.
    held_out: Rows | None = None
    calibration: Calibration | None = None
    lattice: "Lattice[Posterior] | None" = None  # Over stated hyperparameters.
    # Positions in X, of a feature's first column: of nearly interchangeable features, and of the
    # credible sets with several members.
    groups: tuple[Annotated[Array, integers()], ...] = ()
    shared_sets: tuple[Annotated[Array, integers()], ...] = ()
    # `mean` and `variance` include it. The sample and the inclusion are of the sparse part alone.
    background: Background | None = None
    is_averaged: bool = False  # Over the prior's parameters, of which `model` has the mode.

    @classmethod
    def of_draws(
        cls, sample: Sample, moments: tuple[Array, ...], convergence: Convergence, **rest: Any
    ) -> "Posterior":
        """`moments` are the mean, the variance and the inclusion probability."""
        mean, variance, inclusion = moments
        zeros = np.zeros_like(mean)
        marginals = (mean, variance, inclusion, zeros, zeros)
        return cls(*marginals, None, np.nan, convergence, sample=sample, **rest)

    @property
    def engine(self) -> str:
        return self.convergence.method

    @property
    def converged(self) -> bool:
        return self.convergence.converged

    @property
    def sparse_part(self) -> "Posterior":
        if not (background := self.background):
            return self
        mean, variance = self.mean - background.mean, self.variance - background.variance
        return replace(self, mean=mean, variance=np.maximum(variance, 0), background=None)

    def dense_draws(self, rows: Array) -> Array:
        """Some of the sample's weights, with the background at its mean."""
        assert self.sample
        return self.sample.weights[rows].toarray() + (
            self.background.mean if self.background else 0
        )

    def deviation(self) -> Array:
        return np.sqrt(self.variance + self.scale_variance * self.inclusion * self.mean**2)

    def slab_moments(self) -> tuple[Array, Array]:
        """Each weight's mean and deviation, given that it is included."""
        if self.background:
            return self.sparse_part.slab_moments()
        share = np.maximum(self.inclusion, 1e-300)
        with np.errstate(all="ignore"):
            centre = self.mean / share
            variance = self.deviation() ** 2 / share - (1 - share) * centre**2
        return centre, np.sqrt(np.maximum(variance, 0))

    def limits(self, level: float) -> Array:
        """Central quantiles, (2, weights): of the draws, or else of a spike and a Normal slab."""
        tails = np.array([[1 - level], [1 + level]]) / 2
        if background := self.background:  # Its spread adds to each side as a Normal's would.
            own = self.sparse_part.limits(level)
            centre = np.clip(self.mean - background.mean, *own)
            reach = np.hypot(own - centre, ndtri(tails) * np.sqrt(background.variance))
            return centre + background.mean + np.sign(tails - 0.5) * reach
        if sample := self.sample:
            limits, stored = np.zeros((2, len(self.mean))), sample.weights.tocsc()
            often = np.flatnonzero(np.diff(stored.indptr) >= tails[0] * (sample.size - 1))
            for part in np.array_split(often, 1 + len(often) // _DENSE_AT_ONCE):
                limits[:, part] = np.quantile(stored[:, part].toarray(), tails[:, 0], axis=0)
            return limits
        centre, spread = self.slab_moments()
        with np.errstate(all="ignore"):
            below = centre + spread * ndtri(tails / self.inclusion)
            above = centre - spread * ndtri((1 - tails) / self.inclusion)
        return np.where(below < 0, below, np.where(above > 0, above, 0.0))

    def is_consistent(self) -> bool:
        members = self.calibration.others if self.calibration else ()
        sizes = {len(self.mean), *(len(member.mean) for member in members)}
        if self.covariance:
            sizes.add(len(self.covariance.diagonal))
        if self.sample:
            sizes.add(self.sample.weights.shape[1])
        if self.model:
            sizes.add(sum(block.size for block in self.model.terms))
        return len(sizes) == 1
