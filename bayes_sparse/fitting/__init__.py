"""From a Structure to a Posterior: the choice of engine, hyperparameters and doubts."""
