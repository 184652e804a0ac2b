"""One table means the same in every library and format, and new rows are read as in training."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayes_sparse as bs
from bayes_sparse.features.encoding import TableEncoding, as_pandas
from bayes_sparse.io import DataWarning, reading

N = 60
RNG = np.random.default_rng(0)
BASE = pd.DataFrame({"u": RNG.normal(size=N).round(3), "label": RNG.normal(size=N).round(3)})


def csv(**columns):
    more = {name: np.resize(np.array(x, object), N) for name, x in columns.items()}
    return BASE.assign(**more).to_csv(index=False)


def random_table(rng):
    def with_gaps(values):
        return pd.Series(values).mask(rng.random(N) < rng.choice([0, 0.05, 0.2]))

    columns = {
        "amount": with_gaps(rng.normal(0, 10.0 ** rng.integers(4), N).round(3)),
        "count": with_gaps(rng.poisson(3, N)),
        "site": with_gaps(rng.choice(["north", "south", "None", "east, far"], N)),
        "arm": with_gaps(rng.choice(["a", "b"], N)).astype("category"),
        "code": pd.Series(rng.choice(["007", "012", "120"], N)),
        "smokes": pd.Series(rng.random(N) < 0.5),
        "seen": with_gaps(
            pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=N), "D")
        ),
        "stay": with_gaps(pd.to_timedelta(rng.integers(200, size=N), "h")),
        "patient_id": pd.Series(np.cumsum(rng.integers(1, 9, N))),
    }
    names = ["amount", *rng.permutation(list(columns)[1:])[: rng.integers(4, 9)]]
    return pd.DataFrame({str(name): columns[name] for name in names})


def save_workbook(table, path):
    book = openpyxl.Workbook()
    book.active.append(list(table))
    for row in table.astype(object).where(table.notna(), None).itertuples(index=False):
        book.active.append([x.to_pytimedelta() if type(x) is pd.Timedelta else x for x in row])
    book.save(path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(6))
def test_every_form_of_a_table_gives_the_same_predictions(tmp_path, seed):
    rng = np.random.default_rng(seed)
    X = random_table(rng)
    y = TableEncoding.learn(X).encode(X)
    y = ((y - y.mean(axis=0)) / y.std(axis=0))[:, :4].sum(axis=1).round(4) + BASE["label"]
    whole = X.assign(label=(y := y.round(4)))
    whole.to_csv(tmp_path / "csv", index=False)
    whole.to_parquet(tmp_path / "parquet")
    pl.from_pandas(whole).write_parquet(tmp_path / "of polars")
    save_workbook(whole, tmp_path / "excel")
    forms = [X, pl.from_pandas(X)]
    for name in ("csv", "parquet", "of polars", "excel"):
        data = bs.io.read(tmp_path / name, label="label", allow_missing=True)
        assert_allclose(data.y, y)
        forms.append(pd.DataFrame(data.X, columns=data.feature_names))
    for each in map(as_pandas, forms):
        assert_array_equal(TableEncoding.learn(each).encode(each), TableEncoding.learn(X).encode(X))
    first, *others = (
        bs.GAMPRegressor(engine="ep").fit(each, y).predict(each) for each in map(as_pandas, forms)
    )
    assert first.std() > 0.3 * y.std()
    for predicted in others:
        assert_allclose(predicted, first, atol=1e-6)


def test_parquet_keeps_categories_of_numbers_and_their_order(tmp_path):
    grade = pd.Categorical(np.resize(["low", "high", "NA"], N), ["low", "NA", "high"], ordered=True)
    BASE.assign(ward=pd.Categorical(np.resize([10, 2, 7], N)), grade=grade).to_parquet(
        tmp_path / "t"
    )
    X = bs.io.read(tmp_path / "t").X
    assert TableEncoding.learn(X).levels[1:] == [["2", "7", "10"], ["low", "NA", "high"]]


def test_a_workbook_shows_its_percentages_as_a_csv_of_it_would(tmp_path, read_text):
    book = openpyxl.Workbook()
    book.active.append(["u", "share"])
    book.active.append([1, 0.45])
    book.active["B2"].number_format = "0%"
    book.save(tmp_path / "new")
    train = read_text(csv(share=["45%", "7.5%"]))
    assert bs.io.read(tmp_path / "new", like=train, labelled=False).X.tolist() == [[1, 45]]
    assert read_text("u,share\n1,45\n", like=train, labelled=False).X.tolist() == [[1, 45]]


@pytest.mark.parametrize("mark", [".", "?", "NA", "#N/A", ".a"])
@pytest.mark.parametrize("role", ["event", "groups", "strata"])
def test_a_missing_mark_is_missing_in_every_role(read_text, role, mark):
    content = csv(x=[2, 1, 2, 1, 1, mark], died=[0, 1])
    options = {"event": "died"} | {role: "x=2" if role == "event" else "x"}
    with pytest.raises(ValueError, match=r"no \w+ at row 7, column 'x'"):
        read_text(content, time="label", **options)


def test_new_events_must_be_in_the_codes_of_training(read_text):
    train = read_text(csv(status=[1, 2]), time="label", event="status=2")
    assert read_text(csv(status=["2.0", "1.0"]), like=train).y["event"][:2].tolist() == [
        True,
        False,
    ]
    for options in ({}, {"event": "status"}):
        with pytest.raises(ValueError, match="--event status=VALUE"):
            read_text(csv(status=["dead", "alive"]), like=train, **options)
    assert read_text(csv(status=["dead", "alive"]), like=train, event="status=dead").y["event"][0]


def test_a_series_matrix_keeps_its_channels_apart_and_gives_any_role(read_text):
    def line(name, *cells):
        return "\t".join([name, *cells]) + "\n"

    content = (
        line("!Sample_characteristics_ch1", "tissue: tumour", "tissue: normal")
        + line("!Sample_characteristics_ch2", "tissue: pool", "tissue: other")
        + line("!Sample_characteristics_ch1", "days: 5", "days: 9")
        + line("!Sample_characteristics_ch1", "dead: 1", "dead: 0")
        + "!series_matrix_table_begin\nID_REF\tGSM1\tGSM2\ng1\t1.5\t2.5\ng2\t3.5\t0.5\n"
    )
    assert read_text(content, label="tissue").y.tolist() == ["tumour", "normal"]
    assert read_text(content, label="tissue_ch2").y.tolist() == ["pool", "other"]
    assert read_text(content, time="days", event="dead").y.tolist() == [(5, True), (9, False)]


SOON = datetime.date.today().year % 100 + 5
YEARS = pd.date_range("2005-01-26", "2023-12-01", N)
YEARS = YEARS.where(YEARS.day < 29, YEARS[0])


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (YEARS.strftime("%y-%m-%d"), "are ambiguous"),
        (YEARS.strftime("%y.%m.%d"), "are ambiguous"),
        ([f"31/01/{SOON}", "13/02/61"], f"in 19{SOON} or in 20{SOON}"),
        ([f"13-Jan-{SOON}", "13-Feb-61"], "years in full"),
        *(([*YEARS.strftime("%Y-%m-%d")[:k], *range(44900, 44990)], "44900") for k in (5, 30, 55)),
    ],
)
def test_dates_that_could_be_others_are_refused(read_text, texts, words):
    with pytest.raises(ValueError, match=words):
        read_text(content := csv(x=texts))
    with pytest.raises(ValueError, match=words):
        TableEncoding.learn(pd.read_csv(io.StringIO(content), dtype={"x": str}))


@pytest.mark.parametrize(("said", "gap"), [("No", "NA"), ("no", ""), ("Yes", "NA"), ("FALSE", "?")])
def test_a_gap_is_not_the_other_answer(read_text, said, gap):
    x = read_text(csv(x=[said, gap]), allow_missing=True).X[:2, 1]
    assert_array_equal(x, [said == "Yes", np.nan])


@pytest.mark.parametrize("form", ["£{:.2f}", "{:.2f} €", "{:.2f} µg", "{:.2f} °C"])
def test_a_lone_western_sign_is_not_another_script(read_text, form):
    content = "x,label\n" + f"{form.format(10.5)},1\n{form.format(7.25)},0\n" * 4
    data = read_text(content.encode("cp1252"))
    assert data.X[0, 0] == 10.5 and "Windows-1252" in data.notes[0]


@pytest.mark.parametrize("name", ["patient_id", "ID", "sampleId", "record"])
@pytest.mark.parametrize("order", [1, -1])
def test_the_ids_of_a_frame_are_left_out_as_those_of_a_file_are(name, order):
    frame = pd.DataFrame({name: np.cumsum(RNG.integers(1, 9, N))[::order], "u": BASE["u"]})
    with pytest.warns(DataWarning, match=f"as ids do: '{name}'.* convert it to float"):
        assert TableEncoding.learn(frame).encode(frame).shape == (N, 1)
    assert TableEncoding.learn(frame.astype(float)).encode(frame).shape == (N, 2)


@pytest.mark.parametrize("units", ["-,-,", "kg,-,", "%,s,"])
def test_new_rows_may_repeat_the_row_of_units(read_text, units):
    header, body = csv(x=[1, 2.5]).replace("label,x", "x,label", 1).split("\n", 1)
    with pytest.warns(DataWarning, match="units"):
        train = read_text(f"{header}\n{units}\n{body}")
    for row in ("1,2,", ",2,"):
        with pytest.warns(DataWarning, match="units"):
            new = read_text(
                f"{header}\n{units}\n{row}\n", like=train, labelled=False, allow_missing=True
            )
        assert new.X[:, 1].tolist() == [2]


def test_zero_has_one_spelling(read_text):
    assert read_text(csv(label=["0.0", "-0.0", "1.5"])).y[:3].tolist() == [0, 0, 1.5]


@pytest.mark.parametrize(
    "cell", ["007", "1.10", "NA", "?", "", "x", "inf", "1,2", '"3,5"', "1e3", " 4 "]
)
@pytest.mark.parametrize("usual", [[1, 2, 3], [1.5, 1.1], ["a", "b"]])
@pytest.mark.parametrize("role", [None, "label", "id", "categories", "groups"])
def test_pandas_parses_a_file_only_where_the_result_is_the_same(
    read_text, monkeypatch, recwarn, cell, usual, role
):
    column = np.resize(usual, N).astype(object)
    column[N // 2] = "@"
    content = csv(x=column).replace("@", cell)

    def outcome():
        recwarn.clear()
        try:
            data = read_text(content, allow_missing=True, **({role: "x"} if role else {}))
        except ValueError as error:
            return str(error)
        parts = (pd.DataFrame(data.X).to_csv(), data.y.tolist(), str(data.ids), str(data.groups))
        return parts, data._layout, data.notes

    quick = outcome()
    monkeypatch.setattr(reading, "plain_frame", lambda *_: None)
    assert quick == outcome()
