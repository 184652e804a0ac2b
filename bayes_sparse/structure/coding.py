"""Gamma–Laplace coding as plain data.

rates[c, j]  ~ Gamma(alpha[c, j], beta[c, j])
codes[i, j]  ~ Laplace with rate rates[classes[i], j]
signals[i]   ~ Normal(codes[i] @ dictionaries[dictionary_of[i]], precision[i])
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from bayes_sparse._runtime.arrays import Array

# Positions are logs or logits, so nothing of interest lies beyond these.
POSITIONS = np.linspace(-30.0, 30.0, 961)


class Effects(NamedTuple):
    """The hyperparameters' log prior density, and the logs of the factors that they put on
    the noise's standard deviation, on alpha and on beta."""

    log_prior: float
    noise: float
    alpha: float
    beta: float


@dataclass(frozen=True)
class CodingStructure:
    """With `atom_scale`, the dictionaries are open: `dictionaries` is their Normal prior's mean.

    A hyperparameter is a position on the real line, with its `Effects` tabulated at `POSITIONS`.
    """

    signals: Array  # (n_signals, n_features)
    precision: Array  # (n_signals, n_features); 0 marks an entry that is missing
    dictionaries: Array  # (n_dictionaries, n_atoms, n_features)
    dictionary_of: Array  # (n_signals,)
    classes: Array  # (n_signals,)
    alpha: Array  # (n_classes, n_atoms)
    beta: Array  # (n_classes, n_atoms)
    atom_scale: Array | None = None  # (n_dictionaries, n_atoms, n_features)
    hyperparameters: Array = field(default_factory=lambda: np.zeros((0, len(POSITIONS), 4)))

    @property
    def n_atoms(self) -> int:
        return self.alpha.shape[1]

    @cached_property
    def class_sizes(self) -> Array:
        """(n_classes, 1)"""
        return np.bincount(self.classes, minlength=len(self.alpha))[:, None].astype(float)

    @cached_property
    def n_observed(self) -> int:
        return int(np.count_nonzero(self.precision))

    @cached_property
    def splines(self) -> list[CubicSpline]:
        return [CubicSpline(POSITIONS, table) for table in self.hyperparameters]

    def effects(self, position: Array) -> Effects:
        parts = (spline(at) for spline, at in zip(self.splines, position, strict=True))
        return Effects(*sum(parts, np.zeros(4)))

    def gamma_prior(self, effects: Effects) -> tuple[Array, Array]:
        return self.alpha * np.exp(effects.alpha), self.beta * np.exp(effects.beta)

    def by_class(self, values: Array) -> Array:
        """Sums over each class's signals: (n_classes, n_atoms) from (n_signals, n_atoms)."""
        sums = np.zeros(self.alpha.shape)
        np.add.at(sums, self.classes, values)
        return sums

    def gram(self, rows: Array, atoms: Array) -> Array:
        """D·diag(precision)·Dᵀ for each of these rows, or just one if they are all alike."""
        return (atoms * self.distinct_precision(rows)[:, None]) @ atoms.T

    def distinct_precision(self, rows: Array) -> Array:
        precision = self.precision[rows]
        return precision[:1] if (precision == precision[0]).all() else precision

    @cached_property
    def batches(self) -> list[Array]:
        """Rows that share a dictionary, few enough that a matrix for each takes 8 MB in all."""
        size = max(1, 2**20 // (self.n_atoms * max(self.n_atoms, self.signals.shape[1])))
        groups = (np.flatnonzero(self.dictionary_of == g) for g in range(len(self.dictionaries)))
        return [rows[at : at + size] for rows in groups for at in range(0, len(rows), size)]
