"""The exact sampler for independent priors: several chains, adapted and judged together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.progress import Progress
from bayes_sparse.inference.mcmc.chains import Plan, Sampled, run_chains
from bayes_sparse.inference.spike_slab.chain import GibbsChain
from bayes_sparse.inference.spike_slab.kernel import memory
from bayes_sparse.inference.spike_slab.target import Target
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.mixing import r_hat_and_ess
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import stored_entries
from bayes_sparse.symbolic.program import Program

# The largest Monte Carlo error of an inclusion probability. A mean may err by twice this in
# posterior deviations, which is 280 effective draws, and a hyperparameter's by five times.
TOLERANCE = 0.03
# A slow hyperparameter also shows in the features' errors, as far as it matters to them.
MAX_R_HAT, MAX_HYPERPARAMETER_R_HAT = 1.05, 1.1
WATCHED = 60  # The features whose errors are estimated while the chains run.
HOT = 0.004  # A feature that would enter at least this often is visited at every iteration.
FEW_ACTIVE = 30  # With more than this, no single feature holds the rest in place.
LEVELS = 4
TRAPPED = 5000  # Iterations. Where fewer would do, flatter copies cost more than they gain.
SEEN = 4.5  # Draws.
RARE = 0.05  # Below this, averaging conditional probabilities beats counting draws.


def refusal(structure: Regression, backend: str) -> str | None:
    """Why the sampler cannot solve this, if it cannot."""
    model = structure.model
    if model.max_sum:
        return "The sampler draws from a posterior, and max-sum has none. Use mode='sum-product'."
    if backend == "jax":
        return "backend='jax' runs GAMP only. Use engine='gamp' with it."
    if structure.data.on_cluster:
        return "The sampler needs the whole matrix, and gathers it only when chosen by name."
    if not isinstance(structure.hyperparameters, Hyperparameters | None):
        return "The sampler needs the hyperpriors as a program."
    lacking = [b.prior for b in model.blocks if type(b.prior).log_slab is Prior.log_slab]
    if type(model.likelihood).log_density is Likelihood.log_density:
        lacking.append(model.likelihood)  # type: ignore[arg-type]
    if lacking:
        return f"The sampler needs a log density, and {type(lacking[0]).__name__} has none."
    return None


def predicted_iteration(structure: Regression, inclusion: Array) -> float:
    """About the seconds that one iteration of one chain takes, before any adapting."""
    data, K = structure.data, structure.model.likelihood.n_scores
    (M, N), active = data.shape, inclusion.sum() / K
    is_sparse = sparse.issparse(data.sample)
    rows = min(M, 2 * stored_entries(data.sample) / data.sample.shape[0] * M / N)
    product = 2 * memory.PER_SPARSE_PRODUCT if is_sparse else 1.5 * memory.PER_PRODUCT
    visited = min(N, 200 + 50 * active)
    scan = visited * K * (memory.PER_VISIT + product * rows)
    touched = rows if K == 1 else M
    evaluation = 3 * memory.PER_CALL + 10.0 * K * touched
    blocks = active if touched == M else min(active, 2 * memory.BLOCK)
    block = K * blocks * (memory.BLOCK * memory.PER_PRODUCT * M + 10.0 * K * M / memory.BLOCK)
    return 1e-9 * (scan + active * (2 + 2 * is_sparse) * evaluation + block + 100.0 * K * M)


@dataclass(frozen=True)
class Precision:
    r_hat: float
    ess: float
    inclusion_error: float
    shortfall: float


def _chain_maker(target: Target) -> Callable[[Array, Array, int], GibbsChain]:
    if not target.structure.data.has_workers:
        return partial(GibbsChain, target)
    from bayes_sparse.inference.spike_slab.on_dask import DaskChain, on_workers

    return partial(DaskChain, on_workers(target), target)


class Gibbs:
    """Half the chains start from a fast engine's answer, and half with no feature included.

    Chains that share a start agree without having mixed.
    """

    def __init__(
        self, target: Target, start: Posterior, n_chains: int, seed: int, tol: float | None
    ) -> None:
        self.target, self.tol = target, tol or TOLERANCE
        self.starts = target.structure.model.feature_starts()
        rng, sizes = np.random.default_rng(seed), np.diff(self.starts)
        inclusion = np.nan_to_num(start.inclusion[self.starts[:-1]])
        share = np.maximum(start.inclusion, 1e-12)
        given_inclusion = np.nan_to_num(start.mean / share)
        self.chains, new_chain = [], _chain_maker(target)
        for k in range(n_chains):
            included = np.ones(len(sizes), bool)
            chance = inclusion[target.spiked] * (k % 2 == 0 and start.converged)
            included[target.spiked] = rng.random(len(chance)) < chance
            w = given_inclusion * np.repeat(included, sizes) * start.converged
            self.chains.append(new_chain(w, included, int(rng.integers(2**63))))
        squares = np.nan_to_num((start.variance + start.mean**2) / share)
        self.given_inclusion = np.array([given_inclusion, squares]) * start.converged
        self.interest, self.n_active = inclusion, inclusion[target.spiked].sum()
        self.precision = Precision(np.nan, np.nan, np.nan, np.inf)
        self._focus()

    def _focus(self, surrogate: dict[str, Any] | None = None) -> None:
        n_hot = int(np.sum(self.interest[self.target.spiked] > HOT))
        schedule = self.target.schedule(self.interest, n_hot) | (surrogate or {})
        each = int(np.clip(self.n_active, 2, 6)) if self.n_active < FEW_ACTIVE else 2
        levels = self.chains[0].memory.n_levels
        # Under tempering, most replacements that succeed do so at the flatter levels.
        counts = np.minimum(np.arange(levels) + 1, each) if levels > 1 else np.array([each])
        schedule["n_replacements"] = counts * (len(self.target.spiked) > 1)
        for chain in self.chains:
            chain.focus(schedule)

    def _adapt(self, draws: list[Matrix]) -> None:
        def total(name: str) -> Array:
            return np.sum([getattr(chain.memory, name) for chain in self.chains], axis=0)

        sample = self._sample(draws)
        frequency = sample.moments()[2][self.starts[:-1]]
        self.n_active = frequency[self.target.spiked].sum()
        visits = np.maximum(total("visits"), 1)
        as_replacement = total("interest") / visits / self.chains[0].memory.n_levels
        seen = np.maximum(np.maximum(frequency, total("chance") / visits), as_replacement / 2)
        self.interest = np.maximum(seen, self.interest / 2)
        self._focus(self.target.surrogate([chain.cold.frame for chain in self.chains]))

    @property
    def has_few_active(self) -> bool:
        return bool(0 < self.n_active < FEW_ACTIVE)

    def is_trapped(self, iterations: int) -> bool:
        """Whether a few features, after a run of this length, seem to hold the rest in place."""
        needed = iterations * (self.precision.inclusion_error / TOLERANCE) ** 2
        return self.has_few_active and needed > TRAPPED and self.chains[0].memory.n_levels == 1

    def temper(self) -> None:
        """Add flatter copies of the posterior to each chain."""
        weights = self.n_active * self.starts[-1] / len(self.interest)
        # The log likelihood varies by √(weights / 2), and neighbours should swap most times.
        heats = np.exp(-0.65 * np.arange(LEVELS) / np.sqrt(weights + 1))
        for chain in self.chains:
            chain.heat_to(heats)
        self._focus()

    def run(
        self, plan: Plan, n_jobs: int | None, progress: Progress, earlier: Sampled | None = None
    ) -> Sampled:
        judge, adapt = self._shortfall, self._adapt
        if self.target.structure.data.has_workers:
            n_jobs = len(self.chains)  # Each thread only waits for a worker.
        return run_chains(self.chains, plan, judge, adapt, n_jobs, progress, earlier)

    def _sample(self, draws: list[Matrix]) -> Sample:
        joined, size = sparse.vstack(draws, "csr"), self.starts[-1]
        return Sample(joined[:, :size], joined[:, size:].toarray(), {}, len(draws))

    def _shortfall(self, draws: list[Matrix]) -> float:
        sample = self._sample(draws)
        mean, variance, frequency = (each[self.starts[:-1]] for each in sample.moments())
        # In any units, squares must not overflow.
        sample.weights.data /= abs(sample.weights.data).max(initial=1e-300)
        # The most uncertain features, and the surest, each taken by its first weight.
        doubt, strength = frequency * (1 - frequency), frequency * mean**2 / (variance + 1e-300)
        watched = np.union1d(*(np.argsort(-by)[: WATCHED // 2] for by in (doubt, strength)))
        error, _, r_hat, _ = sample.monte_carlo_errors(self.starts[watched])
        matters, is_common = frequency[watched] > 0.5, frequency[watched] > 0.1
        rest = sample.positions.reshape(len(draws), -1, sample.positions.shape[1])
        r_hat_rest, ess_rest = r_hat_and_ess(rest, ranked=False)
        worst = np.array([np.nanmax(x, initial=1) for x in (r_hat[is_common], r_hat_rest)])
        # A nearly certain feature's indicator seldom changes, and needs no large sample.
        of_means = (
            r_hat_and_ess(
                sample.weights[:, self.starts[watched[matters]]]
                .toarray()
                .reshape(*rest.shape[:2], -1),
                False,
            )[1]
            if matters.any()
            else np.zeros(0)
        )
        least, least_rest = (np.nanmin(each, initial=sample.size) for each in (of_means, ess_rest))
        shortfall = max(
            (error.max() / self.tol) ** 2,
            (2 * self.tol) ** -2 / least,
            (5 * self.tol) ** -2 / least_rest,
            *((worst - 1) / [MAX_R_HAT - 1, MAX_HYPERPARAMETER_R_HAT - 1]),
        )
        self.precision = Precision(worst.max(), min(least, least_rest), error.max(), shortfall)
        return shortfall

    def posterior(self, sampled: Sampled) -> Posterior:
        target, precision = self.target, self.precision
        sample, hyperparameters = self._sample(sampled.draws), target.hyperparameters
        sample.weights.sort_indices()
        if (scores := target.structure.model.likelihood.n_scores) > 1:
            by_column = sample.weights.data.reshape(-1, scores)
            by_column -= by_column.mean(
                axis=1, keepdims=True
            )  # The data say nothing of their mean.
        positions = sample.positions[:, :-1]
        values = Program.of(hyperparameters.position, hyperparameters.values)(positions.T)
        sample = Sample(
            sample.weights,
            positions,
            dict(zip(hyperparameters.names, values, strict=True)),
            sample.n_chains,
            *map(float, (precision.r_hat, precision.ess, precision.inclusion_error)),
        )
        mean, variance, inclusion = self._marginals(sample)
        doubts = () if sampled.converged else (self._unmixed(),)
        zeros = np.zeros_like(mean)
        return Posterior(
            *(mean, variance, inclusion, zeros, zeros),
            covariance=None,
            log_evidence=np.nan,
            converged=sampled.converged,
            n_iter=sampled.iterations,
            history={"change": self.tol * np.sqrt(sampled.shortfalls)},
            engine="gibbs",
            doubts=doubts,
            sample=sample,
            model=hyperparameters.model_at(target.structure.model, positions.mean(axis=0)),
        )

    def _marginals(self, sample: Sample) -> tuple[Array, Array, Array]:
        """A weight that was hardly ever drawn takes its size, if included, from the start."""
        mean, variance, frequency = sample.moments()
        inclusion, is_seen = self._inclusion(frequency, sample.size), frequency * sample.size > SEEN
        drawn = np.array([mean, variance + mean**2]) / np.maximum(frequency, 1e-300)
        is_seen |= self.given_inclusion[1] == 0
        first, second = inclusion * np.where(is_seen, drawn, self.given_inclusion)
        is_plain = is_seen & (inclusion == frequency)  # There the difference would lose digits.
        return first, np.where(is_plain, variance, np.maximum(second - first**2, 0)), inclusion

    def _inclusion(self, frequency: Array, n_draws: int) -> Array:
        chance, visits = (
            sum(getattr(c.memory, x) for c in self.chains) for x in ("chance", "visits")
        )
        sizes = np.diff(self.starts)
        chance, counted = chance / np.maximum(visits, 1), frequency[self.starts[:-1]]
        # A feature that never entered is still ranked, by the stand-in.
        found = np.where(counted > 0, counted, np.minimum(chance, 0.5 / n_draws))
        if self.target.is_exact:
            found = np.where((counted < RARE) & (sizes == 1) & (visits > 0), chance, found)
        return np.repeat(found, sizes)

    def _unmixed(self) -> str:
        precision = self.precision
        return (
            "The sampler's chains did not converge within their budget: R-hat is up to "
            f"{precision.r_hat:.2f}, the least effective sample size is {precision.ess:.0f}, and "
            f"an inclusion probability has a Monte Carlo error of {precision.inclusion_error:.2f}. "
            "Predictions are less affected. To run longer, choose 'gibbs' by name."
        )
