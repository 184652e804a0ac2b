"""The sampler against enumeration, importance sampling and simulation-based calibration."""

import itertools
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, special, stats

import bayes_sparse as bs
from bayes_sparse import models as m
from bayes_sparse._runtime import progress
from bayes_sparse.fitting.options import Options
from bayes_sparse.fitting.solve import solve
from bayes_sparse.models import registry
from bayes_sparse.structure.model import Model, Term
from bayes_sparse.structure.regression import Regression
from tests.glm_problems import design, planted
from tests.inference.mcmc.sampling import MOVES, sampled

PRIOR_DRAWS = 300_000
GROUPED = {"starts": np.array([0, 1])}


def enumerated(X, y, sparsity, scale, most):
    """Inclusion probabilities and means under unit noise, over supports of up to `most`."""
    gram, pull, logs, supports, means = X.T @ X, X.T @ y, [np.zeros(1)], [], []
    for k in range(1, most + 1):
        S = np.array(list(itertools.combinations(range(X.shape[1]), k)))
        precision = gram[S[:, :, None], S[:, None]] + np.eye(k) / scale**2
        mean = np.linalg.solve(precision, pull[S][..., None])[..., 0]
        fit = np.sum(mean * pull[S], axis=1) - np.linalg.slogdet(precision)[1]
        logs.append(fit / 2 + k * (special.logit(sparsity) - np.log(scale)))
        supports, means = [*supports, S], [*means, mean]
    total, found = special.logsumexp(np.concatenate(logs)), np.zeros((2, X.shape[1]))
    for log, S, mean in zip(logs[1:], supports, means, strict=True):
        share = np.exp(log - total)[:, None]
        np.add.at(found[0], S, share)
        np.add.at(found[1], S, share * mean)
    return found


@pytest.mark.parametrize("tempered", [False, True])
@pytest.mark.parametrize("moves", MOVES)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("rows", "columns", "sparsity", "most"), [(60, 12, 0.3, 12), (30, 140, 5e-4, 3)]
)
def test_it_matches_enumeration(rows, columns, sparsity, most, form, moves, tempered):
    rng = np.random.default_rng(1)
    X = design(rng, rows, columns, 0.95)
    X = X if form is np.array else X * (X > 1)
    y = 1.5 * X[:, 4] + 0.6 * X[:, -2] + rng.normal(size=rows)
    inclusion, mean = enumerated(X, y, sparsity, 1.0, most)
    assert np.sum((inclusion > 0.05) & (inclusion < 0.95)) > 1
    model = Model((Term(m.BernoulliGaussian(sparsity, 1.0), columns),), m.GaussianNoise(1.0))
    found = sampled(Regression.of(form(X), y, model), 4000, moves, tempered)
    np.testing.assert_allclose(found.inclusion, inclusion, atol=0.025)
    np.testing.assert_allclose(found.mean, mean, atol=0.05)


def signed(magnitude):
    return lambda rng, shape: magnitude.rvs(shape, random_state=rng) * rng.choice([-1, 1], shape)


def mixture(rng, shape):
    return rng.normal(size=shape) * rng.choice([0.3, 2.0], shape, p=[0.7, 0.3])


def horseshoe(rng, shape):
    squares = (0.3 * rng.standard_cauchy(shape)) ** 2
    return rng.normal(size=shape) * np.sqrt(4 * squares / (4 + squares))


def ordered(y, z):
    low, high = np.array([[-np.inf, 0, 1.2], [0, 1.2, np.inf]])[:, y.astype(int)]
    with np.errstate(divide="ignore"):
        return np.log(special.expit(high - z) - special.expit(low - z))


