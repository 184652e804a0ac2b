"""The columns of a table: what each holds, and the roles that they can have."""

from dataclasses import dataclass

from bayes_sparse.io.dataset import Request, some
from bayes_sparse.io.readers import names as words
from bayes_sparse.io.readers.frame import Frame
from bayes_sparse.io.readers.numbers import Kind, kind_of

SAMPLED_CELLS = 200


@dataclass(frozen=True)
class Roles:
    """Positions of columns."""

    features: list[int]
    label: int | None = None
    id: int | None = None
    groups: int | None = None
    image_shape: tuple[int, int] | None = None


class Columns:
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
        kinds = [kind_of(cell) for cell in filled[:: 1 + len(filled) // SAMPLED_CELLS].tolist()]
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
                for cell in self.cells(j)[:SAMPLED_CELLS]
            )
            if name.casefold() == "id" or not has_fractions:
                return words.is_id_name(name, strict=True) or j < 2 or self.is_distinct(j)
        return self.kind(j) is Kind.TEXT and self.is_distinct(j) and not words.label_by_name([name])
