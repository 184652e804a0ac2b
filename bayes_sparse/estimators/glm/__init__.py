"""The sparse linear estimators."""
