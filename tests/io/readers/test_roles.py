"""Ids, labels and categories, in the tables where a wrong guess would be silent."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayes_sparse.io import DataWarning

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(40, 2)).round(3), columns=["a", "b"])
CLASSES = np.repeat(["ill", "well"], 20)
SHUFFLED = RNG.permutation(40)


def csv(**columns):
    """These columns, followed by a and b."""
    return pd.DataFrame(columns, TABLE.index).join(TABLE).to_csv(index=False)


@pytest.mark.parametrize("ids", [np.arange(101, 141), SHUFFLED**2, np.arange(1, 41)[::-1]])
@pytest.mark.parametrize("name", ["participant", "Participant", "code"])
@pytest.mark.parametrize("index", [False, True])
def test_labels_are_joined_on_the_shared_column(read_text, tmp_path, ids, name, index):
    sheet = pd.DataFrame({name: ids, "class": CLASSES}).iloc[SHUFFLED]
    sheet.set_axis(range(1, 41)).to_csv(tmp_path / "labels.csv", index=index)
    if index and name == "code" and ids.max() == 40:
        with pytest.raises(ValueError, match="columns 1 and 2 both hold the ids"):
            read_text(csv(participant=ids), label_file=tmp_path / "labels.csv")
        return
    data = read_text(csv(participant=ids), label_file=tmp_path / "labels.csv")
    assert_array_equal(data.y, CLASSES)
    assert_array_equal(data.X, TABLE)


def test_labels_that_cannot_be_joined_are_never_silently_taken_in_order(read_text, tmp_path):
    path, repeated = tmp_path / "labels.csv", np.arange(40) // 2
    pd.DataFrame({"person": repeated, "class": CLASSES}).iloc[SHUFFLED].to_csv(path, index=False)
    with pytest.raises(ValueError, match="more than one row for the sample"):
        read_text(csv(person=repeated), label_file=path)
    pd.DataFrame({"person": SHUFFLED, "class": CLASSES}).to_csv(path, index=False)
    with pytest.warns(DataWarning, match="no ids to match with its column 'person'"):
        read_text(csv(), label_file=path)


@pytest.mark.parametrize("values", [np.arange(40) ** 2 + 5000, SHUFFLED + 1])
def test_serial_numbers_are_ids_under_any_name(read_text, values):
    content = csv(MRN=values, label=CLASSES)
    with pytest.warns(DataWarning, match="'MRN' numbers the samples"):
        data = read_text(content)
    assert (data.feature_names, data.ids[3]) == (("a", "b"), str(values[3]))
    assert_array_equal(read_text(content, like=data).X, TABLE)
    assert read_text(content, id="MRN").feature_names == ("a", "b")
    assert read_text(content, id=0).feature_names == ("MRN", "a", "b")


def test_other_distinct_integers_are_kept_with_a_warning_unless_all_columns_are_so(read_text):
    with pytest.warns(DataWarning, match="'eid' is used as a feature"):
        assert read_text(csv(eid=SHUFFLED**3, label=CLASSES)).X.shape == (40, 3)
    counts = {f"gene{j}": RNG.permutation(40) ** 3 for j in range(9)}
    assert read_text(csv(**counts, label=CLASSES)).X.shape == (40, 11)


@pytest.mark.parametrize(
    "levels",
    [
        ["No", "No", "Av", "Gd"],
        ["0", "1", "2", "3+"],
        ["None", "Mild", "-", "Severe"],
        ["<18", "18-64", "65+", "65+"],
    ],
)
def test_text_is_a_category(read_text, levels):
    train = read_text(csv(label=CLASSES, kind=[*levels * 9, *levels[:3], ""]))
    assert list(train.X) == ["kind", "a", "b"]
    assert train.X.kind[:4].tolist() == levels
    assert train.X.kind.isna().tolist() == [False] * 39 + [True]
    assert_array_equal(train.X[["a", "b"]], TABLE)
    new = read_text(f"b,kind,a\n2,{levels[0]},1\n", like=train, labelled=False)
    assert new.X.to_numpy().tolist() == [[levels[0], 1, 2]]


def test_codes_are_categories_when_named_and_one_slip_is_no_category(read_text):
    codes = (np.arange(40) % 3).astype(str)
    assert read_text(csv(label=CLASSES, site=codes), categories="site").X.site.dtype == "category"
    codes[7] = "x"
    with pytest.raises(ValueError, match=r"row 9, column 'site'.*--category"):
        read_text(csv(label=CLASSES, site=codes))


def test_a_table_of_nothing_but_text_is_read(read_text):
    data = read_text("cap,class,smell\n" + "x,e,none\nb,p,foul\nx,p,foul\n" * 3)
    assert data.X.iloc[1].tolist() == ["b", "foul"]


def test_dates_are_kept_only_where_their_order_is_clear(read_text):
    days = pd.date_range("2024-01-01", periods=20).repeat(2)
    for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"):
        assert read_text(csv(label=CLASSES, day=days.strftime(form))).X.day[2] == "2024-01-02"
    content = csv(label=CLASSES, day=["01/02/2024", "03/02/2024"] * 20)
    with pytest.raises(ValueError, match="'day', such as '03/02/2024', are ambiguous"):
        read_text(content)
    assert_array_equal(read_text(content, ignore="day").X, TABLE)
    assert read_text(content, categories="day").X.day.dtype == "category"


def test_a_guessed_label_names_its_rival(read_text):
    table = TABLE.assign(relapse=SHUFFLED % 2)
    table.insert(0, "sex", ["f", "m"] * 20)
    with pytest.warns(DataWarning, match="Took 'sex' for the labels, but 'relapse'"):
        read_text(table.to_csv(index_label="id"))


def test_unlabelled_rows_can_be_left_out(read_text, tmp_path):
    labels = np.where(np.arange(40) % 10, CLASSES, "")
    with pytest.raises(ValueError, match="--drop-unlabelled"):
        read_text(csv(label=labels))
    (tmp_path / "labels").write_text(csv(id=range(40), label=labels))
    for content, file in ((csv(label=labels), None), (csv(id=range(40)), tmp_path / "labels")):
        with pytest.warns(DataWarning, match="Left out 4 of 40 samples"):
            data = read_text(content, drop_unlabelled=True, label_file=file)
        assert_array_equal(data.X, TABLE[labels != ""])
        assert_array_equal(data.y, labels[labels != ""])


def test_labels_that_are_equal_only_as_numbers_are_pointed_out(read_text):
    with pytest.warns(DataWarning, match=r"merged: '1\.1', '1\.10'"):
        read_text(csv(label=["1.1", "1.10", "1.2", "1.2"] * 10))


@pytest.mark.parametrize("width", [2, 3, 4, 5, 6])
def test_pandas_default_header_is_a_header(read_text, width):
    table = pd.DataFrame(RNG.normal(size=(8, width)).round(2))
    table[width - 1] = [0, 1] * 4
    data = read_text(table.to_csv(index=False), label=-1)
    assert_array_equal(data.X, table.iloc[:, :-1])


GEO = """!Series_title\t"A study, of "some" tissue"
!Series_geo_accession\t"GSE1"

