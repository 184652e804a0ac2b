"""GAMPClassifier() against skglm and celer, cross-validated over the ℓ1 peer's grid."""

import time
import warnings
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold

from benchmarks.datasets import Fold, folds
from benchmarks.gamp_tasks import PENALTIES, SPEED_TASKS, ours
from benchmarks.harness import table, timed

TIME_LIMIT = 15.0


def solve_path(
    solver: str, X: Any, y: np.ndarray, penalties: np.ndarray
) -> list[tuple[Any, float]]:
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


def cross_validated(solver: str, fold: Fold) -> tuple[Any, float]:
    X, y = fold.X_train, np.where(fold.y_train == np.unique(fold.y_train)[1], 1.0, -1.0)
    losses = np.zeros(len(PENALTIES))
    for train, test in StratifiedKFold(5).split(X, y):
        path = solve_path(solver, X[train], y[train], PENALTIES)
        losses += [np.logaddexp(0, -y[test] * (X[test] @ w + b)).sum() for w, b in path]
    return solve_path(solver, X, y, PENALTIES[: np.nanargmin(losses) + 1])[-1]


def _work(solver: str, fold: Fold, pipe: Any) -> None:
    seconds, (w, b) = timed(lambda: cross_validated(solver, fold))
    pipe.send(f"{seconds:.2f} s, {log_loss(fold.y_test, expit(fold.X_test @ w + b)):.3f}")


def measure(solver: str, fold: Fold) -> str:
    """In a forked child, which inherits the compiled code and can be stopped at the limit."""
    small = np.random.default_rng(0).normal(size=(20, 30))
    form = sparse.csr_matrix if sparse.issparse(fold.X_train) else np.array
    solve_path(solver, form(small), np.sign(small[:, 0]), PENALTIES[4:6])
    context = get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(solver, fold, writer))
    child.start()
    writer.close()
    start = time.monotonic()
    try:
        return reader.recv() if reader.poll(TIME_LIMIT) else f"over {TIME_LIMIT:.0f} s"
    except EOFError:
        return f"failed after {time.monotonic() - start:.0f} s"
    finally:
        child.kill()
        child.join()


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    rows = []
    for task in SPEED_TASKS:
        fold = next(folds(data, task))
        seconds, model = timed(lambda fold=fold: ours(fold), repeats=2)
        own = f"{seconds:.2f} s, {log_loss(fold.y_test, model.predict_proba(fold.X_test)):.3f}"
        rows.append([task, own, measure("skglm", fold), measure("celer", fold)])
    return table(["Task, first fold", "Ours: time, log loss", "skglm", "celer"], rows)
