"""Matching the columns of a new table to those that a model was trained on."""

from collections import Counter

from bayes_sparse.io import names as words
from bayes_sparse.io.dataset import Layout, some
from bayes_sparse.io.readers.columns import TableColumns
from bayes_sparse.io.readers.roles import guessed_features, guessed_label, known_pixels


def matched_features(columns: TableColumns, like: Layout) -> list[int]:
    """The column of each of the model's features. The other roles go to theirs too."""
    frame, request = columns.frame, columns.request
    if like.feature_names and frame.has_header:
        places = [columns.index.find(name) for name in like.feature_names]
        if like.columns is not None or any(j is not None for j in places):
            return _matched_by_name(columns, like, places)
    if like.feature_names and like.columns:
        request.warn("It has no header, so its columns are taken to be in the training order.")
    if not frame.has_header and like.columns and like.feature_columns:
        for kept in (like.columns, tuple(name for name in like.columns if name != like.label)):
            if len(kept) == len(frame.names):
                position = {name: j for j, name in enumerate(kept)}.get
                columns.default_to(*(position(x or "") for x in (like.label, like.id, like.groups)))
                return [position(like.columns[j], 0) for j in like.feature_columns]
    _find_label_by_name(columns, like)
    if (
        columns.label is None
        and len(columns.free()) == like.n_features
        and not frame.has_header
        and not request.wants_labels
    ):
        return columns.free()
    return _by_count(columns, like)


def _matched_by_name(columns: TableColumns, like: Layout, places: list[int | None]) -> list[int]:
    names = like.feature_names or ()
    claims = Counter(places)  # "Abc" and "ABC" must not both be served by one column.
    if absent := [
        name for name, j in zip(names, places, strict=True) if j is None or claims[j] > 1
    ]:
        raise ValueError(
            f"it lacks {len(absent):,} of the model's {len(names):,} features: {some(absent)}. "
            f"Its {columns.word}s are {some(columns.frame.names)}."
        )
    features = [j for j in places if j is not None]
    columns.ignored.update(features)
    columns.default_to(*map(columns.index.find, (like.label, like.id, like.groups)))
    if columns.label is None and columns.request.wants_labels and like.label is None:
        free = sorted(set(columns.free()) - set(columns.identifiers()))
        columns.label = free[0] if len(free) == 1 else guessed_label(columns)
    if columns.id is None:
        columns.id = next(iter(_named_identifiers(columns)), None)
    known = words.NameIndex(like.columns or ())
    if extra := [j for j in columns.free() if known.find(columns.frame.names[j]) is None]:
        columns.request.note(
            f"Not used, since the model does not know them: {columns.names(extra)}."
        )
    return features


def _named_identifiers(columns: TableColumns) -> list[int]:
    """In a file of one or two rows every text column is distinct, so that proves nothing."""
    names = columns.frame.names
    return [j for j in columns.identifiers() if j == 0 or words.is_id_name(names[j])]


def _find_label_by_name(columns: TableColumns, like: Layout) -> None:
    if columns.label is None and columns.frame.has_header:
        # The label of a training file with no header is a position, and means nothing here.
        saved = None if like.columns and not like.feature_names else columns.index.find(like.label)
        usual = words.label_by_name(columns.frame.names)
        columns.label = usual[0] if saved is None and len(usual) == 1 else saved


def _by_count(columns: TableColumns, like: Layout) -> list[int]:
    """With no names to match, the features are whatever remains beside the label and the id."""
    if pixels := known_pixels(columns):
        return pixels
    spare = len(columns.free()) - len(columns.identifiers()) - (like.n_features or 0)
    if columns.label is None and spare == 1:
        columns.ignored.update(identifiers := columns.identifiers())
        columns.label = guessed_label(columns)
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
    return guessed_features(columns)
