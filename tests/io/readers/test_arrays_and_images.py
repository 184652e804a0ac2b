import gzip
import io
import struct
import zipfile
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import sparse
from scipy.io import savemat

import bayes_sparse as bs
from bayes_sparse.io import DataWarning, limits

X = np.arange(12, dtype=np.uint8).reshape(4, 3)
Y = np.array(["tumour", "ok", "tumour", "ok"])


@pytest.fixture(params=["npz", "mat"])
def saved(request, tmp_path):
    def save(**arrays):
        with open(tmp_path / "data", "wb") as stream:
            np.savez(stream, **arrays) if request.param == "npz" else savemat(stream, arrays)
        return tmp_path / "data"

    return save


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "Y": Y, "run": [1, 1, 2, 2], "mask": np.eye(5)},
        {"expression": X, "kind": Y},
        {"fea": X.T, "gnd": Y},
    ],
)
def test_features_and_labels_are_found(saved, arrays):
    data = bs.io.read(saved(**arrays))
    assert data.X.dtype == np.float64
    assert_array_equal(data.X, X)
    assert_array_equal(data.y, Y)


def test_other_arrays_give_groups_ids_and_names(saved):
    arrays = {"run": [1.0, 1, 2, 2], "ids": list("pqrs"), "feature_names": list("abc")}
    train = bs.io.read(saved(X=X, y=Y, **arrays), groups="run")
    assert (train.groups.tolist(), train.ids.tolist()) == ([1, 1, 2, 2], list("pqrs"))
    new = bs.io.read(saved(X=X[:, ::-1], feature_names=list("cba")), like=train, labelled=False)
    assert_array_equal(new.X, X)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": X, "y": Y}, "name the features with --matrix"),
        ({"X": X, "a": Y, "b": Y}, "cannot find the labels among 'a', 'b'"),
        ({"X": X, "y": Y[:2]}, "'y' has 2 values, but 'X' has 4 samples"),
        ({"X": np.where(X == 5, np.nan, X), "y": Y}, "missing value at row 2, column 3 of 'X'"),
        ({"X": X, "y": [1, np.nan, 0, 1]}, "'y' has no value for sample 2"),
        ({"X": X * 1j, "y": Y}, "none is a matrix of real numbers"),
    ],
)
def test_unusable_arrays_are_refused(saved, arrays, message):
    with pytest.raises(ValueError, match=message):
        bs.io.read(saved(**arrays))


def test_sparse_matrices_stay_sparse(tmp_path):
    savemat(tmp_path / "a.mat", {"X": sparse.csc_matrix(X * 1.0), "Y": Y.astype(object)})
    sparse.save_npz(tmp_path / "a.npz", sparse.csc_matrix(X))
    labelled = bs.io.read(tmp_path / "a.mat")
    assert_array_equal(labelled.y, Y)
    for data in (labelled, bs.io.read(tmp_path / "a.npz", labelled=False)):
        assert_array_equal(data.X.toarray(), X)
    np.savez(tmp_path / "a.npz", data=[1.0], indices=[7], indptr=[0, 1], shape=[1, 3])
    with pytest.raises(ValueError, match="indices that do not fit the shape"):
        bs.io.read(tmp_path / "a.npz", labelled=False)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia", "bsr"])
def test_every_sparse_format_is_read(tmp_path, form):
    matrix = np.eye(6) + 2 * np.eye(6, k=1)
    stored = sparse.csr_array(matrix)
    sparse.save_npz(
        tmp_path / "a", stored.tobsr((2, 2)) if form == "bsr" else stored.asformat(form)
    )
    assert_array_equal(bs.io.read(tmp_path / "a.npz", labelled=False).X.toarray(), matrix)


