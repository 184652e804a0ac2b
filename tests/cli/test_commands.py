import csv
import io
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayes_sparse as bs
from bayes_sparse._runtime import memory
from bayes_sparse.cli import main
from bayes_sparse.cli.console import write_csv
from bayes_sparse.cli.model import FileModel
from bayes_sparse.io.store.model_file import read_model
from bayes_sparse.models import registry

GENES = [f"g{j}" for j in range(8)]


def test_fit_predict_and_evaluate_agree_with_python(run, samples):
    train, test = samples
    fitted = run("fit train.csv --label diagnosis -o model.npz --json")
    assert fitted.json["classes"] == ["normal", "tumour"]
    assert "Ids are in column 'sample'" in fitted.err
    model = bs.GAMPClassifier().fit(train[GENES], train.diagnosis)
    expected = model.predict_proba(test[GENES])
    assert_array_equal(bs.load("model.npz").predict_proba(test[GENES]), expected)

    test[["sample", *GENES[::-1]]].to_csv("new.csv", index=False)
    table = run("predict model.npz new.csv").table
    assert list(table) == ["id", "prediction", "probability_normal", "probability_tumour"]
    assert table.id.tolist() == test["sample"].tolist()
    assert table.prediction.tolist() == model.predict(test[GENES]).tolist()
    assert_allclose(table.iloc[:, 2:], expected, rtol=1e-10)
    pd.testing.assert_frame_equal(pd.DataFrame(run("predict model.npz new.csv --json").json), table)
    assert run("predict model.npz new.csv -q -o out.csv") == type(fitted)(0, "", "")
    assert pd.read_csv("out.csv").shape == table.shape

    scores = run("evaluate model.npz --json test.csv").json
    assert scores["accuracy"] == model.score(test[GENES], test.diagnosis) > 0.8
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(test.diagnosis, expected))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(test.diagnosis, expected[:, 1]))


def test_cross_validation_agrees_with_scikit_learn(run, samples):
    X, y = samples[0][GENES], samples[0].diagnosis
    folds = StratifiedKFold(3, shuffle=True, random_state=7)
    model = bs.GAMPClassifier(random_state=7)
    held_out = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
    scores = run("evaluate train.csv --cv 3 --seed 7 --json").json
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, held_out))


def test_grouped_cross_validation_does_not_reward_recognising_the_patient(run):
    rng = np.random.default_rng(0)
    patient = np.arange(30).repeat(4)
    X = rng.normal(size=(30, 40))[patient] + 0.05 * rng.normal(size=(120, 40))
    np.savez("scans.npz", X=X, y=patient % 2, patient=patient)
    line = "evaluate scans.npz --cv 3 --engine ep --json"
    assert run(line).json["accuracy"] > 0.85
    assert run(line, "--groups", "patient").json["accuracy"] < 0.7


def test_preprocessing_is_saved_with_the_model(run, samples):
    train, test = (part.assign(batch=np.arange(len(part)) % 2) for part in samples)
    for part, name in ((train, "train.csv"), (test, "test.csv")):
        part.loc[3, "g0"] = np.nan
        part.to_csv(name, index=False)
    options = "--groups batch --log --standardize-within-groups"
    assert "warning: Filled 1 gaps" in run(f"fit train.csv -o m {options}").err
    assert "warning: Filled" not in run(f"fit train.csv -o m {options} --impute").err

    def prepared(part):
        X = part[GENES].fillna(train[GENES].median())
        X = np.sign(X) * np.log1p(X.abs())
        return X.groupby(part.batch).transform(lambda x: (x - x.mean()) / x.std(ddof=0))

    saved = FileModel(*read_model("m"))
    seen = [
        saved.features(bs.io.read(name, like="m", allow_missing=True))
        for name in ("train.csv", "test.csv")
    ]
    assert_allclose(pd.concat(seen), pd.concat([prepared(train), prepared(test)]), atol=1e-12)
    model = bs.GAMPClassifier().fit(seen[0], train.diagnosis, groups=train.batch)
    predicted = run("predict m test.csv").table.probability_tumour
    assert_allclose(predicted, model.predict_proba(seen[1], groups=test.batch)[:, 1], atol=1e-12)
    test.drop(columns="batch").to_csv("test.csv", index=False)
    assert "needs the group of each sample" in run("predict m test.csv", status=1).err


def test_a_libsvm_model_remembers_its_width_base_and_names(run):
    rng = np.random.default_rng(0)
    lines = [f"{2 * (i % 2) - 1:+d} {rng.integers(2, 5)}:1 {i % 2}:2" for i in range(60)]
    Path("train.svm").write_text("\n".join(lines))
    Path("words").write_text("bad\ngood\na\nb\nc\n")
    Path("test.svm").write_text("+1 1:2 9:1\n")
    run("fit train.svm --tfidf --feature-names words -o m")
    predicted = run("predict m test.svm")
    assert predicted.table.prediction.tolist() == [1]
    assert "warning: test.svm: Left out 1 values, at 1 indices" in predicted.err
    assert set(run("select m --top 2").table.feature) == {"good", "bad"}


