"""Public tables through the command line, against a lasso on columns encoded by hand."""

import contextlib
import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.linear_model import LassoCV, LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bayes_sparse.cli import main

LABELS = {"attrition": "Attrition", "ames": "Sale_Price"}
TITLES = {"auc": "AUC", "log_loss": "log loss", "rmse": "RMSE"}


def from_the_shell(path: Path, label: str) -> dict[str, float]:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["evaluate", str(path), "--label", label, "--json", "--quiet", "--jobs", "1"])
    return json.loads(output.getvalue())


def by_lasso(path: Path, label: str) -> dict[str, float]:
    frame = pd.read_csv(path, index_col="rownames")
    y, X = frame.pop(label), pd.get_dummies(frame, dummy_na=True, dtype=float)
    folds = {"n_splits": 5, "shuffle": True, "random_state": 0}  # Those of `evaluate`.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Its smallest penalties stop at their limit of sweeps.
        if y.dtype.kind in "if":
            lasso = make_pipeline(StandardScaler(), LassoCV(cv=KFold(**folds)))
            predicted = cross_val_predict(lasso, X, y, cv=KFold(**folds))
            return {"rmse": metrics.root_mean_squared_error(y, predicted)}
        solver = LogisticRegression(
            l1_ratio=1, solver="liblinear", intercept_scaling=10, random_state=0
        )
        search = GridSearchCV(solver, {"C": np.logspace(-2, 1, 10)}, scoring="neg_log_loss")
        lasso = make_pipeline(StandardScaler(), search)
        p = cross_val_predict(lasso, X, y, cv=StratifiedKFold(**folds), method="predict_proba")
    return {"auc": metrics.roc_auc_score(y, p[:, 1]), "log_loss": metrics.log_loss(y, p)}


def run(data: Path) -> str:
    rows = []
    for name, label in LABELS.items():
        path = data / f"tables/{name}.csv.gz"
        ours = from_the_shell(path, label)
        for score, peer in by_lasso(path, label).items():
            shown = (f"{x:,.0f}" if score == "rmse" else f"{x:.3f}" for x in (ours[score], peer))
            rows.append("{} {} {} ({})".format(name, TITLES[score], *shown))
    return f"Ours (the lasso's): {'; '.join(rows)}."
