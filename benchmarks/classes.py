"""Many classes and counts, against cross-validated ridge and glmnet."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss, mean_poisson_deviance
from sklearn.model_selection import GroupKFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

import bayes_sparse as bs
from benchmarks.datasets import many_classes, planted
from benchmarks.harness import table, timed
from benchmarks.r_peers import cv_glmnet, has_r

FOLDS_USED = {"lymphoma": 5, "Isolet": 1, "digits": 1}  # Of five; glmnet is slow on the others.
FEWEST_IN_A_CLASS = 4  # glmnet refuses a class with one row in any of its inner folds.
FDR = 0.1


def real_classes(data: Path, name: str) -> list[str]:
    X, y = many_classes(data, name)
    classes, sizes = np.unique(y, return_counts=True)
    splits = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, y))
    ridge = LogisticRegressionCV(Cs=10, cv=5, l1_ratios=(0,), scoring="neg_log_loss")
    models = [bs.GAMPClassifier(), bs.GAMPClassifier(engine="gamp"), ridge]
    models[1].fit(X[:, -30:], y)  # Loads the compiled kernels.
    found = []
    for train, test in splits[: FOLDS_USED[name]]:
        scaler = StandardScaler().fit(X[train])
        seen, new = scaler.transform(X[train]), scaler.transform(X[test])
        loss = partial(log_loss, y[test], labels=classes)
        row = [
            (timed(partial(m.fit, seen, y[train]))[0], loss(m.predict_proba(new))) for m in models
        ]
        if has_r("glmnet"):
            kept = np.isin(y[train], classes[sizes >= FEWEST_IN_A_CLASS])
            seconds, probability = cv_glmnet(seen[kept], y[train][kept], new, "multinomial")
            row.append((seconds, loss(probability) if kept.all() else np.nan))
        found.append(row)
    return [
        name,
        *(f"{t:.2f}/{loss:.3f}".replace("nan", "–") for t, loss in np.mean(found, axis=0)),
    ]


def counts(data: Path) -> str:
    frame = pd.read_csv(data / "tables/epil.csv.gz", index_col="rownames")
    y, patient = frame.pop("y").to_numpy(), frame.pop("subject").to_numpy()
    X = pd.get_dummies(frame, drop_first=True).to_numpy(float)
    names = ["poisson", "negative-binomial", *["glmnet"] * has_r("glmnet")]
    means = {name: np.empty(len(y)) for name in names}
    for train, test in GroupKFold(5, shuffle=True, random_state=0).split(X, y, patient):
        for name in names[:2]:
            model = bs.GAMPRegressor(likelihood=name).fit(X[train], y[train])
            means[name][test] = model.predict(X[test])
        if "glmnet" in means:
            means["glmnet"][test] = cv_glmnet(X[train], y[train], X[test], "poisson")[1]
    scores = (f"{name} {mean_poisson_deviance(y, mean):.2f}" for name, mean in means.items())
    return f"- epil, mean Poisson deviance: {', '.join(scores)}."


def simulated_selection(simulations: int = 10, active: int = 10) -> str:
    rng, true, false = np.random.default_rng(0), [], []
    for _ in range(simulations):
        X = rng.standard_normal((200, 500))
        y, columns = planted(rng, X, 4, active)
        chosen = bs.GAMPClassifier(fdr=FDR).fit(X, y).get_support(indices=True)
        true.append(np.isin(chosen, columns).sum())
        false.append((len(chosen) - true[-1]) / max(1, len(chosen)))
    return (
        f"- Four simulated classes, 200 × 500, `fdr={FDR}`: {np.mean(true):.1f} of {active} true "
        f"features are found, and {np.mean(false):.0%} of those chosen are false."
    )


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    header = ["Seconds/log loss", "Default", "GAMP", "Ridge", *["glmnet"] * has_r("glmnet")]
    note = (
        "- glmnet cannot fit lymphoma's two classes of two rows, so it is timed without them."
        if has_r("glmnet")
        else "- glmnet is not installed, so it was not measured."
    )
    rows = [real_classes(data, name) for name in FOLDS_USED]
    return "\n".join([table(header, rows), "", note, counts(data), simulated_selection()])
