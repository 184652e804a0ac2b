"""Sparse generalised linear models as NumPyro functions.

Each declares the weights "w" (with "included" and "slab", or "rate", where the prior has them),
an optional "intercept" and the observations "y". Labels count from 0, and `y=None` simulates them.
A hyperparameter is a number or a NumPyro distribution; a distribution becomes a site with the
hyperparameter's name.
"""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.core import Tracer
from numpy.typing import ArrayLike
from numpyro import handlers
from numpyro.distributions import Bernoulli, Distribution, Normal

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.models.component import Component, Parameter
from bayes_sparse.models.declaration import DECLARED, Declaration, as_dense
from bayes_sparse.models.likelihoods.base import BinaryLikelihood, Likelihood
from bayes_sparse.models.likelihoods.logistic import Logistic
from bayes_sparse.models.likelihoods.multinomial import Multinomial
from bayes_sparse.models.likelihoods.negative_binomial import NegativeBinomial
from bayes_sparse.models.likelihoods.poisson import Poisson
from bayes_sparse.models.likelihoods.probit import Probit
from bayes_sparse.models.likelihoods.student_t import USUAL_DF, StudentT
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian
from bayes_sparse.models.priors.gamma_laplace import GammaLaplace

Part = TypeVar("Part", bound=Component)


def sparse_glm(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    prior: Prior,
    likelihood: Likelihood,
    intercept_scale: Parameter = None,
    offset: ArrayLike | None = None,
) -> Array:
    """w_j ~ prior, intercept ~ Normal(0, intercept_scale²), y_i ~ likelihood(x_iᵀw + intercept).

    `X` has shape (samples, features). `intercept_scale=None` means no intercept. A hyperprior on
    the likelihood's `scale` becomes the site "noise_scale". `offset` is added to each row's score.
    Under `Multinomial` the weights have shape (classes, features).
    """
    if not isinstance(prior, Prior):
        raise ValueError(f"prior must be an object such as Laplace(rate=1.0), not {prior!r}.")
    if not isinstance(likelihood, Likelihood):
        raise ValueError(f"likelihood must be an object such as Probit(), not {likelihood!r}.")
    X, y = _checked(X, y, likelihood)
    prior, likelihood = _sample_hyperparameters(prior), _sample_hyperparameters(likelihood)
    classes = (likelihood.n_scores,) if likelihood.n_scores > 1 else ()
    z = X @ (
        _class_weights(prior, *classes, X.shape[1]).T
        if classes
        else prior.sample_weights(X.shape[1])
    )
    if isinstance(intercept_scale, Distribution):
        intercept_scale = numpyro.sample("intercept_scale", intercept_scale)
    elif isinstance(intercept_scale, int | float) and not 0 < intercept_scale < np.inf:
        raise ValueError(
            f"intercept_scale must be positive, or None for no intercept; got {intercept_scale}."
        )
    if intercept_scale is not None:
        with numpyro.plate("class", *classes) if classes else nullcontext():
            z = z + numpyro.sample("intercept", Normal(0.0, intercept_scale))
    if offset is not None:
        z = z + _checked_offset(offset, z.shape)
    if classes:
        return likelihood.observe(z, y)
    # Label noise and the hinge loss hide the score from the site, so tell recognition of it.
    declaration = {DECLARED: Declaration(likelihood, z, y)}
    with handlers.infer_config(config_fn=lambda site: declaration):
        return likelihood.observe(z, y)


def spike_slab_probit(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    sparsity: Parameter = 0.1,
    slab_scale: Parameter = 1.0,
    intercept_scale: Parameter = None,
) -> Array:
    """w_j is Normal(0, slab_scale²) with probability `sparsity`, else 0. P(y = 1) = Φ(xᵀw)."""
    prior = BernoulliGaussian(sparsity, slab_scale)
    return sparse_glm(X, y, prior=prior, likelihood=Probit(), intercept_scale=intercept_scale)


def spike_slab_logistic(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    sparsity: Parameter = 0.1,
    slab_scale: Parameter = 1.0,
    intercept_scale: Parameter = None,
) -> Array:
    """The prior of `spike_slab_probit`, with P(y = 1) = 1 / (1 + exp(−xᵀw))."""
    prior = BernoulliGaussian(sparsity, slab_scale)
    return sparse_glm(X, y, prior=prior, likelihood=Logistic(), intercept_scale=intercept_scale)


