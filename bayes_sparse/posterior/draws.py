"""Independent draws of the weights from an engine's posterior.

EP's Gaussian has the correlations but no zeros, and the marginals have zeros but no correlations.
So the weights are drawn in turn. Each takes the Gaussian's conditional given the earlier ones, with
its own site replaced by its true prior. Of two interchangeable features, the second is then likely
to be left out once the first is in.

Beyond `MAX_SEQUENTIAL` weights that costs too much, and a Gaussian copula joins the marginals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, ndtr, ndtri

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import single_threaded_blas, stop_if_cancelled
from bayes_sparse.models.formula import Formula
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.models.priors.tabulated import TabulatedPrior
from bayes_sparse.posterior.posterior import Lattice, Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.structure.stated import StatedPrior

MAX_SEQUENTIAL = 1000
_ENTRIES_AT_ONCE = 20_000_000
_PULLS = 17
_AROUND_THE_MEAN = np.sinh(np.linspace(-3.2, 3.2, 129))
_EDGE = 1e-12


class WeightDraws(NamedTuple):
    """Both (draws, weights). Where a weight is left out, `slab` is a draw from its prior."""

    slab: Array
    included: Array

    @property
    def weights(self) -> Array:
        return np.where(self.included, self.slab, 0.0)


def as_sample(posterior: Posterior, n: int, rng: np.random.Generator) -> Sample:
    """The posterior's own draws, or else n independent ones, shared among a lattice's cells."""
    if posterior.sample:
        return posterior.sample
    lattice = posterior.lattice or Lattice(
        np.zeros((1, 0)), np.ones(1), [posterior], np.zeros((0, 0))
    )
    cells = np.sort(rng.choice(len(lattice.solutions), n, p=lattice.probabilities))
    at_once = max(1, _ENTRIES_AT_ONCE // len(posterior.mean))
    parts = [
        sparse.csr_array(
            draw_weights(lattice.solutions[k], min(at_once, count - done), rng).weights
        )
        for k, count in enumerate(np.bincount(cells))
        for done in range(0, count, at_once)
    ]
    # Spread the hyperparameters over their cells, so that their histograms are not combs.
    jitter = rng.uniform(-0.5, 0.5, (n, len(lattice.steps))) @ lattice.steps
    order = rng.permutation(n)
    return Sample(
        sparse.vstack(parts, "csr")[order], (lattice.positions[cells] + jitter)[order], {}
    )


def draw_weights(posterior: Posterior, n: int, rng: np.random.Generator) -> WeightDraws:
    posterior = posterior.sparse_part
    assert posterior.model
    model = posterior.model
    if any(block.is_grouped for block in model.terms):  # A feature's weights share one indicator.
        blocks = tuple(Term(block.prior.slab, block.size) for block in model.terms)
        slabs = replace(posterior, model=replace(model, terms=blocks), covariance=None)
        slabs = replace(slabs, is_averaged=False)
        starts = model.feature_starts()
        is_in = rng.random((n, len(starts) - 1)) < posterior.inclusion[starts[:-1]]
        return WeightDraws(
            draw_weights(slabs, n, rng).slab, np.repeat(is_in, np.diff(starts), axis=1)
        )
    if posterior.is_averaged:
        model = _with_inclusion_of(posterior, model)
    size, covariance = len(posterior.mean), posterior.covariance
    root = _cholesky_factor(posterior) if size <= MAX_SEQUENTIAL else None
    if covariance is not None and root is None:
        levels = ndtr(covariance.sample(rng, n) / np.sqrt(covariance.variances())).T
    else:
        levels = rng.random((size, n))
    np.clip(levels, _EDGE, 1 - _EDGE, out=levels)
    slab, included = np.empty((size, n)), np.empty((size, n), dtype=bool)
    surprises = np.empty((0 if root is None else size, n))
    with single_threaded_blas():
        for j, marginal in enumerate(_marginals(model.terms)):
            stop_if_cancelled()
            h, A = np.full(n, posterior.h[j]), posterior.A[j]
            if root is not None:
                mean, deviation = posterior.mean[j], root[j, j]
                shift = root[j, :j] @ surprises[:j]
                gained = max(1 / deviation**2 - 1 / (root[j] @ root[j]), 0.0)
                h, A = h + gained * mean + shift / deviation**2, A + gained
            slab[j], included[j] = marginal.draw(levels[j], h, A)
            if root is not None:
                surprises[j] = (slab[j] * included[j] - mean - shift) / deviation
    if posterior.scale_variance:
        shared = np.sqrt(posterior.scale_variance) * rng.standard_normal(n)
        slab += included * np.outer(posterior.mean, shared)
    return WeightDraws(slab.T, included.T)


def _with_inclusion_of(posterior: Posterior, model: Model) -> Model:
    """With the prior odds for each feature under which h and A give its averaged inclusion."""
    own = slice(model.terms[0].size)
    averaged, at_mode, before = (
        logit(np.clip(x[own], _EDGE, 1 - _EDGE))
        for x in (
            posterior.inclusion,
            model.denoise(posterior.h, posterior.A)[3],
            model.prior_inclusion(),
        )
    )
    return model.using(model.prior.including(expit(before + averaged - at_mode)))


def _cholesky_factor(posterior: Posterior) -> Array | None:
    if (covariance := posterior.covariance) is None:
        return None
    dense = (covariance.factor.T * covariance.signs) @ covariance.factor
    try:
        return np.linalg.cholesky(dense + np.diag(covariance.diagonal))
    except np.linalg.LinAlgError:
        return None


class _Marginal:
    """One weight's prior × exp(hw − Aw²/2), for many values of h."""

    def __init__(self, formula: Formula, theta: Array) -> None:
        self.formula, self.theta = formula, theta

    def moments(self, h: Array, A: Array | float) -> Array:
        from bayes_sparse.models.compiled import evaluate  # It imports numba.

        return evaluate(self.formula, self.theta, h, np.full(len(h), A))

    def draw(self, levels: Array, h: Array, A: float) -> tuple[Array, Array]:
        """Slab values and indicators. Their product rises with the uniform `levels`."""
        raise NotImplementedError

    @staticmethod
    def split(levels: Array, h: Array, inclusion: Array) -> tuple[Array, Array]:
        """Who is included, and a uniform level within the slab or the spike."""
        upward = h > 0
        levels = np.abs(upward - levels)  # 1 − level where upward, without the cost of a branch.
        included = levels < inclusion
        within = np.where(included, levels, 1 - levels) / np.where(
            included, inclusion, 1 - inclusion
        )
        return included, np.abs(upward - (_EDGE + (1 - 2 * _EDGE) * within))


