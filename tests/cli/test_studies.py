"""Survival, groups, curves, weights, ratios and published summaries, from the shell."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_sparse as bs
from bayes_sparse.cli import evaluation
from bayes_sparse.cli.selection import Rule, left_out

FOLLOW_UP = "--time days --event status=dead"


@pytest.fixture
def trial(run):
    """The features and the follow-up of trial.csv. Only `age` and `arm` change the hazard."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)).round(3), columns=["age", "u", "v"])
    X["arm"] = rng.choice(["a", "b", "c"], 300)
    entry, seen = rng.integers(0, 20, 300), rng.uniform(50, 300, 300)
    wait = rng.exponential(100 / np.exp(0.8 * X["age"] - (X["arm"] == "c")))
    y = pd.DataFrame({"time": entry + np.ceil(np.minimum(wait, seen)), "event": wait < seen})
    y = y.assign(entry=entry, strata=rng.choice(["east", "west"], 300))
    more = {"days": y["time"], "joined": entry, "site": y["strata"]}
    X.assign(**more, status=np.where(y["event"], "dead", "alive")).to_csv("trial.csv", index=False)
    return X, y


def page(path):
    return html.unescape(Path(path).read_text("utf-8"))


def test_survival_is_fitted_predicted_and_scored_as_in_python(run, trial):
    X, y = trial
    facts = run(f"fit trial.csv {FOLLOW_UP} --entry joined --strata site -o m --json").json
    assert (facts["n_events"], facts["n_selected"]) == (y["event"].sum(), 2)
    model = bs.GAMPSurvival().fit(X, y)
    X.assign(site=y["strata"]).to_csv("new.csv", index=False)
    predicted = run("predict m new.csv --times 30,90 --interval 0.9").table
    assert_allclose(predicted["prediction"], model.predict(X), atol=1e-9)
    expected = model.predict_survival(X, [30, 90], strata=y["strata"])
    assert_allclose(predicted[["survival_30", "survival_90"]], expected, atol=1e-9)
    band = model.predict_survival_interval(X, 90, 0.9, strata=y["strata"])[:, 0]
    assert_allclose(predicted[["lower_90", "upper_90"]], band, atol=1e-9)
    assert run("evaluate m trial.csv --json").json["concordance"] == pytest.approx(
        model.score(X, y)
    )
    ratios = run("select m --ratios --reference arm=c").table.set_index("feature")
    expected = model.summary(ratios=True, reference={"arm": "c"}).loc[ratios.index.unique()]
    assert_allclose(ratios["hazard_ratio"], expected["hazard_ratio"], atol=1e-9)
    X.to_csv("new.csv", index=False)
    assert "--strata" in run("predict m new.csv --times 30", status=1).err


def test_a_survival_report_describes_this_fit(run, trial):
    options = "--entry joined --strata site --engine gamp --fdr 0.1 --cv 2 --report r.html"
    run(f"select trial.csv {FOLLOW_UP} {options}")
    told = ["Hazard ratios", "Calibration: the risk", "Cox model", f"{trial[1].event.sum()} events"]
    told += [
        "from its 'joined'",
        "Each 'site'",
        "not checked by sampling",
        "rate of 0.1",
        "2 folds",
    ]
    assert [text for text in told if text not in page("r.html")] == []


def test_observed_risks_are_kaplan_and_meiers():
    y = np.rec.fromarrays([[1.0, 2, 3, 4, 5], [True, False, True, True, False]], names="time,event")
    predicted, observed, _, high = evaluation.risks_by_group(y, np.full(5, 0.4), 3.5)[:, 0]
    assert (predicted, observed) == pytest.approx((0.4, 1 - 4 / 5 * 2 / 3))
    assert high - observed == pytest.approx(1.6449 * 8 / 15 * np.sqrt(1 / 20 + 1 / 6), 1e-4)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--time days --event status", "--event status=VALUE"),
        ("--time days --event status=died", "'alive', 'dead'"),
        ("--time days", "--event"),
        ("--time age --event status=dead", "negative"),
        ("--label days --strata site", "--time and --event"),
        (f"{FOLLOW_UP} --likelihood poisson", "Leave out"),
        (f"{FOLLOW_UP} --engine ep", "--engine gamp"),
        (f"{FOLLOW_UP} --smooth height", "--smooth"),
        (f"{FOLLOW_UP} --weighting relative", "--weights"),
    ],
)
def test_a_wrong_request_gets_advice_in_the_shells_terms(run, trial, options, advice):
    assert advice in run(f"fit trial.csv {options} -o m", status=1).err


