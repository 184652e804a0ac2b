"""The columns of a table: what each holds, and the roles that they can have."""

import pandas as pd

from bayes_sparse.features.ids import is_id_name, is_named_id
from bayes_sparse.features.kinds import (
    AMBIGUOUS_DATE,
    CATEGORY,
    DATE,
    ID,
    ColumnType,
    column_type,
)
from bayes_sparse.io import names as words
from bayes_sparse.io import study
from bayes_sparse.io.dataset import Request, some
from bayes_sparse.io.readers.frame import NamedGrid

_FEW_LEVELS = 20


class TableColumns:
    """Which column has each role: first as the user named them, then as they are worked out."""

    def __init__(self, frame: NamedGrid, request: Request) -> None:
        self.frame, self.request = frame, request
        self.index = words.NameIndex(frame.names)
        self._types: dict[int, ColumnType] = {}
        self.image_shape: tuple[int, int] | None = None
        self.word = frame.source.column_word
        self.label = self._named(request.label, "--label")
        self.has_no_id = request.id == "0" and self.index.find("0") is None
        self.id = None if self.has_no_id else self._named(request.id, "--id")
        self.groups = self._named(request.groups, "--groups")
        self.offset = self._named(request.offset, "--offset")
        if self.offset is None and request.like:
            self.offset = self.index.find(request.like.offset)
        is_alike = frame.has_header or frame.names == (request.like and request.like.columns)
        self.of_study = study.located(request, self.index if is_alike else None, self._named)
        self.ignored = self._each_named(request.ignore, "--ignore")
        self.ignored.update(self.of_study.values())
        self.categories = self._each_named(request.categories, "--category")
        if request.id is None:
            self.id = self._shared_with_labels()
        if self.label is not None and self.label in (
            self.id,
            self.groups,
            self.offset,
            *self.ignored,
        ):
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

    def _each_named(self, lists: tuple[str, ...], option: str) -> set[int | None]:
        return {
            self._named(name, option)
            for given in lists
            for name in (given.split(",") if self.index.find(given) is None else [given])
        }

    def _shared_with_labels(self) -> int | None:
        """The column that the file of labels has too, by its name or else by its values."""
        table, count = self.request.label_table, len(self.frame.names)
        if table is None or table.cells.shape[1] < 2:
            return None
        theirs = [column.tolist() for column in table.cells.T]
        named = [
            (j, listed[i + 1 :])
            for listed in theirs
            for i, name in enumerate(listed[:_FEW_LEVELS])
            if any(map(str.isalpha, name)) and (j := self.index.find(name)) is not None
        ]
        if keys := [j for j, listed in named if len(set(listed)) == len(listed)]:
            return keys[0]
        if len(self.identifiers()) > self.frame.unnamed_first:
            return None
        others = [set(listed) for listed in theirs if len(set(listed)) == len(listed)]
        for j in filter(self.is_distinct, sorted({*range(count)[:3], *range(count)[-3:]})):
            # Away from the first column, ages might happen to be among a long list's ids.
            spare = len(table.rows) if j == 0 else 1
            cells = set(self.cells(j))
            if any(cells <= listed and len(listed - cells) <= spare for listed in others):
                return j
        # One with repeats cannot join the files, but it can show that their orders differ.
        return next((j for j, listed in named if listed != self.cells(j)), None)

    def default_to(self, label: int | None, id: int | None, groups: int | None) -> None:
        """Give out the roles that the user did not."""
        self.label = label if self.label is None else self.label
        self.id = id if self.id is None else self.id
        self.groups = groups if self.groups is None else self.groups

    def free(self) -> list[int]:
        taken = {self.label, self.id, self.groups, self.offset, *self.ignored}
        return [j for j in range(len(self.frame.names)) if j not in taken]

    def cells(self, j: int) -> list[str]:
        return self.frame.texts(j).tolist()

    def type(self, j: int) -> ColumnType:
        if j not in self._types:
            is_named = j in self.categories
            self._types[j] = (
                ColumnType(CATEGORY) if is_named else column_type(self.frame.columns[j])
            )
        return self._types[j]

    def is_text(self, j: int) -> bool:
        return self.type(j).kind in (CATEGORY, ID)

    def is_date(self, j: int) -> bool:
        return self.type(j).kind in (DATE, AMBIGUOUS_DATE)

    def n_distinct(self, j: int) -> int:
        column = self.frame.columns[j]
        return len(pd.unique(column) if self.frame.is_parsed(j) else set(column.tolist()))

    def is_distinct(self, j: int) -> bool:
        return self.n_distinct(j) == len(self.frame.rows)

    def names(self, positions: list[int]) -> str:
        return some(self.frame.names[j] for j in positions)

    def identifiers(self) -> list[int]:
        """Columns that name samples rather than measure them."""
        if self.has_no_id:
            return []
        free, names = [j for j in self.free() if j not in self.categories], self.frame.names
        unnamed = self.frame.unnamed_first
        return [j for j in free if (j == 0 and unnamed) or self._is_identifier(j, names[j])]

    def _is_identifier(self, j: int, name: str) -> bool:
        if is_id_name(name) and not self.is_date(j) and is_named_id(name, j, self.frame.columns[j]):
            return True
        return self.is_text(j) and self.is_distinct(j) and not words.label_by_name([name])
