"""How a run ended, and the one rule by which every Markov chain stops.

The rule reads rank-normalised split R-hat, and bulk and tail effective sample sizes (ESS), all as
in Vehtari et al. (2021).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array
from bayes_sparse._runtime.wording import Doubt

_TAIL = 0.05
# Ranking this many numbers takes a fiftieth of a second. Of more, the slowest entries are judged.
_RANKED_NUMBERS = 150_000
_BATCHES = 10  # Of each chain, in finding the slowest entries.


@dataclass(frozen=True)
class Convergence:
    """How a run ended. The figures are the worst that the stopping rule saw, or NaN."""

    method: str
    converged: bool
    iterations: int = 0  # Of each chain, after the warm-up.
    history: dict[str, Array] = field(default_factory=dict)  # A value for each iteration or check.
    r_hat: float = np.nan
    ess: float = np.nan
    tail_ess: float = np.nan
    inclusion_error: float = np.nan  # The Monte Carlo error of an inclusion probability.

    @property
    def figures(self) -> dict[str, float]:
        names = ("r_hat", "ess", "tail_ess", "inclusion_error")
        return {name: value for name in names if not np.isnan(value := getattr(self, name))}

    def describe(self, n_draws: int) -> str:
        if self.method == "mcmc":
            return f"{n_draws} draws from NumPyro's MCMC"
        if self.method != "gibbs":
            source = f"the {self.method.upper()} approximation, not a Markov chain"
            return f"{n_draws} independent draws from {source}"
        figures = ", ".join(_FIGURES[name].format(x) for name, x in self.figures.items())
        return f"{n_draws} draws from the compiled exact sampler; {figures}"


_FIGURES = {
    "r_hat": "largest R-hat {:.3f}",
    "ess": "smallest bulk ESS {:.0f}",
    "tail_ess": "smallest tail ESS {:.0f}",
    "inclusion_error": "largest Monte Carlo error of an inclusion probability {:.3f}",
}


def unconverged(method: str, cause: str, remedy: str) -> Doubt:
    """The doubt of any run that ended before its stopping rule was met."""
    names = {"gibbs": "The sampler", "mcmc": "NumPyro's MCMC", "tuning": "Tuning"}
    facts = {"solver": names.get(method, method.upper()), "cause": cause}
    return Doubt("unconverged", "{solver} did not converge: {cause}.", remedy, facts)


class Limits(NamedTuple):
    r_hat: float
    ess: float
    # The largest of many R-hats is high by chance, which matters only beside a tight limit.
    allows_for_chance: bool


# Vehtari et al. ask for the first of four chains, and the second is one chain's worth of it.
STRICT, USUAL = Limits(1.01, 400, True), Limits(1.05, 100, False)


@dataclass(frozen=True)
class Mixing:
    """The worst figures over every entry of every site, and the sites that have them."""

    limits: Limits
    r_hat: float
    r_hat_site: str
    ess: float
    ess_site: str
    tail_ess: float
    shortfalls: dict[str, float]  # How many times as long the chains must be, for each site.

    @property
    def shortfall(self) -> float:
        return max(self.shortfalls.values(), default=0.0)

    @property
    def mixed(self) -> bool:
        return self.shortfall <= 1

    @property
    def unmixed(self) -> list[str]:
        """The sites that fall short, the worst first."""
        ordered = sorted(self.shortfalls, key=self.shortfalls.__getitem__, reverse=True)
        return [name for name in ordered if self.shortfalls[name] > 1]

    @property
    def failures(self) -> list[str]:
        """The figures that are beyond their limits, in words."""
        limits, failures = self.limits, []
        if self.r_hat > limits.r_hat:
            failures.append(f"R-hat is {self.r_hat:.3f} (limit {limits.r_hat})")
        for kind, ess in ("bulk", self.ess), ("tail", self.tail_ess):
            if ess < limits.ess:
                failures.append(f"the {kind} ESS is {ess:.0f} (it needs {limits.ess})")
        return failures

    def ended(self, method: str, converged: bool, iterations: int, **rest: Any) -> Convergence:
        return Convergence(
            method,
            converged,
            iterations,
            r_hat=self.r_hat,
            ess=self.ess,
            tail_ess=self.tail_ess,
            **rest,
        )

    def __str__(self) -> str:
        return (
            f"largest R-hat {self.r_hat:.3f} at {self.r_hat_site!r} (limit {self.limits.r_hat}), "
            f"smallest bulk ESS {self.ess:.0f} at {self.ess_site!r} and smallest tail ESS "
            f"{self.tail_ess:.0f} (both need {self.limits.ess})"
        )


def check_mixing(chains: Mapping[str, Array], limits: Limits = STRICT) -> Mixing:
    """Judge arrays of shape (chain, draw, ...). An entry that never changes is no failure."""
    names, flat = list(chains), [x.reshape(*x.shape[:2], -1) for x in chains.values()]
    watched, size = _slowest(flat), sum(x.shape[2] for x in flat)
    owner = np.repeat(np.arange(len(names)), [len(columns) for columns in watched])
    values = np.concatenate([x[..., k] for x, k in zip(flat, watched, strict=True)], axis=2)
    r_hat, ess, tail = _figures(values, ranked=True, with_tails=True)
    r_hat, ess, tail = np.fmax(r_hat, 1.0), np.fmin(ess, np.inf), np.fmin(tail, np.inf)
    # R-hat² − 1 is about χ² / ESS, so the largest of many is high by chance, by about this much.
    by_chance = np.log(size) / np.maximum(ess, limits.ess) if limits.allows_for_chance else 0.0
    # Chains that are wholly apart have an infinite R-hat, however soon they may meet.
    excess = np.minimum(r_hat - 1, 1) / (limits.r_hat - 1 + by_chance)
    lacking = np.maximum(limits.ess / np.minimum(ess, tail), excess)
    return Mixing(
        limits,
        float(r_hat.max()),
        names[owner[r_hat.argmax()]],
        float(ess.min()),
        names[owner[ess.argmin()]],
        float(tail.min()),
        {name: float(lacking[owner == k].max(initial=0)) for k, name in enumerate(names)},
    )


def r_hat_and_ess(values: Array, ranked: bool = True) -> tuple[Array, Array]:
    """One figure of each kind for each entry, flattened. NaN for a constant entry.

    Without ranks they are several times cheaper, and are those of the mean.
    """
    r_hat, ess, _ = _figures(values, ranked, with_tails=False)
    return r_hat, ess


def _slowest(sites: list[Array]) -> list[Array]:
    """For each site, its entries that are worth ranking: the slowest of all, and its own."""
    chains, n = sites[0].shape[:2]
    sizes = [x.shape[2] for x in sites]
    count = _RANKED_NUMBERS // (chains * n) + sum(sizes) // 100
    if sum(sizes) <= count or n < 2 * _BATCHES:
        return [np.arange(size) for size in sizes]
    drift = [_drift(x) if x.size else np.zeros(0) for x in sites]
    is_slow = np.zeros(sum(sizes), dtype=bool)
    is_slow[np.argsort(np.concatenate(drift))[::-1][:count]] = True
    return [
        np.union1d(np.flatnonzero(slow), np.argsort(own)[-1:])
        for slow, own in zip(np.split(is_slow, np.cumsum(sizes)[:-1]), drift, strict=True)
    ]


def _drift(values: Array) -> Array:
    """How much the share of draws above the median varies between batches, and between chains."""
    chains, n, size = values.shape
    length = n // _BATCHES
    some = values[:, ::length].reshape(-1, size)
    median = np.median(some, axis=0)
    kept = values[:, : _BATCHES * length].reshape(chains * _BATCHES, length, size)
    is_above = kept > np.where(median == some.max(axis=0), np.nextafter(median, -np.inf), median)
    shares = is_above.sum(axis=1, dtype=np.int32) / length
    mean = shares.mean(axis=0)
    spread = shares.var(axis=0) + shares.reshape(2 * chains, -1, size).mean(axis=1).var(axis=0)
    return spread / np.maximum(mean * (1 - mean), 1e-300)


def _figures(values: Array, ranked: bool, with_tails: bool) -> Array:
    """R-hat, the bulk ESS and the tail ESS of each entry."""
    chains, half = len(values), values.shape[1] // 2
    halves = values[:, : 2 * half].reshape(2 * chains, half, -1)
    figures = np.full((3, halves.shape[-1]), np.nan)
    moving = np.flatnonzero((halves != halves[0, 0]).any(axis=(0, 1)))
    step = max(1, _RANKED_NUMBERS // (2 * chains * half))
    for start in range(0, len(moving), step):
        columns = moving[start : start + step]
        series = np.ascontiguousarray(halves[..., columns].transpose(2, 0, 1), dtype=float)
        if not ranked:
            figures[:2, columns] = _r_hat(series), _ess(series)
            continue
        scores, (low, median, high) = _normal_scores(series)
        folded = _normal_scores(np.abs(series - median))[0]
        figures[:2, columns] = np.fmax(_r_hat(scores), _r_hat(folded)), _ess(scores)
        if with_tails:
            tails = (_ess((series <= limit).astype(np.float32)) for limit in (low, high))
            figures[2, columns] = np.fmin(*tails)
    return figures


@np.errstate(divide="ignore", invalid="ignore")
def _r_hat(series: Array) -> Array:
    """From shape (entries, chain, draw)."""
    n, within = series.shape[2], series.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt((n - 1) / n + series.mean(axis=2).var(axis=1, ddof=1) / within)


@np.errstate(divide="ignore", invalid="ignore")
def _ess(series: Array) -> Array:
    """From shape (entries, chain, draw), by Geyer's initial monotone sequence."""
    entries, chains, n = series.shape
    means, length = series.mean(axis=2, keepdims=True), fft.next_fast_len(2 * n, real=True)
    spectrum = fft.rfft(series - means, length)
    covariance = fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), length)[:, :n] / n
    within = covariance[:, :1] * n / (n - 1)
    correlation = 1 - (within - covariance) / (covariance[:, :1] + means.var(axis=1, ddof=1))
    correlation[:, 0] = 1
    count = max((n - 1) // 2, 1)
    pairs = correlation[:, : 2 * count].reshape(entries, count, -1).sum(axis=2)
    pairs[:, -1] *= 0
    pairs = np.minimum.accumulate(np.maximum(pairs, 0), axis=1)
    last = correlation[np.arange(entries), 2 * (pairs > 0).sum(axis=1)]
    time = 2 * pairs.sum(axis=1) - 1 + np.maximum(last, 0)
    # Chains that alternate can drive the time to 0, or below.
    return chains * n / np.maximum(time, 1 / np.log10(chains * n))


def _normal_scores(series: Array) -> tuple[Array, Array]:
    """Also each entry's lower tail, median and upper tail. Ties share their mean rank."""
    flat = series.reshape(len(series), -1)
    n, order = flat.shape[1], np.argsort(flat, axis=1)
    order += n * np.arange(len(flat))[:, None]
    ordered = flat.ravel()[order]
    is_new = np.ones(flat.size + 1, dtype=bool)
    is_new[:-1].reshape(flat.shape)[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts, scores = np.flatnonzero(is_new), np.empty(flat.size)
    ties = np.diff(starts)
    by_rank = _scores_of_half_ranks(n)[2 * (starts[:-1] % n) + ties - 1]
    scores[order.ravel()] = np.repeat(by_rank, ties)
    share, below = np.modf(np.array([_TAIL, 0.5, 1 - _TAIL]) * (n - 1))
    low, high = (ordered[:, np.minimum(below.astype(int) + k, n - 1)] for k in (0, 1))
    return scores.reshape(series.shape), (low + share * (high - low)).T[..., None, None]


@lru_cache(maxsize=4)
def _scores_of_half_ranks(n: int) -> Array:
    return ndtri((1 + np.arange(2 * n - 1) / 2 - 3 / 8) / (n + 1 / 4))
