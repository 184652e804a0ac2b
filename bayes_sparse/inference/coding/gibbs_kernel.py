"""One sweep of an exact sampler for Gamma–Laplace coding with known dictionaries.

    s  codes      G  Gram matrices      b  correlations      g  b − Gs
    p  the precisions that write each Laplace as a Gaussian (Park and Casella 2008)

G and b are for a noise factor of 1. Each step but the first leaves p out, and the first draws it.
"""

import math
from typing import NamedTuple

import numpy as np

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.jit import kernel
from bayes_sparse._runtime.structs import at
from bayes_sparse.inference.mcmc.parts.cholesky import extend_root, solve_lower, solve_upper
from bayes_sparse.inference.mcmc.parts.vectors import copy, dot

_SLICE_WIDTH = 4.0  # In logs. It shrinks geometrically, so it can afford to be too wide.
_NOISE_STEP = 2.4  # Conditional standard deviations; the best for a random walk on a Gaussian.


class Problem(NamedTuple):
    G: Array  # (n_distinct, n_atoms, n_atoms)
    gram_of: Array  # (n_signals,)
    b: Array  # (n_signals, n_atoms)
    energy: float  # The signals' squared size, in units of the noise.
    n_observed: float
    classes: Array  # (n_signals,)
    class_sizes: Array  # (n_classes,)
    alpha: Array  # (n_classes, n_atoms)
    beta: Array  # (n_classes, n_atoms)
    knots: Array
    splines: Array  # (n_hyperparameters, 4 powers, n_knots − 1, 4 effects)
    sets_noise: Array  # (n_hyperparameters,)


@kernel
def sweep(
    problem: Problem, s: Array, rates: Array, position: Array, count: int, rng: np.random.Generator
) -> None:
    """Advance the codes, rates and hyperparameters in place, `count` times."""
    p, other, g = np.empty_like(s), np.empty_like(s), np.empty_like(s)
    root = np.empty_like(problem.G[0])
    for _ in range(count):
        for i in range(len(s)):
            for j in range(s.shape[1]):
                p[i, j] = _precision(abs(s[i, j]), rates[problem.classes[i], j], rng)
        _draw_noise_and_codes(problem, s, rates, position, p, other, root, rng)
        _draw_rates(problem, s, rates, position, _misfit(problem, s, g), rng)
        _stretch(problem, s, rates, position, g, rng)


@kernel
def _precision(size: float, rate: float, rng: np.random.Generator) -> float:
    """An inverse Gaussian of mean rate/size (Michael et al. 1976), in a form that allows size 0."""
    chi = rng.standard_normal() ** 2 / (2 * rate)
    larger = size + chi + math.sqrt(chi * (chi + 2 * size))
    return rate / larger if rng.random() * (larger + size) <= larger else rate * larger / size**2


@kernel
def _effects(problem: Problem, position: Array) -> tuple[float, float, float, float]:
    """The log prior, then the factors on the noise, on alpha and on beta."""
    total, knots = np.zeros(4), problem.knots
    for k, x in enumerate(position):
        if not knots[0] < x < knots[-1]:
            return -np.inf, 1.0, 1.0, 1.0
        piece = np.searchsorted(knots, x) - 1
        for effect in range(4):
            value = 0.0
            for power in range(4):
                value = value * (x - knots[piece]) + problem.splines[k, power, piece, effect]
            total[effect] += value
    return total[0], math.exp(total[1]), math.exp(total[2]), math.exp(total[3])


@kernel
def _draw_codes(
    problem: Problem, s: Array, noise: float, p: Array, L: Array, rng: np.random.Generator
) -> float:
    """Draw each signal's codes as one block. Returns log p(signals | p, noise), less a constant."""
    weight, n, root = noise**-2, len(L), at(L, 0)
    evidence = -problem.n_observed * math.log(noise) - weight * problem.energy / 2
    for i in range(len(s)):
        G, z = problem.G[problem.gram_of[i]], at(s, i * n)
        for j in range(n):
            for k in range(j + 1):
                L[j, k] = weight * G[j, k]
            extend_root(root, n, j, p[i, j])
            z[j] = weight * problem.b[i, j]
        solve_lower(root, n, z, n)
        for j in range(n):
            evidence += z[j] ** 2 / 2 - math.log(L[j, j])
            z[j] += rng.standard_normal()
        solve_upper(root, n, z, n)
    return evidence


@kernel
def _draw_noise_and_codes(
    problem: Problem,
    s: Array,
    rates: Array,
    position: Array,
    p: Array,
    other: Array,
    root: Array,
    rng: np.random.Generator,
) -> None:
    """With more atoms than features the codes pin the noise down, so it moves without them."""
    evidence = _draw_codes(problem, s, _effects(problem, position)[1], p, root, rng)
    for k in range(len(position)):
        if not problem.sets_noise[k]:
            continue
        old, before = position[k], evidence + _log_prior(problem, position, rates)
        # Steps range from the best for well-determined noise up to a factor of e.
        least = min(_NOISE_STEP / math.sqrt(2 * problem.n_observed), 1.0)
        position[k] += least ** rng.random() * rng.standard_normal()
        trial = _draw_codes(problem, other, _effects(problem, position)[1], p, root, rng)
        if trial + _log_prior(problem, position, rates) > before - rng.standard_exponential():
            evidence = trial
            copy(at(other, 0), at(s, 0), s.size)
        else:
            position[k] = old


