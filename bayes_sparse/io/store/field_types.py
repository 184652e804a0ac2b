"""Checking stored fields against their types and shapes.

A field is described by a type hint, which may carry one of the shapes in `_runtime/shapes.py`.
A tuple holds alternatives, and a string names a class.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import numpy as np

from bayes_sparse._runtime.shapes import Arrays, Length
from bayes_sparse.io.dataset import quoted

ABSENT = object()  # As an alternative: the field may be left out.
NONE = type(None)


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


def _matches(value: Any, expected: object, lengths: dict[str | int, int]) -> bool:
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
        case Length(axis) if isinstance(value, list | tuple):
            return has_length(axis, len(value))
        case Length(axis):
            return type(value) is int and value > 0 and has_length(axis, value)
        case str():  # Classes by name, as where importing them would be slow or circular.
            names = {"None" if value is None else kind.__name__ for kind in type(value).__mro__}
            return any(name.partition("[")[0] in names for name in expected.split(" | "))
    return _matches_hint(value, expected, lengths)


def _matches_hint(value: Any, hint: Any, lengths: dict[str | int, int]) -> bool:
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return all(_matches(value, part, lengths) for part in parts)
    if origin in (Union, UnionType):
        return _matches(value, parts, lengths)
    if origin in (list, tuple):
        is_sequence = isinstance(value, list | tuple)
        return is_sequence and all(_matches(item, parts[0], lengths) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(
            _matches(key, parts[0], lengths) and _matches(item, parts[1], lengths)
            for key, item in value.items()
        )
    if hint is ABSENT or value is ABSENT:
        return value is hint
    if hint is bool:
        return isinstance(value, int) and value in (0, 1)
    return hint is Any or isinstance(value, (int, float) if hint is float else origin or hint)


@dataclass(frozen=True)
class Stored:
    """Where a class lives, its fields, and a check of what the fields cannot express."""

    module: str
    fields: dict[str, Any] = field(default_factory=dict)
    is_consistent: Callable[[Any], bool] = lambda _: True
