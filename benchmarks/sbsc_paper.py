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
from benchmarks import datasets, spams_sbsc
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
DEFAULTS, SVM = "SBSC, our defaults", "RBF SVM, C = 10"
RECIPES = {
    "bayes": "Paper's recipe: SBSC",
    "reweighted": "Paper's recipe: reweighted L1",
    "l1": "Paper's recipe: L1",
}
SIZES = (100, 500, 1000, 5000, 20000)
TEST_LETTERS = 4000
SLOW_SPLITS = 2  # For the other methods at the largest size, where they take most of the time.
PUBLISHED_USPS = {RECIPES["bayes"]: "1.10", RECIPES["reweighted"]: "1.64", RECIPES["l1"]: "1.64"}
PUBLISHED_LETTERS = [
    ["Published: SBSC", 51.69, 72.73, 78.58, 85.57, 87.88],
    ["Published: reweighted L1", 30.21, 63.54, 71.11, 84.89, 87.63],
    ["Published: L1", 44.0, 63.7, 69.5, 78.9, 83.3],
    ["Published: KL with backpropagation", 50.7, 69.9, 76.4, 84.2, 89.1],
]


def paper_model(coder: str, n_atoms: int = 256) -> bs.SBSCClassifier:
    return bs.SBSCClassifier(coder, n_atoms, PAPER_NOISE[coder], **PAPER_RECIPE)


def accuracies(X: Array, y: Array, splits: list[tuple[Array, Array]], n_atoms: int) -> dict:
    """Each method's accuracy in percent on each split. `n_atoms` is for the paper's recipe."""
    models = {name: paper_model(coder, n_atoms) for coder, name in RECIPES.items()}
    results = defaultdict(list)
    for number, (train, test) in enumerate(splits):
        others = (
            {**models, SVM: SVC(C=10)} if len(train) < SIZES[-1] or number < SLOW_SPLITS else {}
        )
        for name, model in {DEFAULTS: bs.SBSCClassifier(), **others}.items():
            results[name].append(100 * model.fit(X[train], y[train]).score(X[test], y[test]))
    return {name: np.array(values) for name, values in results.items()}


def shuffled(n: int, n_train: int, n_test: int, count: int) -> list[tuple[Array, Array]]:
    orders = (np.random.default_rng(seed).permutation(n) for seed in range(count))
    return [(order[:n_train], order[n_train:][:n_test]) for order in orders]


def mean_and_error(values: Array) -> str:
    return f"{values.mean():.2f} ± {values.std(ddof=1) / np.sqrt(len(values)):.2f}"


def calibration_error(probabilities: Array, y: Array, n_bins: int = 15) -> float:
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    bins = np.minimum((confidence * n_bins).astype(int), n_bins - 1)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(y)


def table_one(X: Array, y: Array) -> str:
    standard = accuracies(X, y, [np.split(np.arange(len(y)), [7291])], 256)
    mixed = accuracies(X, y, shuffled(len(y), 7291, 2007, 5), 256)
    rows = [
        [
            name,
            f"{100 - standard[name][0]:.2f}",
            mean_and_error(100 - mixed[name]),
            PUBLISHED_USPS.get(name, ""),
        ]
        for name in standard
    ]
    header = ["USPS error, %", "Standard split", "5 shuffled 7291/2007 splits", "Published"]
    return (
        "**Table I.** ± is a standard error over splits. The paper does not say which split it "
        "used, and the standard test set is the harder one. It also quotes Mairal et al. on raw "
        f"pixels: 4.58 unsupervised and 2.84 supervised.\n\n{table(header, rows)}"
    )


def table_two(data: Path) -> str:
    images, y = datasets.letters(data)
    X = bs.SIFTFeatures().transform(images)
    columns = [accuracies(X, y, shuffled(len(y), n, TEST_LETTERS, 10), 128) for n in SIZES]
    rows = [[name, *(f"{column[name].mean():.2f}" for column in columns)] for name in columns[0]]
    return (
        f"**Table II.** 10 random splits, each tested on {TEST_LETTERS} of the remaining letters. "
        "The paper's recipe has its 128 atoms, and our defaults have 256. At the largest size, "
        f"our defaults have all 10 splits and the other four methods the first {SLOW_SPLITS}.\n\n"
        + table(
            ["Letters accuracy, %, by training size", *map(str, SIZES)], rows + PUBLISHED_LETTERS
        )
    )


def faces(data: Path) -> str:
    images, y = datasets.faces(data)
    X, scores = bs.SIFTFeatures(grid=3).transform(images), []
    for rng in map(np.random.default_rng, range(10)):
        train = np.concatenate([rng.permutation(np.flatnonzero(y == c))[:5] for c in np.unique(y)])
        models = [model.fit(X[train], y[train]) for model in (bs.SBSCClassifier(), SVC(C=10))]
        scores.append([m.score(np.delete(X, train, 0), np.delete(y, train)) for m in models])
    ours, svm = map(mean_and_error, 100 * np.transpose(scores))
    return (
        f"**ORL faces**, `grid=3`, 5 training images a person, 10 splits: {ours}% with our "
        f"defaults, and {svm}% for the SVM."
    )


