"""The one rule for ids, in a file or a frame: which columns are ids, and which ids are the same."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.numbers import is_number

_ID = re.compile(r"ids?|.*[ _.-]ids?|id[ _.-].*|(sample|patient|subject|row)id|unnamed: 0|rownames")
_MAYBE_ID = re.compile(
    r"(sample|patient|subject|specimen|row|file)s?([ _.-]?(name|no\.?|nr|number))?"
    r"|index|names?|#|no\.?|nr\.?"
)
_WHOLE = re.compile(r"^(-?\d+)\.0+$")  # A gap turns pandas' integers into floats.


def is_id_name(name: str, *, strict: bool = False) -> bool:
    """Whether the name suggests an identifier. Unless `strict`, "sample" and the like count."""
    if _ID.fullmatch(name.casefold()) or re.fullmatch(r"\w*[a-z]I[dD]", name):
        return True
    return not strict and bool(_MAYBE_ID.fullmatch(name.casefold()))


def is_named_id(name: str, position: int, cells: Array | pd.Series) -> bool:
    """Whether the values of a column with an id's name bear out that it names the rows."""
    distinct = pd.Series(cells.tolist() if cells.dtype.kind == "T" else cells).drop_duplicates()
    texts = map(id_text, () if distinct.dtype.kind in "iu" else distinct.dropna())
    # "lipid_id" may head measurements, and "index" a body mass index.
    fractions = (x for x in texts if not x.removesuffix(".0").isdecimal() and is_number(x))
    if name.casefold() != "id" and any(fractions):
        return False
    return is_id_name(name, strict=True) or position < 2 or len(distinct) == len(cells)


def id_text(value: object) -> str:
    """An id, a level or a label as text. The numbers 7 and 7.0 are both "7", and −0.0 is "0"."""
    if isinstance(value, str):
        return value.strip()
    return _WHOLE.sub(r"\1", str(value + 0 if isinstance(value, float) else value))


def positions_among(values: Any, known: Iterable[object]) -> Array:
    """Where each value stands in `known`, or −1 if it is missing or not there.

    A value that is not there as written may be there in another spelling, as 7, "7.0" and "007"
    are one number. That counts only if a single known value has such a spelling.
    """
    exact = {id_text(value): k for k, value in enumerate(known)}
    respelled: dict[str, int] = {}
    for text, k in exact.items():
        respelled[_plain(text)] = -1 if _plain(text) in respelled else k
    codes, distinct = pd.factorize(pd.Series(values))
    places = [exact.get(text, respelled.get(_plain(text), -1)) for text in map(id_text, distinct)]
    return np.array([*places, -1])[codes]


def _plain(text: str) -> str:
    if number := re.fullmatch(r"(-?)0*(\d+)(?:\.(\d*?)0*)?", text):
        return f"{number[1]}{number[2]}.{number[3] or ''}"
    # Spreadsheets write TRUE where Python writes True.
    is_truth = text.casefold() in ("true", "false")
    return text.casefold() if is_truth else unicodedata.normalize("NFC", text)
