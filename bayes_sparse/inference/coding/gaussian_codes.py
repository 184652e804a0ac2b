"""A Gaussian q(s) for each signal's codes, given the rates and the dictionary.

    m, v  the mean and standard deviation of a code      G  the expected Gram matrix over σ²

q(s) has precision G + diag(p), the form that the best Gaussian has, and E|s| under it is exact.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from scipy.special import erf

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import stop_if_cancelled

ROUNDING = 1e-13  # Relative error of a bound.
_HALVINGS = 20


@dataclass(frozen=True)
class Batch:
    """Signals that share a dictionary. `gram` and `blur` have one matrix for each, or one for all.

    `blur` is the part of `gram` that comes from the uncertainty of the atoms.
    """

    signals: Array  # (n_signals, n_features)
    precision: Array  # (n_signals, n_features)
    atoms: Array  # (n_atoms, n_features)
    gram: Array
    blur: Array | None

    def rows(self, at: Array) -> "Batch":
        if len(self.gram) == 1:
            return Batch(self.signals[at], self.precision[at], self.atoms, self.gram, self.blur)
        blur = None if self.blur is None else self.blur[at]
        return Batch(self.signals[at], self.precision[at], self.atoms, self.gram[at], blur)

    def misfit(self, codes: Array) -> tuple[Array, Array]:
        """The expected squared error in units of the noise, and minus half its gradient."""
        residual = self.signals - codes @ self.atoms
        weighted = residual * self.precision
        misfit, slope = np.sum(weighted * residual, axis=1), weighted @ self.atoms.T
        if self.blur is None:
            return misfit, slope
        blurred = (self.blur @ codes[..., None])[..., 0]
        return misfit + np.sum(blurred * codes, axis=1), slope - blurred


class Codes(NamedTuple):
    """q(s), with its terms of the bound. Every field has a row for each signal."""

    mean: Array
    variance: Array
    sites: Array  # p
    size: Array  # E|s|
    misfit: Array  # At the mean.
    fit: Array  # Expected log likelihood plus entropy, less the likelihood's normaliser.
    covariance: Array  # Kept only if the atoms are uncertain; otherwise empty.

    @property
    def informed(self) -> Array:
        """The share of each code's precision that comes from the data."""
        return np.maximum(1 - self.sites * self.variance, 0)

    @property
    def expected_sign(self) -> Array:
        return _expected_sign(self.mean, self.variance)


def inverse_roots(gram: Array, sites: Array) -> Array:
    """For each signal, the triangular R whose RᵀR is the covariance."""
    precision = gram + np.zeros((len(sites), 1, 1))
    np.einsum("ijj->ij", precision)[:] += sites
    roots = np.linalg.cholesky(precision)
    for root in roots:
        root[:] = dtrtri(root.T)[0].T
    return roots


def gaussian(batch: Batch, mean: Array, gradient: Array, sites: Array) -> Codes:
    """The Gaussian with these sites, centred one Newton step from `mean`."""
    roots = inverse_roots(batch.gram, sites)
    mean = mean + ((roots @ gradient[..., None]).mT @ roots)[:, 0]
    variance = np.einsum("ijk,ijk->ik", roots, roots)
    size = _size_from_spread(mean, variance) + mean * _expected_sign(mean, variance)
    # tr(GΣ) = n_atoms − Σ p v², and its first term cancels against the entropy.
    spread = (np.sum(sites * variance, axis=1) + mean.shape[1] * np.log(2 * np.pi)) / 2
    misfit = batch.misfit(mean)[0]
    fit = spread - misfit / 2 + np.log(np.einsum("ijj->ij", roots)).sum(axis=1)
    covariance = np.empty((len(mean), 0, 0)) if batch.blur is None else roots.mT @ roots
    return Codes(mean, variance, sites, size, misfit, fit, covariance)


def carried_over(batch: Batch, q: Codes, rates: Array) -> Codes:
    """q's sites under another noise or dictionary, with the means moved to suit."""
    return gaussian(batch, q.mean, batch.misfit(q.mean)[1] - rates * q.expected_sign, q.sites)


def improved(batch: Batch, old: Codes, rates: Array) -> tuple[Codes, float]:
    """Raise each signal's bound by a natural-gradient step, halved until it is an ascent.

    Also returns how far q was from stationary, in its own standard deviations.
    """
    gradient = batch.misfit(old.mean)[1] - rates * old.expected_sign
    best_sites = rates * _size_from_spread(old.mean, old.variance) / old.variance
    site_step = np.maximum(best_sites, 1e-12 * np.einsum("ijj->ij", batch.gram)) - old.sites
    distance = np.maximum(np.abs(site_step) * old.variance, np.abs(gradient) * old.variance**0.5)
    slack = ROUNDING * (np.abs(old.fit) + rates.shape[1])
    to_beat = old.fit - np.sum(old.size * rates, axis=1) - slack
    new, waiting = Codes(*(field.copy() for field in old)), np.arange(len(rates))
    for length in 0.5 ** np.arange(_HALVINGS):
        stop_if_cancelled()
        sites = old.sites[waiting] + length * site_step[waiting]
        trial = gaussian(batch.rows(waiting), old.mean[waiting], length * gradient[waiting], sites)
        rose = trial.fit - np.sum(trial.size * rates[waiting], axis=1) >= to_beat[waiting]
        for field, values in zip(new, trial, strict=True):
            field[waiting[rose]] = values[rose]
        waiting = waiting[~rose]
        if len(waiting) == 0:
            break
    return new, distance.max()


def _expected_sign(mean: Array, variance: Array) -> Array:
    return erf(mean / np.sqrt(2 * variance))


def _size_from_spread(mean: Array, variance: Array) -> Array:
    """E|s| − m·E[sign s]."""
    return np.sqrt(2 / np.pi * variance) * np.exp(-(mean**2) / (2 * variance))
