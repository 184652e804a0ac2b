"""Variational EM for Gamma–Laplace coding: q(rates) q(codes) q(dictionaries).

q(λ_cj) = Gamma(α + n_c, β + Σ_i E|s_ij|) is always the best for the codes, so it is no part of the
state. Hyperparameters take the values that maximise the bound plus their log prior.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.memory import require_memory
from bayes_sparse._runtime.threads import single_threaded_blas, thread_map
from bayes_sparse.inference.coding import gaussian_atoms
from bayes_sparse.inference.coding.gaussian_atoms import Atoms
from bayes_sparse.inference.coding.gaussian_codes import (
    ROUNDING,
    Batch,
    Codes,
    carried_over,
    gaussian,
    improved,
    inverse_roots,
)
from bayes_sparse.inference.driver import History, Info, iterate
from bayes_sparse.structure.coding import POSITIONS, CodingStructure, Effects

TOLERANCE = 1e-3  # In posterior standard deviations, or in the log of a rate or a scale.
_FIRST_NOISE = 0.1  # Of the signals' size. From above, EM would switch weak atoms off for good.
_LONGEST_MOVE = 1.0  # Of a hyperparameter's position, in one step.


class _Approximation(NamedTuple):
    codes: Codes
    atoms: Atoms
    position: Array
    last_atoms: Array  # The last step's means, before momentum.
    n_accelerated: int = 0  # Accelerated steps in a row that raised the bound.


@dataclass(frozen=True)
class VariationalCoding:
    """`history["bound"]` is a lower bound on log p(signals, hyperparameters) after each step."""

    structure: CodingStructure
    codes: Codes
    atoms: Atoms
    position: Array
    gamma_shape: Array  # (n_classes, n_atoms)
    gamma_rate: Array  # (n_classes, n_atoms)
    converged: bool
    history: History

    @property
    def noise_factor(self) -> float:
        return float(np.exp(self.structure.effects(self.position).noise))

    @single_threaded_blas()
    def sample(self, rng: np.random.Generator, n: int) -> dict[str, Array]:
        """Draws of "rates", "codes", "position" and, if they are open, "dictionaries"."""
        codes = np.repeat(self.codes.mean[None], n, axis=0)
        for rows in self.structure.batches:
            for i, root in zip(rows, self._roots(rows), strict=True):
                codes[:, i] += rng.standard_normal((n, len(root))) @ root
        rates = rng.gamma(self.gamma_shape, 1 / self.gamma_rate, (n, *self.gamma_rate.shape))
        draws = {"rates": rates, "codes": codes, "position": np.tile(self.position, (n, 1))}
        if self.atoms.covariance is not None:
            roots = np.linalg.cholesky(self.atoms.covariance)
            noise = roots @ rng.standard_normal((*roots.shape[:-1], n))
            draws["dictionaries"] = self.atoms.mean + noise.transpose(3, 0, 2, 1)
        return draws

    @single_threaded_blas()
    def reconstruction_variance(self) -> Array:
        """Of each entry of codes @ dictionary, at the dictionary's mean."""
        variance = np.empty(self.structure.signals.shape)
        for rows in self.structure.batches:
            atoms = self.atoms.mean[self.structure.dictionary_of[rows[0]]]
            variance[rows] = np.sum((self._roots(rows) @ atoms) ** 2, axis=1)
        return variance

    def _roots(self, rows: Array) -> Array:
        batch = _batch(self.structure, rows, self.atoms, self.noise_factor)
        return inverse_roots(batch.gram, self.codes.sites[rows])


def fit_vem(
    structure: CodingStructure,
    *,
    seed: int = 0,
    tol: float = TOLERANCE,
    max_iter: int = 3000,
    n_jobs: int | None = None,
) -> VariationalCoding:
    """The caller must look at `converged`. `seed` matters only to open dictionaries."""
    if structure.atom_scale is not None:
        matrices = len(structure.signals) + structure.atom_scale[:, 0].size
        need = 32.0 * matrices * structure.n_atoms**2
        require_memory(need, "Learning the dictionaries", "Use fewer signals or atoms.")
    with single_threaded_blas(), np.errstate(all="ignore"):
        try:
            step = partial(_step, structure, n_jobs)
            run = iterate(step, _start(structure, seed), tol=tol, max_iter=max_iter)
            is_finite = np.isfinite(run.history["bound"][-1])
        except np.linalg.LinAlgError:
            is_finite = False
    if not is_finite:
        raise ValueError(
            "Variational EM ran out of precision: the noise is too small beside the signals, the "
            "atoms or the prior's scale beta/alpha. Raise it or rescale them."
        )
    q, atoms, position, *_ = run.state
    alpha, beta = structure.gamma_prior(structure.effects(position))
    gamma = alpha + structure.class_sizes, beta + structure.by_class(q.size)
    return VariationalCoding(structure, q, atoms, position, *gamma, run.converged, run.history)


