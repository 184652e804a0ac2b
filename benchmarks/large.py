"""The exact posterior of 200,000 × 2000, against the time of XᵀX."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bayes_sparse as bs
from bayes_sparse._runtime.arrays import Array
from benchmarks.harness import table, timed, with_peak_memory

ROWS, COLUMNS, EFFECTS = 200_000, 2000, 10
OUTCOMES = {"Amounts": bs.GAMPRegressor, "Two classes": bs.GAMPClassifier}


def problem(rows: int = ROWS) -> tuple[Array, dict[str, Array], Array]:
    """Columns in pairs correlated at 0.9, each kind of outcome, and the active columns."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, COLUMNS))
    for part in np.array_split(X, 20):
        part[:, 1::2] = 0.9 * part[:, ::2] + np.sqrt(1 - 0.9**2) * part[:, 1::2]
    active = np.sort(rng.choice(COLUMNS, EFFECTS, replace=False))
    y = X[:, active] @ rng.choice([-0.1, 0.1], EFFECTS) + rng.standard_normal(rows)
    return X, {"Amounts": y, "Two classes": y > 0}, active


def verdict(model: Any, active: Array) -> str:
    sets = model.credible_sets_
    n_true = sum(np.isin(members, active).any() for members in sets)
    return f"{model.engine_}{'' if model.converged_ else ', unconverged'}; {n_true}/{len(sets)}"


def run(data: Path) -> str:
    warnings.simplefilter("ignore")
    X, outcomes, active = problem()
    gram, rows = timed(lambda: X.T @ X)[0], []
    for name, estimator in OUTCOMES.items():
        y = outcomes[name]
        estimator().fit(X[:5000, :600], y[:5000])  # Loads the compiled kernels.
        memory, (one, model) = with_peak_memory(partial(timed, partial(estimator().fit, X, y)))
        two = timed(partial(estimator(n_jobs=2).fit, X, y))[0]
        figures = f"{one:.1f}", f"{one / gram:.2f}", f"{one / two:.2f}", f"{memory / X.nbytes:.2f}"
        rows.append([name, *figures, verdict(model, active)])
    header = ["Outcome", "Seconds", "Over XᵀX", "Gain from two threads", "Memory over X's"]
    return f"{table([*header, 'Engine; true sets'], rows)}\n\nXᵀX takes {gram:.1f} s."
