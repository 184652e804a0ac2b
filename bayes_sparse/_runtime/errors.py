"""The package's own exceptions and warnings."""

import warnings
from sys import _getframe
from types import FrameType

_INTERNAL_PACKAGES = {"bayes_sparse", "sklearn", "joblib"}


class UnsupportedModel(ValueError):
    """The named engine cannot solve this model."""


class ApproximationWarning(UserWarning):
    """An answer was returned, but some part of it should not be trusted."""


class DataWarning(UserWarning):
    """Part of the data was left out or filled in, or was read in a way that should be checked."""


def warn(message: str, category: type[Warning] = ApproximationWarning) -> None:
    """Warn, pointing at the user's own line however deep the call is."""
    frame: FrameType | None = _getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL_PACKAGES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
