"""GAMPClassifier() against cross-validated logistic regression, on nine real tasks."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss

import bayes_sparse as bs
from benchmarks.datasets import TASKS, Fold, folds
from benchmarks.harness import first_call_seconds, table, timed, with_peak_memory

SPEED_TASKS = TASKS[2:]  # Microarrays, fMRI and text.
PENALTIES = np.logspace(-4, 4, 10)  # The grid of LogisticRegressionCV(Cs=10).


def ours(fold: Fold) -> Any:
    return bs.GAMPClassifier().fit(fold.X_train, fold.y_train, groups=fold.groups)


def liblinear(l1: bool) -> Callable[[Fold], Any]:
    options = {"solver": "liblinear", "scoring": "neg_log_loss", "random_state": 0}
    peer = LogisticRegressionCV(Cs=10, cv=5, l1_ratios=(int(l1),), **options)
    return lambda fold: peer.fit(fold.X_train, fold.y_train)


def score(model: Any, fold: Fold) -> tuple[float, float]:
    probability = model.predict_proba(fold.X_test)
    return np.mean(model.predict(fold.X_test) == fold.y_test), log_loss(fold.y_test, probability)


def measure(fit: Callable[[Fold], Any], parts: list[Fold]) -> np.ndarray:
    """Mean accuracy, log loss and seconds, and the share of fits that converged."""
    rows = []
    for fold in parts:
        seconds, model = timed(lambda fold=fold: fit(fold))
        rows.append((*score(model, fold), seconds, getattr(model, "converged_", True)))
    return np.mean(rows, axis=0)


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    results, memory = {}, {}
    for task in TASKS:
        parts = list(folds(data, task))
        ours(parts[0])  # Loads the compiled kernels.
        memory[task] = with_peak_memory(lambda parts=parts: ours(parts[0]))[0] / 2**20
        results[task] = np.array(
            [measure(f, parts) for f in (ours, liblinear(True), liblinear(False))]
        )
    rows = [
        [
            task,
            *(f"{accuracy:.3f} / {loss:.3f}" for accuracy, loss in found[:, :2]),
            *(f"{seconds:.2f}" for seconds in found[:2, 2]),
            f"{found[1, 2] / found[0, 2]:.1f}×",
            f"{memory[task]:.0f}",
        ]
        for task, found in results.items()
    ]
    every = np.array(list(results.values()))
    ratio = every[:, 0, 1] / every[:, 1, 1]
    speed = gmean([results[task][1, 2] / results[task][0, 2] for task in SPEED_TASKS])
    cold, warm = first_call_seconds(
        "import bayes_sparse as bs, sklearn.datasets as d\n"
        "X, y = d.load_breast_cancer(return_X_y=True)",
        "bs.GAMPClassifier().fit(X, y)",
    )
    header = [
        "Task",
        "Ours",
        "ℓ1 peer",
        "ℓ2 peer",
        "Ours, s",
        "ℓ1 peer, s",
        "Speed-up",
        "Ours, MiB",
    ]
    return "\n".join(
        [
            table(header, rows),
            "",
            f"- Fits that converged: {every[:, 0, 3].mean():.0%}.",
            f"- Log loss is below the ℓ1 peer's on {np.sum(ratio < 1)} of {len(ratio)} tasks, and "
            f"at worst {ratio.max():.3f} times the peer's.",
            "- Mean accuracy: ours {:.3f}, ℓ1 {:.3f}, ℓ2 {:.3f}.".format(*every[:, :, 0].mean(0)),
            f"- Geometric mean speed-up over the microarray, fMRI and text tasks: {speed:.1f}×.",
            f"- The first fit in a process takes {cold:.1f} s if it has to compile, and "
            f"{warm:.1f} s from the cache.",
        ]
    )
