"""A Regression as a NumPyro function, so that NumPyro's MCMC can check an estimator."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist
from scipy import sparse

from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.models.component import Parameter
from bayes_sparse.models.formula import is_symbolic
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.special import log_normal
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.ppl import mcmc
from bayes_sparse.ppl.binding import bind
from bayes_sparse.ppl.tracing import Traced
from bayes_sparse.structure.hyperparameters import with_parameters
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.expression import Expression, substitute

_JAX_NAMES = {
    **{"sub": "subtract", "mul": "multiply", "div": "divide", "neg": "negative"},
    **{"max": "maximum", "min": "minimum", "lt": "less", "le": "less_equal", "eq": "equal"},
    "lgamma": "gammaln",
}


def sample_by_numpyro(
    regression: Regression, draws: int | None, seed: int
) -> tuple[Sample, mcmc.Chains]:
    hyperparameters = regression.hyperparameters
    with double_precision():
        model = bind(_model, (regression,), {})
        chains = mcmc.sample(model, draws=draws, seed=seed)
    w = chains.draws["w"]
    n_chains, K = len(w), regression.model.likelihood.n_scores
    w = w.reshape(n_chains * w.shape[1], -1, K)
    w = (w - w.mean(axis=2, keepdims=True) * (K > 1)).reshape(len(w), -1)
    positions = chains.draws["position"].reshape(len(w), -1) if hyperparameters.size else w[:, :0]
    named = hyperparameters.named(positions)
    return Sample(sparse.csr_array(w), positions, named, n_chains), chains


def _model(regression: Regression) -> None:
    """Sites are standard Normals, and a factor turns each into what the regression says."""
    hyperparameters = regression.hyperparameters
    known: dict[Expression, Traced] = {}
    if hyperparameters.size:
        base = dist.Normal().expand([hyperparameters.size])
        position = numpyro.sample("position", base)
        known = dict(zip(hyperparameters.position, position, strict=True))
        log_prior = _in_jax(hyperparameters.log_prior, known)
        numpyro.factor("hyperprior", log_prior - base.log_prob(position).sum())
    model = with_parameters(regression.model, lambda parameter: _in_jax(parameter, known))
    K, parts = model.likelihood.n_scores, []
    for b, block in enumerate(model.terms):
        if not (size := block.size):
            continue
        w = _slabs(block.prior, size, b)
        if block.prior.has_spike:
            starts = np.arange(size) if block.starts is None else block.starts
            chance = jnp.broadcast_to(block.prior.inclusion, size)[starts]
            included = numpyro.sample(f"included_{b}", dist.Bernoulli(chance))
            w = w * included[np.repeat(np.arange(len(starts)), np.diff(starts, append=size))]
        parts.append(w)
    w = numpyro.deterministic("w", jnp.concatenate(parts))
    z = w.reshape(-1, K).T @ regression.data.design.filled() + regression.offset
    rows = model.likelihood.log_density(list(model.likelihood.row_data(regression.y)), list(z))
    numpyro.factor("y", regression.data.weight * rows)


def _slabs(prior: Prior, size: int, b: int) -> jax.Array:
    unit = numpyro.sample(f"slab_{b}", base := dist.Normal().expand([size]))
    if type(prior).given_local is Prior.given_local:
        scale = prior.slab_variance() ** 0.5
        shape = prior.log_slab(scale * unit) - log_normal(scale * unit, scale)
    else:
        local = numpyro.sample(f"local_{b}", base)
        density, scale = prior.given_local(local)  # type: ignore[misc]
        shape = density - base.log_prob(local)
    numpyro.factor(f"shape_{b}", shape)
    return scale * unit


def _in_jax(value: Parameter, known: dict[Expression, Traced]) -> Traced:
    def operate(name: str, *operands: Traced) -> Traced:
        name = _JAX_NAMES.get(name, name)
        home = next(each for each in (jnp, jax.scipy.special, jax.nn) if hasattr(each, name))
        return getattr(home, name)(*operands)

    if isinstance(value, tuple):
        return jnp.stack(substitute(value, known, operate))  # type: ignore[arg-type]
    return substitute([value], known, operate)[0] if is_symbolic(value) else value
