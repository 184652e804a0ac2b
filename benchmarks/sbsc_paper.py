"""The tables, figures and claims of Xu, Ding and Sun, "Supervised Bayesian sparse coding"."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks import datasets
from benchmarks.harness import table, timed

FIGURES = Path(__file__).parent.parent / "docs" / "figures"
PAPER_RECIPE = {
    "init": "shared",
    "decision": "paper",
    "whiten": False,
    "beta_0": 0.01,
    "max_iter": 2,
}
# The last two give the paper's γ = 0.01 and μ = 0.15. It does not state the first.
PAPER_NOISE = {"bayes": 0.0005, "reweighted": 0.001, "l1": 0.00075}
DEFAULTS, SVM = "Our defaults", "RBF SVM"
RECIPES = {"bayes": "Paper's SBSC", "reweighted": "Paper's reweighted", "l1": "Paper's L1"}
SPLITS = {100: 10, 500: 10, 1000: 10, 5000: 5, 20000: 3}  # By the number of training letters.
TEST_LETTERS = 4000
RESERVED_LETTERS = 12_152  # Test letters come from these, on which no default was chosen.
PUBLISHED = ["Published SBSC", "", "1.10", 51.69, 72.73, 78.58, 85.57, 87.88]


def paper_model(coder: str, n_atoms: int = 256) -> bs.SBSCClassifier:
    return bs.SBSCClassifier(coder, n_atoms, PAPER_NOISE[coder], **PAPER_RECIPE)


def accuracies(X: Array, y: Array, splits: list[tuple[Array, Array]], n_atoms: int) -> dict:
    """Each method's mean accuracy in percent. The paper's recipes run on two splits at most."""
    recipes = {name: paper_model(coder, n_atoms) for coder, name in RECIPES.items()}
    results = defaultdict(list)
    for number, (train, test) in enumerate(splits):
        models = {DEFAULTS: bs.SBSCClassifier(), SVM: SVC(C=10)}
        for name, model in (models | (recipes if number < min(2, len(splits) / 3) else {})).items():
            results[name].append(100 * model.fit(X[train], y[train]).score(X[test], y[test]))
    return {name: np.mean(values) for name, values in results.items()}


def shuffled(n: int, n_train: int, count: int) -> list[tuple[Array, Array]]:
    return [
        np.split(np.random.default_rng(seed).permutation(n), [n_train]) for seed in range(count)
    ]


def letter_splits(n: int, n_train: int, count: int) -> list[tuple[Array, Array]]:
    reserved, rest = np.split(np.random.default_rng(2024).permutation(n), [RESERVED_LETTERS])
    rngs = (np.random.default_rng([n_train, seed]) for seed in range(count))
    return [(r.permutation(rest)[:n_train], r.permutation(reserved)[:TEST_LETTERS]) for r in rngs]


def calibration_error(probabilities: Array, y: Array, n_bins: int = 15) -> float:
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(y)


def tables(X: Array, y: Array, data: Path) -> str:
    usps = [[np.split(np.arange(len(y)), [7291])], shuffled(len(y), 7291, 5)]
    columns = [{k: 100 - v for k, v in accuracies(X, y, each, 256).items()} for each in usps]
    images, y = datasets.letters(data)
    X = bs.SIFTFeatures().transform(images)
    columns += [accuracies(X, y, letter_splits(len(y), *size), 128) for size in SPLITS.items()]
    rows = [[name, *(f"{column[name]:.2f}" for column in columns)] for name in columns[0]]
    return (
        "USPS error and letters accuracy by training size, in %, on SIFT features. "
        "Shuffled USPS is the mean of 5 splits, and letters of 10, 10, 10, 5 and 3, each tested on "
        f"{TEST_LETTERS}; the paper's recipes, one or two. SVM: C=10.\n\n"
        + table(["Method", "USPS", "Shuffled", *map(str, SPLITS)], [*rows, PUBLISHED])
    )


def faces(data: Path) -> str:
    images, y = datasets.faces(data)
    X, scores = bs.SIFTFeatures(grid=3).transform(images), []
    for rng in map(np.random.default_rng, range(10)):
        train = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:5] for c in np.unique(y)])
        models = [model.fit(X[train], y[train]) for model in (bs.SBSCClassifier(), SVC(C=10))]
        scores.append([m.score(np.delete(X, train, 0), np.delete(y, train)) for m in models])
    ours, svm = 100 * np.mean(scores, axis=0)
    return f"- ORL faces, `grid=3`, 5 images a person, 10 splits: {ours:.1f}%; the SVM, {svm:.1f}%."


def probabilities(X: Array, y: Array, X_test: Array, y_test: Array) -> str:
    models = [bs.SBSCClassifier(random_state=seed).fit(X, y) for seed in range(5)]
    errors = [100 - 100 * model.score(X_test, y_test) for model in models]
    error = calibration_error(models[0].predict_proba(X_test), y_test)
    areas = []
    for digit in range(10):
        model = bs.SBSCClassifier(noise=models[0].noise_, decision="residual")
        novelty = model.fit(X[y != digit], y[y != digit]).novelty_score(X_test)
        areas.append(roc_auc_score(y_test == digit, novelty))
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 5.3), layout="constrained")
    bs.plot.confusion(y_test, models[0].predict(X_test), ax=left)
    bs.plot.atoms(models[0], n_atoms=10, ax=right)
    save(figure, "sbsc-usps")
    return (
        f"- [Standard USPS split](figures/sbsc-usps.png), five seeds: **{np.mean(errors):.2f}%** "
        f"({min(errors):.2f} to {max(errors):.2f}). Expected calibration error is {error:.4f}. "
        f"`novelty_score` finds an unseen digit with an AUC of {np.mean(areas):.3f}, and "
        f"{min(areas):.3f} at worst."
    )


def claims(X: Array, y: Array, X_test: Array, y_test: Array) -> str:
    # The paper's figures code its baselines in one dictionary for all classes.
    coders = {
        name: bs.SparseDictionary(coder, noise=PAPER_NOISE[coder], max_iter=10).fit(X)
        for coder, name in (("l1", "L1"), ("reweighted", "reweighted L1"))
    }
    coders["the paper's SBSC"] = paper_model("bayes").fit(X, y)
    figure, axes = plt.subplots(3, 2, figsize=(12, 7.5), layout="constrained")
    for (name, model), (left, right) in zip(coders.items(), axes, strict=True):
        bs.plot.class_mean_codes(model, X_test, y_test, classes=[0, 6], ax=left).set_title(name)
        bs.plot.similar_codes(model, X_test[y_test == 6], ax=right)
    save(figure, "sbsc-codes")
    reweighted, bayes = (
        timed(partial(paper_model(coder).fit(X, y).predict, X_test), 3)[0]
        for coder in ("reweighted", "bayes")
    )
    coders["our defaults"] = bs.SBSCClassifier().fit(X, y)
    cosines = (
        f"{neighbours_cosine(m, X_test, y_test):.2f} for {name}" for name, m in coders.items()
    )
    return (
        f"- The cosine between [codes of neighbouring images](figures/sbsc-codes.png) is "
        f"{', '.join(cosines)}. Reweighted L1 takes {reweighted / bayes:.1f} times as long "
        "as SBSC to code."
    )


def neighbours_cosine(model: bs.SBSCClassifier | bs.SparseDictionary, X: Array, y: Array) -> float:
    cosines = []
    for digit in np.unique(y):
        own = X[y == digit]
        codes = model.encode(own, digit) if hasattr(model, "encode") else model.transform(own)
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
        nearest = np.argmax(own @ own.T - 2 * np.eye(len(own)), axis=1)
        cosines.extend(np.sum(codes * codes[nearest], axis=1))
    return np.mean(cosines)


def save(figure: plt.Figure, name: str) -> None:
    FIGURES.mkdir(exist_ok=True)
    draft = FIGURES / f"{name}.draft"
    figure.savefig(draft, format="png", dpi=80)
    draft.replace(FIGURES / f"{name}.png")
    plt.close(figure)


def run(data: Path) -> str:
    (images, y), (test_images, y_test) = (datasets.usps(data, part) for part in ("train", "test"))
    X, X_test = map(bs.SIFTFeatures().transform, (images, test_images))
    usps = (X, y, X_test, y_test)
    notes = "\n".join([probabilities(*usps), faces(data), claims(*usps)])
    return f"{tables(np.vstack([X, X_test]), np.append(y, y_test), data)}\n\n{notes}"