def test_images_in_folders_in_rows_and_in_columns_give_one_model(run):
    digits = load_digits(n_class=3)
    images, y = digits.images.astype(np.uint8), digits.target
    keep = np.argsort(y[:45], kind="stable")
    images, y = images[keep], y[keep]
    for k, (image, label) in enumerate(zip(images, y, strict=True)):
        Path(f"pictures/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"pictures/{label}/{k:02}.png")
    np.savez("rows.npz", X=images.reshape(45, 64), y=y)
    np.savez("columns.npz", X=images.transpose(0, 2, 1).reshape(45, 64), y=y)
    model = make_pipeline(bs.SIFTFeatures(), bs.SBSCClassifier()).fit(images, y)
    for source, options in [
        ("pictures", ""),
        ("rows.npz", "--image-shape 8x8"),
        ("columns.npz", "--image-shape 8x8 --column-major"),
    ]:
        run(f"fit {source} -o m {options}")
        table = run(f"predict m {source}").table
        assert_allclose(table.filter(like="probability"), model.predict_proba(images), atol=1e-12)
    assert "needs a GAMP model" in run("select m", status=1).err
    run("evaluate m columns.npz --report r.html")
    assert Page("r.html").tags.count("img") == 3


def test_a_numeric_label_is_a_regression(run, samples):
    for part, name in zip(samples, ("train.csv", "test.csv"), strict=True):
        part.assign(diagnosis=3 * part.g2 + part.g3 / 10).drop(columns="g3").to_csv(
            name, index=False
        )
    assert run("fit train.csv -o m --json").json["estimator"] == "GAMPRegressor"
    assert list(run("predict m test.csv").table) == ["id", "prediction", "std"]
    assert run("evaluate m test.csv --json --report r.html").json["r2"] > 0.99
    assert run("select m").table.feature.tolist() == ["g2"]


def test_a_model_saved_from_python_works_too(run, samples):
    train, test = samples
    for X, X_test in ((train[GENES], test[GENES]), (train[GENES].values, test[GENES].values)):
        model = make_pipeline(StandardScaler(), bs.GAMPClassifier()).fit(X, train.diagnosis)
        bs.save(model, "m")
        assert run("predict m test.csv").table.prediction.tolist() == model.predict(X_test).tolist()
        assert run("evaluate m test.csv --json").json["accuracy"] == model.score(
            X_test, test.diagnosis
        )


def test_a_label_that_the_model_lacks_counts_as_an_error(run, samples):
    run("fit train.csv -o m")
    samples[1].replace("normal", "other").to_csv("test.csv", index=False)
    scores = run("evaluate m test.csv --json").json
    assert scores["accuracy"] <= np.mean(samples[1].diagnosis == "tumour")
    assert "does not know their labels: 'other'" in scores["warnings"][0]


def test_select_applies_each_rule(run, samples):
    table = run("select train.csv").table
    assert set(table.feature) == {"g0", "g1"}
    assert table.set_index("feature").weight.pipe(lambda w: w.g0 > 0 > w.g1)
    run("fit train.csv -o m")
    assert run("select m").table.equals(table)
    assert run("select m --top 5").table.inclusion_probability.is_monotonic_decreasing
    assert len(run("select m --threshold 0 --json").json) == 8
    assert (1 - run("select m --fdr 0.3").table.inclusion_probability).mean() <= 0.3


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.addresses = [], [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.texts.append(text)


def test_names_stay_text_in_csv_and_html(run, samples):
    names = {"g0": "=1+1", "g1": "<script>alert(1)</script>", "g2": r"$\oops$", "g3": "遺伝子"}
    train = samples[0].rename(columns=names).replace({"tumour": "@A1", "normal": "<b>", "s0": "-s"})
    train.to_csv("train.csv", index=False)
    run("fit train.csv -o m --report fit.html")
    assert set(run("select m").table.feature) == {"'=1+1", names["g1"]}
    table = run("predict m train.csv").table
    assert (table.id[0], set(table.prediction)) == ("'-s", {"'@A1", "<b>"})
    run("evaluate m train.csv --report scores.html")
    for page in map(Page, ("fit.html", "scores.html")):
        assert {"=1+1", names["g1"]} <= set(page.texts)
        assert not {"script", "b", "link"} & set(page.tags)
        assert page.addresses
        assert all(address.startswith("data:image/png") for address in page.addresses)


def test_only_what_a_spreadsheet_would_run_is_marked():
    cells = {"-1": "-1", "+": "+", "a=b": "a=b", "-1+2": "'-1+2", " =A1": "' =A1", "\tx": "'\tx"}
    stream = io.StringIO()
    write_csv(stream, {"=h": [*cells, "a;=1"], "n": [-0.5] * 7})
    assert [row[0] for row in csv.reader(io.StringIO(stream.getvalue()))][:-1] == [
        "'=h",
        *cells.values(),
    ]
    assert stream.getvalue().endswith('"a;=1",-0.5\n')


def test_validate_checks_a_model_against_mcmc(run, samples):
    train = samples[0].rename(columns={"g0": "<script>"})
    train.loc[train.g2 > 1, "diagnosis"] = "another"
    train.to_csv("train.csv", index=False)
    run("fit train.csv --multiclass ovr -o m")
    assert "has no class 'x'" in run("validate m train.csv --class x", status=1).err
    line = "validate m train.csv --class tumour --max-features 3 --json --report r.html"
    report = run(line).json
    assert report["verdict"] == "pass"
    assert report["scope"].startswith("the fitted posterior, with all 120 samples and 8 features")
    assert "only the class tumour" in report["scope"]
    page = Page("r.html")
    assert {"Check against MCMC", "<script>"} <= set(page.texts)
    assert "script" not in page.tags
    train[:80].to_csv("part.csv", index=False)
    assert "Checked: a new fit" in run("validate m part.csv --max-features 3").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv -o m", "absent.csv: No such file"),
        ("fit train.csv -o nowhere/m", "there is no folder"),
        ("fit train.csv -o train.csv", "would overwrite"),
        ("fit train.csv -o m --image-shape 4x4", "needs 16 pixels, but each sample has 8"),
        ("fit train.csv -o m --column-major", "Add --image-shape"),
        ("fit train.csv -o m --tfidf", "TF-IDF, which needs counts"),
        ("fit train.csv -o m --standardize-within-groups", "Pass --groups"),
        ("fit train.csv -o m --coder l1", "GAMPClassifier has no option 'coder'"),
        ("fit train.csv -o m --prior spike", "bernoulli-gaussian"),
        ("fit train.csv -o m --set tol=small", "tol"),
        ("fit train.csv -o m --task regression", "Regression needs numbers"),
        ("fit train.csv -o m --label sample --ignore diagnosis", "a class of its own"),
        ("fit train.csv -o m --jobs 0", "n_jobs"),
        ("predict train.csv test.csv", "not a bayes_sparse model"),
        ("evaluate train.csv --cv 500", "500 folds cannot be made from 120 samples"),
    ],
)
def test_a_mistake_gets_one_message_and_no_result(run, samples, line, message):
    result = run(line, "--quiet", status=1)
    assert result.err.count("error: ") == 1
    assert message in result.err
    assert result.out == ""
    assert not Path("m").exists()


