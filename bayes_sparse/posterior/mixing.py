"""Whether Markov chains have mixed: rank-normalised split R-hat and bulk effective sample size.

Both follow Vehtari et al. (2021), for all the entries of a site at once.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayes_sparse._runtime.arrays import Array

MAX_R_HAT = 1.01
MIN_ESS = 400
_COLUMNS_AT_ONCE = 128


@dataclass(frozen=True)
class Mixing:
    """The worst figures over every entry of every site, and the sites that have them."""

    r_hat: float
    r_hat_site: str
    ess: float
    ess_site: str

    @property
    def mixed(self) -> bool:
        return self.r_hat <= MAX_R_HAT and self.ess >= MIN_ESS

    def __str__(self) -> str:
        return (
            f"largest R-hat {self.r_hat:.3f} at {self.r_hat_site!r} (limit {MAX_R_HAT}), "
            f"smallest bulk ESS {self.ess:.0f} at {self.ess_site!r} (needs {MIN_ESS})"
        )


def check_mixing(chains: dict[str, Array]) -> Mixing:
    """Judge arrays of shape (chain, draw, ...). An entry that never changes is no failure."""
    worst_r_hat, worst_ess = {}, {}
    for name, values in chains.items():
        r_hat, ess = r_hat_and_ess(values)
        worst_r_hat[name] = float(np.nanmax(r_hat, initial=1.0))
        worst_ess[name] = float(np.nanmin(ess, initial=np.inf))
    high = max(chains, key=worst_r_hat.__getitem__)
    low = min(chains, key=worst_ess.__getitem__)
    return Mixing(worst_r_hat[high], high, worst_ess[low], low)


def r_hat_and_ess(values: Array, ranked: bool = True) -> tuple[Array, Array]:
    """One figure of each kind for each entry, flattened. NaN for a constant entry.

    Without ranks they are several times cheaper, and are those of the mean.
    """
    n_chains, half = len(values), values.shape[1] // 2
    halves = values[:, : 2 * half].reshape(2 * n_chains, half, -1)
    r_hat, ess = np.full((2, halves.shape[-1]), np.nan)
    moving = np.flatnonzero((halves != halves[0, 0]).any(axis=(0, 1)))
    for start in range(0, len(moving), _COLUMNS_AT_ONCE):
        columns = moving[start : start + _COLUMNS_AT_ONCE]
        part = halves[..., columns]
        r_hat[columns], ess[columns] = _of_means(_normal_scores(part) if ranked else part)
        if ranked:
            tails = _normal_scores(np.abs(part - np.median(part, axis=(0, 1))))
            r_hat[columns] = np.fmax(r_hat[columns], _of_means(tails)[0])
    return r_hat, ess


@np.errstate(divide="ignore", invalid="ignore")
def _of_means(values: Array) -> tuple[Array, Array]:
    """From shape (chain, draw, entries), by Geyer's initial monotone sequence."""
    chains, n = values.shape[:2]
    series = np.ascontiguousarray(values.transpose(2, 0, 1), dtype=float)
    means = series.mean(axis=2, keepdims=True)
    length = 1 << (2 * n - 1).bit_length()
    spectrum = np.fft.rfft(series - means, length)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1))[:, :n] / n
    within = covariance[:, :1] * n / (n - 1)
    total = covariance[:, :1] + means.var(axis=1, ddof=1)
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1
    pairs = correlation[:, : n - n % 2].reshape(len(series), -1, 2).sum(axis=2)
    time = 2 * np.minimum.accumulate(np.maximum(pairs, 0), axis=1).sum(axis=1) - 1
    # Chains that alternate can drive the time to 0, or below.
    return np.sqrt(total / within)[:, 0], chains * n / np.maximum(time, 1 / np.log10(chains * n))


def _normal_scores(values: Array) -> Array:
    from scipy.stats import rankdata

    ranks = rankdata(values.reshape(-1, values.shape[-1]).T, axis=1).T
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)
