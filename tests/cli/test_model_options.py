"""Interactions, slopes, ordered classes, kinship and a background, from the shell."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_sparse as bs

N = 200
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(N, 4)).round(3), columns=list("abcd"))
NOISE = RNG.normal(size=N) / 2


@pytest.mark.parametrize("asked", ["all", "a:b,c:d"])
def test_a_pair_is_listed_after_the_features(run, asked):
    y = X["a"] * X["b"] + X["a"] + NOISE
    X.assign(amount=y, ill=y > 0).to_csv("t.csv", index=False)
    table = run(
        f"select t.csv --label amount --ignore ill --interactions {asked} --report r --cv 0"
    ).table
    assert table["feature"].iloc[-1] == "a:b" and "c:d" not in set(table["feature"])
    assert table["weight"].iloc[-1] == pytest.approx(1, abs=0.15)
    ratios = run(f"select t.csv --label ill --ignore amount --interactions {asked} --ratios").table
    assert ratios["feature"].iloc[-1] == "a:b"
    assert "age:dose" in run("select t.csv --label amount --interactions a", status=1).err


def test_each_group_gets_its_slope(run):
    ward = np.arange(N) % 8
    y = (ward - 3.5) * X["a"] + NOISE
    X.assign(label=y, ward=ward).to_csv("t.csv", index=False)
    run("fit t.csv --groups ward --slopes a -o m")
    assert np.std(run("predict m t.csv").table["prediction"] - y) < 0.6


@pytest.mark.parametrize(
    ("classes", "order"), [(["low", "mid", "high"], "--order low,mid,high"), ([0.5, 2, 10.5], "")]
)
def test_ordered_classes_keep_their_order(run, classes, order):
    y = np.array(classes)[np.digitize(X["a"] + NOISE, [-0.5, 0.5])]
    X.assign(label=y).to_csv("t.csv", index=False)
    facts = run(f"fit t.csv --likelihood ordinal {order} --cv 2 --json -o m").json
    assert facts["classes"] == list(map(str, classes)) and facts["held_out_accuracy"] > 0.6
    assert run("select m").table["weight"].item() > 1
    assert "lacks" in run("fit t.csv --likelihood ordinal --order a,b -o m", status=1).err


def test_a_kinship_is_matched_by_id_in_training_in_folds_and_in_new_rows(run):
    family, ids = np.arange(N) % 40, [f"p{i}" for i in range(N)]
    K = pd.DataFrame(0.9 * (family[:, None] == family) + 0.1 * np.eye(N), ids, ids)
    table = X.assign(id=ids, label=(X["a"] + 2 * RNG.normal(size=40)[family] + NOISE).round(3))
    train, new = table[:160], table[160:]
    train.to_csv("train.csv", index=False)
    new.to_csv("new.csv", index=False)
    K.iloc[::-1, ::-1].to_csv("k.csv")
    np.savetxt("new.txt", K.iloc[160:, :160])
    assert run("fit train.csv --kinship k.csv -o m --cv 3 --json").json["held_out_r2"] > 0.7
    model = bs.GAMPRegressor().fit(X[:160], train["label"], kinship=K.iloc[:160, :160])
    expected = model.predict(X[160:], kinship=K.iloc[160:, :160])
    for name in ("k.csv", "new.txt"):
        assert_allclose(
            run(f"predict m new.csv --kinship {name}").table["prediction"], expected, atol=0.05
        )
    assert "unrelated" in run("predict m new.csv").err
    assert "shape" in run("fit train.csv --kinship new.txt -o m", status=1).err


@pytest.mark.parametrize(("flag", "is_on"), [("--background", True), ("--background no", False)])
def test_a_background_can_be_asked_for(run, flag, is_on):
    X.assign(label=X["a"] + NOISE).to_csv("t.csv", index=False)
    run(f"fit t.csv {flag} -o m")
    assert (bs.load("m").background_share_ > 0) == is_on


@pytest.mark.parametrize(("old", "new"), [("{}", "{}.0"), ("{}", "00{}"), ("00{}", "{}")])
def test_a_known_group_is_found_in_any_spelling(run, old, new):
    ward = np.arange(N) % 8 + 1
    for name, form in (("old.csv", old), ("new.csv", new)):
        X.assign(label=ward + NOISE, ward=list(map(form.format, ward))).to_csv(name, index=False)
    run("fit old.csv --groups ward -o m")
    assert_allclose(run("predict m new.csv").table["prediction"], ward, atol=0.5)
