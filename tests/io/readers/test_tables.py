import bz2
import gzip
import lzma
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import bayes_sparse as bs
from bayes_sparse.io import DataWarning

CLEAN = """id,status,age,gène A,count
007,bénin,34,1.25,1200
008,malin,51,-0.125,15300
009,bénin,47,1234.5,87
010,malin,62,2.5,0
"""
X = [[34, 1.25, 1200], [51, -0.125, 15300], [47, 1234.5, 87], [62, 2.5, 0]]
HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_is_the_table(data):
    assert_array_equal(data.X, X)
    assert data.y.tolist() == ["bénin", "malin"] * 2
    assert data.ids.tolist() == ["007", "008", "009", "010"]
    assert data.feature_names == ("age", "gène A", "count")


SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "thousands spaces": EUROPEAN.replace("1234,5", "1\u00a0234,5"),
    "thousands points": EUROPEAN.replace("1234,5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows encoding": CLEAN.encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "title": "Study of 2024\n\n" + CLEAN,
    "padded titles": "Study,,,,\nSamples:,4,,,\n,,,,\n" + CLEAN,
    "comments": "# exported 2024-01-02, 10:30\n# by a program\n" + CLEAN,
    "group names": "Sample,,Measured,,\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "all quoted": "".join(f'"{line}"\n' for line in CLEAN.replace(",", '","').splitlines()),
    "aligned with spaces": CLEAN.replace("gène A", '"gène A"').replace(",", "   "),
    "typographic minus": CLEAN.replace("-", "−"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("options", [{}, {"label": "status"}, {"label": "STATUS", "id": 1}])
@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_every_way_of_saving_gives_the_same_table(read_text, content, options):
    assert_is_the_table(read_text(content, **options))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Total,,194,1238.1,16587\n", "row 6, which looks like a summary"),
        (CLEAN + "\nSource: the clinic\n", "row 7, which looks like a footnote"),
        ("\n".join([HEADER, ",,years,mg,n", *ROWS]), "row 2, which has no numbers"),
        (CLEAN.replace("\n", ",seen\n"), "hold one text throughout: 'seen'"),
        (EUROPEAN.replace("1200", "1.200"), "Read '1.200' at row 2, column 'count' as 1200"),
    ],
)
def test_whatever_is_left_out_or_reinterpreted_is_reported(read_text, content, message):
    with pytest.warns(DataWarning, match=message):
        assert_is_the_table(read_text(content, label="status"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("51", ""), r"missing value at row 3, column 'age' \(empty\).*--impute"),
        (CLEAN.replace("34,1.25,1200", ",,"), "missing value at row 2, column 'age'"),
        (CLEAN.replace("34,1.25,1200", "ND,ND,ND"), "not a finite number at row 2, column 'age'"),
        (CLEAN.replace("62,2.5,0", "NA,NA,NA"), "missing value at row 5"),
        (CLEAN.replace("2.5", "#DIV/0!"), "missing value at row 5, column 'gène A'"),
        (CLEAN.replace("2.5", "<2.5"), "not a finite number at row 5, column 'gène A'"),
        (CLEAN.replace("2.5", "inf"), "not a finite number at row 5"),
        (CLEAN.replace("87", "8_7"), "not a finite number at row 4"),
        (CLEAN.replace("2.5", '"2,5"'), "not a finite number at row 5"),
        (CLEAN.replace("008,malin", "008,"), "no label at row 3, column 'status'"),
        (CLEAN.replace("2.5", "2,5"), "row 5 has 6 cells where 5 are expected"),
        (CLEAN.replace(".", ","), "row 2 has 6 cells where 5 are expected"),
        (CLEAN.replace(",51", ""), "row 3 has 4 cells where 5 are expected"),
        (CLEAN.replace("008,", '008,"'), "row 3 has a quotation mark that is never closed"),
        (CLEAN.replace("age", "status"), "more than one column is named 'status'"),
        (CLEAN.replace("status", "statut"), "no column named 'status'.*Did you mean 'statut'"),
        (CLEAN + CLEAN.replace("00", "10").replace("010", "110"), "not a finite number at row 6"),
        ("status;n\na;1.200\nb;87\n", "could have a decimal mark or a thousands mark"),
        ("status\tn\na\t1,200\nb\t87\n", "could have a decimal mark or a thousands mark"),
        (HEADER, "no rows of data"),
        (" \n", "empty"),
        (gzip.compress(CLEAN.encode())[:-9], "truncated or damaged"),
        (bytes(range(256)) * 8, "not in a format that can be read"),
        (b"\xd0\xcf\x11\xe0" + bytes(100), "Save it as .xlsx"),
    ],
)
def test_a_refusal_names_the_file_the_place_and_the_cause(read_text, content, message):
    with pytest.raises(ValueError, match=f"data: .*{message}"):
        read_text(content, label="status")


