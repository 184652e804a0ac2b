"""Noticing censored times that were given to a model which knows nothing of censoring."""

from typing import Any

import numpy as np

from bayes_sparse._runtime.errors import DataWarning, UnsupportedModel, warn
from bayes_sparse.features.leaks import censoring_pair


def check_not_follow_up(X: Any, y: Any) -> None:
    columns = {str(name).lower() for name in getattr(y, "columns", ())}
    if getattr(getattr(y, "dtype", None), "names", None) or {"time", "event"} <= columns:
        raise UnsupportedModel("y has several fields. For times and events, use GAMPSurvival.")
    if not (hasattr(X, "iloc") and hasattr(y, "name")):
        return
    if pair := censoring_pair(y.name, np.asarray(y), X, X.columns):
        warn(
            f"{pair[0]!r} looks like a time to an event, and {pair[1]!r} like its mark of "
            "censoring, so neither should predict the other. Give both to GAMPSurvival as y.",
            DataWarning,
        )