!Sample_title\t"one"\t"two"\t"three"
!Sample_characteristics_ch1\t"state: ill"\t"age: 4"\t"state: ill"
!Sample_characteristics_ch1\t"age: 3"\t"state: well"\t"age: 5"
!series_matrix_table_begin
"ID_REF"\t"GSM1"\t"GSM2"\t"GSM3"
{}\t1.5\t2.5\t3.5
{}\t4.5\t5.5\t6.5
!series_matrix_table_end
"""


@pytest.mark.parametrize("probes", [("1007_s_at", "1053_at"), ("7892501", "7892502")])
def test_a_geo_series_matrix(read_text, tmp_path, probes):
    content = GEO.format(*probes)
    (tmp_path / "labels").write_text("sample,class\nGSM2,well\nGSM1,ill\nGSM3,ill\n")
    train = read_text(content, label="state")
    for data in (
        train,
        read_text(content, like=train),
        read_text(content, label_file=tmp_path / "labels"),
    ):
        assert data.X.T.tolist() == [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]
        assert (data.feature_names, data.ids.tolist()) == (probes, ["GSM1", "GSM2", "GSM3"])
        assert data.y.tolist() == ["ill", "well", "ill"]
    with pytest.raises(ValueError, match="--label, one of 'state'"):
        read_text(content)
