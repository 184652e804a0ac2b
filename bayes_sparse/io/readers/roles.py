"""Working out which columns of a training table are the label, the id and the features."""

import numpy as np

from bayes_sparse.io.dataset import some
from bayes_sparse.io.readers import names as words
from bayes_sparse.io.readers.columns import SAMPLED_CELLS, Columns, Roles
from bayes_sparse.io.readers.numbers import Kind


def guessed_roles(columns: Columns) -> Roles:
    request, frame = columns.request, columns.frame
    identifiers = columns.identifiers()
    if columns.id is None and identifiers:
        # A pandas index gives way to a real id beside it.
        columns.id = identifiers.pop(1 if frame.unnamed_first and len(identifiers) > 1 else 0)
        place = columns.names([columns.id]) if columns.id or not frame.unnamed_first else 1
        repeats = " They repeat: if those samples are related, name it in --groups."
        is_plain = columns.groups is not None or columns.is_distinct(columns.id)
        request.note(f"Ids are in {columns.word} {place}.{'' if is_plain else repeats}")
    if identifiers:
        columns.ignored.update(identifiers)
        request.note(
            f"Not used as features, since they name samples: {columns.names(identifiers)}."
        )
    if columns.label is None and request.wants_labels:
        columns.label = guessed_label(columns)
        request.note(f"Labels are in {columns.word} {columns.names([columns.label])}.")
    kinds = {j: columns.kind(j) for j in columns.free()}
    for kind, reason in ((Kind.TEXT, "hold text rather than numbers"), (Kind.MISSING, "are empty")):
        if unusable := [j for j in kinds if kinds[j] is kind]:
            request.warn(
                f"Left out the {columns.word}s that {reason}: {columns.names(unusable)}. Give them "
                "numbers to use them, or pass --ignore."
            )
    features = [j for j in kinds if kinds[j] is Kind.NUMBER]
    if not features:
        raise ValueError(
            f"it has no numeric {columns.word}s to use as features, among {some(frame.names)}."
        )
    return Roles(features, columns.label, columns.id, columns.groups)


def guessed_label(columns: Columns) -> int:
    """The one column that its name or its values mark as the label."""
    free, names = columns.free(), columns.frame.names
    named = [free[k] for k in words.label_by_name([names[j] for j in free])]
    texts = [j for j in free if columns.kind(j) is Kind.TEXT]
    few = min(100, len(columns.frame.body.rows) / 2)
    repetitive = [j for j in {*free[:50], *free[-50:]} if 1 < len(set(columns.cells(j))) <= few]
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
    return candidates[0]


def _which_label(columns: Columns, candidates: list[int]) -> ValueError:
    frame = columns.frame
    how = "NAME" if frame.has_header else "1 for the first, or --label -1 for the last"
    hint = f"Likely: {columns.names(candidates)}" if candidates else f"It has {some(frame.names)}"
    return ValueError(
        f"cannot tell which {columns.word} holds the labels. Pass --label {how}. {hint}."
        + ("" if frame.body.transposed else " If samples are in columns, add --samples-in-columns.")
    )


def known_data_set(columns: Columns) -> Roles | None:
    """The USPS digits and the OCR letters, which have no header to say what they are."""
    frame, request = columns.frame, columns.request
    cells, width = frame.body.cells[:SAMPLED_CELLS], len(frame.names)
    if frame.has_header or request.ignore:
        return None
    if width == 1 + 256 and frame.body.delimiter == " " and columns.label in (None, 0):
        digits = {f"{digit}{tail}" for digit in range(10) for tail in ("", ".0", ".0000")}
        if set(cells[:, 0].tolist()) <= digits and _are_pixels(cells[:, 1:]):
            request.note("Read as USPS digits: a label, then 16x16 pixels.")
            return Roles(list(range(1, width)), 0, columns.id, columns.groups, (16, 16))
    if width == 6 + 128 and columns.label in (None, 1):
        is_letter = np.strings.isalpha(cells[:, 1]) & (np.strings.str_len(cells[:, 1]) == 1)
        if is_letter.all() and set(cells[:, 6:].ravel().tolist()) <= {"0", "1"}:
            request.note("Read as OCR letters: id, letter, four more fields, then 16x8 pixels.")
            return Roles(list(range(6, width)), 1, columns.id or 0, columns.groups, (16, 8))
    return None


def _are_pixels(cells: np.ndarray) -> bool:
    try:
        values = cells.astype(float)
    except ValueError:
        return False
    return bool(np.all(abs(values) <= 1) and np.mean(values == -1) > 0.2)
