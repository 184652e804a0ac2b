"""How the GAMP estimators of format 2 become those of format 3."""

from typing import Any

# An older model has no record of its training range, and predicts and selects as it always did.
_SHARED = {
    "curves_": None,
    "curve_probability_": None,
    "factors_": None,
    "group_scale_": {"type": "dict", "items": []},
    "training_range_": None,
    "discovery_probability_": None,
    "is_legacy_": True,
}

# The fitted attributes that each class gains. Class weights were part of the older fits.
FROM_2: dict[str, dict[str, Any]] = {
    "GAMPClassifier": {**_SHARED, "class_factors_": None},
    "GAMPRegressor": _SHARED,
}
