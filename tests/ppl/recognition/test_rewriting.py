"""Seeded random rewritings of a model give the same structure."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import nn
from numpyro import deterministic, plate, sample

from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.ppl.binding import bind
from bayes_sparse.ppl.recognition.recognise import recognise
from bayes_sparse.structure.hierarchy import Hierarchy
from tests.workflow.zoo import COUNTS, LABELS, REALS, M, N, X

PLACE = np.arange(M) % 11


class Writer:
    """Each method writes one step in a way that the seed chooses."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def any_of(self, *ways):
        return ways[self.rng.integers(len(ways))]()

    def vector(self, name, prior, n):
        def in_a_plate():
            with plate(f"{name}_plate", n):
                return sample(name, prior)

        return self.any_of(
            in_a_plate,
            lambda: sample(name, prior.expand([n])),
            lambda: sample(name, prior.expand([n]).to_event(1)),
            lambda: sample(name, prior.expand([1, n]))[0],
        )

    def located(self, name, family, loc, scale, n):
        return self.any_of(
            lambda: self.vector(name, family(loc, scale), n),
            lambda: loc + scale * self.vector(name, family(0, 1), n),
            lambda: deterministic(f"{name}_", self.vector(name, family(0, 2), n) * scale / 2 + loc),
            lambda: self.vector(name, family(0, scale), n) + loc,
        )

    def half_cauchy(self, name, scale, n):
        return self.any_of(
            lambda: self.vector(name, dist.HalfCauchy(scale), n),
            lambda: self.vector(name, dist.HalfCauchy(1), n) * scale,
        )

    def two_scales(self):
        return self.any_of(
            lambda: sample("both", dist.HalfNormal(np.array([1.0, 3.0]))),
            lambda: (sample("one", dist.HalfNormal(1)), 3 * sample("other", dist.HalfNormal())),
        )

    def product(self, w):
        return self.any_of(
            lambda: X @ w,
            lambda: jnp.einsum("j,ji->i", w, X.T),
            lambda: (X * w).sum(-1),
            lambda: X[:, :2] @ w[:2] + jnp.dot(w[:1:-1], X[:, :1:-1].T),
            lambda: sum(X[:, j] * w[j] for j in range(N)),
            lambda: (X @ w[:, None]).ravel(),
        )

    def by_place(self, u):
        return self.any_of(
            lambda: u[PLACE], lambda: np.eye(11)[PLACE] @ u, lambda: jnp.take(u, PLACE)
        )


def horseshoe(write):
    local = write.half_cauchy("local", sample("tau", dist.HalfCauchy(0.1)), N)
    z = write.product(write.located("w", dist.Normal, 0.0, local, N))
    write.any_of(
        lambda: sample("y", dist.Bernoulli(logits=z), obs=LABELS),
        lambda: sample("y", dist.Bernoulli(nn.sigmoid(z)), obs=LABELS),
    )


def multilevel(write):
    spread, sigma = write.two_scales()
    u = write.located("u", dist.Normal, sample("mean", dist.Normal(1, 5)), spread, 11)
    z = write.by_place(u) + write.product(write.located("w", dist.Laplace, 0.5, 2.0, N))
    write.any_of(
        lambda: sample("y", dist.Normal(z, sigma), obs=REALS),
        lambda: sample("y", dist.Normal(z, sigma * np.ones(M)).to_event(1), obs=list(REALS)),
    )


def counts(write):
    size = write.any_of(
        lambda: sample("k", dist.Gamma(1, 2)), lambda: sample("k", dist.Exponential(2))
    )
    mean = jnp.exp(write.product(write.located("w", dist.Cauchy, 0.0, 0.3, N)))
    write.any_of(
        lambda: sample("y", dist.NegativeBinomial2(mean, size), obs=COUNTS),
        lambda: sample("y", dist.GammaPoisson(size, size / mean), obs=COUNTS),
    )


def spike_and_slab(write):
    included = write.vector("included", dist.Bernoulli(0.2), N)
    slab = write.located("slab", dist.Normal, 0.0, 1.5, N)
    w = write.any_of(lambda: included * slab, lambda: jnp.where(included, slab, 0))
    sample("y", dist.Bernoulli(logits=write.product(w)), obs=LABELS)


def structure_of(model, seed):
    with double_precision():
        return recognise(bind(lambda: model(Writer(seed)), (), {}), "gibbs").regression


@pytest.mark.parametrize("model", [horseshoe, multilevel, counts])
def test_rewritings_give_the_same_hierarchy(model):
    def summary(regression):
        """Its sizes, its design and its density at a point. Rows may come in any order."""
        found, rng = Hierarchy.of(regression), np.random.default_rng(0)
        sizes = len(found.position), found.n_locals, found.n_weights
        point = [rng.normal(0, 0.5, size) for size in sizes]
        design = found.design * found.coefficients(*point)
        rows = np.concatenate(found.log_likelihoods(*point))
        return [sizes, np.sort(design, axis=0), np.sort(rows), found.log_hyperprior(*point[:2])]

    first = summary(structure_of(model, 0))
    for seed in range(1, 12):
        for ours, theirs in zip(summary(structure_of(model, seed)), first, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12, err_msg=f"seed {seed}")


def test_rewritings_give_the_same_independent_priors():
    for seed in range(12):
        found = structure_of(spike_and_slab, seed)
        np.testing.assert_allclose(found.data.X, 1.5 * X)
        assert [repr(block.prior) for block in found.model.terms] == [
            "BernoulliGaussian(sparsity=0.2, slab_scale=1.0)"
        ]
