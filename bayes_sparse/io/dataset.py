"""What a reader is asked for, and what it returns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np

from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse._runtime.errors import DataWarning, warn
from bayes_sparse._runtime.shapes import Length

if TYPE_CHECKING:
    from bayes_sparse.io.grid import Grid


@dataclass(frozen=True)
class Layout:
    """How a training file was arranged. It is saved with the model, to read later files alike."""

    n_features: Annotated[int, Length("features")] | None = None
    feature_names: Annotated[tuple[str, ...], Length("features")] | None = None
    columns: tuple[str, ...] | None = None  # Every column of a table; "1", "2", ... if unnamed.
    feature_columns: Annotated[tuple[int, ...], Length("features")] | None = None  # In `columns`.
    label: str | None = None
    id: str | None = None
    groups: str | None = None
    samples_in_columns: bool = False
    index_base: int | None = None
    offset: str | None = None
    text_features: tuple[int, ...] | None = ()  # Positions among the features; None if unknown.
    held_out: dict[str, float | None] | None = None  # The model's scores in folds of this file.
    forms: Annotated[tuple[str, ...], Length("features")] | None = None  # Date formats and units.
    label_form: str | None = None  # The labels' unit.
    units: tuple[str, ...] | None = None  # The texts of a row of units, which new files may repeat.
    alleles: tuple[str, ...] | None = None  # The one that each variant of a PLINK file counts.
    class_order: tuple[str, ...] | None = None  # Lowest first, if the labels do not sort so.
    kin: tuple[str, ...] | None = None  # The training samples, as a kinship's columns name them.
    roles: dict[str, str] | None = None  # The column of each role in study.py.
    event_value: str | None = None  # What marks an event, if not 1 or yes.
    event_codes: tuple[str, ...] | None = None  # Every value that the events had in training.


@dataclass(frozen=True)
class Dataset:
    """The content of a data file, one sample to a row.

    Attributes:
        X: A float matrix (n, p), dense or CSR; a DataFrame if some features are categories or
            dates. Images are an array (n, height, width[, 3]), or a list if their sizes differ.
        y: Labels (n,), or None. Numbers if every label is one, otherwise text. Times to an event
            are a structured array, as `GAMPSurvival` takes it.
        ids: Sample names (n,) as written in the file, or None.
        groups: The group of each sample (n,), a DataFrame if there are several columns, or None.
        feature_names: Names of the columns of X, or None.
        image_shape: (height, width) where each row of X is known to be an image, or None.
        notes: Each choice that the reader made, in words.
        offset: The known part of each sample's linear predictor (n,), or None.
        weights, strata: Each sample's weight, and its stratum (n,), or None.
    """

    X: Matrix
    y: Array | None = None
    ids: Array | None = None
    groups: Matrix = None
    feature_names: tuple[str, ...] | None = None
    image_shape: tuple[int, int] | None = None
    notes: tuple[str, ...] = ()
    offset: Array | None = None
    _layout: Layout = field(default=Layout(), repr=False)
    weights: Array | None = None
    strata: Array | None = None
    # A DataFrame of samples by training samples. A subset keeps each row's number, and all columns.
    _kinship: Matrix = field(default=None, repr=False)
    _roles: dict[str, Array] = field(default_factory=dict, repr=False)  # Only while it is read.

    def __len__(self) -> int:
        return len(self.X) if isinstance(self.X, list) else int(self.X.shape[0])


def count_gaps(data: Dataset) -> int:
    """How many numbers are missing."""
    X = data.X.select_dtypes(float).to_numpy() if data._layout.text_features else data.X
    return 0 if isinstance(X, list) else int(np.isnan(X.data if hasattr(X, "nnz") else X).sum())


def subset(data: Dataset, rows: Array) -> Dataset:
    """The samples at these positions."""
    X: Matrix = getattr(data.X, "iloc", data.X)
    X = [X[i] for i in rows] if isinstance(X, list) else X[rows]
    vectors = {
        name: getattr(vector, "iloc", vector)[rows]
        for name in ("y", "ids", "groups", "offset", "weights", "strata", "_kinship")
        if (vector := getattr(data, name)) is not None
    }
    return replace(data, X=X, **vectors, _roles={k: v[rows] for k, v in data._roles.items()})


def outer_groups(data: Dataset) -> Array | None:
    """The first column of groups, which are the ones that are held out whole."""
    return data.groups.iloc[:, 0].to_numpy() if hasattr(data.groups, "iloc") else data.groups


@dataclass(frozen=True)
class Request:
    """The options of one call to `read`, and the remarks made while it runs."""

    source: str
    label: str | None = None
    id: str | None = None
    groups: str | None = None
    offset: str | None = None
    roles: dict[str, str] = field(default_factory=dict)
    event_value: str | None = None
    ignore: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    drop_unlabelled: bool = False
    wants_labels: bool = True
    samples_in_columns: bool = False
    allow_missing: bool = False
    header: int | None = None
    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    index_base: int | None = None
    matrix: str | None = None
    like: Layout | None = None
    label_table: "Grid | None" = None
    notes: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        self.notes.append(message)

    def warn(self, message: str) -> None:
        warn(f"{self.source}: {message}", DataWarning)

    def labelled_rows(self, has_label: Array) -> Array:
        """The positions of the samples to keep under `drop_unlabelled`, counting the others."""
        if not has_label.any():
            raise ValueError("no sample has a label.")
        if dropped := int((~has_label).sum()):
            self.warn(f"Left out {dropped:,} of {len(has_label):,} samples, which have no label.")
        return has_label.nonzero()[0]

    def known_names(self) -> set[str]:
        """Case-folded names that the file's header is expected to hold."""
        names = [self.label, self.id, self.groups, self.offset, *self.ignore, *self.categories]
        names += self.roles.values()
        if self.like:
            names += [self.like.label, self.like.id, *(self.like.feature_names or ())]
        # A number may be a position, and would match a cell of data.
        return {name.casefold() for name in names if name and any(map(str.isalpha, name))}


def quoted(text: object, longest: int = 60) -> str:
    """A user's text for a message: short, and with control characters spelled out."""
    text = str(text)
    return repr(text if len(text) <= longest else text[: longest - 3] + "...")


def some(items: Iterable[object], most: int = 6) -> str:
    """The first few items, quoted, and a count of the rest."""
    return first_few([quoted(item) for item in items], most)


def first_few(phrases: Sequence[str], most: int = 6, total: int | None = None) -> str:
    """The first few phrases, and how many more there are of `total`."""
    rest = (len(phrases) if total is None else total) - min(most, len(phrases))
    return ", ".join(phrases[:most]) + (f" and {rest:,} more" if rest else "")
