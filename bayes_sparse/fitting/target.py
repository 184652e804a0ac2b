"""One target's fit, from the training set to a posterior, its calibration and its doubts."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.fitting.learning import Hyperprior
from bayes_sparse.fitting.solve import doubts_about
from bayes_sparse.fitting.training_set import Target
from bayes_sparse.fitting.tuning import Companion, Tuner
from bayes_sparse.inference.engine import Fit, Rows
from bayes_sparse.inference.gamp.parallel import ParallelGAMP
from bayes_sparse.models import Gaussian, Probit
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.prediction import (
    PROBIT_SLOPE,
    Calibration,
    Member,
    calibrate,
    prior_mix,
)
from bayes_sparse.structure.problem import Model, PriorBlock

# The prior deviation of the intercept, and of each always-included feature's part of the score.
# Max-sum leaves them unpenalised, as other solvers do.
WIDE_SCALE, FLAT_SCALE = 5.0, 1e5
BINARY_SCORE_VARIANCE = 8.0


@dataclass(frozen=True)
class Outcome:
    posterior: Posterior
    prior: Prior
    likelihood: Likelihood
    calibration: Calibration | None


def restricted(prior: Any, columns: Array) -> Prior:
    """The prior for these columns alone, if it has a sparsity for each feature."""
    if not np.ndim(getattr(prior, "sparsity", 1.0)):
        return prior
    return replace(prior, sparsity=prior.sparsity[columns] if len(columns) else 0.5)


@dataclass(frozen=True)
class Recipe:
    prior: Prior
    likelihood: Likelihood
    max_sum: bool
    tuning: str
    calibrates: bool
    unit: float  # The size of a typical score: 1 for classes, the deviation of y for numbers.
    tol: float | None
    max_iter: int | None

    def fit(self, data: Any, target: Target, n_jobs: int | None) -> Outcome:
        engines = data.engines(target, n_jobs)
        best = next(engines)
        if isinstance(best, ParallelGAMP):  # It uses the threads itself.
            n_jobs = None
        tuner = self._tuner(data, best.problem.column_energy, n_jobs)

        def main() -> tuple[Fit, Rows | None]:
            fit = tuner.posterior(chain([best], engines))
            return fit, tuner.held_out(fit) if self.calibrates else None

        jobs: list[Any] = [main]
        if self.calibrates and self.tuning == "auto":
            jobs.append(lambda: tuner.companion(best))
        (fit, held_out), *companions = thread_map(lambda job: job(), jobs, tuner.n_jobs)
        calibration = None if held_out is None else self._calibration(fit, held_out, *companions)
        learns_scale = bool(set(self.prior.free) - {"sparsity"})
        posterior = fit.posterior(
            doubts_about(fit), learns_scale * tuner.hyperprior.variance_spread / 2
        )
        learned = self.prior.fill(
            **{name: getattr(fit.model.prior, name) for name in self.prior.free}
        )
        return Outcome(posterior, learned, fit.model.likelihood, calibration)

    def _calibration(self, fit: Fit, held_out: Rows, dense: Companion | None = None) -> Calibration:
        slope = PROBIT_SLOPE if isinstance(self.likelihood, Probit) else 1.0
        if self.max_sum:
            held_out = held_out._replace(tau_p=0 * held_out.tau_p)
        if dense is None:
            return calibrate([held_out], (), (np.ones(1), 0.0), slope)
        lead = None
        # On correlated columns only EP's evidence is a guide, and only if EP covers every mode.
        if fit.engine.name == "ep" and not doubts_about(fit):
            lead = np.nan_to_num(fit.log_evidence() - dense.fit.log_evidence())
        state = dense.fit.state
        member = Member(state.mean, state.variance, state.covariance())
        return calibrate([held_out, dense.held_out], (member,), prior_mix(lead), slope)

    def _tuner(self, data: Any, energy: Array, n_jobs: int | None) -> Tuner:
        layout = data.layout
        tuned = layout.columns[~np.isin(layout.columns, data.options.forced)]
        prior, n = restricted(self.prior, tuned), len(tuned)
        scale = self.unit * (FLAT_SCALE if self.max_sum else WIDE_SCALE)
        wide = [PriorBlock(Gaussian(scale / np.sqrt(each)), 1) for each in energy[n:]]
        template = Model((PriorBlock(prior, n), *wide), self.likelihood, self.max_sum)
        binary = isinstance(self.likelihood, BinaryLikelihood)
        hyperprior = Hyperprior(
            energy=float(energy[:n].sum()) or 1.0,
            sparsity=min(np.sqrt(min(data.n_rows, n + 1)) / (n + 1), 0.2),
            score_variance=BINARY_SCORE_VARIANCE if binary else self.unit**2 / 2,
            variance_spread=1.5 if binary else 1.0,  # The variance of y bounds that of the scores.
        )
        tuning = self.tuning
        if tuning == "auto" and self.max_sum:
            tuning = "loo"
        tol, max_iter = 5e-3, 500
        if self.max_sum:  # At a corner of the loss, each extra digit costs far more sweeps.
            tol, max_iter = 1e-6 if self.likelihood.smooth else 1e-4, 20_000
        limits = (self.tol or tol, self.max_iter or max_iter)
        return Tuner(data, template, hyperprior, tuning if n else "auto", *limits, n_jobs)