# Each with a way to draw from its slab, or its log density, that shares no code with the package.
PRIORS = [
    (m.BernoulliGaussian(0.4, 1.0), signed(stats.halfnorm())),
    (m.BernoulliLaplace(0.4, 2.0), signed(stats.expon(scale=0.5))),
    (m.BernoulliGaussianMixture(0.5, [0.3, 2.0], [0.7, 0.3]), mixture),
    (m.Gaussian(0.7), signed(stats.halfnorm(scale=0.7))),
    (m.Laplace(2.0), signed(stats.expon(scale=0.5))),
    (m.ElasticNet(1.0, 1.0), signed(stats.truncnorm(1, np.inf, -1))),
    (m.GammaLaplace(3.0, 1.0), signed(stats.lomax(3))),
    (m.Horseshoe(0.3, 2.0), horseshoe),
]
LIKELIHOODS = [
    (m.Probit(), lambda y, z: special.log_ndtr(y * z)),
    (m.Probit(0.1), lambda y, z: np.log(0.1 + 0.8 * special.ndtr(y * z))),
    (m.Logistic(), lambda y, z: special.log_expit(y * z)),
    (m.Hinge(), lambda y, z: -np.maximum(0, 1 - y * z)),
    (m.GaussianNoise(1.5), lambda y, z: stats.norm.logpdf(y, z, 1.5)),
    (m.StudentT(1.2, 3.0), lambda y, z: -2 * np.log1p((y - z) ** 2 / (3 * 1.2**2))),
    (m.Poisson(), lambda y, z: y * z - np.exp(z)),
    (m.NegativeBinomial(2.0), lambda y, z: y * z - (y + 2) * np.logaddexp(z, np.log(2))),
    (m.Ordinal([1.2], [0.45, 0.3, 0.25]), ordered),
]


def assert_matches(found, w, log_likelihood):
    """Against draws `w` of the prior, weighted by their likelihood."""
    share = special.softmax(log_likelihood)
    assert 1 / np.sum(share**2) > 2000
    mean = share @ w
    deviation = np.sqrt(share @ (w - mean) ** 2)
    np.testing.assert_allclose(found.inclusion, share @ (w != 0), atol=0.035)
    np.testing.assert_allclose(found.mean / deviation, mean / deviation, atol=0.08)
    np.testing.assert_allclose(np.sqrt(found.variance), deviation, rtol=0.08)


def check_pair(prior, draw, likelihood, log_density, starts=None, form=np.array, rows=16):
    rng = np.random.default_rng(0)
    X, offset = design(rng, rows, 3, 0.85), rng.normal(0, 0.3, rows)
    X = X if form is np.array else 2 * X * (np.arange(rows)[:, None] % 6 == [0, 0, 1])
    y, weight = 0.7 * X[:, 0] + rng.normal(size=rows), rng.uniform(0.5, 1.5, rows)
    if likelihood.is_discrete:
        y = rng.poisson(np.exp(0.5 * X[:, 0])) * 1.0
    elif isinstance(likelihood, m.Ordinal):
        y = np.digitize(y, [-0.2, 0.8]) * 1.0
    elif hasattr(likelihood, "label_noise"):
        y = np.sign(y)
    included = rng.random((PRIOR_DRAWS, 3)) < prior.inclusion
    w = draw(rng, (PRIOR_DRAWS, 3)) * (included if starts is None else included[:, [0, 1, 1]])
    structure = Regression.of(form(X), y, Model((Term(prior, 3, starts),), likelihood), offset)
    structure = replace(structure, data=replace(structure.data, weight=weight))
    log_likelihood = log_density(y, w @ X.T + offset) @ weight
    assert_matches(sampled(structure, 4000, "rows"), w, log_likelihood)
    if not likelihood.smooth:  # It has no curvature to expand by, so no fit gives it sums.
        return
    # The sums alone take every slab for a Normal, so they never find a narrow peak.
    assert_matches(
        sampled(structure, 4000, "sums" if prior.has_normal_slab else "some sums"),
        w,
        log_likelihood,
    )


def test_these_cases_cover_the_registry():
    tested = {type(part) for part, _ in PRIORS + LIKELIHOODS}
    assert tested | {m.Multinomial, m.Cox} == set(registry.classes().values())


@pytest.mark.parametrize(("prior", "draw"), PRIORS, ids=[repr(row[0]) for row in PRIORS])
def test_each_prior(prior, draw):
    check_pair(prior, draw, *LIKELIHOODS[2])


@pytest.mark.parametrize("case", LIKELIHOODS, ids=[repr(row[0]) for row in LIKELIHOODS])
def test_each_likelihood(case):
    check_pair(*PRIORS[0], *case)


@pytest.mark.parametrize("likelihood", [2, 4])
@pytest.mark.parametrize("prior", [0, 1])
@pytest.mark.parametrize("option", [GROUPED, GROUPED | {"rows": 30}, {"form": sparse.csr_array}])
@pytest.mark.bounds
def test_grouped_tall_and_sparse_designs(option, prior, likelihood):
    check_pair(*PRIORS[prior], *LIKELIHOODS[likelihood], **option)


