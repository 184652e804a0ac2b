"""The public functions that join a NumPyro model, an engine and the diagnostics."""

from bayes_sparse.workflow.calibration import simulation_based_calibration
from bayes_sparse.workflow.inference import explain, infer, validate
from bayes_sparse.workflow.prediction import log_likelihood, predict, predictions, prior_predictive

__all__ = [
    "explain",
    "infer",
    "log_likelihood",
    "predict",
    "predictions",
    "prior_predictive",
    "simulation_based_calibration",
    "validate",
]
