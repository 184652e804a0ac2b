"""Discrepancies between two sets of draws, with the part that is Monte Carlo error taken out.

A largest error has two standard errors subtracted. A median or mean error has its noise subtracted
in quadrature, which is the smaller allowance: noise averages out there.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_sparse._runtime.arrays import Array
from bayes_sparse.diagnostics.report import Check
from bayes_sparse.posterior.convergence import r_hat_and_ess
from bayes_sparse.posterior.sample import Sample
from bayes_sparse.ppl.recognition.effects import effects, predictions
from bayes_sparse.ppl.recognition.reading import Reading
from bayes_sparse.ppl.tracing import Point

# Gives the labels of a site's entries.
Labeller = Callable[[str], list[str]]

_FEWEST_NON_ZERO = 20  # A weight included in fewer draws has no standard deviation worth comparing.
_MOST_WATCHED = 500
_QUANTILE_NOISE = 2.67  # The error of a Normal's 2.5% quantile, in errors of its mean.
PREDICTING_DRAWS = 4000


@dataclass(frozen=True)
class Gap:
    """Two estimates of some means. `noise` is the standard error of their difference."""

    fast_mean: Array
    mcmc_mean: Array
    fast_sd: Array
    mcmc_sd: Array
    noise: Array
    r_hat: Array
    ess: Array

    @classmethod
    def between(cls, fast: Array, mcmc: Array, ranked: bool = True) -> "Gap":
        """From draws of shape (chains, draws, entries). A lone fast chain is independent draws."""
        count = fast[..., 0].size
        ours = np.nan_to_num(r_hat_and_ess(fast, False)[1], nan=count) if len(fast) > 1 else count
        fast = fast.reshape(count, -1)
        r_hat, ess = r_hat_and_ess(mcmc, ranked)
        fast_sd, mcmc_sd = fast.std(axis=0), mcmc.std(axis=(0, 1))
        effective = np.nan_to_num(ess, nan=mcmc.shape[0] * mcmc.shape[1])
        noise = np.sqrt(fast_sd**2 / ours + np.maximum(fast_sd, mcmc_sd) ** 2 / effective)
        return cls(fast.mean(axis=0), mcmc.mean(axis=(0, 1)), fast_sd, mcmc_sd, noise, r_hat, ess)

    @property
    def size(self) -> Array:
        return np.abs(self.fast_mean - self.mcmc_mean)

    @property
    def certain(self) -> Array:
        return np.maximum(self.size - 2 * self.noise, 0)

    @property
    def typical(self) -> Array:
        return np.sqrt(np.maximum(self.size**2 - self.noise**2, 0))

    @property
    def unit(self) -> Array:
        """MCMC's standard deviation or, for a weight that it never included, the engine's."""
        return np.where(self.mcmc_sd > 0, self.mcmc_sd, np.maximum(self.fast_sd, 1e-300))

    def table(self, labels: list[str]) -> pd.DataFrame:
        columns = {
            "fast_mean": self.fast_mean,
            "mcmc_mean": self.mcmc_mean,
            "fast_sd": self.fast_sd,
            "mcmc_sd": self.mcmc_sd,
            "error": self.size / self.unit,
            "sd_ratio": self.fast_sd / np.where(self.mcmc_sd > 0, self.mcmc_sd, np.nan),
            "fast_inclusion": np.nan,
            "mcmc_inclusion": np.nan,
            "inclusion_error": np.nan,
            "r_hat": self.r_hat,
            "ess": self.ess,
        }
        return pd.DataFrame(columns, index=pd.Index(labels, name="parameter"))


def compare(
    fast: Sample,
    reference: Sample,
    labels: list[str],
    has_spike: Array,
) -> tuple[pd.DataFrame, list[Check]]:
    """A row for each weight and shared hyperparameter."""
    both = (fast, reference)
    (fast_mean, fast_variance, fast_share), (mean, variance, share) = (s.moments() for s in both)
    watched = np.argsort(-np.maximum(fast_share, share), kind="stable")[:_MOST_WATCHED]
    r_hat, ess = np.full((2, 2, len(mean)), np.nan)
    for k, sample in enumerate(both):
        if sample.n_chains > 1 or sample is reference:
            r_hat[k, watched], ess[k, watched] = sample.monte_carlo_errors(watched)[2:]
    effective = np.array([np.nan_to_num(e, nan=s.size) for e, s in zip(ess, both, strict=True)])

    def gap(means: Array, deviations: Array) -> Gap:
        noise = np.sqrt(
            deviations[0] ** 2 / effective[0] + deviations.max(axis=0) ** 2 / effective[1]
        )
        return Gap(means[0], means[1], deviations[0], deviations[1], noise, r_hat[1], ess[1])

    shares = np.array([fast_share, share])
    weights = gap(np.array([fast_mean, mean]), np.sqrt([fast_variance, variance]))
    included, table = gap(shares, np.sqrt(shares * (1 - shares))), weights.table(labels)
    table["fast_inclusion"], table["mcmc_inclusion"] = np.where(has_spike, shares, np.nan)
    table["inclusion_error"] = np.where(has_spike, included.size, np.nan)
    hyperparameters = {
        name: Gap.between(
            values.reshape(fast.n_chains, -1, 1),
            reference.hyperparameters[name].reshape(reference.n_chains, -1, 1),
        )
        for name, values in fast.hyperparameters.items()
        if name in reference.hyperparameters
    }
    is_seen = np.minimum(fast_share * fast.size, share * reference.size) >= _FEWEST_NON_ZERO
    unit = np.where(is_seen, weights.unit, np.maximum(weights.unit, weights.fast_sd))
    table["error"], table["sd_ratio"] = weights.size / unit, table["sd_ratio"].where(is_seen)
    largest = [
        weights.certain / unit,
        *(part.certain / part.unit for part in hyperparameters.values()),
    ]
    checks = [
        Check("median error of a mean", np.median(weights.typical / unit), 0.10, 0.25),
        Check("largest error of a mean", np.concatenate(largest).max(), 0.35, 0.75),
    ]
    if is_seen.any():
        with np.errstate(divide="ignore"):
            either_way = np.exp(abs(np.median(np.log(table["sd_ratio"].to_numpy()[is_seen]))))
        checks.append(Check("median ratio of deviations", either_way, 1.25, 1.5))
    if len(likely := watched[shares.min(axis=0)[watched] > 0.5]):
        error = _tail_errors(fast, reference, likely, (effective * shares)[:, likely]).max()
        checks.append(Check("largest error of a 2.5% or 97.5% quantile", error, 0.3, 0.6))
    if has_spike.any():
        checks += [
            Check("mean error of inclusion", included.typical[has_spike].mean(), 0.03, 0.10),
            Check("largest error of inclusion", included.certain[has_spike].max(), 0.15, 0.30),
        ]
    tables = [table, *(part.table([name]) for name, part in hyperparameters.items())]
    return pd.concat(tables), checks


def _tail_errors(fast: Sample, reference: Sample, columns: Array, effective: Array) -> Array:
    """Given inclusion, in the reference's deviations. A spike would make quantiles jump."""
    ours, theirs = (sample.weights[:, columns].toarray() for sample in (fast, reference))
    ours[ours == 0], theirs[theirs == 0] = np.nan, np.nan
    limits = [np.nanquantile(each, [0.025, 0.975], axis=0) for each in (ours, theirs)]
    error = np.abs(limits[0] - limits[1]).max(axis=0) / np.nanstd(theirs, axis=0)
    return np.maximum(error - 2 * _QUANTILE_NOISE * np.sqrt((1 / effective).sum(axis=0)), 0)


