"""A posterior by GAMP or EP: free parameters tuned, stated ones integrated over."""

from dataclasses import replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.fitting.doubts import of_run
from bayes_sparse.fitting.integration import integrate
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.penalised import PenaltyTuner
from bayes_sparse.fitting.tuning import Tuner
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.structure.regression import Regression

UNCONVERGED_MASS = 0.05  # Of the hyperparameters' posterior, that may lie in cells that failed.


def approximate(regression: Regression, options: Options) -> Posterior:
    if not regression.n_stated:
        return _at_fixed(regression, options)

    def at(position: Array) -> tuple[float, Posterior]:
        cell = _at_fixed(regression.at_stated(position), replace(options, calibrate=False))
        # The free coordinates stay at their start, so their density is one constant.
        whole = np.append(position, regression.start[len(position) :])
        log_prior = float(regression.hyperparameters.log_density(whole))
        cell = replace(cell, log_evidence=cell.log_evidence + log_prior)
        return cell.log_evidence, cell

    lattice = integrate(at, regression.n_stated)
    share, cells = lattice.probabilities, lattice.solutions
    best = cells[share.argmax()]
    if options.calibrate:
        best = _at_fixed(regression.at_stated(lattice.positions[share.argmax()]), options)
    mean = share @ [cell.mean for cell in cells]
    converged = bool(share @ [not cell.converged for cell in cells] < UNCONVERGED_MASS)
    failures = next((cell.doubts for cell in cells if not cell.converged), ())
    volume = abs(np.linalg.det(lattice.steps)) / share.max()
    return replace(
        best,
        mean=mean,
        variance=share @ [cell.variance + (cell.mean - mean) ** 2 for cell in cells],
        inclusion=np.minimum(share @ [cell.inclusion for cell in cells], 1),
        log_evidence=float(cells[share.argmax()].log_evidence + np.log(volume)),
        convergence=replace(best.convergence, converged=converged),
        doubts=best.doubts if converged else failures,
        lattice=lattice,
    )


def _at_fixed(regression: Regression, options: Options) -> Posterior:
    tuner = (PenaltyTuner if regression.model.max_sum else Tuner)(regression, options)
    fit, free = tuner.fit(), regression.free
    spread = free.variance_spread / 2 if free and free.prior.slab.free else 0.0
    # Without calibration they only check the noise, which is not worth a fit for each fold.
    held_out = (
        tuner.held_out(fit) if options.calibrate else fit.engine.held_out(fit.state, fit.model)
    )
    return replace(fit.posterior(of_run(fit), spread), held_out=tuner.as_predictions(held_out))


def probit_trial(prior: BernoulliGaussian, delta: float, n: int, rng: np.random.Generator) -> Array:
    """The mean squared error and the test error of matched GAMP on one problem of n features."""
    w = prior.slab_scale * rng.standard_normal(n) * (rng.random(n) < prior.sparsity)
    X = rng.standard_normal((max(1, round(delta * n)), n)) / np.sqrt(n)
    y = np.sign(X @ w + rng.standard_normal(len(X)))
    regression = Regression.of(X, y, Model((Term(prior, n),), Probit()))
    estimate = approximate(regression, Options("gamp")).mean
    # A new row's noisy true score and its estimate are jointly Normal, so the error is an angle.
    cosine = w @ estimate / np.sqrt((w @ w + n) * (estimate @ estimate))
    return np.array([np.mean((estimate - w) ** 2), np.arccos(cosine) / np.pi])
