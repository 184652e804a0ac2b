"""From a grid of text to a data set."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.features import dates, kinds, numbers
from bayes_sparse.features.leaks import censoring_pair, copies_of_label
from bayes_sparse.io import study
from bayes_sparse.io.dataset import Dataset, Layout, Request, quoted, some
from bayes_sparse.io.labels import NEARLY_MATCH, lookalikes
from bayes_sparse.io.readers.cells import decimal_marks, marked
from bayes_sparse.io.readers.columns import Columns, Roles
from bayes_sparse.io.readers.frame import Frame, find_frame, with_blank_rows
from bayes_sparse.io.readers.grid import Grid
from bayes_sparse.io.readers.label_column import label_form, labels_in, without_unlabelled
from bayes_sparse.io.readers.matching import roles_as_in_training
from bayes_sparse.io.readers.roles import guessed_roles, known_data_set

IMPUTE_HINT = (
    "Fill it in, or fit the model with --impute to use the feature's training median (in Python, "
    "allow_missing=True reads it as NaN)."
)
# What a message calls one value of each role.
_AMOUNTS = {"entry": "entry", "weights": "weight"}
_CODES = {"event": "status", "strata": "stratum"}


def read_table(grid: Grid, request: Request) -> Dataset:
    if grid.categories is not None:
        request = replace(request, header=1, categories=request.categories + grid.categories)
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
    if request.like and not request.wants_labels and roles.id is None:
        frame = with_blank_rows(frame, grid)  # With no ids, only its place names a prediction.
    forms = _forms(columns, roles.features, text_features)
    X = _features(frame, roles.features, text_features, forms, request)
    y = None if wanted_label is None else labels_in(frame, wanted_label, request, "label")
    if y is not None and request.like is None:
        _warn_of_copies(columns, roles.features, X, y)
        _warn_of_censoring(columns, roles, X, y)
    names = tuple(frame.names[j] for j in roles.features) if frame.has_header else None
    label, id, groups, offset = (
        None if j is None else frame.names[j]
        for j in (roles.label, roles.id, roles.groups, columns.offset)
    )
    data = Dataset(
        X,
        y=y,
        ids=None if roles.id is None else np.array(frame.body.cells[:, roles.id].tolist(), str),
        groups=None if roles.groups is None else labels_in(frame, roles.groups, request, "group"),
        feature_names=names,
        image_shape=roles.image_shape,
        offset=None
        if columns.offset is None
        else amounts(frame, columns.offset, request, "offset"),
        _layout=Layout(
            columns=frame.names,
            feature_columns=tuple(roles.features),
            label=label,
            id=id,
            groups=groups,
            samples_in_columns=frame.body.transposed,
            offset=offset,
            text_features=text_features,
            forms=forms,
            label_form=None if wanted_label is None else label_form(frame, wanted_label, request),
        ),
    )
    return with_study_columns(data, frame, columns.of_study, request)


def with_study_columns(
    data: Dataset, frame: Frame, places: dict[str, int], request: Request
) -> Dataset:
    def values(role: str, j: int) -> Array:
        if role in _AMOUNTS:
            return amounts(frame, j, request, _AMOUNTS[role])
        return labels_in(frame, j, request, _CODES.get(role, "group"))

    wanted = {role: values(role, j) for role, j in places.items() if study.is_wanted(role, request)}
    return study.with_roles(data, wanted, {role: frame.names[j] for role, j in places.items()})


def _text_features(columns: Columns, features: list[int]) -> tuple[int, ...]:
    """Which features are not numbers. A model's own record of that has the last word."""
    like = columns.request.like
    if like is None:
        return tuple(k for k, j in enumerate(features) if columns.type(j).kind != kinds.NUMBER)
    if like.text_features is not None:
        return tuple(k for k in like.text_features if k < len(features))
    return tuple(k for k, j in enumerate(features) if _is_text_to_pandas(columns, j))


def _is_text_to_pandas(columns: Columns, j: int) -> bool:
    """A pipeline from Python was trained on what pandas reads: "yes" is text, and "007" is 7."""
    cells = {cell.casefold() for cell in columns.cells(j) if not numbers.is_missing(cell)}
    if all(map(numbers.is_number, cells)):
        return not cells.isdisjoint({"yes", "no"})
    return columns.type(j) != (kinds.NUMBER, "")


