"""What goes in and what comes out: spellings of a table, whole results, and safe files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayes_sparse as bs
from bayes_sparse.cli import evaluation, methods
from bayes_sparse.io.atomic import atomic_write

posix_only = pytest.mark.skipif(os.name != "posix", reason="uses POSIX limits or locks")


def patients():
    rng, n = np.random.default_rng(0), 80
    table = pd.DataFrame(
        {
            "weight": rng.normal(75, 9, n).round(1),
            "seen": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.permutation(300)[:n], "D"),
            "site": rng.choice(["Zürich", "Genève", "Bern"], n),
            "smoker": rng.random(n) < 0.4,
            "fee": np.where(rng.random(n) < 0.2, np.nan, rng.uniform(900, 3000, n).round(2)),
        }
    )
    score = table.weight / 9 + table.seen.dt.day_of_year / 90 + 2 * table.smoker + table.fee.isna()
    return table.assign(y=(score + 2 * (table.site == "Bern") + rng.normal(size=n) / 3).round(2))


def write_spelled(tables, rng):
    """Write each table under its name, all in one randomly chosen way."""

    def any_of(*choices):
        return choices[rng.integers(len(choices))]

    marks, gap = any_of(",.", ".,", " ,"), any_of("", "NA", ".", "#N/A", "?")
    weight, fee = any_of("{}", "{} kg", "{}kg"), any_of("{}", "${}", "R$ {}", "{} €")
    day = any_of("%Y-%m-%d", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%Y", "%d/%m/%Y 12:00 AM")
    yes, no = any_of(("Yes", ""), ("yes", "no"), ("TRUE", "FALSE"), ("Yes", "None"), ("1", "0"))
    saving = {
        "sep": any_of(",", ";", "\t"),
        "encoding": any_of("utf-8", "utf-8-sig", "cp1252", "utf-16"),
        "lineterminator": any_of("\n", "\r\n"),
    }

    def numbers(column, form):
        texts = [f"{x:,.2f}".translate(str.maketrans(",.", marks)) for x in column]
        return [gap if text == "nan" else form.format(text) for text in texts]

    for name, table in tables.items():
        table.assign(
            weight=numbers(table.weight, weight),
            seen=table.seen.dt.strftime(day),
            smoker=np.where(table.smoker, yes, no),
            fee=numbers(table.fee, fee),
            y=numbers(table.y, "{}"),
        ).to_csv(name, index=False, **saving)


@pytest.mark.filterwarnings("ignore:Filled gaps", "ignore::bayes_sparse.ApproximationWarning")
def test_one_table_in_many_spellings_gives_the_same_predictions(run):
    table = patients()
    new = table[table.seen.dt.day <= 12][:3]  # Alone, these do not show the order of their dates.
    model = bs.GAMPRegressor(engine="ep").fit(table.drop(columns="y"), table.y)
    assert model.score(table.drop(columns="y"), table.y) > 0.9
    expected = model.predict(new.drop(columns="y"))
    for seed in range(20):
        write_spelled({"train": table, "new": new}, np.random.default_rng(seed))
        run("fit train --label y --engine ep -o m")
        assert_allclose(run("predict m new").table.prediction, expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore:Filled gaps", "ignore::bayes_sparse.ApproximationWarning")
def test_python_and_the_shell_share_what_each_column_was_taken_for(run):
    table = patients()
    table = table.assign(
        seen=table.seen.dt.strftime("%d/%m/%y"), weight=table.weight.map("{} kg".format)
    )
    table.assign(id=range(80), remark=[f"r{k}" for k in range(80)]).to_csv("t.csv", index=False)
    told = run("fit t.csv --label y --engine ep -o shell").err
    for line in ("numbers in kg: 'weight'", "written as 31/01/2024: 'seen'", "categories: 'site'"):
        assert line in told
    assert (
        "since they name samples: 'remark'"
        in run("fit t.csv --label y --engine ep -o shell -q").err
    )
    X = table.drop(columns="y")
    bs.save(bs.GAMPRegressor(engine="ep").fit(X, table.y), "python")
    new = X[:1].assign(seen="01/02/2023")
    new.to_csv("new.csv", index=False)
    expected = bs.load("python").predict(
        new.assign(seen=pd.Timestamp("2023-02-01"), weight=float(new.weight[0][:-3]))
    )
    for name in ("shell", "python"):
        assert_allclose(bs.load(name).predict(new), expected)
        assert_allclose(run(f"predict {name} new.csv").table.prediction, expected)
    rows = run("select shell --top 5 --report r.html").table
    assert rows[rows.level == "(missing)"].feature.tolist() == ["fee"]


def test_an_empty_row_gets_its_prediction(run, samples):
    run("fit train.csv --engine gamp -o m")
    new = samples[1].filter(like="g")[:6].drop(columns="diagnosis")
    new.iloc[2] = np.nan
    new.to_csv("new.csv", index=False)
    with pytest.warns(bs.io.DataWarning, match="Filled gaps"):
        expected = bs.load("m").predict_proba(new)[:, 1]
    assert_allclose(run("predict m new.csv").table.probability_tumour, expected)


@posix_only
def test_output_that_is_cut_short_is_an_error(run, samples):
    run("fit train.csv --engine gamp -o m")
    run("predict m train.csv")  # So that nothing is left to compile under the limit.
    line = 'ulimit -f 2; "$0" -uB -m bayes_sparse predict m train.csv -q > out.csv'
    result = subprocess.run(["sh", "-c", line, sys.executable], stderr=subprocess.PIPE)
    assert result.returncode == 1 and b"output is incomplete" in result.stderr


def test_a_read_only_file_is_never_replaced(run, samples):
    Path("m").write_text("old")
    Path("m").chmod(0o444)
    assert "m: it is read-only" in run("fit train.csv -o m", status=1).err
    with pytest.raises(PermissionError):
        bs.save(bs.GAMPRegressor(), "m")
    assert Path("m").read_text() == "old"


@posix_only
def test_a_save_clears_the_draft_of_a_killed_one_and_no_other(tmp_path):
    import fcntl

    killed, running, other = (tmp_path / f".m[1].{x}.tmp" for x in ("0a1b2c3d", "ffffffff", "x"))
    for path in (killed, running, other):
        path.touch()
    with open(running, "rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        with atomic_write(tmp_path / "m[1]") as stream:
            stream.write(b"new")
    assert set(tmp_path.iterdir()) == {running, other, tmp_path / "m[1]"}


def test_requests_for_metadata_are_saved(tmp_path):
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=False),
            bs.GAMPRegressor().set_fit_request(sample_weight="w"),
        )
    bs.save(model, tmp_path / "m")
    requests = [step.get_metadata_routing().fit.requests for step in bs.load(tmp_path / "m")]
    assert [each["sample_weight"] for each in requests] == [False, "w"]


def test_results_are_written_before_cross_validation(run, samples, monkeypatch, capsys):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(evaluation, "cross_validate", stop)
    with pytest.raises(KeyboardInterrupt):
        run("select train.csv --engine gamp --report r.html")
    out, err = capsys.readouterr()
    assert "g0" in out and "g0" in Path("r.html").read_text() and "--cv 0 skips" in err
    assert (
        "Cross-validation" not in run("select train.csv --engine gamp --report r.html --cv 0").err
    )


def test_the_summary_the_warning_and_the_report_agree_on_convergence(run, samples):
    line = "fit train.csv --engine gibbs -o m --report r.html --cv 0 --json"
    for options, has_converged in ("", True), (" --set max_iter=8", False):
        facts, page = run(line + options).json, Path("r.html").read_text("utf-8")
        assert facts["converged"] == has_converged == ("chains met the stopping rule" in page)
        assert any("did not converge" in each for each in facts["warnings"]) != has_converged


@pytest.mark.parametrize(("r_hat", "ess"), [(1.04, 900), (1.0, 150), (1.005, 900)])
def test_the_report_says_when_a_stricter_standard_is_not_met(r_hat, ess):
    from types import SimpleNamespace as Record

    posterior = Record(engine="gibbs", convergence=Record(r_hat=r_hat, ess=ess))
    fitted = Record(converged=True, posteriors=[posterior])
    assert (methods.stricter_standard(fitted) is None) == (r_hat == 1.005)


def test_a_time_limit_ends_a_fit_with_a_warning(run, samples):
    told = run("fit train.csv --method sbsc --max-time 1e-6 -o m -q").err
    assert "time limit" in told and "Raise --max-time" in told
    assert len(run("predict m test.csv").table) == 40


def test_sparse_coding_obeys_the_settings(capsys):
    X = np.random.default_rng(0).normal(size=(30, 6))
    with bs.settings(max_time=1e-6, verbose=True, n_jobs=2):
        with pytest.warns(bs.ApproximationWarning, match="time limit"):
            model = bs.SparseDictionary(n_atoms=4).fit(X)
        assert (model.n_iter_, model._n_jobs) == (1, 2)
    assert "round 1" in capsys.readouterr().err
