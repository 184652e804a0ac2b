"""Which columns of a table are the label, the id, the groups and the features."""

from dataclasses import dataclass

import numpy as np

from bayes_sparse.io.dataset import Layout, Request, some
from bayes_sparse.io.readers import names as words
from bayes_sparse.io.readers.frame import Frame
from bayes_sparse.io.readers.numbers import Kind, kind_of

_SAMPLED_CELLS = 200


@dataclass(frozen=True)
class Roles:
    """Positions of columns."""

    features: list[int]
    label: int | None = None
    id: int | None = None
    groups: int | None = None
    image_shape: tuple[int, int] | None = None


def assign_roles(frame: Frame, request: Request) -> Roles:
    columns = _Columns(frame, request)
    if request.like is not None:
        return _as_in_training(columns, request.like)
    return _known_data_set(columns) or _guessed(columns)


class _Columns:
    """The columns of a frame, with the ones that the user named."""

    def __init__(self, frame: Frame, request: Request) -> None:
        self.frame, self.request = frame, request
        self.index = words.NameIndex(frame.names)
        self.word = frame.body.column_word
        self.label = self._named(request.label, "--label")
        self.id = self._named(request.id, "--id")
        self.groups = self._named(request.groups, "--groups")
        self.ignored = {
            self._named(name, "--ignore")
            for given in request.ignore
            for name in (given.split(",") if self.index.find(given) is None else [given])
        }
        if self.label is not None and self.label in (self.id, self.groups, *self.ignored):
            raise ValueError(f"the label, {self.names([self.label])}, has another role as well.")

    def _named(self, name: str | None, option: str) -> int | None:
        if name is None:
            return None
        count = len(self.frame.names)
        if self.index.find(name) is None and name.removeprefix("-").isdecimal():
            if not 0 < abs(int(name)) <= count:
                raise ValueError(
                    f"{option} {name} is not one of its {count} {self.word}s. "
                    "Count from 1, or from -1 for the last."
                )
            return int(name) - 1 if int(name) > 0 else count + int(name)
        return self.index.require(name, option, self.word)

    def free(self) -> list[int]:
        taken = {self.label, self.id, self.groups, *self.ignored}
        return [j for j in range(len(self.frame.names)) if j not in taken]

    def cells(self, j: int) -> list[str]:
        return self.frame.body.cells[:, j].tolist()

    def kind(self, j: int) -> Kind:
        """A column is numeric unless it is nearly all text, so that a stray word is an error."""
        column = self.frame.body.cells[:, j]
        if all(kind_of(cell) is Kind.NUMBER for cell in (column[0], column[-1])):
            return Kind.NUMBER
        filled = column[column != ""]
        kinds = [kind_of(cell) for cell in filled[:: 1 + len(filled) // _SAMPLED_CELLS].tolist()]
        if not kinds:
            return Kind.MISSING
        is_text = kinds.count(Kind.TEXT) > 4 * kinds.count(Kind.NUMBER)
        return Kind.TEXT if is_text else Kind.NUMBER

    def is_distinct(self, j: int) -> bool:
        return len(set(self.cells(j))) == len(self.frame.body.rows)

    def names(self, positions: list[int]) -> str:
        return some(self.frame.names[j] for j in positions)

    def identifiers(self) -> list[int]:
        """Columns that name samples rather than measure them."""
        free, names = self.free(), self.frame.names
        return [
            j
            for j in free
            if (j == 0 and self.frame.unnamed_first)
            or (j in free[:3] + free[-3:] and self._is_identifier(j, names[j]))
        ]

    def _is_identifier(self, j: int, name: str) -> bool:
        if words.is_id_name(name):
            # "lipid_id" may head measurements, and "index" a body mass index.
            has_fractions = any(
                kind_of(cell) is Kind.NUMBER and not cell.removesuffix(".0").isdecimal()
                for cell in self.cells(j)[:_SAMPLED_CELLS]
            )
            if name.casefold() == "id" or not has_fractions:
                return words.is_id_name(name, strict=True) or j < 2 or self.is_distinct(j)
        return self.kind(j) is Kind.TEXT and self.is_distinct(j) and not words.label_by_name([name])


def _guessed(columns: _Columns) -> Roles:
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
        columns.label = _guessed_label(columns)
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


def _guessed_label(columns: _Columns) -> int:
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


def _which_label(columns: _Columns, candidates: list[int]) -> ValueError:
    frame = columns.frame
    how = "NAME" if frame.has_header else "1 for the first, or --label -1 for the last"
    hint = f"Likely: {columns.names(candidates)}" if candidates else f"It has {some(frame.names)}"
    return ValueError(
        f"cannot tell which {columns.word} holds the labels. Pass --label {how}. {hint}."
        + ("" if frame.body.transposed else " If samples are in columns, add --samples-in-columns.")
    )


def _known_data_set(columns: _Columns) -> Roles | None:
    """The USPS digits and the OCR letters, which have no header to say what they are."""
    frame, request = columns.frame, columns.request
    cells, width = frame.body.cells[:_SAMPLED_CELLS], len(frame.names)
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


def _as_in_training(columns: _Columns, like: Layout) -> Roles:
    frame, request = columns.frame, columns.request
    if like.feature_names and frame.has_header:
        found = [columns.index.find(name) for name in like.feature_names]
        if like.columns is not None or any(j is not None for j in found):
            return _matched_by_name(columns, like, found)
    if like.feature_names and like.columns:
        request.warn("It has no header, so its columns are taken to be in the training order.")
    if not frame.has_header and like.columns and like.feature_columns:
        for kept in (like.columns, tuple(name for name in like.columns if name != like.label)):
            if len(kept) == len(frame.names):
                position = {name: j for j, name in enumerate(kept)}.get
                features = [position(like.columns[j], 0) for j in like.feature_columns]
                label, id, groups = (
                    position(name or "") for name in (like.label, like.id, like.groups)
                )
                return _with_overrides(columns, Roles(features, label, id, groups))
    _find_label_by_name(columns, like)
    if (
        columns.label is None
        and len(columns.free()) == like.n_features
        and not frame.has_header
        and not request.wants_labels
    ):
        return Roles(columns.free(), None, columns.id, columns.groups)
    return _by_count(columns, like)


def _matched_by_name(columns: _Columns, like: Layout, found: list[int | None]) -> Roles:
    names = like.feature_names or ()
    if absent := [name for name, j in zip(names, found, strict=True) if j is None]:
        raise ValueError(
            f"it lacks {len(absent):,} of the model's {len(names):,} features: {some(absent)}. "
            f"Its {columns.word}s are {some(columns.frame.names)}."
        )
    features = [j for j in found if j is not None]
    columns.ignored.update(features)
    label, id, groups = map(columns.index.find, (like.label, like.id, like.groups))
    roles = _with_overrides(columns, Roles(features, label, id, groups))
    columns.label, columns.id, columns.groups = roles.label, roles.id, roles.groups
    if columns.label is None and columns.request.wants_labels and like.label is None:
        free = [j for j in columns.free() if j not in columns.identifiers()]
        columns.label = free[0] if len(free) == 1 else _guessed_label(columns)
    if columns.id is None:
        columns.id = next(iter(_named_identifiers(columns)), None)
    known = words.NameIndex(like.columns or ())
    if extra := [j for j in columns.free() if known.find(columns.frame.names[j]) is None]:
        columns.request.note(
            f"Not used, since the model does not know them: {columns.names(extra)}."
        )
    return Roles(features, columns.label, columns.id, columns.groups)


def _named_identifiers(columns: _Columns) -> list[int]:
    """In a file of one or two rows every text column is distinct, so that proves nothing."""
    names = columns.frame.names
    return [j for j in columns.identifiers() if j == 0 or words.is_id_name(names[j])]


def _with_overrides(columns: _Columns, roles: Roles) -> Roles:
    label, id, groups = (
        saved if asked is None else asked
        for asked, saved in (
            (columns.label, roles.label),
            (columns.id, roles.id),
            (columns.groups, roles.groups),
        )
    )
    return Roles(roles.features, label, id, groups)


def _find_label_by_name(columns: _Columns, like: Layout) -> None:
    if columns.label is None and columns.frame.has_header:
        # The label of a training file with no header is a position, and means nothing here.
        saved = None if like.columns and not like.feature_names else columns.index.find(like.label)
        usual = words.label_by_name(columns.frame.names)
        columns.label = usual[0] if saved is None and len(usual) == 1 else saved


def _by_count(columns: _Columns, like: Layout) -> Roles:
    """With no names to match, the features are whatever remains beside the label and the id."""
    if roles := _known_data_set(columns):
        return roles
    spare = len(columns.free()) - len(columns.identifiers()) - (like.n_features or 0)
    if columns.label is None and spare == 1:
        columns.ignored.update(identifiers := columns.identifiers())
        columns.label = _guessed_label(columns)
        columns.ignored.difference_update(identifiers)
    if spare < 0 or (spare == 0 and columns.label is None and columns.request.wants_labels):
        raise ValueError(
            f"it has {len(columns.frame.names):,} {columns.word}s, too few for the model's "
            f"{like.n_features:,} features" + (" and a label." if spare == 0 else ".")
        )
    if columns.frame.has_header:
        columns.request.note(
            f"The model has no feature names, so {columns.word}s are used in order."
        )
    return _guessed(columns)
