"""Whether z-scores agree with a correlation matrix, which often comes from other people.

Each z-score is predicted from the others (Zou and others 2022). What all of them miss their
predictions by is taken for the matrix's own error, and the matrix is shrunk to allow for it. One
that misses by far more is named, since the fit must explain it by two effects that cancel.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt

SHRINKAGES = np.geomspace(1e-8, 0.5, 40)  # Shares of the identity matrix.
MEDIAN_MISS = ndtri(0.75)  # Of a standard Normal's size.
MEDIAN_ERROR = 1.17  # Of that median, as a share of itself, over the root of the count.
WELL_PREDICTED = 0.25  # With more of its variance left, a variant's own effect can explain a miss.
FALSE_ALARMS = 0.001  # The chance that some variant is named although all agree.
POOR_MATCH = 0.2  # A shrinkage that a panel of another ancestry, or of a few dozen people, needs.
ROUNDING = 0.005  # Of a z-score given to two decimals. Predictions from near-copies magnify it.
NAMED = 10


@dataclass(frozen=True)
class Agreement:
    """The correlations to fit by. Those of a variant that is left out are all 0."""

    correlation: Array
    with_y: Array
    doubts: tuple[Doubt, ...]


def agreement(matrix: Array, with_y: Array, n: int, names: pd.Index | None) -> Agreement:
    """`with_y` holds each variant's correlation with the trait."""
    z, is_kept, doubts = with_y * np.sqrt(n - 1), np.ones(len(with_y), bool), []
    error, share, strays = _examined(matrix, z, n)
    if error > POOR_MATCH:
        finding = (
            "The z-scores fit the correlation matrix badly throughout, so the sets may be false."
        )
        remedy = (
            "Check that both list the same variants in the same order, for the same alleles, and "
            "that the matrix comes from people of the study's ancestry."
        )
        doubts.append(Doubt("poor-panel", finding, remedy))
    if strays:
        outcome = "They were kept, since effects that cancel look the same, so sets may be false."
        if share > SHRINKAGES[0]:  # The matrix cannot be the study's own.
            is_kept[list(strays)], outcome = False, "They were left out of the fit."
            share = _examined(matrix[np.ix_(is_kept, is_kept)], z[is_kept], n)[1]
        told = [
            f"{j if names is None else names[j]!r} has z = {z[j]:.1f}, and the others predict "
            f"{predicted:.1f}"
            for j, predicted in list(strays.items())[:NAMED]
        ] + [f"and {len(strays) - NAMED} more"] * (len(strays) > NAMED)
        finding = (
            "Some z-scores disagree with the correlation matrix: variant {variants}. {outcome}"
        )
        remedy = "A flipped allele is the usual cause. Correct the signs, and fit again."
        facts = {"variants": "; ".join(told), "outcome": outcome}
        doubts.append(Doubt("stray-variants", finding, remedy, facts))
    shrunk = (1 - share) * matrix + share * np.eye(len(z))
    return Agreement(shrunk * np.outer(is_kept, is_kept), with_y * is_kept, tuple(doubts))


def _examined(matrix: Array, z: Array, n: int) -> tuple[float, float, dict[int, float]]:
    """The shrinkage that the misses call for, that which the fit needs, and the strays."""
    values, vectors = linalg.eigh(matrix, driver="evd")
    inverses = 1 / (np.outer(1 - SHRINKAGES, np.maximum(values, 0)) + SHRINKAGES[:, None])
    is_judged = vectors**2 @ inverses[0] > 1 / WELL_PREDICTED
    k = _first([_misses_are_usual(z, vectors, each, is_judged) for each in inverses])
    # With less than this, the variants together would explain more than all of the trait.
    needed = max(k, _first(inverses @ (z @ vectors) ** 2 < n - 1))
    return SHRINKAGES[k], SHRINKAGES[needed], _strays(z, (vectors * inverses[k]) @ vectors.T)


def _first(is_enough: ArrayLike) -> int:
    return int(np.append(is_enough, True).argmax().clip(max=len(SHRINKAGES) - 1))


def _misses_are_usual(z: Array, vectors: Array, inverses: Array, is_judged: Array) -> bool:
    """Without the worst variant, under the precision that has these eigenvalues."""
    diagonal, effect = vectors**2 @ inverses, vectors @ (inverses * (z @ vectors))
    worst = np.argmax(effect**2 / diagonal)
    others = is_judged & (np.arange(len(z)) != worst)
    if not others.any():
        return True
    row = vectors[others] @ (inverses * vectors[worst]) / diagonal[worst]
    spread = np.sqrt(diagonal[others] - row**2 * diagonal[worst])
    median = np.median(np.abs(effect[others] - row * effect[worst]) / spread)
    return bool(median < MEDIAN_MISS * (1 + 3 * MEDIAN_ERROR / np.sqrt(others.sum())))


def _strays(z: Array, precision: Array) -> dict[int, float]:
    """With their predictions. The worst is set aside first, since it spoils its neighbours' too."""
    chance, strays = -ndtri(FALSE_ALARMS / 2 / len(z)), {}
    left = np.arange(len(z))
    while len(left) > 1:
        effect, spread = precision @ z[left], np.sqrt(precision.diagonal())
        error = np.hypot(spread, ROUNDING * np.linalg.norm(precision, axis=1))
        # The effect that would explain a miss. A lone real one is about its own z-score.
        is_stray = np.abs(effect) > 2 * np.abs(z[left]) + chance * error
        if not is_stray.any():
            break
        j = int(np.argmax(np.abs(effect) / spread * is_stray))
        strays[int(left[j])] = float(z[left[j]] - effect[j] / spread[j] ** 2)
        is_kept = np.arange(len(left)) != j
        precision = precision - np.outer(precision[j], precision[j] / precision[j, j])
        precision, left = precision[np.ix_(is_kept, is_kept)], left[is_kept]
    return strays