@pytest.mark.parametrize("likelihood", [2, 4])
@pytest.mark.parametrize(
    ("sparsity", "option"),
    [(0.5, {}), (1.0, {}), (0.5, GROUPED), (0.5, {"form": sparse.csr_array})],
)
def test_a_slab_with_a_narrow_peak(sparsity, option, likelihood):
    def draw(rng, shape):
        return rng.normal(size=shape) * rng.choice([1e-7, 1.0], shape, p=[0.6, 0.4])

    prior = m.BernoulliGaussianMixture(sparsity, [1e-7, 1.0], [0.6, 0.4])
    check_pair(prior, draw, *LIKELIHOODS[likelihood], **option)


def test_a_narrow_peak_holds_its_share_of_the_draws():
    """Empty columns leave the prior, and a Hamiltonian step often ends at this peak's edge."""
    scales, shares = np.array([0.03, 1.0]), np.array([0.5, 0.5])
    prior = m.BernoulliGaussianMixture(1.0, scales, shares)
    X = 1e-6 * np.random.default_rng(0).normal(size=(5, 2))
    model = Model((Term(prior, 2),), m.GaussianNoise(1.0))
    found = solve(
        Regression.of(X, np.ones(5), model), Options("gibbs", max_iter=20_000, draws=20_000)
    )
    edges = np.array([0.03, 0.1, 0.24, 0.5])
    inside = np.mean(np.abs(found.sample.weights.toarray()).reshape(-1, 1) < edges, axis=0)
    expected = stats.halfnorm.cdf(edges[:, None] / scales) @ shares
    np.testing.assert_allclose(inside, expected, atol=0.015)


@pytest.mark.parametrize("narrow", [1e-3, 1e-6])
def test_weights_in_a_narrow_peak_do_not_hold_up_the_others(narrow):
    prior = m.BernoulliGaussianMixture(0.3, [narrow, 1.5], [0.6, 0.4])
    model = bs.GAMPClassifier(prior, m.Hinge(None), engine="gibbs", random_state=0)
    model.fit(*planted(200))
    assert model.converged_
    assert model.n_iter_ < 6000  # If they do, it takes 20,000 or never converges.


@pytest.mark.parametrize("moves", ["rows", "sums"])
@pytest.mark.bounds
def test_classes_that_share_their_features(moves):
    rng = np.random.default_rng(0)
    X = design(rng, 14, 2, 0.7)
    y = (np.outer(X[:, 0], [1, 0, -1]) + rng.gumbel(size=(14, 3))).argmax(axis=1)
    w = rng.normal(size=(PRIOR_DRAWS, 2, 3)) * (rng.random((PRIOR_DRAWS, 2, 1)) < 0.4)
    log_likelihood = special.log_softmax(X @ w, axis=2)[:, np.arange(14), y].sum(axis=1)
    block = Term(m.BernoulliGaussian(0.4, 1.0), 6, np.array([0, 3]))
    found = sampled(Regression.of(X, y, Model((block,), m.Multinomial(3))), 4000, moves)
    assert_matches(found, (w - w.mean(axis=2, keepdims=True)).reshape(-1, 6), log_likelihood)


@pytest.mark.bounds
def test_a_learned_sparsity_and_scale():
    from numpyro.distributions import Beta, LogNormal

    rng = np.random.default_rng(0)
    X = design(rng, 12, 20, 0.5)
    y = np.sign(X[:, 0] + rng.normal(size=12))
    sparsity, scale = rng.beta(1, 4, PRIOR_DRAWS), rng.lognormal(-1, 0.7, PRIOR_DRAWS)
    w = (rng.normal(size=(20, PRIOR_DRAWS)) * scale * (rng.random((20, PRIOR_DRAWS)) < sparsity)).T
    share = special.softmax(special.log_ndtr(y * (w @ X.T)).sum(axis=1))
    prior = m.BernoulliGaussian(Beta(1.0, 4.0), LogNormal(-1.0, 0.7))
    plain = {"standardize": False, "fit_intercept": False, "calibrate": False}
    model = bs.GAMPClassifier(prior, engine="gibbs", max_iter=20_000, **plain).fit(X, y)
    found = model.fitted_.posteriors[0].sample.hyperparameters
    assert found["sparsity"].mean() == pytest.approx(share @ sparsity, abs=0.015)
    assert np.log(found["slab_scale"]).mean() == pytest.approx(share @ np.log(scale), abs=0.05)
    np.testing.assert_allclose(model.inclusion_probability_[0], share @ (w != 0), atol=0.035)


