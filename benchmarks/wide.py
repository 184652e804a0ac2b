"""The default on 1000 × 5000 with 20 effects against susieR, and on tumours against glmnet."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import bayes_sparse as bs
from benchmarks.datasets import autoregressive
from benchmarks.harness import table, timed
from benchmarks.r_peers import cv_glmnet, in_r

ROWS, COLUMNS, EFFECTS, EFFECT_SCALE = 1000, 5000, 20, 0.4
_SUSIE = f"""
give("seconds", seconds(fit <- susie(X, y, L={EFFECTS + 5})))
give("pip", fit$pip)
"""


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    rng, rows = np.random.default_rng(0), []
    for name, correlation in {"Independent": 0.0, "AR(0.9)": 0.9}.items():
        X, weights = autoregressive(rng, ROWS, COLUMNS, correlation), np.zeros(COLUMNS)
        weights[rng.choice(COLUMNS, EFFECTS, replace=False)] = rng.normal(0, EFFECT_SCALE, EFFECTS)
        y = X @ weights + rng.standard_normal(ROWS)
        seconds, model = timed(partial(bs.GAMPRegressor().fit, X, y), 2)
        peer, precision = (
            in_r("susieR", _SUSIE, X=X, y=y),
            partial(average_precision_score, weights != 0),
        )
        is_exact = model.converged_ and model.engine_ == "gibbs"
        rows.append(
            [
                name,
                f"{seconds:.2f}" + " (not converged)" * (not is_exact),
                f"{peer['seconds'][0]:.2f}",
                f"{precision(model.inclusion_probability_):.3f} ({precision(peer['pip']):.3f})",
            ]
        )
    header = ["Columns", "Seconds", "susieR, s", "Average precision (susieR's)"]
    return f"{table(header, rows)}\n\n{tumours(data)}"


def tumours(data: Path) -> str:
    study = np.load(data / "microarray/scanb.npz")
    known = ~np.isnan(study["er"])
    X, y = study["XT_times10"].T[known] / 10, study["er"][known]
    seconds, model = timed(partial(bs.GAMPClassifier().fit, X, y))
    return (
        f"The oestrogen status of scanb's {len(X)} tumours, from 8000 genes, takes {seconds:.1f} s"
        f"{' and does not converge' * (not model.converged_)}. `cv.glmnet` takes "
        f"{cv_glmnet(X, y, X[:2], 'binomial')[0]:.1f} s. The most probable gene is "
        f"{study['genes'][model.inclusion_probability_.argmax()]}."
    )
