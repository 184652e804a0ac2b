"""The GAMP paper's text experiment, on a synthetic matrix of RCV1's shape."""

import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.preprocessing import normalize

import bayes_sparse as bs
from benchmarks.harness import table, timed, with_peak_memory

ROWS, TEST_ROWS, COLUMNS, DENSITY = 677_399, 20_242, 47_236, 0.0016
FOLDS, PENALTIES = 2, np.logspace(-2, 2, 10)
TUNED, CROSS_VALIDATED = '`engine="gamp"`', "Max-sum, cross-validated"
SETTINGS = {
    TUNED: {},
    "Probit, EM": {"tuning": "em"},
    "Hinge, EM": {"tuning": "em", "likelihood": "hinge"},
    "Max-sum, EM": {"tuning": "em", "mode": "max-sum"},
    CROSS_VALIDATED: {"tuning": "cv", "mode": "max-sum"},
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


class Result(NamedTuple):
    accuracy: float
    density: float
    seconds: float
    memory: float = np.nan


@cache
def corpus() -> tuple[Any, np.ndarray, tuple[Any, np.ndarray]]:
    return *documents(ROWS, seed=1), documents(TEST_ROWS, seed=2)


@cache
def liblinear() -> Result:
    """Converting X is not charged."""
    from liblinear.liblinearutil import problem, train

    X, y, test = corpus()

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
    return Result(np.mean((test[0] @ w) * test[1] > 0), np.mean(w != 0), total + seconds)


@cache
def gamp(name: str, rows: int = ROWS) -> Result:
    warnings.simplefilter("ignore")
    X, y, test = corpus()
    options = SETTINGS[name] | (MAX_SUM if "mode" in SETTINGS[name] else {})
    model = bs.GAMPClassifier(engine="gamp", **options)
    # Loads the compiled kernels.
    clone(model).set_params(tuning="em", max_iter=3).fit(X[: ROWS // 8], y[: ROWS // 8])
    fit = partial(model.fit, X[:rows] if rows < ROWS else X, y[:rows])
    memory, (seconds, _) = with_peak_memory(partial(timed, fit))
    if not model.converged_:
        raise RuntimeError(f"GAMP did not converge with {options}")
    return Result(model.score(*test), model.get_support().mean(), seconds, memory)


def run(data: Path) -> str:
    results = {"liblinear": liblinear()} | {name: gamp(name) for name in SETTINGS}
    rows = [
        [name, f"{found.accuracy:.2%}", f"{found.density:.1%}", f"{found.seconds:.1f}"]
        for name, found in results.items()
    ]
    small, whole = gamp(TUNED, rows=ROWS // 10), gamp(TUNED)
    return (
        f"{table(['Classifier', 'Accuracy', 'Selected', 'Seconds'], rows)}\n\n"
        f"Ten times the rows takes {whole.seconds / small.seconds:.1f} times the time and "
        f"{whole.memory / small.memory:.1f} times the extra memory."
    )
