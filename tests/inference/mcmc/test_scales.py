"""Priors that tie weights together, products, pools and blocks, each against an exact answer."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax, nn
from numpyro import deterministic, factor, sample
from numpyro.contrib.control_flow import scan
from scipy import stats
from scipy.special import logsumexp

import bayes_sparse as bs
from bayes_sparse.diagnostics.arviz_data import draws_of
from bayes_sparse.inference.mcmc.scales import engine, envelope, schemes

T = 70  # Longer than any sum that is unrolled.
RNG = np.random.default_rng(0)
Y = np.sin(np.arange(T) / 6) + 0.5 * RNG.normal(size=T)
LAG = np.eye(T, k=-1)
NEAR = LAG + LAG.T
KERNEL = np.exp(-np.abs(np.subtract.outer(np.arange(T), np.arange(T))) / 9)


def flat(fit):
    return {name: x.reshape(-1, *x.shape[2:]) for name, x in draws_of(fit).items()}


@pytest.fixture
def chosen(monkeypatch):
    """The schemes that have been chosen."""
    found = []
    monkeypatch.setattr(engine, "choose", lambda x: found.append(schemes.choose(x)) or found[-1])
    return found


def by_scan(s):
    def step(before, _):
        now = sample("x", dist.Normal(0.8 * before, s))
        return now, now

    return scan(step, 0.0, None, length=T)[1]


def by_factor(density):
    def prior(s):
        x = sample("x", dist.ImproperUniform(dist.constraints.real, (), (T,)))
        factor("prior", density(x, s) - T * jnp.log(s))
        return x

    return prior


AR = (np.eye(T) - 0.8 * LAG).T @ (np.eye(T) - 0.8 * LAG)
# Each site has covariance s² times the matrix.
PRIORS = {
    "walk": (lambda s: sample("x", dist.GaussianRandomWalk(s, T)), np.tri(T) @ np.tri(T).T),
    "scan": (by_scan, np.linalg.inv(AR)),
    "squares": (
        by_factor(lambda x, s: -jnp.sum((x - 0.8 * jnp.append(0, x[:-1])) ** 2) / (2 * s**2)),
        np.linalg.inv(AR),
    ),
    "form": (by_factor(lambda x, s: -0.5 * (x @ AR @ x) / s**2), np.linalg.inv(AR)),
    "zero sum": (lambda s: sample("x", dist.ZeroSumNormal(s, (T,))), np.eye(T) - 1 / T),
    "spatial": (
        lambda s: sample("x", dist.CAR(0.0, 0.9, s**-2, NEAR)),
        np.linalg.inv(np.diag(NEAR.sum(axis=1)) - 0.9 * NEAR),
    ),
    "covariance": (lambda s: sample("x", dist.MultivariateNormal(0.0, s**2 * KERNEL)), KERNEL),
    "precision": (
        lambda s: sample("x", dist.MultivariateNormal(0.0, precision_matrix=AR / s**2)),
        np.linalg.inv(AR),
    ),
}


def on_a_grid(covariances, y, noise, log_prior):
    """The weight of each covariance of the signal, and the signal's posterior mean."""
    whole = [x + noise**2 * np.eye(len(y)) for x in covariances]
    solved = [np.linalg.solve(x, y) for x in whole]
    evidence = [
        -0.5 * (np.linalg.slogdet(x)[1] + y @ z) for x, z in zip(whole, solved, strict=True)
    ]
    weights = np.exp(evidence + log_prior - logsumexp(evidence + log_prior))
    return weights, y - noise**2 * weights @ np.array(solved)


def assert_moments(draws, grid, weights):
    mean = weights @ grid
    deviation = np.sqrt(weights @ (grid - mean) ** 2)
    assert draws.mean() == pytest.approx(mean, abs=0.12 * deviation)
    assert draws.std() == pytest.approx(deviation, rel=0.1)


