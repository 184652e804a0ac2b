"""Working out which columns of a training table are the label, the id and the features."""

from contextlib import suppress

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features import dates, kinds
from bayes_sparse.io import names as words
from bayes_sparse.io.dataset import some
from bayes_sparse.io.readers.columns import TableColumns

_SAMPLED_CELLS = 200


def guessed_features(columns: TableColumns) -> list[int]:
    """The columns that are left, once the id and the label have theirs."""
    request, frame = columns.request, columns.frame
    identifiers = columns.identifiers()
    if request.like is None and not columns.has_no_id:
        identifiers += _serial_numbers(columns, identifiers)
    if columns.id is None and identifiers:
        # A pandas index gives way to a real id beside it.
        columns.id = identifiers.pop(1 if frame.unnamed_first and len(identifiers) > 1 else 0)
        place = columns.names([columns.id]) if columns.id or not frame.unnamed_first else 1
        where = f"Ids are in {columns.word} {place}."
        if columns.groups is None and not columns.is_distinct(columns.id):
            request.warn(
                f"{where} They repeat: if those samples are related, name it in --groups; if it is "
                "a feature, in --category."
            )
        elif columns.id and not words.is_id_name(frame.names[columns.id]):
            request.warn(f"{where} It is no feature, since each sample has its own text.")
        else:
            request.note(where)
    columns.ignored.update(identifiers)
    if named := [j for j in identifiers if j or not frame.unnamed_first]:
        request.warn(
            f"Not used as features, since they name samples: {columns.names(named)}. If one marks "
            "related samples, name it in --groups; if it is a feature, in --category."
        )
    if columns.label is None and request.wants_labels:
        columns.label = guessed_label(columns)
        request.note(f"Labels are in {columns.word} {columns.names([columns.label])}.")
    flaws = {j: _flaw(columns, j) for j in columns.free()}
    for flaw in filter(None, dict.fromkeys(flaws.values())):
        unusable = columns.names([j for j in flaws if flaws[j] == flaw])
        request.warn(f"Left out the {columns.word}s that {flaw}: {unusable}.")
    features = [j for j in flaws if flaws[j] is None]
    if not features:
        raise ValueError(
            f"it has no {columns.word}s to use as features, among {some(frame.names)}."
        )
    return features


def _flaw(columns: TableColumns, j: int) -> str | None:
    """Why a column cannot be a feature, if it cannot."""
    kind, like = columns.type(j).kind, columns.request.like
    if kind in (kinds.NUMBER, kinds.EMPTY):
        return "are empty" if kind == kinds.EMPTY else None
    if like:
        return "hold text rather than numbers" if like.text_features == () else None
    if columns.n_distinct(j) == 1:
        return "hold one text throughout"
    if kind == kinds.AMBIGUOUS_DATE:
        raise dates.ambiguity(columns.frame.names[j], max(columns.cells(j)))
    return "hold text that is nearly all distinct" if kind == kinds.ID else None


def _serial_numbers(columns: TableColumns, identifiers: list[int]) -> list[int]:
    """The first column, if its values number the samples. It warns of any other that might."""
    names, word = columns.frame.names, columns.word
    free = [
        j for j in columns.free() if j not in identifiers and not words.label_by_name([names[j]])
    ]
    free = [j for j in free if j not in columns.categories]
    if len(free) < 2:
        return []
    serial = [j for j in free if kinds.are_serial_numbers(_integers(columns, j))]
    has_ids = columns.id is not None or len(identifiers) > columns.frame.unnamed_first
    ids = free[:1] if free[0] in serial and not has_ids else []
    if ids:
        columns.request.warn(
            f"The {word} {columns.names(ids)} numbers the samples, so it is an id and no feature. "
            "Pass --id to agree, or --id 0 if it is a measurement."
        )
    first, *others = (kinds.are_distinct_integers(_integers(columns, j)) for j in free[:10])
    suspects = {*serial, *(free[:1] if first and np.mean(others) <= 0.5 else ())} - set(ids)
    if suspects:
        columns.request.warn(
            f"The {word} {columns.names(sorted(suspects))} is used as a feature, but has a "
            "different whole number for each sample, as an id does. If it is one, pass --ignore."
        )
    return ids