def test_a_fit_too_large_for_memory_is_refused_with_the_figure(run, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 2**30)
    Path("wide.svm").write_text("1 1:1\n-1 90000000:1\n")
    assert "GiB of memory, and there is 1 GiB" in run("fit wide.svm -o m", status=1).err


def test_the_demo_reports_and_saves_figures(run):
    result = run("demo --json")
    facts = result.json
    assert facts["digits"]["test_accuracy"] > 0.97
    assert facts["breast_cancer"]["test_accuracy"] > 0.93
    assert facts["mcmc_check"]["verdict"] == "pass"
    assert facts["breast_cancer"]["credible_sets"]["features"]
    assert "3/3" in result.err
    assert sorted(map(str, Path("bayes-sparse-demo").iterdir())) == sorted(facts["figures"])
    assert all(Path(path).read_bytes().startswith(b"\x89PNG") for path in facts["figures"])


def test_a_report_and_its_model_carry_the_held_out_score(run, samples):
    expected = run("evaluate train.csv --json").json["auc"]
    assert run("fit train.csv -o m --report fit.html --json").json["held_out_auc"] == expected
    run("select m --report select.html")
    assert {"held-out AUC", f"{expected:.4g}"} <= set(Page("select.html").texts)


def test_doubtful_classes_are_pointed_out(run, samples):
    train = samples[0]
    train.assign(diagnosis=np.arange(120) ** 2 // 600).to_csv("counts.csv", index=False)
    assert (
        "--likelihood poisson" in run("fit counts.csv -o m -q --engine gamp --set max_iter=2").err
    )
    train.assign(diagnosis=1 + np.arange(120) ** 0.4 // 0.7).to_csv("codes.csv", index=False)
    assert "poisson" not in run("fit codes.csv -o m -q --engine gamp --set max_iter=2").err
    train.loc[0, "diagnosis"] = "tumor"
    train.to_csv("slip.csv", index=False)
    assert (
        "one sample each, which is too few"
        in run("fit slip.csv -o m -q --engine gamp --set max_iter=2").err
    )


def test_help_lists_the_registry(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    text = "".join(capsys.readouterr().out.split())
    assert ",".join(registry.PRIORS) in text and ",".join(registry.LIKELIHOODS) in text