def test_options_settle_what_is_ambiguous(read_text):
    content = "status;n\na;1.200\nb;87\n"
    assert read_text(content, label=1, decimal=",").X[0, 0] == 1200
    assert read_text(content, label=1, decimal=".").X[0, 0] == 1.2
    missing = read_text(CLEAN.replace("51", "NA"), allow_missing=True).X
    assert np.argwhere(np.isnan(missing)).tolist() == [[1, 0]]
    russian = CLEAN.replace("bénin", "здоров").replace("è", "e").encode("cp1251")
    assert read_text(russian, encoding="cp1251").y[0] == "здоров"


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", ["возраст", "болен", "здоров"]),
        ("shift-jis", ["年齢", "陽性", "陰性"]),
        ("gb18030", ["年龄", "阳性", "阴性"]),
    ],
)
def test_other_scripts_are_recognised_with_a_warning(read_text, encoding, words):
    content = "{},class\n34,{}\n51,{}\n".format(*words).encode(encoding)
    with pytest.warns(DataWarning, match="--encoding"):
        data = read_text(content)
    assert [*data.feature_names, *data.y] == words


@pytest.mark.parametrize(
    "name", ["coração", "gène", "año", "t °C", "Größe", "ÉTÉ", "µg/m³", "€€€", "« été »"]
)
def test_a_few_accents_among_numbers_are_western(read_text, name):
    assert read_text(f"{name},class\n1,não\n2,é\n".encode("cp1252")).feature_names == (name,)


@pytest.mark.parametrize(
    ("content", "labels", "first_row", "ids"),
    [
        ("1,0.5,2.5\n0,1.5,3.5\n1,2.5,4.5\n0,3.5,5.5", [1, 0, 1, 0], [0.5, 2.5], None),
        ("0,5;2,5;a\n1,5;3,5;b\n2,5;4,5;a\n3,5;5,5;b", list("abab"), [0.5, 2.5], None),
        ("a b t\n.5 2.5 -1\n1.5 3.5 +1\n2.5 4.5 -1\n3.5 5.5 +1", [-1, 1, -1, 1], [0.5, 2.5], None),
        ("# a,b,y\n5e-1,2.5,1e0\n1.5,3.5,0e0", [1, 0], [0.5, 2.5], None),
        (",a,b,class\n0,0.5,2.5,01\n1,1.5,3.5,02", ["01", "02"], [0.5, 2.5], ["0", "1"]),
        (
            '"a" "b" "y"\n"1" 0.5 2.5 TRUE\n"2" 1.5 3.5 FALSE',
            ["TRUE", "FALSE"],
            [0.5, 2.5],
            ["1", "2"],
        ),
        ("0,1,label\n0.5,2.5,1\n1.5,3.5,0", [1, 0], [0.5, 2.5], None),
        ("PatientID,smokes,share,target\n11,yes,50%,1\n12,no,5%,0", [1, 0], [1, 50], ["11", "12"]),
        ("x,kind\n0.5,None\n1.5,Mild\n2.5,None", ["None", "Mild", "None"], [0.5], None),
    ],
)
def test_roles_are_worked_out_where_they_are_clear(read_text, content, labels, first_row, ids):
    data = read_text(content)
    assert data.y.tolist() == labels
    assert data.X[0].tolist() == first_row
    assert (data.ids if ids is None else data.ids.tolist()) == ids


@pytest.mark.parametrize(
    "content",
    [
        "a,b,c\n1,0,1\n0,1,1\n1,1,0\n0,0,0",
        "site,kind,x\nu,a,1\nu,b,2\nv,a,3",
        "x,y,species\n0.1,0.2,a\n0.3,0.4,a\n0.5,0.6,b",
        "age,sex,ill\n31,f,0\n42,m,0\n53,f,1\n64,m,1",
    ],
)
def test_an_unclear_label_is_asked_for(read_text, content):
    with pytest.raises(ValueError, match="Pass --label NAME"):
        read_text(content)


def test_columns_are_matched_by_name(read_text):
    train = read_text(CLEAN)
    new = read_text("COUNT,note,id,gène A,age\n3,x,n1,2,1\n", like=train, labelled=False)
    assert (new.X.tolist(), new.ids.tolist(), new.y) == ([[1, 2, 3]], ["n1"], None)
    with pytest.raises(ValueError, match="lacks 1 of the model's 3 features: 'count'"):
        read_text("id,gène A,age\nn1,2,1\n", like=train, labelled=False)
    with pytest.warns(DataWarning, match="no header"):
        assert_is_the_table(read_text("\n".join(ROWS), like=train))


def test_files_with_no_header_are_matched_by_position(read_text):
    train = read_text("a,0.5,2.5\nb,1.5,3.5\n", label=1)
    for content in ("a,7,8\n", "7,8\n"):
        assert read_text(content, like=train, labelled=False).X.tolist() == [[7, 8]]
    with pytest.raises(ValueError, match="4 features, but the model has 2"):
        read_text("5,6,7,8\n", like=train, labelled=False)


