"""The links through which a linear predictor may set a parameter of the observed site."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.scipy import special as jax_special
from numpyro import distributions as dist
from scipy import special

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.ppl.tracing import Site


@dataclass(frozen=True)
class Link:
    """`forward` maps the predictor to the parameter in JAX. The other two run in NumPy."""

    name: str
    forward: Callable[[Any], Any]
    inverse: Callable[[Array], Array]
    slope: Callable[[Array], Array]


def _log_normal_density(z: Array) -> Array:
    return -0.5 * (z * z + np.log(2 * np.pi))


IDENTITY = Link("identity", lambda z: z, np.asarray, np.ones_like)
LOG = Link("log", jnp.exp, np.log, np.exp)
SOFTPLUS = Link("softplus", nn.softplus, lambda x: x + np.log(-np.expm1(-x)), special.expit)
LOGIT = Link("logit", nn.sigmoid, special.logit, lambda z: special.expit(z) * special.expit(-z))
PROBIT = Link("probit", jax_special.ndtr, special.ndtri, lambda z: np.exp(_log_normal_density(z)))
CLOGLOG = Link(
    "cloglog",
    lambda z: -jnp.expm1(-jnp.exp(z)),
    lambda p: np.log(-np.log1p(-p)),
    lambda z: np.exp(z - np.exp(z)),
)
PROBIT_LOGITS = Link(
    "probit",
    lambda z: jax_special.log_ndtr(z) - jax_special.log_ndtr(-z),
    lambda logits: -np.sign(logits) * special.ndtri_exp(special.log_expit(-np.abs(logits))),
    lambda z: np.exp(_log_normal_density(z) - special.log_ndtr(z) - special.log_ndtr(-z)),
)


def candidates(site: Site, parameter: str) -> tuple[Link, ...]:
    """The links that keep `parameter` inside its domain."""
    if site.declaration:
        return (IDENTITY,)
    if parameter == "logits":
        return IDENTITY, PROBIT_LOGITS
    domain = site.family.arg_constraints[parameter]
    if domain is dist.constraints.real:
        return (IDENTITY,)
    if hasattr(domain, "upper_bound"):
        return LOGIT, PROBIT, CLOGLOG
    return LOG, SOFTPLUS
