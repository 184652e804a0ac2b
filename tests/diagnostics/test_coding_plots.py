import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.pipeline import make_pipeline

import bayes_sparse as bs

DIGITS = load_digits(n_class=3)
IMAGES, LABELS = DIGITS.images[:90], np.array(["$_$", "one", "two"])[DIGITS.target[:90]]


@pytest.fixture(scope="module")
def pipeline():
    steps = bs.SIFTFeatures(), bs.SBSCClassifier(n_atoms=12, noise=0.01)
    return make_pipeline(*steps).fit(IMAGES, LABELS)


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close("all")


def plotted(ax, name, length):
    (line,) = (line for line in ax.lines if line.get_label() == name)
    return np.bincount(line.get_xdata(), line.get_ydata(), length)


def test_atoms_of_pixels_are_tiles_with_the_most_used_first(ax):
    model = bs.SparseDictionary(n_atoms=7, max_iter=2).fit(DIGITS.data)
    assert bs.plot.atoms(model, ax=ax) is ax
    first = model.components_[model.rates_.argmin()].reshape(8, 8)
    np.testing.assert_allclose(ax.images[0].get_array()[:8, :8], first / abs(first).max())


def test_a_vertical_edge_in_sift_features_is_drawn_upright(ax):
    edge = bs.SIFTFeatures().transform([np.tile(np.arange(32) >= 16, (32, 1))])
    cell = bs.plot.atoms(edge, ax=ax).images[0].get_array()[9:18, 9:18]
    assert cell.sum(axis=0).max() > 2 * cell.sum(axis=1).max()


def test_atoms_and_rates_have_a_row_for_each_class(pipeline, ax):
    assert len(bs.plot.atoms(pipeline).get_yticks()) == 3
    rates = bs.plot.class_rates(pipeline, ax=ax).images[0].get_array()
    np.testing.assert_array_equal(rates, pipeline[-1].rates_)


def test_codes_are_those_of_the_model(pipeline, ax):
    codes = pipeline[-1].encode(pipeline[0].transform(IMAGES[LABELS == "two"]), "two")
    bs.plot.class_mean_codes(pipeline, IMAGES, LABELS, classes=["$_$", "two"], ax=ax)
    np.testing.assert_allclose(plotted(ax, "class two", 12), codes.mean(axis=0))
    pair = bs.plot.similar_codes(pipeline, IMAGES[LABELS == "two"], pair=(3, 5))
    np.testing.assert_allclose(plotted(pair, "sample 5", 12), codes[5])


def test_the_default_pair_is_the_closest_that_is_not_a_copy(pipeline, ax):
    X = pipeline[0].transform(IMAGES[[0, 0, 1, 2, 2]])
    X[4] += 1e-3
    bs.plot.similar_codes(pipeline[-1], X, ax=ax)
    assert {text.get_text() for text in ax.get_legend().texts} == {"sample 3", "sample 4"}


def test_confusion_has_true_classes_in_rows(ax):
    bs.plot.confusion(["a", "a", "a", "$_$"], ["a", "$_$", "$_$", "$_$"], ax=ax)
    assert ax.images[0].get_array().filled(0).tolist() == [[1, 0], [2, 1]]


def test_an_unfitted_model_is_refused():
    with pytest.raises(ValueError, match="fitted"):
        bs.plot.class_rates(bs.SBSCClassifier())


def test_rate_intervals_are_those_of_the_posterior_or_of_its_draws(pipeline, ax):
    expected = pipeline[-1].rate_posteriors_[2]
    for source in (pipeline, pipeline[-1].to_arviz(draws=4000)):
        band = bs.plot.rate_intervals(source).collections[2].get_paths()[0].vertices[:, 1]
        ends = [expected.ppf(0.05).min(), expected.ppf(0.95).max()]
        np.testing.assert_allclose([band.min(), band.max()], ends, rtol=0.03)
