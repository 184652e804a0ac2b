"""The sparse text format of LIBSVM, liblinear and SVMlight."""

import math
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.dates import looks_like_date
from bayes_sparse.features.numbers import to_numbers
from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Dataset, Layout, Request, quoted
from bayes_sparse.io.labels import typed_labels
from bayes_sparse.io.readers.cells import IMPUTE_HINT

_LINE = re.compile(r"(?:([^\s:]++)(?:\s++|$))?(?:qid:(\S++)\s*+)?((?:[0-9]++:[^\s:_]++\s*+)*+)")
_LOOKS_SPARSE = re.compile(r"([^\s:;]+\s+)?(qid:\S+\s+)?-?\d+:[-+.\dnNiI][^\s:;,]*(,\d+)?(\s|$)")
_LINES_PER_BLOCK = 2000


def is_libsvm(lines: list[str]) -> bool:
    """Whether the lines that have more than a label are mostly index:value pairs."""
    sample = list(islice((text for _, text in _content(lines) if re.search(r"[\s:,;]", text)), 20))
    sparse_lines = [text for text in sample if _LOOKS_SPARSE.match(text)]
    # In "7,2024-01-31 9:30", the time is no pair.
    sparse_lines = [t for t in sparse_lines if not looks_like_date(t.split()[0].split(",")[-1])]
    # A table may have a time of day in its second column, but not in nearly every column.
    tokens = [token for text in sparse_lines for token in text[:2000].split()[1:]]
    pairs = sum(":" in token for token in tokens)
    return bool(sample) and len(sparse_lines) >= len(sample) / 2 and pairs >= 0.6 * len(tokens)


def read_libsvm(lines: list[str], request: Request) -> Dataset:
    for option in ("id", "ignore", "categories", "offset", "samples_in_columns"):
        if getattr(request, option):
            raise ValueError(f"--{option.replace('_', '-')} does not apply to a LIBSVM file.")
    numbers, labels, queries, counts, blocks = [], [], [], [], []
    content = _content(lines)
    while block := list(islice(content, _LINES_PER_BLOCK)):
        pairs = []
        for number, text in block:
            if (match := _LINE.fullmatch(text)) is None:
                raise _broken(number, text)
            numbers.append(number)
            labels.append(match[1])
            queries.append(match[2])
            counts.append(match[3].count(":"))
            pairs.append(match[3])
        blocks.append(_parse_pairs(pairs, block, request))
    indices, values = np.concatenate(blocks).T
    rows = np.repeat(np.arange(len(numbers)), counts)

    like = request.like or Layout()
    lowest = int(indices.min(initial=1))  # 0 only if the file uses it.
    base = next(base for base in (request.index_base, like.index_base, lowest) if base is not None)
    if request.like and base and request.index_base is None and like.index_base is None:
        request.note("Indices are taken to start at 1. If they start at 0, pass --index-base 0.")
    columns = indices.astype(np.int64) - base
    width = like.n_features or int(columns.max(initial=0)) + 1
    seen = (columns >= 0) & (columns < width)
    if not seen.all():
        if request.like is None:
            first = numbers[rows[np.argmin(seen)]]
            raise ValueError(f"line {first} has the index 0, but --index-base is 1.")
        request.warn(
            f"Left out {np.sum(~seen):,} values, at {len(np.unique(columns[~seen])):,} indices "
            f"that the model never saw (it knows {base} to {width - 1 + base})."
        )
    X = sparse.csr_matrix((values[seen], (rows[seen], columns[seen])), (len(numbers), width))
    if X.nnz < seen.sum():  # Conversion adds up repeated indices.
        row = int(np.argmax(np.diff(X.indptr) < np.bincount(rows[seen], minlength=len(numbers))))
        raise _broken(numbers[row], lines[numbers[row] - 1])
    return Dataset(
        X,
        y=_labels(labels, numbers, "label") if request.wants_labels else None,
        groups=_labels(queries, numbers, "qid") if request.groups or like.groups else None,
        _layout=Layout(index_base=base, groups=request.groups and "qid"),
    )


def _content(lines: list[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if text := line.partition("#")[0].strip():
            yield number, text


def _parse_pairs(pairs: list[str], block: list[tuple[int, str]], request: Request) -> Array:
    """The (index, value) rows of a block of lines."""
    # A program run in a European locale writes "3:0,5", which can mean only one thing.
    tokens = " ".join(pairs).replace(":", " ").replace(",", ".").split()
    try:
        parsed = np.array(tokens, dtype=np.float64).reshape(-1, 2)
        bad_values = np.isinf(parsed[:, 1]) if request.allow_missing else ~np.isfinite(parsed[:, 1])
        if not bad_values.any() and parsed[:, 0].max(initial=0) <= limits.MAX_FEATURES:
            return parsed
    except ValueError:
        pass
    number, text = next((number, text) for number, text in block if _fault(text, request))
    raise _broken(number, text, request)


def _broken(number: int, text: str, request: Request | None = None) -> ValueError:
    fault = _fault(text.partition("#")[0], request) or "it is not a label followed by pairs."
    return ValueError(f"line {number}: {fault}")


def _fault(text: str, request: Request | None) -> str | None:
    """What is wrong with a line, in words."""
    tokens, seen = text.split(), set()
    for position, token in enumerate(tokens):
        if (position == 0 and ":" not in token) or (position <= 1 and token.startswith("qid:")):
            continue
        index, colon, written = token.partition(":")
        if not (colon and index.isascii() and index.isdecimal()):
            return f"{quoted(token)} is not index:value, with a whole index of 0 or more."
        if float(index) > limits.MAX_FEATURES:
            return (
                f"the index {index[:30]} is above the limit of {limits.MAX_FEATURES:,} features. "
                "Number the features consecutively."
            )
        if float(index) in seen:
            return f"the index {index} appears twice."
        seen.add(float(index))
        try:
            value = math.inf if "_" in written else float(written.replace(",", "."))
        except ValueError:
            value = math.inf
        if math.isinf(value):
            return f"the value in {quoted(token)} is not a finite number."
        if math.isnan(value) and request and not request.allow_missing:
            return f"missing value at index {index}. {IMPUTE_HINT}"
    return None


def _labels(texts: list[str], numbers: list[int], what: str) -> Array:
    for number, text in zip(numbers, texts, strict=True):
        if text is None or text.casefold() == "nan":
            raise ValueError(f"line {number} has no {what}.")
        if "," in text:
            raise ValueError(
                f"line {number} has the {what}s {quoted(text)}; only one per sample is supported."
            )
    values, _ = to_numbers(np.array(texts, dtype=np.dtypes.StringDType()), ".")
    words = np.flatnonzero(~np.isfinite(values))
    if 0 < len(words) < len(texts) / 2:
        raise ValueError(
            f"line {numbers[words[0]]} has the {what} {quoted(texts[words[0]])}, where other "
            "lines have numbers."
        )
    return typed_labels(texts, values)