def test_a_model_without_names_never_takes_a_label_for_a_feature(read_text):
    train = read_text("0,0.5,2.5\n1,1.5,3.5\n", label=1)
    new = read_text(",0,1,label\n0,7,8,1\n", like=train, labelled=False)
    assert new.X.tolist() == [[7, 8]]
    with pytest.raises(ValueError, match="too few for the model's 2 features"):
        read_text("x,label\n7,1\n", like=train, labelled=False)


def test_numbers_may_be_names(read_text):
    train = read_text("kind,400,450\na,1,2\nb,3,4\n", label="kind")
    assert read_text("450,400\n8,7\n", like=train, labelled=False).X.tolist() == [[7, 8]]


def test_a_preamble_with_numbers_is_not_data(read_text):
    data = read_text("Year,2024,\nkind,a,b\nu,1,2\nv,3,4\n", label="kind")
    assert data.X.tolist() == [[1, 2], [3, 4]]
    assert data.notes[0] == "Skipped above the table: 'Year 2024'."


def test_one_column_never_serves_as_two_features(read_text):
    train = read_text("label,Myc,MYC\n0,1,2\n1,3,4\n")
    with pytest.raises(ValueError, match="lacks 2 of the model's 2 features"):
        read_text("myc\n1\n", like=train, labelled=False)


def test_the_label_may_be_the_last_row(read_text):
    data = read_text(",p,q,r,s\nx,1,2,3,4\nkind,a,b,a,b\n", label="kind")
    assert (data.X.ravel().tolist(), data.y.tolist()) == ([1, 2, 3, 4], list("abab"))


@pytest.mark.parametrize("options", [{"label": "status"}, {"samples_in_columns": True}])
@pytest.mark.parametrize("title", ["", "Expression, normalised\n\n"])
def test_samples_in_columns(read_text, options, title):
    columns = zip(*(line.split(",") for line in CLEAN.splitlines()), strict=True)
    content = title + "\n".join(map("\t".join, columns))
    data = read_text(content, **options)
    assert_is_the_table(data)
    assert_is_the_table(read_text(content, like=data))
    assert_is_the_table(read_text(CLEAN, like=data))
    with pytest.raises(ValueError, match="column 3, row 'age'"):
        read_text(content.replace("51", ""), **options)


def test_an_expression_matrix_takes_its_labels_from_a_sample_sheet(read_text, tmp_path):
    sheet = tmp_path / "samples.csv"
    sheet.write_text("name,batch,class\ns3,2,b\ns1,1,a\nother,1,a\ns2,1,b\n")
    matrix = "gene\ts1\ts2\ts3\nTP53\t1\t2\t3\nMYC\t4\t5\t6\nMYC\t7\t8\t9\n"
    options = {"samples_in_columns": True, "label_file": sheet, "groups": "batch"}
    with pytest.warns(DataWarning, match="Repeated names"):
        data = read_text(matrix, **options)
    assert data.X.T.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    assert data.feature_names == ("TP53", "MYC", "MYC.1")
    assert (data.y.tolist(), data.groups.tolist()) == (["a", "b", "b"], [1, 1, 2])
    with pytest.raises(ValueError, match=r"samples\.csv: it has no row for 1 of the samples: 's4'"):
        read_text("gene\ts1\ts4\nTP53\t1\t2\n", **options)


def test_labels_may_be_a_plain_list(read_text, tmp_path):
    labels = tmp_path / "labels.txt"
    labels.write_text("class one\nclass two\n")
    assert read_text("1,2\n3,4", label_file=labels).y.tolist() == ["class one", "class two"]
    with pytest.raises(ValueError, match="2 rows, but there are 3 samples"):
        read_text("1,2\n3,4\n5,6", label_file=labels)


@pytest.mark.parametrize("slip", ["Malin", "malin.", "ｍａｌｉｎ"])
def test_labels_that_nearly_match_are_pointed_out(read_text, slip):
    with pytest.warns(DataWarning, match=f"kept apart: .*'{slip}'"):
        read_text(CLEAN.replace("010,malin", f"010,{slip}"))


def test_excel_finds_the_table_among_notes(tmp_path):
    table = pd.DataFrame([row.split(",")[:2] + x for row, x in zip(ROWS, X, strict=True)])
    table.columns = HEADER.split(",")
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Read me", "Collected in spring"]).to_excel(
            book, sheet_name="Notes", index=False
        )
        table.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["A1"] = "Results"
    assert_is_the_table(bs.io.read(path))
    with pytest.raises(ValueError, match="no sheet 'Other', only 'Notes', 'Data'"):
        bs.io.read(path, sheet="Other")
    with pd.ExcelWriter(path, mode="a") as book:
        table.assign(age=1.234)[:2].to_excel(book, sheet_name="Test", index=False)
    with pytest.warns(DataWarning, match="Read the sheet 'Data', not 'Test'"):
        assert_is_the_table(bs.io.read(path))
    assert bs.io.read(path, sheet="Test", label=2).X[0, 0] == 1.234
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match="truncated or damaged"):
        bs.io.read(path)
