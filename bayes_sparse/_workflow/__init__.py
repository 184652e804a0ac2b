"""The public functions that join a NumPyro model, an engine and the diagnostics."""

from bayes_sparse._workflow.calibration import simulation_based_calibration
from bayes_sparse._workflow.inference import infer, validate
from bayes_sparse._workflow.prediction import predict

__all__ = ["infer", "predict", "simulation_based_calibration", "validate"]
