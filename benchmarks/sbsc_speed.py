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
        ("Paper's", paper_model("bayes"), "SPAMS", on_spams),
        (
            "Defaults",
            bs.SBSCClassifier(),
            "RBF SVM",
            partial(fit_predict, svm),
        ),
    ]
    rows = []
    for name, model, peer_name, peer in contests:
        (seconds, ours), (peer_seconds, theirs) = timed(partial(fit_predict, model), 2), timed(peer)
        errors = [f"{100 * np.mean(labels != y_test):.2f}" for labels in (ours, theirs)]
        times = [f"{seconds:.2f}", f"**{peer_seconds / seconds:.1f}×**"]
        rows.append([name, peer_name, *times, *errors])
    header = ["Recipe", "Peer", "Seconds", "Gain", "Error, %", "Peer's, %"]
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
    (few, (few_memory, _)), (one, (memory, alone)), (two, (_, threaded)) = runs.values()
    return (
        f"Fitting and predicting 50000 letters takes {one:.0f} s and {memory / 2**20:.0f} MiB: "
        f"**{one / few:.1f}×** the time and **{memory / few_memory:.1f}×** the memory of 5000. Two "
        f"threads are **{one / two:.2f}×** as fast, and their probabilities differ by "
        f"{np.abs(alone - threaded).max():g}."
    )


def run(data: Path) -> str:
    (images, y), (test_images, y_test) = (datasets.usps(data, part) for part in ("train", "test"))
    X, X_test = map(bs.SIFTFeatures().transform, (images, test_images))
    compiling, cached = first_call_seconds(
        "import bayes_sparse as bs\nmodel = bs.SBSCClassifier()",
        "model.fit([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1])",
    )
    return (
        "Fitting and predicting USPS's standard split. SPAMS has our first atoms and rounds; the "
        "SVM searches a 3×3 grid on 5 folds.\n\n"
        f"{against_peers(X, y, X_test, y_test)}\n\n{scaling(data)} "
        f"Compiling takes {compiling:.0f} s once, and loading the result {cached:.1f} s."
    )
