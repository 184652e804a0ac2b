"""The table of odds and rate ratios, against maximum likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression

import bayes_sparse as bs

LIMITS = ["odds_ratio", "lower", "upper"]


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(60, 10, 800), "sex": rng.choice(["f", "m"], 800)})
    X["arm"] = rng.choice(["high", "low", "placebo"], 800)
    score = 0.05 * (X["age"] - 60) + 0.8 * (X["sex"] == "m") - 1.0 * (X["arm"] == "high")
    return X, np.where(rng.random(800) < special.expit(score), "ill", "well")


@pytest.mark.filterwarnings("ignore:Several different sets")
@pytest.mark.parametrize("engine", ["gibbs", "ep"])
def test_odds_ratios_match_walds(trial, engine):
    X, y = trial
    model = bs.GAMPClassifier(likelihood="logistic", engine=engine, always_include=list(X))
    model.set_params(tol=0.01 if engine == "gibbs" else None)  # A quantile needs many draws.
    reference = {"arm": "placebo", "sex": "m"}
    table = model.fit(X, y).summary(ratios=True, reference=reference, positive="ill")
    assert table["level"].tolist()[1:] == ["f", "high", "low", "placebo"]
    assert table[LIMITS].iloc[-1].tolist() == [1, 1, 1]

    Z = np.column_stack([X["age"], X["sex"] == "f", X["arm"] == "high", X["arm"] == "low"])
    peer = LogisticRegression(C=1e9, solver="newton-cholesky").fit(Z, y == "ill")
    Z, p = np.column_stack([Z, np.ones(800)]), peer.predict_proba(Z)[:, 1]
    error = np.sqrt(np.diag(np.linalg.inv((Z.T * p * (1 - p)) @ Z)))[:4, None]
    wald = peer.coef_.T + error * [0, -1.96, 1.96]
    for columns in (LIMITS, [f"{name}_if_included" for name in LIMITS]):
        assert np.abs((np.log(table[columns][:4].to_numpy()) - wald) / error).max() < 0.4


@pytest.mark.parametrize("engine", ["gibbs", "gamp"])
def test_a_doubtful_feature_has_a_rate_ratio_given_that_it_is_in(engine):
    x, y = np.repeat([0.0, 1], 100), np.r_[np.resize([1, 2, 3], 100), np.resize([1, 2, 3, 4], 100)]
    model = bs.GAMPRegressor(likelihood="poisson", engine=engine).fit(x[:, None], y)
    row = model.summary(ratios=True).iloc[0]
    assert 0.1 < row["inclusion_probability"] < 0.9
    assert row["rate_ratio"] == pytest.approx(np.exp(model.coef_[0]))
    assert row["lower"] == 1 < row["rate_ratio"] < row["rate_ratio_if_included"]
    assert row["rate_ratio_if_included"] == pytest.approx(250 / 199, rel=0.03)


def test_several_classes_are_compared_with_the_first():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 2))
    y = (np.outer(X[:, 0], [1, 2, 0]) + rng.gumbel(size=(500, 3))).argmax(axis=1)
    table = bs.GAMPClassifier().fit(X, y).summary(ratios=True).loc[0]
    assert table["class"].tolist() == [1, 2]
    assert np.all((table["lower"] < np.exp([1, -1])) & (np.exp([1, -1]) < table["upper"]))
    assert np.all(table["upper"] < 2.5 * table["lower"])


def test_errors_name_the_fix(trial):
    X, y = trial[0][:100], trial[1][:100]
    with pytest.raises(ValueError, match=r"probit.*likelihood='logistic'"):
        bs.GAMPClassifier().fit(X, y).summary(ratios=True)
    with pytest.raises(ValueError, match="likelihood='poisson'"):
        bs.GAMPRegressor().fit(X[["sex"]], X["age"]).summary(ratios=True)
    model = bs.GAMPClassifier(likelihood="logistic").fit(X, y)
    for options, words in [
        ({"reference": {"arm": "none"}}, "no level 'none'.*'placebo'"),
        ({"reference": {"age": 60}}, "'age', which is not a category"),
        ({"positive": "dead"}, r"\['ill', 'well'\]"),
        ({"positive": "ill", "ratios": False}, "ratios=True"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.summary(**{"ratios": True} | options)
