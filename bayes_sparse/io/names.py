"""What the name of a column or an array says about its role."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from bayes_sparse.features.ids import is_id_name
from bayes_sparse.io.dataset import quoted, some
from bayes_sparse.io.text import clean

# The clearest first: a table with both "label" and "y" is taken to mean "label".
LABEL_NAMES = (
    ("label", "labels", "class", "classes", "target", "targets"),
    ("diagnosis", "outcome", "response", "phenotype", "gnd"),
    ("y",),
)


def is_role_name(name: str) -> bool:
    return is_id_name(name) or any(name.casefold() in tier for tier in LABEL_NAMES)


def label_by_name(names: Sequence[str]) -> list[int]:
    """Positions of the names that most clearly mean "label"."""
    for tier in LABEL_NAMES:
        if places := [j for j, name in enumerate(names) if name.casefold() in tier]:
            return places
    return []


class NameIndex:
    """Finds a name exactly, or else regardless of letter case and spacing."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._exact = {name: j for j, name in enumerate(names)}
        self._loose: dict[str, int | None] = {}
        for j, name in enumerate(names):
            self._loose[_loose(name)] = None if _loose(name) in self._loose else j

    def find(self, name: str | None) -> int | None:
        if name is None:
            return None
        return self._exact.get(name, self._loose.get(_loose(name)))

    def find_any(self, names: Iterable[str | None]) -> int | None:
        return next((j for j in map(self.find, names) if j is not None), None)

    def require(self, name: str, option: str, what: str) -> int:
        """The position of `name`, or an error that lists what there is."""
        if (j := self.find(name)) is not None:
            return j
        close = get_close_matches(name, self.names[:5000], n=1)
        raise ValueError(
            f"it has no {what} named {quoted(name)} ({option}). "
            + (f"Did you mean {quoted(close[0])}?" if close else f"It has {some(self.names, 10)}.")
        )


def made_distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Repeats become "name.1", "name.2", ..., as in R and pandas."""
    taken, repeats = set(names), dict.fromkeys(names, -1)
    result = []
    for name in names:
        repeats[name] += 1
        while repeats[name] and f"{name}.{repeats[name]}" in taken:
            repeats[name] += 1
        result.append(f"{name}.{repeats[name]}" if repeats[name] else name)
        taken.add(result[-1])
    return tuple(result)


def _loose(name: str) -> str:
    return " ".join(clean(name).casefold().split())
