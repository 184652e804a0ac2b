"""Carrying out the policy's steps on one Regression, and noting what each shows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayes_sparse._runtime.clock import seconds_left
from bayes_sparse.fitting.approximation import approximate
from bayes_sparse.fitting.held_out import left_out
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy.regression import (
    AUTO_TOLERANCE,
    Approximate,
    Continue,
    Expand,
    Findings,
    Sample,
    Situation,
)
from bayes_sparse.fitting.symbols import at_prior_mode, in_symbols, typical_position
from bayes_sparse.inference.mcmc.chains import Plan, Sampled
from bayes_sparse.inference.mcmc.selection.engine import Sampler, iteration_cost, pass_cost
from bayes_sparse.inference.mcmc.selection.target import Target
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.regression import Regression

# Each chain keeps from one to two times this many draws, or fewer if they would take 25 MB.
KEPT_DRAWS, KEPT_WEIGHTS = 500, 2_000_000


class Work:
    """The engines' answers so far, and the findings that the policy reads."""

    def __init__(self, regression: Regression, options: Options, situation: Situation) -> None:
        self.regression, self.options, self.situation = regression, options, situation
        self.approximation: Posterior | None = None
        self.sampled: Sampled | None = None
        self._findings, self._spent_before = Findings(), 0.0

    @property
    def findings(self) -> Findings:
        return replace(self._findings, is_late=seconds_left() <= 0)

    def take(self, step: Approximate | Expand | Sample | Continue) -> None:
        match step:
            case Approximate():
                self._approximate(step)
            case Expand():
                self._expand(step)
            case Sample():
                self._start(step)
            case Continue():
                self._run(Plan(0, 0, self._kept, step.until - self._spent_before), self.sampled)

    def _note(self, cost: float, n_active: float, **found: object) -> None:
        self._findings = replace(
            self._findings,
            spent=self._findings.spent + cost,
            n_active=n_active,
            rows_iteration=iteration_cost(self.regression, n_active),
            **found,  # type: ignore[arg-type]
        )

    @property
    def _is_pilot(self) -> bool:
        """Whether an approximation may only be the sampler's start."""
        return self.situation.can_sample and self.options.engine in ("auto", "gibbs")

    def _approximate(self, step: Approximate) -> None:
        regression, options = self.regression, replace(self.options, engine=step.engine)
        if self.options.engine == "gibbs":  # Its limits are the sampler's.
            options = replace(options, tol=None, max_iter=None)
        # Stated hyperpriors need a lattice of fits, which a start can do without.
        found = approximate(at_prior_mode(regression) if self._is_pilot else regression, options)
        if self.situation.is_tuned_by_gamp and found.model and not regression.hyperparameters:
            tuned = regression.model.using(found.model.prior, found.model.likelihood)
            self.regression = replace(regression, model=tuned)
        self.approximation = found
        cost = found.convergence.iterations * 3 * pass_cost(regression, len(found.mean))
        # Rows can pin down no more weights than half their number, whatever a failed run says.
        n_active = float(np.nan_to_num(found.inclusion, nan=1).sum())
        if regression.model.prior.has_spike:
            n_active = min(
                n_active, self.situation.n_rows * regression.model.likelihood.n_scores / 2
            )
        # A failed run's inclusions may be anything, so only the chains can tell.
        n_uncertain = float(found.inclusion @ (1 - found.inclusion)) if found.converged else 0.0
        self._note(cost, n_active, gamp_converged=found.converged, n_uncertain=n_uncertain)

    def approximated(self) -> Posterior:
        assert self.approximation
        if self._is_pilot and self.regression.hyperparameters:
            return approximate(self.regression, replace(self.options, engine="gamp"))
        return self.approximation

    @cached_property
    def sampler(self) -> Sampler:
        options = self.options
        target = Target(*in_symbols(self.regression), typical_position(self.regression))
        tol = options.tol if options.engine == "gibbs" else AUTO_TOLERANCE
        return Sampler(target, options.chains, options.seed, tol)

    def _expand(self, step: Expand) -> None:
        found = self.sampler.expand(step.most, step.budget, self.options.progress)
        self._note(
            found.cost,
            found.n_active,
            expanded=step,
            sums_iteration=found.iteration_cost,
            roughness=found.roughness,
        )

    @property
    def _kept(self) -> int:
        model = self.regression.model
        n_stored = self._findings.n_active + sum(model.blocks[b].n_columns for b in model.factors)
        fitting = KEPT_WEIGHTS / (self.options.chains * (n_stored + 1))
        return max(self.options.draws or 0, int(np.clip(fitting, KEPT_DRAWS / 4, KEPT_DRAWS)))

    def _start(self, step: Sample) -> None:
        pilot, findings = self.approximation, self._findings
        if pilot and not (findings.sampled or step.by_sums):
            tuned = pilot.model if pilot.converged else None  # A failure may have ended anywhere.
            self.sampler.start_from(pilot, typical_position(self.regression, tuned))
        self.sampler.use(step.by_sums, step.by_rows, step.is_tempered)
        self._findings, self._spent_before = replace(findings, sampled=step), findings.spent
        plan = Plan(step.draws // 3, step.draws, self._kept, step.until - findings.spent)
        if self.options.engine == "gibbs" and (length := self.options.max_iter):
            plan = Plan(length // 4, max(length, 4), self._kept, 0.0)
        self._run(plan, None)

    def _run(self, plan: Plan, earlier: Sampled | None) -> None:
        sampler, options = self.sampler, self.options
        plan = replace(plan, used=(self._spent_before, self.situation.budget))
        sampled = self.sampled = sampler.run(plan, options.n_jobs, options.progress, earlier)
        self._note(
            self._spent_before + sampled.work - self._findings.spent,
            sampler.n_active,
            converged=sampled.converged,
            iterations=sampled.iterations,
            shortfall=sampler.precision.shortfall,
            inclusion_shortfall=sampler.precision.inclusion_shortfall,
            drawing_cost=sampled.work - sampled.warmup_work,
        )

    def drawn(self) -> Posterior:
        """With as many draws as were asked for, and with held-out scores."""
        options, regression, sampled = self.options, self.regression, self.sampled
        assert sampled
        if options.draws and sampled.draws[0].shape[0] < options.draws and seconds_left() > 0:
            thin = -(-sampled.iterations // options.draws)
            plan = Plan(0, thin * options.draws, options.draws, 0.0)
            sampled = self.sampler.run(plan, options.n_jobs, options.progress)
        posterior = self.sampler.posterior(sampled)
        if not self.situation.has_rows:
            return posterior
        if options.calibrate and (regression.data.needs_folds or self.situation.is_tuned_by_gamp):
            if not self.approximation:
                self._approximate(Approximate("gamp"))
            assert self.approximation
            return replace(posterior, held_out=self.approximation.held_out)
        return replace(posterior, held_out=left_out(regression, posterior))
