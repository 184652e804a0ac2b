"""The main facts about a data set or a model, for the terminal and the report alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from datetime import date

import numpy as np

from bayes_sparse.cli.model import FileModel
from bayes_sparse.features.numbers import NO_OR_BLANK, YES_OR_BLANK
from bayes_sparse.io.dataset import Dataset, first_few
from bayes_sparse.io.labels import label_text

_TITLES = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R squared"}


def of_data(data: Dataset) -> str:
    plural = "s" * (len(data) != 1)
    if getattr(data.X, "ndim", None) == 2:
        return f"{len(data):,} sample{plural} with {data.X.shape[1]:,} features"
    return f"{len(data):,} image{plural}"


def of_model(model: FileModel, data: Dataset | None = None) -> dict[str, object]:
    final = model.final
    facts = {
        "estimator": model.description,
        "n_samples": data and len(data),
        "n_events": int(np.asarray(data.y)["event"].sum()) if data and model.is_survival else None,
        "n_features": model.layout.n_features,
        "classes": final.classes_.tolist() if hasattr(final, "classes_") else None,
    }
    if model.fitted:
        facts["n_selected"] = int(np.sum(final.get_support()))
        facts["n_credible_sets"] = len(final.credible_sets_)
        facts["engine"] = ", ".join(np.unique(final.engine_))
        facts["converged"] = bool(final.converged_)
        facts["group_scale"] = final.group_scale_ or None
        if model.fitted.posteriors[0].background:
            facts["background_share"] = model.fitted.background_share
    facts |= {f"held_out_{name}": score for name, score in (model.layout.held_out or {}).items()}
    if hasattr(final, "dictionaries_"):
        facts["n_atoms"] = sum(map(len, final.dictionaries_))
        facts["noise"] = final.noise_
    return {name: value for name, value in facts.items() if value is not None}


def of_columns(data: Dataset) -> dict[str, list[str]]:
    """The names of a table's features, under what each was taken for."""
    layout, by_kind = data._layout, defaultdict(list)
    if not (layout.columns and layout.feature_columns and layout.forms):
        return {}
    texts = set(layout.text_features or ())
    for k, (j, form) in enumerate(zip(layout.feature_columns, layout.forms, strict=True)):
        if k in texts and form:
            kind = f"dates written as {date(2024, 1, 31):{form}}"
        elif form in (YES_OR_BLANK, NO_OR_BLANK):
            kind = form
        else:
            kind = "categories" if k in texts else f"numbers in {form}" if form else "numbers"
        by_kind[kind].append(layout.columns[j])
    return dict(by_kind)


def readable(facts: Mapping[str, object]) -> dict[str, str]:
    """Titles and short texts."""
    return {_title(name): _text(value) for name, value in facts.items()}


def _title(name: str) -> str:
    if name.startswith("held_out_"):
        return f"held-out {_title(name.removeprefix('held_out_'))}"
    return _TITLES.get(name, name.removeprefix("n_").replace("_", " "))


def _text(value: object) -> str:
    if isinstance(value, list):
        return first_few(list(map(label_text, value)), 12) or "none"
    if isinstance(value, dict):
        return ", ".join(f"{_text(each)} ({name})" for name, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return "not available" if value is None else str(value)
