"""A table's column of labels, or of groups."""

from collections import Counter

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features import numbers
from bayes_sparse.features.kinds import NUMBER, column_type
from bayes_sparse.features.missing import are_missing
from bayes_sparse.io.dataset import Request, some
from bayes_sparse.io.labels import (
    LARGEST_WHOLE,
    NEARLY_MATCH,
    lookalikes,
    typed_labels,
    whole_if_possible,
)
from bayes_sparse.io.readers.cells import decimal_marks, marked
from bayes_sparse.io.readers.frame import NamedGrid

_MOST_CLASSES = 20  # Labels with more values than this are taken for quantities.
_FIRST_ROWS = 100  # They usually settle that.


def labels_in(
    frame: NamedGrid, j: int, request: Request, what: str, form: str | None = None
) -> Array:
    """The labels or groups in column `j`, of which every sample must have one."""
    column = frame.columns[j]
    if frame.is_parsed(j) and np.isfinite(column).all():
        are_codes = column.dtype.kind == "f" and not (what == "label" and _are_many(column))
        if not are_codes and np.abs(column).max() < LARGEST_WHOLE:
            return whole_if_possible(column)
    column, is_label, form = frame.texts(j), what == "label", form or ""
    texts = column.tolist()
    values, unreadable = numbers.to_numbers(column, decimal_marks(frame, [j], request)[0], form)
    absent = are_missing(texts)
    # Among numbers, a rare word is a slip; it must not quietly turn them all into classes.
    if is_label and (form or (unreadable.mean() <= 0.1 and _are_many(column))):
        absent = absent | ~np.isfinite(values)
    if absent.any():
        raise ValueError(
            f"no {what} at {marked(frame, [j], absent[:, None])}."
            f"{numbers.unit_advice(texts[absent.argmax()], form)} Give each sample a {what}, or "
            "remove it" + (": --drop-unlabelled leaves out the empty ones." if is_label else ".")
        )
    if all(map(numbers.is_truth, set(texts))):
        usual = {text.casefold(): text for text, _ in reversed(Counter(texts).most_common())}
        texts = [usual[text.casefold()] for text in texts]
    labels = typed_labels(texts, np.where(unreadable, np.nan, values))
    if labels.dtype.kind == "U" and (similar := lookalikes(labels)):
        request.warn(f"These {what}s {NEARLY_MATCH}: {some(similar)}.")
    if labels.dtype.kind == "f" and not form:
        spellings = pd.Series(labels, texts)[~pd.Index(texts).duplicated()]
        if len(merged := spellings.index[spellings.duplicated(keep=False) & (spellings != 0)]):
            request.warn(
                f"These {what}s are equal as numbers, and are merged: {some(merged)}. If they are "
                "codes, put a letter before each."
            )
    return labels


def label_form(frame: NamedGrid, j: int, request: Request) -> str:
    """The unit of labels that are amounts. A few labels such as "3 stars" are names of classes."""
    if request.like and request.like.label_form is not None:
        return request.like.label_form
    column = frame.columns[j]
    if frame.is_parsed(j) or not (_are_many(column) or any(map(numbers.is_amount, set(column)))):
        return ""
    kind, form = column_type(column)
    return form if kind == NUMBER else ""


def without_unlabelled(frame: NamedGrid, j: int, request: Request) -> tuple[NamedGrid, Array]:
    """The rows that have a label in column `j`, and their positions."""
    rows = request.labelled_rows(~are_missing(frame.columns[j].tolist()))
    return frame.take_rows(rows), rows


def _are_many(column: Array) -> bool:
    return any(len(set(part.tolist())) > _MOST_CLASSES for part in (column[:_FIRST_ROWS], column))
