"""The shapes of a record's fields, as in `mean: Annotated[Array, floats("weights")]`.

Within one record, axes of one name have one length. A model file is checked against these hints as
it loads, and then by the record's method `is_consistent`, if it has one.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Arrays:
    """An array with one of these dtype kinds."""

    kinds: str
    axes: tuple[str | int | None, ...]  # None is any length.
    finite: bool = True


@dataclass(frozen=True)
class Length:
    """A sequence as long as the named axis, or a positive integer that is that length."""

    axis: str


def floats(*axes: str | int, finite: bool = True) -> Arrays:
    return Arrays("f", axes, finite)


def integers(axis: str | None = None) -> Arrays:
    return Arrays("i", (axis,))


def booleans(axis: str) -> Arrays:
    return Arrays("b", (axis,))
