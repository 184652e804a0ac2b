"""The GAMP estimators' features, as a user meets them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayes_sparse as bs
from bayes_sparse import models as m
from bayes_sparse.models.registry import PRIORS
from bayes_sparse.structure import training_set
from tests.glm_problems import planted, probit_problem


@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning", "ignore:No features were")
@parametrize_with_checks([bs.GAMPClassifier(), bs.GAMPRegressor()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayes_sparse.ApproximationWarning", "ignore:No features were")
@parametrize_with_checks(
    [each(smooth="all", engine="gamp") for each in (bs.GAMPClassifier, bs.GAMPRegressor)]
)
def test_scikit_learn_conventions_with_curves(estimator, check):
    check(estimator)


def assert_finds_the_planted_features(model):
    X, y = planted(1200)
    model.fit(X[:200], y[:200])
    assert model.converged_
    assert set(np.argsort(-np.abs(model.coef_[0]))[:3]) == {0, 1, 2}
    # The true model's loss is 0.28, and most of ours reach 0.30 to 0.35. A Gaussian prior must keep
    # the 27 useless features (up to 0.42), and five folds of 200 rows tune coarsely (up to 0.39).
    limit = 0.43 if model.prior == "gaussian" else 0.40 if model.tuning == "cv" else 0.36
    assert log_loss(y[200:], model.predict_proba(X[200:])) < limit


@pytest.mark.parametrize("engine", ["gamp", "ep"])
@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize(
    "likelihood", ["probit", "logistic", "logistic-bound", "hinge", m.Probit(None)]
)
def test_every_prior_with_every_likelihood(prior, likelihood, engine):
    assert_finds_the_planted_features(bs.GAMPClassifier(prior, likelihood, engine=engine))


@pytest.mark.parametrize("tuning", ["auto", "em", "loo", "cv"])
@pytest.mark.parametrize(
    ("prior", "likelihood", "mode"),
    [
        ("bernoulli-gaussian", "probit", "sum-product"),
        ("bernoulli-gaussian-mixture", m.Hinge(None), "sum-product"),
        ("laplace", "logistic", "max-sum"),
        ("elastic-net", "probit", "max-sum"),
        ("gaussian", "hinge", "max-sum"),
        ("gamma-laplace", "logistic", "max-sum"),
    ],
)
def test_every_way_of_tuning(prior, likelihood, mode, tuning):
    model = bs.GAMPClassifier(prior, likelihood, mode, tuning)
    assert_finds_the_planted_features(model)
    assert not model.prior_.free


@pytest.mark.parametrize("tuning", ["auto", "em"])
def test_hyperparameters_are_recovered(tuning):
    X, y, w = probit_problem(3000, 300, sparsity=0.1, scale=0.6)
    y[np.random.default_rng(1).random(3000) < 0.08] *= -1
    model = bs.GAMPClassifier(likelihood=m.Probit(None), tuning=tuning, engine="gamp").fit(X, y)
    # The hyperprior, which EM ignores, counts as a third as many features again, with no effect.
    share = np.mean(w != 0) / (4 / 3 if tuning == "auto" else 1)
    assert model.prior_.sparsity == pytest.approx(share, rel=0.3)
    assert model.prior_.slab_scale == pytest.approx(np.sqrt(np.mean(w[w != 0] ** 2)), rel=0.3)
    assert model.likelihood_.label_noise == pytest.approx(0.08, abs=0.02)


@pytest.mark.parametrize("tuning", ["auto", "em"])
def test_the_prior_stays_bounded_on_separable_data(tuning):
    X, _ = planted(60, 200)
    model = bs.GAMPClassifier(tuning=tuning, engine="gamp").fit(X, X[:, 0] > 0)
    assert model.converged_
    assert 200 * model.prior_.second_moment() < 201


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("l1", [True, False])
@pytest.mark.parametrize("C", [0.1, 10.0])
# scikit-learn 1.10 deprecates the peer's solver and its C, whose successors 1.9 lacks.
@pytest.mark.filterwarnings("ignore:('C'|The solver 'liblinear') was deprecated")
def test_max_sum_reaches_liblinears_objective(form, l1, C):
    X, y = load_breast_cancer(return_X_y=True)
    X = form(np.maximum(scale(X), 0))
    peer = LogisticRegression(
        C=C, l1_ratio=int(l1), solver="liblinear", fit_intercept=False, tol=1e-9, max_iter=10**4
    )
    prior = m.Laplace(1 / C) if l1 else m.Gaussian(C**0.5)
    ours = bs.GAMPClassifier(prior, "logistic", "max-sum", fit_intercept=False, standardize=False)

    def objective(model):
        w = model.fit(X, y).coef_[0]
        assert np.count_nonzero(w) > 3
        penalty = np.abs(w).sum() if l1 else w @ w / 2
        return np.logaddexp(0, (1 - 2 * y) * (X @ w)).sum() + penalty / C

    assert objective(ours) == pytest.approx(objective(peer), rel=1e-6)


def test_max_sum_hinge_is_a_support_vector_machine():
    X, y = planted()
    peer = LinearSVC(loss="hinge", fit_intercept=False, tol=1e-8, max_iter=10**6).fit(X, y)
    ours = bs.GAMPClassifier(
        m.Gaussian(1.0), "hinge", "max-sum", fit_intercept=False, standardize=False, tol=1e-7
    )
    np.testing.assert_allclose(ours.fit(X, y).coef_, peer.coef_, atol=2e-3)


# The hyperprior of a learned sparsity counts as a third as many features again, with no effect.
# As a quarter of these effects cannot be seen, that lowers it by a third, and the odds with it. So
# small probabilities may run low by as much, but never high.
@pytest.mark.parametrize(
    ("shape", "engine", "prior"),
    [
        ((300, 200), "auto", m.BernoulliGaussian(0.05, 0.7)),
        ((500, 400), "auto", m.BernoulliGaussian()),
        ((600, 500), "gamp", m.BernoulliGaussian()),
        ((600, 500), "gamp", m.BernoulliGaussian(0.05, 0.7)),
    ],
)
@pytest.mark.slow
def test_inclusion_intervals_and_false_discoveries_are_calibrated(shape, engine, prior):
    probability, active, covered, false_share = [], [], [], []
    for seed in range(20_000 // shape[1]):  # About 1000 active weights in all.
        X, y, w = probit_problem(*shape, sparsity=0.05, scale=0.7, seed=seed)
        model = bs.GAMPClassifier(prior, engine=engine, fdr=0.1, calibrate=False).fit(X, y)
        P, mean, std = (
            a[0][w != 0] for a in (model.inclusion_probability_, model.coef_, model.coef_std_)
        )
        spread = np.sqrt((std**2 + mean**2) / P - (mean / P) ** 2)  # Given inclusion.
        covered.extend(np.abs(w[w != 0] - mean / P) < 1.645 * spread)
        probability.append(model.inclusion_probability_[0])
        active.append(w != 0)
        false_share.append(np.mean(w[model.get_support()] == 0))
    probability, active = np.array(probability), np.array(active)
    for low, high in [(0, 0.05), (0.05, 0.3), (0.3, 0.7), (0.7, 0.95), (0.95, 1)]:
        inside = (low < probability) & (probability <= high)
        variance = np.sum(inside * probability * (1 - probability))
        surplus, pull = np.sum(inside * (active - probability)), variance * bool(prior.free) / 2
        assert -3 * np.sqrt(variance) < surplus < pull + 3 * np.sqrt(variance)
    # With too few features in, GAMP takes the rest for noise, and shrinks every weight a little.
    assert (0.82 if engine == "gamp" and prior.free else 0.85) <= np.mean(covered) <= 0.95
    assert np.mean(false_share) <= 0.1


def fits_in_two_units(**options):
    """The plain fit, and the weights and score errors of one on stretched and shifted columns."""
    X, y = planted()
    factor, shift = np.geomspace(1e-3, 1e3, 30), np.arange(30)
    plain, moved = (bs.GAMPClassifier(**options).fit(each, y) for each in (X, X * factor + shift))
    scores = (X * factor + shift) @ moved.coef_[0] + moved.intercept_
    return plain, moved.coef_ * factor, scores - (X @ plain.coef_[0] + plain.intercept_)


@pytest.mark.parametrize("engine", ["gamp", "ep"])
def test_coefficients_are_in_the_users_units(engine):
    plain, weights, score_errors = fits_in_two_units(engine=engine)
    np.testing.assert_allclose(weights, plain.coef_, atol=1e-6)
    np.testing.assert_allclose(score_errors, 0, atol=1e-5)


def test_other_units_move_the_default_by_less_than_its_monte_carlo_error():
    """Rounding grows along a chain, and parts the two runs in about one seed of ten."""
    plain, weights, score_errors = fits_in_two_units()
    # The chains stop at an error of 0.07 posterior deviations. This is twice that of a difference.
    limit = 2 * np.sqrt(2) * 0.07
    assert np.abs(weights - plain.coef_).max() < limit * plain.coef_std_.max()
    assert np.sqrt(np.mean(score_errors**2)) < limit * np.linalg.norm(plain.coef_std_)


@pytest.mark.parametrize("engine", ["gamp", "ep"])
@pytest.mark.parametrize("standardize", [True, False])
def test_sparse_and_dense_input_agree_and_are_left_unchanged(engine, standardize):
    X, y = planted()
    X = np.maximum(X, 0)
    compressed, before = sparse.csc_array(X), X.copy()
    model = bs.GAMPClassifier(engine=engine, standardize=standardize)
    dense = model.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.fit(compressed, y).predict_proba(compressed), dense, atol=1e-6)
    np.testing.assert_array_equal(compressed.toarray(), before)
    np.testing.assert_array_equal(X, before)


def test_calibration_leaves_the_posterior_alone():
    X, y = planted()
    on, off = (bs.GAMPClassifier(calibrate=choice).fit(X, y) for choice in (True, False))
    assert on.prior_ == off.prior_
    np.testing.assert_array_equal(on.coef_, off.coef_)
    assert not np.allclose(on.predict_proba(X), off.predict_proba(X))


@pytest.mark.parametrize("tuning", ["auto", "loo"])
def test_groups_stop_related_rows_from_flattering_the_fit(tuning):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 8)
    X, y = rng.normal(size=(60, 100))[groups] + rng.normal(size=(480, 100)), groups % 2
    naive, careful = (
        bs.GAMPClassifier(tuning=tuning, engine="gamp").fit(X[:160], y[:160], groups=given)
        for given in (None, groups[:160])
    )
    assert log_loss(y[160:], careful.predict_proba(X[160:])) < 0.8
    assert log_loss(y[160:], naive.predict_proba(X[160:])) > 1.2


def test_multiclass_with_names_and_any_number_of_threads():
    X, y = load_wine(return_X_y=True, as_frame=True)
    y = np.array(["barolo", "grignolino", "barbera"])[y]
    one, two = (bs.GAMPClassifier(n_jobs=n).fit(X[::2], y[::2]) for n in (1, 2))
    assert one.coef_.shape == (3, 13)
    assert one.score(X[1::2], y[1::2]) > 0.94
    assert "proline" in one.get_feature_names_out()
    np.testing.assert_array_equal(one.predict_proba(X), two.predict_proba(X))


@pytest.mark.parametrize(("form", "grouped"), [(np.array, False), (sparse.csr_array, True)])
def test_a_matrix_cut_into_blocks_gives_the_swept_answer(monkeypatch, form, grouped):
    X, y = planted(600)
    X = form(np.maximum(X, 0))
    groups = np.arange(600) % 7 if grouped else None
    swept = bs.GAMPClassifier(engine="gamp").fit(X, y, groups=groups)
    monkeypatch.setattr(training_set, "BLOCK_ENTRIES", 1)
    one, two = (bs.GAMPClassifier(engine="gamp", n_jobs=n).fit(X, y, groups=groups) for n in (1, 2))
    np.testing.assert_array_equal(one.predict_proba(X), two.predict_proba(X))
    assert 0 < np.abs(one.predict_proba(X) - swept.predict_proba(X)).mean() < 0.01


def test_the_jax_back_end_matches_the_compiled_one():
    X, y = planted()
    compiled, jitted = (
        bs.GAMPClassifier(engine="gamp", backend=b).fit(X, y) for b in ("numba", "jax")
    )
    assert jitted.converged_
    np.testing.assert_allclose(jitted.predict_proba(X), compiled.predict_proba(X), atol=0.02)


def test_class_weights_move_the_boundary():
    X, y = planted(2200)
    options = {"class_weight": {0: 1, 1: 8}}
    ours = bs.GAMPClassifier(**options).fit(X[:200], y[:200]).predict(X[200:])
    oracle = LogisticRegression(**options).fit(X[:200, :3], y[:200]).predict(X[200:, :3])
    assert oracle.mean() > 0.6
    assert ours.mean() == pytest.approx(oracle.mean(), abs=0.05)


def test_always_included_features_and_prior_inclusion():
    X, y = planted()
    frame = pd.DataFrame(X).add_prefix("x")
    sparsity = np.where(np.arange(30) == 20, 0.99, 0.05)
    model = bs.GAMPClassifier(m.BernoulliGaussian(sparsity), always_include=["x7"]).fit(frame, y)
    assert list(model.get_feature_names_out()) == ["x0", "x1", "x2", "x7", "x20"]
    assert model.inclusion_probability_[0, 7] == 1
    np.testing.assert_array_equal(model.prior_.sparsity, sparsity)


def test_selection_in_a_pipeline():
    X, y = planted()
    for options, count in [({}, 3), ({"top_k": 5}, 5), ({"fdr": 0.3}, 4), ({"threshold": 0}, 30)]:
        pipeline = make_pipeline(bs.GAMPClassifier(**options), LogisticRegression()).fit(X, y)
        assert pipeline[-1].n_features_in_ == count


def test_regression_recovers_weights_noise_and_intervals():
    rng = np.random.default_rng(0)
    X = rng.normal(5, 2, (2100, 300))
    y = 1000 + X[:, :4] @ [30, -20, 10, 10] + rng.normal(0, 8, 2100)
    model = bs.GAMPRegressor().fit(X[:100], y[:100])
    oracle = LinearRegression().fit(X[:100, :4], y[:100])
    assert list(model.get_support(indices=True)) == [0, 1, 2, 3]
    np.testing.assert_allclose(model.coef_[:4], oracle.coef_, atol=0.3)
    mean, std = model.predict(X[100:], return_std=True)
    np.testing.assert_allclose(mean, X[100:] @ model.coef_ + model.intercept_)
    assert 0.83 < np.mean(np.abs(y[100:] - mean) < 1.645 * std) < 0.95


@pytest.mark.arviz
def test_draws_are_in_the_users_units_and_order():
    X, y = planted()
    X = 10 * X + 3
    X[:, 5] = 1
    model = bs.GAMPClassifier(always_include=[1]).fit(X, y)
    draws = model.to_arviz(4000).posterior
    np.testing.assert_allclose(np.mean(draws["w"].values[0], axis=0), model.coef_[0], atol=3e-3)
    np.testing.assert_allclose(np.std(draws["w"].values[0], axis=0), model.coef_std_[0], atol=3e-3)
    assert float(draws["intercept"].mean()) == pytest.approx(model.intercept_[0], abs=0.02)


def test_a_piece_of_a_fit_passes_validation():
    X, y = planted(150, 40)
    report = bs.GAMPClassifier().fit(X, y).validate(X, y, max_features=6)
    assert report.verdict == "pass"
