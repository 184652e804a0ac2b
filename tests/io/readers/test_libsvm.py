import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import bayes_sparse as bs
from bayes_sparse.io import DataWarning

CLEAN = "+1 1:0.5 3:-2\n-1 2:1e-3\n-1\n+1 1:4 2:5 3:6\n"
X = [[0.5, 0, -2], [0, 1e-3, 0], [0, 0, 0], [4, 5, 6]]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("1:4 2:5 3:6", "3:6 1:4 2:5"),
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("0.5", "0,5"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "# written by hand\n" + CLEAN.replace("\n", " # 9:9\n"),
    ],
)
def test_every_way_of_saving_gives_the_same_matrix(read_text, content):
    data = read_text(content)
    assert sparse.issparse(data.X)
    assert data.X.has_canonical_format
    assert_array_equal(data.X.toarray(), X)
    assert data.y.tolist() == [1, -1, -1, 1]


@pytest.mark.parametrize("zero_based", [False, True])
def test_it_reads_what_scikit_learn_writes(tmp_path, zero_based):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4100, 7)).round(6) * (rng.random((4100, 7)) < 0.4)
    y, query = rng.integers(3, size=(2, 4100))
    dump_svmlight_file(X, y, str(tmp_path / "x"), zero_based=zero_based, query_id=query)
    data = bs.io.read(tmp_path / "x", groups="qid")
    assert_array_equal(data.X.toarray(), X)
    assert_array_equal([data.y, data.groups], [y, query])


def test_a_test_file_takes_the_width_and_base_of_the_training_file(read_text):
    zero_based = read_text("1 0:1 3:1\n")
    assert read_text("1 1:7\n", like=zero_based).X.toarray().tolist() == [[0, 7, 0, 0]]
    one_based = read_text(CLEAN)
    assert read_text("1:7\n", like=one_based, labelled=False).X.toarray().tolist() == [[7, 0, 0]]
    with pytest.warns(DataWarning, match="3 values, at 2 indices that the model never saw"):
        unseen = read_text("1 0:9 2:7 4:9\n1 4:9\n", like=one_based)
    assert unseen.X.toarray().tolist() == [[0, 7, 0], [0, 0, 0]]
    assert read_text(CLEAN, index_base=0).X.shape == (4, 4)


def test_a_vocabulary_names_the_features_and_may_be_longer(read_text, tmp_path):
    (tmp_path / "words").write_text("a\nb c\n007\nunused\n")
    data = read_text(CLEAN, feature_names=tmp_path / "words")
    assert (data.feature_names, data.X.shape) == (("a", "b c", "007", "unused"), (4, 4))
    with pytest.raises(ValueError, match="words: it has 4 names, but there are 5 features"):
        read_text("1 5:1", feature_names=tmp_path / "words")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2:x", ": the value in '2:x' is not a finite number"),
        ("1 2:", ": the value in '2:' is not"),
        ("1 2:1e999", ": the value in '2:1e999' is not"),
        ("1 2:3:4", ": the value in '2:3:4' is not"),
        ("1 2:nan", ": missing value at index 2"),
        ("1 2 3:1", ": '2' is not index:value"),
        ("1 -2:1", ": '-2:1' is not index:value"),
        ("1 2:1 1:0 2:3", ": the index 2 appears twice"),
        ("1 1000000000000:1", ": the index 1000000000000 is above the limit of 100,000,000"),
        ("1,2 1:1", " has the labels '1,2'"),
        ("1:1 2:1", " has no label"),
        ("garbage", " has the label 'garbage'"),
    ],
)
def test_a_broken_line_gives_file_line_and_cause(read_text, line, cause):
    with pytest.raises(ValueError, match=f"data: line 6{cause}"):
        read_text(f"{CLEAN}\n{line}\n{CLEAN}")


def test_a_table_with_times_is_not_taken_for_libsvm(read_text):
    content = "a\t10:30\t1\t2\nb\t11:45\t3\t4\n"
    assert read_text(content, label=1, ignore=[2]).X.tolist() == [[1, 2], [3, 4]]
