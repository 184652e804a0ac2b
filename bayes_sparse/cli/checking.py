"""Checking a model against MCMC on the samples of a file."""

import warnings
from copy import copy

import pandas as pd

from bayes_sparse.cli.model import FileModel, by_row
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.io.dataset import Dataset, quoted, some
from bayes_sparse.io.labels import class_indices, label_text


def class_to_check(model: FileModel, name: str | None) -> object:
    """Where each class was fitted against the rest: the one named, or else the first."""
    fitted = model.gamp("Checking against MCMC")
    classes = getattr(model.final, "classes_", ())
    names = list(map(label_text, classes))
    if name is not None and name not in names:
        raise ValueError(f"The model has no class {quoted(name)}; it has {some(names) or 'none'}.")
    is_apart = len(fitted.posteriors) > 1
    return classes[0 if name is None else names.index(name)] if is_apart else None


def against_mcmc(model: FileModel, data: Dataset, seed: int, **options: object) -> Report:
    """The estimator's own `validate`, with the options that are not None."""
    estimator, labels = copy(model.final), data.y
    if hasattr(estimator, "classes_") and labels is not None:
        indices = class_indices(labels, estimator.classes_)
        if unknown := sorted(set(map(label_text, labels[indices < 0]))):
            raise ValueError(f"The model does not know the labels {some(unknown)}.")
        labels = estimator.classes_[indices]
    options |= by_row(estimator, data)
    given = {name: value for name, value in options.items() if value is not None}
    # So that the report names features as `select` does, even where X cannot carry names.
    estimator.fitted_ = model.gamp()
    estimator.feature_names_in_ = estimator.fitted_.schema.names
    if isinstance(X := model.features(data), pd.DataFrame):
        X = X.set_axis(model.feature_names(), axis=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return estimator.validate(X, labels, seed=seed, **given)


def scope(model: FileModel, data: Dataset, label: object, report: Report) -> str:
    """What the verdict is about."""
    subject = report.cut or "the fitted posterior"
    part = "" if label is None else f"; only the class {label_text(label)} (choose with --class)"
    size = f"all {len(data):,} samples and {model.final.n_features_in_:,} features"
    return f"{subject}, with {size}{part}"


def as_plain(report: Report) -> dict[str, object]:
    """A report as dictionaries and lists."""
    return {
        "verdict": report.verdict,
        "method": report.method,
        "checks": report.checks.to_dict("index"),
        "worst": report.worst.to_dict("index"),
        "notes": report.notes,
        "advice": report.advice,
    }