def check_predictions(fast: Array, reference: Array, are_probabilities: bool) -> Check:
    """From draws of shape (chains, draws, rows)."""
    gap = Gap.between(fast, reference)
    if are_probabilities:
        return Check("mean error of a predicted probability", gap.typical.mean(), 0.025, 0.05)
    return Check("median error of a prediction", np.median(gap.typical / gap.unit), 0.10, 0.25)


def separates(chances: Array) -> bool:
    """Whether every row's own label is more likely than not, over chains and draws."""
    return bool(np.all(chances.mean(axis=(0, 1)) > 0.5))


def compare_glm(
    reading: Reading, fast: Point, mcmc: Point, labeller: Labeller
) -> tuple[pd.DataFrame, list[Check], bool]:
    """From draws of every site, by chain. Also whether the outcome is binary and separable."""
    parts, samples, predicted = effects(reading), [], []
    for draws in (fast, mcmc):
        chains, length = next(iter(draws.values())).shape[:2]
        flat = {name: v.reshape(chains * length, *v.shape[2:]) for name, v in draws.items()}
        weights = np.hstack([effect.values(flat) for effect in parts])
        named = {
            label: values
            for name in reading.hyperparameters
            for label, values in zip(
                row_labels(name, labeller(name)),
                flat[name].reshape(len(weights), -1).T,
                strict=True,
            )
        }
        samples.append(Sample(sparse.csr_array(weights), weights[:, :0], named, chains))
        rows = samples[-1].rows(chains * min(length, PREDICTING_DRAWS // chains))
        values, is_binary = predictions(reading, {name: v[rows] for name, v in flat.items()})
        predicted.append(values.reshape(chains, -1, values.shape[1]))
    labels = [label for x in parts for label in row_labels(x.label, labeller(x.site))]
    has_spike = np.concatenate([effect.switches >= 0 for effect in parts])
    table, checks = compare(samples[0], samples[1], labels, has_spike)
    ours, theirs = predicted
    checks.append(check_predictions(ours, theirs, is_binary))
    return table, checks, is_binary and separates(theirs)


def row_labels(name: str, entries: list[str]) -> list[str]:
    return [f"{name}[{entry}]" if entry else name for entry in entries]
