"""What a model file stores of a survival model, beyond what it does of a regression."""

from typing import Any

import numpy as np

from bayes_sparse.io.store.field_types import Arrays, ListOf, Stored, floats
from bayes_sparse.posterior.prediction import PREDICTING_DRAWS

_OF_REGRESSION_ALONE = ("target_offset_", "target_scale_", "has_offset_")


def survival_entry(regressor: Stored) -> Stored:
    def is_consistent(model: Any) -> bool:
        sample, draws = model.posteriors_[0].sample, len(model.baseline_.log_hazard)
        expected = min(sample.size, PREDICTING_DRAWS) if sample else PREDICTING_DRAWS
        return regressor.is_consistent(model) and draws == expected

    shared = {k: v for k, v in regressor.fields.items() if k not in _OF_REGRESSION_ALONE}
    return Stored(
        "estimators.survival.estimator", shared | {"baseline_": "Baseline"}, is_consistent
    )


def _steps_fit_strata(baseline: Any) -> bool:
    starts, times = baseline.starts, baseline.times
    return (
        len(starts) - 1 == len(baseline.ends) == max(len(baseline.strata), 1)
        and (starts[0], starts[-1]) == (0, len(times))
        and bool(np.all(np.diff(starts) >= 0))
        and bool(np.isin(np.flatnonzero(np.diff(times) <= 0) + 1, starts).all())
        and list(baseline.strata) == sorted(set(baseline.strata))
    )


SURVIVAL_RECORDS = {
    "Baseline": Stored(
        "estimators.survival.curves",
        {
            "strata": ListOf(str, None),
            "starts": Arrays("i", (None,)),
            "ends": floats("strata"),
            "times": floats("steps"),
            "log_hazard": floats("draws", "steps"),
        },
        _steps_fit_strata,
    ),
}
