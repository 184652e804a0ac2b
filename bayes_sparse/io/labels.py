"""Labels as they are written, as estimators take them, and as they are printed."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.io.dataset import some

NEARLY_MATCH = "differ only by letter case, width or a full stop, and are kept apart"
# "007" and long serial numbers would not survive being numbers.
_CODE = re.compile(r"0\d+|\d{16,}")
LARGEST_WHOLE = 10**15  # A float holds every whole number up to it.


def typed_labels(texts: Sequence[str], numbers: Array) -> Array:
    """The labels as numbers where nothing is lost by that, else as text."""
    if not np.isfinite(numbers).all() or any(
        _CODE.fullmatch(text) or text.isalpha() for text in set(texts)
    ):
        return np.array(texts, dtype=str)
    return whole_if_possible(numbers)


def whole_if_possible(labels: Array) -> Array:
    """Integers in place of floats that are all whole, so that class 3 is not printed as 3.0."""
    if labels.dtype.kind == "f" and np.all(
        (labels == np.round(labels)) & (abs(labels) < LARGEST_WHOLE)
    ):
        return labels.astype(np.int64)
    return labels


def label_text(label: object) -> str:
    """A label for printing."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return str(label)


def class_indices(labels: Array, classes: Array) -> Array:
    """Where each label stands in `classes`, or -1. The text "1" matches the number 1."""
    exact = {label_text(label): k for k, label in enumerate(classes)}
    loose = {_loose(text): k for text, k in exact.items()}
    distinct, inverse = np.unique(labels, return_inverse=True)
    texts = [label_text(label) for label in distinct]
    indices = np.array([exact.get(text, loose.get(_loose(text), -1)) for text in texts])
    if np.all(indices < 0):
        raise ValueError(
            f"None of the labels ({some(texts)}) is a class of the model ({some(exact)}). "
            "Name the right column with --label."
        )
    return indices[inverse]


def lookalikes(labels: Array) -> list[str]:
    """Labels that differ from another only by letter case, width or a full stop."""
    spellings: dict[str, list[str]] = {}
    distinct = np.unique(labels).tolist()
    if any(len(label) > 1 for label in distinct):  # "a" and "A" are honest classes of characters.
        for label in distinct:
            plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            spellings.setdefault(plain, []).append(label)
    return [label for group in spellings.values() if len(group) > 1 for label in group]


def _loose(text: str) -> str | float:
    try:
        return float(text)
    except ValueError:
        return unicodedata.normalize("NFC", text).strip().casefold()
