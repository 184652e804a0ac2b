"""Choosing hyperparameters, and the settings that join the posterior in predicting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.fitting.learning import EMLearner, EvidenceLearner, FactorLearner
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.engine import Engine, Fit, Learner, State, run
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.inference.gamp.forms import gamp_forms
from bayes_sparse.inference.gamp.parallel import ParallelGAMP
from bayes_sparse.models.likelihoods.base import BinaryLikelihood
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.posterior import Rows
from bayes_sparse.structure.hyperprior import Hyperprior, Unknowns
from bayes_sparse.structure.problem import Model
from bayes_sparse.structure.regression import Regression

# Fits that only rank settings or feed the calibration need less precision than the posterior.
ROUGH_TOLERANCE = 0.02
ROUGH_ITERATIONS = 60
CV_FOLDS, GROUP_FOLDS = 5, 3
MANY_ROWS = 200_000  # From here on two folds rank the settings, and a rise in loss is no accident.
# Learning by each method stops at this change. 0.02 is a step of 5% in a hyperparameter.
LEARNING_TOLERANCE = {"auto": 0.02, "em": 4e-3}
EM_CEILING = 25.0  # Times the hyperprior's central variance.
CLEAR_RISE = 1.2  # A convex path does not come back from this, and its widest fits cost most.
PILOT_WIDTH = 5.0  # Of the unpenalised weights' prior, in typical scores.
RIDGE_WIDTHS = np.array([2.0, 16, 128])  # Few will do, since calibration mends the scale.


class Trial(NamedTuple):
    loss: float
    model: Model
    state: State | None  # A start for the fit to all the rows.
    held_out: Rows


@dataclass(frozen=True)
class Tuner:
    """Runs GAMP or EP on a structure, and chooses the parameters that it leaves free."""

    structure: Regression
    options: Options

    def engines(self, weight: Array | None = None) -> Iterator[Engine]:
        """The engine's forms, best first. A row of weight 0 is still predicted."""
        structure, options = self.structure, self.options
        if options.engine == "ep":
            problem = structure.problem
            return iter([EP(problem if weight is None else replace(problem, weight=weight))])
        return gamp_forms(structure, weight, options.backend, options.seed, options.n_jobs)

    @cached_property
    def engine(self) -> Engine:
        return next(self.engines())

    @property
    def n_jobs(self) -> int | None:
        return None if isinstance(self.engine, ParallelGAMP) else self.options.n_jobs

    @cached_property
    def template(self) -> Model:
        """With a scale for each factor: a start, or its final value if tuning is by loss."""
        model = self.structure.model
        if not model.learned_factors:
            return model
        if model.max_sum or self.tuning in ("loo", "cv"):
            return with_scales_of(model, self._pilot())
        start = self.hyperprior.factor_scale / 2
        return model.with_factor_scales(dict.fromkeys(model.learned_factors, start))

    def _pilot(self) -> Model:
        """Held-out groups say nothing of their own intercepts, so the evidence sets the scales."""
        model = self.structure.model
        first, *rest = model.blocks
        if model.max_sum:  # Sum-product could not start from its flat priors.
            wide = Gaussian(PILOT_WIDTH * self.hyperprior.factor_scale)
            rest = [block if block.is_factor else replace(block, prior=wide) for block in rest]
        options = replace(self.options, tuning="auto", tol=ROUGH_TOLERANCE, max_iter=None)
        pilot = replace(self.structure, model=Model((first, *rest), model.likelihood))
        return Tuner(pilot, options).fit().model

    @property
    def hyperprior(self) -> Hyperprior:
        assert self.structure.hyperprior
        return self.structure.hyperprior

    @property
    def tuning(self) -> str:
        model = self.structure.model
        if not model.blocks[0].n_columns:
            return "auto"
        by_loss = model.max_sum and self.options.tuning == "auto"
        return "loo" if by_loss else self.options.tuning

    @property
    def limits(self) -> tuple[float, int]:
        tol, max_iter = 5e-3, 500
        if self.template.max_sum:  # At a corner of the loss, each extra digit costs far more.
            tol, max_iter = 1e-6 if self.template.likelihood.smooth else 1e-4, 20_000
        return self.options.tol or tol, self.options.max_iter or max_iter

    @property
    def unknowns(self) -> Unknowns:
        return Unknowns.of(self.template)

    def fit(self) -> Fit:
        """The fit of the first form that converges, or else of the last."""
        fit = self._tuned(self.engine)
        for engine in () if fit.converged else islice(self.engines(), 1, None):
            fit = self._tuned(engine)
        return fit

    def companion(self) -> tuple[Fit, Rows] | None:
        """The same prior with no spike. It often predicts better than the sparse posterior."""
        if self.template.prior.inclusion is not None:
            return None
        if self.template.likelihood.n_scores > 1:
            return self._ridge()
        fit = self._rough(
            self.engine,
            self.hyperprior.matched(self.template, 1.0, 2 * self.hyperprior.score_variance),
        )
        return (fit, self.held_out(fit)) if fit.converged else None

    def _ridge(self) -> tuple[Fit, Rows] | None:
        """The companion of a joint model: a point estimate, tuned and judged by real folds.

        With several scores on correlated columns, GAMP's variances are far too wide, which blunts
        both its mean and its own held-out scores.
        """
        template = replace(self.template.using(Gaussian()), max_sum=True)
        options = replace(self.options, tuning="cv", tol=ROUGH_TOLERANCE)
        tuner = Tuner(replace(self.structure, model=template), options)
        best = tuner._path(tuner.engine, RIDGE_WIDTHS, 1.0)
        fit = tuner._rough(tuner.engine, best.model, best.state)
        fit = replace(fit, state=replace(fit.state, variance=0 * fit.state.variance))
        held_out = best.held_out._replace(tau_p=0 * best.held_out.tau_p)
        return (fit, held_out) if fit.converged else None

    def held_out(self, fit: Fit) -> Rows:
        """Each row's score from a model that has not seen it, nor its group."""
        if self._folds is None:
            return fit.engine.held_out(fit.state, fit.model)
        return self._by_folds(fit.model, {})

    @cached_property
    def _folds(self) -> Array | None:
        """Each row's fold, unless the engine's own leave-one-out scores will do."""
        data, model = self.structure.data, self.template
        at_corner = model.max_sum and not model.likelihood.smooth
        if not (data.needs_folds or at_corner or self.tuning == "cv") or not np.ptp(data.units):
            return None
        count = CV_FOLDS if self.tuning == "cv" else GROUP_FOLDS
        count = 2 if len(data.rows) >= MANY_ROWS else count
        return data.folds(count, self.structure.y, self.options.seed)

    @cached_property
    def _fold_engines(self) -> list[Engine]:
        folds, weight = self._folds, self.structure.data.weight
        assert folds is not None
        return [next(self.engines(weight * (folds != k))) for k in range(folds.max() + 1)]

    def _by_folds(self, model: Model, starts: dict[int, State]) -> Rows:
        """`starts` carries each fold's state from one setting to the next."""
        engines = self._fold_engines

        def predict(fold: int) -> Rows:
            engine = engines[fold]
            starts[fold] = self._rough(engine, model, starts.get(fold)).state
            return engine.held_out(starts[fold], model)

        each = thread_map(predict, range(len(engines)), self.n_jobs)
        # A cluster returns a sample of the rows, so each one's fold is read from its weights.
        y, weight, p, tau_p = (np.stack(field, axis=-2) for field in zip(*each, strict=True))
        held = ..., weight.argmin(axis=0), np.arange(y.shape[1])
        return Rows(y[0], weight.max(axis=0), p[held], tau_p[held])

    def _rough(
        self, engine: Engine, model: Model, start: State | None = None, learn: Learner | None = None
    ) -> Fit:
        # Max-sum's held-out scores are wrong until its support has settled.
        tol, limit = (
            (max(1e-3, self.limits[0]), 300)
            if model.max_sum
            else (ROUGH_TOLERANCE, ROUGH_ITERATIONS)
        )
        return run(engine, model, tol=tol, max_iter=limit, start=start, learn=learn)

    def _tuned(self, engine: Engine) -> Fit:
        finish = partial(
            run, engine, progress=self.options.progress, tol=self.limits[0], max_iter=self.limits[1]
        )
        is_by_loss = self.tuning in ("loo", "cv")
        if self.unknowns and is_by_loss:
            best = self._search(engine)
            return finish(best.model, start=best.state)
        model = self.hyperprior.start(self.template) if self.unknowns else self.template
        learn = self._learner(model)
        if (factors := self.structure.model.learned_factors) and not (is_by_loss or model.max_sum):
            learn = FactorLearner(factors, self.hyperprior, learn)
        if not learn:
            return finish(model)
        # GAMP's evidence peaks near EP's, and its steps are cheaper and far steadier.
        pilot = engine
        if isinstance(engine, EP):
            pilot = Tuner(self.structure, replace(self.options, engine="gamp")).engine
        learned = run(
            pilot,
            model,
            tol=LEARNING_TOLERANCE[self.tuning],
            max_iter=self.limits[1],
            learn=learn,
            progress=self.options.progress,
        )
        return _joined(
            learned, finish(learned.model, start=learned.state if pilot is engine else None)
        )

    def _learner(self, start: Model) -> Learner | None:
        if not self.unknowns:
            return None
        if self.tuning == "em":
            ceiling = EM_CEILING * self.hyperprior.score_variance
            return EMLearner(self.unknowns, self.hyperprior, self.unknowns.read(start), ceiling)
        return EvidenceLearner(self.unknowns, self.hyperprior, start, self.structure.offset)

    def _search(self, engine: Engine) -> Trial:
        """The setting whose held-out loss is least."""
        sparsities = [1.0]
        if self.template.prior.inclusion is None:
            sparsities = list(np.geomspace(self.hyperprior.sparsity / 2, 1, 4))
        widths = 4.0 ** (np.arange(-4, 14) if self.template.max_sum else np.arange(-3, 4))
        if not self.template.prior.slab.free:
            widths = np.ones(1)
        paths = thread_map(partial(self._path, engine, widths), sparsities, self.n_jobs)
        return min(paths, key=lambda found: found.loss)

    def _path(self, engine: Engine, widths: Array, sparsity: float) -> Trial:
        """Widen the prior, each fit starting from the last, until the loss turns up."""
        patience = 1 if len(self.structure.y) >= MANY_ROWS else 2
        losses: list[float] = []
        state: State | None = None
        best: Trial | None = None
        starts: dict[int, State] = {}
        for width in widths:
            model = self.hyperprior.matched(
                self.template, sparsity, width * self.hyperprior.score_variance
            )
            learn = None
            if names := self.template.likelihood.free:
                unknowns = Unknowns((), names)
                learn = EvidenceLearner(unknowns, self.hyperprior, model, self.structure.offset)
            if learn or self._folds is None:
                fit = self._rough(engine, model, state, learn)
                model, state = fit.model, fit.state
            if self._folds is None:
                held_out = engine.held_out(state, model)
            else:
                held_out = self._by_folds(model, starts)
                if not learn and engine is self.engine:  # A fold's state suits only its own form.
                    state = starts[0]
            losses.append(_loss(model, held_out))
            if best is None or losses[-1] < best.loss:
                best = Trial(losses[-1], model, state, held_out)
            if len(losses) > 2 and min(losses[-patience:]) > 1.01 * best.loss:
                break
            if model.max_sum and losses[-1] > CLEAR_RISE * best.loss:
                break
        assert best
        return best


def with_scales_of(template: Model, tuned: Model) -> Model:
    """The template, with the scales that its factors have in a tuned model."""
    scales = {b: tuned.blocks[b].prior.second_moment() ** 0.5 for b in template.learned_factors}
    return template.with_factor_scales(scales)


def _loss(model: Model, held_out: Rows) -> float:
    y, weight, p, tau_p = held_out
    likelihood = model.likelihood
    with np.errstate(all="ignore"):
        if isinstance(likelihood, BinaryLikelihood):
            spread = 0 * tau_p if model.max_sum else tau_p
            losses = np.logaddexp(0, -y * likelihood.log_odds(p, spread))
        elif likelihood.is_discrete or likelihood.n_scores > 1:
            losses = -model.observe(y, p, 0 * tau_p if model.max_sum else tau_p)[0]
        else:
            losses = (y - p) ** 2
    return float(np.nan_to_num(np.average(losses, weights=weight), nan=np.inf))


def _joined(learning: Fit, final: Fit) -> Fit:
    history = {"change": np.append(learning.history["change"], final.history["change"])}
    count = learning.n_iter + final.n_iter
    return replace(final, n_iter=count, history=history, tuned=learning.converged)
