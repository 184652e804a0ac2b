"""`interactions="all"`: planted pairs, additive data, and the strength of concrete."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, cross_val_predict

import bayes_sparse as bs

PLANTED, PAIR_WEIGHT = {"0:1", "2:5", "6:7"}, 0.3
PLANTED_FITS, ADDITIVE_FITS = 10, 50


def selected_pairs(seed: int, weight: float) -> tuple[set[str], float]:
    """In 1000 rows of 100 features, of which the first three have an effect; and the seconds."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((1000, 100))
    products = X[:, 0] * X[:, 1] - X[:, 2] * X[:, 5] + X[:, 6] * X[:, 7]
    y = X[:, :3].sum(axis=1) + weight * products + rng.standard_normal(len(X))
    start = time.process_time()
    model = bs.GAMPRegressor(interactions="all", n_jobs=1).fit(X, y)
    seconds = time.process_time() - start
    inclusion = model.summary()["inclusion_probability"].iloc[X.shape[1] :]
    return set(inclusion.index[inclusion > 0.5]), seconds


def concrete(data: Path) -> str:
    X = pd.read_csv(data / "tables/concrete.csv.gz", index_col="rownames")
    y, folds, errors = X.pop("compressive_strength"), KFold(5, shuffle=True, random_state=0), []
    for interactions in (None, "all"):
        model = bs.GAMPRegressor(smooth="all", interactions=interactions, n_jobs=1)
        errors.append(np.sqrt(np.mean((cross_val_predict(model, X, y, cv=folds) - y) ** 2)))
    return (
        f"- On concrete, the held-out RMSE is {errors[0]:.2f} with curves, and {errors[1]:.2f} "
        "with interactions too."
    )


def run(data: Path) -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Concrete's noise is uneven.
        found, seconds = zip(
            *(selected_pairs(k, PAIR_WEIGHT) for k in range(PLANTED_FITS)), strict=True
        )
        n_clean = sum(not selected_pairs(k, 0.0)[0] for k in range(ADDITIVE_FITS))
        n_true = sum(len(pairs & PLANTED) for pairs in found)
        return (
            f"- Among 100 features in 1000 rows, {PLANTED_FITS} fits find {n_true} of "
            f"{len(PLANTED) * PLANTED_FITS} planted pairs and {sum(map(len, found)) - n_true} "
            f"false ones, in a median of {np.median(seconds):.1f} s.\n"
            f"- With additive effects, {n_clean} of {ADDITIVE_FITS} fits select no pair.\n"
            f"{concrete(data)}"
        )