def probabilities(X: Array, y: Array, X_test: Array, y_test: Array) -> str:
    models = [bs.SBSCClassifier(random_state=seed).fit(X, y) for seed in range(5)]
    errors = ", ".join(f"{100 - 100 * model.score(X_test, y_test):.2f}" for model in models)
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
        f"**Our defaults on the standard USPS split.** Expected calibration error (15 bins) is "
        f"{error:.4f}. Seeds 0 to 4 give errors of {errors}%. With one digit left out of training, "
        f"`novelty_score` finds it with an AUC of {np.mean(areas):.3f} on average and "
        f"{min(areas):.3f} at worst.\n\n![Confusion matrix and atoms](figures/sbsc-usps.png)"
    )


def claims(X: Array, y: Array, X_test: Array, y_test: Array) -> str:
    models = {coder: paper_model(coder).fit(X, y) for coder in ("l1", "reweighted", "bayes")}
    coders = [(RECIPES[coder], model) for coder, model in models.items()]
    # The paper's figures code its baselines in one dictionary for all classes.
    for name, coder in (
        ("One dictionary: reweighted L1", "reweighted"),
        ("One dictionary: L1", "l1"),
    ):
        coders.insert(
            0, (name, bs.SparseDictionary(coder, noise=PAPER_NOISE[coder], max_iter=10).fit(X))
        )
    coders.append((DEFAULTS, bs.SBSCClassifier().fit(X, y)))
    rows = [[name, *code_statistics(model, X_test, y_test)] for name, model in coders]
    seconds = {coder: timed(partial(m.predict, X_test), 3)[0] for coder, m in models.items()}
    figure, axes = plt.subplots(3, 2, figsize=(12, 7.5), layout="constrained")
    for (name, model), (left, right) in zip([*coders[:2], coders[4]], axes, strict=True):
        bs.plot.class_mean_codes(model, X_test, y_test, classes=[0, 6], ax=left).set_title(name)
        bs.plot.similar_codes(model, X_test[y_test == 6], ax=right)
    save(figure, "sbsc-codes")
    header = ["Coder", "Cosine of neighbours' codes", "Non-zeros"]
    return (
        "**Similar images, similar codes.** Each USPS test image is paired with the nearest other "
        f"test image of its digit.\n\n{table(header, rows)}\n\n"
        "![The paper's Figures 5 (left) and 6 (right)](figures/sbsc-codes.png)\n\n"
        f"**Coding speed.** Reweighted L1 takes {seconds['reweighted'] / seconds['bayes']:.1f} "
        "times as long as SBSC to code the test set in every class, with each of its ten rounds "
        "started from the last. With SPAMS, the paper's solver, it takes "
        f"{ratio_on_spams(models['bayes'], models['reweighted'], X_test[:300]):.1f} times as long. "
        "Ten rounds cost less than ten times one, because their codes are far sparser."
    )


def ratio_on_spams(bayes: bs.SBSCClassifier, reweighted: bs.SBSCClassifier, X: Array) -> float:
    def once() -> None:
        for atoms, rates in zip(bayes.dictionaries_, bayes.rates_, strict=True):
            spams_sbsc.weighted_lasso(X, atoms, 2 * bayes.noise_ * rates)

    def ten_rounds() -> None:
        for book in reweighted.codebooks_:
            atoms, codes = book.atoms[book.usable, :-1], np.zeros(1)
            for _ in range(10):
                codes = spams_sbsc.weighted_lasso(X, atoms, 0.01 / (0.05 + abs(codes))).toarray()

    return timed(ten_rounds, 3)[0] / timed(once, 3)[0]


def code_statistics(
    model: bs.SBSCClassifier | bs.SparseDictionary, X: Array, y: Array
) -> list[str]:
    cosines, counts = [], []
    for digit in np.unique(y):
        own = X[y == digit]
        codes = model.encode(own, digit) if hasattr(model, "encode") else model.transform(own)
        codes /= np.linalg.norm(codes, axis=1, keepdims=True)
        nearest = np.argmax(own @ own.T - 2 * np.eye(len(own)), axis=1)
        cosines.extend(np.sum(codes * codes[nearest], axis=1))
        counts.extend(np.count_nonzero(codes, axis=1))
    return [f"{np.mean(cosines):.2f}", f"{np.mean(counts):.1f}"]


def save(figure: plt.Figure, name: str) -> None:
    FIGURES.mkdir(exist_ok=True)
    draft = FIGURES / f"{name}.draft"
    figure.savefig(draft, format="png", dpi=80)
    draft.replace(FIGURES / f"{name}.png")
    plt.close(figure)


def run(data: Path) -> str:
    (images, y), (test_images, y_test) = (datasets.usps(data, part) for part in ("train", "test"))
    X, X_test = map(bs.SIFTFeatures().transform, (images, test_images))
    parts = [
        table_one(np.vstack([X, X_test]), np.append(y, y_test)),
        table_two(data),
        faces(data),
        probabilities(X, y, X_test, y_test),
        claims(X, y, X_test, y_test),
        "Every method has the same SIFT features. [SBSC](sbsc.md#where-we-differ-from-the-paper) "
        "says where we differ from the paper, and why.",
    ]
    return "\n\n".join(parts)
