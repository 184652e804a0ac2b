"""From a Regression to a Posterior: the choice of engine, hyperparameters and doubts."""
