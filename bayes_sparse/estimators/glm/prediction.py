"""What the command line still calls, until it takes `fitted_`."""

from collections.abc import Callable
from typing import Any

from bayes_sparse.results import prediction


def of_model(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda model, *arguments: function(model.fitted_, *arguments)


probabilities, scores = of_model(prediction.probabilities), of_model(prediction.scores)
outcome_moments, interval = of_model(prediction.outcome_moments), of_model(prediction.interval)
