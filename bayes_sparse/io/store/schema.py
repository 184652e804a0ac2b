"""Which classes a model file may hold, and where they live.

A record declares its own fields, by type hints. The names and the fields are the file format.
To change one, raise FORMAT_VERSION in model_file.py and add a step to migrations.py.
"""

from __future__ import annotations

import re
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_sparse.io.store.field_types import (
    ABSENT,
    NONE,
    Arrays,
    Length,
    ListOf,
    Stored,
    floats,
)
from bayes_sparse.io.store.table_schema import TABLE_RECORDS

if TYPE_CHECKING:
    from bayes_sparse.models.component import Component


def _codebook_is_sound(book: Any) -> bool:
    positive = (book.gamma_shape > 0) & (book.gamma_rate > 0)
    return book.atoms.size > 0 and bool(positive.all())


def _classes_fit_codebooks(model: Any) -> bool:
    widths = {book.atoms.shape[1] for book in model.codebooks_}
    widths.add(len(model.embedding_.mean) + 1)
    if model.shared_atoms_ is not None:
        widths.add(model.shared_atoms_.shape[1])
    if contrast := model.contrast_:
        widths |= {len(contrast.unwhiten.mean), contrast.centres.shape[1] - 1}
    return (
        widths == {model.n_features_in_ + 1}
        and len(model.rule_.bias) == len(model.classes_)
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
            "codebooks_": ListOf("Codebook", "classes"),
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
    names = [each.name for each in fields(kind)]
    option = (NONE, bool, float, str)
    return Stored(
        "models",
        {
            n: (NONE, float, floats(n), "Distribution") if n in kind.domains else option
            for n in names
        },
    )


def _block_is_sound(block: Any) -> bool:
    """Kernels index by these without checking."""
    size, starts = block.n_columns, block.starts
    if size < 0 or any(len(values) != size for values in block.prior.by_column().values()):
        return False
    return starts is None or (
        starts.dtype.kind == "i"
        and starts.ndim == 1
        and starts[0] == 0
        and bool(np.all(np.diff(starts, append=size) > 0))
    )


def _doubt_is_sound(doubt: Any) -> bool:
    """A width of three digits or more in a template would only serve to fill the memory."""
    return not re.search(r"\{[^}]*\d{3}", f"{doubt.finding} {doubt.remedy}") and bool(str(doubt))


# The records that declare their own fields, by module.
DECLARED = {
    "_runtime.wording": ("Doubt",),
    "features.curves": ("Curve",),
    "features.factors": ("GroupingFactor",),
    "features.schema": ("Schema",),
    "posterior.convergence": ("Convergence",),
    "posterior.posterior": ("Posterior", "Covariance"),
    "posterior.prediction": ("Calibration", "Member"),
    "posterior.sample": ("Sample",),
    "results.baseline": ("Baseline",),
    "results.fitted": ("Fitted", "Response"),
    "results.training_range": ("TrainingRange",),
    "structure.layout": ("Layout",),
    "structure.problem": ("Model", "PriorBlock"),
}
# What stands in for the method `is_consistent` of a record that has none.
CHECKS = {"PriorBlock": _block_is_sound, "Doubt": _doubt_is_sound}

RECORDS = {
    **TABLE_RECORDS,
    "Coder": Stored(
        "inference.coding.dictionary_learning",
        dict.fromkeys(("kind", "e_step", "backend"), str)
        | dict.fromkeys(("noise", "alpha", "beta", "beta_0"), float),
        lambda coder: 0 < coder.noise < 1e300 and 0 < coder.beta_0 < 1e300,
    ),
    "Codebook": Stored(
        "inference.coding.dictionary_learning",
        {
            "atoms": floats("atoms", "features"),
            "gamma_shape": floats("atoms"),
            "gamma_rate": floats("atoms"),
            "usable": Arrays("b", ("atoms",)),
            "objective": floats("rounds", finite=False),
            "converged": bool,
            "residual": float,
        },
        _codebook_is_sound,
    ),
    "Embedding": Stored(
        "estimators.sbsc.embedding",
        {
            "mean": floats("features"),
            "directions": floats("directions", "features"),
            "gains": floats("directions"),
            "offset": float,
        },
    ),
    "Contrast": Stored(
        "estimators.sbsc.contrast",
        {
            "unwhiten": "Embedding",
            "centres": floats("centres", "features"),
            "weights": floats("centres", "classes"),
            "intercepts": floats("classes"),
        },
    ),
    "DecisionRule": Stored(
        "estimators.sbsc.decision",
        {"coefficients": (floats(11), floats(9), floats(8), floats(2)), "bias": floats("classes")},
    ),
}