def spike_slab_poisson(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    sparsity: Parameter = 0.1,
    slab_scale: Parameter = 1.0,
    intercept_scale: Parameter = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The prior of `spike_slab_probit`, for counts with mean exp(xᵀw + offset)."""
    prior, likelihood = BernoulliGaussian(sparsity, slab_scale), Poisson()
    return sparse_glm(
        X, y, prior=prior, likelihood=likelihood, intercept_scale=intercept_scale, offset=offset
    )


def spike_slab_negative_binomial(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    concentration: Parameter,
    sparsity: Parameter = 0.1,
    slab_scale: Parameter = 1.0,
    intercept_scale: Parameter = None,
    offset: ArrayLike | None = None,
) -> Array:
    """As `spike_slab_poisson`, but counts of mean μ have variance μ + μ² / concentration."""
    prior, likelihood = BernoulliGaussian(sparsity, slab_scale), NegativeBinomial(concentration)
    return sparse_glm(
        X, y, prior=prior, likelihood=likelihood, intercept_scale=intercept_scale, offset=offset
    )


def spike_slab_student_t(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    noise_scale: Parameter,
    df: Parameter = USUAL_DF,
    sparsity: Parameter = 0.1,
    slab_scale: Parameter = 1.0,
    intercept_scale: Parameter = None,
    offset: ArrayLike | None = None,
) -> Array:
    """The prior of `spike_slab_probit`, with y ~ StudentT(df, xᵀw + offset, noise_scale)."""
    prior, likelihood = BernoulliGaussian(sparsity, slab_scale), StudentT(noise_scale, df)
    return sparse_glm(
        X, y, prior=prior, likelihood=likelihood, intercept_scale=intercept_scale, offset=offset
    )


def spike_slab_multinomial(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    n_classes: int,
    sparsity: Parameter = 0.1,
    slab_scale: Parameter = 1.0,
    intercept_scale: Parameter = None,
    offset: ArrayLike | None = None,
) -> Array:
    """P(y = k) ∝ exp(xᵀw_k + offset_k). A feature is in or out for all classes at once."""
    prior, likelihood = BernoulliGaussian(sparsity, slab_scale), Multinomial(n_classes)
    return sparse_glm(
        X, y, prior=prior, likelihood=likelihood, intercept_scale=intercept_scale, offset=offset
    )


def gamma_laplace_glm(
    X: Matrix,
    y: ArrayLike | None = None,
    *,
    alpha: Parameter,
    beta: Parameter,
    likelihood: Likelihood,
    intercept_scale: Parameter = None,
) -> Array:
    """rate_j ~ Gamma(shape alpha, rate beta), and p(w_j) = (rate_j / 2) exp(−rate_j |w_j|)."""
    prior = GammaLaplace(alpha, beta)
    return sparse_glm(X, y, prior=prior, likelihood=likelihood, intercept_scale=intercept_scale)


def _class_weights(prior: Prior, n_classes: int, n_features: int) -> Array:
    """A spike's indicator is declared once for each feature, and reused by every class."""
    prior.require_fixed()
    with numpyro.plate("feature", n_features):
        sites = prior.sites
        if prior.has_spike:
            shared = {"included": numpyro.sample("included", Bernoulli(prior.inclusion))}
            sites = handlers.block(handlers.substitute(sites, shared), hide=list(shared))
        with numpyro.plate("class", n_classes):
            return sites()


def _checked_offset(offset: ArrayLike, shape: tuple[int, ...]) -> Array:
    values = as_dense(offset)
    if np.shape(values) not in ((), shape):
        raise ValueError(f"offset must be a number or of shape {shape}, not {np.shape(values)}.")
    return values


def _sample_hyperparameters(part: Part) -> Part:
    drawn: dict[str, Parameter] = {
        name: numpyro.sample(part.site_names.get(name, name), getattr(part, name))
        for name in part.stated
    }
    return replace(part, **drawn) if drawn else part


def _checked(X: Matrix, y: ArrayLike | None, likelihood: Likelihood) -> tuple[Any, Any]:
    X, y = as_dense(X), as_dense(y)
    if np.ndim(X) != 2 or 0 in np.shape(X):
        raise ValueError(f"X must have shape (samples, features), not {np.shape(X)}.")
    if y is not None and np.shape(y) != (len(X),):
        raise ValueError(
            f"y must have one entry for each of the {len(X)} rows of X, but its shape is "
            f"{np.shape(y)}."
        )
    if isinstance(likelihood, BinaryLikelihood) and y is not None and not isinstance(y, Tracer):
        others = np.asarray(y)[~np.isin(y, (0, 1))]
        if others.size:
            stray = "NaN" if others[0] != others[0] else others[0]
            raise ValueError(f"Labels must be 0 or 1, but y contains {stray}.")
    return jnp.asarray(X), y
