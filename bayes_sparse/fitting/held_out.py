"""Each row's score without that row, and what those scores say against a fit."""

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.likelihoods.gaussian_noise import NEARLY_EXACT
from bayes_sparse.posterior.posterior import Posterior, Rows
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS
from bayes_sparse.structure.observations import Observations
from bayes_sparse.structure.regression import Regression

# The more rows there are, the less any one of them moves its score, and the fewer draws it needs.
SCORES, FEWEST_DRAWS = 1_000_000, 16


def left_out(regression: Regression, posterior: Posterior) -> Rows:
    """By weighting the draws with 1 / its likelihood, capped at √draws times their mean.

    The cap is that of Ionides (2008).
    """
    assert posterior.sample and posterior.model
    block, sample, likelihood = (
        Observations(regression).here,
        posterior.sample,
        posterior.model.likelihood,
    )
    K, M = likelihood.n_scores, len(block.y)
    count = min(sample.size, PREDICTING_DRAWS, max(SCORES // (M * K), FEWEST_DRAWS))
    draws = posterior.dense_draws(sample.rows(count))
    if count < min(sample.size, PREDICTING_DRAWS):  # Their mean would carry their own noise.
        draws += (posterior.mean - draws.mean(axis=0)) * draws.any(axis=0)
    z = block.drawn_scores(draws)
    share = block.log_densities(likelihood, z)
    share *= -np.minimum(block.weight, 1)
    share -= share.max(axis=0)
    np.exp(share, out=share)
    np.minimum(share, share.sum(axis=0) / np.sqrt(count), out=share)
    share /= share.sum(axis=0)
    mean = np.einsum("kdi,di->ki", z, share)
    z -= mean[:, None]
    variance = np.einsum("kdi,kdi,di->i", z, z, share) / K
    return Rows(block.y, block.weight, mean[0] if K == 1 else mean, variance)


FAR_WORSE = 1.5  # Times a constant's loss. A sound fit to pure noise stays well below this.
# Noise that is this many times larger at one end than at the other makes 95% intervals cover
# less than 90% there.
UNEVEN_NOISE = 1.6
LOG_RATIO_ERROR = 1.65  # Over √n, for the log of the ratio of two medians of n |Normal| errors.


def misfit_doubts(regression: Regression, posterior: Posterior) -> list[Doubt]:
    model, rows = posterior.model, posterior.held_out
    if not (model and rows and posterior.converged):
        return []
    with np.errstate(all="ignore"):
        doubts = [
            _of_residuals(model.likelihood, rows),
            _of_uneven_noise(model.likelihood, rows),
            _of_loss(regression, posterior),
        ]
    return [doubt for doubt in doubts if doubt]


def _of_residuals(likelihood: Likelihood, rows: Rows) -> Doubt | None:
    if likelihood.is_discrete:
        # One event in a brief exposure has a huge Pearson residual, and yet says almost nothing.
        variance = likelihood.predictive(rows.p, rows.tau_p)[1]
        rows = rows._replace(weight=rows.weight / (1 + 1 / np.maximum(variance, 1e-300)))
    return likelihood.misfit(*rows)


def _of_uneven_noise(likelihood: Likelihood, rows: Rows) -> Doubt | None:
    """Compare the errors of the lowest third of the predictions with those of the highest."""
    if likelihood.is_discrete or likelihood.is_of_classes:
        return None
    variance, count = likelihood.predictive(rows.p, rows.tau_p)[1], len(rows.y) // 3
    if not count or np.var(rows.y - rows.p) < NEARLY_EXACT * np.var(rows.y):
        return None
    errors = (np.abs(rows.y - rows.p) / np.sqrt(variance))[np.argsort(rows.p)]
    ratio = np.median(errors[-count:]) / np.median(errors[:count])  # Outliers are another matter.
    if not abs(np.log(ratio)) > max(np.log(UNEVEN_NOISE), 4 * LOG_RATIO_ERROR / np.sqrt(count)):
        return None
    verb, advice = ("grows", "its logarithm") if ratio > 1 else ("shrinks", "its square")
    return Doubt(
        "uneven-noise",
        "The noise {verb} with the mean: errors are {ratio:.2g} times as large among the highest "
        "predictions as among the lowest, so intervals are too narrow at one end and too wide at "
        "the other.",
        "Transform y, as by {advice}; for counts, use {likelihood:negative-binomial}.",
        {"verb": verb, "ratio": float(ratio), "advice": advice},
    )


def _of_loss(regression: Regression, posterior: Posterior) -> Doubt | None:
    if not (losses := _losses(regression, posterior)):
        return None
    own, constant, weight = losses
    # The constant has seen every row. Had it not, its errors would be n / (n − 1) times as large.
    constant = constant * (len(own) / max(len(own) - 1, 1)) ** 2
    ratio = (weight @ own) / (weight @ constant)
    if not (FAR_WORSE < ratio < np.inf and _is_clearly_positive(own - constant, weight)):
        return None
    return Doubt(
        "worse-than-constant",
        "The fit predicts held-out rows far worse than a constant does, with {ratio:.2g} times "
        "its loss. Trust neither its predictions nor its features.",
        "Check the likelihood, the prior's scale and the outliers in X.",
        {"ratio": float(ratio)},
    )


def _losses(regression: Regression, posterior: Posterior) -> tuple[Array, Array, Array] | None:
    """Each held-out row's loss under the fit and under the best constant, and its weight."""
    if not (posterior.model and posterior.held_out):
        return None
    likelihood, (y, weight, p, tau_p) = posterior.model.likelihood, posterior.held_out
    with np.errstate(all="ignore"):
        if likelihood.is_of_classes:
            labels = np.unique(y, return_inverse=True)[1]
            constant = -np.log(np.bincount(labels, weight) / weight.sum())[labels]
            if isinstance(likelihood, BinaryLikelihood):
                return np.logaddexp(0, -y * likelihood.log_odds(p, tau_p)), constant, weight
            return -likelihood.moments(y, p, tau_p)[0], constant, weight
        if len(y) != len(regression.offset) and np.ptp(regression.offset):
            return None  # A cluster returned only some rows, and their offsets are not known.
        offset = regression.offset[: len(y)]
        scores = p, offset + likelihood.centre_and_unit(y, weight, offset)[0]
        means = [likelihood.predictive(score, 0 * score)[0] for score in scores]
        own, constant = ((likelihood.as_score(y) - likelihood.as_score(m)) ** 2 for m in means)
    return own, constant, weight


def _is_clearly_positive(values: Array, weight: Array) -> bool:
    """Whether their mean is two standard errors above 0."""
    with np.errstate(all="ignore"):
        mean = np.average(values, weights=weight)
        return bool(mean * weight.sum() > 2 * np.sqrt(weight @ (values - mean) ** 2))
