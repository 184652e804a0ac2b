"""`read`: recognising a data file by its content, and handing it to the right reader."""

import io
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from bayes_sparse._runtime.arrays import Matrix
from bayes_sparse.io import limits, npz, study, text
from bayes_sparse.io.dataset import Dataset, Layout, Request, quoted, some
from bayes_sparse.io.grid import Grid
from bayes_sparse.io.names import NameIndex
from bayes_sparse.io.readers import (
    arrays,
    associations,
    companions,
    geo,
    images,
    libsvm,
    matlab,
    parquet,
    plink,
    summaries,
)
from bayes_sparse.io.readers.delimited import read_delimited
from bayes_sparse.io.readers.excel import read_workbook
from bayes_sparse.io.readers.frame import NamedGrid
from bayes_sparse.io.readers.plain import plain_frame
from bayes_sparse.io.readers.table import read_table

FilePath: TypeAlias = str | os.PathLike[str]
_Content: TypeAlias = Grid | dict[str, Matrix] | list[str]  # A table, arrays or LIBSVM lines.

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected workbook. Save it as .xlsx or CSV",
    b"\x89HDF": "an HDF5 file. Save the arrays with numpy.savez",
    b"%PDF": "a PDF document. Export the table as CSV",
}


def read(
    path: FilePath,
    *,
    label: str | int | None = None,
    id: str | int | None = None,
    groups: str | int | Sequence[str | int] | None = None,
    ignore: Iterable[str | int] = (),
    labelled: bool = True,
    like: Dataset | Layout | FilePath | None = None,
    samples_in_columns: bool = False,
    allow_missing: bool = False,
    label_file: FilePath | None = None,
    feature_names: FilePath | None = None,
    header: int | None = None,
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    index_base: int | None = None,
    matrix: str | None = None,
    categories: Iterable[str | int] = (),
    offset: str | int | None = None,
    drop_unlabelled: bool = False,
    time: str | int | None = None,
    event: str | int | None = None,
    entry: str | int | None = None,
    strata: str | int | None = None,
    weights: str | int | None = None,
) -> Dataset:
    """Read CSV, TSV, Excel, Parquet, LIBSVM, NPZ, MATLAB or PLINK files, or images.

    The format is recognised by content. Whatever is not given is worked out from the file, and
    listed in the result's `notes`; where that would be a guess, a ValueError says what to pass.

    Args:
        path: A file, a folder of images, or "-" for standard input.
        label, id, groups, offset: The column or array with that role: a name, or a position from 1.
            `groups` may be a list of them.
        ignore: Columns that are not features.
        labelled: False for new samples, whose labels are neither needed nor returned.
        like: The training data, or the path of a model file. Features are matched to it by name,
            and LIBSVM files take its width and index base.
        samples_in_columns: Each column is a sample, as in an expression matrix.
        allow_missing: Read a missing number as NaN, rather than refuse it.
        label_file: A table of labels joined on the ids, or a list of one label per sample.
        feature_names: A text file whose line k names feature k.
        header: The number of the row of names, from 1, or 0 for none.
        sheet: The name of an Excel sheet.
        delimiter, decimal, encoding: How the text is written.
        index_base: The index of a LIBSVM file's first feature, 0 or 1.
        matrix: The array of features in an NPZ or MATLAB file.
        categories: Columns of numbers that are codes. Columns of text need not be named.
        drop_unlabelled: Leave out the samples with no label, rather than refuse them.
        time, event, entry, strata: The columns of a survival study, which make up y. Unless the
            events are 0 and 1, add the value that marks one, as in "status=2".
        weights: The column of the samples' weights.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"The decimal mark must be '.' or ',', not {quoted(decimal)}.")
    if index_base not in (None, 0, 1):
        raise ValueError(f"The index base must be 0 or 1, not {index_base!r}.")
    if time is not None and label is not None:
        raise ValueError("The time is the label. Pass --time or --label, and not both.")
    if time is not None and event is None and like is None:
        raise ValueError("--time needs --event, the column that says which times were censored.")
    label = label if time is None else time
    label, id, offset = (None if x is None else str(x) for x in (label, id, offset))
    groups, event_value = _names(() if groups is None else groups), None
    if "=" in str(event):
        event, _, event_value = str(event).rpartition("=")
    request = Request(
        os.fspath(path),
        label=label,
        id=id,
        groups=groups[0] if groups else None,
        offset=offset,
        roles=study.asked_roles(groups, event=event, entry=entry, strata=strata, weights=weights),
        event_value=event_value,
        ignore=_names(ignore),
        categories=_names(categories),
        drop_unlabelled=drop_unlabelled,
        wants_labels=labelled,
        samples_in_columns=samples_in_columns,
        allow_missing=allow_missing,
        header=header,
        sheet=sheet,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        index_base=index_base,
        matrix=matrix,
        like=_layout_of(like),
    )
    if label_file is None:
        with naming(path):
            data = _read_samples(Path(path), request)
    else:
        data = _read_with_labels(path, label_file, request)
    if feature_names is not None:
        with naming(feature_names):
            names_request = Request(os.fspath(feature_names), encoding=encoding)
            lines = text.lines_of(text.as_text(_bytes(Path(feature_names)), names_request))
            data = companions.with_feature_names(data, lines)
    with naming(path):
        return study.arranged(_finished(data, request), request)


def read_summary(request: Request, weights: str | None = None) -> dict[str, Matrix]:
    """A table of variants as "variants", or else the arrays of sums or of z-scores by role."""
    with naming(request.source):
        if (table := associations.in_chunks(request, weights)) is not None:
            return {"variants": table}
        content = _content(Path(request.source), request)
        if isinstance(content, list):
            raise ValueError("it is a LIBSVM file, where z-scores or sums are expected.")
        if isinstance(content, Grid):
            return {"variants": associations.in_grid(content, request, weights)}
        return summaries.summary_in(content, request, weights)


def read_matrix(path: FilePath, name: str | None = None) -> Matrix:
    """Correlations or kinships: a DataFrame if the file names its rows or its columns."""
    request = Request(os.fspath(path), matrix=name)
    with naming(path):
        content = _decoded(Path(path), request)
        if isinstance(content, dict):
            return content[summaries.matrix_name(content, request)]
        if isinstance(content, str) and len(content) < associations.LARGE:
            content = read_delimited(text.lines_of(content), request)
        return summaries.matrix_in(content)


def _names(columns: Iterable[str | int] | int) -> tuple[str, ...]:
    return tuple(map(str, [columns] if isinstance(columns, str | int) else columns))


def _read_with_labels(path: FilePath, label_file: FilePath, request: Request) -> Dataset:
    of_labels = replace(
        request, source=os.fspath(label_file), sheet=None, delimiter=None, decimal=None
    )
    with naming(label_file):
        if not isinstance(table := _content(Path(label_file), of_labels), Grid):
            raise ValueError("a file of labels must be a table or a list.")
    with naming(path):
        apart = replace(
            request, label=None, groups=None, roles={}, wants_labels=False, label_table=table
        )
        data = _read_samples(Path(path), apart)
    with naming(label_file):
        return companions.with_labels(data, table, of_labels)


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Start each error with the name of its file."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from error.__cause__


def _layout_of(like: Dataset | Layout | FilePath | None) -> Layout | None:
    if like is None or isinstance(like, Layout):
        return like
    if isinstance(like, Dataset):
        return like._layout
    if not isinstance(like, str | os.PathLike):
        raise TypeError(
            f"like must be a Dataset or a model file's path, not {type(like).__name__}."
        )
    from bayes_sparse.io.store.model_file import read_model

    return read_model(like, bare=True)[1]


def _read_samples(path: Path, request: Request) -> Dataset:
    is_bed = plink.is_bed(path)
    is_images = path.is_dir() or (images.is_image(path) and path.exists())
    content: Any = None if is_bed or is_images else _decoded(path, request)
    if isinstance(content, str):
        content = plain_frame(content, request) or _of_text(content, request)
    if isinstance(content, Grid | NamedGrid):
        return read_table(content, request)
    if isinstance(content, dict):
        return arrays.read_arrays(content, request)
    if request.roles:
        option = next(iter(request.roles)).split()[0]
        raise ValueError(f"it has no column for --{option}. Give those in a --label-file.")
    if content is None:
        return (plink.read_genotypes if is_bed else images.read_images)(path, request)
    return libsvm.read_libsvm(content, request)


def _bytes(path: Path) -> bytes:
    if str(path) == "-":
        return text.unpacked(sys.stdin.buffer.read())
    size = path.stat().st_size
    limits.check_unpacked(size, size, working_copies=2)
    if path.is_char_device() and not str(path).startswith(("/dev/stdin", "/dev/fd")):
        raise ValueError("it is a device, not a file.")
    return text.unpacked(path.read_bytes())


def _content(path: Path, request: Request) -> _Content:
    content = _decoded(path, request)
    return _of_text(content, request) if isinstance(content, str) else content


def _decoded(path: Path, request: Request) -> Grid | dict[str, Matrix] | str:
    """The table or the arrays of a binary format, or else the file's text."""
    content = _bytes(path)
    stream = io.BytesIO(content)
    if npz.starts_with_manifest(content[:64]):
        raise ValueError("it is a model, where data is expected.")
    if content.startswith(npz.ZIP_MAGIC):
        with npz.open_archive(stream, working_copies=2) as archive:
            members = archive.namelist()
            if any(name.endswith(".npy") for name in members):
                return arrays.npz_variables(archive, stream, request)
        if any(name.startswith("xl/") and name.endswith(".xml") for name in members):
            return read_workbook(stream, request)
        raise ValueError(
            f"it is a ZIP archive of {some(members, 3)}, neither an .xlsx workbook nor NPZ. "
            "Unpack it, or save it as .xlsx or CSV."
        )
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return {"X": npz.read_array(stream, len(content), "X")}
    if matlab.is_matlab(content):
        return matlab.read_variables(content, request)
    if content.startswith(parquet.MAGIC) and b"\0" in content:  # "PAR1" is also a gene.
        return parquet.read_parquet(stream)
    for magic, advice in _OTHER_FORMATS.items():
        if content.startswith(magic):
            raise ValueError(f"it is {advice}.")
    return text.as_text(content, request)


