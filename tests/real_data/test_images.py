"""SBSC's accuracy with its defaults. `python -m benchmarks sbsc_paper` runs more splits."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import bayes_sparse as bs
from benchmarks import datasets


def test_usps_standard_split(data_folder):
    model = make_pipeline(bs.SIFTFeatures(), bs.SBSCClassifier())
    model.fit(*datasets.usps(data_folder, "train"))
    images, digits = datasets.usps(data_folder, "test")
    probabilities = model.predict_proba(images)
    right, confidence = probabilities.argmax(axis=1) == digits, probabilities.max(axis=1)
    assert 1 - right.mean() <= 0.025
    calibration_error = np.abs(np.bincount((15 * confidence).astype(int), confidence - right))
    assert calibration_error.sum() / len(digits) <= 0.02


@pytest.fixture(scope="module")
def letters(data_folder):
    images, labels = datasets.letters(data_folder)
    rows = np.random.default_rng(0).permutation(len(labels))[:24_000]
    return bs.SIFTFeatures().transform(images[rows]), labels[rows]


@pytest.mark.parametrize(
    ("size", "published"),
    [(100, 0.5169), (500, 0.7273), (1000, 0.7858), (5000, 0.8557), (20_000, 0.891)],
)
def test_letters_beat_the_best_published_figure(letters, size, published):
    X, y = letters
    assert bs.SBSCClassifier().fit(X[:size], y[:size]).score(X[-4000:], y[-4000:]) > published


def test_faces_from_five_images_a_person(data_folder):
    images, y = datasets.faces(data_folder)
    X, train = bs.SIFTFeatures(grid=3).transform(images), np.arange(400) % 2 == 0
    assert bs.SBSCClassifier().fit(X[train], y[train]).score(X[~train], y[~train]) >= 0.96
