"""SBSC on plain features, in the folds that `classes` gives the linear models."""

import warnings
from itertools import islice
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayes_sparse as bs
from benchmarks.classes import FOLDS_USED
from benchmarks.datasets import many_classes


def mean_loss(data: Path, name: str) -> float:
    X, y = many_classes(data, name)
    model = make_pipeline(StandardScaler(), bs.SBSCClassifier())
    splits = StratifiedKFold(5, shuffle=True, random_state=0).split(X, y)
    losses = [
        log_loss(y[test], model.fit(X[train], y[train]).predict_proba(X[test]), labels=np.unique(y))
        for train, test in islice(splits, FOLDS_USED[name])
    ]
    return np.mean(losses)


def run(data: Path) -> str:
    warnings.filterwarnings("ignore", "The least populated class")
    losses = ", ".join(f"{name} {mean_loss(data, name):.3f}" for name in FOLDS_USED)
    return f"- Log loss on plain features, in the many-class table's folds: {losses}."
