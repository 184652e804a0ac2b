"""The default model for z-scores whose correlations R are inexact.

With exact correlations, z ~ Normal(√n R β, R). Rotate z by the eigenvectors of R. An entry with the
eigenvalue d is then given the variance

    c d + τ² d² + λ

where c ≥ 1 is the error of a reference panel, which grows with the signal; τ is the scale of a
background; and λ is independent noise, as from rounding or from uneven sample sizes.
"""

import math
from dataclasses import replace

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.features.schema import Schema
from bayes_sparse.fitting.default_model import (
    Assumptions,
    default_regression,
    log_background_prior,
    log_uniform,
)
from bayes_sparse.models.likelihoods.gaussian_noise import GaussianNoise
from bayes_sparse.posterior.posterior import Posterior
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.structure.layout import Layout
from bayes_sparse.structure.regression import Regression
from bayes_sparse.structure.spectrum import SpectralNoise
from bayes_sparse.structure.training_set import TrainingSet
from bayes_sparse.symbolic.expression import Scalar, maximum

NULL_EIGENVALUE = 1e-8  # Below this, a row says nothing of the weights.
LEAST_NOISE = math.exp(-6)  # √λ. Exact and singular correlations would drive it to 0.
NOISE_SHARE = 0.05  # Of the largest z-score. √λ is at most that, or 1.
MOST_BACKGROUND = 1.0  # τ, in standard errors.
WALL = 0.05  # The deviation of a log scale's Normal tail beyond one of its bounds.
INFLATION_SPREAD = 0.5  # Of the half-Normal prior on log √c.
LEAST_Z_RANGE = 10.0  # Without n, the slab may be this wide, or as wide as the largest z.


def z_score_regression(
    schema: Schema,
    used: Array,
    d: Array,
    vectors: Array,
    z: Array,
    n: Array | None,
    assumptions: Assumptions,
) -> Regression:
    """`d` and `vectors` are R's eigenvalues, rising, and its eigenvectors as rows.

    R, `z` and `n` describe the features at the positions `used`. The others get no weight.
    `z` holds score statistics, which are √(n − 1) times each variant's correlation with the trait.
    The weights are those of standardised variants, in deviations of the trait. Without `n` they are
    on the scale of z.
    """
    rotated, first = vectors @ z, int(np.searchsorted(d, NULL_EIGENVALUE))
    d, vectors, root_n = d[first:], vectors[first:], np.sqrt(1.0 if n is None else n - 1)
    # The null rows are pooled in the last one.
    X, weight = np.zeros((len(d) + 1, len(z))), np.append(np.ones(len(d)), first)
    if np.ptp(root_n):
        np.matmul((vectors * root_n) @ vectors.T * d, vectors, out=X[:-1])
    else:
        np.multiply(vectors, np.mean(root_n) * d[:, None], out=X[:-1])
    X = _spread(X, used, schema.n_features)
    outcome = np.append(rotated[first:], np.sqrt(np.sum(rotated[:first] ** 2) / max(first, 1)))
    order = np.argsort(np.isin(used, schema.forced_columns), kind="stable")
    layout = replace(Layout.unchanged(len(z)), columns=used[order])
    rows, sample = np.arange(len(X)), _spread(_with_correlations(d, vectors), used, X.shape[1])
    data = TrainingSet(X, layout, rows, weight, rows, sample, np.ones(len(z)), is_summary=True)
    start = {"scale": max(outcome[-1], 0.1), "linear": 1.1, "quadratic": MOST_BACKGROUND / 8}
    has_background = assumptions.background is not False
    assumptions = replace(
        assumptions,
        likelihood=SpectralNoise(None, None, None if has_background else 0.0, start),
        background=False,  # It is part of the noise.
        unit=1.0 if n is not None else max(np.abs(z).max(), LEAST_Z_RANGE),
        standard_error=1 / float(np.median(root_n)),
    )
    regression = default_regression(schema, data, np.append(d, 0), -outcome, assumptions)
    named = regression.hyperparameters
    # A variant that was typed in fewer people has noise that it does not share with the others.
    least = LEAST_NOISE if n is None else max(LEAST_NOISE, math.sqrt(np.mean(1 - n / n.max())))
    most = max(1.0, NOISE_SHARE * np.abs(z).max())
    density = named.log_prior + _log_density((least, most), *named.position[-2 - has_background :])
    return replace(regression, hyperparameters=replace(named, log_prior=density))


def _log_density(
    noise_range: tuple[float, float],
    log_noise: Scalar,
    log_inflation: Scalar,
    log_background: "Scalar | None" = None,
) -> Scalar:
    """√λ and τ are log-uniform, and c is at least 1."""
    of_inflation = (maximum(-log_inflation, 0.0) / WALL) ** 2 + (
        log_inflation / INFLATION_SPREAD
    ) ** 2
    top = math.log(MOST_BACKGROUND)
    of_background = 0.0 if log_background is None else log_background_prior(log_background, top)
    low, high = np.log(noise_range).tolist()
    # Beyond its top, noise would take the place of the effects.
    of_noise = (
        log_uniform(log_noise, low, high) - 0.5 * (maximum(log_noise - high, 0.0) / WALL) ** 2
    )
    return of_noise + of_background - 0.5 * of_inflation


def _spread(rows: Array, used: Array, n_features: int) -> Array:
    """With a column of zeros for each feature that is not used."""
    if len(used) == n_features:
        return rows
    wide = np.zeros((len(rows), n_features))
    wide[:, used] = rows
    return wide


def _with_correlations(d: Array, vectors: Array) -> Array:
    """Centred rows whose correlations are R: its root, after a Householder reflection."""
    rows = np.zeros((len(d) + 1, vectors.shape[1]))
    np.multiply(vectors, np.sqrt(d)[:, None], out=rows[:-1])
    axis = np.full(len(rows), len(rows) ** -0.5)
    axis[-1] -= 1
    along = 2 * (axis @ rows) / (axis @ axis)
    rows[:-1] -= axis[0] * along
    rows[-1] = -axis[-1] * along
    return rows


def inexactness(sample: Sample) -> dict[str, float] | None:
    """The medians of c and λ, if these are draws for z-scores."""
    if "inflation" not in (draws := sample.hyperparameters):
        return None
    sites = {"inflation": "inflation", "noise": "noise_floor"}
    return {name: float(np.median(draws[site] ** 2)) for name, site in sites.items()}


def of_the_trait(posterior: Posterior) -> Posterior:
    """With the likelihood of a standardised trait, by which a fit predicts and is saved."""
    assert posterior.model
    return replace(posterior, model=replace(posterior.model, likelihood=GaussianNoise(1.0)))