def test_a_matlab_string_does_not_hide_the_other_variables(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    stream = io.BytesIO()
    savemat(stream, {"a": np.zeros((1, 1), np.uint32)})
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    opaque = element(14, element(6, struct.pack("<II", 17, 0)) + names + stream.getvalue()[128:])
    savemat(tmp_path / "a.mat", {"X": X, "Y": Y})
    plain = (tmp_path / "a.mat").read_bytes()
    (tmp_path / "a.mat").write_bytes(plain[:128] + opaque + plain[128:])
    with pytest.warns(DataWarning, match="only MATLAB reads its strings"):
        assert_array_equal(bs.io.read(tmp_path / "a.mat").X, X)


def test_a_large_logical_sparse_matrix_is_read(tmp_path):
    matrix = sparse.eye(8000, 40000, dtype=bool, format="csc")
    savemat(tmp_path / "a.mat", {"X": matrix, "Y": np.arange(8000) % 2}, do_compression=True)
    assert (matrix != bs.io.read(tmp_path / "a.mat").X).nnz == 0


def test_unlabelled_samples_can_be_left_out(saved):
    with pytest.warns(DataWarning, match="1 of 4 samples"):
        data = bs.io.read(saved(X=X, y=[1, np.nan, 0, 1]), drop_unlabelled=True)
    assert (data.X.tolist(), data.y.tolist()) == (X[[0, 2, 3]].tolist(), [1, 0, 1])


def test_pickled_labels_are_never_loaded(tmp_path):
    np.savez(tmp_path / "a.npz", X=X, y=Y.astype(object))
    with pytest.raises(ValueError, match=r"pickled.*astype\(str\)"):
        bs.io.read(tmp_path / "a.npz")


def test_an_array_that_claims_to_be_huge_is_refused_with_the_figure(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (2**20, 2**20)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("X.npy", header.getvalue())
    savemat(tmp_path / "a.mat", {"X": np.ones((4, 3))})
    honest = (tmp_path / "a.mat").read_bytes()
    claim = honest.replace(struct.pack("<ii", 4, 3), struct.pack("<ii", 2**20, 2**20))
    (tmp_path / "a.mat").write_bytes(claim)
    for name in ("a.npz", "a.mat"):
        with pytest.raises(ValueError, match="TiB"):
            bs.io.read(tmp_path / name)


def test_an_archive_that_expands_beyond_reason_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 2**20)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"0" * 2**22))
    np.savez_compressed(tmp_path / "a.npz", X=np.zeros((1024, 1024)))
    for name in ("a.gz", "a.npz"):
        with pytest.raises(ValueError, match="MiB or more, beyond the limit of 500 to 1"):
            bs.io.read(tmp_path / name)


@pytest.fixture
def folder(tmp_path):
    for k, name in enumerate(["cat/a.png", "cat/more/b.BMP", "dog/c.pgm"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(X + k).save(tmp_path / name)
    (tmp_path / "cat/.DS_Store").write_text("x")
    return tmp_path


def test_subfolders_are_classes(folder):
    data = bs.io.read(folder)
    assert_array_equal(data.X, [X, X + 1, X + 2])
    assert data.y.tolist() == ["cat", "cat", "dog"]
    assert data.ids.tolist() == ["cat/a.png", "cat/more/b.BMP", "dog/c.pgm"]
    assert bs.io.read(folder / "dog", labelled=False).ids.tolist() == ["c.pgm"]
    assert len(bs.io.read(folder / "dog/c.pgm", labelled=False)) == 1
    with pytest.raises(ValueError, match="must be in a subfolder"):
        bs.io.read(folder / "dog")


def test_images_may_differ_and_other_files_are_reported(folder):
    Image.new("RGBA", (2, 5), (0, 0, 0, 0)).save(folder / "dog/transparent.png")
    (folder / "notes.txt").write_text("x")
    with pytest.warns(DataWarning, match=r"not images: 'notes\.txt'"):
        data = bs.io.read(folder)
    assert_array_equal(data.X[-1], np.full((5, 2, 3), 255))


@pytest.mark.parametrize("side", [9_000, 100_000])
def test_an_image_that_claims_to_be_huge_is_refused(folder, side):
    png = (folder / "cat/a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    claim = png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:]
    (folder / "cat/a.png").write_bytes(claim)
    with pytest.raises(ValueError, match=r"a\.png' declares too large a size.*80,000,000 pixels"):
        bs.io.read(folder)


def test_a_damaged_image_is_named(folder):
    (folder / "dog/d.jpg").write_text("not an image")
    with pytest.raises(ValueError, match=r"'dog/d\.jpg' cannot be read"):
        bs.io.read(folder)


STROKE = np.pad(np.eye(8), 2)


@pytest.mark.parametrize("shade", [0, 255])
def test_strokes_in_the_alpha_channel_are_kept(tmp_path, shade):
    pixels = np.dstack([np.full((12, 12, 3), shade), 255 * STROKE]).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    image = bs.io.read(tmp_path / "a.png", labelled=False).X[0]
    assert_array_equal(image[..., 0], np.where(STROKE, shade, 255 - shade))


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_sixteen_bit_colour_is_read_whole(tmp_path, suffix):
    import cv2

    pixels = np.arange(192, dtype=np.uint16).reshape(8, 8, 3) * 5
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), pixels[..., ::-1])
    assert_array_equal(bs.io.read(tmp_path / f"a.{suffix}", labelled=False).X[0], pixels)


def test_a_stack_of_pages_is_refused(folder):
    first, *others = (Image.fromarray(X + k) for k in range(3))
    first.save(folder / "dog/stack.tif", save_all=True, append_images=others)
    with pytest.raises(ValueError, match=r"stack\.tif.*3 pages"):
        bs.io.read(folder)


def test_sift_sees_any_colour_mode_and_counts_blank_images():
    image = Image.fromarray(np.uint8(255 * STROKE))
    black_ink = Image.merge("CMYK", [Image.new("L", image.size)] * 3 + [image])
    sift = bs.SIFTFeatures()
    assert_array_equal(sift.transform([black_ink]), sift.transform([1 - STROKE]))
    with pytest.warns(DataWarning, match="2 of 3 images are blank"):
        sift.transform([STROKE, 0 * STROKE, 0 * STROKE + 1])
