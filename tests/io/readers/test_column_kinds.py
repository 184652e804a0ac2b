"""Each way of writing a column gives its values, in a file and in a DataFrame alike."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_sparse as bs
from bayes_sparse.features.encoding import TableEncoding
from bayes_sparse.io import DataWarning

N = 40
RNG = np.random.default_rng(0)
NOISE = pd.DataFrame(RNG.normal(size=(N, 8)).round(2), columns=list("abcdefgh"))
CLASSES = np.repeat([0, 1], N // 2)
DAYS = pd.Timestamp("2023-01-31") + pd.to_timedelta(RNG.permutation(400)[:N], "D")
IN_DAYS = (DAYS - pd.Timestamp(0)).days.to_numpy()
WHOLE = RNG.integers(50, 99, N)
TICKS = RNG.random(N) < 0.5


def csv(x, place=0, label=CLASSES):
    table = NOISE.assign(label=label)
    table.insert(place, "x", x)
    return table.to_csv(index=False)


def encoded(table):
    table = pd.DataFrame(table)
    return TableEncoding.learn(table).encode(table)


DATE_FORMATS = [
    *("%Y-%m-%d", "%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%d%b%Y", "%d %B %Y"),
    *("%m/%d/%Y 12:00 AM", "%d%b%Y:00:00:00", "%b %d, %Y", "%Y/%m/%d 0:00", "%Y-%m-%dT00:00:00Z"),
]
SPELLINGS = {
    **{form: (DAYS.strftime(form), IN_DAYS) for form in DATE_FORMATS},
    "unpadded": ([f"{d.month}/{d.day}/{d.year}" for d in DAYS], IN_DAYS),
    "afternoon": (DAYS.strftime("%m/%d/%Y 6:00 PM"), IN_DAYS + 0.75),
    "born long ago": (["31/12/55", "13/01/70"] * 20, [-5115, 12] * 20),
    **{
        form: ([form.format(k) for k in WHOLE], WHOLE)
        for form in (
            "{} kg",
            "{}kg",
            "R$ {},00",
            "${}",
            "{},00 €",
            "{} mg/dL",
            "{}.0 °C",
            "{} m2",
            "{}%",
            "{},0 %",
        )
    },
    "thousands": ([f"${k},641.00" for k in WHOLE], 1000 * WHOLE + 641),
    "whole dollars": ([f"${k},641" for k in WHOLE], 1000 * WHOLE + 641),
    "debts": (["-$5.50", "($2.00)", "$3", "0"] * 10, [-5.5, -2, 3, 0] * 10),
    "a stray zero": (["05", "1.5"] * 20, [5, 1.5] * 20),
    "durations": (
        ["3 days 06:00:00", "2 days", "1 day, 12:00:00", "-1 days +18:00:00"] * 10,
        [3.25, 2, 1.5, -0.25] * 10,
    ),
    "year first": (["97-01-26", "05-11-02"] * 20, [9887, 13089] * 20),
    "plural": (["1 year", "2 years"] * 20, [1, 2] * 20),
    "clock": ([f"{k // 60}:{k % 60:02}" for k in WHOLE], WHOLE / 60),
    **{
        f"{yes} or {no!r}": (np.where(TICKS, yes, no), TICKS)
        for yes, no in [("Yes", ""), ("Yes", "None"), ("TRUE", ""), ("YES", "no")]
    },
}


@pytest.mark.parametrize(("texts", "values"), SPELLINGS.values(), ids=SPELLINGS)
def test_a_column_gives_its_values_wherever_it_stands(read_text, texts, values):
    for place in (0, 4, 9):
        data = read_text(content := csv(texts, place))
        assert_allclose(encoded(data.X)[:, data.feature_names.index("x")], values)
    for options in ({}, {"dtype": str, "keep_default_na": False}):
        assert_allclose(encoded(pd.read_csv(io.StringIO(content), **options).x)[:, 0], values)


@pytest.mark.parametrize(
    "levels",
    [
        ["01", "02", "10"],
        ["1_1", "1_2", "2_1"],
        ["1st", "2nd", "3rd"],
        ["1A", "2A", "3A"],
        ["1 week", "1 month", "2 years"],
    ],
)
def test_numbers_that_share_no_unit_are_levels(read_text, levels):
    texts = np.resize(levels, N)
    assert read_text(csv(texts)).X.x.dtype == "category"
    assert encoded(texts).shape == (N, 3)


@pytest.mark.parametrize(
    ("usual", "other"),
    [("{} kg", "160 lb"), ("{}k", "950"), ("${}", "€5"), ("{}%", "50"), ("{}", "45%")],
)
def test_a_second_unit_is_named(read_text, usual, other):
    texts = [*map(usual.format, WHOLE[1:]), other]
    with pytest.raises(ValueError, match=r"row 41, column 'x'.* one unit throughout"):
        read_text(csv(texts))
    with pytest.raises(ValueError, match="one unit throughout"):
        encoded(texts)
    train = read_text(csv([usual.format(k) for k in WHOLE]))
    with pytest.raises(ValueError, match="one unit throughout"):
        read_text(csv(["3 stone"] * N), like=train)


@pytest.mark.parametrize(("form", "day"), [("%m/%d/%y", "2024-01-10"), ("%d/%m/%Y", "2024-10-01")])
def test_new_dates_are_read_in_the_order_of_training(read_text, form, day):
    train = read_text(csv(DAYS.strftime(form)))
    assert read_text(csv(["01/10/2024"] * N), like=train).X.x[0] == day
    encoding = TableEncoding.learn(pd.DataFrame({"x": DAYS.strftime(form)}))
    assert_array_equal(encoding.encode([["01/10/2024"]] * 3), encoding.encode([[day]] * 3))


def test_dates_that_settle_nothing_are_never_guessed(read_text):
    with pytest.raises(ValueError, match="are ambiguous"):
        read_text(csv(["01/10/2024"] * N), like=read_text(csv(DAYS)))
    with pytest.raises(ValueError, match="are ambiguous"):
        read_text(csv(DAYS.where(DAYS.day < 29, DAYS[0]).strftime("%y/%m/%d")))
    with pytest.raises(ValueError, match=r"not a date at row 41, column 'x' \('unknown'\)"):
        read_text(csv([*DAYS[1:].strftime("%d.%m.%y"), "unknown"]))


@pytest.mark.parametrize("place", [1, 4, 9])
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.arange(N) + 1, "'x' is used as a feature"),
        (np.arange(N) ** 2 + 900, "'x' is used as a feature"),
        ([f"note {k}" for k in range(N)], "'x'. It is no feature"),
        (CLASSES, "label alone settles the value of 'x'"),
        (np.where(CLASSES, "ill", "well"), "label alone settles the value of 'x'"),
    ],
)
def test_what_gives_the_label_away_or_is_left_out_is_a_warning(read_text, x, message, place):
    with pytest.warns(DataWarning, match=message):
        read_text(csv(x, place))


def test_a_quantity_in_other_units_is_a_copy(read_text):
    with pytest.warns(DataWarning, match="label alone settles the value of 'x', "):
        read_text(csv(NOISE.a.cumsum() * 1.8 + 32, label=NOISE.a.cumsum()))


@pytest.mark.parametrize("gap", [".", "#NULL!", "?", ".a", "#DIV/0!"])
@pytest.mark.parametrize("classes", [["0", "1"], ["ill", "well"], ["M", "B"]])
def test_a_mark_for_missing_is_no_class(read_text, gap, classes):
    content = csv(WHOLE, label=[*classes * 19, gap, gap])
    with pytest.raises(ValueError, match="no label at row 40"):
        read_text(content)
    with pytest.warns(DataWarning, match="Left out 2 of 40"):
        assert set(map(str, read_text(content, drop_unlabelled=True).y)) == set(classes)


def test_labels_are_read_as_features_are(read_text):
    labels = read_text(csv(WHOLE, label=["yes", "Yes", "YES", "Yes", "no"] * 8)).y
    assert labels.tolist() == (["Yes"] * 4 + ["no"]) * 8
    for form in ("${}", "{} kg"):
        train = read_text(csv(TICKS, label=[form.format(k) for k in WHOLE]))
        assert_array_equal(train.y, WHOLE)
        assert_array_equal(read_text(csv(TICKS, label=form.format(7)), like=train).y, [7] * N)


@pytest.mark.parametrize(
    "content",
    [
        "x,q\n1,good\n,\n3,good\n",
        "x,q\n,\n1,good\n\n,\n\n",
        "x,q\n-,-\n1,good\n2,good\n",
        "q,x\ngood,1\ngood,2\naverage,3\n",
        "q,x\ngood,1\ngood,2\nvery good,\n",
        "x,q\n1,good\n2,good\n,very good\n",
        "id,x,q\nP 1,1,good\nP 2,2,good\nP 3,,\n",
    ],
)
def test_every_new_row_is_a_sample(read_text, content):
    train = read_text("id,x,q,y\na,1,good,0\nb,2,average,1\nc,3,very good,1\nd,3,good,0\n")
    X = read_text(content, like=train, labelled=False, allow_missing=True).X
    assert len(X) == 3
    assert_array_equal(X.x, pd.read_csv(io.StringIO(content), na_values="-").x)


def test_a_new_column_of_dates_may_be_empty(read_text):
    texts = DAYS.strftime("%d.%m.%y")
    assert read_text(csv(""), like=read_text(csv(texts))).X.x.isna().all()
    encoding = TableEncoding.learn(pd.DataFrame({"x": texts}))
    for gap in (None, np.nan, pd.NaT, "NA"):
        with pytest.warns(DataWarning, match="Filled gaps"):
            assert encoding.encode(pd.DataFrame({"x": [gap]})) == np.median(IN_DAYS)


def test_an_empty_line_is_a_sample_where_there_is_one_column(read_text):
    train = read_text("x,y\n1,0\n2,1\n")
    X = read_text('x\n1\n\n3\n""\n\n', like=train, labelled=False, allow_missing=True).X
    assert_array_equal(X[:, 0], [1, np.nan, 3, np.nan])


def test_windows_text_with_symbols(read_text):
    content = (
        "prix;saison;n;class\n" + "€;«\xa0été\xa0»;1\xa0234;a\n€€;hiver;2;b\n€€€;hiver;3;a\n" * 2
    )
    X = read_text(content.encode("cp1252")).X
    assert X[:3].to_numpy().T.tolist() == [
        ["€", "€€", "€€€"],
        ["« été »", "hiver", "hiver"],
        [1234, 2, 3],
    ]


def test_parquet_keeps_its_types(tmp_path):
    pytest.importorskip("pyarrow")
    X = pd.DataFrame(
        {"dose": [1.234, 2.5] * 20, "site": pd.Categorical((WHOLE % 3).astype(str)), "day": DAYS}
    )
    table = X.assign(label=CLASSES).set_axis(pd.Index([f"p{k}" for k in range(N)], name="id"))
    table.to_parquet(path := tmp_path / "t.parquet")
    data = bs.io.read(path)
    assert_array_equal(encoded(data.X), encoded(X))
    assert (data.ids[1], data.y.tolist()) == ("p1", CLASSES.tolist())
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="truncated or damaged"):
        bs.io.read(path)
