"""What the Gamma–Laplace posterior buys, on training data: no test split is read."""

from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks import datasets
from benchmarks.harness import table, timed
from benchmarks.sbsc_paper import letter_splits

TRAINING = 4000
GAPPY_IMAGES = 50
SETTINGS = {"alpha": 1.0, "beta": 1.0, "noise_scale": 0.3}


def coder_row(name: str, coder: str, X: Array, y: Array) -> list[str]:
    """The first rows train and the rest are held out. Novelty leaves out each class in turn."""
    model = bs.SBSCClassifier(coder).fit(X[:TRAINING], y[:TRAINING])
    X, y = X[TRAINING:], y[TRAINING:]
    probabilities = model.predict_proba(X)
    residuals = model._predictor().summarise(X, lambda scores: scores[..., 0])
    areas = [
        roc_auc_score(y == label, np.delete(residuals, c, axis=1).min(axis=1))
        for c, label in enumerate(model.classes_)
    ]
    return [
        f"{name}, `{coder}`",
        f"{100 * np.mean(model.classes_[probabilities.argmax(axis=1)] != y):.2f}",
        f"{log_loss(y, probabilities, labels=model.classes_):.3f}",
        f"{np.mean(areas):.3f}",
        f"{sum(book.usable.sum() for book in model.codebooks_)}",
    ]


def missing_pixels(images: Array) -> str:
    rng, pixels = np.random.default_rng(0), images.reshape(len(images), -1)
    model = bs.SparseDictionary().fit(pixels[:TRAINING])
    truth = rng.permutation(pixels[TRAINING:])[:GAPPY_IMAGES]
    figures = []
    for missing in (rng.random(truth.shape) < 0.5, np.tile(np.arange(256) >= 128, (len(truth), 1))):
        mean, deviation = model.reconstruct(np.where(missing, np.nan, truth), return_std=True)
        figures.append(np.mean((np.abs(mean - truth) < 1.645 * deviation)[missing]))
    return (
        f"- On {GAPPY_IMAGES} held-out USPS images, `reconstruct`'s 90% intervals cover "
        f"**{figures[0]:.1%}** of a random missing half, and {figures[1]:.1%} of a lower half."
    )


def validation_time() -> str:
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    dictionaries = rng.normal(size=(3, 12, 10))
    dictionaries /= np.linalg.norm(dictionaries, axis=2, keepdims=True)
    codes = rng.laplace(size=(60, 12)) * np.where(np.arange(12) < 4, 1.0, 0.05)
    x = np.einsum("ij,ijf->if", codes, dictionaries[labels]) + 0.3 * rng.normal(size=(60, 10))
    problem = (bs.models.supervised_sparse_coding, dictionaries, labels, x)
    bs.validate(*problem, **SETTINGS, draws=8)
    ours, report = timed(partial(bs.validate, *problem, **SETTINGS, method="vem"))
    theirs, chains = timed(partial(bs.infer, *problem, **SETTINGS, method="mcmc"))
    against = bs.validate(*problem, **SETTINGS, method="gibbs", reference=chains)
    return (
        f"- `validate` on 3 classes of 20 signals, 10 features and 12 atoms takes {ours:.1f} s "
        f'("{report.verdict}"). NumPyro\'s chains take **{theirs / ours:.0f}×** as long, and judge '
        f'our sampler "{against.verdict}".'
    )


def run(data: Path) -> str:
    images, digits = datasets.usps(data, "train")
    shapes, letters = datasets.letters(data)
    ((chosen, _),) = letter_splits(len(letters), 3 * TRAINING, 1)
    sift = bs.SIFTFeatures().transform
    tasks = {"USPS": (sift(images), digits), "Letters": (sift(shapes[chosen]), letters[chosen])}
    rows = [coder_row(name, c, *task) for name, task in tasks.items() for c in ("bayes", "l1")]
    return (
        f"Both coders tuned alike on {TRAINING} rows, scored on other training rows:\n\n"
        f"{table(['Coder', 'Error, %', 'Log loss', 'Novelty AUC', 'Atoms kept'], rows)}\n\n"
        f"{missing_pixels(images)}\n{validation_time()}"
    )
