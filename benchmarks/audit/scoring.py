"""Fitting one case with the defaults, and measuring the fit against the truth."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score

import bayes_sparse as bs
from benchmarks.audit.case import Array, Case
from benchmarks.audit.effects import standardised

FDR = 0.1
SURE = 0.99
STRONG_LOG_EVIDENCE = 30.0  # For one column, an effect of about 8 standard errors.
PROXY_CORRELATION = 0.9
BANDS = (0.1, 0.3, 0.5, 0.7, 0.9)  # The edges of the bands of stated inclusion.


@dataclass
class Score:
    """What one fit did. `error` is set if it raised, or ran past the cap on time."""

    number: int
    description: str
    error: str = ""
    engine: str = ""
    seconds: float = 0.0  # Of the processor, in `fit`.
    warnings: list[str] = field(default_factory=list)  # From `fit`, and from reading the features.
    prediction_warnings: list[str] = field(default_factory=list)
    n_active: int = 0
    n_by_threshold: int = 0
    n_selected: int = 0  # At the false discovery rate FDR.
    n_false: int = 0
    n_sure_and_false: int = 0
    n_sets: int = 0
    n_empty_sets: int = 0
    n_strong: int = 0
    n_missed: int = 0
    losses: dict[str, float] = field(default_factory=dict)
    coverage: float | None = None
    is_coarse: bool = False
    is_exact: bool = False  # Sampled to convergence.
    average_precision: float | None = None
    # For each band: its features, the sum of their probabilities, and how many are true.
    bands: list[list[float]] = field(default_factory=list)


@contextmanager
def noting(messages: list[str]) -> Iterator[None]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    ours = [each for each in caught if not each.category.__module__.startswith("sklearn")]
    messages.extend(dict.fromkeys(str(each.message) for each in ours))


def score_case(number: int, case: Case) -> Score:
    score = Score(number, case.description, n_active=len(case.effects.active))
    try:
        _measure(case, score)
    except Exception as error:  # Every case is valid input, so any error is a finding.
        score.error = f"{type(error).__name__}: {error}"
    return score


def _measure(case: Case, score: Score) -> None:
    outcome, n = case.outcome, case.columns.n_train
    model = getattr(bs, outcome.estimator)(**outcome.options)
    train, test = (
        {name: values[rows] for name, values in outcome.by_row.items()}
        for rows in (slice(n), slice(n, None))
    )
    if outcome.kinship is not None:
        train["kinship"], test["kinship"] = outcome.kinship[:n, :n], outcome.kinship[n:, :n]
    with noting(score.warnings):
        start = time.process_time()
        model.fit(case.X_train, outcome.y[:n], sample_weight=case.sample_weight, **train)
        score.seconds = time.process_time() - start
        inclusion = score_selection(score, model, case.effects.active)
    strong = strong_features(case)
    score.n_strong = len(strong)
    score.n_missed = sum(bool(inclusion[_proxies(case, j)].sum() < 0.5) for j in strong)
    with noting(score.prediction_warnings), np.errstate(all="ignore"):
        score.losses = outcome.losses(model, case.X_test, test)
        if outcome.has_intervals:
            low, high = model.predict_interval(case.X_test, **test).T
            score.coverage = float(np.mean((low <= outcome.y[n:]) & (outcome.y[n:] <= high)))
            score.is_coarse = outcome.is_coarse


def score_selection(score: Score, model: Any, active: Array) -> Array:
    """Fill in how the list of features fared, and return the inclusion probabilities."""
    model.summary()
    score.n_by_threshold = int(model.get_support().sum())
    selected, sets = model.set_params(fdr=FDR).get_support(), model.credible_sets_
    score.engine = str(np.ravel(model.engine_)[0])
    inclusion = np.atleast_2d(model.inclusion_probability_).max(axis=0)
    is_false = ~np.isin(np.arange(len(inclusion)), active)
    score.n_selected, score.n_false = int(selected.sum()), int((selected & is_false).sum())
    score.n_sure_and_false = int((is_false & (inclusion >= SURE)).sum())
    score.n_sets, score.n_empty_sets = len(sets), sum(bool(is_false[s].all()) for s in sets)
    score.is_exact = score.engine == "gibbs" and bool(model.converged_)
    if score.n_active:
        score.average_precision = float(average_precision_score(~is_false, inclusion))
    sums = (np.histogram(inclusion, BANDS, weights=x)[0] for x in (None, inclusion, 1.0 - is_false))
    score.bands = np.column_stack([*sums]).tolist()
    return inclusion


def strong_features(case: Case) -> list[int]:
    """The effects that no sound method misses.

    Each has overwhelming evidence given the other true features, and the rows are enough to find
    that many features among the rest (twice the 2k log p of Wainwright 2009).
    """
    columns, outcome, active = case.columns, case.outcome, case.effects.active
    n = columns.n_train
    if min(n, outcome.useful_rows) < 4 * len(active) * np.log(columns.n_features):
        return []

    def squared_errors(k: int, signal: Array, precision: Array) -> float:
        others = np.column_stack([np.sqrt(precision), np.delete(signal, k, axis=1)])
        return np.sum((signal[:, k] - others @ np.linalg.lstsq(others, signal[:, k])[0]) ** 2)

    strong = []
    for k, j in enumerate(active):
        by_score = zip(outcome.signal[:, :n], outcome.precision[:, :n], strict=True)
        chi_square = max(squared_errors(k, *each) for each in by_score)
        size = np.sum(columns.feature == j) * len(outcome.signal)
        if chi_square - size * np.log1p(chi_square / size) >= 2 * STRONG_LOG_EVIDENCE:
            strong.append(int(j))
    return strong


def _proxies(case: Case, j: int) -> Array:
    """A feature, and those so like it that they may fairly share its probability."""
    columns = case.columns
    if columns.table is not None:
        return np.array([j])
    Z = standardised(columns.numbers, columns.n_train)[: columns.n_train]
    return np.flatnonzero(np.abs(Z[:, j] @ Z) / len(Z) >= PROXY_CORRELATION)