@kernel
def _log_prior(problem: Problem, position: Array, rates: Array) -> float:
    total, _, on_alpha, on_beta = _effects(problem, position)
    for c in range(len(rates)):
        for j in range(rates.shape[1]):
            alpha, scaled = (
                on_alpha * problem.alpha[c, j],
                on_beta * problem.beta[c, j] * rates[c, j],
            )
            total += alpha * math.log(scaled) - scaled - math.lgamma(alpha)
    return total


@kernel
def _misfit(problem: Problem, s: Array, g: Array) -> float:
    """Set g, and return the squared error."""
    misfit, n_atoms = problem.energy, s.shape[1]
    for i in range(len(s)):
        for j in range(n_atoms):
            g[i, j] = problem.b[i, j] - dot(problem.G[problem.gram_of[i], j], s[i], n_atoms)
            misfit -= s[i, j] * (problem.b[i, j] + g[i, j])
    return misfit


@kernel
def _given_codes(problem: Problem, position: Array, sizes: Array, misfit: float) -> float:
    """The hyperparameters' log density given the codes, with the rates integrated out."""
    total, noise, on_alpha, on_beta = _effects(problem, position)
    for c, n in enumerate(problem.class_sizes):
        for j in range(sizes.shape[1]):
            alpha, beta = on_alpha * problem.alpha[c, j], on_beta * problem.beta[c, j]
            total += math.lgamma(alpha + n) - math.lgamma(alpha)
            total -= alpha * math.log1p(sizes[c, j] / beta) + n * math.log(beta + sizes[c, j])
    return total - problem.n_observed * math.log(noise) - misfit / (2 * noise**2)


@kernel
def _draw_rates(
    problem: Problem,
    s: Array,
    rates: Array,
    position: Array,
    misfit: float,
    rng: np.random.Generator,
) -> None:
    """The hyperparameters by slice sampling (Neal 2003), and then the rates."""
    sizes = np.zeros(rates.shape)
    for i in range(len(s)):
        for j in range(s.shape[1]):
            sizes[problem.classes[i], j] += abs(s[i, j])
    for k, old in enumerate(position):
        level = _given_codes(problem, position, sizes, misfit) - rng.standard_exponential()
        low = -_SLICE_WIDTH * rng.random()
        high = low + _SLICE_WIDTH
        while True:
            step = low + (high - low) * rng.random()
            position[k] = old + step
            if position[k] == old or _given_codes(problem, position, sizes, misfit) > level:
                break
            low, high = (step, high) if step < 0 else (low, step)
    _, _, on_alpha, on_beta = _effects(problem, position)
    for c, n in enumerate(problem.class_sizes):
        for j in range(rates.shape[1]):
            draw = rng.standard_gamma(on_alpha * problem.alpha[c, j] + n)
            rates[c, j] = max(draw / (on_beta * problem.beta[c, j] + sizes[c, j]), 1e-300)


@kernel
def _stretch(
    problem: Problem, s: Array, rates: Array, position: Array, g: Array, rng: np.random.Generator
) -> None:
    """Multiply a class's codes of one atom, and divide their rate, by a factor drawn exactly.

    For an atom that is little used, codes and rate pin each other down, and this frees both.
    """
    _, noise, on_alpha, on_beta = _effects(problem, position)
    slope, curvature, factor = np.empty(len(rates)), np.empty(len(rates)), np.empty(len(rates))
    for j in range(s.shape[1]):
        slope.fill(0.0)
        curvature.fill(0.0)
        for i, c in enumerate(problem.classes):
            slope[c] += s[i, j] * g[i, j] / noise**2
            curvature[c] += (s[i, j] / noise) ** 2 * problem.G[problem.gram_of[i], j, j]
        for c in range(len(rates)):
            alpha, beta = on_alpha * problem.alpha[c, j], on_beta * problem.beta[c, j]
            factor[c] = _stretch_factor(slope[c], curvature[c], alpha, beta * rates[c, j], rng)
            rates[c, j] /= factor[c]
        for i, c in enumerate(problem.classes):
            change, row = s[i, j] * (factor[c] - 1), problem.G[problem.gram_of[i], j]
            s[i, j] += change
            for k in range(j + 1, len(row)):
                g[i, k] -= change * row[k]


@kernel
def _stretch_factor(
    slope: float, curvature: float, alpha: float, beta_rate: float, rng: np.random.Generator
) -> float:
    level = -rng.standard_exponential()
    low = -_SLICE_WIDTH * rng.random()
    high = low + _SLICE_WIDTH
    while high - low > 1e-14:
        step = low + (high - low) * rng.random()
        more = math.expm1(step)
        if more * (slope - more * curvature / 2 + beta_rate / (1 + more)) - alpha * step > level:
            return 1 + more
        low, high = (step, high) if step < 0 else (low, step)
    return 1.0
