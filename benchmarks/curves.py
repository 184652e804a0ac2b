"""`smooth="all"` against mgcv's additive model, on held-out rows of two public tables."""

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.r_peers import has_r, in_r

# Each table's label, and how many of five folds are held out in turn.
TABLES = {"concrete": ("compressive_strength", 5), "diamonds": ("price", 1)}
LINEAR_FITS, NOISY_FITS, NOISE_COLUMNS = 100, 10, 10


def by_mgcv(X: pd.DataFrame, y: Array, train: Array) -> tuple[Array, float]:
    """Predictions for every row, and the seconds of a REML fit with mgcv's default smooths."""
    is_number = [dtype.kind in "if" for dtype in X.dtypes]
    columns = [X[name] if X[name].dtype.kind in "if" else pd.factorize(X[name])[0] for name in X]
    terms = [f"{'s' if number else 'factor'}(V{j})" for j, number in enumerate(is_number, 1)]
    # bam is mgcv's faster route to the same model, and the one that it advises for many rows.
    function, method = ("bam", "fREML") if len(train) > 10_000 else ("gam", "REML")
    code = f"""
    d <- data.frame(as.data.frame(X), y=y)
    give("seconds", seconds(
        fit <- {function}(y ~ {" + ".join(terms)}, data=d[train, ], method="{method}")))
    give("mean", predict(fit, d))
    """
    found = in_r("mgcv", code, X=np.column_stack(columns), y=y, train=train + 1)
    return found["mean"], found["seconds"][0]


def by_us(X: pd.DataFrame, y: Array, train: Array, smooth: str | None) -> tuple[Array, float]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A line is told of its curvature, and prices of skew.
        start = time.perf_counter()
        model = bs.GAMPRegressor(smooth=smooth, n_jobs=1).fit(X.iloc[train], y[train])
        seconds = time.perf_counter() - start
        return model.predict(X), seconds


def compared(data: Path, name: str) -> str:
    label, n_folds = TABLES[name]
    X = pd.read_csv(data / f"tables/{name}.csv.gz", index_col="rownames")
    y, errors, seconds = X.pop(label).to_numpy(float), [], []
    for train, test in list(KFold(5, shuffle=True, random_state=0).split(X))[:n_folds]:
        fits = by_us(X, y, train, None), by_us(X, y, train, "all"), by_mgcv(X, y, train)
        errors.append([(mean - y)[test] for mean, _ in fits])
        seconds.append([each for _, each in fits])
    lines, ours, peer = np.sqrt(np.mean(np.hstack(errors) ** 2, axis=1))
    _, our_time, peer_time = np.median(seconds, axis=0)
    return (
        f"| {name} | {lines:.4g} | {ours:.4g} | {peer:.4g} | {ours / peer:.3f} "
        f"| {our_time:.1f} ({peer_time:.1f}) |"
    )


def false_findings(data: Path) -> str:
    """Concrete's features with outcomes that are truly linear, and its own outcome with noise."""
    X = pd.read_csv(data / "tables/concrete.csv.gz", index_col="rownames")
    strength, rng = X.pop("compressive_strength"), np.random.default_rng(0)
    standard, warned, chosen = ((X - X.mean()) / X.std()).to_numpy(), np.zeros(2, int), 0
    estimators = bs.GAMPRegressor(n_jobs=1), bs.GAMPClassifier(likelihood="logistic", n_jobs=1)
    for _ in range(LINEAR_FITS):
        z = standard @ (rng.standard_normal(X.shape[1]) * (rng.random(X.shape[1]) < 0.5))
        outcomes = z + rng.standard_normal(len(z)), z + rng.logistic(size=len(z)) > 0
        fits = (each.fit(X, y) for each, y in zip(estimators, outcomes, strict=True))
        warned += ["is curved" in " ".join(fit.doubts_) for fit in fits]
    for _ in range(NOISY_FITS):
        noise = pd.DataFrame(rng.standard_normal((len(X), NOISE_COLUMNS)), X.index)
        model = bs.GAMPRegressor(smooth="all", n_jobs=1)
        model.fit(X.join(noise.add_prefix("noise")), strength)
        chosen += model.get_support()[X.shape[1] :].sum()
    rates = warned / LINEAR_FITS
    return (
        f"- With concrete's features and {LINEAR_FITS} truly linear outcomes of each kind, the "
        f"warning of curvature comes in {rates[0]:.0%} of fits for amounts, and {rates[1]:.0%} "
        "for classes.\n"
        f"- With {NOISE_COLUMNS} noise columns added to concrete, {NOISY_FITS} fits with "
        f'`smooth="all"` select {chosen} of the {NOISY_FITS * NOISE_COLUMNS}.'
    )


def run(data: Path) -> str:
    if not has_r("mgcv"):
        return "Not measured: it needs Rscript on the PATH, with mgcv."
    head = '| Held-out RMSE | Lines | `smooth="all"` | mgcv | Ratio | Seconds (mgcv\'s) |'
    rows = [compared(data, name) for name in TABLES]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are counted from `doubts_`.
        return "\n".join([head, "|---" * 6 + "|", *rows, "", false_findings(data)])
