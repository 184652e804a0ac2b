"""Ordered classes, against quadrature and R's ordinal::clm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import bayes_sparse as bs
from tests.study_problems import ordered

X, Y = ordered()
# From clm(y ~ x0 + x1): the four cutpoints and the two weights, and their standard errors.
ESTIMATES = np.array([-2.9594, -0.7009, 0.4170, 2.0096, 0.9845, -0.7109])
ERRORS = np.array([0.1708, 0.0944, 0.0915, 0.1242, 0.0877, 0.0845])


@pytest.mark.parametrize(("p", "tau_p"), [(0.3, 0.01), (-6.0, 2.0), (9.0, 0.5), (1.0, 30.0)])
def test_moments_match_quadrature(p, tau_p):
    likelihood = bs.models.Ordinal([0.2, 3.0], [0.1, 0.4, 0.3, 0.2])
    z = p + np.sqrt(tau_p) * np.linspace(-10, 10, 20_001)
    cumulative = expit(np.array([-np.inf, -0.2, 0, 3, np.inf])[:, None] - z)
    for k, chance in enumerate(np.diff(cumulative, axis=0)):
        own = likelihood.log_density(np.eye(4)[k], [z[9000:11000]])
        assert_allclose(own, np.log(chance[9000:11000]), atol=1e-7)
        mass = chance * stats.norm.pdf(z, p, np.sqrt(tau_p)) * (z[1] - z[0])
        mean = np.average(z, weights=mass)
        variance = np.average((z - mean) ** 2, weights=mass)
        expected = np.log(mass.sum()), (mean - p) / tau_p, (1 - variance / tau_p) / tau_p
        found = likelihood.moments(*np.array([[k], [p], [tau_p]]))
        assert_allclose(np.ravel(found), expected, atol=2e-3)


@pytest.mark.parametrize(
    "options",
    [{}, {"engine": "gamp"}, {"engine": "ep"}, {"engine": "gamp", "tuning": "em"}],
    ids=str,
)
def test_it_agrees_with_clm(options):
    model = bs.GAMPClassifier(likelihood="ordinal", **options).fit(X, Y)
    assert model.get_support(indices=True).tolist() == [0, 1]
    found = np.append(model.cutpoints_, model.coef_[0, :2])
    assert_allclose((found - ESTIMATES) / ERRORS, 0, atol=1 / 3)
    table = model.summary(ratios=True)
    assert len(table) == X.shape[1]
    assert_allclose(table["odds_ratio"], np.exp(model.coef_[0]))
    assert_allclose(model.coef_std_[0, :2], ERRORS[4:], rtol=0.2)
    cumulative = expit(ESTIMATES[:4] - (X[:, :2] @ ESTIMATES[4:])[:, None])
    assert np.abs(model.predict_proba(X).cumsum(axis=1)[:, :4] - cumulative).mean() < 0.01


def test_the_order_is_a_categoricals_and_is_saved(tmp_path):
    names = ["never", "seldom", "at times", "often", "always"]
    y = pd.Series(pd.Categorical.from_codes(Y, [*names, "unused"], ordered=True))
    by_number, by_name = (bs.GAMPClassifier(likelihood="ordinal").fit(X, each) for each in (Y, y))
    bs.save(by_name, tmp_path / "model.npz")
    loaded = bs.load(tmp_path / "model.npz")
    assert loaded.classes_.tolist() == names
    assert_array_equal(loaded.predict_proba(X), by_number.predict_proba(X))
    assert_array_equal(loaded.predict(X), np.array(names)[by_number.predict(X)])
    with pytest.warns(bs.io.DataWarning, match="alphabetical order: always < at times"):
        bs.GAMPClassifier(likelihood="ordinal", engine="gamp").fit(X[:, 2:], y.astype(str))


def test_three_levels_in_groups():
    rng, groups = np.random.default_rng(1), np.arange(600) // 15
    effects = rng.normal(size=40)
    y = np.digitize(X[:, 0] + effects[groups] + rng.logistic(size=600), [-1, 1])
    model = bs.GAMPClassifier(likelihood="ordinal").fit(X, y, groups=groups)
    assert model.group_scale_["group"] == pytest.approx(effects.std(), abs=0.3)
    assert np.diff(model.cutpoints_) == pytest.approx([2], abs=0.3)


def test_what_cannot_be_ordered_is_refused():
    with pytest.raises(ValueError, match="at least three ordered levels"):
        bs.GAMPClassifier(likelihood="ordinal").fit(X, Y > 1)
    with pytest.raises(bs.UnsupportedModel, match="Use GAMPClassifier"):
        bs.GAMPRegressor(likelihood="ordinal").fit(X, Y)
