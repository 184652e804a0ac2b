"""From a grid of text to a data set."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.features import kinds, numbers
from bayes_sparse.features.leaks import censoring_pair, copies_of_label
from bayes_sparse.io import study
from bayes_sparse.io.dataset import Dataset, Layout, Request, quoted
from bayes_sparse.io.grid import Grid
from bayes_sparse.io.readers.cells import amounts, dates_in, levels_in, numbers_in
from bayes_sparse.io.readers.columns import TableColumns
from bayes_sparse.io.readers.frame import NamedGrid, find_frame, with_blank_rows
from bayes_sparse.io.readers.label_column import label_form, labels_in, without_unlabelled
from bayes_sparse.io.readers.matching import matched_features
from bayes_sparse.io.readers.roles import guessed_features, known_pixels

# What a message calls one value of each role.
_AMOUNTS = {"entry": "entry", "weights": "weight"}
_CODES = {"event": "status", "strata": "stratum"}


def read_table(grid: Grid | NamedGrid, request: Request) -> Dataset:
    if isinstance(grid, Grid) and grid.categories is not None:
        request = replace(request, header=1, categories=(*request.categories, *grid.categories))
    frame = find_frame(grid, request) if isinstance(grid, Grid) else grid
    columns = TableColumns(frame, request)
    if request.like is None:
        features = known_pixels(columns) or guessed_features(columns)
    else:
        features = matched_features(columns, request.like)
    wanted_label = columns.label if request.wants_labels else None
    text_features = _text_features(columns, features)
    if request.drop_unlabelled and wanted_label is not None:
        frame, _ = without_unlabelled(frame, wanted_label, request)
    if request.like and not request.wants_labels and columns.id is None and isinstance(grid, Grid):
        frame = with_blank_rows(frame, grid)  # With no ids, only its place names a prediction.
    forms = _forms(columns, features, text_features)
    X = _features(frame, features, text_features, forms, request)
    unit = None if wanted_label is None else label_form(frame, wanted_label, request)
    y = None if wanted_label is None else labels_in(frame, wanted_label, request, "label", unit)
    if y is not None and request.like is None:
        _warn_of_copies(columns, features, X, y)
        _warn_of_censoring(columns, features, X, y)
    names = tuple(frame.names[j] for j in features) if frame.has_header else None
    label, id, groups, offset = (
        None if j is None else frame.names[j]
        for j in (columns.label, columns.id, columns.groups, columns.offset)
    )
    data = Dataset(
        X,
        y=y,
        feature_names=names,
        image_shape=columns.image_shape,
        _layout=Layout(
            columns=frame.names,
            feature_columns=tuple(features),
            label=label,
            id=id,
            groups=groups,
            samples_in_columns=frame.source.transposed,
            offset=offset,
            text_features=text_features,
            forms=forms,
            label_form=unit,
            class_order=tuple(declared)
            if (declared := (frame.source.categories or {}).get(label or ""))
            else None,
            units=frame.units or None,
        ),
    )
    if columns.id is not None:
        data = replace(data, ids=np.array(frame.texts(columns.id).tolist(), str))
    if columns.groups is not None:
        data = replace(data, groups=labels_in(frame, columns.groups, request, "group"))
    if columns.offset is not None:
        data = replace(data, offset=amounts(frame, columns.offset, request, "offset"))
    return with_study_columns(data, frame, columns.of_study, request)


def with_study_columns(
    data: Dataset, frame: NamedGrid, places: dict[str, int], request: Request
) -> Dataset:
    def values(role: str, j: int) -> Array:
        if role in _AMOUNTS:
            return amounts(frame, j, request, _AMOUNTS[role])
        return labels_in(frame, j, request, _CODES.get(role, "group"))

    wanted = {role: values(role, j) for role, j in places.items() if study.is_wanted(role, request)}
    return study.with_roles(data, wanted, {role: frame.names[j] for role, j in places.items()})


def _text_features(columns: TableColumns, features: list[int]) -> tuple[int, ...]:
    """Which features are not numbers. A model's own record of that has the last word."""
    like = columns.request.like
    if like is None:
        return tuple(k for k, j in enumerate(features) if columns.type(j).kind != kinds.NUMBER)
    if like.text_features is not None:
        return tuple(k for k in like.text_features if k < len(features))
    return tuple(k for k, j in enumerate(features) if _is_text_to_pandas(columns, j))


def _is_text_to_pandas(columns: TableColumns, j: int) -> bool:
    """A pipeline from Python was trained on what pandas reads: "yes" is text, and "007" is 7."""
    if columns.frame.is_parsed(j):
        return False
    cells = {cell.casefold() for cell in columns.cells(j) if not numbers.is_missing(cell)}
    if all(map(numbers.is_number, cells)):
        return not cells.isdisjoint({"yes", "no"})
    return columns.type(j) != (kinds.NUMBER, "")


def _forms(columns: TableColumns, features: list[int], texts: tuple[int, ...]) -> tuple[str, ...]:
    """Each feature's date format or unit, as in training where the model has a record of that."""
    like = columns.request.like
    if like is None:
        return tuple(columns.type(j).form for j in features)
    if like.forms and len(like.forms) == len(features):
        return like.forms
    return tuple(
        columns.type(j).form if k in texts and columns.is_date(j) else ""
        for k, j in enumerate(features)
    )


def _features(
    frame: NamedGrid,
    columns: list[int],
    texts: tuple[int, ...],
    forms: Sequence[str],
    request: Request,
) -> Matrix:
    measured = np.delete(np.arange(len(columns)), list(texts)).tolist()
    X = numbers_in(frame, [columns[k] for k in measured], [forms[k] for k in measured], request)
    if not texts:
        return X
    others = {
        k: dates_in(frame, columns[k], forms[k])
        if forms[k]
        else levels_in(frame, columns[k], request)
        for k in texts
    }
    table = pd.concat([pd.DataFrame(X, columns=measured), pd.DataFrame(others)], axis=1)
    return table.sort_index(axis=1)


def _warn_of_copies(columns: TableColumns, features: list[int], X: Matrix, y: Array) -> None:
    if isinstance(X, pd.DataFrame):
        X = X.apply(lambda x: x if x.dtype == float else x.astype("category").cat.codes)
    if copies := [features[k] for k in copies_of_label(np.asarray(X, float), y)]:
        columns.request.warn(
            f"The label alone settles the value of {columns.names(copies)}, so the model's scores "
            "mean little. If that is a copy of the label, pass --ignore."
        )


def _warn_of_censoring(columns: TableColumns, features: list[int], X: Matrix, y: Array) -> None:
    names = columns.frame.names
    label, of_features = names[columns.label or 0], [names[j] for j in features]
    if "event" not in columns.of_study and (pair := censoring_pair(label, y, X, of_features)):
        time, event = map(shlex.quote, pair)
        columns.request.warn(
            f"{quoted(pair[0])} looks like a time to an event, and {quoted(pair[1])} like its mark "
            "of censoring, so neither should predict the other. For a survival model, pass "
            f"--time {time} --event {event} in place of --label."
        )