@pytest.mark.parametrize("name", PRIORS)
def test_a_gaussian_prior_with_structure_has_its_exact_posterior(name, chosen):
    prior, covariance = PRIORS[name]

    def model():
        sample("y", dist.Normal(prior(sample("s", dist.LogNormal(-1, 0.5))), 0.5), obs=Y)

    draws, grid = flat(bs.infer(model, method="gibbs", draws=500)), np.linspace(-3, 1, 80)
    covariances = [np.exp(2 * t) * covariance for t in grid]
    weights, mean = on_a_grid(covariances, Y, 0.5, stats.norm(-1, 0.5).logpdf(grid))
    assert_moments(np.log(draws["s"]), grid, weights)
    np.testing.assert_allclose(draws["x"].mean(axis=0), mean, atol=0.04)
    is_banded = chosen[0].envelopes[0].lengths.sum() < 3 * T
    assert is_banded == (name not in ("zero sum", "covariance", "precision"))


def test_flat_weights_are_right_in_the_piecewise_scheme_too(monkeypatch):
    def model():
        x = sample("x", dist.GaussianRandomWalk(0.7, 4))
        sample("y", dist.Normal(x, 0.5), obs=Y[:4])

    monkeypatch.setattr(engine, "choose", schemes.PiecewiseScheme)
    _, mean = on_a_grid([0.49 * np.tri(4) @ np.tri(4).T], Y[:4], 0.5, np.zeros(1))
    np.testing.assert_allclose(flat(bs.infer(model))["x"].mean(axis=0), mean, atol=0.04)


@pytest.mark.parametrize(
    ("series", "cause"),
    [
        (
            lambda rho, e: lax.scan(lambda x, e: (rho * x + e,) * 2, 0.0, e())[1],
            "a scan that carries",
        ),
        (lambda rho, e: jnp.tril(rho ** np.abs(np.log(KERNEL) * 9)) @ e(), "function of hyper"),
        (
            lambda rho, e: sample("x", dist.MultivariateNormal(0.0, KERNEL ** (1 - rho))),
            "sampled covariance matrix of 70 rows",
        ),
    ],
)
def test_an_autoregression_that_hides_its_states_gets_a_true_reason(series, cause):
    def model():
        x = series(sample("rho", dist.Beta(2, 2)), lambda: sample("e", dist.Normal().expand([T])))
        sample("y", dist.Normal(x, 0.5), obs=Y)

    reason = bs.explain(model).reason
    remedy = "fix the length scale" if "covariance" in cause else "each state given the ones before"
    assert cause in reason and remedy in reason


@pytest.mark.bounds
def test_crossed_factors_are_drawn_in_blocks_and_exactly(chosen, monkeypatch):
    rng = np.random.default_rng(1)
    a, b = np.arange(240) % 60, rng.permutation(240) % 60
    y = 1 + 0.8 * rng.normal(size=60)[a] + 0.5 * rng.normal(size=60)[b] + 0.6 * rng.normal(size=240)

    def model():
        u = sample("u", dist.Normal(0, sample("s", dist.LogNormal(0, 0.5))).expand([60]))
        v, mean = sample("v", dist.Normal(0, 0.5).expand([60])), sample("mean", dist.Normal(0, 3))
        sample("y", dist.Normal(deterministic("z", mean + u[a] + v[b]), 0.6), obs=y)

    monkeypatch.setattr(schemes, "_BLOCKS_PENALTY", 0)
    draws, grid = flat(bs.infer(model, method="gibbs", draws=500)), np.linspace(-1, 0.6, 30)
    assert [len(x.order) for x in chosen[0].envelopes] == [61, 61]
    rest = 9 + 0.25 * (b[:, None] == b)
    covariances = [rest + np.exp(2 * t) * (a[:, None] == a) for t in grid]
    weights, mean = on_a_grid(covariances, y, 0.6, stats.norm(0, 0.5).logpdf(grid))
    assert_moments(np.log(draws["s"]), grid, weights)
    np.testing.assert_allclose(draws["z"].mean(axis=0), mean, atol=0.06)


