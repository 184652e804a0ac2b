"""A finished fit, and all that is read from it. Nothing here knows an estimator."""
