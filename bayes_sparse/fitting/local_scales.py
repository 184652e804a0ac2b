"""Exact draws of a Regression whose prior is Normal given local scales, as a hierarchy."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse.fitting.approximation import approximate
from bayes_sparse.fitting.held_out import left_out
from bayes_sparse.fitting.hierarchy import solve_hierarchy, suits_the_sampler
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.symbols import in_symbols, typical_position
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.likelihoods.gaussian_noise import GaussianNoise
from bayes_sparse.models.priors.base import Prior
from bayes_sparse.models.priors.gaussian import Gaussian
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.structure.hierarchy import Hierarchy, Locals, Noise, Rows, Scales
from bayes_sparse.structure.hyperparameters import Hyperparameters
from bayes_sparse.structure.observations import Observations
from bayes_sparse.structure.regression import Regression
from bayes_sparse.symbolic.expression import Expression, Scalar, substitute
from bayes_sparse.symbolic.program import Program

_MOST_AUTO_ENTRIES = 1_000_000  # No larger design would be sampled within "auto"'s budget.


def has_local_scales(structure: Regression, options: Options) -> bool:
    """Whether `sample_with_locals` can solve it and, for "auto", should."""
    model, data = structure.model, structure.data
    others = [type(b.prior) for b in model.blocks if type(b.prior) is not Gaussian]
    if (
        not others
        or any(kind.given_local is Prior.given_local for kind in others)
        or type(model.likelihood).log_density is Likelihood.log_density
        or model.max_sum
        or data.on_cluster
        or options.backend == "jax"
    ):
        return False
    if options.engine != "auto":
        return options.engine == "gibbs"
    is_small = np.prod(data.shape) <= _MOST_AUTO_ENTRIES and options.tuning == "auto"
    return bool(is_small) and suits_the_sampler(_as_hierarchy(structure)[0], "auto")


def sample_with_locals(structure: Regression, options: Options) -> Posterior:
    if options.tuning != "auto":  # The sampler then keeps what that tuning chose.
        tuned = approximate(structure, replace(options, engine="gamp"))
        assert tuned.model
        model = structure.model.using(tuned.model.prior, tuned.model.likelihood)
        structure, held_out = replace(structure, model=model), tuned.held_out
    hierarchy, symbolic, named, origin = _as_hierarchy(structure)
    run, K = solve_hierarchy(hierarchy, options), structure.model.likelihood.n_scores
    chains = len(run.draws.unit)
    unit, moved, local = (x.reshape(chains * x.shape[1], x.shape[2]) for x in run.draws)
    weights = (hierarchy.scale(moved, local) * unit).reshape(len(unit), -1, K)
    if K > 1:
        weights -= weights.mean(axis=2, keepdims=True)  # The data say nothing of their mean.
    values = Program.of(named.position, named.values)((moved + origin).T)
    sample = Sample(
        sparse.csr_array(weights.reshape(len(unit), -1)),
        moved + origin,
        dict(zip(named.names, values, strict=True)),
        chains,
    )
    posterior = Posterior.of_draws(
        sample,
        sample.moments(),
        run.convergence,
        doubts=run.doubts,
        model=named.model_at(symbolic.model, sample.positions.mean(axis=0)),
    )
    if options.tuning == "auto":
        held_out = left_out(structure, posterior)
    return replace(posterior, held_out=held_out)


def _as_hierarchy(structure: Regression) -> tuple[Hierarchy, Regression, Hyperparameters, Array]:
    """Also `in_symbols` of it, and the position that the hierarchy's is measured from.

    That sampler starts at 0, which must be near the posterior in any units of y.
    """
    symbolic, named = in_symbols(structure)
    origin, model = typical_position(structure), symbolic.model
    position = tuple(Expression() for _ in origin)
    shifted = {
        x: new + at for x, new, at in zip(named.position, position, origin.tolist(), strict=True)
    }
    priors, scales = list[Locals](), []
    for prior, span in model.spans():
        weights, local, own = np.arange(span.start, span.stop), Expression(), prior.by_column()
        if not len(weights):
            continue
        data = {Expression(): values for values in own.values()}
        prior = replace(prior, **dict(zip(own, data, strict=True)))
        if isinstance(prior, Gaussian):
            scales.append(Scales(weights, substitute([prior.scale], shifted)[0], {}, data))
            continue
        density, scale = substitute(prior.given_local(local) or (), shifted)
        entries = sum(len(each.entries) for each in priors) + np.arange(len(weights))
        priors.append(Locals(entries, local, density))
        scales.append(Scales(weights, scale, {local: entries}, data))
    (M, N), K = structure.data.shape, model.likelihood.n_scores
    filled = N * K - sum(model.blocks[b].n_columns for b in model.factors)
    require_memory(40.0 * M * filled, f"Sampling local scales on {M} × {N}", "Use engine='gamp'.")
    design = _with_sparse_factors(structure) if model.factors else structure.data.design.dense()
    if K > 1:
        by_score = [sparse.kron(design, np.eye(K)[[k]], "csr") for k in range(K)]
        design = sparse.csr_array(sparse.vstack(by_score))
    hierarchy = Hierarchy(
        position,
        substitute([named.log_prior], shifted)[0],
        tuple(priors),
        tuple(scales),
        factors=(1.0,),
        n_weights=N * K,
        weight_of=np.arange(N * K),
        factor_of=np.zeros(N * K, int),
        design=design,
        rows=(_rows(symbolic, shifted),),
    )
    return hierarchy, symbolic, named, origin


def _with_sparse_factors(structure: Regression) -> Matrix:
    design, model, parts = Observations(structure).here.design, structure.model, []
    K = model.likelihood.n_scores
    for block, (_, span) in zip(model.blocks, model.spans(), strict=True):
        if block.n_columns:
            part = design.columns(np.arange(span.start, span.stop, K) // K)
            parts.append(part.as_sparse() if block.is_factor else sparse.csc_array(part.filled().T))
    return sparse.csr_array(sparse.hstack(parts))


def _rows(structure: Regression, shifted: dict[Expression, Scalar]) -> Rows:
    likelihood = structure.model.likelihood
    y = structure.y
    offset = Expression()
    weight = Expression()
    data = {Expression(): values for values in likelihood.row_data(y)}
    scores = tuple(Expression() for _ in range(likelihood.n_scores))
    density = weight * likelihood.log_density(list(data), [z + offset for z in scores])
    data |= {offset: structure.offset, weight: structure.data.weight}
    noise = None
    if isinstance(likelihood, GaussianNoise) and np.all(structure.data.weight == 1):
        (scale,) = substitute([likelihood.scale], shifted)
        noise = Noise(y - structure.offset, np.ones(len(y)), scale, 0.0)
    return Rows(0, len(y), substitute([density], shifted)[0], scores, data, noise)