def test_the_cost_of_nested_and_crossed_effects_is_linear():
    rng = np.random.default_rng(1)

    def products(n, other):
        rows = np.arange(5 * n)
        one, two = rows % n, n + other(rows, n)
        size = two.max() + 2
        meets = envelope.meeting(np.r_[one, one, two], np.r_[two, [size - 1] * 10 * n], size)
        whole = envelope.Envelope.of(meets, np.arange(size), 0).products
        blocks = [
            envelope.Envelope.of(meets, x, 0).products for x in envelope.crossed_blocks(meets)
        ]
        return whole, sum(blocks)

    nested, crossed = (lambda rows, n: rows % n // 10), lambda rows, n: rng.permutation(rows) % n
    assert products(4000, nested)[0] < 11 * products(400, nested)[0]
    assert products(4000, crossed)[1] < 11 * products(400, crossed)[1]


def by_importance(log_likelihood):
    weights = np.exp(log_likelihood - logsumexp(log_likelihood))
    assert 1 / np.sum(weights**2) > 1000
    return weights


@pytest.mark.bounds
def test_many_hyperparameters_follow_their_gradient(chosen):
    rng = np.random.default_rng(1)
    n, y = 12, np.r_[2.5, -1.5, np.zeros(10)]

    def model():
        w = sample("w", dist.Normal(0, 2 * jnp.sqrt(sample("shares", dist.Dirichlet(np.ones(n))))))
        sample("y", dist.Normal(w, 0.5), obs=y)

    draws = flat(bs.infer(model, method="gibbs", draws=500))
    assert chosen[0].by_gradient
    shares = rng.dirichlet(np.ones(n), 100_000)
    weights = by_importance(stats.norm(0, np.sqrt(4 * shares + 0.25)).logpdf(y).sum(axis=1))
    for k in (0, 1, 11):
        assert_moments(np.log(draws["shares"][:, k]), np.log(shares[:, k]), weights)


def test_many_multipliers_become_weights():
    y = np.linspace(-1, 3, T)

    def model():
        slope = sample("slope", dist.Gamma(4, 4).expand([T]))
        sample("y", dist.Normal(slope * sample("level", dist.Normal(0, 2)), 1), obs=y)

    slope, level = stats.gamma(4, scale=0.25).ppf(np.arange(0.5, 400) / 400), np.linspace(0, 2, 60)
    each = stats.norm(slope * level[:, None, None]).pdf(y[:, None]).mean(axis=2)
    log_weights = np.log(each).sum(axis=1) - level**2 / 8
    draws = flat(bs.infer(model, method="gibbs", draws=1000))
    assert_moments(draws["level"], level, np.exp(log_weights - logsumexp(log_weights)))


def test_longer_paths_keep_a_curved_posterior(monkeypatch):
    x, y, stretches = np.linspace(-2, 2, T), 1 * (np.arange(T) % 9 + np.arange(T) / 25 > 8), []
    lengthen = schemes.JointScheme.lengthen
    monkeypatch.setattr(schemes, "_USUAL_TIME", 0.1)
    monkeypatch.setattr(
        schemes.JointScheme, "lengthen", lambda *a: stretches.append(lengthen(*a)) or 1
    )

    def model():
        w = sample("w", dist.Normal(0, np.array([0.5, 2.0])))
        sample("y", dist.Bernoulli(logits=jnp.exp(w[0] + 0 * x) * (x - w[1])), obs=y)

    grid = np.mgrid[-3:2:200j, -1:9:200j].reshape(2, -1)
    z = np.exp(grid[:1].T) * (x - grid[1:].T)
    log_weights = (y * z - np.logaddexp(0, z)).sum(axis=1) - 2 * grid[0] ** 2 - grid[1] ** 2 / 8
    draws = flat(bs.infer(model, method="gibbs", draws=2000))["w"]
    assert stretches == [2]
    for k in range(2):
        assert_moments(draws[:, k], grid[k], np.exp(log_weights - logsumexp(log_weights)))


def test_standardised_indicators_cost_what_sparse_columns_do(chosen):
    X, y = stats.zscore(np.eye(10)[np.arange(T) % 10]), np.arange(T) % 7

    def model():
        z = X @ sample("w", dist.Normal().expand([10])) + Y * sample("b", dist.Normal())
        sample("y", dist.Poisson(jnp.exp(z)), obs=y)

    fit = bs.infer(model, method="gibbs", draws=250)
    design, draws = chosen[0].layout.design, flat(fit)
    assert design["run_values"].size + design["entries"].values.size == 2 * T
    z = draws["w"] @ X.T + draws["b"][:, None] * Y
    exact = stats.poisson(np.exp(z)).logpmf(y).sum(axis=1) + stats.norm.logpdf(draws["b"])
    exact += stats.norm.logpdf(draws["w"]).sum(axis=1)
    np.testing.assert_allclose(fit.sample_stats["lp"].to_numpy().ravel(), exact)
    assert fit.posterior.attrs["ess"] > 600  # Wrong slopes would be refused, and so mix slowly.


def test_a_predictor_with_noise_has_its_exact_slope():
    rng = np.random.default_rng(1)
    true = rng.normal(size=T)
    x, y = true + 0.5 * rng.normal(size=T), 1.5 * true + 0.5 * rng.normal(size=T)

    def model():
        latent = sample("true", dist.Normal().expand([T]))
        sample("y", dist.Normal(sample("b", dist.Normal(0, 3)) * latent, 0.5), obs=y)
        sample("x", dist.Normal(latent, 0.5), obs=x)

    grid = np.linspace(0.5, 3, 200)[:, None]
    log_weights = stats.norm(0.8 * grid * x, np.sqrt(0.25 + 0.2 * grid**2)).logpdf(y).sum(axis=1)
    log_weights -= grid[:, 0] ** 2 / 18
    draws = flat(bs.infer(model, method="gibbs", draws=500))
    assert_moments(draws["b"], grid[:, 0], np.exp(log_weights - logsumexp(log_weights)))


AGE, EVENT = 5 + RNG.normal(size=T) + np.arange(T) / 50, RNG.random(T) < 0.7
AT_RISK = np.tri(T, dtype=bool)
IN_STRATUM = AT_RISK & (np.arange(T) % 2 == np.arange(T)[:, None] % 2)
PARTIAL = {
    "cumulative": (lambda z: (EVENT * (z - jnp.log(jnp.cumsum(jnp.exp(z))))).sum(), AT_RISK),
    "shifted": (lambda z: EVENT * (z - z.max() - jnp.log(AT_RISK @ jnp.exp(z - z.max()))), AT_RISK),
    "in logarithms": (lambda z: jnp.where(EVENT, z - lax.cumlogsumexp(z), 0), AT_RISK),
    "strata": (
        lambda z: z[EVENT] - nn.logsumexp(jnp.where(IN_STRATUM[EVENT], z, -jnp.inf), axis=1),
        IN_STRATUM,
    ),
}


@pytest.mark.parametrize("name", PARTIAL)
def test_coxs_partial_likelihood_matches_quadrature(name):
    partial, at_risk = PARTIAL[name]

    def model():
        factor("partial", partial(AGE * sample("w", dist.Normal())))

    grid = np.linspace(-1, 2, 200)
    z = grid[:, None] * AGE
    log_weights = (z - np.log(np.exp(z) @ at_risk.T))[:, EVENT].sum(axis=1) - grid**2 / 2
    draws = flat(bs.infer(model, method="gibbs", draws=500))
    assert_moments(draws["w"], grid, np.exp(log_weights - logsumexp(log_weights)))
