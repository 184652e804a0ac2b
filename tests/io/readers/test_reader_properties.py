"""Any table survives any way of saving it, and any bytes give data or a clear error."""

import csv
import io
import warnings

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.io import savemat

import bayes_sparse as bs

NUMBERS = st.one_of(
    st.integers(-3000, 3000).map(float),
    st.floats(allow_nan=False, allow_infinity=False),
    st.floats(-10, 10).map(lambda x: round(x, 3)),
)
CLASSES = [[0, 1], [-1, 1], ["yes", "no"], ["type 1", "type 2"], ["a, b", 'c"d;'], ["=é", "ü"]]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "data"


@st.composite
def matrices(draw, values=NUMBERS):
    n, p = draw(st.integers(2, 8)), draw(st.integers(1, 6))
    return np.reshape(draw(st.lists(values, min_size=n * p, max_size=n * p)), (n, p))


@st.composite
def tables(draw):
    """X, y, and the rows of a table that holds them."""
    X, classes = draw(matrices()), draw(st.sampled_from(CLASSES))
    y = [classes[i % 2] for i in range(len(X))]
    rows = [[f"gene {j}" for j in range(X.shape[1])], *X.tolist()]
    at = draw(st.integers(0, X.shape[1]))
    rows = [[*r[:at], label, *r[at:]] for r, label in zip(rows, ["status", *y], strict=True)]
    if draw(st.booleans()):
        rows = [[f"s{i}" if i else "id", *row] for i, row in enumerate(rows)]
    if draw(st.booleans()):
        rows.insert(draw(st.integers(0, len(rows))), [])
    titles = [[], [["Results"]], [["Study 12 of 2024"], []], [["Samples:", len(X)], ["By: lab"]]]
    return X, y, draw(st.sampled_from(titles)) + rows


@settings(max_examples=400)
@given(
    table=tables(),
    marks=st.sampled_from([",.", ",,", ";.", ";,", "\t.", "\t,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    label=st.sampled_from(["status", None]),
)
def test_a_text_table_is_read_exactly_or_called_ambiguous(
    path, table, marks, encoding, line_end, quoting, label
):
    X, y, rows = table
    with open(path, "w", encoding=encoding, newline="") as stream:
        csv.writer(stream, delimiter=marks[0], lineterminator=line_end, quoting=quoting).writerows(
            [repr(c).replace(".", marks[1]) if isinstance(c, float) else c for c in row]
            for row in rows
        )
    if label is None:
        path.write_bytes(path.read_bytes().decode(encoding).replace("status", "class").encode())
    try:
        data = bs.io.read(path, label=label)
    except ValueError as error:
        assert "decimal mark or a thousands mark" in str(error)
        data = bs.io.read(path, label=label, decimal=marks[1])
    assert_array_equal(data.X, X)
    assert data.y.tolist() == y


@settings(max_examples=40)
@given(table=tables())
def test_a_workbook_is_read_exactly(path, table):
    X, y, rows = table
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([min(max(c, -1e300), 1e300) if type(c) is float else c for c in row])
    for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(path)
    data = bs.io.read(path, label="status")
    np.testing.assert_allclose(data.X, X.clip(-1e300, 1e300), rtol=1e-15)  # 16 digits are stored.
    assert data.y.tolist() == y


@given(X=matrices(st.just(0.0) | NUMBERS), base=st.sampled_from([0, 1]), order=st.randoms())
def test_libsvm_pairs_may_come_in_any_order(path, X, base, order):
    X[0, -1] = 1
    lines = [[f"{j + base}:{x!r}" for j, x in enumerate(row) if x] for row in X.tolist()]
    path.write_text("\n".join(" ".join(["1", *order.sample(line, len(line))]) for line in lines))
    assert_array_equal(bs.io.read(path, index_base=base).X.toarray(), X)


def _binary_samples():
    arrays = {"X": np.arange(6.0).reshape(3, 2), "y": np.array([0, 1, 0])}
    streams = [io.BytesIO() for _ in range(3)]
    np.savez(streams[0], **arrays)
    savemat(streams[1], arrays, do_compression=True)
    book = openpyxl.Workbook()
    for row in (["class", "x"], ["a", 1], ["b", 2]):
        book.active.append(row)
    book.save(streams[2])
    return [stream.getvalue() for stream in streams]


SAMPLES = [b'id,class,a,b\np,x,1.5,2\nq,"y",3,4e1\n', b"+1 1:.5 3:2\n-1 2:1\n", *_binary_samples()]
PIECES = [*',;\t\n\r" :.#-', "1", "0", "1e", "a", "id", "class", "nan", "qid:", "é", "\0", "Total"]


@st.composite
def damaged(draw):
    content = bytearray(draw(st.sampled_from(SAMPLES)))
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(content)))
        content[at : at + draw(st.sampled_from([0, 1, 2, 10**6]))] = draw(st.binary(max_size=2))
    return bytes(content)


@settings(max_examples=1000)
@given(
    content=damaged() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join).map(str.encode),
    options=st.sampled_from(
        [{}, {"label": 1}, {"label": "class"}, {"labelled": False}, {"samples_in_columns": True}]
    ),
)
def test_any_content_gives_finite_data_or_an_error_about_the_file(path, content, options):
    path.write_bytes(content)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bs.io.DataWarning)
        try:
            data = bs.io.read(path, **options)
        except ValueError as error:
            # Our own messages are sentences; one that escaped from NumPy is not.
            assert str(error).startswith(f"{path}: ") and str(error).endswith((".", "?"))
            return
    X = data.X.select_dtypes(float).to_numpy(float) if hasattr(data.X, "iloc") else data.X
    assert np.isfinite(X.data if sparse.issparse(X) else X).all()
    assert len(data) > 0
    assert data.y is None or len(data.y) == len(data)
