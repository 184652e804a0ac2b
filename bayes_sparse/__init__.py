"""Sparse Bayesian models in NumPyro, solved in seconds and checked against MCMC."""

from importlib import import_module
from typing import TYPE_CHECKING

from bayes_sparse._runtime import __version__ as __version__

if TYPE_CHECKING:
    from bayes_sparse import io, models, plot
    from bayes_sparse._runtime.errors import ApproximationWarning, UnsupportedModel
    from bayes_sparse._runtime.settings import settings
    from bayes_sparse.diagnostics.credible import credible_sets
    from bayes_sparse.diagnostics.pipelines import named
    from bayes_sparse.estimators.glm.classifier import GAMPClassifier
    from bayes_sparse.estimators.glm.regressor import GAMPRegressor
    from bayes_sparse.estimators.sbsc.classifier import SBSCClassifier
    from bayes_sparse.estimators.sbsc.dictionary import SparseDictionary
    from bayes_sparse.estimators.sbsc.sift import SIFTFeatures
    from bayes_sparse.estimators.survival.estimator import GAMPSurvival
    from bayes_sparse.inference.coding.lasso import weighted_lasso
    from bayes_sparse.inference.gamp.state_evolution import state_evolution
    from bayes_sparse.io.store.model_file import load, save
    from bayes_sparse.ppl.mcmc_kernel import NUTS
    from bayes_sparse.workflow import (
        explain,
        infer,
        log_likelihood,
        predict,
        predictions,
        prior_predictive,
        simulation_based_calibration,
        validate,
    )

__all__ = [
    "NUTS",
    "ApproximationWarning",
    "GAMPClassifier",
    "GAMPRegressor",
    "GAMPSurvival",
    "SBSCClassifier",
    "SIFTFeatures",
    "SparseDictionary",
    "UnsupportedModel",
    "credible_sets",
    "explain",
    "infer",
    "io",
    "load",
    "log_likelihood",
    "models",
    "named",
    "plot",
    "predict",
    "predictions",
    "prior_predictive",
    "save",
    "settings",
    "simulation_based_calibration",
    "state_evolution",
    "validate",
    "weighted_lasso",
]

_SUBMODULES = ("io", "models", "plot")
_HOMES = {
    "ApproximationWarning": "_runtime.errors",
    "UnsupportedModel": "_runtime.errors",
    "settings": "_runtime.settings",
    "credible_sets": "diagnostics.credible",
    "named": "diagnostics.pipelines",
    "infer": "workflow",
    "explain": "workflow",
    "log_likelihood": "workflow",
    "predict": "workflow",
    "predictions": "workflow",
    "prior_predictive": "workflow",
    "NUTS": "ppl.mcmc_kernel",
    "simulation_based_calibration": "workflow",
    "validate": "workflow",
    "GAMPClassifier": "estimators.glm.classifier",
    "GAMPRegressor": "estimators.glm.regressor",
    "GAMPSurvival": "estimators.survival.estimator",
    "SBSCClassifier": "estimators.sbsc.classifier",
    "SIFTFeatures": "estimators.sbsc.sift",
    "SparseDictionary": "estimators.sbsc.dictionary",
    "weighted_lasso": "inference.coding.lasso",
    "state_evolution": "inference.gamp.state_evolution",
    "load": "io.store.model_file",
    "save": "io.store.model_file",
}

if not TYPE_CHECKING:  # Hidden so that type checkers still report a misspelt name.

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
