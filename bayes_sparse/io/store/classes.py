"""Looking up and checking the classes of a model file, by the tables in schema.py."""

from dataclasses import fields as fields_of
from importlib import import_module
from typing import Any, TypeVar

from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Layout, quoted
from bayes_sparse.io.store import sklearn_steps
from bayes_sparse.io.store.field_types import Stored, check_fields
from bayes_sparse.io.store.schema import CHECKS, DECLARED, ESTIMATORS, RECORDS, component_entry
from bayes_sparse.io.store.table_schema import FILE_LAYOUT

Record = TypeVar("Record")
_MODULES = {name: module for module, names in DECLARED.items() for name in names}


def record_entry(name: str) -> Stored | None:
    if name in RECORDS:
        return RECORDS[name]
    if name in _MODULES:
        record = getattr(import_module(f"bayes_sparse.{_MODULES[name]}"), name)
        hints = {field.name: field.type for field in fields_of(record)}
        check = getattr(record, "is_consistent", CHECKS.get(name, lambda _: True))
        return Stored(_MODULES[name], hints, check)
    from bayes_sparse.models import registry  # Only now, since it imports numba.

    kind = registry.classes().get(name)
    return component_entry(kind) if kind else None


def stored_name(kind: type) -> str | None:
    """The name under which exactly this class is stored. A subclass has none."""
    name = kind.__name__
    known = name in ESTIMATORS or record_entry(name) or name in sklearn_steps.STEPS
    return name if known and _class_named(name) is kind else None


def estimator_class(name: str) -> type:
    if name not in ESTIMATORS and name not in sklearn_steps.STEPS:
        raise _unknown(name)
    return _class_named(name)


def check_estimator(name: str, estimator: object, fitted: dict[str, Any]) -> None:
    limits.check_features(fitted.get("n_features_in_", 0))
    if name in sklearn_steps.STEPS:
        sklearn_steps.check_step(name, estimator)
    elif fitted:  # An estimator may be saved before it is fitted.
        check_fields(name, fitted, ESTIMATORS[name].fields)
        _check_consistent(name, estimator, ESTIMATORS[name])


def build_record(name: str, fields: dict[str, Any]) -> object:
    if (stored := record_entry(name)) is None:
        raise _unknown(name)
    check_fields(name, fields, stored.fields)
    if name == "Schema":
        limits.check_features(fields["n_features"])
    record = _class_named(name)(**fields)
    _check_consistent(name, record, stored)
    return record


def checked(record: Record) -> Record:
    """A record that a migration made from a file's values, checked as if the file held it."""
    values = {field.name: getattr(record, field.name) for field in fields_of(record)}  # type: ignore[arg-type]
    build_record(type(record).__name__, values)
    return record


def check_layout(layout: Layout) -> None:
    check_fields("layout", vars(layout), FILE_LAYOUT)
    limits.check_features(layout.n_features or 0)
    in_range = all(0 <= j < len(layout.columns or ()) for j in layout.feature_columns or ())
    in_range &= all(0 <= k < (layout.n_features or 0) for k in layout.text_features or ())
    in_range &= all(isinstance(name, str) for name in (layout.roles or {}).values())
    if not in_range or layout.index_base not in (None, 0, 1):
        raise ValueError("the layout of its training file is damaged.")


def _class_named(name: str) -> type:
    stored = ESTIMATORS.get(name) or record_entry(name)
    module = f"bayes_sparse.{stored.module}" if stored else sklearn_steps.STEPS[name]
    return getattr(import_module(module), name)


def _check_consistent(name: str, value: object, stored: Stored) -> None:
    if not stored.is_consistent(value):
        raise ValueError(f"the fields of its {name} contradict each other.")


def _unknown(name: str) -> ValueError:
    return ValueError(f"it names the class {quoted(name)}, which model files cannot hold.")