def _start(structure: CodingStructure, seed: int) -> _Approximation:
    """Ridge regression, on the scale that the signals suggest."""
    atoms = gaussian_atoms.first_atoms(structure, seed)
    energy = np.sum(structure.precision * structure.signals**2) + 1e-300
    spread = energy / np.einsum(
        "if,if->", structure.precision, np.sum(atoms.mean**2, axis=1)[structure.dictionary_of]
    )
    wanted = np.log(_FIRST_NOISE**2 * energy / structure.n_observed) / 2
    position = np.zeros(len(structure.hyperparameters))
    for k, table in enumerate(structure.hyperparameters):
        position[k] = POSITIONS[table[:, 0].argmax()]
        if np.ptp(table[:, 1]) > 0:  # A prior that is sure of itself has its say.
            position[k] = POSITIONS[np.argmax(table[:, 0] - 10 * (table[:, 1] - wanted) ** 2)]
    effects = structure.effects(position)
    alpha, beta = structure.gamma_prior(effects)
    variance = np.clip(spread, *np.mean(beta / alpha) ** 2 * np.array([1e-4, 1e4]))

    def ridge(rows: Array) -> Codes:
        batch = _batch(structure, rows, atoms, np.exp(effects.noise))
        zeros = np.zeros((len(rows), structure.n_atoms))
        return gaussian(batch, zeros, batch.misfit(zeros)[1], zeros + 1 / variance)

    return _Approximation(
        _joined(structure, [*map(ridge, structure.batches)]), atoms, position, atoms.mean
    )


def _step(
    structure: CodingStructure, n_jobs: int | None, state: _Approximation
) -> tuple[_Approximation, Info]:
    """Take the boldest of three moves that does not lower the bound. The last one never does."""
    bound = _bound(structure, state)
    accelerated, its_rates, change = _accelerated(structure, state)
    rates = _rates(structure, state.codes, state.position)
    moves: list[Callable[[], tuple[_Approximation, Array]]] = [
        lambda: (accelerated, its_rates),
        lambda: (_em_update(structure, state), rates),
        lambda: (state._replace(n_accelerated=0), rates),
    ]
    for move in moves:
        new, new_rates = move()
        has_moved = new.atoms is not state.atoms or not np.array_equal(new.position, state.position)
        new, distance = _with_new_codes(structure, new, new_rates, has_moved, n_jobs)
        if (new_bound := _bound(structure, new)) >= bound - ROUNDING * abs(bound):
            break
    return new, {"bound": new_bound, "change": float(np.maximum(change, distance))}


def _em_update(structure: CodingStructure, state: _Approximation) -> _Approximation:
    """EM's own update of the atoms or, if they are known, of the hyperparameters."""
    q = state.codes
    if state.atoms.covariance is not None:
        atoms = gaussian_atoms.best_atoms(structure, q, _noise_factor(structure, state))
        return _Approximation(q, atoms, state.position, atoms.mean)
    misfit = q.misfit.sum() + q.informed.sum()
    position = _best_position(structure, state, misfit, structure.n_observed)
    return state._replace(position=position, n_accelerated=0)


def _accelerated(
    structure: CodingStructure, state: _Approximation
) -> tuple[_Approximation, Array, float]:
    """A longer move with EM's fixed point. Also returns its rates, and how far off that point is.

    EM creeps wherever the data say little. MacKay's (1992) rearrangement, for the rates and the
    noise, does not. The atoms get Nesterov's momentum.
    """
    q, atoms = state.codes, state.atoms
    freedom = max(structure.n_observed - q.informed.sum(), 1e-3)
    position = _best_position(structure, state, q.misfit.sum(), freedom)
    alpha, beta = structure.gamma_prior(structure.effects(position))
    evidence = structure.by_class(q.mean * q.expected_sign)
    rates = (alpha + structure.by_class(q.informed)) / (beta + evidence)
    changes = [np.log(rates / _rates(structure, q, position)), position - state.position]
    last = atoms.mean
    if atoms.covariance is not None:
        best = gaussian_atoms.best_atoms(structure, q, _noise_factor(structure, state))
        changes.append((best.mean - atoms.mean) / np.sqrt(best.variance))
        lengths = gaussian_atoms.best_lengths(structure, best, alpha, beta * rates)
        momentum = state.n_accelerated / (state.n_accelerated + 3) * (best.mean - state.last_atoms)
        atoms = best._replace(mean=best.mean + momentum).scaled(lengths)
        last = best.mean * lengths[..., None]
        each = lengths[structure.dictionary_of]
        q = q._replace(mean=q.mean / each, variance=q.variance / each**2, sites=q.sites * each**2)
        rates = rates * (structure.by_class(each - 1) / np.maximum(structure.class_sizes, 1) + 1)
        changes.append(np.log(lengths))
    change = np.max([np.abs(part).max(initial=0.0) for part in changes])
    return _Approximation(q, atoms, position, last, state.n_accelerated + 1), rates, change


