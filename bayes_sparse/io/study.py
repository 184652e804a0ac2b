"""The columns that describe a study: events, entries, strata, weights and further groups."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.ids import positions_among
from bayes_sparse.features.numbers import TRUTH
from bayes_sparse.io.dataset import Dataset, Layout, Request, quoted, some
from bayes_sparse.io.labels import label_text
from bayes_sparse.io.names import NameIndex

OF_FOLLOW_UP = ("event", "entry", "strata")
_FOR_FITTING = ("event", "entry", "weights")  # New samples need not have these.


def asked_roles(groups: Sequence[str], **named: object) -> dict[str, str]:
    """`Request.roles`, from the options of `read`. The first of `groups` has its own field."""
    roles = {role: str(name) for role, name in named.items() if name is not None}
    return roles | {f"groups {k}": name for k, name in enumerate(groups[1:], 2)}


def located(
    request: Request, index: NameIndex | None, position: Callable[[str, str], int | None]
) -> dict[str, int]:
    """Each role's column. `index` finds those of training, and `position` those just named."""
    saved = (request.like and request.like.roles) or {}
    places = {role: index.find(name) if index else None for role, name in saved.items()}
    places |= {role: position(name, f"--{role.split()[0]}") for role, name in request.roles.items()}
    return {role: j for role, j in places.items() if j is not None}


def is_wanted(role: str, request: Request) -> bool:
    return request.wants_labels or role not in _FOR_FITTING


def with_roles(data: Dataset, values: Mapping[str, Array], names: Mapping[str, str]) -> Dataset:
    layout = replace(data._layout, roles={**(data._layout.roles or {}), **names} or None)
    return replace(data, _roles={**data._roles, **values}, _layout=layout)


def arranged(data: Dataset, request: Request) -> Dataset:
    """With those columns where the estimators take them."""
    like, values, layout = request.like or Layout(), data._roles, data._layout
    names = {**(layout.roles or {}), **(like.roles or {})}
    groups = {names[role]: values[role] for role in values if role.startswith("groups")}
    if groups:
        first = {} if data.groups is None else {like.groups or layout.groups: data.groups}
        data = replace(data, groups=pd.DataFrame(first | groups))
    data = replace(data, weights=values.get("weights"), strata=values.get("strata"), _roles={})
    if data.y is None or not (roles := [role for role in OF_FOLLOW_UP if role in names]):
        return data
    if "event" not in names:
        raise ValueError(f"--{roles[0]} is for times to an event. Add --time and --event.")
    if absent := [role for role in roles if role not in values]:
        role = absent[0]
        raise ValueError(f"it lacks the model's {role}, {quoted(names[role])}. Pass --{role}.")
    if "event" in request.roles and (request.event_value or request.like is None):
        like = Layout(event_value=request.event_value)
    fields = {"time": data.y} | {role: values[role] for role in roles}
    fields["event"], codes = _events(values["event"], names["event"], like, request.like is None)
    kinds = np.dtype([(name, column.dtype) for name, column in fields.items()])
    y = np.rec.fromarrays(list(fields.values()), kinds).view(np.ndarray)
    return replace(
        data, y=y, _layout=replace(layout, event_value=like.event_value, event_codes=codes)
    )


def _events(
    column: Array, name: str, like: Layout, is_training: bool
) -> tuple[Array, tuple[str, ...]]:
    """Which rows had the event, and the column's distinct values."""
    distinct, codes = np.unique(column, return_inverse=True)
    texts = tuple(label_text(value).casefold() for value in distinct)
    meant = ("1", "yes", "true") if like.event_value is None else (like.event_value.casefold(),)
    known = like.event_codes if like.event_value else ("0", "1", *TRUTH)
    is_event = positions_among(texts, meant) >= 0
    if known and (positions_among(texts, known) < 0).any():
        raise ValueError(
            f"the events in {quoted(name)} are {some(distinct)}, and not among {some(known)}. Say "
            f"which value means the event, as in --event {name}=VALUE."
        )
    if like.event_value and is_training and not is_event.any():
        raise ValueError(f"{quoted(name)} is never {quoted(meant[0])}. It holds {some(distinct)}.")
    return is_event[codes], texts
