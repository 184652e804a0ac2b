"""Products of pairs: found where they are planted, and not elsewhere."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bayes_sparse as bs
from bayes_sparse.fitting import interactions


def planted(seed=0, n=1000, p=100, size=0.4):
    """Pairs with two parts, one part and no part among the main effects."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    pairs = X[:, 0] * X[:, 1] - X[:, 2] * X[:, 5] + X[:, 6] * X[:, 7]
    return X, X[:, :3].sum(axis=1) + size * pairs + rng.normal(size=n)


def pairs_of(model):
    inclusion = model.summary()["inclusion_probability"]
    return sorted({name for name in inclusion.index[inclusion > 0.5] if ":" in str(name)})


@pytest.mark.parametrize("engine", ["auto", "gamp"])
def test_planted_pairs_are_found_without_building_them_all(engine):
    X, y = planted()
    model = bs.GAMPRegressor(interactions="all", engine=engine).fit(X, y)
    assert pairs_of(model) == ["0:1", "2:5", "6:7"]
    assert_allclose(model.summary().loc[["0:1", "2:5", "6:7"], "mean"], [0.4, -0.4, 0.4], atol=0.1)
    assert len(model.summary()) == 100 + interactions.MOST_PRODUCTS
    assert model.get_support(indices=True).tolist() == [0, 1, 2, 5, 6, 7]
    new, truth = planted(1)
    assert np.std(truth - model.predict(new)) < 1.06


@pytest.mark.filterwarnings("ignore:The effect of")
def test_additive_data_select_none():
    fits = (bs.GAMPRegressor(interactions="all").fit(*planted(k, 300, 30, 0)) for k in range(10))
    assert sum(bool(pairs_of(model)) for model in fits) <= 1


def test_a_pair_is_likelier_when_its_parts_are_in():
    X, y = planted(p=30, size=0)
    table = bs.GAMPRegressor(interactions="all").fit(X, y).summary()["inclusion_probability"][30:]
    parts_in = [sum(int(j) < 3 for j in name.split(":")) for name in table.index]
    assert np.all(np.diff(table.groupby(parts_in).median()) > 0)


def test_a_search_that_cannot_cover_all_pairs_says_which(monkeypatch):
    monkeypatch.setattr(interactions, "MOST_WORK", 3 * 20 * 1000)
    X, y = planted(p=20)
    with pytest.warns(bs.io.DataWarning, match="each of the 3 strongest features"):
        model = bs.GAMPRegressor(interactions="all").fit(sparse.csr_array(X), y)
    assert pairs_of(model) == ["0:1", "2:5"]
    assert pairs_of(model.set_params(interactions=["6:7"]).fit(X, y)) == ["6:7"]


def trial(n=1200):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.normal(60, 10, n), "arm": rng.choice(["control", "drug"], n)})
    X["site"], X["dose"] = rng.choice(list("abc"), n), rng.uniform(0, 5, n)
    return X, 0.1 * (X["age"] - 60) * (X["arm"] == "drug"), rng


def test_named_pairs_have_the_weights_of_least_squares_and_are_saved(tmp_path):
    X, score, rng = trial()
    y = score + (X["site"] == "b") * X["dose"] + rng.normal(size=len(X))
    pairs = [("age", "arm"), "dose:site", ("age", "dose")]
    model = bs.GAMPRegressor(interactions=pairs, smooth=["dose"], always_include=["arm"])
    bs.save(model.fit(X, y, groups=np.arange(len(y)) // 40), tmp_path / "model.npz")
    loaded = bs.load(tmp_path / "model.npz")
    assert pairs_of(loaded) == ["age:arm", "dose:site"]
    assert_array_equal(loaded.predict(X), model.predict(X))
    table, drug, b = loaded.summary(), X["arm"] == "drug", X["site"] == "b"
    design = np.column_stack(
        [0 * y + 1, X["age"], drug, b, X["dose"], b * X["dose"], drug * X["age"]]
    )
    row = table.loc["age:arm"]
    assert row["level"] == "drug"
    assert row["mean"] == pytest.approx(np.linalg.lstsq(design, y)[0][-1], abs=row["sd"] / 3)
    assert table.loc["dose:site", "level"].tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("kind", ["logistic", "ordinal", "multinomial", "poisson", "cox"])
def test_every_likelihood_has_pairs_and_their_ratios(kind):
    X, score, rng = trial()
    noisy = score + rng.logistic(size=len(X))
    if kind == "cox":
        model = bs.GAMPSurvival()
        y = pd.DataFrame({"time": rng.exponential(np.exp(-score)), "event": 1})
    elif kind == "poisson":
        model, y = bs.GAMPRegressor(likelihood=kind), rng.poisson(np.exp(score))
    elif kind == "multinomial":
        model = bs.GAMPClassifier(likelihood=kind)
        y = (np.outer(score, [0, 0, 1]) + rng.gumbel(size=(len(X), 3))).argmax(axis=1)
    else:
        model = bs.GAMPClassifier(likelihood=kind)
        y = np.digitize(noisy, [0] if kind == "logistic" else [-1, 1])
    model.set_params(interactions="all").fit(X, y)
    assert pairs_of(model) == ["age:arm"]
    ratio = model.summary(0.99, ratios=True).loc[["age:arm"]].iloc[-1]
    assert 1 < ratio["lower"] < np.exp(0.1) < ratio["upper"]


@pytest.mark.parametrize(
    "options",
    [{"prior": "horseshoe"}, {"prior": "laplace", "mode": "max-sum"}, {"background": True}],
    ids=str,
)
def test_other_priors_have_pairs(options):
    X, y = planted(p=8)
    model = bs.GAMPRegressor(interactions="all", **options).fit(X, y)
    assert model.summary().loc["6:7", "mean"] == pytest.approx(0.4, abs=0.1)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ([("age", "sex")], "interactions has 'sex', which is neither a column name"),
        (["age", "arm"], "a list of pairs"),
        ("every", "a list of pairs"),
        (["age:age"], "with itself"),
        (["age:one"], "'one', which is constant"),
    ],
)
def test_bad_pairs_are_refused(pairs, message):
    X, score, _ = trial(100)
    with pytest.raises(ValueError, match=message):
        bs.GAMPRegressor(interactions=pairs).fit(X.assign(one=1.0), score)


def test_sums_of_rows_cannot_show_pairs():
    X, y = planted(p=8)
    with pytest.raises(bs.UnsupportedModel, match="or fit the rows"):
        bs.GAMPRegressor(interactions="all").fit_statistics(X.T @ X, X.T @ y, y @ y, len(y))


def test_products_of_rare_features_do_not_stand_in_for_them():
    rng = np.random.default_rng(0)
    X = np.eye(40)[rng.integers(40, size=600)][:, :30] * rng.uniform(0.5, 1.5, (600, 1))
    model = bs.GAMPRegressor(interactions="all").fit(X, 4 * X[:, :3].sum(1) + rng.normal(size=600))
    assert model.inclusion_probability_[:3].min() > 0.99
