"""The exact sampler of fixed dimension, for weights that are Gaussian given their scales."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.errors import UnsupportedModel
from bayes_sparse._runtime.progress import Progress
from bayes_sparse.inference.mcmc.chains import WINDOWS, Plan, run_chains
from bayes_sparse.inference.mcmc.scales.schemes import Chain, Scheme, choose, rough_cost
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.convergence import (
    STRICT,
    Mixing,
    check_mixing,
    unconverged,
)
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.structure.hierarchy import Hierarchy
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.expression import evaluate

DRAWS, FEWEST_DRAWS = 1000, 250  # Of each chain: NumPyro's usual number, and enough to judge by.
# Work, in predicted seconds of one core.
_AMPLE = 3.0  # Up to this much goes into the usual draws, and into making them independent.
_SPARE = 0.3  # Nobody waits for this much, so it goes into more draws, for steadier quantiles.
_PER_STORED_NUMBER = 6e-8  # Each is copied, judged, and turned into the model's own sites.
_MOST_PRICED_ENTRIES = 1_000_000  # A larger design takes minutes, and is not worth writing out.
_REMEDY = "Standardise the columns, tighten vague priors, or ask for more draws."


def refusal(regression: Regression) -> str | None:
    """Why this sampler cannot solve it, if it cannot."""
    model = regression.model
    if regression.ties:
        return None
    others = [type(term.prior) for term in model.terms if type(term.prior) is not Gaussian]
    if not others or any(kind.given_local is Prior.given_local for kind in others):
        return "Its priors have no local scales."
    if type(model.likelihood).log_density is Likelihood.log_density or model.likelihood.coupling:
        return "Its likelihood is no formula in each row."
    if model.max_sum or regression.data.on_cluster:
        return "This sampler draws from a posterior, and needs the rows in memory."
    return None


def cost(regression: Regression) -> float:
    """Of a usual run, to within a few times."""
    if not regression.ties and np.prod(regression.data.shape) > _MOST_PRICED_ENTRIES:
        return np.inf
    return rough_cost(Hierarchy.of(regression))


@dataclass
class _Chain:
    scheme: Scheme
    record: Chain
    stride: int = 1  # Iterations for each that the loop counts.
    work: float = 0.0

    def run(self, draws: int, thin: int, adapting: bool) -> tuple[Array, float]:
        state = self.record.state
        state.adapting = max(state.adapting, 1) * adapting
        sampled, work = self.scheme.sample(self.record, draws, thin * self.stride)
        self.work += work
        return sampled, work


def sample(
    regression: Regression,
    budget: float,
    *,
    chains: int = 4,
    draws: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: Progress | None = None,
    gives_up: Callable[[float, float], bool] = lambda spent, remaining: False,
) -> Posterior:
    """`gives_up` is asked at each check, with the work done and the work foreseen."""
    hierarchy = Hierarchy.of(regression)
    scheme = choose(hierarchy)
    records = scheme.start(max(chains, 2), np.random.default_rng(seed))
    running, layout = [_Chain(scheme, record) for record in records], scheme.layout
    cost = len(records) * scheme.sample(records[0], len(WINDOWS))[1] / len(WINDOWS)  # Of a round.
    count = max(
        draws or _default_draws(cost + _PER_STORED_NUMBER * len(records) * layout.size),
        FEWEST_DRAWS,
    )
    marks, judged = [0.0], list[Mixing]()  # The work done at each end of a window of the warm-up.

    def check(rows: list[Array], since: float) -> Mixing:
        """Of draws that began after so much work. It gives up if they foretell too much more."""
        judged[:] = [_mixing(layout.hierarchy, np.array(rows)[..., :-1])]
        spent = sum(chain.work for chain in running)
        remaining = (spent - since) * (min(judged[0].shortfall, STRICT.ess) - 1)
        if gives_up(spent, remaining):
            raise UnsupportedModel(
                "Our sampler's chains mix so slowly that NUTS should be quicker."
            )
        return judged[0]

    def adapt(window: list[Array]) -> None:
        scheme.adapt(records, np.concatenate(window)[:, :-1])
        for record in records:
            record.state.adapting = 1
        marks.append(sum(chain.work for chain in running))
        if len(marks) > len(WINDOWS):
            stretch = scheme.lengthen(records, np.array(window)[..., :-1])
            time = len(window) * len(window[0]) / check(window, marks[-2]).ess / stretch**2
            work = stretch * count * (marks[-1] - marks[-2]) / (WINDOWS[-1] * scheme.warmup)
            # Thin until about half of the usual number of draws are effective.
            for chain in running:
                chain.stride = int(max(1, min(time / 2 * DRAWS / max(count, DRAWS), _AMPLE / work)))

    def shortfall(rows: list[Array]) -> float:
        return check(rows, marks[-1]).shortfall

    plan = Plan(scheme.warmup, count, count, budget * max(1, (draws or 0) / DRAWS))
    sampled = run_chains(running, plan, shortfall, adapt, n_jobs, progress)
    kept = np.array(sampled.draws[:chains])
    if draws and draws < kept.shape[1]:
        kept = kept[:, np.linspace(0, kept.shape[1] - 1, draws).astype(int)]
    (mixing,) = judged
    history = {"change": np.sqrt(np.array(sampled.shortfalls) / STRICT.ess)}  # In deviations.
    iterations = sampled.iterations * running[0].stride
    cause = ", ".join(mixing.failures) or "a parameter has never moved"
    drawn, moments = _as_sample(regression, hierarchy, kept, layout.places)
    return Posterior.of_draws(
        drawn,
        moments,
        mixing.ended("gibbs", sampled.converged, iterations, history=history),
        doubts=() if sampled.converged else (unconverged("gibbs", cause, _REMEDY),),
        model=regression.model_at(drawn.positions.mean(axis=0)),
    )


def _as_sample(
    regression: Regression, hierarchy: Hierarchy, kept: Array, places: Sequence[Array]
) -> tuple[Sample, tuple[Array, ...]]:
    """Also each weight's mean, variance and inclusion. `kept` is (chain, draw, numbers)."""
    draws = kept.reshape(-1, kept.shape[2])
    weights, (position, local) = draws[:, : hierarchy.n_weights], (draws[:, x] for x in places)
    (log_prior,) = evaluate([hierarchy.log_prior], hierarchy.at(position))
    log_likelihood = (draws[:, -1:] - log_prior)[:, 0]
    if not regression.ties:
        weights = hierarchy.scale(position, local) * weights
    if (K := regression.model.likelihood.n_scores) > 1:  # The data say nothing of their mean.
        by_column = weights.reshape(len(draws), -1, K)
        weights = (by_column - by_column.mean(axis=2, keepdims=True)).reshape(weights.shape)
    n, size = weights.shape
    stored = (weights.ravel(), np.tile(np.arange(size, dtype=np.int32), n), size * np.arange(n + 1))
    position = position + regression.start
    drawn = Sample(
        sparse.csr_array(stored, (n, size)),
        position,
        regression.hyperparameters.named(position),
        len(kept),
        *((local, log_likelihood) if regression.ties else ()),
    )
    return drawn, (weights.mean(axis=0), weights.var(axis=0), np.ones(size))


def _default_draws(cost: float) -> int:
    """From the cost of one draw in every chain."""
    more = int(np.clip(_SPARE / (DRAWS * cost), 1, 3))
    return min(more * DRAWS, int(_AMPLE / cost))


def _mixing(hierarchy: Hierarchy, draws: Array) -> Mixing:
    values = hierarchy.with_weights(draws)
    mixing = check_mixing({"draws": values})
    # The chains share a start, so an entry that has never moved is stuck, unless it is a weight
    # that is switched off.
    same = np.flatnonzero((values[:, -1] == values[0, 0]).all(axis=0) & (values[0, 0] != 0))
    is_still = (values[..., same] == values[0, 0, same]).all(axis=(0, 1))
    return replace(mixing, shortfalls={"draws": np.inf}) if is_still.any() else mixing
