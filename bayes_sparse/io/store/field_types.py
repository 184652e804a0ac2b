"""A small language for the types and shapes of stored fields.

A field is described by a Python type, an `Arrays`, a `ListOf`, or a tuple of alternatives.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayes_sparse.io.dataset import quoted

ABSENT = object()  # As an alternative: the field may be left out.
NONE = type(None)
NUMBER = (int, float)


@dataclass(frozen=True)
class Arrays:
    """An array with one of these dtype kinds. Axes with one name have one length, per object."""

    kinds: str
    axes: tuple[str | int | None, ...]  # None is any length.
    finite: bool = True


@dataclass(frozen=True)
class ListOf:
    item: object
    axis: str | None


@dataclass(frozen=True)
class Length:
    """A positive integer that is the length of the named axis."""

    axis: str


def floats(*axes: str | int, finite: bool = True) -> Arrays:
    return Arrays("f", axes, finite)


def check_fields(owner: str, values: Mapping[str, object], fields: Mapping[str, object]) -> None:
    """Raise a ValueError unless `values` has exactly these fields, with consistent shapes."""
    if unknown := values.keys() - fields.keys():
        raise ValueError(f"its {owner} has the unknown field {quoted(min(unknown))}.")
    lengths: dict[str | int, int] = {}
    for name, expected in fields.items():
        value = values.get(name, ABSENT)
        if not _matches(value, expected, lengths):
            problem = "missing" if value is ABSENT else "of the wrong type or shape, or not finite"
            raise ValueError(f"the {name} of its {owner} is {problem}.")


def _matches(value: object, expected: object, lengths: dict[str | int, int]) -> bool:
    def has_length(axis: str | int | None, length: int) -> bool:
        if axis is None:
            return True
        return length == (axis if isinstance(axis, int) else lengths.setdefault(axis, length))

    match expected:
        case tuple():
            return any(_matches(value, alternative, lengths) for alternative in expected)
        case Arrays(kinds, axes, finite):
            return (
                isinstance(value, np.ndarray)
                and value.dtype.kind in kinds
                and value.ndim == len(axes)
                and all(map(has_length, axes, value.shape))
                and not (finite and value.dtype.kind == "f" and not np.isfinite(value).all())
            )
        case ListOf(item, axis):
            return (
                isinstance(value, list | tuple)
                and has_length(axis, len(value))
                and all(_matches(entry, item, lengths) for entry in value)
            )
        case Length(axis):
            return type(value) is int and value > 0 and has_length(axis, value)
        case str():  # A class by name, so that checking imports nothing.
            return any(parent.__name__ == expected for parent in type(value).__mro__)
    return isinstance(value, expected) if isinstance(expected, type) else value is ABSENT


@dataclass(frozen=True)
class Stored:
    """Where a class lives, its fields, and a check of what the fields cannot express."""

    module: str
    fields: dict[str, Any] = field(default_factory=dict)
    is_consistent: Callable[[Any], bool] = lambda _: True
