"""What the command line still calls, until it takes `fitted_`."""

from bayes_sparse.estimators.glm.prediction import of_model
from bayes_sparse.results import survival as _survival

log_relative_hazard = of_model(_survival.log_relative_hazard)
survival, band = of_model(_survival.survival), of_model(_survival.band)
