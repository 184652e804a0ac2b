"""Tables as users have them, the sampler and the other likelihoods, from the shell."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance

import bayes_sparse as bs
from bayes_sparse._runtime import progress

pytestmark = pytest.mark.filterwarnings("ignore:Filled gaps", "ignore:Levels unseen")


@pytest.fixture
def visits(tmp_path):
    """Only `dose`, for which `twin` can stand in, and `site` add to the score."""
    rng = np.random.default_rng(0)
    dose, site = rng.normal(size=200), rng.choice(["east", "north", "west"], 200)
    table = pd.DataFrame(
        {
            "dose": dose,
            "twin": dose + rng.normal(size=200) / 100,
            "site": site,
            "smoker": rng.choice(["never", "daily", None], 200),
            **{f"x{j}": rng.normal(size=200) for j in range(6)},
        }
    ).round(3)
    table.loc[::20, "x0"] = np.nan
    return table, 0.6 * dose + (site == "west"), rng


def test_select_lists_levels_sets_and_intervals_as_python_does(run, visits):
    table, score, rng = visits
    y = (score + rng.normal(size=200) / 2).round(3)
    table.assign(weight=y).to_csv("t.csv", index=False)
    fitted = run("fit t.csv --label weight --engine gibbs -o m --report r.html --cv 2 --json")
    assert (fitted.json["engine"], fitted.json["n_credible_sets"]) == ("gibbs", 2)
    assert "10 in 'x0'" in fitted.json["warnings"][0]
    expected = bs.GAMPRegressor(engine="gibbs").fit(table, y).summary()

    selected = run("select m --top 3")
    rows = selected.table.set_index("feature")
    assert rows.level["site"].tolist() == ["east", "north", "west"]
    assert rows.credible_set["dose"] == rows.credible_set["twin"] == 1
    assert re.search(r"Credible set 1, .*(dose.*twin|twin.*dose)", selected.err)
    assert "held-out R squared" in selected.err
    assert rows.scale["dose"] == "weight per unit"
    columns = ["inclusion_probability", "lower", "upper"]
    assert_allclose(rows[columns], expected.loc[rows.index.unique(), columns], atol=1e-9)
    page = Path("r.html").read_text()
    assert all(text in page for text in ("weight per unit", "R-hat", "held-out RMSE", "twin (0."))


def test_new_rows_may_have_gaps_and_levels_that_training_lacked(run, visits):
    table, score, rng = visits
    y = np.array(["low", "mid", "high"])[np.digitize(score + rng.normal(size=200) / 2, [0, 0.8])]
    table.assign(grade=y).to_csv("t.csv", index=False)
    run("fit t.csv --label grade --engine gamp -o m")
    new = table[1:4].assign(site=["south", "west", None], dose=[1.0, np.nan, 0.5])
    new.to_csv("new.csv", index=False)
    predicted = run("predict m new.csv")
    assert "(such as 'south')" in predicted.err and "1 in 'dose'" in predicted.err
    with pytest.warns(bs.ApproximationWarning, match="duplicate each other"):
        expected = bs.GAMPClassifier(engine="gamp").fit(table, y).predict_proba(new)
    assert_allclose(predicted.table.filter(like="probability"), expected, atol=1e-9)
    assert run("select m --top 1").table.scale[0].startswith("log odds")


@pytest.mark.filterwarnings("ignore:The noise grows")  # True of counts under Student's t.
@pytest.mark.parametrize("likelihood", ["poisson", "negative-binomial", "student-t"])
def test_other_outcomes_with_an_offset(run, visits, likelihood):
    table, score, rng = visits
    table = table.drop(columns="twin")
    offset = np.log(rng.integers(1, 9, 200)).round(3)
    y = rng.poisson(np.exp(score + offset))
    table.assign(falls=y, log_weeks=offset).to_csv("t.csv", index=False)
    run(f"fit t.csv --label falls --likelihood {likelihood} --offset log_weeks -o m")
    model = bs.GAMPRegressor(likelihood=likelihood).fit(table, y, offset=offset)
    predicted = run("predict m t.csv --interval 0.9").table
    assert_allclose(predicted.prediction, model.predict(table, offset=offset), atol=1e-9)
    limits = model.predict_interval(table, 0.9, offset)
    assert_allclose(predicted[["lower", "upper"]], limits, atol=1e-9)
    scores = run("evaluate m t.csv --json").json
    if likelihood != "student-t":
        assert scores["deviance"] == pytest.approx(mean_poisson_deviance(y, predicted.prediction))
    table.to_csv("new.csv", index=False)
    assert "offset" in run("predict m new.csv", status=1).err


def test_a_value_too_large_is_named_by_file_and_column(run, samples):
    train = samples[0].rename(columns={"g1": "dose"})
    train.loc[5, "dose"] = 1e308
    train.to_csv("train.csv", index=False)
    for options in ("", "--method sbsc"):
        assert re.search(
            r"error: train.csv.*'dose'", run(f"fit train.csv -o m {options}", status=1).err
        )


def test_a_pipe_gets_progress_as_plain_lines(run, samples, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    told = run("fit train.csv --engine gibbs -o m").err
    assert re.search(r"^\[\d+ s\] Sampling", told, re.MULTILINE)
    assert not re.search("[\r\x1b]", told)
    assert run("fit train.csv --engine gibbs -o m -q").err == ""


def test_a_doubt_about_a_fold_says_so_once(run, samples):
    warnings = run("evaluate train.csv --cv 3 --engine gamp --set max_iter=1 --json").json[
        "warnings"
    ]
    assert all(warning.startswith("In 3 of 3 folds: ") for warning in warnings)
    assert sum("converge" in warning for warning in warnings) == 1
