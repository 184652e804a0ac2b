"""Each public file goes through fit, predict and evaluate, and gives what Python gives."""

import gzip
import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat
from sklearn.datasets import load_svmlight_file
from sklearn.pipeline import make_pipeline

import bayes_sparse as bs
from bayes_sparse.cli import main
from benchmarks import datasets

FEW_ATOMS = 16  # The path is under test here, not the accuracy.


@pytest.fixture
def check(capsys, tmp_path):
    def output(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    def check(train, test, options, estimator, arrays, **fit_options):
        X, y, X_test, y_test = arrays
        model = tmp_path / "model.npz"
        output("fit", train, "-o", model, *options)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", bs.ApproximationWarning)
            expected = estimator.fit(X, y, **fit_options).predict_proba(X_test)
        table = pd.read_csv(io.StringIO(output("predict", model, test)))
        np.testing.assert_allclose(table.filter(like="probability_"), expected, atol=1e-9)
        assert table.prediction.tolist() == estimator.classes_[expected.argmax(axis=1)].tolist()
        scores = json.loads(output("evaluate", model, test, "--json"))
        assert scores["accuracy"] == np.mean(table.prediction == y_test) > 0.6

    return check


def sbsc(grid=1):
    return make_pipeline(bs.SIFTFeatures(grid=grid), bs.SBSCClassifier(n_atoms=FEW_ATOMS))


@pytest.mark.parametrize("name", ["microarray/ALLAML", "microarray/colon", "text/BASEHOCK"])
def test_matlab_files(check, data_folder, name):
    path = data_folder / f"{name}.mat"
    content = loadmat(path)
    arrays = (np.ascontiguousarray(content["X"], float), content["Y"].ravel()) * 2
    check(path, path, ["--engine", "gamp"], bs.GAMPClassifier(engine="gamp"), arrays)


def test_heart(check, data_folder):
    path = data_folder / "small/heart_scale"
    check(path, path, [], bs.GAMPClassifier(), load_svmlight_file(str(path)) * 2)


def test_polarity(check, data_folder):
    train, test, words = (
        data_folder / f"text/polarity.{name}.gz"
        for name in ("train.svm", "test.svm", "vocabulary.txt")
    )
    (fold,) = datasets.folds(data_folder, "polarity")
    arrays = (fold.X_train, fold.y_train, fold.X_test, fold.y_test)
    check(train, test, ["--feature-names", words], bs.GAMPClassifier(), arrays)


def test_haxby(check, data_folder):
    path = data_folder / "fmri/haxby_slice.npz"
    with np.load(path) as content:
        arrays = (content["X"].astype(float), content["y"]) * 2
        runs = content["run"]
    options = ["--method", "sbsc", "--n-atoms", FEW_ATOMS]
    check(path, path, options, bs.SBSCClassifier(n_atoms=FEW_ATOMS), arrays)
    assert bs.io.read(path, groups="run").groups.tolist() == runs.tolist()


def test_faces(check, data_folder):
    path = data_folder / "faces/ORL.mat"
    options = ["--image-shape", "32x32", "--column-major", "--n-atoms", FEW_ATOMS]
    check(path, path, options, sbsc(), datasets.faces(data_folder) * 2)


def test_usps(check, data_folder):
    train, test = (data_folder / f"usps/zip.{part}.gz" for part in ("train", "test"))
    arrays = datasets.usps(data_folder, "train") + datasets.usps(data_folder, "test")
    check(train, test, ["--n-atoms", FEW_ATOMS], sbsc(), arrays)


def test_letters(check, data_folder, tmp_path):
    images, letters = datasets.letters(data_folder)
    whole = bs.io.read(data_folder / "letters/letter.data.gz")
    assert np.array_equal(whole.X.reshape(-1, *whole.image_shape), images)
    assert np.array_equal(whole.y, letters)
    path = tmp_path / "some.data"
    lines = gzip.decompress((data_folder / "letters/letter.data.gz").read_bytes()).splitlines()
    path.write_bytes(b"\n".join(lines[::25]))
    check(path, path, ["--n-atoms", FEW_ATOMS], sbsc(), (images[::25], letters[::25]) * 2)


# A lasso on the same folds, encoded by hand, has 0.322 and 31,452. The limits are 2% more, and 1%
# on top where chains, which another processor sends along other paths, make the predictions.
@pytest.mark.parametrize(
    ("name", "label", "options", "score", "limit"),
    [
        ("attrition", "Attrition", [], "log_loss", 0.332),
        ("ames", "Sale_Price", ["--engine", "ep"], "rmse", 32_080),  # Sampling takes a minute.
    ],
)
def test_tables_need_only_their_label(capsys, data_folder, name, label, options, score, limit):
    path = data_folder / f"tables/{name}.csv.gz"
    assert main(["evaluate", str(path), "--label", label, "--json", *options]) == 0
    assert json.loads(capsys.readouterr().out)[score] < limit
