"""The option `smooth`, and the warning that asks for it."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special

import bayes_sparse as bs
from bayes_sparse import models as m
from bayes_sparse.features.curves import Curve


def study(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (rows, 4)), columns=["dose", "age", "noise", "wave"])
    X["arm"] = rng.choice(["a", "b", "c"], rows)
    return X, X["dose"] ** 2 + X["age"] + np.sin(3 * X["wave"]), rng


@pytest.fixture(scope="module")
def fitted():
    X, mean, rng = study()
    y = mean + 0.5 * rng.normal(size=len(X))
    return bs.GAMPRegressor(smooth="all").fit(X, y), X, y


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_the_basis_is_orthogonal_to_the_line_and_straight_outside(unit):
    rng = np.random.default_rng(0)
    x, weight = unit * (1000 + rng.lognormal(size=300)), rng.uniform(0, 2, 300)
    curve = Curve.learn(0, x, weight)
    basis, share = curve.basis(x), weight / weight.sum()
    line = np.array([np.ones(300), (x - x.mean()) / x.std()])
    np.testing.assert_allclose((line * share) @ basis, 0, atol=1e-9)
    assert share @ (basis**2).sum(axis=1) == pytest.approx(1)
    beyond = curve.basis(x.max() + x.std() * np.arange(4))
    np.testing.assert_allclose(np.diff(beyond, 2, axis=0), 0, atol=1e-9)


def test_curves_are_found_and_noise_is_not(fitted):
    model, *_ = fitted
    assert model.get_feature_names_out().tolist() == ["dose", "age", "wave"]
    assert (model.curve_probability_ > 0.5).tolist() == [True, False, False, True, False]
    table = model.summary()
    assert table.loc["dose", ["inclusion_probability", "curve_probability"]].tolist() == [1, 1]
    assert table.loc["age", "mean"] == model.coef_[1] == pytest.approx(1, abs=0.07)
    assert sorted(members.tolist() for members in model.credible_sets_) == [[0], [1], [3]]
    X, mean, _ = study(seed=1)
    assert np.std(model.predict(X) - mean) < 0.15


def test_the_band_holds_the_true_curve(fitted):
    model, X, _ = fitted
    curve = model.curve("wave")
    truth = np.sin(3 * curve.index) - np.sin(3 * X["wave"]).mean()
    assert np.mean((curve["lower"] <= truth) & (truth <= curve["upper"])) > 0.8
    assert (curve["upper"] - curve["lower"]).median() < 0.4
    ax = bs.plot.curve(model, "wave")
    np.testing.assert_array_equal(ax.lines[-1].get_ydata(), curve["mean"])
    assert ax.get_xlabel() == "wave"
    plt.close(ax.figure)
    with pytest.raises(ValueError, match="'arm' is not a number"):
        model.curve("arm")


def test_a_model_with_curves_is_saved_whole(fitted, tmp_path):
    model, X, _ = fitted
    bs.save(model, tmp_path / "model")
    loaded = bs.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())
    pd.testing.assert_frame_equal(loaded.curve("dose"), model.curve("dose"))


def test_a_curve_stands_beside_a_gap_indicator():
    X, _, rng = study(300)
    is_gap = rng.random(300) < 0.2
    y = np.where(is_gap, 3, X["dose"] ** 2) + 0.5 * rng.normal(size=300)
    with pytest.warns(bs.io.DataWarning, match="Filled gaps"):
        model = bs.GAMPRegressor(smooth=["dose"]).fit(X.assign(dose=X["dose"].mask(is_gap)), y)
    table = model.summary()
    assert table.loc["dose", "curve_probability"] == 1
    assert table.loc["dose (missing)", "mean"] == pytest.approx(3, abs=0.3)
    assert model.get_feature_names_out().tolist() == ["dose"]


@pytest.mark.slow
def test_curves_agree_with_numpyros_mcmc():
    X, _, rng = study(100)
    X, y = X[["dose", "noise"]], X["dose"] ** 2 + rng.normal(size=100)
    model = bs.GAMPRegressor(smooth=["dose"]).fit(X, y)
    assert model.validate(X, y).verdict == "pass"
    assert "dose (curve 0)" in model.to_arviz(10).posterior["feature"]


@pytest.mark.parametrize("kind", ["two classes", "three classes", "ovr", "counts"])
def test_a_feature_whose_effect_has_no_slope(kind):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (300, 3))
    latent = X[:, 1] ** 2 + rng.normal(size=300)
    y = {"two classes": latent > 1, "counts": rng.poisson(np.exp(X[:, 1] ** 2 / 2))}.get(
        kind, np.where(latent > 1.5, 2, rng.integers(2, size=300))
    )
    model = bs.GAMPClassifier(multiclass="ovr" if kind == "ovr" else "auto")
    model = bs.GAMPRegressor(likelihood="poisson") if kind == "counts" else model
    with pytest.warns(bs.ApproximationWarning, match=r"effect of 1 is curved.*smooth=\[1\]"):
        model.fit(X, y)
    model.set_params(smooth=[1]).fit(X, y)
    assert model.get_support(indices=True).tolist() == [1]
    effect = model.curve(1, label=2)["mean"].to_numpy()
    assert min(effect[[0, -1]]) > effect[100] + 1


@pytest.mark.filterwarnings("ignore:EP weighs the columns")
@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({"engine": "gamp"}, sparse.csr_array),
        ({"engine": "ep", "always_include": [0]}, np.array),
        ({"prior": m.BernoulliGaussian(np.array([0.1, 0.5, 0.2, 0.5]))}, np.array),
        ({"prior": "laplace", "mode": "max-sum"}, np.array),
    ],
)
def test_curves_with_other_options(fitted, options, form):
    _, X, y = fitted
    X = X.to_numpy()[:, :4].astype(float)
    model = bs.GAMPRegressor(smooth=[0, 3], **options).fit(form(X), y)
    assert np.std(model.predict(form(X)) - y) < 0.55
    curve = model.curve(0)
    assert np.std(curve["mean"] - curve.index**2) < 0.15


def test_linear_data_seldom_get_the_warning():
    rng, count = np.random.default_rng(0), 0
    for trial in range(90):
        X = rng.lognormal(0, 0.7, (300, 12)) if trial % 2 else rng.normal(size=(300, 12))
        z = X[:, 0] - X[:, 1]
        if trial % 3:
            model = bs.GAMPClassifier(likelihood="logistic", engine="gamp", calibrate=False)
            y = rng.random(300) < special.expit(z - 3.5 * (trial % 3 - 1))
        else:
            model, y = bs.GAMPRegressor(engine="gamp"), z + X[:, 2] * rng.normal(size=300)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bs.ApproximationWarning)
            count += any("is curved" in doubt for doubt in model.fit(X, y).doubts_)
    assert count <= 3


@pytest.mark.parametrize(
    ("smooth", "words"),
    [(["arm"], "'arm', which is not a number"), ("Dose", "'Dose', which is neither a column")],
)
def test_a_feature_that_cannot_have_a_curve_is_named(fitted, smooth, words):
    with pytest.raises(ValueError, match=words):
        bs.GAMPRegressor(smooth=smooth).fit(*fitted[1:])
