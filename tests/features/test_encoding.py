import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder

import bayes_sparse as bs
from bayes_sparse.features.encoding import TableEncoding, is_table
from bayes_sparse.io import DataWarning


def encoded(frame):
    return TableEncoding.learn(frame).encode(frame)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "dose": np.where(rng.random(60) < 0.2, np.nan, rng.normal(size=60)),
            "sex": rng.choice(["m", "f"], 60),
            "site": rng.choice(["a", "b", "c", None], 60),
        }
    )


def test_it_is_scikit_learns_encoding(frame):
    peer = make_column_transformer(
        (SimpleImputer(strategy="median"), ["dose"]),
        (OneHotEncoder(drop="if_binary", sparse_output=False), ["sex", "site"]),
        (MissingIndicator(), ["dose"]),
    )
    before, encoding = frame.copy(), TableEncoding.learn(frame)
    with pytest.warns(DataWarning, match=f"median: {frame.dose.isna().sum()} in 'dose'"):
        assert_array_equal(encoding.encode(frame), peer.fit_transform(frame))
    assert encoding.feature.tolist() == [0, 1, 2, 2, 2, 2, 0]
    assert encoding.level == [None, "m", "a", "b", "c", "(missing)", "(missing)"]
    assert encoding.filled.to_dict("index") == {
        "dose": {"gaps": frame.dose.isna().sum(), "filled_with": frame.dose.median()},
        "site": {"gaps": frame.site.isna().sum(), "filled_with": "(missing)"},
    }
    pd.testing.assert_frame_equal(frame, before)


DAYS = ["1970-01-01", "1970-01-02", None, "1970-01-02"]


@pytest.mark.parametrize(
    "column",
    [
        pd.array([0, 1, None, 1], "Int64"),
        pd.array([False, True, None, True], "boolean"),
        np.array([False, True, None, True]),
        np.array([0, 1.0, pd.NA, Decimal(1)]),
        ["0", " 1.0", "", "1e0"],
        DAYS,
        pd.to_datetime(DAYS),
        pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo"),
        pd.to_datetime(DAYS).to_period("D"),
        [day and datetime.date.fromisoformat(day) for day in DAYS],
        pd.to_timedelta([0, 24, None, 24], "h"),
    ],
)
def test_every_way_of_holding_a_quantity_gives_one_column(column):
    with pytest.warns(DataWarning, match="1 in 'x'"):
        assert encoded(pd.DataFrame({"x": column})).tolist() == [[0], [1], [1], [1]]


def test_levels_match_whatever_their_type():
    encoding = TableEncoding.learn(pd.DataFrame({"x": pd.Categorical([3, 1, 2], [3, 2, 1, 9])}))
    assert encoding.level == ["3", "2", "1"]
    for new in ([1, 3], [1.0, 3.0], ["1", "3 "], pd.Categorical([1, 3])):
        assert encoding.encode(pd.DataFrame({"x": new})).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert encoding.encode([[2]]).tolist() == [[0, 1, 0]]
    assert TableEncoding.learn(pd.DataFrame({"zip": ["02134", "10001"]})).level == ["10001"]


def test_an_unseen_level_is_the_average(frame):
    frame = frame.dropna()
    encoding = TableEncoding.learn(frame)
    new = pd.DataFrame({"dose": [frame.dose.mean()], "sex": [None], "site": ["z"]})
    with pytest.warns(DataWarning, match=r"1 in 'sex'.* 1 in 'site' \(such as 'z'\)"):
        assert_allclose(encoding.encode(new)[0], encoding.encode(frame).mean(axis=0))


def test_distinct_text_is_left_out(frame):
    frame = frame.dropna()
    named = frame.assign(name=[f"n{i}" for i in range(len(frame))])
    with pytest.warns(DataWarning, match="as ids do: 'name'"):
        encoding = TableEncoding.learn(named)
    assert_array_equal(encoding.encode(named.assign(name="new")), encoded(frame))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([*map(str, range(20)), "<5"], "'dose' holds numbers, and '<5' is not one"),
        ([1.0, np.inf], "'dose' contains infinity"),
        ([1.0, 1e308], r"'dose' holds 1e\+308"),
        (["2024-01-31", "2024-02-31"], "'2024-02-31' is not one"),
        ([1j, 2], "Complex"),
        ([], "needs a row"),
    ],
)
def test_a_bad_value_is_named(column, message):
    with pytest.raises(ValueError, match=message):
        TableEncoding.learn(pd.DataFrame({"dose": column}))


