"""Which classes a model file may hold, and what each one stores.

The names and fields here are the file format. To change one, raise FORMAT_VERSION in
model_file.py and add a step to migrations.py.
"""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from bayes_sparse.io.store.field_types import (
    ABSENT,
    NONE,
    NUMBER,
    Arrays,
    Length,
    ListOf,
    Stored,
    floats,
)
from bayes_sparse.io.store.survival_schema import SURVIVAL_RECORDS, survival_entry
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


def _posteriors_fit_layout(model: Any) -> bool:
    layout, calibrations = model.layout_, getattr(model, "calibrations_", [])
    members = [member for each in calibrations if each for member in each.others]
    sizes = {len(part.mean) for part in (*model.posteriors_, *members)}
    positions = np.concatenate([[0], *model.feature_groups_, *model.shared_sets_])
    n_classes = len(model.classes_) if hasattr(model, "classes_") else 2  # Either has one target.
    targets, encoding = 1 if n_classes == 2 else n_classes, model.encoding_
    encoded = len(encoding.fill) if encoding else model.n_features_in_
    curves, limits = model.curves_ or [], model.training_range_
    factors = model.factors_ or []
    n_levels = sum(len(factor.levels) for factor in factors)
    width = encoded + sum(curve.values.shape[1] for curve in curves) + n_levels
    samples = [each.sample for each in model.posteriors_ if each.sample]
    return (
        len(model.posteriors_) in (1, targets)
        and sizes == {(len(layout.columns) + layout.intercept) * targets // len(model.posteriors_)}
        and n_classes >= 2
        and list(model.group_scale_) == [factor.name for factor in factors]
        and all(isinstance(scale, float) for scale in model.group_scale_.values())
        and np.sum(layout.columns >= width - n_levels) == n_levels
        and all(len(sample.factor_scales) in (0, len(factors)) for sample in samples)
        and all(0 <= curve.column < encoded for curve in curves)
        and (model.curve_probability_ is None) == (not curves)
        and (not limits or len(limits.has_two_values) == encoded)
        and len(np.atleast_2d(model.coef_)) == targets
        and isinstance(model.likelihood_, list) == (n_classes > 2)
        and (not encoding or len(encoding.names) == model.n_features_in_)
        and len(np.unique(layout.columns)) == len(layout.columns)
        and bool(np.all((layout.columns >= 0) & (layout.columns < width)))
        and bool(np.all((positions >= 0) & (positions < model.n_features_in_)))
    )


def _covariance_fits(owner: Any) -> bool:
    return owner.covariance is None or len(owner.covariance.diagonal) == len(owner.mean)


def _one_or_each(kind: Any) -> tuple[Any, ...]:
    return kind, ListOf(kind, "targets")


_INPUT = {
    "n_features_in_": Length("features"),
    "feature_names_in_": (ABSENT, Arrays("O", ("features",))),
}
_CLASSES = Arrays("biufUSOMm", ("classes",))
_GAMP = {
    **_INPUT,
    "layout_": "Layout",
    "posteriors_": ListOf("Posterior", "posteriors"),
    "prior_": _one_or_each("Prior"),
    "likelihood_": _one_or_each("Likelihood"),
    "engine_": _one_or_each(str),
    "history_": _one_or_each(dict),
    "converged_": bool,
    "n_iter_": int,
    "doubts_": ListOf(str, "doubts"),
    "feature_groups_": ListOf(Arrays("i", (None,)), "groups"),
    "shared_sets_": ListOf(Arrays("i", (None,)), "sets"),
    "encoding_": (NONE, "TableEncoding"),
    "curves_": (NONE, ListOf("Curve", "curves")),
    "factors_": (NONE, ListOf("Factor", "factors")),
    "group_scale_": dict,
    "training_range_": (NONE, "TrainingRange"),
    "discovery_probability_": (NONE, floats("features")),
    "is_legacy_": bool,
}
_PER_FEATURE = ("coef_", "coef_std_", "inclusion_probability_")

ESTIMATORS = {
    "GAMPClassifier": Stored(
        "estimators.glm.classifier",
        {
            **_GAMP,
            **dict.fromkeys(_PER_FEATURE, floats("targets", "features")),
            "curve_probability_": (NONE, floats("targets", "features")),
            "intercept_": floats("targets"),
            "class_factors_": (NONE, floats("classes")),
            "classes_": _CLASSES,
            "calibrations_": ListOf((NONE, "Calibration"), "posteriors"),
        },
        _posteriors_fit_layout,
    ),
    "GAMPRegressor": Stored(
        "estimators.glm.regressor",
        {
            **_GAMP,
            **dict.fromkeys(_PER_FEATURE, floats("features")),
            "curve_probability_": (NONE, floats("features")),
            "intercept_": float,
            "target_offset_": float,
            "target_scale_": float,
            "has_offset_": bool,
        },
        _posteriors_fit_layout,
    ),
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
ESTIMATORS["GAMPSurvival"] = survival_entry(ESTIMATORS["GAMPRegressor"])


def component_entry(kind: type[Component]) -> Stored:
    """A prior or a likelihood of the registry. Its own constructor checks the values."""
    names = [each.name for each in fields(kind)]
    option = (NONE, bool, *NUMBER, str)
    return Stored(
        "models",
        {
            n: (NONE, float, floats(n), "Distribution") if n in kind.domains else option
            for n in names
        },
    )


_GAUSSIAN = {
    "mean": floats("weights"),
    "variance": floats("weights"),
    "covariance": (NONE, "Covariance"),
}

RECORDS = {
    "Layout": Stored(
        "structure.layout",
        {
            "columns": Arrays("i", ("columns",)),
            "centre": floats("columns"),
            "scale": floats("columns"),
            "intercept": int,
        },
    ),
    "Posterior": Stored(
        "posterior.posterior",
        {
            **_GAUSSIAN,
            "inclusion": floats("weights"),
            "h": floats("weights", finite=False),
            "A": floats("weights", finite=False),
            "log_evidence": float,
            "convergence": "Convergence",
            "doubts": ListOf("Doubt", "doubts"),
            "scale_variance": float,
            "sample": (NONE, "Sample"),
        },
        lambda p: (
            _covariance_fits(p) and (not p.sample or p.sample.weights.shape[1] == len(p.mean))
        ),
    ),
    "Convergence": Stored(
        "posterior.convergence",
        {
            "method": str,
            "converged": bool,
            "iterations": int,
            "history": dict,
            **dict.fromkeys(("r_hat", "ess", "tail_ess", "inclusion_error"), float),
        },
    ),
    "Doubt": Stored(
        "_runtime.wording", {"code": str, "finding": str, "remedy": str, "facts": dict}
    ),
    "Sample": Stored(
        "posterior.sample",
        {
            "weights": ("csr_array", "csr_matrix"),
            "positions": floats("draws", "hyperparameters"),
            "hyperparameters": dict,
            "n_chains": Length("chains"),
        },
        lambda sample: (
            sample.size == len(sample.positions) > 0
            and sample.size % sample.n_chains == 0
            and all(np.shape(each) == (sample.size,) for each in sample.hyperparameters.values())
            and bool(np.isfinite(sample.weights.data).all())
        ),
    ),
    **TABLE_RECORDS,
    **SURVIVAL_RECORDS,
    "Curve": Stored(
        "estimators.glm.curves",
        {"column": int, "knots": floats("knots"), "values": floats("knots", "basis")},
        lambda curve: (
            len(curve.knots) == curve.values.shape[1] + 2 > 2
            and bool(np.all(np.diff(curve.knots) > 0))
        ),
    ),
    "Factor": Stored(
        "estimators.glm.factors",
        {"name": str, "position": int, "n_columns": int, "levels": Arrays("biufUM", ("levels",))},
        lambda factor: 0 <= factor.position < factor.n_columns and len(factor.levels) > 1,
    ),
    "TrainingRange": Stored(
        "estimators.glm.training_range",
        {
            "seen": floats(2, "columns"),
            **dict.fromkeys(("usual", "far"), floats(2, "columns", finite=False)),
            "has_two_values": Arrays("b", ("columns",)),
            "matters": Arrays("b", ("columns",)),
            "n_rows": int,
        },
    ),
    "Covariance": Stored(
        "posterior.posterior",
        {
            "diagonal": floats("weights"),
            "factor": floats("rank", "weights"),
            "signs": floats("rank"),
        },
    ),
    "Member": Stored("posterior.prediction", _GAUSSIAN, _covariance_fits),
    "Calibration": Stored(
        "posterior.prediction",
        {
            "others": ListOf("Member", "others"),
            "slopes": floats("members"),
            "bias": float,
            "uncertainty": floats("terms", "terms"),
        },
        lambda calibration: (
            len(calibration.slopes)
            == 1 + len(calibration.others)
            == len(calibration.uncertainty) - 1
        ),
    ),
    "Coder": Stored(
        "inference.coding.dictionary_learning",
        dict.fromkeys(("kind", "e_step", "backend"), str)
        | dict.fromkeys(("noise", "alpha", "beta", "beta_0"), NUMBER),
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
            "offset": NUMBER,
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
