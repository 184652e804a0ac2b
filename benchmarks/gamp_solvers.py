"""GAMPClassifier against the fastest cross-validated ℓ1 solvers, on each task's first fold."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import starmap
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import expit
from scipy.stats import gmean
from sklearn.base import BaseEstimator
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array, Matrix
from benchmarks.datasets import Fold, folds
from benchmarks.gamp_tasks import PENALTIES, SPEED_TASKS, liblinear
from benchmarks.harness import table, timed
from benchmarks.r_peers import cv_glmnet, has_r

TIME_LIMIT = 8.0
Measured = tuple[float, float]  # Seconds and held-out log loss.


def solve_path(solver: str, X: Matrix, y: Array, penalties: Array) -> list[tuple[Array, float]]:
    """Weights and intercept at each C, each warm-started from the last."""
    X = sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)
    if solver == "celer":  # It has no intercept for this loss.
        from celer import celer_path

        return [(w, 0.0) for w in celer_path(X, y, "logreg", alphas=1 / penalties, tol=1e-4)[1].T]
    from skglm import SparseLogisticRegression

    model, path = SparseLogisticRegression(warm_start=True), []
    for C in penalties:
        model.set_params(alpha=1 / (C * len(y))).fit(X, y)
        path.append((model.coef_.ravel().copy(), float(np.ravel(model.intercept_)[0])))
    return path


def cross_validated(solver: str, fold: Fold) -> tuple[Array, float]:
    X, y = fold.X_train, np.where(fold.y_train == np.unique(fold.y_train)[1], 1.0, -1.0)
    losses = np.zeros(len(PENALTIES))
    for train, test in StratifiedKFold(5).split(X, y):
        path = solve_path(solver, X[train], y[train], PENALTIES)
        losses += [np.logaddexp(0, -y[test] * (X[test] @ w + b)).sum() for w, b in path]
    return solve_path(solver, X, y, PENALTIES[: np.nanargmin(losses) + 1])[-1]


def by_path(solver: str, fold: Fold) -> Measured:
    seconds, (w, b) = timed(lambda: cross_validated(solver, fold))
    return seconds, log_loss(fold.y_test, expit(fold.X_test @ w + b))


def by_adelie(fold: Fold) -> Measured:
    import adelie

    X, y = fold.X_train, (fold.y_train == np.unique(fold.y_train)[1]).astype(float)
    X = adelie.matrix.sparse(sparse.csc_matrix(X)) if sparse.issparse(X) else np.asfortranarray(X)

    def fit() -> tuple[Array, float]:
        glm, quiet = adelie.glm.binomial(y), {"progress_bar": False}
        # Down to a hundredth, as glmnet goes. Its own default of a tenth predicts worse.
        path = adelie.cv_grpnet(X, glm, min_ratio=0.01, seed=0, **quiet).fit(X, glm, **quiet)
        return path.betas[-1].toarray().ravel(), path.intercepts[-1]

    seconds, (w, b) = timed(fit)
    return seconds, log_loss(fold.y_test, expit(fold.X_test @ w + b))


def by_glmnet(fold: Fold) -> Measured:
    seconds, probability = cv_glmnet(fold.X_train, fold.y_train, fold.X_test, "binomial")
    return seconds, log_loss(fold.y_test, probability)


def by_estimator(fit: Callable[[Fold], BaseEstimator], fold: Fold, repeats: int = 1) -> Measured:
    seconds, model = timed(lambda: fit(fold), repeats)
    return seconds, log_loss(fold.y_test, model.predict_proba(fold.X_test))


def within_limit(work: Callable[[Fold], Measured], fold: Fold) -> Measured:
    """In a forked child, which inherits the compiled code and can be stopped at the limit."""
    context = get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=lambda: writer.send(work(fold)))
    child.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(TIME_LIMIT) else (TIME_LIMIT, np.nan)
    except EOFError:
        return np.nan, np.nan
    finally:
        child.kill()
        child.join()


def peers() -> dict[str, Callable[[Fold], Measured]]:
    """Those that are installed, with their imports done and their code compiled."""
    found: dict[str, Callable[[Fold], Measured]] = {"glmnet": by_glmnet} if has_r("glmnet") else {}
    if find_spec("adelie"):
        import_module("adelie")
        found["adelie"] = partial(within_limit, by_adelie)
    small = np.random.default_rng(0).normal(size=(20, 30))
    for solver in filter(find_spec, ("skglm", "celer")):
        for form in (np.array, sparse.csr_matrix):
            solve_path(solver, form(small), np.sign(small[:, 0]), PENALTIES[4:6])
        found[solver] = partial(within_limit, partial(by_path, solver))
    return found


def fast(fold: Fold) -> BaseEstimator:
    return bs.GAMPClassifier(engine="gamp").fit(fold.X_train, fold.y_train, groups=fold.groups)


def cell(seconds: float, loss: float) -> str:
    if np.isnan(loss):
        return "failed" if np.isnan(seconds) else f">{seconds:.0f}"
    return f"{seconds:.3f}/{loss:.3f}"


@cache
def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    others, results = peers(), []
    for task in SPEED_TASKS:
        fold = next(folds(data, task))
        fast(fold)  # Loads the compiled kernels.
        row = [by_estimator(fast, fold, repeats=5), by_estimator(liblinear(True), fold)]
        results.append([*row, *(peer(fold) for peer in others.values())])
    rows = [[task, *starmap(cell, row)] for task, row in zip(SPEED_TASKS, results, strict=True)]
    seconds = np.array(results)[:, :, 0]
    gains = f"{gmean(seconds[:, 1] / seconds[:, 0]):.1f} times as fast as liblinear"
    if others:
        fastest = np.nanmin(seconds[:, 2:], axis=1)
        gains += f", and {gmean(fastest / seconds[:, 0]):.1f} times as fast as the best of the rest"
    header = ["Seconds/log loss", "GAMP", "liblinear", *others]
    return f"{table(header, rows)}\n\nIn geometric mean, GAMP is {gains}."