def _of_text(content: str, request: Request) -> Grid | list[str]:
    lines = text.lines_of(content)
    if geo.is_series_matrix(lines):
        return geo.read_series_matrix(lines, request)
    if request.delimiter is None and libsvm.is_libsvm(lines):
        return lines
    return read_delimited(lines, request)


def _finished(data: Dataset, request: Request) -> Dataset:
    """Check what every format must provide, and complete the layout."""
    like, X, names = request.like or Layout(), data.X, data.feature_names
    width = X.shape[1] if getattr(X, "ndim", None) == 2 else None
    if request.wants_labels and data.y is None:
        raise ValueError(
            f"it has no labels: there is no column {quoted(like.label)}. Pass --label."
        )
    if names and like.feature_names and names != like.feature_names:
        order = list(map(NameIndex(names).find, like.feature_names))
        if None not in order:
            X = X.iloc[:, order] if hasattr(X, "iloc") else X[:, order]
            names, width = like.feature_names, len(order)
        elif data._layout.columns is None:
            absent = [name for name, j in zip(like.feature_names, order, strict=True) if j is None]
            raise ValueError(f"it lacks {len(absent):,} of the model's features: {some(absent)}.")
    if width and like.n_features and width != like.n_features:
        raise ValueError(f"it has {width:,} features, but the model has {like.n_features:,}.")
    names = like.feature_names if request.like and width else names
    if hasattr(X, "columns"):
        X = X.set_axis(names or range(X.shape[1]), axis=1)
    if like.offset and data.offset is None:
        raise ValueError(f"it lacks the model's offset, {quoted(like.offset)}. Pass --offset.")
    forms = like.forms if request.like else data._layout.forms
    shape = data.image_shape
    if width is None and not isinstance(X, list):
        shape = X.shape[1:3]
    return replace(
        data,
        X=X,
        feature_names=names,
        image_shape=shape,
        notes=tuple(request.notes),
        _layout=replace(data._layout, n_features=width, feature_names=names, forms=forms),
    )
