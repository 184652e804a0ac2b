"""Finding sums that suit the posterior, and a start for the chains, by sampling from the sums.

This is iteratively reweighted least squares, with the sampler in place of the solve: expand the
likelihood, draw from that Gaussian problem, and expand again where the draws lie.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.clock import is_out_of_time
from bayes_sparse._runtime.passes import is_on_device
from bayes_sparse._runtime.progress import Progress
from bayes_sparse.inference.costs import DENSE_PRODUCT, MATRIX_PRODUCT, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.selection.chain import SelectionChain, Views
from bayes_sparse.inference.mcmc.selection.kernel.prior import NOISE_PRECISION
from bayes_sparse.inference.mcmc.selection.kernel.records import BAND
from bayes_sparse.inference.mcmc.selection.rows_view import RowsView, row_cost
from bayes_sparse.inference.mcmc.selection.sums_view import (
    SumsView,
    coverage_of,
    integrated_factors,
)
from bayes_sparse.inference.mcmc.selection.target import Target
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.structure.observations import Observations
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import stored_entries

# The sums of this many promising columns stand for all, where those would be too many or too dear.
PROMISING = 512
WIDEST_SUMMED = 200  # Columns. A larger category costs their cube here, and little by the rows.
DEAR_SUMS = 1.0  # Predicted seconds. Dearer sums are made once, after Newton's steps on a few.
STALE_VARIANCE = 0.2  # The change in a row's log variance at which it is worth summing again.
MOST_EXPANSIONS = 12  # Newton's method needs fewer, unless the classes are separable.
DRAWS = 12  # From each expansion: enough to leave the last one's support, and to judge the next.
AVERAGED = 4  # Draws at which the likelihood is expanded, since its curvature varies among them.
# Shares of Newton's step, as in step halving. Each row of them is tried in one pass over the data.
STEPS = 0.5 ** np.arange(30).reshape(-1, 5)


@dataclass(frozen=True)
class Expanded:
    """What the expansions showed."""

    n_active: float  # Weights, apart from the levels of integrated factors.
    iteration_cost: float  # Of one chain, from the sums alone.
    # The variance over the draws of the true log likelihood less the sums', for each weight.
    roughness: float
    n_features: float  # The active features.
    cost: float


def summing_cost(regression: Regression, n_weights: int) -> float:
    """Of one expansion that covers this many weights."""
    data, K = regression.data, regression.model.likelihood.n_scores
    in_row = stored_entries(data.sample) / data.sample.shape[0]
    products = MATRIX_PRODUCT * n_weights**2 / 2
    if K == 1:
        products = min(products, SPARSE_PRODUCT * in_row**2)
    return (
        data.shape[0] * (products + 4 * DENSE_PRODUCT * K * in_row) + SPARSE_PRODUCT * n_weights**2
    )


def n_summed(regression: Regression) -> int:
    """How many weights the sums cover, if they cover all."""
    model = regression.model
    return sum(b.size for b in model.terms) - sum(map(len, integrated_factors(model)))


class Expander:
    """Makes sums of all the columns or, given `most`, of that many of the most promising."""

    def __init__(self, target: Target, most: int | None) -> None:
        self.target, self.most, self.cost = target, most, 0.0
        self.observations = Observations(target.regression)
        self.position = target.position  # Of the latest sums.

    @property
    def is_final(self) -> bool:
        """Whether the first sums are the last."""
        return self.target.is_gaussian and not self.most

    @property
    def is_dear(self) -> bool:
        """Whether sums of all the columns should be made only once."""
        regression = self.target.regression
        size, has_rows = n_summed(regression), not (regression.data.on_cluster or is_on_device())
        is_large = size > PROMISING and summing_cost(regression, size) > DEAR_SUMS
        return not self.most and is_large and has_rows and self.target.K == 1

    def is_stale(self, position: Array) -> bool:
        """Whether the warm-up should expand again, now that its draws lie about this position."""
        if self.most:  # Other columns may have become promising.
            return True
        if self.is_final or self.is_dear:
            return False
        return not self.target.model.likelihood.is_quadratic or self.has_drifted(position)

    def has_drifted(self, position: Array) -> bool:
        """Whether a quadratic likelihood's variances are no longer those of the sums."""
        if self.target.is_gaussian or not self.target.model.likelihood.is_quadratic:
            return False
        y = self.target.regression.y
        likelihoods = map(self.likelihood_at, (self.position, position))
        old, new = (x.moments(y, 0 * y, 0 * y)[2] / x.typical_precision(y) for x in likelihoods)
        return bool(np.abs(np.log(new / old)).max() > STALE_VARIANCE)

    @cached_property
    def rows(self) -> RowsView:
        return RowsView(self.target, self.observations.here)

    def likelihood_at(self, position: Array) -> Likelihood:
        return self.target.hyperparameters.model_at(self.target.model, position).likelihood

    def view(self, draws: Array | None, position: Array, interest: Array) -> SumsView:
        """Expanded at some of these weights. Features of high `interest` are covered first."""
        target, likelihood = self.target, self.likelihood_at(position)
        regression, coverage, self.position = target.regression, coverage_of(target), position
        if draws is not None:
            draws = draws[np.linspace(0, len(draws) - 1, min(AVERAGED, len(draws))).astype(int)]
        self.cost += summing_cost(regression, self.most or n_summed(regression))
        self.cost += regression.data.shape[0] * AVERAGED * row_cost(target)
        if not self.most and len(coverage.factors) < 2:
            return SumsView(target, self.observations.sums(likelihood, coverage, draws))
        block = self.observations.here
        rows = block.quadratics(likelihood, draws)
        if self.most:
            z = 0.0 if draws is None else block.scores(draws.mean(axis=0))[0]
            residual = rows.slope[0] - rows.curvature[0] * z
            coverage = coverage_of(target, self._promising(residual, rows.curvature[0], interest))
        return SumsView(target, block.sums(likelihood, coverage, rows), rows)

    def _promising(self, residual: Array, curvature: Array, interest: Array) -> Array:
        """The features of most interest, and then those that would explain most of the residual."""
        target, design = self.target, self.observations.here.design
        gains = design.transposed_times(residual) ** 2 / (design.gram_diagonal(curvature) + 1e-300)
        sizes = np.diff(target.first)
        order = np.lexsort([-np.add.reduceat(gains, target.first[:-1]) / sizes, -interest])
        order = order[target.has_spike[order] & (sizes[order] <= WIDEST_SUMMED)]
        is_chosen = np.zeros(len(sizes), bool)
        is_chosen[order[np.cumsum(sizes[order]) <= self.most]] = True
        return is_chosen

    def settle(
        self, chains: list[SelectionChain], rng: np.random.Generator, budget: float, say: Progress
    ) -> tuple[SumsView, Expanded]:
        """Leave each chain at a draw from the last sums, having started them far apart."""
        target, lead = self.target, chains[0]
        is_deferred = self.is_dear and not (self.is_final or target.model.likelihood.is_quadratic)
        self.most = PROMISING if is_deferred else self.most
        view, roughness = self.view(None, target.position, np.zeros(len(target.has_spike))), 0.0
        _start(lead, view, rng, is_crowded=True)
        centre = np.zeros(target.starts[-1])
        for count in range(1, MOST_EXPANSIONS + 1):
            say(f"Summing the rows: pass {count}")
            draws, work = self._draws(lead, view, budget / MOST_EXPANSIONS)
            if not self.is_stale(lead.cold.position) or is_out_of_time():
                break
            position, earlier, scale = lead.cold.position, view, lead.cold.derived[NOISE_PRECISION]
            n_included = np.count_nonzero(draws) / len(draws)
            step = self._step(centre, draws, position, n_included)
            reached = centre + step * (draws - centre)
            view, centre = self.view(reached, position, lead.cold.included), reached.mean(axis=0)
            is_settled = _disagreement(earlier, view, draws.mean(axis=0), scale) < n_included
            if self.cost > budget or (is_settled and step == 1):
                break
        if is_deferred:
            draws, self.most = self._draws(lead, view, budget / MOST_EXPANSIONS)[0], None
            view = self.view(draws, lead.cold.position, lead.cold.included)
        if not (target.is_gaussian or is_out_of_time()):
            draws, work = self._draws(lead, view, budget / MOST_EXPANSIONS)
            roughness = self._roughness(view, draws, lead.cold.position)
        for k, chain in enumerate(chains[1:]):
            _start(chain, view, rng, is_crowded=k % 2 == 1)
            self._draws(chain, view, budget / MOST_EXPANSIONS)
        if not target.is_gaussian:
            for chain in self._lost(chains):
                _start(chain, view, rng, is_crowded=False)
        n_active = np.count_nonzero(draws[:, view.sums.weights]) / len(draws)
        n_features = np.count_nonzero(draws[:, target.starts[target.spiked]]) / len(draws)
        return view, Expanded(n_active, work, roughness, n_features, self.cost)

    def _step(self, centre: Array, draws: Array, position: Array, noise: float) -> float:
        """How far to go towards the draws. Outliers in X can make a whole step overshoot.

        A shorter step must gain more than `noise` in the log likelihood.
        """
        if self.target.is_gaussian:
            return 1.0
        for steps in STEPS:
            points = centre + np.outer(steps, draws.mean(axis=0) - centre)
            values = self._log_likelihoods(points, position)
            if -np.inf < values[-1] <= values[-2] + noise:
                break
        return steps[np.argmax(values + noise * (steps == 1))]

    def _lost(self, chains: list[SelectionChain]) -> list[SelectionChain]:
        """Those that the sums have led to weights which the rows find worse than none at all."""
        points = np.array([*(chain.cold.w for chain in chains), 0 * chains[0].cold.w])
        *of_chains, of_none = self._log_likelihoods(points, self.target.position)
        return [
            chain
            for chain, own in zip(chains, of_chains, strict=True)
            if own + np.count_nonzero(chain.cold.w) < of_none
        ]

    def _log_likelihoods(self, points: Array, position: Array) -> Array:
        """By the rows. Where they overflow it is −∞."""
        self.cost += self.target.regression.data.shape[0] * len(points) * row_cost(self.target)
        values = self.observations.log_likelihoods(self.likelihood_at(position), points)
        return np.where(np.isfinite(values), values, -np.inf)

    def _draws(self, chain: SelectionChain, view: SumsView, budget: float) -> tuple[Array, float]:
        """The later of some draws from the sums alone, and what the last of them cost."""
        cold = chain.cold
        is_kept = (cold.included == 1) & view.is_covered
        chain.start_at(
            cold.w * np.repeat(is_kept, np.diff(self.target.starts)), is_kept, cold.position
        )
        chain.prepare(
            Views(self.target, view, self.rows if len(view.sums.levels) > 1 else None), np.ones(1)
        )
        draws: list[Array] = []
        spent = 0.0
        while len(draws) < 3 or (
            len(draws) < 2 * DRAWS and spent < budget and not is_out_of_time()
        ):
            work = chain.step()
            draws.append(chain.cold.w.copy())
            spent += work
        self.cost += spent
        return np.array(draws[len(draws) // 2 :]), work

    def _roughness(self, view: SumsView, draws: Array, position: Array) -> float:
        excess = self._log_likelihoods(draws, position)
        scale = self.target.derive(position)[NOISE_PRECISION]
        if view.rows:
            z = self.observations.here.design.times(draws)
            excess -= scale * (z @ view.rows.slope[0] - z**2 @ view.rows.curvature[0] / 2)
        else:
            excess -= scale * view.sums.log_likelihood(draws)
        if not np.isfinite(excess).all():
            return np.inf
        return float(np.var(excess, ddof=1) / max(np.count_nonzero(draws) / len(draws), 1))


def _disagreement(earlier: SumsView, later: SumsView, mean: Array, scale: float) -> float:
    """About the squared length of Newton's next step, in posterior deviations.

    A feature that the earlier sums lacked, and that would now gain much, counts too.
    """
    sums = later.sums
    error = sums.gradient(mean)
    _, now, before = np.intersect1d(sums.weights, earlier.sums.weights, return_indices=True)
    error[now] -= earlier.sums.gradient(mean)[before]
    squares = error**2 / (sums.gram.diagonal() + 1e-300) * scale
    is_new = np.isin(sums.weights, earlier.sums.weights, invert=True)
    by_chance = 2 * np.log(len(mean))
    return float(
        squares[mean[sums.weights] != 0].sum() + (squares[is_new] - by_chance).max(initial=0)
    )


def _start(
    chain: SelectionChain, view: SumsView, rng: np.random.Generator, is_crowded: bool
) -> None:
    """With no feature in, or with many. Chains that share a start agree without having mixed."""
    target = chain.target
    included = ~target.has_spike
    if is_crowded:
        sizes, (M, N) = np.diff(target.starts), target.regression.data.shape
        order = rng.permutation(np.flatnonzero(view.is_covered & target.has_spike))
        room = PROMISING if M >= 2 * N else min(M // 2, BAND)
        included[order[np.cumsum(sizes[order]) <= room]] = True
    chain.start_at(np.zeros(target.starts[-1]), included, target.position)
