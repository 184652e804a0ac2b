"""A table's column of labels, or of groups."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features import numbers
from bayes_sparse.features.kinds import NUMBER, column_type
from bayes_sparse.io.dataset import Request, some
from bayes_sparse.io.labels import NEARLY_MATCH, lookalikes, typed_labels
from bayes_sparse.io.readers.cells import decimal_marks, marked
from bayes_sparse.io.readers.frame import NamedGrid

_MOST_CLASSES = 20  # Labels with more values than this are taken for quantities.


def labels_in(frame: NamedGrid, j: int, request: Request, what: str) -> Array:
    """The labels or groups in column `j`, of which every sample must have one."""
    column, is_label = frame.body.cells[:, j], what == "label"
    texts, form = column.tolist(), label_form(frame, j, request) if is_label else ""
    values, unreadable = numbers.to_numbers(column, decimal_marks(frame, [j], request)[0], form)
    absent = _are_absent(texts) if is_label else np.array(list(map(numbers.is_absent, texts)))
    # Among numbers, a rare word is a slip; it must not quietly turn them all into classes.
    is_quantity = unreadable.mean() <= 0.1 and len(set(texts)) > _MOST_CLASSES
    if is_label and (form or is_quantity):
        absent |= ~np.isfinite(values)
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
        if len(merged := spellings.index[spellings.duplicated(keep=False)]):
            request.warn(
                f"These {what}s are equal as numbers, and are merged: {some(merged)}. If they are "
                "codes, put a letter before each."
            )
    return labels


def label_form(frame: NamedGrid, j: int, request: Request) -> str:
    """The unit of labels that are amounts. A few labels such as "3 stars" are names of classes."""
    if request.like and request.like.label_form is not None:
        return request.like.label_form
    column = frame.body.cells[:, j]
    distinct = set(column.tolist())
    if len(distinct) <= _MOST_CLASSES and not any(map(numbers.is_price, distinct)):
        return ""
    kind, form = column_type(column)
    return form if kind == NUMBER else ""


def without_unlabelled(frame: NamedGrid, j: int, request: Request) -> tuple[NamedGrid, Array]:
    """The rows that have a label in column `j`, and their positions."""
    rows = request.labelled_rows(~_are_absent(frame.body.cells[:, j].tolist()))
    return replace(frame, body=frame.body.take_rows(rows)), rows


def _are_absent(texts: list[str]) -> Array:
    """Which labels are missing. "None" and "-" are classes among words, but not among numbers."""
    distinct = set(texts)
    missing = set(filter(numbers.is_missing, distinct))
    rest = distinct - missing
    if missing and (len(rest) < 2 or any(numbers.unit_of(text) is None for text in rest)):
        are_characters = len(rest) > _MOST_CLASSES and all(len(text) == 1 for text in rest)
        missing = {
            text
            for text in missing
            if numbers.is_absent(text) or (numbers.is_no_value(text) and not are_characters)
        }
    return np.array([text in missing for text in texts])
