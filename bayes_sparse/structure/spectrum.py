"""Rows that a rotation has made independent, and whose noise depends on their eigenvalue."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from scipy import linalg

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.passes import is_on_device, resident
from bayes_sparse.models.component import Domain, Parameter
from bayes_sparse.models.formula import Formula, Real, formula, log
from bayes_sparse.models.likelihoods.base import Likelihood
from bayes_sparse.models.special import LOG_SQRT_2PI


@formula
def spectral_moments(d: Real, p: Real, tau_p: Real, theta: Real) -> tuple[Real, ...]:
    tau_s = 1 / (theta[0] ** 2 + d * (theta[1] ** 2 + d * theta[2] ** 2) + tau_p)
    return 0.5 * (log(tau_s) - p * p * tau_s) - LOG_SQRT_2PI, -p * tau_s, tau_s


@dataclass(frozen=True, eq=False)
class SpectralNoise(Likelihood):
    """z ~ Normal(0, scale² + linear² d + quadratic² d²).

    Engines are given a row's eigenvalue d in place of y, and minus its outcome as the offset.
    """

    scale: Parameter = None
    linear: Parameter = None
    quadratic: Parameter = 0.0
    start: dict[str, float] = field(default_factory=dict)  # Of the parameters that are free.
    domains: ClassVar = dict.fromkeys(("scale", "linear", "quadratic"), Domain.REAL)
    site_names: ClassVar = {
        "scale": "noise_floor",
        "linear": "inflation",
        "quadratic": "background",
    }
    is_quadratic: ClassVar = True

    def variance(self, d: Real) -> Real:
        return self.scale**2 + d * (self.linear**2 + d * self.quadratic**2)

    def typical_precision(self, y: Array) -> Real:
        return 1 / self.variance(float(np.median(y[y > 0])) if (y > 0).any() else 0.0)

    def sum_product(self) -> Formula:
        return spectral_moments

    def log_density(self, row: Sequence[Real], z: Sequence[Real]) -> Real:
        variance = self.variance(row[0])
        return -0.5 * (z[0] * z[0] / variance + log(variance))

    def proposal_curvature(self, log_density: Real, slope: Real, curvature: Real) -> Real:
        return curvature

    def starting(self, noise_variance: float) -> Self:
        return self.fill(**self.start)


def eigen(matrix: Array, overwrite: bool = False) -> tuple[Array, Array]:
    """The eigenvalues of a symmetric matrix, and its eigenvectors as rows."""
    if is_on_device():
        on_device = resident(matrix)
        values, vectors = on_device.__array_namespace__().linalg.eigh(on_device)
        return np.array(values), np.array(vectors.T)
    values, vectors = linalg.eigh(matrix.T, overwrite_a=overwrite, check_finite=False, driver="evd")
    return values, vectors.T


def gram_root(gram: Array) -> Array:
    """The fewest rows with this Gram matrix, by Cholesky's method with pivoting."""
    size = np.sqrt(np.maximum(gram.diagonal(), 1e-300))
    factor, pivots, rank, _ = linalg.lapack.dpstrf(gram / np.outer(size, size), overwrite_a=True)
    return np.triu(factor[:rank])[:, np.argsort(pivots)] * size
