import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayes_sparse.estimators import preprocessing as steps

COUNTS = np.random.default_rng(0).poisson(1.0, (12, 5)).astype(np.uint8)
either_kind = pytest.mark.parametrize("kind", [np.array, sparse.csr_matrix])


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


@parametrize_with_checks([steps.MedianImputer(), steps.LogTransform(), steps.TfIdf()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@either_kind
def test_missing_values_take_the_training_median(kind):
    train = kind([[1, np.nan, 0], [2, np.nan, 0], [9, np.nan, 4], [np.nan] * 3])
    new = kind([[np.nan, np.nan, np.nan], [7, 8, 9]])
    assert_array_equal(
        dense(steps.MedianImputer().fit(train).transform(new)), [[2, 0, 0], [7, 8, 9]]
    )
    assert np.isnan(dense(new)[0]).all()


@either_kind
def test_the_log_is_mirrored(kind):
    X = kind([[0, np.e - 1, 1 - np.e]])
    assert_allclose(dense(steps.LogTransform().fit_transform(X)), [[0, 1, -1]])


@either_kind
def test_tfidf_matches_scikit_learn_on_counts(kind):
    expected = TfidfTransformer(sublinear_tf=True).fit(COUNTS[:8] * 1.0).transform(COUNTS * 1.0)
    actual = steps.TfIdf().fit(kind(COUNTS[:8])).transform(kind(COUNTS))
    assert_allclose(actual.toarray(), expected.toarray())
    assert steps.TfIdf().fit_transform(kind(COUNTS / 100)).min() == 0


@either_kind
def test_each_group_is_standardised_by_its_own_rows(kind):
    groups = np.array(list("ab") * 6)
    X = np.column_stack([COUNTS * 1e200, np.full(12, 0.1)])
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(steps.WithinGroupScaler()).fit(kind(X), groups=groups)
        scaled = pipeline.transform(kind(X), groups=groups)
    for name in "ab":
        expected = scale(COUNTS[groups == name] * 1.0)
        assert_allclose(scaled[groups == name, :-1], expected, atol=1e-12)
    assert not scaled[:, -1].any()
    with pytest.raises(ValueError, match="needs the group of each sample"):
        pipeline.transform(X)
    with pytest.raises(ValueError, match="'a' has one sample"):
        pipeline[0].transform(X[:2], groups=groups[:2])


@pytest.mark.parametrize("shape", [(2, 3), (2, 4, 3)])
def test_column_major_rows_become_row_major(shape):
    image = np.arange(np.prod(shape)).reshape(shape)
    rows = steps.ColumnMajorImages(shape).fit_transform([image.ravel(order="F")])
    assert_array_equal(rows, [image.ravel()])


def test_pandas_output_follows_scikit_learn():
    frame = pd.DataFrame(np.arange(12.0).reshape(2, 6), columns=list("abcdef"))
    with config_context(transform_output="pandas"):
        assert sparse.issparse(steps.TfIdf().fit_transform(frame))  # As TfidfTransformer's is.
        pixels = steps.ColumnMajorImages((2, 3)).fit_transform(frame)
    pd.testing.assert_frame_equal(pixels, frame[list("acebdf")])


def test_categories_pass_through_the_numeric_steps():
    frame = pd.DataFrame({"kind": pd.Categorical(["a", None, "b"]), "x": [0, np.nan, 2]})
    result = steps.LogTransform().fit_transform(steps.MedianImputer().fit_transform(frame))
    pd.testing.assert_frame_equal(result, frame.assign(x=np.log1p([0, 1, 2])))