class _GaussianSlab(_Marginal):
    def draw(self, levels: Array, h: Array, A: float) -> tuple[Array, Array]:
        scale = self.theta[-1]
        variance = 1 / (A + 1 / scale**2)
        included, within = self.split(levels, h, self.moments(h, A)[3])
        noise = ndtri(within)
        return np.where(included, variance * h + np.sqrt(variance) * noise, scale * noise), included


class _AnySlab(_Marginal):
    """Quantiles are tabulated at a few values of h, and interpolated between them."""

    def __init__(self, formula: Formula, theta: Array, table: Array | None, typical: float) -> None:
        from bayes_sparse.models.compiled import evaluate  # It imports numba.

        super().__init__(formula, theta)
        if table is not None:
            self.nodes, self.log_density, _ = np.split(table, 3)
            return
        # A pull far narrower than the prior measures the prior's density where it points.
        steps = np.linspace(-18, 18, 1441)
        self.nodes = 0.1 * typical * np.sinh(steps)
        A = (1e-4 * typical * np.cosh(steps)) ** -2.0
        log_z, _, _, inclusion = evaluate(formula, theta, A * self.nodes, A)
        self.log_density = log_z + np.log(inclusion) + (np.log(A) - A * self.nodes**2) / 2

    def draw(self, levels: Array, h: Array, A: float) -> tuple[Array, Array]:
        ordered = np.sort(h)
        ranks = np.linspace(0, len(h) - 1, _PULLS).astype(int)
        pulls = np.unique(np.r_[ordered[ranks], np.linspace(ordered[0], ordered[-1], _PULLS)])
        _, mean, variance, inclusion = self.moments(pulls, A)
        inclusion = np.maximum(inclusion, 1e-300)
        odds = np.interp(h, pulls, logit(np.minimum(inclusion, 1 - 1e-16)))
        included, within = self.split(levels, h, np.where(inclusion.min() < 1, expit(odds), 1.0))
        centre = mean / inclusion
        spread = np.sqrt(np.maximum(variance / inclusion - (1 - inclusion) * centre**2, 0))
        grid = np.clip(centre[:, None] + spread[:, None] * _AROUND_THE_MEAN, *self.nodes[[0, -1]])
        coarse = self.nodes[:: max(len(self.nodes) // 256, 1)]
        grid = np.sort(np.hstack([grid, np.tile(coarse, (len(pulls), 1))]), axis=1)
        distance = grid - centre[:, None]
        pull = distance * ((pulls - A * centre)[:, None] - A * distance / 2)
        log_density = np.interp(grid, self.nodes, self.log_density) + pull
        position = np.interp(h, pulls, np.arange(len(pulls)))
        below, above = np.floor(position), np.ceil(position)
        lower, upper = _quantiles(grid, log_density, np.array([below, above]), within)
        slab = lower + (position - below) * (upper - lower)
        if not included.all():
            prior = _quantiles(self.nodes[None], self.log_density[None], np.zeros(1), within)
            slab = np.where(included, slab, prior)
        return slab, included


def _quantiles(grids: Array, log_densities: Array, rows: Array, levels: Array) -> Array:
    """The quantile at each level of the density in the matching row."""
    peak = log_densities.max(axis=1, keepdims=True)
    left, right = (log_densities - peak)[:, :-1], (log_densities - peak)[:, 1:]
    fall = np.maximum(np.abs(right - left), 1e-9)
    masses = np.diff(grids) * np.exp(np.maximum(left, right)) * -np.expm1(-fall) / fall
    cumulative = np.cumsum(np.pad(masses, ((0, 0), (1, 0))), axis=1)
    stacked = cumulative / cumulative[:, -1:] + 2 * np.arange(len(grids))[:, None]
    return np.interp(levels + 2 * rows, stacked.ravel(), grids.ravel())


def _marginals(blocks: Sequence[Term]) -> Iterator[_Marginal]:
    for block in blocks:
        theta = block.prior.theta()
        if theta.ndim == 1:
            yield from [_marginal(block.prior, theta, 0)] * block.size
        else:
            yield from (_marginal(block.prior, theta[:, j], j) for j in range(block.size))


def _marginal(prior: Prior, theta: Array, j: int) -> _Marginal:
    formula = prior.sum_product()
    if type(prior) in (Gaussian, BernoulliGaussian):
        return _GaussianSlab(formula, theta)
    if isinstance(prior, TabulatedPrior | StatedPrior):
        return _AnySlab(formula, theta, prior.tables[j % len(prior.tables)], 0.0)
    squares = np.ravel(prior.second_moment() / prior.inclusion)
    return _AnySlab(formula, theta, None, float(np.sqrt(squares[j % len(squares)])))
