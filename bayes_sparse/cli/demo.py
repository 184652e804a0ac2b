"""What `bayes-sparse demo` computes, on data that comes with scikit-learn."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.special import ndtr
from sklearn import datasets
from sklearn.base import ClassifierMixin
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array, Matrix
from bayes_sparse.cli.figures import features_png, png
from bayes_sparse.cli.model import FileModel
from bayes_sparse.cli.selection import Table, credible_sets
from bayes_sparse.io.atomic import atomic_write
from bayes_sparse.io.dataset import Layout

Working = Callable[[str], AbstractContextManager[None]]


@dataclass(frozen=True)
class Part:
    """One part of the demo: what it found, and its pictures by file name."""

    title: str
    facts: dict[str, object]
    pictures: dict[str, bytes]
    tables: dict[str, Table] = field(default_factory=dict)


def run_demo(folder: Path, seed: int, n_jobs: int, working: Working) -> dict[str, Part]:
    folder.mkdir(parents=True, exist_ok=True)
    parts = {}
    with working("1/3 Classifying digits by SBSC (a first run also compiles the kernels)"):
        parts["digits"] = _digits(seed, n_jobs)
    with working("2/3 Selecting breast cancer features"):
        parts["breast_cancer"] = _breast_cancer(seed, n_jobs)
    with working("3/3 Checking GAMP against MCMC"):
        parts["mcmc_check"] = _mcmc_check(seed)
    for part in parts.values():
        for name, picture in part.pictures.items():
            with atomic_write(folder / name) as stream:
                stream.write(picture)
    return parts


def _split(X: Matrix, y: Array, seed: int) -> list[Matrix]:
    return train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)


def _scores(
    model: ClassifierMixin, X_train: Matrix, X_test: Matrix, y_test: Array
) -> dict[str, object]:
    return {
        "training_samples": len(X_train),
        "test_samples": len(X_test),
        "test_accuracy": float(model.score(X_test, y_test)),
        "test_log_loss": float(log_loss(y_test, model.predict_proba(X_test))),
    }


def _digits(seed: int, n_jobs: int) -> Part:
    X, y = datasets.load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = _split(X, y, seed)
    # Pixels rather than SIFT descriptors, so that the atoms can be seen as images.
    model = bs.SBSCClassifier(n_jobs=n_jobs, random_state=seed).fit(X_train, y_train)
    return Part(
        "Handwritten digits, by supervised Bayesian sparse coding",
        _scores(model, X_train, X_test, y_test),
        {
            "digits-atoms.png": png(bs.plot.atoms, model, size=(6, 6)),
            "digits-confusion.png": png(
                bs.plot.confusion, y_test, model.predict(X_test), size=(5.5, 5)
            ),
        },
    )


def _breast_cancer(seed: int, n_jobs: int) -> Part:
    X, y = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
    X_train, X_test, y_train, y_test = _split(X, np.where(y, "benign", "malignant"), seed)
    model = bs.GAMPClassifier(n_jobs=n_jobs, random_state=seed).fit(X_train, y_train)
    named = FileModel(model, Layout(X.shape[1], tuple(X.columns)))
    probability = np.ravel(model.inclusion_probability_)
    likeliest = np.argsort(-probability, kind="stable")[:3]
    return Part(
        "Breast cancer, by sparse Bayesian probit regression",
        {
            **_scores(model, X_train, X_test, y_test),
            "selected": f"{model.get_support().sum()} of {X.shape[1]} features",
            "most_probable": [f"{X.columns[j]} ({probability[j]:.2f})" for j in likeliest],
        },
        {
            "cancer-inclusion.png": png(bs.plot.inclusion, model, size=(6, 5)),
            "cancer-weights.png": features_png(named),
        },
        {"credible_sets": credible_sets(named, most=3)},
    )


def _mcmc_check(seed: int) -> Part:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((150, 50)) / np.sqrt(50)
    weights = np.zeros(50)
    weights[:5] = 4 * rng.standard_normal(5)
    y = (rng.random(150) < ndtr(X @ weights)).astype(int)
    model = bs.models.spike_slab_probit
    report = bs.validate(
        model, X, y, sparsity=0.1, slab_scale=4.0, method="gamp", reference="gibbs", seed=seed
    )
    return Part(
        "A simulated spike-and-slab probit model, solved by GAMP and by MCMC",
        {
            "size": "150 samples, 50 features of which 5 matter",
            "verdict": report.verdict,
            "largest_gap_in_inclusion_probability": float(
                (report.table["fast_inclusion"] - report.table["mcmc_inclusion"]).abs().max()
            ),
        },
        {"gamp-vs-mcmc.png": png(bs.plot.fast_vs_mcmc, report, size=(10, 3.5), panels=3)},
    )
