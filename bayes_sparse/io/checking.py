"""Checking a model against MCMC on the samples of a file."""

from typing import Any

from bayes_sparse.io.dataset import Dataset, some
from bayes_sparse.io.labels import class_indices, label_text
from bayes_sparse.io.model import Model


def against_mcmc(model: Model, data: Dataset, seed: int, **options: Any) -> Any:
    """The estimator's own `validate`, with the options that are not None."""
    estimator, labels = model.gamp("Checking against MCMC"), data.y
    if hasattr(estimator, "classes_") and labels is not None:
        indices = class_indices(labels, estimator.classes_)
        if unknown := sorted(set(map(label_text, labels[indices < 0]))):
            raise ValueError(f"The model does not know the labels {some(unknown)}.")
        labels = estimator.classes_[indices]
    given = {name: value for name, value in options.items() if value is not None}
    return estimator.validate(model.features(data), labels, seed=seed, **given)


def as_plain(report: Any) -> dict[str, Any]:
    """A report as dictionaries and lists."""
    return {
        "verdict": report.verdict,
        "method": report.method,
        "checks": report.checks.to_dict("index"),
        "worst": report.worst.to_dict("index"),
        "notes": report.notes,
        "advice": report.advice,
    }