def _integers(columns: TableColumns, j: int) -> Array:
    """The values of a column that starts with distinct whole numbers; of any other, none."""
    cells = columns.frame.columns[j]
    start = cells[:_SAMPLED_CELLS].tolist()
    with suppress(ValueError):
        may_be = float(start[0]).is_integer() and len(set(start)) == len(start)
        if may_be and np.isfinite(values := cells.astype(float)).all():
            return values
    return np.zeros(0)


def guessed_label(columns: TableColumns) -> int:
    """The one column that its name or its values mark as the label."""
    free, names = columns.free(), columns.frame.names
    named = [free[k] for k in words.label_by_name([names[j] for j in free])]
    texts = [j for j in free if columns.is_text(j)]
    few = min(100, len(columns.frame.rows) / 2)
    if len(named) == 1 and names[named[0]].casefold() != "y":
        return named[0]
    repetitive = [j for j in {*free[:50], *free[-50:]} if 1 < columns.n_distinct(j) <= few]
    ends = [j for j in free[:1] + free[1:][-1:] if j in repetitive]
    if named:
        is_coordinate = names[named[0]].casefold() == "y" and named[0] not in repetitive
        candidates = sorted({*named, *texts}) if is_coordinate else named
    elif texts:  # Text amid the columns may be a covariate, with the label as a number at an end.
        at_an_end = not columns.frame.has_header or texts[0] in (free[0], free[-1])
        candidates = texts if at_an_end else sorted({*texts, *ends})
    elif len(repetitive) > 1:
        raise _which_label(columns, ends)
    else:
        candidates = ends
    if len(candidates) != 1:
        raise _which_label(columns, candidates)
    if not named and (others := [j for j in ends if j not in candidates]):
        columns.request.warn(
            f"Took {columns.names(candidates)} for the labels, but {columns.names(others)} could "
            "be them too. Pass --label to settle it."
        )
    return candidates[0]


def _which_label(columns: TableColumns, candidates: list[int]) -> ValueError:
    frame = columns.frame
    how = "NAME" if frame.has_header else "1 for the first, or --label -1 for the last"
    hint = f"Likely: {columns.names(candidates)}" if candidates else f"It has {some(frame.names)}"
    return ValueError(
        f"cannot tell which {columns.word} holds the labels. Pass --label {how}. {hint}."
        + (
            ""
            if frame.source.transposed
            else " If samples are in columns, add --samples-in-columns."
        )
    )


def known_pixels(columns: TableColumns) -> list[int] | None:
    """The features of the USPS digits or the OCR letters, which have no header to name them."""
    frame, request = columns.frame, columns.request
    cells, width = frame.source.cells[:_SAMPLED_CELLS], len(frame.names)
    if frame.has_header or request.ignore:
        return None
    if width == 1 + 256 and frame.source.delimiter == " " and columns.label in (None, 0):
        digits = {f"{digit}{tail}" for digit in range(10) for tail in ("", ".0", ".0000")}
        if set(cells[:, 0].tolist()) <= digits and _are_pixels(cells[:, 1:]):
            request.note("Read as USPS digits: a label, then 16x16 pixels.")
            columns.label, columns.image_shape = 0, (16, 16)
            return list(range(1, width))
    if width == 6 + 128 and columns.label in (None, 1):
        is_letter = np.strings.isalpha(cells[:, 1]) & (np.strings.str_len(cells[:, 1]) == 1)
        if is_letter.all() and set(cells[:, 6:].ravel().tolist()) <= {"0", "1"}:
            request.note("Read as OCR letters: id, letter, four more fields, then 16x8 pixels.")
            columns.label, columns.id, columns.image_shape = 1, columns.id or 0, (16, 8)
            return list(range(6, width))
    return None


def _are_pixels(cells: np.ndarray) -> bool:
    try:
        values = cells.astype(float)
    except ValueError:
        return False
    return bool(np.all(abs(values) <= 1) and np.mean(values == -1) > 0.2)
