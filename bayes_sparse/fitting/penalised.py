"""The solver of penalised optima (max-sum), which have no posterior to sample or to doubt.

It runs GAMP's sweeps with proximal maps in place of moments (Rangan 2011), and chooses the penalty
by held-out loss.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.fitting.default_model import FLAT_SCALE, WIDE_SCALE
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.tuning import ROUGH_TOLERANCE, Tuner
from bayes_sparse.inference.engine import Fit
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.posterior import Rows
from bayes_sparse.structure.model import Model, Role, Term
from bayes_sparse.structure.regression import Regression

CLEAR_RISE = 1.2  # A convex path does not come back from this, and its widest fits cost most.
RIDGE_WIDTHS = (2.0, 16.0, 128.0)  # Few will do, since calibration mends the scale.


@dataclass(frozen=True)
class PenaltyTuner(Tuner):
    @property
    def tuning(self) -> str:
        is_default = self.options.tuning == "auto" and self.regression.model.terms[0].size
        return "loo" if is_default else super().tuning

    @property
    def limits(self) -> tuple[float, int]:
        # At a corner of the loss, each extra digit costs far more.
        tol = 1e-6 if self.regression.model.likelihood.smooth else 1e-4
        return self.options.tol or tol, self.options.max_iter or 20_000

    @property
    def rough_limits(self) -> tuple[float, int]:
        """Held-out scores are wrong until the active set has settled."""
        return max(1e-3, self.limits[0]), 300

    @property
    def learns_scales(self) -> bool:
        return False

    def _pilot(self) -> Regression:
        """As a posterior, which could not start from the flat priors of the forced terms."""
        model = self.regression.model
        terms = [
            replace(term, prior=term.prior.stretched(WIDE_SCALE / FLAT_SCALE))
            if term.role == Role.FORCED
            else term
            for term in model.terms
        ]
        return replace(self.regression, model=Model(tuple(terms), model.likelihood))

    @property
    def needs_folds(self) -> bool:
        return super().needs_folds or not self.regression.model.likelihood.smooth

    @property
    def widths(self) -> Array:
        return 4.0 ** np.arange(-4, 14)

    def has_turned_up(self, losses: list[float]) -> bool:
        return super().has_turned_up(losses) or losses[-1] > CLEAR_RISE * min(losses)

    def as_predictions(self, held_out: Rows) -> Rows:
        return held_out._replace(tau_p=0 * held_out.tau_p)


def ridge(regression: Regression, tuned: Model, options: Options) -> tuple[Fit, Rows]:
    """A ridge on the selected weights, tuned by real folds; and its held-out scores."""
    free = regression.free
    assert free
    rest = tuned.terms[1 + len(tuned.having(Role.OWN_SCALE)) :]
    scales = np.sqrt(np.array(RIDGE_WIDTHS) * free.score_variance / free.energy)
    models = [
        Model((Term(Gaussian(scale), tuned.selected.stop), *rest), tuned.likelihood, max_sum=True)
        for scale in scales
    ]
    fixed = Regression(regression.data, regression.y, regression.offset, models[0])
    tuner = PenaltyTuner(fixed, replace(options, tuning="cv", tol=ROUGH_TOLERANCE))
    best = tuner.best_on_path(tuner.engine, models)
    fit = tuner.rough_fit(tuner.engine, best.model, best.state)
    point = replace(fit.state, variance=0 * fit.state.variance)
    return replace(fit, state=point), tuner.as_predictions(best.held_out)
