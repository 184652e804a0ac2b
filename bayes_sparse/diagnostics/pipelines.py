"""The estimator that ends a Pipeline, under the names that the earlier steps give its features."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np


def named(pipeline: Any) -> Any:
    """A copy of a fitted Pipeline's last step, whose tables and plots use its features' names.

    A step such as `TfidfVectorizer` passes on a matrix, which has no names. Anything but a
    Pipeline is returned as it is.
    """
    if not hasattr(pipeline, "steps"):
        return pipeline
    estimator = copy(named(pipeline[-1]))
    if len(pipeline) == 1 or not hasattr(estimator, "fitted_"):
        return estimator
    try:
        names = np.asarray(pipeline[:-1].get_feature_names_out(), object)
    except AttributeError:  # Some step does not name its output.
        return estimator
    fitted = estimator.fitted_
    if len(names) == fitted.schema.n_features:
        estimator.fitted_ = replace(fitted, schema=replace(fitted.schema, names=names))
        estimator.feature_names_in_ = names
    return estimator
