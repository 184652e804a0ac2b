"""Labels and feature names that come in files of their own."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_sparse._runtime.arrays import Matrix
from bayes_sparse.features.ids import positions_among
from bayes_sparse.io import names as words
from bayes_sparse.io import study
from bayes_sparse.io.dataset import Dataset, Request, quoted, some, subset
from bayes_sparse.io.grid import Grid, build_grid
from bayes_sparse.io.readers.frame import NamedGrid
from bayes_sparse.io.readers.header import TOP_ROWS
from bayes_sparse.io.readers.label_column import label_form, labels_in, without_unlabelled
from bayes_sparse.io.readers.table import with_study_columns


def with_feature_names(data: Dataset, lines: list[str]) -> Dataset:
    """Line k names feature k. A LIBSVM file may stop short of the last names."""
    while not lines[-1].strip():
        lines = lines[:-1]
    X = data.X
    if getattr(X, "ndim", None) != 2:
        raise ValueError("images cannot be given feature names.")
    if data._layout.index_base is not None and len(lines) > X.shape[1]:
        X = sparse.csr_matrix((X.data, X.indices, X.indptr), (X.shape[0], len(lines)))
    if len(lines) != X.shape[1]:
        raise ValueError(f"it has {len(lines):,} names, but there are {X.shape[1]:,} features.")
    return replace(data, X=X, feature_names=words.made_distinct([line.strip() for line in lines]))


def with_kinship(data: Dataset, matrix: Matrix, kin: tuple[str, ...] | None) -> Dataset:
    """`kin` names the training samples, unless these are they. Ids are matched, if given."""
    is_named = isinstance(matrix, pd.DataFrame) and data.ids is not None
    own = np.arange(1, len(data) + 1).astype(str) if data.ids is None else data.ids
    columns = own if kin is None else np.array(kin)
    if is_named:
        wanted = own, columns
        places = [positions_among(ids, axis) for ids, axis in zip(wanted, matrix.axes, strict=True)]
        for ids, found, part in zip(wanted, places, ("row", "column"), strict=True):
            if (found < 0).any():
                raise ValueError(f"it has no {part} for the samples {some(ids[found < 0])}.")
        matrix = matrix.to_numpy()[np.ix_(*places)]
    if matrix.shape != (len(own), len(columns)):
        raise ValueError(
            f"it has the shape {matrix.shape}. It needs a row for each of {len(own):,} samples, "
            f"and a column for each of the {len(columns):,} of training."
        )
    values = matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)
    return replace(
        data,
        _kinship=pd.DataFrame(values),
        _layout=replace(data._layout, kin=tuple(columns.tolist())),
    )


def with_labels(data: Dataset, grid: Grid, request: Request) -> Dataset:
    """Labels from a sample sheet joined on ids, or from a list with one label for each sample."""
    join = None if data.ids is None else _id_column(grid, set(data.ids.tolist()), data._layout.id)
    if join is None or data.ids is None:
        if grid.delimiter == " " and request.label is None:  # Labels with spaces in them.
            whole_lines = ((grid.rows[i], [grid.text_of_row(i)]) for i in range(len(grid.rows)))
            grid = build_grid(whole_lines) or grid
        frame = _in_order(grid, len(data), has_ids=data.ids is not None)
    else:
        frame = _joined(grid, join, data.ids.tolist())
    index = words.NameIndex(frame.names)
    groups = index.require(request.groups, "--groups", "column") if request.groups else None
    of_study = study.located(request, index, partial(index.require, what="column"))
    if request.label is not None:
        label = index.require(request.label, "--label", "column")
    else:
        free = [j for j in range(len(frame.names)) if j not in (join, groups, *of_study.values())]
        free = [j for j in free if frame.names[j] not in ("FID", "#FID")]  # PLINK's families.
        saved = index.find(request.like.label) if request.like else None
        named = words.label_by_name(frame.names) if saved is None else [saved]
        if len(candidates := named or free) != 1:
            raise ValueError(f"name the column of labels with --label: {some(frame.names)}.")
        label = candidates[0]
    if join is None and data.ids is None:
        _warn_of_unused_ids(frame, {label, groups, *of_study.values()}, request)
    if request.drop_unlabelled:
        frame, rows = without_unlabelled(frame, label, request)
        data = subset(data, rows)
    if groups is None and request.like:
        groups = index.find(request.like.groups)
    layout = replace(data._layout, label=frame.names[label] if frame.has_header else None)
    if groups is not None:
        data = replace(data, groups=labels_in(frame, groups, request, "group"))
        layout = replace(layout, groups=frame.names[groups])
    layout = replace(layout, label_form=(unit := label_form(frame, label, request)))
    data = replace(data, y=labels_in(frame, label, request, "label", unit), _layout=layout)
    return with_study_columns(data, frame, of_study, request)


def _warn_of_unused_ids(frame: NamedGrid, used: set[int | None], request: Request) -> None:
    for j, column in enumerate(frame.columns):
        if j not in used and len(set(column.tolist())) == len(column):
            request.warn(
                f"Its rows are taken to be in the order of the samples, which have no ids to match "
                f"with its column {quoted(frame.names[j])}."
            )
            return


def _id_column(grid: Grid, ids: set[str], name: str | None) -> int | None:
    if grid.cells.shape[1] < 2:
        return None
    if name and any(map(str.isalpha, name)):
        for j, top in enumerate(grid.cells[:TOP_ROWS].T):
            if words.NameIndex(top.tolist()).find(name) is not None:
                return j
    shared = [len(ids.intersection(column.tolist())) for column in grid.cells.T]
    best = [j for j, count in enumerate(shared) if count == len(ids)]
    if len({tuple(grid.cells[1:, j].tolist()) for j in best}) > 1:
        raise ValueError(
            f"its columns {grid.columns[best[0]]} and {grid.columns[best[1]]} both hold the ids of "
            "the samples. Give the right one the name that it has in the data."
        )
    return int(np.argmax(shared)) if max(shared) else None


def _joined(grid: Grid, join: int, ids: list[str]) -> NamedGrid:
    listed = grid.cells[:, join].tolist()
    row_of = {id: i for i, id in enumerate(listed)}
    if absent := [id for id in ids if id not in row_of]:
        raise ValueError(f"it has no row for {len(absent):,} of the samples: {some(absent)}.")
    wanted = set(ids)
    if twice := [id for i, id in enumerate(listed) if row_of[id] != i and id in wanted]:
        raise ValueError(f"it has more than one row for the sample {quoted(twice[0])}.")
    rows = np.array([row_of[id] for id in ids])
    full_above = [i for i in range(rows.min()) if np.sum(grid.cells[i] != "") > 1]
    return _frame(grid, rows, full_above[0] if full_above else None)


def _in_order(grid: Grid, n_samples: int, *, has_ids: bool) -> NamedGrid:
    if has_ids and grid.cells.shape[1] > 1:
        raise ValueError(
            "none of its columns holds the ids of the samples. If the samples are the data's "
            "columns, add --samples-in-columns."
        )
    extra = len(grid.rows) - n_samples
    has_header = extra == 1 and np.sum(grid.cells[:, -1] == grid.cells[0, -1]) == 1
    if extra != has_header:
        raise ValueError(f"it has {len(grid.rows):,} rows, but there are {n_samples:,} samples.")
    return _frame(grid, np.arange(extra, len(grid.rows)), 0 if has_header else None)


def _frame(grid: Grid, rows: np.ndarray, header: int | None) -> NamedGrid:
    return NamedGrid.of(
        grid.take_rows(rows), None if header is None else grid.cells[header].tolist()
    )
