"""Every prior and likelihood against quadrature or direct minimisation, from one table."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import optimize, special, stats

from bayes_sparse import UnsupportedModel
from bayes_sparse import models as m
from bayes_sparse._runtime.precision import double_precision
from bayes_sparse.models.compiled import evaluate


def flipped(log_weight, noise):
    return lambda u: np.logaddexp(np.log1p(-noise) + log_weight(u), np.log(noise) + log_weight(-u))


def hinge(u):
    return -np.maximum(0, 1 - u)


def mixture(w):
    return np.logaddexp(
        np.log(0.7) + stats.norm.logpdf(w, 0, 0.5), np.log(0.3) + stats.norm.logpdf(w, 0, 4)
    )


def elastic_net(w):
    return -2 * abs(w) - w**2 / 4 - np.log(2 * np.sqrt(np.pi) * special.erfcx(2))


def mean_of(z):
    return np.exp(np.clip(z, -30, 30))


def lomax(alpha, beta):
    return lambda w: stats.lomax.logpdf(abs(w), alpha, scale=beta) - np.log(2)


# The component, and its log density: of the slab for a prior, of the margin yz for a likelihood.
PRIORS = [
    (m.Gaussian(1.5), stats.norm(0, 1.5).logpdf),
    (m.Laplace(2.0), lambda w: -2 * abs(w)),
    (m.ElasticNet(2.0, 0.5), elastic_net),
    (m.GammaLaplace(3.0, 2.0), lomax(3, 2)),
    (m.GammaLaplace(0.5, 0.1), lomax(0.5, 0.1)),
    (m.GammaLaplace(200.0, 100.0), lomax(200, 100)),
    (m.BernoulliGaussian(0.1, 2.0), stats.norm(0, 2).logpdf),
    (m.BernoulliGaussian(1.0, 2.0), stats.norm(0, 2).logpdf),
    (m.BernoulliLaplace(0.02, 2.0), lambda w: -2 * abs(w)),
    (m.BernoulliGaussianMixture(0.2, [0.5, 4], [0.7, 0.3]), mixture),
]
LIKELIHOODS = [
    (m.Probit(), special.log_ndtr),
    (m.Logistic(), special.log_expit),
    (m.Hinge(), hinge),
    (m.Probit(0.1), flipped(special.log_ndtr, 0.1)),
    (m.Logistic(0.1), flipped(special.log_expit, 0.1)),
    (m.Hinge(0.1), flipped(hinge, 0.1)),
    (m.GaussianNoise(0.7), stats.norm(1, 0.7).logpdf),
]
CENTRES = [-300, -40, -13, -3, 0, 0.3, 1.1, 8, 60]
VARIANCES = [1e-4, 0.3, 5, 400]
GRID = np.array(list(itertools.product(CENTRES, VARIANCES))).T


def table(rows):
    return pytest.mark.parametrize(
        ("component", "log_density"), rows, ids=[repr(r[0]) for r in rows]
    )


def quadrature(log_density, centre, variance):
    """Log mass, mean and variance of density × Normal, on panels that shrink toward each kink."""
    offsets = np.geomspace(1e-7, 2000, 400)
    edges = [anchor + sign * offsets for anchor in (-1, 0, 1, centre) for sign in (-1, 1)]
    edges = np.unique(np.concatenate([*edges, [-1, 0, 1], np.arange(-400, 400, 0.5)]))
    nodes, weights = np.polynomial.legendre.leggauss(16)
    half = np.diff(edges)[:, None] / 2
    x = (edges[:-1, None] + half * (1 + nodes)).ravel()
    logs = log_density(x) + stats.norm.logpdf(x, centre, variance**0.5)
    mass = np.exp(logs - logs.max()) * (half * weights).ravel()
    mean = np.average(x, weights=mass)
    return logs.max() + np.log(mass.sum()), mean, np.average((x - mean) ** 2, weights=mass)


def mode(log_density, centre, variance):
    def loss(x):
        return (x - centre) ** 2 / (2 * variance) - log_density(x)

    grid = np.linspace(min(centre, 0) - 8, max(centre, 0) + 8, 4001)
    best, width = grid[np.argmin(loss(grid))], grid[1] - grid[0]
    found = optimize.minimize_scalar(
        lambda d: loss(best + d), bounds=(-width, width), options={"xatol": 1e-11}
    )
    return min([best + found.x, 0.0], key=loss)


@table(PRIORS)
def test_prior_moments_match_quadrature(component, log_density):
    sparsity = getattr(component, "sparsity", 1.0)
    for r, tau in GRID.T:
        log_slab, mean, variance = quadrature(log_density, r, tau)
        log_slab += np.log(sparsity) - stats.norm.logpdf(0, r, tau**0.5)
        log_z = np.logaddexp(log_slab, np.log1p(-sparsity) if sparsity < 1 else -np.inf)
        share = np.exp(log_slab - log_z)
        variance = share * (variance + (1 - share) * mean**2)
        got = component.moments(r / tau, 1 / tau)
        assert got[0] == pytest.approx(log_z, rel=1e-9, abs=1e-6)
        assert got[1] == pytest.approx(share * mean, abs=1e-6 * variance**0.5)
        assert got[2] == pytest.approx(variance, rel=1e-5)
        assert got[3] == pytest.approx(share, rel=1e-6)


@table(LIKELIHOODS)
def test_likelihood_moments_match_quadrature(component, log_density):
    for (p, tau), y in itertools.product(GRID.T, (1.0, -1.0)):
        log_z, mean, variance = quadrature(log_density, p, tau)
        got = component.moments(y, y * p, tau)
        assert got[0] == pytest.approx(log_z, rel=1e-9, abs=1e-6)
        assert p + tau * y * got[1] == pytest.approx(mean, abs=1e-5 * variance**0.5)
        assert tau * (1 - tau * got[2]) == pytest.approx(variance, rel=1e-4)


@table(
    [
        (m.Poisson(), lambda y, z: stats.poisson.logpmf(y, mean_of(z))),
        (m.NegativeBinomial(2), lambda y, z: stats.nbinom.logpmf(y, 2, 2 / (2 + mean_of(z)))),
        (m.StudentT(0.7, 3.0), lambda y, z: stats.t.logpdf(y, 3, z, 0.7)),
    ]
)
def test_counts_and_outliers_match_quadrature(component, log_density):
    for y, p, tau in itertools.product([0.0, 1.0, 7.0, 300.0], [-3, 0.3, 5], [1e-3, 0.3, 5]):
        log_z, mean, variance = quadrature(partial(log_density, y), p, tau)
        got = component.moments(y, p, tau)
        assert got[0] == pytest.approx(log_z, rel=1e-6, abs=1e-3)
        assert p + tau * got[1] == pytest.approx(mean, abs=2e-3 * variance**0.5)
        assert tau * (1 - tau * got[2]) == pytest.approx(variance, rel=1e-2)


@table(PRIORS[:6])
def test_prior_proximal_maps_match_minimisation(component, log_density):
    prox = component.max_sum()
    for r, tau in GRID.T:
        _, w, slope, _ = prox(r / tau, 1 / tau, component.theta())
        assert w == pytest.approx(mode(log_density, r, tau), abs=2e-5)
        nudged = prox((r + 1e-6) / tau, 1 / tau, component.theta())[1]
        assert slope / tau == pytest.approx((nudged - w) / 1e-6, rel=1e-4, abs=1e-6)


@table([*LIKELIHOODS[:3], LIKELIHOODS[-1]])
def test_likelihood_proximal_maps_match_minimisation(component, log_density):
    prox = component.max_sum()
    for (p, tau), y in itertools.product(GRID.T, (1.0, -1.0)):
        _, s, tau_s = prox(y, y * p, tau, component.theta())
        assert p + tau * y * s == pytest.approx(mode(log_density, p, tau), abs=2e-5)
        nudged = prox(y, y * p + 1e-6, tau, component.theta())[1]
        assert tau_s == pytest.approx((s - nudged) / 1e-6, rel=1e-3, abs=1e-6)


def test_logistic_bound_is_the_tightest_gaussian_bound():
    for p, tau in GRID.T:

        def bound(xi, p=p, tau=tau):
            precision = np.tanh(xi / 2) / (2 * xi)
            peak = special.log_expit(xi) - xi / 2 + precision * xi**2 / 2 + 1 / (8 * precision)
            spread = (tau + 1 / precision) ** 0.5
            height = peak + 0.5 * np.log(2 * np.pi / precision)
            return height + stats.norm.logpdf(1 / (2 * precision), p, spread), precision

        best = optimize.minimize_scalar(
            lambda xi: -bound(xi)[0], bounds=(1e-4, 1e3), options={"xatol": 1e-9}
        )
        log_z, s, tau_s = m.Logistic(bound=True).moments(1.0, p, tau)
        precision = bound(best.x)[1]
        assert log_z == pytest.approx(-best.fun, abs=1e-6)
        assert log_z <= quadrature(special.log_expit, p, tau)[0] + 1e-9
        assert tau_s == pytest.approx(1 / (tau + 1 / precision), rel=1e-3)
        assert s == pytest.approx((0.5 - precision * p) / (1 + tau * precision), abs=1e-4)


@table([*PRIORS, *LIKELIHOODS, (m.Logistic(0.1, bound=True), None)])
def test_every_back_end_gives_the_same_numbers(component, log_density):
    import jax.numpy as jnp

    centre, tau = GRID
    is_prior = hasattr(component, "sample_weights")
    inputs = (centre / tau, 1 / tau) if is_prior else (np.ones_like(tau), centre, tau)
    formula, theta = component.sum_product(), component.theta()
    expected = np.array(formula(*inputs, theta))
    np.testing.assert_allclose(evaluate(formula, theta, *inputs), expected, rtol=1e-6, atol=1e-9)
    with double_precision():
        with_jax = np.array(formula(*map(jnp.asarray, inputs), jnp.asarray(theta)))
    np.testing.assert_allclose(with_jax, expected, rtol=1e-6, atol=1e-9)


@table([row for row in PRIORS if not isinstance(row[0], m.GammaLaplace)])
def test_an_empty_column_returns_the_prior(component, log_density):
    log_z, mean, variance, _ = component.moments(0.0, 0.0)
    expected = getattr(component, "sparsity", 1.0) * quadrature(log_density, 0, 1e12)[2]
    assert (log_z, mean, variance) == pytest.approx((0, 0, expected), abs=1e-7)
    assert component.second_moment() == pytest.approx(expected)


@table([row for row in PRIORS if row[0] != m.GammaLaplace(0.5, 0.1)])
def test_numpyro_priors_draw_from_the_same_density(component, log_density):
    from numpyro.handlers import seed

    with double_precision():
        w = np.asarray(seed(component.sample_weights, 0)(100_000))
    _, mean, variance, inclusion = component.moments(1.0, 1.0)
    pull = np.exp(w - w**2 / 2)
    assert np.average(w, weights=pull) == pytest.approx(mean, abs=0.01)
    assert np.average(w**2, weights=pull) == pytest.approx(variance + mean**2, abs=0.02)
    assert np.average(w != 0, weights=pull) == pytest.approx(inclusion, abs=0.01)


@table(LIKELIHOODS)
def test_numpyro_likelihoods_have_the_same_density(component, log_density):
    from numpyro.infer.util import log_density as joint

    with double_precision():
        for z in (-40.0, -1.0, 0.2, 9.0):
            value = joint(component.observe, (np.array([z]), np.ones(1)), {}, {})[0]
            assert float(value) == pytest.approx(log_density(z), rel=1e-7, abs=1e-12)


@table([row for row in PRIORS if row[0] != m.BernoulliGaussian(1.0, 2.0)])
def test_prior_em_raises_the_marginal_likelihood(component, log_density):
    rng = np.random.default_rng(0)
    A = rng.uniform(5, 20, 300)
    h = A * rng.laplace(size=300) * (rng.random(300) < 0.5) + rng.normal(size=300) * A**0.5
    names = tuple(component.domains)
    for free in {names, *[(name,) for name in names]}:
        prior, evidence = component, []
        for _ in range(6):
            evidence.append(prior.moments(h, A)[0].sum())
            update = prior.em_update(h, A, free)
            prior = replace(prior, **{name: update[name] for name in free})
        assert np.all(np.diff(evidence) > -1e-7)
        assert evidence[1] > evidence[0]


@table(LIKELIHOODS[3:])
def test_likelihood_em_ends_at_the_maximum_marginal_likelihood(component, log_density):
    rng = np.random.default_rng(0)
    p, tau = rng.normal(0, 4, 300), np.full(300, 0.3)
    y = np.sign(p) * np.where(rng.random(300) < 0.25, -1, 1)
    (name,) = component.domains
    for _ in range(100):
        component = replace(component, **component.em_update(y, p, tau, np.ones(300)))
    best = optimize.minimize_scalar(
        lambda value: -replace(component, **{name: value}).moments(y, p, tau)[0].sum(),
        bounds=(0.01, 0.49 if name == "label_noise" else 10),
    )
    assert getattr(component, name) == pytest.approx(best.x, rel=1e-3)


def test_meaningless_uses_are_refused_with_the_reason():
    with pytest.raises(UnsupportedModel, match="BernoulliGaussian has none"):
        m.BernoulliGaussian().max_sum()
    with pytest.raises(UnsupportedModel, match="not convex"):
        m.Probit(0.1).max_sum()
    with pytest.raises(ValueError, match="cannot simulate"):
        m.Hinge().observe(np.zeros(3))
    with pytest.raises(ValueError, match="needs a value for rate"):
        m.Laplace().theta()


@pytest.mark.parametrize(
    "build",
    [
        lambda: m.BernoulliGaussian(sparsity=1.5),
        lambda: m.Laplace(rate=0),
        lambda: m.Gaussian(scale=np.nan),
        lambda: m.Gaussian(scale="wide"),
        lambda: m.Probit(label_noise=0.5),
        lambda: m.BernoulliGaussianMixture(slab_weights=[0.5, 0.6]),
        lambda: m.BernoulliGaussianMixture(slab_scales=[1, 2], n_components=3),
    ],
)
def test_bad_parameters_are_refused(build):
    with pytest.raises(ValueError, match="must be"):
        build()
