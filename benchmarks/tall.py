"""The default on tall data, against forming XᵀX and against cross-validated glmnet."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.metrics import log_loss, root_mean_squared_error

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.harness import table, timed, with_peak_memory
from benchmarks.r_peers import cv_glmnet

FINE_MAPPING_PRIOR = bs.models.BernoulliGaussian(0.01, 0.07)
WATCHED = [33, 90, 86]
HELD_OUT_EVERY = 10


def fine_mapping(data: Path) -> tuple[Array, Array]:
    """Normal rows that have exactly the sums of FinemappingConvergence."""
    given = np.load(data / "genotypes/FinemappingConvergence.npz")
    b = given["Xty"].ravel()
    values, vectors = linalg.eigh(np.block([[given["XtX"], b[:, None]], [b, given["yty"].ravel()]]))
    noise = np.random.default_rng(0).standard_normal((int(given["n"].item()), len(values)))
    rows = np.linalg.qr(noise - noise.mean(axis=0))[0] @ (vectors * np.sqrt(values.clip(0))).T
    return np.ascontiguousarray(rows[:, :-1]), rows[:, -1].copy()


def against_the_product(X: Array, y: Array) -> str:
    product, default = timed(lambda: X.T @ X, 5)[0], timed(lambda: bs.GAMPRegressor().fit(X, y), 3)
    found = bs.GAMPRegressor(FINE_MAPPING_PRIOR).fit(X, y).inclusion_probability_[WATCHED]
    return (
        f"- With Gaussian noise, the 50,000 × 200 genotypes take {default[0]:.2f} s, which is "
        f"{default[0] / product:.1f} times `X.T @ X`. At the reference's prior, columns 33, 90 "
        "and 86 get {:.2f}, {:.2f} and {:.2f}.".format(*found)
    )


def against_glmnet(name: str, X: Array | pd.DataFrame, y: Array) -> list[str]:
    is_new, is_amount = np.arange(len(y)) % HELD_OUT_EVERY == 0, y.dtype.kind == "f"
    model = bs.GAMPRegressor() if is_amount else bs.GAMPClassifier()
    fit = partial(model.fit, X[~is_new], y[~is_new])
    seconds = timed(fit, 2)[0]  # The first loads the compiled kernels.
    memory = with_peak_memory(fit)[0]
    tenth = timed(partial(type(model)().fit, X[is_new], y[is_new]), 2)[0]
    numbers = pd.get_dummies(pd.DataFrame(X)).to_numpy(float)
    family = "gaussian" if is_amount else "binomial" if len(set(y)) == 2 else "multinomial"
    peer, predicted = cv_glmnet(numbers[~is_new], y[~is_new], numbers[is_new], family)
    loss = partial(root_mean_squared_error if is_amount else log_loss, y[is_new])
    ours = model.predict(X[is_new]) if is_amount else model.predict_proba(X[is_new])
    return [
        name,
        f"{seconds:.2f}" + " (not converged)" * (not model.converged_),
        f"{peer:.2f}",
        f"{loss(ours):.4g} ({loss(predicted):.4g})",
        f"{seconds / tenth:.1f}",
        f"{memory / numbers[~is_new].nbytes:.1f}",
    ]


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    X, y = fine_mapping(data)
    diamonds = pd.read_csv(data / "tables/diamonds.csv.gz", index_col="rownames")
    price, others = diamonds["price"].to_numpy(float), diamonds.drop(columns="price")
    rows = [
        against_glmnet("genotypes, two classes", X, y > 0),
        against_glmnet("diamonds, price", others, price),
        against_glmnet("diamonds, two classes", others, price > np.median(price)),
        against_glmnet("diamonds, cut", diamonds.drop(columns="cut"), np.array(diamonds["cut"])),
    ]
    header = ["Seconds", "glmnet, s", "Loss (glmnet's)", "Time over a ninth's", "Memory over X's"]
    return f"{table(['Task', *header], rows)}\n\n{against_the_product(X, y)}"
