"""Scores for new rows."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.posterior.posterior import Member, Posterior
from bayes_sparse.structure.layout import Layout

PREDICTING_DRAWS = 400


class NewLevels(NamedTuple):
    """The effects that rows have and training did not show, each drawn from its levels' prior.

    The categories end with the grouping factors.
    """

    marks: Array  # (rows, categories): whether the row's level is new.
    pooling: Matrix  # (categories, design columns): from squared weights to the levels' variance.

    def variance(self, squares: Matrix, factor_scales: Sequence[Array] = ()) -> Array:
        """A few groups' own spread understates a new one's, so draws of their scale are better."""
        pooled = self.pooling @ squares
        if len(factor_scales):
            pooled[-len(factor_scales) :] = np.square(factor_scales)
        return self.marks @ pooled


class NewRows:
    """Rows in the engines' coordinates. Sparse ones are centred implicitly."""

    def __init__(
        self,
        X: Matrix,
        layout: Layout,
        new_levels: NewLevels | None = None,
        kinship: Array | None = None,
    ) -> None:
        self.new_levels, self.kinship = new_levels, kinship
        ones = np.ones((X.shape[0], int(layout.intercept)))
        if sparse.issparse(X):
            scaled = sparse.csr_array(X)[:, layout.columns].astype(float)
            scaled.data /= layout.scale[scaled.indices]
            self.stored = sparse.hstack([scaled, sparse.csr_array(ones)], format="csr")
            self.centre = np.append(layout.centre / layout.scale, [0.0] * layout.intercept)
        else:
            self.stored = np.hstack([(X[:, layout.columns] - layout.centre) / layout.scale, ones])
            self.centre = np.zeros(self.stored.shape[1])

    @classmethod
    def varying(cls, columns: Array, values: Array, layout: Layout) -> Self:
        """Rows that give the part of the score that is due to these columns of X alone."""
        own, at = np.intersect1d(columns, layout.columns, return_indices=True)[1:]
        standard = sparse.csr_array((values[:, own] - layout.centre[at]) / layout.scale[at])
        width = len(layout.columns) + layout.intercept
        placed = standard @ sparse.eye_array(width, format="csr")[at]
        return cls(placed, Layout.unchanged(width))

    @cached_property
    def squares(self) -> Matrix:
        return self.stored.multiply(self.stored) if sparse.issparse(self.stored) else self.stored**2

    def times(self, weights: Matrix) -> Array:
        product = self.stored @ weights
        return (product.toarray() if sparse.issparse(product) else product) - self.centre @ weights

    def draws(self, posterior: Posterior) -> Array:
        """xᵀw under some of the draws: (scores, rows, draws)."""
        sample = posterior.sample
        assert sample
        some = sample.rows(min(sample.size, PREDICTING_DRAWS))
        weights, scales = sample.weights[some], [x[some] for x in sample.factor_scales]
        count = weights.shape[1] // len(self.centre)
        by_score = [weights[:, k::count].T for k in range(count)]
        z = np.array([self.times(each) for each in by_score])
        if not (self.new_levels or posterior.background):
            return z
        # Evenly spaced quantiles, so that a row's prediction is the same in any company.
        normal = ndtri((np.arange(z.shape[2]) + 0.5) / z.shape[2])
        shift, of_background = self.of_background(posterior)
        for k, each in enumerate(by_score):
            variance = of_background[:, None]
            if self.new_levels:
                variance = variance + self.new_levels.variance(each.multiply(each), scales)
            noise = np.random.default_rng(k).permutation(normal / normal.std())
            z[k] += shift[k, :, None] + noise * np.sqrt(variance)
        return z

    def of_background(self, posterior: Posterior) -> tuple[Array, Array]:
        """The mean (scores, rows) and the variance of what it adds to the sparse part's scores."""
        count, n_rows = len(posterior.mean) // len(self.centre), self.stored.shape[0]
        if not (background := posterior.background):
            return np.zeros((count, n_rows)), np.zeros(n_rows)
        if background.duals is None:
            mean = self.times(background.mean.reshape(-1, count)).T
            # The weights' variances overstate a score's, since the rows pin down their sum.
            diagonal = background.variance.reshape(-1, count).mean(axis=1)
            scale = background.score_variance / max(background.prior_score_variance, 1e-300)
            return mean, np.maximum(self._variance_of(diagonal), 0) * scale
        if self.kinship is None:
            return np.zeros((count, n_rows)), np.full(n_rows, background.prior_score_variance)
        return (self.kinship @ background.duals).T, np.full(n_rows, background.score_variance)

    def _variance_of(self, diagonal: Array) -> Array:
        """Of each row's score, if the weights are independent with these variances."""
        variance = self.squares @ diagonal + self.centre**2 @ diagonal
        return variance - 2 * self.stored @ (self.centre * diagonal)

    def posterior_scores(self, posterior: Posterior) -> tuple[Array, Array]:
        """As `scores`, from the draws if there are any. A penalised optimum has no spread."""
        own, (shift, of_background) = posterior.sparse_part, self.of_background(posterior)
        if posterior.sample:
            mean, variance = self._means(own.mean), self.draws(posterior).var(axis=2).mean(axis=0)
        else:
            is_point = bool(posterior.model and posterior.model.max_sum)
            member = Member(own.mean, own.variance * (not is_point), own.covariance)
            mean, variance = self.scores(member)
            variance = variance + of_background
        return mean + shift.reshape(mean.shape), variance

    def _means(self, mean: Array) -> Array:
        weights = mean.reshape(len(self.centre), -1)
        return self.times(weights).T if weights.shape[1] > 1 else self.times(mean)

    def scores(self, member: Member) -> tuple[Array, Array]:
        """The mean and variance of xᵀw. Several scores come first, and share a variance."""
        covariance, weights = member.covariance, member.mean.reshape(len(self.centre), -1)
        shared, is_joint = member.variance.reshape(weights.shape).mean(axis=1), weights.shape[1] > 1
        covariance = None if is_joint else covariance
        diagonal = shared if covariance is None else covariance.diagonal
        variance = self._variance_of(diagonal)
        if covariance is not None:
            variance += self.times(covariance.factor.T) ** 2 @ covariance.signs
        if self.new_levels:
            variance += self.new_levels.variance(shared + np.mean(weights**2, axis=1))
        return self._means(member.mean), np.maximum(variance, 0)


def standard_score(mean: Array, variance: Array) -> Array:
    """A score shrunk by its own uncertainty, as the probit's predictive distribution does."""
    return (
        mean / np.sqrt(1 + variance)
        if mean.ndim == 1
        else mean / np.sqrt(1 + 6 / np.pi**2 * variance)
    )
