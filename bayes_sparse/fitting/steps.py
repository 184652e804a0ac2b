"""Carrying out the policy's steps on one Regression, and noting what each shows."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayes_sparse._runtime.clock import seconds_left
from bayes_sparse.fitting.approximation import approximate, averaged_over_the_prior
from bayes_sparse.fitting.held_out import left_out
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.policy import models as function_policy
from bayes_sparse.fitting.policy.regression import (
    AUTO_TOLERANCE,
    LIMIT_DRAWS,
    TEMPERATURES,
    Approximate,
    Continue,
    Expand,
    Findings,
    Refine,
    Sample,
    SampleScales,
    Situation,
    budget_for,
)
from bayes_sparse.inference.mcmc.chains import Plan, Sampled
from bayes_sparse.inference.mcmc.scales import engine as scales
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
        self.of_scales: Posterior | None = None
        self._findings, self._spent_before = Findings(), 0.0

    @property
    def findings(self) -> Findings:
        return replace(self._findings, is_late=seconds_left() <= 0)

    def take(self, step: Approximate | SampleScales | Expand | Sample | Continue | Refine) -> None:
        match step:
            case Approximate():
                self._approximate(step)
            case SampleScales():
                self._sample_scales()
            case Expand():
                self._expand(step)
            case Sample():
                self._start(step)
            case Continue():
                self._run(Plan(0, 0, self._kept, step.until - self._spent_before), self.sampled)
            case Refine():
                self._refine()

    def _note(self, cost: float, n_active: float, **findings: object) -> None:
        self._findings = replace(
            self._findings,
            spent=self._findings.spent + cost,
            n_active=n_active,
            rows_iteration=iteration_cost(self.regression, n_active),
            **findings,  # type: ignore[arg-type]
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
        posterior = approximate(regression.at_stated() if self._is_pilot else regression, options)
        if self.situation.is_tuned_by_gamp and posterior.model and not regression.n_stated:
            self.regression = regression.as_tuned(posterior.model)
        self.approximation = posterior
        cost = posterior.convergence.iterations * 3 * pass_cost(regression, len(posterior.mean))
        # Rows can pin down no more weights than half their number, whatever a failed run says.
        n_active = float(np.nan_to_num(posterior.inclusion, nan=1).sum())
        if regression.model.prior.has_spike:
            n_active = min(
                n_active, self.situation.n_rows * regression.model.likelihood.n_scores / 2
            )
        # A failed run's inclusions may be anything, so only the chains can tell.
        starts = regression.model.feature_starts()[:-1]
        chances = posterior.inclusion[starts[starts < regression.model.selected.stop]]
        chances = chances if posterior.converged else np.zeros(0)
        self._note(
            cost,
            n_active,
            gamp_converged=posterior.converged,
            n_features=float(chances.sum()),
            n_uncertain=float(chances @ (1 - chances)),
        )

    def approximated(self) -> Posterior:
        assert self.approximation
        if self._is_pilot and self.regression.n_stated:
            return approximate(self.regression, replace(self.options, engine="gamp"))
        if self.situation.is_tuned_by_gamp or self.options.tuning != "auto":
            return self.approximation
        return averaged_over_the_prior(self.regression, self.approximation)

    def _sample_scales(self) -> None:
        options = self.options
        self.of_scales = scales.sample(
            self.regression,
            budget_for("gibbs", self.situation.max_time),  # Once begun, it has no fallback.
            chains=options.chains,
            draws=options.draws,
            seed=options.seed,
            n_jobs=options.n_jobs,
            progress=options.progress,
            gives_up=partial(function_policy.hands_over, by_nuts=options.rival_cost),
        )
        converged = self.of_scales.converged
        self._findings = replace(self._findings, has_sampled_scales=True, converged=converged)

    @cached_property
    def sampler(self) -> Sampler:
        options = self.options
        target = Target(self.regression)
        tol = options.tol if options.engine == "gibbs" else AUTO_TOLERANCE
        return Sampler(target, options.chains, options.seed, tol)

    def _expand(self, step: Expand) -> None:
        expanded = self.sampler.expand(step.most, step.budget, self.options.progress)
        self._note(
            expanded.cost,
            expanded.n_active,
            expanded=step,
            sums_iteration=expanded.iteration_cost,
            roughness=expanded.roughness,
            n_features=expanded.n_features,
        )

    @property
    def _kept(self) -> int:
        model = self.regression.model
        n_stored = self._findings.n_active + sum(model.terms[b].size for b in model.factors)
        fitting = KEPT_WEIGHTS / (self.options.chains * (n_stored + 1))
        # Kept draws are no better than independent, and the error at even odds is 0.5 / √draws.
        for_tol = math.ceil(0.5 / self.sampler.tol**2 / self.options.chains)
        return max(
            self.options.draws or 0,
            for_tol * (self.options.tol is not None),
            int(np.clip(fitting, KEPT_DRAWS / 4, KEPT_DRAWS)),
        )

    def _start(self, step: Sample) -> None:
        pilot, findings = self.approximation, self._findings
        if pilot and not (findings.sampled or step.by_sums):
            position = self.regression.start
            if pilot.model and pilot.converged:  # A failure may have ended anywhere.
                position = self.regression.position_of(pilot.model)
            self.sampler.start_from(pilot, position)
        self.sampler.use(step.by_sums, step.rows_every, TEMPERATURES if step.is_tempered else 1)
        self._findings, self._spent_before = replace(findings, sampled=step), findings.spent
        plan = Plan(step.draws // 3, step.draws, self._kept, step.until - findings.spent)
        if self.options.engine == "gibbs" and (length := self.options.max_iter):
            plan = Plan(length // 4, max(length, 4), self._kept, 0.0)
        self._run(plan, None)

    def _refine(self) -> None:
        findings = self._findings
        self._findings, self._spent_before = replace(findings, is_refined=True), findings.spent
        thin = -(-findings.iterations // LIMIT_DRAWS)
        self._run(Plan(0, thin * LIMIT_DRAWS, LIMIT_DRAWS, 0.0), None)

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
            has_drifted=sampler.has_drifted(sampled),
            drawing_cost=sampled.work - sampled.warmup_work,
        )

    def drawn(self) -> Posterior:
        """With held-out scores."""
        options, regression = self.options, self.regression
        posterior = self.of_scales or self._of_selection()
        if regression.ties or regression.data.is_summary or not self.situation.has_rows:
            return posterior
        if options.calibrate and (regression.data.needs_folds or self.situation.is_tuned_by_gamp):
            if not self.approximation:
                self._approximate(Approximate("gamp"))
            assert self.approximation
            return replace(posterior, held_out=self.approximation.held_out)
        return replace(posterior, held_out=left_out(regression, posterior))

    def _of_selection(self) -> Posterior:
        """With as many draws as were asked for."""
        options, sampled = self.options, self.sampled
        assert sampled
        if options.draws and sampled.draws[0].shape[0] < options.draws and seconds_left() > 0:
            thin = -(-sampled.iterations // options.draws)
            plan = Plan(0, thin * options.draws, options.draws, 0.0)
            sampled = self.sampler.run(plan, options.n_jobs, options.progress)
        return self.sampler.posterior(sampled)
