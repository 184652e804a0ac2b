"""Models as people write them, each in two spellings. The first is the one that suits NUTS."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import nn
from jax.scipy.special import log_ndtr, ndtr
from numpyro import deterministic, factor, handlers, plate, sample

from benchmarks.gallery import tables


class Case(NamedTuple):
    model: Callable[..., None]  # Its argument `other` chooses the second spelling.
    load: Callable[[Path], tables.Arguments]


GALLERY: dict[str, Case] = {}


def on(load):
    def register(model):
        GALLERY[model.__name__] = Case(model, load)
        return model

    return register


def normal(name, shape=(), scale=1.0, loc=0.0):
    return sample(name, dist.Normal(loc, scale).expand(shape))


def varying(name, loc, scale, n, centred):
    if centred:
        with plate(f"{name}_level", n):
            return sample(name, dist.Normal(loc, scale))
    return deterministic(name, loc + scale * normal(f"{name}_raw", [n]))


def predictor(X, other, scale=1.0):
    if other:
        with plate("column", X.shape[1]):
            w = sample("w", dist.Normal(0, scale))
        return normal("intercept", scale=5) + jnp.sum(X * w, axis=-1)
    return X @ normal("w", [X.shape[1]], scale) + normal("intercept", scale=5)


@on(tables.births)
def linear(X, y, other):
    sigma = sample("sigma", dist.Gamma(1, 1) if other else dist.Exponential(1))
    sample("y", dist.Normal(predictor(X, other), sigma), obs=y)


@on(tables.low_births)
def probit(X, y, other):
    z = predictor(X, other)
    sample(
        "y",
        dist.Bernoulli(ndtr(z)) if other else dist.Bernoulli(logits=log_ndtr(z) - log_ndtr(-z)),
        obs=y,
    )


@on(tables.houses)
def horseshoe(X, y, other):
    tau, sigma = sample("tau", dist.HalfCauchy(0.1)), sample("sigma", dist.HalfNormal(1))
    local = sample("local", dist.HalfCauchy(jnp.ones(X.shape[1])))
    w = varying("w", 0, tau * local, X.shape[1], other)
    sample("y", dist.Normal(normal("intercept") + X @ w, sigma), obs=y)


@on(tables.leavers)
def regularised_horseshoe(X, y, other, tau_scale=0.05):
    tau, slab = sample("tau", dist.HalfCauchy(tau_scale)), sample("slab", dist.InverseGamma(4, 16))
    local = sample("local", dist.HalfCauchy(1).expand([X.shape[1]]))
    if other:
        scale = (1 / slab + 1 / (tau * local) ** 2) ** -0.5
    else:
        scale = tau * jnp.sqrt(slab * local**2 / (slab + tau**2 * local**2))
    z = X @ varying("w", 0, scale, X.shape[1], other) + normal("intercept", scale=5)
    sample("y", dist.Bernoulli(logits=z), obs=y)


@on(tables.births)
def relevance_determination(X, y, other):
    if other:
        variance = sample("variance", dist.InverseGamma(2, 0.02).expand([X.shape[1]]))
        scale = jnp.sqrt(variance)
        deterministic("precision", 1 / variance)
    else:
        scale = sample("precision", dist.Gamma(2, 0.02).expand([X.shape[1]])) ** -0.5
    z = X @ varying("w", 0, scale, X.shape[1], other) + normal("intercept", scale=5)
    sample("y", dist.Normal(z, sample("sigma", dist.HalfNormal(1))), obs=y)


@on(tables.houses)
def lasso(X, y, other):
    scale, n = sample("scale", dist.HalfNormal(0.5)), X.shape[1]
    if other:
        w = sample(
            "w",
            dist.Normal(
                0, jnp.sqrt(sample("variance", dist.Exponential(0.5 / scale**2).expand([n])))
            ),
        )
    else:
        w = sample("w", dist.Laplace(0, scale).expand([n]))
    sample(
        "y", dist.Normal(normal("intercept") + X @ w, sample("sigma", dist.HalfNormal(1))), obs=y
    )


@on(tables.leavers_by_category)
def group_lasso(X, y, group, other):
    sizes = np.bincount(group)
    variance = sample("variance", dist.Gamma((sizes + 1) / 2, sample("rate", dist.Gamma(2, 0.1))))
    scale = np.eye(len(sizes))[group] @ jnp.sqrt(variance) if other else jnp.sqrt(variance)[group]
    z = X @ varying("w", 0, scale, X.shape[1], other) + normal("intercept", scale=5)
    sample("y", dist.Bernoulli(logits=z), obs=y)


@on(tables.leavers_by_category)
def group_spike_and_slab(X, y, group, other):
    included = sample("included", dist.Bernoulli(0.5).expand([group.max() + 1]))
    slab = normal("slab", [X.shape[1]], 0.3)
    w = deterministic("w", jnp.where(included[group], slab, 0) if other else included[group] * slab)
    sample("y", dist.Bernoulli(logits=X @ w + normal("intercept", scale=5)), obs=y)


@on(tables.sleep)
def varying_intercepts(days, subject, y, other):
    mean, spread = normal("mean", loc=300, scale=100), sample("spread", dist.HalfNormal(50))
    level = varying("level", mean, spread, subject.max() + 1, not other)
    z = level[subject] + normal("slope", scale=20) * days
    sample("y", dist.Normal(z, sample("sigma", dist.HalfNormal(50))), obs=y)


@on(tables.sleep)
def varying_slopes(days, subject, y, other):
    n, mean = subject.max() + 1, normal("mean", [2], np.array([100, 20]), np.array([300, 0]))
    spread = sample("spread", dist.HalfNormal(np.array([50.0, 10.0])))
    level, slope = (
        varying(x, mean[k], spread[k], n, not other) for k, x in enumerate(["level", "slope"])
    )
    sample(
        "y",
        dist.Normal(level[subject] + slope[subject] * days, sample("sigma", dist.HalfNormal(50))),
        obs=y,
    )


@on(tables.sleep)
def correlated_slopes(days, subject, y, other):
    n, mean = subject.max() + 1, normal("mean", [2], np.array([100, 20]), np.array([300, 0]))
    spread = sample("spread", dist.HalfNormal(np.array([50.0, 10.0])))
    root = spread[:, None] * sample("correlation", dist.LKJCholesky(2, 2.0))
    if other:
        effects = deterministic("effects", mean + (root @ normal("raw", [2, n])).T)
    else:
        effects = sample("effects", dist.MultivariateNormal(mean, scale_tril=root).expand([n]))
    z = effects[subject, 0] + effects[subject, 1] * days
    sample("y", dist.Normal(z, sample("sigma", dist.HalfNormal(50))), obs=y)


@on(tables.houses_by_place)
def crossed_effects(X, y, place, kind, other):
    spread, z = sample("spread", dist.HalfNormal(0.5).expand([2])), predictor(X, other)
    for k, (name, index) in enumerate({"place": place, "kind": kind}.items()):
        z += varying(name, 0, spread[k], index.max() + 1, not other)[index]
    sample("y", dist.Normal(z, sample("sigma", dist.HalfNormal(1))), obs=y)


@on(tables.leavers_by_role)
def multilevel_logistic(X, y, role, other):
    level = varying(
        "level",
        normal("mean", scale=3),
        sample("spread", dist.HalfNormal(1)),
        role.max() + 1,
        not other,
    )
    z = X @ normal("w", [X.shape[1]]) + level[role]
    sample("y", dist.Bernoulli(nn.sigmoid(z)) if other else dist.Bernoulli(logits=z), obs=y)


@on(tables.seizures_by_patient)
def multilevel_poisson(X, y, subject, other):
    effect = varying("effect", 0, sample("spread", dist.HalfNormal(1)), subject.max() + 1, other)
    sample("y", dist.Poisson(jnp.exp(predictor(X, other) + effect[subject])), obs=y)


@on(tables.seizures)
def negative_binomial(X, y, other):
    mean, size = jnp.exp(predictor(X, other)), sample("size", dist.Gamma(2, 0.5))
    sample(
        "y",
        dist.GammaPoisson(size, size / mean) if other else dist.NegativeBinomial2(mean, size),
        obs=y,
    )


@on(tables.seizures)
def zero_inflated(X, y, other):
    counts, gate = dist.Poisson(jnp.exp(predictor(X, other))), sample("gate", dist.Beta(1, 4))
    if other:
        kept = jnp.log1p(-gate) + counts.log_prob(y)
        factor("y", jnp.where(y == 0, jnp.logaddexp(jnp.log(gate), kept), kept))
    else:
        sample("y", dist.ZeroInflatedPoisson(gate, counts.rate), obs=y)


@on(tables.opinions)
def ordinal(X, y, other):
    z, prior = X @ normal("w", [X.shape[1]]), dist.Normal(0, 2).expand([2])
    cuts = sample("cuts", dist.TransformedDistribution(prior, dist.transforms.OrderedTransform()))
    if other:
        below = nn.sigmoid(cuts - z[:, None])
        sample("y", dist.Categorical(jnp.diff(below, prepend=0, append=1)), obs=y)
    else:
        sample("y", dist.OrderedLogistic(z, cuts), obs=y)


@on(tables.marital_status)
def softmax(X, y, other):
    logits = X @ normal("w", [X.shape[1], 3]) + normal("intercept", [3], 2)
    sample(
        "y",
        dist.Categorical(nn.softmax(logits)) if other else dist.Categorical(logits=logits),
        obs=y,
    )


@on(tables.survival)
def censored_weibull(X, y, censored, other):
    times = dist.Weibull(jnp.exp(predictor(X, other)), sample("shape", dist.Gamma(2, 1)))
    if other:
        sample("y", times.mask(~censored), obs=y)
        factor("alive", jnp.where(censored, -((y / times.scale) ** times.concentration), 0))
    else:
        sample("y", dist.RightCensoredDistribution(times, censored), obs=y)


@on(tables.survival)
def censored_log_normal(X, y, censored, other):
    z, sigma = predictor(X, other), sample("sigma", dist.HalfNormal(2))
    if other:
        with handlers.mask(mask=~censored):
            sample("y", dist.Normal(z, sigma), obs=np.log(y))
        factor("alive", log_ndtr((z[censored] - np.log(y[censored])) / sigma).sum())
    else:
        sample("y", dist.RightCensoredDistribution(dist.LogNormal(z, sigma), censored), obs=y)


@on(tables.share_of_career)
def beta(X, y, other):
    p, s = nn.sigmoid(predictor(X, other)), sample("precision", dist.Gamma(2, 0.2))
    sample("y", dist.Beta(p * s, (1 - p) * s) if other else dist.BetaProportion(p, s), obs=y)


@on(tables.few_house_columns)
def robust(X, y, other):
    df, z = sample("df", dist.Gamma(2, 0.1)), predictor(X, other)
    if other:
        sigma = deterministic("sigma", jnp.exp(normal("log_sigma")))
    else:
        sigma = sample("sigma", dist.LogNormal(0, 1))
    sample("y", dist.StudentT(df, z, sigma), obs=y)


@on(tables.few_house_columns)
def heteroscedastic(X, y, other):
    log_sigma = X @ normal("noise_w", [X.shape[1]], 0.5) + normal("noise_level")
    if other:
        factor("y", -0.5 * ((y - predictor(X, other)) / jnp.exp(log_sigma)) ** 2 - log_sigma)
    else:
        sample("y", dist.Normal(predictor(X, other), jnp.exp(log_sigma)), obs=y)


@on(tables.births_and_visits)
def two_outcomes(X, y, irritable, other):
    spread = sample("spread", dist.HalfNormal(0.5))
    w, v = (varying(name, 0, spread, X.shape[1], other) for name in "wv")
    sample(
        "y",
        dist.Normal(normal("intercept", scale=5) + X @ w, sample("sigma", dist.HalfNormal(1))),
        obs=y,
    )
    sample("irritable", dist.Bernoulli(logits=normal("base", scale=3) + X @ v), obs=irritable)


def wide_horseshoe(X, y, other):
    """With the global scale of Piironen and Vehtari (2017) for three relevant genes."""
    regularised_horseshoe(X, y, other, tau_scale=3 / X.shape[1] * 2 / np.sqrt(len(X)))


WIDE = Case(wide_horseshoe, tables.leukaemia)
