"""Fits to published sums and z-scores, against fits to the rows behind them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import bayes_sparse as bs
from bayes_sparse.estimators.glm.summaries import Summary
from bayes_sparse.estimators.glm.variants import Variants
from tests.glm_problems import design


def study(rows=2000, columns=40, seed=0, correlation=0.9):
    rng = np.random.default_rng(seed)
    X = design(rng, rows, columns, correlation)
    y = (10 * X[:, 5] - 9 * X[:, 30]) / np.sqrt(rows) + rng.normal(size=rows)
    return X - X.mean(axis=0), y - y.mean()


def z_scores(X, y):
    r = np.corrcoef(y, X.T)[0, 1:]
    return r * np.sqrt((len(y) - 2) / (1 - r**2))


def holds(model, *causes):
    """Whether there is one credible set for each cause, and no other."""
    found = [np.intersect1d(members, causes).tolist() for members in model.credible_sets_]
    return sorted(found) == [[j] for j in causes]


@given(st.integers(3, 30), st.integers(1, 30), st.integers(0, 99))
def test_the_equivalent_rows_have_the_given_sums(n, p, seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, p + 1)) * 10.0 ** rng.integers(-6, 6, p + 1)
    rows[:, 0] *= p < 3  # A constant column.
    rows -= rows.mean(axis=0)
    sums, unit = rows.T @ rows, np.linalg.norm(rows, axis=0) + 1e-30
    found = Summary.of_statistics(sums[:-1, :-1], sums[:-1, -1], sums[-1, -1], n)
    made = np.column_stack([found.X, found.y]) / unit
    np.testing.assert_allclose(found.weight * made.T @ made, sums / np.outer(unit, unit), atol=1e-9)
    np.testing.assert_allclose(made.sum(axis=0), 0, atol=1e-9)
    assert found.weight * len(made) == pytest.approx(n)


@pytest.mark.parametrize(
    ("shape", "given"), [((2000, 40), "sums"), ((60, 100), "sums"), ((5000, 40), "z")]
)
def test_the_posterior_is_that_of_the_rows(shape, given):
    X, y = study(*shape)
    X, y, model = X * np.geomspace(1e-3, 1e3, shape[1]), 50 * y, bs.GAMPRegressor(random_state=1)
    expected, unit = bs.GAMPRegressor().fit(X, y), X.std(axis=0) / y.std()
    if given == "sums":
        coef = model.fit_statistics(X.T @ X, X.T @ y, y @ y, len(y)).coef_ * unit
        np.testing.assert_allclose(model.predict(X), expected.predict(X), atol=0.1 * y.std())
    else:
        coef = model.fit_z_scores(z_scores(X, y), np.corrcoef(X.T), len(y)).coef_
    np.testing.assert_allclose(
        model.inclusion_probability_, expected.inclusion_probability_, atol=0.12
    )
    np.testing.assert_allclose(
        coef, expected.coef_ * unit, atol=0.3 * max(expected.coef_std_ * unit)
    )
    assert len(model.credible_sets_) == len(expected.credible_sets_) > 0


def test_names_are_matched_and_kept(tmp_path):
    X, y = study()
    names = [f"rs{j}" for j in range(X.shape[1])]
    z, R = pd.Series(z_scores(X, y), names), pd.DataFrame(X, columns=names).corr()
    model = bs.GAMPRegressor().fit_z_scores(z[::-1], R[::-1], len(y))
    expected = bs.GAMPRegressor().fit_z_scores(z.to_numpy(), R.to_numpy(), len(y))
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=0.02)
    bs.save(model, tmp_path / "model.npz")
    assert list(bs.load(tmp_path / "model.npz").summary().index) == names
    with pytest.warns(bs.io.DataWarning, match="2 not in every input"):
        model.fit_z_scores(z.rename({"rs3": "other"}), R, len(y))
    assert list(model.feature_names_in_) == names[:3] + names[4:]
    with pytest.raises(ValueError, match="same names"):
        model.fit_z_scores(z.add_prefix("chr1:"), R, len(y))


@pytest.mark.parametrize("index", [pd.Index, pd.CategoricalIndex, lambda x: pd.Index(x * 1.0)])
@pytest.mark.parametrize("first", [0, 1000])
def test_names_of_any_type_are_matched(index, first):
    X, y = study()
    names, order = first + np.arange(40), np.random.default_rng(0).permutation(40)
    z, R, n = z_scores(X, y), np.corrcoef(X.T), np.linspace(1900, 2000, 40)
    by_name = [pd.Series(x[order], index(names[order])) for x in (z, n, n)]
    found = Variants.of(by_name[0], pd.DataFrame(R, names, names.astype(str))[::-1], *by_name[1:])
    np.testing.assert_array_equal(found.matrix(), R)
    np.testing.assert_array_equal([found.z, found.n, found.prior_weights], [z, n, n / 2000])


def test_unusable_variants_are_counted_and_keep_their_places():
    X, y = study()
    z, R = z_scores(X, y), np.corrcoef(X.T)
    z[3], R[0], R[:, 0], R[7, [8, 9]], R[[8, 9], 7] = [np.nan] * 5
    with pytest.warns(bs.io.DataWarning, match="1 with a missing value, 2 constant or without"):
        model = bs.GAMPRegressor().fit_z_scores(z, R, len(y))
    assert holds(model, 5, 30) and not model.inclusion_probability_[[0, 3, 7]].any()
    twice = pd.Series([1.0, 1, 2, 3, 4], list("aabbc"))
    found = Variants.of(twice, pd.DataFrame(np.eye(3), *[list("abc")] * 2))
    assert list(found.names) == ["a", "c"] and found.left_out["named twice"] == 1


@pytest.mark.parametrize("n", [300_000, None])
def test_one_strong_signal_with_a_small_panel_is_one_set(n):
    rng = np.random.default_rng(1)
    R = np.corrcoef(design(rng, 3000, 120, 0.97).T)
    root = np.linalg.cholesky(R)
    z, panel = 30 * R[60] + root @ rng.normal(size=120), root @ rng.normal(size=(120, 500))
    model = bs.GAMPRegressor().fit_z_scores(z, np.corrcoef(panel), n)
    assert holds(model, 60) and model.inexactness_["inflation"] > 1.5
    assert model.coef_.sum() * np.sqrt(n or 1) == pytest.approx(30, abs=4)


def test_uneven_sizes_that_pass_for_effects_are_named_and_giving_them_mends_it():
    rng = np.random.default_rng(0)
    R = 0.97 ** np.abs(np.subtract.outer(*[np.arange(60)] * 2))
    share = np.where(rng.random(60) < 0.3, 0.8, 1)
    z = share**0.5 * 40 * R[30] + np.linalg.cholesky(R) @ rng.normal(size=60)
    with pytest.warns(bs.ApproximationWarning, match="effects that cancel.* own n"):
        bs.GAMPRegressor(engine="gibbs", max_iter=300).fit_z_scores(z, R, 300_000)
    assert holds(bs.GAMPRegressor().fit_z_scores(z, R, 300_000 * share), 30)


@pytest.mark.parametrize("is_wald", [True, False])
def test_the_studys_own_correlations_are_found_exact_under_either_test(is_wald):
    X, y = study()
    X[:, -10:], y = X[:, :10] + X[:, 10:20], y + X[:, 5] / 2
    z = z_scores(X, y) if is_wald else np.corrcoef(y, X.T)[0, 1:] * np.sqrt(len(y) - 1)
    found = bs.GAMPRegressor().fit_z_scores(z, np.corrcoef(X.T), len(y)).inexactness_
    assert found["inflation"] < 1.5 and found["noise"] < 0.01


def test_copies_share_a_set_in_proportion_to_their_prior_weights():
    R = linalg.block_diag(np.ones((2, 2)), np.eye(8))
    z, weights = np.r_[6, 6.01, np.linspace(-1, 1, 8)], np.r_[3, np.ones(9)]
    for stated, share in ((None, 0.5), (weights, 0.75), (1e-7 * weights, 0.75)):
        model = bs.GAMPRegressor().fit_z_scores(z, R, 10_000, prior_weights=stated)
        assert [members.tolist() for members in model.credible_sets_] == [[0, 1]]
        first, second = model.inclusion_probability_[:2]
        assert first / (first + second) == pytest.approx(share, abs=0.07)


@pytest.mark.parametrize(
    "options",
    [
        {"always_include": [5]},
        {"background": False},
        {"prior": bs.models.BernoulliGaussian(np.full(40, 0.05))},
        {"prior": "bernoulli-laplace"},
    ],
)
def test_the_options_of_a_fit_apply_to_z_scores(options):
    X, y = study()
    model = bs.GAMPRegressor(**options).fit_z_scores(z_scores(X, y), np.corrcoef(X.T), len(y))
    assert holds(model, *([30] if "always_include" in options else [5, 30]))


@pytest.mark.parametrize("seed", range(3))
def test_a_panel_of_other_people_is_accepted_and_flipped_variants_are_named(seed):
    X, y = study(20_000, seed=seed, correlation=0.95)
    z, panel = z_scores(X, y), np.corrcoef(study(1000, seed=9, correlation=0.95)[0].T).round(3)
    model = bs.GAMPRegressor().fit_z_scores(z, panel, len(y))
    assert holds(model, *[j for j in (5, 30) if abs(z[j]) > 3])
    z[[7, 28]] *= -1
    with pytest.warns(bs.ApproximationWarning, match="disagree") as caught:
        bs.GAMPRegressor().fit_z_scores(z, panel, len(y))
    told = str(caught[0].message)
    assert [j for j in range(40) if f" {j} has z" in told] == [7, 28]


def test_rounding_in_a_file_is_no_disagreement():
    X, y = study()
    X[:, -1] = X[:, 5] + X[:, 20]  # So the others predict its z-score to the last digit.
    model = bs.GAMPRegressor().fit_z_scores(z_scores(X, y).round(2), np.corrcoef(X.T), len(y))
    assert not model.doubts_


def test_z_scores_in_another_order_are_noticed():
    X, y = study(20_000)
    z = np.random.default_rng(0).permutation(z_scores(X, y))
    with pytest.warns(bs.ApproximationWarning, match="same order"):
        bs.GAMPRegressor(max_iter=100).fit_z_scores(z, np.corrcoef(X.T), len(y))


def test_a_matrix_from_a_formula_is_not_taken_for_r_squared():
    R = 0.8 ** np.abs(np.subtract.outer(*[np.arange(100)] * 2))
    assert bs.GAMPRegressor().fit_z_scores(8 * R[9], R, 5000).get_support(indices=True) == [9]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda z, R: (z, np.triu(R), 99), "not symmetric"),
        (lambda z, R: (z, R**2, 99), "r²"),
        (lambda z, R: (z, 4 * R, 99), "1 on its diagonal"),
        (lambda z, R: (z, 2 * np.eye(40) - R, 99), "far from positive definite"),
        (lambda z, R: (z[1:], R, 99), "shape"),
        (lambda z, R: (z, (R**2).round(3), 99), "r²"),
        (lambda z, R: (z, (R**2).round(2), 99), "r²"),
        (lambda z, R: (np.nan * z, R, 99), "No variant can be used"),
        (lambda z, R: (z, R, 99, z), "must not be negative"),
        (lambda z, R: (z, R, 2), "n must be"),
    ],
)
def test_bad_summaries_are_named(spoil, words):
    X, y = study()
    with pytest.raises(ValueError, match=words):
        bs.GAMPRegressor().fit_z_scores(*spoil(z_scores(X, y), np.corrcoef(X.T)))


def test_sums_of_different_rows_and_models_that_need_rows_are_refused():
    X, y = study()
    with pytest.raises(ValueError, match="same rows"):
        bs.GAMPRegressor().fit_statistics(X.T @ X, X.T @ y, y @ y / len(y), len(y))
    with pytest.raises(bs.UnsupportedModel, match="Gaussian"):
        bs.GAMPRegressor(likelihood="poisson").fit_statistics(X.T @ X, X.T @ y, y @ y, len(y))


def test_sums_that_share_no_name_are_refused():
    XtX = pd.DataFrame(10 * np.eye(2), ["a", "b"], ["a", "b"])
    with pytest.raises(ValueError, match="starts with 'c', and another with 'a'"):
        bs.GAMPRegressor().fit_statistics(XtX, pd.Series({"c": 1.0, "d": 1.0}), 10.0, 10)
