"""A case from its seed and its number."""

import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse
from scipy.special import expit

from benchmarks.audit.case import Array, Case, Columns
from benchmarks.audit.columns import draw_columns
from benchmarks.audit.effects import draw_effects, standardised
from benchmarks.audit.models import MODELS


def model_of(seed: int, number: int) -> str:
    """The winner of a race, so that a new model takes over some cases and changes no other."""

    def arrival(name: str) -> float:
        rng = np.random.default_rng([seed, number, zlib.crc32(name.encode())])
        return rng.exponential() / MODELS[name][1]

    return min(MODELS, key=arrival)


def draw_case(seed: int, number: int, data: Path | None) -> Case | None:
    """None if the case needs real columns and there is no data folder."""
    rng = np.random.default_rng([seed, number])
    if (columns := draw_columns(rng, data)) is None:
        return None
    effects = draw_effects(rng, columns)
    outcome = MODELS[model_of(seed, number)][0](rng, columns, effects)
    needs_memory = any(map(outcome.options.get, ("smooth", "slopes", "interactions")))
    needs_memory |= outcome.kinship is not None
    storage, X_train, X_test = _stored(rng, columns, needs_memory)
    weighting, weight = _weights(rng, columns)
    if weight is not None:
        if outcome.description.startswith("matched"):  # A weight is then a whole set's.
            weight = weight[outcome.by_row["groups"][: len(weight)]]
        kept = weight.mean() ** 2 / np.mean(weight**2)  # Kish's effective share of the rows.
        outcome = replace(outcome, signal=outcome.signal * kept**0.5)
    words = [columns.description, effects.description, outcome.description, storage, weighting]
    description = "; ".join(filter(None, [*words, *outcome.by_row]))
    return Case(description, columns, effects, outcome, X_train, X_test, weight)


def _stored(rng: Generator, columns: Columns, needs_memory: bool) -> tuple[str, Any, Any]:
    n, X = columns.n_train, columns.numbers
    if columns.table is not None:
        return "a table", columns.table[:n], columns.table[n:]
    if columns.is_sparse:
        return "sparse", sparse.csr_matrix(X[:n]), sparse.csr_matrix(X[n:])
    if rng.random() < 0.06 and not needs_memory:
        import dask.array

        return "Dask", dask.array.from_array(X[:n], chunks=(-(-n // 2), -1)), X[n:]
    return "dense", X[:n], X[n:]


def _weights(rng: Generator, columns: Columns) -> tuple[str, Array | None]:
    n = columns.n_train
    chance, weight = rng.random(), rng.uniform(0.6, 1.4, n)
    if chance < 0.015:
        return "survey weights near 1000", 1000 * weight
    if chance < 0.06:
        x = standardised(columns.numbers[:n, rng.integers(columns.numbers.shape[1])], n)
        propensity = expit(x.clip(-3, 3))
        is_treated = rng.random(n) < propensity
        return "inverse-probability weights", 1 / np.where(is_treated, propensity, 1 - propensity)
    return ("weights near 1", weight) if chance < 0.1 else ("", None)
