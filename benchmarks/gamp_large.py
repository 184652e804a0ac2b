"""The GAMP paper's text experiment, on a synthetic matrix of RCV1's shape."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

import bayes_sparse as bs
from benchmarks.harness import table, timed, with_peak_memory

ROWS, TEST_ROWS, COLUMNS, DENSITY = 677_399, 20_242, 47_236, 0.0016
FOLDS, PENALTIES = 2, np.logspace(-2, 2, 10)
PAPER = {
    "Bernoulli-Gaussian, probit, EM": {"tuning": "em"},
    "Bernoulli-Gaussian, hinge, EM": {"tuning": "em", "likelihood": "hinge"},
    "max-sum ℓ1 logistic, EM": {"tuning": "em", "mode": "max-sum"},
    "max-sum ℓ1 logistic, cross-validated": {"tuning": "cv", "mode": "max-sum"},
}
# Max-sum stops where liblinear's default tolerance roughly does, not at our default of 1e-6.
MAX_SUM = {"prior": "laplace", "likelihood": "logistic", "tol": 3e-3}


def documents(rows: int, seed: int) -> tuple[Any, np.ndarray]:
    """Unit-norm TF-IDF rows of Zipf words drawn from 100 topics, and noisy linear labels."""
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed)
    frequency = 1 / (np.arange(COLUMNS) + 10.0)
    frequency /= frequency.sum()
    word_of_rank = shared.permutation(COLUMNS)
    idf = np.empty(COLUMNS)
    idf[word_of_rank] = 1 - np.log(1 - np.exp(-DENSITY * COLUMNS * frequency))
    w = shared.normal(size=COLUMNS) * (shared.random(COLUMNS) < 0.1)
    blocks = []
    for part in np.array_split(np.arange(rows), 100):
        liked = shared.random(COLUMNS) < 0.02
        topic = frequency * np.where(liked, 10, 1)
        lengths = 1 + rng.poisson(rng.gamma(4, 1.08 * DENSITY * COLUMNS / 4, len(part)))
        words = word_of_rank[rng.choice(COLUMNS, lengths.sum(), p=topic / topic.sum())]
        cells = (np.repeat(np.arange(len(part)), lengths), words)
        counts = sparse.csr_matrix((np.ones(len(words)), cells), (len(part), COLUMNS))
        counts.data = (1 + np.log(counts.data)) * idf[counts.indices]
        blocks.append(normalize(counts))
    X = sparse.vstack(blocks, "csr")[rng.permutation(rows)]
    return X, np.where(X @ w + 0.02 * rng.normal(size=rows) > 0, 1, -1)


def liblinear(X: Any, y: np.ndarray, test: tuple[Any, np.ndarray]) -> tuple[float, ...]:
    """Accuracy, density, and total and post-tuning seconds. Converting X is not charged."""
    from liblinear.liblinearutil import problem, train

    def fit(converted: Any, C: float) -> np.ndarray:
        w, _ = train(converted, f"-s 6 -c {C} -q").get_decfun()
        return np.pad(w, (0, COLUMNS - len(w)))

    total, right = 0.0, np.zeros(len(PENALTIES))
    for fold in range(FOLDS):
        held = np.arange(len(y)) % FOLDS == fold
        converted, X_held = problem(y[~held], X[~held]), X[held]
        for k, C in enumerate(PENALTIES):
            seconds, w = timed(lambda C=C, converted=converted: fit(converted, C))
            total, right[k] = total + seconds, right[k] + np.sum((X_held @ w) * y[held] > 0)
    converted = problem(y, X)
    seconds, w = timed(lambda: fit(converted, PENALTIES[right.argmax()]))
    return np.mean((test[0] @ w) * test[1] > 0), np.mean(w != 0), total + seconds, seconds


def gamp(X: Any, y: np.ndarray, test: tuple[Any, np.ndarray], options: dict) -> tuple[float, ...]:
    options = options | (MAX_SUM if "mode" in options else {})
    total, model = timed(lambda: bs.GAMPClassifier(**options).fit(X, y))
    seconds, again = timed(lambda: bs.GAMPClassifier(**options | {"prior": model.prior_}).fit(X, y))
    if not (model.converged_ and again.converged_):
        raise RuntimeError(f"GAMP did not converge with {options}")
    return model.score(*test), model.get_support().mean(), total, seconds


def iteration_cost(X: Any, y: np.ndarray) -> float:
    """One iteration's time over that of SciPy's X @ w plus X.T @ s."""
    model = bs.GAMPClassifier(bs.models.BernoulliGaussian(0.1, 50.0))
    (short, few), (long, many) = (
        timed(lambda tol=tol: model.set_params(tol=tol).fit(X, y).n_iter_) for tol in (3, 0.03)
    )
    w, s = np.ones(X.shape[1]), np.ones(X.shape[0])
    return (long - short) / (many - few) / timed(lambda: (X @ w, X.T @ s), repeats=5)[0]


def default_fit(X: Any, y: np.ndarray, n_jobs: int) -> tuple[float, float, Any]:
    memory, (seconds, model) = with_peak_memory(
        lambda: timed(lambda: bs.GAMPClassifier(n_jobs=n_jobs).fit(X, y))
    )
    return seconds, memory, model


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    (X, y), test = documents(ROWS, seed=1), documents(TEST_ROWS, seed=2)
    tenth = X[: ROWS // 10], y[: ROWS // 10]
    for options in ({}, *PAPER.values()):  # Loads the compiled kernels.
        bs.GAMPClassifier(**options | (MAX_SUM if "mode" in options else {}), max_iter=1).fit(
            X[:99], y[:99]
        )
    bs.GAMPClassifier(max_iter=1, calibrate=False).fit(*tenth)
    results = {"liblinear, ℓ1 logistic, cross-validated": liblinear(X, y, test)}
    results |= {name: gamp(X, y, test, o) for name, o in ({"Our default": {}} | PAPER).items()}
    peer = next(iter(results.values()))[2]
    rows = [
        [
            name,
            f"{accuracy:.2%}",
            f"{density:.1%}",
            f"{total:.1f}",
            f"{after:.1f}",
            f"{peer / total:.1f}×",
        ]
        for name, (accuracy, density, total, after) in results.items()
    ]
    small, one, two = default_fit(*tenth, 1), default_fit(X, y, 1), default_fit(X, y, 2)
    size = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes
    same = np.array_equal(one[2].coef_, two[2].coef_)
    return "\n".join(
        [
            table(
                ["Classifier", "Accuracy", "Density", "Total, s", "Post-tuning, s", "Speed-up"],
                rows,
            ),
            "",
            f"- The matrix is {X.nnz / ROWS / COLUMNS:.2%} non-zero, in {size / 2**20:.0f} MiB."
            f" The default fit's peak memory, matrix included: {1 + one[1] / size:.2f} times that.",
            f"- An iteration costs {iteration_cost(X, y):.1f} times SciPy's `X @ w`, `X.T @ s`.",
            f"- Ten times the rows takes {one[0] / small[0]:.1f} times the time and "
            f"{one[1] / small[1]:.1f} times the extra memory.",
            f"- Two threads are {one[0] / two[0]:.2f} times as fast as one, with "
            f"{'identical' if same else 'different'} coefficients.",
        ]
    )
