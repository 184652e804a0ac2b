"""Choosing hyperparameters, and the settings that join the posterior in predicting."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.fitting.learning import EMLearner, EvidenceLearner, Hyperprior, Unknowns
from bayes_sparse.inference.engine import Engine, Fit, Learner, Rows, State, run
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.inference.gamp.swept import SweptGAMP
from bayes_sparse.models.likelihoods.base import BinaryLikelihood
from bayes_sparse.structure.problem import Model

# Fits that only rank settings or feed the calibration need less precision than the posterior.
ROUGH_TOLERANCE = 0.02
ROUGH_ITERATIONS = 60
CV_FOLDS, GROUP_FOLDS = 5, 3
# Learning by each method stops at this change, or after this many iterations.
LEARNING = {"auto": (0.004, 40), "em": (1e-3, 500)}
EM_CEILING = 25.0  # Times the hyperprior's central variance.


@dataclass(frozen=True)
class Companion:
    """A fit at another setting, and its held-out scores."""

    fit: Fit
    held_out: Rows


@dataclass(frozen=True)
class Tuner:
    """Fits one target. `template` still has its free parameters."""

    data: Any
    template: Model
    hyperprior: Hyperprior
    tuning: str
    tol: float
    max_iter: int
    n_jobs: int | None

    @property
    def unknowns(self) -> Unknowns:
        return Unknowns(self.template.prior.free, self.template.likelihood.free)

    def model_at(self, sparsity: float, score_variance: float) -> Model:
        prior = self.template.prior.matching(sparsity, score_variance / self.hyperprior.energy)
        likelihood = self.template.likelihood.starting(self.hyperprior.score_variance)
        return self.template.using(prior, likelihood)

    def posterior(self, engines: Iterable[Engine]) -> Fit:
        """The fit of the first engine that converges, or else of the last."""
        for engine in engines:
            fit = self._tuned(engine)
            if fit.converged:
                break
        return fit

    def companion(self, engine: Engine) -> Companion | None:
        """The same prior with no spike. It often predicts better than the sparse posterior."""
        if "sparsity" not in self.template.prior.free:
            return None
        fit = self._rough(engine, self.model_at(1.0, 2 * self.hyperprior.score_variance))
        return Companion(fit, self.held_out(fit)) if fit.converged else None

    def held_out(self, fit: Fit, starts: dict[int, State] | None = None) -> Rows:
        """Each row's score from a model that has not seen it, nor its group.

        `starts` carries each fold's state from one setting to the next.
        """
        starts = {} if starts is None else starts
        if not (self.data.needs_folds or self.tuning == "cv") or self.data.n_units < 2:
            return fit.engine.held_out(fit.state, fit.model)
        folds = self.data.folds(CV_FOLDS if self.tuning == "cv" else GROUP_FOLDS)

        def predict(fold: int) -> Rows:
            engine = self.data.without(fit.engine, folds == fold)
            starts[fold] = self._rough(engine, fit.model, start=starts.get(fold)).state
            return engine.held_out(starts[fold], fit.model)

        each = thread_map(predict, range(folds.max() + 1), self.n_jobs)
        p, tau_p = np.array([rows[2:] for rows in each])[folds, :, np.arange(len(folds))].T
        return Rows(each[0].y, self.data.weight, p, tau_p)

    def _rough(self, engine: Engine, model: Model, **options: Any) -> Fit:
        # Max-sum's held-out scores are wrong until its support has settled.
        tol, limit = (
            (max(1e-3, self.tol), 300) if model.max_sum else (ROUGH_TOLERANCE, ROUGH_ITERATIONS)
        )
        return run(engine, model, tol=tol, max_iter=limit, **options)

    def _tuned(self, engine: Engine) -> Fit:
        # Start dense: on the sparse side the evidence has poor local peaks.
        model = self.model_at(self.hyperprior.sparsity**0.4, self.hyperprior.score_variance)
        finish = partial(run, engine, tol=self.tol, max_iter=self.max_iter)
        if not self.unknowns:
            return finish(model)
        if self.tuning in ("loo", "cv"):
            chosen = self._search(engine)
            return finish(chosen.model, start=chosen.state)
        start = self.unknowns.read(model)
        learn: Learner = EvidenceLearner(self.unknowns, self.hyperprior, start)
        if self.tuning == "em":
            ceiling = EM_CEILING * self.hyperprior.score_variance
            learn = EMLearner(self.unknowns, self.hyperprior, start, ceiling)
        tol, limit = LEARNING[self.tuning]
        # GAMP's evidence peaks near EP's, and its steps are cheaper and far steadier.
        pilot = (
            SweptGAMP(engine.problem, self.data.options.seed) if isinstance(engine, EP) else engine
        )
        learned = run(pilot, model, tol=tol, max_iter=min(limit, self.max_iter), learn=learn)
        return _joined(
            learned, finish(learned.model, start=learned.state if pilot is engine else None)
        )

    def _search(self, engine: Engine) -> Fit:
        """The setting whose held-out loss is least."""
        sparsities = [1.0]
        if "sparsity" in self.template.prior.free:
            sparsities = list(np.geomspace(self.hyperprior.sparsity / 2, 1, 4))
        paths = thread_map(partial(self._path, engine), sparsities, self.n_jobs)
        return min(paths, key=lambda found: found[0])[1]

    def _path(self, engine: Engine, sparsity: float) -> tuple[float, Fit]:
        """Widen the prior, each fit starting from the last, until the loss turns up."""
        widths = 4.0 ** (np.arange(-4, 14) if self.template.max_sum else np.arange(-3, 4))
        if not set(self.template.prior.free) - {"sparsity"}:
            widths = np.ones(1)
        tried: list[tuple[float, Fit]] = []
        starts: dict[int, State] = {}
        for width in widths:
            model = self.model_at(sparsity, width * self.hyperprior.score_variance)
            learn = None
            if names := self.template.likelihood.free:
                unknowns = Unknowns((), names)
                learn = EvidenceLearner(unknowns, self.hyperprior, unknowns.read(model))
            fit = self._rough(
                engine, model, start=tried[-1][1].state if tried else None, learn=learn
            )
            tried.append((_loss(fit, self.held_out(fit, starts)), fit))
            best = min(tried, key=lambda found: found[0])
            if len(tried) > 2 and min(tried[-1][0], tried[-2][0]) > 1.01 * best[0]:
                break
        return best


def _loss(fit: Fit, held_out: Rows) -> float:
    y, weight, p, tau_p = held_out
    likelihood = fit.model.likelihood
    with np.errstate(all="ignore"):
        if isinstance(likelihood, BinaryLikelihood):
            spread = 0 * tau_p if fit.model.max_sum else tau_p
            losses = np.logaddexp(0, -y * likelihood.log_odds(p, spread))
        else:
            losses = (y - p) ** 2
    return float(np.nan_to_num(np.average(losses, weights=weight), nan=np.inf))


def _joined(first: Fit, second: Fit) -> Fit:
    history = {"change": np.append(first.history["change"], second.history["change"])}
    return replace(second, n_iter=first.n_iter + second.n_iter, history=history)