def _forms(columns: Columns, features: list[int], texts: tuple[int, ...]) -> tuple[str, ...]:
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
    frame: Frame, columns: list[int], texts: tuple[int, ...], forms: Sequence[str], request: Request
) -> Matrix:
    measured = np.delete(np.arange(len(columns)), list(texts)).tolist()
    X = _numbers(frame, [columns[k] for k in measured], [forms[k] for k in measured], request)
    if not texts:
        return X
    others = {
        k: _dates(frame, columns[k], forms[k]) if forms[k] else _levels(frame, columns[k], request)
        for k in texts
    }
    table = pd.concat([pd.DataFrame(X, columns=measured), pd.DataFrame(others)], axis=1)
    return table.sort_index(axis=1)


def _levels(frame: Frame, j: int, request: Request) -> pd.Series:
    column = pd.Series(frame.body.cells[:, j].tolist(), dtype="category")
    column = column.cat.remove_categories(list(filter(numbers.is_absent, column.cat.categories)))
    if similar := lookalikes(np.array(column.cat.categories.tolist(), str)):
        request.warn(f"These levels of {quoted(frame.names[j])} {NEARLY_MATCH}: {some(similar)}.")
    return column


def _dates(frame: Frame, j: int, form: str) -> pd.Series:
    """The dates as ISO text, which needs no format to be read again."""
    column = pd.Series(frame.body.cells[:, j].tolist(), dtype=object)
    texts = [text for text in column.unique() if not numbers.is_missing(text)]
    found = dates.to_dates(texts, dates.format_for_new(texts, form, frame.names[j])).set_axis(texts)
    if found.hasnans:
        unreadable = column.isin(found.index[found.isna()]).to_numpy()
        raise ValueError(
            f"not a date at {marked(frame, [j], unreadable[:, None])}. Correct the cell or empty "
            "it, or name the feature in --category or --ignore."
        )
    return column.map(found.astype(str)).astype(object)


def _warn_of_copies(columns: Columns, features: list[int], X: Matrix, y: Array) -> None:
    if isinstance(X, pd.DataFrame):
        X = X.apply(lambda x: x if x.dtype == float else x.astype("category").cat.codes)
    if copies := [features[k] for k in copies_of_label(np.asarray(X, float), y)]:
        columns.request.warn(
            f"The label alone settles the value of {columns.names(copies)}, so the model's scores "
            "mean little. If that is a copy of the label, pass --ignore."
        )


def _warn_of_censoring(columns: Columns, roles: Roles, X: Matrix, y: Array) -> None:
    names = columns.frame.names
    label, features = names[roles.label or 0], [names[j] for j in roles.features]
    if "event" not in columns.of_study and (pair := censoring_pair(label, y, X, features)):
        time, event = map(shlex.quote, pair)
        columns.request.warn(
            f"{quoted(pair[0])} looks like a time to an event, and {quoted(pair[1])} like its mark "
            "of censoring, so neither should predict the other. For a survival model, pass "
            f"--time {time} --event {event} in place of --label."
        )


def amounts(frame: Frame, j: int, request: Request, what: str) -> Array:
    values = _numbers(frame, [j], [""], replace(request, allow_missing=True))
    if (missing := np.isnan(values)).any():
        raise ValueError(f"no {what} at {marked(frame, [j], missing)}. Give each sample one.")
    return values[:, 0]


def _numbers(frame: Frame, columns: list[int], forms: list[str], request: Request) -> Array:
    cells = frame.body.cells
    X = np.empty((len(cells), len(columns)))
    unreadable = np.zeros(X.shape, dtype=bool)
    marks = decimal_marks(frame, columns, request)
    for k, j in enumerate(columns):
        X[:, k], unreadable[:, k] = numbers.to_numbers(cells[:, j], marks[k], forms[k])
    if unreadable.any():
        i, k = np.argwhere(unreadable)[0]
        raise ValueError(
            f"not a finite number at {marked(frame, columns, unreadable)}."
            f"{numbers.unit_advice(cells[i, columns[k]], forms[k])} Correct the cell or "
            "empty it, or name the feature in --category or --ignore."
        )
    if not request.allow_missing and (missing := np.isnan(X)).any():
        raise ValueError(f"missing value at {marked(frame, columns, missing)}. {IMPUTE_HINT}")
    return X
