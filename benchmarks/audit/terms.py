"""Models with a further term: intercepts or slopes for groups of rows, curves, or pairs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from benchmarks.audit.case import Array, Columns, Effects, Outcome
from benchmarks.audit.columns import log_uniform
from benchmarks.audit.effects import standardised

Model = Callable[[Generator, Columns, Effects], Outcome]
BENDS = [np.abs, np.sin, np.cos, lambda z: np.tanh(3 * z), lambda z: np.exp(-(z**2))]
MOST_CURVES, FEWEST_VALUES = 12, 3
LARGEST_PART = 10.0  # In deviations. A rare value of a sparse column would overflow a count.


def grouped(
    rng: Generator,
    columns: Columns,
    effects: Effects,
    models: Sequence[Model],
    is_nested: bool = False,
    has_slopes: bool = False,
) -> Outcome:
    """Half of the held-out rows are of new groups. Half of the noise is constant within groups."""
    X, n = columns.numbers, columns.n_train
    count = max(5, round(n / log_uniform(rng, 4, 30)))
    groups = np.append(np.arange(n) % count, rng.integers(2 * count, size=len(X) - n))
    groups[groups >= count] = count + np.arange(np.sum(groups >= count))
    if columns.table is None:
        noise = np.setdiff1d(np.arange(X.shape[1]), effects.active)[::2]
        X[:, noise] = X[np.ix_(groups % len(X), noise)]
    scale = log_uniform(rng, 0.2, 1.5)
    shifts = scale * rng.standard_normal(groups.max() + 1)[groups]
    options, extras = {}, ", numbered within others" * is_nested
    if has_slopes:  # On a column that varies within the most groups.
        order = np.argsort(groups[:n], kind="stable")
        changes = np.diff(X[order], axis=0)[np.diff(groups[order]) == 0] != 0
        j = np.argmax(changes.sum(axis=0) * _is_number(columns))
        slopes = log_uniform(rng, 0.2, 0.8) * rng.standard_normal(groups.max() + 1)[groups]
        shifts += slopes * standardised(X[:, j], n).clip(-LARGEST_PART, LARGEST_PART)
        options, extras = {"slopes": [int(columns.feature[j])]}, ", and slopes"
    with_shifts = replace(effects, parts=np.column_stack([effects.parts, shifts]))
    outcome = models[rng.integers(len(models))](rng, columns, with_shifts)
    return replace(
        outcome,
        description=f"{outcome.description}; {count} intercepts of scale {scale:.1f}{extras}",
        options=outcome.options | options,
        signal=outcome.signal[..., :-1],
        by_row=outcome.by_row
        | {"groups": np.column_stack(np.divmod(groups, 3)) if is_nested else groups},
        useful_rows=min(outcome.useful_rows, n) - count,
    )


def curved(rng: Generator, columns: Columns, effects: Effects, models: Sequence[Model]) -> Outcome:
    """`smooth` names some numeric features, active or not. The active ones among them bend."""
    X, n = columns.numbers, columns.n_train
    has_values = np.count_nonzero(np.diff(np.sort(X[:n], axis=0), axis=0), axis=0) + 1
    numbers = rng.permutation(columns.feature[_is_number(columns) & (has_values >= FEWEST_VALUES)])
    active = numbers[np.isin(numbers, effects.active)][: MOST_CURVES // 2]
    smooth = np.append(active, numbers[~np.isin(numbers, active)])[:MOST_CURVES]
    parts = effects.parts.copy()
    if effects.description != "a pair that cancels":
        for k in np.flatnonzero(np.isin(effects.active, active)):
            line = standardised(parts[:, k], n)
            bend = standardised(BENDS[rng.integers(len(BENDS))](line), n)
            angle = rng.uniform(0, np.pi / 2)
            parts[:, k] = parts[:n, k].std() * (np.cos(angle) * line + np.sin(angle) * bend)
    outcome = models[rng.integers(len(models))](rng, columns, replace(effects, parts=parts))
    return replace(
        outcome,
        description=f"{outcome.description}; {len(smooth)} curves",
        options=outcome.options | {"smooth": sorted(smooth.tolist()) or None},
    )


def paired(rng: Generator, columns: Columns, effects: Effects, models: Sequence[Model]) -> Outcome:
    """All pairs are searched. In half of the cases, two active features do interact."""
    n, product = columns.n_train, np.zeros(len(effects.parts))
    if len(effects.active) > 1 and rng.random() < 0.5:
        product = standardised(effects.parts[:, :2].prod(axis=1), n) * rng.uniform(0.2, 0.7)
    with_product = replace(effects, parts=np.column_stack([effects.parts, product]))
    outcome = models[rng.integers(len(models))](rng, columns, with_product)
    return replace(
        outcome,
        description=f"{outcome.description}; {'one' if product.any() else 'no'} interaction",
        signal=outcome.signal[..., :-1],
        options=outcome.options | {"interactions": "all"},
    )


def _is_number(columns: Columns) -> Array:
    return np.bincount(columns.feature)[columns.feature] == 1
