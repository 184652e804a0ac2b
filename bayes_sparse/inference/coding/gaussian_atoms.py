"""A Gaussian q(D) for dictionaries that are left open, given the codes."""

from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.inference.coding.dictionary_learning import searched_atoms
from bayes_sparse.inference.coding.gaussian_codes import Codes
from bayes_sparse.structure.coding import CodingStructure


class Atoms(NamedTuple):
    """Features are independent, and within a feature the atoms are correlated."""

    mean: Array  # (n_dictionaries, n_atoms, n_features)
    covariance: Array | None  # (n_dictionaries, n_features, n_atoms, n_atoms); None if known

    @property
    def variance(self) -> Array:
        assert self.covariance is not None
        return np.einsum("gfjj->gjf", self.covariance)

    def scaled(self, factors: Array) -> "Atoms":
        """With each atom times its entry of `factors`, (n_dictionaries, n_atoms)."""
        assert self.covariance is not None
        both = factors[:, None, :, None] * factors[:, None, None]
        return Atoms(self.mean * factors[..., None], self.covariance * both)


def first_atoms(structure: CodingStructure, seed: int) -> Atoms:
    """The prior's mean if it says more than the prior's spread; otherwise a search by L1."""
    if (scale := structure.atom_scale) is None:
        return Atoms(structure.dictionaries, None)
    mean = structure.dictionaries.copy()
    signals = np.where(structure.precision > 0, structure.signals, np.nan)
    for g, atoms in enumerate(mean):
        own = signals[structure.dictionary_of == g]
        if len(own) and np.sum(atoms**2) < np.sum(scale[g] ** 2):
            lengths = np.linalg.norm(scale[g], axis=1, keepdims=True)
            atoms[:] = lengths * searched_atoms(own, len(atoms), seed)
    # As good as certain, or the first codes would shrink towards zero.
    return Atoms(mean, 1e-6 * scale.mT[..., None] ** 2 * np.eye(structure.n_atoms))


def best_atoms(structure: CodingStructure, q: Codes, noise_factor: float) -> Atoms:
    """A Bayesian regression of each feature on the codes."""
    assert structure.atom_scale is not None
    prior = structure.atom_scale.mT**-2
    precision = prior[..., None] * np.eye(structure.n_atoms)
    information = prior * structure.dictionaries.mT
    for rows in structure.batches:
        g, mean = structure.dictionary_of[rows[0]], q.mean[rows]
        weights = structure.precision[rows] / noise_factor**2
        second_moment = q.covariance[rows] + mean[:, None] * mean[..., None]
        precision[g] += np.tensordot(weights.T, second_moment, 1)
        information[g] += (weights * structure.signals[rows]).T @ mean
    covariance = np.linalg.inv(precision)
    return Atoms((covariance @ information[..., None])[..., 0].mT, covariance)


def divergence(structure: CodingStructure, atoms: Atoms) -> float:
    """KL(q(D) ‖ p(D))."""
    if (scale := structure.atom_scale) is None or atoms.covariance is None:
        return 0.0
    spread = ((atoms.mean - structure.dictionaries) ** 2 + atoms.variance) / scale**2
    log_determinant = np.linalg.slogdet(atoms.covariance)[1].sum()
    return float(np.sum(spread - 1 + 2 * np.log(scale)) - log_determinant) / 2


def best_lengths(
    structure: CodingStructure, atoms: Atoms, alpha: Array, beta_rates: Array
) -> Array:
    """The best factor by which to stretch each atom and its rates, and shrink its codes.

    The likelihood does not notice that move, so EM alone would make it only very slowly.
    """
    assert structure.atom_scale is not None
    uses = np.zeros((len(atoms.mean), len(alpha)))
    np.add.at(uses, (structure.dictionary_of, structure.classes), 1.0)
    uses /= np.maximum(structure.class_sizes.T, 1)
    prior = structure.atom_scale**-2
    square = np.sum(prior * (atoms.mean**2 + atoms.variance), axis=2)
    linear = uses @ beta_rates - np.sum(prior * atoms.mean * structure.dictionaries, axis=2)
    constant = atoms.mean.shape[2] + uses @ alpha
    return 2 * constant / (linear + np.sqrt(linear**2 + 4 * square * constant))