def _best_position(
    structure: CodingStructure, state: _Approximation, misfit: float, count: float
) -> Array:
    """Improve each hyperparameter in turn, given the squared error of `count` entries."""
    position, total_size = state.position.copy(), structure.by_class(state.codes.size)
    misfit = misfit * _noise_factor(structure, state) ** 2

    def loss(at: float, k: int) -> float:
        position[k] = at
        effects = structure.effects(position)
        likelihood = -count * effects.noise - misfit * np.exp(-2 * effects.noise) / 2
        return -(likelihood + effects.log_prior + _rate_bound(structure, effects, total_size))

    for k, at in enumerate(state.position):
        bounds = np.clip([at - _LONGEST_MOVE, at + _LONGEST_MOVE], POSITIONS[0], POSITIONS[-1])
        position[k] = minimize_scalar(loss, bounds=bounds, args=(k,), options={"xatol": 1e-6}).x
    return position


def _with_new_codes(
    structure: CodingStructure,
    state: _Approximation,
    rates: Array,
    has_moved: bool,
    n_jobs: int | None,
) -> tuple[_Approximation, float]:
    noise_factor = _noise_factor(structure, state)

    def update(rows: Array) -> tuple[Codes, float]:
        batch = _batch(structure, rows, state.atoms, noise_factor)
        q, own = Codes(*(field[rows] for field in state.codes)), rates[structure.classes[rows]]
        with np.errstate(all="ignore"):  # The setting belongs to a thread.
            return improved(batch, carried_over(batch, q, own) if has_moved else q, own)

    parts, distances = zip(*thread_map(update, structure.batches, n_jobs), strict=True)
    return state._replace(codes=_joined(structure, list(parts))), np.max(distances)


def _batch(structure: CodingStructure, rows: Array, atoms: Atoms, noise_factor: float) -> Batch:
    g, factor = structure.dictionary_of[rows[0]], noise_factor**-2
    gram, blur = factor * structure.gram(rows, atoms.mean[g]), None
    if atoms.covariance is not None:
        blur = np.tensordot(factor * structure.distinct_precision(rows), atoms.covariance[g], 1)
        gram += blur
    precision = factor * structure.precision[rows]
    return Batch(structure.signals[rows], precision, atoms.mean[g], gram, blur)


def _joined(structure: CodingStructure, parts: list[Codes]) -> Codes:
    order = np.concatenate(structure.batches).argsort()
    return Codes(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))


def _noise_factor(structure: CodingStructure, state: _Approximation) -> float:
    return float(np.exp(structure.effects(state.position).noise))


def _rates(structure: CodingStructure, q: Codes, position: Array) -> Array:
    """E[λ], by equation 22 of Xu, Ding and Sun."""
    alpha, beta = structure.gamma_prior(structure.effects(position))
    return (alpha + structure.class_sizes) / (beta + structure.by_class(q.size))


def _rate_bound(structure: CodingStructure, effects: Effects, total_size: Array) -> float:
    """E log p(s | λ) p(λ) / q(λ), at the best q(λ)."""
    (alpha, beta), n = structure.gamma_prior(effects), structure.class_sizes
    terms = gammaln(alpha + n) - gammaln(alpha) - alpha * np.log1p(total_size / beta)
    return float(np.sum(terms - n * np.log(2 * (beta + total_size))))


def _bound(structure: CodingStructure, state: _Approximation) -> float:
    effects, precision = structure.effects(state.position), structure.precision
    normaliser = np.log(precision[precision > 0] / (2 * np.pi)).sum() / 2
    likelihood = state.codes.fit.sum() + normaliser - structure.n_observed * effects.noise
    rates = _rate_bound(structure, effects, structure.by_class(state.codes.size))
    atoms = -gaussian_atoms.divergence(structure, state.atoms)
    return float(likelihood + rates + atoms + effects.log_prior)
