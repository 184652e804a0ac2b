"""A fit in a notebook, in a paragraph of methods, and on the report's page."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import bayes_sparse as bs
from bayes_sparse.cli import main
from bayes_sparse.diagnostics.pipelines import named

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(300, 6)), columns=["<b>", "dose", "twin", "c", "d", "e"])
X["twin"] = X["dose"] + 0.01 * RNG.normal(size=300)
X["smokes"] = (RNG.random(300) < 0.3) * 1
X["age"] = 50 + 10 * RNG.normal(size=300)
Y = X["<b>"] + X["dose"] + 2 * X["smokes"] + X["age"] / 10 + RNG.normal(size=300)


def cells(html, feature):
    row = re.search(rf"<tr><td[^>]*>{feature}</td>.*?</tr>", html)[0]
    return re.findall(r"<td[^>]*>(.*?)</td>", row)


def test_a_fitted_estimator_shows_its_results():
    assert "Leading features" not in bs.GAMPRegressor()._repr_html_()
    estimator = bs.GAMPRegressor().fit(X, Y)
    html = estimator._repr_mimebundle_()["text/html"]
    assert html == estimator._repr_html_() and "<b>" not in html
    assert cells(html, "smokes")[1:3] == ["1", f"{estimator.coef_[6]:.3g}"]
    assert re.search(r"(dose|twin) \(0\.\d\d\), (dose|twin) \(0\.\d\d\)", html)
    told = ["linear regression", "<dd>300</dd>", "by itself: ", "met the stopping rule"]
    assert [text for text in told if text not in html] == []


def test_the_display_has_the_doubts():
    with pytest.warns(bs.ApproximationWarning):
        estimator = bs.GAMPRegressor(engine="gibbs", max_iter=8).fit(X, Y)
    assert "did not converge" in estimator._repr_html_()
    assert "did not meet the stopping rule" in estimator.methods()


def test_the_methods_state_the_prior_that_was_used():
    text = bs.GAMPRegressor().fit(X, Y).methods("pressure")
    assert text.startswith(
        "We related 'pressure' to 8 features in 300 samples by a Bayesian linear"
    )
    assert "Beta(1, 2.67)" in text and "from 3 standard errors" in text
    assert "background" not in text
    fixed = bs.GAMPRegressor(bs.models.BernoulliGaussian(0.5, 1.0)).fit(X, Y).methods()
    assert "fixed in advance" in fixed and "Beta" not in fixed


def test_a_background_is_shown_with_its_interval():
    estimator = bs.GAMPRegressor(background=True).fit(X, Y)
    low, high = estimator.background_share_interval_
    share = f"{estimator.background_share_:.1%} (95% interval {low:.1%} to {high:.1%})"
    assert share in estimator.methods() and share in estimator._repr_html_()


def test_a_pipeline_of_text_names_words():
    words = np.array(["plot", "cast", "score", "scene", "film", "story"])
    y = np.arange(120) % 2
    texts = [" ".join([*RNG.choice(words, 5), "superb" * (k & (RNG.random() < 0.8))]) for k in y]
    pipeline = make_pipeline(TfidfVectorizer(), bs.GAMPClassifier()).fit(texts, y)
    for draw in (bs.plot.inclusion, bs.plot.weights):
        assert draw(pipeline, ax=Figure().subplots()).get_yticklabels()[0].get_text() == "superb"
    assert named(pipeline).summary()["inclusion_probability"].idxmax() == "superb"
    assert not hasattr(pipeline[-1], "feature_names_in_")


def test_the_report_names_the_outcome_and_plots_what_its_table_has(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(sick=np.where(Y > 7, "yes", "no")).to_csv("t.csv", index=False)
    assert main(["select", "t.csv", "--label", "sick", "--cv", "2", "--report", "r.html"]) == 0
    html = (tmp_path / "r.html").read_text("utf-8")
    assert "<dt>outcome</dt><dd>sick</dd>" in html and "@media print" in html
    assert f"commonest class</dt><dd>{np.mean(Y <= 7):.4g}</dd>" in html
    weight, standardised = (float(cells(html, "age")[k]) for k in (2, 6))
    assert standardised == pytest.approx(weight * X["age"].std(), rel=0.02)
    assert cells(html, "smokes")[2] == cells(html, "smokes")[6]
    assert "by itself: " in html


def test_the_report_lists_a_pair_that_is_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y + 2 * X["c"] * X["d"]).to_csv("t.csv", index=False)
    options = "--label y --interactions all --cv 0 --report r.html"
    assert main(["select", "t.csv", *options.split()]) == 0
    html = (tmp_path / "r.html").read_text("utf-8")
    assert float(cells(html, "(?:c:d|d:c)")[2]) == pytest.approx(2, abs=0.2)
    assert "most promising in a search" in html


def test_the_shell_validates_a_survival_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    days = rng.exponential(100 * np.exp(-X["dose"])).round() + 1
    X[["dose", "c"]].assign(days=days, died=rng.random(300) < 0.8).to_csv("t.csv", index=False)
    assert main(["validate", "t.csv", "--time", "days", "--event", "died", "--max-rows", "2"]) == 0
    assert capsys.readouterr().out.startswith("The sampler against a second run of itself: pass")
