"""Which classes a model file may hold, and how each is checked.

A record declares its own fields, by type hints. The names and the fields are the file format.
To change one, raise FORMAT_VERSION in model_file.py and add a step to migrations.py.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import MISSING, is_dataclass
from dataclasses import fields as fields_of
from importlib import import_module
from types import GenericAlias
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from bayes_sparse._runtime.shapes import Arrays, Length, floats
from bayes_sparse.io import limits
from bayes_sparse.io.dataset import Layout, quoted
from bayes_sparse.io.store import sklearn_steps
from bayes_sparse.io.store.field_types import (
    ABSENT,
    NONE,
    Stored,
    check_fields,
)

if TYPE_CHECKING:
    from bayes_sparse.models.component import Component


def _classes_fit_codebooks(model: Any) -> bool:
    widths = {book.atoms.shape[1] for book in model.codebooks_}
    widths.add(len(model.embedding_.mean) + 1)
    if model.shared_atoms_ is not None:
        widths.add(model.shared_atoms_.shape[1])
    if contrast := model.contrast_:
        widths |= {len(contrast.unwhiten.mean), contrast.centres.shape[1] - 1}
    return (
        widths == {model.n_features_in_ + 1}
        and len(model.rule_.bias) == len(model.codebooks_) == len(model.classes_)
        and (len(contrast.intercepts) if contrast else 0)
        == (len(model.classes_) if len(model.rule_.coefficients) == 11 else 0)
    )


def _input_fits_schema(model: Any) -> bool:
    schema, names = model.fitted_.schema, getattr(model, "feature_names_in_", None)
    return model.n_features_in_ == schema.n_features and np.array_equal(names, schema.names)  # type: ignore[arg-type]


def _gamp_entry(module: str, has_classes: bool = False, has_baseline: bool = False) -> Stored:
    def is_consistent(model: Any) -> bool:
        fitted = model.fitted_
        kind = (fitted.response.classes is not None, fitted.baseline is not None)
        return kind == (has_classes, has_baseline) and _input_fits_schema(model)

    return Stored(module, {**_INPUT, "fitted_": "Fitted"}, is_consistent)


_INPUT = {
    "n_features_in_": Length("features"),
    "feature_names_in_": (ABSENT, Arrays("O", ("features",))),
}
_CLASSES = Arrays("biufUSOMm", ("classes",))

ESTIMATORS = {
    "GAMPClassifier": _gamp_entry("estimators.glm.classifier", has_classes=True),
    "GAMPRegressor": _gamp_entry("estimators.glm.regressor"),
    "GAMPSurvival": _gamp_entry("estimators.survival.estimator", has_baseline=True),
    "SIFTFeatures": Stored(
        "estimators.sbsc.sift", {**_INPUT, "n_features_in_": (ABSENT, Length("features"))}
    ),
    "SBSCClassifier": Stored(
        "estimators.sbsc.classifier",
        {
            **_INPUT,
            "classes_": _CLASSES,
            "codebooks_": GenericAlias(list, "Codebook"),
            "coder_": "Coder",
            "rule_": "DecisionRule",
            "embedding_": "Embedding",
            "contrast_": (NONE, "Contrast"),
            "shared_atoms_": (NONE, floats("atoms", "features and offset")),
            "novelty_threshold_": (NONE, float),
            "tuning_": dict,
        },
        _classes_fit_codebooks,
    ),
    "SparseDictionary": Stored(
        "estimators.sbsc.dictionary",
        {**_INPUT, "codebook_": "Codebook", "coder_": "Coder", "scale_": float},
        lambda model: model.codebook_.atoms.shape[1] == model.n_features_in_ and model.scale_ > 0,
    ),
    "MedianImputer": Stored("estimators.preprocessing", {**_INPUT, "median_": floats("features")}),
    "LogTransform": Stored("estimators.preprocessing", _INPUT),
    "TfIdf": Stored("estimators.preprocessing", {**_INPUT, "idf_": floats("features")}),
    "WithinGroupScaler": Stored("estimators.preprocessing", _INPUT),
    "ColumnMajorImages": Stored("estimators.preprocessing", _INPUT),
}


def component_entry(kind: type[Component]) -> Stored:
    """A prior or a likelihood of the registry. Its own constructor checks the values."""
    names = [each.name for each in fields_of(kind)]
    option = (NONE, bool, float, str)
    return Stored(
        "models",
        {
            n: (NONE, float, floats(n), "Distribution") if n in kind.domains else option
            for n in names
        }
        | ({"features": tuple[str, ...]} if "features" in names else {}),
    )


def _doubt_is_sound(doubt: Any) -> bool:
    """It can be worded, and neither wide fields nor many of them would fill the memory."""
    template = f"{doubt.finding} {doubt.remedy}"
    is_modest = template.count("{") < 100 and not re.search(r"\{[^}]*\d{3}", template)
    return is_modest and bool(str(doubt))


# By module.
RECORDS = {
    "_runtime.wording": ("Doubt",),
    "estimators.sbsc.contrast": ("Contrast",),
    "estimators.sbsc.decision": ("DecisionRule",),
    "estimators.sbsc.embedding": ("Embedding",),
    "features.curves": ("Curve",),
    "features.encoding": ("TableEncoding",),
    "features.factors": ("GroupingFactor", "GroupColumn"),
    "features.pairs": ("Pair",),
    "features.schema": ("Schema",),
    "inference.coding.dictionary_learning": ("Coder", "Codebook"),
    "posterior.convergence": ("Convergence",),
    "posterior.posterior": ("Posterior", "Covariance", "Background", "Calibration", "Member"),
    "posterior.sample": ("Sample",),
    "results.baseline": ("Baseline",),
    "results.fitted": ("Fitted", "Response"),
    "results.training_range": ("TrainingRange",),
    "structure.layout": ("Layout",),
    "structure.model": ("Model", "Term"),
}
# What stands in for the method `is_consistent` of a record that has none.
CHECKS: dict[str, Callable[[Any], bool]] = {"Doubt": _doubt_is_sound}

Record = TypeVar("Record")
_MODULES = {name: module for module, names in RECORDS.items() for name in names}


def record_entry(name: str) -> Stored | None:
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
    if is_dataclass(kind := _class_named(name)):  # Older files lack the fields that came later.
        fields = {x.name: x.default for x in fields_of(kind) if x.default is not MISSING} | fields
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
    check_fields("layout", vars(layout), Layout.__annotations__)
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
