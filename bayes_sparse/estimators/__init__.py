"""The scikit-learn estimators: input checks, labels and tuning."""