@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning")
@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.slow
def test_simulation_based_calibration_with_hyperpriors(binary):
    from numpyro.distributions import Beta, LogNormal

    rng, ranks = np.random.default_rng(0), []
    X = design(rng, 25, 20, 0.9)
    prior = m.BernoulliGaussian(Beta(2.0, 6.0), LogNormal(0.0, 0.5))
    plain = {"standardize": False, "fit_intercept": False}
    if binary:
        task = bs.GAMPClassifier(prior, **plain)._task(X, X[:, 0] > 0, None)
    else:
        noise = m.GaussianNoise(LogNormal(0.0, 0.5))
        task = bs.GAMPRegressor(prior, noise, **plain)._task(X, X[:, 0], None, None)
    for seed in range(100):
        sparsity, (scale, sigma) = rng.beta(2, 6), rng.lognormal(0, 0.5, 2)
        w = scale * rng.normal(size=20) * (rng.random(20) < sparsity)
        y = X @ w + rng.normal(size=25) * (1 if binary else sigma)
        structure = task.regressions[0]
        structure = replace(structure, y=(np.sign(y) if binary else y)[structure.data.rows])
        sample = solve(structure, Options("gibbs", max_iter=300, chains=1, seed=seed)).sample
        sample, truths = sample.thinned(19, 1), [sparsity, scale, sigma][: 3 - binary]
        draws, named = sample.weights.toarray(), sample.hyperparameters.values()
        pairs = [*zip(truths, named, strict=True), (w[0], draws[:, 0])]
        pairs += [(np.count_nonzero(w), np.count_nonzero(draws, axis=1))]
        pairs += [(y @ X @ w, draws @ X.T @ y)]  # The prior alone would pass all the others.
        ranks.append([np.sum(d < t) + rng.integers(np.sum(d == t) + 1) for t, d in pairs])
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 4, minlength=5)).pvalue > 0.002


def test_a_seed_gives_the_same_draws_in_any_number_of_threads():
    one, two, other = (
        bs.GAMPClassifier(engine="gibbs", n_jobs=n, random_state=seed).fit(*planted())
        for n, seed in [(1, 0), (2, 0), (2, 1)]
    )
    assert one.summary().equals(two.summary())
    assert not one.summary().equals(other.summary())


def test_the_stated_monte_carlo_error_is_the_spread_between_seeds():
    rng = np.random.default_rng(0)
    X = design(rng, 60, 20, 0.97)
    y = X[:, 5] + rng.normal(size=60)
    fits = [bs.GAMPRegressor(random_state=seed).fit(X, y).summary() for seed in range(48)]
    for value, error in [("inclusion_probability", "mcse_inclusion"), ("mean", "mcse_mean")]:
        spread = np.var([fit[value] for fit in fits], axis=0, ddof=1).sum()
        stated = np.mean([fit[error] ** 2 for fit in fits], axis=0).sum()
        assert 0.5 < spread / stated < 2


def test_a_short_run_says_so():
    X = design(np.random.default_rng(0), 40, 300, 0.95)
    with pytest.warns(bs.ApproximationWarning, match="R-hat .* ESS .* Monte Carlo"):
        assert not bs.GAMPClassifier(engine="gibbs", max_iter=12).fit(X, X[:, 9] > 0).converged_


@pytest.fixture
def ctrl_c_is_heard():
    """A shell starts its background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c_is_heard")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_long_run_tells_of_its_progress_and_ctrl_c_stops_it(monkeypatch, capsys, n_jobs):
    bs.GAMPClassifier(engine="gibbs").fit(*planted())
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.1)
    endless = bs.GAMPClassifier(engine="gibbs", max_iter=10**9, verbose=True, n_jobs=n_jobs)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(1.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        endless.fit(*planted())
    assert "Sampling: warming up" in capsys.readouterr().err
