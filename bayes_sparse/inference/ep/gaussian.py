"""The Gaussian that EP's sites multiply out to, at a cost cubic in min(M, N).

Its precision is diag(a) + Xᵀ diag(c) X and its shift is b + Xᵀd. Entries of a and c may be
negative; `numpy.linalg.LinAlgError` says that the whole is not positive definite.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.posterior.posterior import Covariance


class Joint(NamedTuple):
    mean: Array
    variance: Array
    z_mean: Array
    z_variance: Array
    log_determinant: float  # Of the precision.
    covariance: Covariance


def multiply_sites(X: Array, a: Array, b: Array, c: Array, d: Array, safe: Array) -> Joint:
    """`safe` is a positive precision per weight, below which a site is treated apart."""
    solve: Callable[..., tuple[Covariance, Array, float]] = _wide if len(a) > len(c) else _tall
    covariance, z_variance, log_determinant = solve(X, a, c, safe)
    shift = b + d @ X
    mean = covariance.diagonal * shift
    mean += (covariance.signs * (covariance.factor @ shift)) @ covariance.factor
    return Joint(mean, covariance.variances(), X @ mean, z_variance, log_determinant, covariance)


def _inverse_root(matrix: Array) -> tuple[Array, float]:
    """L⁻¹ for the lower Cholesky factor L, and the matrix's log determinant."""
    root, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    log_determinant = np.nan if failed else 2 * np.log(root.diagonal()).sum()
    if not np.isfinite(log_determinant):
        raise np.linalg.LinAlgError("the precision is not positive definite")
    return lapack.dtrtri(root, lower=True, overwrite_c=True)[0], float(log_determinant)


def _tall(X: Array, a: Array, c: Array, safe: Array) -> tuple[Covariance, Array, float]:
    factor, log_determinant = _inverse_root(np.diag(a) + (X.T * c) @ X)
    along = blas.dtrmm(1.0, factor, X, side=1, lower=True, trans_a=True)
    covariance = Covariance(np.zeros(len(a)), factor, np.ones(len(a)))
    return covariance, np.einsum("ij,ij->i", along, along), log_determinant


def _wide(X: Array, a: Array, c: Array, safe: Array) -> tuple[Covariance, Array, float]:
    """Woodbury's identity with every site made positive, then again to take the excess back."""
    weak, negative = np.flatnonzero(a < safe), np.flatnonzero(c < 0)
    diagonal = 1 / np.maximum(a, safe)
    scaled = X * np.sqrt(diagonal)
    gram = scaled @ scaled.T
    root_c = np.sqrt(np.maximum(c, 0))
    inverse, log_determinant = _inverse_root(np.eye(len(c)) + root_c[:, None] * gram * root_c)
    log_determinant -= np.log(diagonal).sum()
    inverse *= root_c
    factor = blas.dtrmm(1.0, inverse, scaled, lower=True, overwrite_b=True)
    factor *= np.sqrt(diagonal)
    along = blas.dtrmm(1.0, inverse, gram, lower=True)
    z_variance = gram.diagonal() - np.einsum("ki,ki->i", along, along)
    signs = -np.ones(len(c))
    if len(weak) + len(negative):
        # The precision so far is too large by ZᵀZ, where Z has a row for each site that was raised.
        size = np.sqrt(np.concatenate([safe[weak] - a[weak], -c[negative]]))
        z_sigma = -np.vstack([factor[:, weak].T, along[:, negative].T]) @ factor
        z_sigma[np.arange(len(weak)), weak] += diagonal[weak]
        z_sigma[len(weak) :] += X[negative] * diagonal
        z_sigma *= size[:, None]
        z_sigma_x = z_sigma @ X.T
        overlap = np.hstack([z_sigma[:, weak], z_sigma_x[:, negative]]) * size
        inverse, correction = _inverse_root(np.eye(len(size)) - overlap)
        factor = np.vstack([factor, inverse @ z_sigma])
        signs = np.append(signs, np.ones(len(size)))
        z_variance += np.sum((inverse @ z_sigma_x) ** 2, axis=0)
        log_determinant += correction
    return Covariance(diagonal, factor, signs), z_variance, log_determinant