def test_crossed_groups_curves_and_weights_are_pythons(run):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(240, 3)).round(3), columns=["dose", "u", "v"])
    groups = pd.DataFrame({"patient": np.arange(240) % 30, "nurse": rng.integers(8, size=240)})
    shifts = rng.normal(size=30)[groups["patient"]] + rng.normal(size=8)[groups["nurse"]]
    y = (np.cos(2 * X["dose"]) + shifts + rng.normal(0, 0.3, 240)).round(3)
    weight, groups = rng.uniform(800, 1200, 240).round(), "g" + groups.astype(str)
    X.assign(**groups, pain=y, w=weight).to_csv("t.csv", index=False)
    options = "--groups patient --groups nurse --smooth dose --weights w --weighting relative"
    facts = run(f"fit t.csv --label pain {options} -o m --report r.html --cv 0 --json").json
    model = bs.GAMPRegressor(smooth=["dose"], weighting="relative")
    model.fit(X, y, sample_weight=weight, groups=groups)
    assert facts["group_scale"] == pytest.approx(model.group_scale_)
    assert_allclose(run("predict m t.csv").table["prediction"], model.predict(X, groups=groups))
    told = ["30 values of 'patient'", "8 values of 'nurse'", "What dose adds", "relative weights"]
    assert [text for text in told if text not in page("r.html")] == []


def test_odds_ratios_are_of_the_class_that_is_named(run, samples):
    options = "--ratios --positive normal --set calibrate=false --report r.html --cv 0"
    ratios = run(f"select train.csv --label diagnosis {options}").table.set_index("feature")
    assert ratios.loc["g0", "upper"] < 1 < ratios.loc["g1", "lower"]
    assert "odds are of normal" in page("r.html") and "logistic regression" in page("r.html")
    assert "calibrate=false" not in page("r.html")
    run("fit train.csv --label diagnosis --engine gamp -o m --report r.html --cv 0")
    assert "--set calibrate=false" in page("r.html")
    assert "--likelihood logistic" in run("select m --ratios", status=1).err


def test_three_classes_have_ratios_beside_a_curve(run, samples):
    train = samples[0].assign(diagnosis=pd.qcut(samples[0]["g0"] + samples[0]["g2"], 3, [*"abc"]))
    train.drop(columns="g2").to_csv("t.csv", index=False)
    table = run("select t.csv --label diagnosis --engine gamp --smooth g0 --ratios --top 1").table
    assert table["class"].tolist() == ["b", "c"] and table["odds_ratio"].is_monotonic_increasing


def test_the_methods_do_not_take_a_test_file_for_the_study(run, samples):
    run("fit train.csv --engine gamp -o m")
    run("evaluate m test.csv --report r.html")
    assert "to 8 features by a Bayesian probit" in page("r.html")


def test_a_probable_feature_that_is_left_out_is_explained():
    X = np.random.default_rng(0).normal(size=(50, 2))
    fitted = bs.GAMPRegressor(engine="gamp").fit(X, X[:, 0] + np.cos(np.arange(50)) / 3)
    assert left_out(fitted, Rule()) == ""
    fitted.discovery_probability_[0] = 0.4
    assert "above 0.5, 1 did not" in left_out(fitted, Rule())


def test_a_flipped_variant_is_numbered_as_in_the_table(run):
    correlation = 0.95 ** np.abs(np.arange(30)[:, None] - np.arange(30))
    z = 9 * correlation[10] * np.where(np.arange(30) == 12, -1, 1)
    np.savez("z.npz", z=z, ld=correlation, n=5000)
    result = run("summaries z.npz --top 1")
    assert "variant '13' has" in result.err and result.table["feature"].tolist() == [11]


def test_summaries_are_read_in_each_form(run, samples):
    X = samples[0].filter(like="g").drop(columns="diagnosis")
    X, y = X - X.mean(), X["g0"] - X["g3"] + np.random.default_rng(1).normal(size=120)
    r, y = X.corrwith(y), y - y.mean()
    z = r * np.sqrt(118 / (1 - r**2))
    z[::-1].rename("Z").to_csv("z.csv", index_label="SNP")
    pd.DataFrame({"beta": 0.2 * z, "se": 0.2}).to_csv("beta.tsv", sep="\t", index_label="rsid")
    X.corr().to_csv("ld.csv")
    np.savetxt("ld.txt", X.corr())
    np.savez("sums.npz", XtX=X.T @ X, Xty=X.T @ y, yty=y @ y, n=120)
    expected = bs.GAMPRegressor().fit_z_scores(z, X.corr(), 120).summary()["mean"]
    for files in ("z.csv --correlation ld.csv", "beta.tsv --correlation ld.txt --report r.html"):
        found = run(f"summaries {files} --n 120").table.set_index("feature")["weight"]
        assert_allclose(found.sort_index(), expected[["g0", "g3"]], atol=0.01)
    assert "120 samples, of which we had the z-scores" in page("r.html")
    weights = run("summaries sums.npz").table.sort_values("feature")["weight"]
    assert_allclose(weights, np.linalg.lstsq(X[["g0", "g3"]], y)[0], atol=0.05)
    assert "on the scale of z" in run("summaries z.csv --correlation ld.csv").err
    assert "--correlation" in run("summaries z.csv --n 120", status=1).err
