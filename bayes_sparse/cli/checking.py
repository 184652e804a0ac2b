"""Checking a model against MCMC on the samples of a file."""

import warnings
from copy import copy

import numpy as np

from bayes_sparse.cli.model import Model
from bayes_sparse.diagnostics.report import Report
from bayes_sparse.io.dataset import Dataset, quoted, some
from bayes_sparse.io.labels import class_indices, label_text


def class_to_check(model: Model, name: str | None) -> object:
    """Three or more classes have a posterior each: the named one's, or else the first's."""
    classes = getattr(model.gamp("Checking against MCMC"), "classes_", ())
    names = list(map(label_text, classes))
    if name is not None and name not in names:
        raise ValueError(f"The model has no class {quoted(name)}; it has {some(names) or 'none'}.")
    return classes[0 if name is None else names.index(name)] if len(classes) > 2 else None


def against_mcmc(model: Model, data: Dataset, seed: int, **options: object) -> Report:
    """The estimator's own `validate`, with the options that are not None."""
    estimator, labels = copy(model.final), data.y
    if hasattr(estimator, "classes_") and labels is not None:
        indices = class_indices(labels, estimator.classes_)
        if unknown := sorted(set(map(label_text, labels[indices < 0]))):
            raise ValueError(f"The model does not know the labels {some(unknown)}.")
        labels = estimator.classes_[indices]
    given = {name: value for name, value in options.items() if value is not None}
    # So that the report names features as `select` does, even where X cannot carry names.
    estimator.feature_names_in_ = np.array(model.feature_names(), dtype=object)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return estimator.validate(model.features(data), labels, seed=seed, **given)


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