def test_many_levels_take_memory_in_proportion_to_the_rows():
    rows = np.arange(20_000)
    frame = pd.DataFrame({"x": rows / 7, "town": pd.Categorical(rows % 5000)})
    encoding = TableEncoding.learn(frame)
    X = encoding.encode(frame)
    expected = sparse.hstack(
        [frame[["x"]].to_numpy(), OneHotEncoder().fit_transform(frame[["town"]])]
    )
    assert X.format == "csr" and (expected != X).nnz == 0
    with pytest.warns(DataWarning, match="20,000 in 'town'"):
        assert encoding.encode(frame.assign(town="new")).nnz <= 101 * len(rows)


def test_arrays_and_sparse_frames_are_not_touched():
    array = np.array([[1.0, np.nan]])
    assert TableEncoding.learn(pd.DataFrame(np.eye(2))).encode(array) is array
    assert not is_table(pd.DataFrame(np.eye(2)).astype(pd.SparseDtype(float, 0)))


def test_the_levels_of_a_categorical_are_kept_apart():
    levels = ["250", "250.0", "250.00"]
    assert_array_equal(encoded(pd.DataFrame({"x": pd.Categorical(levels)})), np.eye(3))


@pytest.mark.parametrize("new", [[20200102], [43831.0], ["43831"], ["2020"], [True]])
def test_numbers_are_no_dates(new):
    encoding = TableEncoding.learn(pd.DataFrame({"day": pd.date_range("2020-01-01", periods=5)}))
    with pytest.raises(ValueError, match="'day' holds dates"):
        encoding.encode(pd.DataFrame({"day": new}))


@pytest.mark.parametrize("place", [1, 2])
def test_a_serial_number_is_pointed_out(frame, place):
    frame = frame.dropna()
    frame.insert(place, "n", np.arange(len(frame))[::-1] + 100)
    with pytest.warns(DataWarning, match="numbers the rows as an id does: 'n'"):
        TableEncoding.learn(frame)


@pytest.mark.filterwarnings("ignore:Filled gaps")
@pytest.mark.parametrize("order", [["a", "b", "c"], ["c", "b", "a"]])
def test_that_a_value_is_missing_can_be_a_feature(order):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "c"])
    y = 2 * X.a + rng.normal(size=600)
    X = X.assign(a=X.a.where(X.a > -0.4))[order]
    model = bs.GAMPRegressor().fit(X[:300], y[:300])
    peer = np.c_[np.ones(600), X.a.fillna(0), X.a.isna()]
    best = peer[300:] @ np.linalg.lstsq(peer[:300], y[:300])[0]
    assert np.std(y[300:] - model.predict(X[300:])) < 1.02 * np.std(y[300:] - best)
    table = model.summary()
    assert table.loc["a", "mean"] == pytest.approx(model.coef_[order.index("a")])
    assert table.loc["a", "lower"] < 2 < table.loc["a", "upper"]
    assert table.loc["a (missing)", "upper"] < -2


@pytest.mark.filterwarnings("ignore:Filled gaps")
@pytest.mark.parametrize("name", ["a", "c"])
def test_a_gap_indicator_has_its_own_inclusion(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    X.loc[:99, name] = np.nan
    model = bs.GAMPRegressor().fit(X, 3 * X[name].isna() + rng.normal(size=300))
    inclusion = model.summary().inclusion_probability
    assert inclusion[name] < 0.3 and inclusion[f"{name} (missing)"] > 0.99
    assert model.get_feature_names_out().tolist() == [name]


@pytest.mark.parametrize("column", [pd.Categorical(["u", "v"] * 5), ["u", "v"] * 5])
def test_sparse_coding_names_a_column_that_it_cannot_take(column):
    with pytest.raises(ValueError, match="numbers only, and the column 'site'"):
        bs.SBSCClassifier().fit(pd.DataFrame({"x": np.arange(10.0), "site": column}), [0, 1] * 5)
