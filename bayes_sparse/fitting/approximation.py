"""A posterior by GAMP or EP: free parameters tuned, stated ones integrated over."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import softmax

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
WELL_DETERMINED = 8.0  # With more active weights, the mode can stand for the prior's parameters.
# In logit sparsity and log scale. The mode is often at the slab's floor, which is a cell's edge.
AROUND_THE_MODE = np.arange(-3.5, 2), np.arange(-0.9, 4, 0.6)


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


def averaged_over_the_prior(regression: Regression, posterior: Posterior) -> Posterior:
    """Inclusion over a grid of the sparsity and the slab's scale, with the cavities held still.

    A few features tell little of either. At the mode the slab is then as narrow as it can be, which
    makes weak effects look twice as probable as they are.
    """
    model, free, h, A = posterior.model, regression.free, posterior.h, posterior.A
    if not (model and free and posterior.converged) or regression.n_stated or model.max_sum:
        return posterior
    are_learned = len(free.prior.free) == 2 and free.prior.inclusion is None
    if not are_learned or posterior.inclusion[model.selected].sum() > WELL_DETERMINED:
        return posterior
    mode = regression.position_of(model)
    grid = mode + np.pad(list(product(*AROUND_THE_MODE)), ((0, 0), (0, len(mode) - 2)))
    cells = np.array([regression.model_at(at).denoise(h, A)[::3] for at in grid])
    density = cells[:, 0].sum(axis=1) + regression.hyperparameters.log_density(grid.T)
    inclusion = np.minimum(softmax(density) @ cells[:, 1], 1)
    ratio = inclusion / np.maximum(posterior.inclusion, 1e-300)
    mean = ratio * posterior.mean
    variance = np.maximum(ratio * (posterior.variance + posterior.mean**2) - mean**2, 0)
    return replace(posterior, mean=mean, variance=variance, inclusion=inclusion, is_averaged=True)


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
