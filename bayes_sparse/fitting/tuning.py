"""Running GAMP or EP, and choosing the hyperparameters that are free."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import thread_map
from bayes_sparse.fitting.learning import Coordinates, EMLearner, EvidenceLearner, ScaleLearner
from bayes_sparse.fitting.options import Options
from bayes_sparse.inference.engine import Engine, Fit, Learner, State, run
from bayes_sparse.inference.ep.engine import EP
from bayes_sparse.inference.gamp.forms import gamp_forms
from bayes_sparse.inference.gamp.parallel import ParallelGAMP
from bayes_sparse.models.likelihoods.base import BinaryLikelihood
from bayes_sparse.posterior.posterior import Rows
from bayes_sparse.structure.hyperparameters import FreeParameters
from bayes_sparse.structure.model import Model
from bayes_sparse.structure.regression import Regression

# Fits that only rank settings or feed the calibration need less precision than the posterior.
ROUGH_TOLERANCE = 0.02
ROUGH_ITERATIONS = 60
CV_FOLDS, GROUP_FOLDS = 5, 3
MANY_ROWS = 200_000  # From here on two folds rank the settings, and a rise in loss is no accident.
# Learning by each method stops at this change. 0.02 is a step of 5% in a hyperparameter.
LEARNING_TOLERANCE = {"auto": 0.02, "em": 4e-3}
EM_CEILING = 25.0  # Times the hyperprior's central variance.
DENSE_START = 0.4  # The power of the typical sparsity at which learning starts.


class Setting(NamedTuple):
    loss: float
    model: Model
    state: State | None  # A start for the fit to all the rows.
    held_out: Rows


@dataclass(frozen=True)
class Tuner:
    """Runs GAMP or EP on a regression, and chooses the parameters that it leaves free."""

    regression: Regression  # It has no stated hyperparameters.
    options: Options

    def engines(self, weight: Array | None = None) -> Iterator[Engine]:
        """The engine's forms, best first. A row of weight 0 is still predicted."""
        regression, options = self.regression, self.options
        if options.engine == "ep":
            block = regression.block
            return iter([EP(block if weight is None else replace(block, weight=weight))])
        return gamp_forms(regression, weight, options.backend, options.seed, options.n_jobs)

    @cached_property
    def engine(self) -> Engine:
        return next(self.engines())

    @property
    def n_jobs(self) -> int | None:
        return None if isinstance(self.engine, ParallelGAMP) else self.options.n_jobs

    @property
    def free(self) -> FreeParameters:
        assert self.regression.free
        return self.regression.free

    @property
    def has_shared_unknowns(self) -> bool:
        """Whether the prior or the likelihood has a free parameter."""
        return bool(self.regression.free and (self.free.prior.free or self.free.likelihood.free))

    @property
    def tuning(self) -> str:
        return self.options.tuning if self.regression.model.terms[0].size else "auto"

    @property
    def is_by_loss(self) -> bool:
        return self.tuning in ("loo", "cv")

    @property
    def limits(self) -> tuple[float, int]:
        """The tolerance and the most iterations of the final fit."""
        return self.options.tol or 5e-3, self.options.max_iter or 500

    @property
    def rough_limits(self) -> tuple[float, int]:
        return ROUGH_TOLERANCE, ROUGH_ITERATIONS

    @cached_property
    def base(self) -> Model:
        """With the terms' own scales at their start, or at their end if they are not learned."""
        regression = self.regression
        if self.learns_scales or not regression.model.scaled_terms:
            return regression.typical_model
        # Held-out groups say nothing of their own intercepts, so the evidence sets the scales.
        options = replace(self.options, tuning="auto", tol=ROUGH_TOLERANCE, max_iter=None)
        return regression.model_at(self.free.position_of(Tuner(self._pilot(), options).fit().model))

    @property
    def learns_scales(self) -> bool:
        return not self.is_by_loss

    def _pilot(self) -> Regression:
        return self.regression

    def matched(self, sparsity: float, width: float) -> Model:
        """With about this sparsity, and `width` times the scores' typical variance."""
        position = self.free.moved_to(self.base, sparsity, width * self.free.score_variance)
        return self.regression.model_at(position)

    def fit(self) -> Fit:
        """The fit of the first form that converges, or else of the last."""
        fit = self._tuned(self.engine)
        for engine in () if fit.converged else islice(self.engines(), 1, None):
            fit = self._tuned(engine)
        return fit

    def held_out(self, fit: Fit) -> Rows:
        """Each row's score from a model that has not seen it, nor its group."""
        if self._folds is None:
            return fit.engine.held_out(fit.state, fit.model)
        return self._by_folds(fit.model, {})

    @property
    def needs_folds(self) -> bool:
        """Whether the engine's own leave-one-out scores will not do."""
        return self.regression.data.needs_folds or self.tuning == "cv"

    @cached_property
    def _folds(self) -> Array | None:
        data = self.regression.data
        if not (self.needs_folds and np.ptp(data.units)):
            return None
        count = CV_FOLDS if self.tuning == "cv" else GROUP_FOLDS
        count = 2 if len(data.rows) >= MANY_ROWS else count
        return data.folds(count, self.regression.y, self.options.seed)

    @cached_property
    def _fold_engines(self) -> list[Engine]:
        folds, weight = self._folds, self.regression.data.weight
        assert folds is not None
        return [next(self.engines(weight * (folds != k))) for k in range(folds.max() + 1)]

    def _by_folds(self, model: Model, starts: dict[int, State]) -> Rows:
        """`starts` carries each fold's state from one setting to the next."""
        engines = self._fold_engines

        def predict(fold: int) -> Rows:
            engine = engines[fold]
            starts[fold] = self.rough_fit(engine, model, starts.get(fold)).state
            return engine.held_out(starts[fold], model)

        each = thread_map(predict, range(len(engines)), self.n_jobs)
        # A cluster returns a sample of the rows, so each one's fold is read from its weights.
        y, weight, p, tau_p = (np.stack(field, axis=-2) for field in zip(*each, strict=True))
        held = ..., weight.argmin(axis=0), np.arange(y.shape[1])
        return Rows(y[0], weight.max(axis=0), p[held], tau_p[held])

    def rough_fit(
        self, engine: Engine, model: Model, start: State | None = None, learn: Learner | None = None
    ) -> Fit:
        tol, limit = self.rough_limits
        return run(engine, model, tol=tol, max_iter=limit, start=start, learn=learn)

    def _tuned(self, engine: Engine) -> Fit:
        (tol, max_iter), progress = self.limits, self.options.progress
        finish = partial(run, engine, progress=progress, tol=tol, max_iter=max_iter)
        model, learn = self.base, None
        if self.has_shared_unknowns and self.is_by_loss:
            best = self._search(engine)
            return finish(best.model, start=best.state)
        if self.has_shared_unknowns:
            # On the sparse side the evidence has poor local peaks.
            model = self.matched(self.free.sparsity**DENSE_START, 1.0)
            learn = self._learner(model)
        if self.learns_scales and self.regression.free and model.scaled_terms:
            learn = ScaleLearner(self.regression, learn)
        if not learn:
            return finish(model)
        # GAMP's evidence peaks near EP's, and its steps are cheaper and far steadier.
        pilot = engine
        if isinstance(engine, EP):
            pilot = Tuner(self.regression, replace(self.options, engine="gamp")).engine
        tol = LEARNING_TOLERANCE[self.tuning]
        learned = run(pilot, model, tol=tol, max_iter=max_iter, learn=learn, progress=progress)
        start = learned.state if pilot is engine else None
        return _joined(learned, finish(learned.model, start=start))

    def _learner(self, start: Model) -> Learner:
        if self.tuning == "em":
            ceiling = EM_CEILING * self.free.score_variance
            return EMLearner(Coordinates.of(self.regression, start), ceiling)
        return EvidenceLearner(self.regression, start)

    @property
    def widths(self) -> Array:
        """Of the priors that a search tries, as multiples of the scores' typical variance."""
        return 4.0 ** np.arange(-3, 4)

    def _search(self, engine: Engine) -> Setting:
        """The setting whose held-out loss is least."""
        sparsities = [1.0]
        if self.free.prior.inclusion is None:
            sparsities = list(np.geomspace(self.free.sparsity / 2, 1, 4))
        widths = self.widths if self.free.prior.slab.free else np.ones(1)

        def along_widths(sparsity: float) -> Setting:
            return self.best_on_path(engine, (self.matched(sparsity, width) for width in widths))

        return min(thread_map(along_widths, sparsities, self.n_jobs), key=lambda best: best.loss)

    def best_on_path(self, engine: Engine, models: Iterable[Model]) -> Setting:
        """Try wider and wider priors, each fit starting from the last, until the loss turns up."""
        losses: list[float] = []
        state: State | None = None
        best: Setting | None = None
        starts: dict[int, State] = {}
        for model in models:
            learn = None
            if self.regression.free and self.free.likelihood.free:
                learn = EvidenceLearner(self.regression, model, holds_prior=True)
            if learn or self._folds is None:
                fit = self.rough_fit(engine, model, state, learn)
                model, state = fit.model, fit.state
            if self._folds is None:
                held_out = engine.held_out(state, model)
            else:
                held_out = self._by_folds(model, starts)
                if not learn and engine is self.engine:  # A fold's state suits only its own form.
                    state = starts[0]
            losses.append(_loss(model, self.as_predictions(held_out)))
            if best is None or losses[-1] < best.loss:
                best = Setting(losses[-1], model, state, held_out)
            if self.has_turned_up(losses):
                break
        assert best
        return best

    def has_turned_up(self, losses: list[float]) -> bool:
        patience = 1 if len(self.regression.y) >= MANY_ROWS else 2
        return len(losses) > 2 and min(losses[-patience:]) > 1.01 * min(losses)

    def as_predictions(self, held_out: Rows) -> Rows:
        return held_out


def _loss(model: Model, held_out: Rows) -> float:
    y, weight, p, tau_p = held_out
    likelihood = model.likelihood
    with np.errstate(all="ignore"):
        if isinstance(likelihood, BinaryLikelihood):
            losses = np.logaddexp(0, -y * likelihood.log_odds(p, tau_p))
        elif likelihood.is_discrete or likelihood.is_of_classes:
            losses = -model.observe(y, p, tau_p)[0]
        else:
            losses = (y - p) ** 2
    return float(np.nan_to_num(np.average(losses, weights=weight), nan=np.inf))


def _joined(learning: Fit, final: Fit) -> Fit:
    history = {"change": np.append(learning.history["change"], final.history["change"])}
    count = learning.n_iter + final.n_iter
    return replace(final, n_iter=count, history=history, tuned=learning.converged)
