"""A posterior by the exact sampler, started from a fast engine's answer."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.fitting.approximation import approximate
from bayes_sparse.fitting.integration import find_mode
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.mcmc.chains import Plan, Sampled
from bayes_sparse.inference.spike_slab.engine import LEVELS, Gibbs, predicted_iteration
from bayes_sparse.inference.spike_slab.target import Target
from bayes_sparse.posterior.posterior import Posterior, Rows
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS, NewRows
from bayes_sparse.structure.hyperparameters import Hyperparameters, of_free_parameters
from bayes_sparse.structure.hyperprior import Unknowns
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.training_set import stored_entries
from bayes_sparse.symbolic.program import Program

# For each chain. A third as many again go to the warm-up.
FEWEST_DRAWS, USUAL_DRAWS, MOST_DRAWS = 15, 150, 500
STORED_WEIGHTS = 2_000_000
SCORES_AT_ONCE = 100_000
# Shares of the budget. After each, a run goes on if it should end within the second share.
STAGES = ((0.2, 8.0), (0.5, 4.0), (1.0, 1.5), (1.5, 0.0))
STRIDE = 0.4  # Checks are cheap here, and early estimates of what is needed run high.
AUTO_TOLERANCE = 0.035  # An error of 0.1 in a probability is then about three standard errors.
TELLING = 0.08  # With a larger error in an inclusion probability, a run says nothing of GAMP's.


class Sampling:
    """GAMP's answer, and the sampler that can take over from it."""

    def __init__(self, structure: Regression, options: Options) -> None:
        self.structure, self.options = structure, options
        stated = structure.hyperparameters or Hyperparameters()
        assert isinstance(stated, Hyperparameters)
        self.stated, self.position = stated, _prior_mode(stated)
        self.fixed = stated.fix(structure, self.position)[0] if stated.size else structure
        fast = replace(options, tol=None, max_iter=None) if options.engine == "gibbs" else options
        self.pilot = approximate(self.fixed, replace(fast, engine="gamp"))
        if options.tuning != "auto" and self.pilot.model and not stated.size:
            self.structure = replace(structure, model=self.pilot.model)  # As that tuning chose it.
        self.iteration = options.chains * predicted_iteration(structure, self.pilot.inclusion)
        self.sampled: Sampled | None = None
        self.fixed_length = options.max_iter if options.engine == "gibbs" else None

    def affords(self, budget: float, draws: int = FEWEST_DRAWS) -> bool:
        return self.cost(draws) <= budget

    def cost(self, draws: int) -> float:
        """The predicted seconds of a run with this many draws in each chain."""
        return 4 / 3 * draws * self.iteration

    @cached_property
    def gibbs(self) -> Gibbs:
        structure, options, position = self.structure, self.options, self.position
        if unknowns := Unknowns.of(structure.model):
            assert structure.hyperprior and self.pilot.model
            start = structure.hyperprior.start(self.fixed.model)
            # Tuning that failed may have ended anywhere.
            position = np.append(
                position, unknowns.read(self.pilot.model if self.pilot.converged else start)
            )
        tol = options.tol if options.engine == "gibbs" else AUTO_TOLERANCE
        target = Target(*in_symbols(structure), position)
        return Gibbs(target, self.pilot, options.chains, options.seed, tol)

    def glance(self, budget: float) -> Posterior:
        """A short run: enough for an easy problem, and a check of GAMP on any other."""
        draws = int(np.clip(budget / self.cost(1), FEWEST_DRAWS, USUAL_DRAWS))
        found = self._run(draws, budget / 3)  # Enough to see a trap, where more would be wasted.
        if found.converged or self._is_trapped or self.fixed_length:
            return found
        return self._run(draws, budget, self.sampled)

    @property
    def _is_trapped(self) -> bool:
        return bool(self.sampled and self.gibbs.is_trapped(self.sampled.iterations))

    @property
    def remaining(self) -> float:
        """The predicted seconds until the chains are precise enough."""
        if not self.sampled:
            return self.cost(USUAL_DRAWS)
        spent = self.sampled.work - self.sampled.warmup_work
        return np.inf if self._is_trapped else spent * (self.gibbs.precision.shortfall - 1)

    def finish(self, budget: float) -> Posterior:
        """Go on from the glance, or start again with a warm-up to suit what it showed."""
        draws = int(np.clip(budget / self.cost(4), FEWEST_DRAWS, USUAL_DRAWS))
        earlier = self.sampled if self.sampled and self.sampled.iterations >= draws / 2 else None
        for share, most in STAGES:
            if share <= 1 and self._is_trapped:
                self.gibbs.temper()
                draws = int(np.clip(budget / self.cost(4 * LEVELS), FEWEST_DRAWS, 2 * USUAL_DRAWS))
                earlier = None
            found, earlier = self._run(draws, share * budget, earlier), self.sampled
            assert earlier
            is_in_reach = earlier.work + self.remaining <= most * budget
            if found.converged or not (is_in_reach or (share < 1 and self._is_trapped)):
                break
        return found

    def _run(self, draws: int, budget: float, earlier: Sampled | None = None) -> Posterior:
        options, gibbs = self.options, self.gibbs
        stored = int(STORED_WEIGHTS / (options.chains * (self.pilot.inclusion.sum() + 1)))
        most = max(options.draws or 0, int(np.clip(stored, USUAL_DRAWS, MOST_DRAWS)))
        plan = Plan(draws // 3, draws, most, budget, STRIDE)
        if self.fixed_length:
            plan = Plan(self.fixed_length // 4, max(self.fixed_length, 4), most, 0.0)
        self.sampled = gibbs.run(plan, options.n_jobs, options.progress, earlier)
        return gibbs.posterior(self.sampled)

    def completed(self, posterior: Posterior) -> Posterior:
        """With as many draws as were asked for, and held-out scores."""
        options, data = self.options, self.structure.data
        assert posterior.sample and self.sampled
        if options.draws and posterior.sample.size < options.chains * options.draws:
            thin = -(-self.sampled.iterations // options.draws)
            count, most = thin * options.draws, options.draws
            sampled = self.gibbs.run(Plan(0, count, most, 0.0), options.n_jobs, options.progress)
            posterior = self.gibbs.posterior(sampled)
        held_out = self.pilot.held_out
        if options.calibrate and not data.needs_folds and options.tuning == "auto":
            held_out = left_out(self.structure, posterior)
        return replace(posterior, held_out=held_out)

    def allows(self, glance: Posterior | None, approximation: Posterior, budget: float) -> bool:
        """Whether the two differ by no more than `validate` passes, allowing for the short run.

        A run too short to tell is no support, unless many features are active, so that no single
        one can lead an approximation far astray, and the budget is too small to learn more.
        """
        if glance is None:
            return True
        assert glance.sample
        if glance.sample.inclusion_error > TELLING:
            return not self.gibbs.has_few_active and self.remaining > budget
        noise = 3 / np.sqrt(max(glance.sample.ess, 4))
        apart = np.abs(glance.inclusion - approximation.inclusion).max()
        spread = np.sqrt(np.maximum(glance.variance, approximation.variance)) + 1e-300
        errors = (np.abs(glance.mean - approximation.mean) / spread)[glance.inclusion > 0.5]
        allowed = 0.15 + 3 * glance.sample.inclusion_error
        return bool(apart <= allowed and errors.max(initial=0) <= 0.35 + noise)


def left_out(structure: Regression, posterior: Posterior) -> Rows:
    """Each row's score without it, by weighting the draws with 1 / its likelihood.

    Weights are capped at √draws times their mean (Ionides 2008).
    """
    assert posterior.sample and posterior.model
    data, y, likelihood = structure.data, structure.y, posterior.model.likelihood
    K, parts = likelihood.n_scores, []
    size = max(
        1, int(SCORES_AT_ONCE / (K * PREDICTING_DRAWS + stored_entries(data.X) / data.X.shape[0]))
    )
    for start in range(0, len(y), size):
        span = slice(start, start + size)
        z = NewRows(data.X[data.rows[span]], data.layout).draws(posterior.sample)
        z += structure.offset[span, None]
        log_density = likelihood.log_density([*likelihood.row_data(y[span])[..., None]], [*z])
        share = softmax(-np.minimum(data.weight[span, None], 1) * log_density, axis=1)
        share = np.minimum(share, share.shape[1] ** -0.5)
        share /= share.sum(axis=1, keepdims=True)
        mean = (z * share).sum(axis=2)
        parts.append(
            np.vstack([mean, ((z - mean[..., None]) ** 2 * share).sum(axis=2).mean(axis=0)])
        )
    found = np.hstack(parts)
    return Rows(y, data.weight, found[0] if K == 1 else found[:K], found[K])


def in_symbols(structure: Regression) -> tuple[Regression, Hyperparameters]:
    """With the free parameters as hyperparameters too, after the stated ones."""
    stated = structure.hyperparameters or Hyperparameters()
    assert isinstance(stated, Hyperparameters)
    if not Unknowns.of(structure.model):
        return structure, stated
    assert structure.hyperprior
    start = structure.hyperprior.start(stated.model_at(structure.model, _prior_mode(stated)))
    free, model = of_free_parameters(structure.model, start, structure.hyperprior)
    return replace(structure, model=model), stated + free


def _prior_mode(stated: Hyperparameters) -> Array:
    if not stated.size:
        return np.zeros(0)
    log_prior = Program.of(stated.position, [stated.log_prior])
    return find_mode(lambda at: log_prior(at)[0], np.zeros(stated.size), np.eye(stated.size))
