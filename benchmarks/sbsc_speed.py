"""SBSC's time against peers on USPS, and how it scales with rows and threads."""

from functools import partial
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.coding.dictionary_learning import sampled_atoms
from benchmarks import datasets, spams_sbsc
from benchmarks.harness import first_call_seconds, table, timed, with_peak_memory
from benchmarks.sbsc_paper import PAPER_NOISE, PAPER_RECIPE, paper_model

SVM_GRID = {"C": [1, 10, 100], "gamma": [1, 3, 9]}
SHARED_ROUNDS = 10


def against_peers(X: Array, y: Array, X_test: Array, y_test: Array) -> str:
    def fit_predict(model: object) -> Array:
        return model.fit(X, y).predict(X_test)

    def on_spams() -> Array:
        atoms = sampled_atoms(X, 256, paper_model("bayes")._seed(), fill=True)
        rounds = (SHARED_ROUNDS, PAPER_RECIPE["max_iter"])
        return spams_sbsc.fit_predict(X, y, X_test, atoms, PAPER_NOISE["bayes"], *rounds)

    svm = GridSearchCV(SVC(), SVM_GRID, cv=5)
    contests = [
        ("The paper's recipe", paper_model("bayes"), "the same on SPAMS", on_spams),
        (
            "Defaults, tuned",
            bs.SBSCClassifier(),
            "RBF SVM, 5 folds, 3×3",
            partial(fit_predict, svm),
        ),
    ]
    rows = []
    for name, model, peer_name, peer in contests:
        (seconds, ours), (peer_seconds, theirs) = timed(partial(fit_predict, model), 2), timed(peer)
        errors = [f"{100 * np.mean(labels != y_test):.2f}" for labels in (ours, theirs)]
        times = [f"{seconds:.2f}", f"{peer_seconds:.1f}", f"**{peer_seconds / seconds:.1f}×**"]
        rows.append([name, peer_name, *times, *errors])
    header = ["Fit and predict", "Peer", "Ours, s", "Peer, s", "Gain", "Error, %", "Peer's, %"]
    return table(header, rows)


def scaling(data: Path) -> str:
    images, y = datasets.letters(data)
    order = np.random.default_rng(0).permutation(len(y))[:50_000]
    X, y = bs.SIFTFeatures().transform(images[order]), y[order]

    def fit_predict(n: int, n_jobs: int) -> Array:
        return bs.SBSCClassifier(n_jobs=n_jobs).fit(X[:n], y[:n]).predict_proba(X[:n])

    runs = {
        size: timed(partial(with_peak_memory, partial(fit_predict, *size)))
        for size in ((5000, 1), (50_000, 1), (50_000, 2))
    }
    rows = [[*size, f"{s:.1f}", f"{memory / 2**20:.0f}"] for size, (s, (memory, _)) in runs.items()]
    (few, (few_memory, _)), (one, (memory, alone)), (two, (_, threaded)) = runs.values()
    return (
        f"{table(['Letters, fitted and predicted', 'Threads', 'Seconds', 'Peak MiB'], rows)}\n\n"
        f"Ten times the rows takes **{one / few:.1f}×** the time and "
        f"**{memory / few_memory:.1f}×** the memory. Two threads are **{one / two:.2f}×** as fast, "
        f"and their probabilities differ by {np.abs(alone - threaded).max():g}."
    )


def run(data: Path) -> str:
    (images, y), (test_images, y_test) = (datasets.usps(data, part) for part in ("train", "test"))
    X, X_test = map(bs.SIFTFeatures().transform, (images, test_images))
    compiling, cached = first_call_seconds(
        "import bayes_sparse as bs\nmodel = bs.SBSCClassifier()",
        "model.fit([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1])",
    )
    return (
        "USPS, standard split, from SIFT features, on one thread. The SPAMS recipe has the same "
        "first atoms and rounds, and uses SPAMS's faster `lasso` where weights are equal.\n\n"
        f"{against_peers(X, y, X_test, y_test)}\n\n{scaling(data)}\n\n"
        f"The first fit ever spends {compiling:.1f} s compiling, and the first in a later process "
        f"{cached:.1f} s loading the result."
    )
