"""A hierarchy of Beta or Gamma numbers, rewritten as Normal weights on their logits or logs.

Such numbers hold their hyperparameters in place, so drawing each in turn mixes slowly. The sampler
of scales moves Normal weights together with their hyperparameters. A factor turns each Normal back
into the density that the model states, so the posterior is the same.
"""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
from jax.scipy.special import betaln, gammaln
from numpyro import distributions as dist
from numpyro import handlers

from bayes_sparse.ppl.tracing import Traced, TracedModel, unwrap

POSITION, CORRECTION = " (on the real line)", " (correction)"  # They end the added sites' names.


def as_normal_weights(model: TracedModel, weights: Collection[str]) -> TracedModel | None:
    """The same posterior, or None if no site among `weights` is of this kind."""
    parameters = model.tape.outputs.evaluation.parameters
    names = [
        name
        for name, site in model.latent.items()
        if name in weights and type(site.family) in _REWRITINGS and site.value.size > 1
        if not (site.is_scaled or site.is_nested or site.joined_axes)
        if model.parents(*parameters[name].values())
    ]
    if not names or model.indicators:
        return None
    return TracedModel(handlers.reparam(model.function, dict.fromkeys(names, _rewritten)), (), {})


def _rewritten(name: str, family: dist.Distribution, observed: None) -> tuple[None, Traced]:
    base = unwrap(family)
    normal, log_density, to_value = _REWRITINGS[type(base)](base)
    position = numpyro.sample(name + POSITION, normal.expand(family.batch_shape))
    numpyro.factor(name + CORRECTION, log_density(position) - normal.log_prob(position))
    return None, to_value(position)


def _of_beta(beta: dist.Beta) -> tuple[dist.Normal, Callable[..., Any], Callable[..., Any]]:
    a, b = beta.concentration1, beta.concentration0

    def log_density(x: Traced) -> Traced:
        return a * jax.nn.log_sigmoid(x) + b * jax.nn.log_sigmoid(-x) - betaln(a, b)

    return dist.Normal(jnp.log(a / b), jnp.sqrt(1 / a + 1 / b)), log_density, jax.nn.sigmoid


def _of_gamma(gamma: dist.Gamma) -> tuple[dist.Normal, Callable[..., Any], Callable[..., Any]]:
    shape, rate = gamma.concentration, gamma.rate

    def log_density(x: Traced) -> Traced:
        return shape * (x + jnp.log(rate)) - rate * jnp.exp(x) - gammaln(shape)

    return dist.Normal(jnp.log(shape / rate), shape**-0.5), log_density, jnp.exp


# Each gives Laplace's approximation of the position, its true log density, and the map to a value.
_REWRITINGS: dict[type, Any] = {dist.Beta: _of_beta, dist.Gamma: _of_gamma}
