"""The exact sampler for independent priors: several chains, adapted and judged together."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.progress import Progress
from bayes_sparse._runtime.wording import option
from bayes_sparse.inference.costs import DENSE_PRODUCT, MATRIX_PRODUCT, SCALAR_STEP, SPARSE_PRODUCT
from bayes_sparse.inference.mcmc.chains import Plan, Sampled, run_chains
from bayes_sparse.inference.mcmc.selection.chain import SelectionChain, Views
from bayes_sparse.inference.mcmc.selection.expanding import Expanded, Expander
from bayes_sparse.inference.mcmc.selection.kernel.records import BAND, TILE
from bayes_sparse.inference.mcmc.selection.marginals import marginals
from bayes_sparse.inference.mcmc.selection.precision import TOLERANCE, Precision
from bayes_sparse.inference.mcmc.selection.reweighting import reweighted
from bayes_sparse.inference.mcmc.selection.target import Target
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import stored_entries


def refusal(regression: Regression) -> str | None:
    """Why the sampler cannot solve this, if it cannot."""
    model = regression.model
    if regression.ties:
        return "This sampler needs independent priors."
    if model.max_sum:
        return (
            "The sampler draws from a posterior, and max-sum has none. Use "
            f"{option('mode', 'sum-product')}."
        )
    lacking = [b.prior for b in model.terms if type(b.prior).log_slab is Prior.log_slab]
    if type(model.likelihood).log_density is Likelihood.log_density:
        lacking.append(model.likelihood)  # type: ignore[arg-type]
    if lacking:
        return f"The sampler needs a log density, and {type(lacking[0]).__name__} has none."
    return None


def pass_cost(regression: Regression, n_active: float) -> float:
    """Of the likelihood at every row, from this many active weights."""
    data, K = regression.data, regression.model.likelihood.n_scores
    return data.shape[0] * SCALAR_STEP * K + n_active * _column_cost(regression)


def iteration_cost(regression: Regression, n_active: float) -> float:
    """Of one iteration of one chain by the rows' moves, with this many active weights."""
    (M, N), K = regression.data.shape, regression.model.likelihood.n_scores
    column, active = _column_cost(regression), n_active / K
    # A move of a sparse column of one weight reads the likelihood at its own rows alone.
    is_local = K == 1 and column < DENSE_PRODUCT * M and not regression.model.likelihood.coupling
    touched = min(M, column / SPARSE_PRODUCT) if is_local else M
    visits = min(N, TILE * (3 + active)) * K * (2 * SCALAR_STEP + column)
    toggles = 3 * active * SCALAR_STEP * (BAND + K * touched)
    mass = active * min(active, BAND) * MATRIX_PRODUCT * touched
    return visits + toggles + mass + 12 * pass_cost(regression, n_active)


def _column_cost(regression: Regression) -> float:
    """Of one product with a column. The active ones of a sparse matrix are among the fuller."""
    (M, N), sample = regression.data.shape, regression.data.sample
    entries = 2 * stored_entries(sample) / sample.shape[0] * M / N
    return min(DENSE_PRODUCT * M, SPARSE_PRODUCT * entries)


