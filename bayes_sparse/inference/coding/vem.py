"""Variational EM for Gamma–Laplace coding with a fixed dictionary.

    λ rates     s codes     m, v the mean and standard deviation of a code     G = DDᵀ/σ²

q(λ_j) = Gamma(α + n, β + Σ_i E|s_ij|). q(s_i) is a Gaussian of precision G + diag(p_i), the form
that the best one has, and E|s| under it is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import erf, gammaln

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.threads import single_threaded_blas, stop_if_cancelled
from bayes_sparse.inference.coding.lasso import checked_signals, dense, row_blocks
from bayes_sparse.inference.driver import History, Info, iterate

_HALVINGS = 20
_ROUNDING = 1e-13  # Relative error of a bound.


@dataclass(frozen=True)
class CodingPosterior:
    """Independent Gamma distributions for the rates, and a Gaussian for each signal's codes.

    `history["bound"]` is a lower bound on log p(X).
    """

    code_mean: Array  # (n_signals, n_atoms)
    code_variance: Array  # (n_signals, n_atoms)
    gamma_shape: Array  # (n_atoms,)
    gamma_rate: Array  # (n_atoms,)
    gram: Array  # G, (n_atoms, n_atoms)
    site_precision: Array  # p, (n_signals, n_atoms)
    converged: bool
    n_iter: int
    history: History

    @property
    def rate_mean(self) -> Array:
        return self.gamma_shape / self.gamma_rate

    @property
    def bound(self) -> float:
        return float(self.history["bound"][-1])

    @single_threaded_blas()
    def sample(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        """Draws of "rate", (n, n_atoms), and of "codes", (n, n_signals, n_atoms)."""
        codes = np.repeat(self.code_mean[None], n, axis=0)
        for i, sites in enumerate(self.site_precision):
            root = np.linalg.inv(np.linalg.cholesky(self.gram + np.diag(sites)))
            codes[:, i] += rng.standard_normal((n, len(sites))) @ root
        rate = rng.gamma(self.gamma_shape, 1 / self.gamma_rate, (n, len(self.gram)))
        return {"rate": rate, "codes": codes}


@dataclass(frozen=True)
class _Problem:
    X: Array  # Signals and atoms are both divided by σ.
    dictionary: Array
    gram: Array
    alpha: Array
    beta: Array
    log_normaliser: float  # Of the likelihood.


class _Codes(NamedTuple):
    """q(s), with its terms of the bound. Every field has a row for each signal."""

    mean: Array
    variance: Array
    sites: Array
    size: Array  # E|s|
    fit: Array  # Expected log likelihood plus entropy, less the normaliser.


def fit_coding_vem(
    X: Array,
    dictionary: Array,
    *,
    alpha: float | Array,
    beta: float | Array,
    noise_scale: float,
    tol: float = 1e-5,
    max_iter: int = 3000,
    progress: Callable[[int, Info], None] | None = None,
) -> CodingPosterior:
    """Fit q(rates) q(codes) to signals (n_signals, n_features); see `gamma_laplace_coding`.

    `alpha` and `beta` are numbers, or one for each atom. The caller must look at `converged`.
    """
    X, dictionary = checked_signals(X, dictionary)
    for name, value in (("alpha", alpha), ("beta", beta), ("noise_scale", noise_scale)):
        if not np.all(np.isfinite(value) & (np.asarray(value) > 0)):
            raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    if X.shape[0] == 0:
        raise ValueError("X has no signals.")
    X = dense(X)
    alpha, beta = (np.full(len(dictionary), value, float) for value in (alpha, beta))
    with single_threaded_blas(), np.errstate(all="ignore"):
        X, dictionary = X / noise_scale, dictionary / noise_scale
        normaliser = -X.size * (np.log(noise_scale) + np.log(2 * np.pi) / 2)
        problem = _Problem(X, dictionary, dictionary @ dictionary.T, alpha, beta, normaliser)
        try:
            start, step = _gaussian_em(problem)
            run = iterate(step, start, tol=tol, max_iter=max_iter, progress=progress)
            is_finite = np.isfinite(run.history["bound"][-1])
        except np.linalg.LinAlgError:
            is_finite = False
    if not is_finite:
        raise ValueError(
            f"Variational EM ran out of precision: noise_scale={noise_scale:g} is too small beside "
            "the signals, the atoms or the prior's scale beta/alpha. Raise it or rescale them."
        )
    q = run.state
    return CodingPosterior(
        q.mean,
        q.variance,
        *rate_posterior(q.size.sum(axis=0), len(X), alpha, beta),
        problem.gram,
        q.sites,
        run.converged,
        run.n_iter,
        run.history,
    )


def rate_posterior(
    total_size: Array, n_signals: int, alpha: float | Array, beta: float | Array
) -> tuple[Array, Array]:
    """The E step: the shape and rate of each q(λ_j), given Σ_i E|s_ij| (equation 22)."""
    return np.zeros_like(total_size) + alpha + n_signals, beta + total_size


def rate_bound(
    total_size: Array, n_signals: int, alpha: float | Array, beta: float | Array
) -> float:
    """E log p(s | λ) p(λ) / q(λ), at the best q(λ)."""
    shape, rate = rate_posterior(total_size, n_signals, alpha, beta)
    prior = alpha * np.log(beta) - gammaln(alpha) - n_signals * np.log(2)
    return float(np.sum(prior + gammaln(shape) - shape * np.log(rate)))


def _expected_rates(problem: _Problem, q: _Codes) -> Array:
    shape, rate = rate_posterior(q.size.sum(axis=0), len(q.size), problem.alpha, problem.beta)
    return shape / rate


def _bound(problem: _Problem, q: _Codes) -> float:
    prior = rate_bound(q.size.sum(axis=0), len(q.size), problem.alpha, problem.beta)
    return float(q.fit.sum() + problem.log_normaliser + prior)


def _log_likelihood(problem: _Problem, X: Array, codes: Array) -> Array:
    return -0.5 * np.sum((X - codes @ problem.dictionary) ** 2, axis=1)


_Step = Callable[[_Codes], tuple[_Codes, Info]]


def _gaussian_em(problem: _Problem) -> tuple[_Codes, _Step]:
    n_signals, n_atoms = len(problem.X), len(problem.gram)
    blocks = row_blocks(n_signals, max(1, 2**20 // n_atoms**2))

    def improve(q: _Codes, rates: Array) -> tuple[_Codes, float]:
        parts, distances = zip(*(_improve(problem, q, rates, rows) for rows in blocks), strict=True)
        return _Codes(*map(np.concatenate, zip(*parts, strict=True))), np.max(distances)

    def step(q: _Codes) -> tuple[_Codes, Info]:
        # EM creeps for an atom that the data say little about. MacKay's (1992) rearrangement has
        # the same fixed point and does not creep, so it is tried first.
        rates, bound = _expected_rates(problem, q), _bound(problem, q)
        informed = np.sum(np.maximum(1 - q.sites * q.variance, 0), axis=0)
        evidence = np.sum(q.mean * _expected_sign(q.mean, q.variance), axis=0)
        leap = (problem.alpha + informed) / (problem.beta + evidence)
        new, distance = improve(q, leap)
        if not _bound(problem, new) >= bound - _ROUNDING * abs(bound):
            new, distance = improve(q, rates)
        change = np.maximum(distance, np.abs(np.log(leap / rates)).max())
        return new, {"bound": _bound(problem, new), "change": change}

    # Start from ridge regression, on the scale that the signals suggest.
    spread = (np.mean(np.sum(problem.X**2, axis=1)) + 1) / (np.trace(problem.gram) + 1e-300)
    sites = np.full(n_atoms, 1 / min(spread, np.mean(problem.beta / problem.alpha) ** 2 * 1e4))
    gradient = problem.X @ problem.dictionary.T
    start = _gaussian(problem, problem.X, np.zeros_like(gradient), gradient, sites[None])
    return _Codes(*(np.broadcast_to(a, (n_signals, *a.shape[1:])) for a in start)), step


def _improve(problem: _Problem, q: _Codes, rates: Array, rows: slice) -> tuple[_Codes, float]:
    """Raise each signal's bound by a natural-gradient step, halved until it is an ascent.

    Also returns how far q was from stationary, in its own standard deviations.
    """
    X, old = problem.X[rows], _Codes(*(field[rows] for field in q))
    gradient = (X - old.mean @ problem.dictionary) @ problem.dictionary.T
    gradient -= rates * _expected_sign(old.mean, old.variance)
    best_sites = rates * _size_from_spread(old.mean, old.variance) / old.variance
    site_step = np.maximum(best_sites, 1e-12 * np.diag(problem.gram)) - old.sites
    distance = np.maximum(np.abs(site_step) * old.variance, np.abs(gradient) * old.variance**0.5)
    to_beat = old.fit - old.size @ rates - _ROUNDING * (np.abs(old.fit) + len(rates))
    new, waiting = _Codes(*(field.copy() for field in old)), np.arange(len(X))
    for length in 0.5 ** np.arange(_HALVINGS):
        stop_if_cancelled()
        sites = old.sites[waiting] + length * site_step[waiting]
        trial = _gaussian(problem, X[waiting], old.mean[waiting], length * gradient[waiting], sites)
        rose = trial.fit - trial.size @ rates >= to_beat[waiting]
        for field, values in zip(new, trial, strict=True):
            field[waiting[rose]] = values[rose]
        waiting = waiting[~rose]
        if len(waiting) == 0:
            break
    return new, distance.max()


def _gaussian(problem: _Problem, X: Array, mean: Array, gradient: Array, sites: Array) -> _Codes:
    """The Gaussian with these sites, centred one Newton step from `mean`."""
    precision = _precision(problem.gram, sites)
    half_log_det = np.log(np.einsum("ijj->ij", np.linalg.cholesky(precision))).sum(axis=1)
    covariance = np.linalg.inv(precision)
    mean = mean + (covariance @ gradient[..., None])[..., 0]
    variance = np.einsum("ijj->ij", covariance).copy()
    size = _size_from_spread(mean, variance) + mean * _expected_sign(mean, variance)
    # tr(GΣ) = n_atoms − Σ p v², and its first term cancels against the entropy.
    spread = (np.sum(sites * variance, axis=1) + mean.shape[1] * np.log(2 * np.pi)) / 2
    fit = _log_likelihood(problem, X, mean) + spread - half_log_det
    return _Codes(mean, variance, sites, size, fit)


def _expected_sign(mean: Array, variance: Array) -> Array:
    return erf(mean / np.sqrt(2 * variance))


def _size_from_spread(mean: Array, variance: Array) -> Array:
    """E|s| − m·E[sign s]."""
    return np.sqrt(2 / np.pi * variance) * np.exp(-(mean**2) / (2 * variance))


def _precision(gram: Array, sites: Array) -> Array:
    return gram + sites[:, None, :] * np.eye(len(gram))
