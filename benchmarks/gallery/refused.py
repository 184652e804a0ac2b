"""Models that `infer` should leave to NUTS, and lose little time in finding that out.

All are refused but the hidden layer, on which our sampler starts and then gives way.
"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro import sample

from benchmarks.gallery import tables
from benchmarks.gallery.models import Case, normal
from benchmarks.gallery.structured import positive

REFUSED: dict[str, Case] = {}


def on(load):
    def register(model):
        REFUSED[model.__name__] = Case(model, load)
        return model

    return register


def observe(mean, y, noise=1.0):
    sample("y", dist.Normal(mean, positive("sigma", noise)), obs=y)


@on(tables.births)
def hidden_layer(X, y):
    hidden = jnp.tanh(X @ normal("inner", [X.shape[1], 3], 0.3))
    observe(normal("intercept", scale=5) + hidden @ normal("outer", [3], 0.3), y)


@on(tables.births)
def factorised_interactions(X, y):
    first, second = (X @ normal(name, [X.shape[1]], 0.1) for name in ("first", "second"))
    observe(normal("intercept", scale=5) + X @ normal("w", [X.shape[1]]) + first * second, y)


@on(tables.births)
def periodic_link(X, y):
    observe(3 + jnp.sin(X @ normal("w", [X.shape[1]], 0.2)), y)


@on(tables.births)
def sorted_effects(X, y):
    observe(normal("intercept", scale=5) + X[:, :3] @ jnp.sort(normal("w", [3], 0.2)), y)


@on(tables.births)
def unknown_bound(X, y):
    bound = y.max() + sample("excess", dist.Exponential(1.0))
    sample("y", dist.Uniform(0, bound), obs=jnp.asarray(y))


@on(tables.sleep)
def shifted_curve(days, subject, y):
    delay, grid = normal("delay", [subject.max() + 1], 2.0), np.linspace(-15, 15, 7)
    heights = normal("heights", [7], 0.3, 3 + grid / 10)
    observe(jnp.interp(days - delay[subject], grid, heights), y / 100)


@on(tables.houses_built)
def hidden_states(y):
    rho = sample("rho", dist.Uniform(-1, 1))
    shocks = positive("step") * normal("shocks", [40])
    state = lax.scan(lambda before, shock: (rho * before + shock,) * 2, 0.0, shocks)[1]
    sample("y", dist.Poisson(jnp.exp(normal("mean", loc=2) + state)), obs=y[:40])


@on(tables.houses_built)
def gaussian_process(y):
    year, length = np.arange(70.0), sample("length", dist.LogNormal(2, 0.5))
    kernel = positive("height", 2) ** 2 * jnp.exp(-np.abs(year[:, None] - year) / length)
    covariance = kernel + positive("sigma") ** 2 * np.eye(70)
    sample("y", dist.MultivariateNormal(2.0, covariance), obs=np.log1p(y[:70]))


@on(tables.houses_built)
def exponential_smoothing(y):
    share, y = sample("share", dist.Beta(2, 2)), np.log1p(y)
    level = lax.scan(lambda level, x: (level + share * (x - level), level), normal("first"), y)[1]
    observe(level, y)


@on(tables.houses_built)
def changing_variance(y):
    change = np.diff(np.log1p(y))
    base, shock, memory = positive("base"), *sample("shares", dist.Dirichlet(np.ones(3)))[:2]
    variance = lax.scan(lambda v, x: (base + shock * x**2 + memory * v, v), base, change)[1]
    sample("y", dist.Normal(0, jnp.sqrt(variance)), obs=change)
