"""From a grid of text to a data set."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.io.dataset import Dataset, Layout, Request, first_few, quoted, some
from bayes_sparse.io.labels import lookalikes, typed_labels
from bayes_sparse.io.readers import dates, numbers
from bayes_sparse.io.readers.columns import Columns
from bayes_sparse.io.readers.frame import Frame, find_frame
from bayes_sparse.io.readers.grid import Grid
from bayes_sparse.io.readers.matching import roles_as_in_training
from bayes_sparse.io.readers.roles import guessed_roles, known_data_set

_LISTED = 5
_NEARLY_MATCH = "differ only by letter case, width or a full stop, and are kept apart"
IMPUTE_HINT = (
    "Fill it in, or fit the model with --impute to use the feature's training median (in Python, "
    "allow_missing=True reads it as NaN)."
)


def read_table(grid: Grid, request: Request) -> Dataset:
    frame = find_frame(grid, request)
    columns = Columns(frame, request)
    if request.like is None:
        roles = known_data_set(columns) or guessed_roles(columns)
    else:
        roles = roles_as_in_training(columns, request.like)
    wanted_label = roles.label if request.wants_labels else None
    text_features = _text_features(columns, roles.features)
    if request.drop_unlabelled and wanted_label is not None:
        frame, _ = without_unlabelled(frame, wanted_label, request)
    X = _features(frame, roles.features, text_features, request)
    names = tuple(frame.names[j] for j in roles.features) if frame.has_header else None
    label, id, groups, offset = (
        None if j is None else frame.names[j]
        for j in (roles.label, roles.id, roles.groups, columns.offset)
    )
    return Dataset(
        X,
        y=None if wanted_label is None else labels_in(frame, wanted_label, request, "label"),
        ids=None if roles.id is None else np.array(frame.body.cells[:, roles.id].tolist(), str),
        groups=None if roles.groups is None else labels_in(frame, roles.groups, request, "group"),
        feature_names=names,
        image_shape=roles.image_shape,
        offset=None if columns.offset is None else _offset(frame, columns.offset, request),
        _layout=Layout(
            columns=frame.names,
            feature_columns=tuple(roles.features),
            label=label,
            id=id,
            groups=groups,
            samples_in_columns=frame.body.transposed,
            offset=offset,
            text_features=text_features,
        ),
    )


def labels_in(frame: Frame, j: int, request: Request, what: str) -> Array:
    """The labels or groups in column `j`, of which every sample must have one."""
    column = frame.body.cells[:, j]
    texts = column.tolist()
    values, unreadable = numbers.to_numbers(column, _marks(frame, [j], request)[0])
    stray = np.flatnonzero(~np.isfinite(values))
    # Among numbers, a rare word is a slip; it must not quietly turn them all into classes.
    if what == "label" and 0 < len(stray) <= len(texts) / 10 and len(set(texts)) > 20:
        absent = stray.tolist()
    else:
        absent = [i for i, text in enumerate(texts) if numbers.is_absent(text)]
    if absent:
        raise ValueError(
            f"no {what} at {_places(frame, [(i, j) for i in absent[:_LISTED]], len(absent))}. "
            f"Give each sample a {what}, or remove it"
            + (": --drop-unlabelled leaves out the empty ones." if what == "label" else ".")
        )
    labels = typed_labels(texts, np.where(unreadable, np.nan, values))
    if labels.dtype.kind == "U" and (similar := lookalikes(labels)):
        request.warn(f"These {what}s {_NEARLY_MATCH}: {some(similar)}.")
    if labels.dtype.kind == "f":
        spellings = pd.Series(labels, texts)[~pd.Index(texts).duplicated()]
        if len(merged := spellings.index[spellings.duplicated(keep=False)]):
            request.warn(
                f"These {what}s are equal as numbers, and are merged: {some(merged)}. If they are "
                "codes, put a letter before each."
            )
    return labels


def without_unlabelled(frame: Frame, j: int, request: Request) -> tuple[Frame, Array]:
    """The rows that have a label in column `j`, and their positions."""
    absent = np.array(list(map(numbers.is_absent, frame.body.cells[:, j].tolist())))
    rows = request.labelled_rows(~absent)
    return replace(frame, body=frame.body.take_rows(rows)), rows


def _text_features(columns: Columns, features: list[int]) -> tuple[int, ...]:
    """Which features are not numbers. A model's own record of that has the last word."""
    like = columns.request.like
    if like and like.text_features is not None:
        return tuple(k for k in like.text_features if k < len(features))
    found = tuple(
        k
        for k, j in enumerate(features)
        # A pipeline from Python was trained on what pandas reads, in which "yes" is text.
        if columns.kind(j) is numbers.Kind.TEXT
        or (like and not {"yes", "no"}.isdisjoint(map(str.casefold, columns.cells(j))))
    )
    if found and not like:
        columns.request.note(f"Categories or dates: {columns.names([features[k] for k in found])}.")
    return found


