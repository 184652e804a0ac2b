"""Cox's model as a NumPyro function, with the sites and the hyperparameters of glm.py."""

import jax.numpy as jnp
import numpy as np
import numpyro
from jax import lax
from numpy.typing import ArrayLike

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.models.component import Parameter
from bayes_sparse.models.glm import _checked, _sample_hyperparameters
from bayes_sparse.models.likelihoods.cox import Cox
from bayes_sparse.models.likelihoods.risk_sets import RiskSets
from bayes_sparse.models.priors.bernoulli_gaussian import BernoulliGaussian


def spike_slab_cox(
    X: Matrix,
    time: ArrayLike,
    event: ArrayLike,
    *,
    entry: ArrayLike | None = None,
    strata: ArrayLike | None = None,
    sparsity: Parameter = 0.1,
    slab_scale: Parameter = 1.0,
) -> None:
    """The prior of `spike_slab_probit`, with a hazard of h(t) exp(xᵀw) for any baseline h.

    The factor "y" is the partial likelihood: over the rows with an event, the product of
    exp(xᵀw) over its sum among the rows of that stratum with entry < t ≤ time. Ties are
    treated by Efron's method.
    """
    X = _checked(X, time, Cox())[0]
    sets = _risk_sets(np.asarray(time, float), np.asarray(event, float), entry, strata)
    prior = _sample_hyperparameters(BernoulliGaussian(sparsity, slab_scale))
    numpyro.factor("y", log_partial_likelihood(X @ prior.sample_weights(X.shape[1]), sets))


def _risk_sets(
    time: Array, event: Array, entry: ArrayLike | None, strata: ArrayLike | None
) -> RiskSets:
    if any(x is not None and np.shape(x) != time.shape for x in (event, entry, strata)):
        raise ValueError(f"event, entry and strata must each have time's shape, {time.shape}.")
    if not np.all((time >= 0) & (time < np.inf)):
        raise ValueError("time must hold no negative number, NaN or infinity.")
    if not (np.isin(event, (0, 1)).all() and event.any()):
        raise ValueError("event must be 1 for at least one row, and 0 for the censored ones.")
    start = np.zeros(len(time)) if entry is None else np.asarray(entry, float)
    if not np.all((start < time) | (start == 0)):
        raise ValueError("Each entry must come before its time.")
    codes = None if strata is None else np.unique(strata, return_inverse=True)[1]
    return RiskSets.of(time, event, np.where(start == 0, -1, start), codes)


def log_partial_likelihood(z: Array, sets: RiskSets, weight: Array | None = None) -> Array:
    """Of the scores z, in JAX. A row of weight k counts as k copies."""
    weight = np.ones(len(sets.event)) if weight is None else weight
    z = z - lax.stop_gradient(z.max())
    risk, steps = weight * jnp.exp(z), sets.steps(weight)
    changes = jnp.zeros(len(sets.times)).at[sets.left].add(risk).at[sets.entered].add(-risk)
    # Each stratum's changes add up to 0, but not exactly, so the sum starts again for each.
    goes_on = np.append(np.diff(sets.strata) == 0, False).astype(changes.dtype)
    totals = lax.associative_scan(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (goes_on, changes), reverse=True
    )[1]
    tied = jnp.zeros(len(sets.times)).at[sets.left].add(risk * sets.event)
    at_risk = totals[steps.sets] - steps.withdrawn * tied[steps.sets]
    return (weight * sets.event) @ z - steps.counts @ jnp.log(at_risk)