class Sampler:
    """First `expand` or `start_from`; then `use` some moves; then `run`, as often as need be."""

    precision: Precision  # At the latest check.

    def __init__(self, target: Target, n_chains: int, seed: int, tol: float | None) -> None:
        self.target, self.tol, self.rng = target, tol or TOLERANCE, np.random.default_rng(seed)
        seeds = [int(self.rng.integers(2**63)) for _ in range(n_chains)]
        self.chains = [SelectionChain(target, each) for each in seeds]
        self.expander = Expander(target, None)
        self.views = Views(target, None)
        self.interest, self.n_active = np.zeros(len(target.has_spike)), 0.0

    def expand(self, most: int | None, budget: float, progress: Progress) -> Expanded:
        """Start from sums of every column, or of the `most` promising."""
        self.expander.most = most
        view, expanded = self.expander.settle(self.chains, self.rng, budget, progress)
        self.views = Views(self.target, view)
        self._note(np.mean([chain.cold.included for chain in self.chains], axis=0))
        return expanded

    def start_from(self, start: Posterior, position: Array) -> None:
        """Half the chains start from a fast engine's answer, and half with no feature included."""
        target = self.target
        inclusion = np.nan_to_num(start.inclusion[target.starts[:-1]]) * start.converged
        given_inclusion = np.nan_to_num(start.mean / np.maximum(start.inclusion, 1e-12))
        for k, chain in enumerate(self.chains):
            included = ~target.has_spike | (
                self.rng.random(len(inclusion)) < inclusion * (k % 2 == 0)
            )
            w = given_inclusion * np.repeat(included, np.diff(target.starts)) * start.converged
            chain.start_at(w, included, position)
        self._note(inclusion)

    def _note(self, frequency: Array) -> None:
        self.interest = np.maximum(frequency, self.interest / 2)
        sizes = np.diff(self.target.starts) * self.target.has_spike
        self.n_active = float(frequency @ sizes)  # Weights.

    def use(self, by_sums: bool, rows_every: int, n_temperatures: int) -> None:
        """The rows' moves are made once in `rows_every` iterations, or never if that is 0."""
        target, sums = self.target, self.views.sums if by_sums else None
        by_rows = bool(rows_every)
        data = target.regression.data
        is_enough = (
            sums and not (by_rows or sums.rows) and target.is_gaussian and target.has_normal_slabs
        )
        rows = None
        if not (is_enough or data.on_cluster):
            rows = self.expander.rows
        self.views, ladder = Views(target, sums, rows, rows_every), np.ones(1)
        if n_temperatures > 1:
            # The log likelihood varies by √(weights / 2), and neighbours should swap most times.
            ladder = np.exp(-0.65 * np.arange(n_temperatures) / np.sqrt(self.n_active + 1))
        for chain in self.chains:
            chain.prepare(self.views, ladder)
        self._schedule()

    def _schedule(self) -> None:
        if self.views.rows and self.views.by_rows:
            levels = len(self.chains[0].states)
            schedule = self.views.rows.schedule(
                self.interest, self.n_active / self.target.K, levels, self.views.rows_every
            )
            for chain in self.chains:
                chain.record.schedule = schedule

    def _tally(self, name: str) -> Array:
        return np.sum([getattr(chain.record.tally, name) for chain in self.chains], axis=0)

    def _adapt(self, draws: list[Matrix]) -> None:
        """Give most attention to the features that came near to entering, and expand again."""
        sample, visits = self._sample(draws), np.maximum(self._tally("visits"), 1)
        self._note(sample.moments()[2][self.target.starts[:-1]])
        as_replacement = self._tally("interest") / len(self.chains[0].states) / 2
        self.interest = np.fmax(
            self.interest, np.fmax(self._tally("chance"), as_replacement) / visits
        )
        self._schedule()
        position = sample.positions[:, :-1].mean(axis=0)
        if self.views.sums and self.views.rows and self.expander.is_stale(position):
            some = sample.weights[sample.rows(len(self.chains))].toarray()
            interest = np.where(self.interest > 1 / sample.size**2, self.interest, 0)
            self.views = replace(self.views, sums=self.expander.view(some, position, interest))
            for chain in self.chains:
                chain.see(self.views)
        for chain in self.chains:
            chain.forget()

    def has_drifted(self, sampled: Sampled) -> bool:
        latest = self._sample([draws[-1:] for draws in sampled.draws]).positions[:, :-1]
        return bool(self.views.sums) and any(map(self.expander.has_drifted, latest))

    def run(
        self, plan: Plan, n_jobs: int | None, progress: Progress, earlier: Sampled | None = None
    ) -> Sampled:
        return run_chains(
            self.chains, plan, self._shortfall, self._adapt, n_jobs, progress, earlier
        )

    def _sample(self, draws: list[Matrix]) -> Sample:
        """Its positions end with the log likelihood."""
        joined, size = sparse.vstack(draws, "csr"), self.target.starts[-1]
        return Sample(joined[:, :size], joined[:, size:].toarray(), {}, len(draws))

    def _shortfall(self, draws: list[Matrix]) -> float:
        self.precision = Precision.of(self._sample(draws), self.target.starts[:-1], self.tol)
        return self.precision.shortfall

    def posterior(self, sampled: Sampled) -> Posterior:
        target, precision, views = self.target, self.precision, self.views
        sample, named, doubts = self._sample(sampled.draws), target.hyperparameters, []
        sample = replace(sample, positions=sample.positions[:, :-1])
        sample.weights.sort_indices()
        if not sampled.converged:
            doubts.append(precision.doubt())
        if not (views.rows or target.is_gaussian):
            assert views.sums
            sample, doubt = reweighted(sample, views.sums, self.expander, self.rng)
            doubts += doubt
        if target.K > 1:  # The data say nothing of the mean of a column's weights.
            by_column = sample.weights.data.reshape(-1, target.K)
            by_column -= by_column.mean(axis=1, keepdims=True)
        sample = replace(sample, hyperparameters=named.named(sample.positions))
        chance = self._tally("chance") / np.maximum(self._tally("visits"), 1)
        convergence = precision.mixing.ended(
            "gibbs",
            not doubts,
            sampled.iterations,
            history={"change": self.tol * np.sqrt(sampled.shortfalls)},
            inclusion_error=precision.inclusion_error,
        )
        return Posterior.of_draws(
            sample,
            marginals(sample, chance, views, self.expander),
            convergence,
            doubts=tuple(doubts),
            model=named.model_at(target.model, sample.positions.mean(axis=0)),
        )