def _features(frame: Frame, columns: list[int], texts: tuple[int, ...], request: Request) -> Matrix:
    if not texts:
        return _numbers(frame, columns, request)
    measured = np.delete(np.arange(len(columns)), texts).tolist()
    table = pd.DataFrame(_numbers(frame, [columns[k] for k in measured], request), columns=measured)
    levels = pd.DataFrame({k: _levels(frame, columns[k], request) for k in texts})
    return pd.concat([table, levels], axis=1).sort_index(axis=1)


def _levels(frame: Frame, j: int, request: Request) -> pd.Series:
    column = pd.Series(frame.body.cells[:, j].tolist(), dtype="category")
    column = column.cat.remove_categories(list(filter(numbers.is_absent, column.cat.categories)))
    levels = column.cat.categories.tolist()
    if similar := lookalikes(np.array(levels, str)):
        request.warn(f"These levels of {quoted(frame.names[j])} {_NEARLY_MATCH}: {some(similar)}.")
    if frame.names[j] in request.categories or not (days := dates.in_iso_form(levels)):
        return column
    return column.map(dict(zip(levels, days, strict=True))).astype(object)  # Text, as a user's is.


def _offset(frame: Frame, j: int, request: Request) -> Array:
    values = _numbers(frame, [j], replace(request, allow_missing=True))
    if (missing := np.isnan(values)).any():
        raise ValueError(f"no offset at {_marked(frame, [j], missing)}. Give each sample one.")
    return values[:, 0]


def _numbers(frame: Frame, columns: list[int], request: Request) -> Array:
    cells = frame.body.cells
    X = np.empty((len(cells), len(columns)))
    unreadable = np.zeros(X.shape, dtype=bool)
    for k, (j, mark) in enumerate(zip(columns, _marks(frame, columns, request), strict=True)):
        X[:, k], unreadable[:, k] = numbers.to_numbers(cells[:, j], mark)
    if unreadable.any():
        raise ValueError(
            f"not a finite number at {_marked(frame, columns, unreadable)}. Correct the cell or "
            "empty it, or name the feature in --category or --ignore."
        )
    if not request.allow_missing and (missing := np.isnan(X)).any():
        raise ValueError(f"missing value at {_marked(frame, columns, missing)}. {IMPUTE_HINT}")
    return X


def _marked(frame: Frame, columns: list[int], mask: Array) -> str:
    listed = [divmod(int(k), mask.shape[1]) for k in np.flatnonzero(mask)[:_LISTED]]
    return _places(frame, [(i, columns[k]) for i, k in listed], int(mask.sum()))


def _places(frame: Frame, cells: list[tuple[int, int]], total: int) -> str:
    texts = [frame.body.cells[i, j] for i, j in cells]
    places = [
        f"{frame.place(i, j)} ({quoted(text) if text else 'empty'})"
        for (i, j), text in zip(cells, texts, strict=True)
    ]
    return first_few(places, _LISTED, total).replace("), ", "); ")


def _marks(frame: Frame, columns: list[int], request: Request) -> list[str]:
    """The decimal mark of each column: its own evidence first, then that of the whole table."""
    if request.decimal is not None:
        return [request.decimal] * len(columns)
    cells, delimiter = frame.body.cells, frame.body.delimiter
    marks = [numbers.proven_mark(cells[:, j]) for j in columns]
    elsewhere: set[str | None] | None = None
    for k, j in enumerate(columns):
        if marks[k] is not None or (i := numbers.first_ambiguous(cells[:, j])) is None:
            continue
        if elsewhere is None:
            elsewhere = {numbers.proven_mark(column) for column in cells.T} - {None}
        cell = cells[i, j]
        if "." in cell and "," not in elsewhere and (elsewhere or delimiter != ";"):
            continue
        if len(elsewhere) != 1:
            raise ValueError(
                f"{quoted(cell)} at {frame.place(i, j)} could have a decimal mark or a thousands "
                "mark. Pass --decimal . or --decimal , to say which is the decimal mark."
            )
        (mark,) = elsewhere
        marks[k] = mark
        if mark is not None and mark not in cell:
            request.warn(
                f"Read {quoted(cell)} at {frame.place(i, j)} as {cell.replace(cell[-4], '')}, "
                f"since the decimal mark elsewhere is {mark!r}. Pass --decimal to settle it."
            )
    return [mark or "." for mark in marks]
